"""Fits a linear model with one of the named optimizers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from downslope.data.blocks import Block
from downslope.linear.epochs.automatic import Terrain, balanced_factors, first_rate, is_balanced
from downslope.linear.epochs.batched import GRADIENT, ROWS, Batched
from downslope.linear.epochs.coordinates import Coordinates, about
from downslope.linear.epochs.dealing import Dealer, InPlace, dealer_for
from downslope.linear.epochs.descent import Descent, Watch
from downslope.linear.epochs.driver import (
    WORST_RATIO,
    DivergenceError,
    Driver,
    Ending,
    Plan,
    Standing,
    can_run_away,
)
from downslope.linear.epochs.kernel import Method, Tally
from downslope.linear.epochs.planning import plan_for
from downslope.linear.epochs.rowwise import DAMPED, FREE, Rowwise
from downslope.linear.epochs.walk import Walk
from downslope.linear.epochs.watching import Trail
from downslope.linear.kernels import loss_and_gradient, scores_of
from downslope.linear.model import LinearModel
from downslope.linear.optimum import constant_point
from downslope.linear.problem import Problem, derivatives
from downslope.linear.settings import LinearSettings
from downslope.parts.fits import Fit
from downslope.parts.penalties import Penalty
from downslope.parts.rows import frozen
from downslope.parts.rules import RULES, Adaptive
from downslope.parts.schedules import Schedule
from downslope.runtime.errors import DownslopeError

USUAL_BATCH = 32
FEWEST_BATCHES = 8  # in an epoch, when the batch size is automatic
RISING_EPOCHS = 5
EPSILON = 1e-8


def fit_epochs(
    problem: Problem,
    settings: LinearSettings,
    alpha: float,
    seed: int,
    start: LinearModel | None = None,
    validation: Problem | None = None,
    whole: Block | None = None,
) -> Fit:
    """`whole` is the source as one block with no missing numbers or codes, which may be read in place."""
    return _Epochs(problem, settings, alpha, start, validation, whole).fit(seed)


class _Epochs:
    def __init__(
        self,
        problem: Problem,
        settings: LinearSettings,
        alpha: float,
        start: LinearModel | None,
        validation: Problem | None,
        whole: Block | None,
    ) -> None:
        self.problem, self.settings, self.alpha, self.validation = problem, settings, alpha, validation
        self.automatic, self.size = settings.learning_rate == "auto", _batch_size(settings, problem.rows)
        self.trail = Trail(settings)
        constant = constant_point(problem) if self.automatic else np.zeros(problem.shape)
        self.terrain = Terrain.around(problem, constant[:, -1])
        self.coordinates, self.penalty, self.in_place = self._coordinates(whole)
        self.rule = RULES[settings.chosen_optimizer](
            float(settings.momentum), EPSILON * (self.terrain.slope if self.automatic else 1)
        )
        self.gradient = np.empty(0)  # of the mean loss, at the coefficients that were judged last
        outside = constant if start is None else about(start, problem.axes.centre)
        self.start = self._standing(self.coordinates.inward(outside))
        self.descent = Descent(problem.loss, *self._fresh(self.start.coef), self._schedule())

    def fit(self, seed: int) -> Fit:
        problem, plan = self.problem, self._plan()
        if self.settings.keep_path:
            self.trail.mark(self._model(self.start.coef))
        epoch: Callable[[int], Tally] = self._whole_batch
        if self.size < problem.rows:
            cells, source = problem.scaling.cells + 2 * problem.rows, problem.source
            order = seed if self.settings.shuffle else None
            dealer: Dealer | None = InPlace(self.in_place, order) if self.in_place else None
            dealer = dealer or dealer_for(source, self.coordinates, order, cells, problem.goal.outputs)
            epoch = partial(self.descent.epoch, dealer, threads=source.threads, watch=self._watch())
        driver = Driver(self.descent, plan, self.start, self.trail)
        ending = driver.run(epoch, self._judge)
        if not self.automatic and ending != "interrupted":
            self._check_size(driver.chosen)
        return self._finish(driver.chosen, ending, plan)

    def _coordinates(self, whole: Block | None) -> tuple[Coordinates, Penalty, Block | None]:
        problem, settings, centre = self.problem, self.settings, self.problem.axes.centre
        units = problem.scaling.units(problem.layout) if settings.standardize else np.ones(problem.axes.width)
        l1, l2 = self.alpha * settings.l1_ratio, self.alpha * (1 - settings.l1_ratio)
        units, shift = np.append(units, 0), np.zeros(len(centre))
        if self.automatic:
            factor = balanced_factors(problem, math.sqrt(l2) * units, self.terrain, settings.standardize)
            raw = whole is not None and is_balanced(problem, factor)
        else:
            factor, raw = problem.free / np.append(units[:-1], 1), not settings.standardize
        if raw:
            factor, shift = np.append(np.ones(problem.axes.width), problem.fit_intercept), centre.copy()
        units *= factor
        weight_factor = problem.rows / problem.weight
        coordinates = Coordinates(centre.copy(), shift, factor, problem.layout.category_starts, weight_factor)
        in_place = whole if whole is None or weight_factor == 1 else whole.reweighted(np.array(weight_factor))
        return coordinates, Penalty(l1 * units, l2 * units * units), in_place if raw else None

    def _fresh(self, coef: np.ndarray) -> tuple[Method, Walk]:
        problem, settings, (l1, l2, _) = self.problem, self.settings, self.penalty
        average, noisy = settings.average, self.size < problem.rows
        if average == "auto":
            average = self.automatic and noisy
        average_from = math.ceil(average / self.size) if average else math.inf
        recent = settings.average == "auto" or (self.automatic and settings.average is True)
        walk = Walk.starting(
            coef, problem.dense, l1[:-1], l2[:-1], problem.fit_intercept, average_from, recent
        )
        plain = not isinstance(self.rule, Adaptive) and self.rule.decay == 0
        if self.size == 1 and noisy and plain and _even_out(walk, self.coordinates.factor):
            return Rowwise.of(walk, DAMPED if self.automatic else FREE), walk
        if not (self.automatic and noisy):
            reach = None
        else:
            reach = 0.0 if isinstance(self.rule, Adaptive) else self.rule.gain(0.0) / self.size
        entries = problem.cells_per_row - problem.dense if noisy else math.inf
        return Batched.of(walk, self.rule, self.size, max(entries, 0), reach), walk

    def _schedule(self) -> Schedule:
        settings = self.settings
        if settings.schedule == "optimal" and not self.alpha > 0:
            raise DownslopeError('schedule="optimal" divides by alpha, which is 0. Choose another schedule.')
        first, convexity = settings.learning_rate, self.alpha
        if isinstance(first, str):
            first = first_rate(self.problem, self.coordinates, self.terrain, self.rule, self.size)
            if isinstance(self.rule, Adaptive):  # its rate is in the gradient's units, and alpha is not
                convexity *= math.sqrt(self.size) / self.terrain.slope
        return Schedule.named(settings.schedule, first, settings.power_t, convexity)

    def _plan(self) -> Plan:
        return plan_for(
            self.settings, self.problem.rows / self.size, self.descent, self.terrain.loss
        )._replace(
            restart=self._restart if self.automatic else None,
            ceiling=2 * max(self.start.merit, self.terrain.loss),
            after_epoch=lambda _, standing: self.trail.show(lambda: self._model(standing.coef)),
        )

    def _watch(self) -> Watch | None:
        rows = self.settings.keep_path
        if rows is True or not rows:
            return None
        return rows, lambda: self.trail.mark(self._model(self.descent.iterate()))

    def _restart(self, coef: np.ndarray) -> None:
        self.descent.method, self.descent.walk = self._fresh(coef)
        self.gradient = np.empty(0)

    def _whole_batch(self, number: int) -> Tally:
        """All threads share the one gradient of an epoch, and judging the last epoch has found it already."""
        method, walk = self.descent.method, self.descent.walk
        assert isinstance(method, Batched)
        if not self.gradient.size or walk.average_from < math.inf:
            self.gradient = self._evaluate(walk.coef)[1]
        method.memory[GRADIENT] = self.coordinates.gradient_inside(self.gradient) * self.size
        method.counts[ROWS] = self.size
        self.descent.settle()
        if watch := self._watch():
            watch[1]()
        return Tally()

    def _mean_loss(self, problem: Problem, coef: np.ndarray) -> float:
        axes, loss, outside = problem.axes, problem.loss, frozen(self.coordinates.outward(coef))

        def summed(block: Block) -> float:
            return derivatives(block, loss, scores_of(block.rows, axes, outside, block.offsets)).loss

        return problem.source.total(summed) / problem.weight

    def _evaluate(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        problem = self.problem
        axes, loss, outside = problem.axes, problem.loss, frozen(self.coordinates.outward(coef))
        total, gradient = problem.source.total(lambda block: loss_and_gradient(block, axes, loss, outside))
        return total / problem.weight, gradient / problem.weight

    def _standing(self, coef: np.ndarray) -> Standing:
        with np.errstate(all="ignore"):
            if self.size == self.problem.rows:
                loss, self.gradient = self._evaluate(coef)
            else:
                loss = self._mean_loss(self.problem, coef)
            held_out = self._mean_loss(self.validation, coef) if self.validation else math.nan
            merit = held_out if self.settings.early_stopping else loss + self.penalty.value(coef)
        return Standing(coef, loss, merit if np.isfinite(coef).all() else math.nan, held_out)

    def _judge(self, _: Tally) -> Standing:
        walk = self.descent.walk
        coef = walk.result()
        if self.automatic and self.settings.l1_ratio:  # an average has no exact zeros, so it borrows them
            coef[:, :-1] *= walk.coef[:, :-1] != 0
        standing = self._standing(coef)
        if not (self.automatic or math.isfinite(standing.merit)):
            raise self._diverged("overflowed")
        return standing

    def _check_size(self, final: Standing) -> None:
        losses = self.trail.columns["loss"]
        usual = max(self.start.loss, self.terrain.loss)
        # With exact gradients, a loss that rises faster and faster will never turn back.
        rises = np.diff(losses[-RISING_EPOCHS:]) if self.size == self.problem.rows else np.empty(0)
        soars = len(rises) > 2 and rises[0] > 1e-5 * losses[-1] and (np.diff(rises) > 0).all()
        if can_run_away(self.problem.loss) and (final.loss > WORST_RATIO * usual or (soars)):
            raise self._diverged(f"rose to {losses[-1]:.3g}")

    def _diverged(self, symptom: str) -> DivergenceError:
        raw = "" if self.settings.standardize else ", or set standardize=True"
        return DivergenceError(
            f"The steps diverged: with learning_rate={self.settings.learning_rate:g} the loss {symptom}. "
            f'Leave learning_rate at "auto", or lower it{raw}.'
        )

    def _model(self, coef: np.ndarray) -> LinearModel:
        problem = self.problem
        outside = self.coordinates.outward(coef).T
        return LinearModel.fitted(problem.layout, outside, problem.axes.centre, problem.scaling)

    def _finish(self, final: Standing, ending: Ending, plan: Plan) -> Fit:
        facts: dict[str, Any] = {
            "alpha": self.alpha,
            "objective": final.loss + self.penalty.value(final.coef),
        }
        facts |= {
            "optimizer": self.settings.chosen_optimizer,
            "batch_size": self.size,
            "rows": self.problem.rows,
        }
        if ending == "interrupted":
            facts["interrupted"] = True
        warnings = []
        if ending == "out of epochs" and plan.may_stop:
            warnings.append(
                f"The fit did not converge in {plan.epochs} epochs. Raise max_iter or tol, "
                'or use optimizer="auto".'
            )
        return Fit(
            self._model(final.coef), self.problem.goal, self.trail, ending == "converged", facts, warnings
        )


def _batch_size(settings: LinearSettings, rows: int) -> int:
    if settings.optimizer == "batch":
        return rows
    if settings.batch_size != "auto":
        return min(settings.batch_size, rows)
    return (
        1 if settings.chosen_optimizer == "stochastic" else max(1, min(USUAL_BATCH, rows // FEWEST_BATCHES))
    )


def _even_out(walk: Walk, factor: np.ndarray) -> bool:
    """Give all sparse columns one penalty, if those in use have the same but for rounding."""
    sparse = slice(walk.dense, -1)
    in_use = [strengths[sparse][factor[sparse] != 0] for strengths in (walk.l1, walk.l2)]
    if any(len(found) and np.ptp(found) > 1e-9 * found.max() for found in in_use):
        return False
    walk.l1[sparse], walk.l2[sparse] = (found.max(initial=0) for found in in_use)
    return True
