"""`train`: from a raw table to a scored model in one call."""

import os
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from downslope.data.folds import Dealer
from downslope.data.reading import ReadOptions
from downslope.runtime.errors import DownslopeError, warn
from downslope.runtime.forks import needs_polars
from downslope.training.choosing import best_trial
from downslope.training.crossing import check_folds, cross_validated
from downslope.training.datasets import Dataset
from downslope.training.evidence import CALLS, EVIDENCE
from downslope.training.findings import examine
from downslope.training.holdout import Holdout
from downslope.training.model import Model
from downslope.training.recipes import Recipe
from downslope.training.requests import Request
from downslope.training.runs import Run


@needs_polars()
def train(
    data: Any,
    target: str | None = None,
    *,
    drop: str | Sequence[str] = (),
    task: str = "auto",
    weight: str | None = None,
    offset: str | None = None,
    exposure: str | None = None,
    group: str | None = None,
    time: str | None = None,
    ordered: bool = False,
    folds: int | None = None,
    model: str = "auto",
    seed: int = 0,
    threads: int | None = None,
    memory: str | int | None = None,
    client: Any = None,
    init: Model | str | os.PathLike[str] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = False,
    reading: ReadOptions | None = None,
    **settings: Any,
) -> Model:
    """Train on a path, several paths or a frame, with nothing to prepare.

    The model's `record` holds its scores on held-out rows, a constant baseline's, notes on the data,
    and `findings`: reasons to doubt the scores, which are also given as warnings.

    Args:
        data: files, folders or patterns, or a Polars (lazy too) or pandas frame.
        target: the column to predict. Rows without it are skipped and counted.
        drop: columns to ignore.
        task: "regression" or "classification". By default, text, booleans and two values are classes.
        weight: a column of row weights.
        offset: a column that is added to each row's score.
        exposure: a column whose log is added to each row's score, for poisson, gamma and tweedie.
        group: a column, such as a patient's id, whose rows are held out together. It is not a feature.
        time: a column of dates or numbers. The latest rows are held out.
        ordered: hold out runs of neighbouring rows, without shuffling.
        folds: also cross-validate, over this many folds.
        model: "linear", "boosted", or "auto" to keep the better.
        seed: for the held-out rows and every other random choice.
        threads: by default, all usable cores. The result does not depend on it.
        memory: a limit on the whole process, such as "1GB". By default, a safe share of what is free.
            Rows that do not fit go to temporary files.
        client: a `dask.distributed.Client`, whose workers then read the paths or the Dask frame.
        init: a model or its file, to go on from: by online steps if it is linear, or else by further trees.
        checkpoint: a folder in which a long run keeps its progress.
        resume: go on from that checkpoint. The rows and settings must be the same.
        reading: overrides for how files are read.
        **settings: any estimator parameter, such as `loss="poisson"` or `alpha=0`.

    Raises:
        Interrupted: on Ctrl-C. It is a KeyboardInterrupt whose `model` is the best one so far.

    >>> import polars as pl
    >>> frame = pl.DataFrame({"x": range(50), "y": [3.0 * x + 7 for x in range(50)]})
    >>> train(frame, "y", model="linear").predict({"x": 100}).round(6).tolist()
    [307.0]
    """
    given, started = dict(locals()), perf_counter()
    options = {
        name: given[name]
        for name in given.keys() - {"data", "target", "folds", "checkpoint", "resume", "settings"}
    }
    request = Request.of(data, target, options | settings)
    recipes = request.recipes()
    if folds is not None:
        check_folds(folds)
        if init is not None:
            raise DownslopeError(
                "Cross-validation fits afresh, so it cannot judge an update. Leave out --folds."
            )
    run = Run.of(request, checkpoint, resume)
    dataset, dealer = request.load()
    trained = train_on(dataset, recipes, dealer, folds, run)
    trained.record["seconds"] = perf_counter() - started
    CALLS[trained] = request.call("train", folds=folds)
    warn_of(trained)
    return trained


def warn_of(model: Model) -> None:
    for message in [*model.fit.warnings, *(found["text"] for found in model.record["findings"])]:
        warn(message)


def train_on(
    dataset: Dataset,
    recipes: Sequence[Recipe],
    dealer: Dealer | None = None,
    folds: int | None = None,
    run: Run | None = None,
) -> Model:
    """Score the recipes on held-out rows, then fit the best on all."""
    run = run or Run()
    run.begin(dataset)
    record: dict[str, Any] = {
        "rows": dataset.rows,
        "rows_learned": dataset.rows,
        "notes": list(dataset.notes),
        "findings": [],
    }
    try:
        model = _scored_and_fitted(
            dataset, recipes, dealer or Dealer.of(dataset.source, dataset.classes), folds, run, record
        )
    except KeyboardInterrupt:
        raise run.interruption(record) from None
    record["notes"] += run.notes
    model.record = record
    return model


def _scored_and_fitted(
    dataset: Dataset,
    recipes: Sequence[Recipe],
    dealer: Dealer,
    folds: int | None,
    run: Run,
    record: dict[str, Any],
) -> Model:
    recipe = recipes[0]
    holdout = Holdout.of(dataset, recipe.seed(), dealer)
    if holdout is None:
        record["notes"].append("There are too few rows to hold any out, so the model has no score.")
        model = run.final(dataset, recipe)
    else:
        recipe, model = best_trial(recipes, dataset, lambda own: run.trial(dataset, holdout, own), record)
        record["baseline"] = holdout.baseline(model.fit.goal)
        evidence = examine(dataset, recipe, holdout, model.fit, record)
        if holdout.negligible:
            record["rows_learned"] -= record["scores"]["rows"]
        else:
            model = run.final(dataset, recipe)
        EVIDENCE[model] = evidence
    if folds is not None:
        record["cross_validation"] = cross_validated(dataset, recipe, dealer, folds).to_dict()
    return model
