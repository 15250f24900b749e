"""How scores are named and rounded, alike in findings, on the terminal and in reports."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from downslope.parts.losses import Goal

METRIC_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "auc": "AUC",
}
HIGHER_IS_BETTER = ("r2", "accuracy", "auc")
_OWN_METRICS = {"squared_error": "rmse", "absolute_error": "mae", "log_loss": "log_loss"}


def headline(goal: Goal) -> str:
    """The metric that ranks models as their own loss does."""
    return _OWN_METRICS.get(goal.name, "loss")


def metric_name(metric: str, loss: str) -> str:
    return METRIC_NAMES.get(metric) or f"{loss.replace('_', ' ')} loss"


def shown_metrics(scores: Collection[Mapping[str, Any]], loss: str) -> list[str]:
    """Those that any model has. The model's own loss is among them unless another already shows it."""
    names = [*METRIC_NAMES, *["loss"] * (loss not in _OWN_METRICS)]
    return [metric for metric in names if any(own.get(metric) is not None for own in scores)]


def cost(metric: str, score: float | None) -> float:
    """A score turned so that less is better. An undefined one is the worst."""
    if score is None or not math.isfinite(score):
        return math.inf
    return -score if metric in HIGHER_IS_BETTER else score


def figure(score: float | None, like: float | None = None) -> str:
    """About four digits, and three decimals below 1. `like` lends its decimals, so that columns line up."""
    if score is None or math.isnan(score):
        return ""
    size = abs(score if like is None else like)
    if abs(score) >= 1e12 or not (1e-4 <= size < 1e12 or size == 0):
        return f"{score:.3g}"
    magnitude = math.floor(math.log10(size)) if size else 0
    return f"{score:z,.{max(0, 3 - magnitude - (magnitude < 0))}f}"
