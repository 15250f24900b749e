"""Exported graphs, run by onnxruntime beside the models that they came from."""

import datetime
import json

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from scipy import sparse

import downslope as ds
from downslope.data.frame_encoding import calendar_codes
from downslope.data.reading import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DownslopeWarning")
SETTINGS = {"linear": {}, "boosted": {"n_estimators": 30}}


def fed(session, X):
    if not isinstance(X, pl.DataFrame):
        X = pl.DataFrame(X.toarray() if sparse.issparse(X) else X).rename(lambda name: f"x{name[7:]}")
    columns = {
        given.name: X[given.name].cast(pl.String).fill_null("")
        if given.type == "tensor(string)"
        else X[given.name].cast(pl.Float64)
        for given in session.get_inputs()
    }
    return {name: column.to_numpy()[:, None] for name, column in columns.items()}


@pytest.fixture
def exported(tmp_path):
    def open_session(model):
        model.export(tmp_path / "m.onnx")
        onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
        return onnxruntime.InferenceSession(tmp_path / "m.onnx")

    return open_session


@pytest.fixture
def agrees(exported):
    def check(model, X):
        session = exported(model)
        assert all(given.shape == ["N", 1] for given in session.get_inputs())
        prediction, *chances = session.run(None, fed(session, X))
        if hasattr(model, "classes_"):
            assert prediction.tolist() == model.predict(X).tolist()
        else:
            np.testing.assert_allclose(prediction, model.predict(X), rtol=1e-9, atol=1e-9)
        for own in chances:
            np.testing.assert_allclose(own, model.predict_proba(X), atol=1e-7)
        assert len(session.run(None, fed(session, X[:0]))[0]) == 0
        return session

    return check


def table(rows, seed, gaps=0.1, shops=12):
    rng = np.random.default_rng(seed)
    a, b = rng.standard_normal((2, rows))
    shop, days, seconds = (rng.integers(0, most, rows) for most in (shops, 5 * shops, 10**8))
    columns = {
        "a": 1e9 + a,
        "_1": b,  # the name of a node inside the graph, were it free
        "open": a + b > 0,
        "shop name": [f"café {own}" for own in shop],
        "day": np.datetime64("2024-02-01") + days,
        "stamp": np.datetime64("1968-06-01", "us") + seconds * 1_000_003,
        "clock": [datetime.time(own % 24, own % 2 * 30) for own in seconds],
    }
    X = pl.DataFrame([own.set(pl.Series(rng.random(rows) < gaps), None) for own in pl.DataFrame(columns)])
    score = a * b + a + np.sin(shop) + days % 7 / 4 + np.sin(seconds / 5e6) + seconds % 24 / 12
    return X, score + rng.standard_normal(rows) / 4


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_raw_columns_with_gaps_and_unseen_levels(agrees, kind, gaps, classes):
    X, y = table(1500, 0, gaps)
    y = np.array(list("wxyz"))[y.argsort().argsort() * classes // len(y)] if classes else y
    estimator = getattr(ds, kind.title() + ("Classifier" if classes else "Regressor"))(**SETTINGS[kind])
    session = agrees(estimator.fit(X, y), table(1000, 1, 0.2, shops=20)[0])
    assert [given.name for given in session.get_inputs()] == X.columns
    assert [own.name for own in session.get_outputs()] == ["prediction", "probabilities"][: 1 + bool(classes)]


def test_padding_and_the_spellings_of_missing(agrees):
    X, y = table(500, 0)
    cells = ["  café 3 ", "café 3", "café  3", "?", " ", "", "NULL", "NA"]
    agrees(ds.LinearRegressor().fit(X[["shop name"]], y), pl.DataFrame({"shop name": cells}))


def test_default_trees_with_crossed_columns(agrees, rng):
    X = rng.lognormal(size=(4000, 4)).round(1)  # with zeros to divide by
    model = ds.BoostedRegressor().fit(X[:3000], np.log((X[:3000, 0] + 0.1) / (X[:3000, 1] + 0.1)))
    assert len(model.model_.fit.predictor.features.crosses)
    agrees(model, np.where(rng.random(X.shape) < 0.1, rng.choice([0, np.nan], X.shape), X))


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_log_link_with_an_exposure_an_offset_and_a_missing_mark(agrees, kind, rng, tmp_path):
    x, years, lift = rng.random((3, 500)) + 0.5
    frame = pl.DataFrame({"x": np.where(x > 1.4, -999, x), "years": years, "lift": lift, "id": range(500)})
    frame.with_columns(y=rng.poisson(years * np.exp(x + lift))).write_csv(tmp_path / "t.csv")
    roles = {"exposure": "years", "offset": "lift", "reading": ReadOptions(missing=("-999",))}
    model = ds.train(tmp_path / "t.csv", "y", model=kind, loss="poisson", **roles, **SETTINGS[kind])
    assert [given.name for given in agrees(model, frame).get_inputs()] == ["x", "lift", "years"]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", ["log_loss", "modified_huber", "hinge"])
def test_each_way_to_a_probability(agrees, loss, classes, rng):
    X = rng.standard_normal((300, 3))
    model = ds.SGDClassifier(loss, random_state=0).fit(X, X[:, :classes].argmax(axis=1))
    model.intercept_ -= 3  # so that some rows are outside every class
    assert len(agrees(model, 3 * X).get_outputs()) == 1 + (loss != "hinge")


@pytest.mark.parametrize("estimator", [ds.LinearRegressor(), ds.BoostedRegressor(n_estimators=10)])
def test_arrays_and_sparse_matrices(agrees, estimator, rng):
    X = rng.standard_normal((400, 4)).clip(0)
    y, holed = X @ [1, 2, 3, 4], np.where(rng.random(X.shape) < 0.1, np.nan, X)
    agrees(estimator.fit(np.column_stack([X[:, :2], holed[:, 2:]]), y), holed)
    agrees(estimator.fit(sparse.csr_array(X), y), sparse.csr_array(X))
    agrees(estimator.fit(X, np.ones(400)), holed)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([False, True]), [False, True]),
        (np.array([-3, 2**60 + 1]), [-3, 2**60 + 1]),
        (np.array([1, 200], np.uint8), [1, 200]),
        (np.array([0.5, 1.5], np.float32), [0.5, 1.5]),
        (np.array([1, 2], object), [1, 2]),
        (np.array(["1", "日本"], object), ["1", "日本"]),
        (np.array([b"no", b"yes"]), ["no", "yes"]),
        (np.array(["2020-01-01", "2021-01-01"], "M8[D]"), ["2020-01-01", "2021-01-01"]),
    ],
)
def test_labels_keep_their_type(exported, labels, expected):
    session = exported(ds.LinearClassifier().fit(np.arange(20.0)[:, None], labels.repeat(10)))
    found = session.run(["prediction"], {"x0": np.array([[0.0], [19.0]])})[0].tolist()
    assert [(type(label), label) for label in found] == [(type(label), label) for label in expected]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == expected


def test_each_spelling_of_a_date_agrees_and_any_other_stops_the_run(agrees, exported):
    X, y = table(500, 0)
    model = ds.LinearRegressor(alpha=1e-6).fit(X[["stamp"]], y)
    spellings = ["2000-02-29", "1900-03-01 08:09", "1969-12-31T23:59:59.123456789", "2021-06-30T23:30:00Z"]
    for cell in [*spellings, "2021-06-30T23:30:00-02:30", "2021-07-01 00:30:00+09:00"]:
        session = agrees(model, pl.DataFrame({"stamp": [cell]}))
    for cell in ("31/01/2024", "2024-04-31", "2024-01-31T25:00"):
        with pytest.raises(Exception, match='"stamp" must hold a date'):
            session.run(None, {"stamp": np.array([[cell]], object)})
    zoned = X.select(pl.col("stamp").dt.replace_time_zone("Asia/Tokyo"))
    session = exported(model.fit(zoned, y))
    np.testing.assert_allclose(session.run(None, fed(session, X))[0], model.predict(zoned))
    with pytest.raises(Exception, match="Asia/Tokyo"):
        session.run(None, fed(session, zoned))


def test_months_are_numpys():
    days = np.arange("1599-01-01", "2401-01-01", dtype="M8[D]")
    months = calendar_codes("month", days.astype("M8[us]").astype(np.int64))
    np.testing.assert_array_equal(months, days.astype("M8[M]").astype(np.int64) % 12 + 1)


def test_what_cannot_be_exported_is_refused_by_name(rng, tmp_path):
    y, path = rng.standard_normal(60), tmp_path / "m.onnx"
    path.write_text("earlier")
    cases = {
        'free text in "review"': {"x": y, "review": [f"it was visit number {i}" for i in range(60)]},
        'column "prediction"': {"prediction": y},
        "x0 to x19999": sparse.random_array((60, 20_000), density=0.001, rng=rng),
    }
    for words, X in cases.items():
        with pytest.raises(ds.DownslopeError, match=words):
            ds.LinearRegressor(alpha=1).fit(X, y).export(path)
    assert [own.read_text() for own in tmp_path.iterdir()] == ["earlier"]
