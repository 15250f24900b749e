"""What a model makes of its columns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from downslope.data.blocks import Block
from downslope.linear.model import level_runs
from downslope.parts import links
from downslope.parts.rows import Rows
from downslope.report import style
from downslope.report.style import BLUE, MUTED, ORANGE, RULE, canvas, colour, legend, name_rows, plain
from downslope.report.subjects import Scored, model_of
from downslope.runtime.errors import DownslopeError, suggestion
from downslope.training.coefficients import linear_part, named_positions, terms
from downslope.training.wording import figure

MOST_BARS = 12
VISIBLE = 0.001  # of the longest bar
MOST_LINES = 8
SETTINGS = 30  # values that a column is set to
BACKGROUND = 150  # rows that each is tried on


def importances(model: Any, most: int = MOST_BARS, ax: Axes | None = None) -> Axes:
    """Each column's share of what the model does, largest first."""
    model = model_of(model)
    shares, names = model.feature_importances_, model.encoder.names
    order = np.argsort(-shares, kind="stable")[: max(min(most, int(np.count_nonzero(shares))), 1)]
    ax = canvas(ax, "share of the model", grid="x")
    bars = ax.barh(range(len(order)), shares[order], 0.66, color=BLUE)
    texts = [f"{share:.0%}" if share >= 0.0095 else "<1%" for share in shares[order]]
    ax.bar_label(bars, texts, padding=4, color=MUTED, fontsize=9)
    ax.set_xlim(0, min(1.12 * shares.max(), 1.12) or 1)
    name_rows(ax, [names[j] for j in order])
    style.percentages(ax.xaxis)
    return ax


def coefficients(model: Any, most: int = MOST_BARS, ax: Axes | None = None) -> Axes:
    """The strongest linear terms: the effect of one standard deviation, or of a level over the average."""
    model = model_of(model)
    linear, named, dense = linear_part(model), named_positions(model), len(model.encoder.layout.numbers)
    effects = linear.coef.T.copy()
    for run in level_runs(linear.layout):
        effects[run] -= linear.mean[run] @ effects[run]
    for numbers in slice(dense), slice(int(linear.layout.category_starts[-1]), None):
        effects[numbers] *= linear.spread[numbers, None]
    order = np.argsort(-linear.strengths()[named], axis=None, kind="stable")[:most]
    places, outputs = np.unravel_index(order, (len(named), effects.shape[1]))
    lengths = np.abs(effects[named[places], outputs])
    drawn = np.argsort(-lengths, kind="stable")[
        : np.count_nonzero(lengths >= VISIBLE * lengths.max(initial=0))
    ]
    places, outputs = places[drawn], outputs[drawn]
    sizes, names = effects[named[places], outputs], terms(model)[named[places]].tolist()
    if effects.shape[1] > 1:
        names = [f"{label}: {name}" for label, name in zip(model.classes_[outputs], names, strict=True)]
    target = plain(model.target.name, 24)
    scales = {"identity": target, "log": f"log of {target}", "logit": "log odds"}
    ax = canvas(ax, f"change in {scales.get(model.fit.goal.link, 'score')}", grid="x")
    ax.barh(range(len(sizes)), sizes, 0.66, color=np.where(sizes > 0, BLUE, ORANGE))
    ax.axvline(0, color=RULE, linewidth=1)
    name_rows(ax, names)
    return ax


def effect(model: Any, column: str | int, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """The mean prediction as one column is set to each of its values and the others stay as they are."""
    scored = Scored.of(model, X, y)
    names, rows = scored.encoder.names, scored.block.rows
    if column not in names and column not in range(len(names)):
        raise DownslopeError(f'The model has no column "{column}". {suggestion(str(column), names)}')
    owner = names.index(column) if isinstance(column, str) else column
    if not has_effect(scored, owner):
        raise DownslopeError(
            f'"{names[owner]}" has no effect to draw: it is text, sparse, empty or left out.'
        )
    numbers = [j for j, feature in enumerate(scored.layout.numbers) if feature.owner == owner]
    codes = [j for j, feature in enumerate(scored.layout.categories) if feature.owner == owner]
    values = rows.numbers[:, numbers[0]] if numbers else rows.codes[:, codes[0]]
    donors = _spread_out(values) if numbers else _commonest(values)
    dated = any(scored.layout.categories[j].part == "month" for j in codes)
    lenders = _neighbours(values, donors) if dated else np.repeat(donors[:, None], BACKGROUND, axis=1)
    means = _mean_outcomes(scored, lenders, numbers, codes)
    shown = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[:MOST_LINES])
    if numbers:
        ax = canvas(ax, plain(names[owner]), _outcome_name(scored))
        lines = _draw_curves(ax, values, donors, means[:, shown], dated)
    else:
        ax, order = (
            canvas(ax, _outcome_name(scored), plain(names[owner], 30)),
            np.argsort(-means[:, shown[0]]),
        )
        levels = ["(unknown)", *scored.encoder.level_names(scored.layout.categories[codes[0]])]
        lines = [
            ax.plot(means[order, k], range(len(order)), "o", color=colour(j))[0] for j, k in enumerate(shown)
        ]
        name_rows(ax, [levels[code] for code in values[donors[order]]])
        ax.set_ylim(len(order) - 0.4, -0.6)
        if means.shape[1] == 1:
            _label_dots(ax, means[order, 0], links.has_probabilities(scored.goal.name))
    if 1 < means.shape[1] <= len(style.COLOURS):  # a class keeps its colour from plot to plot
        for line, k in zip(lines, shown, strict=True):
            line.set_color(colour(k))
    if links.has_probabilities(scored.goal.name):
        style.percentages(ax.yaxis if numbers else ax.xaxis)
    if means.shape[1] > 1:
        legend(ax, [(line, scored.labels[k]) for line, k in zip(lines, shown, strict=True)])
    return ax


def has_effect(scored: Scored, owner: int) -> bool:
    layout = scored.layout
    for place, feature in enumerate(layout.numbers):
        if feature.owner == owner:
            return feature.part != "length" and not np.isnan(scored.block.rows.numbers[:, place]).all()
    return any(feature.owner == owner for feature in layout.categories)


def _spread_out(values: np.ndarray) -> np.ndarray:
    """Rows whose values cover the column, but for its extreme tails."""
    present = np.flatnonzero(~np.isnan(values))
    order = present[np.argsort(values[present])]
    few = len(np.unique(values[present])) <= SETTINGS
    picks = order if few else order[(np.linspace(0.01, 0.99, SETTINGS) * len(order)).astype(int)]
    return picks[np.unique(values[picks], return_index=True)[1]]


def _neighbours(values: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """Rows from the period around each donor, so that one odd day does not stand for it."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    middles = sum(np.searchsorted(values[order], values[donors], side) for side in ("left", "right")) / 2
    around = np.linspace(-0.5, 0.5, BACKGROUND) * len(order) / SETTINGS
    around = np.random.default_rng(0).permutation(around)
    return order[np.add.outer(middles, around).astype(int).clip(0, len(order) - 1)]


def _commonest(codes: np.ndarray) -> np.ndarray:
    _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    return firsts[np.argsort(-counts, kind="stable")[:MOST_BARS]]


def _mean_outcomes(scored: Scored, donors: np.ndarray, numbers: list[int], codes: list[int]) -> np.ndarray:
    """Each donor row lends all that the column is encoded as, so a date brings its month and weekday."""
    background = _typical_rows(scored)
    block: Block = scored.block.take(np.tile(background, len(donors)))
    lent, changed = scored.block.rows.take(donors[:, : len(background)].ravel()), []
    for own, other, places in (
        (block.rows.numbers, lent.numbers, numbers),
        (block.rows.codes, lent.codes, codes),
    ):
        changed.append(own.copy())
        changed[-1][:, places] = other[:, places]
    scores = scored.scores_of(block._replace(rows=Rows.of(changed[0], changed[1], block.rows[2:])))
    outcomes = scored.outcomes(scores).reshape(len(donors), len(background), -1)
    return np.average(outcomes, axis=1, weights=scored.weights[background])


def _typical_rows(scored: Scored) -> np.ndarray:
    """Evenly spread over the predictions. As few rows drawn at random would lift or sink the whole curve."""
    scores = scored.scores
    order = np.argsort(scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0], kind="stable")
    count = min(BACKGROUND, len(order))
    return order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]


def _draw_curves(
    ax: Axes, values: np.ndarray, donors: np.ndarray, means: np.ndarray, dated: bool
) -> list[Any]:
    """Ticks along the foot show where the rows lie."""
    x, marker = values[donors], "o" if len(donors) <= MOST_BARS else ""
    lines = [
        ax.plot(x, own, color=colour(j), linewidth=2, marker=marker, ms=5)[0] for j, own in enumerate(means.T)
    ]
    ax.plot(x, np.full(len(x), 0.012), "|", color=MUTED, markersize=6, transform=ax.get_xaxis_transform())
    ax.margins(y=0.1)
    if dated:
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif not (x % 1).any():
        ax.locator_params(axis="x", integer=True)
    return lines


def _label_dots(ax: Axes, means: np.ndarray, are_chances: bool) -> None:
    look: Any = {"textcoords": "offset points", "va": "center", "color": MUTED, "fontsize": 9}
    for place, mean in enumerate(means):
        text = f"{mean:.1%}" if are_chances else figure(mean, np.abs(means).max())
        ax.annotate(text, (mean, place), (7, 0), **look)
    low, high = ax.get_xlim()
    ax.set_xlim(low, high + 0.2 * (high - low))


def _outcome_name(scored: Scored) -> str:
    if not scored.goal.classes:
        return f"predicted {scored.name}"
    what = "probability" if links.has_probabilities(scored.goal.name) else "score"
    return what if scored.goal.outputs > 1 else f'{what} of "{plain(scored.labels[1], 20)}"'
