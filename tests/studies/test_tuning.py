import itertools
import json

import numpy as np
import polars as pl
import pytest

import downslope as ds
from downslope.cli.app import main
from downslope.data.splits import in_turn
from downslope.studies import halving, timing, tuning
from downslope.training import requests
from downslope.training.holdout import Holdout

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DownslopeWarning")
EXACT = {"model": "linear", "loss": "squared_error", "optimizer": "auto"}
AMPLE = 10_000  # seconds, so that the count of trials ends each search


@pytest.fixture
def sparse_truth(rng):
    """Two of sixty columns matter, which lasso finds and the default ridge cannot."""
    X = rng.normal(size=(150, 60))
    return pl.DataFrame(X).with_columns(y=3 * X[:, 0] - 2 * X[:, 1] + rng.normal(size=150))


def trials_of(model):
    return [(trial["settings"], trial["score"]) for trial in model.record["tuning"]["trials"]]


def test_tuning_beats_the_defaults_and_cuts_poor_trials(sparse_truth):
    tuned = ds.tune(sparse_truth, "y", budget=AMPLE, trials=40, **EXACT)
    assert (
        tuned.record["scores"]["rmse"] < 0.9 * ds.train(sparse_truth, "y", **EXACT).record["scores"]["rmse"]
    )
    assert tuned.parameters["l1_ratio"] == tuned.record["tuning"]["settings"]["l1_ratio"] > 0
    statuses = [trial["status"] for trial in tuned.record["tuning"]["trials"]]
    assert statuses.count("cut early") > statuses.count("finalist") > 0
    assert tuned.record["rows_learned"] == 150


def test_the_defaults_stay_unless_a_trial_beats_them_clearly(sparse_truth):
    request = requests.Request.of(sparse_truth, "y", EXACT)
    dataset, dealer = request.load()
    search = halving.Search(dataset, Holdout.of(dataset, 0, dealer), [], "rmse", seed=0)

    def trial(settings, *by_fold):
        return halving.Trial(None, settings, [by_fold[0], np.mean(by_fold)][: len(by_fold)], list(by_fold))

    default, lucky, steady = trial({}, 2, 3, 4), trial({"a": 1}, 3, 1.7, 4), trial({"a": 2}, 1.9, 2.9, 3.9)
    for rival, winner in (lucky, default), (steady, steady):
        search.trials = [default, rival]
        assert search.best is winner
    search.trials = [slow := trial({}, 2), lucky]  # climbing higher for being quick is not winning
    assert search.best is slow
    search.trials = [default, slower := trial({}, 1), steady]  # nor is it among the defaults
    assert search.best is slower


def test_the_search_never_sees_the_rows_that_score_it(sparse_truth):
    spoiled = sparse_truth.with_columns(y=pl.col("y") + 0.5 * (in_turn(0, 150, 5, seed=0) == 0))
    first, second = (
        ds.tune(frame, "y", budget=AMPLE, trials=8, **EXACT) for frame in (sparse_truth, spoiled)
    )
    assert trials_of(first) == trials_of(second)
    assert first.record["scores"]["rmse"] != second.record["scores"]["rmse"]


def test_given_settings_are_kept_and_the_data_is_read_once(sparse_truth, monkeypatch):
    loads, load = [], requests.Request.load
    monkeypatch.setattr(requests.Request, "load", lambda self: loads.append(self) or load(self))
    given = {"optimizer": "minibatch", "alpha": 0.1, "l1_ratio": 0, "loss": "squared_error"}
    model = ds.tune(sparse_truth, "y", budget=AMPLE, trials=12, **given)
    searched = {name for settings, _ in trials_of(model) for name in settings}
    assert searched == {"learning_rate", "batch_size", "max_iter", "schedule"}
    assert given.items() <= model.parameters.items()
    assert len(loads) == 1


def test_trees_are_tuned_by_any_metric(rng):
    X = rng.normal(size=(600, 2))
    frame = pl.DataFrame(X).with_columns(y=X[:, 0] * X[:, 1] > 0)
    model = ds.tune(frame, "y", budget=AMPLE, trials=6, metric="accuracy", n_estimators=30)
    trials = model.record["tuning"]["trials"]
    (best,) = [trial["score"] for trial in trials if trial["status"] == "best"]
    assert 1 >= best >= trials[0]["score"] > 0.8
    assert model.record["scores"]["accuracy"] > 0.85


@pytest.mark.parametrize("budget", [300, 1500])
def test_the_budget_holds_on_a_clock_that_ticks_with_every_look(sparse_truth, monkeypatch, budget):
    ticks = itertools.count()
    for module in halving, timing, tuning:
        monkeypatch.setattr(module, "perf_counter", lambda: next(ticks))
    model = ds.tune(sparse_truth, "y", budget=budget, **EXACT)
    assert 0.6 * budget < model.record["seconds"] <= budget


def test_a_hopeless_budget_gives_the_default_model_and_says_so(sparse_truth):
    model = ds.tune(sparse_truth, "y", budget=1e-6)
    assert model.record["tuning"]["settings"] == {}
    assert any("budget" in note for note in model.record["notes"])
    np.testing.assert_array_less(0.5, model.record["scores"]["r2"])


def test_the_command(sparse_truth, tmp_path, capsys):
    sparse_truth.write_csv(path := tmp_path / "wide.csv")
    settings = [
        "--set",
        "optimizer=auto",
        "--set",
        "loss=squared_error",
        "--trials",
        "5",
        "--budget",
        str(AMPLE),
    ]
    arguments = ["tune", str(path), "--target", "y", "-o", str(tmp_path / "y.slope"), *settings]
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["tuning"] == ds.load(tmp_path / "y.slope").record["tuning"]
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    assert "The best of 5 trials" in capsys.readouterr().out


def test_no_model_is_tried_twice_under_two_spellings(sparse_truth):
    tuned = ds.tune(sparse_truth, "y", budget=AMPLE, trials=30, **EXACT, alpha=0.1)
    assert sorted(settings.get("l1_ratio", 0) for settings, _ in trials_of(tuned)) == [0, 0.5, 1]
