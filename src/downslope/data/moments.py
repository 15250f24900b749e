"""The mean, spread and range of each dense column, in one pass, at any scale or offset."""

import weakref
from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.sources import Source
from downslope.runtime.compiling import lean_kernel
from downslope.runtime.intrinsics import prefetch
from downslope.runtime.lanes import LANES, greater, lesser, load, splat, store, unless_missing

TILE_CELLS = 2048
SAFE_TO_SQUARE = 1e100


class Moments(NamedTuple):
    """Weighted, over the values that are present. The range ignores weights."""

    weight: np.ndarray
    mean: np.ndarray
    spread: np.ndarray  # exactly zero for a constant column
    low: np.ndarray
    high: np.ndarray
    missing: np.ndarray  # the weight of the missing values

    @classmethod
    def of(cls, numbers: np.ndarray, weights: np.ndarray) -> "Moments":
        unit = np.ones(numbers.shape[1])
        origin, weight, first, second, low, high, missing = _shifted_sums(numbers, weights, unit)
        size = np.maximum(high, -low)
        extreme = (size > SAFE_TO_SQUARE) | (size < 1 / SAFE_TO_SQUARE)
        if extreme.any() and (extreme := extreme & (size > 1e-305) & (size < np.inf)).any():
            unit[extreme] = 1 / size[extreme]
            _, _, first, second, *_ = _shifted_sums(numbers, weights, unit)
        with np.errstate(invalid="ignore", over="ignore"):  # infinite values are reported from the range
            share = 1 / np.maximum(weight, 1e-300)
            drift = first * share
            spread = np.sqrt(np.maximum(second * share - drift * drift, 0))
            return cls(weight, origin + drift / unit, spread / unit, low, high, missing)

    def merged(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        theirs = other.weight / np.maximum(weight, 1e-300)
        with np.errstate(invalid="ignore", over="ignore"):
            apart = other.mean - self.mean
            within = np.hypot(self.spread * np.sqrt(1 - theirs), other.spread * np.sqrt(theirs))
            spread = np.hypot(within, apart * np.sqrt(theirs * (1 - theirs)))
            mean = self.mean + apart * theirs
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(weight, mean, spread, low, high, self.missing + other.missing)


_measured: weakref.WeakKeyDictionary[Source[Block], Moments] = weakref.WeakKeyDictionary()


def moments(source: Source[Block]) -> Moments:
    """Remembered per source, so that checking an array and scaling it share one pass."""
    if source not in _measured:
        _measured[source] = source.total(
            lambda block: Moments.of(block.rows.numbers, block.weights), Moments.merged
        )
    return _measured[source]


def _shifted_sums(numbers: np.ndarray, weights: np.ndarray, unit: np.ndarray) -> np.ndarray:
    sums = np.zeros((7, numbers.shape[1]))
    sums[4], sums[5] = np.inf, -np.inf
    _add_shifted(numbers, weights, unit, sums)
    return sums


@lean_kernel
def _add_shifted(numbers: np.ndarray, weights: np.ndarray, unit: np.ndarray, sums: np.ndarray) -> None:
    """Sums run from each column's first value, so that a large offset costs no precision."""
    size, columns = numbers.shape
    for j in range(columns):
        for i in range(size):
            if weights[i] != 0 and numbers[i, j] == numbers[i, j]:
                sums[0, j] = numbers[i, j]
                break
    tile = max(8, TILE_CELLS // max(columns, 1))
    for start in range(0, size, tile):
        for j in range(0, columns, LANES):
            left = columns - j
            origin, scale = load(sums, j, left), load(unit, j, left)
            present, first = load(sums, columns + j, left), load(sums, 2 * columns + j, left)
            second, low = load(sums, 3 * columns + j, left), load(sums, 4 * columns + j, left)
            high, missing = load(sums, 5 * columns + j, left), load(sums, 6 * columns + j, left)
            for i in range(start, min(start + tile, size)):
                prefetch(numbers, (i + tile) * columns + j)
                x, weight = load(numbers, i * columns + j, left), splat(weights[np.uint64(i)])
                counted, shifted = unless_missing(x, weight), unless_missing(x, (x - origin) * scale)
                present += counted
                missing += weight - counted
                first += weight * shifted
                second += weight * shifted * shifted
                low, high = lesser(x, low), greater(x, high)
            for position, lanes in enumerate((present, first, second, low, high, missing)):
                store(sums, (position + 1) * columns + j, left, lanes)
