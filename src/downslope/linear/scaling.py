"""The mean and spread of what each coefficient multiplies: all that stands in for a scaler."""

from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.moments import Moments, moments
from downslope.data.sources import Source
from downslope.linear.kernels import Axes, sum_rows
from downslope.parts.rows import frozen

ROUNDING = 1e-13  # a variance below this share of the mean square is rounding: the column is constant

# Standardising would all but free a rare column from the penalty. So in a sparse matrix as wide as this, one
# that is non-zero in less than that share of the rows is scaled as if it had that share.
WIDE, RARE = 1000, 0.01


class Scaling(NamedTuple):
    """Weighted. A level's mean is its share of the weight. A constant column's spread is exactly 0."""

    mean: np.ndarray
    spread: np.ndarray
    weight: float
    rows: int  # of non-zero weight
    cells: int  # stored entries in all rows
    target_mean: float
    target_spread: float
    least_units: np.ndarray | float = 0.0

    def units(self, layout: Layout) -> np.ndarray:
        """What standardising divides by: the spread of a number, and 1 for a level or a word."""
        units = np.where(self.spread > 0, self.spread, np.where(self.mean != 0, np.abs(self.mean), 1.0))
        units[len(layout.numbers) : None if layout.words else int(layout.category_starts[-1])] = 1
        return np.maximum(units, self.least_units)


def measure(source: Source[Block], layout: Layout, standardize: bool) -> Scaling:
    counts_entries = standardize and layout.sparse > WIDE and not layout.words
    dense, count = moments(source), len(layout.numbers)
    axes = Axes(
        frozen(np.empty(0)),
        frozen(layout.category_starts - np.uint64(count), np.uint64),
        layout.width - count,
    )

    def summarise(block: Block) -> tuple[Moments, np.ndarray]:
        target = Moments.of(block.targets[:, None], block.weights)
        sums = np.zeros((2 + counts_entries, axes.width + 1))
        if axes.width:
            rows, weights = block.rows._replace(numbers=block.rows.numbers[:, :0]), block.weights[None].copy()
            sums[:] = sum_rows(rows, axes, weights)
            if layout.sparse:
                sums[1] = sum_rows(rows, axes, weights, squared=True)
            if counts_entries:
                marks = frozen(rows.values != 0, rows.values.dtype.type)
                sums[2] = sum_rows(rows._replace(values=marks), axes, weights)
        sums[:2, -1] = np.count_nonzero(block.weights), block.rows.cells
        return target, sums

    target, sums = source.total(summarise, lambda a, b: (a[0].merged(b[0]), np.add(a[1], b[1], out=a[1])))
    weight = float(target.weight[0])
    mean, square, *shares = sums[:, :-1] / max(weight, 1e-300)
    variance = square - mean * mean
    return Scaling(
        np.concatenate([dense.mean, mean]),
        np.concatenate([dense.spread, np.sqrt(variance * (variance > ROUNDING * square))]),
        weight,
        int(sums[0, -1]),
        int(sums[1, -1]),
        float(target.mean[0]),
        float(target.spread[0]),
        np.pad(_least_units(square, shares[0]), (count, 0)) if counts_entries else 0.0,
    )


def _least_units(mean_square: np.ndarray, share: np.ndarray) -> np.ndarray:
    return np.sqrt(mean_square * RARE / np.maximum(share, 1e-300)) * (share < RARE)
