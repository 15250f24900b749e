"""Choosing splits from histograms. It sees no rows, so it is the same wherever the rows are.

Histograms are kept cumulative: cell b holds the sums of bins 0 to b. The larger child's is its
parent's less its sibling's. Sums stay in the integer units of `gradients.py` until a value is needed.
"""

from typing import NamedTuple

import numpy as np

from downslope.runtime.compiling import jitable, kernel
from downslope.runtime.intrinsics import scramble
from downslope.trees.nodes import NODE, signed

U = np.uint64
CUT_BITS = (1 << 20) - 1  # a gain's last bits give way to the cut, so near ties go to the first
LEAST_GAIN = 1e-9  # relative; below it a gain is rounding
NODES, WAITING, FREE = range(3)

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
    colsample: float
    random_cuts: bool  # try one random cut of each column, not all of them
    jitter: float


class Terms(NamedTuple):
    """What changes from round to round, with the units of the gradients."""

    l2: float
    limit: float  # on the size of a value
    to_value: float
    to_gain: float


class Growth(NamedTuple):
    """Room for growing one tree at a time."""

    nodes: np.ndarray
    sprouts: np.ndarray  # what is known of each node only while it grows
    pool: np.ndarray  # (slots, padded columns, stride, 2): cumulative histograms
    waiting: np.ndarray  # a stack of the nodes whose children need histograms
    free: np.ndarray  # a stack of unused slots
    counts: np.ndarray  # of NODES, WAITING and FREE

    @classmethod
    def of(cls, nodes: int, slots: int, histogram: tuple[int, ...]) -> "Growth":
        pool = np.empty((slots, *histogram), np.int64)
        waiting, free = np.empty((2, slots), np.int64)
        return cls(np.zeros(nodes, NODE), np.zeros(nodes, SPROUT), pool, waiting, free, np.zeros(3, np.int64))


@jitable
def _chance(key: np.uint64) -> float:
    return np.int64(scramble(key) >> U(11)) * 2.0**-53


@jitable
def _first_reaching(cells: np.ndarray, column: int, size: int, mask: int, rows: int) -> int:
    """The first bin by which a column has counted `rows` rows."""
    below = 0
    while size > 1:
        half = size >> 1
        below += half * ((cells[U(column), U(below + half - 1), 1] & mask) < rows)
        size -= half
    return below


@jitable
def _best_cut(
    cells: np.ndarray, column: int, first: int, stop: int, moved: tuple, sprout: tuple, rules: tuple
) -> int:
    """The best gain's bits joined with its cut, or 0. `moved` is taken from the left side."""
    slope, curvature, low, high, lift = sprout
    l2, bits, min_rows, direction, constrained = rules
    mask, best = (1 << bits) - 1, 0
    for cut in range(first, stop):
        left_slope = cells[U(column), U(cut), 0] - moved[0]
        left = cells[U(column), U(cut), 1] - moved[1]
        right = curvature - left
        pull_left, pull_right = float(left_slope), float(slope - left_slope)
        mass_left, mass_right = (left >> bits) + l2, (right >> bits) + l2
        allowed = min(left & mask, right & mask) >= min_rows
        if constrained:
            value_left = min(max(-pull_left / mass_left, low), high)
            value_right = min(max(-pull_right / mass_right, low), high)
            allowed &= direction * (value_right - value_left) >= 0
            gain = -value_left * (2 * pull_left + mass_left * value_left)
            gain -= value_right * (2 * pull_right + mass_right * value_right)
            gain += lift
        else:
            gain = pull_left * pull_left * mass_right + pull_right * pull_right * mass_left
            gain /= mass_left * mass_right
        ranked = (signed(np.float64(gain * np.pi).view(np.int64)) | CUT_BITS) - cut
        best = max(best, ranked if allowed else 0)
    return best


@jitable
def find_split(growth: Growth, rules: Rules, terms: Terms, at: int) -> None:
    """Record a node's best split, if it has one. Its children are made later, by `branch`."""
    node, sprout = growth.nodes[at], growth.sprouts[at]
    cells, mask = growth.pool[sprout.slot], (1 << rules.count_bits) - 1
    rows, columns = sprout.curvature & mask, len(rules.sizes)
    if rows < 2 * rules.min_rows:
        return
    mass = (sprout.curvature >> rules.count_bits) + terms.l2
    value = -sprout.slope / mass
    if rules.constrained:
        value = min(max(value, sprout.low), sprout.high)
    unsplit = -value * (2 * sprout.slope + mass * value)
    lift = max(-unsplit, 0.0)  # under bounds a gain can be negative, and only positive ones rank by bits
    totals = sprout.slope, sprout.curvature, sprout.low, sprout.high, lift
    best, certain = abs(unsplit) * LEAST_GAIN, int(_chance(sprout.key) * columns)
    best_column, best_cut, best_right = -1, 0, 0
    for column in range(columns):
        key = sprout.key + U(4 * column + 4)
        if rules.colsample < 1 and column != certain and _chance(key) >= rules.colsample:
            continue
        size, missing = rules.sizes[column], cells[column, 0, 1] & mask
        first, stop = 1, size
        if rules.random_cuts:
            first = _first_reaching(cells, column, size, mask, missing + rules.min_rows)
            stop = _first_reaching(cells, column, size, mask, rows - rules.min_rows + 1)
            first += int(_chance(key + U(1)) * max(stop - first, 0))
            stop = first + 1
        limits = terms.l2, rules.count_bits, rules.min_rows, rules.directions[column], rules.constrained
        for right in range(1 + (missing > 0)):
            moved = cells[column, 0, 0] * right, cells[column, 0, 1] * right
            ranked = _best_cut(cells, column, first, stop, moved, totals, limits)
            gain = np.int64(ranked & ~CUT_BITS).view(np.float64) / np.pi
            gain -= unsplit + lift
            if rules.jitter > 0:
                gain *= 1 - rules.jitter * _chance(key + U(2))
            if ranked and gain > best:
                best, best_column, best_cut, best_right = gain, column, CUT_BITS - (ranked & CUT_BITS), right
    if best_column >= 0:
        column_cells = cells[best_column]
        sprout.left_slope = column_cells[best_cut, 0] - column_cells[0, 0] * best_right
        sprout.left_curvature = column_cells[best_cut, 1] - column_cells[0, 1] * best_right
        node.smaller = 2 * (sprout.left_curvature & mask) > rows
        # Cut an empty stretch in its middle, and send unseen missing values with the majority.
        passed, size = column_cells[best_cut, 1] & mask, rules.sizes[best_column]
        following = _first_reaching(cells, best_column, size, mask, passed + 1)
        node.cut = (best_cut + following - 1) // 2 if passed < rows else size - 1
        node.missing_right = best_right if column_cells[0, 1] else 1 - node.smaller
        node.column, node.gain = best_column, best * terms.to_gain


@jitable
def _start_node(growth: Growth, rules: Rules, terms: Terms, at: int, slope: int, curvature: int) -> float:
    node, sprout = growth.nodes[at], growth.sprouts[at]
    sprout.slope, sprout.curvature, sprout.left_curvature = slope, curvature, 0
    value = min(max(-slope / ((curvature >> rules.count_bits) + terms.l2), sprout.low), sprout.high)
    node.left, node.column, node.cut, node.missing_right, node.smaller, node.divided = at, 0, 255, 0, 0, 0
    node.rows, node.value, node.gain = curvature & ((1 << rules.count_bits) - 1), value * terms.to_value, 0
    return value


@jitable
def branch(growth: Growth, rules: Rules, terms: Terms, at: int) -> None:
    """Give a node the children of its best split, and queue it if they may split in their turn."""
    node, sprout, counts = growth.nodes[at], growth.sprouts[at], growth.counts
    left = counts[NODES]
    if sprout.left_curvature and left + 2 <= len(growth.nodes):
        node.left, counts[NODES] = left, left + 2
        middle = 0.0
        for side in range(2):
            child = growth.sprouts[left + side]
            child.low, child.high, child.depth = sprout.low, sprout.high, sprout.depth + 1
            child.key = scramble(sprout.key + U(side + 1))
            slope = sprout.slope - sprout.left_slope if side else sprout.left_slope
            curvature = sprout.curvature - sprout.left_curvature if side else sprout.left_curvature
            middle += _start_node(growth, rules, terms, left + side, slope, curvature) / 2
        direction = rules.directions[node.column]
        if direction != 0:
            lower, upper = (
                growth.sprouts[left + int(direction < 0)],
                growth.sprouts[left + int(direction > 0)],
            )
            lower.high = upper.low = middle
        larger = growth.nodes[left + 1 - node.smaller]
        if sprout.depth + 1 < rules.max_depth and larger.rows >= 2 * rules.min_rows:
            growth.waiting[counts[WAITING]] = at
            counts[WAITING] += 1
            return
    else:
        node.cut, node.missing_right, node.gain = 255, 0, 0
    growth.free[counts[FREE]] = sprout.slot
    counts[FREE] += 1


@jitable
def plant(growth: Growth, rules: Rules, terms: Terms, key: np.uint64, sums: np.ndarray) -> None:
    """Start a tree from the root's histogram."""
    root, slots = growth.sprouts[0], len(growth.free)
    for k in range(slots):
        growth.free[k] = slots - 1 - k
    growth.counts[NODES], growth.counts[WAITING], growth.counts[FREE] = 1, 0, slots - 1
    root.low, root.high, root.key, root.depth, root.slot = -terms.limit, terms.limit, scramble(key), 0, 0
    slope, curvature = 0, 0
    for cell in range(sums.shape[1]):
        slope, curvature = slope + sums[0, cell, 0], curvature + sums[0, cell, 1]
    at = signed(0)
    _accumulate(rules.sizes, sums, growth.pool[0], growth.pool[0], np.bool_(False))
    sums[0, 0, 0] = sums[0, 0, 1] = 0  # padding, if every feature is constant
    _start_node(growth, rules, terms, at, slope, curvature)
    find_split(growth, rules, terms, at)
    branch(growth, rules, terms, at)


@jitable
def _accumulate(
    sizes: np.ndarray, sums: np.ndarray, smaller: np.ndarray, larger: np.ndarray, subtract: np.bool_
) -> None:
    """Move `sums` into `smaller` as running totals, leaving zeros, and take those from `larger`."""
    for column in range(len(sizes)):
        slope, curvature = 0, 0
        for cell in range(sizes[column]):
            slope, curvature = slope + sums[column, cell, 0], curvature + sums[column, cell, 1]
            smaller[column, cell, 0], smaller[column, cell, 1] = slope, curvature
            sums[column, cell, 0] = sums[column, cell, 1] = 0
            if subtract:
                larger[column, cell, 0] -= slope
                larger[column, cell, 1] -= curvature


@jitable
def take_waiting(growth: Growth) -> int:
    """The next node to divide. Its larger child inherits its slot, and the smaller gets a free one."""
    counts = growth.counts
    counts[WAITING] -= 1
    counts[FREE] -= 1
    parent = growth.waiting[counts[WAITING]]
    node = growth.nodes[parent]
    node.divided = 1
    growth.sprouts[node.left + node.smaller].slot = growth.free[counts[FREE]]
    growth.sprouts[node.left + 1 - node.smaller].slot = growth.sprouts[parent].slot
    return parent


@jitable
def examine(growth: Growth, rules: Rules, terms: Terms, parent: int, sums: np.ndarray) -> None:
    """Find the splits of both children, from the histogram of the smaller."""
    node, pool = growth.nodes[parent], growth.pool
    left = signed(node.left)
    smaller = pool[growth.sprouts[left + node.smaller].slot]
    _accumulate(rules.sizes, sums, smaller, pool[growth.sprouts[parent].slot], np.bool_(True))
    for child in range(left, left + 2):
        find_split(growth, rules, terms, child)


@kernel
def examine_all(
    growth: Growth, rules: Rules, terms: Terms, key: np.uint64, parents: np.ndarray, sums: np.ndarray
) -> None:
    """Examine the children of `parents`, or with no parents, the root. Threads may share a level."""
    if not len(parents):
        plant(growth, rules, terms, key, sums[0])
    for k in range(len(parents)):
        examine(growth, rules, terms, parents[k], sums[k])


@kernel
def next_level(growth: Growth, rules: Rules, terms: Terms, parents: np.ndarray, most: int) -> np.ndarray:
    """Branch the children of `parents`, and return up to `most` nodes to divide next."""
    for parent in parents:
        for side in range(2):
            branch(growth, rules, terms, signed(growth.nodes[parent].left) + side)
    taken = np.empty(min(most, growth.counts[WAITING]), np.int64)
    for k in range(len(taken)):
        taken[len(taken) - 1 - k] = take_waiting(growth)
    return taken
