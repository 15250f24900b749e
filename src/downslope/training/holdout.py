"""Scoring a recipe on rows that its model has not seen, beside the best constant."""

from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.folds import Dealer, weighted_rows
from downslope.data.layout import Layout
from downslope.data.sources import Source
from downslope.linear.fitting import fit_linear
from downslope.linear.settings import LinearSettings
from downslope.parts.losses import Goal
from downslope.parts.rows import Rows
from downslope.runtime.errors import DownslopeError
from downslope.training.datasets import Dataset
from downslope.training.fitting import fit_model
from downslope.training.metrics import Metrics, score
from downslope.training.model import Model
from downslope.training.recipes import Recipe

FOLDS = 5
PLENTY = 2_000_000  # rows, past which holding out 1 in 50 makes no difference to a model
FOLDS_OF_PLENTY = 50
FEWEST_ROWS = 10


class Holdout(NamedTuple):
    training: Source[Block]
    held_out: Source[Block]
    negligible: bool  # so few rows are held out that refitting on all would change nothing
    inner: Dealer  # splits the training side further, in the same way
    training_rows: int

    @classmethod
    def of(cls, dataset: Dataset, seed: int, dealer: Dealer | None = None) -> "Holdout | None":
        """None if there are too few rows to spare any."""
        dealer = dealer or Dealer.of(dataset.source, dataset.classes)
        # The latest rows, or whole groups, are never negligible: they hold what the others do not.
        plenty = dataset.rows >= PLENTY and dealer.scheme in ("random", "stratified")
        inner, sides = dealer.hold_out(FOLDS_OF_PLENTY if plenty else FOLDS, seed)
        counts = [weighted_rows(side) for side in sides]
        return cls(*sides, plenty, inner, counts[0]) if min(counts) and sum(counts) >= FEWEST_ROWS else None

    @classmethod
    def required(cls, dataset: Dataset, seed: int, dealer: Dealer) -> "Holdout":
        if (holdout := cls.of(dataset, seed, dealer)) is None:
            raise DownslopeError("There are too few rows to hold any out, so no model can be judged.")
        return holdout

    def trial(self, dataset: Dataset, recipe: Recipe) -> tuple[Model, Metrics]:
        model = fit_model(dataset.over(self.training), recipe)
        return model, score(model.fit, self.held_out)

    def baseline(self, goal: Goal) -> Metrics:
        return constant_scores(self.training, self.held_out, goal)


def constant_scores(training: Source[Block], held_out: Source[Block], goal: Goal) -> Metrics:
    """The scores of a model with no columns, which is the best constant for any loss."""

    def bare(block: Block) -> Block:
        return block._replace(rows=Rows.of(np.empty((block.size, 0))))

    settings = LinearSettings(alpha=1.0)  # it holds nothing back, and spares a pass for standard errors
    constant = fit_linear(training.view(bare), Layout(0), goal, settings, seed=0)
    return score(constant, held_out.view(bare))
