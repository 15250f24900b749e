import numpy as np
import pytest

from downslope.data.blocks import Block
from downslope.data.layout import Feature, Layout
from downslope.data.sources import MemorySource
from downslope.parts.losses import Goal
from downslope.parts.rows import Rows
from downslope.trees import plans
from downslope.trees.boosting import fit_boosted
from downslope.trees.settings import BoostSettings


class Table:
    """Four numbers with gaps, a category of few levels and one of many."""

    layout = Layout(
        6, tuple(Feature(j, "value") for j in range(4)), (Feature(4, "value", 3), Feature(5, "value", 60))
    )

    def __init__(self, size, classes=0, seed=0):
        rng = np.random.default_rng(seed)
        numbers = rng.normal(size=(size, 4))
        codes = np.column_stack([rng.integers(1, 4, size), rng.integers(1, 61, size)])
        truth = 2 * (numbers[:, 0] > numbers[:, 1]) + numbers[:, 2] * (codes[:, 0] - 2) + np.sin(codes[:, 1])
        targets = truth + 0.3 * rng.normal(size=size)
        if classes:
            targets = np.digitize(targets, np.quantile(targets, np.arange(1, classes) / classes))
        numbers[rng.random(size) < 0.1, 2] = np.nan
        self.block = Block.of(Rows.of(numbers, codes), targets.astype(float))
        self.rows, self.goal = self.block.rows, Goal("log_loss" if classes else "squared_error", classes)

    def source(self, threads=1, kind=MemorySource, pieces=5):
        edges = np.linspace(0, self.block.size, pieces + 1).astype(int)
        return kind([self.block.between(*edges[k : k + 2]) for k in range(pieces)], threads)

    def fit(self, source=None, start=None, checkpoint=None, **settings):
        source = self.source() if source is None else source
        extras = {"start": start, "checkpoint": checkpoint}
        return fit_boosted(source, self.layout, self.goal, BoostSettings(**settings), 0, **extras)


@pytest.fixture(scope="session")
def table():
    return Table


@pytest.fixture
def as_if_large(monkeypatch):
    """Call it, and any data takes the path of data that is too large to copy."""

    def switch():
        monkeypatch.setattr(plans, "FIXED_CELLS", 0)
        monkeypatch.setattr(plans, "TRIED_CELLS", 0)
        monkeypatch.setattr(plans, "GUIDED_FROM", 1_000)

    return switch
