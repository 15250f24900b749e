import pickle

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import downslope as ds
from downslope.data import growth
from downslope.training.online import OnlineTrainer, update_model


def streamed(model, X, y, size=200):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def shops(rng, rows, towns="abc"):
    area, town = rng.normal(size=rows), rng.choice(list(towns), rows)
    y = 50 + 2 * area + 3 * (town == "b") - 4 * (town == "A") + 0.5 * rng.normal(size=rows)
    return pl.DataFrame({"area": 1e6 + 1e3 * area, "town": town}), y


@pytest.mark.parametrize("size", [1, 200])
def test_one_pass_over_raw_columns_is_near_the_optimum_in_any_units(size, rng):
    X = rng.normal(size=(3000, 4))
    y = X.sum(axis=1) + rng.normal(size=3000)
    raw = X * [1e-6, 1, 1e3, 1e8] + [0, 2020, -1e7, 0]
    assert rmse(streamed(ds.LinearRegressor(), raw, 1e-5 * y + 7, size), raw, 1e-5 * y + 7) < 1.03e-5


def test_the_scale_of_weights_changes_nothing(rng):
    (X, y), weights = shops(rng, 500), rng.random(500)
    small, large = (ds.LinearRegressor().partial_fit(X, y, weights * scale).coef_ for scale in (1, 1000))
    np.testing.assert_allclose(small, large, rtol=1e-9)


@pytest.mark.parametrize("wobble", [0, 1e-9])
def test_a_constant_column_that_jumps_does_no_harm(wobble, rng):
    X = np.column_stack([rng.normal(size=6000), 0.1 + wobble * rng.normal(size=6000)])
    X[5000:, 1] = 1e6 + 1e5 * rng.normal(size=1000)
    y = 2 * X[:, 0] + 0.5 * rng.normal(size=6000)
    model = streamed(ds.LinearRegressor(), X[:5000], y[:5000])
    for start in range(5000, 6000, 200):
        assert rmse(model.partial_fit(X[start : start + 200], y[start : start + 200]), X, y) < 0.55


def test_a_true_effect_survives_an_outlier(rng):
    X = rng.normal(size=(3000, 1))
    X[2900] = 1e4
    model = streamed(ds.LinearRegressor(alpha=0), X, 2 * X[:, 0] + 0.1 * rng.normal(size=3000))
    assert model.coef_[0] == pytest.approx(2, abs=0.1)


def test_levels_missing_values_and_types_may_come_late(rng, tmp_path):
    X, y = shops(rng, 2000, "c")
    model = streamed(ds.LinearRegressor(), X.cast({"area": pl.Int64}).with_columns(note=None), y)
    X, y = shops(rng, 4000, "Abc")
    note = rng.choice(["x", "y"], 4000)
    X, y = X.with_columns(pl.col("town").cast(pl.Categorical), note=note), y + (note == "x")
    X[100, "area"] = None
    streamed(model, X.select("note", "town", "area").to_pandas(), y)
    assert list(model.coef_names_) == ["area", "town=A", "town=b", "town=c", "note=x", "note=y"]
    assert rmse(model, X, y) < 0.6
    model.save(tmp_path / "m.slope")
    np.testing.assert_array_equal(ds.load(tmp_path / "m.slope").predict(X), model.predict(X))


def test_arrays_may_change_type_and_gain_missing_values(rng):
    X = rng.integers(0, 5, (3000, 3))
    y, gappy = X @ [1.0, 2, 3], X[2000:].astype("f4")
    gappy[::50, 0] = np.nan
    model = streamed(ds.LinearRegressor(), X[:1000], y[:1000])
    streamed(streamed(model, sparse.csr_array(X[1000:2000]), y[1000:2000]), gappy, y[2000:])
    np.testing.assert_allclose(model.coef_, [1, 2, 3], atol=0.05)


def test_sparse_columns_of_any_size(rng):
    X = sparse.random_array((6000, 50), density=0.1, rng=rng, format="csr")
    y = 100 + X @ rng.normal(size=50)
    X = sparse.csr_array(X * 10.0 ** rng.integers(-4, 5, 50))
    assert streamed(ds.LinearRegressor(), X, y).score(X, y) > 0.98


def test_labels_may_come_late(rng):
    centres = {"m": (0, 4), "c": (4, 0), "a": (-4, 0), "x": (0, -4)}
    model = ds.LinearClassifier()
    for count in range(1, 5):
        y = rng.choice(list(centres)[:count], 1000)
        X = np.array([centres[label] for label in y]) + rng.normal(size=(1000, 2))
        assert streamed(model, X, y).score(X, y) > 0.97
        assert list(model.classes_) == sorted(set(y))
        assert model.predict_proba(X).shape == (1000, count)
    with pytest.raises(ds.DownslopeError, match="one type"):
        model.partial_fit(X[:2], [1, 2])


def test_balanced_weights_follow_running_counts(rng):
    y = rng.random(8000) < 0.05
    X = rng.normal(size=(8000, 1)) + 2 * y[:, None]
    model = streamed(ds.LinearClassifier(class_weight="balanced"), X, y)
    assert -model.intercept_[0] / model.coef_[0, 0] == pytest.approx(1, abs=0.2)


def test_an_automatic_huber_delta_ignores_outliers(rng):
    X = rng.normal(size=(4000, 2))
    y = X @ [10, 20] + rng.normal(size=4000) + 500 * (rng.random(4000) < 0.05)
    np.testing.assert_allclose(streamed(ds.LinearRegressor("huber"), X, y).coef_, [10, 20], atol=0.7)


def test_a_refused_chunk_and_a_pickle_change_nothing(rng):
    X, y = shops(rng, 600)
    model = ds.LinearRegressor().partial_fit(X, y)
    twin = pickle.loads(pickle.dumps(model))
    for bad in (
        (X.drop("area"), y),
        (X.with_columns(area=np.inf), y),
        (X.with_columns(town=pl.lit("z")), y[1:]),
    ):
        with pytest.raises(ds.DownslopeError):
            model.partial_fit(*bad)
    np.testing.assert_array_equal(model.partial_fit(X, y).coef_, twin.partial_fit(X, y).coef_)


def test_an_id_column_is_dropped_once_it_shows(rng, monkeypatch):
    monkeypatch.setattr(growth, "FEWEST_IDS", 500)
    X, y = shops(rng, 2000)
    X = X.with_columns(order=pl.Series([f"o{i}" for i in range(2000)]))
    model = streamed(ds.LinearRegressor(), X, y)
    assert len(model.coef_) == 4
    assert rmse(model, X, y) < 0.55


def test_a_saved_model_learns_more_and_keeps_what_it_knew(rng, tmp_path):
    old, new = shops(rng, 3000, "ab"), shops(rng, 1500, "aA")
    ds.LinearRegressor().fit(*old).save(tmp_path / "m.slope")
    model = ds.load(tmp_path / "m.slope")
    before = model.predict(new[0])
    updated = update_model(model, OnlineTrainer(model).dataset_of(*new, False, None, None, None, 1))
    assert max(rmse(updated, *old), rmse(updated, *new)) < 0.6 < rmse(model, *new)
    np.testing.assert_array_equal(model.predict(new[0]), before)
