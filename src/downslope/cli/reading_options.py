"""The flags that override how a file is read."""

from typing import Annotated

from typer import Option

from downslope.data.reading.options import ReadOptions


def reading_options(
    separator: Annotated[str | None, Option(metavar="CHARACTER", help="What parts the cells.")] = None,
    header_row: Annotated[int | None, Option(metavar="LINE", help="The line of names; 0 for none.")] = None,
) -> ReadOptions:
    return ReadOptions(separator=separator, header_row=header_row)
