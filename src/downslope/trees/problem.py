"""What is to be fitted, learnt from one survey of the rows and a bounded sample of them."""

import math
from typing import NamedTuple

import numpy as np

from downslope.data import splits
from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import Source
from downslope.parts.derivatives import differentiate
from downslope.parts.losses import Goal
from downslope.parts.rows import frozen
from downslope.runtime.errors import DownslopeError
from downslope.trees.features import Features
from downslope.trees.forest import Forest

INNER_FOLDS = 5
MOST_REPEATS = 1 << 24
CORNERED = ("huber", "absolute_error", "quantile")


class Roles(NamedTuple):
    """Which rows a booster holds out: one of `folds` folds. With no folds, none."""

    seed: int  # of the booster's own random choices
    folds: int = 0
    fold: int = 0
    fold_seed: int = 0

    def held(self, block: Block) -> np.ndarray:
        if not self.folds:
            return np.zeros(block.size, bool)
        return splits.fold_of(block, self.folds, self.fold_seed) == self.fold

    def picks(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the rows that train, and of those that are held out."""
        held, counted = self.held(block), block.weights != 0
        return np.flatnonzero(counted & ~held), np.flatnonzero(counted & held)

    def copies(self, block: Block) -> np.ndarray:
        """For each row, from 1 on, the copy of a lookup table that leaves its target out."""
        return (1 + INNER_FOLDS * splits.lottery(block.row_numbers, self.seed + 7919)).astype(np.uint8)


class Survey(NamedTuple):
    """Of the rows that have weight."""

    rows: int
    weight: float
    targets: np.ndarray  # their weighted sum, or the weight of each class
    lightest: float
    heaviest: float

    @classmethod
    def of(cls, source: Source[Block], classes: int) -> "Survey":
        def look(block: Block) -> Survey:
            counted = block.weights != 0
            weights, targets = block.weights[counted], block.targets[counted]
            if classes:
                sums = np.bincount(targets.astype(np.intp), weights, classes)
            else:
                sums = (weights * targets).sum(keepdims=True)
            return cls(len(weights), weights.sum(), sums, weights.min(initial=np.inf), weights.max(initial=0))

        def merge(one: Survey, other: Survey) -> Survey:
            sums = one.rows + other.rows, one.weight + other.weight, one.targets + other.targets
            return cls(*sums, min(one.lightest, other.lightest), max(one.heaviest, other.heaviest))

        survey = source.total(look, merge)
        if not survey.rows:
            raise DownslopeError("Every row has a weight of zero, so there is nothing to learn from.")
        return survey


class Problem(NamedTuple):
    layout: Layout
    goal: Goal
    monotone: dict[int, int]
    rows: int
    unit: float  # the weight that counts as one row
    weight: float  # of all rows, in that unit
    repeats: bool  # whether weights are whole numbers of that unit, and count as so many rows
    baseline: np.ndarray  # the best constant; zeros if there is a forest to start from
    start: Forest | None
    spread: float = 0.0  # the typical miss at the start, for a loss with corners

    @property
    def counted(self) -> int:
        return round(self.weight) if self.repeats else self.rows

    @property
    def first_round(self) -> int:
        return self.start.rounds if self.start else 0

    def scaled(self, weights: np.ndarray) -> np.ndarray:
        return np.rint(weights / self.unit) if self.repeats else weights / self.unit

    def first_scores(self, block: Block) -> np.ndarray:
        """Shape (outputs, rows)."""
        scores = np.repeat(self.baseline[:, None], block.size, axis=1)
        if self.start:
            scores += self.start.scores(block.rows).T
        if len(block.offsets):
            scores += block.offsets
        return scores

    def directions(self, features: Features) -> np.ndarray:
        """Each feature's monotone constraint."""
        by_input = np.zeros(self.layout.inputs)
        by_input[list(self.monotone)] = list(self.monotone.values())
        return by_input[features.owners(self.layout)[:, 0]]

    def misses(self, block: Block) -> np.ndarray:
        """Shape (outputs, rows): how far each target lies above its first prediction."""
        scores = self.first_scores(block)
        if self.goal.link == "identity":
            return block.targets - scores
        return -derivatives(self.goal, block.targets, np.ones(block.size), scores)[1]


def pose(
    source: Source[Block],
    survey: Survey,
    sample: Block,
    layout: Layout,
    goal: Goal,
    monotone: dict[int, int],
    start: Forest | None,
    allow_repeats: bool,
) -> Problem:
    uneven = survey.lightest < survey.heaviest
    repeats = bool(allow_repeats and uneven and _whole_multiples(source, survey))
    unit = float(survey.lightest)
    if uneven and not repeats:  # a mean that a few huge weights do not sway
        unit = float(np.minimum(sample.weights, np.quantile(sample.weights, 0.95, method="lower")).mean())
    weight = float(survey.weight / unit)
    problem = Problem(
        layout, goal, monotone, survey.rows, unit, weight, repeats, np.zeros(goal.outputs), start
    )
    if start is None:
        problem = problem._replace(baseline=_best_constant(problem, survey, sample))
    if goal.name in CORNERED:
        problem = problem._replace(spread=typical(problem.misses(sample)[0], sample.weights))
    return problem


def derivatives(
    goal: Goal, targets: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """The summed loss, slopes and curvatures."""
    slopes, curvatures = np.empty((2, *scores.shape))
    loss = differentiate(goal.loss, frozen(targets), frozen(weights), scores, slopes, curvatures)
    return loss, slopes, curvatures


def quantile_of(goal: Goal) -> float:
    return goal.shape.quantile if goal.name == "quantile" else 0.5


def typical(misses: np.ndarray, weights: np.ndarray) -> float:
    """The median size of the misses that are not zero."""
    missed = misses != 0
    return quantile(np.abs(misses[missed]), weights[missed], 0.5) if missed.any() else 1.0


def quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    order = np.argsort(values)
    passed = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(passed, level * passed[-1] * (1 - 1e-12))]])


def _whole_multiples(source: Source[Block], survey: Survey) -> bool:
    def fractions(block: Block) -> int:
        multiples = block.weights / survey.lightest
        return int(np.count_nonzero(np.abs(multiples - np.rint(multiples)) > 1e-9 * multiples))

    return survey.weight <= MOST_REPEATS * survey.lightest and not source.total(fractions)


def _best_constant(problem: Problem, survey: Survey, sample: Block) -> np.ndarray:
    goal, offsets = problem.goal, sample.offsets
    if goal.name in CORNERED:
        return np.array([quantile(problem.misses(sample)[0], sample.weights, quantile_of(goal))])
    means = survey.targets / survey.weight
    if goal.link == "identity":
        best = means
    else:
        best = np.log(np.maximum(means, 1e-9 if goal.classes else 1e-100))
        best = best[1:] - best[0] if goal.classes == 2 else best
    if not len(offsets) or goal.link == "softmax":
        return best
    best = best - np.average(offsets, weights=sample.weights)
    reach = math.inf if goal.link == "identity" else 1.0
    for _ in range(20 if sample.targets.any() else 0):
        _, slopes, curvatures = derivatives(goal, sample.targets, sample.weights, best[:, None] + offsets)
        best = best - np.clip(slopes.sum() / max(curvatures.sum(), 1e-300), -reach, reach)
    return best
