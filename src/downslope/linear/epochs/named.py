"""scikit-learn's SGD with a step that the user named: its update and stopping rule, on raw rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.linear.epochs.dealing import FEW_CELLS, InPlace, every_row
from downslope.linear.epochs.descent import Descent
from downslope.linear.epochs.driver import (
    WORST_RATIO,
    DivergenceError,
    Driver,
    Ending,
    Plan,
    Standing,
    can_run_away,
)
from downslope.linear.epochs.kernel import Tally, all_finite, constant_loss, summed_loss
from downslope.linear.epochs.rowwise import FREE, PA1, PA2, PENALTY, Rowwise
from downslope.linear.epochs.walk import TRAVEL, UPDATES, Walk
from downslope.parts.fits import History
from downslope.parts.losses import Logistic, Loss, Margin
from downslope.parts.schedules import Schedule

LEAST_RATE = 1e-6  # where scikit-learn's adaptive schedule ends
SMALL_VARIANCE = 0.01  # of targets, below which `tol` shrinks with it


class Recipe(NamedTuple):
    """What defines the update."""

    loss: Loss
    schedule: str  # one of `SCHEDULES`, "pa1" or "pa2"
    eta0: float
    power_t: float
    alpha: float
    l1: float
    l2: float
    fit_intercept: bool
    average_from: float


class Stopping(NamedTuple):
    epochs: int
    tol: float | None
    patience: int
    after_epoch: Callable[[int, Standing], Any] | None = None


class NamedSteps:
    """A model with one score per row, which `fit` or any number of `update` calls train."""

    def __init__(self, recipe: Recipe, coef: np.ndarray, updates: float = 0) -> None:
        """`coef` has the intercept last."""
        self.recipe = recipe
        self.walk = Walk.starting(
            coef[None], 0, recipe.l1, recipe.l2, recipe.fit_intercept, recipe.average_from
        )
        self.walk.clock[UPDATES] = updates
        first = recipe.alpha**-0.25 if recipe.schedule == "optimal" else recipe.eta0  # Bottou's guess
        self.schedule = Schedule.named(recipe.schedule, first, recipe.power_t, recipe.alpha)
        self.limit = {"pa1": PA1, "pa2": PA2}.get(recipe.schedule, FREE)
        self.method = Rowwise.of(self.walk, self.limit)
        self._zero_loss = self._weight = 0.0  # of predicting zero for all the rows so far

    def fit(
        self, block: Block, validation: Block | None, stopping: Stopping, seed: int | None, threads: int
    ) -> tuple[np.ndarray, History, Ending]:
        watches_penalty = stopping.tol is not None and validation is None and self.limit == FREE
        self._expect(block)
        self.method = Rowwise.of(self.walk, self.limit, watches_penalty and self.recipe.alpha > 0)
        descent, history = Descent(self.recipe.loss, self.method, self.walk, self.schedule), History()
        start = Standing(self.walk.result(), math.inf, math.inf)
        driver = Driver(descent, self._plan(block, validation, stopping), start, history)
        epochs = partial(descent.epoch, InPlace(block, seed), threads=threads)
        ending = driver.run(epochs, lambda tally: self._judge(tally, validation, len(history) + 1))
        if ending != "interrupted":
            worst = max(history.columns["loss"])
            self._check_size(driver.chosen.coef, block, block.weights.sum(), worst, len(history))
        return driver.chosen.coef[0], history, ending

    def update(self, block: Block, seed: int | None, threads: int) -> np.ndarray:
        """One epoch, and the coefficients after it."""
        self._expect(block)
        if self.method.has_l1:  # scikit-learn's balance of L1 penalty starts afresh with each call
            self.method.paid[:], self.walk.clock[TRAVEL] = 0, 0
        descent = Descent(self.recipe.loss, self.method, self.walk, self.schedule)
        number = int(self.walk.clock[UPDATES])
        if block.rows.cells < FEW_CELLS:
            tally = descent.learn(every_row(block, seed, number))
        else:
            tally = descent.epoch(InPlace(block, seed), number, threads)
        coef = self._finite_result(tally, 1)
        self._check_size(coef, block, tally.weight, tally.loss / tally.weight, 1)
        return coef[0]

    def _expect(self, block: Block) -> None:
        if self.walk.dense != block.rows.numbers.shape[1]:
            self.walk = self.walk._replace(dense=block.rows.numbers.shape[1])

    def _plan(self, block: Block, validation: Block | None, stopping: Stopping) -> Plan:
        margin = stopping.tol or 0.0
        if margin and not isinstance(self.recipe.loss, Margin | Logistic):
            if validation is not None:  # for squared error, the same as `tol` on R²
                targets, weights = validation.targets, validation.weights
                mean = float(np.average(targets, weights=weights))
                margin *= constant_loss(self.recipe.loss, targets, weights, mean) / weights.sum()
            elif variance := float(block.targets.var()):
                margin *= min(1.0, variance / SMALL_VARIANCE)
        return Plan(
            stopping.epochs,
            None if stopping.tol is None else lambda merit: margin,
            stopping.patience,
            least_rate=LEAST_RATE if self.recipe.schedule == "adaptive" else math.inf,
            after_epoch=stopping.after_epoch,
        )

    def _judge(self, tally: Tally, validation: Block | None, epoch: int) -> Standing:
        coef, loss = self._finite_result(tally, epoch), tally.loss / tally.weight
        if validation is not None:
            held_out = self._mean_loss(coef, validation)
            return Standing(coef, loss, held_out, held_out)
        merit = (tally.plain_loss + self.method.sums[PENALTY]) / tally.rows
        self.method.sums[PENALTY] = 0
        if self.method.sums_penalty:
            sparse = self.walk.coef[0, self.walk.dense : -1]
            merit += self.recipe.l2 / 2 * np.square(sparse).sum() + self.recipe.l1 * np.abs(sparse).sum()
        return Standing(coef, loss, merit)

    def _mean_loss(self, coef: np.ndarray, block: Block) -> float:
        return summed_loss(self.recipe.loss, self.walk._replace(coef=coef), block) / block.weights.sum()

    def _finite_result(self, tally: Tally, epoch: int) -> np.ndarray:
        coef = self.walk.result()
        if not (math.isfinite(tally.scores) and all_finite(coef)):
            raise self._diverged(f"Floating-point under-/overflow occurred at epoch #{epoch}.")
        return coef

    def _check_size(
        self, coef: np.ndarray, block: Block, weight: float, worst_loss: float, epoch: int
    ) -> None:
        """Early epochs may be wild and recover, so only the final model counts."""
        loss = self.recipe.loss
        if not can_run_away(loss):
            return
        zero_loss = constant_loss(loss, block.targets, block.weights, 0.0)
        self._zero_loss, self._weight = self._zero_loss + zero_loss, self._weight + weight
        baseline = max(zero_loss / weight, self._zero_loss / self._weight)
        if baseline > 0 and not worst_loss <= 2 * baseline:
            ratio = self._mean_loss(coef, block) / baseline
            if not ratio <= WORST_RATIO:
                found = f"after epoch #{epoch} the loss is {ratio:.2g} times that of predicting zero"
                raise self._diverged(f"The steps diverged: {found}.")

    def _diverged(self, symptom: str) -> DivergenceError:
        lower = (
            "raise alpha" if self.recipe.schedule == "optimal" else f"lower eta0 from {self.recipe.eta0:g}"
        )
        return DivergenceError(
            f'{symptom} Leave learning_rate and eta0 at "auto", or {lower}. '
            "Scaling input data with StandardScaler or MinMaxScaler might help."
        )
