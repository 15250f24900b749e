"""Where a linear fit starts: at the user's coefficients, or at an earlier model's."""

from typing import Any

import numpy as np

from downslope.data.growth import places_in
from downslope.linear.model import LinearModel
from downslope.runtime.errors import DownslopeError
from downslope.training.coefficients import linear_part, named_positions
from downslope.training.datasets import Dataset
from downslope.training.model import Model


def starting_model(dataset: Dataset, earlier: Model | None, coef: Any, intercept: Any) -> LinearModel | None:
    """`coef` and `intercept` are shaped like the fitted ones, and each overrides the `earlier` model's."""
    if earlier is None and coef is None and intercept is None:
        return None
    layout = dataset.encoder.layout
    start = np.zeros((dataset.classes if dataset.classes > 2 else 1, layout.width + 1))
    if earlier is not None:
        labels = [None if t.classes is None else t.classes.tolist() for t in (earlier.target, dataset.target)]
        if earlier.encoder.names != dataset.encoder.names or labels[0] != labels[1]:
            raise DownslopeError(
                "warm_start needs the columns and classes of the last fit. Turn it off to start afresh."
            )
        places, known = places_in(dataset.encoder, earlier.encoder), linear_part(earlier)
        start[:, places[places >= 0]], start[:, -1] = known.coef[:, places >= 0], known.intercept
    if coef is not None:
        named = named_positions(dataset, flags=False)
        start[:, named] = shaped_like("coef_init", coef, start[:, named])
    if intercept is not None:
        start[:, -1] = shaped_like("intercept_init", intercept, start[:, -1])
    unknown = np.zeros(layout.width)
    return LinearModel(layout, start.T, np.zeros(len(layout.numbers)), unknown, unknown)


def shaped_like(name: str, given: Any, place: np.ndarray) -> np.ndarray:
    """Finite values for `place`. With one output, any shape of the right size will do."""
    values = np.asarray(given, np.float64)
    if values.shape != place.shape and (len(place) > 1 or values.size != place.size):
        raise DownslopeError(
            f"Provided {name} does not match dataset: its shape is {values.shape}, not {place.shape}."
        )
    if not np.isfinite(values).all():
        raise DownslopeError(f"{name} must be finite.")
    return values.reshape(place.shape)
