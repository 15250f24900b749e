"""Threads, forks and worker processes, on every kind of estimator."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import downslope as ds

ESTIMATORS = [
    ds.LinearClassifier(),
    ds.LinearClassifier(optimizer="adam", alpha=1e-3, max_iter=2, random_state=0),
    ds.BoostedClassifier(n_estimators=8, subsample=0.7, random_state=0),
    ds.SGDClassifier("log_loss", max_iter=2, tol=None, random_state=0),
]
pytestmark = [
    pytest.mark.parametrize("estimator", ESTIMATORS, ids=["linear", "adam", "boosted", "sgd"]),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


def fit_and_predict(estimator, threads=2, raw=False):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40_000, 12))
    y = X[:, 0] + X[:, 1] ** 2 + rng.standard_normal(40_000) > 1
    if raw:
        X = pd.DataFrame(X).add_prefix("x")
        X = X if isinstance(estimator, ds.SGDClassifier) else X.assign(shop=rng.choice(list("abc"), 40_000))
    return clone(estimator).set_params(n_jobs=threads).fit(X, y).predict_proba(X).tobytes()


def test_the_same_bits_on_1_2_and_8_threads(estimator):
    assert len({fit_and_predict(estimator, threads) for threads in (1, 2, 8)}) == 1


def test_several_calling_threads(estimator):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fit_and_predict, [estimator] * 4)) == {fit_and_predict(estimator)}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("raw", [False, True], ids=["array", "frame"])
def test_after_a_fork(estimator, raw):
    expected = fit_and_predict(estimator, raw=raw)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fit_and_predict, (estimator, 2, raw)).get(timeout=120) == expected


def test_under_joblib(estimator):
    expected = fit_and_predict(estimator)
    assert set(joblib.Parallel(2)(joblib.delayed(fit_and_predict)(estimator) for _ in range(2))) == {expected}
