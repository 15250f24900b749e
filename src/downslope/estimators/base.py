"""What every estimator shares: scikit-learn's conventions in front of a `Model`."""

import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import column_or_1d

from downslope.data.inputs import is_frame, is_instance
from downslope.parts.links import has_probabilities
from downslope.runtime.errors import DownslopeError, DownslopeWarning, warn
from downslope.runtime.threads import thread_count
from downslope.training.datasets import Dataset, dataset_of, source_of
from downslope.training.fitting import fit_model
from downslope.training.model import Model
from downslope.training.recipes import Recipe, parameter_names


class NotConverged(DownslopeWarning, ConvergenceWarning):
    """A fit stopped short of its optimum. Filters for scikit-learn's warning catch it too."""


class Estimator(BaseEstimator):
    @classmethod
    def _get_param_names(cls) -> list[str]:
        """scikit-learn reads the signature at each use, which is a fifth of a small fit."""
        if "_parameter_names" not in vars(cls):
            cls._parameter_names = super()._get_param_names()
        return list(cls._parameter_names)


class TableEstimator(Estimator):
    """A subclass names its `_kind`, lists its parameters in `__init__`, and calls `_fit` from `fit`."""

    _kind: ClassVar[str]
    n_jobs: int | None
    model_: Model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def converged_(self) -> bool:
        return self._model.converged_

    @property
    def n_iter_(self) -> int:
        return self._model.n_iter_

    @property
    def history_(self) -> dict[str, list[float]]:
        """Per iteration: `loss`, `validation_loss`, `step` and `seconds`."""
        return self._model.history_

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """A number or a label for each row. A frame's columns are matched by name."""
        return self._model_for(X).predict(X, offset)

    def explain(self, X: Any) -> np.ndarray:
        """Each column's contribution to each row's score, and last the baseline. See `Model.explain`."""
        return self._model_for(X).explain(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `downslope.load` and the command line open."""
        self._model.save(path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model as ONNX. See `Model.export`."""
        self._model.export(path)

    @property
    def _model(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    def _model_for(self, X: Any) -> Model:
        model, shape = self._model, list(getattr(X, "shape", ()))
        if len(shape) == 2 and shape[1] != model.encoder.layout.inputs and not is_frame(X):
            raise DownslopeError(  # in the words that scikit-learn's checks look for
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{model.encoder.layout.inputs} features as input."
            )
        return model

    def _recipe(self) -> Recipe:
        given = vars(self)
        return Recipe.of(
            self._kind, {name: given[name] for name in parameter_names(self._kind) if name in given}
        )

    def _dataset(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Dataset:
        classify = isinstance(self, ClassifierMixin)
        return dataset_of(X, self._one_column(y), classify, sample_weight, offset, thread_count(self.n_jobs))

    def _fit(
        self, dataset: Dataset, X: Any, validation: tuple[Any, ...] | None = None, **extras: Any
    ) -> Self:
        """`validation` is (X, y), then optionally weights and offsets."""
        if validation is not None:
            held_X, held_y, weights, offsets = (*validation, None, None)[:4]
            rows, targets = dataset.encoder.encode(held_X), dataset.target.encode(self._one_column(held_y))
            width, threads = dataset.encoder.layout.width, dataset.source.threads
            extras["validation"] = source_of(rows, targets, weights, offsets, width, threads)
        return self._adopt(fit_model(dataset, self._recipe(), **extras), X)

    def _adopt(self, model: Model, X: Any) -> Self:
        self.model_, self.n_features_in_ = model, model.encoder.layout.inputs
        self.__dict__.pop("feature_names_in_", None)
        if is_frame(X):
            self.feature_names_in_ = np.array(model.encoder.names, object)
        if model.fit.facts.get("interrupted"):
            raise KeyboardInterrupt  # the model so far stays, for whoever stopped the fit to look at
        for message in model.fit.warnings:
            warn(message, DownslopeWarning if model.converged_ else NotConverged)
        return self

    def _one_column(self, y: Any) -> Any:
        if y is None:
            raise DownslopeError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if not (is_instance(y, "polars", "Series") or is_instance(y, "pandas", "Series")):
            y = np.asarray(y)
            if y.ndim != 1 or y.dtype.kind == "c":
                y = column_or_1d(y, warn=True)
        return y


class Regressor(RegressorMixin, TableEstimator):
    """The front of every regressor."""


class Classifier(ClassifierMixin, TableEstimator):
    """The front of every classifier."""

    loss: str

    @property
    def classes_(self) -> np.ndarray:
        return self._model.classes_

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """One score per row, or one per class when there are more than two."""
        return self._model_for(X).decision_function(X, offset)

    @available_if(lambda self: has_probabilities(self.loss))
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Shape (rows, classes), in the order of `classes_`."""
        return self._model_for(X).predict_proba(X, offset)

    @available_if(lambda self: has_probabilities(self.loss))
    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset))

    def _dataset(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Dataset:
        dataset = super()._dataset(X, y, sample_weight, offset)
        classes = dataset.target.classes
        if classes is not None and classes.dtype.kind == "f" and len(classes) > 2 and (classes % 1).any():
            raise DownslopeError("Unknown label type: continuous. For a quantity, use a regressor.")
        return dataset
