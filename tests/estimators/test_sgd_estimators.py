import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import downslope as ds

SAME_ROWS = {"shuffle": False, "eta0": 0.01, "alpha": 0.01, "random_state": 0}
VARIANTS = [
    {"learning_rate": "constant"},
    {"learning_rate": "adaptive", "penalty": "elasticnet"},
    {"learning_rate": "invscaling", "penalty": "l1", "power_t": 0.3, "fit_intercept": False},
    {"learning_rate": "constant", "average": 150, "max_iter": 4, "tol": None},
    {"penalty": None, "average": True},
]
PAIRS = [
    *(
        ("SGDRegressor", {"loss": loss} | more)
        for loss in ds.SGDRegressor.loss_functions
        for more in VARIANTS
    ),
    *(
        ("SGDClassifier", {"loss": loss} | more)
        for loss in ds.SGDClassifier.loss_functions
        for more in VARIANTS[: 4 if "squared" in loss else 5]
    ),
    ("SGDClassifier", {"learning_rate": "pa1", "class_weight": {0: 0.5}}),
    ("SGDClassifier", {"learning_rate": "pa2", "class_weight": "balanced"}),
    ("SGDRegressor", {"learning_rate": "pa1", "loss": "epsilon_insensitive"}),
    ("SGDRegressor", {"learning_rate": "adaptive", "early_stopping": True, "penalty": None}),
]


@pytest.fixture
def table(rng):
    X = rng.normal(size=(120, 5))
    return X, X @ [1, -2, 0, 0, 0.5] + 1 + 0.5 * rng.normal(size=120)


def assert_same(ours, theirs, tolerance=1e-8):
    for name in "coef_", "intercept_":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=tolerance, strict=True)


@pytest.mark.parametrize(("name", "settings"), PAIRS, ids=str)
def test_a_named_step_agrees_with_scikit_learn(name, settings, table, rng):
    (X, y), weights = table, rng.integers(0, 3, 120)
    for target in [y] if name == "SGDRegressor" else [1 * (y > 1), np.digitize(y, [0, 2])]:
        ours, theirs = (
            getattr(library, name)(**SAME_ROWS, **settings).fit(X, target, sample_weight=weights)
            for library in (ds, linear_model)
        )
        assert_same(ours, theirs)
        assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
        for method in "predict", "decision_function", "predict_proba":
            assert hasattr(ours, method) == hasattr(theirs, method)
            if hasattr(ours, method):
                np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-7)


@pytest.mark.parametrize("settings", [{"penalty": "elasticnet"}, {"average": True}])
def test_chunks_agree_with_scikit_learn_even_when_the_step_is_changed_by_hand(settings, table):
    models = [library.SGDRegressor(**SAME_ROWS, **settings) for library in (ds, linear_model)]
    for model in models:
        for rows, eta0 in zip(np.split(np.arange(120), 4), (0.02, 0.02, 0.01, 0.01), strict=True):
            model.set_params(eta0=eta0).partial_fit(table[0][rows], table[1][rows])
    assert_same(*models)


def test_parameters_are_scikit_learns():
    automatic = dict.fromkeys(["learning_rate", "eta0", "max_iter"], "auto")
    for name in "SGDRegressor", "SGDClassifier":
        assert getattr(ds, name)().get_params() == getattr(linear_model, name)().get_params() | automatic


@pytest.mark.parametrize("settings", [{}, {"max_iter": 200}], ids=["optimum", "epochs"])
def test_what_fails_in_scikit_learn(settings, rng):
    def fitted(X, y, **more):
        return ds.SGDRegressor(random_state=0, **settings).fit(X, y, **more)

    x = np.arange(500.0, 2500, 10)
    model = fitted(x[:, None], 3 * x + 7)
    assert (model.coef_[0], model.intercept_[0]) == pytest.approx((3, 7), abs=0.02)
    X = rng.normal(size=(1000, 3))
    np.testing.assert_allclose(fitted(X, 0.001 * X.sum(axis=1)).coef_, 0.001, rtol=1e-3)
    assert_same(fitted(X, X[:, 0], sample_weight=np.full(1000, 1000)), fitted(X, X[:, 0]))
    flags = 1.0 * (rng.random((1000, 20)) < 0.2)
    wide = sparse.csr_array(flags)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    assert_same(fitted(wide, 100 + flags.sum(axis=1)), fitted(flags, 100 + flags.sum(axis=1)), 2e-3)


def test_the_default_is_the_optimum_of_scikit_learns_objective(table):
    X, y = table[0] * [1, 10, 100, 0.1, 1], table[1]
    ridge = linear_model.Ridge(0.1 * len(y)).fit(X, y)
    np.testing.assert_allclose(ds.SGDRegressor(alpha=0.1).fit(X, y).coef_, ridge.coef_, rtol=1e-5)
    logistic = linear_model.LogisticRegression(C=1 / (0.1 * len(y)), solver="newton-cholesky", tol=1e-12)
    assert_same(ds.SGDClassifier("log_loss", alpha=0.1).fit(X, y > 1), logistic.fit(X, y > 1), 1e-5)


@pytest.mark.parametrize("settings", [{}, {"average": True}, {"alpha": 5.0, "average": 30}])
def test_sparse_and_float32_rows_follow_the_same_steps(settings, table):
    X, y = (table[0] * (table[0] > 0)).astype("f4"), table[1]
    model = ds.SGDRegressor(learning_rate="constant", max_iter=9, tol=None, random_state=0, **settings)
    wanted = model.fit(X.astype("f8"), y).coef_
    np.testing.assert_allclose(model.fit(sparse.csr_array(X.astype("f8")), y).coef_, wanted, rtol=1e-8)
    np.testing.assert_allclose(model.fit(X, y).coef_, wanted.astype("f4"), rtol=1e-6, strict=True)


def test_an_average_under_l1_is_the_mean_of_the_iterates(table):
    settings = {"learning_rate": "constant", "penalty": "l1", "tol": None, "max_iter": 300}
    coef = ds.SGDRegressor(**SAME_ROWS, **settings, average=True).fit(*table).coef_
    np.testing.assert_allclose(coef, linear_model.Lasso(0.01).fit(*table).coef_, atol=0.03)


def test_small_targets_do_not_stop_a_named_step_early(table):
    small, smaller = (
        ds.SGDRegressor(eta0=0.001, random_state=0).fit(table[0], scale * table[1]).coef_ / scale
        for scale in (1e-3, 1e-6)
    )
    np.testing.assert_allclose(small, smaller)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_diverging_step_names_the_remedy_and_loses_nothing(method):
    x = np.arange(500.0, 2500, 10)[:, None]
    model = ds.SGDRegressor().fit(x, 3 * x[:, 0])
    with pytest.raises(ds.DownslopeError, match=r'diverged.* at "auto", or lower eta0'):
        getattr(model.set_params(eta0=0.01), method)(x, 4 * x[:, 0])
    assert model.coef_[0] == pytest.approx(3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("settings", [{}, {"eta0": 0.01}])
def test_non_finite_input_is_named(bad, settings, table):
    X, y = table
    X[7, 2] = bad
    for method in "fit", "partial_fit":
        with pytest.raises(ValueError, match="X contains"):
            getattr(ds.SGDRegressor(**settings), method)(X, y)
    assert X.flags.writeable
    assert y.flags.writeable


def test_running_out_of_epochs_warns(table):
    with pytest.warns(ConvergenceWarning, match="Maximum number"):
        assert not ds.SGDRegressor(max_iter=2).fit(*table).converged_


@pytest.mark.parametrize("loss", ["hinge", "perceptron"])
def test_raw_columns_need_no_step(loss, rng):
    X = rng.normal(size=(2000, 2))
    y, X = X.sum(axis=1) > 0, X * [1, 1e4] + 2000
    assert ds.SGDClassifier(loss, max_iter=100, random_state=0).fit(X, y).score(X, y) > 0.98
    assert ds.SGDClassifier(loss, random_state=0).partial_fit(X, y, [False, True]).score(X, y) > 0.97


def test_balanced_partial_fit_uses_running_counts(rng):
    y = rng.random(8000) < 0.05
    X = rng.normal(size=(8000, 1)) + 2 * y[:, None]
    model = ds.SGDClassifier("log_loss", class_weight="balanced", random_state=0)
    for rows in np.split(np.arange(8000), 100):
        model.partial_fit(X[rows], y[rows], classes=[False, True])
    assert -model.intercept_[0] / model.coef_[0, 0] == pytest.approx(1, abs=0.2)
    with pytest.raises(ds.DownslopeError, match='not in classes: "2"'):
        model.partial_fit(X[:2], np.array([1, 2]))


def test_partial_fit_goes_on_from_a_fit_or_from_coefficients_set_by_hand(table):
    X, y = table
    model = ds.SGDRegressor(random_state=0).fit(X, y)
    before = model.coef_.copy()
    np.testing.assert_allclose(model.partial_fit(X[:5], y[:5]).coef_, before, atol=0.03)
    model.coef_[:] = 9
    assert model.partial_fit(X[:1], y[:1]).coef_.min() > 8


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber", "squared_error"])
def test_a_saved_file_predicts_alike(loss, table, tmp_path):
    X, y = pd.DataFrame(table[0], columns=list("abcde")), np.array(list("xyz"))[np.digitize(table[1], [0, 2])]
    model = ds.SGDClassifier(loss, learning_rate="constant", random_state=0).fit(X, y)
    model.save(tmp_path / "m.slope")
    loaded = ds.load(tmp_path / "m.slope")
    np.testing.assert_array_equal(loaded.predict(X[list("edcba")]), model.predict(X))
    if loss != "squared_error":
        np.testing.assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-8)


def test_threads_change_no_bit(rng):
    X = rng.normal(size=(150_000, 3))
    model = ds.SGDClassifier(learning_rate="optimal", max_iter=2, tol=None, random_state=0)
    for y in X[:, 0] > 0, X.argmax(axis=1):
        np.testing.assert_array_equal(*(model.set_params(n_jobs=jobs).fit(X, y).coef_ for jobs in (1, 4)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [ds.SGDRegressor(), ds.SGDClassifier()], ids=str)
def test_check_estimator(estimator):
    check_estimator(estimator)


def test_pipeline_search_and_pickle(table):
    pipeline = make_pipeline(StandardScaler(), ds.SGDRegressor())
    search = GridSearchCV(pipeline, {"sgdregressor__alpha": [100, 1e-4]}, cv=2, n_jobs=2).fit(*table)
    assert search.best_params_ == {"sgdregressor__alpha": 1e-4}
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict(table[0]), search.predict(table[0])
    )


@pytest.mark.parametrize(("schedule", "published"), [("constant", 0.694), ("adaptive", 0.708)])
def test_published_boston(schedule, published, shared_data):
    frame = pd.read_csv(shared_data / "tables" / "boston.csv")
    values = frame.fillna(frame.median()).to_numpy()
    X, X_test, y, y_test = train_test_split(values[:, :-1], values[:, -1], test_size=0.3, random_state=42)
    model = ds.SGDRegressor(learning_rate=schedule, eta0=0.01, max_iter=1000, early_stopping=True)
    scores = [
        make_pipeline(StandardScaler(), model.set_params(random_state=seed)).fit(X, y).score(X_test, y_test)
        for seed in range(50)
    ]
    assert np.median(scores) > published - 0.006  # scikit-learn's own moves by 0.003 with more seeds


def test_published_airbnb(shared_data, rng):
    frame = pd.read_csv(shared_data / "tables" / "AB_NYC_2019.csv.gz")
    names = ["minimum_nights", "number_of_reviews", "reviews_per_month", "calculated_host_listings_count"]
    numbers = StandardScaler().fit_transform(frame[names].fillna(0))
    X = np.hstack([pd.get_dummies(frame[["neighbourhood_group", "room_type"]]), numbers])
    X, X_test, y, y_test = train_test_split(X, frame["price"].to_numpy() > 106, test_size=0.2, random_state=0)
    model = ds.SGDClassifier("log_loss", average=True, penalty="l2", alpha=0.001, random_state=0)
    for _ in range(10):
        for rows in np.split(rng.permutation(len(y)), range(256, len(y), 256)):
            model.partial_fit(X[rows], y[rows], classes=[False, True])
    assert model.score(X_test, y_test) == pytest.approx(0.818, abs=0.001)


def test_a_real_ctrl_c_arrives_inside_the_kernel_and_is_raised(rng):
    X = rng.normal(size=(20_000, 50))
    model = ds.SGDRegressor(eta0=1e-3, max_iter=1, tol=None).fit(X, X[:, 0])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.set_params(max_iter=10**6).fit(X, X[:, 0])
    finally:
        signal.signal(signal.SIGINT, before)
    assert model.n_iter_ == 1
