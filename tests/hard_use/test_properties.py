"""Seeded random tables of every shape, type, layout, scale and missing pattern."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import downslope as ds

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DownslopeWarning", "error::RuntimeWarning")


def random_table(seed):
    """The values as plain float64, the same values in some other container, a target and weights."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([2, 3, 17, 65, 257, 1030]), rng.choice([1, 2, 7, 8, 9, 17, 40])
    signal = rng.standard_normal((rows, columns)).round(rng.integers(3)) * (
        rng.random((rows, columns)) < rng.choice([0.2, 1])
    )
    X = signal * 10.0 ** rng.integers(-6, 7, columns)
    form = rng.choice(["fortran", "strided", "integer", "sparse", "read-only", "swapped"])
    if form == "integer":
        X = X.round()
    elif form != "sparse":
        X[rng.random(X.shape) < rng.choice([0, 0.1, 1], columns, p=[0.6, 0.3, 0.1])] = np.nan
    given = {
        "fortran": np.asfortranarray,
        "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
        "integer": lambda X: X.astype(np.int64),
        "sparse": sparse.csc_array,
        "read-only": lambda X: np.broadcast_to(X.copy(), X.shape),
        "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    }[form](X)
    weights = np.append([1, 1], rng.integers(3, size=rows - 2))
    return X, given, signal[:, 0] + rng.standard_normal(rows), weights


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize(
    "model",
    [ds.LinearRegressor(alpha=0.01, l1_ratio=0.5), ds.BoostedRegressor(n_estimators=5, min_samples_leaf=1)],
    ids=["linear", "boosted"],
)
def test_any_container_gives_the_plain_answer_and_is_left_as_it_was(model, seed):
    X, given, y, weights = random_table(seed)
    before = y.copy(), weights.copy()
    expected = model.fit(X, y, weights).predict(X)
    found = model.fit(given, y, weights).predict(given)
    np.testing.assert_allclose(found, expected, atol=5e-3)
    np.testing.assert_allclose(model.explain(given).sum(axis=1), found, atol=1e-5)
    constant = np.average(y, weights=weights)
    assert weights @ (y - found) ** 2 <= weights @ (y - constant) ** 2 + 1e-6
    np.testing.assert_array_equal(given.toarray() if sparse.issparse(given) else given, X)
    np.testing.assert_array_equal((y, weights), before)


@pytest.mark.parametrize("seed", range(8))
def test_float32_agrees_with_float64(seed):
    X, _, y, weights = random_table(seed)
    single, model = X.astype(np.float32), ds.LinearRegressor(alpha=0.01)
    expected = model.fit(single.astype(float), y, weights).predict(single.astype(float))
    np.testing.assert_allclose(model.fit(single, y, weights).predict(single), expected, atol=1e-6)


def test_the_same_with_numbas_bounds_checks_on():
    command = [sys.executable, "-m", "pytest", __file__, "-k", "any_container", "-p", "no:cacheprovider"]
    ended = subprocess.run(
        command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True, check=False
    )
    assert ended.returncode == 0, ended.stdout[-3000:]
