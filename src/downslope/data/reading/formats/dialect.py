"""How a text file marks its cells, and a careful splitter that knows the line of every row."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from downslope.data.reading.options import SEPARATORS, WHITESPACE, ReadOptions
from downslope.runtime.errors import DownslopeError

_CANDIDATES = ",;\t|"
# A writer that quotes cells never goes on after the closing mark, and doubles the marks inside.
_QUOTATION = re.compile(r'(?m)(^|\t)"[^"\t\n]+" *[^"\s]')
_DOUBLED_QUOTE = re.compile(r'(?m)(^|\t)"[^"\t\n]*(""[^"\t\n]*){2,}"(\t|\r?$)')
_SAMPLE_CHARACTERS = 1 << 14
_PLAIN_LINES = 50
_ALIGNED_NUMBERS = re.compile(r"\s*[-+.\de]+ {2,}[-+.\de]+ ")


class Row(NamedTuple):
    line: int
    cells: list[str]


class OpenQuoteError(Exception):
    """A quoted cell has no proper end. If `may_close`, the text ran out first."""

    def __init__(self, line: int, offset: int, may_close: bool) -> None:
        self.line, self.offset, self.may_close = line, offset, may_close


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str | None = '"'
    backslashes: bool = False
    """A backslash escapes a quote."""
    padded_quotes: bool = False
    """Spaces stand between separators and quotes."""

    @property
    def is_standard(self) -> bool:
        """Whether Polars can parse it."""
        return not (self.separator == WHITESPACE or self.backslashes or self.padded_quotes)

    def describe(self) -> dict[str, str]:
        names = {character: name for name, character in SEPARATORS.items()}
        quote = (self.quote or "none") + (" (escaped by a backslash)" if self.backslashes else "")
        return {"separator": names.get(self.separator, self.separator), "quote": quote}

    def rows(self, text: str, line: int = 1) -> Iterator[Row]:
        """Split text whose first line has the number `line`."""
        start = 0
        while start < len(text):
            end = text.find("\n", start) + 1 or len(text)
            content = text[start:end].rstrip("\r\n")
            if self.quote and self.quote in content:
                cells, end = self._quoted_row(text, start, line)
                yield Row(line, cells)
                line += text.count("\n", start, end)
            else:
                yield Row(
                    line, content.split() if self.separator == WHITESPACE else content.split(self.separator)
                )
                line += 1
            start = end

    def _quoted_row(self, text: str, start: int, line: int) -> tuple[list[str], int]:
        cells, at, quote = [], start, str(self.quote)
        while match := self._cell.match(text, at):
            enclosed, bare, separator = match.groups()
            if enclosed is None:
                cells.append(bare)
            elif self.backslashes:
                cells.append(re.sub(rf"[\\{quote}]([\\{quote}])", r"\1", enclosed))
            else:
                cells.append(enclosed.replace(quote * 2, quote))
            at = match.end()
            if separator is None:
                return cells, at
        may_close = re.compile(rf"\s*{self._opened}\Z").match(text, at) is not None
        raise OpenQuoteError(line + text.count("\n", start, at), start, may_close)

    @property
    def _opened(self) -> str:
        quote = re.escape(str(self.quote))
        inside = rf"[^{quote}\\]++|\\[\s\S]" if self.backslashes else f"[^{quote}]++"
        return f"{quote}((?:{inside}|{quote}{quote})*+)"

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        """A quoted or a bare cell and its end. Quotes that enclose only part of a cell are plain text."""
        quote = re.escape(str(self.quote))
        if self.separator == WHITESPACE:
            lead, other, end = r"[ \t]*+", r"[^ \t\r\n]", r"(?:[ \t]*+(?:\r?\n|\Z)|([ \t]+))"
        else:
            separator = re.escape(self.separator)
            lead, other, end = "", rf"[^{separator}\r\n]", rf"(?:\r?\n|\Z|({separator}))"
        padding = "" if self.separator in (WHITESPACE, " ") else " *+"
        before = padding if self.padded_quotes else ""
        bare = f"(?!{before}{quote}){other}*+|(?={before}{quote}{other}*?{quote}){other}*+"
        return re.compile(f"{lead}(?:{before}{self._opened}{quote}{padding}|({bare})){end}")


def find_dialect(name: str, head: str, options: ReadOptions) -> Dialect:
    """The dialect of the file that starts with `head`, by CleverCSV, wherever the options leave it open."""
    if options.header_row:
        head = head.split("\n", options.header_row - 1)[-1]
    declared = re.match(r'"?sep=([^\w\s"]|\t)"?\r?\n', head)  # Excel's way to say it
    separator = options.separator or (declared[1] if declared and declared[1].isascii() else None)
    sample = _first_lines(head)
    dialect = Dialect(WHITESPACE) if separator == WHITESPACE else _sniffed(name, sample, separator)
    if dialect.separator == "\t" and _QUOTATION.search(head) and not _DOUBLED_QUOTE.search(head):
        dialect = replace(dialect, quote=None)
    if options.quote is not None:
        dialect = replace(dialect, quote=None if options.quote == "none" else options.quote)
    if separator is None and _is_aligned(sample, dialect):
        return Dialect(WHITESPACE, dialect.quote)
    if dialect.quote and dialect.separator not in (WHITESPACE, " "):
        padded = re.compile(f" +{re.escape(dialect.quote)}")
        if any(
            padded.match(cell)
            for row in sample_rows(dialect, head[: 4 * _SAMPLE_CHARACTERS])
            for cell in row.cells
        ):
            return replace(dialect, padded_quotes=True)
    return dialect


def sample_rows(dialect: Dialect, text: str, most: int = 300) -> list[Row]:
    """The first rows, as far as they are whole."""
    rows: list[Row] = []
    try:
        for row in dialect.rows(text):
            rows.append(row)
            if len(rows) == most:
                break
    except OpenQuoteError:
        pass  # refused when the rows are read
    return rows


def _first_lines(head: str) -> str:
    head = head.lstrip("\r\n")
    lines = head[: 4 * _SAMPLE_CHARACTERS].split("\n", 10)
    enough = max(_SAMPLE_CHARACTERS, sum(len(line) + 1 for line in lines[:10]))
    return head if len(head) <= enough else head[: head.rfind("\n", 0, enough) + 1 or enough]


def _is_even(sample: str) -> bool:
    return len({line.count(",") for line in sample.splitlines()}) == 1


def _sniffed(name: str, sample: str, separator: str | None) -> Dialect:
    if separator in (None, ",") and not re.search(r"""[;\t|'"\\]""", sample) and _is_even(sample):
        return Dialect(",")  # nothing else is possible, and CleverCSV takes 0.2 s to import
    from clevercsv import Detector

    # Apostrophes and backslashes that are plainly text would only tie the candidates.
    if not re.search(r"(?m)(^|[,;\t| ])'[^'\n]*'([,;\t|\r]|$)", sample):
        sample = sample.replace("'", "")
    if not re.search(r"""\\["'][^,;\t|"'\r\n]""", sample):
        sample = sample.replace("\\", "")
    if not re.search("[\"']", sample):  # each line is then a row, and a few evenly spread ones say as much
        lines = re.findall(r".*\n|.+", sample)
        sample = "".join(lines[:: len(lines) // _PLAIN_LINES + 1])
    found = Detector().detect(sample.replace("\0", ""), delimiters=separator or _CANDIDATES)
    if found is None:
        if separator is None and any(candidate in sample for candidate in _CANDIDATES):
            raise DownslopeError(f"It is not clear what separates the cells of {name}. Give --separator.")
        return Dialect(separator or ",")
    separator = separator or found.delimiter or ","
    if found.quotechar == "'" and not re.search(rf'(?m)(^|{re.escape(separator)})"', sample):
        return Dialect(separator, "'", found.escapechar == "\\")
    # Tab-separated text is often written with no quoting at all. Elsewhere a stray quote is a fault.
    if separator == "\t" and not found.quotechar and re.search(r'(?m)(^|\t)"', sample):
        return Dialect(separator, None)
    return Dialect(separator, '"', found.escapechar == "\\" and '\\"' in sample)


def _is_aligned(sample: str, dialect: Dialect) -> bool:
    """Whether the text is in columns lined up with spaces, a format that CleverCSV does not know."""
    rows = [row.cells for row in sample_rows(dialect, sample) if any(row.cells)]
    body = rows[len(rows) // 2 :]
    if not all(len(cells) == 1 or _ALIGNED_NUMBERS.match(cells[0]) for cells in body):
        return False
    rows = [row.cells for row in sample_rows(Dialect(WHITESPACE, dialect.quote), sample) if row.cells]
    body = rows[len(rows) // 2 :]
    widths = sorted(map(len, body))
    if not body or widths[len(widths) // 2] < 2:
        return False
    body = [cells for cells in body if len(cells) == widths[len(widths) // 2]]
    numbers = [
        all(re.fullmatch(r"[-+]?\.?\d[-+.\deE]*|\?|NA", cell) for cell in column)
        for column in zip(*body, strict=True)
    ]
    # One column of addresses or dates has spaces too, but seldom as many in its name.
    return len(body) >= 0.9 * len(widths) and any(numbers) and (len(rows[0]) > 1 or sum(numbers) > 2)
