"""The online rule: AdaGrad in each column's own unit, with a step that cannot overshoot its row.

A coefficient's step size is `rate / (unit * sqrt(energy))`, so that no column's scale matters, and
`damping` shortens the whole step. The rows' numbers are centred but not scaled.
"""

import math
from typing import NamedTuple

import numpy as np

from downslope.linear.epochs.walk import MASS, UPDATES, Index, Walk, column_of, entries, tick
from downslope.parts.penalties import shrink
from downslope.parts.rows import Rows
from downslope.parts.schedules import Schedule
from downslope.runtime.compiling import inlined, lean_kernel

NO_CENTRE = np.empty(0)
JUMP = 8.0  # a column this many times larger than before is new ground, where its coefficient is untested


class Normalised(NamedTuple):
    energy: np.ndarray  # (outputs, width + 1): the summed squares of the gradients
    lengths: np.ndarray  # (outputs, width + 1): the latest step sizes
    units: np.ndarray  # (width + 1,): the spread of a number; the largest size of a sparse entry
    marks: np.ndarray  # (width + 1, 2): `UPDATES` and `MASS` when each sparse column was last up to date
    born: np.ndarray  # (width + 1,): `MASS` when each coefficient's average began
    damped: bool

    @classmethod
    def of(cls, walk: Walk, damped: bool = True) -> "Normalised":
        units = np.zeros(walk.coef.shape[1])
        units[-1] = walk.intercept
        marks = np.tile(walk.clock[[UPDATES, MASS]], (len(units), 1))
        return cls(
            np.zeros(walk.coef.shape), np.zeros(walk.coef.shape), units, marks, np.zeros(len(units)), damped
        )

    def prepare(self, walk: Walk, rows: Rows, i: int) -> None:
        for entry in entries(rows, i):
            j, size = column_of(rows, entry), abs(rows.values[entry])
            _catch_up(self, walk, j)
            if self.units[j] == 0 and walk.total[0, j] == 0:
                self.born[j] = walk.clock[MASS]
            if size > JUMP * self.units[j] > 0:
                for k in range(len(walk.coef)):
                    walk.coef[k, j] *= self.units[j] / size
                    walk.total[k, j] *= self.units[j] / size
            self.units[j] = max(self.units[j], size)

    def learn(self, walk: Walk, schedule: Schedule, rows: Rows, i: int, weight: float, cost: float) -> None:
        rate, last, fall = schedule.scale, np.uint64(walk.coef.shape[1] - 1), 0.0
        share = tick(walk, rate)
        for k in range(len(walk.slopes)):
            pull = weight * walk.slopes[k]
            reach = _adapt(self, k, last, walk.intercept, pull, rate)
            for j in range(rows.numbers.shape[1]):
                reach += _adapt(self, k, np.uint64(j), rows.numbers[i, j], pull, rate)
            for entry in entries(rows, i):
                reach += _adapt(self, k, column_of(rows, entry), rows.values[entry], pull, rate)
            fall += reach * pull * walk.slopes[k]
        if self.damped and fall > max(cost, 0.0):  # as in `damping`, with a reach for each output
            weight *= max(cost, 0.0) / fall
        for k in range(len(walk.slopes)):
            pull = weight * walk.slopes[k]
            walk.coef[k, last] -= self.lengths[k, last] * pull
            walk.total[k, last] += share * walk.coef[k, last]
            for j in range(rows.numbers.shape[1]):
                moved = walk.coef[k, j] - self.lengths[k, j] * pull * rows.numbers[i, j]
                walk.coef[k, j] = _penalised(walk, np.uint64(j), moved, self.lengths[k, j])
                walk.total[k, j] += share * walk.coef[k, j]
            for entry in entries(rows, i):  # their penalty and share wait for `_catch_up`
                column = column_of(rows, entry)
                walk.coef[k, column] -= self.lengths[k, column] * pull * rows.values[entry]

    def settle(self, walk: Walk, schedule: Schedule) -> None:
        for j in range(np.uint64(walk.dense), np.uint64(walk.coef.shape[1] - 1)):
            _catch_up(self, walk, j)


def averaged(walk: Walk, method: Normalised, centre: np.ndarray = NO_CENTRE) -> np.ndarray:
    """Each coefficient's average since its column first said anything. A `centre` is taken back out."""
    coef = np.empty(walk.coef.shape)
    _average(walk.coef, walk.total, walk.clock, method.born, centre, coef)
    return coef


@lean_kernel
def _average(
    latest: np.ndarray,
    total: np.ndarray,
    clock: np.ndarray,
    born: np.ndarray,
    centre: np.ndarray,
    coef: np.ndarray,
) -> None:
    for k in range(len(coef)):
        for j in range(len(born)):
            mass = clock[MASS] - born[j]
            coef[k, j] = total[k, j] / mass if mass > 0 else latest[k, j]
        for j in range(len(centre)):
            coef[k, -1] -= coef[k, j] * centre[j]


@inlined
def _adapt(method: Normalised, k: int, j: Index, value: float, pull: float, rate: float) -> float:
    """Renew a coefficient's step size, and return how far it moves the score per unit of pull."""
    energy = method.energy[k, j] + (pull * value) * (pull * value)
    divisor = method.units[j] * math.sqrt(energy)
    length = rate / divisor if divisor > 0 else 0.0
    method.energy[k, j], method.lengths[k, j] = energy, length
    return length * value * value


@inlined
def _penalised(walk: Walk, j: Index, coef: float, length: float) -> float:
    return shrink(coef, length * walk.l1[j]) / (1 + length * walk.l2[j])


@inlined
def _catch_up(method: Normalised, walk: Walk, j: Index) -> None:
    missed, mass = walk.clock[UPDATES] - method.marks[j, 0], walk.clock[MASS] - method.marks[j, 1]
    method.marks[j, 0], method.marks[j, 1] = walk.clock[UPDATES], walk.clock[MASS]
    for k in range(len(walk.coef)):
        before = walk.coef[k, j]
        walk.coef[k, j] = _penalised(walk, j, before, missed * method.lengths[k, j])
        walk.total[k, j] += mass * (before + walk.coef[k, j]) / 2
