import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import downslope as ds
from downslope.training.metrics import Ranking


@pytest.fixture
def table(rng):
    x, weights = rng.standard_normal(600), rng.uniform(0, 2, 600)
    return pl.DataFrame({"row_id": range(600), "x": x, "w": weights, "y": 2 * x + rng.standard_normal(600)})


def test_the_model_learns_from_all_rows_and_is_scored_on_unseen_ones(rng):
    noise = pl.DataFrame(rng.standard_normal((200, 101)), [*map(str, range(100)), "y"])
    model = ds.train(noise, "y", model="linear", alpha=0)
    exact = np.linalg.lstsq(np.column_stack([np.ones(200), noise.drop("y")]), noise["y"].to_numpy())[0]
    np.testing.assert_allclose(model.summary()["coef"], exact, atol=1e-8)
    assert model.record["scores"]["r2"] < 0 < 0.3 < model.evaluate(noise)["r2"]


@pytest.mark.parametrize(
    ("values", "task", "expected"),
    [
        (["a", "b", "c"], "auto", "classification"),
        ([True, False], "auto", "classification"),
        ([1.5, 7.0], "auto", "classification"),
        ([1, 2, 3], "auto", "regression"),
        ([1, 2, 3], "classification", "classification"),
        ([0, 1], "regression", "regression"),
    ],
)
def test_the_task_follows_the_target(values, task, expected, table):
    model = ds.train(
        table.with_columns(y=pl.Series(values * (600 // len(values)))), "y", task=task, model="linear"
    )
    assert model.task == expected
    hinted = any("--task" in note for note in model.record["notes"])
    assert hinted == (values == [1, 2, 3] and task == "auto")


def test_a_number_is_an_id_only_by_name_and_values_together(table):
    table = table.with_columns(position=pl.col("row_id"), shop_id=pl.col("row_id") % 7, one=1)
    columns = ds.train(table, "y", model="linear").encoder.columns
    assert {c.name: c.why for c in columns if c.kind == "unused"} == {
        "row_id": "looks like an id",
        "one": "constant",
    }


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_weighted_metrics_agree_with_scikit_learn(classes, table):
    if classes:
        table = table.with_columns(
            y=(pl.col("y").rank() * classes // 601).cast(pl.String), x=pl.col("x").round(1)
        )
    model = ds.train(table, "y", weight="w", model="linear")
    y, predicted, weights = (
        table["y"].to_numpy(),
        model.predict(table),
        {"sample_weight": table["w"].to_numpy()},
    )
    if classes:
        chances = model.predict_proba(table)
        auc = metrics.roc_auc_score(
            y, chances if classes > 2 else chances[:, 1], multi_class="ovr", **weights
        )
        accuracy = metrics.accuracy_score(y, predicted, **weights)
        expected = {"log_loss": metrics.log_loss(y, chances, **weights), "accuracy": accuracy, "auc": auc}
    else:
        peers = {
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
            "r2": metrics.r2_score,
        }
        expected = {name: peer(y, predicted, **weights) for name, peer in peers.items()}
    found = model.evaluate(table)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_auc_stays_close_in_bounded_memory(rng):
    scores, weights = rng.standard_normal(50_000), np.ones(25_000)
    positive = scores + rng.standard_normal(50_000) > 0
    halves = [
        Ranking.of(scores[half], positive[half], weights, 8000) for half in np.arange(50_000).reshape(2, -1)
    ]
    merged = halves[0].merged(halves[1], 8000)
    assert len(merged.keys) <= 8000
    assert merged.auc() == pytest.approx(metrics.roc_auc_score(positive, scores), abs=2e-4)


def test_an_exposure_scales_predictions_and_is_needed(table, rng):
    table = table.with_columns(w=pl.col("w") + 0.1)
    table = table.with_columns(y=rng.poisson(50 * table["w"] * np.exp(table["x"] / 2)))
    model = ds.train(table, "y", exposure="w", loss="poisson", model="linear")
    assert model.predict({"x": [0, 0], "w": [1, 3]}) == pytest.approx([50, 150], rel=0.02)
    with pytest.raises(ds.DownslopeError, match='no column "w"'):
        model.predict({"x": 0})


def test_real_text_messages(shared_data):
    model = ds.train(shared_data / "tables" / "SMSSpamCollection.tsv", "column_1", model="linear")
    assert model.record["rows"] == 5574
    assert model.record["scores"]["accuracy"] >= 0.98


@pytest.mark.parametrize(
    ("header", "first", "kind"), [(",x,y\n", 0, "unused"), (",x,y\n", 1950, "number"), ("", 0, "number")]
)
def test_saved_row_numbers_do_not_give_away_a_sorted_target(tmp_path, rng, header, first, kind):
    lines = [f"{first + i},{rng.normal():.3f},{i // 30}\n" for i in range(60)]
    (path := tmp_path / "sorted.csv").write_text(header + "".join(lines))
    with warnings.catch_warnings(action="ignore"):
        model = ds.train(path, "y" if header else "column_3", model="linear")
    assert model.encoder.columns[0].kind == kind


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": np.arange(30.0)}, "use an estimator"),
        ({"target": "y", "group": np.arange(30)}, "group must be the name"),
        ({"target": "y", "separator": ";"}, "ds.ReadOptions"),
        ({"target": "y", "reading": {}}, "ds.ReadOptions"),
        ({"target": "y", "threads": "2"}, "whole number"),
        ({"target": "y", "report": "y.html"}, "write_report"),
        ({"target": "day"}, "holds dates"),
    ],
)
def test_a_mistaken_call_is_told_what_to_do(options, message):
    days = np.arange(30)
    with pytest.raises(ds.DownslopeError, match=message):
        ds.train({"day": days.astype("datetime64[D]"), "y": days * 0.5}, **options)


def test_columns_that_pandas_numbers_can_be_named_by_number(rng):
    X = rng.normal(size=(50, 3))
    X[:, 2] += 3 * X[:, 1]
    model = ds.train(
        pd.DataFrame(X).assign(noise=X[:, 1] ** 2), 2, drop=[0, "noise"], model="linear", alpha=0
    )
    assert (model.target.name, list(model.encoder.kinds)) == ("2", ["1"])


def test_long_pandas_text_is_typed_like_any_other(rng):
    town, size = rng.choice(["Oslo", "Rome", None], 20_000), rng.integers(1, 5, 20_000)
    columns = {"town": town.tolist(), "size": size.astype(str).tolist(), "y": size + 2.0 * (town == "Oslo")}
    frame = pd.DataFrame(columns)
    model, peer = (ds.train(data, "y", model="linear") for data in (frame, pl.DataFrame(columns)))
    assert model.encoder.columns == peer.encoder.columns
    np.testing.assert_allclose(model.predict(frame), columns["y"], atol=1e-4)
    with pytest.raises(ds.DownslopeError, match="a number in training, but holds text"):
        model.predict(frame.assign(size="large"))
