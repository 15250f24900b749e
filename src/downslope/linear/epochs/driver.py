"""Repeats epochs: keeps the history and the best model, lowers the step size, and decides when to stop."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from downslope.linear.epochs.descent import Descent
from downslope.linear.epochs.kernel import Tally
from downslope.parts.fits import History
from downslope.parts.losses import Logistic, Loss, Margin, Softmax
from downslope.parts.schedules import ADAPTIVE_DIVISOR, Plateau
from downslope.runtime import progress
from downslope.runtime.errors import DownslopeError

Ending = Literal["converged", "out of epochs", "stopped", "interrupted"]
WORST_RATIO = 25.0  # a loss this many times that of predicting zero has diverged
QUIET_STAGES = 2  # step sizes in a row that must gain nothing before an automatic schedule ends


class DivergenceError(DownslopeError):
    """The step size that the user named is too large for the data."""


def can_run_away(loss: Loss) -> bool:
    """A classifier's loss with a bounded slope cannot: however large its scores grow, they still classify."""
    return not (isinstance(loss, Logistic | Softmax) or (isinstance(loss, Margin) and loss.cap < math.inf))


class Standing(NamedTuple):
    """How a model stands after an epoch. A lower `merit` is better: the objective, or the validation loss."""

    coef: np.ndarray
    loss: float
    merit: float
    validation_loss: float = math.nan


class Plan(NamedTuple):
    epochs: int
    margin: Callable[[float], float] | None  # the least gain on a merit that counts; None sees no stalls
    patience: int
    may_stop: bool = True  # if not, stalls only lower the step size
    least_rate: float = math.inf  # a stall lowers a step size above this, and otherwise ends the fit
    until_quiet: bool = False  # also end once lowering it has stopped helping
    keeps_best: bool = False
    # Sets the descent back to given coefficients. With it, a worse merit than `ceiling` is no error.
    restart: Callable[[np.ndarray], None] | None = None
    ceiling: float = math.inf
    after_epoch: Callable[[int, Standing], Any] | None = None  # stops the fit by returning True


class Driver:
    def __init__(self, descent: Descent, plan: Plan, start: Standing, history: History) -> None:
        self.descent, self.plan, self.history = descent, plan, history
        self.best = self.latest = start
        self._plateau, self._stage_merits = Plateau(plan.patience), [math.inf] * QUIET_STAGES

    @property
    def chosen(self) -> Standing:
        return self.best if self.plan.keeps_best else self.latest

    def run(self, run_epoch: Callable[[int], Tally], judge: Callable[[Tally], Standing]) -> Ending:
        plan = self.plan
        try:
            for epoch in range(plan.epochs):
                self._record(judge(run_epoch(epoch)))
                progress.report("Descending", epoch + 1, unit="epochs")
                if plan.after_epoch and plan.after_epoch(epoch + 1, self.latest):
                    return "stopped"
                if self._has_converged():
                    return "converged"
        except KeyboardInterrupt:
            return "interrupted"
        return "out of epochs"

    def _record(self, standing: Standing) -> None:
        self.history.add(standing.loss, self.descent.rate, standing.validation_loss)
        if self.plan.restart and not standing.merit <= self.plan.ceiling:
            self.plan.restart(self.best.coef)
            self.descent.schedule = self.descent.schedule.slowed(ADAPTIVE_DIVISOR)
            standing = self.best
        self.latest = standing
        if standing.merit <= self.best.merit:
            self.best = standing

    def _has_converged(self) -> bool:
        plan, merit = self.plan, self.latest.merit
        if plan.margin is None or not self._plateau.reached(merit, plan.margin(merit)):
            return False
        quiet = self._stage_merits[-QUIET_STAGES] - self._plateau.best <= plan.margin(merit)
        if self.descent.rate <= plan.least_rate or (plan.until_quiet and plan.may_stop and quiet):
            return plan.may_stop
        self._stage_merits.append(self._plateau.best)
        self.descent.schedule = self.descent.schedule.slowed(ADAPTIVE_DIVISOR)
        return False
