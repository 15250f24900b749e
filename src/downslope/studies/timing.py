"""Timing a fit without its first compiling, and stopping one at a deadline."""

import dataclasses
import math
import threading
from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

from downslope.runtime import progress
from downslope.training.recipes import Recipe

Result = TypeVar("Result")


class OutOfTime(Exception):
    """The deadline passed during the work."""


def timed(
    work: Callable[[], Result], deadline: float = math.inf, compiling_seconds: float = 0
) -> tuple[Result, float]:
    """The result and the seconds that it took. Work that had to compile is run again for its true time.

    A fit reports its progress after every epoch or round, and that is where `OutOfTime` ends it. Compiling
    cannot be stopped, so it does not begin with less than `compiling_seconds` left.
    """
    owner, compiled = threading.current_thread(), False

    def watch(update: progress.Update) -> None:
        nonlocal compiled
        needed = 0.0
        if update.stage == progress.COMPILING:
            if compiled:  # perhaps inside Numba's work on another kernel, which is no place to raise
                return
            compiled, needed = True, compiling_seconds
        if perf_counter() + needed > deadline and threading.current_thread() is owner:
            raise OutOfTime

    with progress.listening(watch):
        started, result = perf_counter(), work()
        if compiled:
            started, result = perf_counter(), work()
    return result, perf_counter() - started


def within(recipe: Recipe, seconds: float) -> Recipe:
    """Trees can stop at any round and still give a model."""
    if recipe.kind != "boosted" or recipe.settings.max_seconds is not None:
        return recipe
    limited = dataclasses.replace(recipe.settings, max_seconds=max(seconds, 0.1))
    return dataclasses.replace(recipe, settings=limited)
