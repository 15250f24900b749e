"""Dual coordinate descent, for wide sparse rows under L2: there rows overlap little, and columns a lot.

Each row holds a slope, and the coefficients are minus the weighted sum of slope times row, over the
ridge. A visit makes one row's slope agree with its score. The duality gap bounds the error.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from downslope.data.blocks import Block
from downslope.linear.curvature import JOINT_HEAD
from downslope.linear.newton import OnStep, Solution
from downslope.linear.problem import Problem
from downslope.parts.losses import Loss, curvature, slope, value
from downslope.parts.penalties import Penalty
from downslope.parts.rows import Rows
from downslope.runtime.compiling import OPTIONS, lean_kernel
from downslope.runtime.intrinsics import prefetch
from downslope.runtime.threads import run_all

U = np.uint64
AHEAD = 3  # rows between a prefetch and its use
VISIT_ENTRIES = 1 << 24  # per kernel call, so that Ctrl-C is heard
LONGEST_REST = 63
ENCORES = 12  # when few rows still move, they get further visits for the price of one epoch's upkeep
INTERCEPT_REACH = 0.05  # of a typical row's
ROWS_PER_COLUMN = 10  # on taller data, Newton steps win unless the loss has corners


class Entries(NamedTuple):
    """All rows, each entry divided by the root of its column's ridge, and common columns side by side."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    norms: np.ndarray  # squared
    shares: np.ndarray  # of the total weight
    offsets: np.ndarray


class Duals(NamedTuple):
    """The state of one output."""

    targets: np.ndarray
    slopes: np.ndarray
    floors: np.ndarray  # the loss is at least `floor + slope * score`, and touches that line
    rest: np.ndarray  # 0, 1, 3, 7 ...: the epochs that a row sits out, once visits stop changing it
    coef: np.ndarray
    intercept: np.ndarray  # the intercept, and the weighted sum of slopes that it must bring to zero


def suits(problem: Problem, penalty: Penalty, has_corners: bool) -> bool:
    free = problem.free[:-1]
    wide = has_corners or max(JOINT_HEAD, problem.rows / ROWS_PER_COLUMN) < int(free.sum())
    plain = problem.layout.sparse == len(free) and problem.source.in_memory and problem.goal.link != "softmax"
    return plain and wide and not penalty.has_l1 and bool((penalty.l2[:-1] > 0)[free].all())


def minimise(
    problem: Problem, penalty: Penalty, tolerance: float, patience: int, on_step: OnStep | None
) -> Solution:
    """Gives up early if it seems to need more than `patience` epochs."""
    free = np.flatnonzero(problem.free[:-1])
    commonness = np.frexp(problem.mean_square[free])[1].astype(np.int16)
    order = free[np.argsort(-commonness, kind="stable")]
    places, scales = np.zeros(problem.axes.width, np.uint32), np.zeros(problem.axes.width)
    places[order], scales[order] = np.arange(len(order)), penalty.l2[order] ** -0.5
    entries, targets = _gather(problem, places, scales)
    outputs, rows = problem.shape[0], len(targets)
    states = [_fresh(targets if outputs == 1 else (targets == k) * 1.0, len(order)) for k in range(outputs)]
    reach = INTERCEPT_REACH * float(entries.shares @ entries.norms) * problem.fit_intercept
    loss, shufflers = problem.loss, np.random.default_rng(0).spawn(outputs)
    gaps: list[float] = []
    chunk = max(rows * VISIT_ENTRIES // max(len(entries.values), 1), 1)

    def sweep(output: int) -> float:
        duals, shuffler = states[output], shufflers[output]
        duals.intercept[0] -= reach * duals.intercept[1]  # the multiplier step of an augmented Lagrangian
        awake = (np.uint8(len(gaps) % 256) & duals.rest) == 0
        picks = shuffler.permutation(np.flatnonzero(awake))
        pieces = (picks[start : start + chunk] for start in range(0, len(picks), chunk))
        gap = sum(_visit(entries, duals, loss, reach, piece) for piece in pieces)
        restless = picks[duals.rest[picks] == 0]
        for _ in range(min(rows // (8 * len(restless) + 1), ENCORES)):
            _visit(entries, duals, loss, reach, restless)
        return gap

    def current_point() -> np.ndarray:
        return np.array([np.append(duals.coef[places] * scales, duals.intercept[0]) for duals in states])

    while True:
        estimate = sum(run_all(sweep, range(outputs), problem.source.threads))
        ridge = sum(duals.coef @ duals.coef for duals in states) / 2
        lower = sum(_dual_value(entries, duals) for duals in states) - ridge
        unsettled = 10 * reach * sum(duals.intercept[1] ** 2 for duals in states)
        gaps.append((estimate + unsettled) / max(lower, 1e-300))
        if on_step:
            on_step(current_point, max(lower + estimate - ridge, 0.0), 1.0)
        hopeless = len(gaps) >= patience or _epochs_left(gaps, tolerance) > patience
        if gaps[-1] * min(_shrinkage(gaps), 1) <= tolerance or hopeless:
            point = current_point()
            objective = problem.total(point, lambda _, found: found.loss) / problem.weight + ridge
            gap = (max(objective - lower, 0) + unsettled) / max(min(lower, objective), 1e-300)
            if gap <= tolerance or hopeless:
                return Solution(point, objective, gap, gap <= tolerance, not problem.fit_intercept)
            if gap > 4 * gaps[-1]:  # resting rows have drifted
                for duals in states:
                    duals.rest[:] = 0


def _shrinkage(gaps: list[float]) -> float:
    """A gap summed during an epoch lags the true one by about half of that epoch's progress."""
    return math.sqrt(gaps[-1] / gaps[-2]) if len(gaps) > 1 and gaps[-2] > 0 and gaps[-1] > 0 else 1.0


def _epochs_left(gaps: list[float], tolerance: float) -> float:
    if len(gaps) < 20 or gaps[-1] <= tolerance:
        return 0
    half = len(gaps) // 2
    rate = math.log(max(max(gaps[half - 4 : half]) / max(gaps[-4:]), 1 + 1e-9)) / half
    return math.log(gaps[-1] / max(tolerance, 1e-16)) / rate


def _dual_value(entries: Entries, duals: Duals) -> float:
    return float(entries.shares @ (duals.floors + duals.slopes * (entries.offsets + duals.intercept[0])))


def _fresh(targets: np.ndarray, columns: int) -> Duals:
    rows = len(targets)
    return Duals(
        targets,
        np.zeros(rows),
        np.zeros(rows),
        np.zeros(rows, np.uint8),
        np.zeros(max(columns, 1)),
        np.zeros(2),
    )


def _gather(problem: Problem, places: np.ndarray, scales: np.ndarray) -> tuple[Entries, np.ndarray]:
    blocks: list[Block] = list(problem.source)
    lengths = np.concatenate([np.zeros(1, U), *(np.diff(block.rows.starts) for block in blocks)])
    starts, rows = np.cumsum(lengths), len(lengths) - 1
    offsets = np.concatenate([block.offsets for block in blocks])
    entries = Entries(
        starts,
        np.empty(starts[-1], np.uint32),
        np.empty(starts[-1]),
        np.empty(rows),
        np.concatenate([block.weights for block in blocks]) / problem.weight,
        offsets if len(offsets) else np.zeros(rows),
    )
    firsts = np.cumsum([0, *(block.size for block in blocks)])
    run_all(
        lambda b: _copy(blocks[b].rows, firsts[b], places, scales, entries),
        range(len(blocks)),
        problem.source.threads,
    )
    return entries, np.concatenate([block.targets for block in blocks])


@lean_kernel
def _copy(rows: Rows, first_row: int, places: np.ndarray, scales: np.ndarray, entries: Entries) -> None:
    first = entries.starts[first_row]
    for i in range(len(rows.numbers)):
        norm = 0.0
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            scaled = rows.values[entry] * scales[rows.columns[entry]]
            entries.columns[first + entry], entries.values[first + entry] = (
                places[rows.columns[entry]],
                scaled,
            )
            norm += scaled * scaled
        entries.norms[first_row + i] = norm


@lean_kernel
def _visit(entries: Entries, duals: Duals, loss: Loss, intercept_reach: float, picks: np.ndarray) -> float:
    """Settle each picked row in turn, and return the sum of the gaps that they were found with."""
    starts, columns, values, coef = entries.starts, entries.columns, entries.values, duals.coef
    gap, last = 0.0, len(picks) - 1
    for position in range(len(picks)):
        later, next_up = picks[min(position + 2 * AHEAD, last)], picks[min(position + AHEAD, last)]
        for own in (
            entries.norms,
            entries.shares,
            entries.offsets,
            duals.targets,
            duals.slopes,
            duals.floors,
        ):
            prefetch(own, later)
        prefetch(starts, later)
        for entry in range(np.intp(starts[next_up]), np.intp(starts[next_up + 1]) + 7, 8):
            prefetch(values, entry)
            prefetch(columns, entry)
        i = U(picks[position])
        share, target, old = entries.shares[i], duals.targets[i], duals.slopes[i]
        if share == 0:
            continue
        score = duals.intercept[0] + entries.offsets[i]
        for entry in range(starts[i], starts[i + U(1)]):
            score += values[entry] * coef[columns[entry]]
        gap += share * (value(loss, target, score) - old * score - duals.floors[i])
        reach = max(share * (entries.norms[i] + intercept_reach), 1e-12)
        duals.slopes[i], duals.floors[i] = _settle(loss, target, score, old, reach)
        push = share * (duals.slopes[i] - old)
        duals.rest[i] = min(2 * duals.rest[i] + 1, LONGEST_REST) if push == 0 else 0
        if push != 0:
            for entry in range(starts[i], starts[i + U(1)]):
                coef[columns[entry]] -= push * values[entry]
            duals.intercept[0] -= push * intercept_reach
            duals.intercept[1] += push
    return gap


def _settle(loss: Loss, target: float, score: float, old: float, reach: float) -> tuple[float, float]:
    """The slope that the loss has at `score - reach * (slope - old)`, and the floor of its tangent there."""
    low, high, at = -math.inf, math.inf, score
    for _ in range(60):  # Newton's method, kept inside a bracket
        pull = slope(loss, target, at)
        miss = at - score + reach * (pull - old)
        if abs(miss) <= 0.1 * abs(at - score) + 1e-14:
            break
        low, high = (max(low, at - miss), at) if miss > 0 else (at, min(high, at - miss))
        guess = at - max(min(miss / (1 + reach * curvature(loss, target, at)), 8 + abs(at)), -8 - abs(at))
        at = guess if low <= guess <= high else (low + high) / 2
    return pull, value(loss, target, at) - pull * at


@overload(_settle, strict=False, jit_options={**OPTIONS, "no_cfunc_wrapper": True})
def _choose(loss: Any, *numbers: Any) -> Any:
    kind = loss.instance_class

    def by_envelope(loss: Loss, target: float, score: float, old: float, reach: float) -> tuple[float, float]:
        """Smoothing by `reach` solves the same equation in closed form."""
        smoothed, free_score = kind(*loss[:-1], reach), score + reach * old
        pull = slope(smoothed, target, free_score)
        return pull, value(smoothed, target, free_score) - pull * (free_score - reach * pull / 2)

    return by_envelope if "smoothing" in kind._fields else _settle
