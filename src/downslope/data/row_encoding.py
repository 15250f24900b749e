"""One row's values as `Rows`, without building a frame.

Only plain cells are read here. Every other cell goes through the frame encoder, and its answer is kept.
"""

import datetime
import functools
import math
import re
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from downslope.data.columns import Column
from downslope.data.frame_encoding import FrameEncoder, calendar_codes
from downslope.data.inputs import is_instance, is_missing, is_numeric, is_sparse
from downslope.data.reading.columns.column import missing_numbers
from downslope.data.reading.hints import Hint
from downslope.data.summaries import MICROSECONDS
from downslope.parts.rows import UNKNOWN, Rows

Piece = tuple[
    tuple[float, ...], tuple[int, ...], bool
]  # a cell's numbers, its codes, and whether it is unseen
Reader = Callable[[Any], Piece | None]

CELLS_KEPT, LONGEST_KEPT = 4096, 200
NUMBERS = frozenset([float, int, bool])
LARGEST = 2**63  # whole numbers beyond it overflow in a frame
PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(?:\.[0-9]+)?")
CLOCK = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,6})?)?"
ISO_TIME = re.compile(CLOCK)
ISO_DATE = re.compile(
    rf"[1-9][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}(?:[T ]{CLOCK}(?:Z|[-+][01][0-9]:[0-5][0-9])?)?"
)
EPOCH = datetime.date(1970, 1, 1).toordinal()
AGREED_YEARS = range(1971, 2038)  # outside them, Python's and Polars' tables of zones may differ


class RowEncoder:
    """For models that do not use a text's words."""

    def __init__(self, encoder: FrameEncoder) -> None:
        self._names = encoder.names
        used = {column.name: column for column in encoder.columns if column.kind != "unused"}
        self._numbered: list[str] = []  # the column behind each number
        self._slots, self._codes = [], 0
        for name, column in used.items():
            numbers = slice(len(self._numbered), len(self._numbered) + len(column.numbers(0)))
            codes = slice(self._codes, self._codes + len(column.categories(0)))
            self._slots.append((name, _READERS[column.kind](column, encoder), numbers, codes))
            self._numbered += [name] * (numbers.stop - numbers.start)
            self._codes = codes.stop
        kinds = () if missing_numbers(encoder.missing_words) else ("number", "boolean")
        self._plain = [name for name, column in used.items() if column.kind in kinds]
        self._other_slots = [slot for slot in self._slots if used[slot[0]].kind not in kinds]
        self._labelled = [name for name, column in used.items() if column.kind in ("category", "text")]
        self._by_frame = functools.partial(_through_frame, used, encoder.hints)
        self._kept = functools.lru_cache(CELLS_KEPT, typed=True)(self._by_frame)

    def _cells_of(self, given: Any) -> Mapping[str, Any] | None:
        """The cells by name, unless `given` is clearly not one row."""
        if type(given) is list and len(given) == 1 and isinstance(given[0], dict):
            given = given[0]
        if isinstance(given, dict) and (type(given) is dict or not is_sparse(given)):
            return given if self._slots else None
        if getattr(given, "shape", ())[:1] != (1,):
            return None
        if type(given) is np.ndarray and is_numeric(given) and given.shape == (1, len(self._names)):
            names, cells = self._names, given[0].tolist()
        elif isinstance(given, pl.DataFrame):
            names, cells = given.columns, given.row(0)
        elif is_instance(given, "pandas", "DataFrame"):
            names, cells = given.columns.tolist(), given.to_numpy(object)[0]
        else:
            return None
        named = dict(zip(names, cells, strict=True))
        # A fraction is spelled as a label by its column's precision, which a Python float has lost.
        if any(isinstance(cell := named.get(name), float) and cell % 1 > 0 for name in self._labelled):
            return None
        return named if len(named) == len(names) else None

    def encode(self, given: Any) -> tuple[Rows, dict[str, int]] | None:
        """What `FrameEncoder.encode_counting` gives, or None if that must look at the whole."""
        if not (cells := self._cells_of(given)):
            return None
        numbers, codes, unseen = list(map(cells.get, self._numbered)), [0] * self._codes, {}
        plain: Any = numbers if len(self._plain) == len(numbers) else list(map(cells.get, self._plain))
        # Finite numbers stand for themselves, and one test of them all is quicker than a reader for each.
        are_finite = NUMBERS.issuperset(map(type, plain)) and math.hypot(*plain) < LARGEST
        for name, read, own_numbers, own_codes in self._other_slots if are_finite else self._slots:
            if name not in cells:
                return None
            if not (piece := read(cells[name]) or self._unusual(name, read, cells[name])):
                return None
            numbers[own_numbers], codes[own_codes], is_unseen = piece
            if is_unseen:
                unseen[name] = 1
        return Rows.single(np.array([numbers], np.float64), np.array([codes], np.uint32)), unseen

    def _unusual(self, name: str, read: Reader, cell: Any) -> Piece | None:
        if isinstance(cell, np.generic) and (piece := read(cell := cell.item())):
            return piece
        if is_missing(cell):
            return self._kept(name, None)
        if type(cell) in NUMBERS or (type(cell) is str and len(cell) <= LONGEST_KEPT):
            return self._kept(name, cell)
        return self._by_frame(name, cell) if isinstance(cell, datetime.date | datetime.time) else None


def _through_frame(columns: Mapping[str, Column], hints: Mapping[str, str], name: str, cell: Any) -> Piece:
    rows, unseen = FrameEncoder([columns[name]], hints).encode_counting({name: [cell]})
    return tuple(rows.numbers[0].tolist()), tuple(rows.codes[0].tolist()), bool(unseen)


def _number_reader(column: Column, encoder: FrameEncoder) -> Reader:
    marks, present = missing_numbers(encoder.missing_words), (0,) * column.has_missing
    has_points = column.kind == "number" and Hint.of(encoder.hints, column.name).convention in (None, ".")

    def read(cell: Any) -> Piece | None:
        if type(cell) not in NUMBERS:
            if not (type(cell) is str and has_points and PLAIN_NUMBER.fullmatch(cell)):
                return None
            cell = float(cell)
        return ((cell,), present, False) if abs(cell) < LARGEST and cell not in marks else None

    return read


def _label_reader(column: Column, encoder: FrameEncoder) -> Reader:
    codes = column.codes

    def read(cell: Any) -> Piece | None:
        if type(cell) is not str:
            return None
        if cell not in codes and (cell := encoder.spelling(column, cell)) is None:
            return None
        return (), (codes.get(cell, UNKNOWN),), cell not in codes

    return read


def _text_reader(column: Column, _: FrameEncoder) -> Reader:
    present = (0,) * column.has_missing
    return lambda cell: ((np.log1p(len(cell)),), present, False) if type(cell) is str else None


def _moment_reader(column: Column, encoder: FrameEncoder) -> Reader:
    ticks_of = _since_midnight if column.kind == "time" else functools.partial(_since_epoch, column.zone)
    blanks = {word.strip() for word in encoder.missing_words}

    def read(cell: Any) -> Piece | None:
        try:
            ticks = None if type(cell) is str and cell in blanks else ticks_of(cell)
        except (ValueError, OverflowError, zoneinfo.ZoneInfoNotFoundError):
            return None
        if ticks is None:
            return None
        codes = [calendar_codes(part, ticks) for part in column.calendar]
        codes += [column.codes.get(ticks, UNKNOWN)] if column.levels else [0] * column.has_missing
        return (float(ticks) / MICROSECONDS[column.kind],), tuple(codes), False

    return read


def _since_midnight(cell: Any) -> int | None:
    if type(cell) is str and ISO_TIME.fullmatch(cell):
        cell = datetime.time.fromisoformat(cell)
    if type(cell) is not datetime.time:
        return None
    return ((cell.hour * 60 + cell.minute) * 60 + cell.second) * 10**6 + cell.microsecond


def _since_epoch(zone: str | None, cell: Any) -> int | None:
    if type(cell) is str and ISO_DATE.fullmatch(cell):
        cell = datetime.datetime.fromisoformat(cell)
        cell = cell.astimezone(datetime.UTC) if cell.tzinfo else cell
    if not isinstance(cell, datetime.date) or is_missing(cell):
        return None
    clock: Any = 0
    if isinstance(cell, datetime.datetime):
        if cell.tzinfo and not (cell.tzinfo is datetime.UTC and zone in (None, "UTC")):
            if zone is None or cell.year not in AGREED_YEARS:
                return None
            cell = cell.astimezone(zoneinfo.ZoneInfo(zone))
        clock = _since_midnight(cell.time())
    return (cell.toordinal() - EPOCH) * MICROSECONDS["date"] + clock


_READERS: dict[str, Callable[[Column, FrameEncoder], Reader]] = {
    "number": _number_reader,
    "boolean": _number_reader,
    "category": _label_reader,
    "text": _text_reader,
    "date": _moment_reader,
    "time": _moment_reader,
}
