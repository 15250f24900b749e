import datetime
import pickle
import warnings

import numpy as np
import polars as pl
import pytest

import downslope as ds


def findings(data, target="y", **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = ds.train(data, target, **{"model": "linear"} | options).record["findings"]
    assert {finding["text"] for finding in found} <= {str(warning.message) for warning in caught}
    return {finding["kind"]: finding["text"] for finding in found}


def noise(rng, rows, columns):
    return pl.DataFrame(rng.normal(size=(rows, columns)), [f"x{j}" for j in range(columns)])


def days(rows):
    return pl.Series("day", [datetime.date(2020, 1, 1) + datetime.timedelta(row // 4) for row in range(rows)])


def test_a_sum_of_columns_is_named_as_a_leak(rng):
    frame = noise(rng, 500, 6).rename({"x1": "net price"})
    text = findings(frame.with_columns(y=pl.col("net price") - 2.5 * pl.col("x4")))["leak"]
    assert '"net price" - 2.5 * "x4"' in text
    assert "--drop 'net price' --drop x4" in text


def test_a_column_that_spells_the_class_is_a_leak(rng):
    labels = rng.choice(["kept", "lost", "paused"], 600)
    frame = noise(rng, 600, 3).with_columns(y=labels, reason=np.char.add(labels, rng.choice(["1", "2"], 600)))
    assert "--drop reason" in findings(frame)["leak"]


def test_columns_that_are_filled_in_after_an_event_are_leaks(rng):
    claims = rng.poisson(0.15, 5000)
    frame = noise(rng, 5000, 2).with_columns(
        y=claims, claimed=claims > 0, paid=(claims > 0) * rng.gamma(2, 500, 5000)
    )
    assert (
        "--drop claimed --drop paid"
        in findings(frame.with_columns(x1=pl.col("y") + pl.col("x1") / 5))["leak"]
    )


def test_time_order_is_found_only_where_it_flatters(rng):
    frame = noise(rng, 2000, 2).with_columns(
        days(2000), level=np.repeat(rng.normal(size=500), 4).cumsum() / 8
    )
    steady = frame.select(pl.exclude("level"), y=pl.col("x0") + rng.normal(size=2000))
    drifting = frame.select(pl.exclude("level"), y=pl.col("x0") + pl.col("level"))
    assert "--time day" in findings(drifting)["time_order"]
    assert "time_order" not in findings(drifting, time="day")
    assert findings(steady) == {}


def test_noise_is_no_better_than_a_constant(rng):
    assert list(findings(noise(rng, 3000, 4).rename({"x0": "y"}))) == ["no_gain"]


def test_memorising_is_a_gap(rng):
    assert list(findings(noise(rng, 150, 100).rename({"x0": "y"}), alpha=1e-4)) == ["gap"]


def test_good_models_and_plain_laws_raise_nothing(rng):
    frame = noise(rng, 1000, 4)
    assert findings(frame.with_columns(y=pl.col("x0") + 0.1 * rng.normal(size=1000))) == {}
    assert findings(frame.select("x0", y=3 * pl.col("x0") + 7)) == {}
    assert findings(frame.with_columns(y=pl.col("x0") + pl.col("x1") > 0)) == {}


def test_class_weights_are_not_mistaken_for_a_poor_model(rng):
    frame = noise(rng, 2000, 2).with_columns(y=pl.col("x0") + pl.Series(rng.normal(size=2000)) > 2.5)
    assert findings(frame, class_weight="balanced") == {}


def test_the_bike_table_has_a_leak_and_then_a_time_order(shared_data):
    path = shared_data / "tables" / "bike_hour.csv.gz"
    assert '"casual" + "registered"' in findings(path, "cnt")["leak"]
    honest = findings(path, "cnt", drop=["casual", "registered"], model="boosted", n_estimators=40)
    assert list(honest) == ["time_order"]


@pytest.mark.parametrize(("name", "target"), [("telco_churn.csv", "Churn"), ("diamonds.csv.gz", "price")])
def test_healthy_real_tables_raise_nothing(shared_data, name, target):
    assert findings(shared_data / "tables" / name, target) == {}


def test_a_pickled_model_carries_no_rows(rng):
    frame = noise(rng, 20_000, 4).with_columns(y=pl.col("x0") + rng.normal(size=20_000))
    assert len(pickle.dumps(ds.train(frame, "y", model="linear"))) < 10_000
