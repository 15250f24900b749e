"""Reasons to doubt a held-out score, in plain words. A healthy table has none.

Every check reads a bounded sample, and the costly ones run only after a cheap sign of trouble.
"""

import dataclasses
import re
import shlex
from typing import Any, NamedTuple

import numpy as np

from downslope.data import splits
from downslope.data.blocks import Block
from downslope.data.folds import Dealer, Keyed, Sides, sample_of
from downslope.data.sources import MemorySource
from downslope.parts.fits import Fit
from downslope.runtime.errors import DownslopeError
from downslope.runtime.threads import single_threaded_blas
from downslope.training.crossing import fit_and_score
from downslope.training.datasets import Dataset
from downslope.training.evidence import MOST_CELLS, MOST_ROWS, Evidence
from downslope.training.holdout import FOLDS, Holdout, constant_scores
from downslope.training.leaks import Leak, find_leak
from downslope.training.metrics import Metrics, Tally
from downslope.training.recipes import Recipe
from downslope.training.wording import figure, headline, metric_name

FEWEST_ROWS = 20  # held out, below which a score is mostly luck
NO_GAIN = 0.002  # of the constant's loss
SUSPICIOUS_GAIN = 0.9
WIDE_GAP = 0.3  # between the gains on training and held-out rows
KEPT_GAIN = 0.2  # good trees often keep under half of their training gain, but not as little as this
IN_ORDER = 0.98  # a rank correlation with the row's number
FEWEST_IN_TIME = 500
WORSE_LATER = 0.05  # of the constant's loss, and
MUCH_WORSE_LATER = 1.4  # times the loss on random rows
GAP_ROWS = 2000
QUICK: dict[str, dict[str, Any]] = {
    "linear": {},
    "boosted": {"n_estimators": 40, "learning_rate": 0.25, "max_depth": 6},
}
TIME_WORDS = re.compile(r"(?<![a-z])(year|yr|date|day|week|time|timestamp|period)(?![a-z])", re.IGNORECASE)


class Finding(NamedTuple):
    kind: str  # "leak", "time_order", "no_gain" or "gap"
    text: str


def examine(
    dataset: Dataset, recipe: Recipe, holdout: Holdout, trial: Fit, record: dict[str, Any]
) -> Evidence:
    """Add `split` and `findings` to a record that holds the trial's `scores` and the `baseline`."""
    scores = record["scores"]
    evidence = Evidence.of(trial, holdout.held_out, scores["rows"])
    record["split"] = holdout.inner.words()
    record["findings"] = _Examination(
        dataset, recipe, holdout, evidence, scores, record["baseline"]
    ).findings()
    return evidence


@dataclasses.dataclass(frozen=True)
class _Examination:
    """A trial model's scores, and what is needed to question them."""

    dataset: Dataset
    recipe: Recipe
    holdout: Holdout
    evidence: Evidence
    scores: Metrics
    baseline: Metrics

    def findings(self) -> list[dict[str, str]]:
        if self.evidence.held_out.size < FEWEST_ROWS or not self.baseline["loss"]:
            return []
        with np.errstate(all="ignore"), single_threaded_blas():
            # Class weights trade the plain loss away on purpose, so it says nothing of what was learned.
            weakness = None if self.recipe.class_weight else self._gap() or self._no_gain()
            found = [self._leak() or self._time_order(), weakness]
        return [finding._asdict() for finding in found if finding]

    def _gain(self, scores: Metrics) -> float:
        """The share of the constant's loss that a model removes."""
        return 1 - _loss(scores) / _loss(self.baseline)

    def _spelled(self, scores: Metrics) -> str:
        return figure(scores[headline(self.evidence.fit.goal)])

    @property
    def _metric(self) -> str:
        return metric_name(headline(self.evidence.fit.goal), self.evidence.fit.goal.name)

    def _no_gain(self) -> Finding | None:
        if self._gain(self.scores) > NO_GAIN:
            return None
        return Finding(
            "no_gain",
            f"The model is no better than a constant: {self._metric} {self._spelled(self.scores)}, against "
            f"{self._spelled(self.baseline)} for the same answer on every row. It found nothing in these "
            f'columns that predicts "{self.dataset.target.name}" on held-out rows.',
        )

    def _gap(self) -> Finding | None:
        gain, fit = self._gain(self.scores), self.evidence.fit
        if gain > 1 - WIDE_GAP:
            return None
        seen = sample_of(self.holdout.training, self.holdout.training_rows, GAP_ROWS, MOST_CELLS)
        trained = Tally.of(fit, seen).metrics(fit.goal)
        if self._gain(trained) - gain < WIDE_GAP:
            return None
        # Against their own constant, since a sample may merely lack the target's outliers.
        rows = MemorySource([seen])
        fitted = 1 - _loss(trained) / (_loss(constant_scores(rows, rows, fit.goal)) or np.nan)
        if not (fitted - gain >= WIDE_GAP and gain < fitted * KEPT_GAIN):
            return None
        remedy = "a larger alpha" if self.recipe.kind == "linear" else "fewer or smaller trees"
        worthless = ", which is no better than a constant" * (gain <= NO_GAIN)
        return Finding(
            "gap",
            f"The model does far better on the rows that it learned from: {self._metric} "
            f"{self._spelled(trained)}, against {self._spelled(self.scores)} on held-out rows{worthless}. "
            f"Either those rows differ, or it has learned noise. It may help to use more rows, or {remedy}.",
        )

    def _leak(self) -> Finding | None:
        dataset, layout = self.dataset, self.dataset.encoder.layout
        if max(self._gain(self.scores), self.scores.get("r2") or 0) < SUSPICIOUS_GAIN:
            return None
        leak = find_leak(self.evidence.held_out, layout, dataset.classes)
        used = {feature.owner for feature in (*layout.numbers, *layout.categories)}
        if leak is None or used <= set(leak.owners):  # with nothing else to learn from, it is a plain law
            return None
        names = [dataset.encoder.names[owner] for owner in leak.owners]
        flags = " ".join(f"--drop {shlex.quote(name)}" for name in names)
        they = "these columns are" if len(names) > 1 else "that column is"
        return Finding(
            "leak",
            f'Likely leak: "{dataset.target.name}" {_relation(leak, names)}. If {they} not known at the time '
            f"of a prediction, the score is too good to be true. Add {flags}.",
        )

    def _time_order(self) -> Finding | None:
        """Score one quick model on a random fifth of a sample, and another on its latest fifth."""
        dataset, layout = self.dataset, self.dataset.encoder.layout
        if self.holdout.inner.scheme not in ("random", "stratified") or dataset.rows < FEWEST_IN_TIME:
            return None
        places = [j for j in range(len(layout.numbers)) if _is_time(dataset, j)]
        place = next((j for j in places if _in_order(self.evidence.held_out.rows.numbers[:, j])), None)
        if place is None:
            return None
        sample = sample_of(dataset.source, dataset.rows, MOST_ROWS, MOST_CELLS)
        try:
            at_random, latest = self._probe(sample, place)
        except DownslopeError:  # such as a class that only the latest rows have
            return None
        worse = self._gain(at_random) - self._gain(latest) > WORSE_LATER
        if not (worse and _loss(latest) > MUCH_WORSE_LATER * _loss(at_random)):
            return None
        name = dataset.encoder.names[layout.numbers[place].owner]
        return Finding(
            "time_order",
            f'The rows are in order of "{name}", but were held out at random, which flatters a forecast: a '
            f"quick model has {self._metric} {self._spelled(at_random)} on random rows, and "
            f"{self._spelled(latest)} on the latest. To predict later rows, add --time {shlex.quote(name)}.",
        )

    def _probe(self, sample: Block, place: int) -> tuple[Metrics, Metrics]:
        sample = sample.take(np.flatnonzero(~np.isnan(sample.rows.numbers[:, place])))
        source = MemorySource(sample.cut(self.dataset.encoder.layout.width), self.dataset.source.threads)
        by_time = Dealer(source.view(lambda block: Keyed(block, block.rows.numbers[:, place])), "time")
        chosen = self.evidence.fit.facts
        settings = QUICK[self.recipe.kind] | ({"alpha": chosen["alpha"]} if "alpha" in chosen else {})
        quick = dataclasses.replace(self.recipe, settings=type(self.recipe.settings)(**settings))
        at_random, latest = Sides(*splits.split(source, FOLDS, 0, 0)), by_time.hold_out(FOLDS, 0)[1]
        return fit_and_score(self.dataset, quick, at_random)[1], fit_and_score(self.dataset, quick, latest)[1]


def _loss(scores: Metrics) -> float:
    return np.nan if scores["loss"] is None else scores["loss"]


def _is_time(dataset: Dataset, place: int) -> bool:
    feature = dataset.encoder.layout.numbers[place]
    if feature.part != "value" or not hasattr(dataset.encoder, "columns"):
        return feature.part == "trend"
    return bool(TIME_WORDS.search(dataset.encoder.columns[feature.owner].name))


def _in_order(times: np.ndarray) -> bool:
    """Rising or falling, but for a few rows."""
    times = times[:: len(times) // 2000 + 1]
    times = times[~np.isnan(times)]
    distinct, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(distinct) < FOLDS:
        return False
    ranks = (np.cumsum(sizes) - sizes / 2)[places]
    return bool(abs(np.corrcoef(ranks, np.sort(ranks))[0, 1]) >= IN_ORDER)


def _relation(leak: Leak, names: list[str]) -> str:
    if not leak.factors:
        sources = " or from ".join(f'"{name}"' for name in names)
        if leak.only_zeros:
            return f"being zero or not follows from {sources} alone"
        return f"follows from {sources} alone, which explains {leak.share:.1%} of it"
    terms = ""
    for name, factor in zip(names, leak.factors, strict=True):
        size = f"{abs(factor):.3g}"
        times = "" if size == "1" else f"{size} * "
        terms += f' {"-" if factor < 0 else "+"} {times}"{name}"'
    how = "exactly" if leak.share > 1 - 1e-9 else "almost exactly"
    return f"moves {how} as {terms.removeprefix(' +').strip()}"
