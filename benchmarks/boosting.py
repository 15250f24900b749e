"""Boosted trees beside LightGBM, XGBoost, HistGradientBoosting and ChimeraBoost.

Cases: speed (fit and predict at equal settings), memory, airbnb, and defaults (the real tasks;
`defaults boston telco` runs only those). Every library gets all cores.
"""

import multiprocessing
import time
from pathlib import Path

import numpy as np
import polars as pl

import downslope as ds
from benchmarks.harness import DATA, header, real_tasks, row, timed, verdict

# Rows, columns and classes.
SHAPES = {
    "1M x 30, binary": (1_000_000, 30, 2),
    "150k x 150, regression": (150_000, 150, 0),
    "100k x 30, 5 classes": (100_000, 30, 5),
    "10k x 30, binary": (10_000, 30, 2),
}
TEST_ROWS = 200_000
PEERS = ("LightGBM", "XGBoost", "HistGradientBoosting")
PLAIN = "ours, all rows and 255 bins"  # as the peers have it


def run(case=None, *tasks):
    cases = {"speed": speed, "memory": memory, "airbnb": airbnb, "defaults": lambda: defaults(tasks)}
    for name, work in cases.items():
        if case in (None, name):
            work()


def synthetic(rows, columns, classes):
    """Curves, interactions and many weak linear effects, under logistic noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + TEST_ROWS, columns), np.float32)
    y = np.sin(2 * X[:, 0]) + np.abs(X[:, 1]) + X[:, 2] * (X[:, 3] + 0.5) + (X[:, 4] > 1) * X[:, 5]
    y = (
        y
        + np.einsum("ij,j", X, rng.standard_normal(columns, np.float32) / columns**0.5)
        + rng.logistic(size=len(y))
    )
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    return X[:rows], X[rows:], y[:rows], y[rows:]


def at_equal_settings(name, classify):
    """100 rounds of depth 6 at rate 0.1. All else is each library's default."""
    shared, role = {"max_depth": 6, "learning_rate": 0.1}, "Classifier" if classify else "Regressor"
    if name == "LightGBM":
        import lightgbm

        return getattr(lightgbm, f"LGBM{role}")(n_estimators=100, num_leaves=64, verbose=-1, **shared)
    if name == "XGBoost":
        import xgboost

        return getattr(xgboost, f"XGB{role}")(n_estimators=100, enable_categorical=True, **shared)
    if name == "HistGradientBoosting":
        from sklearn import ensemble

        return getattr(ensemble, f"{name}{role}")(
            max_iter=100, max_leaf_nodes=64, early_stopping=False, **shared
        )
    plain = {"subsample": 1.0, "max_bins": 255} if name == PLAIN else {}
    return getattr(ds, f"Boosted{role}")(n_estimators=100, **plain, **shared)


def prepared_for(name, X, X_test):
    """Peers get text as categories, outside their time. Past 255 levels, scikit-learn gets the codes."""
    if name not in PEERS or isinstance(X, np.ndarray):
        return X, X_test
    both = pl.concat([X, X_test]).to_pandas()
    for column in X.select(pl.col(pl.String)).columns:
        levels = both[column].astype("category")
        too_many = name == "HistGradientBoosting" and len(levels.cat.categories) > 255
        both[column] = levels.cat.codes if too_many else levels
    return both[: len(X)], both[len(X) :]


def speed():
    tasks, tables = real_tasks()
    cases = {name: (lambda shape=shape: synthetic(*shape), shape[2]) for name, shape in SHAPES.items()}
    cases["flights"] = lambda: tables.load(tasks["flights"], DATA), 0
    header("case", "model", "fit s", "test loss", "predict s", "one row, µs")
    ratios = {"ours": [], PLAIN: []}
    for case, (load, classes) in cases.items():
        (X, X_test, y, y_test), seconds = load(), {}
        for name in (*ratios, *PEERS):
            model, (train, test) = at_equal_settings(name, classes), prepared_for(name, X, X_test)
            if name in ratios:
                at_equal_settings(name, classes).set_params(n_estimators=2).fit(train, y)  # compiles
            seconds[name], _ = timed(lambda: model.fit(train, y))  # noqa: B023
            loss = tables.loss("classes" if classes else "regression", y_test, model, test)
            predict, first = model.predict_proba if classes else model.predict, test[:1]
            batch, _ = timed(lambda: predict(test), budget=0.5)  # noqa: B023
            single, _ = timed(lambda: predict(first), repeats=30, budget=0.1)  # noqa: B023
            row(case, name, seconds[name], loss, batch, single * 1e6)
        for name, own in ratios.items():
            own.append(min(seconds[peer] for peer in PEERS) / seconds[name])
    for name, own in ratios.items():
        verdict(f"Fastest peer's time over {name}", own, "3, least 2")


def _fit_memory(name, shape):
    """Megabytes resident before a fit and at its peak. Linux only."""

    def megabytes(field):
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) // 1024

    X, _, y, _ = synthetic(*shape)
    at_equal_settings(name, shape[2]).set_params(n_estimators=2).fit(X[:40_000], y[:40_000])  # loads the code
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    at_equal_settings(name, shape[2]).fit(X, y)
    return before, megabytes("VmHWM")


def memory():
    header("case", "model", "MB before the fit", "MB that it adds", "peak MB")
    for case, shape in SHAPES.items():
        for name in ("ours", "LightGBM"):
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                before, peak = fresh.apply(_fit_memory, (name, shape))
            row(case, name, before, peak - before, peak)


def airbnb():
    """The recipe published at 0.825. The gap is between promised and seen rates, by tenths."""
    from sklearn import ensemble, metrics, model_selection

    table = pl.read_csv(DATA / "tables" / "AB_NYC_2019.csv.gz")
    counts = ["minimum_nights", "number_of_reviews", "calculated_host_listings_count", "availability_365"]
    X = table.select("neighbourhood_group", "room_type", *counts, pl.col("reviews_per_month").fill_null(0))
    y = (table["price"] > 106).to_numpy()
    train, test = model_selection.train_test_split(np.arange(len(y)), test_size=0.2, random_state=0)
    settings = {"n_estimators": 300, "learning_rate": 0.1, "max_depth": 4, "min_samples_leaf": 3}
    one_hot = X.to_dummies(["neighbourhood_group", "room_type"]).to_numpy()
    header("model", "accuracy", "log loss", "calibration gap")
    for model, rows in (ds.BoostedClassifier, X), (ensemble.GradientBoostingClassifier, one_hot):
        chances = model(**settings).fit(rows[train], y[train]).predict_proba(rows[test])[:, 1]
        gap = np.abs(np.bincount((chances * 10).astype(int), chances - y[test])).sum() / len(test)
        row(model.__name__, np.mean((chances > 0.5) == y[test]), metrics.log_loss(y[test], chances), gap)


def defaults(chosen):
    import chimeraboost

    tasks, tables = real_tasks()
    header("task", "rows", "our loss", "ChimeraBoost's", "ratio", "our s", "ChimeraBoost's s", "ratio")
    loss_ratios, time_ratios, warm = [], [], set()
    for name in chosen or tasks:
        task = tasks[name]["task"]
        X, X_test, y, y_test = tables.load(tasks[name], DATA)
        role, text = (
            "Regressor" if task == "regression" else "Classifier",
            X.select(pl.col(pl.String)).columns,
        )
        ours, theirs = (
            getattr(ds, f"Boosted{role}")(),
            getattr(chimeraboost, f"ChimeraBoost{role}")(random_state=0),
        )
        positions = {"cat_features": [X.columns.index(column) for column in text]} if text else {}
        entrants = [(ours, X, X_test, {}), (theirs, X.to_pandas(), X_test.to_pandas(), positions)]
        losses, seconds = [], []
        for model, train, test, extras in entrants:
            if (type(model), task, bool(text)) not in warm:  # both compile on first use
                warm.add((type(model), task, bool(text)))
                model.fit(train[:2600], y[:2600], **extras)
            started = time.perf_counter()
            model.fit(train, y, **extras)
            seconds.append(time.perf_counter() - started)
            losses.append(tables.loss(task, y_test, model, test))
        loss_ratios.append(losses[0] / losses[1])
        time_ratios.append(seconds[0] / seconds[1])
        row(name, len(y), *losses, loss_ratios[-1], *seconds, time_ratios[-1])
    verdict("Our loss over ChimeraBoost's", loss_ratios, "0.99 or less")
    verdict("Our time over ChimeraBoost's", time_ratios, "0.5 or less")
