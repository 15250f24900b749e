"""Every loss, penalty and shape of data reaches the optimum that an independent solver finds."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import linear_model as peers
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.svm import SVC, LinearSVC, LinearSVR

from downslope import LinearClassifier, LinearRegressor
from downslope.linear import interior
from downslope.parts.losses import LOSSES, Goal, Shape

pytestmark = pytest.mark.filterwarnings(
    "error::downslope.DownslopeWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)


def problem(rng, loss, rows=3000, columns=12, density=None):
    X = rng.standard_normal((rows, columns))
    X = X + 0.8 * X[:, :1] + 1 if density is None else sparse.csr_array(X * (rng.random(X.shape) < density))
    signal = X @ rng.standard_normal(columns)
    signal = (signal - signal.mean()) / signal.std()
    y = {
        "any": lambda: 5 + signal + rng.standard_t(3, rows) / 2,
        "non-negative": lambda: rng.poisson(np.exp(signal / 2)) * 1.0,
        "positive": lambda: rng.gamma(2, np.exp(signal / 2)),
        "classes": lambda: (rng.random(rows) < expit(2 * signal)) * 1.0,
    }[LOSSES[loss].domain]()
    return X, y


def fitted(loss, X, y, **settings):
    kind = LinearClassifier if LOSSES[loss].domain == "classes" else LinearRegressor
    return kind(loss, standardize=False, **settings).fit(X, y)


def objective(model, X, y, coef=None, intercept=None):
    """Through the losses' plain Python methods, which have tests of their own."""
    coef = np.ravel(model.coef_ if coef is None else coef)
    scores = X @ coef + (model.intercept_ if intercept is None else intercept)
    mean = np.vectorize(model.model_.fit.goal.loss.value)(y, scores).mean()
    return mean + model.alpha * (model.l1_ratio * abs(coef).sum() + (1 - model.l1_ratio) / 2 * coef @ coef)


def assert_as_good(model, X, y, coef, intercept, within):
    excess = objective(model, X, y) / objective(model, X, y, coef, intercept) - 1
    assert model.converged_
    assert excess < within
    assert excess <= model.gap_ + 1e-12
    assert model.model_.fit.facts["objective"] == pytest.approx(objective(model, X, y), rel=within)


SMOOTH = sorted(set(LOSSES) - {"absolute_error", "quantile", "epsilon_insensitive", "hinge", "log_loss_ovr"})


@pytest.mark.parametrize("l1_ratio", [0, 0.6])
@pytest.mark.parametrize("loss", SMOOTH)
def test_smooth_losses_match_a_general_optimiser(loss, l1_ratio, rng):
    X, y = problem(rng, loss, rows=1800)
    model = fitted(loss, X, y, alpha=0.02, l1_ratio=l1_ratio)
    slope = np.vectorize(model.model_.fit.goal.loss.slope)

    def split_objective(parts):  # positive and negative parts make L1 smooth
        coef = parts[:12] - parts[12:24]
        slopes = slope(y, X @ coef + parts[-1]) / len(y)
        gradient, l1 = X.T @ slopes + 0.02 * (1 - l1_ratio) * coef, 0.02 * l1_ratio
        value = objective(model, X, y, coef, parts[-1]) + l1 * (parts[:24].sum() - abs(coef).sum())
        return value, np.concatenate([gradient + l1, l1 - gradient, [slopes.sum()]])

    bounds, tight = [(0, None)] * 24 + [(None, None)], {"ftol": 1e-14, "gtol": 1e-9}
    best = minimize(split_objective, np.zeros(25), jac=True, bounds=bounds, options=tight).x
    assert_as_good(model, X, y, best[:12] - best[12:24], best[-1], 1e-6)


@pytest.mark.parametrize(("level", "alpha"), [(0.5, 0), (0.9, 0), (0.05, 0.01)])
def test_quantiles_match_linear_programming(level, alpha, rng):
    X, y = problem(rng, "quantile", rows=600)
    peer = peers.QuantileRegressor(quantile=level, alpha=alpha).fit(X, y)
    model = fitted("quantile", X, y, quantile=level, alpha=alpha, l1_ratio=1)
    assert_as_good(model, X, y, peer.coef_, peer.intercept_, 1e-4)


@pytest.mark.parametrize("shape", [{"rows": 800}, {"rows": 400, "columns": 2000, "density": 0.02}])
@pytest.mark.parametrize("loss", ["hinge", "epsilon_insensitive", "log_loss"])
def test_matches_liblinear(loss, shape, rng):
    X, y = problem(rng, loss, **shape)
    shared = {"C": 1 / (len(y) * 0.02), "fit_intercept": False, "tol": 1e-9, "max_iter": 10**5}
    peer = {
        "hinge": LinearSVC(loss="hinge", **shared),
        "epsilon_insensitive": LinearSVR(epsilon=0.1, **shared),
        "log_loss": peers.LogisticRegression(solver="liblinear", **shared),
    }[loss].fit(X, y)
    model = fitted(loss, X, y, alpha=0.02, fit_intercept=False)
    assert_as_good(model, X, y, peer.coef_, 0, 1e-6 if loss == "log_loss" else 1e-4)
    assert model.model_.fit.facts["gap_is_bound"] == sparse.issparse(X)


@pytest.mark.parametrize("density", [None, 0.02])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0.01, 1), (0.002, 0.02), (0.05, 0)])
def test_more_columns_than_rows(density, alpha, l1_ratio, rng):
    """Between them: a working set, more non-zeros than one can hold, the dual solver and the diagonal."""
    X, y = problem(rng, "squared_error", 300, 3000, density)
    y = y + 100
    reference = (
        peers.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-6, max_iter=300)
        if l1_ratio
        else peers.Ridge(alpha * 300, tol=1e-12)
    )
    peer, model = reference.fit(X, y), fitted("squared_error", X, y, alpha=alpha, l1_ratio=l1_ratio)
    assert_as_good(model, X, y, peer.coef_, peer.intercept_, 1e-6)
    assert l1_ratio == 0 or np.count_nonzero(model.coef_) < 3000


def test_lasso_has_the_same_exact_zeros_as_scikit_learn(rng):
    X, y = problem(rng, "squared_error")
    theirs = peers.Lasso(0.05, tol=1e-12).fit(X, y).coef_
    ours = fitted("squared_error", X, y, alpha=0.05, l1_ratio=1).coef_
    assert 0 < np.count_nonzero(theirs) < 12
    np.testing.assert_array_equal(ours == 0, theirs == 0)


@pytest.mark.parametrize(("classes", "columns"), [(4, 10), (30, 40)])
def test_softmax_matches_scikit_learn(classes, columns, rng):
    X = rng.standard_normal((3000, columns)) + rng.standard_normal((3000, 1))
    y = (X @ rng.normal(0, 0.4, (columns, classes)) + rng.gumbel(size=(3000, classes))).argmax(axis=1)
    peer = peers.LogisticRegression(C=1 / 30, solver="newton-cg", tol=1e-9).fit(X, y)
    model = LinearClassifier(alpha=0.01, standardize=False).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=3e-3)


def test_other_losses_set_each_class_against_the_rest(rng):
    X = rng.standard_normal((500, 4))
    y = (X[:, :3] + rng.standard_normal((500, 3))).argmax(axis=1)
    apart = [fitted("squared_hinge", X, y == k, alpha=0.01).coef_[0] for k in range(3)]
    np.testing.assert_allclose(fitted("squared_hinge", X, y, alpha=0.01).coef_, apart, atol=1e-6)


@pytest.mark.parametrize("levels", [6, 1500])
def test_categories_match_one_hot_columns(levels, rng):
    codes, number = rng.integers(levels, size=6000), rng.standard_normal(6000)
    frame = pd.DataFrame({"x": number, "group": pd.Categorical(codes // 3), "level": pd.Categorical(codes)})
    y = rng.random(6000) < expit(number + rng.standard_normal(levels)[codes])
    one_hot = sparse.csr_array(pd.get_dummies(frame, dtype=float).to_numpy())
    peer = peers.LogisticRegression(C=1, solver="newton-cg", tol=1e-10).fit(one_hot, y)
    model = LinearClassifier(alpha=1 / 6000, standardize=False).fit(frame, y)
    np.testing.assert_allclose(model.predict_proba(frame), peer.predict_proba(one_hot), atol=3e-3)


def test_tall_sorted_data_with_rare_and_heavy_tailed_columns(rng):
    """What a sample of rows misses must still be found."""
    X = rng.standard_normal((120_000, 12))
    X[:, 0], X[:, 1] = rng.random(len(X)) < 2e-4, np.exp(3 * X[:, 1])
    y = rng.random(len(X)) < expit(3 * X[:, 0] + X[:, 1] / 1000 + X[:, 2] - 4)
    X, y = X[np.argsort(y)], np.sort(y) * 1.0
    peer = peers.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert_as_good(fitted("log_loss", X, y, alpha=0), X, y, peer.coef_, peer.intercept_, 1e-6)


def test_a_path_equals_separate_fits_and_starts_at_zero(rng):
    X, y = problem(rng, "squared_error")
    path = LinearRegressor(l1_ratio=1, standardize=False).path(X, y, 8)
    counts = [np.count_nonzero(step.coef_) for step in path]
    assert counts[0] == 0 < counts[1] < counts[-1]
    for step in path[1::3]:
        peer = peers.Lasso(step.alpha_, tol=1e-12).fit(X, y)
        assert_as_good(step, X, y, peer.coef_, peer.intercept_, 1e-6)


@pytest.mark.parametrize(
    ("loss", "l1_ratio"), [("squared_error", 0), ("squared_error", 1), ("log_loss", 0), ("hinge", 0)]
)
def test_auto_alpha_is_near_the_best_on_fresh_rows(loss, l1_ratio, rng):
    tables = [problem(rng, loss, 3000, 60) for _ in range(3)]

    def fresh_loss(alpha):
        models = [fitted(loss, X[:250], y[:250], alpha=alpha, l1_ratio=l1_ratio) for X, y in tables]
        return [
            objective(m.set_params(alpha=0), X[250:], y[250:])
            for m, (X, y) in zip(models, tables, strict=True)
        ]

    best = np.min([fresh_loss(alpha) for alpha in np.logspace(-3, 0, 7)], axis=0)
    assert np.mean(fresh_loss("auto") / best) < 1.05


def test_huber_delta_follows_the_noise_not_the_signal(rng):
    X = rng.standard_normal((2000, 1))
    y = 1000 * X[:, 0] + rng.standard_normal(2000)
    y[:100] += 1e4
    model = LinearRegressor("huber").fit(X, y)
    assert 1 < model.model_.fit.goal.shape.delta < 2
    assert model.coef_[0] == pytest.approx(1000, abs=0.2)
    assert model.model_.fit.goal == Goal("huber", 0, Shape(model.model_.fit.goal.shape.delta))


@pytest.mark.parametrize("most_work", [0, 1e9], ids=["smoothing", "interior"])
def test_nearly_separable_classes_match_libsvm(most_work, monkeypatch):
    monkeypatch.setattr(interior, "MOST_WORK", most_work)
    X, digit = load_digits(return_X_y=True)
    y = (digit == 3) * 1.0
    peer = SVC(kernel="linear", C=1 / (1e-4 * len(y)), tol=1e-7).fit(X, y)
    assert_as_good(fitted("hinge", X, y, alpha=1e-4), X, y, peer.coef_, peer.intercept_, 1e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_auto_alpha_on_few_rows_has_the_least_leave_one_out_error(fit_intercept, rng):
    X, y = problem(rng, "squared_error", rows=60, columns=90)
    weights = rng.uniform(0.5, 2, 60)
    model = LinearRegressor(standardize=False, fit_intercept=fit_intercept).fit(X, y, weights)
    alphas = 10 ** np.arange(-4, 3, 0.25)
    peer = peers.RidgeCV(alphas * weights.sum(), fit_intercept=fit_intercept).fit(X, y, weights)
    assert model.alpha_ == pytest.approx(peer.alpha_ / weights.sum())
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-4)


def test_a_ridge_path_on_many_rows_matches_the_closed_form(rng):
    X, y = problem(rng, "squared_error", rows=30_000, columns=40)
    for model in LinearRegressor(standardize=False).path(X, y, [3.0, 0.1, 1e-3]):
        peer = peers.Ridge(model.alpha * len(y)).fit(X, y)
        np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-4)
        assert model.model_.fit.facts["objective"] == pytest.approx(objective(model, X, y), rel=1e-9)


def test_rare_columns_of_a_wide_sparse_matrix_stay_penalised_in_any_units(rng):
    words = (5000 ** rng.random((4000, 20))).astype(int) - 1
    X = sparse.csr_array((np.ones(words.size), (np.arange(words.size) // 20, words.ravel())), (4000, 5000))
    y = X @ rng.normal(0, 0.5, 5000) + rng.logistic(size=4000) > 0
    model = LinearClassifier().fit(X[:3000], y[:3000])
    losses = [
        log_loss(y[3000:], fit.predict_proba(X[3000:]))
        for fit in (model, *(peers.LogisticRegression(C=C).fit(X[:3000], y[:3000]) for C in (0.1, 0.3, 1)))
    ]
    assert losses[0] < 1.05 * min(losses[1:])
    units = 10 ** rng.uniform(-3, 3, 5000)
    rescaled = LinearClassifier(alpha=model.alpha_).fit(X[:3000].multiply(units).tocsr(), y[:3000])
    np.testing.assert_allclose(rescaled.coef_ * units, model.coef_, atol=0.01)


def test_a_weak_lasso_that_nearly_interpolates_meets_its_optimality_conditions(rng):
    X, y = problem(rng, "poisson", rows=100, columns=400)
    model = fitted("poisson", X, y + 1, alpha=1e-3, l1_ratio=1)
    gradient, kept = X.T @ (model.predict(X) - y - 1) / 100, model.coef_ != 0
    np.testing.assert_allclose(gradient[kept], -1e-3 * np.sign(model.coef_[kept]), rtol=2e-3)
    assert abs(gradient).max() < 1.002e-3
    assert 80 < kept.sum() < 100
    assert model.n_iter_ < 50
