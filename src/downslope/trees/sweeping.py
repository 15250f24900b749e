"""Scores for many rows at once: every split of a tree is tried on 128 rows, a byte each, in a few steps.

That is far more tests than a walk from root to leaf makes, and still takes a fraction of its time. A row
holds the number, from the left, of the first leaf that it can still reach. It is at a split if that is the
split's first leaf, and going right skips the leaves on the left. The sums have the same bits as a walk's.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from downslope.parts.rows import Rows
from downslope.runtime.compiling import kernel, lean
from downslope.runtime.lanes import BYTES, COUNTED, count_below, raised_where, store_bytes, zero_bytes
from downslope.trees.features import Features, fill_features
from downslope.trees.settings import DEEPEST

if TYPE_CHECKING:
    from downslope.trees.forest import Trees

U = np.uint64
MOST_LEAVES = 256  # that a byte can number
MOST_MEAN_NODES = 800
MOST_CUTS = 255  # of one scale. A feature with more thresholds has several.
FIRST_MARKS = 12  # the thresholds that a search for a rank tries first
FAN = COUNTED + 1  # ways that each later step can go
LOWEST, HIGHEST = -128, 127  # ranks are signed, as the processor's comparison of bytes is
SPLIT = np.dtype([("place", "u4"), ("cut", "i1"), ("first", "u1"), ("skipped", "u1")], align=True)


class Sweep(NamedTuple):
    """A scale turns a feature into a rank among its thresholds, once with gaps lowest and once highest."""

    scales: np.ndarray  # for each: its feature, and its first and last step
    steps: np.ndarray  # where each step of a search starts in `marks`
    marks: np.ndarray  # a step's thresholds, for each way that the steps before can have gone
    routes: np.ndarray  # for each tree: its first and last split, its first leaf and its output
    splits: np.ndarray
    values: np.ndarray  # of the leaves, from the left

    @classmethod
    def of(cls, trees: "Trees") -> "Sweep | None":
        """None if there is no split, or if the trees are so large that walking them is quicker."""
        if not trees.left.any() or trees.sizes.mean() > MOST_MEAN_NODES:
            return None
        trees = _cut_up(trees)
        roots, is_split = np.cumsum(trees.sizes) - trees.sizes, trees.left > 0
        left = trees.left + np.repeat(roots, trees.sizes)
        first, leaves = _leaf_runs(roots, left, is_split)
        splits = np.empty(np.count_nonzero(is_split), SPLIT)
        scale_of, cuts, scales = _scales(trees.feature[is_split], trees.threshold[is_split])
        splits["place"], splits["cut"] = (2 * scale_of + trees.missing_right[is_split]) * BYTES, cuts + LOWEST
        splits["first"], splits["skipped"] = first[is_split], leaves[left[is_split]]
        first_leaves, split_ends = np.cumsum(leaves[roots]) - leaves[roots], np.cumsum(leaves[roots] - 1)
        values = np.empty(len(left) - len(splits))
        values[(first + np.repeat(first_leaves, trees.sizes))[~is_split]] = trees.value[~is_split]
        searches = [_search_steps(thresholds) for _, thresholds in scales]
        ends = np.cumsum([0, *map(len, searches)])
        marks = [step for search in searches for step in search]
        return cls(
            np.column_stack([[feature for feature, _ in scales], ends[:-1], ends[1:]]),
            np.cumsum([0, *map(len, marks)]),
            np.concatenate(marks),
            np.column_stack([split_ends - leaves[roots] + 1, split_ends, first_leaves, trees.outputs]),
            splits,
            values,
        )


def _cut_up(trees: "Trees") -> "Trees":
    """A tree with too many leaves becomes several, each with a run of them and zero for all the others."""
    if trees.sizes.max() < 2 * MOST_LEAVES:
        return trees
    pieces = []  # each is its tree's number, its nodes, their left children and their values
    for tree, (stop, size) in enumerate(zip(np.cumsum(trees.sizes), trees.sizes, strict=True)):
        nodes = np.arange(stop - size, stop)
        left, values = trees.left[nodes], trees.value[nodes]
        if size < 2 * MOST_LEAVES:
            pieces.append(([tree], nodes, left, values))
            continue
        first, leaves = _leaf_runs(np.zeros(1, np.intp), left, left > 0)
        run = MOST_LEAVES - 2 * DEEPEST  # each level may add a leaf of zero on either side
        for start in range(0, leaves[0], run):
            reaches = (first < start + run) & (first + leaves > start)
            splits, kept = reaches & (left > 0), reaches.copy()
            kept[left[splits]] = kept[left[splits] + 1] = True
            children = (np.cumsum(kept) - 1)[left] * splits
            pieces.append(([tree], nodes[kept], children[kept], (values * reaches)[kept]))
    owners, nodes, left, values = map(np.concatenate, zip(*pieces, strict=True))
    return trees._replace(
        sizes=np.array([len(piece[1]) for piece in pieces]),
        outputs=trees.outputs[owners],
        left=left,
        feature=trees.feature[nodes],
        threshold=trees.threshold[nodes],
        missing_right=trees.missing_right[nodes],
        value=values,
    )


def _leaf_runs(roots: np.ndarray, left: np.ndarray, is_split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each node, the number of the first leaf below it, and how many there are."""
    levels, nodes = [], roots
    while len(nodes := nodes[is_split[nodes]]):
        levels.append(nodes)
        nodes = np.concatenate([left[nodes], left[nodes] + 1])
    first, leaves = np.zeros(len(left), np.int64), np.ones(len(left), np.int64)
    for nodes in reversed(levels):
        leaves[nodes] = leaves[left[nodes]] + leaves[left[nodes] + 1]
    for nodes in levels:
        first[left[nodes]], first[left[nodes] + 1] = first[nodes], first[nodes] + leaves[left[nodes]]
    return first, leaves


def _scales(
    features: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[tuple[int, np.ndarray]]]:
    """Each split's scale and its threshold's place on it, and each scale's feature and thresholds."""
    scale_of, cuts = np.empty((2, len(features)), np.int64)
    scales: list[tuple[int, np.ndarray]] = []
    order = np.argsort(features)
    for own in np.split(order, np.flatnonzero(np.diff(features[order])) + 1):
        distinct, places = np.unique(thresholds[own], return_inverse=True)
        scale_of[own], cuts[own] = len(scales) + places // MOST_CUTS, places % MOST_CUTS
        starts = range(0, len(distinct), MOST_CUTS)
        scales += [(int(features[own[0]]), distinct[start : start + MOST_CUTS]) for start in starts]
    return scale_of, cuts, scales


def _search_steps(thresholds: np.ndarray) -> list[np.ndarray]:
    """Each step after the first adds one digit to a rank, in base FAN."""
    steps = []
    while len(thresholds) > FIRST_MARKS:
        groups = np.full((len(thresholds) // FAN + 1, FAN), np.inf)
        groups.reshape(-1)[: len(thresholds)] = thresholds
        steps.append(groups[:, :-1].ravel())
        thresholds = groups[:-1, -1]
    return [np.append(thresholds, [np.inf] * (FIRST_MARKS - len(thresholds))), *steps[::-1]]


@lean
def _rank(sweep: Sweep, table: np.ndarray, count: int, found: np.ndarray, ranks: np.ndarray) -> None:
    for scale in range(len(sweep.scales)):
        cells, first, gaps = table[sweep.scales[scale, 0]], sweep.scales[scale, 1], 0
        top = sweep.marks[sweep.steps[first] :]
        for k in range(count):  # all rows meet the same marks first, so this loop vectorises over rows
            below = 0
            for j in range(FIRST_MARKS):
                below += top[j] < cells[k]
            found[k] = below
            gaps += cells[k] != cells[k]
        last, low, high = sweep.scales[scale, 2] - 1, ranks[2 * scale], ranks[2 * scale + 1]
        for step in range(first + 1, last):
            start = sweep.steps[step]
            for k in range(count):
                found[k] = _narrowed(found[k], sweep.marks, start, cells[k])
        start = sweep.steps[last]
        if first == last:
            for k in range(count):
                low[k] = high[k] = found[k] + LOWEST
        else:
            for k in range(count):
                low[k] = high[k] = _narrowed(found[k], sweep.marks, start, cells[k]) + LOWEST
        for k in range(count if gaps else 0):  # a gap is below no mark
            high[k] = low[k] if cells[k] == cells[k] else HIGHEST


@lean
def _narrowed(rank: int, marks: np.ndarray, start: int, cell: float) -> int:
    return rank * FAN + count_below(marks, start + rank * COUNTED, cell)


@lean
def _add_trees(sweep: Sweep, ranks: np.ndarray, count: int, reached: np.ndarray, sums: np.ndarray) -> None:
    for tree in range(len(sweep.routes)):
        leaves = zero_bytes()
        for position in range(sweep.routes[tree, 0], sweep.routes[tree, 1]):
            split = sweep.splits[U(position)]
            leaves = raised_where(leaves, split.first, ranks, split.place, split.cut, split.skipped)
        store_bytes(reached, leaves)
        values, own = sweep.values[sweep.routes[tree, 2] :], sums[sweep.routes[tree, 3]]
        for k in range(count):
            own[k] += values[reached[k]]


@kernel
def swept_scores(features: Features, rows: Rows, sweep: Sweep, baseline: np.ndarray) -> np.ndarray:
    total, outputs = len(rows.numbers), len(baseline)
    width = features.numbers + features.sparse + len(features.lookups) + len(features.crosses)
    scores, sums, table = np.empty((total, outputs)), np.empty((outputs, BYTES)), np.empty((width, BYTES))
    picks, found = np.empty(BYTES, np.int64), np.empty(BYTES, np.int64)
    copies, reached = np.empty(BYTES, np.uint8), np.empty(BYTES, np.uint8)
    ranks = np.empty((2 * len(sweep.scales), BYTES), np.int8)
    for start in range(0, total, BYTES):
        count = min(BYTES, total - start)
        for k in range(count):
            picks[k], copies[k] = start + k, 0
            for output in range(outputs):
                sums[output, k] = baseline[output]
        fill_features(features, rows, picks[:count], copies, table)
        _rank(sweep, table, count, found, ranks)
        _add_trees(sweep, ranks, count, reached, sums)
        for k in range(count):
            for j in range(outputs):
                scores[U(start + k), j] = sums[j, k]
    return scores
