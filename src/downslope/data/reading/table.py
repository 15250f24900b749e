"""One or more files, read as one typed table."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import polars as pl

from downslope.data.reading.ahead import ahead
from downslope.data.reading.columns.column import Brief, TextColumn
from downslope.data.reading.columns.survey import Batch
from downslope.data.reading.columns.typed import TypedColumn, as_text, column_for
from downslope.data.reading.formats import open_part
from downslope.data.reading.formats.part import Cells, Part, Request, matching
from downslope.data.reading.hints import EVERY_COLUMN, Hint, stored
from downslope.data.reading.inputs import InputFile, find_inputs
from downslope.data.reading.options import Kind, ReadOptions
from downslope.runtime.errors import DownslopeError, listing, suggestion

T = TypeVar("T")

BATCH_BYTES = 1 << 24


class _StartOver(BaseException):
    """Unwinds a consumer whose batches a later row proved wrong. Not an Exception, which it might catch."""


def open_table(
    inputs: Sequence[str | Path | InputFile],
    options: ReadOptions | None = None,
    expected: Mapping[str, Kind] | None = None,
    spellings: Mapping[str, Sequence[str]] | None = None,
    hints: Mapping[str, str] | None = None,
) -> "Table":
    """Open files, folders, patterns or "-" as one table. Only the first rows are read so far.

    `expected` gives a saved model's column kinds: those columns are read as that kind, or refused.
    `spellings` gives its labels, which the file's then match whatever their case and padding, and
    `hints` the `Table.hints` of its training data.
    """
    return Table(find_inputs(inputs), options or ReadOptions(), expected or {}, spellings or {}, hints or {})


class Table:
    """Columns by name, typed by all of their cells."""

    def __init__(
        self,
        files: Sequence[InputFile],
        options: ReadOptions,
        expected: Mapping[str, Kind],
        spellings: Mapping[str, Sequence[str]],
        hints: Mapping[str, str],
    ) -> None:
        self.paths = [file.path for file in files]
        self.size = sum(file.size for file in files)
        self.name = files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
        self._parts = [open_part(file, Request(options, list(expected))) for file in files]
        model_names = {found: name for name, found in matching(list(expected), self._parts[0].names).items()}
        own = [model_names.get(name, name) for name in self._parts[0].names]
        self._positions = [_positions(own, part, self._parts[0]) for part in self._parts]
        self._folder_columns = _folder_columns(files, own, expected)
        self.names = own + list(self._folder_columns)
        missing = tuple(dict.fromkeys([*options.missing, *Hint.of(hints, EVERY_COLUMN).missing]))
        options = replace(options, missing=missing)
        self.options = replace(options, kinds={self.find(name): kind for name, kind in options.kinds.items()})
        """As given, but with the kinds under the columns' own names."""
        self._expected, self._spellings, self._hints = expected, spellings, hints
        self.share_read = 0.0
        """Roughly how far the current reading has come, from 0 to 1."""
        self._finished: dict[str, TextColumn] = {}

    def find(self, name: str) -> str:
        """The column that `name` means, whatever its case and padding if only one fits."""
        if found := matching([name], self.names):
            return found[name]
        advice = suggestion(name, self.names)
        if self._parts[0].decisions.get("header row") == "none":
            advice = f"Its first row looks like data; if it holds the names, give --header-row 1. {advice}"
        elif len(self.names) == 1 and "separator" in self._parts[0].decisions:
            advice = f'It was read as the one column "{self.names[0][:80]}": check --separator.'
        raise DownslopeError(f'{self.name} has no column "{name}". {advice}')

    def read(
        self,
        consume: Callable[[Iterator[pl.DataFrame]], T],
        columns: Sequence[str] | None = None,
        batch_bytes: int = BATCH_BYTES,
        coded: bool = False,
    ) -> T:
        """Stream batches of one schema to `consume`, in row order, and return its result.

        The first rows decide the types for now. If a later row overturns them, the iterator unwinds
        `consume`, which is then called once more, with the types of the whole input. A table with no rows
        gives one empty batch. With `coded`, a batch has its labels as a Categorical where that comes free.
        """
        names = self.names if columns is None else self._found(columns)
        readers = {name: self._finished.get(name) or self._reader(name) for name in names}
        try:
            return _offer(consume, self._typed(readers, batch_bytes, coded))
        except _StartOver:
            pass
        return _offer(consume, self._typed(readers, batch_bytes, coded))

    def frame(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return self.read(lambda batches: pl.concat(batches), columns)

    @property
    def decisions(self) -> dict[str, str]:
        """How the files were read: their format, encoding, separator, header row and so on."""
        found: dict[str, dict[str, None]] = {}
        for part in self._parts:
            for topic, decision in part.decisions.items():
                found.setdefault(topic, {})[decision] = None
        return {topic: ", ".join(decisions) for topic, decisions in found.items()}

    @property
    def column_notes(self) -> dict[str, str]:
        """How each column read so far was spelled, if that was anything special."""
        return {
            name: "; ".join(said) for name, column in self._finished.items() if (said := column.describe())
        }

    @property
    def hints(self) -> dict[str, str]:
        """What was taken as missing, for a model to keep and give back to `open_table` or `type_frame`."""
        strays = {name: Hint(column.strays()) for name, column in self._finished.items()}
        return stored(strays | {EVERY_COLUMN: Hint(self.options.missing)})

    @property
    def notes(self) -> list[str]:
        """What a user must be told: skipped rows, merged labels and stray words."""
        notes = [note for part in self._parts for note in part.opening_notes][:10]
        for what in dict.fromkeys(what for part in self._parts for what in part.remarks):
            parts = [part for part in self._parts if what in part.remarks]
            count, place = (
                sum(part.remarks[what].count for part in parts),
                parts[0].place(parts[0].remarks[what].line),
            )
            notes.append(
                f"1 row {what} ({place})." if count == 1 else f"{count:,} rows {what} (first: {place})."
            )
        return notes + [note for column in self._finished.values() for note in column.notes()]

    def _found(self, columns: Sequence[str]) -> list[str]:
        names = set(self.names)
        return [name if name in names else self.find(name) for name in columns]

    def _reader(self, name: str) -> TextColumn:
        given, expected = self.options.kinds.get(name), self._expected.get(name)
        strict = expected is not None and given != expected
        labels, hint = self._spellings.get(name, ()), Hint(Hint.of(self._hints, name).missing)
        brief = Brief(name, self.options, expected or given, strict, labels, hint)
        if name in self._folder_columns:
            return TextColumn(brief)
        dtypes = [part.dtypes[at[name]] for part, at in zip(self._parts, self._positions, strict=True)]
        return column_for(brief, dtypes, self.name)

    def _typed(
        self, readers: dict[str, TextColumn], batch_bytes: int, coded: bool
    ) -> Generator[pl.DataFrame | bool, None, None]:
        """Typed batches or, once they prove wrong, False for each further batch that is only surveyed."""
        learning = {name: reader for name, reader in readers.items() if name not in self._finished}
        verdicts, on_course = None, True
        with closing(self._batches(readers, batch_bytes)) as source:
            for rows, batches in source:
                for name, reader in learning.items():
                    reader.observe(batches[name])
                latest = [reader.verdict() for reader in learning.values()]
                verdicts = verdicts or latest
                on_course = on_course and latest == verdicts and None not in latest
                yield on_course and _frame(
                    [reader.convert(batches[name], coded).alias(name) for name, reader in readers.items()],
                    rows,
                )
        for reader in learning.values():
            reader.finish()
        self._finished |= learning
        if not on_course:
            raise _StartOver
        if verdicts is None:
            yield pl.DataFrame(schema={name: reader.dtype for name, reader in readers.items()})

    def _batches(
        self, readers: dict[str, TextColumn], batch_bytes: int
    ) -> Generator[tuple[int, dict[str, Batch]], None, None]:
        bytes_done = 0
        for number, part in enumerate(self._parts):
            own = {at: readers[name] for name, at in self._positions[number].items() if name in readers}
            fixed = {name: values[number] for name, values in self._folder_columns.items() if name in readers}
            numeric = partial(_numeric, own, part.file.name)
            with closing(part.batches(list(own), max(batch_bytes, 16), numeric)) as source:
                for cells in source:
                    self.share_read = (bytes_done + part.share_read * part.file.size) / self.size
                    if cells.rows:
                        yield cells.rows, _by_name(part, cells, own, fixed)
            bytes_done += part.file.size


def _offer(
    consume: Callable[[Iterator[pl.DataFrame]], T], typed: Generator[pl.DataFrame | bool, None, None]
) -> T:
    with closing(ahead(typed)) as batches:
        return consume(batch for batch in batches if isinstance(batch, pl.DataFrame))


def _by_name(
    part: Part, cells: Cells, readers: Mapping[int, TextColumn], fixed: Mapping[str, str | None]
) -> dict[str, Batch]:
    """Each column's cells, in the form that its reader takes."""
    columns = {name: pl.repeat(cell, cells.rows, dtype=pl.String, eager=True) for name, cell in fixed.items()}
    for (at, reader), column in zip(readers.items(), cells.columns, strict=True):
        is_ready = part.dtypes[at] == pl.String or isinstance(reader, TypedColumn)
        columns[reader.brief.name] = column if is_ready else as_text(column, reader.brief.name)

    def place(row: int) -> str:
        return part.place(cells.line(row))

    return {name: Batch(column, part.file.name, place, part.habits) for name, column in columns.items()}


def _frame(columns: list[pl.Series], rows: int) -> pl.DataFrame:
    return pl.DataFrame(columns) if columns else pl.DataFrame(height=rows)


def _numeric(readers: Mapping[int, TextColumn], file: str) -> list[int]:
    return [position for position, reader in readers.items() if reader.takes_numbers(file)]


def _positions(names: Sequence[str], part: Part, first: Part) -> dict[str, int]:
    """Where the table's columns stand in one of its files."""
    if part is first:
        return {name: position for position, name in enumerate(names)}
    found = matching(names, part.names)
    lacking, used = [name for name in names if name not in found], set(found.values())
    extra = [name for name in part.names if name not in used]
    if lacking or extra:
        faults = [f"lacks {listing(lacking, 5)}"] * bool(lacking) + [f"adds {listing(extra, 5)}"] * bool(
            extra
        )
        raise DownslopeError(
            f"{part.file.name} does not have the columns of {first.file.name}: it {' and '.join(faults)}."
        )
    positions = {name: position for position, name in enumerate(part.names)}
    return {name: positions[found[name]] for name in names}


def _folder_columns(
    files: Sequence[InputFile], names: Sequence[str], expected: Mapping[str, Kind]
) -> dict[str, list[str | None]]:
    """Columns that Spark and its like move into folder names, as in year=2024/part-0.parquet."""
    folders = [
        dict(part.split("=", 1) for part in file.path.parent.parts if "=" in part[1:]) for file in files
    ]
    columns: dict[str, list[str | None]] = {}
    for name in folders[0]:
        values = [folder[name] for folder in folders if name in folder]
        if len(values) == len(files) and name not in names and (len(set(values)) > 1 or name in expected):
            columns[name] = [
                None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for value in values
            ]
    return columns
