"""The loss of a linear model as a function of its coefficients, in coordinates that suit a solver.

A *point* has shape (outputs, width + 1), the intercept last. Its dense coefficients act on centred and
scaled columns; the others act on the entries as they are.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from downslope.data import splits
from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import Source
from downslope.linear.kernels import loss_and_gradient, scores_of
from downslope.linear.model import LinearModel, axes_of, level_runs
from downslope.linear.scaling import Scaling
from downslope.parts.derivatives import differentiate
from downslope.parts.losses import Goal, Loss, SquaredError
from downslope.parts.penalties import Penalty
from downslope.parts.rows import frozen


class Derivatives(NamedTuple):
    """A block's summed loss, and arrays of shape (outputs, rows). Slopes and curvatures are weighted."""

    loss: float
    scores: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray


class Problem:
    def __init__(
        self, source: Source[Block], layout: Layout, goal: Goal, scaling: Scaling, fit_intercept: bool
    ) -> None:
        self.source, self.layout, self.goal, self.scaling = source, layout, goal, scaling
        self.loss, self.weight, self.rows = goal.loss, scaling.weight, scaling.rows
        self.fit_intercept, self.dense = fit_intercept, len(layout.numbers)
        centre = scaling.mean[: self.dense] * fit_intercept
        self.axes = axes_of(layout, centre)

        size = np.hypot(scaling.spread, scaling.mean)
        size[: self.dense] = scaling.spread[: self.dense] if fit_intercept else size[: self.dense]
        self.free = np.append(scaling.spread > 0 if fit_intercept else size > 0, fit_intercept)
        for start, category in zip(self.axes.starts, layout.categories, strict=False):
            self.free[start] &= category.part != "missing"  # a flag's code 0 is the ordinary case
        self.to_raw = self.free.astype(np.float64)
        self.to_raw[: self.dense] /= np.where(size[: self.dense] > 0, size[: self.dense], 1)
        self.mean_square = (np.append(size, 1) * self.to_raw) ** 2
        self._units: dict[bool, np.ndarray] = {}

    @property
    def shape(self) -> tuple[int, int]:
        return self.goal.outputs, len(self.free)

    @property
    def is_quadratic(self) -> bool:
        return isinstance(self.loss, SquaredError)

    @property
    def is_piecewise(self) -> bool:
        """Whether the loss's curvature jumps, so that it can be smoothed."""
        return hasattr(self.loss, "smoothing")

    @property
    def cells_per_row(self) -> float:
        return max(self.scaling.cells / self.scaling.rows, 1)

    def with_loss(self, loss: Loss) -> "Problem":
        changed = copy.copy(self)
        changed.loss = loss
        return changed

    def over(self, source: Source[Block]) -> "Problem":
        """The same coordinates on other rows."""
        changed = copy.copy(self)
        changed.source = source
        changed.weight, changed.rows = source.total(
            lambda block: (float(block.weights.sum()), int(np.count_nonzero(block.weights)))
        )
        return changed

    def thinned(self, rows: int) -> "Problem":
        """The problem on a sample of about that many rows, or itself if that would save little."""
        stride = self.rows // max(rows, 1)
        if stride < 2:
            return self
        sample = self.over(
            splits.bounded_sample(self.source, stride, stride, self.scaling.cells + 3 * self.rows)
        )
        return sample if sample.rows else self

    def penalty(self, alpha: float, l1_ratio: float, standardize: bool) -> Penalty:
        if standardize not in self._units:
            units = np.append(self.scaling.units(self.layout) if standardize else np.ones(self.axes.width), 0)
            self._units[standardize] = np.minimum(units * self.to_raw, 1e150)
        units = self._units[standardize]
        return Penalty(alpha * l1_ratio * units, alpha * (1 - l1_ratio) * units * units, alpha * l1_ratio > 0)

    def evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean loss and its gradient, in one pass."""
        axes, loss, coef = self.axes, self.loss, frozen(point * self.to_raw)
        total, gradient = self.source.total(lambda block: loss_and_gradient(block, axes, loss, coef))
        gradient *= self.to_raw / self.weight
        return total / self.weight, gradient

    def total(self, point: np.ndarray, work: Callable[[Block, Derivatives], Any]) -> Any:
        """Sum `work(block, derivatives at the point)` over the blocks."""
        axes, loss, coef = self.axes, self.loss, frozen(point * self.to_raw)

        def visit(block: Block) -> Any:
            return work(block, derivatives(block, loss, scores_of(block.rows, axes, coef, block.offsets)))

        return self.source.total(visit)

    def total_of_curvature(self, point: np.ndarray, work: Callable[[Block, Derivatives], Any]) -> Any:
        """Like `total`, for work that needs only the curvatures: squared error's need no scores."""
        if not self.is_quadratic:
            return self.total(point, work)
        unused = np.empty(0)
        return self.source.total(
            lambda block: work(block, Derivatives(0.0, unused, unused, block.weights[None].copy()))
        )

    def balanced(self, point: np.ndarray) -> np.ndarray:
        """Move each category's mean coefficient into the intercept: no score changes, and L2 is least."""
        for run in level_runs(self.layout) if self.fit_intercept else ():
            free = self.free[run]
            shift = point[:, run].sum(axis=1) / max(np.count_nonzero(free), 1)
            point[:, run] -= shift[:, None] * free
            point[:, -1] += shift
        return point

    def model(self, point: np.ndarray) -> LinearModel:
        coef = point * self.to_raw
        if self.goal.link == "softmax":  # only differences count, so rounding would decide the rest
            coef[:, -1] -= coef[:, -1].mean()
        return LinearModel.fitted(self.layout, coef.T, self.axes.centre, self.scaling)

    def point_of(self, model: LinearModel) -> np.ndarray:
        """Where an earlier model of the same columns stands in these coordinates."""
        coef = model.centred_coef.T.copy()
        coef[:, -1] += coef[:, : self.dense] @ (self.axes.centre - model.centre)
        return coef * self.free / np.where(self.free, self.to_raw, 1)


def derivatives(block: Block, loss: Loss, scores: np.ndarray) -> Derivatives:
    slopes, curvatures = np.empty((2, *scores.shape))
    total = differentiate(loss, block.targets, block.weights, scores, slopes, curvatures)
    return Derivatives(total, scores, slopes, curvatures)


def slope_energy(block: Block, found: Derivatives) -> float:
    """The weighted sum of squared slopes."""
    return float(np.vdot(found.slopes, found.slopes / np.where(block.weights > 0, block.weights, 1)))
