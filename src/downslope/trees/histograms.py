"""The work on rows: sorting them into nodes, summing them by bin, and adding a tree to their scores.

A row's gradient is a pair of integers: its slope, and its curvature above its count. Integers add up
the same in any order, so threads and machines change no bit. Indices are unsigned, which spares Numba
its test for negative ones.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from downslope.runtime.compiling import kernel
from downslope.runtime.intrinsics import prefetch
from downslope.trees.binning import WORD
from downslope.trees.nodes import goes_right, lean, signed

U = np.uint64
AHEAD = 12  # rows between asking for a row's memory and using it
TOGETHER = 64  # rows that walk a tree in step, so that their loads overlap


class Binned(NamedTuple):
    """Rows ready for growing trees. Those that train come first, then those that are held out."""

    by_row: np.ndarray  # (rows, padded columns) of bins, for histograms
    bins: np.ndarray  # the same, flat, for sorting rows into nodes: a transposed copy, or `by_row` itself
    column_step: int
    row_step: int
    scores: np.ndarray  # (outputs, rows)
    pairs: np.ndarray  # (outputs, 2 * training rows); both are 0 for a row that sits this tree out
    order: np.ndarray  # row positions: each node's are a run, and idle rows follow the root's
    spare: np.ndarray  # at least TOGETHER long
    spans: np.ndarray  # (nodes, 2): where each node's run starts and stops


@intrinsic
def _add_pair(_typing: Any, cells: Any, index: Any, slope: Any, curvature: Any) -> Any:
    """Add to both halves of a flat cell in one vector operation."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.IntType(64), 2)
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, vector.as_pointer()), [arguments[1]])
        pair = ir.Constant(vector, None)
        for lane in range(2):
            pair = builder.insert_element(pair, arguments[2 + lane], ir.IntType(32)(lane))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return numba.void(cells, numba.uint64, numba.int64, numba.int64), emit


@intrinsic
def _word(_typing: Any, bins: Any, index: Any) -> Any:
    """The four bins from a flat index on, in one load. Numba runs on little-endian machines only."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(32).as_pointer())
        return builder.zext(builder.load(address, align=1), ir.IntType(64))

    return numba.uint64(bins, numba.uint64), emit


@lean
def fill_histogram(rows: Binned, output: int, node: int, cells: np.ndarray) -> None:
    """Add a node's rows to `cells`, of shape (padded columns, 2 * stride)."""
    bins, pairs, order = rows.by_row, rows.pairs[output], rows.order
    width, stride = bins.shape[1], U(cells.shape[1] // 2)
    start, stop = rows.spans[node, 0], rows.spans[node, 1]
    for k in range(start, stop):
        upcoming = np.intp(order[U(min(k + AHEAD, stop - 1))])
        prefetch(bins, upcoming * width)
        prefetch(bins, upcoming * width + width - 1)
        prefetch(pairs, 2 * upcoming)
        i = U(order[U(k)])
        slope, curvature = pairs[i + i], pairs[i + i + U(1)]
        at, end, cell = i * U(width), (i + U(1)) * U(width), U(0)
        while at < end:
            word = _word(bins, at)
            for lane in range(WORD):
                _add_pair(cells, cell + ((word >> U(8 * lane)) & U(255)), slope, curvature)
                cell += stride
            at += U(WORD)


@lean
def gather_root(rows: Binned, output: int) -> None:
    """Give the root the rows that take part in this tree, and put the idle ones after them."""
    pairs, order, spare = rows.pairs[output], rows.order, rows.spare
    active, idle = U(0), U(0)
    for i in range(len(pairs) // 2):
        takes_part = U(pairs[U(2 * i + 1)] != 0)
        order[active] = spare[idle] = i
        active += takes_part
        idle += U(1) - takes_part
    for k in range(idle):
        order[active + U(k)] = spare[k]
    rows.spans[0, 0], rows.spans[0, 1] = 0, active


@lean
def divide(rows: Binned, nodes: np.ndarray, parent: int) -> None:
    """Sort a node's rows into its children, keeping their order, with no branch to mispredict."""
    node, order, spare, spans = nodes[parent], rows.order, rows.spare, rows.spans
    bins, cut, missing_right = rows.bins[node.column * rows.column_step :], node.cut, node.missing_right
    start, stop = spans[parent, 0], spans[parent, 1]
    left, right = U(start), U(0)
    for k in range(start, stop):
        if rows.row_step > 1:
            prefetch(bins, np.intp(order[U(min(k + 4 * AHEAD, stop - 1))]) * rows.row_step)
        i = order[U(k)]
        side = goes_right(bins[U(i) * U(rows.row_step)], cut, missing_right)
        order[left] = spare[right] = i
        left += U(1) - side
        right += side
    for k in range(right):
        order[left + U(k)] = spare[k]
    spans[node.left, 0], spans[node.left, 1] = start, left
    spans[node.left + 1, 0], spans[node.left + 1, 1] = left, stop


@lean
def reach(rows: Binned, nodes: np.ndarray, start: int, count: int) -> None:
    """Walk a run of `order` down from the root, and leave each row's leaf in `spare`."""
    bins, order, reached = rows.bins, rows.order, rows.spare
    for k in range(count):
        reached[k] = 0
    deeper = len(nodes) > 1
    while deeper:
        deeper = False
        for k in range(count):
            node = nodes[reached[k]]
            at = node.column * U(rows.column_step) + order[U(start + k)] * U(rows.row_step)
            side = goes_right(bins[at], node.cut, node.missing_right)
            reached[k] = node.left + side
            deeper |= node.divided != 0  # the children of any other node are leaves


@lean
def walk(rows: Binned, nodes: np.ndarray, output: int, first: int) -> None:
    """Add a tree to the scores of `order[first:]`."""
    for start in range(first, len(rows.order), TOGETHER):
        count = min(TOGETHER, len(rows.order) - start)
        reach(rows, nodes, start, count)
        for k in range(count):
            rows.scores[output, rows.order[U(start + k)]] += nodes[rows.spare[k]].value


@lean
def add_grown_tree(rows: Binned, nodes: np.ndarray, output: int) -> None:
    """Add the tree that these rows have just been sorted by. Its last splits move no rows."""
    order, scores = rows.order, rows.scores[output]
    for parent in range(-1, len(nodes)):
        if parent >= 0 and not nodes[parent].divided:
            continue
        first = 0 if parent < 0 else signed(nodes[parent].left)
        for child in range(first, first + 1 + (parent >= 0)):
            node = nodes[child]
            if not node.divided:
                bins, left = rows.bins[node.column * rows.column_step :], U(node.left)
                cut, missing_right = node.cut, node.missing_right
                stop = rows.spans[child, 1]
                for k in range(rows.spans[child, 0], stop):
                    prefetch(bins, np.intp(order[U(min(k + 4 * AHEAD, stop - 1))]) * rows.row_step)
                    i = order[U(k)]
                    scores[i] += nodes[
                        left + goes_right(bins[U(i) * U(rows.row_step)], cut, missing_right)
                    ].value
    walk(rows, nodes, output, rows.spans[0, 1])


@kernel
def add_tree(rows: Binned, nodes: np.ndarray, output: int, grown_here: bool) -> None:
    if grown_here:
        add_grown_tree(rows, nodes, output)
    else:
        walk(rows, nodes, output, signed(0))


@kernel
def sum_nodes(
    rows: Binned, output: int, nodes: np.ndarray, parents: np.ndarray, restart: bool, histograms: np.ndarray
) -> None:
    """Divide `parents`, and sum the smaller child of the last few. With no parents, sum the root."""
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
            flat = cells.reshape(-1)
            for cell in range(len(flat)):
                flat[cell] = 0
            fill_histogram(rows, output, smaller, cells)
