"""Standard errors of an unpenalised generalised linear model."""

import numpy as np

from downslope.data.blocks import Block
from downslope.linear.gram import Head, gram
from downslope.linear.model import LinearModel, level_runs
from downslope.linear.problem import Derivatives, Problem, derivatives
from downslope.parts.rows import frozen

LIKELIHOODS = ("squared_error", "log_loss", "poisson", "gamma", "tweedie")
KNOWN_DISPERSION = ("log_loss", "poisson")
MOST_COEFFICIENTS = 2000
NULL_DIRECTION = 1e-11  # an eigenvalue below this share of the largest means that columns repeat each other


def has_errors(problem: Problem) -> bool:
    small = int(problem.free.sum()) <= MOST_COEFFICIENTS
    return problem.goal.name in LIKELIHOODS and problem.goal.outputs == 1 and small


def with_errors(problem: Problem, point: np.ndarray) -> tuple[LinearModel, int]:
    """The model with its standard errors, and the residual degrees of freedom.

    Levels are restated as distances from their category's average, which the data can decide. A
    coefficient that it cannot, such as that of a duplicate column, gets NaN.
    """
    head = Head.of(problem.free, problem.dense, problem.to_raw)
    information, pearson = _information(problem, point, head)
    kept = problem.free[head.members]
    members, information = head.members[kept], information[np.ix_(kept, kept)]
    size = np.sqrt(np.maximum(information.diagonal(), 1e-300))
    spectrum, directions = np.linalg.eigh(information / np.outer(size, size))
    decided = spectrum > NULL_DIRECTION * spectrum.max(initial=0)
    residual = problem.rows - int(decided.sum())
    dispersion = (
        1.0 if problem.goal.name in KNOWN_DISPERSION else pearson / residual if residual > 0 else np.nan
    )

    moves = np.zeros((len(problem.free), len(members)))
    moves[members] = directions * (problem.to_raw[members] / size)[:, None]
    coef = (point * problem.to_raw).T
    for run in level_runs(problem.layout) if problem.fit_intercept else ():
        for array in (moves, coef):
            average = problem.scaling.mean[run] @ array[run]
            array[run] -= average
            array[-1] += average
    moves[-1] -= problem.axes.centre @ moves[: problem.dense]
    reach = np.maximum(np.abs(moves).max(axis=1, initial=0), 1e-300)
    moves /= reach[:, None]
    errors = reach * np.sqrt(dispersion * (moves[:, decided] ** 2 / spectrum[decided]).sum(axis=1))
    errors[(np.abs(moves[:, ~decided]).max(axis=1, initial=0) > 1e-5) | ~problem.free] = np.nan
    model = LinearModel.fitted(problem.layout, coef, problem.axes.centre, problem.scaling)
    model.errors = errors[:, None]
    return model, residual


def _information(problem: Problem, point: np.ndarray, head: Head) -> tuple[np.ndarray, float]:
    """The expected curvature, summed with the weights as given, and Pearson's chi-square."""
    axes, loss, logged = problem.axes, problem.loss, problem.goal.link == "log"

    def measure(block: Block, found: Derivatives) -> tuple[np.ndarray, float]:
        expected = found.curvatures
        if logged:
            at_the_mean = block._replace(targets=frozen(np.exp(found.scores[0].clip(max=700))))
            expected = derivatives(at_the_mean, loss, found.scores).curvatures
        pearson = np.vdot(found.slopes, found.slopes / np.maximum(expected, 1e-300))
        return gram(block.rows, axes, head, np.sqrt(expected))[0, :, 0], float(pearson)

    return problem.total(point, measure)
