"""SGD beside scikit-learn's, with the same settings and epochs

Cases: fit, automatic, chunks, published, conformance.
"""

import contextlib
import io
import itertools
import statistics
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import linear_model

import downslope as ds
from benchmarks.harness import DATA, header, row, timed, verdict

EPOCHS = 5
NAMED = {"learning_rate": "constant", "eta0": 1e-3, "max_iter": EPOCHS, "tol": None, "random_state": 0}
FITS = {  # rows, columns, kind of X, estimator, settings
    "narrow": (1_000_000, 10, "f8", "SGDClassifier", {"loss": "log_loss"}),
    "100 columns": (200_000, 100, "f8", "SGDClassifier", {"loss": "log_loss"}),
    "1,000 columns": (30_000, 1000, "f8", "SGDClassifier", {"loss": "log_loss"}),
    "float32": (300_000, 100, "f4", "SGDClassifier", {"loss": "log_loss"}),
    "sparse": (300_000, 100_000, "sparse", "SGDClassifier", {"loss": "log_loss", "eta0": 0.02}),
    "averaged": (200_000, 100, "f8", "SGDRegressor", {"average": True}),
    "elastic net": (200_000, 100, "f8", "SGDRegressor", {"penalty": "elasticnet"}),
}
OTHER_FITS = {
    "hinge, optimal": (300_000, 30, "f8", "SGDClassifier", {"learning_rate": "optimal"}),
    "huber, invscaling": (
        300_000,
        30,
        "f8",
        "SGDRegressor",
        {"loss": "huber", "learning_rate": "invscaling"},
    ),
    "10 classes": (50_000, 64, "classes", "SGDClassifier", {}),
    "sparse L1": (100_000, 100_000, "sparse", "SGDClassifier", {"penalty": "l1", "alpha": 1e-6}),
    "1,000 rows": (1000, 20, "f8", "SGDRegressor", {}),
}
ENTRIES = 50  # in a sparse row
CHUNK = 256


def table(rows, columns, kind, estimator):
    rng = np.random.default_rng(0)
    if kind == "sparse":  # word-like: a few columns are common, most are rare
        places = (columns * rng.random(rows * ENTRIES) ** 3).astype(np.int32)
        starts = np.arange(rows + 1, dtype=np.int32) * ENTRIES
        X = sparse.csr_array((rng.random(len(places)), places, starts), (rows, columns))
        X.sum_duplicates()
    else:
        X = rng.standard_normal((rows, columns), "f4" if kind == "f4" else "f8")
    if kind == "classes":
        return X, (X @ rng.normal(size=(columns, 10))).argmax(axis=1)
    score = X @ rng.normal(size=columns).astype(X.dtype)
    y = (score - score.mean()) / score.std() + 0.3 * rng.normal(size=rows)
    return X, y if estimator == "SGDRegressor" else (y > 0).astype(int)


def race(name, estimator, settings, X, y, train):
    ours, theirs = (getattr(library, estimator) for library in (ds, linear_model))
    train(ours(**settings), X[:2000], y[:2000])
    our_time, our_model = timed(lambda: train(ours(**settings), X, y), budget=0.5)
    their_time, their_model = timed(lambda: train(theirs(**settings), X, y), budget=0.5)
    scores = (model.score(X[:50_000], y[:50_000]) for model in (our_model, their_model))
    row(name, f"{X.shape[0]:,} x {X.shape[1]:,}", our_time, their_time, their_time / our_time, *scores)
    return their_time / our_time


def start_race():
    header("case", "shape", "downslope s", "scikit-learn s", "ratio", "our score", "their score")


def race_fits(cases, common):
    start_race()
    return [
        race(
            name, estimator, common | settings, *table(*shape, estimator), lambda model, X, y: model.fit(X, y)
        )
        for name, (*shape, estimator, settings) in cases.items()
    ]


def fit():
    """A named step: the same update on both sides."""
    verdict("fit", race_fits(FITS, NAMED), "5, and 2.5 on each")
    print()
    race_fits(OTHER_FITS, NAMED)


def automatic():
    """No step named: our safe step beside their default one."""
    cases = {name: (*case[:4], {"loss": "log_loss"}) for name, case in list(FITS.items())[:5]}
    race_fits(cases, {"max_iter": EPOCHS, "tol": None, "random_state": 0})


def chunks():
    """`partial_fit` on 256 rows at a time."""
    for step, settings in ("named step", {"learning_rate": "constant", "eta0": 1e-3}), ("online rule", {}):
        start_race()
        ratios = []
        for columns, kind, estimator in (
            (10, "f8", "SGDClassifier"),
            (100, "f8", "SGDClassifier"),
            (20, "f8", "SGDRegressor"),
            (10_000, "sparse", "SGDClassifier"),
        ):
            X, y = table(200 * CHUNK, columns, kind, estimator)
            cut = [(X[i : i + CHUNK], y[i : i + CHUNK]) for i in range(0, len(y), CHUNK)]
            loss, classes = ({"loss": "log_loss"}, {"classes": [0, 1]}) if y.dtype == int else ({}, {})

            def stream(model, X, y, cut=cut, classes=classes):
                for chunk in cut:
                    model.partial_fit(*chunk, **classes)
                return model

            ratios.append(race(f"{estimator}, {step}", estimator, settings | loss, X, y, stream))
        verdict(f"partial_fit, {step}", ratios, 5)
        print()


def published():
    """Median test R² on Boston over many seeds."""
    import pandas as pd
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import StandardScaler

    frame = pd.read_csv(DATA / "tables" / "boston.csv")
    values = frame.fillna(frame.median()).to_numpy()
    X, X_test, y, y_test = train_test_split(values[:, :-1], values[:, -1], test_size=0.3, random_state=42)
    scaler = StandardScaler().fit(X)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    header("schedule", "seeds", "downslope", "scikit-learn")
    for schedule, seeds in itertools.product(["constant", "adaptive"], [50, 1000]):
        settings = {"learning_rate": schedule, "eta0": 0.01, "max_iter": 1000, "early_stopping": True}
        medians = [
            statistics.median(
                library.SGDRegressor(**settings, random_state=seed).fit(X, y).score(X_test, y_test)
                for seed in range(seeds)
            )
            for library in (ds, linear_model)
        ]
        row(schedule, seeds, *medians)


class Outcomes:
    """A pytest plugin that keeps the tests of our two classes, and notes how each ends."""

    def __init__(self):
        self.passed, self.failed = 0, {}

    def pytest_collection_modifyitems(self, items):
        others = "oneclass", "one_class", "ocsvm", "test_loss_", "test_gradient_"
        items[:] = [item for item in items if not any(word in item.name.lower() for word in others)]

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.failed[report.nodeid.split("::")[-1]] = report.longrepr.reprcrash.message.strip()
        self.passed += report.passed and report.when == "call"


def conformance():
    """scikit-learn's own test_sgd.py, in place, with our classes swapped in."""
    from unittest.mock import patch

    import pytest

    outcomes, file = Outcomes(), Path(linear_model.__file__).parent / "tests" / "test_sgd.py"
    ours = {"SGDClassifier": ds.SGDClassifier, "SGDRegressor": ds.SGDRegressor}
    with patch.multiple(linear_model, **ours), contextlib.redirect_stdout(io.StringIO()) as log:
        ending = pytest.main(
            [str(file), "-p", "no:cacheprovider", "--confcutdir", str(file.parents[2])], [outcomes]
        )
    if ending not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise RuntimeError(f"pytest did not finish:\n{log.getvalue()}")
    header("failed test", "message")
    for name, message in outcomes.failed.items():
        row(name, " ".join(message.split())[:110])
    total = outcomes.passed + len(outcomes.failed)
    print(f"\n{outcomes.passed} of {total} pass: {outcomes.passed / total:.1%} (target 90%)")


def run(*cases):
    warnings.simplefilter("ignore")
    for case in fit, automatic, chunks, published, conformance:
        if not cases or case.__name__ in cases:
            print(f"\n### {case.__doc__}\n")
            case()
