"""The flags that override how a file is read."""

from typing import Annotated, Any, cast

from typer import Option

from downslope.data.reading.options import KINDS, Kind, ReadOptions
from downslope.runtime.errors import DownslopeError


def _flag(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


def reading_options(
    encoding: Annotated[str | None, _flag("NAME", "Such as utf-8, cp1252 or shift_jis.")] = None,
    separator: Annotated[str | None, _flag("SIGN", "Between cells; also tab or whitespace.")] = None,
    quote: Annotated[str | None, _flag("SIGN", "Around cells; none if quotes are plain text.")] = None,
    header_row: Annotated[int | None, _flag("LINE", "The line of column names; 0 for none.")] = None,
    sheet: Annotated[str | None, _flag("NAME", "A workbook's sheet, by name or number.")] = None,
    missing: Annotated[list[str] | None, _flag("VALUE", "A cell that means missing. Repeatable.")] = None,
    kind: Annotated[list[str] | None, _flag("COLUMN=KIND", f"One of {', '.join(KINDS)}. Repeatable.")] = None,
    decimal: Annotated[str | None, _flag(".|,", "The decimal mark, if 1.234 is in doubt.")] = None,
    date_order: Annotated[str | None, _flag("day-first|month-first", "If 01/02/2024 is in doubt.")] = None,
    keep_labels: Annotated[bool, Option("--keep-labels", help="Keep Yes, yes and padded yes apart.")] = False,
    pad_rows: Annotated[bool, Option("--pad-rows", help="Take a short row's last cells as empty.")] = False,
) -> ReadOptions:
    return ReadOptions(
        encoding=encoding,
        separator=separator,
        quote=quote,
        header_row=header_row,
        sheet=sheet,
        missing=tuple(missing or ()),
        kinds=dict(map(_column_and_kind, kind or ())),
        decimal=decimal,
        date_order=date_order,
        keep_labels=keep_labels,
        pad_rows=pad_rows,
    )


def _column_and_kind(text: str) -> tuple[str, Kind]:
    column, equals, kind = text.rpartition("=")
    if not equals:
        raise DownslopeError(f'--kind takes COLUMN=KIND, such as zip=category, not "{text}".')
    return column, cast(Kind, kind.strip().lower())
