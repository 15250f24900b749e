"""What text files and sheets share: rows under a header, and among them rows that are not data."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from downslope.data.reading.columns.spelling import PADDING, looks_like_value
from downslope.data.reading.formats.dialect import Row
from downslope.data.reading.formats.header import find_layout, name_columns
from downslope.data.reading.formats.part import Cells, Part, Request
from downslope.runtime.errors import DownslopeError

_TOTAL = re.compile(
    r"(?i)(grand |overall )?(totals?|sum|summe|gesamt|totaal|totale|total général|合計|合计):?"
)
_COMMENT = re.compile(r"#\s|```|\(\d+ rows?( affected)?\)$|\x1a")
_MOST_FOOTER_ROWS = 30


class Block(NamedTuple):
    """Rows as they were split, before any is set aside."""

    columns: dict[int, pl.Series]
    """By position in the row. Columns may be left out only if no row is short or ends in an empty cell."""
    line: Callable[[int], int]
    last: bool
    sizes: np.ndarray | None = None
    """How many cells each row had, if some had too few."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def text(self, row: int) -> list[str]:
        cells = (column[row] for column in self.columns.values())
        return ["" if cell is None else str(cell).strip(PADDING) for cell in cells]


class Grid(Part):
    def lay_out(self, rows: Sequence[Row], request: Request) -> None:
        self.layout = find_layout(self, rows[:400], request)
        self.check_width(self.layout.width)
        self.kept = name_columns(self, self.layout, rows, request.known_names)
        self.dtypes = [pl.String()] * len(self.names)
        self.unnamed = sorted(set(range(self.layout.width)) - set(self.kept))
        self._pad_rows = request.options.pad_rows
        self._opening_remarks = self.remarks
        self._rows_seen = 0

    def start_pass(self) -> None:
        self.remarks = dict(self._opening_remarks)
        self._rows_seen = 0

    def tidied(self, block: Block, positions: Sequence[int]) -> Cells:
        """The block's data rows. Every other row is counted in a remark."""
        empty = self.empty_rows(block)
        headers = self._repeated_headers(block)
        captions = self._captions(block, empty, headers)
        dropped = empty | headers | captions
        totals = self._totals(block, dropped)
        dropped |= totals
        self._check_sizes(block, dropped)
        self._check_unnamed(block, dropped)
        for what, rows in (
            ("skipped as empty", empty),
            ("skipped as a repeat of the header", headers),
            ("skipped as a title or footnote", captions),
            ("skipped as totals", totals),
        ):
            if rows.any():
                self.remark(
                    what, 0 if what in self.remarks else block.line(int(rows.argmax())), int(rows.sum())
                )
        self._rows_seen += block.rows
        columns = [block.columns[self.kept[position]] for position in positions]
        if not dropped.any():
            return Cells(columns, block.rows, block.line)
        rows = np.flatnonzero(~dropped)
        return Cells(
            [column.gather(rows) for column in columns], len(rows), lambda row: block.line(int(rows[row]))
        )

    def empty_rows(self, block: Block) -> np.ndarray:
        empty = np.zeros(block.rows, bool)
        if any(column.dtype != pl.String and not column.has_nulls() for column in block.columns.values()):
            return empty
        rows = np.flatnonzero(is_blank(block.columns[self.kept[-1]]))
        for column in block.columns.values():
            if not len(rows):
                break
            rows = rows[is_blank(column.gather(rows))]
        empty[rows] = True
        if len(self.kept) == 1:  # a lone column shows a missing value as an empty line
            empty &= np.logical_and.accumulate(empty[::-1])[::-1] & block.last
        return empty

    def _repeated_headers(self, block: Block) -> np.ndarray:
        repeats, header = np.zeros(block.rows, bool), self.layout.header
        if header is None or any(column.dtype != pl.String for column in block.columns.values()):
            return repeats
        named = [at for at in block.columns if header.cells[at]]
        # A name in a column of numbers cannot be data. With words alone, only a whole row of names tells.
        if not named or (len(named) == 1 and named[0] not in self.layout.valued):
            return repeats
        rows = np.flatnonzero(
            block.columns[named[-1]].str.contains(header.cells[named[-1]], literal=True).fill_null(False)
        )
        for at in named:
            if not len(rows):
                break
            cells = block.columns[at].gather(rows).str.strip_chars(PADDING + '"')
            rows = rows[cells.eq_missing(header.cells[at]).to_numpy()]
        repeats[rows] = True
        return repeats

    def _captions(self, block: Block, empty: np.ndarray, headers: np.ndarray) -> np.ndarray:
        """Titles over a repeated header, comments, and footnotes under the table."""
        captions = np.zeros(block.rows, bool)
        if len(self.kept) == 1:
            return captions
        if block.sizes is not None:
            for row in np.flatnonzero((block.sizes < self.layout.width) & ~empty).tolist():
                captions[row] = _COMMENT.match(block.columns[0][row] or "") is not None
        for end in np.flatnonzero(headers).tolist() + [block.rows] * block.last:
            after_gap: list[int] = []
            for row in np.flatnonzero(~empty[:end] & ~captions[:end])[::-1][:_MOST_FOOTER_ROWS].tolist():
                cells = block.text(row)
                filled = [at for at, cell in zip(block.columns, cells, strict=True) if cell]
                text = "".join(cells)
                if len(filled) > 1 or len(block.columns) < self.layout.width or looks_like_value(text):
                    break
                short = block.sizes is not None and block.sizes[row] < self.layout.width
                is_prose = re.search(r"[^\W\d]{2}", text) is not None
                if (is_prose and filled[0] in self.layout.valued) or (short and end < block.rows):
                    captions[row] = True
                after_gap.append(row)
                if row and empty[row - 1] and is_prose:
                    captions[after_gap] = True
        return captions

    def _totals(self, block: Block, dropped: np.ndarray) -> np.ndarray:
        """The last row, if it is labelled as a total and is no smaller than the sum above it."""
        totals = np.zeros(block.rows, bool)
        rows = np.flatnonzero(~dropped)
        if not block.last or len(rows) < (1 if self._rows_seen else 3):
            return totals
        cells = dict(zip(block.columns, block.text(int(rows[-1])), strict=True))
        label = next((at for at, cell in cells.items() if _TOTAL.fullmatch(cell)), None)
        if label is None or block.columns[label].gather(rows[:-1]).eq(cells[label]).any():
            return totals
        adds_up = []
        for at in self.layout.valued.intersection(cells):
            numbers = block.columns[at].gather(rows).cast(pl.Float64, strict=False)
            if numbers[-1] is not None and (above := abs(float(numbers[:-1].sum()))):
                adds_up.append(abs(numbers[-1]) >= 0.99 * above)
        totals[rows[-1]] = (
            label in self.layout.valued or any(adds_up) or (not adds_up and label == self.kept[0])
        )
        return totals

    def _check_sizes(self, block: Block, dropped: np.ndarray) -> None:
        if block.sizes is None or not (short := (block.sizes <= self.kept[-1]) & ~dropped).any():
            return
        if len(self.kept) == 1:
            return
        row = int(short.argmax())
        if self._pad_rows:
            self.remark("with too few cells padded", block.line(row), int(short.sum()))
            return
        found = f"{self.place(block.line(row))} has {block.sizes[row]} of {self.kept[-1] + 1} cells"
        if block.last and dropped[row + 1 :].all():
            found += ", so the file may be cut off"
        raise DownslopeError(f"{found}. If rows leave out their empty last cells, give --pad-rows.")

    def _check_unnamed(self, block: Block, dropped: np.ndarray) -> None:
        for at in self.unnamed:
            if (filled := ~is_blank(block.columns[at]) & ~dropped).any():
                row = int(filled.argmax())
                raise DownslopeError(
                    f'{self.place(block.line(row))} has "{block.columns[at][row][:40]}" in cell {at + 1}, '
                    "a column with no name that was empty until then. Mend the row, or name the column."
                )


def is_blank(cells: pl.Series) -> np.ndarray:
    if cells.dtype != pl.String:
        return cells.is_null().to_numpy()
    return cells.str.strip_chars().eq("").fill_null(True).to_numpy()
