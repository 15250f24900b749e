"""Cross-validation, findings, reports and tuning."""

import functools
import math
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import pandas as pd
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import downslope as ds
from benchmarks.harness import DATA, header, real_tasks, row, timed
from downslope.training import train

TABLES = DATA / "tables"
REPORTS = {
    "telco_churn.csv": ["--target", "Churn"],
    "letter-recognition.data": ["--target", "column_1", "--model", "linear"],
    "diamonds.csv.gz": ["--target", "price"],
    "flights.csv.gz": ["--target", "arr_delay", "--model", "linear"],
}


def run(*cases):
    warnings.simplefilter("ignore", ds.DownslopeWarning)
    for case in cases or ("published", "folds", "findings", "reports", "tuning"):
        globals()[case]()
        print()


def published():
    """Boston by the published recipe: blanks filled, a 70/30 split, and five unshuffled folds."""
    frame = pd.read_csv(TABLES / "boston.csv")
    training, test = train_test_split(frame.fillna(frame.median()), test_size=0.3, random_state=42)
    given = {"test": test, "ordered": True, "alpha": 0, "learning_rate": 0.01, "max_iter": 1000}
    for early in False, True:
        result = ds.compare(training, "medv", runs="constant,adaptive,exact", early_stopping=early, **given)
        names, *lines = result.cells()
        if not early:
            header("early stopping", *names)
        for line in lines:
            row(str(early), *line)


def folds():
    """Five shuffled folds from one pandas frame."""
    times = "1 job, s", "2 jobs, s", "ours, s", "ratio to 1 job", "ratio to 2 jobs"
    header("table", "scikit-learn model", *times, "their score", "our score")
    for file, target, peer in [
        ("diamonds.csv.gz", "price", Ridge()),
        ("diamonds.csv.gz", "price", RidgeCV()),
        ("california_housing.csv.gz", "median_house_value", Ridge()),
        ("telco_churn.csv", "Churn", LogisticRegression()),
    ]:
        frame = pd.read_csv(TABLES / file, na_values=" ").drop(columns="customerID", errors="ignore")
        _cross_validate(file.split(".")[0], frame, target, peer)


def _cross_validate(name, frame, target, peer):
    X, y, classify = frame.drop(columns=target), frame[target], isinstance(peer, LogisticRegression)
    numbers = make_pipeline(*[SimpleImputer()] * bool(X.isna().any().any()), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore"), list(X.select_dtypes(exclude="number"))
    pipeline = make_pipeline(make_column_transformer(levels, remainder=numbers), peer)
    splitter = (StratifiedKFold if classify else KFold)(5, shuffle=True, random_state=0)
    peer_run = functools.partial(cross_val_score, pipeline, X, y, cv=splitter)
    one, their_scores = timed(peer_run, 3, 1)
    two, _ = timed(lambda: peer_run(n_jobs=2), 4, 5)
    alpha = "auto" if isinstance(peer, RidgeCV) else 1 / (0.8 * len(frame))  # the peer's own objective
    ours, result = timed(lambda: ds.cross_validate(frame, target, alpha=alpha), 20)
    score = result.mean["accuracy" if classify else "r2"]
    row(name, type(peer).__name__, one, two, ours, one / ours, two / ours, float(their_scores.mean()), score)


def findings(model="linear"):
    """What the checks cost within `train`, and what they say of each task."""
    tasks, _ = real_tasks()
    header("task", "train, s", "findings, s", "found")
    for name, spec in tasks.items():
        frame = pl.read_csv(next(DATA.rglob(spec["file"])), **spec["read"]).drop(
            spec["drop"]
        )  # in its own order
        if "above" in spec:
            frame = frame.with_columns(pl.col(spec["target"]) > spec["above"])
        fit = functools.partial(ds.train, frame, spec["target"], task=spec["task"], model=model)
        spent, examine = [], train.examine

        def clocked(*arguments, examine=examine, spent=spent):
            seconds, evidence = timed(lambda: examine(*arguments), 1)
            spent.append(seconds)
            return evidence

        with mock.patch.object(train, "examine", clocked):
            seconds, fitted = timed(fit, 2, 0.3)
        row(name, seconds, min(spent), ", ".join(found["kind"] for found in fitted.record["findings"]))


def reports():
    """The time from the saved model to the written page, in a fresh process, imports included."""
    header("table", "report, s", "kB")
    script = (
        "import sys, time; from downslope.cli import app, train; write = train.write_page\n"
        "def clocked(*a): t = time.perf_counter(); r = write(*a); print(time.perf_counter() - t); return r\n"
        "train.write_page = clocked; app.main()"
    )
    with tempfile.TemporaryDirectory() as folder:
        for file, flags in REPORTS.items():
            command = [sys.executable, "-c", script, "train", TABLES / file, *flags, "--report", "page.html"]
            printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
            row(file, float(printed.split()[0]), math.ceil(Path(folder, "page.html").stat().st_size / 1000))


def tuning(budget=10):
    """The defaults and the search are scored on the same held-out rows."""
    header("table", "budget, s", "took, s", "trials", "default", "tuned")
    for file, target, metric in [
        ("boston.csv", "medv", "rmse"),
        ("telco_churn.csv", "Churn", "log_loss"),
        ("california_housing.csv.gz", "median_house_value", "rmse"),
    ]:
        default = ds.train(TABLES / file, target).record["scores"][metric]
        started = time.perf_counter()
        record = ds.tune(TABLES / file, target, budget=budget).record
        took = time.perf_counter() - started
        row(file, budget, took, len(record["tuning"]["trials"]), default, record["scores"][metric])
