"""The one loop that every optimizer runs: score a row, take the loss's slope, let a method learn from it."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from downslope.data.blocks import Block
from downslope.linear.epochs.batched import Batched
from downslope.linear.epochs.normalised import Normalised
from downslope.linear.epochs.rowwise import Rowwise
from downslope.linear.epochs.walk import Index, Walk, score_of
from downslope.parts.losses import Loss, Softmax, slope, value
from downslope.parts.rows import Rows
from downslope.parts.schedules import Schedule
from downslope.runtime.compiling import OPTIONS, generic, inlined, lean_kernel
from downslope.runtime.intrinsics import exp, log, prefetch

Method = Rowwise | Batched | Normalised
CACHE_LINE = 64
BYTES_AHEAD = 4096  # between a prefetch and its use
MOST_BYTES = 4096  # to prefetch at once; more would crowd the coefficients out of the cache


class Tally(NamedTuple):
    """Sums over rows, each scored just before the model learned from it."""

    loss: float = 0.0  # weighted
    weight: float = 0.0
    plain_loss: float = 0.0
    rows: float = 0.0
    scores: float = 0.0  # not finite if any number in a row was not


@generic
def prepare(method: Method, walk: Walk, rows: Rows, i: int) -> None:
    """Bring the coefficients that a row touches up to date."""
    return method.prepare(walk, rows, i)


@generic
def learn(
    method: Method, walk: Walk, schedule: Schedule, rows: Rows, i: int, weight: float, cost: float
) -> None:
    """Learn from a row whose loss is `cost`, with slopes in `walk.slopes`."""
    return method.learn(walk, schedule, rows, i, weight, cost)


@generic
def settle(method: Method, walk: Walk, schedule: Schedule) -> None:
    """Finish whatever was put off, so that `walk.result()` is true."""
    return method.settle(walk, schedule)


@lean_kernel
def visit(
    loss: Loss, method: Method, walk: Walk, schedule: Schedule, block: Block, order: np.ndarray, last: bool
) -> tuple[float, float, float, float, float]:
    """Learn from the rows at the positions in `order`, and settle if they are the `last` for now.

    Returns the fields of a `Tally`. Numba crashes if Ctrl-C is pending as it builds a named tuple.
    """
    rows, weighted, weights, plain, scores = block.rows, 0.0, 0.0, 0.0, 0.0
    row_bytes = (rows.numbers.size + 2 * rows.values.size) * rows.values.itemsize // max(len(rows.numbers), 1)
    dense, half = rows.numbers.shape[1], rows.numbers.shape[1] // 2
    ahead = min(1 + BYTES_AHEAD // (row_bytes + 1), 12)
    for position in range(len(order)):
        coming = _announce(block, order, position, ahead)
        _fetch(rows.numbers, coming * dense, half)
        i = order[position]
        prepare(method, walk, rows, i)
        scores += _score(walk, block, i)
        cost, weight = _to_slopes(loss, block.targets[i], walk.slopes), block.weights[i]
        _fetch(rows.numbers, coming * dense + half, dense - half)  # in two parts, so memory never idles
        learn(method, walk, schedule, rows, i, weight, cost)
        weighted, weights, plain = weighted + weight * cost, weights + weight, plain + cost
    if last:
        settle(method, walk, schedule)
    return weighted, weights, plain, float(len(order)), scores


@lean_kernel
def summed_loss(loss: Loss, walk: Walk, block: Block) -> float:
    """The weighted loss of a settled walk's coefficients."""
    total = 0.0
    for i in range(len(block.targets)):
        if block.weights[i] != 0:
            _score(walk, block, np.uint32(i))
            total += block.weights[i] * _to_slopes(loss, block.targets[i], walk.slopes)
    return total


@lean_kernel
def constant_loss(loss: Loss, targets: np.ndarray, weights: np.ndarray, score: float) -> float:
    """The summed loss of giving every row the same single score."""
    total = 0.0
    for i in range(len(targets)):
        total += weights[i] * value(loss, targets[i], score)
    return total


def all_finite(values: np.ndarray) -> bool:
    """For float32 or float64. It makes no copy of a contiguous array, and starts in under a microsecond."""
    if values.dtype.char not in "fd" or not values.dtype.isnative:
        return bool(np.isfinite(values).all())
    flat = values.ravel("K")
    flat.setflags(write=False)
    return _is_finite(flat)


@lean_kernel
def _is_finite(values: np.ndarray) -> bool:
    finite = True
    for i in range(len(values)):
        finite &= abs(values[i]) < np.inf
    return finite


@inlined
def _score(walk: Walk, block: Block, i: Index) -> float:
    """Put a row's scores in `walk.slopes`, and return their sum."""
    total = 0.0
    for k in range(len(walk.slopes)):
        walk.slopes[k] = score_of(walk, k, block.rows, i) + (block.offsets[i] if len(block.offsets) else 0.0)
        total += walk.slopes[k]
    return total


@inlined
def _announce(block: Block, order: np.ndarray, position: int, ahead: int) -> Index:
    """Start loading a later row's target, weight and sparse entries, and return its position."""
    rows, i = block.rows, np.intp(order[np.uint64(min(position + ahead, len(order) - 1))])
    prefetch(block.targets, i)
    prefetch(block.weights, i)
    if len(rows.values):
        prefetch(rows.starts, np.intp(order[min(position + 2 * ahead, len(order) - 1)]))
        first, count = np.intp(rows.starts[i]), np.intp(rows.starts[i + 1] - rows.starts[i])
        _fetch(rows.values, first, count)
        _fetch(rows.columns, first, count)
    return i


@inlined
def _fetch(array: np.ndarray, first: Index, count: Index) -> None:
    stop = first + min(count, MOST_BYTES // array.itemsize)
    while first < stop:
        prefetch(array, first)
        first += CACHE_LINE // array.itemsize
    prefetch(array, stop - 1)


def _to_slopes(loss: Loss, target: float, scores: np.ndarray) -> float:
    """Replace one row's scores by the loss's slopes, and return the loss."""
    return (_coupled if isinstance(loss, Softmax) else _separate)(loss, target, scores)


@overload(_to_slopes, strict=False, jit_options={**OPTIONS, "no_cfunc_wrapper": True, "forceinline": True})
def _choose(loss: Any, *others: Any) -> Any:
    return _coupled if loss.instance_class is Softmax else _separate


def _separate(loss: Loss, target: float, scores: np.ndarray) -> float:
    cost, k = 0.0, len(scores)
    while k:  # a `for` would be vectorised, at a price for the usual single score
        k -= 1
        own, score = target if len(scores) == 1 else 1.0 if target == k else 0.0, scores[np.uint64(k)]
        scores[np.uint64(k)] = slope(loss, own, score)
        cost += value(loss, own, score)
    return cost


def _coupled(loss: Loss, target: float, scores: np.ndarray) -> float:
    highest, mass, true_score = scores[0], 0.0, scores[int(target)]
    for k in range(len(scores)):
        highest = max(highest, scores[k])
    for k in range(len(scores)):
        scores[k] = exp(scores[k] - highest)
        mass += scores[k]
    for k in range(len(scores)):
        scores[k] /= mass
    scores[int(target)] -= 1
    return log(mass) + (highest - true_score)
