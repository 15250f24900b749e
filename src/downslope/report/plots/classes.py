"""How well a classifier ranks, estimates and decides."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from downslope.parts import links
from downslope.report.plots.quantities import group_means
from downslope.report.style import (
    BLUE,
    BLUES,
    INK,
    MUTED,
    canvas,
    colour,
    legend,
    percentages,
    plain,
    shortened,
)
from downslope.report.subjects import Scored
from downslope.runtime.errors import DownslopeError

MOST_CURVES = 8
MOST_POINTS = 400
MOST_CLASSES = 30
MOST_COUNTED = 10  # classes, past which cells have no room for numbers


def roc(model: Any, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """Hits against false alarms at every threshold. Of many classes, the hardest are drawn."""
    scored = Scored.of(model, X, y, "classification")
    goal, curves = scored.goal, {}
    ranked = scored.outcomes(scored.scores) if goal.outputs > 1 else scored.scores
    for k, column in enumerate(ranked.T, goal.classes - goal.outputs):
        if 0 < np.count_nonzero(scored.actual == k) < len(column):
            curves[k] = _roc_curve(column, scored.actual == k, scored.weights)
    areas = {k: float(np.trapezoid(hits, alarms)) for k, (alarms, hits) in curves.items()}
    ax = canvas(ax, "false positive rate", "true positive rate")
    _diagonal(ax, 1)
    entries = []
    for position, k in enumerate(sorted(sorted(areas, key=areas.__getitem__)[:MOST_CURVES])):
        alarms, hits = curves[k]
        picks = np.unique(
            np.searchsorted(alarms + hits, np.linspace(0, 2, MOST_POINTS)).clip(max=len(hits) - 1)
        )
        (line,) = ax.plot(alarms[picks], hits[picks], color=colour(position), linewidth=1.8, clip_on=False)
        if goal.outputs == 1:
            ax.fill_between(alarms[picks], hits[picks], color=BLUE, alpha=0.07, linewidth=0)
        entries.append((line, f"{shortened(scored.labels[k], 16)} (AUC {areas[k]:.3f})"))
    legend(ax, entries)
    return ax


def calibration(model: Any, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """Stated probabilities against how often they came true. Past two classes, those of the chosen class."""
    scored = Scored.of(model, X, y, "classification")
    if not links.has_probabilities(scored.goal.name):
        raise DownslopeError(f'The loss "{scored.goal.name}" gives no probabilities to calibrate.')
    chances = scored.outcomes(scored.scores)
    if scored.goal.outputs == 1:
        stated, happened, label = chances[:, 0], scored.actual == 1, plain(scored.labels[1], 20)
        ax = canvas(ax, f'predicted probability of "{label}"', f'share that were "{label}"')
    else:
        stated, happened = chances.max(axis=1), chances.argmax(axis=1) == scored.actual
        ax = canvas(ax, "probability given to the chosen class", "share that were right")
    x, shares, rows = group_means(stated, happened, scored.weights, int(np.clip(len(stated) // 30, 2, 10)))
    # Wilson's interval, which stays honest at shares of 0 and 1.
    pull = 1.96**2 / rows
    middle = (shares + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4) / (1 + pull)
    _diagonal(ax, min(1.0, 1.1 * max(x.max(), (middle + reach).max())))
    ax.vlines(x, middle - reach, middle + reach, color=BLUE, alpha=0.35, linewidth=2.5)
    ax.plot(x, shares, color=BLUE, marker="o", markersize=5, linewidth=1.5, clip_on=False)
    return ax


def confusion(model: Any, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """Rows by actual and predicted class, shaded by their share of the actual class."""
    scored = Scored.of(model, X, y, "classification")
    classes = scored.goal.classes
    pairs = scored.actual.astype(np.intp) * classes + links.winners(scored.scores)
    counts = np.bincount(pairs, minlength=classes * classes).reshape(classes, classes)
    kept = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_CLASSES])
    shares = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[np.ix_(kept, kept)]
    counts, size = counts[np.ix_(kept, kept)], len(kept)
    commonest = f" ({size} commonest of {classes:,})" * (size < classes)
    ax, edges = canvas(ax, f"predicted{commonest}", "actual", grid=""), np.arange(size + 1) - 0.5
    shades = shares if size <= MOST_COUNTED else np.sqrt(shares)  # or scattered mistakes would not show
    ax.pcolormesh(edges, edges, shades, cmap=BLUES, vmin=0, vmax=1.1, edgecolor="white", linewidth=6 / size)
    names = [plain(scored.labels[k], 16) for k in kept]
    crowded = size * (max(map(len, names)) + 1) > 60
    slant: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(size), names, **slant)
    ax.set_yticks(range(size), names)
    ax.set_ylim(size - 0.5, -0.5)
    ax.tick_params(length=0, labelcolor=INK, labelsize=9.5 if size <= 16 else 7)
    ax.spines[:].set_visible(False)
    for (row, column), count in np.ndenumerate(counts) if size <= MOST_COUNTED else ():
        text = f"{count:,}\n{shares[row, column]:.0%}" if size <= 4 else f"{count:,}" if count else ""
        tint = "white" if shares[row, column] > 0.55 else INK
        ax.text(column, row, text, ha="center", va="center", color=tint, fontsize=11 if size <= 4 else 8.5)
    return ax


def _roc_curve(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    ranks = np.unique(-scores, return_inverse=True)[1] + 1
    alarms, hits = (np.cumsum(np.bincount(ranks, weights * side)) for side in (~positive, positive))
    return alarms / alarms[-1], hits / hits[-1]


def _diagonal(ax: Axes, top: float) -> None:
    ax.plot([0, top], [0, top], color=MUTED, linewidth=1, linestyle=(0, (4, 3)))
    ax.set(xlim=(0, top), ylim=(0, top))
    percentages(ax.xaxis, ax.yaxis)
