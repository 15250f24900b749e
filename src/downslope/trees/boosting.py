"""Fitting boosted trees to a source of blocks."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from downslope.data import splits
from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import Source
from downslope.parts.fits import Fit, History
from downslope.parts.losses import Goal
from downslope.runtime import progress
from downslope.runtime.errors import DownslopeError, listing
from downslope.trees import plans
from downslope.trees.assembling import Grove, join
from downslope.trees.auditions import Auditions
from downslope.trees.features import Features
from downslope.trees.forest import Forest
from downslope.trees.growing import Style
from downslope.trees.problem import Problem, Roles, Survey, pose, typical
from downslope.trees.settings import BOOSTED_LOSSES, WIDEST_SPARSE, BoostSettings
from downslope.trees.teams import Team
from downslope.trees.workshop import NO_CROSSES, Workshop

CHECKPOINT_SECONDS = 10.0
MOST_ROUNDS = 3_000
MOST_HELD_OUT = 100_000  # rows; or a tenth, if that is fewer
AUDITION_SHARE = 0.25  # of a time budget
HUBER_REACH = 2.0  # typical misses: 1.345 standard deviations of normal noise
PILOT = Style(rate=0.25, max_depth=4, min_rows=20, subsample=1.0, colsample=1.0, l2=1.0)


def fit_boosted(
    source: Source[Block],
    layout: Layout,
    goal: Goal,
    settings: BoostSettings,
    seed: int,
    *,
    start: Forest | None = None,
    validation: Source[Block] | None = None,
    checkpoint: Callable[[Forest], None] | None = None,
) -> Fit:
    """A whole number of `n_estimators` includes the rounds of `start`.

    Every ten seconds or so, unless styles are auditioned, `checkpoint` gets the best forest so far,
    which can serve as `start`.
    """
    began = time.perf_counter()
    _check(layout, goal, settings, start)
    survey, fixed = Survey.of(source, goal.classes), settings.n_estimators != "auto"
    columns = Features.plain(layout).width + len(layout.categories)
    stride, small = plans.sample_stride(survey.rows, columns, goal.outputs, fixed)
    sample = Block.stacked(splits.sample(source, stride, seed).blocks)
    problem = pose(source, survey, sample, layout, goal, settings.directions, start, fixed)
    if math.isnan(goal.shape.delta):
        problem = _with_delta(problem, sample)
    workshop = Workshop(problem, settings, sample, None if small else source, source.threads)
    run = _Run(workshop, seed, began, checkpoint)
    facts: dict[str, Any] = {}
    try:
        converged = (
            run.one_team(validation) if fixed or validation is not None or not small else run.auditioned()
        )
    except KeyboardInterrupt:
        converged, facts["interrupted"] = False, True
    warnings = (
        [] if converged or facts else [f"Boosting stopped early, at max_seconds={settings.max_seconds:g}."]
    )
    forest = run.forest()
    facts |= {"n_estimators": forest.rounds, **run.choices()}
    return Fit(forest, problem.goal, run.history(), converged, facts, warnings)


class _Run:
    """One fit. At any moment, `best` gives the team to keep if the fit ends there."""

    def __init__(
        self, workshop: Workshop, seed: int, began: float, checkpoint: Callable[[Forest], None] | None
    ) -> None:
        self.workshop, self.problem, self.settings, self.seed = (
            workshop,
            workshop.problem,
            workshop.settings,
            seed,
        )
        self.began, self.saved, self.checkpoint = began, began, checkpoint
        self.budget = self.settings.max_seconds or math.inf
        self.team: Team | None = None
        self.auditions: Auditions | None = None
        self.stops = True  # whether the team to keep has held-out rows that pick its last round
        self.curve: np.ndarray | None = None  # held losses for a team that holds nothing out
        self.stage: tuple[str, int | None] = "Growing trees", None

    def one_team(self, validation: Source[Block] | None) -> bool:
        problem, wanted, roles = self.problem, self.settings.n_estimators, Roles(self.seed)
        self.stops = wanted == "auto" and (validation is not None or self.workshop.source is not None)
        styles = [plans.usual(problem)]
        if self.stops and self.workshop.source is None:
            styles = [style._replace(rate=style.rate / 5) for style in (plans.GREEDY, plans.RANDOM)]
        elif self.stops:
            styles = [plans.large(problem)]
        if self.stops and validation is None:
            roles = Roles(self.seed, max(10, problem.rows // MOST_HELD_OUT), 0, self.seed + 1)
        team = self.workshop.team([(self.workshop.settled(style), roles, NO_CROSSES) for style in styles])
        for booster in team.boosters if validation is not None else ():
            booster.watch(validation)  # type: ignore[arg-type]
        most = MOST_ROUNDS if self.stops else 100 if wanted == "auto" else int(wanted) - problem.first_round
        self.team, self.stage = team, ("Growing trees", None if self.stops else most)
        return team.run(most, self.stops, self._go_on)

    def auditioned(self) -> bool:
        if self.problem.rows < plans.FEWEST_TO_HOLD_OUT:
            return self.one_team(None)
        self.auditions, self.stage = Auditions(self.workshop, self.seed, self._go_on), ("Trying trees", None)
        if not self.auditions.hold(lambda: self._elapsed < AUDITION_SHARE * self.budget):
            return False
        team, rounds, curve = self.auditions.final()
        self.stage = "Growing trees", rounds
        if not team.run(rounds, False, self._go_on):
            return False
        self.team, self.stops, self.curve = team, False, curve
        return True

    @property
    def best(self) -> Team | None:
        return self.team or (self.auditions.leader if self.auditions else None)

    def forest(self) -> Forest:
        team, start, layout = self.best, self.problem.start, self.problem.layout
        groves = [Grove(start.features, start.trees, start.gains) if start else Grove.bare(layout)]
        if team:
            groves += team.groves(team.best_round if self.stops else team.rounds)
        return join(layout, groves, start.baseline if start else self.problem.baseline)

    def history(self) -> History:
        history = History()
        if team := self.best:
            history.columns = team.history(self.began)
        if self.curve is not None:
            history.columns["validation_loss"] = self.curve.tolist()
        return history

    def choices(self) -> dict[str, Any]:
        """The settings of each booster in the average."""
        boosters = self.best.boosters if self.best else ()
        return {
            "boosters": [
                {name: getattr(booster.style, field) for field, (name, _) in plans.NAMES.items()}
                | {
                    "random_cuts": booster.style.random_cuts,
                    "opening": bool(booster.opening),
                    "crosses": len(booster.recipe.features.crosses),
                }
                for booster in boosters
            ]
        }

    @property
    def _elapsed(self) -> float:
        return time.perf_counter() - self.began

    def _go_on(self, team: Team) -> bool:
        progress.report(self.stage[0], team.rounds, self.stage[1], "rounds")
        # Auditions cannot go on from a forest, and their data is small enough to start again.
        if self.checkpoint and not self.auditions and time.perf_counter() - self.saved > CHECKPOINT_SECONDS:
            self.checkpoint(self.forest())
            self.saved = time.perf_counter()
        return self._elapsed < self.budget


def _with_delta(problem: Problem, sample: Block) -> Problem:
    """Huber's delta from the misses of a short fit of the median, which outliers do not sway."""
    goal, settings = problem.goal, BoostSettings(n_estimators=40)
    median = problem._replace(
        goal=Goal("absolute_error"), rows=sample.size, weight=float(problem.scaled(sample.weights).sum())
    )
    workshop = Workshop(median, settings, sample, None, 1)
    team = workshop.team([(PILOT, Roles(0), NO_CROSSES)])
    team.run(40, False, lambda _: True)
    pilot = join(problem.layout, team.groves(team.rounds), np.zeros(1))
    miss = typical(problem.misses(sample)[0] - pilot.scores(sample.rows)[:, 0], sample.weights)
    delta = HUBER_REACH * max(miss, 0.01 * problem.spread)
    return problem._replace(goal=goal._replace(shape=goal.shape._replace(delta=delta)))


def _check(layout: Layout, goal: Goal, settings: BoostSettings, start: Forest | None) -> None:
    """Refuse what trees cannot do, before any work."""
    if goal.name not in BOOSTED_LOSSES:
        raise DownslopeError(
            f'Boosted trees have no loss "{goal.name}". Choose from {listing(BOOSTED_LOSSES)}.'
        )
    if Features.plain(layout).sparse > WIDEST_SPARSE:
        raise DownslopeError(
            f"Boosted trees take sparse data of up to {WIDEST_SPARSE:,} columns, and this has "
            f"{layout.sparse:,}. Use a linear model, or select columns first."
        )
    if start and settings.n_estimators != "auto" and settings.n_estimators < start.rounds:
        raise DownslopeError(f"n_estimators must be at least the {start.rounds:,} rounds that the model has.")
    if settings.directions and goal.outputs > 1:
        raise DownslopeError("monotone_constraints needs a quantity or two classes: more have no order.")
    ordered = set(Features.plain(layout).owners(layout)[:, 0].tolist())
    unordered = {feature.owner for feature in (*layout.categories, *layout.words)} - ordered
    for place in settings.directions:
        if place in unordered or not 0 <= place < layout.inputs:
            raise DownslopeError(
                f"monotone_constraints needs numbers or dates, and column {place} holds neither."
            )
