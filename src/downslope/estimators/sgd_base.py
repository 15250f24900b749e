"""What `SGDRegressor` and `SGDClassifier` share: fitting, fitted attributes and scores."""

import os
import threading
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from downslope.estimators import sgd_inputs as inputs
from downslope.estimators.base import Estimator, NotConverged
from downslope.estimators.sgd_saving import as_model
from downslope.estimators.sgd_solving import Outcome, Trainer
from downslope.parts.schedules import SCHEDULES
from downslope.runtime.errors import DownslopeError, warn
from downslope.runtime.threads import run_all, thread_count
from downslope.training.model import Model
from downslope.training.starts import shaped_like

Sides = Callable[[int], tuple[np.ndarray, np.ndarray | None]]  # the targets and weights for each score
AUTO = StrOptions({"auto"})
FEW_CELLS = 1 << 16  # below which a second thread costs more than it saves


class BaseSGD(Estimator):
    usual_schedule: ClassVar[str]  # for an `eta0` with no `learning_rate`
    passive_aggressive_loss: ClassVar[str]
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "penalty": [StrOptions({"l2", "l1", "elasticnet"}), None],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "learning_rate": [StrOptions({"auto", *SCHEDULES, "pa1", "pa2"})],
        "eta0": [Interval(Real, 0, None, closed="neither"), AUTO],
        "power_t": [Interval(Real, None, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left"), AUTO],
        "tol": [Interval(Real, 0, None, closed="left"), None],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "average": [Interval(Integral, 0, None, closed="neither"), "boolean"],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    } | {name: ["boolean"] for name in ("fit_intercept", "shuffle", "early_stopping", "warm_start")}

    penalty: str | None
    learning_rate: str
    coef_: Any
    intercept_: np.ndarray

    def fit(
        self, X: Any, y: Any, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train from scratch, from the given start, or with `warm_start` from the last fit."""
        trainer = self._trainer_now()
        if self.warm_start and hasattr(self, "coef_"):
            coef_init = self._dense_coef() if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        before = dict(vars(self))
        try:
            self._fit(trainer, X, y, coef_init, intercept_init, sample_weight)
        except BaseException:  # an earlier fit stays whole
            self.__dict__ = before
            raise
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `downslope.load` and the command line open."""
        self._model.save(path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model as ONNX. See `Model.export`."""
        self._model.export(path)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which is smaller when L1 has made most of it zero."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = self._shaped(self._dense_coef())
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        coef = np.column_stack([np.atleast_2d(self._dense_coef()), self.intercept_])
        return as_model(self, self._trainer_now(), coef, self._layout, self._summary, self._rows_seen)

    def _sides(self, y: np.ndarray, weights: Any, signed: bool, afresh: bool) -> tuple[int, Sides]:
        """How many scores a row gets, and what each learns. `signed` classes are -1 and 1, not 0 and 1."""
        raise NotImplementedError

    def _shaped(self, coef: np.ndarray) -> np.ndarray:
        return coef

    def _fit(
        self, trainer: Trainer, X: Any, y: Any, coef_init: Any, intercept_init: Any, sample_weight: Any
    ) -> None:
        X, y = inputs.checked_pair(self, X, y, reset=True)
        weights = inputs.checked_weights(sample_weight, X, may_be_zero=self.early_stopping)
        rows, layout = inputs.rows_of(X), inputs.layout_of(X)
        if not trainer.named or self.early_stopping:  # named steps meet every number anyway
            inputs.require_finite(X)
        count, sides = self._sides(y, weights, not trainer.goal.classes, afresh=True)
        starts = _starts(count, layout.width, coef_init, intercept_init)
        stratified = hasattr(self, "classes_")
        held_out = inputs.validation_mask(self, y, weights, stratified) if self.early_stopping else None
        seed, threads, failed = self._new_seed(), self._threads(), threading.Event()

        def after_epoch(epoch: int, loss: float) -> bool:
            if self.verbose:
                print(f"Epoch {epoch}: loss {loss:.6g}")
            return failed.is_set()

        def train(k: int) -> Outcome:
            block, share = inputs.block_of(rows, *sides(k)), max(1, threads // count)
            try:
                return trainer.fit(block, layout, held_out, starts[k], seed, share, after_epoch)
            except BaseException:
                failed.set()
                raise

        try:
            outcomes = run_all(train, range(count), threads)
        except DownslopeError:
            inputs.require_finite(X)
            raise
        self._adopt(trainer, outcomes, X, seed)

    def _adopt(self, trainer: Trainer, outcomes: list[Outcome], X: Any, seed: int) -> None:
        history = max((outcome.history for outcome in outcomes), key=len)
        self.history_ = history.columns
        self.n_iter_, self.t_ = len(history), 1.0 + len(history) * X.shape[0]
        self.converged_ = all(outcome.converged for outcome in outcomes)
        self._layout, self._summary, self._rows_seen = inputs.layout_of(X), outcomes[0].summary, X.shape[0]
        self._trainer, self._seed = trainer, seed
        self._learners = [outcome.learner for outcome in outcomes if outcome.learner]
        self._publish(np.array([outcome.coef for outcome in outcomes]), X.dtype)
        for complaint in {outcome.complaint for outcome in outcomes if outcome.complaint}:
            warn(complaint, NotConverged)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        trainer, first = self._trainer_now(), not hasattr(self, "_learners")
        if self.early_stopping:
            raise DownslopeError("early_stopping should be False with partial_fit: it holds no rows out.")
        X, y = inputs.checked_pair(self, X, y, reset=first)
        weights = inputs.checked_weights(sample_weight, X)
        if not (first or trainer.named) and isinstance(X, np.ndarray) == bool(self._layout.sparse):
            X = sparse.csr_array(X) if self._layout.sparse else X.toarray()
        rows = inputs.rows_of(X)
        inputs.require_finite(X)
        count, sides = self._sides(y, weights, not trainer.goal.classes, afresh=False)
        if first:
            self._layout, self._summary, self._rows_seen = inputs.layout_of(X), None, 0
            self._seed, self.t_ = self._new_seed(), getattr(self, "t_", 1.0)
        if first or trainer is not self._trainer or not self._learners or self._was_edited():
            self._restart_learners(trainer, count, X.shape[0])
        # Until all is well: after a failure, the next call starts from the published coefficients.
        learners, self._learners = self._learners, []
        threads = self._threads() if rows.cells > FEW_CELLS else 1
        share = max(1, threads // count)

        def train(k: int) -> np.ndarray:
            return trainer.update(learners[k], inputs.block_of(rows, *sides(k)), self._seed, share)

        self._publish(
            train(0)[None] if count == 1 else np.array(run_all(train, range(count), threads)), X.dtype
        )
        self._learners, self.n_iter_ = learners, 1
        self.t_, self._rows_seen = self.t_ + X.shape[0], self._rows_seen + X.shape[0]
        return self

    def _restart_learners(self, trainer: Trainer, count: int, chunk_rows: int) -> None:
        given = (self._dense_coef(), self.intercept_) if hasattr(self, "coef_") else (None, None)
        width, rows = self._layout.width, 0 if given[0] is None else self._rows_seen or chunk_rows
        earlier = getattr(self, "_learners", None)
        if not earlier or self._was_edited():
            earlier = [None] * count
        self._trainer, self._learners = trainer, []
        for learner, start in zip(earlier, _starts(count, width, *given), strict=True):
            coef = np.zeros(width + 1) if start is None else start
            fresh = trainer.learner(self._layout, coef, self.t_ - 1, rows, self._summary)
            self._learners.append(trainer.carried_on(learner, fresh))

    def _trainer_now(self) -> Trainer:
        """The last one, unless a parameter has changed: checking them all costs more than a small chunk."""
        last = getattr(self, "_trainer", None)
        if last is not None and last.read(self) == last.values:
            return last
        self._validate_params()
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise DownslopeError("l1_ratio must be set when penalty is 'elasticnet'.")
        trainer = Trainer(self)
        if trainer.named and trainer.schedule == "optimal" and self.alpha == 0:
            raise DownslopeError("alpha must be > 0 since learning_rate is 'optimal', which divides by it.")
        if self.learning_rate in ("pa1", "pa2") and self.loss != (only := self.passive_aggressive_loss):
            raise DownslopeError(f"Learning rate '{self.learning_rate}' only works with loss '{only}'.")
        if self.power_t < 0:
            message = "Negative values for `power_t` are deprecated in scikit-learn: the step would grow."
            warn(message, FutureWarning)
        return trainer

    def _publish(self, coef: np.ndarray, dtype: np.dtype) -> None:
        self.coef_, self.intercept_ = self._shaped(coef[:, :-1].astype(dtype)), coef[:, -1].astype(dtype)
        self._published = self.coef_.tobytes(), self.intercept_.tobytes()

    def _was_edited(self) -> bool:
        """Whether the user has set or changed the coefficients since, as federated learning does."""
        return (self._dense_coef().tobytes(), np.asarray(self.intercept_).tobytes()) != self._published

    def _walked(self, averaged: bool) -> np.ndarray:
        if not (self._learners and self._trainer.named and self.average):
            raise AttributeError("Only a named step with averaging keeps both the iterate and its average.")
        return np.vstack([each.walk.result() if averaged else each.walk.coef for each in self._learners])

    # Private in scikit-learn, but the only way there to reach the iterate behind an average.
    _standard_coef = property(lambda self: self._shaped(self._walked(False)[:, :-1]))
    _standard_intercept = property(lambda self: self._walked(False)[:, -1])
    _average_coef = property(lambda self: self._shaped(self._walked(True)[:, :-1]))
    _average_intercept = property(lambda self: self._walked(True)[:, -1])

    def _dense_coef(self) -> np.ndarray:
        return self.coef_.toarray() if hasattr(self.coef_, "toarray") else np.asarray(self.coef_)

    def _scores(self, X: Any) -> np.ndarray:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        X, coef = inputs.checked_matrix(self, X), np.atleast_2d(self._dense_coef())
        inputs.require_finite(X)
        return X @ (coef[0] if len(coef) == 1 else coef.T) + self.intercept_

    def _new_seed(self) -> int:
        if isinstance(self.random_state, int):  # seeding a generator takes longer than a small fit
            return self.random_state
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _threads(self) -> int:
        return thread_count(getattr(self, "n_jobs", None))


def _starts(count: int, width: int, coef: Any, intercept: Any) -> list[np.ndarray | None]:
    """Each score's first coefficients, with the intercept last."""
    if coef is None and intercept is None:
        return [None] * count
    starts = np.zeros((count, width + 1))
    if coef is not None:
        starts[:, :-1] = shaped_like("coef_init", coef, starts[:, :-1])
    if intercept is not None:
        starts[:, -1] = shaped_like("intercept_init", intercept, starts[:, -1])
    return list(starts)
