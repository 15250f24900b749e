"""`alpha="auto"`: the penalty's strength, chosen from the data."""

import math
from collections.abc import Callable

import numpy as np

from downslope.data import splits
from downslope.linear import short
from downslope.linear.curvature import usual_head
from downslope.linear.optimum import Solver, constant_point
from downslope.linear.problem import Problem, slope_energy
from downslope.parts.penalties import Penalty
from downslope.runtime import progress

PenaltyAt = Callable[[float], Penalty]

ROUGH = 1e-4  # a tolerance that is enough to compare two strengths
MOST_STEPS = 50  # per strength that is tried
GRID = 4  # choices per factor of ten: rounding keeps row order and blocks from moving the choice
FOLDS = 5
ONE_FOLD_IS_ENOUGH = 1000  # held-out rows
PATH_STRIDE = 10**0.5
PATH_LENGTH = 24


def choose_alpha(solver: Solver, penalty_at: PenaltyAt, seed: int) -> float:
    """Leaves the solver near the solution, where that comes free."""
    problem, unit = solver.problem, penalty_at(1.0)
    if not (unit.l1.any() or unit.l2.any()):
        return 0.0
    outside = problem.free & ~usual_head(problem)
    outside[problem.dense : int(problem.axes.starts[-1])] = False  # a diagonal describes levels well
    rows_needed = (1.25 if problem.is_quadratic else 2) * np.count_nonzero(problem.free)
    tall = rows_needed < problem.rows and not outside.any()
    if tall and not unit.has_l1 and not problem.is_piecewise:
        return _by_evidence(solver, penalty_at)
    plain = problem.is_quadratic and not unit.has_l1 and problem.layout.width == problem.dense
    if plain and problem.source.in_memory and 2 < problem.rows <= min(short.MOST_ROWS, rows_needed):
        return _by_leaving_one_out(solver, unit)
    return _by_validation(problem, penalty_at, seed)


def strongest_alpha(problem: Problem, unit: Penalty) -> float:
    """Where a path starts: L1 keeps no coefficient above it, and L2 leaves little of any."""
    solver = Solver(problem)
    smoothed, point = solver.newton.problem, constant_point(problem)
    if unit.has_l1:
        frozen_out = Penalty(np.zeros_like(unit.l1), 1e30 * (unit.l1 > 0), has_l1=False)
        point = solver.newton.minimise(frozen_out, 1e-12, 50).point if problem.fit_intercept else point
        gradient = np.abs(smoothed.evaluate(point)[1]).max(axis=0)
        return float((gradient[unit.l1 > 0] / unit.l1[unit.l1 > 0]).max()) * (1 + 1e-6) or 1.0
    return 10 * _ridge_scale(smoothed, point, unit)


def _ridge_scale(problem: Problem, point: np.ndarray, unit: Penalty) -> float:
    """The alpha at which the ridge matches a typical column's curvature."""
    mean = problem.thinned(2000)
    curvature = mean.total(point, lambda _, found: float(found.curvatures.sum())) / mean.weight / len(point)
    held = unit.l2 > 0
    return (curvature or 1.0) * float(np.mean(problem.mean_square[held] / unit.l2[held]))


def _by_evidence(solver: Solver, penalty_at: PenaltyAt) -> float:
    """MacKay's fixed point for the ridge that makes the data most likely. It needs no held-out rows."""
    problem, newton, unit = solver.problem, solver.newton, penalty_at(1.0)
    scale = _ridge_scale(problem, newton.point, unit)
    alpha = _rounded(10 * scale / problem.rows)
    for _ in range(12):
        point = solver.minimise(penalty_at(alpha), ROUGH, solver.steps + MOST_STEPS).point
        freedom = max(newton.steering.curvature.degrees_of_freedom(), 1e-9)
        noise = _dispersion(solver) * (problem.rows / max(problem.rows - freedom - 1, 1)) ** (
            not problem.goal.classes
        )
        wanted = freedom * noise / (problem.rows * max(2 * unit.value(point), 1e-300))
        least = scale * (1e-2 / problem.rows if problem.goal.classes else 1e-14)
        alpha, last = _rounded(min(max(wanted, least), 1e3 * scale)), alpha
        if 0.5 < alpha / last < 2:
            break
    return alpha


def _dispersion(solver: Solver) -> float:
    """The noise's variance in units of the loss's curvature."""
    if solver.problem.goal.classes:
        return 1.0
    if solver.problem.is_quadratic:
        return 2 * solver.newton.loss
    energy, curvature = solver.problem.total(
        solver.newton.point, lambda block, found: (slope_energy(block, found), float(found.curvatures.sum()))
    )
    return float(energy / max(curvature, 1e-300))


def _by_leaving_one_out(solver: Solver, unit: Penalty) -> float:
    """For ridge on few rows, one spectrum gives each row's miss when it is left out, at any alpha."""
    problem, ridge = solver.problem, unit.l2[:-1]
    curvature = solver.newton.steering.short_at(solver.point)
    overlaps = curvature.overlaps(np.divide(1, ridge, out=np.zeros_like(ridge), where=ridge > 0))
    scale, roots = np.trace(overlaps), curvature.roots
    if problem.fit_intercept:  # it acts as a column with next to no ridge
        overlaps += 1e4 * scale * np.outer(roots, roots)
    spectrum, directions = np.linalg.eigh(overlaps)
    spectrum[-1] *= np.inf if problem.fit_intercept else 1
    misses = problem.total(constant_point(problem), lambda block, found: [found.slopes[0, block.weights > 0]])
    along = (np.concatenate(misses) / roots) @ directions
    alphas = _rounded(scale) * 10 ** (np.arange(2 * GRID, -8 * GRID, -1) / GRID)
    left = 1 / (np.maximum(spectrum, 0)[:, None] + alphas)
    left_out = directions @ (along[:, None] * left) / (directions**2 @ left)
    losses = np.square(left_out / (np.abs(along).max() or 1)).sum(axis=0)
    return _rounded(alphas[np.argmax(losses <= (1 + ROUGH) * losses.min())])  # of equals, the strongest


def _by_validation(problem: Problem, penalty_at: PenaltyAt, seed: int) -> float:
    """Walk down a warm-started path until the loss on held-out rows stops falling."""
    strongest = strongest_alpha(problem, penalty_at(1.0))
    trials = []
    for fold in range(min(FOLDS, math.ceil(FOLDS * ONE_FOLD_IS_ENOUGH / problem.rows))):
        training, held_out = map(problem.over, splits.split(problem.source, FOLDS, fold, seed + 1))
        if training.rows and held_out.rows:
            trials.append((Solver(training), held_out))
    if not trials:
        return strongest / (10 * problem.rows)
    losses: list[float] = []
    for position in range(PATH_LENGTH):
        progress.report("Choosing alpha", position)
        penalty = penalty_at(strongest / PATH_STRIDE**position)
        points = [
            solver.minimise(penalty, 10 * ROUGH, solver.steps + MOST_STEPS).point for solver, _ in trials
        ]
        losses.append(
            sum(rows.evaluate(at)[0] * rows.weight for (_, rows), at in zip(trials, points, strict=True))
        )
        best = int(np.argmin(losses))
        settled = (
            position > 3 and losses[-1] < 0.99 * losses[0] and losses[-3] - losses[-1] < ROUGH * losses[-1]
        )
        if settled or position >= max(best + 2, 4) or losses[-1] > 1.02 * losses[best]:
            break
    return _rounded(strongest / PATH_STRIDE ** _lowest_place(losses)) if best else strongest


def _lowest_place(losses: list[float]) -> float:
    """Between steps: the bottom of the parabola through the best loss and its neighbours."""
    best = int(np.argmin(losses))
    if best + 1 == len(losses):
        return best
    before, after = losses[best - 1] - losses[best], losses[best + 1] - losses[best]
    return best + (before - after) / (2 * (before + after))


def _rounded(alpha: float) -> float:
    return float(10 ** (round(GRID * math.log10(alpha)) / GRID))
