"""Reaching the optimum of any loss: where to start, which solver, and how corners are smoothed away."""

import numpy as np

from downslope.linear import dual, interior
from downslope.linear.newton import Newton, OnStep, Solution
from downslope.linear.problem import Problem, derivatives, slope_energy
from downslope.parts.penalties import Penalty

SMOOTH_TOLERANCE = 5e-7
CORNER_TOLERANCE = 1e-4
TINY_TOLERANCE, TINY_CELLS = 1e-15, 20_000  # on so little data, full precision costs nothing
SHARPENING = 0.2
DUAL_PATIENCE = 100  # epochs, past which Newton steps are the better bet for a smooth loss


class Solver:
    """Minimises one problem under one penalty after another, each from the last solution."""

    def __init__(self, problem: Problem, start: np.ndarray | None = None) -> None:
        self.problem, self.try_dual = problem, True
        self.on_step: OnStep | None = None
        self.newton = Newton(problem, constant_point(problem) if start is None else start)
        if problem.is_piecewise:
            self._smooth(_first_smoothing(problem))

    @property
    def point(self) -> np.ndarray:
        return self.newton.point

    @property
    def steps(self) -> int:
        return self.newton.steps

    def minimise(self, penalty: Penalty, tolerance: float, most_steps: int) -> Solution:
        """`most_steps` counts from the solver's first step."""
        problem, corners = self.problem, _has_corners(self.problem)
        if corners and most_steps - self.steps >= interior.MOST_STEPS and interior.suits(problem, penalty):
            solution = interior.minimise(problem, penalty, constant_point(problem), tolerance, self.on_step)
            if solution.converged:
                self.newton.restart(self.newton.problem, solution.point)
                return solution
        if problem.layout.sparse and self.try_dual and dual.suits(problem, penalty, corners):
            patience = min(most_steps - self.steps, DUAL_PATIENCE * (20 if corners else 1))
            solution = dual.minimise(problem, penalty, tolerance, patience, self.on_step)
            self.newton.restart(self.newton.problem, solution.point)
            if solution.converged or patience == most_steps - self.steps < DUAL_PATIENCE:
                return solution
            self.try_dual = False  # weaker penalties would only be slower
        if problem.is_piecewise:
            return self._sharpen(penalty, tolerance, most_steps)
        return self.newton.minimise(penalty, tolerance, most_steps, self.on_step)

    def _sharpen(self, penalty: Penalty, tolerance: float, most_steps: int) -> Solution:
        """Solve with less and less smoothing, until the duality gap that it leaves is small enough."""
        precision = max(tolerance, 5e-4)
        while True:
            smoothing = self.newton.problem.loss.smoothing
            if smoothing == 0:
                return self.newton.minimise(penalty, tolerance, most_steps, self.on_step)
            solution = self.newton.minimise(penalty, precision, most_steps, self.on_step)
            objective, excess = self._true_objective(solution.point, penalty, smoothing)
            gap = (
                0.0 if objective <= self.newton.floor else 2 * excess + 4 * solution.gap
            )  # corners blur a promise
            settled = excess <= 0.35 * tolerance
            spent = (settled and precision <= tolerance / 16) or smoothing < 1e-12 * _first_smoothing(
                self.problem
            )
            if gap <= tolerance or not solution.converged or spent:
                return Solution(solution.point, objective, gap, gap <= tolerance)
            precision = tolerance / 16 if settled else max(tolerance / 16, min(excess, 0.1) / 200)
            if not settled:  # the excess falls as the square of the smoothing, or more slowly
                sharper = smoothing * np.clip(np.sqrt(0.25 * tolerance / excess), SHARPENING, 0.7)
                self._smooth(0.0 if sharper < _own_width(self.problem) else float(sharper))

    def _smooth(self, smoothing: float) -> None:
        self.newton.restart(
            self.problem.with_loss(self.problem.loss._replace(smoothing=smoothing)), self.point
        )

    def _true_objective(self, point: np.ndarray, penalty: Penalty, smoothing: float) -> tuple[float, float]:
        """The objective without smoothing, and the relative duality gap that smoothing alone leaves."""
        sharp = self.problem.loss
        true, lower = self.newton.problem.total(
            point,
            lambda block, found: (
                derivatives(block, sharp, found.scores).loss,
                found.loss + smoothing / 2 * slope_energy(block, found),
            ),
        )
        objective = true / self.problem.weight + penalty.value(point)
        return objective, max(true - lower, 0) / self.problem.weight / max(
            objective, self.newton.floor, 1e-300
        )


def default_tolerance(problem: Problem) -> float:
    if _has_corners(problem):
        return CORNER_TOLERANCE
    return TINY_TOLERANCE if problem.scaling.cells < TINY_CELLS else SMOOTH_TOLERANCE


def constant_point(problem: Problem) -> np.ndarray:
    """No effects, and an intercept at or near the best constant."""
    point, mean, link = np.zeros(problem.shape), problem.scaling.target_mean, problem.goal.link
    if not problem.fit_intercept:
        return point
    if link == "identity":
        point[:, -1] = (
            mean - problem.source.total(lambda b: b.offsets @ b.weights[: len(b.offsets)]) / problem.weight
        )
    elif link == "log":
        exposure = problem.source.total(
            lambda b: np.exp(b.offsets.clip(-600, 600)) @ b.weights[: len(b.offsets)]
        )
        point[:, -1] = np.log(max(mean, 1e-300) / (exposure / problem.weight or 1))
    elif link in ("logit", "softmax"):
        classes = problem.goal.classes
        shares = problem.source.total(lambda b: np.bincount(b.targets.astype(np.intp), b.weights, classes))
        logs = np.log(np.maximum(shares / problem.weight, 1e-12))
        point[:, -1] = logs[1] - logs[0] if link == "logit" else logs - logs.mean()
    return point


def _has_corners(problem: Problem) -> bool:
    return problem.is_piecewise and _own_width(problem) == 0


def _own_width(problem: Problem) -> float:
    """Over how much slope-making distance the loss is already rounded: 0 at a true corner."""
    return float(getattr(problem.loss, "width", hasattr(problem.loss, "delta")))


def _first_smoothing(problem: Problem) -> float:
    """Wide enough that most rows start in the rounded part."""
    loss = problem.loss
    reach = 2.0 if problem.goal.classes else problem.scaling.target_spread or 1.0
    smoothing = reach / getattr(loss, "cap", getattr(loss, "delta", 1.0))
    return 0.0 if smoothing < 2 * _own_width(problem) else smoothing
