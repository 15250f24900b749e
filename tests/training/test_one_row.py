"""One row takes a short cut, which must give what the frame encoder gives for that row."""

import datetime as dt
import pickle
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import downslope as ds
from downslope.data.frame_encoding import FrameEncoder
from downslope.data.reading import ReadOptions
from downslope.data.reading.hints import EVERY_COLUMN, Hint, stored
from downslope.data.row_encoding import RowEncoder

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DownslopeWarning")
PARIS, AHEAD = zoneinfo.ZoneInfo("Europe/Paris"), dt.timezone(dt.timedelta(hours=9))
CELLS = [
    *[None, np.nan, pd.NA, pd.NaT, np.float32("nan"), np.datetime64("NaT"), np.inf, True, np.False_],
    *[0, 7, -999, -999.0, 7.0, 0.1, -0.0, 2**53 + 1, 1e300, np.float32(0.1), np.int8(7), np.float64(2.5)],
    *["7", "007", "7.0", "-2.50", "1.234", "1,234", "1.234,5", "$5", "12%", "1e3", " 8 ", "-999"],
    *["", " ", "?", "NA", "n/a", "nan", "none given", " none given", "true", "No", "1", "٣", "1_0", "inf"],
    *["Oslo", " Oslo\u00a0", "OSLO", "oslo.", "Cafe\u0301", "Lima", np.str_("Oslo"), "a few more words 🙂"],
    *["2024-02-03", "2023-02-29", "2024-02-03 04:05", "2024-02-03T23:05:06.25", "03/02/2024", "3 Feb 2024"],
    *["2024-03-31T01:30:00Z", "2024-06-30T23:30:00-02:30", "1960-01-01T00:00:00+01:00", "20240203"],
    *["2024-02-03T04:05:06.123456789", "2024-02-03T24:00", "9999-12-31T23:59:59-05:00", "0001-01-01"],
    *["04:00", "23:59:59.5", "4:05 pm", "24:00", dt.time(4), dt.time(13, 1, 2, 3)],
    *[dt.date(2024, 2, 3), dt.date(1, 1, 1), dt.datetime(1969, 12, 31, 23), dt.datetime(9000, 1, 1, 1)],
    *[dt.datetime(2024, 7, 1, 0, 30, tzinfo=zone) for zone in (dt.UTC, PARIS, AHEAD)],
    *[pd.Timestamp("2024-02-03 04:05:06.000007"), pd.Timestamp("2024-10-27 01:30", tz="UTC")],
    *[np.datetime64("2024-02-03"), np.datetime64("2024-02-03T04:05:06", "us"), dt.timedelta(seconds=90)],
]  # fmt: skip


def table(rows, seed, gaps):
    rng = np.random.default_rng(seed)
    x, picks = rng.standard_normal(rows), rng.integers(0, 10**8, rows)
    stamps = pl.Series(np.datetime64("2022-01-01", "us") + picks * 1_000_003)
    columns = {
        "x": x,
        "comma": [f"{own:.2f}".replace(".", ",") for own in x**2],
        "open": x > 1,
        "city": rng.choice(["Oslo", "Café", "7", "0.1", "NA", *(f"town {k}" for k in range(3 * seed))], rows),
        "day": np.datetime64("2024-02-01") + picks % 9,
        "spelled": stamps.dt.strftime("%d/%m/%Y"),
        "stamp": stamps,
        "zoned": stamps.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris"),
        "utc": stamps.dt.replace_time_zone("UTC"),
        "clock": [dt.time(own % 24) for own in picks],
        "note": [f"visit number {own} {'went well ' * (own % 4)}" for own in picks],
    }
    X = pl.DataFrame([own.set(pl.Series(rng.random(rows) < gaps), None) for own in pl.DataFrame(columns)])
    return X, x + picks % 9 + picks % 24 / 9


def outcome(encode, cells):
    try:
        rows, unseen = encode(cells) or (None, None)
    except ds.DownslopeError as error:
        return str(error)
    return rows and (repr((rows.numbers + 0.0).tolist()), rows.codes.tolist(), unseen)


@pytest.mark.parametrize(("gaps", "missing"), [(0, ()), (0.1, ("-999", "none given", "2024-02-03"))])
def test_every_cell_in_every_column_is_read_as_a_frame_would_read_it(gaps, missing):
    encoder = ds.LinearRegressor(alpha=1).fit(*table(200, 0, gaps)).model_.encoder
    hints = encoder.hints | stored({EVERY_COLUMN: Hint(missing)})
    for column in encoder.columns:
        alone = FrameEncoder([column], hints)
        quick, answered = RowEncoder(alone), 0
        for cell in CELLS * 2:  # the second time, from what was kept
            if (found := outcome(quick.encode, {column.name: cell})) is not None:
                assert found == outcome(alone.encode_counting, {column.name: [cell]}), (column.name, cell)
                answered += 1
        assert answered >= 2 * (len(CELLS) - 1)


@pytest.mark.parametrize("drop", [[], ["note"]])
@pytest.mark.parametrize("estimator", [ds.LinearClassifier(), ds.BoostedClassifier(n_estimators=20)])
def test_rows_one_at_a_time_are_the_batch(estimator, drop, tmp_path):
    X, y = table(600, 0, 0.1)
    estimator.fit(X.drop(drop), np.digitize(y, [3, 6])).save(tmp_path / "m.slope")
    new, loaded = table(30, 1, 0.15)[0], ds.load(tmp_path / "m.slope")
    chances, labels, frame = estimator.predict_proba(new), estimator.predict(new), new.to_pandas()
    for i, cells in enumerate(new.to_dicts()):
        as_text = {name: None if cell is None else str(cell) for name, cell in reversed(cells.items())}
        for row in (cells, [cells], as_text, new[i], frame[i : i + 1], frame.iloc[i].to_dict()):
            np.testing.assert_allclose(loaded.predict_proba(row), chances[i : i + 1], rtol=1e-12)
            assert estimator.predict(row).tolist() == [labels[i]]
    assert pickle.loads(pickle.dumps(estimator)).predict(cells) == labels[-1]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize(
    "estimator", [ds.LinearRegressor(), ds.BoostedRegressor(n_estimators=20), ds.SGDRegressor()]
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_rows_of_numbers(estimator, real, named, rng):
    X, names = rng.standard_normal((300, 4)).astype(real), list("abcd") if named else ["x0", "x1", "x2", "x3"]
    y = X @ [1, 2, 3, 4]
    X[:9, 1] = 0 if isinstance(estimator, ds.SGDRegressor) else np.nan
    whole = estimator.fit(pd.DataFrame(X, columns=names) if named else X, y).predict(X)
    for i in range(20):
        cells = dict(reversed(list(zip(names, X[i].tolist(), strict=True))))
        for row in (X[i : i + 1], np.asfortranarray(X)[i : i + 1], [X[i].tolist()], cells):
            np.testing.assert_allclose(estimator.predict(row), whole[i : i + 1], atol=1e-5)
    for row in (np.array([[0, 0, np.inf, 0]], real), cells | {names[0]: np.inf}, {names[0]: 1}, X[:1, :3]):
        with pytest.raises(ValueError, match=r"infinit|no column|features"):
            estimator.predict(row)


def test_an_offset_and_an_exposure_come_from_the_row(rng):
    frame = pl.DataFrame(rng.random((200, 3)) + 0.5, ["x", "years", "lift"]).with_columns(
        y=rng.poisson(2, 200)
    )
    model = ds.train(frame, "y", model="linear", loss="poisson", exposure="years", offset="lift")
    rows = frame[:5].to_dicts()
    np.testing.assert_allclose([model.predict(row)[0] for row in rows], model.predict(frame[:5]), rtol=1e-12)
    with pytest.raises(ds.DownslopeError, match='"years" must be positive'):
        model.predict(rows[0] | {"years": 0})


def test_labels_in_memory_are_read_as_in_the_file_that_trained_the_model(rng, tmp_path):
    city = rng.choice([" Oslo", " Rome ", " ?", "gone"], 200)
    frame = pl.DataFrame({"city": city, "y": (city == " Oslo") + 2.0 * (city == " ?") + rng.random(200)})
    frame.write_csv(tmp_path / "t.csv")
    model = ds.train(tmp_path / "t.csv", "y", model="linear", reading=ReadOptions(missing=("gone",)))
    expected = model.predict(tmp_path / "t.csv")
    assert len(set(expected)) == 3
    for given in (frame, frame.lazy(), frame.cast({"city": pl.Categorical}), frame.to_pandas()):
        np.testing.assert_array_equal(model.predict(given), expected)
    np.testing.assert_array_equal([model.predict(row)[0] for row in frame.to_dicts()], expected)
    assert model.evaluate(frame) == model.evaluate(tmp_path / "t.csv")
