"""`cross_validate`."""

from typing import Any

from downslope.runtime.forks import needs_polars
from downslope.training.crossing import CrossValidation, check_folds, cross_validated
from downslope.training.requests import Request


@needs_polars()
def cross_validate(
    data: Any, target: str | None = None, *, folds: int = 5, **options: Any
) -> CrossValidation:
    """Score one model on each fold in turn. Scales, fills and the penalty are learned inside each fold.

    Folds keep the shares of the classes, unless `group`, `time` or `ordered` says otherwise. The options
    are `train`'s. The model is linear unless `model="boosted"`, or a setting that only trees have, is given.

    >>> import polars as pl
    >>> frame = pl.DataFrame({"x": range(50), "y": [3.0 * x + 7 for x in range(50)]})
    >>> round(cross_validate(frame, "y", folds=5).mean["r2"], 6)
    1.0
    """
    check_folds(folds)
    request = Request.of_study(data, target, options)
    recipe = request.recipe()
    dataset, dealer = request.load()
    return cross_validated(dataset, recipe, dealer, folds)
