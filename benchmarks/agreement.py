"""Linear models on real data, beside the answers of exact solvers"""

import numpy as np
import polars as pl

import downslope as ds
from benchmarks.harness import DATA, header, row, timed
from benchmarks.solver_cases import Case


def run():
    header("data", "compared", "ours", "peer")
    insurance()
    for name in ("a9a.gz", "w8a.gz", "rcv1_small.train.gz"):
        libsvm(name)
    scores = ds.train(DATA / "tables" / "SMSSpamCollection.tsv", "column_1").record["scores"]
    row("SMSSpamCollection", "held-out accuracy of `train`", scores["accuracy"], "target 0.98")


def insurance():
    from glum import GeneralizedLinearRegressor

    path, drop = DATA / "tables" / "beMTPL97.csv.gz", ["id", "claim", "amount", "average"]
    table = pl.read_csv(path, infer_schema_length=None)
    ours = ds.train(
        path, "nclaims", drop=drop, exposure="expo", model="linear", loss="poisson", alpha=0
    ).predict(table)
    X, offset = (
        table.drop(*drop, "nclaims", "expo").cast({pl.String: pl.Categorical}).to_pandas(),
        np.log(table["expo"].to_numpy()),
    )
    peer = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, gradient_tol=1e-8)
    theirs = peer.fit(X, table["nclaims"], offset=offset).predict(X, offset=offset)
    deviances = [
        peer.family_instance.deviance(table["nclaims"].to_numpy() * 1.0, means) for means in (ours, theirs)
    ]
    row(
        "beMTPL97",
        "Poisson deviance with exposure, against glum",
        *(f"{deviance:.4f}" for deviance in deviances),
    )
    row("beMTPL97", "largest relative difference in a prediction", f"{abs(ours / theirs - 1).max():.0e}", "")


def libsvm(name):
    from sklearn.datasets import load_svmlight_file
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    X, y = load_svmlight_file(DATA / "libsvm" / name, zero_based=True)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    peers = {
        "log_loss": LogisticRegression(solver="liblinear", tol=1e-8),
        "hinge": LinearSVC(loss="hinge", max_iter=10**5),
    }
    for loss, peer in peers.items():
        settings = {"loss": loss, "alpha": 1 / len(y), "fit_intercept": False}
        case = Case(X, (y > 0) * 1.0, settings, {})
        seconds, ours = timed(lambda: ds.LinearClassifier(standardize=False, **settings).fit(X, y))  # noqa: B023
        objectives = (
            case.objective(model.coef_, 0) for model in (ours, peer.set_params(fit_intercept=False).fit(X, y))
        )
        row(
            name,
            f"{loss} objective at C=1, against LIBLINEAR ({seconds:.3f} s)",
            *(f"{value:.8f}" for value in objectives),
        )
