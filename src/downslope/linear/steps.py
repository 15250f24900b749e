"""Steps that minimise a quadratic model of the loss plus the penalty."""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy
from scipy.linalg.lapack import dposv

from downslope.linear.curvature import Curvature
from downslope.parts.penalties import Penalty, shrink
from downslope.runtime.compiling import lean_kernel

SWEEP_PRECISION = 1e-7
MOST_ROUNDS = 12  # of sweeps and direct solves
MOST_JUMPS, JUMP_WORK = 30, 10**9  # direct solves in a round, and their summed cubed sizes


class Secant(NamedTuple):
    """A move, and the change that it made in the gradient of the loss plus the ridge."""

    move: np.ndarray
    change: np.ndarray
    product: float


def quasi_newton(
    curvature: Curvature, secants: deque[Secant], gradient: np.ndarray, movable: np.ndarray | None = None
) -> np.ndarray:
    """L-BFGS's step, starting from the measured curvature. Only `movable` coefficients take part."""
    if movable is not None:
        masked = ((secant.move * movable, secant.change * movable) for secant in secants)
        candidates = (Secant(move, change, float(np.vdot(move, change))) for move, change in masked)
        secants = deque(secant for secant in candidates if secant.product > 0)
    rest, shares = -gradient, []
    for move, change, product in reversed(secants):
        shares.append(np.vdot(move, rest) / product)
        _add_multiple(rest, change, -shares[-1])
    step = curvature.solve(rest)
    if secants and not curvature.full:
        step *= secants[-1].product / np.vdot(secants[-1].change, curvature.solve(secants[-1].change))
    for (move, change, product), share in zip(secants, reversed(shares), strict=True):
        _add_multiple(step, move, share - np.vdot(change, step) / product)
    return step if movable is None else step * movable


def proximal_newton(
    curvature: Curvature,
    secants: deque[Secant],
    penalty: Penalty,
    point: np.ndarray,
    gradient: np.ndarray,
    damping: float,
) -> np.ndarray:
    """Coordinate descent on the head's matrix, which gives L1's exact zeros. The tail stays where it is."""
    members, outputs = curvature.members, len(point)
    matrix = curvature.matrix
    copies = len(matrix) // len(members)
    extra = np.tile(penalty.l2[members], copies) + (damping + 1e-11) * curvature.mean * curvature.typical
    for secant in secants if curvature.sampled or not curvature.problem.is_quadratic else ():
        move, change = secant.move[:, members].ravel(), secant.change[:, members].ravel()
        bent = matrix @ move + extra * move
        matrix = matrix + np.outer(change, change / secant.product) - np.outer(bent, bent / (move @ bent))
    coef, slope = point[:, members].ravel(), (gradient + penalty.l2 * point)[:, members].ravel()
    matrix, l1 = np.ascontiguousarray(matrix), np.tile(penalty.l1[members], outputs)
    gained = np.zeros(1)
    for _ in range(MOST_ROUNDS):
        if _sweep(matrix, extra, l1, coef, slope, gained):
            break
        for _ in range(1 + min(MOST_JUMPS, JUMP_WORK // (int(np.count_nonzero(coef)) ** 3 + 1))):
            if not _solve_support(matrix, extra, l1, coef, slope):
                break
    step = np.zeros(point.shape)
    step[:, members] = coef.reshape(outputs, -1) - point[:, members]
    return step


def _add_multiple(total: np.ndarray, more: np.ndarray, factor: float) -> None:
    daxpy(more.ravel(), total.ravel(), a=factor)


def _solve_support(
    matrix: np.ndarray, ridge: np.ndarray, l1: np.ndarray, coef: np.ndarray, slope: np.ndarray
) -> bool:
    """Sweeps crawl along correlated columns, so jump toward the minimum with the present signs.

    Says whether the jump was cut short where a coefficient reached zero, so that another is due.
    """
    support = np.flatnonzero(coef)
    if not len(support):
        return False
    rows, held, strengths = matrix[support], coef[support], l1[support]
    system = rows[:, support]
    system.flat[:: len(support) + 1] += ridge[support]
    *_, jump, failed = dposv(system, -(slope[support] + strengths * np.sign(held)))
    to_zero = np.divide(-held, jump, out=np.full(len(held), np.inf), where=held * jump * strengths < 0)
    first = min(to_zero.min(), 1.0)
    for length in () if failed else (*(part for part in 0.25 ** np.arange(12) if part > first), first):
        new = np.where(to_zero <= length, 0, held + length * jump)
        move = new - held
        if move @ (slope[support] + system @ move / 2) + strengths @ (np.abs(new) - np.abs(held)) < 0:
            coef[support] = new
            slope += move @ rows
            slope[support] += ridge[support] * move
            return bool(first < 1)
    return False


@lean_kernel
def _sweep(
    matrix: np.ndarray,
    ridge: np.ndarray,
    l1: np.ndarray,
    coef: np.ndarray,
    slope: np.ndarray,
    gained: np.ndarray,
) -> bool:
    """Sweep for about the cost of a direct solve, and say whether the gains have become negligible."""
    size = len(coef)
    for _ in range(20 + size // 20):
        gain = 0.0
        for j in range(size):
            bend = matrix[j, j] + ridge[j]
            new = shrink(coef[j] * bend - slope[j], l1[j]) / bend if bend > 0 else coef[j]
            move = new - coef[j]
            if move != 0:
                coef[j] = new
                gain += bend * move * move
                slope[j] += move * ridge[j]
                for k in range(size):
                    slope[k] += move * matrix[j, k]
        gained[0] += gain
        if not gain > SWEEP_PRECISION * gained[0]:
            return True
    return False
