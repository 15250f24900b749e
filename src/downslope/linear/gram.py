"""The exact curvature of a chosen set of coefficients, the *head*, without building one-hot columns."""

from typing import NamedTuple

import numpy as np

from downslope.linear.kernels import Axes
from downslope.parts.rows import Rows
from downslope.runtime.compiling import kernel

U = np.uint64
TILE_CELLS = 1 << 16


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
    active = np.flatnonzero(factors[0] if outputs == 1 else factors.any(axis=0))
    tile = np.empty((min(max(TILE_CELLS // (outputs * solid), 256), max(len(active), 1)), outputs * solid))
    corner: np.ndarray = np.zeros((outputs * solid, outputs * solid))
    strips = np.zeros((members - solid, outputs, outputs * members))
    entries = np.empty((0, 0)) if members == solid else np.empty((2, outputs * members))
    for start in range(0, len(active), len(tile)):
        picks = active[start : start + len(tile)]
        filled = tile[: len(picks)]
        _expand(rows.numbers, picks, axes.centre, head, factors, filled)
        corner += filled.T @ filled
        if members > solid:
            _scatter(rows, picks, axes, head, factors, filled, entries[0].view(U), entries[1], strips)
    corner = corner.reshape(outputs, solid, outputs, solid)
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


@kernel
def _expand(
    numbers: np.ndarray,
    picks: np.ndarray,
    centre: np.ndarray,
    head: Head,
    factors: np.ndarray,
    tile: np.ndarray,
) -> None:
    """Write the dense part of z for each picked row."""
    count, every = len(head.dense), len(head.dense) == numbers.shape[1]
    for position in range(len(picks)):
        i = U(picks[position])
        row, out = numbers[i], tile[position]
        for k in range(len(factors)):
            factor, first = factors[k, i], U(k * (count + 1))
            if every:  # no gathering, so this loop vectorises
                for j in range(count):
                    x = row[j] - centre[j]
                    out[first + U(j)] = x * head.scale[j] * factor if x == x else 0.0
            else:
                for j in range(count):
                    x = row[head.dense[j]] - centre[head.dense[j]]
                    out[first + U(j)] = x * head.scale[j] * factor if x == x else 0.0
            out[first + U(count)] = factor


@kernel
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
    outputs, solid, lead = U(len(factors)), U(len(head.dense) + 1), U(tile.shape[1])
    flat, stride, categories = strips.ravel(), U(strips.shape[2]), rows.codes.shape[1]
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
