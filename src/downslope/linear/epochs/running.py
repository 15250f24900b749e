"""Means and spreads that follow a stream, in kernels: a small chunk leaves no time for NumPy calls."""

import math

import numpy as np

from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import Source
from downslope.linear.epochs.normalised import JUMP, Normalised
from downslope.linear.epochs.walk import MASS, Walk
from downslope.runtime.compiling import inlined, lean_kernel

# Rows of `RunningScales.moments`. Its columns are the numbers, then the target.
WEIGHT, MEAN, SQUARES = range(3)  # `SQUARES` are about the mean
NEW_WEIGHT, NEW_SUM, NEW_SQUARES = range(3, 6)  # of the chunk at hand, about the old mean
JUMPS = 6


class RunningScales:
    """Weights count relative to their running mean, so their scale changes nothing."""

    def __init__(self, layout: Layout) -> None:
        self.moments = np.zeros((7, len(layout.numbers) + 1))
        self.sums = np.zeros((2, layout.width - len(layout.numbers)))  # of the other columns, and of squares
        self.weight, self.rows, self.fresh_rows, self.recalled_rows = 0.0, 0, 0, 0
        self._starts = layout.category_starts - np.uint64(len(layout.numbers))

    @property
    def weight_factor(self) -> float:
        return self.rows / self.weight

    @property
    def target(self) -> tuple[float, float]:
        """Its mean and spread."""
        weight, mean, squares = self.moments[:3, -1].tolist()
        return mean, math.sqrt(squares / weight) if weight else 0.0

    def mean_and_spread(self) -> tuple[np.ndarray, np.ndarray]:
        weight, mean, squares = self.moments[:3, :-1]
        share, square = self.sums / max(self.moments[WEIGHT, -1] + self.recalled_rows, 1e-300)
        variance = np.concatenate(
            [squares / np.maximum(weight, 1e-300), np.maximum(square - share * share, 0)]
        )
        return np.concatenate([mean, share]), np.sqrt(variance)

    def recall(self, mean: np.ndarray, spread: np.ndarray, rows: int) -> None:
        """Count earlier rows by their summary. Zeros throughout mean that it is not known."""
        if mean.any() or spread.any():
            dense, self.recalled_rows = self.moments.shape[1] - 1, rows
            self.moments[:3, :-1] = np.full(dense, rows), mean[:dense], rows * spread[:dense] ** 2
            self.sums[:] = rows * mean[dense:], rows * (mean[dense:] ** 2 + spread[dense:] ** 2)

    def widened(self, layout: Layout, places: np.ndarray) -> "RunningScales":
        wider, dense = RunningScales(layout), self.moments.shape[1] - 1
        numbers, others = places[:dense], places[dense:-1]
        wider.moments[:, -1] = self.moments[:, -1]
        wider.moments[:, numbers[numbers >= 0]] = self.moments[:, :-1][:, numbers >= 0]
        wider.sums[:, others[others >= 0] - len(layout.numbers)] = self.sums[:, others >= 0]
        wider.weight, wider.rows, wider.recalled_rows = self.weight, self.rows, self.recalled_rows
        return wider

    def absorb(
        self, source: Source[Block], units: np.ndarray, centred: bool
    ) -> tuple[int, np.ndarray | None]:
        """Add a chunk, and write each number's size into `units`.

        Returns the chunk's cells, and if any number jumped, each one's old spread over its new one.
        """
        cells = self.fresh_rows = 0
        for position in range(len(source)):
            block = source[position]
            weight, rows = _weigh(block.weights)
            if rows:
                self.weight, self.rows = self.weight + weight, self.rows + rows
                _observe(block, self.weight_factor, self._starts, self.moments, self.sums)
                cells, self.fresh_rows = cells + block.rows.cells + 2 * rows, self.fresh_rows + rows
        return cells, self.moments[JUMPS, :-1] if _merge(self.moments, units, centred) else None


@lean_kernel
def _weigh(weights: np.ndarray) -> tuple[float, int]:
    weight, rows = 0.0, 0
    for i in range(len(weights)):
        weight, rows = weight + weights[i], rows + (weights[i] != 0)
    return weight, rows


@lean_kernel
def _observe(block: Block, factor: float, starts: np.ndarray, moments: np.ndarray, sums: np.ndarray) -> None:
    rows, dense = block.rows, block.rows.numbers.shape[1]
    # Sums are taken about a value of the column itself, which leaves a constant with no spread at all.
    for j in range(dense + 1):
        for i in range(len(block.weights) if moments[WEIGHT, j] + moments[NEW_WEIGHT, j] == 0 else 0):
            number = rows.numbers[i, j] if j < dense else block.targets[i]
            if block.weights[i] != 0 and not math.isnan(number):
                moments[MEAN, j] = number
                break
    for i in range(len(block.weights)):
        weight = block.weights[i] * factor
        if weight == 0:
            continue
        for j in range(dense):
            _count(moments, j, rows.numbers[i, j], weight)
        _count(moments, dense, block.targets[i], weight)
        for category in range(rows.codes.shape[1]):
            sums[0, starts[category] + rows.codes[i, category]] += weight
            sums[1, starts[category] + rows.codes[i, category]] += weight
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            sums[0, starts[-1] + rows.columns[entry]] += weight * rows.values[entry]
            sums[1, starts[-1] + rows.columns[entry]] += weight * rows.values[entry] * rows.values[entry]


@inlined
def _count(moments: np.ndarray, j: int, number: float, weight: float) -> None:
    missing, distance = math.isnan(number), number - moments[MEAN, j]
    distance = 0.0 if missing else distance
    moments[NEW_WEIGHT, j] += 0.0 if missing else weight
    moments[NEW_SUM, j] += weight * distance
    moments[NEW_SQUARES, j] += weight * distance * distance


@lean_kernel
def _merge(moments: np.ndarray, units: np.ndarray, centred: bool) -> bool:
    jumped = False
    for j in range(moments.shape[1]):
        old, new, moments[JUMPS, j] = moments[WEIGHT, j], moments[NEW_WEIGHT, j], 1.0
        if new == 0:
            continue
        offset = 0.0 if centred else moments[MEAN, j] * moments[MEAN, j]
        before = math.sqrt(moments[SQUARES, j] / old + offset) if old else math.inf
        now, shift = math.sqrt(moments[NEW_SQUARES, j] / new), moments[NEW_SUM, j] / (old + new)
        moments[WEIGHT, j], moments[MEAN, j] = old + new, moments[MEAN, j] + shift
        moments[SQUARES, j] += max(moments[NEW_SQUARES, j] - shift * moments[NEW_SUM, j], 0.0)
        moments[NEW_WEIGHT, j] = moments[NEW_SUM, j] = moments[NEW_SQUARES, j] = 0.0
        if j < moments.shape[1] - 1:
            offset = 0.0 if centred else moments[MEAN, j] * moments[MEAN, j]
            units[j] = max(math.sqrt(moments[SQUARES, j] / (old + new) + offset), now / 2 if old else 0.0)
            if now > JUMP * before:
                moments[JUMPS, j], jumped = before / now, True
    return jumped


@lean_kernel
def recentre(walk: Walk, method: Normalised, centre: np.ndarray, moments: np.ndarray) -> None:
    """Move the centre to the running mean, and the intercepts with it, so that no score changes."""
    for j in range(len(centre)):
        shift, mass = moments[MEAN, j] - centre[j], walk.clock[MASS] - method.born[j]
        for k in range(len(walk.coef)):
            average = walk.total[k, j] / mass if mass > 0 else walk.coef[k, j]
            walk.coef[k, -1] += walk.coef[k, j] * shift
            walk.total[k, -1] += average * shift * walk.clock[MASS]
        centre[j] = moments[MEAN, j]
