import json
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import safetensors
from safetensors.numpy import save_file

import downslope as ds
from downslope.training.model_file import COLUMNS, checksum

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DownslopeWarning")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, shop = rng.standard_normal(300), rng.choice(list("abcd"), 300)
    return pl.DataFrame({"x": np.where(x > 1.5, np.nan, x), "shop": shop, "y": x + (shop == "a") > 0})


@pytest.fixture(params=["linear", "boosted"])
def saved(request, table, tmp_path):
    settings = {"n_estimators": 5} if request.param == "boosted" else {}
    model = ds.train(table, "y", model=request.param, **settings)
    model.save(tmp_path / "m.slope")
    np.testing.assert_array_equal(
        ds.load(tmp_path / "m.slope").predict_proba(table), model.predict_proba(table)
    )
    return tmp_path / "m.slope"


def parts(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["downslope"]), {
            name: file.get_tensor(name) for name in file.offset_keys()
        }


def forge(path, header, arrays):
    text = json.dumps(header)
    save_file(arrays, path, {"downslope": text, "sha256": checksum(text, arrays)})
    return path


def test_a_cut_or_altered_file_is_refused(saved, rng):
    whole = saved.read_bytes()
    for place in [0, 7, 8, len(whole) - 1, *rng.integers(len(whole), size=60)]:
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]):
            saved.write_bytes(damaged)
            with pytest.raises(ds.DownslopeError):
                ds.load(saved)


def test_a_newer_format_is_refused_by_name(saved):
    header, arrays = parts(saved)
    with pytest.raises(ds.DownslopeError, match="format version 99"):
        ds.load(forge(saved, header | {"format_version": 99}, arrays))


def test_forged_shapes_and_indices_are_refused(saved):
    header, arrays = parts(saved)
    for name, array in arrays.items():
        forgeries = [array[:-1], array.astype(np.int8)] if array.size else []
        if array.size and array.dtype.kind in "iu" and array.itemsize > 1:
            forgeries.append(np.full_like(array, np.iinfo(array.dtype).max))
        for forged in forgeries if name != COLUMNS else ():
            with pytest.raises(ds.DownslopeError, match="not a valid model"):
                ds.load(forge(saved, header, arrays | {name: forged}))


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


def replaced(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy


def test_a_forged_description_is_refused_or_still_predicts(saved, table):
    header, arrays = parts(saved)
    needed = {name: header[name] for name in ("kind", "target", "loss")}
    described, refusals = {"header": needed, "columns": json.loads(arrays[COLUMNS].tobytes())}, 0
    for path in [path for path in places(described) if len(path) > 1]:
        for new in (None, -1, 2, 2**40, "text", [], ["a", "a"]):
            forged = replaced(described, path, new)
            columns = np.frombuffer(json.dumps(forged["columns"]).encode(), np.uint8)
            try:
                predictions = ds.load(
                    forge(saved, header | forged["header"], arrays | {COLUMNS: columns})
                ).predict(table)
            except ds.DownslopeError:
                refusals += 1
            else:
                assert len(predictions) == 300, (path, new)
    assert refusals > 100


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_kill_during_save_leaves_the_old_file_whole(table, tmp_path):
    path = ds.train(table, "y", model="linear").save(tmp_path / "m.slope")
    whole = path.read_bytes()
    script = """
import os, pathlib, signal, sys, downslope
def dies_half_way(path, data):
    with path.open("wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
    os.kill(os.getpid(), signal.SIGKILL)
model = downslope.load(sys.argv[1])
pathlib.Path.write_bytes = dies_half_way
model.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == -signal.SIGKILL
    assert path.read_bytes() == whole
