"""The exact inverse curvature of many dense columns on few rows, through a matrix of rows by rows."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from downslope.data.blocks import Block
from downslope.data.sources import total_in_order
from downslope.linear.problem import Derivatives, Problem
from downslope.parts.penalties import Penalty

MOST_ROWS = 4096
MOST_STEPS = 50
SHARED_CELLS = 200_000
LEAST_RIDGE = 1e-8  # of the mean curvature, so that alpha=0 has an inverse too


def suits(problem: Problem) -> bool:
    return problem.source.in_memory and problem.rows <= min(MOST_ROWS, problem.dense)


class ShortCurvature:
    """Woodbury's identity for `Z^T Z + ridge`, where Z holds the centred rows times root curvatures."""

    def __init__(self, problem: Problem, point: np.ndarray) -> None:
        def present(block: Block, found: Derivatives) -> tuple[list[np.ndarray], list[np.ndarray]]:
            kept = slice(None) if block.weights.all() else block.weights > 0
            return [block.rows.numbers[kept]], [found.curvatures.mean(axis=0)[kept]]

        numbers, pieces = problem.total_of_curvature(point, present)
        rows, curvatures = np.concatenate(numbers, dtype=np.float64), np.concatenate(pieces)
        rows -= problem.axes.centre
        rows *= problem.to_raw[: problem.dense]
        if np.isnan(sums := curvatures @ rows).any():
            sums = curvatures @ np.nan_to_num(rows, copy=False)
        self.mean, self.fit_intercept = curvatures.sum() / problem.weight + 1e-300, problem.fit_intercept
        self.centre = sums / (self.mean * problem.weight) * problem.fit_intercept
        self.roots = np.sqrt(curvatures / problem.weight)
        rows -= self.centre
        rows *= self.roots[:, None]
        self.rows, self._pattern = rows, np.zeros(problem.dense)
        self._moves, self._threads = problem.free[: problem.dense], problem.source.threads

    def overlaps(self, inverse_ridge: np.ndarray) -> np.ndarray:
        """`Z @ diag(inverse_ridge) @ Z.T`. Along a path only the ridge's size changes, so this is kept."""
        size = inverse_ridge.max(where=self._moves, initial=1e-300)
        pattern = np.where(self._moves, inverse_ridge, 0) / size
        if (np.abs(pattern - self._pattern) > 1e-9 * pattern).any() or not self._pattern.any():
            self._pattern, self._overlaps = pattern, _overlaps(self.rows, pattern, self._threads)
        return self._overlaps * size

    def factorise(self, ridge: np.ndarray) -> None:
        self.inverse = 1 / np.maximum(ridge, LEAST_RIDGE * self.mean)
        self.factor = _factor(self.overlaps(self.inverse))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = gradient * self.inverse
        return step - cho_solve(self.factor, self.rows @ step.T).T @ self.rows * self.inverse

    def proximal_step(
        self, penalty: Penalty, point: np.ndarray, gradient: np.ndarray, brake: float
    ) -> np.ndarray:
        """The minimum of the quadratic model plus L1, for one output and no other columns.

        Given the step's effect on the rows, each coefficient has a closed form; Newton's method finds that
        effect. `brake` is a ridge on the step itself, which keeps this well posed.
        """
        coef, l1, l2 = point[:-1], penalty.l1[:-1], penalty.l2[:-1]
        slope = gradient[:-1] - gradient[-1] * self.centre
        ridge = np.maximum(l2 + brake, LEAST_RIDGE * self.mean)

        def respond(effect: np.ndarray) -> tuple[np.ndarray, float]:
            pull = (ridge - l2) * coef - slope - effect @ self.rows
            new = (pull - np.clip(pull, -l1, l1)) / ridge
            return new, float(effect @ (effect / 2 + self.rows @ coef) + (ridge * new) @ new / 2)

        effect = np.zeros(len(self.rows))
        new, cost = respond(effect)
        for _ in range(MOST_STEPS):
            miss, active = effect - self.rows @ (new - coef), new != 0
            move = -cho_solve(
                _factor(_overlaps(self.rows[:, active], 1 / ridge[active], self._threads)), miss
            )
            for length in 0.25 ** np.arange(20):
                new, reached = respond(effect + length * move)
                if reached <= cost + 1e-4 * length * (miss @ move):
                    break
            effect, cost = effect + length * move, reached
            if length == 1 and np.array_equal(active, new != 0):
                break
        step = new - coef
        return np.append(step, -gradient[-1] / self.mean * self.fit_intercept - self.centre @ step)


def _overlaps(rows: np.ndarray, weights: np.ndarray, threads: int) -> np.ndarray:
    scaled = rows if np.allclose(weights, 1, rtol=1e-9) else rows * np.sqrt(weights)
    parts = np.array_split(scaled, 2 if scaled.size > SHARED_CELLS else 1, axis=1)
    return total_in_order(lambda part: part @ part.T, parts, None, threads)


def _factor(overlaps: np.ndarray) -> tuple[np.ndarray, bool]:
    overlaps.flat[:: len(overlaps) + 1] += 1
    return cho_factor(overlaps.T, overwrite_a=True)
