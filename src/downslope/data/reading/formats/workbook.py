"""Excel and OpenDocument workbooks. A sheet is loaded whole, so its size is checked first."""

import re
import zipfile
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING

import polars as pl

from downslope.data.reading.formats.dialect import Row
from downslope.data.reading.formats.grid import Block, Grid
from downslope.data.reading.formats.part import Cells, Numeric, Request, matching
from downslope.data.reading.inputs import InputFile
from downslope.data.reading.limits import MOST_SHEET_CELLS, MOST_WORKBOOK_BYTES
from downslope.runtime.errors import DownslopeError, listing, suggestion

if TYPE_CHECKING:
    from fastexcel import ExcelReader

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="([A-Z]+)(\d+):([A-Z]+)(\d+)"')


def is_workbook(file: InputFile) -> bool:
    if not file.is_zip:
        return file.magic.startswith(_OLD_EXCEL)
    with file.watched(), zipfile.ZipFile(file.path) as archive:
        return any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist())


class Workbook(Grid):
    unit = "row"

    def __init__(self, file: InputFile, request: Request) -> None:
        import fastexcel

        super().__init__(file)
        with file.watched():
            self._check_size()
            try:
                reader = fastexcel.read_excel(file.path.read_bytes())
                sheet, cells = self._chosen_sheet(reader, request.options.sheet)
                self._cells = _in_full(cells, _load(reader, sheet, "float"))
            except fastexcel.FastExcelError as error:
                cause = str(error).splitlines()[0]
                raise DownslopeError(f"{file.name} is damaged or has a password ({cause}).") from None
        self.decisions = {"format": "workbook", "sheet": sheet}
        first = self._cells.head(5000 + (request.options.header_row or 0)).fill_null("").iter_rows()
        self.lay_out([Row(line, list(row)) for line, row in enumerate(first, 1)], request)

    def _check_size(self) -> None:
        if not self.file.is_zip:
            return
        with zipfile.ZipFile(self.file.path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_WORKBOOK_BYTES:
                raise self._too_large(f"unpacks to more than {MOST_WORKBOOK_BYTES // 10**9} GB")
            for name in archive.namelist():
                if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                    with archive.open(name) as sheet:
                        span = _DIMENSION.search(sheet.read(4096))
                    if span and (_column(span[3]) - _column(span[1]) + 1) * int(span[4]) > MOST_SHEET_CELLS:
                        corner = (span[3] + span[4]).decode()
                        raise self._too_large(f"has a sheet of over {MOST_SHEET_CELLS:,} cells (to {corner})")

    def _too_large(self, what: str) -> DownslopeError:
        return DownslopeError(f"{self.file.name} {what}, which is past the limit. Save the table as CSV.")

    def _chosen_sheet(self, reader: "ExcelReader", wanted: str | None) -> tuple[str, pl.DataFrame]:
        names = reader.sheet_names
        if wanted is not None:
            by_position = {str(position): name for position, name in enumerate(names, 1)}
            name = matching([str(wanted)], names).get(str(wanted)) or by_position.get(str(wanted))
            if name is None:
                raise DownslopeError(
                    f'{self.file.name} has no sheet "{wanted}". {suggestion(str(wanted), names)}'
                )
            return name, _load(reader, name, "string")
        sizes = {}
        for name in names:
            sheet = reader.load_sheet(name, header_row=None, dtypes="string")
            if sheet.visible == "visible" and sheet.height:
                sizes[name] = (sheet.height > 1 and sheet.width > 1, sheet.height * sheet.width)
        largest = max(sizes.values(), default=(False, 0))
        # A cover or a page of notes often comes before the table.
        name = next((n for n, size in sizes.items() if size >= (largest[0], largest[1] / 10)), names[0])
        if len(sizes) > 1:
            others = listing(other for other in sizes if other != name)
            self.opening_notes.append(
                f'{self.file.name}: read the sheet "{name}", not {others}. --sheet chooses.'
            )
        return name, _load(reader, name, "string")

    def batches(
        self, positions: Sequence[int], batch_bytes: int, numeric: Numeric
    ) -> Generator[Cells, None, None]:
        self.start_pass()
        first = self.layout.first_line
        columns = dict(enumerate(self._cells.slice(first - 1).get_columns()))
        cells = self.tidied(Block(columns, lambda row: first + row, True), positions)
        step = max(1, batch_bytes // (8 * self.layout.width))
        for start in range(0, cells.rows, step):
            yield cells.slice(start, step)


def _load(reader: "ExcelReader", sheet: str, dtype: str) -> pl.DataFrame:
    return reader.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()  # type: ignore[call-overload]


def _in_full(texts: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """Mend fastexcel's text, which rounds numbers to nine places and gives a time of day a date."""
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        columns.append(number.cast(pl.String).zip_with(rounded, text).str.strip_prefix("1899-12-31 "))
    return pl.DataFrame(columns)


def _column(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
