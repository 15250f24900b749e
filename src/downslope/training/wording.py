"""How scores are named and rounded, alike in findings, on the terminal and in reports."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from downslope.parts.losses import Goal
from downslope.runtime.checks import check_choice

METRIC_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "auc": "AUC",
}
HIGHER_IS_BETTER = ("r2", "accuracy", "auc")
SHARE = 0.5  # as `like`, it gives three decimals, however small the score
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


def checked_metric(metric: str, classes: int) -> str | None:
    """The user's choice, or None for "auto"."""
    check_choice("metric", metric, ["auto", *list(METRIC_NAMES)[slice(3, 6) if classes else slice(3)]])
    return None if metric == "auto" else metric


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
        return f"{score:.3g}" if abs(score) < 999.5 or abs(score) >= 1e12 else f"{score:,.0f}"
    magnitude = math.floor(math.log10(size)) if size else 0
    return f"{score:z,.{max(0, 3 - magnitude - (magnitude < 0))}f}"


def score_cells(named: Mapping[str, Mapping[str, Any]], loss: str) -> list[list[str]]:
    """A table, header first, with a row of scores for each name. A column's decimals line up."""
    lines = [[""], *([name] for name in named)]
    for metric in shown_metrics(named.values(), loss):
        scores = [own.get(metric) for own in named.values()]
        sizes = [
            abs(own[metric] or 0) for name, own in named.items() if name != "deviation" and metric in own
        ]
        like = SHARE if metric in HIGHER_IS_BETTER else min(sizes)
        cells = [metric_name(metric, loss), *(figure(score, like) for score in scores)]
        for line, cell in zip(lines, cells, strict=True):
            line.append(cell)
    return lines


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def best_trials(tuning: Mapping[str, Any], loss: str, most: int = 5) -> list[list[str]]:
    """A table, header first, of the best finalists of a search and of the defaults among them."""
    metric, numbered = tuning["metric"], enumerate(tuning["trials"], 1)
    finalists = [(number, trial) for number, trial in numbered if trial["status"] in ("best", "finalist")]
    finalists.sort(key=lambda pair: (pair[1]["status"] != "best", cost(metric, pair[1]["score"])))
    rows = [
        [
            str(number),
            own["kind"],
            figure(own["score"], finalists[0][1]["score"]),
            settings_text(own["settings"]) or "defaults",
        ]
        for place, (number, own) in enumerate(finalists)
        if place < most or not own["settings"]
    ]
    return [["trial", "model", f"validation {metric_name(metric, loss)}", "settings"], *rows]
