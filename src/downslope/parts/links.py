"""From scores of shape (rows, outputs) to predictions."""

import numpy as np

from downslope.parts.losses import Goal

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
    both = scores if scores.shape[1] > 1 else np.stack([-scores[:, 0], scores[:, 0]]).T
    if goal.name == "log_loss_ovr":
        both = -np.logaddexp(0, -both)
        chances = np.exp(both - both.max(axis=1, keepdims=True))
    elif goal.name == "log_loss":
        # Halving two mirrored scores leaves them the logit apart.
        both = np.clip(both if scores.shape[1] > 1 else both / 2, -1e300, 1e300)
        chances = np.exp(both - both.max(axis=1, keepdims=True))
    else:
        chances = np.clip(both, -1, 1) + 1
        chances[~chances.any(axis=1)] = 1
        tied = np.flatnonzero(chances.argmax(axis=1) != both.argmax(axis=1))  # clipping hid the winner
        chances[tied, both[tied].argmax(axis=1)] += 1e-9
    return np.divide(chances, chances.sum(axis=1, keepdims=True), order="C")
