"""`train`: from a raw table to a scored model in one call."""

import time
import warnings
from collections.abc import Sequence
from typing import Any

from downslope.data.reading import ReadOptions
from downslope.runtime.checks import check_choice
from downslope.runtime.errors import DownslopeWarning
from downslope.runtime.threads import thread_count
from downslope.training.datasets import Dataset
from downslope.training.fitting import fit_model
from downslope.training.holdout import Holdout
from downslope.training.kinds import KINDS
from downslope.training.model import Model
from downslope.training.recipes import Recipe
from downslope.training.tables import Roles, load_dataset


def train(
    data: Any,
    target: str | None = None,
    *,
    drop: str | Sequence[str] = (),
    task: str = "auto",
    weight: str | None = None,
    offset: str | None = None,
    exposure: str | None = None,
    model: str = "auto",
    seed: int = 0,
    threads: int | None = None,
    reading: ReadOptions | None = None,
    **settings: Any,
) -> Model:
    """Train on a path, several paths or a frame, with nothing to prepare.

    The model's `record` holds its scores on held-out rows, a constant baseline's, and notes on the data.

    Args:
        data: files, folders or patterns, or a Polars or pandas frame.
        target: the column to predict. Rows without it are skipped and counted.
        drop: columns to ignore.
        task: "regression" or "classification". By default, text, booleans and two values are classes.
        weight: a column of row weights.
        offset: a column that is added to each row's score.
        exposure: a column whose log is added to each row's score, for poisson, gamma and tweedie.
        model: "linear", "boosted", or "auto" to keep the better.
        seed: for the held-out rows and every other random choice.
        threads: by default, all usable cores. The result does not depend on it.
        reading: overrides for how files are read.
        **settings: any estimator parameter, such as `loss="poisson"` or `alpha=0`.

    >>> import polars as pl
    >>> frame = pl.DataFrame({"x": range(50), "y": [3.0 * x + 7 for x in range(50)]})
    >>> train(frame, "y", model="linear").predict({"x": 100}).round(6).tolist()
    [307.0]
    """
    started = time.perf_counter()
    check_choice("model", model, ["auto", *KINDS])
    threads = thread_count(settings.pop("n_jobs", threads))
    recipe = Recipe.of("linear" if model == "auto" else model, {"random_state": seed} | settings)
    roles = Roles(target, [drop] if isinstance(drop, str) else drop, weight, offset, exposure)
    dataset = load_dataset(data, roles, task, reading or ReadOptions(), threads)
    trained = train_on(dataset, recipe)
    trained.record["seconds"] = time.perf_counter() - started
    for message in trained.fit.warnings:
        warnings.warn(message, DownslopeWarning, stacklevel=2)
    return trained


def train_on(dataset: Dataset, recipe: Recipe) -> Model:
    """Score the recipe on held-out rows, then fit it on all."""
    record: dict[str, Any] = {
        "rows": dataset.rows,
        "rows_learned": dataset.rows,
        "notes": list(dataset.notes),
    }
    holdout = Holdout.of(dataset, recipe.seed())
    if holdout is None:
        record["notes"].append("There are too few rows to hold any out, so the model has no score.")
        model = _finished(fit_model(dataset, recipe))
    else:
        model, record["scores"] = holdout.trial(dataset, recipe)
        record["baseline"] = holdout.baseline(_finished(model).fit.goal)
        if holdout.negligible:
            record["rows_learned"] -= record["scores"]["rows"]
        else:
            model = _finished(fit_model(dataset, recipe))
    model.record = record
    return model


def _finished(model: Model) -> Model:
    if model.fit.facts.get("interrupted"):
        raise KeyboardInterrupt
    return model
