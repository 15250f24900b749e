"""The results of `compare` and `tune`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from downslope.report.style import (
    BLUE,
    BLUES,
    INK,
    MUTED,
    ORANGE,
    RULE,
    canvas,
    legend,
    logarithmic,
    name_rows,
)
from downslope.report.subjects import model_of
from downslope.runtime.errors import DownslopeError
from downslope.studies.comparison import Comparison
from downslope.training.wording import cost, metric_name

MOST_RUNS = 20
MOST_LABELLED = 64


def scores(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Each run's cross-validated mean and deviation, and its test score, best first."""
    if not isinstance(comparison, Comparison):
        raise DownslopeError(f"Give what compare returns, not this {type(comparison).__name__}.")
    metric = comparison.metric
    best = comparison.best
    runs = sorted(comparison.runs, key=lambda run: (run is not best, cost(metric, run.merit(metric))))
    runs = runs[:MOST_RUNS]
    ax, entries = canvas(ax, comparison.metric_name, grid="x"), {}
    for place, run in enumerate(runs):
        if not run.model:
            ax.text(
                0.01,
                place,
                run.status,
                color=MUTED,
                style="italic",
                va="center",
                transform=ax.get_yaxis_transform(),
            )
            continue
        if (crossed := run.cross_validation) and metric in crossed.mean:
            mean, reach = crossed.mean[metric], crossed.deviation[metric]
            ax.hlines(place, mean - reach, mean + reach, color=BLUE, alpha=0.3, linewidth=4)
            entries["folds: mean ± deviation"] = ax.plot(mean, place, "o", color=BLUE, markersize=6)[0]
        entries["test"] = ax.plot(
            np.array(run.test[metric], float), place, "D", color=ORANGE, markersize=4.5
        )[0]
    name_rows(ax, [run.name for run in runs])
    legend(ax, [(mark, label) for label, mark in entries.items()])
    return ax


def trials(model: Any, ax: Axes | None = None) -> Axes:
    """Every trial of `tune` in order, at its first look. The worst few lie along the edge."""
    tuning, name = _tuning(model)
    sign = cost(tuning["metric"], 1.0)
    scored = [(n, trial) for n, trial in enumerate(tuning["trials"], 1) if trial["first_score"] is not None]
    ax = canvas(ax, "trial", f"validation {name}, first look")
    if not scored:
        return ax
    numbers, costs = np.array([(n, sign * trial["first_score"]) for n, trial in scored]).T
    statuses = np.array([trial["status"] for _, trial in scored])
    edge = np.nanmin(costs) + 3 * (np.nanmedian(costs) - np.nanmin(costs)) if len(costs) > 5 else np.inf
    heights, beyond = sign * np.minimum(costs, edge), costs > edge
    ax.step(numbers, sign * np.fmin.accumulate(np.minimum(costs, edge)), where="post", color=INK, linewidth=1)
    ax.plot(numbers[beyond], heights[beyond], "^" if sign > 0 else "v", color=RULE, markersize=4)
    entries = []
    for status, tint, size in ("cut early", RULE, 4), ("finalist", BLUE, 5), ("best", ORANGE, 8):
        if (own := (statuses == status) & ~beyond).any():
            entries.append((ax.plot(numbers[own], heights[own], "o", color=tint, markersize=size)[0], status))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    legend(ax, entries)
    return ax


def sweep(result: Any, ax: Axes | None = None) -> Axes:
    """Scores over step size and batch size, darker where better, from a `Comparison` or a tuned model."""
    points, metric, name = sweep_points(result)
    x: Any
    y: Any
    if not len(points):
        raise DownslopeError("No run here has both a learning_rate and a batch_size that are numbers.")
    ax, (steps, batches, found) = canvas(ax, "learning rate", "batch size", grid=""), points.T
    rates, sizes, sound = np.unique(steps), np.unique(batches), ~np.isnan(found)
    costs = cost(metric, 1.0) * found[sound]
    shades = 0.95 - 0.85 * np.searchsorted(np.sort(costs), costs) / max(len(costs) - 1, 1)  # by rank
    if len(rates) * len(sizes) <= min(MOST_LABELLED, 2 * len(points)):
        x, y, cells = np.searchsorted(rates, steps), np.searchsorted(sizes, batches), (len(sizes), len(rates))
        table = np.full(cells, np.nan)
        table[y[sound], x[sound]] = shades
        ax.pcolormesh(
            *(np.arange(n + 1) - 0.5 for n in cells[::-1]), table, cmap=BLUES, vmin=0, vmax=1, ec="white"
        )
        for across, up, score in zip(x, y, found, strict=True):
            tint = MUTED if np.isnan(score) else "white" if table[up, across] > 0.5 else INK
            text = "diverged" if np.isnan(score) else f"{score:.3g}" if abs(score) < 1e3 else f"{score:.4g}"
            ax.text(across, up, text, ha="center", va="center", color=tint, fontsize=8.5)
        ax.set_xticks(range(len(rates)), [f"{rate:g}" for rate in rates])
        ax.set_yticks(range(len(sizes)), [f"{size:,.0f}" for size in sizes])
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        ax.set_title(name, loc="left", fontsize=10, color=INK)
        return ax
    ax.scatter(steps[sound], batches[sound], 70, BLUES(shades), edgecolors=RULE, linewidths=0.5)
    (lost,) = ax.plot(steps[~sound], batches[~sound], "x", color=ORANGE)
    logarithmic(ax, "x", rates[0], rates[-1])
    logarithmic(ax, "y", sizes[0], sizes[-1])
    marks = [Line2D([], [], marker="o", linestyle="", color=BLUES(shade), mec=RULE) for shade in (0.95, 0.1)]
    legend(ax, [(marks[0], f"better {name}"), (marks[1], "worse"), *[(lost, "diverged")] * (not sound.all())])
    return ax


def sweep_points(result: Any) -> tuple[np.ndarray, str, str]:
    """Rows of (learning rate, batch size, score or NaN if it diverged), then the metric and its name."""
    if isinstance(result, Comparison):
        metric, name = result.metric, result.metric_name
        tried = [(run.recipe.parameters(), run.merit(metric), run.status) for run in result.runs]
    else:
        tuning, name = _tuning(result)
        metric = tuning["metric"]
        tried = [(own["settings"], own["first_score"], own["status"]) for own in tuning["trials"]]
    points = [
        (settings.get("learning_rate"), settings.get("batch_size"), np.nan if score is None else score)
        for settings, score, status in tried
        if score is not None or status == "diverged"
    ]
    numeric = [point for point in points if not any(isinstance(entry, str | None) for entry in point)]
    return np.array(numeric, np.float64), metric, name


def _tuning(given: Any) -> tuple[dict[str, Any], str]:
    model = model_of(given)
    if "tuning" not in model.record:
        raise DownslopeError("This model did not come from tune, so it has no trials.")
    return model.record["tuning"], metric_name(model.record["tuning"]["metric"], model.fit.goal.name)
