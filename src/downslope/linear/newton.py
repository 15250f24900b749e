"""The `auto` optimizer's loop: exact gradients, steered by measured curvature and corrected by secants."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from downslope.linear.curvature import JOINT_HEAD, LARGEST_HEAD, Curvature, sample_size, usual_head
from downslope.linear.problem import Problem
from downslope.linear.steps import Secant, proximal_newton, quasi_newton
from downslope.parts.losses import SquaredError
from downslope.parts.penalties import Penalty

OnStep = Callable[[np.ndarray, float, float], None]  # the point, its mean loss and the step's length

SMALLEST_WORKING_SET = 128
NEGLIGIBLE = 1e-10  # an objective below this share of the first one counts as zero
LINE_SEARCH_TRIALS = 40


class Solution(NamedTuple):
    point: np.ndarray
    objective: float
    gap: float  # how far the objective may be above its optimum, relative to it
    converged: bool
    bounded: bool = False  # whether `gap` is proved rather than estimated


class Newton:
    """Keeps its point, gradient and curvature between calls, so that a new penalty starts warm."""

    def __init__(self, problem: Problem, point: np.ndarray) -> None:
        self.problem, self.point = problem, point
        self.curvature: Curvature | None = None
        self.gradient = np.empty(0)
        self.samples: dict[int, Problem] = {}
        self.steps, self.damping, self.effort, self.floor = 0, 0.0, 1, 0.0

    def switch_to(self, problem: Problem) -> None:
        """Carry on with another loss on the same rows."""
        self.problem, self.gradient, self.curvature = problem, np.empty(0), None

    def minimise(
        self, penalty: Penalty, tolerance: float, most_steps: int, on_step: OnStep | None = None
    ) -> Solution:
        self.penalty, self.has_l1 = penalty, bool(penalty.l1.any())
        if not self.gradient.size:
            self._start(tolerance)
        self.secants: deque[Secant] = deque(maxlen=10 if self.point.size < 100_000 else 5)
        self.working_set, self.ready = False, False
        objectives, last_promise, stale, trusted = (
            [self.loss + penalty.value(self.point)],
            math.inf,
            False,
            False,
        )
        while True:
            if (
                stale
                or self.curvature is None
                or (self.has_l1 and not self.curvature.complete and self._may_regrow())
            ):
                self._measure()
            step, promise, beyond = self._propose()
            scale, ratio = max(objectives[-1], self.floor), promise / last_promise
            gap, leap = self._gap(objectives, promise, ratio if trusted else 1.0)
            gap = min(gap + beyond, objectives[-1])  # no objective is below zero
            if gap <= tolerance * scale or (objectives[-1] <= self.floor and not self._is_quadratic()):
                point = self._moved(step, 1.0) if leap else self.point
                return Solution(point, objectives[-1] - leap * promise / 2, gap / (scale or 1), True)
            if self.steps >= most_steps:
                return Solution(self.point, objectives[-1], gap / scale, False)
            length = self._search(step, promise, objectives[-1])
            if (
                length == 0 and self.age == 0
            ):  # even fresh curvature leads nowhere: rounding has the last word
                return Solution(self.point, objectives[-1], gap / scale, gap <= max(1e-6 * scale, self.floor))
            if length and on_step:
                on_step(self.point, self.loss, length)
            objectives.append(self.loss + penalty.value(self.point))
            achieved = (objectives[-2] - objectives[-1]) / (promise / 2)
            trusted = length == 1 and abs(achieved - 1) < 0.1
            stale = self._is_stale(length, achieved, ratio, objectives)
            last_promise = promise

    def _start(self, tolerance: float) -> None:
        """On tall data, solve a sample first: its optimum is close, and its passes are cheap."""
        problem = self.problem
        chosen = usual_head(problem)
        if self.steps == 0 and np.array_equal(chosen, problem.free) and not self.point[:, :-1].any():
            sample = self._sample(int(chosen.sum()) + 1)
            if sample.rows * 3 < problem.rows and sample.rows > 10 * self.point.size:
                sketch = Newton(sample, self.point)
                # A light ridge keeps a sample that happens to be separable from running away.
                ridge = (
                    (problem.goal.link != "identity") * 0.1 / sample.rows * problem.mean_square * problem.free
                )
                ridge[-1] = 0
                penalty = self.penalty._replace(l2=self.penalty.l2 + ridge)
                self.point = sketch.minimise(
                    penalty, max(tolerance, 0.1 * self.point.size / sample.rows), 30
                ).point
        self.loss, self.gradient = problem.evaluate(self.point)
        self.floor = self.floor or NEGLIGIBLE * (self.loss + self.penalty.value(self.point))

    def _sample(self, members: int) -> Problem:
        wanted = sample_size(self.problem, members) * self.effort
        stride = self.problem.rows // wanted
        if stride < 2:
            return self.problem
        if stride not in self.samples:
            self.samples = {stride: self.problem.thinned(wanted)}
        return self.samples[stride].with_loss(self.problem.loss)

    def _is_quadratic(self) -> bool:
        return isinstance(self.problem.loss, SquaredError)

    def _may_regrow(self) -> bool:
        return self.working_set or not self.ready

    def _measure(self) -> None:
        chosen = self._choose_working_set() if self.has_l1 else None
        self.working_set = chosen is not None
        if chosen is None:
            chosen = usual_head(self.problem)
        sample = self._sample(int(chosen.sum()) + 1)
        self.curvature = Curvature(self.problem, sample, self.point, chosen, tail=not self.working_set)
        self.age, self.ready = 0, False
        if self.curvature.full or self.working_set:
            self.secants.clear()

    def _violations(self) -> np.ndarray:
        """Per coefficient, about twice what moving it alone would gain, times the mean curvature."""
        steepest = self.penalty.steepest(self.point, self.gradient)
        return (steepest * steepest).sum(axis=0) / np.maximum(self.problem.mean_square, 1e-300)

    def _choose_working_set(self) -> np.ndarray | None:
        """The non-zero coefficients and those that most want to be, if one matrix can hold them."""
        outputs, free = len(self.point), self.problem.free
        limit = (LARGEST_HEAD if outputs == 1 else JOINT_HEAD // outputs) - 1
        if np.count_nonzero(free) <= min(2 * SMALLEST_WORKING_SET, limit):
            return free
        support = self.point.any(axis=0)
        held = int(support.sum())
        if held > 0.8 * limit:
            return None
        urge = np.abs(self.gradient).max(axis=0) / np.maximum(self.penalty.l1, 1e-300)
        urge[support], urge[-1] = np.inf, 0
        size = min(max(SMALLEST_WORKING_SET, held + held // 4, min(2 * held, int((urge > 0.9).sum()))), limit)
        chosen = np.zeros(len(free), bool)
        chosen[np.argsort(urge)[-size:] if size >= len(urge) else np.argpartition(urge, -size)[-size:]] = True
        return chosen & free

    def _propose(self) -> tuple[np.ndarray, float, float]:
        """A step, twice the gain that it promises, and the same for coefficients outside a working set."""
        curvature, penalty, point, gradient = self.curvature, self.penalty, self.point, self.gradient
        assert curvature is not None
        self.orthant = None
        if self.has_l1 and (self.working_set or curvature.full):
            secants = self.secants if curvature.full else deque()
            step = proximal_newton(curvature, secants, penalty, point, gradient, self.damping, 1e-9)
            rise = (penalty.l1 * (np.abs(point + step) - np.abs(point))).sum()
            beyond = 0.0 if curvature.complete else self._violations()[curvature.outside].sum()
            promise = -np.vdot(gradient + penalty.l2 * point, step) - rise
            self.ready = True
            return step, max(float(promise), 0.0), 10 * beyond / max(curvature.mean, 1e-300)
        if not self.ready:
            curvature.factorise(penalty.l2, self.damping)
            self.ready = True
        if self.has_l1:  # too many non-zeros for a matrix: descend within the present signs
            steepest = penalty.steepest(point, gradient)
            self.orthant = np.where(point != 0, np.sign(point), -np.sign(steepest)) * (penalty.l1 > 0)
            step = quasi_newton(curvature, self.secants, steepest, (point != 0) | (steepest != 0))
            step[(point == 0) & (step * self.orthant < 0)] = 0
        else:
            steepest = gradient + penalty.l2 * point
            step = quasi_newton(curvature, self.secants, steepest)
            if not curvature.complete:
                step += point
                self.problem.balance(step)
                step -= point
        return step, max(-float(np.vdot(steepest, step)), 0.0), 0.0

    def _gap(self, objectives: list[float], promise: float, ratio: float) -> tuple[float, bool]:
        """The gap that would be left, and whether that counts on taking the proposed step unchecked."""
        curvature = self.curvature
        assert curvature is not None
        if curvature.full or self.working_set:
            smooth = not hasattr(self.problem.loss, "smoothing")
            if (
                self._is_quadratic()
                and curvature.exact
                and not self.has_l1
                and promise < 1e-3 * objectives[-1]
            ):
                return 1e-6 * promise, True
            leap = smooth and ratio < 0.05 and promise < 1e-3 * objectives[-1]
            return promise * (4 * ratio if leap else 1), leap
        # A diagonal misses slow directions, so also extrapolate the recent gains.
        window = max(len(objectives) // 4, 1)
        if len(objectives) <= 2 * window:
            return 100 * promise, False
        earlier = objectives[-1 - 2 * window] - objectives[-1 - window]
        recent = objectives[-1 - window] - objectives[-1]
        return max(2 * promise, 2 * recent * recent / max(earlier - recent, 0.1 * recent, 1e-300)), False

    def _is_stale(self, length: float, achieved: float, ratio: float, objectives: list[float]) -> bool:
        """Whether measuring the curvature again is likely to repay its cost."""
        curvature = self.curvature
        assert curvature is not None
        self.age += 1
        if hasattr(self.problem.loss, "smoothing"):
            self.damping = min(max(4 * self.damping, 1e-3), 1) if length < 0.3 else self.damping / 4
        if length == 0:
            self.secants.clear()
            self.effort *= 16
            return True
        if not curvature.full:
            far = self.age < len(objectives) and objectives[-1 - self.age] > 1.3 * objectives[-1]
            return far and self.age >= 2 and not self._is_quadratic()
        misjudged = (length != 1 or abs(achieved - 1) > 0.15) and self.age == 1
        far = objectives[-2] > 1.02 * objectives[-1] and not self._is_quadratic()
        slow = ratio > 0.15 and self.age >= (
            4 if curvature.sampled or hasattr(self.problem.loss, "smoothing") else 2
        )
        if slow and curvature.sampled and not far:
            self.effort *= 4
        return slow or (misjudged and far)

    def _moved(self, step: np.ndarray, length: float) -> np.ndarray:
        point = self.point + length * step
        if self.orthant is not None:
            point[point * self.orthant < 0] = 0
        return point

    def _search(self, step: np.ndarray, promise: float, objective: float) -> float:
        """Move along the step far enough to gain, and return the length: 0 if no length gains."""
        penalty, length = self.penalty, 1.0
        for _ in range(LINE_SEARCH_TRIALS if promise > 0 else 0):
            point = self._moved(step, length)
            loss, gradient = self.problem.evaluate(point)
            rise = loss + penalty.value(point) - objective
            if rise <= -1e-4 * length * promise and rise < 0:
                self._accept(point, loss, gradient)
                return length
            if abs(rise) < 1e-14 * objective and length * promise < 1e-13 * objective:
                break
            # The minimum of the parabola through what is known, kept within reason.
            shrinkage = length * promise / (2 * (rise + length * promise)) if math.isfinite(rise) else 0.0
            length *= min(max(shrinkage, 0.05), 0.5)
        return 0.0

    def _accept(self, point: np.ndarray, loss: float, gradient: np.ndarray) -> None:
        move = point - self.point
        change = gradient - self.gradient + self.penalty.l2 * move
        if (product := float(np.vdot(move, change))) > 0:
            self.secants.append(Secant(move, change, product))
        self.point, self.loss, self.gradient = point, loss, gradient
        self.steps += 1
