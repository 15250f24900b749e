"""The exact curvature of a chosen set of coefficients, the *head*, without building one-hot columns."""

from typing import NamedTuple

import numpy as np

from downslope.linear.kernels import Axes
from downslope.parts.rows import Rows
from downslope.runtime.compiling import lean_kernel
from downslope.runtime.intrinsics import prefetch
from downslope.runtime.lanes import LANES, load, splat, store, unless_missing

U = np.uint64
TILE_CELLS = 1 << 15  # BLAS then finds a tile in the cache


class Head(NamedTuple):
    """In the matrix, dense members come first, then the intercept, then levels and sparse columns."""

    members: np.ndarray  # coefficient positions, in the matrix's order
    dense: np.ndarray  # the dense members
    scale: np.ndarray  # per dense member
    slots: np.ndarray  # per coefficient that is not dense: its place in the matrix, or 0 if it has none

    @classmethod
    def of(cls, chosen: np.ndarray, dense_columns: int, to_raw: np.ndarray) -> "Head":
        """`chosen` is a mask over the coefficients. The intercept is always a member."""
        positions, intercept = np.flatnonzero(chosen[:-1]), len(chosen) - 1
        dense, others = positions[positions < dense_columns], positions[positions >= dense_columns]
        slots = np.zeros(len(chosen) if len(others) else 0, np.uint16)
        slots[others] = len(dense) + 1 + np.arange(len(others))
        return cls(np.concatenate([dense, [intercept], others]), dense.astype(U), to_raw[dense], slots)


def gram(rows: Rows, axes: Axes, head: Head, factors: np.ndarray) -> np.ndarray:
    """The sum of `z z^T` over rows, where z holds each of a row's factors times each of its head entries.

    The result has shape (factors, members, factors, members).
    """
    outputs, members, solid = len(factors), len(head.members), len(head.dense) + 1
    lead = outputs * solid
    picks = np.flatnonzero(factors[0] != 0 if outputs == 1 else factors.any(axis=0))
    height = max(min(max(TILE_CELLS // lead, 2 * lead), len(picks)), 1)
    tile, products = np.empty((height + 1, lead + LANES)), np.zeros((lead, lead))
    strips = np.zeros((members - solid, outputs, outputs * members))
    places, amounts = np.empty(outputs * members, U), np.empty(outputs * members)
    for start in range(0, len(picks), height):
        some = picks[start : start + height]
        _expand(rows.numbers, some, axes.centre, head, factors, tile)
        products += tile[: len(some), :lead].T @ tile[: len(some), :lead]
        if len(strips):
            _scatter(rows, some, axes, head, factors, tile, places, amounts, strips)
    corner = products.reshape(outputs, solid, outputs, solid)
    if members == solid:
        return corner
    matrix = np.zeros((outputs, members, outputs, members))
    matrix[:, :solid, :, :solid] = corner
    beside = strips[:, :, : outputs * solid].reshape(-1, outputs, outputs, solid).transpose(1, 0, 2, 3)
    matrix[:, solid:, :, :solid], matrix[:, :solid, :, solid:] = beside, beside.transpose(2, 3, 0, 1)
    half = (
        strips[:, :, outputs * solid :].reshape(-1, outputs, members - solid, outputs).transpose(1, 0, 3, 2)
    )
    matrix[:, solid:, :, solid:] = half + half.transpose(2, 3, 0, 1)
    return matrix


@lean_kernel
def _expand(
    numbers: np.ndarray,
    picks: np.ndarray,
    centre: np.ndarray,
    head: Head,
    factors: np.ndarray,
    tile: np.ndarray,
) -> None:
    """Write the dense part of z for each picked row. The tile's last row is scratch space."""
    count, columns, stride = len(head.dense), numbers.shape[1], tile.shape[1]
    scratch = len(tile) - 1
    for position in range(len(picks)):
        i, upcoming = picks[position], picks[min(position + 1, len(picks) - 1)] * columns
        for j in range(count if count < columns else 0):
            column = head.dense[j]
            prefetch(numbers, upcoming + np.intp(column))
            tile[scratch, j] = numbers[U(i), column] - centre[column]
        for k in range(len(factors)):
            factor, first = factors[k, U(i)], position * stride + k * (count + 1)
            for j in range(0, count, LANES):  # whole stores are faster, and the next k overwrites the excess
                if count < columns:
                    x = load(tile, scratch * stride + j, count - j)
                else:
                    x = load(numbers, i * columns + j, count - j) - load(centre, j, count - j)
                store(
                    tile,
                    first + j,
                    LANES,
                    unless_missing(x, x * load(head.scale, j, count - j) * splat(factor)),
                )
            tile[position, U(k * (count + 1) + count)] = factor


@lean_kernel
def _scatter(
    rows: Rows,
    picks: np.ndarray,
    axes: Axes,
    head: Head,
    factors: np.ndarray,
    tile: np.ndarray,
    places: np.ndarray,
    amounts: np.ndarray,
    strips: np.ndarray,
) -> None:
    """Add each level's and sparse entry's products with the dense part, and with the entries before it."""
    outputs, solid = U(len(factors)), U(len(head.dense) + 1)
    lead = outputs * solid
    flat, stride, categories = strips.reshape(strips.size), U(strips.shape[2]), rows.codes.shape[1]
    for position in range(len(picks)):
        i, count, dense = U(picks[position]), U(0), tile[position]
        first = np.intp(rows.starts[i])
        for entry in range(-categories, np.intp(rows.starts[i + U(1)]) - first):
            if entry < 0:
                c = U(entry + categories)
                slot, value = head.slots[axes.starts[c] + rows.codes[i, c]], 1.0
            else:
                at = U(first + entry)
                slot, value = head.slots[axes.starts[-1] + rows.columns[at]], np.float64(rows.values[at])
            for k in range(outputs if slot else U(0)):
                places[count], amounts[count] = (U(slot) - solid) * outputs + k, value * factors[k, i]
                count += U(1)
        for a in range(count):
            line, amount = places[a] * stride, amounts[a]
            for j in range(lead):
                flat[line + j] += amount * dense[j]
            for b in range(a):
                flat[line + lead + places[b]] += amount * amounts[b]
            flat[line + lead + places[a]] += amount * amount / 2  # the transpose brings the other half
