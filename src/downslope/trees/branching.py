"""The order of growth. It sees no rows, so it is the same wherever the rows are.

Nodes wait on a stack for their children's histograms. Taken one at a time, a tree grows depth first;
taken all at once, level by level. Only the smaller child is summed from rows: the larger one's
histogram is its parent's less its sibling's.
"""

from typing import NamedTuple

import numpy as np

from downslope.runtime.compiling import kernel, lean, lean_kernel
from downslope.runtime.intrinsics import scramble
from downslope.trees.nodes import NODE, signed
from downslope.trees.splitting import SPROUT, Rules, Terms, find_split
from downslope.trees.vectors import move_cells

U = np.uint64
NODES, WAITING, FREE = range(3)


class Growth(NamedTuple):
    """Room for growing one tree at a time."""

    nodes: np.ndarray
    sprouts: np.ndarray  # what is known of each node only while it grows
    pool: np.ndarray  # (slots, padded columns, 2 * stride): cumulative histograms
    waiting: np.ndarray  # a stack of the nodes whose children need histograms
    free: np.ndarray  # a stack of unused slots
    counts: np.ndarray  # of NODES, WAITING and FREE

    @classmethod
    def of(cls, nodes: int, slots: int, histogram: tuple[int, ...]) -> "Growth":
        pool = np.empty((slots, *histogram), np.int64)
        waiting, free = np.empty((2, slots), np.int64)
        return cls(np.zeros(nodes, NODE), np.zeros(nodes, SPROUT), pool, waiting, free, np.zeros(3, np.int64))

    def grown(self) -> np.ndarray:
        """A copy of the tree so far. Bytes are copied faster than records."""
        return self.nodes[: self.counts[NODES]].view(np.uint8).copy().view(NODE)


@lean
def _start_node(growth: Growth, rules: Rules, terms: Terms, at: int, slope: int, curvature: int) -> float:
    node, sprout = growth.nodes[at], growth.sprouts[at]
    sprout.slope, sprout.curvature, sprout.left_curvature = slope, curvature, 0
    value = min(max(-slope / ((curvature >> rules.count_bits) + terms.l2), sprout.low), sprout.high)
    node.left, node.column, node.cut, node.missing_right, node.smaller = at, 0, 255, 0, 0
    node.rows, node.value, node.gain = curvature & ((1 << rules.count_bits) - 1), value * terms.to_value, 0
    return value


@lean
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


@lean
def plant(growth: Growth, rules: Rules, terms: Terms, key: np.uint64, sums: np.ndarray) -> None:
    """Start a tree from the root's histogram."""
    root, slots = growth.sprouts[0], len(growth.free)
    for k in range(slots):
        growth.free[k] = slots - 1 - k
    growth.counts[NODES], growth.counts[WAITING], growth.counts[FREE] = 1, 0, slots - 1
    root.low, root.high, root.key, root.depth, root.slot = -terms.limit, terms.limit, scramble(key), 0, 0
    slope, curvature = 0, 0
    for cell in range(0, sums.shape[1], 2):
        slope, curvature = slope + sums[0, cell], curvature + sums[0, cell + 1]
    at = signed(0)
    _accumulate(rules.sizes, sums, growth.pool[0], growth.pool[1])  # the second slot is free
    sums[0, 0] = sums[0, 1] = 0  # padding, if every feature is constant
    _start_node(growth, rules, terms, at, slope, curvature)
    find_split(growth.nodes[at], root, growth.pool[0], rules, terms)
    branch(growth, rules, terms, at)


@lean
def _accumulate(sizes: np.ndarray, sums: np.ndarray, out: np.ndarray, parent: np.ndarray) -> None:
    for column in range(len(sizes)):
        move_cells(sums, out, parent, column * sums.shape[1], sizes[column])


@lean
def take_waiting(growth: Growth) -> int:
    """The next node to divide. Its larger child inherits its slot, and the smaller gets a free one."""
    counts = growth.counts
    counts[WAITING] -= 1
    counts[FREE] -= 1
    parent = growth.waiting[counts[WAITING]]
    node = growth.nodes[parent]
    growth.sprouts[node.left + node.smaller].slot = growth.free[counts[FREE]]
    growth.sprouts[node.left + 1 - node.smaller].slot = growth.sprouts[parent].slot
    return parent


@lean
def examine(growth: Growth, rules: Rules, terms: Terms, parent: int, sums: np.ndarray) -> None:
    """Find the splits of both children, from the histogram of the smaller."""
    node, pool = growth.nodes[parent], growth.pool
    left = signed(node.left)
    smaller = pool[growth.sprouts[left + node.smaller].slot]
    _accumulate(rules.sizes, sums, smaller, pool[growth.sprouts[parent].slot])
    for child in range(left, left + 2):
        sprout = growth.sprouts[child]
        find_split(growth.nodes[child], sprout, pool[sprout.slot], rules, terms)


@lean_kernel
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
