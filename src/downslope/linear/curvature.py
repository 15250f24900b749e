"""The loss's curvature in a form that is cheap to invert: a matrix for the head, a diagonal for the rest."""

import math
from typing import Any

import numpy as np
from scipy.linalg import lapack

from downslope.data.blocks import Block
from downslope.linear.gram import Head, gram
from downslope.linear.kernels import sum_rows
from downslope.linear.problem import Derivatives, Problem
from downslope.linear.short import ShortCurvature

LARGEST_HEAD = 2048
JOINT_HEAD = 768  # past this many coefficients, all classes share one matrix
FEWEST_PER_MEMBER = 6  # sampled rows per member, below which a matrix misleads
SAMPLING_WORK = 2e6  # what drawing a sample costs, in cells read
JITTER = 1e-11  # keeps duplicate columns invertible


def sample_size(problem: Problem, members: int) -> int:
    """The rows to measure curvature on: a Newton step then cuts the gap by about rows / coefficients."""
    coefficients = members * (problem.shape[0] if _is_joint(problem, members) else 1)
    others = min(problem.cells_per_row - problem.dense, members) * coefficients / members
    per_row = min(problem.dense + 1, members) * coefficients / members
    matrix_work = per_row**2 / 4 + 2 * others * (per_row / 2 + others) + 8 * problem.cells_per_row + 100
    pass_work = problem.shape[0] * (problem.cells_per_row + 2 * others + 16)
    affordable = (problem.rows * pass_work + SAMPLING_WORK) / matrix_work
    return int(min(max(affordable, 16 * members, 6 * coefficients, 1000), 400 * coefficients + 20_000))


def usual_head(problem: Problem) -> np.ndarray:
    """Everything if that is small; otherwise the dense columns and the commonest levels."""
    chosen, outputs = problem.free.copy(), problem.shape[0]
    # Factorising takes size^3 / 3 steps, which a few passes' worth of work should cover.
    room = max(int(np.cbrt(200 * outputs * problem.scaling.cells)), 320) // outputs
    if np.count_nonzero(chosen[: problem.dense]) >= min(LARGEST_HEAD, 2 * problem.rows + 320):
        chosen[: problem.dense] = False
    room = min(room, JOINT_HEAD // outputs) - int(chosen[: problem.dense].sum()) - 1
    others = chosen[problem.dense : -1]
    if np.count_nonzero(others) > room:
        if np.count_nonzero(others) > problem.rows / 10:  # too flat a tail for a few to matter
            others[int(problem.axes.starts[-1]) - problem.dense :] = False
        shares = problem.mean_square[problem.dense : -1] * others
        others &= shares > (np.partition(shares, -(room // 2 + 1))[-(room // 2 + 1)] if room > 0 else np.inf)
    return chosen


class Curvature:
    """Measured at a point, on `sample` for the head and on all rows for the rest."""

    def __init__(
        self, problem: Problem, sample: Problem, point: np.ndarray, chosen: np.ndarray, tail: bool
    ) -> None:
        self.problem, self.head = problem, Head.of(chosen, problem.dense, problem.to_raw)
        self.members = self.head.members
        self.short: ShortCurvature | None = None  # takes over from the diagonal for dense columns
        self.joint = _is_joint(problem, len(self.members))
        self.matrix, self.mean, informative = _head_matrix(sample, point, self.head, self.joint)
        if sample is not problem and informative < FEWEST_PER_MEMBER * len(self.members):
            sample = problem
            self.matrix, self.mean, _ = _head_matrix(problem, point, self.head, self.joint)
        if problem.is_piecewise:  # there may be no row on a curved piece, yet one will be
            self.mean = max(self.mean, 1 / (problem.rows * (problem.loss.smoothing or 1)))
        self.sampled = sample is not problem
        self.outside = problem.free & ~chosen
        self.outside[-1] = False
        self.complete = not self.outside.any()
        self.full = self.complete and (self.joint or problem.shape[0] == 1)
        self.exact = self.full and not self.sampled
        self.typical = np.tile(problem.mean_square[self.members], len(self.matrix) // len(self.members))
        if self.sampled:
            self._mend_rare_members()
        if tail and not self.complete:
            self._measure_tail(point)

    def factorise(self, l2: np.ndarray, damping: float) -> None:
        """Prepare `solve` for the curvature plus a ridge. Damping adds a share of the typical diagonal."""
        copies = len(self.matrix) // len(self.members)
        self.ridge = np.tile(l2[self.members], copies)
        diagonal = self.matrix.diagonal() + self.ridge + damping * self.mean * self.typical
        diagonal[diagonal == 0] = 1
        for jitter in JITTER * 100.0 ** np.arange(8):
            system = self.matrix.copy()
            system.flat[:: len(system) + 1] = diagonal * (1 + jitter)
            self.factor, failed = lapack.dpotrf(system.T, lower=True, overwrite_a=True)
            if not failed:
                break
        if not self.complete:
            floor = (JITTER + damping) * self.mean * self.problem.mean_square + 1e-300
            self.inverse_tail = self.outside / (self.diagonal + l2 + floor)
            if self.short:
                self.short.factorise((l2 + floor)[: self.problem.dense])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """The inverse curvature times a gradient."""
        head = gradient[:, self.members]
        solved = lapack.dpotrs(self.factor, head.reshape(-1, len(self.factor)).T, lower=True)[0]
        step = np.zeros(gradient.shape) if self.complete else self._solve_tail(gradient)
        if not self.complete and self.problem.fit_intercept:
            solved.T.reshape(head.shape)[:, len(self.head.dense)] -= np.einsum(
                "kj,kj->k", step, self.tail_centre
            )
        step[:, self.members] = solved.T.reshape(head.shape)
        return step

    def degrees_of_freedom(self) -> float:
        """How many penalised coefficients the data, rather than the ridge, decides."""
        inverse = lapack.dtrtri(self.factor, lower=True)[0]
        decided = (self.ridge > 0) - self.ridge * np.einsum("ij,ij->j", inverse, inverse)
        head = decided.sum() * self.problem.shape[0] * len(self.members) / len(self.factor)
        return float(head if self.complete else head + np.vdot(self.diagonal, self.inverse_tail))

    def _solve_tail(self, gradient: np.ndarray) -> np.ndarray:
        if self.problem.fit_intercept:  # acting as if the tail were centred parts it from the intercept
            gradient = gradient - gradient[:, -1:] * self.tail_centre
        step, dense = gradient * self.inverse_tail, self.problem.dense
        if self.short:
            step[:, :dense] = self.short.solve(gradient[:, :dense])
        return step

    def _mend_rare_members(self) -> None:
        """A sample can miss the few rows that give a rare level or a heavy tail its curvature."""
        lacking = self.mean * self.typical / 2 - self.matrix.diagonal()
        expected = self.matrix.diagonal() < 0.05 * self.mean * self.typical
        self.matrix.flat[:: len(self.matrix) + 1] += np.where(expected, lacking, 0)

    def _measure_tail(self, point: np.ndarray) -> None:
        problem, axes = self.problem, self.problem.axes
        only_levels = not (problem.layout.sparse or self.outside[: problem.dense].any())

        def sums(block: Block, found: Derivatives) -> tuple[np.ndarray, np.ndarray]:
            first = sum_rows(block.rows, axes, found.curvatures)
            return first, first.copy() if only_levels else sum_rows(block.rows, axes, found.curvatures, True)

        first, second = problem.total_of_curvature(point, sums)
        self.tail_centre = first * (problem.to_raw * self.outside) / np.maximum(first[:, -1:], 1e-300)
        self.diagonal = second * (problem.to_raw * self.outside) * (problem.to_raw / problem.weight)


def _is_joint(problem: Problem, members: int) -> bool:
    """Whether the matrix spans all outputs. Otherwise one matrix, at the mean curvature, serves each."""
    outputs = problem.shape[0]
    return outputs > 1 and outputs * members <= JOINT_HEAD


def _head_matrix(
    problem: Problem, point: np.ndarray, head: Head, joint: bool
) -> tuple[np.ndarray, float, float]:
    """The matrix, the mean curvature, and how many rows' worth of information went in."""
    axes, coupled, outputs = problem.axes, problem.goal.link == "softmax", problem.shape[0]

    def measure(block: Block, found: Derivatives) -> tuple[Any, ...]:
        mean = found.curvatures[0] if outputs == 1 else found.curvatures.mean(axis=0)
        if not joint:
            matrix = gram(block.rows, axes, head, np.sqrt(mean)[None])
        elif coupled:
            chances = found.slopes + block.weights * (block.targets == np.arange(outputs)[:, None])
            matrix = gram(block.rows, axes, head, chances / np.sqrt(np.maximum(block.weights, 1e-300)))
        else:
            matrix = np.zeros((outputs, len(head.members)) * 2)
            for k, own in enumerate(np.sqrt(found.curvatures)):
                matrix[k, :, k] = gram(block.rows, axes, head, own[None])[0, :, 0]
        relative = mean / (mean.max(initial=0) or 1)
        return matrix, float(mean.sum()), float(relative.sum() ** 2 / (relative @ relative or 1))

    matrix, total, informative = problem.total_of_curvature(point, measure)
    if joint and coupled:  # chances sum to 1, so each diagonal block is the sum of the others beside it
        own = np.arange(outputs)
        matrix[own, :, own] = 0
        matrix[own, :, own] = -matrix.sum(axis=2)
        matrix *= -1
    if not problem.fit_intercept:
        matrix[:, len(head.dense)] = matrix[..., len(head.dense)] = 0
    size = math.isqrt(matrix.size)
    return matrix.reshape(size, size) / problem.weight, total / problem.weight, informative
