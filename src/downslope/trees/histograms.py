"""The work on rows: sorting them into nodes, summing them by bin, and adding a tree to their scores.

A row's gradient is a pair of integers: its slope, and its curvature above its count. Integers add up
the same in any order, so threads and machines change no bit. Indices are unsigned, which spares Numba
its test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from downslope.runtime.compiling import kernel, lean, lean_kernel
from downslope.runtime.intrinsics import prefetch
from downslope.trees.listing import Listing
from downslope.trees.nodes import goes_right, signed
from downslope.trees.vectors import SWEEP, WORD, add_pair, add_word, route

U = np.uint64
AHEAD = 16  # rows between asking for a row's memory and using it
RUN = 2048  # rows that stay in the cache while they are visited several times
LABELS = 256  # the most leaves that a byte tells apart


class Binned(NamedTuple):
    """Rows ready for growing trees. Those that train come first, then those that are held out."""

    by_row: np.ndarray  # (rows, padded columns) of bins, for histograms
    by_column: np.ndarray  # (columns, rows padded to whole sweeps), for routing
    scores: np.ndarray  # (outputs, rows)
    pairs: np.ndarray  # (outputs, 2 * training rows); both are 0 for a row that sits this tree out
    order: np.ndarray  # the positions of the rows that take part: each node's are a run
    spare: np.ndarray
    spans: np.ndarray  # (nodes, 2): where each node's run starts and stops
    listing: Listing

    @property
    def training(self) -> int:
        return int(self.pairs.shape[1]) // 2


@lean
def fill_histogram(rows: Binned, output: int, node: int, cells: np.ndarray) -> None:
    """Sum a node's rows into empty `cells`, two words of columns at a time, which fit the nearest cache."""
    bins, pairs, order = rows.by_row, rows.pairs[output], rows.order
    width, end = bins.shape[1], rows.spans[node, 1]
    for start in range(rows.spans[node, 0], end, RUN):
        for group in range(len(rows.listing.unlisted)):
            column = rows.listing.unlisted[group]
            for k in range(start, min(start + RUN, end)):
                upcoming = signed(order[U(k + AHEAD)])
                prefetch(bins, upcoming * width + column + WORD)
                prefetch(pairs, 2 * upcoming)
                i = U(order[U(k)])
                slope, curvature, at = pairs[i + i], pairs[i + i + U(1)], signed(i) * width + column
                add_word(cells, column, bins, at, slope, curvature)
                if column + WORD < width:
                    add_word(cells, column + WORD, bins, at + WORD, slope, curvature)
    if len(rows.listing.columns):
        _add_listed(rows.listing, pairs, order[rows.spans[node, 0] : end], cells)


@lean
def _add_listed(listing: Listing, pairs: np.ndarray, members: np.ndarray, cells: np.ndarray) -> None:
    slopes, curvatures = 0, 0
    for k in range(len(members)):
        i = U(members[k])
        slope, curvature = pairs[i + i], pairs[i + i + U(1)]
        slopes, curvatures = slopes + slope, curvatures + curvature
        for entry in range(listing.starts[i], listing.starts[i + U(1)]):
            add_pair(cells, listing.cells[U(entry)], slope, curvature)
    for k in range(len(listing.columns)):
        column, slope, curvature = U(listing.columns[k]), slopes, curvatures
        for cell in range(listing.sizes[k]):
            slope, curvature = slope - cells[column, U(2 * cell)], curvature - cells[column, U(2 * cell + 1)]
        add_pair(cells, listing.columns[k] * (cells.shape[1] // 2) + listing.usual[k], slope, curvature)


@lean
def gather_root(rows: Binned, output: int) -> None:
    """Give the root the rows that take part in this tree."""
    pairs, order, active = rows.pairs[output], rows.order, U(0)
    for i in range(len(pairs) // 2):
        order[active] = i
        active += U(pairs[U(2 * i + 1)] != 0)
    rows.spans[0, 0], rows.spans[0, 1] = 0, active


@lean
def divide(rows: Binned, nodes: np.ndarray, parent: int) -> None:
    """Sort a node's rows into its children, keeping their order, with no branch to mispredict."""
    node, order, spare, spans = nodes[parent], rows.order, rows.spare, rows.spans
    bins, cut, missing_right = rows.by_column[node.column], node.cut, node.missing_right
    start, stop = spans[parent, 0], spans[parent, 1]
    left, right = U(start), U(0)
    for k in range(start, stop):
        i = order[U(k)]
        side = goes_right(bins[i], cut, missing_right)
        order[left] = spare[right] = i
        left += U(1) - side
        right += side
    for k in range(right):
        order[left + U(k)] = spare[k]
    spans[node.left, 0], spans[node.left, 1] = start, left
    spans[node.left + 1, 0], spans[node.left + 1, 1] = left, stop


@lean
def reach(rows: Binned, nodes: np.ndarray, start: int, leaves: np.ndarray, room: np.ndarray) -> None:
    """Find the leaves of a run of rows. `room` has shape (2, RUN), in bytes.

    Testing every row at every split, a vector at a time, is faster than walking each row down.
    A left child keeps its parent's label, and the right child 2n has the label n.
    """
    labels, label_of, steps = room[0], room[1], (len(leaves) + SWEEP - 1) // SWEEP
    swept, ends = min(len(nodes), 2 * LABELS - 1), rows.spare
    for k in range(steps * SWEEP):
        labels[k] = 0
    label_of[0], deeper = 0, False
    for at in range(swept):
        node, label = nodes[at], label_of[at]
        left = signed(node.left)
        if at < left < swept:
            label_of[left], label_of[left + 1] = label, (left + 1) // 2
            first = signed(node.column) * rows.by_column.shape[1] + start
            route(
                labels, rows.by_column, first, steps, label, label_of[left + 1], node.cut, node.missing_right
            )
        else:
            ends[label], deeper = at, deeper | (left != at)
    for k in range(len(leaves)):
        leaves[k] = ends[labels[k]]
    # The rows whose way goes past the labels walk the rest of it, in step, so that their loads overlap.
    count = U(0)
    for k in range(len(leaves) if deeper else 0):
        ends[count] = k
        count += U(nodes[leaves[k]].left != leaves[k])
    while count:
        walking, count = count, U(0)
        for place in range(walking):
            k = ends[place]
            node = nodes[leaves[k]]
            child = node.left + goes_right(
                rows.by_row[U(start + k), node.column], node.cut, node.missing_right
            )
            leaves[k], ends[count] = child, k
            count += U(nodes[child].left != child)


@kernel
def add_tree(rows: Binned, nodes: np.ndarray, output: int) -> None:
    leaves, room, scores = np.empty(RUN, np.uint32), np.empty((2, RUN), np.uint8), rows.scores[output]
    for start in range(0, len(scores), RUN):
        count = min(RUN, len(scores) - start)
        reach(rows, nodes, start, leaves[:count], room)
        for k in range(count):
            scores[U(start + k)] += nodes[leaves[k]].value


@lean_kernel
def sum_nodes(
    rows: Binned, output: int, nodes: np.ndarray, parents: np.ndarray, restart: bool, histograms: np.ndarray
) -> None:
    """Divide `parents`, and add up the smaller child of the last few. With no parents, add up the root."""
    if restart:
        gather_root(rows, output)
    unsummed = len(parents) - len(histograms)
    for k in range(min(unsummed, 0), len(parents)):
        smaller = 0
        if k >= 0:
            divide(rows, nodes, parents[k])
            smaller = signed(nodes[parents[k]].left + nodes[parents[k]].smaller)
        if k >= unsummed:
            cells = histograms[k - unsummed]
            for column in range(cells.shape[0]):
                for cell in range(cells.shape[1]):
                    cells[column, cell] = 0
            fill_histogram(rows, output, smaller, cells)
