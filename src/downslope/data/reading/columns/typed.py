"""Columns that their files have typed already, as Parquet does."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from downslope.data.reading.columns.column import Brief, TextColumn, without_numbers
from downslope.data.reading.columns.survey import Batch
from downslope.runtime.errors import DownslopeError


class TypedColumn(TextColumn):
    """Passes its cells through, in the one type that suits every file."""

    def __init__(self, brief: Brief, dtype: pl.DataType) -> None:
        super().__init__(replace(brief, kind="text"))
        self._dtype = dtype

    @property
    def dtype(self) -> pl.DataType:
        return self._dtype

    def observe(self, given: Batch) -> None:
        pass

    def convert(self, given: Batch, coded: bool = False) -> pl.Series:
        return without_numbers(given.cells.cast(self._dtype), self.brief.options.missing)


def column_for(brief: Brief, dtypes: Sequence[pl.DataType], file: str) -> TextColumn:
    """The reader of a column with these types in its files. All but a `TypedColumn` take text."""
    distinct = list(dict.fromkeys(dtype for dtype in dtypes if dtype != pl.Null))
    for dtype in distinct:
        if dtype.is_nested() or dtype == pl.Object:
            raise DownslopeError(
                f'Column "{brief.name}" of {file} holds {dtype.base_type()} values, which no model takes. '
                "Leave it out with --drop, or spread it over plain columns."
            )
    if distinct and all(isinstance(dtype, pl.Categorical | pl.Enum) for dtype in distinct):
        return TextColumn(replace(brief, kind=brief.kind or "category"))
    common = _common_type(distinct)
    if common is not None and brief.kind in _kinds_of(common):
        return TypedColumn(brief, common)
    return TextColumn(brief)


def _common_type(dtypes: Sequence[pl.DataType]) -> pl.DataType | None:
    if not dtypes:
        return None
    if len(dtypes) == 1 and not dtypes[0].is_decimal():
        return dtypes[0]
    if all(dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128) for dtype in dtypes):
        return pl.Int64()
    return pl.Float64() if all(dtype.is_numeric() for dtype in dtypes) else None


def _kinds_of(dtype: pl.DataType) -> tuple[str | None, ...]:
    if dtype.is_numeric():
        return None, "number"
    if dtype == pl.Boolean:
        return None, "boolean"
    if dtype in (pl.Time, pl.Duration):
        return None, "number", "date"
    return (None, "date") if dtype.is_temporal() else ()


def as_text(cells: pl.Series, name: str) -> pl.Series:
    """Typed cells as a text file would have them."""
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_seconds(fractional=True)
    if cells.dtype.is_float():
        return cells.cast(pl.String).str.strip_suffix(".0")
    try:
        return cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise DownslopeError(
            f'Column "{name}" holds bytes that are not text. Leave it out with --drop.'
        ) from None
