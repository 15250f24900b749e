import numpy as np
import pytest
from sklearn.model_selection import KFold

from downslope.data.blocks import Block
from downslope.data.folds import Dealer, Keyed
from downslope.data.sources import MemorySource
from downslope.parts.rows import Rows


def dealer_of(scheme, targets, keys=None, weights=None, cuts=(), classes=0):
    whole = Block.of(Rows.of(np.zeros((len(targets), 1))), np.asarray(targets, float), weights)
    keys, edges = np.zeros(len(targets)) if keys is None else keys, [0, *cuts, len(targets)]
    pieces = [Keyed(whole.between(a, b), keys[a:b]) for a, b in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    return Dealer(MemorySource(pieces), scheme, classes, "key")


def masks(sides):
    return [np.concatenate([block.weights > 0 for block in side]) for side in sides]


@pytest.mark.parametrize("scheme", ["random", "stratified", "ordered", "group", "time"])
def test_folds_are_disjoint_and_ignore_how_blocks_are_cut(scheme, rng):
    targets, keys, weights = rng.integers(3, size=500), rng.integers(60, size=500), rng.integers(4, size=500)
    whole, cut = (
        dealer_of(scheme, targets, keys, weights, cuts, 3).folds(4, seed=1) for cuts in [(), (1, 77, 310)]
    )
    times_held_out = 0
    for fold in range(4):
        training, held_out = masks(whole.sides(fold))
        np.testing.assert_array_equal([training, held_out], masks(cut.sides(fold)))
        assert held_out.any()
        assert not (training & held_out).any()
        times_held_out += held_out
    assert times_held_out.max() == 1
    assert scheme == "time" or np.array_equal(times_held_out, weights > 0)


def test_every_fold_gets_its_share_of_a_rare_class(rng):
    targets = rng.permutation(np.repeat([0, 1, 2], [985, 10, 5]))
    folds = dealer_of("stratified", targets, cuts=[400], classes=3).folds(5, seed=0)
    for fold in range(5):
        assert np.bincount(targets[masks(folds.sides(fold))[1]]).tolist() == [197, 2, 1]


@pytest.mark.parametrize("seed", range(12))
def test_a_holdout_leaves_every_class_on_the_training_side(seed):
    targets = np.repeat([0, 1, 2, 3], [40, 1, 2, 3])
    training, _ = masks(dealer_of("stratified", targets, classes=4).hold_out(5, seed)[1])
    assert set(targets[training]) == {0, 1, 2, 3}


def test_the_training_side_splits_evenly_again_with_the_same_seed():
    inner, _ = dealer_of("random", np.linspace(0, 9, 500), cuts=[123]).hold_out(5, seed=0)
    assert inner.folds(5, seed=0).sizes(5).tolist() == [80] * 5


def test_ordered_folds_are_scikit_learns_unshuffled_ones():
    folds = dealer_of("ordered", np.zeros(103), cuts=[50]).folds(5, seed=0)
    for fold, (_, expected) in enumerate(KFold(5).split(np.zeros(103))):
        np.testing.assert_array_equal(np.flatnonzero(masks(folds.sides(fold))[1]), expected)


def test_groups_stay_whole_and_folds_stay_even(rng):
    groups = rng.zipf(1.3, 3000) % 400
    groups[groups < 4] = rng.integers(4, 400, np.count_nonzero(groups < 4))
    folds = dealer_of("group", np.zeros(3000), groups, cuts=[1000]).folds(5, seed=0)
    for fold in range(5):
        training, held_out = masks(folds.sides(fold))
        assert not set(groups[training]) & set(groups[held_out])
        assert held_out.sum() == pytest.approx(600, rel=0.03)


def test_time_folds_learn_only_from_the_past_even_when_nested(rng):
    times = rng.integers(90, size=900).astype(float)
    inner, outer = dealer_of("time", np.zeros(900), times, cuts=[300]).hold_out(5, seed=0)
    training, latest = masks(outer)
    assert times[training].max() < times[latest].min()
    assert latest.sum() == pytest.approx(180, abs=15)
    for fold in range(3):
        past, future = masks(inner.folds(3, seed=0).sides(fold))
        assert times[past].max() < times[future].min() <= times[future].max() < times[latest].min()
