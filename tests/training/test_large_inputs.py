"""A tiny `memory` cuts a small file into many batches, and sends them all to disk."""

import errno
import gzip
import io
import sys
import tempfile

import numpy as np
import polars as pl
import pytest

import downslope as ds
from downslope.data import spill_files, summaries
from downslope.data.blocks import Block
from downslope.runtime import progress
from downslope.training import applying, encoding
from downslope.training.roles import Roles
from downslope.training.tables import load_dataset

TINY = "1MB"


def loaded(data, memory=TINY, **roles):
    return load_dataset(data, Roles(**{"target": "y"} | roles), "auto", ds.ReadOptions(), 2, memory)


def assert_same_rows(found, expected):
    assert found.encoder.readings() == expected.encoder.readings()
    assert found.target.description() == expected.target.description()
    ours, theirs = (Block.stacked(list(dataset.source)) for dataset in (found, expected))
    for one, other in zip((*ours.rows, *ours[1:]), (*theirs.rows, *theirs[1:]), strict=True):
        np.testing.assert_array_equal(one, other)
    numbers = np.concatenate([block.row_numbers for block in found.source])
    np.testing.assert_array_equal(numbers, np.arange(found.rows))


@pytest.mark.parametrize("form", ["csv", "gz", "parquet", "folder", "pattern", "pipe", "lazy", "frame"])
def test_every_form_gives_the_rows_that_memory_does(form, mixed_csv, tmp_path, monkeypatch):
    frame, data = pl.read_csv(mixed_csv), tmp_path / "data"
    if form == "gz":
        data.write_bytes(gzip.compress(mixed_csv.read_bytes(), 1))
    elif form == "parquet":
        frame.write_parquet(data)
    elif form in ("folder", "pattern"):
        for number, part in enumerate(frame.iter_slices(2500)):
            part.write_csv(tmp_path / f"part-{number}.csv")
        data = tmp_path if form == "folder" else tmp_path / "part-*.csv"
    else:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(mixed_csv.read_bytes())))
        data = {"csv": mixed_csv, "pipe": "-", "lazy": frame.lazy(), "frame": frame}[form]
    on_disk, in_memory = loaded(data), loaded(mixed_csv, None)
    assert in_memory.source.in_memory
    assert on_disk.source.store.spilled > 10**6
    assert_same_rows(on_disk, in_memory)


@pytest.mark.parametrize("lazy", [False, True])
def test_the_last_row_can_change_types_levels_and_classes(lazy, tmp_path):
    rows = 30_000
    frame = pl.DataFrame(
        {
            "whole": [str(row % 7) for row in range(rows)] + ["2.5"],
            "code": [str(row % 5) if row < rows // 2 else f"k{row % 5}" for row in range(rows + 1)],
            "late": [None] * rows + ["3"],
            "city": ["Oslo", "Rome"] * (rows // 2) + ["Bern"],
            "y": ["a", "b", None] * (rows // 3) + ["c"],
        }
    )
    frame.write_csv(path := tmp_path / "late.csv")
    dataset = loaded(frame.lazy() if lazy else path)
    assert dataset.target.classes.tolist() == ["a", "b", "c"]
    assert dataset.source[len(dataset.source) - 1].rows.numbers[-1].tolist() == [2.5, 3]
    assert [len(column.levels) for column in dataset.encoder.columns] == [0, 10, 0, 3]
    assert any("Skipped 10,000 rows" in note for note in dataset.notes)


def test_labels_with_codes_of_their_own_and_labels_that_turn_up_late(tmp_path):
    cities = [None, "Oslo", "Rome"] * 8000 + ["Bern", "oslo", None, "Rome"] * 3000
    frame = pl.DataFrame({"city": cities, "y": np.arange(len(cities)) / 7})
    frame.write_csv(path := tmp_path / "cities.csv")
    merged = frame.with_columns(pl.col("city").replace("oslo", "Oslo"))
    coded = merged.cast({"city": pl.Categorical(pl.Categories("cities"))})
    for data in path, coded:
        assert_same_rows(loaded(data), loaded(merged, None))


def test_a_bad_cell_is_named_by_its_row_in_the_whole_input(mixed_table):
    frame = mixed_table(20_000).with_columns(w=pl.lit(1.0))
    frame[3, "y"], frame[19_000, "w"] = None, -1
    with pytest.raises(ds.DownslopeError, match="row 19,001 has -1"):
        loaded(frame, weight="w")


def test_ids_text_and_many_levels_are_told_apart_from_samples(rng, monkeypatch):
    rows = 24_000
    frame = pl.DataFrame(
        {
            "token": [f"t{row}" for row in range(rows)],
            "review": [f"word{row % 90} and number {row}" for row in range(rows)],
            "user": [f"u{row % 6000}" for row in range(rows)],
            "y": rng.random(rows),
        }
    )
    whole = loaded(frame, None)
    monkeypatch.setattr(summaries, "LABEL_BYTES", 0)
    sampled = loaded(frame)
    assert [column.kind for column in sampled.encoder.columns] == ["unused", "text", "category"]
    assert_same_rows(sampled, whole)
    monkeypatch.setattr(encoding, "SMALL_MODEL", 0)
    with pytest.raises(ds.DownslopeError, match=r'"user" has about [56],\d+ levels.*--memory'):
        loaded(frame)


def test_libsvm_from_disk_takes_its_width_from_all_rows(rng, tmp_path):
    values = rng.standard_normal((8000, 2)).round(3)
    lines = [f"{1 if a > b else -1} 1:{a} {2 + row % 50}:{b}" for row, (a, b) in enumerate(values)]
    (path := tmp_path / "rows.svm").write_text("\n".join([*lines, "1 900:1"]))
    on_disk = loaded(path, target=None)
    assert on_disk.encoder.width == 901
    assert on_disk.target.classes.tolist() == [-1, 1]
    assert_same_rows(on_disk, loaded(path, None, target=None))


def test_disk_gives_the_linear_model_of_memory(mixed_csv, mixed_linear):
    on_disk = ds.train(mixed_csv, "y", model="linear", memory=TINY)
    assert on_disk.converged_
    assert on_disk.record["scores"] == pytest.approx(mixed_linear.record["scores"], rel=1e-4)
    assert on_disk.fit.facts["objective"] == pytest.approx(mixed_linear.fit.facts["objective"], rel=1e-6)
    assert any("more than its limit" in note for note in on_disk.record["notes"])


@pytest.mark.parametrize(("optimizer", "tolerance"), [("auto", 1e-6), ("stochastic", 5e-3)])
def test_a_file_sorted_by_label_trains_as_well(optimizer, tolerance, mixed_csv, mixed_linear, tmp_path):
    pl.read_csv(mixed_csv).sort("y", "city").write_csv(path := tmp_path / "sorted.csv")
    model = ds.train(path, "y", model="linear", memory=TINY, optimizer=optimizer)
    assert model.fit.facts["objective"] == pytest.approx(mixed_linear.fit.facts["objective"], rel=tolerance)


def test_disk_gives_the_trees_of_memory(mixed_boosted, mixed_table):
    path, in_memory = mixed_boosted
    on_disk, test = ds.train(path, "y", model="boosted", n_estimators=6, memory="20MB"), mixed_table(5000, 1)
    assert on_disk.evaluate(test) == pytest.approx(in_memory.evaluate(test), rel=1e-6)


def test_predictions_and_scores_do_not_depend_on_batches(mixed_csv, mixed_linear):
    frame, model = pl.read_csv(mixed_csv), mixed_linear
    tables, *_ = applying.predict_files(model, mixed_csv, None, list, memory=TINY)
    assert len(tables) > 5
    expected = model.predict_proba(frame)
    np.testing.assert_allclose(pl.concat(tables)["probability_yes"], expected[:, 1], rtol=1e-12)
    np.testing.assert_allclose(model.predict_proba(frame.lazy()), expected, rtol=1e-12)
    np.testing.assert_allclose(model.explain(mixed_csv), model.explain(frame), rtol=1e-12)
    for data in mixed_csv, frame.lazy():
        assert applying.evaluate(model, data, memory=TINY)[0] == pytest.approx(model.evaluate(frame))


def test_reading_reports_rows_and_their_likely_total(mixed_csv):
    updates = []
    with progress.listening(updates.append):
        loaded(mixed_csv)
    counted = [update for update in updates if update.unit == "rows"]
    assert counted[-1].done == 30_000
    assert counted[len(counted) // 2].total == pytest.approx(30_000, rel=0.4)


def test_a_full_disk_names_the_folder(mixed_csv, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(spill_files._File, "append", full)
    with pytest.raises(ds.DownslopeError, match=f"{tmp_path}: No space left.*TMPDIR"):
        loaded(mixed_csv)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fault", ["changed", "vanished"])
def test_a_file_that_changes_midway_is_named(fault, mixed_csv, tmp_path):
    (path := tmp_path / "moving.csv").write_bytes(mixed_csv.read_bytes())

    def meddle(update):
        if update.done and fault == "vanished":
            path.unlink(missing_ok=True)
        elif update.done:
            with path.open("a") as file:
                file.write("1,1,1,city 1,2020-01-01,no\n")

    with progress.listening(meddle), pytest.raises(ds.DownslopeError, match=f"moving.csv {fault}"):
        loaded(path)
