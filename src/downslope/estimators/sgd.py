"""`SGDRegressor` and `SGDClassifier`: scikit-learn's constructors, on this engine."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, log_expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from downslope.data.targets import factorise
from downslope.estimators.sgd_base import BaseSGD, Sides
from downslope.estimators.sgd_inputs import require_finite
from downslope.runtime.errors import DownslopeError, listing

REGRESSION_LOSSES = ("squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive")
CLASS_LOSSES = ("hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron")


class SGDRegressor(RegressorMixin, BaseSGD):
    """A drop-in for scikit-learn's `SGDRegressor`, with the same parameters and objective.

    It minimises `mean loss + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)`.
    `learning_rate`, `eta0` and `max_iter` default to "auto". Name one of the first two, and each row
    makes scikit-learn's update. Name neither, and no scaling is needed: `fit` finds the optimum, or runs
    epochs with a safe step if you ask for something that only epochs have. See docs/scikit-learn.md.

    >>> model = SGDRegressor().fit([[500], [1000], [2000]], [1507, 3007, 6007])
    >>> print(model.coef_.round(3), model.intercept_.round(3))
    [3.] [7.]
    """

    usual_schedule, passive_aggressive_loss = "invscaling", "epsilon_insensitive"
    loss_functions = REGRESSION_LOSSES
    _parameter_constraints: ClassVar = BaseSGD._parameter_constraints | {
        "loss": [StrOptions(set(loss_functions))]
    }

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int | str = "auto",
        tol: float | None = 0.001,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float | str = "auto",
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = False,
    ) -> None:
        self.__dict__.update((name, given) for name, given in locals().items() if name != "self")

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a chunk in one pass."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)

    def _sides(self, y: np.ndarray, weights: Any, signed: bool, afresh: bool) -> tuple[int, Sides]:
        targets = y.astype(np.float64, copy=False)
        if y.dtype.kind in "OU":
            require_finite(targets, "y")
        return 1, lambda _: (targets, weights)

    def _shaped(self, coef: np.ndarray) -> np.ndarray:
        return coef.ravel()


def _has_probabilities(model: "SGDClassifier") -> bool:
    if model.loss not in ("log_loss", "modified_huber"):
        raise AttributeError(f"probability estimates are not available for loss={model.loss!r}")
    return True


class SGDClassifier(ClassifierMixin, BaseSGD):
    """A drop-in for scikit-learn's `SGDClassifier`. Past two classes, it sets each against the rest.

    Its parameters work as `SGDRegressor`'s do. See docs/scikit-learn.md.

    >>> model = SGDClassifier().fit([[1000], [1100], [1900], [2000]], ["low", "low", "high", "high"])
    >>> print(model.predict([[1200], [1800]]))
    ['low' 'high']
    """

    usual_schedule, passive_aggressive_loss = "optimal", "hinge"
    loss_functions = CLASS_LOSSES + REGRESSION_LOSSES
    _parameter_constraints: ClassVar = BaseSGD._parameter_constraints | {
        "loss": [StrOptions(set(loss_functions))],
        "n_jobs": [Integral, None],
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int | str = "auto",
        tol: float | None = 0.001,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float | str = "auto",
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        average: bool | int = False,
    ) -> None:
        self.__dict__.update((name, given) for name, given in locals().items() if name != "self")

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from a chunk in one pass. The first call needs `classes`: every label that will come."""
        if not hasattr(self, "classes_"):
            self._trainer_now()
            if classes is None and not self.early_stopping:
                raise DownslopeError("classes must be passed on the first call to partial_fit.")
            if classes is not None:
                self._set_classes(classes)
        elif classes is not None:
            known = self.classes_
            if list(classes) != known.tolist() and not np.array_equal(unique_labels(classes), known):
                raise DownslopeError(f"classes={classes!r} is not the same as on the first call: {known!r}.")
        return self._partial_fit(X, y, sample_weight)

    def decision_function(self, X: Any) -> np.ndarray:
        """One score per row for two classes, positive for the second; else one per row and class."""
        return self._scores(X)

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_.take((scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's chance against the rest, scaled to sum to 1."""
        scores = self.decision_function(X)
        if scores.ndim > 1 and self.loss == "log_loss":
            return softmax(log_expit(scores), axis=1)
        chances = expit(scores) if self.loss == "log_loss" else (scores.clip(-1, 1) + 1) / 2
        if scores.ndim == 1:
            return np.column_stack([1 - chances, chances])
        chances[~chances.any(axis=1)] = 1
        return chances / chances.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(self.predict_proba(X))

    def _set_classes(self, labels: Any) -> None:
        whole = isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "iub"
        classes = np.unique(labels) if whole else unique_labels(labels)  # whose checks outlast a small fit
        if len(classes) < 2:
            raise DownslopeError(
                f"The number of classes has to be greater than one; got {len(classes)} class."
            )
        self.classes_, self._class_counts = classes, np.zeros(len(classes))

    def _sides(self, y: np.ndarray, weights: Any, signed: bool, afresh: bool) -> tuple[int, Sides]:
        if afresh:
            self._set_classes(factorise(y)[0])
        classes, binary = self.classes_, len(self.classes_) == 2
        codes = y == classes[1] if binary else np.searchsorted(classes, y).clip(max=len(classes) - 1)
        if not afresh and np.count_nonzero(
            codes | (y == classes[0]) if binary else classes[codes] == y
        ) < len(y):
            strangers = listing(dict.fromkeys(y[~np.isin(y, classes)].tolist()))
            raise DownslopeError(f"y has labels that are not in classes: {strangers}.")
        factors = self._class_factors(codes)

        def side(k: int) -> tuple[np.ndarray, np.ndarray | None]:
            inside, k = (codes, 1) if binary else (codes == k, k)
            targets = 2.0 * inside - 1 if signed else inside.astype(np.float64)
            if factors is None:
                return targets, weights
            # As in scikit-learn, "the rest" keeps a weight of 1 unless it is one class.
            by_class = np.where(inside, factors[k], factors[0] if binary else 1.0)
            return targets, by_class if weights is None else weights * by_class

        return 1 if binary else len(classes), side

    def _class_factors(self, codes: np.ndarray) -> np.ndarray | None:
        if self.class_weight is None:
            return None
        if self.class_weight == "balanced":
            counts = self._class_counts = self._class_counts + np.bincount(
                codes, minlength=len(self.classes_)
            )
            return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
        if all(label in self.class_weight for label in self.classes_):
            factors = np.array([self.class_weight[label] for label in self.classes_], np.float64)
        else:
            factors = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not (np.isfinite(factors).all() and factors.min() >= 0 and factors.any()):
            raise DownslopeError("class_weight must hold finite numbers, none negative and not all zero.")
        return factors
