"""What the suites share: a timer, Markdown rows and the real tables."""

import importlib.util
import math
import statistics
import time
import tomllib
from pathlib import Path

DATA = Path(__file__).parents[2] / "shared" / "data"


def timed(call, repeats=5, budget=2.0):
    """The best time of up to `repeats` calls, stopping once `budget` seconds are spent, and the result."""
    best, spent = math.inf, 0.0
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        best, spent = min(best, seconds), spent + seconds
        if spent > budget:
            break
    return best, result


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print(
        "|",
        " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def verdict(name, ratios, at_least):
    mean = statistics.geometric_mean(ratios)
    print(f"\n{name}: {mean:.3f} in geometric mean, least {min(ratios):.3f} (target {at_least})")


def real_tasks():
    """The task list, and the module that loads, splits and scores a task."""
    spec = importlib.util.spec_from_file_location("tables", DATA / "tables.py")
    tables = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tables)
    return tomllib.loads((DATA / "tasks.toml").read_text()), tables
