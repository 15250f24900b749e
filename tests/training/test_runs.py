"""Ctrl-C, checkpoints and updates of a saved model."""

import contextlib
import json

import numpy as np
import polars as pl
import pytest

import downslope as ds
from downslope.cli.app import main
from downslope.runtime import progress
from downslope.training import runs
from downslope.trees import boosting

LINEAR, TREES = "Fitting a linear model", "Growing trees"


class Killed(BaseException):
    """Nothing in the package catches it, so only what was saved before survives."""


@contextlib.contextmanager
def stopping(stage, after, error=KeyboardInterrupt):
    seen = []

    def listen(update):
        seen.append(update.stage)
        if update.stage == stage and seen.count(stage) == after:
            raise error

    with progress.listening(listen):
        yield seen


def interrupted(stage, after, *arguments, **options):
    with stopping(stage, after), pytest.raises(ds.Interrupted) as caught:
        ds.train(*arguments, **options)
    return caught.value.model


@pytest.fixture
def eager_checkpoints(monkeypatch):
    monkeypatch.setattr(runs, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(boosting, "CHECKPOINT_SECONDS", 0)


def test_an_unfinished_model_never_replaces_a_finished_one(mixed_csv, mixed_linear, tmp_path):
    model = interrupted(LINEAR, 2, mixed_csv, "y", model="linear")
    assert not model.converged_
    assert model.evaluate(mixed_csv)["log_loss"] < 0.9 * mixed_linear.record["baseline"]["log_loss"]
    path = tmp_path / "y.slope"
    assert model.save(path) == model.save(path) == mixed_linear.save(path) == path
    with pytest.warns(ds.DownslopeWarning, match="was kept"):
        beside = model.save(path)
    assert beside.name == "y.unfinished.slope"
    assert ds.load(path).converged_
    assert "unfinished" in ds.load(beside).fit.warnings[-1]


def test_a_finished_trial_beats_a_first_tree(mixed_boosted):
    assert interrupted("Trying trees", 1, mixed_boosted[0], "y").kind == "linear"


def test_the_command_saves_what_it_has_and_resumes(mixed_csv, mixed_linear, tmp_path, capsys):
    output = mixed_linear.save(tmp_path / "y.slope")
    before = output.read_bytes()
    command = ["train", str(mixed_csv), "--target", "y", "--model", "linear", "-o", str(output), "--json"]
    with stopping(LINEAR, 2), pytest.raises(SystemExit, match="130"):
        main(command)
    assert json.loads(capsys.readouterr().out)["model"].endswith("y.unfinished.slope")
    assert output.read_bytes() == before
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(tmp_path / "y.unfinished.slope")])
    assert "unfinished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--resume", "--memory", "1MB"])
    resumed = json.loads(capsys.readouterr().out)
    assert any("went on from step 2" in note for note in resumed["notes"])
    assert resumed["objective"] == pytest.approx(mixed_linear.fit.facts["objective"], rel=1e-6)
    assert not (tmp_path / "y.slope.checkpoint").exists()


@pytest.mark.usefixtures("eager_checkpoints")
def test_trees_resume_after_a_kill(mixed_boosted, mixed_table, tmp_path):
    path, test = mixed_boosted[0], mixed_table(20_000, 1)
    options = {"model": "boosted", "n_estimators": 24, "checkpoint": tmp_path / "kept"}
    with stopping(TREES, None) as stages:
        whole = ds.train(path, "y", **options)
    with stopping(TREES, stages.count(TREES) - 1, Killed), pytest.raises(Killed):
        ds.train(path, "y", **options)
    with stopping(TREES, None) as again:
        resumed = ds.train(path, "y", resume=True, **options)
    assert 0 < again.count(TREES) < stages.count(TREES) / 2
    assert resumed.fit.predictor.rounds == 24
    assert resumed.record["scores"] == whole.record["scores"]
    assert resumed.evaluate(test)["log_loss"] == pytest.approx(whole.evaluate(test)["log_loss"], rel=5e-3)


@pytest.mark.usefixtures("eager_checkpoints")
def test_a_checkpoint_is_tied_to_its_rows_and_settings(mixed_table, tmp_path):
    frame, options = mixed_table(3000).drop("amount"), {"model": "linear", "checkpoint": tmp_path / "kept"}
    assert "no checkpoint" in ds.train(frame, "y", resume=True, **options).record["notes"][-1]
    with stopping(LINEAR, 3, Killed), pytest.raises(Killed):
        ds.train(frame, "y", **options)
    assert "went on from step 2" in ds.train(frame, "y", resume=True, **options).record["notes"][-1]
    with pytest.raises(ds.DownslopeError, match='another setting of "alpha"'):
        ds.train(frame, "y", resume=True, alpha=1, **options)
    frame[1500, "c"] += 0.5
    with pytest.raises(ds.DownslopeError, match="other data"):
        ds.train(frame, "y", resume=True, **options)


@pytest.mark.parametrize("kind", ["linear", "boosted"])
def test_an_update_learns_new_levels_and_keeps_what_it_knew(kind, mixed_table, tmp_path):
    def moved(frame):
        return frame.with_columns(city=pl.lit("a new city"), amount=pl.col("amount") + 5)

    old, new, test = (mixed_table(6000, seed).drop("y") for seed in range(3))
    settings = {"n_estimators": 30} if kind == "boosted" else {}
    earlier = ds.train(old, "amount", model=kind, **settings)
    pl.concat([new[:1500], moved(new[1500:3000])]).sample(fraction=1, shuffle=True, seed=0).write_csv(
        path := tmp_path / "new.csv"
    )
    model = ds.train(path, init=earlier.save(tmp_path / "earlier.slope"), memory="1MB")
    model = ds.load(model.save(tmp_path / "updated.slope"))
    assert model.evaluate(test)["rmse"] < 1.05 * earlier.evaluate(test)["rmse"]
    assert model.evaluate(moved(test))["rmse"] < 0.5 * earlier.evaluate(moved(test))["rmse"]
    if kind == "boosted":
        assert model.fit.predictor.rounds == 60
        stages = list(model.fit.predictor.staged_scores(model.encoder.encode(test)))
        np.testing.assert_allclose(stages[29], earlier.scores(test), atol=1e-9)


def test_a_linear_update_takes_a_new_class(mixed_linear, mixed_table):
    new = mixed_table(4000, 1).with_columns(y=pl.when(pl.col("c") > 1).then(pl.lit("maybe")).otherwise("y"))
    model = ds.train(new, init=mixed_linear)
    assert model.classes_.tolist() == ["maybe", "no", "yes"]
    chances = model.predict_proba(new)[:, 0]
    assert chances[new["y"] == "maybe"].mean() > 2 * chances[new["y"] != "maybe"].mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "boosted"}, "cannot become"),
        ({"target": "city"}, 'has the target "y"'),
        ({"loss": "hinge"}, "cannot go on"),
        ({"folds": 3}, "--folds"),
        ({"group": "city"}, "not by group"),
    ],
)
def test_an_update_refuses_what_would_be_another_model(options, message, mixed_csv, mixed_linear):
    with pytest.raises(ds.DownslopeError, match=message):
        ds.train(mixed_csv, init=mixed_linear, **options)
