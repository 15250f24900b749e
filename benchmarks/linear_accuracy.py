"""Linear models with defaults on the real tables, beside scikit-learn's cross-validated pipeline

The peer's losses are the recorded ones in peers.csv, on the same split.
"""

import polars as pl

import downslope as ds
from benchmarks.harness import DATA, header, real_tasks, row, timed, verdict


def run(*names):
    tasks, tables = real_tasks()
    peer = dict(pl.read_csv(DATA / "peers.csv").filter(peer="linear_cv").select("task", "loss").iter_rows())
    header("task", "test loss", "linear_cv", "ratio", "alpha", "iterations", "seconds")
    ratios = []
    for name in names or tasks:
        X, X_test, y, y_test = tables.load(tasks[name], DATA)
        model = ds.LinearRegressor() if tasks[name]["task"] == "regression" else ds.LinearClassifier()
        seconds, _ = timed(lambda: model.fit(X, y), 2, 1)  # noqa: B023
        loss = tables.loss(tasks[name]["task"], y_test, model, X_test)
        ratios.append(loss / peer[name])
        row(name, loss, peer[name], ratios[-1], model.alpha_, model.n_iter_, seconds)
    verdict(
        "Our loss over linear_cv's", ratios, f"at most 1, and none over 1.03; the most is {max(ratios):.3f}"
    )
