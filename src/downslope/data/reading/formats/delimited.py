"""CSV and its relatives. Polars parses every chunk that is regular, and a careful splitter the others."""

import re
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from functools import cache
from itertools import islice

import numpy as np
import polars as pl

from downslope.data.reading.formats.dialect import OpenQuoteError, Row, find_dialect, sample_rows
from downslope.data.reading.formats.grid import Block, Grid, is_blank
from downslope.data.reading.formats.parser import Parser, Plan
from downslope.data.reading.formats.part import Cells, Numeric, Request
from downslope.data.reading.formats.plain import PlainColumns
from downslope.data.reading.formats.text import Chunk, Text, count_byte
from downslope.data.reading.limits import MOST_ROW_BYTES
from downslope.runtime.errors import DownslopeError

_BLANK_LINE = re.compile(rb"\n(?=\r?\n)")
_LEAST_BYTES_A_COLUMN = 2000  # a batch costs something for each column, however few its rows
_MOST_BATCH_BYTES = 1 << 25


class Delimited(Grid):
    def __init__(self, text: Text, request: Request) -> None:
        super().__init__(text.file)
        self.text = text
        head, wanted = text.head, (request.options.header_row or 0) + 10
        while not head.last and head.data.count(b"\n") < wanted and len(head.data) < MOST_ROW_BYTES:
            head = text.first(4 * len(head.data) + (1 << 20))
        content = text.decode(head.data, 1)
        self.dialect = find_dialect(self.file.name, content, request.options)
        self.decisions = {"format": "text", "encoding": text.encoding or "utf-8", **self.dialect.describe()}
        self.separator = self.dialect.separator
        skipped = max(wanted - 11, 0)
        self._lay_out_from(content.split("\n", skipped)[-1], skipped, request)
        del text.head  # a folder can hold thousands of files
        self._prefix = self._new_parser().header

    def _new_parser(self) -> Parser:
        return Parser(self.layout.width, self.dialect.separator[0])

    def _lay_out_from(self, content: str, skipped: int, request: Request) -> None:
        rows: list[Row] = []
        try:
            rows.extend(islice(self.dialect.rows(content, skipped + 1), 5000))
        except OpenQuoteError as quote:
            if self.text.head.last or not quote.may_close or not rows:
                raise self._unclosed(quote.line) from None
        if skipped:
            self.remark("above the data skipped", 1, skipped)
        self.lay_out(rows, request)
        names = self.layout.header and self.layout.header.cells
        body = [
            cells
            for line, cells in rows
            if line >= self.layout.first_line and len(cells) == self.layout.width and cells != names
        ]
        self._plain = PlainColumns(body, self.separator == "," and self.habits.decimal != ",")
        self._misjudged = False
        if (header := self.layout.header) and self.layout.first_line == header.line + 1:
            breaks = sum(cell.count("\n") for row in rows if row.line == header.line for cell in row.cells)
            self.layout = self.layout._replace(first_line=header.line + breaks + 1)

    def batches(
        self, positions: Sequence[int], batch_bytes: int, numeric: Numeric
    ) -> Generator[Cells, None, None]:
        self.start_pass()
        size = max(batch_bytes, min(_LEAST_BYTES_A_COLUMN * (self.layout.width - 500), _MOST_BATCH_BYTES))
        needed = {self.kept[position] for position in positions} | {self.kept[-1]}
        if self.unnamed:
            needed = set(range(self.layout.width))
        line, unfinished = self.layout.first_line, b""
        parser = self._new_parser()
        with closing(parser.feed(self.text.chunks(size, self._prefix, line - 1), self._plain)) as chunks:
            for data, last in chunks:
                if unfinished:
                    data = b"".join((self._prefix, unfinished, memoryview(data)[len(self._prefix) :]))
                data, unfinished, is_even = self._whole_rows(data, last)
                numbers = {self.kept[position] for position in numeric()}
                block = (
                    self._quick_block(parser, Chunk(data, last), line, needed, numbers) if is_even else None
                )
                if block is None:
                    block, cut = self._careful_block(Chunk(data, last), line)
                    data, unfinished = data[:cut], data[cut:] + unfinished
                line += count_byte(data, "\n") - 1 if self._is_quoted(data) else block.rows
                if len(unfinished) > MOST_ROW_BYTES:
                    raise self._unclosed(line)
                if len(block.columns) == self.layout.width and block.columns[self.kept[-1]].has_nulls():
                    needed = set(block.columns)  # it would be asked for again in every chunk
                cells = self.tidied(block, positions)
                if self._misjudged and not last:
                    self._plain.reconsider(
                        dict(zip((self.kept[p] for p in positions), cells.columns, strict=True))
                    )
                self._misjudged = False
                yield cells
        if unfinished:  # only a stretch that is cut from a file can end so
            raise self._unclosed(line)
        self.decisions["encoding"] = self.text.encoding or "utf-8"

    def _is_quoted(self, data: bytes) -> bool:
        return self.dialect.quote is not None and self.dialect.quote.encode() in data

    def _whole_rows(self, data: bytes, last: bool) -> tuple[bytes, bytes, bool]:
        """Set aside a last row whose quoted cell seems to go on, and say if the other quotes pair up."""
        quote = str(self.dialect.quote)
        if not self._is_quoted(data) or count_byte(data, quote) % 2 == 0:
            return data, b"", True
        end, quotes = len(data), 0
        for _ in range(0 if last else 1000):
            start = data.rfind(b"\n", 0, end - 1) + 1
            quotes += data.count(quote.encode(), start, end)
            if quotes % 2:
                return data[:start], data[start:], True
            if (end := start) <= len(self._prefix):
                break
        return data, b"", False

    def _quick_block(
        self, parser: Parser, chunk: Chunk, line: int, needed: Collection[int], numbers: Collection[int]
    ) -> Block | None:
        """The chunk as Polars reads it, if every row provably has the right number of cells."""
        data, width = chunk.data, self.layout.width
        quoted = self._is_quoted(data)
        if not self.dialect.is_standard:
            return None
        # The last chunk is read whole, since totals and footnotes show only in whole rows.
        wanted = range(width) if quoted or chunk.last else sorted(needed)
        columns = self._parsed(parser, data, wanted, numbers, quoted)
        if columns and len(columns) < width and is_blank(columns[self.kept[-1]]).any():
            columns = self._parsed(parser, data, range(width), numbers, quoted)
        if columns is None or not self._is_regular(data, columns, quoted):
            return None
        rows = len(columns[self.kept[-1]])

        @cache
        def lines() -> Sequence[int]:
            if not quoted or count_byte(data, "\n") - data.endswith(b"\n") == rows:
                return range(line, line + rows)
            starts = [row.line for row in sample_rows(self.dialect, data.decode(), rows + 1)[1:]]
            return [line + start - 2 for start in starts] + [line] * (rows - len(starts))

        block = Block(columns, lambda row: lines()[row], chunk.last)
        if self._plain.missing and numbers and self.empty_rows(block).any():
            return self._quick_block(parser, chunk, line, needed, ())  # a row of "NA" is not an empty row
        return block

    def _parsed(
        self, parser: Parser, data: bytes, wanted: Sequence[int], numbers: Collection[int], quoted: bool
    ) -> dict[int, pl.Series] | None:
        plain = self._plain.among(numbers, parser.zeros_lead)
        for dtypes in [plain, {}] if plain else [{}]:
            missing = {at: word for at, word in self._plain.missing.items() if at in dtypes}
            plan = Plan(list(wanted), dtypes, missing, self.dialect.quote if quoted else None)
            if (columns := parser.parse(data, plan)) is not None:
                return columns
            self._misjudged = True
        return None

    def _is_regular(self, data: bytes, columns: dict[int, pl.Series], quoted: bool) -> bool:
        """Count separators: Polars pads short rows, and overlooks long ones unless it reads all columns."""
        width, separator = self.layout.width, self.dialect.separator
        whole, final = len(columns) == width, columns[self.layout.width - 1]
        if whole and not final.has_nulls():
            return True
        lacking = (len(final) + 1) * (width - 1) - count_byte(data, separator)
        if quoted:
            cells = [column for column in columns.values() if column.dtype == pl.String]
            lacking += sum(int(column.str.count_matches(separator, literal=True).sum()) for column in cells)
        return lacking == 0 or (whole and lacking == len(_BLANK_LINE.findall(data)) * (width - 1))

    def _careful_block(self, chunk: Chunk, line: int) -> tuple[Block, int]:
        """The chunk's whole rows, and where they end."""
        content = self.text.decode(chunk.data[len(self._prefix) :], line)
        width, end = self.layout.width, len(chunk.data)
        cells, lines, sizes = [], [], []
        try:
            for row in self.dialect.rows(content, line):
                size = len(row.cells)
                if size != width:
                    self._fit(row)
                cells += row.cells
                lines.append(row.line)
                sizes.append(size)
        except OpenQuoteError as quote:
            if chunk.last or not quote.may_close:
                raise self._unclosed(quote.line) from None
            end -= len(content[quote.offset :].encode())
        flat = pl.Series(cells, dtype=pl.String).replace("", None)
        columns = {at: flat.gather_every(width, at) for at in range(width)}
        return Block(columns, lines.__getitem__, chunk.last, np.array(sizes, int)), end

    def _fit(self, row: Row) -> None:
        width = self.layout.width
        if any(cell.strip() for cell in row.cells[width:]):
            raise DownslopeError(
                f"{self.place(row.line)} has {len(row.cells)} cells, but the table has {width} columns. "
                f"Put quotes around a cell that holds the separator ({self.decisions['separator']}), "
                "or check --separator and --header-row."
            )
        row.cells[:] = (row.cells + [""] * width)[:width]

    def _unclosed(self, line: int) -> DownslopeError:
        return DownslopeError(
            f"{self.place(line)} opens a quote ({self.dialect.quote}) that is not closed. "
            "Mend the line or, if quote marks are plain text in this file, give --quote none."
        )
