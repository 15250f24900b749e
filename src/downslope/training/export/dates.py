"""ISO 8601 text as microseconds, in ONNX's string operators."""

import numpy as np

from downslope.data.columns import Column
from downslope.data.frame_encoding import DAYS_BEFORE_1970
from downslope.data.summaries import MICROSECONDS
from downslope.training.export.graph import Tensor

MONTH_AND_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-9])|(?:0[13-9]|1[0-2])-30|(?:0[13578]|1[02])-31)"
HOUR_AND_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
CLOCK = rf"{HOUR_AND_MINUTE}(?::[0-5][0-9](?:\.[0-9]{{1,9}})?)?"
DAYS_SINCE_MARCH = np.array([0, 306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275])  # by month, from 1


def form_of(column: Column) -> str:
    """What to feed, in words."""
    if column.kind == "time":
        return "a time such as 13:45:00"
    clock = "" if _takes_offsets(column) else f" by the clock in {column.zone} and with no offset"
    return f"a date such as 2024-01-31 or 2024-01-31T13:45:00{clock}"


def microseconds(cells: Tensor, absent: Tensor, column: Column) -> Tensor:
    """What `as_microseconds` gives. A cell in any other form stops the run."""
    offset = f"(?:Z|[-+]{HOUR_AND_MINUTE})?" * _takes_offsets(column)
    pattern, blank = f"[1-9][0-9]{{3}}-{MONTH_AND_DAY}(?:[T ]{CLOCK}{offset})?", "1970-01-01"
    if column.kind == "time":
        pattern, blank = CLOCK, "00:00"
    cells = cells.replaced(absent, blank)
    strange = cells.apply("RegexFullMatch", dtype=bool, pattern=pattern).apply("Not")
    parse = _since_midnight if column.kind == "time" else _since_epoch
    ticks = cells.replaced(strange, blank).of_some_rows(blank, parse)
    # ONNX cannot raise an error, but an index out of bounds does, and the runtime quotes the node's name.
    complaint = f'Column "{column.name}" must hold {form_of(column)}'
    return ticks + strange.cast(np.int64).pick(np.zeros(1, np.int64), name=complaint)


def _takes_offsets(column: Column) -> bool:
    """Any other zone would need its calendar of summer times."""
    return column.zone in (None, "UTC")


def _since_epoch(cells: Tensor) -> Tensor:
    cells, after_t = _parts(_parts(cells, "Z", [""])[0], "T", [""])
    days, after_space = _parts(cells, " ", [""])
    clock, east = _parts(cells.like("0").followed_by(after_t).followed_by(after_space), "+", ["0"])
    clock, west = _parts(clock, "-", ["0"])
    year, month, day = (part.cast(np.float64).cast(np.int64) for part in _parts(days, "-", ["", ""]))
    year = year - (month < 3).cast(np.int64)  # from March on, a leap day is its year's last
    days = 365 * year + year // 4 - year // 100 + year // 400 + month.pick(DAYS_SINCE_MARCH) + day - 1
    days -= DAYS_BEFORE_1970
    return (
        days * MICROSECONDS["date"] + _since_midnight(clock) - _since_midnight(east) + _since_midnight(west)
    )


def _since_midnight(clocks: Tensor) -> Tensor:
    hours, minutes, seconds = (part.cast(np.float64) for part in _parts(clocks, ":", ["0", "0"]))
    # The small term lifts a whole microsecond that rounding left just short.
    return ((hours * 60 + minutes) * 60e6 + (seconds * 1e6 + 1e-4).apply("Floor")).cast(np.int64)


def _parts(cells: Tensor, mark: str, defaults: list[str]) -> list[Tensor]:
    """What stands before the first mark, and then one part for each default, which an absent part takes."""
    parts = cells.followed_by(mark + mark.join(defaults)).split(delimiter=mark)
    return [parts.take(place, 2) for place in range(len(defaults) + 1)]
