"""A Dask cluster of two one-thread workers, beside one two-thread process and `xgboost.dask`.

Cases: `linear`, `boosted`, `peer`, `client`. Every time includes reading the CSV, and none includes
starting the workers.
"""

import contextlib
import time
from unittest import mock

import downslope as ds
from benchmarks.harness import header, row, timed
from benchmarks.large_files import generated, table
from benchmarks.large_files import trained as trained_command

ROWS, WARM_ROWS = 10_000_000, 200_000
ROUNDS = 50
TREES = {"learning_rate": 0.1, "max_depth": 6, "subsample": 1.0}
BOOSTED = {"model": "boosted", "n_estimators": ROUNDS, "max_bins": 255, "colsample": 1.0, **TREES}


@contextlib.contextmanager
def two_workers():
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        yield client


def trained(client, settings, repeats=1):
    """The seconds, the model, and the traffic of the last run."""
    from downslope.training.cluster import rounds

    brief = settings | {"n_estimators": 2} if "n_estimators" in settings else settings
    with generated(WARM_ROWS) as path:
        ds.train(path, "_label", client=client, threads=2, **brief)
    traffic = [None]
    counted = mock.patch.object(
        rounds, "Traffic", lambda make=rounds.Traffic: traffic.append(make()) or traffic[-1]
    )
    with generated(ROWS) as path, counted:
        seconds, model = timed(
            lambda: ds.train(path, "_label", client=client, threads=2, **settings), repeats, 60
        )
    return seconds, model, traffic[-1]


def show_traffic(traffic):
    sent, received = (count / traffic.rounds / 1e3 for count in (traffic.sent, traffic.received))
    print(f"\n{traffic.rounds} rounds over {traffic.parts_read} parts.")
    print(f"In each, for both workers: {sent:,.0f} kB sent, {received:,.0f} kB received.")


def linear():
    here = trained(None, {"model": "linear"}, 3)
    with two_workers() as client:
        there = trained(client, {"model": "linear"}, 3)
    header(f"linear, {ROWS:,} rows", "seconds", "objective")
    for name, (seconds, model, _) in ("one process", here), ("two workers", there):
        row(name, seconds, f"{model.fit.facts['objective']:.9f}")
    print(f"\nRatio: {there[0] / here[0]:.2f} (target: at most 1.3)")
    show_traffic(there[2])


def boosted():
    with two_workers() as client:
        seconds, model, traffic = trained(client, BOOSTED)
    header(f"{ROUNDS} rounds, {ROWS:,} rows", "seconds", "test log loss")
    row("downslope", seconds, model.evaluate(table(200_000, 10**9))["log_loss"])
    show_traffic(traffic)


def peer():
    import dask.dataframe as dd
    import pandas as pd
    import xgboost
    from distributed import wait
    from sklearn.metrics import log_loss
    from xgboost import dask as xgboost_dask

    test = table(200_000, 10**9).to_pandas()
    levels = table(1_000_000, 0).to_pandas().filter(like="c")
    kinds = {name: pd.CategoricalDtype(sorted(set(cells))) for name, cells in levels.items()}
    with generated(ROWS) as path, two_workers() as client:
        start = time.perf_counter()
        frame = client.persist(dd.read_csv(path, dtype=kinds))
        wait(frame)
        read = time.perf_counter() - start
        X, y = frame.drop(columns="_label"), frame["_label"] > 0
        matrix = xgboost_dask.DaskQuantileDMatrix(client, X, y, enable_categorical=True)
        booster = xgboost_dask.train(client, {"objective": "binary:logistic", **TREES}, matrix, ROUNDS)[
            "booster"
        ]
        seconds = time.perf_counter() - start
    chances = booster.predict(
        xgboost.DMatrix(test.drop(columns="_label").astype(kinds), enable_categorical=True)
    )
    header(f"{ROUNDS} rounds, {ROWS:,} rows", "seconds", "of which reading", "test log loss")
    row("xgboost.dask", seconds, read, log_loss(test["_label"], chances))


def client():
    header("rows", "model", "the client's peak MB")
    with two_workers() as own:
        for rows in (1_000_000, 4_000_000, ROWS):
            for flags in ("--model", "linear"), ("--model", "boosted", "--set", "n_estimators=3"):
                with generated(rows) as path:
                    row(
                        f"{rows:,}",
                        flags[1],
                        trained_command(path, "--cluster", own.scheduler.address, *flags)[1],
                    )


def run(*cases):
    for case in (linear, boosted, peer, client):
        if case.__name__ in cases or not cases:
            case()
            print()
