"""The fitted linear model."""

import itertools
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from downslope.data.layout import Layout
from downslope.linear.kernels import Axes, scores_of
from downslope.linear.scaling import Scaling
from downslope.parts.rows import Rows, frozen
from downslope.runtime.errors import DownslopeError

NO_OFFSETS = frozen(np.empty(0))


class LinearModel:
    """`score = centred_coef[-1] + (x - centre) @ centred_coef[:-1]`, where only dense numbers have a centre.

    Keeping the centre apart holds precision when a column has a large offset. A missing number counts as
    its centre. `mean` and `spread` describe the training rows; `errors` are standard errors, if valid.
    """

    kind: ClassVar[str] = "linear"

    def __init__(
        self,
        layout: Layout,
        centred_coef: np.ndarray,
        centre: np.ndarray,
        mean: np.ndarray,
        spread: np.ndarray,
        errors: np.ndarray | None = None,
    ) -> None:
        self.layout, self.mean, self.spread, self.errors = layout, mean, spread, errors
        self._by_output = frozen(centred_coef.T)
        self._axes = axes_of(layout, centre)

    @classmethod
    def fitted(
        cls, layout: Layout, centred_coef: np.ndarray, centre: np.ndarray, scaling: Scaling
    ) -> "LinearModel":
        """From a solver's coefficients, shape (width + 1, outputs). Unseen levels get the average effect."""
        coef = centred_coef.copy()
        for run in level_runs(layout):
            shares = scaling.mean[run]
            coef[run][shares == 0] = shares @ coef[run]
        return cls(layout, coef, centre, scaling.mean, scaling.spread)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], layout: Layout, outputs: int) -> "LinearModel":
        width = layout.width
        shapes = {
            "coef": (width + 1, outputs),
            "centre": (len(layout.numbers),),
            "mean": (width,),
            "spread": (width,),
        }
        for name, shape in (shapes | {"errors": shapes["coef"]} if "errors" in arrays else shapes).items():
            found = arrays.get(name)
            if found is None or found.shape != shape or found.dtype != np.float64:
                raise DownslopeError(f'its array "{name}" does not fit its columns')
            if name != "errors" and not np.isfinite(found).all():
                raise DownslopeError(f'its array "{name}" is not finite')
        return cls(
            layout, arrays["coef"], arrays["centre"], arrays["mean"], arrays["spread"], arrays.get("errors")
        )

    def __reduce__(self) -> tuple[type["LinearModel"], tuple[object, ...]]:
        return LinearModel, (self.layout, self.centred_coef, self.centre, self.mean, self.spread, self.errors)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"coef": self.centred_coef, "centre": self.centre, "mean": self.mean, "spread": self.spread}
        return arrays if self.errors is None else arrays | {"errors": self.errors}

    @property
    def centred_coef(self) -> np.ndarray:
        return self._by_output.T

    @property
    def centre(self) -> np.ndarray:
        return self._axes.centre

    @property
    def coef(self) -> np.ndarray:
        """Shape (outputs, width), in the user's units."""
        return self._by_output[:, :-1]

    @property
    def intercept(self) -> np.ndarray:
        return self._by_output[:, -1] - self._by_output[:, : len(self.centre)] @ self.centre

    def scores(self, rows: Rows) -> np.ndarray:
        return scores_of(rows, self._axes, self._by_output, NO_OFFSETS).T

    def contributions(self, rows: Rows) -> np.ndarray:
        """Each column's distance from its training mean, times its coefficient."""
        coef, owners, dense = self.centred_coef[:-1], self.layout.owners, len(self.centre)
        shares = np.zeros((rows.size, self.layout.inputs + 1, coef.shape[1]))
        typical = np.zeros(shares.shape[1:])
        np.add.at(typical, owners, (self.mean - np.pad(self.centre, (0, len(coef) - dense)))[:, None] * coef)
        for j in range(dense):
            shares[:, owners[j]] += np.nan_to_num(rows.numbers[:, j, None] - self.centre[j, None]) * coef[j]
        starts = self._axes.starts
        for start, codes in zip(starts, rows.codes.T, strict=False):
            shares[:, owners[start]] += coef[start + codes]
        positions = starts[-1] + rows.columns
        row_of_entry = np.repeat(np.arange(rows.size), np.diff(rows.starts).astype(np.intp))
        np.add.at(shares, (row_of_entry, owners[positions]), rows.values[:, None] * coef[positions])
        shares -= typical
        shares[:, -1] = self.centred_coef[-1] + typical.sum(axis=0)
        return shares.transpose(0, 2, 1)

    def strengths(self) -> np.ndarray:
        """Shape (width, outputs): a coefficient's distance from the average effect, times its spread."""
        effects = self.centred_coef[:-1].copy()
        for run in level_runs(self.layout):
            effects[run] -= self.mean[run] @ effects[run]
        return np.abs(effects * self.spread[:, None])

    def importances(self) -> np.ndarray:
        sizes = np.sqrt(
            np.bincount(self.layout.owners, (self.strengths() ** 2).sum(axis=1), self.layout.inputs)
        )
        return sizes / (sizes.sum() or 1)


def axes_of(layout: Layout, centre: np.ndarray) -> Axes:
    return Axes(frozen(centre), frozen(layout.category_starts, np.uint64), layout.width)


def level_runs(layout: Layout) -> list[slice]:
    """The coefficients of each category whose levels cover all rows, as a missing flag's do not."""
    spans = itertools.pairwise(layout.category_starts.tolist())
    return [
        slice(*span)
        for span, category in zip(spans, layout.categories, strict=True)
        if category.part != "missing"
    ]
