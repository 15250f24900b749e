import datetime
import warnings

import numpy as np
import polars as pl
import pytest
import scipy.sparse
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import downslope as ds
from downslope import BoostedClassifier, BoostedRegressor

FOLDS_SPLIT_REPEATS = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "automatic settings hold out rows, and the copies of a repeated row fall in different folds",
)


@parametrize_with_checks(
    [kind(n_estimators=rounds) for kind in (BoostedRegressor, BoostedClassifier) for rounds in ("auto", 30)],
    expected_failed_checks=lambda model: FOLDS_SPLIT_REPEATS if model.n_estimators == "auto" else {},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(autouse=True)
def peers_on_one_thread():
    with threadpool_limits(1, "openmp"):  # on a busy machine, theirs spin for minutes
        yield


def curved(rng, rows):
    X = rng.uniform(-2, 2, (rows, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * (X[:, 2] > 0)


@pytest.mark.parametrize("rounds", [100, "auto"])
@pytest.mark.parametrize(
    ("settings", "draw", "cost"),
    [
        ({"loss": "squared_error"}, lambda rng, s: rng.normal(s), metrics.mean_squared_error),
        (
            {"loss": "absolute_error"},
            lambda rng, s: 1e6 * (s + rng.standard_t(2, len(s))),
            metrics.mean_absolute_error,
        ),
        (
            {"loss": "quantile", "quantile": 0.9},
            lambda rng, s: rng.exponential(np.exp(s)),
            lambda y, guess: metrics.mean_pinball_loss(y, guess, alpha=0.9),
        ),
        (
            {"loss": "absolute_error"},
            lambda rng, s: np.maximum(s + 0.3 * rng.normal(size=len(s)) - 0.5, 0),  # mostly zeros
            metrics.mean_absolute_error,
        ),
        ({"loss": "poisson"}, lambda rng, s: rng.poisson(np.exp(s)), metrics.mean_poisson_deviance),
        ({"loss": "gamma"}, lambda rng, s: rng.gamma(2, 1e4 * np.exp(s)), metrics.mean_gamma_deviance),
    ],
)
def test_each_loss_is_as_good_as_scikit_learn(rng, settings, draw, cost, rounds):
    X, signal = curved(rng, 12_000)
    y = draw(rng, signal)
    ours = BoostedRegressor(n_estimators=rounds, **settings).fit(X[:4000], y[:4000])
    theirs = HistGradientBoostingRegressor(max_depth=6, **settings).fit(X[:4000], y[:4000])
    assert cost(y[4000:], ours.predict(X[4000:])) < 1.03 * cost(y[4000:], theirs.predict(X[4000:]))


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_as_good_as_scikit_learn(rng, classes):
    X, signal = curved(rng, 9000)
    y = np.digitize(signal + rng.logistic(size=9000) / 2, np.linspace(-1, 1, classes - 1))
    ours, theirs = BoostedClassifier(), HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    losses = [
        metrics.log_loss(y[3000:], m.fit(X[:3000], y[:3000]).predict_proba(X[3000:])) for m in (ours, theirs)
    ]
    assert losses[0] < losses[1]


@pytest.mark.parametrize("rounds", [100, "auto"])
def test_huber_ignores_outliers_in_any_unit(rng, rounds):
    X, signal = curved(rng, 3000)
    y = signal + 0.1 * rng.normal(size=3000) + 1e6 * (rng.random(3000) < 0.03)
    for unit in (1e-6, 1e6):
        guess = BoostedRegressor("huber", n_estimators=rounds).fit(X, y * unit).predict(X) / unit
        assert np.abs(guess - signal).mean() < 0.08


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_an_offset_is_an_exposure(rng, loss):
    group, exposure = rng.integers(0, 2, 8000), rng.uniform(0.1, 5, 8000)
    counts = rng.poisson(exposure * (1 + 2 * group))
    model = BoostedRegressor(loss).fit(group[:, None], counts, offset=np.log(exposure))
    np.testing.assert_allclose(model.predict([[0], [1]], offset=np.log([1, 10])), [1, 30], rtol=0.05)


@pytest.mark.parametrize("rounds", [100, "auto"])
@pytest.mark.parametrize("means", [(0, 10, 20), (0, 2, 40), (0,) * 40 + (30,) * 20])
def test_an_unseen_level_predicts_like_the_average(rng, means, rounds):
    group, x = np.arange(3000) % len(means), rng.normal(size=3000)
    frame = pl.DataFrame({"group": [f"g{k}" for k in group], "x": x})
    model = BoostedRegressor(n_estimators=rounds).fit(
        frame, np.take(means, group) + 3 * x + rng.normal(size=3000)
    )
    found = model.predict({"group": ["new", "new"], "x": [-1.0, 1.0]})
    np.testing.assert_allclose(found, np.mean(means) + np.array([-3, 3]), atol=1)


def test_many_smooth_effects_are_fitted_nearly_to_the_noise(rng):
    X = rng.normal(size=(6000, 12))
    X[rng.random(6000) < 0.1, 1] = np.nan
    y = np.nan_to_num(X, nan=3) @ rng.normal(size=12) + 2 * np.abs(X[:, 0]) + rng.normal(size=6000)
    model = BoostedRegressor().fit(X[:3000], y[:3000])
    assert np.std(model.predict(X[3000:]) - y[3000:]) < 1.08  # trees alone reach about 1.25
    np.testing.assert_allclose(model.explain(X[:20]).sum(axis=1), model.predict(X[:20]), atol=1e-8)


@pytest.mark.parametrize("rounds", ["auto", 100])
def test_a_date_past_the_end_is_like_the_latest(rng, rounds):
    days, busy = np.repeat(np.arange(420), 12), rng.integers(0, 2, 5040)
    frame = pl.DataFrame({"day": days, "busy": busy}).cast({"day": pl.Date})
    y = (days / 4 + 5 * rng.normal(size=420)[days]) * busy + rng.normal(size=5040)
    past = days < 400
    found = (
        BoostedRegressor(n_estimators=rounds).fit(frame.filter(past), y[past]).predict(frame.filter(~past))
    )
    np.testing.assert_allclose([found[busy[~past] == k].mean() for k in (0, 1)], [0, 100], atol=6)


@pytest.mark.parametrize("cells", [["x", None], ["1.5", "2"], ["2020-01-31", "2021-05-01"]])
def test_a_column_may_be_named_like_a_pattern(cells):
    rows = {"^a$": cells * 50}
    found = BoostedRegressor(n_estimators=100).fit(rows, [0, 1] * 50).predict(rows)
    np.testing.assert_allclose(found, [0, 1] * 50, atol=0.01)


def test_a_category_of_noise_does_not_leak(rng):
    X, signal = curved(rng, 6000)
    y, frame = signal + rng.normal(size=6000), pl.DataFrame(X)
    noisy = frame.with_columns(id=pl.Series(rng.integers(0, 1500, 6000).astype(str)).cast(pl.Categorical))
    errors = [
        np.std(BoostedRegressor().fit(table[:3000], y[:3000]).predict(table[3000:]) - y[3000:])
        for table in (frame, noisy)
    ]
    assert errors[1] < 1.01 * errors[0]


def test_missing_values_dates_and_many_levels_carry_signal(rng):
    days, level, gap = rng.integers(0, 900, 8000), rng.integers(0, 400, 8000), rng.random(8000) < 0.3
    dates = [datetime.date(2024, 1, 1) + datetime.timedelta(int(day)) for day in days]
    frame = pl.DataFrame(
        {"day": dates, "shop": [f"s{k}" for k in level], "x": np.where(gap, np.nan, rng.random(8000))}
    )
    y = 2.0 * (days % 7 > 4) + days / 300 + 2 * np.sin(level) + 3 * gap
    assert BoostedRegressor().fit(frame[:6000], y[:6000]).score(frame[6000:], y[6000:]) > 0.95


def test_a_huge_target_or_weight_drowns_no_other_row(rng):
    X, y = curved(rng, 4000)
    X[0], settings = (
        9,
        {"n_estimators": 150, "learning_rate": 0.3, "min_samples_leaf": 1, "l2_regularization": 0},
    )
    X[:, 3] = np.arange(4000) == 0
    outlier = BoostedRegressor(**settings).fit(X, np.append(1e12, y[1:]))
    heavy = BoostedRegressor(n_estimators=150).fit(X, y, np.append(1e12, np.ones(3999)))
    assert outlier.score(X[1:], y[1:]) > 0.99
    assert heavy.score(X[1:], y[1:]) > 0.99


def test_scaling_the_weights_changes_nothing(rng):
    (X, y), weights = curved(rng, 500), rng.uniform(0.1, 3, 500)
    light, heavy = (BoostedRegressor().fit(X, y, weights * unit).predict(X) for unit in (1e-9, 1e9))
    np.testing.assert_allclose(light, heavy, atol=1e-8)


@pytest.mark.parametrize("settings", [{}, {"n_estimators": 60, "loss": "quantile"}])
def test_monotone_constraints_hold_everywhere(rng, settings):
    X, signal = curved(rng, 3000)
    frame, y = pl.DataFrame(X, schema=list("abcd")), signal + X[:, 0] - X[:, 3] + rng.normal(size=3000) / 3
    model = BoostedRegressor(monotone_constraints={"a": 1, 3: -1}, **settings).fit(frame, y)
    for name, direction in (("a", 1), ("d", -1)):
        sweep = [
            model.predict(frame[:200].with_columns(pl.lit(x).alias(name))) for x in np.linspace(-3, 3, 60)
        ]
        assert (direction * np.diff(sweep, axis=0) >= -1e-12).all()
    assert model.score(frame, y) > 0.85


def test_a_warm_start_continues_the_same_model(rng):
    X, y = curved(rng, 800)
    settings = {"subsample": 0.7, "colsample": 0.7}
    whole = BoostedRegressor(n_estimators=30, **settings).fit(X, y)
    parts = BoostedRegressor(n_estimators=10, warm_start=True, **settings).fit(X, y)
    np.testing.assert_allclose(parts.predict(X), list(whole.staged_predict(X))[9], atol=1e-9)
    np.testing.assert_allclose(
        parts.set_params(n_estimators=30).fit(X, y).predict(X), whole.predict(X), atol=1e-9
    )
    with pytest.raises(ds.DownslopeError, match="at least the 30 rounds"):
        parts.set_params(n_estimators=5).fit(X, y)


def test_validation_rows_pick_the_best_round(rng):
    X, signal = curved(rng, 1500)
    y = np.where(signal + rng.logistic(size=1500) > 0, "up", "down")
    held = X[1000:], y[1000:]
    model = BoostedClassifier().fit(X[:1000], y[:1000], validation=held)
    assert model.n_estimators_ == np.argmin(model.history_["validation_loss"]) + 1 < model.n_iter_
    model = BoostedClassifier(n_estimators=12).fit(X[:1000], y[:1000], validation=held)
    losses = [metrics.log_loss(held[1], chances) for chances in model.staged_predict_proba(held[0])]
    np.testing.assert_allclose(model.history_["validation_loss"], losses)


def test_a_time_budget_stops_the_fit_and_says_so(rng):
    X, y = curved(rng, 500)
    with pytest.warns(ds.DownslopeWarning, match="max_seconds"):
        model = BoostedRegressor(n_estimators=10**6, max_seconds=1e-6).fit(X, y)
    assert not model.converged_
    assert 0 < model.n_estimators_ < 100


def test_sparse_and_dense_agree(rng):
    X = rng.normal(size=(600, 12)) * (rng.random((600, 12)) < 0.3)
    y, matrix = X[:, 3] - np.abs(X[:, 7]), scipy.sparse.csr_array(X)
    dense, sparse = (BoostedRegressor(n_estimators=20).fit(table, y) for table in (X, matrix))
    np.testing.assert_allclose(sparse.explain(matrix), dense.explain(X), atol=1e-10)
    assert set(np.argsort(sparse.feature_importances_)[-2:]) == {3, 7}


@pytest.mark.parametrize("rows", [1, 2, 14, 15, 40])
def test_constant_columns_and_few_rows_give_the_mean(rows):
    y = np.arange(rows) * 1.0
    with warnings.catch_warnings(action="error"):
        model = BoostedRegressor().fit(np.ones((rows, 2)), y)
        assert model.predict([[1, 5]]) == pytest.approx(y.mean())
        assert model.explain([[1, 5]])[0] == pytest.approx([0, 0, y.mean()])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "epsilon_insensitive"}, "no loss"),
        ({"max_bins": 256}, "max_bins"),
        ({"n_estimators": 2.5}, "whole number"),
        ({"monotone_constraints": {"sise": 1}}, 'Did you mean "size"'),
        ({"monotone_constraints": {"size": 2}}, "rising"),
        ({"monotone_constraints": [1]}, "lists 1 columns"),
        ({"monotone_constraints": {"colour": 1}}, "numbers or dates"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ds.DownslopeError, match=message):
        BoostedRegressor(**settings).fit({"size": [1, 2, 3, 4], "colour": list("abab")}, [1, 2, 3, 4])


def test_too_wide_a_sparse_matrix_is_refused():
    with pytest.raises(ds.DownslopeError, match="up to 5,000 columns"):
        BoostedRegressor().fit(scipy.sparse.eye_array(10, 5001), np.arange(10))


def test_airbnb_reaches_the_published_accuracy(shared_data):
    from sklearn.model_selection import train_test_split

    table = pl.read_csv(shared_data / "tables" / "AB_NYC_2019.csv.gz")
    counts = ["minimum_nights", "number_of_reviews", "calculated_host_listings_count", "availability_365"]
    X = table.select("neighbourhood_group", "room_type", *counts, pl.col("reviews_per_month").fill_null(0))
    y = (table["price"] > 106).to_numpy()
    train, test = train_test_split(np.arange(len(y)), test_size=0.2, random_state=0)
    model = BoostedClassifier(n_estimators=300, learning_rate=0.1, max_depth=4, min_samples_leaf=3)
    chances = model.fit(X[train], y[train]).predict_proba(X[test])[:, 1]
    assert model.score(X[test], y[test]) == pytest.approx(0.825, abs=0.004)  # one standard error
    for fifth in np.array_split(np.argsort(chances), 5):
        assert chances[fifth].mean() == pytest.approx(y[test][fifth].mean(), abs=0.025)
