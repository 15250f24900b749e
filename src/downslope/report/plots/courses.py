"""How fits went: the loss over time, and the path of the coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from downslope.parts.derivatives import differentiate
from downslope.report.style import BLUES, INK, MUTED, canvas, colour, legend, logarithmic, plain, some
from downslope.report.subjects import Scored, models_of
from downslope.runtime.checks import check_choice
from downslope.runtime.errors import DownslopeError, suggestion
from downslope.training.coefficients import linear_part, terms
from downslope.training.model import Model

MOST_POINTS = 300
MOST_STEPS = 5000
GRID = 61


def loss(models: Any, by: str = "epoch", ax: Axes | None = None) -> Axes:
    """The mean training loss by "epoch" or by "seconds". Validation loss, if any, is dashed."""
    check_choice("by", by, ["epoch", "seconds"])
    fits = models_of(models)
    first, alone = next(iter(fits.values())), len(fits) == 1
    unit = "round" if first.kind == "boosted" else "iteration" if _is_exact(first) else "epoch"
    names = {model.fit.goal.name for model in fits.values()}
    measure = f"mean {names.pop().replace('_', ' ')}" if len(names) == 1 else "mean loss"
    ax = canvas(
        ax, unit if alone and by == "epoch" else by, measure.replace("mean squared", "half mean squared")
    )
    entries: list[tuple[Any, object]] = []
    curves: list[tuple[np.ndarray, np.ndarray]] = []
    for position, (label, model) in enumerate(fits.items()):
        count = model.n_iter_
        picks = np.unique(np.geomspace(1, max(count, 1), MOST_POINTS * 2).round().astype(int))[:count] - 1
        x = picks + 1.0 if by == "epoch" else np.array(model.history_["seconds"])[picks]
        for column, dashes in ("loss", "-"), ("validation_loss", "--"):
            y = np.array(model.history_[column])[picks]
            if np.isfinite(y).any():
                tint = colour(len(curves) if alone else position)
                style: Any = {"linestyle": dashes, "linewidth": 1.7 if alone or dashes == "-" else 1}
                (line,) = ax.plot(x, y, color=tint, marker="o", markersize=4, markevery=[-1], **style)
                if not alone and column == "loss" and _is_exact(model):  # the level that the others seek
                    ax.axhline(y[-1], color=tint, linewidth=1, linestyle=":")
                curves.append((x[np.isfinite(y)], y[np.isfinite(y)]))
                if alone or column == "loss":
                    entries.append(
                        (line, label if not alone else "training" if dashes == "-" else "validation")
                    )
    if curves:
        _scale_courses(ax, curves, wide=not alone, whole=by == "epoch")
    if len(entries) > 1:
        legend(ax, entries)
    return ax


def descent(
    models: Any, X: Any = None, y: Any = None, along: Sequence[str] = (), ax: Axes | None = None
) -> Axes:
    """Each fit's path over the contours of the loss. Fit with `keep_path=True`, or `keep_path=ROWS`.

    `along` names two coefficients: by default the intercept and slope of a line, or else the two strongest.
    Any others are held at the first model's values.
    """
    fits = models_of(models)
    first = next(iter(fits.values()))
    scored, places = Scored.of(first, X, y), _two_terms(first, along)
    paths = {label: _path(model, first)[:, places] for label, model in fits.items()}
    across, up = ("intercept" if j < 0 else f"coefficient of {plain(terms(first)[j])}" for j in places)
    ax = canvas(ax, across, up, grid="")
    points = np.concatenate(list(paths.values()))
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.22 * (high - low), 1)
    xs, ys = np.linspace(low - margin, high + margin, GRID).T
    surface = _surface(first, scored, places, xs, ys)
    levels = np.unique(np.quantile(surface, np.linspace(0, 1, 15) ** 2))
    if len(levels) > 1:
        ax.contourf(xs, ys, surface, levels, colors=BLUES(np.linspace(0, 0.2, len(levels))))
        ax.contour(xs, ys, surface, levels[1:-1], colors="white", linewidths=0.7)
    entries: list[tuple[Any, object]] = []
    for position, (label, path) in enumerate(paths.items()):
        jagged = len(path) > 2 and np.median(np.einsum("ij,ij->i", *_turns(path / margin))) < 0.9
        style: Any = {"linewidth": 1.1 if jagged else 1.9, "zorder": 2 if jagged else 3}
        (line,) = ax.plot(*path.T, color=colour(position), solid_joinstyle="round", **style)
        ax.plot(*path[0], "o", color="white", markeredgecolor=MUTED, markersize=6, zorder=4)
        ax.plot(*path[-1], "o", color=colour(position), markeredgecolor="white", markersize=7, zorder=5)
        entries.append((line, label or "path"))
    start = Line2D([], [], marker="o", linestyle="", color="white", markeredgecolor=INK, markersize=6)
    legend(ax, [*entries, (start, "start")])
    return ax


def _is_exact(model: Model) -> bool:
    return model.kind == "linear" and "gap" in model.fit.facts


def _scale_courses(ax: Axes, curves: list[tuple[np.ndarray, np.ndarray]], wide: bool, whole: bool) -> None:
    """Log scales where values span a wide range. One wild start does not flatten the rest."""
    x, y = (np.concatenate(parts) for parts in zip(*curves, strict=True))
    if wide and x.max() > 30 * x.min() > 0:
        logarithmic(ax, "x", x.min(), x.max())
    elif whole:
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    low, high = y.min(), y.max()
    if len(curves) > 3:
        starts, ends = np.array([own[[0, -1]] for _, own in curves]).T
        high = min(high, low + max(2 * (np.median(starts) - low), 1.5 * (ends.max() - low)))
    if high > 8 * low > 0:
        logarithmic(ax, "y", low, high)
        ax.set_ylim(low / (high / low) ** 0.05, high * (high / low) ** 0.05)
    elif high > low:
        ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def _two_terms(model: Model, along: Sequence[str]) -> list[int]:
    """Positions among the coefficients. The intercept's is -1."""
    linear, dense = linear_part(model), len(model.encoder.layout.numbers)
    if model.fit.goal.outputs > 1 or not dense:
        raise DownslopeError("A descent path needs a column of numbers, and a quantity or two classes.")
    places = {name: place for place, name in enumerate(terms(model)[:dense])} | {"intercept": -1}
    if not along:
        return [-1, 0] if dense == 1 else sorted(np.argsort(-linear.strengths()[:dense, 0])[:2].tolist())
    if len(set(along)) != 2 or isinstance(along, str):
        raise DownslopeError(f"along takes two different names. {suggestion('', places)}")
    for name in along:
        check_choice("along", name, places)
    return [places[name] for name in along]


def _path(model: Model, first: Model) -> np.ndarray:
    if not (steps := getattr(model.fit.history, "path", None)):
        raise DownslopeError("This model kept no path. Fit it with keep_path=True.")
    if model.encoder.layout != first.encoder.layout:
        raise DownslopeError("Paths can be drawn together only for models of the same columns.")
    picks = np.unique(np.linspace(0, len(steps) - 1, min(len(steps), MOST_STEPS)).astype(int))
    return np.array([steps[pick][0] for pick in picks])


def _turns(path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    moves = np.diff(path, axis=0)
    moves /= np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1e-300)
    return moves[1:], moves[:-1]


def _surface(model: Model, scored: Scored, places: list[int], xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """The summed loss at each grid point. Where the intercept is not drawn, it keeps the mean score."""
    linear, block = linear_part(model), scored.block.take(some(scored.block.size, 2000))
    numbers = np.where(np.isnan(block.rows.numbers), linear.centre, block.rows.numbers)
    numbers = np.column_stack([numbers - (-1 not in places) * linear.centre, np.ones(block.size)])
    across, up = numbers[:, places].T
    here = np.append(linear.coef[0], linear.intercept)[places]
    base = scored.scores_of(block)[:, 0] - here[0] * across - here[1] * up
    kind, scratch = scored.goal.loss, np.empty((2, 1, block.size))
    losses = [
        differentiate(kind, block.targets, block.weights, (base + x * across + y * up)[None], *scratch)
        for y in ys
        for x in xs
    ]
    return np.reshape(losses, (len(ys), len(xs)))
