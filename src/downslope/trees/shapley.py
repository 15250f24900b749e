"""TreeSHAP: each input column's Shapley value, where leaving a column out follows the training rows.

A leaf's Shapley weights are an integral over t in [0, 1] of a product with one factor for each column
on its path: `(1 - t) * share + t * followed`, where `share` is the part of the training rows that those
splits let through, and `followed` is 1 if this row passes them. It is a polynomial, so Gauss-Legendre
points give it exactly, in one pass down the tree and one pass up (Yu et al., "Linear TreeShap", 2022).
"""

import numpy as np

from downslope.parts.rows import Rows
from downslope.runtime.compiling import jitable, kernel
from downslope.trees.features import fill_features
from downslope.trees.forest import Forest, Trees

WORK_CELLS = 1 << 16
MOST_ROWS = 128
EDGE = np.dtype([("share", "f8"), ("parent", "i8"), ("player", "i8"), ("earlier", "i8")], align=True)


def contributions(forest: Forest, rows: Rows) -> np.ndarray:
    """A cross of two columns plays as one, and they share its value equally."""
    features, trees, inputs = forest.features, forest.trees, forest.layout.inputs
    pairs, players = np.unique(np.sort(features.owners(forest.layout)), axis=0, return_inverse=True)
    points, weights = np.polynomial.legendre.leggauss(max(1, (forest.depth + 1) // 2))
    largest = int(trees.sizes.max(initial=1))
    length = min(max(WORK_CELLS // (largest * len(points)), 8), MOST_ROWS)
    result = np.zeros((rows.size, len(forest.baseline), inputs + 1))
    for start in range(0, rows.size, length):
        picks = np.arange(start, min(start + length, rows.size))
        table = np.empty((features.width, len(picks)))
        _fill(features, rows, picks, np.zeros(len(picks), np.uint8), table)
        credit = np.zeros((len(pairs) + 1, len(forest.baseline), len(picks)))
        work = np.empty((largest, len(points) + 1, len(picks)))
        _credit(trees, players.ravel(), table, (points + 1) / 2, weights / 2, work, credit)
        by_input = np.zeros((inputs + 1, *credit.shape[1:]))
        for side in pairs.T:
            np.add.at(by_input, side, credit[:-1] / 2)
        by_input[-1] = credit[-1] + forest.baseline[:, None]
        result[picks] = by_input.T
    return result


_fill = kernel(fill_features)


@kernel
def _credit(
    trees: Trees,
    players: np.ndarray,
    table: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    work: np.ndarray,
    credit: np.ndarray,
) -> None:
    """`work[node]` holds the product at each point, and last `followed`, for each row."""
    edges, root = np.empty(len(work), EDGE), 0
    for tree in range(len(trees.sizes)):
        size, output = trees.sizes[tree], trees.outputs[tree]
        _descend(trees, root, size, players, table, points, edges, work)
        mean = 0.0
        for node in range(size - 1, -1, -1):
            left = trees.left[root + node]
            for point in range(len(points)):
                for i in range(work.shape[2]):
                    if left:
                        work[node, point, i] = work[left, point, i] + work[left + 1, point, i]
                    else:
                        work[node, point, i] *= trees.value[root + node]
            if not left:
                mean += trees.value[root + node] * _reach(edges, trees, root, node)
            if node:
                _credit_edge(edges, node, points, weights, work, credit[edges[node].player, output])
        for i in range(work.shape[2]):
            credit[-1, output, i] += mean
        root += size


@jitable
def _step_share(trees: Trees, root: int, parent: int, node: int) -> float:
    left = root + trees.left[root + parent]
    return trees.cover[root + node] / (np.float64(trees.cover[left]) + trees.cover[left + 1])


@jitable
def _reach(edges: np.ndarray, trees: Trees, root: int, node: int) -> float:
    reach = 1.0
    while node:
        reach *= _step_share(trees, root, edges[node].parent, node)
        node = edges[node].parent
    return reach


@jitable
def _descend(
    trees: Trees,
    root: int,
    size: int,
    players: np.ndarray,
    table: np.ndarray,
    points: np.ndarray,
    edges: np.ndarray,
    work: np.ndarray,
) -> None:
    """An edge replaces the factor of the `earlier` edge with its player. The root's factor is 1."""
    last, count = len(points), work.shape[2]
    edges[0].share = 1.0
    for point in range(last + 1):
        for i in range(count):
            work[0, point, i] = 1.0
    for parent in range(size):
        at = root + parent
        if not trees.left[at]:
            continue
        values, player, earlier = table[trees.feature[at]], players[trees.feature[at]], parent
        while earlier and edges[earlier].player != player:
            earlier = edges[earlier].parent
        for side in range(2):
            node = trees.left[at] + side
            edge, before = edges[node], edges[earlier].share
            edge.parent, edge.player, edge.earlier = parent, player, earlier
            edge.share = before * _step_share(trees, root, parent, node)
            for i in range(count):
                right = (values[i] > trees.threshold[at]) | (
                    (values[i] != values[i]) & trees.missing_right[at]
                )
                work[node, last, i] = work[earlier, last, i] * (right == side)
            for point in range(last):
                t = points[point]
                rest, rest_before = (1 - t) * edge.share, (1 - t) * before
                stays, leaves, gone = (
                    (rest + t) / (rest_before + t),
                    rest / (rest_before + t),
                    rest / rest_before,
                )
                for i in range(count):
                    factor = stays if work[node, last, i] else leaves if work[earlier, last, i] else gone
                    work[node, point, i] = work[parent, point, i] * factor


@jitable
def _credit_edge(
    edges: np.ndarray,
    node: int,
    points: np.ndarray,
    weights: np.ndarray,
    work: np.ndarray,
    credit: np.ndarray,
) -> None:
    """For the leaves below, credit this edge's player, and take back what the earlier edge will give."""
    earlier, last = edges[node].earlier, len(points)
    share, before = edges[node].share, edges[earlier].share
    for point in range(last):
        t, weight = points[point], weights[point]
        given = (1 - before) / ((1 - t) * before + t)
        stays, leaves = (
            weight * ((1 - share) / ((1 - t) * share + t) - given),
            weight * (-1 / (1 - t) - given),
        )
        for i in range(work.shape[2]):
            factor = stays if work[node, last, i] else leaves if work[earlier, last, i] else 0.0
            credit[i] += factor * work[node, point, i]
