"""The `auto` optimizer's loop: exact gradients, steered by measured curvature, with a line search."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from downslope.linear.curvature import usual_head
from downslope.linear.problem import Problem
from downslope.linear.steering import Proposal, Steering
from downslope.parts.penalties import Penalty

# Told of each step: a way to get the point, its mean loss, and the step's length.
OnStep = Callable[[Callable[[], np.ndarray], float, float], None]

SKETCH_CELLS = 1_000_000  # on less data, a pass costs no more than a step on a sample
COSTLY_CELLS = 100_000  # from here, a pass is worth sparing
NEGLIGIBLE = 1e-10  # an objective below this share of the first one counts as zero
ROUNDING = 1e-6  # a gap that no step can close counts as converged below this
SEPARABLE = 1e-6  # a mean log loss below this comes only from coefficients that run away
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
        self.steering, self.steps, self.floor = Steering(problem), 0, 0.0
        self.restart(problem, point)

    def restart(self, problem: Problem, point: np.ndarray) -> None:
        """Carry on from another point, or with another loss on the same rows."""
        self.problem, self.point, self.loss, self.gradient = problem, point, math.nan, np.empty(0)
        self.steering.problem, self.steering.stale = problem, True

    def minimise(
        self, penalty: Penalty, tolerance: float, most_steps: int, on_step: OnStep | None = None
    ) -> Solution:
        steering = self.steering
        steering.aim(penalty)
        if not self.gradient.size:
            self._start(penalty, tolerance)
        objectives, last_promise, trusted = [self.loss + penalty.value(self.point)], math.inf, False
        # Without a penalty, the loss of separable classes only creeps toward zero.
        creeps = self.problem.goal.name == "log_loss" and not (penalty.has_l1 or penalty.l2.any())
        vanished = SEPARABLE if creeps else 0.0 if self.problem.is_quadratic else self.floor
        while True:
            objective = objectives[-1]
            scale = max(objective, self.floor) or 1.0
            proposal = steering.propose(self.point, self.gradient, tolerance * scale / 2)
            promise, ratio = proposal.promise, proposal.promise / last_promise
            gap, leap = self._gap(objectives, promise, ratio if trusted else 1.0)
            gap = min(gap + proposal.beyond, max(objective, 0.0)) / scale  # no objective is below zero
            if gap <= tolerance < (doubt := self._doubt(penalty, scale)):
                gap, leap = doubt, False
                if promise < 1e-6 * doubt * scale and steering.secants:  # they have shrunk the step away
                    steering.secants.clear()
                    continue
            if gap <= tolerance < objective / scale and objective > vanished and steering.release():
                continue
            if gap <= tolerance or objective <= vanished:
                point = proposal.applied(self.point, 1.0) if leap else self.point
                return Solution(point, objective - leap * promise / 2, gap, True)
            if self.steps >= most_steps:
                return Solution(self.point, objective, gap, False)
            length = self._search(proposal, penalty, objectives)
            if length == 0 and steering.age == 0:  # even fresh curvature leads nowhere
                return Solution(self.point, objective, gap, gap <= ROUNDING or objective <= self.floor)
            if length and on_step:
                on_step(lambda: self.point, self.loss, length)
            achieved = 2 * (objective - objectives[-1]) / promise if length else 0.0
            trusted, last_promise = length == 1 and abs(achieved - 1) < 0.1, promise or math.inf
            steering.review(length, achieved, ratio, objectives)

    def _start(self, penalty: Penalty, tolerance: float) -> None:
        problem = self.problem
        if problem.scaling.cells > SKETCH_CELLS and self.steps == 0 and not self.point[:, :-1].any():
            self._sketch(penalty, tolerance)
        self.loss, self.gradient = problem.evaluate(self.point)
        self.floor = self.floor or NEGLIGIBLE * (self.loss + penalty.value(self.point))

    def _sketch(self, penalty: Penalty, tolerance: float) -> None:
        """On tall data, solve a sample first: its optimum is close, and its passes are cheap."""
        problem = self.problem
        if problem.rows < 30 * self.point.size or not np.array_equal(usual_head(problem), problem.free):
            return
        sample = self.steering.sample(int(problem.free.sum()) + 1)
        if 10 * self.point.size < sample.rows < problem.rows / 3:
            # A light ridge keeps a sample that happens to be separable from running away.
            ridge = (problem.goal.classes > 0) * 0.1 / sample.rows * problem.mean_square
            ridge[-1] = 0
            noise = max(tolerance, 0.1 * self.point.size / sample.rows)
            solution = Newton(sample, self.point).minimise(penalty._replace(l2=penalty.l2 + ridge), noise, 30)
            self.point = solution.point

    def _gap(self, objectives: list[float], promise: float, ratio: float) -> tuple[float, bool]:
        """The gap that would be left, and whether that counts on taking the proposed step unchecked."""
        if self.steering.sees_all:
            near = promise < 1e-3 * objectives[-1] and not self.problem.is_piecewise
            if near and self.problem.is_quadratic and self.steering.curvature.exact:
                return 1e-3 * promise, True
            leap = near and ratio < 0.05  # the last steps kept their promises, each far smaller than before
            return promise * (4 * ratio if leap else 1), leap
        if self.steering.curvature.short:
            return 10 * promise, False
        # A diagonal misses slow directions, so also extrapolate the recent gains.
        window = max(len(objectives) // 4, 1)
        if len(objectives) <= 2 * window:
            return 100 * promise, False
        earlier = objectives[-1 - 2 * window] - objectives[-1 - window]
        recent = objectives[-1 - window] - objectives[-1]
        ahead = recent * recent / max(earlier - recent, 0.1 * recent, 1e-300)
        return 20 * min(max(promise, ahead), 1e4 * promise), False

    def _doubt(self, penalty: Penalty, scale: float) -> float:
        """A second estimate of the gap, from the gradient alone, for where L1 may have left steps stuck."""
        if not penalty.has_l1 or (
            self.steering.sees_all and 2 * np.count_nonzero(self.point) < self.problem.rows
        ):
            return 0.0
        pull = np.abs(penalty.steepest(self.point, self.gradient))
        return min(float(np.vdot(pull, np.abs(self.point))) / scale, 1.0) ** 2

    def _evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Exact curvature tells all about squared error with no pass, unless rounding could show."""
        problem, curvature = self.problem, self.steering.curvature
        if problem.is_quadratic and curvature.exact and problem.scaling.cells > COSTLY_CELLS:
            move, change = (point - self.point)[0], np.zeros_like(self.gradient)
            change[0, curvature.members] = curvature.matrix @ move[curvature.members]
            loss = self.loss + float(move @ (self.gradient + change / 2)[0])
            if len(move) * (move @ move) < 1e5 * loss:
                return loss, self.gradient + change
        return problem.evaluate(point)

    def _search(self, proposal: Proposal, penalty: Penalty, objectives: list[float]) -> float:
        """Move along the step far enough to gain, and return the length: 0 if no length gains."""
        length, objective = 1.0, objectives[-1]
        for _ in range(LINE_SEARCH_TRIALS if proposal.promise > 0 else 0):
            point, expected = proposal.applied(self.point, length), length * proposal.promise
            loss, gradient = self._evaluate(point)
            reached = loss + penalty.value(point)
            if reached < objective and reached <= objective - 1e-4 * expected:
                self.steering.learn(point - self.point, gradient - self.gradient)
                self.point, self.loss, self.gradient, self.steps = point, loss, gradient, self.steps + 1
                objectives.append(reached)
                return length
            if expected < 1e-14 * objective:
                break
            # The minimum of the parabola through what is known, kept within reason.
            shrinkage = expected / (2 * (reached - objective + expected)) if math.isfinite(reached) else 0.0
            length *= min(max(shrinkage, 0.05), 0.5)
        return 0.0
