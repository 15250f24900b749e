"""Differences, sums, products and ratios of two numbers. A tree can only climb toward these in steps."""

import itertools

import numpy as np

from downslope.trees.features import CROSS, DIFFERENCE, PRODUCT, RATIO
from downslope.trees.growing import Booster, Style
from downslope.trees.problem import Roles
from downslope.trees.settings import BoostSettings
from downslope.trees.teams import Team
from downslope.trees.workshop import Workshop

STRONGEST = 9  # numbers whose pairs are candidates
KEPT = 16
SCOUT_ROWS = 8_000
SCOUT_TREES = 40
SCOUT = Style(rate=0.26, max_depth=5, min_rows=5, subsample=0.6, colsample=0.3, l2=1.0)


def promising_crosses(workshop: Workshop, team: Team, roles: Roles) -> np.ndarray:
    """Cross the numbers that `team` used most, and keep what a short fit on a few rows prefers."""
    problem, sample = workshop.problem, workshop.sample
    picks = roles.picks(sample)[0]
    picks = picks[np.linspace(0, len(picks) - 1, min(len(picks), SCOUT_ROWS)).astype(np.intp)]
    few = sample.take(picks)
    gains = sum(_gains(booster)[: workshop.plain.numbers] for booster in team.boosters)
    gains = gains * (problem.directions(workshop.plain)[: workshop.plain.numbers] == 0)
    candidates = _candidates(few.rows.numbers, gains)
    if not len(candidates):
        return candidates
    smaller = problem._replace(rows=few.size, weight=float(problem.scaled(few.weights).sum()))
    scouts = Workshop(smaller, BoostSettings(max_bins=31), few, None, workshop.threads).team(
        [(SCOUT, Roles(roles.seed + half), candidates[half::2].copy()) for half in range(2)]
    )
    scouts.run(max(SCOUT_TREES // problem.goal.outputs, 4), False, lambda _: True)
    merits = np.zeros(len(candidates))
    for half, booster in enumerate(scouts.boosters):
        merits[half::2] = _gains(booster)[booster.recipe.features.first_cross :]
    return candidates[np.argsort(-merits, kind="stable")[: min(KEPT, np.count_nonzero(merits))]]


def _gains(booster: Booster) -> np.ndarray:
    features, bins = booster.recipe.features, booster.recipe.bins
    nodes, gains = booster.first_trees(booster.rounds)[0], np.zeros(features.width)
    gains[bins.features] = np.bincount(nodes["column"], nodes["gain"], len(bins.features))[
        : len(bins.features)
    ]
    return gains


def _candidates(numbers: np.ndarray, gains: np.ndarray) -> np.ndarray:
    spreads: dict[int, float] = {}
    for column in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)].tolist():
        values = np.sort(numbers[~np.isnan(numbers[:, column]), column]).astype(np.float64)
        if len(spreads) < STRONGEST and np.count_nonzero(np.diff(values)) > 2:
            trimmed = values[-1 - len(values) // 20] - values[len(values) // 20]
            spreads[column] = np.log2(trimmed or values[-1] - values[0])
    crosses = []
    for first, second in itertools.combinations(spreads, 2):
        twos = float(np.clip(np.round(spreads[first] - spreads[second]), -900, 900))
        # Columns of a like spread may well share a unit, and then their plain difference means something.
        factors = [2.0**twos, 1.0] if 0 < abs(twos) <= 3 else [2.0**twos]
        crosses += [(first, second, DIFFERENCE, sign * factor) for factor in factors for sign in (1, -1)]
        crosses += [(first, second, PRODUCT, 1.0), (first, second, RATIO, 1.0)]
    return np.array(crosses, CROSS)
