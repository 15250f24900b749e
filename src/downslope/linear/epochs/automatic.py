"""`learning_rate="auto"`: well-scaled coordinates, and a step size from the curvature in them."""

import math
from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.linear.epochs.coordinates import Coordinates
from downslope.linear.kernels import scores_of, sum_rows
from downslope.linear.model import NO_OFFSETS
from downslope.linear.problem import Problem, derivatives, slope_energy
from downslope.parts.rows import frozen
from downslope.parts.rules import Adaptive, Rule
from downslope.runtime.compiling import lean_kernel

SAMPLE_ROWS = 4000
POWER_STEPS = 8
ENOUGH_UPDATES, UPDATES_PER_COLUMN = 300, 10  # in an epoch
CAUTION = 0.5  # the share of the largest safe step that a noisy gradient gets
ADAGRAD_HEAD_START = 16.0  # its steps shrink as 1 / sqrt(updates), so it starts higher
NEAR_ENOUGH = 2.0
UNEVEN = 30.0  # sparse columns whose sizes differ by less than this share one scale


class Terrain(NamedTuple):
    """The loss around the best constant model, in terms that a loss with corners has too."""

    slope: float  # the root mean square over rows
    curvature: float  # of the parabola that has this slope and this loss, and a minimum of zero

    @property
    def loss(self) -> float:
        return self.slope**2 / (2 * self.curvature)

    @classmethod
    def around(cls, problem: Problem, intercepts: np.ndarray) -> "Terrain":
        loss = problem.loss

        def survey(block: Block) -> tuple[float, float]:
            scores = np.repeat(intercepts[:, None], block.size, axis=1)
            found = derivatives(block, loss, scores + block.offsets if len(block.offsets) else scores)
            return found.loss, slope_energy(block, found)

        cost, energy = (total / problem.weight for total in problem.source.total(survey))
        return cls(math.sqrt(energy), energy / (2 * cost)) if cost > 0 and energy > 0 else cls(1.0, 1.0)


def balanced_factors(
    problem: Problem, root_l2: np.ndarray, terrain: Terrain, standardize: bool
) -> np.ndarray:
    """Factors that bring every column to a size near 1. `root_l2` squared is L2 on raw coefficients."""
    layout, scaling = problem.layout, problem.scaling
    factor, sparse = problem.to_raw.copy(), slice(layout.width - layout.sparse, layout.width)
    if layout.sparse and not layout.words:
        sizes = np.hypot(scaling.mean[sparse], scaling.spread[sparse])
        units = scaling.units(layout)[sparse] if standardize else np.ones(layout.sparse)
        sizes = (
            sizes
            if standardize
            else problem.source.total(
                lambda block: _peaks(layout.sparse, block), lambda a, b: np.maximum(a, b)
            )
        ) / units
        # One scale for all keeps the penalty even, which the fastest method needs.
        usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
        even = sizes.max() <= UNEVEN * usual and usual <= UNEVEN**2 * sizes[sizes > 0].min(initial=usual)
        factor[sparse] /= units * (usual if even else np.where(sizes > 0, sizes, 1))
    # A penalty is curvature too: where it outweighs the loss's, the column is scaled down to match.
    return factor / np.maximum(factor * root_l2 / math.sqrt(terrain.curvature), 1)


def is_balanced(problem: Problem, factor: np.ndarray) -> bool:
    """Whether raw columns are so near to their balanced selves that copying them would gain little."""
    in_use, centre = factor[factor != 0], problem.axes.centre
    near = ((in_use > 1 / NEAR_ENOUGH) & (in_use < NEAR_ENOUGH)).all()
    return bool(near and np.abs(centre).max(initial=0) < 1 and centre @ centre < 1)


def first_rate(problem: Problem, coordinates: Coordinates, terrain: Terrain, rule: Rule, size: int) -> float:
    """The inverse of the curvature that a batch of `size` rows meets: the data's, plus its own rows'."""
    scaling = problem.scaling
    mean = scaling.mean - np.pad(coordinates.centre, (0, len(scaling.mean) - problem.dense))
    mean[: problem.dense] += coordinates.shift  # which is zero unless the factors are 1
    sizes = np.append(np.hypot(scaling.spread, mean), 1) * coordinates.factor
    noise = float(sizes @ sizes) / size if size < problem.rows else 0.0
    # With rows to spare, smaller steps still arrive in the first epoch, and leave less noise there.
    noise *= math.sqrt(max(problem.rows / (size * (ENOUGH_UPDATES + UPDATES_PER_COLUMN * len(sizes))), 1))
    if size == 1 and noise and not isinstance(rule, Adaptive) and rule.decay == 0:
        return CAUTION / (terrain.curvature * max(noise, 1))
    sample = problem if size >= problem.rows else problem.thinned(SAMPLE_ROWS)
    steepest = max(_steepest(sample, coordinates), 1.0)
    if isinstance(rule, Adaptive):  # it divides by the gradient's size, so that is multiplied back in
        rate = CAUTION / (terrain.curvature * (steepest + noise)) * terrain.slope / math.sqrt(size)
        if rule.energy_decay == 1:
            return rate * ADAGRAD_HEAD_START
        # Their moves do not shrink near the optimum, so a long epoch would end in noise.
        return rate / math.sqrt(max(problem.rows / (size * ENOUGH_UPDATES), 1))
    return (CAUTION if noise else 1.0) / (terrain.curvature * (steepest + noise / (1 - rule.decay)))


def _steepest(problem: Problem, coordinates: Coordinates) -> float:
    """The top eigenvalue of the rows' second moments, by the power method."""
    axes, direction, size = problem.axes, np.random.default_rng(0).normal(size=(1, problem.shape[1])), 0.0
    for _ in range(POWER_STEPS):
        coef = frozen(coordinates.outward(direction / (np.linalg.norm(direction) or 1)))

        def times_moments(block: Block, coef: np.ndarray = coef) -> np.ndarray:
            scores = np.where(block.weights != 0, scores_of(block.rows, axes, coef, NO_OFFSETS), 0)
            return sum_rows(block.rows, axes, scores * block.weights)

        direction = coordinates.gradient_inside(problem.source.total(times_moments)) / problem.weight
        size = float(np.linalg.norm(direction))
    return size


def _peaks(columns: int, block: Block) -> np.ndarray:
    """The largest size of each sparse column's entries."""
    peaks = np.zeros(columns)
    _raise_peaks(block, peaks)
    return peaks


@lean_kernel
def _raise_peaks(block: Block, peaks: np.ndarray) -> None:
    rows = block.rows
    for i in range(len(block.weights)):
        if block.weights[i] != 0:
            for entry in range(rows.starts[i], rows.starts[i + 1]):
                peaks[rows.columns[entry]] = max(peaks[rows.columns[entry]], abs(rows.values[entry]))
