"""Numbers: plain, or with a decimal comma, thousands marks, a currency, a percent sign or a unit."""

import math
import re

import polars as pl

from downslope.data.reading.columns.spelling import DIGITS, MINUS_SIGNS, NUMBER, PADDING, Habits, words_of
from downslope.data.reading.columns.survey import Batch, Example, Parsed, Survey, is_missing

POINT, COMMA = 0, 1

_WHOLE = "[0-9]*|[1-9][0-9]{0,2}(?:[' ][0-9]{3})+"
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_WITH_POINT = rf"^(?:{_WHOLE}|[1-9][0-9]{{0,2}}(?:,[0-9]{{2,3}})*,[0-9]{{3}})(?:\.[0-9]*)?{_EXPONENT}$"
_WITH_COMMA = rf"^(?:{_WHOLE}|[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+)(?:,[0-9]*)?{_EXPONENT}$"
_CODE = re.compile(r"[A-Z]{1,3}-?\d[\w.]*|\d+[A-Z]{1,2}")
_CALENDAR = re.compile("day|dd|doy|week|month|mnth|mon|mm|year|yy|time|hour|hr|hh|minute|min|second|sec")
_VARIED = 20
_RECENT_DAYS = range(36_526, 49_310)  # 2000 to 2034


class Numbers(Survey):
    noun = "a number"
    conventions = (".", ",")
    option = "--decimal"

    def __init__(self, name: str, given: str | None, hint: str | None, whole: bool = True) -> None:
        super().__init__(given, hint)
        self.whole = whole
        self._may_be_padded = any(map(_CALENDAR.fullmatch, words_of(name)))  # 07 is July, not a code
        self._overflows = False
        self._code: Example | None = None
        self._distinct: set[float | None] = set()
        self._units: dict[str, str] = {}
        self._marks: set[str] = set()
        self._large_without_unit = False

    @property
    def dtype(self) -> pl.DataType:
        return pl.Int64() if self.whole and not self._overflows else pl.Float64()

    def parse(self, cells: pl.Series, convention: int | None) -> Parsed:
        if cells.dtype != pl.String:
            return Parsed(_without_nan(cells))
        if convention == COMMA and not cells.str.contains(".", literal=True).any():
            values = self._cast(cells.str.replace(",", ".", literal=True))
            if values.null_count() == cells.null_count():
                return Parsed(values)
        values = self._cast(cells)
        rows = _unread(cells, values)
        if rows is not None and cells.gather(rows).str.contains(f"^[{PADDING}]|[{PADDING}]$").any():
            cells = cells.str.strip_chars(PADDING)
            values = self._cast(cells)
            rows = _unread(cells, values)
        second = None
        if values.dtype == pl.Float64 and convention != POINT:
            second = _read(cells.str.strip_chars_start("+-"), COMMA) * values.sign().replace(0, 1)
            second = second.zip_with(cells.str.contains(".", literal=True), values)
        if rows is None:
            return Parsed(values, second)
        return self._with_formatted(Parsed(values, second), cells.gather(rows), rows)

    def _cast(self, cells: pl.Series) -> pl.Series:
        if self.whole:
            integers = cells.cast(pl.Int64, strict=False)
            rows = _unread(cells, integers)
            if rows is None or not _without_nan(cells.gather(rows).cast(pl.Float64, strict=False)).count():
                return integers
        return _without_nan(cells.cast(pl.Float64, strict=False))

    def _with_formatted(self, plain: Parsed, cells: pl.Series, rows: pl.Series) -> Parsed:
        """Add the cells at `rows`, which are more than a sign and digits."""
        if not cells.str.contains(r"\d").any():
            return plain
        cells = cells.str.normalize("NFKC").str.replace(MINUS_SIGNS, "-").str.replace_all("\u2019", "'")
        fits = cells.str.contains(f"^(?:{NUMBER})$")
        if not fits.any():
            return plain
        cells, rows = cells.filter(fits), rows.filter(fits)
        digits = cells.str.extract(DIGITS, 0)
        units = cells.str.replace(DIGITS, "").str.strip_chars("-+() ")
        sign = 1 - 2 * cells.str.contains(r"^[^0-9]*[-(]|-$").cast(pl.Int8)
        percent = (units == "%") if (units == "%").any() else None
        readings = [_read(digits, convention, percent) * sign for convention in (POINT, COMMA)]
        read = readings[POINT].is_not_null() | readings[COMMA].is_not_null()
        if not read.any():
            return plain
        for unit in units.filter(read).unique(maintain_order=True).head(5):
            if unit and unit not in self._units:
                self._units[unit] = cells.filter(read & (units == unit))[0]
        if digits.filter(read).str.contains(r"[0-9][' ,.][0-9]{3}[ ,.]|[' ]").any():
            self._marks.add("thousands marks")
        first, second = (
            (plain.first if known is None else known).cast(pl.Float64).clone().scatter(rows, reading)
            for known, reading in zip(plain, readings, strict=True)
        )
        return Parsed(first, second)

    def learn(self, batch: Batch, values: pl.Series) -> None:
        if values.null_count() == len(values):
            return
        cells = batch.cells
        if self.whole and self._code is None and cells.dtype == pl.String:
            self._code = self._find_code(batch, values)
            if self._code and values.dtype == pl.Float64:
                self._overflows = True
                return
        self.whole &= values.dtype == pl.Int64
        if not self._large_without_unit:
            bare = (
                values.filter(~cells.str.contains("%"))
                if "%" in self._units and cells.dtype == pl.String
                else values
            )
            self._large_without_unit = any(abs(v or 0) > 1 for v in bare[:50].to_list())
        if len(self._distinct) <= _VARIED:
            self._distinct.update((values.unique() if self.misfits else values)[:200].to_list())

    def _find_code(self, batch: Batch, values: pl.Series) -> Example | None:
        """A cell such as 007, or one of more digits than a number can keep."""
        cells = batch.cells
        if values.dtype == pl.Float64:
            long = cells.head(200).str.contains("^ *[0-9]{16,} *$")
            is_long = long.any() and (long | is_missing(cells.head(200))).all()
            return batch.example(long.arg_true()[0]) if is_long else None
        if self._may_be_padded:
            return None
        padded = (cells.str.contains("^ *0[0-9]") & values.is_not_null()).arg_true()
        return batch.example(padded[0]) if len(padded) else None

    def suits(self) -> bool:
        if sum(_CODE.fullmatch(word) is not None for word in self.strays) > 1:
            return False  # such as diagnoses 250.1, V27 and E909
        if len(self._distinct) > _VARIED:
            return super().suits() or (len(self.strays) <= 3 and self.misfits <= 4 * self.fits)
        # A frequent word beside a few numbers is one more level: 2, 4 and "more" doors.
        return super().suits() and self.misfits <= max(1, self.fits / 100)

    def may_be_dates(self) -> bool:
        """Whether the first values are all day numbers of recent years, as spreadsheets count them."""
        values = self._distinct - {None}
        return self.whole and len(values) >= _VARIED and all(value in _RECENT_DAYS for value in values)

    def objection(self) -> str | None:
        if self._code and self.whole:
            return f"codes such as {self._code}"
        return self.mixed_units()

    def mixed_units(self) -> str | None:
        if len(self._units) > 1:
            return "mixed units, as in " + " and ".join(
                f'"{cell}"' for cell in list(self._units.values())[:2]
            )
        if self._large_without_unit and "%" in self._units:
            return f'percentages such as "{self._units["%"]}" among numbers above 1'
        return None

    def habit(self, habits: Habits, cell: str) -> int | None:
        """For "1.234" or "1,234"."""
        if habits.decimal == ".":
            return POINT
        if habits.decimal == ",":
            return None if "." in cell and habits.separator == "," else COMMA
        if "$" in cell or "£" in cell or habits.separator in (",", None):
            return POINT
        if habits.separator == ";":  # chosen by spreadsheets where the comma is the decimal mark
            return None if "." in cell else COMMA
        return POINT if "." in cell else None

    def describe(self) -> list[str]:
        found = ["decimal comma"] * any(self.choice(file) == COMMA for file in self.votes)
        doubts = [(votes.doubt.cell, self.choice(file)) for file, votes in self.votes.items() if votes.doubt]
        if self._marks or any(self.conventions[1 - (choice or 0)] in cell for cell, choice in doubts):
            found.append("thousands marks")
        return found + ["percentages, as fractions" if unit == "%" else f"in {unit}" for unit in self._units]


def _unread(cells: pl.Series, values: pl.Series) -> pl.Series | None:
    if values.null_count() == cells.null_count():
        return None
    return (values.is_null() & cells.is_not_null()).arg_true()


def _without_nan(values: pl.Series) -> pl.Series:
    return values.fill_nan(None) if math.isnan(values.sum()) else values


def _read(digits: pl.Series, convention: int, percent: pl.Series | None = None) -> pl.Series:
    fits = digits.str.contains(_WITH_COMMA if convention == COMMA else _WITH_POINT)
    if not fits.any():
        return digits.clear(len(digits)).cast(pl.Float64)
    if convention == COMMA:
        digits = digits.str.replace_many([".", " ", "'", ","], ["", "", "", "."])
    else:
        digits = digits.str.replace_many([",", " ", "'"], ["", "", ""])
    values = digits.cast(pl.Float64, strict=False)
    if percent is not None:
        # Moving the point in the text gives the very number that a file of fractions would.
        values = (
            (digits + "e-2").cast(pl.Float64, strict=False).fill_null(values / 100).zip_with(percent, values)
        )
    return values.set(~fits.fill_null(False), None)
