"""`LinearRegressor` and `LinearClassifier`."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from downslope.estimators.base import Classifier, Regressor, TableEstimator
from downslope.linear.fitting import fit_path
from downslope.runtime.checks import check_number
from downslope.training.coefficients import linear_part, named_positions, terms
from downslope.training.fitting import prepared
from downslope.training.model import Model

if TYPE_CHECKING:
    import polars as pl


class LinearEstimator(TableEstimator):
    _kind = "linear"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """X is a raw frame, an array or a sparse matrix. `offset` is added to each row's score."""
        return self._fit(self._dataset(X, y, sample_weight, offset), X)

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
        copies = []
        for fit in fit_path(source, dataset.encoder.layout, goal, recipe.settings, alphas):
            twin = copy.copy(self).set_params(alpha=fit.facts["alpha"])
            model = Model(dataset.encoder, dataset.target, fit, twin._recipe().parameters(), source.threads)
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
        max_iter: the most iterations. A fit that needs more says so.
        tol: the relative gap to the optimal objective at which to stop.
        n_jobs: threads; None is all usable cores. The result does not depend on it.
        random_state: for held-out rows when alpha is chosen by validation.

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
        max_iter: int | str = "auto",
        tol: float | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.__dict__.update((name, given) for name, given in locals().items() if name != "self")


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
        max_iter: int | str = "auto",
        tol: float | str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.__dict__.update((name, given) for name, given in locals().items() if name != "self")
