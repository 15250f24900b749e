import pickle

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import MemorySource
from downslope.parts.losses import Goal
from downslope.parts.rows import Rows
from downslope.runtime import progress
from downslope.trees import boosting, growing, listing
from downslope.trees.boosting import fit_boosted
from downslope.trees.gradients import curvature_bits_beside, fits, units
from downslope.trees.settings import BoostSettings


class Forgetful(MemorySource):
    """Like a cluster: functions are pickled, and shards are lost and jobs repeated at random."""

    losses = 0

    def pack(self, combine):
        packed = Forgetful([combine([block]) for block in self.blocks])
        packed.remake, packed.rng = lambda k: combine([self.blocks[k]]), np.random.default_rng(1)
        return packed

    def total(self, work, merge=None):
        if hasattr(self, "remake"):
            work, luck = pickle.loads(pickle.dumps(work)), self.rng.random()
            chosen = self.rng.integers(len(self))
            if luck < 0.2:
                self.blocks[chosen] = self.remake(chosen)
                Forgetful.losses += 1
            elif luck < 0.4:
                work(self.blocks[chosen])
        return super().total(work, merge)


@pytest.mark.parametrize(("rows", "depth"), [(600, 4), (5000, 14)])  # the second has over 256 leaves
def test_rounds_match_boosting_with_scikit_learn_trees(rng, rows, depth):
    X, weights = rng.integers(0, 30, (rows, 3)).astype(float), rng.uniform(0.5, 2, rows)
    y = np.sin(X[:, 0] / 4) * X[:, 1] + rng.normal(size=rows)
    expected = np.full(rows, np.average(y, weights=weights))
    for _ in range(10):
        tree = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=7).fit(X, y - expected, weights)
        expected += 0.3 * tree.predict(X)
    settings = BoostSettings(10, 0.3, max_depth=depth, min_samples_leaf=7, l2_regularization=0)
    source = MemorySource([Block.of(Rows.of(X), y, weights)])
    fit = fit_boosted(source, Layout.of_numbers(3), Goal("squared_error"), settings, 0)
    np.testing.assert_allclose(fit.predictor.scores(Rows.of(X))[:, 0], expected, atol=1e-8)
    assert fit.history.columns["loss"][-1] == pytest.approx(
        np.average((y - expected) ** 2 / 2, weights=weights)
    )


@pytest.mark.parametrize(("classes", "loss"), [(0, "squared_error"), (0, "quantile"), (3, "log_loss")])
def test_depth_first_and_level_by_level_grow_the_same_trees(table, classes, loss, as_if_large, monkeypatch):
    data, settings = (
        table(3000, classes),
        {"n_estimators": 8, "max_depth": 7, "subsample": 0.7, "colsample": 0.6},
    )
    data.goal = Goal(loss, classes)
    local = data.fit(**settings).predictor.scores(data.rows)
    as_if_large()
    np.testing.assert_allclose(data.fit(**settings).predictor.scores(data.rows), local, atol=1e-10)
    monkeypatch.setattr(growing, "LEVEL_BYTES", 100_000)  # levels come in parts
    np.testing.assert_allclose(data.fit(**settings).predictor.scores(data.rows), local, atol=1e-10)


@pytest.mark.parametrize(("classes", "large"), [(0, False), (2, False), (2, True)])
def test_threads_change_no_bit(table, classes, large, as_if_large, monkeypatch):
    monkeypatch.setattr(growing, "SHARED_CELLS", 1)
    if large:
        as_if_large()
    data = table(2500, classes)
    first, *others = (data.fit(data.source(threads)) for threads in (1, 2, 8))
    for other in others:
        assert other.history.columns["validation_loss"] == first.history.columns["validation_loss"]
        np.testing.assert_equal(other.predictor.arrays(), first.predictor.arrays())


def test_listing_the_rare_bins_changes_no_bit(rng, monkeypatch):
    X = rng.integers(-2, 3, (3000, 45)) * (
        rng.random((3000, 45)) < np.where(np.arange(45) // 8 == 1, 1, 0.05)
    )
    X = np.where(rng.random(X.shape) < 0.01, np.nan, X)
    source = MemorySource([Block.of(Rows.of(X), np.nansum(X, axis=1) + rng.normal(size=3000))])
    assert len(listing.Listing.of((X == 1).astype(np.uint8), np.full(45, 2), 4).columns)

    def fitted():
        fit = fit_boosted(source, Layout.of_numbers(45), Goal("squared_error"), BoostSettings(10), 0)
        return fit.predictor.arrays()

    listed = fitted()
    monkeypatch.setattr(listing, "RARE", 0)
    np.testing.assert_equal(fitted(), listed)


def test_block_boundaries_change_only_rounding(table, as_if_large):
    as_if_large()
    data = table(4000)
    few, many = (data.fit(data.source(pieces=pieces)).predictor.scores(data.rows) for pieces in (1, 13))
    np.testing.assert_allclose(few, many, atol=1e-8)


@pytest.mark.parametrize(("classes", "loss"), [(0, "squared_error"), (0, "quantile"), (3, "log_loss")])
def test_lost_shards_and_repeated_jobs_change_no_bit(table, classes, loss, as_if_large):
    as_if_large()
    data, before = table(2000, classes), Forgetful.losses
    data.goal = Goal(loss, classes)
    steady = data.fit(n_estimators=8).predictor
    shaken = data.fit(data.source(kind=Forgetful), n_estimators=8).predictor
    assert Forgetful.losses > before + 3
    np.testing.assert_equal(shaken.arrays(), steady.arrays())


@pytest.mark.parametrize("large", [False, True])
def test_rows_of_no_weight_shape_nothing(table, large, as_if_large):
    if large:
        as_if_large()
    data, other, forests = table(1500), table(1500, seed=1), []
    held = np.arange(1500) % 4 == 0
    for stand_in in (data.block, other.block._replace(targets=other.block.targets * 1e200)):
        numbers = np.where(held[:, None], stand_in.rows.numbers, data.rows.numbers)
        codes = np.where(held[:, None], stand_in.rows.codes, data.rows.codes)
        block = Block.of(Rows.of(numbers, codes), np.where(held, stand_in.targets, data.block.targets), ~held)
        forests.append(data.fit(MemorySource([block])).predictor.arrays())
    np.testing.assert_equal(*forests)


@pytest.mark.parametrize("rows", [10, 10**6, 10**9])
@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_units_leave_room_for_every_row(rows, size):
    bits = curvature_bits_beside(rows.bit_length())
    per_unit = units(rows * size, bits)
    assert fits(rows * size, per_unit, bits)
    assert not fits(9 * rows * size, per_unit, bits)
    assert size * per_unit >= 0.5
    assert (int(rows * (size * per_unit + 1)) << rows.bit_length()) + rows < 2**63


def test_an_interrupt_returns_the_rounds_so_far(table):
    def interrupt(update):
        if update.unit == "rounds" and update.done >= 16:
            raise KeyboardInterrupt

    data = table(1000)
    with progress.listening(interrupt):
        stopped, automatic = data.fit(n_estimators=500), data.fit()
    for fit in (stopped, automatic):
        assert not fit.converged
        assert fit.facts["interrupted"]
        assert fit.predictor.rounds == len(fit.history) == 16
    np.testing.assert_equal(stopped.predictor.arrays(), data.fit(n_estimators=16).predictor.arrays())


def test_a_checkpoint_resumes_to_as_good_a_model(table, monkeypatch):
    monkeypatch.setattr(boosting, "CHECKPOINT_SECONDS", 0)
    data, test, saved = table(2000), table(2000, seed=1), []
    whole = data.fit(n_estimators=60, checkpoint=saved.append).predictor
    resumed = data.fit(n_estimators=60, start=saved[2]).predictor
    errors = [
        np.std(forest.scores(test.rows)[:, 0] - test.block.targets) for forest in (whole, resumed, saved[2])
    ]
    assert resumed.rounds == 60
    assert errors[1] < 1.02 * errors[0]
    assert errors[2] > 1.1 * errors[0]
