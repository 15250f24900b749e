"""What every format gives: one file's columns, and its cells in batches."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from downslope.data.reading.columns.spelling import Habits
from downslope.data.reading.inputs import InputFile
from downslope.data.reading.limits import MOST_COLUMNS
from downslope.data.reading.options import ReadOptions
from downslope.runtime.errors import DownslopeError

Numeric = Callable[[], Collection[int]]
"""Says, at any moment, in which columns a format may parse plain numbers itself."""


class Request(NamedTuple):
    options: ReadOptions
    known_names: Sequence[str] = ()
    """The columns of a saved model, which help to find the header."""


class Cells(NamedTuple):
    """Some rows of the columns asked for."""

    columns: list[pl.Series]
    rows: int
    line: Callable[[int], int]
    """The line in the file of a row here. It may be slow."""

    def slice(self, start: int, most: int) -> "Cells":
        columns = [column.slice(start, most) for column in self.columns]
        return Cells(columns, min(most, self.rows - start), lambda row: self.line(start + row))


@dataclass
class Remark:
    """Something that happened on `count` lines."""

    line: int
    count: int = 0


class Part(ABC):
    """One file of a table. Its columns are addressed by their position in `names`."""

    unit = "line"
    separator: str | None = None

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.names: list[str] = []
        self.dtypes: list[pl.DataType] = []
        self.habits = Habits()
        self.decisions: dict[str, str] = {}
        self.opening_notes: list[str] = []
        self.remarks: dict[str, Remark] = {}

    @abstractmethod
    def batches(
        self, positions: Sequence[int], batch_bytes: int, numeric: Numeric
    ) -> Generator[Cells, None, None]: ...

    @property
    def share_read(self) -> float:
        return self.file.share_read

    def place(self, line: int) -> str:
        return f"{self.file.name}, {self.unit} {line:,}"

    def remark(self, what: str, line: int, count: int = 1) -> None:
        self.remarks.setdefault(what, Remark(line)).count += count

    def check_width(self, width: int) -> None:
        if width > MOST_COLUMNS:
            raise DownslopeError(
                f"{self.file.name} has {width:,} columns, and the limit is {MOST_COLUMNS:,}. "
                "Wider data can be given as a LIBSVM file or a sparse matrix."
            )


def loosely(name: str) -> str:
    """A name without its case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFC", name).replace("_", " ").split()).casefold()


def matching(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """For each wanted name that fits one of `names`, exactly or else loosely and alone, that name."""
    exact = set(wanted) & set(names)
    rest = [name for name in wanted if name not in exact]
    free = [name for name in names if name not in exact] if rest else []
    asked, offered = Counter(map(loosely, rest)), Counter(map(loosely, free))
    alone = {key: name for name in free if asked[key := loosely(name)] == offered[key] == 1}
    return {name: name for name in exact} | {
        name: alone[key] for name in rest if (key := loosely(name)) in alone
    }
