"""Prediction beside LightGBM, XGBoost, CatBoost and scikit-learn.

Cases: trees and linear, each for one row and for a batch (`trees adult` runs only that table). Every
library is called through its scikit-learn interface and gets all cores.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import downslope as ds
from benchmarks.boosting import at_equal_settings, synthetic
from benchmarks.harness import DATA, header, real_tasks, row, timed, verdict

# Training rows, columns and classes.
SHAPES = {"binary": (50_000, 30, 2), "wide": (20_000, 150, 0), "classes": (20_000, 30, 5)}
ROUNDS = {"long": 1000}  # all else has 100
SHAPES |= {"long": (20_000, 12, 0)}
TABLES = ("casp", "california", "adult", "diamonds", "bike_hour", "diabetes_130")
BATCH_ROWS, SINGLE_ROWS = 200_000, 200  # the batch is as long as `synthetic` makes it


def run(case=None, *chosen):
    for name, work in {"trees": trees, "linear": linear}.items():
        if case in (None, name):
            work(chosen or (*SHAPES, *TABLES))


def load(name):
    """Training rows, a batch, targets and whether they are classes. A table's test rows are repeated."""
    if name in SHAPES:
        X, batch, y, _ = synthetic(*SHAPES[name])
        return X, batch, y, SHAPES[name][2] > 0
    tasks, tables = real_tasks()
    X, test, y, _ = tables.load(tasks[name], DATA)
    classify = tasks[name]["task"] != "regression"
    y = np.unique(y, return_inverse=True)[1] if classify else y
    return X, test[np.random.default_rng(0).integers(len(test), size=BATCH_ROWS)], y, classify


def with_categories(X, batch):
    """pandas frames with text as categories, or arrays if there is no text. This is not timed."""
    if isinstance(X, np.ndarray):
        return X, batch, []
    if not (text := X.select(pl.col(pl.String)).columns):
        return X.to_numpy(order="c"), batch.to_numpy(order="c"), []
    both = pl.concat([X, batch]).with_columns(pl.col(text).fill_null("")).to_pandas()
    both = both.astype(dict.fromkeys(text, "category"))
    return both[: len(X)], both[len(X) :], text


def measured(model, batch, classify):
    """The median microseconds for one row, each a different one, and the best milliseconds for the batch."""
    predict, seconds = model.predict_proba if classify else model.predict, []
    singles = [batch[i : i + 1] for i in range(SINGLE_ROWS)]
    for single in batch[:SINGLE_ROWS].to_dicts() if isinstance(batch, pl.DataFrame) else singles:
        start = time.perf_counter()
        predict(single)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1e6, timed(lambda: predict(batch), budget=0.6)[0] * 1e3


def ours(estimator, batch, classify):
    """The estimator's times, and a loaded model's for one row."""
    estimator.predict(batch)  # compiles
    with tempfile.TemporaryDirectory() as folder:
        estimator.save(Path(folder, "m.slope"))
        loaded = ds.load(Path(folder, "m.slope"))
    return *measured(estimator, batch, classify), measured(loaded, batch[:SINGLE_ROWS], classify)[0]


def trees(names):
    import catboost

    libraries = "ours", "LightGBM", "XGBoost", "CatBoost"
    titles = [f"{own} {unit}" for unit in ("µs", "ms") for own in libraries]
    header("case", "loaded µs", *titles[:4], "ratio", *titles[4:], "ratio", "CatBoost's ratio")
    ratios = []
    for name in names:
        X, batch, y, classify = load(name)
        rounds = ROUNDS.get(name, 100)
        first, *peers = (
            at_equal_settings(own, classify).set_params(n_estimators=rounds) for own in libraries[:3]
        )
        *own, loaded = ours(first.fit(X, y), batch, classify)
        X, batch, text = with_categories(X, batch)
        third = catboost.CatBoostClassifier if classify else catboost.CatBoostRegressor
        quiet = {"verbose": 0, "allow_writing_files": False}
        peers.append(third(iterations=rounds, depth=6, learning_rate=0.1, cat_features=text, **quiet))
        single, whole = zip(own, *(measured(peer.fit(X, y), batch, classify) for peer in peers), strict=True)
        ratios.append([min(times[1:3]) / times[0] for times in (single, whole)])
        row(name, loaded, *single, ratios[-1][0], *whole, ratios[-1][1], whole[3] / whole[0])
    for what, own, target in zip(("One row", "Batch"), zip(*ratios, strict=True), (10, 2), strict=True):
        verdict(f"{what}: the faster of LightGBM and XGBoost over ours", own, target)


def linear(names):
    from sklearn import compose, impute, linear_model, pipeline, preprocessing

    header("case", "loaded µs", "ours µs", "scikit-learn µs", "ratio", "ours ms", "scikit-learn ms", "ratio")
    for name in names:
        X, batch, y, classify = load(name)
        estimator = (ds.LinearClassifier if classify else ds.LinearRegressor)().fit(X, y)
        single, whole, loaded = ours(estimator, batch, classify)
        X, batch, text = with_categories(X, batch)
        peer = linear_model.LogisticRegression() if classify else linear_model.Ridge()
        if text:
            hot = preprocessing.OneHotEncoder(handle_unknown="ignore"), text
            numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
            columns = compose.make_column_transformer(hot, remainder=numbers)
            peer = pipeline.make_pipeline(columns, peer)
        elif np.isnan(X).any():  # it takes no gaps, so they are filled outside its time
            X, batch = np.nan_to_num(X), np.nan_to_num(batch)
        theirs = measured(peer.fit(X, y), batch, classify)
        row(name, loaded, single, theirs[0], theirs[0] / single, whole, theirs[1], theirs[1] / whole)
