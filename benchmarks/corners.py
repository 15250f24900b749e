"""Every feature and interface, beside the peer that a user would pick

Both sides run at their defaults unless the case names a setting. The loss is on rows that neither saw.
Arguments pick the cases whose names contain them. SEED picks the data.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
from glum import GeneralizedLinearRegressor
from sklearn import linear_model as peers
from sklearn.base import clone, is_classifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import downslope as ds
from benchmarks import corner_data as data
from benchmarks.corner_peers import prepared, train
from benchmarks.harness import header, row, timed, verdict

TREES = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 6}
GBM = {**TREES, "num_leaves": 64, "verbose": -1}
CASES = {}


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def loss_of(model, X, y):
    if not is_classifier(model):
        return root_mean_squared_error(y, model.predict(X))
    return log_loss(y, model.predict_proba(X)) if hasattr(model, "predict_proba") else 1 - model.score(X, y)


def case(name, peer):
    """Registers a function that gives our call, the peer's, and optionally the loss of either's result."""
    return lambda make: CASES.setdefault(name, (peer, make))[1]


def fit(name, peer, make, ours, theirs, their_form=lambda X: X):
    @case(name, peer)
    def both(rng):
        X, y, new_X, new_y = make(rng)
        peer_X, new_peer_X = their_form(X), their_form(new_X)
        return (
            lambda: (clone(ours).fit(X, y), new_X),
            lambda: (clone(theirs).fit(peer_X, y), new_peer_X),
            lambda result: loss_of(*result, new_y),
        )


def as_categories(frame):
    """LightGBM takes neither text nor dates. This conversion is not timed."""
    frame = frame.to_pandas() if isinstance(frame, pl.DataFrame) else frame
    texts = dict.fromkeys(frame.select_dtypes("str"), "category")
    return frame.astype(texts | dict.fromkeys(frame.select_dtypes("datetime"), "int64"))


regressor, classifier = ds.LinearRegressor, ds.LinearClassifier
logistic, ridge = peers.LogisticRegression(max_iter=1000), peers.RidgeCV()
fit("linear, C array 300 x 8", "scaler + RidgeCV", data.array(300, 8), regressor(), scaled(ridge))
fit(
    "linear, F array 400k x 40",
    "scaler + RidgeCV",
    data.array(400_000, 40, order="F"),
    regressor(),
    scaled(ridge),
)
fit("linear, 200 x 4,000", "scaler + RidgeCV", data.array(200, 4000), regressor(), scaled(ridge))
fit(
    "least squares, 50k x 300",
    "LinearRegression",
    data.array(50_000, 300),
    regressor(alpha=0),
    peers.LinearRegression(),
)
fit(
    "logistic, 600 x 12",
    "scaler + LogisticRegression",
    data.array(600, 12, 2),
    classifier(),
    scaled(logistic),
)
fit(
    "logistic, float32 300k x 60",
    "scaler + LogisticRegression",
    data.array(300_000, 60, 2, np.float32),
    classifier(),
    scaled(logistic),
)
fit(
    "softmax, 30k x 50, 12 classes",
    "scaler + LogisticRegression",
    data.array(30_000, 50, 12),
    classifier(),
    scaled(logistic),
)
fit(
    "lasso, auto alpha, 5k x 200",
    "scaler + LassoCV",
    data.array(5000, 200),
    regressor(l1_ratio=1),
    scaled(peers.LassoCV()),
)
fit(
    "huber, 80k x 25",
    "scaler + HuberRegressor",
    data.array(80_000, 25),
    regressor("huber"),
    scaled(peers.HuberRegressor()),
)
fit(
    "hinge, 20k x 30",
    "scaler + LinearSVC",
    data.array(20_000, 30, 2),
    classifier("hinge"),
    scaled(LinearSVC(loss="hinge")),
)
fit(
    "logistic, CSR 10k x 20k",
    "LogisticRegressionCV",
    data.sparse(10_000, 20_000),
    classifier(),
    peers.LogisticRegressionCV(),
)
fit(
    "logistic, CSC 60k x 200k, set alpha",
    "LIBLINEAR",
    data.sparse(60_000, 200_000, "csc"),
    classifier(alpha=1 / 60_000, standardize=False),
    peers.LogisticRegression(solver="liblinear", dual=True),
)
fit(
    "linear, raw pandas 800 rows",
    "pipeline + RidgeCV",
    data.frame(800, "pandas"),
    regressor(),
    prepared(ridge),
)
fit(
    "logistic, raw pandas 300k rows",
    "pipeline + LogisticRegression",
    data.frame(300_000, "pandas", 2),
    classifier(),
    prepared(logistic),
)
fit(
    "linear, raw Polars 300k rows",
    "pipeline + Ridge",
    data.frame(300_000, "polars"),
    regressor(),
    prepared(peers.Ridge()),
    pl.DataFrame.to_pandas,
)
fit(
    "linear, pandas 2k x 1,000 numbers",
    "scaler + RidgeCV",
    data.array(2000, 1000, form=pd.DataFrame),
    regressor(),
    scaled(ridge),
)
fit(
    "gamma, pandas 200k x 20",
    "glum",
    data.array(200_000, 20, positive=True, form=pd.DataFrame),
    regressor("gamma", alpha=0),
    GeneralizedLinearRegressor(family="gamma"),
)
fit(
    "free text, 20k messages",
    "TF-IDF + LogisticRegression",
    data.messages(20_000),
    classifier(),
    make_pipeline(TfidfVectorizer(), logistic),
    lambda X: X["text"],
)
fit(
    "SGDClassifier, 500 x 10",
    "scikit-learn's",
    data.array(500, 10, 2, raw=False),
    ds.SGDClassifier(),
    peers.SGDClassifier(),
)
fit(
    "SGDRegressor, F array 200k x 30",
    "scikit-learn's",
    data.array(200_000, 30, order="F", raw=False),
    ds.SGDRegressor(),
    peers.SGDRegressor(),
)
fit(
    "adam, 50k x 20, 10 epochs",
    "scaler + SGDRegressor",
    data.array(50_000, 20),
    regressor(optimizer="adam", alpha=1e-4, max_iter=10, tol=None),
    scaled(peers.SGDRegressor(max_iter=10, tol=None)),
)
fit(
    "100 trees, 400 x 10",
    "LightGBM",
    data.array(400, 10),
    ds.BoostedRegressor(**TREES),
    lightgbm.LGBMRegressor(**GBM),
)
fit(
    "100 trees, F array 200k x 40",
    "LightGBM",
    data.array(200_000, 40, 2, order="F"),
    ds.BoostedClassifier(**TREES),
    lightgbm.LGBMClassifier(**GBM),
)
fit(
    "100 trees, raw pandas 100k rows",
    "LightGBM",
    data.frame(100_000, "pandas"),
    ds.BoostedRegressor(**TREES),
    lightgbm.LGBMRegressor(**GBM),
    as_categories,
)
fit(
    "100 trees, quantile, 60k x 15",
    "LightGBM",
    data.array(60_000, 15),
    ds.BoostedRegressor("quantile", quantile=0.5, **TREES),
    lightgbm.LGBMRegressor(objective="quantile", alpha=0.5, **GBM),
)
fit(
    "100 trees, CSR 30k x 500",
    "LightGBM",
    data.sparse(30_000, 500),
    ds.BoostedClassifier(**TREES),
    lightgbm.LGBMClassifier(**GBM),
)
fit(
    "grid search, 3k x 20",
    "the same on LogisticRegression",
    data.array(3000, 20, 2),
    GridSearchCV(classifier(), {"alpha": [1e-4, 1e-3, 1e-2]}),
    GridSearchCV(scaled(logistic), {"logisticregression__C": [4, 0.4, 0.04]}),
)


@case("partial_fit, raw, 200 chunks of 500 x 20", "scaler + SGDClassifier")
def stream(rng):
    X, y, new_X, new_y = data.array(100_000, 20, 2)(rng)
    chunks = list(zip(np.split(X, 200), np.split(y, 200), strict=True))

    def ours():
        model = classifier()
        for chunk in chunks:
            model.partial_fit(*chunk)
        return model

    def theirs():
        scaler, model = StandardScaler(), peers.SGDClassifier("log_loss")
        for rows, labels in chunks:
            model.partial_fit(scaler.partial_fit(rows).transform(rows), labels, [0, 1])
        return make_pipeline(scaler, model)

    return ours, theirs, lambda model: loss_of(model, new_X, new_y)


@case("lasso path, 30 alphas, 20k x 150", "lasso_path")
def path(rng):
    X, y, *_ = data.array(20_000, 150, raw=False)(rng)
    alphas, model = np.geomspace(1, 1e-3, 30), regressor(l1_ratio=1, standardize=False, fit_intercept=False)
    return lambda: model.path(X, y, alphas), lambda: peers.lasso_path(X, y, alphas=alphas)


@case("predict, linear, raw pandas 300k rows", "pipeline + Ridge")
def predict_frame(rng):
    X, y, *_ = data.frame(300_000, "pandas")(rng)
    ours, theirs = regressor().fit(X, y), prepared(peers.Ridge()).fit(X, y)
    return lambda: ours.predict(X), lambda: theirs.predict(X)


@case("explain, 100 trees, 2k x 20", "LightGBM")
def explain(rng):
    X, y, *_ = data.array(20_000, 20)(rng)
    ours, theirs = ds.BoostedRegressor(**TREES).fit(X, y), lightgbm.LGBMRegressor(**GBM).fit(X, y)
    return lambda: ours.explain(X[:2000]), lambda: theirs.predict(X[:2000], pred_contrib=True)


def saved(rng, rows, name):
    X, y, *_ = data.frame(rows, "pandas")(rng)
    table = X.assign(y=y)
    if name.endswith("parquet"):
        table.to_parquet(name)
    else:
        table.to_csv(name, index=False)


def from_file(rows, name, in_process=True):
    """Both sides score a model on held-out rows, then fit all rows and save."""

    def process(*arguments):
        home = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
        subprocess.run(
            [sys.executable, "-m", *arguments], check=True, capture_output=True, env=os.environ | home
        )

    @case(
        f"{'ds.train' if in_process else 'CLI train'}, linear, {name} of {rows:,} rows",
        "pandas + pipeline + Ridge",
    )
    def both(rng):
        saved(rng, rows, name)
        if in_process:
            return lambda: ds.train(name, "y", model="linear").save("y.slope"), lambda: train(name)
        return (
            lambda: process("downslope", "train", name, "--target", "y", "--model", "linear"),
            lambda: process("benchmarks.corner_peers", "train", name),
        )

    if not in_process:

        @case(f"CLI predict, {name} of {rows:,} rows", "pandas + pipeline + Ridge")
        def predicting(rng):
            for side in both(rng):
                side()
            return (
                lambda: process("downslope", "predict", "y.slope", name, "-o", "out.csv"),
                lambda: process("benchmarks.corner_peers", "predict", name),
            )


from_file(1000, "a.csv")
from_file(200_000, "a.csv.gz")
from_file(1_000_000, "a.parquet")
from_file(1000, "a.csv", in_process=False)
from_file(500_000, "a.csv", in_process=False)


def run(*words):
    warnings.simplefilter("ignore")
    ratios = []
    header("case", "peer", "ours, s", "peer, s", "ratio", "our loss over theirs")
    for name, (peer, make) in CASES.items():
        if words and not any(word in name for word in words):
            continue
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            ours, theirs, *loss = make(np.random.default_rng(int(os.environ.get("SEED", 0))))
            ours()  # compiling does not count
            (our_time, our_result), (their_time, their_result) = timed(ours, 7, 1), timed(theirs, 7, 1)
        ratios.append(their_time / our_time)
        quality = f"{loss[0](our_result) / loss[0](their_result):.3f}" if loss else ""
        row(name, peer, our_time, their_time, f"{ratios[-1]:.1f}", quality)
    verdict("Speed over the peer", ratios, "2, and none below 1")
