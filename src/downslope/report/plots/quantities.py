"""How a regression misses."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from downslope.report.style import INK, ORANGE, canvas, dots, legend, some
from downslope.report.subjects import Scored

GROUPS = 15
FEWEST_IN_GROUP = 25


def predicted(model: Any, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """Predicted against actual values. A perfect model lies on the diagonal."""
    scored = Scored.of(model, X, y, "regression")
    guesses = scored.outcomes(scored.scores)[:, 0]
    ax = canvas(ax, f"actual {scored.name}", f"predicted {scored.name}")
    dots(ax, scored.actual, guesses)
    shown = scored.actual[some(len(guesses))]
    ax.plot(*[[shown.min(), shown.max()]] * 2, color=INK, linewidth=1, linestyle=(0, (4, 3)))
    return ax


def residuals(model: Any, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """Actual minus predicted, against predicted, with the mean of each group of neighbours."""
    scored = Scored.of(model, X, y, "regression")
    guesses = scored.outcomes(scored.scores)[:, 0]
    misses = scored.actual - guesses
    ax = canvas(ax, f"predicted {scored.name}", "actual \N{MINUS SIGN} predicted")
    dots(ax, guesses, misses)
    ax.axhline(0, color=INK, linewidth=1, linestyle=(0, (4, 3)))
    if (count := min(GROUPS, len(misses) // FEWEST_IN_GROUP)) > 2:
        x, means, _ = group_means(guesses, misses, scored.weights, count)
        legend(ax, [(ax.plot(x, means, color=ORANGE, linewidth=2)[0], "average miss")])
    return ax


def group_means(x: np.ndarray, y: np.ndarray, weights: np.ndarray, count: int) -> list[np.ndarray]:
    """The weighted means of x and y, and the rows, in about `count` equal groups by x. Ties stay together."""
    edges = np.quantile(x, np.arange(1, count) / count)
    groups = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    totals = np.bincount(groups, weights)
    return [*(np.bincount(groups, weights * values) / totals for values in (x, y)), np.bincount(groups)]
