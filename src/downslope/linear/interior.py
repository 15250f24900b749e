"""Mehrotra's interior-point method, for a loss with one corner on a small table under L2.

Smoothing takes some fifty cheap steps, and on a small table each costs mostly overhead. This takes a dozen.
Each row's slope lies between the slopes on the two sides of its corner. On each side, the slope's room to
that bound and the score's miss of the corner are both kept positive while their product is driven to zero.
"""

import math
from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.linear.kernels import scores_of
from downslope.linear.newton import NEGLIGIBLE, OnStep, Solution
from downslope.linear.problem import Problem
from downslope.parts.losses import Margin, Pinball
from downslope.parts.penalties import Penalty
from downslope.parts.rows import frozen
from downslope.runtime.compiling import jitable, lean_kernel
from downslope.runtime.threads import run_all

MOST_STEPS = 50
MOST_WORK = 5e7  # rows times squared coefficients
ROWS_PER_COEFFICIENT, FEW_ROWS = 100, 3000  # on a taller table, smoothing needs few steps too
THREADED_WORK = 1e6
FINER = 1e-3  # the last steps gain digits so quickly that these come nearly free
SHORT_OF_THE_EDGE = 0.995


class Table(NamedTuple):
    columns: np.ndarray  # (free coefficients, rows)
    shares: np.ndarray  # of the total weight
    ridge: np.ndarray


class Iterate(NamedTuple):
    """One output's state. Arrays of two rows hold the side above the corner, then the side below."""

    coef: np.ndarray
    bounds: np.ndarray  # the size of the loss's slope
    rooms: np.ndarray
    misses: np.ndarray
    miss_moves: np.ndarray
    by_row: np.ndarray  # scratch space
    system: np.ndarray  # and below it the right-hand side
    standing: np.ndarray  # the loss, the mean product, and the share of the first imbalance that is left


def suits(problem: Problem, penalty: Penalty) -> bool:
    """For a problem whose loss has a true corner."""
    size = problem.shape[1]
    small = problem.rows <= min(max(FEW_ROWS, ROWS_PER_COEFFICIENT * size), MOST_WORK / size**2)
    one_corner = isinstance(problem.loss, Margin | Pinball)
    return small and one_corner and problem.source.in_memory and not penalty.has_l1 and any(problem.free)


def minimise(
    problem: Problem, penalty: Penalty, start: np.ndarray, tolerance: float, on_step: OnStep | None
) -> Solution:
    block, free, point = Block.stacked(list(problem.source)).weighty(), problem.free, np.zeros(problem.shape)
    columns = scores_of(block.rows, problem.axes, frozen(np.diag(problem.to_raw)[free]), frozen(np.empty(0)))
    table = Table(columns, block.weights / problem.weight, penalty.l2[free])
    iterates = [_first(problem, block, table, coef[free], output) for output, coef in enumerate(start)]
    floor, moving = NEGLIGIBLE * sum(own.standing[1] for own in iterates), iterates
    threads = problem.source.threads if columns.size * len(columns) > THREADED_WORK else 1
    for _ in range(MOST_STEPS):
        run_all(lambda own: _step(table, own), moving, threads)
        point[:, free] = [own.coef for own in iterates]
        losses, products, imbalances = zip(*(own.standing.tolist() for own in iterates), strict=True)
        objective = sum(losses) + penalty.value(point)
        scale = max(objective, floor)
        gaps = [product / scale + left for product, left in zip(products, imbalances, strict=True)]
        if on_step:
            on_step(point.copy, sum(losses), 1.0)
        moving = [own for own, gap in zip(iterates, gaps, strict=True) if gap > tolerance * FINER]
        if not moving or objective == 0:
            break
    gap = min(sum(gaps), objective / scale)  # no objective is below zero
    return Solution(point, objective, gap, gap <= tolerance and math.isfinite(objective))


def _first(problem: Problem, block: Block, table: Table, coef: np.ndarray, output: int) -> Iterate:
    loss, rows = problem.loss, block.size
    if isinstance(loss, Pinball):
        corners, bounds = block.targets, np.outer([loss.over, loss.under], np.ones(rows))
    else:
        own = block.targets == (output if problem.shape[0] > 1 else 1)
        corners, bounds = loss.margin * (2.0 * own - 1), loss.cap * np.array([~own, own])
    above = coef @ table.columns - corners + (block.offsets if len(block.offsets) else 0)
    spread = float(np.abs(above) @ table.shares) or 1.0
    rooms, misses = (bounds + bounds[::-1]) / 2, np.maximum([above, -above], 0) + spread
    scratch = np.zeros((2, rows)), np.zeros((3, rows)), np.zeros((len(coef) + 1, len(coef)))
    product = ((rooms * misses) @ table.shares).sum()
    return Iterate(coef, bounds, rooms, misses, *scratch, np.array([spread, product, 1.0]))


@lean_kernel
def _step(table: Table, now: Iterate) -> None:
    """Aim every product at zero, correct that aim by what it would achieve, and move."""
    shares, rooms, misses, moves, rows = (
        table.shares,
        now.rooms,
        now.misses,
        now.miss_moves,
        len(table.shares),
    )
    give, rise = now.by_row[0], now.by_row[1]  # a slope's response to its score, and its move
    for i in range(rows):
        give[i] = 1 / (misses[0, i] / rooms[0, i] + misses[1, i] / rooms[1, i])
        rise[i], moves[0, i], moves[1, i] = give[i] * shares[i], -misses[0, i], -misses[1, i]
    _factorise(table, rise, now.by_row[2], now.system)
    length = aim = 0.0
    for attempt in range(2):
        for i in range(rows * attempt):
            moves[0, i] = (aim + rise[i] * moves[0, i]) / rooms[0, i] - misses[0, i]
            moves[1, i] = (aim - rise[i] * moves[1, i]) / rooms[1, i] - misses[1, i]
        length, reached = _direct(table, now), 0.0
        for i in range(rows):
            above = (rooms[0, i] - length * rise[i]) * (misses[0, i] + length * moves[0, i])
            below = (rooms[1, i] + length * rise[i]) * (misses[1, i] + length * moves[1, i])
            reached += shares[i] * (above + below)
        aim = reached / 2 * (reached / now.standing[1]) * (reached / now.standing[1])
    loss = 0.0
    for i in range(rows):
        rooms[0, i], rooms[1, i] = rooms[0, i] - length * rise[i], rooms[1, i] + length * rise[i]
        misses[0, i], misses[1, i] = misses[0, i] + length * moves[0, i], misses[1, i] + length * moves[1, i]
        above = misses[0, i] - misses[1, i]
        loss += shares[i] * max(now.bounds[0, i] * above, -now.bounds[1, i] * above)
    for j in range(len(now.coef)):
        now.coef[j] += length * now.system[-1, j]
    now.standing[0], now.standing[1], now.standing[2] = loss, reached, now.standing[2] * (1 - length)


@jitable
def _factorise(table: Table, weights: np.ndarray, weighted: np.ndarray, system: np.ndarray) -> None:
    """Cholesky's lower factor of the weighted products of columns, plus the ridge."""
    for a in range(len(table.ridge)):
        for i in range(len(weights)):
            weighted[i] = weights[i] * table.columns[a, i]
        for b in range(a + 1):
            entry = 0.0
            for i in range(len(weights)):
                entry += weighted[i] * table.columns[b, i]
            whole = entry = entry + table.ridge[a] * (a == b)
            for c in range(b):
                entry -= system[a, c] * system[b, c]
            pivot = math.sqrt(entry) if entry > 1e-15 * whole else 1e100  # a duplicate column stays put
            system[a, b] = pivot if a == b else entry / system[b, b]


@jitable
def _direct(table: Table, now: Iterate) -> float:
    """Turn the wanted moves of the misses into consistent moves of everything. Gives the longest step."""
    columns, system, moves, size = table.columns, now.system, now.miss_moves, len(now.coef)
    give, rise, move, rows = now.by_row[0], now.by_row[1], now.system[-1], len(table.shares)
    for i in range(rows):
        slope = now.bounds[0, i] - now.rooms[0, i]
        rise[i] = table.shares[i] * (give[i] * (moves[0, i] - moves[1, i]) - slope)
    for a in range(size):
        total = -table.ridge[a] * now.coef[a]
        for i in range(rows):
            total += rise[i] * columns[a, i]
        for b in range(a):
            total -= system[a, b] * move[b]
        move[a] = total / system[a, a]
    for i in range(rows):
        rise[i] = moves[1, i] - moves[0, i]
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            move[a] -= system[b, a] * move[b]
        move[a] = own = move[a] / system[a, a]
        for i in range(rows):
            rise[i] += own * columns[a, i]
    steepest = SHORT_OF_THE_EDGE
    for i in range(rows):
        rise[i] *= give[i]
        above, below = rise[i] / now.rooms[0, i], -rise[i] / now.rooms[1, i]
        moves[0, i] += now.misses[0, i] * above
        moves[1, i] += now.misses[1, i] * below
        steepest = max(
            steepest, above, below, -moves[0, i] / now.misses[0, i], -moves[1, i] / now.misses[1, i]
        )
    return SHORT_OF_THE_EDGE / steepest
