"""What each input column means to a model, decided from its summary."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from downslope.data.layout import Feature, Part
from downslope.data.reading.columns.labels import Labels
from downslope.data.summaries import UNNAMED_FIRST, Summary
from downslope.parts.rows import UNKNOWN
from downslope.runtime.errors import DownslopeError

ColumnKind = Literal["number", "boolean", "category", "text", "date", "time", "unused"]
CALENDAR: dict[Part, tuple[str, ...]] = {
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "hour": tuple(f"{hour:02}" for hour in range(24)),
}
ROWS_PER_MOMENT = 5  # below this, a level for each date would mostly fit noise
FEWEST_TO_JUDGE = 20  # values, before a column can be called an id or free text
WORDS_OF_TEXT = 3
FEWEST_BUCKETS, MOST_BUCKETS = 1 << 10, 1 << 18


@dataclass(frozen=True)
class Column:
    name: str
    kind: ColumnKind
    why: str = ""  # it is unused
    has_missing: bool = False
    low: float | None = None  # the training range of a number or a trend
    high: float | None = None
    levels: tuple[Any, ...] = ()  # sorted labels, or a date's moments in microseconds
    calendar: tuple[Part, ...] = ()
    zone: str | None = None
    buckets: int = 0  # for hashed words

    @classmethod
    def of(cls, summary: Summary, asked: str | None = None, prune: bool = False) -> "Column":
        """`asked` is the user's choice of kind. `prune` leaves out ids and constants among numbers."""
        name, present = summary.name, summary.rows - summary.missing
        if present == 0 and (prune or summary.form != "number"):
            return cls(name, "unused", "empty")
        if summary.form == "label":
            return _of_labels(summary, asked)
        if prune and summary.low == summary.high and not summary.missing:
            return cls(name, "unused", "constant")
        if (
            prune
            and not asked
            and summary.serial
            and summary.high - summary.low + 1 >= present >= FEWEST_TO_JUDGE
        ):
            return cls(name, "unused", "looks like an id")
        low, high = (summary.low, summary.high) if present else (None, None)
        if summary.form in ("number", "boolean"):
            return cls(name, summary.form, "", summary.missing > 0, low, high)
        calendar: tuple[Part, ...] = ("month", "weekday") if summary.form == "date" else ()
        calendar += ("hour",) if summary.has_hours else ()
        moments = summary.values if summary.values is not None else pl.Series(dtype=pl.Int64)
        levels = tuple(moments.sort()) if 1 < len(moments) <= present / ROWS_PER_MOMENT else ()
        return cls(name, summary.form, "", summary.missing > 0, low, high, levels, calendar, summary.zone)

    @classmethod
    def from_description(cls, fields: Mapping[str, Any]) -> "Column":
        """From a model file. Kernels trust the codes that follow from these fields, so all are checked."""
        column = cls(**{**fields, "levels": tuple(fields["levels"]), "calendar": tuple(fields["calendar"])})
        dated, levels = column.kind in ("date", "time"), column.levels
        if not (
            isinstance(column.name, str)
            and column.kind in get_args(ColumnKind)
            and isinstance(column.has_missing, bool)
            and all(isinstance(end, float | int | None) for end in (column.low, column.high))
            and (column.low is None) == (column.high is None)
            and set(map(type, levels)) <= {int if dated else str}
            and len(set(levels)) == len(levels)
            and (dated or bool(levels) == (column.kind == "category"))
            and set(column.calendar) <= (CALENDAR.keys() if dated else set())
            and isinstance(column.zone, str | None)
            and isinstance(column.buckets, int)
            and (0 < column.buckets <= MOST_BUCKETS if column.kind == "text" else column.buckets == 0)
        ):
            raise DownslopeError(f'its column "{column.name}" is described wrongly')
        return column

    def numbers(self, owner: int) -> list[Feature]:
        parts: dict[str, Part] = {"number": "value", "boolean": "value", "text": "length"}
        return [] if self.kind in ("category", "unused") else [Feature(owner, parts.get(self.kind, "trend"))]

    def categories(self, owner: int) -> list[Feature]:
        """Where there are levels, missing is the last of them; elsewhere it has a flag."""
        features = [Feature(owner, part, len(CALENDAR[part])) for part in self.calendar]
        if self.levels:
            part: Part = "value" if self.kind == "category" else "moment"
            return [*features, Feature(owner, part, len(self.levels) + self.has_missing)]
        return [*features, Feature(owner, "missing", 1)] if self.has_missing else features

    def level_names(self, part: Part) -> list[str]:
        """For codes 1, 2, ..."""
        if part in CALENDAR:
            return list(CALENDAR[part])
        names = list(self.levels) if part == "value" else []
        if part == "moment":
            times = np.array(self.levels, "datetime64[us]")
            spelled = np.datetime_as_string(times, "s" if "hour" in self.calendar else "D")
            names = [text.split("T")[-1] if self.kind == "time" else text for text in spelled.tolist()]
        return [*names, "(missing)"] if self.has_missing else names

    def reading(self) -> str:
        """A few words on how the column is used."""
        details = {
            "unused": self.why,
            "category": f"{len(self.levels):,} levels",
            "text": "hashed words and length",
            "boolean": "",
            "number": "" if self.low is None else f"{self.low:.6g} to {self.high:.6g}",
        }
        parts = ", ".join(["trend", *self.calendar, *[f"{len(self.levels):,} levels"] * bool(self.levels)])
        return ", ".join(filter(None, [details.get(self.kind, parts), "some missing" * self.has_missing]))

    @property
    def missing_code(self) -> int:
        """Among its levels. A gap is an unseen level if training had none."""
        return len(self.levels) + 1 if self.has_missing else UNKNOWN

    @functools.cached_property
    def codes(self) -> dict[Any, int]:
        return {level: code for code, level in enumerate(self.levels, 1)}

    @functools.cached_property
    def labels(self) -> Labels:
        return Labels(self.levels)

    @functools.cached_property
    def enum(self) -> pl.Enum:
        return pl.Enum(pl.Series(self.levels, dtype=pl.String))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}


def pruned_columns(summaries: Sequence[Summary], asked: Mapping[str, str]) -> list[Column]:
    """A table's columns, without ids. pandas and R save row numbers in the one column that has no name."""
    has_header = not all(own.name.startswith("column_") for own in summaries)
    columns = []
    for own in summaries:
        is_feature = own.name == UNNAMED_FIRST and not (has_header and 0 <= own.low < own.rows)
        columns.append(
            Column.of(own._replace(serial=False) if is_feature else own, asked.get(own.name), True)
        )
    return columns


def _of_labels(summary: Summary, asked: str | None) -> Column:
    assert summary.values is not None
    labels, present = summary.values.sort(), summary.rows - summary.missing
    if len(labels) == 1 and not summary.missing:
        return Column(summary.name, "unused", "constant")
    varied = summary.distinct >= max(FEWEST_TO_JUDGE, present / 5) and not (asked or summary.declared)
    if varied or asked == "text":
        some = labels.gather_every(len(labels) // 1000 + 1)
        words = some.str.count_matches(r"\S+").sum() / len(some)
        if words >= WORDS_OF_TEXT or asked == "text":
            buckets = 2 ** math.ceil(math.log2(max(float(words) * summary.distinct / 2, FEWEST_BUCKETS)))
            return Column(
                summary.name, "text", has_missing=summary.missing > 0, buckets=min(buckets, MOST_BUCKETS)
            )
        if summary.distinct >= 0.95 * present:
            return Column(summary.name, "unused", "looks like an id")
    return Column(summary.name, "category", has_missing=summary.missing > 0, levels=tuple(labels.to_list()))
