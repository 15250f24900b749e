"""Scores of a model on labelled rows, from tallies that merge."""

import math
from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.moments import Moments
from downslope.data.sources import Source
from downslope.parts import links
from downslope.parts.fits import Fit
from downslope.parts.losses import Goal
from downslope.parts.rows import frozen

MOST_RANKS = 1 << 20  # distinct scores kept for AUC; past that, neighbours count as ties
LEAST_CHANCE = 1e-15

Metrics = dict[str, float | int | None]


class Ranking(NamedTuple):
    """The weight of positive and negative rows at each distinct score."""

    keys: np.ndarray  # int64 in the order of the scores, without their `blurred` lowest bits
    positive: np.ndarray
    negative: np.ndarray
    blurred: int = 0

    @classmethod
    def of(cls, scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray, most: int) -> "Ranking":
        bits = (scores + 0.0).view(np.int64)
        keys = np.where(bits < 0, ~bits ^ np.iinfo(np.int64).min, bits)
        return cls(keys, weights * is_positive, weights * ~is_positive).compacted(most)

    def merged(self, other: "Ranking", most: int) -> "Ranking":
        blurred = max(self.blurred, other.blurred)
        keys = np.concatenate([part.keys >> (blurred - part.blurred) for part in (self, other)])
        positive, negative = (
            np.append(self.positive, other.positive),
            np.append(self.negative, other.negative),
        )
        return Ranking(keys, positive, negative, blurred).compacted(most)

    def compacted(self, most: int) -> "Ranking":
        if len(self.keys) <= most:
            return self
        ranking = self._sorted()
        while len(ranking.keys) > most // 4:
            ranking = ranking._replace(keys=ranking.keys >> 4, blurred=ranking.blurred + 4)._summed()
        return ranking

    def auc(self) -> float:
        _, positive, negative, _ = self._sorted()
        pairs = positive.sum() * negative.sum()
        return float(positive @ (np.cumsum(negative) - negative / 2) / pairs) if pairs else math.nan

    def _sorted(self) -> "Ranking":
        order = np.argsort(self.keys)
        return Ranking(self.keys[order], self.positive[order], self.negative[order], self.blurred)._summed()

    def _summed(self) -> "Ranking":
        firsts = np.flatnonzero(np.append(True, self.keys[1:] != self.keys[:-1]))
        positive, negative = (np.add.reduceat(weights, firsts) for weights in (self.positive, self.negative))
        return Ranking(self.keys[firsts], positive, negative, self.blurred)


class Tally(NamedTuple):
    rows: int
    sums: np.ndarray  # weighted: the loss, then squared and absolute misses, or log loss and hits
    targets: Moments
    rankings: list[Ranking]

    @classmethod
    def of(cls, fit: Fit, block: Block) -> "Tally":
        from downslope.parts.derivatives import differentiate

        goal = fit.goal
        block = block.weighty()
        targets, weights = block.targets, block.weights
        scores = fit.predictor.scores(block.rows) + (block.offsets[:, None] if len(block.offsets) else 0)
        by_output = np.array(scores.T, order="C")
        loss = differentiate(goal.loss, targets, weights, by_output, *np.empty((2, *by_output.shape)))
        if goal.classes:
            sums, rankings = _of_classes(goal, scores, targets.astype(np.intp), weights)
        else:
            misses = links.means(goal, scores) - targets
            sums, rankings = (weights @ misses**2, weights @ np.abs(misses)), []
        return cls(
            block.size, np.array([loss, *sums]), Moments.of(frozen(targets[:, None]), weights), rankings
        )

    def merged(self, other: "Tally") -> "Tally":
        most = MOST_RANKS // max(len(self.rankings), 1)
        rankings = [
            mine.merged(theirs, most) for mine, theirs in zip(self.rankings, other.rankings, strict=True)
        ]
        return Tally(
            self.rows + other.rows, self.sums + other.sums, self.targets.merged(other.targets), rankings
        )

    def metrics(self, goal: Goal) -> Metrics:
        """`loss` is the mean of the loss that the model minimises. What is undefined is None."""
        if not self.rows:
            return {"rows": 0}
        loss, first, second = (self.sums / self.targets.weight[0]).tolist()
        if goal.classes:
            areas = [area for ranking in self.rankings if not math.isnan(area := ranking.auc())]
            found = {
                "log_loss": first,
                "accuracy": second,
                "auc": sum(areas) / len(areas) if areas else math.nan,
            }
        else:
            variance = float(self.targets.spread[0]) ** 2
            found = {
                "rmse": math.sqrt(first),
                "mae": second,
                "r2": 1 - first / variance if variance else math.nan,
            }
        found["loss"] = loss
        return {"rows": self.rows} | {
            name: None if math.isnan(score) else score for name, score in found.items()
        }


def score(fit: Fit, source: Source[Block]) -> Metrics:
    """Over the rows of non-zero weight."""
    return source.total(lambda block: Tally.of(fit, block), Tally.merged).metrics(fit.goal)


def _of_classes(
    goal: Goal, scores: np.ndarray, classes: np.ndarray, weights: np.ndarray
) -> tuple[tuple[float, float], list[Ranking]]:
    """AUC is the mean over classes, each against the rest."""
    log_loss, ranked = math.nan, scores
    if links.has_probabilities(goal.name):
        chances = links.probabilities(goal, scores)
        log_loss = -weights @ np.log(np.maximum(chances[np.arange(len(classes)), classes], LEAST_CHANCE))
        ranked = chances if goal.outputs > 1 else scores
    first, most = goal.classes - goal.outputs, MOST_RANKS // goal.outputs
    rankings = [Ranking.of(column, classes == k, weights, most) for k, column in enumerate(ranked.T, first)]
    return (log_loss, weights @ (links.winners(scores) == classes)), rankings
