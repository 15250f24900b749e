"""Columns of an in-memory frame that hold numbers or dates as text."""

from collections.abc import Mapping
from typing import cast

import polars as pl

from downslope.data.reading.columns.booleans import Booleans
from downslope.data.reading.columns.column import Brief, TextColumn, without_numbers
from downslope.data.reading.columns.labels import new_categorical
from downslope.data.reading.columns.spelling import Habits, is_missing_word, looks_like_value
from downslope.data.reading.columns.survey import Batch, Survey
from downslope.data.reading.hints import EVERY_COLUMN, Hint, stored
from downslope.data.reading.options import Kind, ReadOptions
from downslope.runtime.errors import DownslopeError, warn

_PROBES = 16
_FEW_LEVELS = 200
_LONG = 20_000  # rows, from which it pays to read each different cell once


def type_frame(
    frame: pl.DataFrame, expected: Mapping[str, Kind] | None = None, hints: Mapping[str, str] | None = None
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Read String columns as the numbers or dates that they hold, by the rules for files.

    Labels stay as they are. `expected` gives a fitted model's kinds. The hints that come back record what a
    few rows could not show, such as a day-first order: pass them in with the rows to predict.
    """
    expected, hints, typed, learned = expected or {}, hints or {}, [], {}
    options = ReadOptions(missing=tuple(Hint.of(hints, EVERY_COLUMN).missing))
    for name, dtype in frame.schema.items():
        kind = expected.get(name)
        if options.missing and dtype.is_numeric():
            typed.append(without_numbers(frame.get_column(name), options.missing))
        is_text = dtype == pl.String or (kind is not None and dtype == pl.Categorical)
        if not is_text or kind in ("category", "text"):
            continue
        cells = frame.get_column(name).alias("").cast(pl.String)  # Polars takes a name like ^a$ for a pattern
        if kind is None and _holds_words(cells):
            continue
        brief = Brief(name, options, kind, hint=Hint.of(hints, name))
        column, batch = _observed(brief, cells)
        survey = column.meaning
        if survey is None or (kind is None and isinstance(survey, Booleans)):
            continue
        _check(name, survey, is_expected=kind is not None)
        values = column.convert(batch)
        values = values if len(values) == len(cells) else cells.replace_strict(batch.cells, values)
        typed.append(values.alias(name))
        if name not in hints:
            choice = survey.choice(batch.file)
            learned[name] = Hint(column.strays(), None if choice is None else survey.conventions[choice])
    return (frame.with_columns(typed) if typed else frame), {**hints, **stored(learned)}


def coded_if_words(levels: pl.Series, rows: int) -> pl.Series:
    """A long column's distinct cells, as a Categorical if all are words, so that no row is hashed again."""
    if rows < _LONG or len(levels) > _FEW_LEVELS:
        return levels
    words = [level for level in levels if not is_missing_word(level)]
    return levels.cast(new_categorical()) if words and not any(map(looks_like_value, words)) else levels


def _observed(brief: Brief, cells: pl.Series) -> tuple[TextColumn, Batch]:
    """The batch holds only the distinct cells if they are few and agree, so that counts decide nothing."""

    def observe(some: pl.Series) -> tuple[TextColumn, Batch]:
        column, batch = TextColumn(brief), Batch(some, "", lambda row: f"row {row:,}", Habits())
        column.observe(batch)
        return column, batch

    if len(cells) >= _LONG and cast(int, cells.approx_n_unique()) < len(cells) / 4:
        column, batch = observe(cells.unique(maintain_order=True))
        survey = column.meaning
        if survey and not survey.misfits and not all(survey.votes[""].counts) and not survey.open_doubt(""):
            return column, batch
    return observe(cells)


def _holds_words(cells: pl.Series) -> bool:
    probes = cells.gather_every(max(1, len(cells) // _PROBES)).to_list()
    words = [cell for cell in probes if cell is not None and not is_missing_word(cell)]
    return len(words) > len(probes) / 2 and not any(map(looks_like_value, words))


def _check(name: str, survey: Survey, is_expected: bool) -> None:
    if doubt := survey.open_doubt(name):
        raise DownslopeError(f"{doubt} Convert the column from text first.")
    if survey.first_stray is None:
        return
    found = f'Column "{name}" has {survey.first_stray}, which is not {survey.noun}'
    # A fold of the training rows can hold a stray word that the fitted folds did not.
    if is_expected and not survey.suits():
        raise DownslopeError(f"{found}. Mend the cell, or make it null.")
    count = f" ({survey.misfits:,} such cells)" if survey.misfits > 1 else ""
    warn(f"{found}, and is read as missing{count}.")
