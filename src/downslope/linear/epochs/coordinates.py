"""The coordinates that descent walks in, and the way back to a model's."""

from typing import NamedTuple

import numpy as np

from downslope.linear.model import LinearModel


class Coordinates(NamedTuple):
    """Descent sees each entry times its `factor`, and a number as `(x - centre) * factor + shift`.

    A missing number counts as its centre. Coefficients *outside* act on centred, unscaled columns, as a
    `LinearModel`'s do. Inside and outside, they have the shape (outputs, width + 1).
    """

    centre: np.ndarray  # (numbers,)
    shift: np.ndarray  # (numbers,)
    factor: np.ndarray  # (width + 1,); 0 leaves a column out
    category_starts: np.ndarray
    weight_factor: float

    def outward(self, coef: np.ndarray) -> np.ndarray:
        outside = coef * self.factor
        outside[:, -1] += coef[:, : len(self.shift)] @ self.shift
        return outside

    def inward(self, outside: np.ndarray) -> np.ndarray:
        coef = np.divide(outside, self.factor, out=np.zeros(outside.shape), where=self.factor != 0)
        coef[:, -1] -= coef[:, : len(self.shift)] @ self.shift
        return coef

    def gradient_inside(self, outside: np.ndarray) -> np.ndarray:
        gradient = outside * self.factor
        gradient[:, : len(self.shift)] += outside[:, -1:] * self.shift
        return gradient


def about(model: LinearModel, centre: np.ndarray) -> np.ndarray:
    """A model's coefficients for numbers with another centre."""
    coef = model.centred_coef.T.copy()
    coef[:, -1] += (coef[:, : len(centre)] * (centre - model.centre)).sum(axis=1)
    return coef
