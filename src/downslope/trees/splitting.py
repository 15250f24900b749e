"""Choosing a node's split from its histogram.

The histogram is cumulative: `cells[column, 2 * b]` is the slope of bins 0 to b, and the next number
their curvature and count. Sums stay in the integer units of `gradients.py` until a value is needed.
"""

from typing import Any, NamedTuple

import numpy as np

from downslope.runtime.compiling import lean
from downslope.runtime.intrinsics import scramble
from downslope.trees.nodes import signed
from downslope.trees.vectors import small_float, to_float

U = np.uint64
CUT_BITS = (1 << 20) - 1  # a gain's last bits give way to the cut, so that near ties go to the first
OFF_TIES = np.pi  # a round gain would sit just where those bits are dropped
LEAST_GAIN = 1e-9  # relative; below it a gain is rounding

SPROUT = np.dtype(
    [
        ("slope", "i8"),
        ("curvature", "i8"),  # above the count
        ("left_slope", "i8"),  # of the best split
        ("left_curvature", "i8"),
        ("low", "f8"),  # bounds on the value, in the units of slope over curvature
        ("high", "f8"),
        ("key", "u8"),  # random choices follow the path from the root, not the order of growth
        ("depth", "i8"),
        ("slot", "i8"),
    ],
    align=True,
)


class Rules(NamedTuple):
    """What holds for every tree of a fit."""

    sizes: np.ndarray  # bins in each column
    directions: np.ndarray  # 1, 0 or -1 for each column
    constrained: bool
    max_depth: int
    min_rows: int
    count_bits: int
    tried: int  # columns, at each node
    strides: np.ndarray  # steps that visit every column before they return to the first
    random_cuts: bool  # try one random cut of each column, not all of them

    @classmethod
    def of(
        cls,
        sizes: np.ndarray,
        directions: np.ndarray,
        max_depth: int,
        min_rows: int,
        count_bits: int,
        colsample: float,
        random_cuts: bool,
    ) -> "Rules":
        columns = len(sizes)
        tried = min(max(round(colsample * columns), 1), columns)
        strides = np.flatnonzero(np.gcd(np.arange(columns + 1), max(columns, 1)) == 1)
        limits = max_depth, min_rows, count_bits, tried, strides
        return cls(sizes, directions, bool(directions.any()), *limits, random_cuts)


class Terms(NamedTuple):
    """What changes from round to round, with the units of the gradients."""

    l2: float
    limit: float  # on the size of a value
    to_value: float
    to_gain: float
    least_gain: float


@lean
def _chance(key: np.uint64) -> float:
    return np.int64(scramble(key) >> U(11)) * 2.0**-53


@lean
def _first_reaching(cells: np.ndarray, size: int, mask: int, rows: int) -> int:
    """The first bin by which a column has counted `rows` rows."""
    below = 0
    while size > 1:
        half = size >> 1
        below += half * ((cells[U(2 * (below + half) - 1)] & mask) < rows)
        size -= half
    return below


@lean
def _best_cut(cells: np.ndarray, first: int, stop: int, missing_right: int, node: tuple, rules: tuple) -> int:
    """The best of `slope^2 / curvature` summed over both sides, as bits joined with the cut; or 0."""
    slope, curvature, low, high, lift = node
    l2, bits, min_rows, direction, constrained = rules
    moved_slope, moved = cells[0] * missing_right, cells[1] * missing_right
    mask, best = (1 << bits) - 1, 0
    pull, mass, most_rows = (
        to_float(slope),
        small_float(curvature >> bits) + l2,
        (curvature & mask) - min_rows,
    )
    for cut in range(first, stop):
        left = cells[U(2 * cut + 1)] - moved
        pull_left, own = to_float(cells[U(2 * cut)] - moved_slope), small_float(U(left) >> U(bits))
        pull_right, mass_left, mass_right = pull - pull_left, own + l2, mass - own
        allowed = ((left & mask) >= min_rows) & ((left & mask) <= most_rows)
        if constrained:
            value_left = min(max(-pull_left / mass_left, low), high)
            value_right = min(max(-pull_right / mass_right, low), high)
            allowed &= direction * (value_right - value_left) >= 0
            gain = lift - value_left * (2 * pull_left + mass_left * value_left)
            gain -= value_right * (2 * pull_right + mass_right * value_right)
        else:
            gain = pull_left * pull_left * mass_right + pull_right * pull_right * mass_left
            gain /= mass_left * mass_right
        ranked = (signed(np.float64(gain * OFF_TIES).view(np.int64)) | CUT_BITS) - cut
        best = max(best, ranked if allowed else 0)
    return best


@lean
def find_split(node: Any, sprout: Any, histogram: np.ndarray, rules: Rules, terms: Terms) -> None:
    """Record a node's best split, if it has one. Its children are made later."""
    mask, columns = (1 << rules.count_bits) - 1, len(rules.sizes)
    rows, mass = sprout.curvature & mask, (sprout.curvature >> rules.count_bits) + terms.l2
    if rows < 2 * rules.min_rows:
        return
    value = -sprout.slope / mass
    if rules.constrained:
        value = min(max(value, sprout.low), sprout.high)
    unsplit = -value * (2 * sprout.slope + mass * value)
    lift = max(-unsplit, 0.0)  # under bounds a gain can be negative, and only positive ones rank by bits
    totals = sprout.slope, sprout.curvature, sprout.low, sprout.high, lift
    best, best_column, best_cut, best_right = max(abs(unsplit) * LEAST_GAIN, terms.least_gain), -1, 0, 0
    column, stride = -1, 1
    if rules.tried < columns:  # a random start and stride, which needs no draw or branch for each column
        column = int(_chance(sprout.key) * columns)
        stride = rules.strides[int(_chance(sprout.key + U(3)) * len(rules.strides))]
    for _ in range(rules.tried):
        column += stride - columns * (column + stride >= columns)
        cells, first, stop = histogram[column], 0, rules.sizes[column]
        missing = cells[1] & mask
        if rules.random_cuts:
            first = _first_reaching(cells, stop, mask, missing + rules.min_rows) - (missing > 0)
            stop = _first_reaching(cells, stop, mask, rows - rules.min_rows + 1)
            first += int(_chance(sprout.key + U(column + 4)) * max(stop - first, 0))
            stop = first + 1
        limits = terms.l2, rules.count_bits, rules.min_rows, rules.directions[column], rules.constrained
        for right in range(1 + (missing > 0)):
            ranked = _best_cut(cells, first, stop, right, totals, limits)
            gain = np.int64(ranked & ~CUT_BITS).view(np.float64) / OFF_TIES - (unsplit + lift)
            if ranked and gain > best:
                best, best_column, best_cut, best_right = gain, column, CUT_BITS - (ranked & CUT_BITS), right
    if best_column >= 0:
        node.column, node.gain = best_column, best * terms.to_gain
        _record(node, sprout, histogram[best_column], rules.sizes[best_column], mask, best_cut, best_right)


@lean
def _record(node: Any, sprout: Any, cells: np.ndarray, size: int, mask: int, cut: int, right: int) -> None:
    """Cut an empty stretch of bins in its middle, and send unseen missing values with the majority."""
    rows, passed = sprout.curvature & mask, cells[2 * cut + 1] & mask
    sprout.left_slope = cells[2 * cut] - cells[0] * right
    sprout.left_curvature = cells[2 * cut + 1] - cells[1] * right
    node.smaller = 2 * (sprout.left_curvature & mask) > rows
    node.missing_right = right if cells[1] else 1 - node.smaller
    if passed == rows or cut == 0:  # missing values against all others
        node.cut = 255 * right
    else:
        node.cut = (cut + _first_reaching(cells, size, mask, passed + 1) - 1) // 2
