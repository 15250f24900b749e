"""The choices that "auto" leaves to the data. They follow the rows, never the threads or the source."""

from downslope.trees.growing import Style
from downslope.trees.settings import BoostSettings

USUAL = Style(rate=0.1, max_depth=6, min_rows=5, subsample=1.0, colsample=1.0, l2=1.0)
NAMES = {
    "rate": ("learning_rate", float),
    "max_depth": ("max_depth", int),
    "min_rows": ("min_samples_leaf", int),
    "subsample": ("subsample", float),
    "colsample": ("colsample", float),
    "l2": ("l2_regularization", float),
}


def obeying(style: Style, settings: BoostSettings) -> Style:
    """A style, but for what the user has set."""
    given = {field: (getattr(settings, name), kind) for field, (name, kind) in NAMES.items()}
    return style._replace(**{field: kind(value) for field, (value, kind) in given.items() if value != "auto"})


def most_bins(settings: BoostSettings, features: int) -> int:
    """Fewer where there are many features, so that a histogram stays in the processor's nearest cache."""
    if settings.max_bins != "auto":
        return int(settings.max_bins)
    return 255 if features <= 16 or settings.n_estimators == "auto" else 127


GREEDY = Style(rate=0.06, max_depth=6, min_rows=5, subsample=0.8, colsample=0.6, l2=1.0)
RANDOM = Style(rate=0.06, max_depth=9, min_rows=2, subsample=0.8, colsample=0.6, l2=3.0, random_cuts=True)
LARGE = Style(rate=0.1, max_depth=8, min_rows=20, subsample=1.0, colsample=0.6, l2=5.0)
