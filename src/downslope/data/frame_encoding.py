"""Named columns of any type in, rows for kernels out."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from downslope.data.columns import Column
from downslope.data.drafts import Coded, Draft, side_by_side
from downslope.data.inputs import as_frame, as_table, check_width, is_sparse, refuse_rows
from downslope.data.layout import Feature, Layout, Part
from downslope.data.reading import Kind, type_frame
from downslope.data.reading.columns.spelling import PADDING
from downslope.data.reading.hints import EVERY_COLUMN, Hint
from downslope.data.summaries import MICROSECONDS, as_microseconds, as_numbers, as_text, form_of
from downslope.parts.rows import UNKNOWN, Rows
from downslope.runtime.errors import DownslopeError, listing, suggestion
from downslope.runtime.forks import needs_polars

DAYS_BEFORE_1970 = 719_468  # from 1 March of the year 0


@dataclasses.dataclass(frozen=True)
class FrameEncoder:
    columns: Sequence[Column]
    hints: Mapping[str, str] = dataclasses.field(default_factory=dict)  # how text in frames was typed

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "FrameEncoder":
        columns = [Column.from_description(fields) for fields in description["columns"]]
        if len({column.name for column in columns}) < len(columns):
            raise DownslopeError("two of its columns have one name")
        return cls(columns, {str(name): str(hint) for name, hint in description["hints"].items()})

    def description(self) -> dict[str, Any]:
        return {"columns": [column.__getstate__() for column in self.columns], "hints": dict(self.hints)}

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @functools.cached_property
    def kinds(self) -> dict[str, Kind]:
        """The columns that prediction needs, and what a reader should make of each."""
        return {c.name: "date" if c.kind == "time" else c.kind for c in self.columns if c.kind != "unused"}

    @functools.cached_property
    def missing_words(self) -> Sequence[str]:
        """The user's own spellings of missing."""
        return Hint.of(self.hints, EVERY_COLUMN).missing

    @functools.cached_property
    def layout(self) -> Layout:
        columns = list(enumerate(self.columns))
        words = tuple(Feature(owner, "value", column.buckets) for owner, column in columns if column.buckets)
        return Layout(
            len(columns),
            tuple(feature for owner, column in columns for feature in column.numbers(owner)),
            tuple(feature for owner, column in columns for feature in column.categories(owner)),
            sum(text.levels for text in words),
            words,
        )

    def level_names(self, category: Feature) -> list[str]:
        return self.columns[category.owner].level_names(category.part)

    def readings(self) -> list[dict[str, str]]:
        return [{"name": c.name, "kind": c.kind, "reading": c.reading()} for c in self.columns]

    def encode(self, given: Any) -> Rows:
        """Named columns are matched by name, and those of an array by position."""
        return self.encode_counting(given)[0]

    @needs_polars()
    def encode_counting(self, given: Any) -> tuple[Rows, dict[str, int]]:
        """`encode`, and `unseen`."""
        table = as_table(given)
        if not isinstance(table, pl.DataFrame) or (isinstance(given, np.ndarray | list) and _unnamed(table)):
            check_width(table.shape[1], len(self.columns))
            columns = (
                (table.toarray() if is_sparse(table) else table).T if not hasattr(table, "columns") else table
            )
            table = as_frame(dict(zip(self.names, columns, strict=True)))
        self.require(table.columns, "The data")
        if self.kinds:
            table = self.respelled(type_frame(table[list(self.kinds)], self.kinds, self.hints)[0])
        rows = self.encode_typed(table)
        return rows, self.unseen(table, rows)

    def spelling(self, column: Column, label: str) -> str | None:
        """What a label that the model lacks would be read as in a file: one that it has, None, or itself."""
        tidy = label.strip(PADDING)
        return (
            None
            if any(tidy == word.strip(PADDING) for word in self.missing_words)
            else column.labels.known_as(label)
        )

    def respelled(self, frame: pl.DataFrame) -> pl.DataFrame:
        """So that a model reads a frame's labels as it would read them in a file."""
        used = [column for column in self.columns if column.kind == "category"]
        texts = [column for column in used if form_of(frame[column.name]) == "label"]
        if not texts:
            return frame
        known = frame.select(pl.selectors.by_name(c.name).cast(c.enum, strict=False) for c in texts)
        mended = []
        for column, found in zip(texts, known, strict=True):
            if found.null_count() > (cells := frame[column.name].alias("")).null_count():
                strange = as_text(cells.filter(found.alias("").is_null()).unique().drop_nulls())
                changes = {own: new for own in strange if (new := self.spelling(column, own)) != own}
                found = as_text(cells).replace(changes) if changes else cells
            mended.append(found.alias(column.name))
        return frame.with_columns(mended)

    def unseen(self, frame: pl.DataFrame, rows: Rows) -> dict[str, int]:
        """How many rows have a label that training did not see, for each column with any."""
        counts = {}
        for codes, category in zip(rows.codes.T, self.layout.categories, strict=True):
            if category.part == "value" and (count := len(codes) - int(np.count_nonzero(codes))):
                column = self.columns[category.owner]
                gaps = 0 if column.has_missing else as_text(frame[column.name].alias("")).null_count()
                counts[column.name] = count - gaps
        return {name: count for name, count in counts.items() if count}

    def require(self, names: Sequence[str], where: str) -> None:
        present = set(names)
        if absent := [name for name in self.kinds if name not in present]:
            spare = [name for name in names if name not in self.kinds]
            advice = suggestion(absent[0], spare) if spare else ""
            advice = f" {advice}" if advice.startswith("Did") else ""
            raise DownslopeError(f"{where} has no column {listing(absent)}, which the model needs.{advice}")

    def encode_typed(self, frame: pl.DataFrame, row_numbers: np.ndarray | None = None) -> Rows:
        """For a frame whose text is already typed. `row_numbers` are for messages."""
        # Polars takes a name like ^a$ for a pattern.
        cells: dict[str, Coded | pl.Series] = {
            name: frame[name].alias(name.lstrip("^")) for name in self.kinds
        }
        return self.encode_draft(Draft(np.empty((frame.height, 0)), {}, cells), row_numbers)

    def encode_draft(self, draft: Draft, row_numbers: np.ndarray | None = None) -> Rows:
        numbers, codes, texts = {}, [], []
        for column in self.columns:
            if column.kind != "unused":
                number, own_codes, cells = _encode_drafted(column, draft)
                codes += own_codes
                if number is not None:
                    numbers[column.name] = number
                if column.buckets:
                    texts.append(as_text(cells.cells() if isinstance(cells, Coded) else cells))
        laid_out = list(numbers) == list(draft.positions)
        matrix = draft.numbers if laid_out else side_by_side(list(numbers.values()), draft.size, np.float64)
        for name, number in numbers.items() if np.isinf(matrix).any() else ():
            refuse_rows(np.isinf(number), number, f'Column "{name}" must not be infinite', row_numbers)
        sparse = None
        if texts and draft.size:
            from downslope.data.words import hashed_words

            sparse = hashed_words(texts, [text.levels for text in self.layout.words])
        return Rows.of(matrix, side_by_side(codes, draft.size, np.uint32), sparse)


def _unnamed(table: pl.DataFrame) -> bool:
    return table.columns == [f"column_{j + 1}" for j in range(table.width)]


def _encode_drafted(column: Column, draft: Draft) -> tuple[np.ndarray | None, list[np.ndarray], Any]:
    """What `_encode` gives, and the column's cells. Coded labels are looked up once each."""
    if column.name in draft.positions:
        values = draft.numbers[:, draft.positions[column.name]]
        if column.kind in ("number", "boolean"):
            return values, [np.isnan(values)] if column.has_missing else [], None
        cells: Coded | pl.Series = pl.Series(values, nan_to_null=True)  # a batch with no value has no type
    else:
        cells = draft.others[column.name]
    if not isinstance(cells, Coded):
        return *_encode(column, cells), cells
    number, codes = _encode(column, cells.values)
    return (
        None if number is None else number.take(cells.codes),
        [own.take(cells.codes) for own in codes],
        cells,
    )


def _encode(column: Column, cells: pl.Series) -> tuple[np.ndarray | None, list[np.ndarray]]:
    """The column's number, if it has one, and its codes in the order of `Column.categories`."""
    if column.kind == "category":
        labels = cells if isinstance(cells.dtype, pl.Categorical | pl.Enum) else as_text(cells)
        codes = (labels.cast(column.enum, strict=False).to_physical().cast(pl.UInt32) + 1).fill_null(UNKNOWN)
        return None, [_with_missing(column, codes.to_numpy(), labels)]
    if column.kind in ("date", "time") and cells.dtype.is_float():
        cells = cells.fill_nan(None)  # pandas' type for a column with no value at all
    if column.kind == "text":
        number = np.log1p(as_numbers(as_text(cells).str.len_chars()))
    elif cells.null_count() < len(cells) and not _fits(form_of(cells), column.kind):
        found = "text" if form_of(cells) == "label" else cells.dtype
        raise DownslopeError(
            f'Column "{column.name}" was a {column.kind} in training, but holds {found} here.'
        )
    elif column.kind in ("date", "time"):
        return _encode_moments(column, cells)
    else:
        number = as_numbers(cells)
    return number, [np.isnan(number)] * column.has_missing


def _fits(form: str, kind: str) -> bool:
    return form == kind or {form, kind} == {"number", "boolean"}


def _encode_moments(column: Column, cells: pl.Series) -> tuple[np.ndarray, list[np.ndarray]]:
    absent = cells.is_null().to_numpy()
    ticks = (
        np.zeros(len(cells), np.int64)
        if absent.all()
        else as_microseconds(cells, column.zone).fill_null(0).to_numpy()
    )
    codes = [np.where(absent, UNKNOWN, calendar_codes(part, ticks)) for part in column.calendar]
    if column.levels:
        moments = np.array(column.levels)
        places = np.searchsorted(moments, ticks).clip(max=len(moments) - 1)
        codes.append(
            _with_missing(column, np.where((moments[places] == ticks) & ~absent, places + 1, UNKNOWN), cells)
        )
    elif column.has_missing:
        codes.append(absent)
    return np.where(absent, np.nan, ticks / MICROSECONDS[column.kind]), codes


def calendar_codes(part: Part, microseconds: Any) -> Any:
    """In whole-number arithmetic alone, so that it serves an array, one integer and an ONNX tensor."""
    if part == "hour":
        return microseconds // MICROSECONDS["time"] % 24 + 1
    days = microseconds // MICROSECONDS["date"]
    if part == "weekday":
        return (days + 3) % 7 + 1  # 1970 began on a Thursday
    # Years start in March here, so a leap day is last. 400 years have 146,097 days, 4 years 1,461,
    # and each 5 months 153.
    of_century = (4 * (days + DAYS_BEFORE_1970) + 3) % 146_097 // 4
    of_year = (4 * of_century + 3) % 1461 // 4
    return ((5 * of_year + 2) // 153 + 2) % 12 + 1


def _with_missing(column: Column, codes: np.ndarray, cells: pl.Series) -> np.ndarray:
    if column.has_missing and cells.null_count():
        return np.where(cells.is_null().to_numpy(), column.missing_code, codes)
    return codes
