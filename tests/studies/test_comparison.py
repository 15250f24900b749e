import json

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

import downslope as ds
from downslope.cli.app import main


@pytest.fixture
def line(rng):
    x = rng.uniform(0, 10, 400)
    return pl.DataFrame({"x": x, "y": 3 * x + 5 + rng.normal(size=400)})


def test_the_published_boston_table(shared_data):
    frame = pl.read_csv(shared_data / "tables" / "boston.csv", infer_schema_length=None).cast(pl.Float64)
    frame = frame.with_columns(pl.all().fill_null(pl.all().median()))
    training, test = (
        frame[rows] for rows in train_test_split(np.arange(506), test_size=0.3, random_state=42)
    )
    steps = {"learning_rate": 0.01, "max_iter": 1000, "early_stopping": True}
    runs = ["constant", "adaptive", "exact"]
    comparison = ds.compare(training, "medv", runs=runs, test=test, ordered=True, alpha=0, **steps)
    table = comparison.table()
    assert table["run"].to_list() == runs
    assert table.row(2)[1:5] == pytest.approx((0.743, 0.710, 0.688, 0.092), abs=6e-4)
    assert table["test"].min() > 0.62


def test_scores_are_those_of_the_rows_given(line):
    run = ds.compare(line[:300], "y", runs=["exact"], test=line[300:], alpha=0, folds=0)["exact"]
    X, y = line.select("x").to_numpy(), line["y"].to_numpy()
    peer = LinearRegression().fit(X[:300], y[:300])
    assert run.train["r2"] == pytest.approx(peer.score(X[:300], y[:300]))
    assert run.test["r2"] == pytest.approx(peer.score(X[300:], y[300:]))


def test_a_diverged_run_is_a_marked_row_and_shared_steps_leave_exact_alone(line):
    comparison = ds.compare(line, "y", runs=["batch", "exact"], learning_rate=50.0)
    assert comparison.table()["status"].to_list() == ["diverged", "converged"]
    assert comparison.best.name == "exact"
    assert "learning_rate" in comparison.notes[0]
    assert "diverged" in repr(comparison)


def test_every_usual_run_fits_a_line(line):
    comparison = ds.compare(line, "y", folds=2, n_estimators=60)
    assert {"exact", "adam", "adaptive", "boosted"} <= {run.name for run in comparison.runs}
    assert comparison.table()["cv_mean"].min() > 0.97


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": ["adamm"]}, 'Did you mean "adam"'),
        ({"runs": []}, "no runs"),
        ({"alhpa": 1}, 'Did you mean "alpha"'),
        ({"runs": {"a": {"optimizer": "auto", "learning_rate": 0.1}}}, "takes no step size"),
        ({"metric": "auc"}, "metric cannot be"),
        ({"runs": ["exact"], "test": pl.DataFrame({"y": [1.0]})}, 'no column "x"'),
    ],
)
def test_bad_requests_name_the_cause(line, options, message):
    with pytest.raises(ds.DownslopeError, match=message):
        ds.compare(line, "y", **options)


def test_the_command(line, tmp_path, capsys):
    line.write_csv(path := tmp_path / "line.csv")
    arguments = [
        "compare",
        str(path),
        "--target",
        "y",
        "--run",
        "exact,batch learning_rate=50",
        "--folds",
        "3",
    ]
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--json", "-o", str(tmp_path / "best.slope")])
    exact, wild = json.loads(capsys.readouterr().out)["runs"]
    assert (len(exact["cross_validation"]["folds"]), wild["status"]) == (3, "diverged")
    assert ds.load(tmp_path / "best.slope").predict({"x": 5}) == pytest.approx(20, abs=0.3)
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    assert f"{exact['cross_validation']['mean']['r2']:.3f} ± " in capsys.readouterr().out


def test_runs_can_be_listed_and_a_setting_that_none_takes_is_noted(line):
    comparison = ds.compare(
        line, "y", runs={"a": "exact", "b": "adam"}, model="boosted", max_depth=2, folds=0
    )
    assert [run.recipe.settings.optimizer for run in comparison] == ["auto", "adam"]
    assert comparison.notes == ['No run takes the setting "max_depth", so it had no effect.']
    with pytest.raises(ds.DownslopeError, match='Did you mean "rmse"'):
        comparison.table("mse")


def test_the_command_tells_one_run_from_the_next(line, tmp_path, capsys):
    line.with_columns(y=pl.col("y").gt(20).cast(int)).write_csv(path := tmp_path / "line.csv")
    start, weighted = ["compare", str(path), "--target", "y", "--folds", "0"], 'class_weight={"0":1,"1":2}'
    with pytest.raises(SystemExit, match="0"):
        main([*start, "--json", "--run", f"exact,{weighted}"])
    assert [run["name"] for run in json.loads(capsys.readouterr().out)["runs"]] == ["exact", weighted]
    with pytest.raises(SystemExit, match="1"):
        main([*start, "--run", "adam momentum"])
    assert "commas" in capsys.readouterr().err
