"""A trained model: raw rows in, predictions out."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope.data.inputs import as_vector, is_instance
from downslope.data.targets import Target
from downslope.parts import links
from downslope.parts.fits import Fit
from downslope.parts.rows import Rows
from downslope.runtime.errors import DownslopeError, warn
from downslope.runtime.forks import needs_polars
from downslope.runtime.threads import thread_count
from downslope.training.drift import Drift
from downslope.training.scoring import Scorer, offsets_in, over_blocks

if TYPE_CHECKING:
    import polars as pl

    from downslope.training.datasets import Encoder
    from downslope.training.metrics import Metrics


class Model:
    """What `train` and `load` return, and what every estimator holds as `model_`.

    Methods take a Polars or pandas frame, a dict, a list of dicts, an array, a sparse matrix or a path.
    Named columns are matched by name, and others are ignored.
    """

    def __init__(
        self,
        encoder: "Encoder",
        target: Target,
        fit: Fit,
        parameters: Mapping[str, Any],
        threads: int | None = None,
        record: Mapping[str, Any] | None = None,
    ) -> None:
        self.encoder, self.target, self.fit, self.parameters = encoder, target, fit, parameters
        self.threads = thread_count(threads)
        self.record = dict(record or {})
        """What `train` found: rows, held-out scores and notes."""

    def __repr__(self) -> str:
        return f"<downslope {self.kind} model for the {self.task} of {self.target.name!r}>"

    @property
    def kind(self) -> str:
        return self.fit.predictor.kind

    @property
    def task(self) -> str:
        return "classification" if self.fit.goal.classes else "regression"

    @property
    def classes_(self) -> np.ndarray:
        if self.target.classes is None:
            raise AttributeError("A regression model has no classes_.")
        return self.target.classes

    @property
    def converged_(self) -> bool:
        return self.fit.converged

    @property
    def n_iter_(self) -> int:
        return len(self.fit.history)

    @property
    def history_(self) -> dict[str, list[float]]:
        return self.fit.history.columns

    @property
    def feature_importances_(self) -> np.ndarray:
        return self.fit.predictor.importances()

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """A number or a label for each row."""
        return self.predictions_from(self.scores(X, offset))

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Shape (rows, classes), in the order of `classes_`."""
        if not links.has_probabilities(self.fit.goal.name):
            raise DownslopeError(f'The loss "{self.fit.goal.name}" gives no probabilities. "log_loss" does.')
        return links.probabilities(self.fit.goal, self.scores(X, offset))

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Scores before the link: one per row, or one per class when there are more than two."""
        scores = self.scores(X, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @needs_polars(lambda _, X: _is_streamed(X))
    def explain(self, X: Any) -> np.ndarray:
        """Each input column's contribution to each row's score, and last the baseline.

        The shape is (rows, columns + 1), or (rows, classes, columns + 1) past two classes. The last axis
        sums to `decision_function`, without any offset.
        """
        shares_of = functools.partial(over_blocks, self.fit.predictor.contributions, threads=self.threads)
        if _is_streamed(X):
            from downslope.training.applying import over_rows

            shares = over_rows(self, X, lambda rows, _: shares_of(rows), offsets=False)[0]
        else:
            shares = shares_of(self.encoder.encode(X))
        return shares[:, 0] if shares.shape[1] == 1 else shares

    @needs_polars()
    def evaluate(self, data: Any, client: Any = None) -> "Metrics":
        """`rmse`, `mae`, `r2` or `log_loss`, `accuracy`, `auc`, on a file or frame that holds the target."""
        from downslope.training.applying import evaluate

        return evaluate(self, data, client=client)[0]

    def summary(self, confidence: float = 0.95) -> "pl.DataFrame":
        """A linear model's named coefficients in the user's units, with standard errors where valid."""
        from downslope.training.coefficients import coefficient_table

        return coefficient_table(self, confidence)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one file that `downslope.load` opens, and return its path.

        An existing file is replaced whole or not at all. An unfinished model never replaces a finished
        one: it goes to NAME.unfinished.slope instead.
        """
        from downslope.training.model_file import place_for, save

        save(self, place := place_for(self, Path(path)))
        if place != Path(path):
            warn(f"{path} was kept, and the unfinished model is in {place}.")
        return place

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write ONNX with one [N, 1] input per raw column, and return the path. It needs the extra `onnx`."""
        from downslope.training.export.writing import export

        export(self, Path(path))
        return Path(path)

    @needs_polars(lambda _, X, *__, **___: _is_streamed(X))
    def scores(self, X: Any, offset: Any = None) -> np.ndarray:
        """Shape (rows, outputs). One `DownslopeWarning` tells of rows that are unlike the training rows."""
        drift: Drift | None
        if _is_streamed(X):
            from downslope.training.applying import over_rows

            scores, drift = over_rows(self, X, self.scores_of, offsets=offset is None)
        else:
            scores, drift = self.scorer.scores(X, self.threads)
            if offset is None and (self.target.offset or self.target.exposure):
                offset = offsets_in(X, self.target)
        if drift and (notes := self.scorer.watch.notes(drift)):
            warn(" ".join(notes))
        return scores if offset is None else scores + as_vector("offset", offset, len(scores))[:, None]

    def scores_of(self, rows: Rows, offset: Any = None) -> np.ndarray:
        scores = over_blocks(self.fit.predictor.scores, rows, self.threads)
        return scores if offset is None else scores + as_vector("offset", offset, rows.size)[:, None]

    def predictions_from(self, scores: np.ndarray) -> np.ndarray:
        if self.target.classes is None:
            return links.means(self.fit.goal, scores)
        return self.target.classes.take(links.winners(scores))

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.encoder, self.fit)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "scorer"}


def _is_streamed(X: Any) -> bool:
    if type(X) in (np.ndarray, dict):  # the other tests would take a tenth of one row's time
        return False
    return isinstance(X, str | os.PathLike) or is_instance(X, "polars", "LazyFrame")
