"""Raw columns, through the estimators that users call."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

from downslope import DownslopeError, LinearClassifier, LinearRegressor
from downslope.data.moments import Moments
from downslope.data.words import hashed_words


@pytest.fixture
def frame(rng):
    hours = rng.integers(24 * 700, size=1500)
    return pl.DataFrame(
        {
            "size": np.where(rng.random(1500) < 0.1, np.nan, rng.normal(1e6, 1e3, 1500)),
            "count": rng.integers(5, size=1500),
            "open": rng.random(1500) < 0.5,
            "city": [["Oslo", "Rome", None][k] for k in rng.integers(3, size=1500)],
            "when": [dt.datetime(2020, 1, 1) + dt.timedelta(hours=int(hour)) for hour in hours],
            "ticket": [f"T-{k}" for k in range(1500)],
            "same": ["x"] * 1500,
        }
    )


def truth(frame):
    size, when = pl.col("size").fill_nan(None), pl.col("when").dt
    effects = [
        ((size - 1e6) / 1e3).fill_null(4),
        pl.col("count") + pl.col("open"),
        (pl.col("city") == "Rome").cast(int).fill_null(-2),
        when.epoch("s") / 3e7 + (when.month() == 3) + 2 * (when.weekday() == 7) + 3 * (when.hour() == 8),
    ]
    return frame.select(pl.sum_horizontal(effects)).to_series()


def test_every_kind_of_column_is_learned_and_explained(frame):
    model = LinearRegressor().fit(frame[:1000], truth(frame)[:1000])
    np.testing.assert_allclose(model.predict(frame[1000:]), truth(frame)[1000:], atol=1e-4)
    coef = dict(zip(model.coef_names_, model.coef_, strict=True))
    assert coef["size"] == pytest.approx(1e-3)
    assert coef["when.weekday=Sun"] - coef["when.weekday=Mon"] == pytest.approx(2)
    shares = model.explain(frame[:1000])
    np.testing.assert_allclose(shares.sum(axis=1), model.predict(frame[:1000]))
    np.testing.assert_allclose(shares[:, 1], frame["count"][:1000] - frame["count"][:1000].mean(), atol=1e-4)
    assert not shares[:, 5:7].any()


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_pandas(),
        lambda frame: frame.to_pandas().convert_dtypes().astype({"city": "category"}),
        lambda frame: frame.to_pandas().astype(object),
        lambda frame: frame.with_columns(pl.col("city").cast(pl.Categorical), pl.col("when").cast(pl.String)),
        lambda frame: frame.to_dicts(),
        lambda frame: frame[frame.columns[::-1]].lazy(),
    ],
)
def test_the_container_changes_nothing(convert, frame, rng):
    y = truth(frame) + rng.standard_normal(1500)
    plain = LinearRegressor().fit(frame, y)
    np.testing.assert_allclose(plain.predict(convert(frame)), plain.predict(frame))
    np.testing.assert_allclose(
        LinearRegressor().fit(convert(frame), y).predict(frame), plain.predict(frame), atol=1e-2
    )


def test_an_instant_is_the_same_in_any_time_zone(frame):
    zoned = frame.with_columns(pl.col("when").dt.replace_time_zone("Asia/Tokyo"))
    model = LinearRegressor().fit(zoned, truth(frame))
    in_utc = zoned.with_columns(pl.col("when").dt.convert_time_zone("UTC"))
    np.testing.assert_allclose(model.predict(in_utc.to_pandas()), truth(frame), atol=1e-4)


def test_an_unseen_level_gets_the_average_effect():
    groups = ["a"] * 60 + ["b"] * 30 + ["c"] * 10
    y = [{"a": 0, "b": 2, "c": 40}[group] for group in groups]
    model = LinearRegressor().fit({"group": groups}, y)
    np.testing.assert_allclose(model.predict({"group": ["new", None]}), np.mean(y))


def test_missing_values_in_an_array_get_an_effect_of_their_own(rng):
    X = rng.standard_normal((300, 2))
    y = np.where(X[:, 0] > 1, 9, X[:, 0]) + X[:, 1]
    X[X[:, 0] > 1, 0] = np.nan
    model = LinearRegressor().fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-6)
    np.testing.assert_allclose(model.coef_, [1, 1])


@pytest.mark.parametrize(
    "labels",
    [
        np.array([7, -1, 3]),
        np.array([True, False]),
        np.array([0.5, 2.0]),
        np.array(["007", "7", "é"]),
        np.array(["b", "a"], object),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
)
def test_labels_come_back_as_given(labels, tmp_path):
    from downslope import load

    picks = np.arange(60) % len(labels)
    X, y = np.eye(3)[picks], labels[picks]
    LinearClassifier().fit(X, y).save(tmp_path / "m.slope")
    predicted = load(tmp_path / "m.slope").predict(X)
    assert predicted.dtype == y.dtype
    np.testing.assert_array_equal(predicted, y)


def test_free_text_is_learned_from_its_words(rng):
    vocabulary = np.array([f"word{k}" for k in range(300)])
    y = rng.random(800) < 0.5
    texts = [
        " ".join([*rng.choice(vocabulary, rng.integers(1, 12)), "Refund!" if angry else "thanks"])
        for angry in y
    ]
    model = LinearClassifier().fit({"message": texts}, y)
    assert model.predict({"message": ["a REFUND, now", "many thanks", None, ""]})[:2].tolist() == [
        True,
        False,
    ]


def test_words_hash_by_fnv_1a_into_their_own_columns_buckets():
    def bucket(word, buckets):
        key = 0xCBF29CE484222325
        for byte in word.encode():
            key = (key ^ byte) * 0x100000001B3 % 2**64
        return (key ^ key >> 32) % buckets

    starts, columns, _ = hashed_words(
        [pl.Series(["Été, été\t123456", None]), pl.Series(["", "été"])], [512, 64]
    )
    assert starts.tolist() == [0, 3, 4]
    assert columns.tolist() == [
        *(bucket(word, 512) for word in ("été", ",", "000000")),
        512 + bucket("été", 64),
    ]


def test_moments_of_pieces_merge_into_those_of_the_whole(rng):
    X, weights = rng.standard_normal((500, 11)) + 1e8, rng.integers(3, size=500) * 1.0
    X[:200, 3] = np.nan
    merged = Moments.of(X[:200], weights[:200]).merged(Moments.of(X[200:], weights[200:]))
    repeated = X.repeat(weights.astype(int), axis=0) - 1e8
    np.testing.assert_allclose(merged.mean - 1e8, np.nanmean(repeated, axis=0), atol=1e-7)
    np.testing.assert_allclose(merged.spread, np.nanstd(repeated, axis=0))
    np.testing.assert_array_equal(merged.high, np.nanmax(X, axis=0))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.array([[1.0], [np.inf]]), "row 2 has it in column x0"),
        ({"a": [1.0, -np.inf]}, '"a" must not be infinite, but row 2'),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), 'named "a"'),
        (pl.DataFrame({"a": [[1], [2]]}), '"a" holds List'),
        (np.ones((3, 1)), "3 rows, but y has 2"),
    ],
)
def test_bad_input_is_named(X, message):
    with pytest.raises(DownslopeError, match=message):
        LinearRegressor().fit(X, [1, 2])
