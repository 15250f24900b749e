"""Successive halving against a clock: many trials get a cheap look, and the best third a closer one."""

import dataclasses
import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from downslope.data import splits
from downslope.data.folds import Sides
from downslope.linear.epochs.driver import DivergenceError
from downslope.runtime import progress
from downslope.runtime.errors import DownslopeError
from downslope.studies.spaces import Space
from downslope.studies.timing import OutOfTime, timed, within
from downslope.training.crossing import fit_and_score
from downslope.training.datasets import Dataset
from downslope.training.holdout import FOLDS, Holdout
from downslope.training.wording import cost

SURVIVING = 3  # one trial in this many goes up a rung, which costs about this many times more
ENOUGH_TO_JUDGE = 10_000  # validation rows, over all folds
SMALLEST_SAMPLE = 4000  # rows
LARGEST_SAMPLE = 1 << 23  # cells, since a sample is copied into memory
FINAL_FITS = 3.2  # a fit on 4/5 of the rows and one on all, in fits on 16/25, and a margin
COMPILING_SECONDS = 5  # that a loss or an optimizer may need on its first use
TREE_SHARE = 0.7  # of a trial's time; the rest is for its last round and its scoring
EXPLORING = 0.25
LOYALTY = 0.75  # how often a new trial joins the family of the best


class Rung(NamedTuple):
    stride: int  # one training row in this many is used
    folds: int  # counted from the last, which in time is the latest


@dataclasses.dataclass
class Trial:
    space: Space
    settings: dict[str, Any]
    scores: list[float] = dataclasses.field(default_factory=list)  # one for each rung that it has climbed
    by_fold: list[float] = dataclasses.field(default_factory=list)  # on all training rows
    fit_seconds: float = 0.0  # measured or foreseen, for one fold of all training rows
    seconds: float = 0.0
    ended: str = ""  # why it can go no further

    @property
    def is_sound(self) -> bool:
        return bool(self.scores) and self.ended in ("", "out of time")


class Search:
    def __init__(
        self, dataset: Dataset, holdout: Holdout, spaces: Sequence[Space], metric: str, seed: int
    ) -> None:
        self.dataset, self.spaces, self.metric = dataset, spaces, metric
        self.rng, self.seed = np.random.default_rng(seed), seed
        self.folds = holdout.inner.folds(FOLDS, seed + 1)
        self.usable = np.flatnonzero(self.folds.sizes(FOLDS))[::-1].tolist()
        self.rungs = _ladder(holdout.training_rows, dataset, len(self.usable))
        self.trials = [Trial(space, {}) for space in spaces if space.has_default]
        self._sides: dict[tuple[int, int], Sides] = {}
        self._tried: set[tuple[int, str]] = set()

    @property
    def best(self) -> Trial | None:
        """The leader, if it clearly beats the defaults. Of many trials, one always wins narrowly by luck."""
        leader, default = self._leader(self.trials), self._best_default()
        if leader is None or default is None or leader is default:
            return leader
        level = len(default.scores) - 1
        lead = cost(self.metric, default.scores[level]) - cost(self.metric, leader.scores[level])
        gaps = [own - other for own, other in zip(default.by_fold, leader.by_fold, strict=False)]
        gaps = [gap for gap in gaps if math.isfinite(gap)]
        luck = np.std(gaps, ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 1 else 0.0
        return leader if lead > luck else default

    def _best_default(self) -> Trial | None:
        """On the highest rung that all have reached: trees are not worse for being slower to climb."""
        defaults = [trial for trial in self.trials if not trial.settings and trial.is_sound]
        level = min((len(trial.scores) for trial in defaults), default=0) - 1
        return min(defaults, key=lambda trial: cost(self.metric, trial.scores[level]), default=None)

    def _leader(self, trials: Sequence[Trial]) -> Trial | None:
        """Among those on the highest rung that any has reached."""
        sound = (trial for trial in trials if trial.is_sound)
        return min(sound, key=lambda t: (-len(t.scores), cost(self.metric, t.scores[-1])), default=None)

    def run(self, deadline: float, most_trials: int) -> None:
        """Stop in time for the best trial's final fits to end by the deadline."""
        started = perf_counter()
        while perf_counter() < deadline - self._reserve():
            progress.report("Tuning", perf_counter() - started, deadline - started, "seconds")
            trial = self._promotable() or (self._new() if len(self.trials) < most_trials else None)
            if trial is None:
                return
            self._climb(trial, deadline)

    def _reserve(self) -> float:
        return FINAL_FITS * best.fit_seconds if (best := self.best) else 0.0

    def _promotable(self) -> Trial | None:
        """The defaults always go up, so that tuning returns nothing that did worse."""
        climbing = [trial for trial in self.trials if not trial.ended and len(trial.scores) < len(self.rungs)]
        if defaults := [trial for trial in climbing if not trial.settings]:
            return min(defaults, key=lambda trial: len(trial.scores))
        for level in reversed(range(len(self.rungs) - 1)):
            judged = [trial for trial in self.trials if len(trial.scores) > level]
            judged.sort(key=lambda trial: cost(self.metric, trial.scores[level]))
            for trial in judged[: len(judged) // SURVIVING]:
                if len(trial.scores) == level + 1 and not trial.ended:
                    return trial
        return None

    def _new(self) -> Trial | None:
        best, rng = self._leader(self.trials), self.rng
        for _ in range(100):
            place = int(rng.integers(len(self.spaces)))
            if best and rng.random() < LOYALTY:
                place = [space is best.space for space in self.spaces].index(True)
            space = self.spaces[place]
            near = best and best.space is space and rng.random() > EXPLORING
            settings = space.near(best.settings, rng) if best and near else space.fresh(rng)
            settings = space.changes(settings, self.dataset.classes)
            if settings and (key := (place, repr(sorted(settings.items())))) not in self._tried:
                self._tried.add(key)
                self.trials.append(Trial(space, settings))
                return self.trials[-1]
        return None

    def _climb(self, trial: Trial, deadline: float) -> None:
        rung, started = self.rungs[len(trial.scores)], perf_counter()
        folds = self.usable[len(trial.by_fold) : rung.folds]
        effort = len(folds) / rung.stride
        # A trial too slow to leave time for its own final fits could not be used even if it won.
        cutoff = min(
            deadline - self._reserve(), started + (deadline - started) * effort / (effort + FINAL_FITS)
        )
        try:
            if started + trial.fit_seconds * effort / SURVIVING > cutoff:
                raise OutOfTime
            recipe = trial.space.cooked(trial.settings)
            if not (trial.settings or trial.scores):  # the defaults need a score, if from fewer trees
                recipe = within(recipe, TREE_SHARE * (cutoff - started))
            sides = [self._sides_of(fold, rung.stride) for fold in folds]
            allowance = COMPILING_SECONDS if trial.settings else 0  # the defaults must compile in any case
            found, seconds = timed(
                lambda: [fit_and_score(self.dataset, recipe, own)[1] for own in sides], cutoff, allowance
            )
        except OutOfTime:
            trial.ended = "out of time"
        except DownslopeError as error:
            trial.ended = "diverged" if isinstance(error, DivergenceError) else "failed"
        else:
            scores = [math.nan if (score := own.get(self.metric)) is None else score for own in found]
            if rung.stride == 1:
                scores = trial.by_fold = trial.by_fold + scores
            known = [score for score in scores if not math.isnan(score)]
            trial.scores.append(sum(known) / len(known) if known else math.nan)
            trial.fit_seconds = seconds / effort
        trial.seconds += perf_counter() - started

    def _sides_of(self, fold: int, stride: int) -> Sides:
        if (fold, stride) not in self._sides:
            sides = self.folds.sides(fold)
            if stride > 1:  # validation rows are thinned less: scoring is cheap, and noise misleads
                thinner = max(stride // SURVIVING**2, 1)
                held_out = splits.sample(sides.held_out, thinner, self.seed)
                sides = Sides(splits.sample(sides.training, stride, self.seed), held_out)
            self._sides[fold, stride] = sides
        return self._sides[fold, stride]


def _ladder(rows: int, dataset: Dataset, usable_folds: int) -> list[Rung]:
    """Large tables climb by rows, and small ones, where one fold is mostly noise, by folds."""
    cells = max(dataset.source.total(lambda block: block.rows.cells), 1) * rows / dataset.rows
    strides = [SURVIVING**power for power in range(12, 0, -1)]
    strides = [
        stride for stride in strides if SMALLEST_SAMPLE * cells / rows <= cells / stride <= LARGEST_SAMPLE
    ]
    most = min(math.ceil(ENOUGH_TO_JUDGE * FOLDS / rows), usable_folds)
    counts = sorted({1, min(2, most), most} if most > SURVIVING else {1, most})
    return [Rung(stride, 1) for stride in strides] + [Rung(1, count) for count in counts]
