"""One pass over a block: scores, the gradient, and sums of rows.

Dense numbers are centred as they are read, and a missing one counts as its centre. Scaling is left to
the caller, who folds it into the coefficients.
"""

from typing import Any, NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.parts.derivatives import differentiate
from downslope.parts.losses import Loss
from downslope.parts.rows import Rows
from downslope.runtime.compiling import jitable, lean_kernel
from downslope.runtime.intrinsics import prefetch
from downslope.runtime.lanes import LANES, across, load, splat, store, unless_missing

U = np.uint64  # unsigned indices spare Numba its test for negative ones
TILE_CELLS = 2048  # a tile is still in the nearest cache when the gradient reads it again


class Axes(NamedTuple):
    """How a row's entries line up with the coefficients."""

    centre: np.ndarray  # per dense column
    starts: np.ndarray  # `Layout.category_starts`
    width: int


def scores_of(rows: Rows, axes: Axes, coef: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Shape (outputs, rows). In this module `coef` has shape (outputs, width + 1), the intercept last."""
    scores = np.empty((len(coef), rows.size))
    _score_rows(rows, axes, coef, offsets, scores)
    return scores


def sum_rows(rows: Rows, axes: Axes, factors: np.ndarray, squared: bool = False) -> np.ndarray:
    """For each row of `factors`, the sum of factor times entry (or times its square), shaped like `coef`."""
    sums = np.zeros((len(factors), axes.width + 1))
    _sum_rows(rows, axes, factors, squared, sums)
    return sums


def loss_and_gradient(block: Block, axes: Axes, loss: Loss, coef: np.ndarray) -> tuple[float, np.ndarray]:
    """Weighted sums, from one read of each row."""
    gradient = np.zeros(coef.shape)
    scores, slopes, curvatures = np.empty((3, len(coef), _tile_rows(block.rows)))
    return _descend(block, axes, loss, coef, scores, slopes, curvatures, gradient), gradient


@lean_kernel
def _descend(
    block: Block,
    axes: Axes,
    loss: Loss,
    coef: np.ndarray,
    scores: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    gradient: np.ndarray,
) -> float:
    total, size, tile = 0.0, len(block.targets), scores.shape[1]
    for start in range(0, size, tile):
        stop = min(start + tile, size)
        _fill_scores(block.rows, start, stop, axes, coef, block.offsets, scores, start)
        targets, weights = block.targets[start:stop], block.weights[start:stop]
        total += differentiate(loss, targets, weights, scores, slopes, curvatures)
        _add_rows(block.rows, start, stop, axes, slopes, start, np.bool_(False), gradient)
    return total


@lean_kernel
def _score_rows(rows: Rows, axes: Axes, coef: np.ndarray, offsets: np.ndarray, scores: np.ndarray) -> None:
    size, tile = len(rows.numbers), _tile_rows(rows)
    for start in range(0, size, tile):
        _fill_scores(rows, start, min(start + tile, size), axes, coef, offsets, scores, np.intp(0))


@lean_kernel
def _sum_rows(rows: Rows, axes: Axes, factors: np.ndarray, squared: bool, sums: np.ndarray) -> None:
    size, tile = len(rows.numbers), _tile_rows(rows)
    for start in range(0, size, tile):
        _add_rows(rows, start, min(start + tile, size), axes, factors, np.intp(0), squared, sums)


@jitable
def _tile_rows(rows: Rows) -> int:
    return min(max(TILE_CELLS // (rows.numbers.shape[1] + 1) // 16 * 16, 16), 256)


@jitable
def _fill_scores(
    rows: Rows,
    start: int,
    stop: int,
    axes: Axes,
    coef: np.ndarray,
    offsets: np.ndarray,
    scores: np.ndarray,
    origin: int | np.intp,
) -> None:
    """Row i's scores go to `scores[:, i - origin]`."""
    numbers, codes, columns = rows.numbers, rows.codes, rows.numbers.shape[1]
    ahead, first_sparse = min((stop - start) * columns, 2 * TILE_CELLS), axes.starts[-1]
    for k in range(len(coef)):
        own, out = coef[k], scores[k]
        for i in range(start, stop, 4):  # four rows share each load of the centre and the coefficients
            i1, i2, i3 = min(i + 1, stop - 1), min(i + 2, stop - 1), min(i + 3, stop - 1)
            sum0 = sum1 = sum2 = sum3 = splat(0.0)
            for j in range(0, columns, LANES):
                left = columns - j
                centre, factor = load(axes.centre, j, left), load(own, j, left)
                sum0 += factor * _centred(numbers, i * columns + j, left, centre, ahead)
                sum1 += factor * _centred(numbers, i1 * columns + j, left, centre, ahead)
                sum2 += factor * _centred(numbers, i2 * columns + j, left, centre, ahead)
                sum3 += factor * _centred(numbers, i3 * columns + j, left, centre, ahead)
            intercept = own[U(axes.width)]
            out[U(i - origin)], out[U(i1 - origin)] = intercept + across(sum0), intercept + across(sum1)
            out[U(i2 - origin)], out[U(i3 - origin)] = intercept + across(sum2), intercept + across(sum3)
        for c in range(codes.shape[1]):
            first = axes.starts[c]
            for i in range(start, stop):
                out[U(i - origin)] += own[first + codes[U(i), c]]
        for i in range(start, stop if len(rows.values) else start):
            total = 0.0
            for entry in range(rows.starts[U(i)], rows.starts[U(i + 1)]):
                total += rows.values[entry] * own[first_sparse + rows.columns[entry]]
            out[U(i - origin)] += total
        for i in range(start, stop if len(offsets) else start):
            out[U(i - origin)] += offsets[U(i)]


@jitable
def _add_rows(
    rows: Rows,
    start: int,
    stop: int,
    axes: Axes,
    factors: np.ndarray,
    origin: int | np.intp,
    squared: bool | np.bool_,
    sums: np.ndarray,
) -> None:
    """Row i's factors are `factors[:, i - origin]`."""
    numbers, codes, columns = rows.numbers, rows.codes, rows.numbers.shape[1]
    first_sparse = axes.starts[-1]
    for k in range(len(sums)):
        factor, out = factors[k], sums[k]
        for j in range(0, columns, LANES):
            left = columns - j
            centre, newer, older = load(axes.centre, j, left), load(out, j, left), splat(0.0)
            for i in range(start, stop):  # two sums take turns, so that one add need not wait for the last
                x = load(numbers, i * columns + j, left)
                x = unless_missing(x, x - centre)
                newer, older = older + splat(factor[U(i - origin)]) * (x * x if squared else x), newer
            store(out, j, left, newer + older)
        total = 0.0
        for i in range(start, stop):
            total += factor[U(i - origin)]
        out[U(axes.width)] += total
        for i in range(start, stop if codes.shape[1] else start):
            pull = factor[U(i - origin)]
            for c in range(codes.shape[1]):
                out[axes.starts[c] + codes[U(i), c]] += pull
        for i in range(start, stop if len(rows.values) else start):
            pull = factor[U(i - origin)]
            for entry in range(rows.starts[U(i)], rows.starts[U(i + 1) if pull != 0 else U(i)]):
                value = rows.values[entry]
                out[first_sparse + rows.columns[entry]] += pull * value * (value if squared else 1.0)


@jitable
def _centred(numbers: np.ndarray, start: int, count: int, centre: Any, ahead: int) -> Any:
    prefetch(numbers, start + ahead)
    x = load(numbers, start, count)
    return unless_missing(x, x - centre)
