"""Fitting boosted trees to a source of blocks."""

import math
import time
from collections.abc import Callable
from typing import Any

from downslope.data import splits
from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import MemorySource, Source
from downslope.parts.fits import Fit, History
from downslope.parts.losses import Goal
from downslope.runtime import progress
from downslope.runtime.errors import DownslopeError, listing
from downslope.runtime.threads import run_all
from downslope.trees import plans
from downslope.trees.binning import Bins
from downslope.trees.categories import with_categories
from downslope.trees.features import Features
from downslope.trees.forest import Forest
from downslope.trees.growing import Booster, LocalBooster, SpreadBooster, Style
from downslope.trees.problem import Roles, Survey, pose
from downslope.trees.settings import BOOSTED_LOSSES, WIDEST_SPARSE, BoostSettings
from downslope.trees.teams import Team

CHECKPOINT_SECONDS = 10.0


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
    """An integer `n_estimators` counts the rounds of `start` too."""
    began = time.perf_counter()
    check(layout, goal, settings)
    survey = Survey.of(source, goal.classes)
    fixed, width = settings.n_estimators != "auto", Features.plain(layout).width + len(layout.categories)
    small = survey.rows * (width + 12 * goal.outputs) <= (1 << 20 if fixed else 1 << 23)
    wanted = max(10_000, min(100_000, (1 << 21) // max(width, 1)))
    sample = Block.stacked(splits.sample(source, 1 if small else max(1, survey.rows // wanted), seed).blocks)
    problem = pose(source, survey, sample, layout, goal, settings.directions, start, fixed)
    if math.isnan(goal.shape.delta):
        goal = goal._replace(shape=goal.shape._replace(delta=problem.spread))
        problem = problem._replace(goal=goal)

    def booster(style: Style, roles: Roles) -> Booster:
        features = with_categories(MemorySource([sample]) if small else source, problem, roles)
        columns = features.columns(sample.rows, roles.copies(sample))
        bins = Bins.of(columns, problem.scaled(sample.weights), plans.most_bins(settings, features.width))
        parts = problem, roles, features, bins, plans.obeying(style, settings)
        made = LocalBooster(*parts).load([sample]) if small else SpreadBooster(*parts).load(source)
        if validation is not None:
            made.watch(validation)
        return made

    stops = not fixed and (validation is not None or survey.rows >= 12)
    if not stops:
        members = [(plans.USUAL._replace(min_rows=1), Roles(seed))]
    elif validation is not None:
        members = [(plans.GREEDY if small else plans.LARGE, Roles(seed))]
    elif small:
        members = [((plans.GREEDY, plans.RANDOM)[k % 2], Roles(seed + k, 6, k, seed + 1)) for k in range(6)]
    else:
        members = [(plans.LARGE, Roles(seed, max(10, survey.rows // 100_000), 0, seed + 1))]
    team = Team(run_all(lambda member: booster(*member), members, source.threads), source.threads)
    most = (
        3000
        if stops
        else 100
        if settings.n_estimators == "auto"
        else settings.n_estimators - problem.first_round
    )
    if most < 0:
        raise DownslopeError(
            f"n_estimators must be at least the {problem.first_round} rounds already fitted."
        )
    history, saved, rate = History(), time.perf_counter(), team.boosters[0].style.rate
    held = survey.weight if small else survey.weight / (members[0][1].folds or math.nan)
    if validation is not None:
        held = validation.total(lambda block: block.weights.sum())
    elif not stops:
        held = math.nan
    trained = problem.weight * len(members) - (held / problem.unit if stops and validation is None else 0)

    def after() -> None:
        nonlocal saved
        for round_ in range(len(history), team.rounds):
            loss = sum(booster.losses[round_ + 1] for booster in team.boosters)
            history.add(loss / trained, rate, team.held_losses[round_] * problem.unit / held)
        progress.report("Growing trees", team.rounds, None if stops else most, "rounds")
        if checkpoint and time.perf_counter() - saved > CHECKPOINT_SECONDS:
            checkpoint(team.forest(team.rounds))
            saved = time.perf_counter()

    facts: dict[str, Any] = {}
    try:
        converged = team.run(
            most, int(2 / rate) + 5 if stops else None, began + (settings.max_seconds or math.inf), after
        )
    except KeyboardInterrupt:
        converged, facts["interrupted"] = False, True
    forest = team.forest(team.best_round if stops else team.rounds)
    return Fit(
        forest, goal, history, converged, facts | {"n_estimators": forest.rounds, "learning_rate": rate}
    )


def check(layout: Layout, goal: Goal, settings: BoostSettings) -> None:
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
    if settings.directions and goal.outputs > 1:
        raise DownslopeError("monotone_constraints needs a quantity or two classes: more have no order.")
    ordered = set(Features.plain(layout).owners(layout)[:, 0].tolist())
    unordered = {feature.owner for feature in (*layout.categories, *layout.words)} - ordered
    for place in settings.directions:
        if place in unordered or not 0 <= place < layout.inputs:
            raise DownslopeError(
                f"monotone_constraints needs numbers or dates, and column {place} holds neither."
            )
