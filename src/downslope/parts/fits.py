"""What fitting returns, whatever the kind of model."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from downslope.parts.losses import Goal
from downslope.parts.rows import Rows


class History:
    """One entry per epoch, iteration or round, in columns. Losses are weighted means without the penalty."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self.columns: dict[str, list[float]] = {"loss": [], "validation_loss": [], "step": [], "seconds": []}

    def __len__(self) -> int:
        return len(self.columns["loss"])

    def add(self, loss: float, step: float, validation_loss: float = math.nan) -> None:
        entries = loss, validation_loss, step, time.perf_counter() - self._started
        for column, entry in zip(self.columns.values(), entries, strict=True):
            column.append(float(entry))


class Predictor(Protocol):
    """Fitted numbers that turn encoded rows into scores. Callers spread blocks of rows over threads."""

    kind: ClassVar[str]

    def scores(self, rows: Rows) -> np.ndarray:
        """A new float64 array of shape (rows, outputs)."""

    def contributions(self, rows: Rows) -> np.ndarray:
        """Shape (rows, outputs, input columns + 1), the baseline last. The last axis sums to the scores."""

    def importances(self) -> np.ndarray:
        """Each input column's share of what the model does. They sum to 1, or are all 0."""

    def arrays(self) -> dict[str, np.ndarray]:
        """What the model file stores. `from_arrays(arrays, layout, outputs)` checks and loads it."""


class Fit(NamedTuple):
    predictor: Predictor
    goal: Goal  # as asked, with an automatic (NaN) `delta` filled in
    history: History
    converged: bool
    facts: Mapping[str, Any]  # JSON-ready choices and measures, such as `alpha` or `n_estimators`
    warnings: Sequence[str] = ()  # sentences for the user, such as why the fit did not converge
