"""Settings and a source in, a fitted linear model out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import Source
from downslope.linear import inference
from downslope.linear.alpha import choose_alpha, strongest_alpha
from downslope.linear.epochs.fitting import fit_epochs
from downslope.linear.epochs.validation import held_apart
from downslope.linear.epochs.watching import Stop, Trail
from downslope.linear.model import LinearModel
from downslope.linear.newton import SEPARABLE, Solution
from downslope.linear.optimum import SMOOTH_TOLERANCE, Solver, constant_point, default_tolerance
from downslope.linear.problem import Problem
from downslope.linear.scaling import measure
from downslope.linear.settings import LinearSettings
from downslope.parts.fits import Fit
from downslope.parts.losses import Goal
from downslope.parts.penalties import Penalty
from downslope.runtime import progress
from downslope.runtime.threads import single_threaded_blas

MOST_STEPS = 5000
HUBER_REACH = 1.345 * 1.4826  # median absolute residuals that keep 95% efficiency under normal noise


def fit_linear(
    source: Source[Block],
    layout: Layout,
    goal: Goal,
    settings: LinearSettings,
    seed: int,
    *,
    start: LinearModel | None = None,
    validation: Source[Block] | None = None,
) -> Fit:
    with single_threaded_blas():
        if settings.early_stopping and validation is None:
            source, validation = held_apart(source, settings.validation_fraction, seed)
        descent = _Descent(source, layout, goal, settings, start, validation)
        if settings.chosen_optimizer == "auto":
            return descent.fit(settings.alpha, seed)
        alpha = settings.alpha
        alpha = (
            choose_alpha(descent.solver, descent.penalty, seed) if isinstance(alpha, str) else float(alpha)
        )
        return fit_epochs(descent.problem, settings, alpha, seed, start, descent.validation)


def fit_path(
    source: Source[Block], layout: Layout, goal: Goal, settings: LinearSettings, alphas: int | Sequence[float]
) -> list[Fit]:
    """One fit per alpha, each started from the last. A count spans the useful range, strongest first."""
    with single_threaded_blas():
        descent = _Descent(source, layout, goal, settings)
        if isinstance(alphas, int):
            span = 1e-6 if settings.l1_ratio == 0 else 1e-3 if descent.problem.rows > layout.width else 1e-2
            alphas = list(
                strongest_alpha(descent.problem, descent.penalty(1.0)) * np.geomspace(1, span, alphas)
            )
        if descent.problem.is_quadratic:  # exact curvature would spare every alpha its passes
            descent.solver.newton.steering.effort = 4 * len(alphas)
        return [descent.fit(alpha, seed=0) for alpha in alphas]


class _Descent:
    """The `auto` optimizer on one source, and the record of what it did."""

    def __init__(
        self,
        source: Source[Block],
        layout: Layout,
        goal: Goal,
        settings: LinearSettings,
        start: LinearModel | None = None,
        validation: Source[Block] | None = None,
    ) -> None:
        self.settings, self.history = settings, Trail(settings)
        scaling = measure(source, layout, settings.standardize)
        if goal.name == "huber" and math.isnan(goal.shape.delta):
            pilot = Problem(source, layout, Goal("absolute_error"), scaling, settings.fit_intercept)
            goal = goal._replace(shape=goal.shape._replace(delta=_huber_delta(pilot)))
        self.problem = Problem(source, layout, goal, scaling, settings.fit_intercept)
        self.validation = None if validation is None else self.problem.over(validation)
        self.solver = Solver(self.problem, None if start is None else self.problem.point_of(start))

    def penalty(self, alpha: float) -> Penalty:
        return self.problem.penalty(alpha, self.settings.l1_ratio, self.settings.standardize)

    def fit(self, alpha: float | str, seed: int) -> Fit:
        settings, solver = self.settings, self.solver
        tolerance = (
            default_tolerance(self.problem)
            if settings.tol is None or settings.tol == "auto"
            else settings.tol
        )
        most_steps = MOST_STEPS if settings.max_iter == "auto" else settings.max_iter
        solver.on_step = self._record if settings.max_iter == "auto" else None  # a limit is on the last fit
        strength = math.nan
        try:
            strength = choose_alpha(solver, self.penalty, seed) if isinstance(alpha, str) else float(alpha)
            solver.on_step = self._record
            solution = solver.minimise(self.penalty(strength), tolerance, solver.steps + most_steps)
        except (KeyboardInterrupt, Stop) as stop:
            facts = {"alpha": strength, "interrupted": isinstance(stop, KeyboardInterrupt)}
            return Fit(self.problem.model(solver.point), self.problem.goal, self.history, False, facts)
        finally:
            solver.on_step = None  # or the two would keep each other, and the data, alive
        if settings.tol == "auto" and tolerance < SMOOTH_TOLERANCE:  # full precision was only a bonus
            tolerance = SMOOTH_TOLERANCE
            solution = solution._replace(converged=solution.converged or solution.gap <= tolerance)
        return self._finish(solution, strength, tolerance)

    def _record(self, point: Callable[[], np.ndarray], loss: float, length: float) -> None:
        self.history.add(loss, length, self.validation.evaluate(point())[0] if self.validation else math.nan)
        progress.report("Fitting a linear model", len(self.history) * self.problem.rows, unit="rows")
        if self.history.show(lambda: self.problem.model(point())) and self.solver.on_step:
            raise Stop

    def _finish(self, solution: Solution, alpha: float, tolerance: float) -> Fit:
        problem, warnings = self.problem, []
        loss = solution.objective - self.penalty(alpha).value(solution.point)
        if self.history.columns["loss"][-1:] != [loss] and len(self.history) != self.settings.max_iter:
            self._record(lambda: solution.point, loss, 1.0)
        facts: dict[str, Any] = {"alpha": alpha, "gap": solution.gap, "gap_is_bound": solution.bounded}
        facts |= {"objective": solution.objective, "rows": problem.rows}
        separable = alpha == 0 and problem.goal.name == "log_loss" and loss <= SEPARABLE
        if separable:
            warnings.append(
                "The classes are perfectly separable, so with alpha=0 no optimum exists: the coefficients "
                'stopped at a large finite size, and probabilities are near 0 or 1. Use alpha="auto".'
            )
        if not solution.converged:
            warnings.append(
                f"The fit did not converge in {len(self.history)} iterations: its objective may be "
                f"{solution.gap:.1e} above the optimum, against tol={tolerance:g}. Raise max_iter or alpha."
            )
        if alpha == 0 and not warnings and inference.has_errors(problem):
            model, facts["residual_degrees"] = inference.with_errors(problem, solution.point)
        else:
            model = problem.model(solution.point)
        history, self.history = self.history, Trail(self.settings)
        return Fit(model, problem.goal, history, solution.converged, facts, warnings)


def _huber_delta(pilot: Problem) -> float:
    """Sized by the residuals of a rough median regression on a sample, which outliers do not move."""
    sample = pilot.thinned(max(20_000, 20 * pilot.shape[1]))
    spread = pilot.scaling.target_spread or 1.0
    ridge = pilot.penalty(max(1, pilot.shape[1] ** 2 / sample.rows) / (sample.rows * spread), 0.0, True)
    point = Solver(sample, constant_point(sample)).minimise(ridge, 1e-4, 300).point
    misses = sample.total(point, lambda block, found: [(found.scores[0] - block.targets)[block.weights > 0]])
    return HUBER_REACH * float(np.median(np.abs(np.concatenate(misses)))) or 1e-6 * spread
