"""What a user can say about how to read a table. Each option overrides one decision."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from downslope.runtime.errors import DownslopeError, suggestion

Kind = Literal["number", "category", "text", "date", "boolean"]
KINDS: tuple[Kind, ...] = get_args(Kind)

WHITESPACE = "whitespace"
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for reading a file. Whatever is left at its default is worked out from the file."""

    encoding: str | None = None
    """Any codec that Python knows."""
    separator: str | None = None
    """One character, a name in `SEPARATORS`, or "whitespace" for columns aligned with runs of spaces."""
    quote: str | None = None
    """The character that encloses cells, or "none"."""
    header_row: int | None = None
    """The line that names the columns, counted from 1; 0 if there is none."""
    missing: tuple[str, ...] = ()
    """Further spellings of a missing value, in any column."""
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    sheet: str | None = None
    """A workbook's sheet, by name or by position from 1."""
    keep_labels: bool = False
    """Keep apart labels that differ only in case or padding."""
    pad_rows: bool = False
    """Take the cells that a short row lacks to be its last ones, and empty."""
    decimal: str | None = None
    """The decimal mark: "." or ","."""
    date_order: str | None = None
    """Whether 01/02/2024 is "day-first" or "month-first"."""

    def __post_init__(self) -> None:
        if isinstance(self.missing, str):
            object.__setattr__(self, "missing", (self.missing,))
        if self.separator is not None and self.separator != WHITESPACE:
            separator = {**SEPARATORS, "\\t": "\t"}.get(self.separator, self.separator)
            _check_character("--separator", separator, [*SEPARATORS, WHITESPACE])
            object.__setattr__(self, "separator", separator)
        if self.quote not in (None, "none"):
            _check_character("--quote", str(self.quote), ["none"])
        if self.quote is not None and self.quote == self.separator:
            raise DownslopeError("--quote and --separator cannot be the same character.")
        if self.header_row is not None and self.header_row < 0:
            raise DownslopeError("--header-row is a line number from 1, or 0 for a file with no header.")
        if self.encoding is not None:
            _check_encoding(self.encoding)
        _check_choice("--decimal", self.decimal, (".", ","))
        _check_choice("--date-order", self.date_order, (DAY_FIRST, MONTH_FIRST))
        for kind in self.kinds.values():
            _check_choice("--kind", kind, KINDS)


def _check_choice(option: str, given: str | None, choices: tuple[str, ...]) -> None:
    if given is not None and given not in choices:
        raise DownslopeError(f'{option} cannot be "{given}". {suggestion(str(given), choices)}')


def _check_character(option: str, given: str, names: list[str]) -> None:
    if len(given) != 1 or not given.isascii() or given.isalnum() or given in "\r\n":
        raise DownslopeError(
            f'{option} takes one ASCII sign or a name, not "{given}". {suggestion(given, names)}'
        )


def _check_encoding(encoding: str) -> None:
    try:
        codecs.getincrementaldecoder(encoding)
        "a".encode(encoding)  # refuses codecs that are not for text, such as "hex"
    except (LookupError, UnicodeError):
        raise DownslopeError(
            f'--encoding "{encoding}" is unknown. Common ones are utf-8, utf-16, cp1252 and shift_jis.'
        ) from None
