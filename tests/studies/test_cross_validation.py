import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import downslope as ds

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DownslopeWarning")


@pytest.fixture
def visits(rng):
    """Each patient has a level of their own, which only a leak can know."""
    patient = rng.integers(60, size=600)
    y = 3 * rng.normal(size=60)[patient] + (dose := rng.normal(size=600))
    columns = {"patient": [f"p{p}" for p in patient], "ward": patient, "dose": dose, "y": y}
    return pl.DataFrame(columns | {"week": rng.permutation(600) // 6, "site": ["a"] * 600})


def test_scales_are_learned_inside_each_fold(rng):
    X = rng.normal(size=(200, 3)) * np.linspace(1, 30, 200)[:, None]  # so each fold has scales of its own
    y = X @ [1, -2, 0.5] + rng.normal(size=200)
    result = ds.cross_validate(pl.DataFrame(X).with_columns(y=y), "y", ordered=True, alpha=0.5)
    expected = cross_val_score(make_pipeline(StandardScaler(), Ridge(0.5 * 160)), X, y, cv=KFold(5))
    np.testing.assert_allclose([fold["r2"] for fold in result.folds], expected, rtol=1e-6)
    assert (result.mean["r2"], result.deviation["r2"]) == pytest.approx((expected.mean(), expected.std()))


def test_a_group_split_removes_the_leak(visits):
    assert ds.cross_validate(visits, "y").mean["r2"] > 0.95
    assert ds.cross_validate(visits, "y", group="ward").mean["r2"] < 0.3


def test_train_follows_the_split_and_predicts_without_the_group(visits):
    model = ds.train(visits, "y", group="patient", drop=["ward", "week"], folds=3, model="linear")
    assert model.record["scores"]["r2"] < 0.3
    assert sum(fold["rows"] for fold in model.record["cross_validation"]["folds"]) == 600
    assert np.diff(model.predict({"dose": [0.0, 1.0]})) == pytest.approx(1, abs=0.3)


def test_a_dropped_time_column_still_splits(visits):
    late = visits.with_columns(y=pl.col("dose") + 100 * (pl.col("week") >= 80)).select("y", "dose", "week")
    model = ds.train(late, "y", time="week", drop="week", model="linear")
    assert model.record["scores"]["mae"] == pytest.approx(100, rel=1e-3)
    assert list(model.encoder.kinds) == ["dose"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be"),
        ({"folds": 601}, "too few rows for 601 folds"),
        ({"group": "patient", "folds": 61}, 'too few groups in "patient"'),
        ({"time": "week", "folds": 100}, 'too few different times in "week"'),
        ({"group": "patient", "time": "week"}, "only one of"),
        ({"time": "wek"}, 'Did you mean "week"'),
        ({"time": "patient"}, "needs dates or numbers"),
        ({"time": "y"}, "another role"),
        ({"group": "site"}, "constant"),
    ],
)
def test_impossible_splits_name_the_cause(visits, options, message):
    with pytest.raises(ds.DownslopeError, match=message):
        ds.cross_validate(visits, "y", **options)


def test_a_missing_time_is_refused(visits):
    with pytest.raises(ds.DownslopeError, match="a time in every row"):
        ds.cross_validate(visits.with_columns(pl.col("week").replace(3, None)), "y", time="week")


def test_a_group_is_found_whatever_its_case_and_underscores(rng, tmp_path):
    frame = pl.DataFrame(
        {"patient_id": np.arange(60) % 10, "x": rng.normal(size=60), "y": rng.normal(size=60)}
    )
    frame.write_csv(path := tmp_path / "visits.csv")
    assert '"patient_id"' in ds.cross_validate(path, "y", group="Patient ID", drop="patientid").split
