"""The cache leans on Numba's private API, so it is tested in fresh processes, on a copy of the package."""

import os
import shutil
import subprocess
import sys

import pytest

from downslope.runtime.cache import PACKAGE

PROBE = """
from downslope.callee import amount
from downslope.runtime.compiling import kernel

@kernel
def add(x):
    return x + amount()
"""
CALLEE = "from downslope.runtime.compiling import jitable\n\n@jitable\ndef amount():\n    return {}\n"
SCRIPT = "from downslope.probe import add; print(add(1), add(0.5), sum(add.stats.cache_hits.values()))"


@pytest.fixture
def package(tmp_path):
    shutil.copytree(PACKAGE / "runtime", tmp_path / "downslope" / "runtime")
    for name, text in {"__init__": "", "probe": PROBE, "callee": CALLEE.format(1)}.items():
        (tmp_path / "downslope" / f"{name}.py").write_text(text)
    return tmp_path


def start(package, cache="cache"):
    environment = os.environ | {"DOWNSLOPE_CACHE": str(package / cache), "PYTHONPATH": str(package)}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    return process.communicate()[0].split()


def test_racing_processes_fill_it_and_a_changed_callee_is_compiled_again(package):
    for process in [start(package) for _ in range(3)]:
        assert output(process)[:2] == ["2", "1.5"]
    assert output(start(package)) == ["2", "1.5", "2"]
    (package / "downslope" / "callee.py").write_text(CALLEE.format(10))
    assert output(start(package)) == ["11", "10.5", "0"]
    for file in (package / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert output(start(package)) == ["11", "10.5", "0"]


def test_no_writable_folder_is_needed(package):
    assert output(start(package, cache="downslope/probe.py/cache")) == ["2", "1.5", "0"]
