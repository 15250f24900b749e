"""`BoostedRegressor` and `BoostedClassifier`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from downslope.data.inputs import as_vector
from downslope.estimators.base import Classifier, Regressor, TableEstimator
from downslope.parts import links
from downslope.runtime.checks import check_flag
from downslope.runtime.errors import DownslopeError
from downslope.runtime.threads import thread_count
from downslope.training.datasets import Dataset, source_of
from downslope.trees.forest import Forest


class BoostedEstimator(TableEstimator):
    _kind = "boosted"
    loss: str
    warm_start: bool

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        validation: tuple[Any, ...] | None = None,
    ) -> Self:
        """X is a raw frame, an array or a sparse matrix. `offset` is added to each row's score.

        `validation` is (X, y), then optionally weights and offsets. Its loss goes into `history_`, and
        with `n_estimators="auto"` it decides when to stop, so that no training row is held out.
        """
        check_flag("warm_start", self.warm_start)
        if not (self.warm_start and "model_" in vars(self)):
            return self._fit(self._dataset(X, y, sample_weight, offset), X, validation)
        model = self._model_for(X)
        if self._recipe().goal(model.fit.goal.classes).link != model.fit.goal.link:
            raise DownslopeError(
                f'A warm start cannot go from the loss "{model.fit.goal.name}" to "{self.loss}".'
            )
        rows, targets = model.encoder.encode(X), model.target.encode(self._one_column(y))
        width, threads = model.encoder.layout.width, thread_count(self.n_jobs)
        source = source_of(rows, targets, sample_weight, offset, width, threads)
        return self._fit(
            Dataset(source, model.encoder, model.target, rows.size), X, validation, start=self._forest
        )

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        """The predictions after each round. The last are those of `predict`."""
        return map(self._model.predictions_from, self._staged_scores(X, offset))

    @property
    def n_estimators_(self) -> int:
        """The rounds that were kept."""
        return self._forest.rounds

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the training loss that the splits removed."""
        return self._model.feature_importances_

    @property
    def _forest(self) -> Forest:
        return cast(Forest, self._model.fit.predictor)

    def _staged_scores(self, X: Any, offset: Any) -> Iterator[np.ndarray]:
        rows = self._model_for(X).encoder.encode(X)
        shift = 0.0 if offset is None else as_vector("offset", offset, rows.size)[:, None]
        return (scores + shift for scores in self._forest.staged_scores(rows))


class BoostedRegressor(BoostedEstimator, Regressor):
    """Gradient-boosted trees for a quantity, from raw columns.

    Args:
        loss: "squared_error", "huber", "absolute_error", "quantile", "poisson", "gamma" or "tweedie".
        n_estimators: a number gives one model of exactly that many rounds on all rows. "auto" stops
            on held-out rows and, unless the data is large, averages models that hold out different ones.
        learning_rate: the share of each tree's Newton step that is taken.
        max_depth: the most splits from a tree's root to a leaf.
        min_samples_leaf: the fewest rows in a leaf.
        subsample: the share of rows that each tree sees.
        colsample: the share of features that each split may choose from.
        l2_regularization: added to each leaf's curvature.
        max_bins: the most distinct values of a feature that trees tell apart, up to 255.
        monotone_constraints: 1 (rising) or -1 (falling) by column name or position.
        max_seconds: stop adding trees after this long.
        delta, quantile, power: the parameters of huber, quantile and tweedie.
        warm_start: add trees to the fitted model. A number of `n_estimators` includes its rounds.
        n_jobs: threads; None is all usable cores. The result does not depend on it.
        random_state: for held-out rows and for sampling.

    >>> rows = {"shop": ["a", "b", "c"] * 100}
    >>> model = BoostedRegressor().fit(rows, [0, 2, 40] * 100)
    >>> model.predict({"shop": ["c", "new"]}).round().tolist()
    [40.0, 14.0]
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_depth: int | str = "auto",
        min_samples_leaf: int | str = "auto",
        subsample: float | str = "auto",
        colsample: float | str = "auto",
        l2_regularization: float | str = "auto",
        max_bins: int | str = "auto",
        monotone_constraints: Mapping[Any, int] | Sequence[int] | None = None,
        max_seconds: float | None = None,
        delta: float | str = "auto",
        quantile: float = 0.5,
        power: float = 1.5,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.__dict__.update((name, given) for name, given in locals().items() if name != "self")


class BoostedClassifier(BoostedEstimator, Classifier):
    """Gradient-boosted trees for two or more classes, from raw columns.

    Args:
        loss: "log_loss", which is softmax past two classes.
        class_weight: "balanced", or a weight for each label.

    The other parameters are `BoostedRegressor`'s.

    >>> rows = {"colour": ["red", "blue"] * 20, "size": [1.0, None, 3.0, 2.0] * 10}
    >>> BoostedClassifier().fit(rows, ["a", "b"] * 20).predict({"colour": "blue", "size": 2}).tolist()
    ['b']
    """

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        n_estimators: int | str = "auto",
        learning_rate: float | str = "auto",
        max_depth: int | str = "auto",
        min_samples_leaf: int | str = "auto",
        subsample: float | str = "auto",
        colsample: float | str = "auto",
        l2_regularization: float | str = "auto",
        max_bins: int | str = "auto",
        monotone_constraints: Mapping[Any, int] | Sequence[int] | None = None,
        max_seconds: float | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.__dict__.update((name, given) for name, given in locals().items() if name != "self")

    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[np.ndarray]:
        """The probabilities after each round."""
        goal = self._model.fit.goal
        return (links.probabilities(goal, scores) for scores in self._staged_scores(X, offset))
