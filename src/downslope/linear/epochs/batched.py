"""Descent on the mean gradient of a batch of rows, with any update rule.

A batch may span calls of the kernel. When it touches few of the sparse columns, the others are left
alone and catch up in one move when a row next needs them.
"""

from typing import NamedTuple

import numpy as np

from downslope.linear.epochs.walk import (
    MASS,
    TRAVEL,
    UPDATES,
    Index,
    Walk,
    column_of,
    damping,
    entries,
    squared_norm,
    tick,
    truncated,
)
from downslope.parts.rows import Rows
from downslope.parts.rules import Rule, at_update, coast, gain, step
from downslope.parts.schedules import Schedule, rate_at
from downslope.runtime.compiling import inlined, jitable
from downslope.runtime.intrinsics import exp

GRADIENT, VELOCITY, ENERGY, OWED, PAID = range(5)  # planes of `Batched.memory`
ROWS, TOUCHED = range(2)  # positions in `Batched.counts`
LISTED = -1.0  # in place of a mark's `UPDATES`: the column is up to date and in this batch
CATCH_UP_COST = 16  # in updates of one coefficient by a vectorised loop


class Batched(NamedTuple):
    rule: Rule
    size: int
    damped: bool  # whether to guard against outlying rows, and against a short last batch
    reach: float  # how far one row moves its own score, per unit of step size, slope and squared norm
    lazy: bool
    has_l1: bool
    memory: np.ndarray  # (5, outputs, width + 1)
    marks: np.ndarray  # (width + 1, 3): the clock when each sparse column was last up to date
    touched: np.ndarray  # the sparse columns in this batch
    counts: np.ndarray

    @classmethod
    def of(
        cls, walk: Walk, rule: Rule, size: int, entries_per_row: float, reach: float | None = None
    ) -> "Batched":
        """With a `reach`, steps are damped."""
        columns = walk.coef.shape[1]
        lazy = bool(columns - 1 - walk.dense > CATCH_UP_COST * (size * entries_per_row + 4))
        flags = reach is not None, float(reach or 0), lazy, bool(walk.l1.any())
        lists = np.zeros((columns * lazy, 3)), np.zeros(columns * lazy, np.uint64), np.zeros(2, np.int64)
        return cls(rule, int(size), *flags, np.zeros((5, *walk.coef.shape)), *lists)

    def prepare(self, walk: Walk, rows: Rows, i: int) -> None:
        if self.lazy:
            for entry in entries(rows, i):
                j = column_of(rows, entry)
                if self.marks[j, UPDATES] != LISTED:
                    _catch_up(self, walk, j)
                    self.marks[j, UPDATES] = LISTED
                    self.touched[self.counts[TOUCHED]] = j
                    self.counts[TOUCHED] += 1

    def learn(self, walk: Walk, schedule: Schedule, rows: Rows, i: int, weight: float, cost: float) -> None:
        if self.reach:
            length = weight * rate_at(schedule, walk.clock[UPDATES] + 1) * self.reach
            weight *= damping(walk, cost, length * (squared_norm(rows, i) + walk.intercept))
        for k in range(len(walk.slopes)):
            pull = weight * walk.slopes[k]
            for j in range(rows.numbers.shape[1]):
                self.memory[GRADIENT, k, j] += pull * rows.numbers[i, j]
            for entry in entries(rows, i):
                self.memory[GRADIENT, k, column_of(rows, entry)] += pull * rows.values[entry]
            self.memory[GRADIENT, k, -1] += pull * walk.intercept
        self.counts[ROWS] += 1
        if self.counts[ROWS] == self.size:
            _update(self, walk, schedule)

    def settle(self, walk: Walk, schedule: Schedule) -> None:
        if self.counts[ROWS]:
            _update(self, walk, schedule)
        for j in range(np.uint64(walk.dense), np.uint64(len(self.marks) - self.lazy)):
            _catch_up(self, walk, j)
            _mark(self, walk, j)


@jitable
def _update(method: Batched, walk: Walk, schedule: Schedule) -> None:
    rate = rate_at(schedule, walk.clock[UPDATES] + 1)
    share = tick(walk, rate)
    rule, last = at_update(method.rule, walk.clock[UPDATES]), np.uint64(walk.coef.shape[1] - 1)
    per_row = 1 / (method.size if method.damped else method.counts[ROWS])
    listed = method.counts[TOUCHED]
    if method.lazy:
        method.touched[listed] = last
    for k in range(len(walk.coef)):
        for j in range(walk.dense if method.lazy else walk.coef.shape[1]):
            _move(method, rule, walk, k, np.uint64(j), per_row, rate, share)
        for position in range(listed + method.lazy):
            _move(method, rule, walk, k, method.touched[position], per_row, rate, share)
    for position in range(listed):
        _mark(method, walk, method.touched[position])
    method.counts[ROWS], method.counts[TOUCHED] = 0, 0


@inlined
def _move(
    method: Batched, rule: Rule, walk: Walk, k: int, j: Index, per_row: float, rate: float, share: float
) -> None:
    memory, coef = method.memory, walk.coef[k, j]
    gradient = memory[GRADIENT, k, j] * per_row + walk.l2[j] * coef
    move, velocity, energy = step(rule, gradient, memory[VELOCITY, k, j], memory[ENERGY, k, j])
    memory[GRADIENT, k, j], memory[VELOCITY, k, j], memory[ENERGY, k, j] = 0.0, velocity, energy
    coef -= rate * move
    if method.has_l1:
        coef = _pay_l1(memory, k, j, coef, rate * gain(rule, energy) * walk.l1[j])
    walk.coef[k, j] = coef
    walk.total[k, j] += share * coef


@inlined
def _catch_up(method: Batched, walk: Walk, j: Index) -> None:
    """Make the updates that a column missed, at their mean step size. Penalties follow the coasting."""
    missed = walk.clock[UPDATES] - method.marks[j, UPDATES]
    if missed == 0:
        return
    memory, rule = method.memory, at_update(method.rule, method.marks[j, UPDATES] + 1)
    travel, mass = walk.clock[TRAVEL] - method.marks[j, TRAVEL], walk.clock[MASS] - method.marks[j, MASS]
    for k in range(len(walk.coef)):
        length = travel * gain(rule, memory[ENERGY, k, j])
        move, velocity, energy = coast(rule, missed, memory[VELOCITY, k, j], memory[ENERGY, k, j])
        memory[VELOCITY, k, j], memory[ENERGY, k, j] = velocity, energy
        coasted = walk.coef[k, j] - travel / missed * move
        coef = coasted * exp(-length * walk.l2[j])
        if method.has_l1:
            coef = _pay_l1(memory, k, j, coef, length * walk.l1[j])
        walk.coef[k, j] = coef
        walk.total[k, j] += mass * (coasted + coef) / 2


@inlined
def _pay_l1(memory: np.ndarray, k: int, j: Index, coef: float, amount: float) -> float:
    memory[OWED, k, j] += amount
    kept = truncated(coef, memory[OWED, k, j], memory[PAID, k, j])
    memory[PAID, k, j] += kept - coef
    return kept


@inlined
def _mark(method: Batched, walk: Walk, j: Index) -> None:
    for hand in range(3):
        method.marks[j, hand] = walk.clock[hand]
