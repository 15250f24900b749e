"""Dates, with or without a time, and times of day. A time with a zone becomes UTC."""

import datetime
import re
from functools import lru_cache

import polars as pl

from downslope.data.reading.columns.spelling import (
    CLOCK,
    DAY_SHAPE,
    DAY_SPELLINGS,
    MONTHS,
    PADDING,
    ZONE,
    Habits,
    words_of,
)
from downslope.data.reading.columns.survey import Batch, Parsed, Survey, shortened
from downslope.data.reading.options import DAY_FIRST, MONTH_FIRST

_SECOND = 10**6
_DAY = 86_400 * _SECOND
_MOMENT = pl.Datetime("us")
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH = 25_569
_SERIAL_DAYS = range(32_874, 54_789)  # 1990 to 2049
_ISO_DAY = "^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}"
_TIME_AT_END = f"(?:t|,? +){CLOCK}{ZONE}$"
_CODED_DAY = r"^(?:[0-9]{5}(?:\.[0-9]+)?|(?:19|20)[0-9]{6})$"
_DATE_WORDS = frozenset(["date", "day", "datetime", "datum", "fecha", "dob", "birthday", "birthdate"])
_TIME_WORDS = frozenset(["time", "hour", "zeit", "uhrzeit", "ora", "heure", "hora"])


class Dates(Survey):
    noun = "a date"
    conventions = (DAY_FIRST, MONTH_FIRST)
    option = "--date-order"

    def __init__(self, name: str, given: str | None, hint: str | None, certain: bool = False) -> None:
        """In a column that is `certain` to hold dates, or is named so, 20240131 is a date too."""
        super().__init__(given, hint)
        self.takes_numbers = certain or bool(words_of(name) & _DATE_WORDS)
        self._serial_days = range(10_000, 100_000) if certain else _SERIAL_DAYS
        self._has_times = False
        self._example = ""

    @property
    def dtype(self) -> pl.DataType:
        if re.search(r":\d\d(\.\d+)? ?(z|utc|gmt|[-+]\d\d)", self._example.lower()):
            return pl.Datetime("us", "UTC")
        return _MOMENT if self._has_times else pl.Date()

    def parse(self, cells: pl.Series, convention: int | None) -> Parsed:
        cells = cells.cast(pl.String)
        if (moments := _iso(cells)) is not None:
            return Parsed(moments)
        days = cells.str.strip_chars(PADDING).str.to_lowercase()
        clock: pl.Series | int = 0
        if days.str.contains(":", literal=True).any():
            days = days.str.replace_all("[\u00a0\u202f]", " ")
            times = days.str.extract(_TIME_AT_END, 0)
            clock = _microseconds(times, _TIME_AT_END).set(times.is_null(), 0)
            days = days.str.replace(_TIME_AT_END, "")
        # A column has few different days, however long it is.
        distinct = days.unique().drop_nulls()
        spelled = {cell: _spelled_day(cell) for cell in distinct.filter(distinct.str.contains(DAY_SHAPE))}
        if self.takes_numbers:
            spelled |= {
                c: (self._coded_day(c),) * 2 for c in distinct.filter(distinct.str.contains(_CODED_DAY))
            }
        if not spelled:
            return Parsed(cells.clear(len(cells)).cast(_MOMENT))
        keys = pl.Series(list(spelled))
        first, second = zip(*spelled.values(), strict=True)
        return Parsed(
            *(
                (days.replace_strict(keys, pl.Series(starts, dtype=pl.Int64), default=None) + clock).cast(
                    _MOMENT
                )
                for starts in ([first] if first == second else [first, second])
            )
        )

    def _coded_day(self, cell: str) -> int | None:
        if len(cell) == 8 and cell.isdigit():
            return _start_of(int(cell[:4]), int(cell[4:6]), int(cell[6:]))
        if int(float(cell)) in self._serial_days:
            return round((float(cell) - _SPREADSHEET_EPOCH) * 86_400) * _SECOND
        return None

    def learn(self, batch: Batch, values: pl.Series) -> None:
        self._has_times = self._has_times or bool((values.to_physical() % _DAY != 0).any())
        if not self._example and values.count():
            self._example = str(batch.cells[values.is_not_null().arg_true()[0]]).strip(PADDING)

    def suits(self) -> bool:
        if re.match(_CODED_DAY, self._example) and any(word[0].isdigit() for word in self.strays):
            return False
        if re.fullmatch(r"\d{4}-\d\d", self._example):  # seasons such as 2011-12 look the same
            return super().suits() and not any(word[0].isdigit() for word in self.strays)
        return super().suits() or (len(self.strays) <= 3 and self.fits > max(20, self.misfits / 4))

    def habit(self, habits: Habits, cell: str) -> int | None:
        return self.conventions.index(habits.date_order) if habits.date_order else None

    def describe(self) -> list[str]:
        choices = {
            self.choice(file) for file, votes in self.votes.items() if votes.doubt or any(votes.counts)
        }
        orders = [order for choice, order in enumerate(self.conventions) if choice in choices]
        return [f'dates like "{shortened(self._example)}"', *orders] if self._example else []


class Times(Survey):
    noun = "a time of day"

    def __init__(self, name: str) -> None:
        super().__init__()
        self.takes_points = bool(words_of(name) & _TIME_WORDS)

    @property
    def dtype(self) -> pl.DataType:
        return pl.Time()

    def parse(self, cells: pl.Series, convention: int | None) -> Parsed:
        cells = cells.cast(pl.String).str.strip_chars(PADDING).str.to_lowercase()
        if self.takes_points:
            cells = cells.str.replace(r"^([0-9]{1,2})\.([0-9]{2})\.([0-9]{2})$", "${1}:${2}:${3}")
        return Parsed((_microseconds(cells, f"^{CLOCK}$") % _DAY * 1000).cast(pl.Time))

    def suits(self) -> bool:
        return super().suits() and not any(":" in word for word in self.strays)  # 25:10 is a duration

    def describe(self) -> list[str]:
        return ["times of day"]


def _iso(cells: pl.Series) -> pl.Series | None:
    """The commonest spellings, by Polars' own parser."""
    if cells.head(1).str.contains(f"{_ISO_DAY}$").all() and cells.str.contains(f"{_ISO_DAY}$").all():
        return cells.str.to_date("%Y-%m-%d", strict=False).cast(_MOMENT)
    for between in "T ":
        pattern = rf"{_ISO_DAY}{between}(?:[01][0-9]|2[0-3]):[0-9]{{2}}:[0-5][0-9](?:\.[0-9]{{1,9}})?Z?$"
        if cells.head(1).str.contains(pattern).all() and cells.str.contains(pattern).all():
            seconds = "%S%.f" if cells.str.contains(".", literal=True).any() else "%S"
            layout = f"%Y-%m-%d{between}%H:%M:{seconds}"
            return cells.str.strip_suffix("Z").str.to_datetime(layout, time_unit="us", strict=False)
    return None


def _microseconds(times: pl.Series, pattern: str) -> pl.Series:
    """Since midnight, UTC. The pattern has the groups of `CLOCK`, and may go on with those of `ZONE`."""
    distinct = times.unique().drop_nulls()
    groups = distinct.str.extract_groups(pattern).struct.unnest()

    def number(group: int) -> pl.Expr:
        return pl.nth(group).cast(pl.Int64).fill_null(0)

    hour, half = pl.nth(0).cast(pl.Int64), pl.nth(4)
    valid = (number(1) < 60) & (number(2) <= 60) & (half.is_null() | (hour <= 12))
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    seconds = hour * 3600 + number(1) * 60 + number(2)
    valid &= seconds <= 86_400
    if groups.width > 5:
        seconds -= (number(6) * 3600 + number(7) * 60) * pl.when(pl.nth(5) == "-").then(-1).otherwise(1)
    fraction = pl.nth(3).str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    values = groups.select(pl.when(valid).then(seconds * _SECOND + fraction)).to_series()
    return times.replace_strict(distinct, values, default=None, return_dtype=pl.Int64)


@lru_cache(maxsize=1 << 16)
def _spelled_day(cell: str) -> tuple[int | None, int | None]:
    """The start of the day if the day comes first, and if the month does."""
    parts = next(filter(None, (re.fullmatch(spelling, cell) for spelling in DAY_SPELLINGS))).groupdict()
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # the POSIX rule
    if "either" in parts:
        either, other = int(parts["either"]), int(parts["other"])
        return _start_of(year, other, either), _start_of(year, either, other)
    month = int(parts["month"]) if parts["month"].isdigit() else MONTHS.get(parts["month"], 0)
    start = _start_of(year, month, int(parts.get("day", 1)))
    return start, start


def _start_of(year: int, month: int, day: int) -> int | None:
    try:
        return (datetime.date(year, month, day).toordinal() - _EPOCH) * _DAY
    except ValueError:
        return None
