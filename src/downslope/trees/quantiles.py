"""Leaves for the quantile losses, whose slopes say which way to go but not how far.

Each leaf counts its misses in bins an octave wide, which merge like any histogram. A leaf's step is then
only near its quantile, but its sign is exact, so boosting ends at the same place.
"""

import math

import numpy as np

from downslope.runtime.compiling import kernel
from downslope.trees.histograms import RUN, Binned, reach

U = np.uint64
OCTAVES = 40  # on each side of the bin for a miss of exactly zero
BELOW_SPREAD = 20  # of those octaves
MISS_BINS = 2 * OCTAVES + 1


@kernel
def count_misses(
    rows: Binned, targets: np.ndarray, nodes: np.ndarray, spread: float, count_bits: int
) -> np.ndarray:
    """The weight in each leaf and bin. A row's curvature is its weight here."""
    counts, pairs = np.zeros((len(nodes), MISS_BINS), np.int64), rows.pairs[0]
    leaves, room = np.empty(RUN, np.uint32), np.empty((2, RUN), np.uint8)
    for start in range(0, len(pairs) // 2, RUN):
        count = min(RUN, len(pairs) // 2 - start)
        reach(rows, nodes, start, leaves[:count], room)
        for k in range(count):
            i = U(start + k)
            miss = targets[i] - rows.scores[0, i]
            twos = (np.float64(abs(miss) / spread).view(np.int64) >> 52) - 1023
            octave = min(max(twos + BELOW_SPREAD + 1, 1), OCTAVES)
            counts[leaves[k], OCTAVES + octave * ((miss > 0) - (miss < 0))] += (
                pairs[i + i + U(1)] >> count_bits
            )
    return counts


@kernel
def set_quantiles(
    nodes: np.ndarray, counts: np.ndarray, level: float, step: float, directions: np.ndarray
) -> None:
    """Set each value to a quantile of its misses, in spreads, times `step`; within monotone bounds."""
    for at in range(len(nodes) - 1, -1, -1):
        node, total = nodes[at], 0
        for bin_ in range(MISS_BINS):
            if node.left != at:
                counts[at, bin_] = counts[node.left, bin_] + counts[node.left + 1, bin_]
            total += counts[at, bin_]
        wanted, bin_ = level * total * (1 - 1e-12), 0
        while wanted > counts[at, bin_] and bin_ < MISS_BINS - 1:
            wanted, bin_ = wanted - counts[at, bin_], bin_ + 1
        through, octave = wanted / max(counts[at, bin_], 1), bin_ - OCTAVES
        within = 1 + through if octave > 0 else through - 2
        node.value = (
            step * within * math.pow(2.0, abs(octave) - 1 - BELOW_SPREAD) if octave and total else 0.0
        )
    bounds = np.empty((len(nodes), 2))
    bounds[0, 0], bounds[0, 1] = -np.inf, np.inf
    for at in range(len(nodes)):
        node, low, high = nodes[at], bounds[at, 0], bounds[at, 1]
        node.value, left, middle = min(max(node.value, low), high), np.int64(node.left), 0.0
        if left != at:
            for child in range(left, left + 2):
                bounds[child, 0], bounds[child, 1] = low, high
                middle += min(max(nodes[child].value, low), high) / 2
            direction = directions[node.column]
            if direction != 0:
                bounds[left + int(direction < 0), 1] = bounds[left + int(direction > 0), 0] = middle
