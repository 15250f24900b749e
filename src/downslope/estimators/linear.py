"""`LinearRegressor` and `LinearClassifier`."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from downslope.data.targets import check_classes
from downslope.estimators.base import Classifier, Regressor, TableEstimator
from downslope.linear.fitting import fit_path
from downslope.parts.links import has_probabilities
from downslope.runtime.checks import check_flag, check_number
from downslope.runtime.errors import DownslopeError
from downslope.runtime.threads import thread_count
from downslope.training.coefficients import linear_part, named_positions, terms
from downslope.training.fitting import prepared
from downslope.training.model import Model
from downslope.training.online import OnlineTrainer
from downslope.training.starts import starting_model

if TYPE_CHECKING:
    import polars as pl


class LinearEstimator(TableEstimator):
    _kind = "linear"
    alpha: float | str
    warm_start: bool
    early_stopping: bool

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
        validation: tuple[Any, ...] | None = None,
    ) -> Self:
        """X is a raw frame, an array or a sparse matrix. `offset` is added to each row's score.

        Descent starts at `coef_init` and `intercept_init`, which are shaped like `coef_` and `intercept_`.
        `validation` is (X, y), then optionally weights and offsets: rows for `history_` and early stopping.
        """
        check_flag("warm_start", self.warm_start)
        dataset = self._dataset(X, y, sample_weight, offset)
        earlier = vars(self).get("model_") if self.warm_start else None
        return self._fit(
            dataset, X, validation, start=starting_model(dataset, earlier, coef_init, intercept_init)
        )

    def _partial_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any, offset: Any) -> Self:
        if self.early_stopping:
            raise DownslopeError("early_stopping should be False with partial_fit: it holds no rows out.")
        model, trainer = vars(self).get("model_"), vars(self).get("_online")
        if model is not None:
            self._model_for(X)
        if trainer is None or trainer.model is not model:
            trainer = OnlineTrainer(model)
        labels, classify = self._one_column(y), isinstance(self, Classifier)
        dataset = trainer.dataset_of(
            X, labels, classify, classes, sample_weight, offset, thread_count(self.n_jobs)
        )
        learned, self._online = trainer.learn(dataset, self._recipe()), trainer
        if model is None:
            return self._adopt(learned, X)
        self.model_ = learned
        return self

    def path(
        self,
        X: Any,
        y: Any,
        alphas: int | Sequence[float] = 30,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> list[Self]:
        """A fitted copy for each alpha, each started from the last. A count spans the useful range."""
        if isinstance(alphas, int):
            check_number("alphas", alphas, at_least=1, whole=True)
        for alpha in () if isinstance(alphas, int) else alphas:
            check_number("alpha", alpha, at_least=0)
        dataset, recipe = self._dataset(X, y, sample_weight, offset), self._recipe()
        source, goal = prepared(dataset, recipe)
        copies, parameters = [], recipe.parameters()
        for fit in fit_path(source, dataset.encoder.layout, goal, recipe.settings, alphas):
            twin = copy.copy(self)
            twin.alpha = fit.facts["alpha"]
            own = parameters | {"alpha": twin.alpha}
            model = Model(dataset.encoder, dataset.target, fit, own, source.threads)
            copies.append(twin._adopt(model, X))
        return copies

    def summary(self, confidence: float = 0.95) -> "pl.DataFrame":
        """Every coefficient by name. With `alpha=0`, also standard errors, intervals and p-values."""
        return self._model.summary(confidence)

    @property
    def coef_(self) -> np.ndarray:
        """In the user's units: one per number and one per level, as `coef_names_` lists them."""
        coef = linear_part(self._model).coef[:, named_positions(self._model, flags=False)]
        return coef if isinstance(self, Classifier) else coef[0]

    @property
    def coef_names_(self) -> np.ndarray:
        return terms(self._model)[named_positions(self._model, flags=False)]

    @property
    def intercept_(self) -> Any:
        intercept = linear_part(self._model).intercept
        return intercept if isinstance(self, Classifier) else float(intercept[0])

    @property
    def coef_path_(self) -> np.ndarray:
        """With `keep_path`, `coef_` at each point of the descent, along a new first axis."""
        path = self._path()[:, :, named_positions(self._model, flags=False)]
        return path if isinstance(self, Classifier) else path[:, 0]

    @property
    def intercept_path_(self) -> np.ndarray:
        return self._path()[:, :, -1] if isinstance(self, Classifier) else self._path()[:, 0, -1]

    def _path(self) -> np.ndarray:
        if not (path := getattr(self._model.fit.history, "path", None)):
            raise AttributeError("No path was kept. Fit with keep_path=True.")
        return np.array(path)

    @property
    def alpha_(self) -> float:
        return float(self._model.fit.facts["alpha"])

    @property
    def gap_(self) -> float:
        """How far the objective may be above its optimum, relative to it."""
        return float(self._model.fit.facts.get("gap", np.nan))


class LinearRegressor(LinearEstimator, Regressor):
    """A linear model of a quantity, at its optimum, from raw columns.

    It minimises `weighted mean loss + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)`.

    Args:
        loss: "squared_error" (halved), "huber", "absolute_error", "quantile", "epsilon_insensitive",
            "squared_epsilon_insensitive", "poisson", "gamma" or "tweedie".
        alpha: the penalty's strength. "auto" chooses it from the data, and 0 is allowed.
        l1_ratio: 0 is ridge, 1 is lasso.
        standardize: penalise standardised coefficients, so that units change nothing.
        fit_intercept: the intercept is never penalised.
        delta, quantile, epsilon, power: the parameters of huber, quantile, the epsilon losses and tweedie.
        optimizer: "auto" goes straight to the optimum. The classic methods run epochs: "batch",
            "stochastic", "minibatch", "momentum", "nesterov", "adagrad", "rmsprop" and "adam".
        learning_rate: the first step size, on standardised columns unless `standardize` is False.
        schedule: "constant", "invscaling" (`learning_rate / t**power_t`), "optimal" or "adaptive".
        batch_size, momentum, shuffle: rows per update, the velocity's decay, and a new order each epoch.
        average: return the mean of the iterates; a number is the row at which that starts.
        max_iter: the most iterations or epochs. A fit that needs more says so.
        tol: the relative gap to the optimal objective at which to stop; for epochs, the relative gain
            that counts as progress, within `n_iter_no_change` epochs. None runs all `max_iter` epochs.
        early_stopping: judge epochs by the loss on `validation_fraction` of the rows, or on `fit`'s
            `validation`, and keep the best model.
        warm_start: start from the last fit.
        callback: is given an `Epoch` after each one, and stops the fit by returning True.
        keep_path: fill `coef_path_`: True for the model after each epoch, n for the iterate every n rows.
        verbose: print a line per epoch.
        n_jobs: threads; None is all usable cores. The result does not depend on it.
        random_state: for shuffling, and for the rows that are held out.

    >>> model = LinearRegressor().fit([[500], [510], [520], [530]], [1507, 1537, 1567, 1597])
    >>> model.coef_.round(6).tolist(), round(model.intercept_, 4)
    ([3.0], 7.0)
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        delta: float | str = "auto",
        quantile: float = 0.5,
        epsilon: float = 0.1,
        power: float = 1.5,
        optimizer: str = "auto",
        learning_rate: float | str = "auto",
        schedule: str = "auto",
        power_t: float = 0.25,
        batch_size: int | str = "auto",
        momentum: float = 0.9,
        average: bool | int | str = "auto",
        shuffle: bool = True,
        max_iter: int | str = "auto",
        tol: float | str | None = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        warm_start: bool = False,
        callback: Callable[[Any], Any] | None = None,
        keep_path: bool | int = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.__dict__.update((name, given) for name, given in locals().items() if name != "self")

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Learn from one more raw chunk by the online rule. New levels and missing values may come late."""
        return self._partial_fit(X, y, None, sample_weight, offset)


class LinearClassifier(LinearEstimator, Classifier):
    """A linear model of two or more classes, at its optimum, from raw columns.

    Args:
        loss: "log_loss" (softmax past two classes), "hinge", "squared_hinge" or "modified_huber". The
            last three set each class against the rest.
        class_weight: "balanced", or a weight for each label.

    The objective and the other parameters are `LinearRegressor`'s.

    >>> rows = {"colour": ["red", "red", "blue", "blue"], "size": [1.0, None, 3.0, 2.0]}
    >>> LinearClassifier().fit(rows, ["a", "a", "b", "b"]).predict({"colour": "blue", "size": 3}).tolist()
    ['b']
    """

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        standardize: bool = True,
        fit_intercept: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
        optimizer: str = "auto",
        learning_rate: float | str = "auto",
        schedule: str = "auto",
        power_t: float = 0.25,
        batch_size: int | str = "auto",
        momentum: float = 0.9,
        average: bool | int | str = "auto",
        shuffle: bool = True,
        max_iter: int | str = "auto",
        tol: float | str | None = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        warm_start: bool = False,
        callback: Callable[[Any], Any] | None = None,
        keep_path: bool | int = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.__dict__.update((name, given) for name, given in locals().items() if name != "self")

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Learn from one more raw chunk by the online rule. Labels may come late: `classes` is optional."""
        return self._partial_fit(X, y, classes, sample_weight, offset)

    @available_if(lambda self: has_probabilities(self.loss))
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Shape (rows, classes), in the order of `classes_`. A stream may have shown only one so far."""
        return super().predict_proba(X, offset)[:, : len(self.classes_)]

    def save(self, path: str | os.PathLike[str]) -> None:
        check_classes(self._model.target.name, self.classes_)
        super().save(path)

    def export(self, path: str | os.PathLike[str]) -> None:
        check_classes(self._model.target.name, self.classes_)
        super().export(path)
