"""What a frame's columns hold, in summaries that merge from batch to batch."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from downslope.runtime.errors import DownslopeError

Form = Literal["number", "boolean", "date", "time", "label"]
MICROSECONDS = {"date": 86_400_000_000, "time": 3_600_000_000}  # per unit of trend: a day, an hour
MOST_MOMENTS = 20_000  # distinct dates or times that are worth a level each
LABEL_BYTES, FEWEST_LABELS = 1 << 22, 1 << 11  # the bounds of a sample of one column's labels
UNNAMED_FIRST = "column_1"
ID_WORDS = {"id", "ids", "key", "index", "idx", "uid", "pid", "rowid", "row", "no", "nr", "nbr", "unnamed"}


class Summary(NamedTuple):
    name: str
    form: Form
    rows: int
    missing: int
    low: float = math.inf
    high: float = -math.inf
    values: pl.Series | None = None  # the distinct labels, or moments while they are few
    has_hours: bool = False
    serial: bool = False  # named like an id, whole, and distinct within each batch
    zone: str | None = None
    declared: bool = False  # its type says that it is a category
    halvings: int = 0  # `values` holds one in 2^halvings of the labels

    @classmethod
    def of(cls, column: pl.Series, as_labels: bool = False) -> "Summary":
        name, form = column.name, "label" if as_labels else form_of(column)
        column = column.alias("")  # Polars takes a name like ^a$ for a pattern
        if form == "label":
            values = as_text(column.unique()).drop_nulls()
            missing = column.fill_nan(None).null_count() if column.dtype.is_float() else column.null_count()
            return cls(name, "label", len(column), missing, values=values, declared=column.dtype == pl.Enum)
        if form in ("date", "time"):
            return _of_moments(name, column, form)
        return cls.of_numbers(name, form, as_numbers(column))

    @classmethod
    def of_numbers(cls, name: str, form: Form, numbers: np.ndarray) -> "Summary":
        missing, low, high = 0, numbers.min(initial=math.inf), numbers.max(initial=-math.inf)
        if np.isnan(low):
            missing = int(np.count_nonzero(np.isnan(numbers)))
            low, high = np.fmin.reduce(numbers, initial=math.inf), np.fmax.reduce(numbers, initial=-math.inf)
        serial = (name == UNNAMED_FIRST or _named_like_id(name)) and not missing
        serial = serial and bool((numbers == np.floor(numbers)).all())
        serial = serial and pl.Series(numbers).n_unique() == len(numbers)
        return cls(name, form, len(numbers), missing, float(low), float(high), serial=serial)

    @property
    def is_empty(self) -> bool:
        return self.missing == self.rows

    @property
    def distinct(self) -> int:
        """How many labels there are. Once they are thinned, this is an estimate."""
        return 0 if self.values is None else len(self.values) << self.halvings

    def merged(self, other: "Summary") -> "Summary":
        """Cells that are all missing say nothing of a column's form."""
        counts = {"rows": self.rows + other.rows, "missing": self.missing + other.missing}
        if self.is_empty or other.is_empty:
            full = other if self.is_empty else self
            return full._replace(**counts, serial=full.serial and not counts["missing"])  # type: ignore[arg-type]
        values, halvings = None, max(self.halvings, other.halvings)
        if self.values is not None and other.values is not None:
            values = pl.concat([_one_in(own, halvings) for own in (self.values, other.values)]).unique()
        return self._replace(
            **counts,  # type: ignore[arg-type]
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            values=values if self.form == "label" else _if_few(values),
            has_hours=self.has_hours or other.has_hours,
            serial=self.serial and other.serial,
            halvings=halvings,
        )

    def thinned(self) -> "Summary":
        """With a bounded sample of the labels, chosen by hash so that the order of rows changes nothing."""
        values, halvings = self.values, self.halvings
        if values is None or self.form != "label":
            return self
        while len(values) > FEWEST_LABELS and values.estimated_size() + 32 * len(values) > LABEL_BYTES:
            halvings += 1
            values = _one_in(values, halvings)
        # Selected text still points into its batch, which a copy lets go.
        return self._replace(values=values + "", halvings=halvings)


def merge_all(first: Sequence[Summary], second: Sequence[Summary]) -> list[Summary]:
    return [mine.merged(theirs) for mine, theirs in zip(first, second, strict=True)]


def form_of(column: pl.Series) -> Form:
    dtype = column.dtype
    if dtype.is_numeric() or dtype in (pl.Duration, pl.Null):
        return "number"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype.is_temporal():
        return "time" if dtype == pl.Time else "date"
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return "label"
    raise DownslopeError(
        f'Column "{column.name}" holds {dtype}, not numbers, text or dates. Unpack or drop it.'
    )


def as_numbers(column: pl.Series) -> np.ndarray:
    """Float64 with NaN for missing. A duration is in seconds."""
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    return column.cast(pl.Float64).to_numpy()


def as_text(column: pl.Series) -> pl.Series:
    """Labels as text, so that 7, 7.0 and "7" are one level."""
    if column.dtype == pl.Duration:
        column = pl.Series(column.name, as_numbers(column))
    if column.dtype.is_float():
        return (column.fill_nan(None) + 0.0).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def as_microseconds(column: pl.Series, zone: str | None) -> pl.Series:
    """Since 1970 by the wall clock in `zone` (or since midnight), which is what calendar parts follow."""
    if column.dtype == pl.Time:
        return column.cast(pl.Int64) // 1000
    if getattr(column.dtype, "time_zone", None):
        column = (column.dt.convert_time_zone(zone) if zone else column).dt.replace_time_zone(None)
    return column.cast(pl.Datetime("us")).cast(pl.Int64)


def _of_moments(name: str, column: pl.Series, form: Form) -> Summary:
    zone = getattr(column.dtype, "time_zone", None)
    moments = as_microseconds(column, zone).drop_nulls()
    ticks = moments.to_numpy()
    trend = ticks / MICROSECONDS[form]
    return Summary(
        name,
        form,
        len(column),
        column.null_count(),
        float(trend.min(initial=math.inf)),
        float(trend.max(initial=-math.inf)),
        _if_few(moments.unique()),
        bool((ticks % MICROSECONDS["date"]).any()),
        zone=zone,
    )


def _one_in(values: pl.Series, halvings: int) -> pl.Series:
    return values.filter(values.hash() < 2 ** (64 - halvings)) if halvings else values


def _if_few(moments: pl.Series | None) -> pl.Series | None:
    return moments if moments is not None and len(moments) <= MOST_MOMENTS else None


def _named_like_id(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    return bool(words) and (words[-1] in ID_WORDS or words[0] == "id")
