"""Writing a table batch by batch, in the format that the file's name asks for."""

import gzip
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from downslope.runtime.errors import DownslopeError
from downslope.runtime.files import replacing

# What a spreadsheet would run. The full-width signs count in East Asian editions of Excel.
_FORMULA = "^(?:[\t\r]|\\s*[=+\\-@\uff1d\uff0b\uff0d\uff20])"
_HARMLESS = r"^[+-](?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)?$"
_UNWRITTEN = (".xlsx", ".xls", ".ods", ".json", ".zip", ".bz2", ".xz", ".zst", ".feather", ".arrow")


def write_table(batches: Iterable[pl.DataFrame], path: Path | None) -> int:
    """Write batches of one schema to `path`, or as CSV to standard output, and count the rows.

    The suffix picks Parquet, JSON Lines, TSV or else CSV, and a further ".gz" compresses the text formats.
    If the batches fail midway, nothing is printed and an existing file stays whole.
    """
    rows = 0

    def counted() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for batch in batches:
            rows += batch.height
            yield batch

    if path is None:
        _write_standard_output(counted())
    else:
        _write_file(counted(), path)
    return rows


def _write_file(batches: Iterator[pl.DataFrame], path: Path) -> None:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in _UNWRITTEN:
        raise DownslopeError(f"Cannot write {path.name}: end its name in .csv, .tsv, .parquet or .jsonl.")
    with replacing(path) as temporary, ExitStack() as stack:
        stream: Any = stack.enter_context(temporary.open("wb"))
        if name.endswith(".gz"):
            # No name or time in the header, so that the same table gives the same bytes.
            stream = stack.enter_context(gzip.GzipFile("", "wb", 4, stream, mtime=0))
        if suffix in (".parquet", ".pq"):
            _write_parquet(batches, stream)
        elif suffix in (".jsonl", ".ndjson"):
            for batch in batches:
                stream.write(batch.write_ndjson().encode())
        else:
            _write_delimited(batches, stream.write, "\t" if suffix == ".tsv" else ",")


def _write_standard_output(batches: Iterator[pl.DataFrame]) -> None:
    """What is printed cannot be taken back, so nothing is until the last batch has come."""
    with tempfile.SpooledTemporaryFile(1 << 24) as held:
        try:
            _write_delimited(batches, held.write, ",")
        except OSError as error:
            raise DownslopeError(f"Cannot write in {tempfile.gettempdir()}: {error.strerror}.") from None
        held.seek(0)
        sys.stdout.flush()
        if hasattr(sys.stdout, "buffer"):
            shutil.copyfileobj(held, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        else:
            sys.stdout.write(held.read().decode())


def _write_delimited(
    batches: Iterator[pl.DataFrame], write: Callable[[bytes], object], separator: str
) -> None:
    for position, batch in enumerate(batches):
        if position == 0:
            # Written as a row, since two names can be the same once escaped.
            names = pl.DataFrame([batch.columns], orient="row")
            write(_escaped(names).write_csv(include_header=False, separator=separator).encode())
        write(_escaped(batch).write_csv(include_header=False, separator=separator).encode())


def _escaped(batch: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would take for a formula."""
    cells = pl.col(pl.String)
    runs = cells.str.contains(_FORMULA) & ~cells.str.contains(_HARMLESS)
    return batch.with_columns(
        (pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String)
    ).with_columns(pl.when(runs).then(cells.str.replace("^", "'")).otherwise(cells))


def _write_parquet(batches: Iterator[pl.DataFrame], stream: IO[bytes]) -> None:
    """Polars writes Parquet only from a frame or a query, so the batches are offered as a query."""
    from polars.io.plugins import register_io_source

    first = next(batches, pl.DataFrame())
    failures: list[BaseException] = []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from chain([first], batches)
        except BaseException as failure:  # Polars would wrap it in an error of its own
            failures.append(failure)

    try:
        register_io_source(source, schema=first.schema).sink_parquet(stream)
    except pl.exceptions.ComputeError as error:
        if code := re.search(r"\(os error (\d+)\)", str(error)):  # such as a full disk
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise
    if failures:
        raise failures[0]
