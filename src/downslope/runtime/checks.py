"""Checks of the settings that users give, worded alike everywhere."""

import math
import numbers
from collections.abc import Collection
from typing import Any

from downslope.runtime.errors import DownslopeError, suggestion


def check_number(
    name: str,
    given: Any,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    whole: bool = False,
    also: tuple[str | None, ...] = (),
) -> None:
    if (given is None or isinstance(given, str)) and given in also:
        return
    if (
        isinstance(given, numbers.Integral if whole else numbers.Real)
        and not isinstance(given, bool)
        and math.isfinite(number := float(given))
        and (at_least is None or number >= at_least)
        and (above is None or number > above)
        and (at_most is None or number <= at_most)
        and (below is None or number < below)
    ):
        return
    bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    limits = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
    wanted = " or ".join([*map(repr, also), "a whole number" if whole else "a number"])
    raise DownslopeError(f"{name} must be {wanted}{f' that is {limits}' if limits else ''}, not {given!r}.")


def check_choice(name: str, given: Any, choices: Collection[str]) -> None:
    if not (isinstance(given, str) and given in choices):
        raise DownslopeError(f"{name} cannot be {given!r}. {suggestion(str(given), choices)}")


def check_flag(name: str, given: Any) -> None:
    if isinstance(given, str) or given not in (True, False):
        raise DownslopeError(f"{name} must be True or False, not {given!r}.")
