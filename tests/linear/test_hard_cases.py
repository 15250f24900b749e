import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from downslope import DownslopeError, DownslopeWarning, LinearClassifier, LinearRegressor

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*far outside its training range")


@pytest.fixture
def data(rng):
    X = rng.standard_normal((400, 3))
    return X, X @ [1, -2, 0.5] + rng.standard_normal(400)


@pytest.mark.parametrize("alpha", [0, "auto", 0.1])
@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e9), (1e-6, -1e3)])
def test_units_and_offsets_change_nothing(scale, shift, alpha, data):
    X, y = data
    plain, moved = (
        LinearRegressor(alpha=alpha).fit(X, y),
        LinearRegressor(alpha=alpha).fit(X * scale + shift, y),
    )
    np.testing.assert_allclose(moved.predict(X * scale + shift), plain.predict(X), atol=1e-5)
    np.testing.assert_allclose(moved.coef_ * scale, plain.coef_, rtol=1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_the_targets_units_change_nothing(loss, scale, data):
    X, y = data
    np.testing.assert_allclose(
        LinearRegressor(loss).fit(X, y * scale).coef_ / scale,
        LinearRegressor(loss).fit(X, y).coef_,
        atol=0.02,
    )


def test_duplicate_and_constant_columns_with_no_penalty(data):
    X, y = data
    model = LinearRegressor(alpha=0).fit(np.column_stack([X, X[:, 0], np.full(400, 7.1)]), y)
    exact = np.linalg.lstsq(np.column_stack([X, np.ones(400)]), y)[0]
    np.testing.assert_allclose(model.coef_, [exact[0] / 2, *exact[1:3], exact[0] / 2, 0], atol=1e-4)
    assert model.summary()["std_error"].is_null().to_list() == [False, True, False, False, True, True]


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile", "poisson", "gamma"])
def test_a_constant_target_and_a_single_row(loss, data):
    X, _ = data
    for rows in (400, 1):
        np.testing.assert_allclose(
            LinearRegressor(loss).fit(X[:rows], np.full(rows, 3.0)).predict(X), 3, rtol=1e-4
        )


def test_separable_classes_stay_finite_and_say_so(data):
    X, _ = data
    with pytest.warns(DownslopeWarning, match="separable"):
        model = LinearClassifier(alpha=0).fit(X, X[:, 0] > 0)
    assert model.score(X, X[:, 0] > 0) == 1
    assert np.isfinite(model.coef_).all()
    assert LinearClassifier().fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.99


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
def test_a_class_of_one_row_and_scores_far_out_of_range(loss, data):
    X, y = data
    labels = np.where(y > 0, "up", "down")
    labels[0] = "once"
    model = LinearClassifier(loss).fit(X, labels)
    far = X * np.logspace(0, 200, 400)[:, None]
    chances = model.predict_proba(far)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[chances.argmax(axis=1)], model.predict(far))
    assert model.score(X, labels) > 0.8


@pytest.mark.parametrize("size", [1e12, 1e100])
def test_huge_counts(size, data):
    X, _ = data
    model = LinearRegressor("poisson").fit(X, size * np.exp(3 * X[:, 0]))
    np.testing.assert_allclose(model.coef_, [3, 0, 0], atol=1e-4)
    assert np.isfinite(model.predict(X * 1e3)).all()


@pytest.mark.parametrize("as_input", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_integer_weights_equal_repeats_at_any_scale(as_input, l1_ratio, data, rng):
    X, y = data
    weights, model = rng.integers(4, size=400), LinearClassifier(alpha=0.01, l1_ratio=l1_ratio)
    repeated = model.fit(as_input(X.repeat(weights, axis=0)), y.repeat(weights) > 0).coef_
    for scale in (1, 1e-8, 1e8):
        np.testing.assert_allclose(model.fit(as_input(X), y > 0, weights * scale).coef_, repeated, atol=1e-6)


def test_balanced_class_weights_equal_sample_weights(data):
    X, y = data
    rare = y > 2.5
    by_row = LinearClassifier().fit(X, rare, np.where(rare, 1 / rare.mean(), 1 / (1 - rare.mean())))
    np.testing.assert_allclose(LinearClassifier(class_weight="balanced").fit(X, rare).coef_, by_row.coef_)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_sparse_equals_dense(form, index, rng):
    X = (rng.random((500, 8)) < 0.2) * 1.0
    y = 100 + X.sum(axis=1) + rng.standard_normal(500)
    rows, columns = (axis.astype(index) for axis in X.nonzero())
    matrix = sparse.coo_array((np.ones(len(rows)), (rows, columns)), X.shape).asformat(form)
    dense = LinearRegressor().fit(X, y)
    np.testing.assert_allclose(LinearRegressor().fit(matrix, y).predict(X), dense.predict(matrix), atol=1e-6)


def test_two_million_sparse_columns(rng):
    columns = np.column_stack([rng.integers(20, size=2000), rng.integers(20, 2_000_000, size=2000)])
    X = sparse.csr_array((np.ones(4000), columns.ravel(), np.arange(2001) * 2), (2000, 2_000_000))
    y = columns[:, 0] < 10
    assert (
        LinearClassifier(alpha=1e-3, standardize=False).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) == 1
    )


def test_the_thread_count_changes_no_bit(rng):
    X = rng.standard_normal((60_000, 20))
    y = rng.random(60_000) < expit(X[:, 0])
    first, *others = (LinearClassifier(n_jobs=threads).fit(X, y).coef_ for threads in (1, 2, 8))
    assert all((other == first).all() for other in others)


def test_a_fit_that_stops_short_says_so(data):
    X, y = data
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model = LinearClassifier(alpha=1e-3, max_iter=1).fit(X, y > 0)
    assert not model.converged_
    assert model.n_iter_ == len(model.history_["loss"]) == 1


@pytest.mark.parametrize(("loss", "bad"), [("poisson", -1.0), ("tweedie", -1.0), ("gamma", 0.0)])
def test_a_target_outside_the_domain_names_its_row(loss, bad, data):
    y = np.ones(400)
    y[[16, 30]] = bad
    with pytest.raises(DownslopeError, match=f"row 17 has {bad}"):
        LinearRegressor(loss).fit(data[0], y)


def test_damaged_sparse_indices_never_reach_a_kernel():
    X = sparse.csr_array(np.eye(3))
    X.indices[1] = 10**6
    with pytest.raises(DownslopeError, match="outside its shape"):
        LinearRegressor().fit(X, [1, 2, 3])


@pytest.mark.parametrize("alpha", ["auto", 1e-3])
@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_max_iter_bounds_the_iterations(max_iter, alpha, data):
    X, y = data
    with warnings.catch_warnings(action="ignore"):
        assert 1 <= LinearClassifier(alpha=alpha, max_iter=max_iter).fit(X, y > 0).n_iter_ <= max_iter
