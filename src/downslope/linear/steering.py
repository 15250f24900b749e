"""Which way to step, and when the curvature behind that choice is worth measuring again."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from downslope.linear import short
from downslope.linear.curvature import JOINT_HEAD, LARGEST_HEAD, Curvature, sample_size, usual_head
from downslope.linear.problem import Problem
from downslope.linear.steps import Secant, proximal_newton, quasi_newton
from downslope.parts.penalties import Penalty

SMALLEST_WORKING_SET = 128
QUADRATIC_STRIDE = 4  # exact curvature solves squared error in one step, so a sample must save more
WIDE = 100_000  # coefficients, past which a long memory of secants costs more than a pass


class Proposal(NamedTuple):
    step: np.ndarray
    promise: float  # the objective's rate of descent along the step: twice the gain, if all goes well
    beyond: float = 0.0  # a generous guess at the gain from coefficients outside the working set
    signs: np.ndarray | None = None  # a coefficient that would cross from this sign stops at zero

    def applied(self, point: np.ndarray, length: float) -> np.ndarray:
        moved = point + length * self.step
        if self.signs is not None:
            moved[moved * self.signs < 0] = 0
        return moved


class Steering:
    curvature: Curvature
    penalty: Penalty

    def __init__(self, problem: Problem) -> None:
        self.problem, self.stale, self.working_set = problem, True, False
        self.secants: deque[Secant] = deque(maxlen=10 if math.prod(problem.shape) < WIDE else 5)
        self.wants_short = False
        self._short: short.ShortCurvature | None = None
        self.samples: dict[int, Problem] = {}
        self.damping, self.effort, self.age, self.factorised = 0.0, 1, 0, False

    @property
    def sees_all(self) -> bool:
        """Whether one matrix covers all that can move, so that a promise can be believed."""
        return self.working_set or self.curvature.full

    def aim(self, penalty: Penalty) -> None:
        self.stale |= self.working_set and not penalty.has_l1
        self.penalty, self.factorised = penalty, False
        self.secants.clear()

    def sample(self, members: int) -> Problem:
        wanted = sample_size(self.problem, members) * self.effort
        stride = self.problem.rows // wanted
        if stride < (QUADRATIC_STRIDE if self.problem.is_quadratic else 2):
            return self.problem
        if stride not in self.samples:
            self.samples = {stride: self.problem.thinned(wanted)}
        return self.samples[stride].with_loss(self.problem.loss)

    def short_at(self, point: np.ndarray) -> short.ShortCurvature:
        if self._short is None or not self.problem.is_quadratic:
            self._short = short.ShortCurvature(self.problem, point)
        self.wants_short = True
        return self._short

    def propose(self, point: np.ndarray, gradient: np.ndarray, negligible: float) -> Proposal:
        """A gain below `negligible` is not worth a larger working set."""
        if self.stale or self._beyond(point, gradient) > negligible:
            self._measure(point, gradient)
        penalty = self.penalty
        step = self._proximal_step(point, gradient) if penalty.has_l1 else None
        if step is not None:
            rise = (penalty.l1 * (np.abs(point + step) - np.abs(point))).sum()
            promise = -float(np.vdot(gradient + penalty.l2 * point, step) + rise)
            return Proposal(step, max(promise, 0.0), self._beyond(point, gradient))
        if not self.factorised:
            self.curvature.factorise(penalty.l2, self.damping)
            self.factorised = True
        if penalty.has_l1:
            return self._within_signs(point, penalty.steepest(point, gradient))
        steepest = gradient + penalty.l2 * point
        step = quasi_newton(self.curvature, self.secants, steepest)
        if not self.curvature.complete and self.problem.layout.categories:
            step = self.problem.balanced(point + step) - point
        return Proposal(step, max(-float(np.vdot(steepest, step)), 0.0))

    def release(self) -> bool:
        """Drop the damping, which shrinks a promise along with its step. Says whether there was any."""
        if not (self.damping and self.sees_all):
            return False
        self.damping, self.stale, self.factorised = 0.0, self.stale or self.age > 0, False
        return True

    def learn(self, move: np.ndarray, gradient_change: np.ndarray) -> None:
        gradient_change += self.penalty.l2 * move
        if (product := float(np.vdot(move, gradient_change))) > 0:
            self.secants.append(Secant(move, gradient_change, product))

    def review(self, length: float, achieved: float, ratio: float, objectives: list[float]) -> None:
        """A step of this length `achieved` that share of its promise, which was `ratio` times the last."""
        problem, sampled = self.problem, self.curvature.sampled
        self.age += 1
        if problem.is_piecewise or not self.sees_all:
            least, easing = (1e-6, 10) if self.sees_all else (1e-3, 4)
            self.damping = min(max(4 * self.damping, least), 1) if length < 0.3 else self.damping / easing
        if length == 0:
            self.secants.clear()
            self.stale, self.effort = True, 16 * self.effort
        elif not self.sees_all:
            far = self.age < len(objectives) and objectives[-1 - self.age] > 1.3 * objectives[-1]
            self.stale = (far or length < 0.1) and self.age >= 2 and not problem.is_quadratic
            # The exact inverse costs about a pass per 20 rows: buy it once that much is spent.
            if (
                self.age > (2 if self.wants_short else 8 + problem.rows / 20)
                and short.suits(problem)
                and self.curvature.outside[: problem.dense].any()
            ):
                self.stale = self.wants_short = True
        else:
            misjudged = (length != 1 or abs(achieved - 1) > 0.15) and self.age == 1
            far = objectives[-2] > 1.02 * objectives[-1] and not problem.is_quadratic
            slow = ratio > 0.15 and self.age >= (4 if sampled or problem.is_piecewise else 2)
            self.effort *= 4 if slow and sampled and not far else 1
            met_a_corner = problem.is_piecewise and not sampled and length < 1
            self.stale = slow or (misjudged and far) or met_a_corner

    def _proximal_step(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray | None:
        curvature = self.curvature
        if self.sees_all:
            return proximal_newton(curvature, self.secants, self.penalty, point, gradient, self.damping)
        if curvature.short and point.size == self.problem.dense + 1:
            brake = (self.damping + 1e-5) * curvature.mean
            return curvature.short.proximal_step(self.penalty, point[0], gradient[0], brake)[None]
        return None

    def _within_signs(self, point: np.ndarray, steepest: np.ndarray) -> Proposal:
        """With too many non-zeros for a matrix, take a smooth step on which no sign changes."""
        signs = np.where(point != 0, np.sign(point), -np.sign(steepest)) * (self.penalty.l1 > 0)
        step = quasi_newton(self.curvature, self.secants, steepest, (point != 0) | (steepest != 0))
        step[(point == 0) & (step * signs < 0)] = 0
        return Proposal(step, max(-float(np.vdot(steepest, step)), 0.0), signs=signs)

    def _measure(self, point: np.ndarray, gradient: np.ndarray) -> None:
        working_set = self._choose_working_set(point, gradient) if self.penalty.has_l1 else None
        chosen = usual_head(self.problem) if working_set is None else working_set
        self.working_set = working_set is not None
        sample = self.sample(int(chosen.sum()) + 1)
        self.curvature = Curvature(self.problem, sample, point, chosen, tail=not self.working_set)
        if self.wants_short and not self.sees_all:
            self.curvature.short = self.short_at(point)
        self.age, self.stale, self.factorised = 0, False, False
        if self.sees_all or self.wants_short:
            self.secants.clear()

    def _beyond(self, point: np.ndarray, gradient: np.ndarray) -> float:
        if not self.working_set or self.curvature.complete:
            return 0.0
        excess = np.maximum(np.abs(gradient) - self.penalty.l1, 0) * self.curvature.outside
        gains = (excess * excess).sum(axis=0) / np.maximum(self.problem.mean_square, 1e-300)
        return 10 * float(gains.sum()) / max(self.curvature.mean, 1e-300)

    def _choose_working_set(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray | None:
        """The non-zero coefficients and those that most want to be, if one matrix can hold them."""
        outputs, free = len(point), self.problem.free
        limit = (LARGEST_HEAD if outputs == 1 else JOINT_HEAD // outputs) - 1
        if np.count_nonzero(free) <= min(2 * SMALLEST_WORKING_SET, limit):
            return free
        support = point.any(axis=0)
        held = int(support.sum())
        if held > 0.8 * limit:
            return None
        urge = np.abs(gradient).max(axis=0) / np.maximum(self.penalty.l1, 1e-300)
        urge[support], urge[-1] = np.inf, 0
        cheap = max(SMALLEST_WORKING_SET, math.isqrt(int(16 * self.problem.cells_per_row)))  # as one pass
        size = min(max(cheap, 3 * held // 2), max(int((urge > 0.85).sum()), held + 32), limit, len(free))
        chosen = np.zeros(len(free), bool)
        chosen[np.argpartition(urge, -size)[-size:]] = True
        return chosen & free
