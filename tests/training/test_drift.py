"""What `predict` says of rows that are unlike the training rows, and that it says nothing of others."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import downslope as ds

ESTIMATORS = [ds.LinearRegressor(), ds.BoostedRegressor(n_estimators=5)]


def said(model, X):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict(X)
    assert len(caught) <= 1
    assert all((own.category, own.filename) == (ds.DownslopeWarning, __file__) for own in caught)
    return str(caught[0].message) if caught else ""


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_one_warning_counts_unseen_categories_and_far_values(estimator, mixed_table, tmp_path):
    table = mixed_table(3000).drop("y")
    model, new = estimator.fit(table.drop("amount"), table["amount"]), mixed_table(500, 1)
    cities = pl.Series(["Atlantis"] * 70 + [None] * 5 + new["city"][75:].to_list())
    changed = new.with_columns(pl.col("a") * 1000, city=cities)
    changed.write_csv(tmp_path / "new.csv")
    low, high = table["a"].min(), table["a"].max()
    assert not said(model, new)
    for given in (changed, changed.to_pandas(), changed.lazy(), tmp_path / "new.csv"):
        assert said(model, given) == (
            f'Column "a" lies far outside its training range, {low:.6g} to {high:.6g}, '
            'in 500 of 500 rows. Check its units. Column "city" has an unseen category in 70 of 500 rows.'
        )
    assert said(model, changed.row(0, named=True)).count("in 1 of 1 row.") == 2
    assert not said(model, new.with_columns(pl.col("day").dt.offset_by("12y")))
    assert "2020-01-01 to 2021-02-03" in said(model, new.with_columns(day=pl.date(1970, 1, 1)))


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_arrays_are_counted_across_threads_and_infinity_is_still_refused(estimator, real, rng):
    X = rng.random((90_001, 7)).astype(real)
    model = estimator.fit(X[:500], X[:500, 0])
    X[::3, 4], X[1::3, 4] = -100, np.nan
    assert all(words in said(model, X) for words in ('"x4"', "30,001 of 90,001"))
    assert "2 more columns" in said(model, np.asfortranarray(X) * 1000)
    X[-1, 2] = np.inf
    with pytest.raises(ds.DownslopeError, match="row 90,001 has it in column x2"):
        model.predict(X)


@pytest.mark.parametrize("rows", [200, 5000])
def test_heavy_tails_and_rare_levels_are_healthy_until_their_units_change(rows):
    for seed in range(10):
        rng, size = np.random.default_rng(seed), 2 * rows
        columns = {
            "cauchy": rng.standard_cauchy(size),
            "income": rng.lognormal(10, 1.5, size),
            "gain": rng.exponential(size=size) * (rng.random(size) < 0.1),
            "counter": np.arange(size),
            "flag": np.arange(size) > rows + 5,
            "shop": [f"shop-{own}" for own in rng.zipf(1.5, size)],
        }
        X = pl.DataFrame(columns)
        model = ds.LinearRegressor(alpha=1).fit(X[:rows], rng.random(rows))
        assert not said(model, X[rows:])
        for name in ("income", "gain", "counter"):
            assert f'"{name}"' in said(model, X[rows:].with_columns(pl.col(name) * 1000))


@pytest.mark.parametrize("role", ["Regressor", "Classifier"])
@pytest.mark.parametrize("kind", ["Linear", "Boosted", "SGD"])
def test_reordered_columns_never_give_a_wrong_answer(kind, role, rng, tmp_path):
    X = rng.standard_normal((200, 3))
    y = X @ [3, -1, 0] > 0 if role == "Classifier" else X @ [3, -1, 0]
    for frame in (pl.DataFrame(X, list("abc")), pd.DataFrame(X, columns=list("abc")), pd.DataFrame(X)):
        model = getattr(ds, kind + role)(**{"n_estimators": 5} if kind == "Boosted" else {}).fit(frame, y)
        expected, shuffled = model.predict(frame), frame[list(frame.columns)[::-1]]
        if kind == "SGD":  # as scikit-learn's do
            with pytest.raises(ValueError, match="same order"):
                model.predict(shuffled)
        else:
            np.testing.assert_array_equal(model.predict(shuffled), expected)
            np.testing.assert_array_equal(model.predict(shuffled[:1]), expected[:1])
        model.save(tmp_path / "m.slope")
        np.testing.assert_allclose(ds.load(tmp_path / "m.slope").predict(shuffled), expected, atol=1e-12)


def test_a_model_fitted_on_an_array_says_when_it_passes_names_over(rng):
    X = rng.standard_normal((50, 3))
    model = ds.LinearRegressor().fit(X, X[:, 0])
    assert not said(model, pd.DataFrame(X)) + said(model, pl.DataFrame(X))
    assert "not by name" in said(model, pl.DataFrame(X, list("abc")))
    assert "not by name" in said(model, pd.DataFrame(X)[[2, 1, 0]])
    np.testing.assert_array_equal(
        model.predict(pl.DataFrame(X[:, ::-1], ["x2", "x1", "x0"])), model.predict(X)
    )
