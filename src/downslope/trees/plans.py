"""The choices that "auto" leaves to the data. They follow the rows, never the threads or the source."""

from typing import Any

from downslope.trees.growing import Style
from downslope.trees.problem import CORNERED, Problem
from downslope.trees.settings import MOST_BINS, BoostSettings

# Tried on data that is small enough. No one of them is best on most tables.
GREEDY = Style(rate=0.26, max_depth=7, min_rows=5, subsample=0.8, colsample=0.4, l2=6.0)
RANDOM = Style(rate=0.32, max_depth=10, min_rows=2, subsample=0.9, colsample=0.5, l2=2.0, random_cuts=True)
SHALLOW = Style(rate=0.38, max_depth=4, min_rows=3, subsample=1.0, colsample=0.5, l2=1.0)

FIXED_CELLS = 1 << 20  # up to here, one thread grows a single model faster than several
TRIED_CELLS = 1 << 23  # up to here, rows are copied to one place and styles are tried on them
EDGE_CELLS = 1 << 20  # of the sample that bins come from otherwise
GUIDED_FROM = 50_000  # rows
EARLY_GUIDED_FROM = 2_000
FEWEST_TO_HOLD_OUT = 15
NAMES: dict[str, tuple[str, Any]] = {
    "rate": ("learning_rate", float),
    "max_depth": ("max_depth", int),
    "min_rows": ("min_samples_leaf", int),
    "subsample": ("subsample", float),
    "colsample": ("colsample", float),
    "l2": ("l2_regularization", float),
}


def sample_stride(rows: int, columns: int, outputs: int, fixed: bool) -> tuple[int, bool]:
    """One of how many rows to copy, and whether trees then grow on that copy."""
    if rows * (columns + 6 * outputs) <= (FIXED_CELLS if fixed else TRIED_CELLS):
        return 1, True
    wanted = min(
        max(EDGE_CELLS // max(columns, 1), 10_000), 100_000, max(8 * EDGE_CELLS // max(columns, 1), 200)
    )
    return -(-rows // wanted), False


def settled(style: Style, settings: BoostSettings, problem: Problem) -> Style:
    """A style as the size of the data and the loss need it, but for what the user has set."""
    if problem.goal.name in CORNERED:  # a quantile needs more rows than a mean
        style = style._replace(min_rows=max(style.min_rows, min(problem.counted // 50, 20)))
    if problem.rows < 20 * style.min_rows:
        style = style._replace(min_rows=max(problem.counted // 20, 1), subsample=1.0)
    searched = settings.n_estimators == "auto"
    if searched and problem.goal.classes:
        # Once rows are all but certain, splits on them gain nothing and Newton steps overshoot.
        l2 = style.l2 / (3 if problem.goal.outputs > 1 else 1)
        style = style._replace(least_gain=0.0002, largest_step=2.0, l2=l2)
    # A guided sample only estimates the rows in a leaf, so a user's minimum puts it off.
    early = searched and settings.min_samples_leaf == "auto"
    if settings.subsample == "auto" and problem.rows > (EARLY_GUIDED_FROM if early else GUIDED_FROM):
        share = min(max(0.6 * (GUIDED_FROM / problem.rows) ** 0.25, 0.3), 0.5)
        style = style._replace(subsample=share, guided=True)
    given = {field: (getattr(settings, name), kind) for field, (name, kind) in NAMES.items()}
    return style._replace(**{field: kind(value) for field, (value, kind) in given.items() if value != "auto"})


def to_try(settings: BoostSettings, problem: Problem) -> list[Style]:
    """An opening's trees have a leaf for every bin, so a user's limit on trees rules it out."""
    if problem.goal.name != "squared_error" or not settings.max_depth == settings.min_samples_leaf == "auto":
        return [GREEDY, RANDOM, SHALLOW]
    return [GREEDY, GREEDY._replace(opening=True), RANDOM, SHALLOW._replace(opening=True)]


def usual(problem: Problem) -> Style:
    """For a set number of rounds."""
    min_rows = min(max(problem.counted // 40, 1), 20)
    return Style(rate=0.1, max_depth=6, min_rows=min_rows, subsample=1.0, colsample=1.0, l2=1.0)


def large(problem: Problem) -> Style:
    """For the one model of data that is too large to try styles on."""
    deeper = problem.rows > 2_000_000
    return Style(0.15 if deeper else 0.08, max_depth=8, min_rows=30, subsample=1.0, colsample=0.6, l2=10.0)


def most_bins(settings: BoostSettings, rows: int, features: int) -> int:
    """Half the bins lose little, and gain much where histograms outgrow the nearest cache."""
    if settings.max_bins != "auto":
        return int(settings.max_bins)
    if settings.n_estimators == "auto":
        return MOST_BINS
    return min(MOST_BINS if features <= 16 else 127, max(rows // 4, 63))


def bins_per_booster(settings: BoostSettings, rows: int, features: int) -> int:
    """Boosters that are averaged each take a different part of the edges, and so can make do with few."""
    if settings.max_bins != "auto" or settings.n_estimators != "auto":
        return MOST_BINS
    if rows > GUIDED_FROM:
        return 255 if features <= 32 else 127
    return 31 if features > rows else 63 if rows < 5_000 or features > 200 else 127
