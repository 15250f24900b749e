"""A loss and its derivatives over a run of rows, with one score per row or several.

Scores, slopes and curvatures are float64 arrays of shape (outputs, rows or more), so that every loop
runs along the rows and vectorises. The length of `targets` says how many rows count.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from downslope.parts.losses import Loss, Softmax, curvature, slope, value
from downslope.runtime.compiling import OPTIONS, kernel
from downslope.runtime.intrinsics import exp, log

Array = np.ndarray


def differentiate(
    loss: Loss, targets: Array, weights: Array, scores: Array, slopes: Array, curvatures: Array
) -> float:
    """Fill in weighted slopes and curvatures (for softmax, the diagonal) and return the summed loss."""
    return _compiled(loss, targets, weights, scores, slopes, curvatures)


@kernel
def _compiled(
    loss: Loss, targets: Array, weights: Array, scores: Array, slopes: Array, curves: Array
) -> float:
    return differentiate(loss, targets, weights, scores, slopes, curves)


@overload(differentiate, strict=False, jit_options={**OPTIONS, "no_cfunc_wrapper": True})
def _choose(loss: Any, *arrays: Any) -> Any:
    return _coupled if loss.instance_class is Softmax else _separate


def _separate(
    loss: Loss, targets: Array, weights: Array, scores: Array, slopes: Array, curvatures: Array
) -> float:
    total, against_rest = 0.0, len(scores) > 1
    for k in range(len(scores)):
        for i in range(len(targets)):
            target = (1.0 if targets[i] == k else 0.0) if against_rest else targets[i]
            weight, score = weights[i], scores[k, i]
            score = score if weight != 0 else 0.0  # a row of no weight must not overflow the sums
            cost, pull = value(loss, target, score), slope(loss, target, score)
            bend = curvature(loss, target, score)
            total += weight * cost
            slopes[k, i], curvatures[k, i] = weight * pull, weight * bend
    return total


def _coupled(
    loss: Loss, targets: Array, weights: Array, scores: Array, slopes: Array, curvatures: Array
) -> float:
    rows, total = len(targets), 0.0
    highest, mass = curvatures[0], curvatures[1]  # scratch space until the last loop
    for i in range(rows):
        highest[i], mass[i] = scores[0, i], 0.0
    for k in range(1, len(scores)):
        for i in range(rows):
            highest[i] = max(highest[i], scores[k, i])
    for k in range(len(scores)):
        for i in range(rows):
            slopes[k, i] = exp(scores[k, i] - highest[i])
            mass[i] += slopes[k, i]
            total += weights[i] * (highest[i] - scores[k, i]) if targets[i] == k else 0.0
    for i in range(rows):
        total += weights[i] * log(mass[i])
        highest[i] = 1 / mass[i]
    for k in range(len(scores) - 1, -1, -1):  # the scratch row goes last
        for i in range(rows):
            chance = slopes[k, i] * highest[i]
            slopes[k, i] = weights[i] * (chance - (1.0 if targets[i] == k else 0.0))
            curvatures[k, i] = weights[i] * chance * (1 - chance)
    return total
