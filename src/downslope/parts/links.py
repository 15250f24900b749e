"""From scores of shape (rows, outputs) to predictions."""

import numpy as np

from downslope.parts.losses import Goal
from downslope.runtime.compiling import lean_kernel
from downslope.runtime.intrinsics import exp

LARGEST_EXPONENT = 709.0  # whose power of e is finite


def means(goal: Goal, scores: np.ndarray) -> np.ndarray:
    """A regression's predictions."""
    return np.exp(np.minimum(scores[:, 0], LARGEST_EXPONENT)) if goal.link == "log" else scores[:, 0]


def winners(scores: np.ndarray) -> np.ndarray:
    """Each row's class number."""
    return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.intp)


def has_probabilities(loss: str) -> bool:
    return loss in ("log_loss", "log_loss_ovr", "modified_huber")


def probabilities(goal: Goal, scores: np.ndarray) -> np.ndarray:
    """Shape (rows, classes). Rows sum to 1, and no class ranks above the winner, however large the scores."""
    if goal.name == "log_loss":
        chances = np.empty((len(scores), max(scores.shape[1], 2)))
        _softmax(np.ascontiguousarray(scores), chances, chances.reshape(-1))
        return chances
    both = scores if scores.shape[1] > 1 else np.stack([-scores[:, 0], scores[:, 0]]).T
    if goal.name == "log_loss_ovr":
        both = -np.logaddexp(0, -both)
        chances = np.exp(both - both.max(axis=1, keepdims=True))
    else:
        chances = np.clip(both, -1, 1) + 1
        chances[~chances.any(axis=1)] = 1
        tied = np.flatnonzero(chances.argmax(axis=1) != both.argmax(axis=1))  # clipping hid the winner
        chances[tied, both[tied].argmax(axis=1)] += 1e-9
    return np.divide(chances, chances.sum(axis=1, keepdims=True), order="C")


@lean_kernel
def _softmax(scores: np.ndarray, chances: np.ndarray, cells: np.ndarray) -> None:
    """A lone score is the second class's, against 0. `cells` is `chances` flattened."""
    rows, outputs = scores.shape
    if outputs == 1:
        for i in range(rows):
            odds = exp(-abs(scores[i, 0]))
            likelier = 1 / (1 + odds)
            cells[2 * i] = odds * likelier if scores[i, 0] > 0 else likelier
            cells[2 * i + 1] = likelier if scores[i, 0] > 0 else odds * likelier
        return
    for i in range(rows):
        top = -np.inf
        for k in range(outputs):
            top = scores[i, k] if scores[i, k] > top else top
        for k in range(outputs):
            chances[i, k] = scores[i, k] - top if scores[i, k] != top else 0.0  # which may be infinite
    for cell in range(len(cells)):  # one long loop, so that it vectorises
        cells[cell] = exp(cells[cell])
    for i in range(rows):
        total = 0.0
        for k in range(outputs):
            total += chances[i, k]
        for k in range(outputs):
            chances[i, k] /= total
