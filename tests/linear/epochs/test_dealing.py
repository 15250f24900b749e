import numpy as np
import pytest

from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import MemorySource
from downslope.linear.epochs import dealing
from downslope.linear.epochs.coordinates import Coordinates
from downslope.linear.fitting import fit_linear
from downslope.linear.settings import LinearSettings
from downslope.parts.losses import Goal
from downslope.parts.rows import Rows

SIZE = 40_003
AS_THEY_ARE = Coordinates(np.zeros(1), np.zeros(1), np.ones(2), Layout.of_numbers(1).category_starts, 1.0)


class Elsewhere(MemorySource):
    in_memory = False


@pytest.fixture(autouse=True)
def small_hands(monkeypatch):
    sizes = {"COPIED_CELLS": 6000, "CELLS_PER_VISIT": 1, "KEPT_CELLS": 0, "SHARED_ROWS": 2000}
    for name, value in (sizes | {"MOST_BLOCKS": 20, "RUNS": 200}).items():
        monkeypatch.setattr(dealing, name, value)


def pieces(block, count=50):
    edges = np.linspace(0, block.size, count + 1).astype(int)
    return [block.between(*span) for span in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


def dealt(kind, seed, epoch=0):
    numbers = np.arange(SIZE, dtype=float)
    block = Block.of(Rows.of(numbers[:, None]), numbers, 1.0 * (numbers % 7 != 0))
    if kind is None:
        dealer = dealing.InPlace(block, seed)
    else:
        dealer = dealing.Gathering(kind(pieces(block)), AS_THEY_ARE, seed, 3 * SIZE)
    hands = []
    for deal in dealer.epoch(epoch):
        block, order = deal()
        np.testing.assert_array_equal(block.rows.numbers[order, 0], block.targets[order])
        hands.append(block.targets[order])
    return hands


@pytest.mark.parametrize("kind", [None, MemorySource, Elsewhere])
def test_each_weighted_row_comes_once_and_each_hand_spans_the_input(kind):
    wanted, hands = np.flatnonzero(np.arange(SIZE) % 7), dealt(kind, 1)
    np.testing.assert_array_equal(np.concatenate(dealt(kind, None)), wanted)
    np.testing.assert_array_equal(np.sort(np.concatenate(hands)), wanted)
    assert len(hands) > 15
    for hand in hands:
        assert abs(np.mean(hand < SIZE / 2) - 0.5) < 0.06
        assert len(np.unique(hand * 25 // SIZE)) == 25
        assert abs(np.corrcoef(hand[1:], hand[:-1])[0, 1]) < 0.12
    assert set(hands[0]) != set(dealt(kind, 1, epoch=1)[0])


@pytest.mark.parametrize("optimizer", ["stochastic", "adam"])
def test_sorted_rows_train_as_well_and_no_thread_count_changes_a_bit(optimizer, rng):
    X = rng.normal(size=(30_000, 3))
    y = 1.0 * (X.sum(axis=1) + rng.logistic(size=len(X)) > 0)
    blocks = pieces(Block.of(Rows.of(X), y).take(np.argsort(y)))

    def fitted(source, **settings):
        return fit_linear(
            source, Layout.of_numbers(3), Goal("log_loss", 2), LinearSettings(0.0, **settings), 0
        )

    sources = MemorySource(blocks, 1), MemorySource(blocks, 3), Elsewhere(blocks, 2)
    first, threaded, elsewhere = (fitted(source, optimizer=optimizer, max_iter=2) for source in sources)
    for fit in first, elsewhere:
        assert fit.facts["objective"] < 1.002 * fitted(sources[0]).facts["objective"]
    np.testing.assert_array_equal(threaded.predictor.centred_coef, first.predictor.centred_coef)
