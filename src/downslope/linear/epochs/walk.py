"""The state of a descent, and the steps on one row that every method shares.

Kernels here read rows of numbers and sparse entries; the dealer has turned category codes into entries.
Coefficients are float64 whatever the rows are, in the shape (outputs, width + 1), intercept last.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from downslope.parts.rows import Rows
from downslope.runtime.compiling import inlined
from downslope.runtime.lanes import LANES, across, load, splat

Index = Any  # an integer of any type; unsigned ones spare Numba its test for negative positions

# Positions in `Walk.clock`.
UPDATES = 0
TRAVEL = 1  # the sum of the step sizes so far
MASS = 2  # the sum of the shares that iterates have in the average
SCALE = 3  # sparse columns' coefficients are stored divided by this, so decay need not visit them


class Walk(NamedTuple):
    coef: np.ndarray
    total: np.ndarray  # the sum of the iterates, each times its share
    l1: np.ndarray  # (width + 1,) penalty strengths
    l2: np.ndarray
    clock: np.ndarray
    slopes: np.ndarray  # (outputs,) scratch: the current row's scores, then the loss's slopes
    dense: int  # the leading coefficients, which every row touches
    intercept: float  # 1 to learn one, else 0
    average_from: float  # the first update that the average counts
    favour_recent: bool  # whether update t has the share t^2 instead of 1, which forgets the start

    @classmethod
    def starting(
        cls,
        coef: np.ndarray,
        dense: int,
        l1: np.ndarray | float,
        l2: np.ndarray | float,
        intercept: bool,
        average_from: float = math.inf,
        favour_recent: bool = False,
    ) -> "Walk":
        strengths = np.zeros((2, coef.shape[1]))
        strengths[0, :-1], strengths[1, :-1] = l1, l2
        arrays = np.array(coef, np.float64, order="C"), np.zeros(coef.shape), strengths[0], strengths[1]
        clock, slopes = np.array([0.0, 0.0, 0.0, 1.0]), np.zeros(len(coef))
        return cls(*arrays, clock, slopes, int(dense), float(intercept), float(average_from), favour_recent)

    def result(self) -> np.ndarray:
        """A copy of the average, or of the last iterate if averaging has not begun."""
        return self.total / self.clock[MASS] if self.clock[MASS] else self.coef.copy()


@inlined
def tick(walk: Walk, rate: float) -> float:
    """Count an update, and return its share in the average."""
    update = walk.clock[UPDATES] + 1
    share = 0.0 if update < walk.average_from else update * update if walk.favour_recent else 1.0
    walk.clock[UPDATES] = update
    walk.clock[TRAVEL] += rate
    walk.clock[MASS] += share
    return share


@inlined
def entries(rows: Rows, i: int) -> range:
    """Where a row's sparse entries are. Dense rows are spared the look-up."""
    sparse = len(rows.values) > 0
    return range(rows.starts[i] if sparse else np.uint64(0), rows.starts[i + 1] if sparse else np.uint64(0))


@inlined
def column_of(rows: Rows, entry: Index) -> Index:
    return np.uint64(rows.numbers.shape[1]) + rows.columns[entry]


@inlined
def score_of(walk: Walk, k: int, rows: Rows, i: int) -> float:
    columns, newer, older = rows.numbers.shape[1], splat(0.0), splat(0.0)
    first, row, whole = k * walk.coef.shape[1], np.intp(i) * columns, columns // LANES * LANES
    for j in range(0, whole, LANES):
        newer, older = older + load(rows.numbers, row + j, LANES) * load(walk.coef, first + j, LANES), newer
    rest, at = 0.0, np.uint64(whole)
    while at < np.uint64(columns):
        rest += rows.numbers[i, at] * walk.coef[k, at]
        at += np.uint64(1)
    dense, sparse = across(newer + older) + rest, 0.0
    if len(rows.values) == 0:
        return dense + walk.coef[k, -1]
    entry, stop, one, other = rows.starts[i], rows.starts[i + 1], np.uint64(1), 0.0
    while entry + one < stop:  # two plain sums beat the gather instructions that a `for` would become
        sparse += rows.values[entry] * walk.coef[k, column_of(rows, entry)]
        other += rows.values[entry + one] * walk.coef[k, column_of(rows, entry + one)]
        entry += one + one
    if entry < stop:
        sparse += rows.values[entry] * walk.coef[k, column_of(rows, entry)]
    return dense + ((sparse + other) * walk.clock[SCALE] + walk.coef[k, -1])


@inlined
def squared_norm(rows: Rows, i: int) -> float:
    norm = 0.0
    for j in range(rows.numbers.shape[1]):
        norm += np.float64(rows.numbers[i, j]) * rows.numbers[i, j]
    for entry in entries(rows, i):
        norm += np.float64(rows.values[entry]) * rows.values[entry]
    return norm


@inlined
def damping(walk: Walk, cost: float, reach: float) -> float:
    """The share of a step that takes the row's loss, continued along its tangent, to zero and no further.

    `reach` is how far the whole step moves a score per unit of slope. No loss is negative, so a longer
    step could only overshoot: this keeps an outlying row from throwing the model away.
    """
    fall = 0.0
    for k in range(len(walk.slopes)):
        fall += walk.slopes[k] * walk.slopes[k] * reach
    return max(cost, 0.0) / fall if fall > max(cost, 0.0) else 1.0


@inlined
def truncated(coef: float, owed: float, paid: float) -> float:
    """Move toward zero by the L1 penalty that is still due, and stop there (Tsuruoka et al., 2009).

    `owed` is all the penalty since the start and `paid` the signed sum of these moves. Carrying the
    balance holds a useless coefficient at exactly zero through the noise of single rows.
    """
    return coef - min(max(coef, paid - owed), paid + owed)
