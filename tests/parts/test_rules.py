import numpy as np
import pytest

from downslope.parts.rules import RULES
from downslope.parts.schedules import Plateau, Schedule, rate_at


@pytest.mark.parametrize("name", RULES)
def test_coasting_equals_steps_with_no_gradient(name):
    rule, memory, moved = RULES[name](0.9, 1e-12), (0.7, 2.0), 0.0
    coasted = rule.coast(7.0, *memory)
    for _ in range(7):
        move, *memory = rule.step(0.0, *memory)
        moved += move
    np.testing.assert_allclose(coasted, [moved, *memory], atol=1e-10)


@pytest.mark.parametrize("power", [0, 0.25, 0.3, 0.5, 1])
def test_invscaling(power):
    assert rate_at(Schedule.named("invscaling", 0.2, power, 0), 9) == pytest.approx(0.2 / 9**power)


def test_optimal_starts_at_the_given_rate_and_ends_at_one_over_alpha_t():
    schedule = Schedule.named("optimal", 0.2, 0.5, 0.01)
    assert rate_at(schedule, 1) == pytest.approx(0.2)
    assert rate_at(schedule, 1e9) == pytest.approx(1 / (0.01 * 1e9), rel=1e-5)


def test_a_plateau_needs_stalls_in_a_row():
    plateau = Plateau(2)
    assert [plateau.reached(loss, 0.1) for loss in (5, 4.95, 4, 4.5, 3.95)] == [0, 0, 0, 0, 1]
