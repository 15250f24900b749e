"""Which of three ways an SGD estimator trains, and the settings that each way is given.

A named step follows scikit-learn's update. Otherwise `fit` finds the optimum, or runs epochs with an
automatic step, and `partial_fit` uses the online rule. Each trains one score; many classes take one each.
"""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import MemorySource
from downslope.linear.epochs.dealing import FEW_CELLS, has_zeros
from downslope.linear.epochs.fitting import fit_epochs
from downslope.linear.epochs.named import NamedSteps, Recipe, Stopping
from downslope.linear.epochs.planning import PATIENCE
from downslope.linear.epochs.stream import OnlinePenalty, Stream
from downslope.linear.fitting import fit_linear
from downslope.linear.model import LinearModel
from downslope.linear.problem import Problem
from downslope.linear.scaling import measure
from downslope.linear.settings import LinearSettings
from downslope.parts.fits import Fit, History
from downslope.parts.losses import LOSSES, Goal, Loss, Margin, Shape
from downslope.runtime.threads import single_threaded_blas

ETA0, MAX_ITER = 0.01, 1000  # scikit-learn's defaults
TIGHT = 1e-7  # a `tol` below this asks for more than the auto optimizer gives anyway
FINEST = 1e-6  # an average never quite stops improving, so tol=0 would never end
WEIGHTLESS = 1e-200  # scikit-learn counts a row of no weight as an update, where our epochs would skip it
# scikit-learn steps on a row that lies exactly on the margin, so these margins are a hair wider.
CORNERED = {"hinge": Margin(math.nextafter(1.0, 2.0), 0.0, 1.0), "perceptron": Margin(1e-290, 0.0, 1.0)}
# Word for word, because users' warning filters match it.
OUT_OF_EPOCHS = (
    "Maximum number of iteration reached before convergence. Consider increasing max_iter to improve the fit."
)

AfterEpoch = Callable[[int, float], bool]  # is told the epoch and its loss, and returns whether to stop


class Outcome(NamedTuple):
    coef: np.ndarray  # the intercept last
    history: History
    complaint: str | None  # why it did not converge, if it was meant to
    converged: bool
    learner: NamedSteps | None = None  # to carry on from
    summary: tuple[np.ndarray, np.ndarray] | None = None  # the columns' means and spreads


class Trainer:
    """An estimator's parameters, read once."""

    def __init__(self, estimator: Any) -> None:
        self.given = given = estimator.get_params()
        self.read = attrgetter(*given)
        self.values = self.read(estimator)
        self.named = given["learning_rate"] != "auto" or given["eta0"] != "auto"
        name, epsilon = given["loss"].replace("perceptron", "hinge"), float(given["epsilon"])
        self.goal = Goal(name, 2 * (LOSSES[name].domain == "classes"), Shape(delta=epsilon, epsilon=epsilon))
        self.loss: Loss = CORNERED.get(given["loss"], self.goal.loss)
        self.schedule = given["learning_rate"].replace("auto", estimator.usual_schedule)
        self.alpha = float(given["alpha"]) if given["penalty"] else 0.0
        self.l1_ratio = float({"l1": 1, "elasticnet": given["l1_ratio"]}.get(given["penalty"]) or 0)
        self.epochs = MAX_ITER if given["max_iter"] == "auto" else int(given["max_iter"])
        self.online_penalty = OnlinePenalty(self.alpha, self.l1_ratio, standardize=False)

    def fit(
        self,
        block: Block,
        layout: Layout,
        held_out: np.ndarray | None,
        start: np.ndarray | None,
        seed: int,
        threads: int,
        after_epoch: AfterEpoch,
    ) -> Outcome:
        validation = None if held_out is None else block.take(np.flatnonzero(held_out))
        if self.named:
            block = _without_zero_weights(block)
        if held_out is not None:
            block = block.reweighted(~held_out)
        if self.named:
            start = np.zeros(layout.width + 1) if start is None else start
            return self._follow(block, validation, start, seed, threads, after_epoch)
        fit = self._solve(block, layout, validation, start, seed, threads, after_epoch)
        if fit.facts.get("interrupted"):
            raise KeyboardInterrupt
        model: Any = fit.predictor
        complaint = OUT_OF_EPOCHS if self._by_epochs else " ".join(fit.warnings)
        coef, summary = np.append(model.coef, model.intercept), (model.mean, model.spread)
        return Outcome(coef, fit.history, complaint if fit.warnings else None, fit.converged, None, summary)

    def learner(self, layout: Layout, coef: np.ndarray, updates: float, rows: int, summary: Any) -> Any:
        """What `partial_fit` trains, starting from coefficients that `rows` rows have shaped."""
        if self.named:
            return NamedSteps(self._recipe(), coef, updates)
        perceptron = self.loss if self.given["loss"] == "perceptron" else None
        stream = Stream(layout, self.goal, self.given["fit_intercept"], perceptron)
        if rows:
            stream.resume(plain_model(layout, coef[None], summary), rows)
        return stream

    def carried_on(self, earlier: Any, fresh: Any) -> Any:
        """After a change of parameters, such as a step size lowered by hand, the average goes on."""
        if type(earlier) is not type(fresh):
            return fresh
        if not self.named:
            same = (earlier.loss, earlier.goal, earlier.fit_intercept) == (
                fresh.loss,
                fresh.goal,
                fresh.fit_intercept,
            )
            return earlier if same else fresh
        if earlier.recipe.average_from == fresh.recipe.average_from:
            for name in "coef", "total", "clock":
                getattr(fresh.walk, name)[:] = getattr(earlier.walk, name)
        return fresh

    def update(self, learner: Any, block: Block, seed: int, threads: int) -> np.ndarray:
        order = seed if self.given["shuffle"] else None
        if not self.named:
            learner.learn(MemorySource([block], threads), self.online_penalty, order)
            return learner.raw_coef()[0]
        return learner.update(_without_zero_weights(block), order, threads)

    @property
    def _by_epochs(self) -> bool:
        given = self.given
        asked = given["max_iter"] != "auto" or given["tol"] is None or not given["shuffle"]
        return bool(asked or given["average"] or given["early_stopping"] or given["loss"] == "perceptron")

    def _recipe(self) -> Recipe:
        given = self.given
        eta0 = ETA0 if given["eta0"] == "auto" else float(given["eta0"])
        step = self.schedule, eta0, float(given["power_t"]), float(given["alpha"])
        penalty = self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)
        return Recipe(self.loss, *step, *penalty, bool(given["fit_intercept"]), given["average"] or math.inf)

    def _follow(
        self,
        block: Block,
        validation: Block | None,
        start: np.ndarray,
        seed: int,
        threads: int,
        after: AfterEpoch,
    ) -> Outcome:
        given, learner = self.given, NamedSteps(self._recipe(), start)
        stopping = Stopping(
            self.epochs, given["tol"], given["n_iter_no_change"], lambda epoch, now: after(epoch, now.loss)
        )
        coef, history, ending = learner.fit(
            block, validation, stopping, seed if given["shuffle"] else None, threads
        )
        if ending == "interrupted":
            raise KeyboardInterrupt
        complaint = OUT_OF_EPOCHS if ending == "out of epochs" and given["tol"] is not None else None
        return Outcome(
            coef, history, complaint, ending == "converged", learner if validation is None else None
        )

    def _solve(
        self,
        block: Block,
        layout: Layout,
        validation: Block | None,
        start: np.ndarray | None,
        seed: int,
        threads: int,
        after_epoch: AfterEpoch,
    ) -> Fit:
        watched = self.given["verbose"] or block.rows.cells > FEW_CELLS  # a small fit needs no stopping
        source = MemorySource(block.cut(layout.width), threads)
        settings = self._settings((lambda now: after_epoch(now.number, now.loss)) if watched else None)
        model = None if start is None else plain_model(layout, start[None])
        if not self._by_epochs:
            return fit_linear(source, layout, self.goal, settings, seed, start=model)
        with single_threaded_blas():
            scaling = measure(source, layout, settings.standardize)
            problem = Problem(source, layout, self.goal, scaling, settings.fit_intercept)
            if self.given["loss"] == "perceptron":
                problem = problem.with_loss(self.loss)
            checked = None if validation is None else problem.over(MemorySource(validation.cut(), threads))
            return fit_epochs(problem, settings, self.alpha, seed, model, checked, block)

    def _settings(self, callback: Callable[[Any], bool] | None) -> LinearSettings:
        given = self.given
        chosen: dict[str, Any] = {"alpha": self.alpha, "l1_ratio": self.l1_ratio, "standardize": False}
        chosen |= {"fit_intercept": given["fit_intercept"], "callback": callback}
        if not self._by_epochs:
            return LinearSettings(**chosen, tol=given["tol"] if 0 < given["tol"] < TIGHT else "auto")
        chosen |= {name: given[name] for name in ("shuffle", "early_stopping")}
        chosen["tol"] = None if given["tol"] is None else max(given["tol"], FINEST)
        chosen |= {"optimizer": "stochastic", "max_iter": self.epochs, "average": given["average"] or "auto"}
        if given["early_stopping"] or given["n_iter_no_change"] != PATIENCE:
            chosen["n_iter_no_change"] = given["n_iter_no_change"]
        if given["loss"] == "perceptron":  # its step size only sets its scale, so any is safe
            chosen |= {
                "learning_rate": ETA0,
                "standardize": True,
                "average": given["average"] or not self.l1_ratio,
            }
        return LinearSettings(**chosen)


def _without_zero_weights(block: Block) -> Block:
    if not has_zeros(block.weights):
        return block
    return Block.of(block.rows, block.targets, np.maximum(block.weights, WEIGHTLESS))


def plain_model(layout: Layout, coef: np.ndarray, summary: Any = None) -> LinearModel:
    """From (outputs, width + 1) coefficients of raw columns, and their means and spreads if known."""
    mean, spread = np.zeros((2, layout.width)) if summary is None else summary
    return LinearModel(layout, coef.T, np.zeros(len(layout.numbers)), mean, spread)
