"""What downslope raises and warns, and the wording that messages share."""

import difflib
import sys
import warnings
from collections.abc import Iterable


class DownslopeError(ValueError):
    """A problem that the user can mend. The message names the cause and the remedy."""


class DownslopeWarning(UserWarning):
    """The result is usable, but there is something to know about it."""


def warn(message: str, kind: type[Warning] = DownslopeWarning) -> None:
    """Issue a warning from the line outside this package that led here."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("downslope."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=level)


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists the first few."""
    names = list(known)
    by_spelling = {name.strip().casefold(): name for name in names}
    for nearest in difflib.get_close_matches(given.strip().casefold(), by_spelling, n=1):
        return f'Did you mean "{by_spelling[nearest]}"?'
    return f"Choose from {listing(names)}."


def listing(values: Iterable[object], most: int = 12) -> str:
    """The first few values in quotes, and a count of the rest."""
    quoted = [f'"{value}"' for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
