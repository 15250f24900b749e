import pickle

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import downslope as ds
from downslope.linear.epochs import batched
from downslope.parts.rules import RULES

TEXTBOOK = {"standardize": False, "shuffle": False, "tol": None}


@pytest.fixture
def line(rng):
    X = rng.normal(size=(203, 3))
    return X, X @ [1.0, -2.0, 0.0] + 3 + 0.3 * rng.normal(size=len(X))


def objective(model):
    return model.model_.fit.facts["objective"]


def by_the_book(name, X, y, rate, size, alpha, epochs):
    """The last iterate and the mean of all, for squared error."""
    X, iterates = np.column_stack([X, np.ones(len(X))]), []
    coef, first, second = np.zeros((3, X.shape[1]))
    for t, start in enumerate(list(range(0, len(y), size)) * epochs, 1):
        rows, targets = X[start : start + size], y[start : start + size]
        move = gradient = rows.T @ (rows @ coef - targets) / len(rows) + alpha * np.append(coef[:-1], 0)
        if name in ("momentum", "nesterov"):
            first = 0.9 * first + gradient
            move = first if name == "momentum" else gradient + 0.9 * first
        elif name in ("adagrad", "rmsprop"):
            second = second + gradient**2 if name == "adagrad" else 0.99 * second + 0.01 * gradient**2
            move = gradient / (np.sqrt(second) + 1e-8)
        elif name == "adam":
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            move = first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)
        coef = coef - rate * move
        iterates.append(coef)
    return coef, np.mean(iterates, axis=0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", RULES)
def test_each_optimizer_is_the_textbook_method(name, form, line):
    X, y = line[0] * (line[0] > -0.5), line[1]
    size = {"batch": len(y), "stochastic": 1}.get(name, 16)
    for average, wanted in enumerate(by_the_book(name, X, y, 0.01, size, 0.1, 3)):
        settings = {"learning_rate": 0.01, "batch_size": size, "max_iter": 3, "average": bool(average)}
        model = ds.LinearRegressor(optimizer=name, alpha=0.1, **settings, **TEXTBOOK).fit(form(X), y)
        np.testing.assert_allclose(np.append(model.coef_, model.intercept_), wanted, rtol=1e-9)


@pytest.mark.parametrize("name", ["minibatch", "nesterov", "adagrad", "adam"])
def test_columns_that_catch_up_lazily_end_near_those_updated_every_time(name, rng, monkeypatch):
    X = sparse.random_array((2000, 1500), density=0.002, rng=rng, format="csr")
    y = X @ rng.normal(size=1500)
    model = ds.LinearRegressor(optimizer=name, alpha=1e-5, learning_rate=0.003, batch_size=4, max_iter=2)
    lazy = model.set_params(**TEXTBOOK).fit(X, y).coef_
    monkeypatch.setattr(batched, "CATCH_UP_COST", 10**9)
    assert 0 < np.linalg.norm(model.fit(X, y).coef_ - lazy) < 0.06 * np.linalg.norm(lazy)


@pytest.mark.parametrize("name", RULES)
def test_defaults_reach_the_optimum_of_a_raw_frame(name, rng):
    size, town = rng.normal(size=600), rng.choice(list("abcd"), 600)
    y = size + (town == "a") + 0.5 * rng.normal(size=600)
    X = pl.DataFrame({"size": np.where(rng.random(600) < 0.1, np.nan, 1e4 * size + 1e7), "town": town})
    weights = 1000 * rng.random(600)
    for estimator, target in (ds.LinearRegressor, 1e-3 * y), (ds.LinearClassifier, np.digitize(y, [0, 1])):
        if estimator is ds.LinearRegressor or name in ("stochastic", "adam"):
            best, found = (
                estimator(optimizer=how, alpha=0.01).fit(X, target, weights) for how in ("auto", name)
            )
            assert found.converged_
            assert objective(found) == pytest.approx(objective(best), rel=1e-3)


def test_float32_rows_and_offsets(line):
    (X, y), offset = line, np.linspace(0, 50, 203)
    model = ds.LinearRegressor(optimizer="momentum", alpha=0).fit(X.astype("f4"), y + offset, offset=offset)
    np.testing.assert_allclose(model.coef_, ds.LinearRegressor(alpha=0).fit(X, y).coef_, atol=5e-3)


@pytest.mark.parametrize("name", ["batch", "stochastic", "adam"])
def test_l1_gives_exact_zeros(name, line):
    coef = ds.LinearRegressor(optimizer=name, alpha=0.2, l1_ratio=1).fit(*line).coef_
    np.testing.assert_allclose(coef, ds.LinearRegressor(alpha=0.2, l1_ratio=1).fit(*line).coef_, rtol=0.02)
    assert coef[2] == 0


@pytest.mark.parametrize("name", ["batch", "stochastic", "minibatch", "momentum"])
def test_published_line(name, shared_data):
    table = np.loadtxt(shared_data / "tables" / "ex1data1.txt", delimiter=",")
    misses = (
        ds.LinearRegressor(optimizer=name).fit(table[:, :1], table[:, 1]).predict(table[:, :1]) - table[:, 1]
    )
    assert np.mean(misses**2) / 2 == pytest.approx(4.47697, rel=1e-3)


def test_stochastic_descent_recovers_a_line_and_a_boundary(rng):
    x = rng.uniform(0, 10, (1000, 1))
    model = ds.LinearRegressor(optimizer="stochastic").fit(x, 3 * x[:, 0] + 5 + rng.normal(size=1000))
    assert (model.coef_[0], model.intercept_) == pytest.approx((3, 5), abs=0.15)
    X = rng.uniform(-10, 10, (100, 2))
    model = ds.LinearClassifier(optimizer="stochastic").fit(X, X.sum(axis=1) + rng.normal(size=100) > 0)
    assert model.coef_[0, 0] / model.coef_[0, 1] == pytest.approx(1, abs=0.2)
    assert abs(model.intercept_[0] / model.coef_[0, 1]) < 1


def test_schedules_show_in_the_history(line):
    def steps(schedule, **settings):
        model = ds.LinearRegressor(optimizer="stochastic", alpha=0.1, learning_rate=0.01, schedule=schedule)
        return np.array(model.set_params(**settings).fit(*line).history_["step"])

    updates, fixed = 203 * np.arange(1, 4), {"max_iter": 3, "tol": None}
    np.testing.assert_allclose(steps("constant", **fixed), [0.01] * 3)
    np.testing.assert_allclose(steps("invscaling", **fixed), 0.01 / updates**0.25)
    np.testing.assert_allclose(steps("optimal", **fixed), 1 / (100 + 0.1 * (updates - 1)))
    np.testing.assert_allclose(np.unique(steps("adaptive"))[::-1], 0.01 / 5.0 ** np.arange(7))


@pytest.mark.parametrize(
    ("name", "rate"), [("batch", 1.95), ("batch", 50), ("stochastic", 2), ("momentum", 9)]
)
def test_a_step_that_diverges_names_the_remedy(name, rate, line):
    with pytest.raises(ds.DownslopeError, match='Leave learning_rate at "auto"'):
        ds.LinearRegressor(optimizer=name, learning_rate=rate).fit(*line)


def test_too_few_epochs_are_reported(line):
    with pytest.warns(ConvergenceWarning, match="2 epochs"):
        assert not ds.LinearRegressor(optimizer="adam", max_iter=2).fit(*line).converged_


def test_early_stopping_keeps_the_best_model(rng):
    X = rng.normal(size=(260, 50))
    y = X[:, 0] + rng.normal(size=260)
    model = ds.LinearRegressor(optimizer="minibatch", alpha=0, learning_rate=0.01, early_stopping=True)
    losses = model.fit(X[:60], y[:60], validation=(X[60:], y[60:])).history_["validation_loss"]
    assert np.mean((model.predict(X[60:]) - y[60:]) ** 2) / 2 == pytest.approx(min(losses))
    assert np.argmin(losses) < len(losses) - 1
    assert model.fit(X, y).model_.fit.facts["rows"] == pytest.approx(234, abs=2)
    with pytest.raises(ds.DownslopeError, match="too few rows"):
        model.set_params(validation_fraction=0.001, random_state=1).fit(X[:5], y[:5])


@pytest.mark.parametrize("name", ["auto", "batch", "adam"])
def test_a_callback_sees_the_path_and_can_stop_it(name, line):
    seen = []
    model = ds.LinearClassifier(optimizer=name, alpha=0.01, keep_path=True)
    model.set_params(callback=lambda epoch: seen.append(epoch) or epoch.number == 2).fit(line[0], line[1] > 3)
    assert (model.n_iter_, model.converged_) == (2, False)
    assert [epoch.loss for epoch in seen] == model.history_["loss"]
    np.testing.assert_array_equal(model.coef_path_[-2:], [epoch.coef for epoch in seen])
    np.testing.assert_allclose(model.intercept_path_[-1], model.intercept_)


def test_a_fine_path_begins_at_the_users_start(line):
    model = ds.LinearRegressor(optimizer="stochastic", keep_path=50, max_iter=2, tol=None)
    model = pickle.loads(pickle.dumps(model.fit(*line, coef_init=[5, 6, 7], intercept_init=8)))
    assert model.coef_path_.shape == (1 + 2 * 5, 3)
    np.testing.assert_allclose([*model.coef_path_[0], model.intercept_path_[0]], [5, 6, 7, 8])
    with pytest.raises(ds.DownslopeError, match="coef_init does not match"):
        model.fit(*line, coef_init=[1, 2])


def test_warm_start_carries_on(line):
    settings = {"optimizer": "minibatch", "alpha": 0, "learning_rate": 0.01, **TEXTBOOK}
    twice = ds.LinearRegressor(max_iter=2, warm_start=True, **settings).fit(*line).fit(*line)
    np.testing.assert_allclose(twice.coef_, ds.LinearRegressor(max_iter=4, **settings).fit(*line).coef_)
    with pytest.raises(ds.DownslopeError, match="warm_start needs"):
        twice.fit(line[0][:, :2], line[1])


def test_ctrl_c_keeps_the_best_model_so_far(line):
    def interrupt(epoch):
        if epoch.number == 3:
            raise KeyboardInterrupt

    model = ds.LinearRegressor(optimizer="adam", callback=interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*line)
    assert (model.converged_, model.n_iter_, model.model_.fit.facts["interrupted"]) == (False, 3, True)
    assert model.score(*line) > 0.5


@pytest.mark.parametrize(
    "setting",
    [{"optimizer": "adm"}, {"learning_rate": 0}, {"batch_size": 1.5}, {"momentum": 1}, {"average": "x"}],
)
def test_a_bad_setting_is_named(setting, line):
    with pytest.raises(ds.DownslopeError, match=next(iter(setting))):
        ds.LinearRegressor(**setting).fit(*line)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "adagrad"])
def test_the_optimal_schedule_does_not_starve_a_target_in_large_units(rng, optimizer):
    X = rng.normal(size=(500, 3))
    y = 1e5 * (X.sum(axis=1) + rng.normal(size=500) / 3)
    model = ds.LinearRegressor(optimizer=optimizer, schedule="optimal", alpha=0.003).fit(X, y)
    assert model.coef_ == pytest.approx(ds.LinearRegressor(alpha=0.003).fit(X, y).coef_, rel=0.01)
