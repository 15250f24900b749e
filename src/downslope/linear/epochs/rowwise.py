"""Plain stochastic descent, one row at a time: `coef = (1 - rate * l2) * coef - rate * slope * row`.

Sparse columns share one L2 strength. They decay through `SCALE` and are averaged through `PENDING`
(Bottou, 2012), so a row costs only its own entries.
"""

from typing import NamedTuple

import numpy as np

from downslope.linear.epochs.walk import (
    SCALE,
    TRAVEL,
    UPDATES,
    Walk,
    column_of,
    damping,
    entries,
    squared_norm,
    tick,
    truncated,
)
from downslope.parts.rows import Rows
from downslope.parts.schedules import Schedule, rate_at
from downslope.runtime.compiling import inlined
from downslope.runtime.lanes import LANES, load, splat, store

# What limits a step: nothing, `damping`, or a passive-aggressive rule (Crammer et al., 2006).
FREE, DAMPED, PA1, PA2 = range(4)

# Positions in `Rowwise.sums`.
PENDING = 0  # a sparse column's true total is `total + PENDING * coef`
SQUARES = 1  # the dense coefficients' two norms
SIZES = 2
PENALTY = 3  # their penalty, summed over the rows

SMALLEST_SCALE = 1e-6  # below this, the lazy average would lose too many digits
LARGEST_SLOPE = 1e12  # scikit-learn's


class Rowwise(NamedTuple):
    paid: np.ndarray  # see `truncated`
    sums: np.ndarray
    limit: int
    has_l1: bool
    even_l2: bool  # all columns have one strength, which spares a wide row a third of its reads
    sums_penalty: bool  # scikit-learn's stopping rule needs the penalty as it stood at each row

    @classmethod
    def of(cls, walk: Walk, limit: int = FREE, sums_penalty: bool = False) -> "Rowwise":
        dense = walk.coef[:, : walk.dense]
        sums = np.array([0.0, np.square(dense).sum(), np.abs(dense).sum(), 0.0])
        even_l2 = bool((walk.l2[:-1] == walk.l2[0]).all())
        return cls(np.zeros(walk.coef.shape), sums, limit, bool(walk.l1.any()), even_l2, sums_penalty)

    def prepare(self, walk: Walk, rows: Rows, i: int) -> None:
        pass

    def learn(self, walk: Walk, schedule: Schedule, rows: Rows, i: int, weight: float, cost: float) -> None:
        rate = rate_at(schedule, walk.clock[UPDATES] + 1)
        share, length = tick(walk, rate), weight * rate
        if self.limit != FREE:
            length = _limited(self.limit, walk, squared_norm(rows, i), rate, weight, cost)
        walk.clock[SCALE] *= max(0.0, 1 - rate * walk.l2[walk.dense])
        if walk.clock[SCALE] < SMALLEST_SCALE:
            _unscale(self, walk)
        for k in range(len(walk.slopes)):
            push = -length * min(max(walk.slopes[k], -LARGEST_SLOPE), LARGEST_SLOPE)
            walk.coef[k, -1] += push * walk.intercept
            _move_dense(self, walk, k, rows, i, rate, push, share)
            _move_sparse(self, walk, k, rows, i, push)
        self.sums[PENDING] += share * walk.clock[SCALE]

    def settle(self, walk: Walk, schedule: Schedule) -> None:
        _unscale(self, walk)
        for k in range(len(walk.coef) if self.has_l1 else 0):
            for j in range(walk.dense, walk.coef.shape[1] - 1):
                _pay_l1(self, walk, k, j, walk.clock[TRAVEL])


@inlined
def _limited(limit: int, walk: Walk, norm: float, rate: float, weight: float, cost: float) -> float:
    if limit == DAMPED:
        return weight * rate * damping(walk, cost, weight * rate * (norm + walk.intercept))
    if limit == PA1:
        return weight * min(rate, cost / norm) if norm > 0 else 0.0
    return weight * cost / (norm + 0.5 / rate)


@inlined
def _move_dense(
    method: Rowwise, walk: Walk, k: int, rows: Rows, i: int, rate: float, push: float, share: float
) -> None:
    coef, dense = walk.coef, rows.numbers.shape[1]
    first, row, whole = k * coef.shape[1], np.intp(i) * dense, dense // LANES * LANES * method.even_l2
    kept, pushes = splat(max(0.0, 1 - rate * walk.l2[0])), splat(push)
    for j in range(0, whole, LANES):
        moved = load(coef, first + j, LANES) * kept + pushes * load(rows.numbers, row + j, LANES)
        store(coef, first + j, LANES, moved)
    rest = np.uint64(whole)
    for j in range(rest, np.uint64(dense)):
        coef[k, j] = coef[k, j] * max(0.0, 1 - rate * walk.l2[j]) + push * rows.numbers[i, j]
    if method.sums_penalty:
        _sum_penalty(method.sums, walk, rate, push != 0)
    if method.has_l1:
        travel = walk.clock[TRAVEL]
        for j in range(dense):
            _pay_l1(method, walk, k, j, travel)
    if share:
        for j in range(dense):
            walk.total[k, j] += share * coef[k, j]
        walk.total[k, -1] += share * coef[k, -1]


@inlined
def _move_sparse(method: Rowwise, walk: Walk, k: int, rows: Rows, i: int, push: float) -> None:
    if len(rows.values) == 0:
        return
    scale, pending = walk.clock[SCALE], method.sums[PENDING]
    unscale, owed = 1 / scale, walk.clock[TRAVEL] * walk.l1[walk.dense]
    stored_push = push * unscale
    if method.has_l1 or (pending != 0 and push != 0):
        for entry in entries(rows, i):
            j = column_of(rows, entry)
            before = walk.coef[k, j]
            after = before + stored_push * rows.values[entry]
            if method.has_l1:
                kept = truncated(after * scale, owed, method.paid[k, j])
                method.paid[k, j] += kept - after * scale
                after = kept * unscale
            walk.coef[k, j] = after
            if pending != 0:
                walk.total[k, j] -= pending * (after - before)
    elif push != 0:
        for entry in entries(rows, i):
            walk.coef[k, column_of(rows, entry)] += stored_push * rows.values[entry]


@inlined
def _pay_l1(method: Rowwise, walk: Walk, k: int, j: int, travel: float) -> None:
    before, paid = walk.coef[k, j], method.paid[k, j]
    after = truncated(before, travel * walk.l1[j], paid)
    walk.coef[k, j], method.paid[k, j] = after, paid + (after - before)


@inlined
def _sum_penalty(sums: np.ndarray, walk: Walk, rate: float, moved: bool) -> None:
    """For one output and one strength. As in scikit-learn, the norms are taken before L1 truncates."""
    sums[PENALTY] += walk.l2[0] / 2 * sums[SQUARES] + walk.l1[0] * sums[SIZES]
    kept = max(0.0, 1 - rate * walk.l2[0])
    squares, sizes = (0.0, 0.0) if moved else (sums[SQUARES] * kept * kept, sums[SIZES] * kept)
    for j in range(walk.dense if moved else 0):
        squares += walk.coef[0, j] * walk.coef[0, j]
        sizes += abs(walk.coef[0, j])
    sums[SQUARES], sums[SIZES] = squares, sizes


@inlined
def _unscale(method: Rowwise, walk: Walk) -> None:
    scale, pending, dense = walk.clock[SCALE], method.sums[PENDING], np.uint64(walk.dense)
    for k in range(len(walk.coef)):
        for j in range(dense, np.uint64(walk.coef.shape[1] - 1)):
            if pending != 0:
                walk.total[k, j] += pending * walk.coef[k, j]
            walk.coef[k, j] *= scale
    walk.clock[SCALE], method.sums[PENDING] = 1.0, 0.0
