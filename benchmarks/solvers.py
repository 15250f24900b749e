"""Linear solvers: time to the optimum, beside the fastest peer

Ours runs at its default tolerance. Each peer gets the loosest tolerance, in half decades, that brings it
as close, and is dropped once a looser one already takes longer than the best so far. SEED picks the data.
"""

import math
import os
import tracemalloc
import warnings

import numpy as np

import downslope as ds
from benchmarks.harness import header, row, timed, verdict
from benchmarks.solver_cases import CASES, dense_logistic

TOLERANCES = 10 ** -np.arange(1, 11, 0.5)
CLASS_LOSSES = ("log_loss", "hinge")


def ours(case, **settings):
    kind = ds.LinearClassifier if case.settings["loss"] in CLASS_LOSSES else ds.LinearRegressor
    model = kind(standardize=False, **case.settings, **settings)
    return model.fit(case.X if case.frame is None else case.frame, case.y)


def reached(case, model):
    return case.objective(model.coef_, model.intercept_)


def fastest_peer(case, optimum):
    best = (math.inf, "none", math.nan)
    for name, make in case.peers.items():
        X = case.frame if case.frame is not None and name.startswith("glum") else case.X
        if name == "skglm":
            make(0.1).fit(X[:200], case.y[:200])  # compiling does not count
        for tol in TOLERANCES:
            seconds, model = timed(lambda: make(tol).fit(X, case.y), repeats=1)  # noqa: B023
            if seconds > 1.3 * best[0] + 0.01:
                break
            if reached(case, model) <= optimum * (1 + case.within):
                again = timed(lambda: make(tol).fit(X, case.y), 9, 1)[0] if seconds < 3 else seconds  # noqa: B023
                best = min(best, (min(seconds, again), name, tol))
                break
    return best


def run(*names):
    warnings.simplefilter("ignore")
    seed, ratios = int(os.environ.get("SEED", 0)), []
    header("case", "shape", "ours, s", "gap", "fastest peer", "its tolerance", "peer, s", "ratio")
    for name in [name for name in names or CASES if name != "growth"]:
        case = CASES[name](np.random.default_rng(seed))
        optimum = reached(case, ours(case, tol=case.within / 1000))
        seconds, model = timed(lambda: ours(case), 9, 1)  # noqa: B023
        theirs, peer, tol = fastest_peer(case, optimum)
        ratios.append(theirs / seconds)
        shape, gap = "{:,} x {:,}".format(*case.X.shape), f"{reached(case, model) / optimum - 1:.0e}"
        row(name, shape, seconds, gap, peer, f"{tol:.0e}", theirs, ratios[-1])
    if ratios:
        verdict("Speed over the fastest peer", ratios, "5 in the mean, 2 on each, 10 on dense_logistic")
    if not names or "growth" in names:
        growth(seed)


def growth(seed):
    print()
    header("dense_logistic rows", "seconds", "extra memory over X")
    for rows in (100_000, 1_000_000):
        case = dense_logistic(np.random.default_rng(seed), rows)
        seconds, _ = timed(lambda: ours(case))  # noqa: B023
        tracemalloc.start()  # every array of ours is NumPy's, which reports to it
        ours(case)
        row(f"{rows:,}", seconds, tracemalloc.get_traced_memory()[1] / case.X.nbytes)
        tracemalloc.stop()
