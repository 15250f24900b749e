import numpy as np
import polars as pl
import pytest

import downslope as ds
from downslope.training import choosing


def frame_of(rng, shape):
    x = rng.normal(size=(600, 3))
    return pl.DataFrame(x, schema=list("abc")).with_columns(y=shape(x).sum(axis=1) + rng.normal(size=600) / 2)


@pytest.mark.parametrize(("shape", "winner"), [(np.positive, "linear"), (np.abs, "boosted")])
def test_auto_scores_both_kinds_and_keeps_the_better(rng, shape, winner, tmp_path):
    frame = frame_of(rng, shape)
    model = ds.train(frame, "y")
    candidates = model.record["candidates"]
    assert model.kind == winner == min(candidates, key=lambda kind: candidates[kind]["rmse"])
    assert len(candidates) == 2
    model.save(tmp_path / "y.slope")
    np.testing.assert_array_equal(ds.load(tmp_path / "y.slope").predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ({"alpha": 1}, ["linear"]),
        ({"loss": "hinge"}, ["linear"]),
        ({"max_depth": 2, "learning_rate": 0.2}, ["boosted"]),
        ({"loss": "poisson"}, ["linear", "boosted"]),
    ],
)
def test_a_setting_of_one_kind_selects_it(settings, kinds):
    assert [recipe.kind for recipe in choosing.recipes_for("auto", settings)] == kinds


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"alpha": 1, "max_depth": 2}, "No one kind"), ({"max_dept": 2}, 'Did you mean "max_depth"')],
)
def test_settings_that_fit_no_kind_are_refused(settings, message):
    with pytest.raises(ds.DownslopeError, match=message):
        choosing.recipes_for("auto", settings)


def test_trees_are_left_out_with_a_reason(rng, monkeypatch, tmp_path):
    path = tmp_path / "wide.svm"
    path.write_text("".join(f"{k % 2} {k % 2 + 1}:1 {3000 + k}:1\n" for k in range(60)))
    wide = ds.train(path)
    monkeypatch.setattr(choosing, "MOST_TREE_CELLS", 1000)
    large = ds.train(frame_of(rng, np.abs), "y")
    for model, reason in ((wide, "sparse and wide"), (large, "few minutes")):
        assert model.kind == "linear"
        assert any(reason in note for note in model.record["notes"])
