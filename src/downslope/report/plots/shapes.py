"""A model drawn over its data, where there are few enough columns to see."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D

from downslope.parts import links
from downslope.report.style import COLOURS, canvas, colour, dots, legend
from downslope.report.subjects import Scored, models_of
from downslope.runtime.errors import DownslopeError
from downslope.training.evidence import EVIDENCE

DATA_GREY = "#7d8898"
DASHES = ("-", (0, (5, 2)), (0, (1.2, 1.6)), (0, (7, 2, 1.2, 2)))  # lines that coincide all stay visible
CELLS = 160


def fitted_line(models: Any, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """The data, and the line or curve of each model of one column."""
    fits = models_of(models)
    first = next((model for model in fits.values() if X is None and model in EVIDENCE), None)
    scored = Scored.of(first or next(iter(fits.values())), X, y, "regression")
    _require_numbers(scored, 1)
    x = scored.block.rows.numbers[:, 0]
    ax, grid = canvas(ax, scored.number_name(0), scored.name), np.linspace(np.nanmin(x), np.nanmax(x), 400)
    dots(ax, x, scored.actual, DATA_GREY)
    entries = []
    for position, (label, model) in enumerate(fits.items()):
        if model.encoder.layout != scored.layout:
            raise DownslopeError("Lines can be drawn together only for models of the same column.")
        heights = links.means(model.fit.goal, model.scores_of(scored.rows_at(grid)))
        dashes = DASHES[position % len(DASHES)] if model.kind == "linear" else "-"
        entries.append(
            (ax.plot(grid, heights, color=colour(position), linestyle=dashes, linewidth=2)[0], label)
        )
    if any(fits):
        legend(ax, entries)
    return ax


def boundary(model: Any, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """The rows of a classifier of two columns, over the region that it gives to each class."""
    scored = Scored.of(model, X, y, "classification")
    _require_numbers(scored, 2)
    ax, points = canvas(ax, scored.number_name(0), scored.number_name(1), grid=""), scored.block.rows.numbers
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    margin = np.where(high > low, 0.05 * (high - low), 1)
    xs, ys = np.linspace(low - margin, high + margin, CELLS).T
    scores = scored.fit.predictor.scores(scored.rows_at(*(axis.ravel() for axis in np.meshgrid(xs, ys))))
    scores = scores if scores.shape[1] > 1 else np.column_stack([-scores, scores])
    runner_up, top = np.sort(scores, axis=1)[:, -2:].T
    for k in np.unique(scores.argmax(axis=1)).tolist():
        lead = (scores[:, k] - np.where(scores[:, k] == top, runner_up, top)).reshape(CELLS, CELLS)
        ax.contourf(xs, ys, lead, [0, np.inf], colors=[colour(k)], alpha=0.13)
        if lead.min() < 0 < lead.max():
            ax.contour(xs, ys, lead, [0], colors="#3d4756", linewidths=1.1)
    tints = ListedColormap(COLOURS)(scored.actual.astype(np.intp) % len(COLOURS))
    dots(ax, points[:, 0], points[:, 1], tints, alpha=0.85 if len(points) < 1000 else 0.5)
    if len(scored.labels) <= len(COLOURS):
        marks = [Line2D([], [], marker="o", linestyle="", markersize=5, color=tint) for tint in COLOURS]
        legend(ax, list(zip(marks, scored.labels, strict=False)))
    return ax


def _require_numbers(scored: Scored, count: int) -> None:
    if not scored.is_plain or len(scored.layout.numbers) != count:
        wanted = "one column" if count == 1 else "two columns"
        raise DownslopeError(
            f"This plot needs a model of exactly {wanted} of numbers. For others, see effect()."
        )
