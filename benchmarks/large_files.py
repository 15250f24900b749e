"""Files larger than memory: whole processes, beside one pass of Vowpal Wabbit.

Cases: `wabbit`, `budget`, `defaults`, `boosting`, `order`.
Files are generated in TMPDIR, which needs 20 GB for `budget` and `defaults`.
`DOWNSLOPE_BENCH_FILES` names a folder to keep them in between runs.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import downslope as ds
from benchmarks.harness import header, row

LEVELS = (12, 200, 1000, 3000)
CHUNK_ROWS = 250_000


def table(rows, seed):
    """15 badly scaled numbers, 4 text columns with skewed levels, and a label of -1 or 1."""
    law, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    normal = rng.standard_normal((15, rows))
    scores = law.normal(0, 0.4, 15) @ normal + 0.5 * normal[0] * normal[1]
    scales = 10.0 ** (np.arange(15) % 6 - 1)
    columns = {f"x{j}": np.round((normal[j] + j % 4) * scales[j], 5 - j % 6) for j in range(15)}
    for j, count in enumerate(LEVELS):
        codes = (count * rng.random(rows) ** 2).astype(np.uint32)
        scores += law.normal(0, 0.5, count)[codes]
        columns[f"c{j}"] = pl.Series([f"{'abcd'[j]}_{level}" for level in range(count)]).gather(codes)
    return pl.DataFrame({"_label": np.where(scores > rng.logistic(size=rows), 1, -1), **columns})


@contextlib.contextmanager
def generated(rows):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(os.environ.get("DOWNSLOPE_BENCH_FILES", scratch)) / f"rows-{rows}.csv"
        if not path.exists():
            with path.open("wb") as file:
                for start in range(0, rows, CHUNK_ROWS):
                    table(min(CHUNK_ROWS, rows - start), start).write_csv(file, include_header=not start)
        yield path


def measured(*command):
    """The seconds and peak resident megabytes of a whole Python process, and what it printed."""
    launcher = (  # a child's peak starts from its parent's, so a small process starts it
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    arguments = [sys.executable, "-S", "-c", launcher, sys.executable, *map(str, command)]
    *printed, peak = subprocess.run(
        arguments, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()
    return time.perf_counter() - start, round(int(peak) * 1024 / 1e6), "".join(printed)


def trained(path, *flags):
    with tempfile.TemporaryDirectory() as folder:
        command = "-m", "downslope", "train", path, "--target", "_label", "--json", "-o", f"{folder}/m.slope"
        seconds, peak, printed = measured(*command, *flags)
    return seconds, peak, json.loads(printed)


def boosted(rounds):
    return "--model", "boosted", "--set", f"n_estimators={rounds}"


def wabbit():
    with generated(4_000_000) as path:
        print(f"4,000,000 rows, {path.stat().st_size / 1e6:.0f} MB. Five runs each, in turns.\n")
        peer = "-m", "vowpalwabbit", "--csv", "-d", path, "--loss_function", "logistic", "--quiet"
        runs = [(trained(path, "--model", "linear"), measured(*peer)) for _ in range(5)]
    header("program", "median seconds", "each run", "peak MB")
    medians = []
    for name, side in zip(("downslope", "Vowpal Wabbit"), zip(*runs, strict=True), strict=True):
        times = sorted(run[0] for run in side)
        medians.append(statistics.median(times))
        row(name, medians[-1], " ".join(f"{seconds:.2f}" for seconds in times), max(run[1] for run in side))
    model = runs[0][0][2]
    print(f"\nConverged: {model['converged']}. Held-out log loss: {model['scores']['log_loss']:.4f}.")
    print(f"Ratio: {medians[1] / medians[0]:.2f} (target 2)")


def budget():
    header("rows", "model", "seconds", "peak MB (limit 1000)", "log loss")
    for rows in (4_000_000, 40_000_000):
        with generated(rows) as path:
            for name, flags in ("linear", ("--model", "linear")), ("5 rounds", boosted(5)):
                seconds, peak, model = trained(path, "--memory", "1GB", *flags)
                row(f"{rows:,}", name, seconds, peak, model["scores"]["log_loss"])


def defaults():
    """Default trees are deeper and hold rows out."""
    header("40,000,000 rows, default trees", "rounds", "peak MB (limit 1000)", "log loss")
    with generated(40_000_000) as path:
        _, peak, model = trained(path, "--memory", "1GB", "--model", "boosted", "--set", "max_seconds=150")
    row("stopped after 150 s", model["n_estimators"], peak, model["scores"]["log_loss"])


def boosting():
    header("4,000,000 rows, 50 rounds", "seconds", "peak MB", "log loss")
    with generated(4_000_000) as path:
        for name, memory in ("in memory", "16GB"), ("--memory 1GB", "1GB"), ("all on disk", "600MB"):
            seconds, peak, model = trained(path, "--memory", memory, *boosted(50))
            row(name, seconds, peak, f"{model['scores']['log_loss']:.6f}")


def order():
    """A limit of 100MB sends every block to disk."""
    test = table(200_000, 10**9)
    epochs = {"model": "linear", "alpha": 5e-6, "max_iter": 2}
    fits = {"linear": {"model": "linear"}, "30 trees": {"model": "boosted", "n_estimators": 30}}
    fits |= {f"{name}, 2 epochs": epochs | {"optimizer": name} for name in ("stochastic", "adam")}
    with generated(1_000_000) as path, tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", ds.DownslopeWarning)
        pl.read_csv(path).sort("_label", "c1").write_csv(in_order := Path(folder) / "sorted.csv")
        header("test log loss, 1,000,000 rows", "shuffled, memory", "shuffled, disk", "sorted, disk")
        for name, settings in fits.items():
            ways = (path, None), (path, "100MB"), (in_order, "100MB")
            models = [ds.train(data, "_label", memory=memory, **settings) for data, memory in ways]
            row(name, *(f"{model.evaluate(test)['log_loss']:.7f}" for model in models))
            if name == "linear":
                row("its objective", *(f"{model.fit.facts['objective']:.9f}" for model in models))


def run(*cases):
    for case in (wabbit, budget, defaults, boosting, order):
        if case.__name__ in cases or not cases:
            case()
            print()
