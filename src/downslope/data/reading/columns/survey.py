"""A survey tries one meaning, such as "numbers", on every cell of a column and keeps count of how it fits."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import polars as pl

from downslope.data.reading.columns.spelling import MISSING_VALUES, PADDING, Habits

MOST_STRAYS_KEPT = 200
_FIRST_CELLS = 200
_RARE = 0.05


class Batch(NamedTuple):
    """Some cells of one column, from one file."""

    cells: pl.Series
    file: str
    place: Callable[[int], str]
    habits: Habits

    def example(self, row: int) -> "Example":
        return Example(str(self.cells[row]).strip(PADDING), self.place(row))


class Example(NamedTuple):
    cell: str
    place: str

    def __str__(self) -> str:
        return f'"{shortened(self.cell)}" ({self.place})'


class Parsed(NamedTuple):
    """Cells under two conventions, such as decimal point and comma. Null where one does not fit."""

    first: pl.Series
    second: pl.Series | None = None
    """None if it would be the same."""

    def values(self, convention: int = 0) -> pl.Series:
        if self.second is None:
            return self.first
        return self.second.fill_null(self.first) if convention else self.first.fill_null(self.second)


@dataclass
class Votes:
    """What one file's cells say about the two conventions."""

    counts: list[int] = field(default_factory=lambda: [0, 0])
    examples: dict[int, Example] = field(default_factory=dict)
    doubt: Example | None = None
    """The first cell that the conventions read differently."""
    habit: int | None = None
    chosen: int | None = None


class Survey(ABC):
    noun: ClassVar[str]
    conventions: ClassVar[tuple[str, ...]] = ()
    option: ClassVar[str] = ""

    def __init__(self, given: str | None = None, hint: str | None = None) -> None:
        """The convention `given` settles every doubt, and `hint` only those that the cells leave."""
        self.fits = 0
        self.misfits = 0
        self.strays: Counter[str] = Counter()
        self.first_stray: Example | None = None
        """Of those that are not `excused`."""
        self.excused: Collection[str] = ()
        self.revision = 0
        """Grows whenever cells already converted would now be converted otherwise."""
        self.votes: defaultdict[str, Votes] = defaultdict(Votes)
        self._given, self._hint = (
            self.conventions.index(c) if c in self.conventions else None for c in (given, hint)
        )

    @property
    @abstractmethod
    def dtype(self) -> pl.DataType: ...

    @abstractmethod
    def parse(self, cells: pl.Series, convention: int | None) -> Parsed:
        """Read the cells. A `convention` that is already known allows short cuts."""

    @abstractmethod
    def describe(self) -> list[str]:
        """What was special about the spelling."""

    def learn(self, batch: Batch, values: pl.Series) -> None:  # noqa: B027
        """Keep whatever else `dtype`, `objection` and `describe` need."""

    def habit(self, habits: Habits, cell: str) -> int | None:
        """The convention that the rest of the file suggests for a doubtful cell."""
        return None

    def objection(self) -> str | None:
        """Why the column is labels although its cells fit, if it is."""
        return None

    def suits(self) -> bool:
        """Whether the cells that do not fit are few enough to be slips."""
        if not self.misfits:
            return self.fits > 0
        if self.misfits == 1:
            return self.fits >= 4
        share = self.misfits / (self.fits + self.misfits)
        return share <= (_RARE if len(self.strays) <= 5 else 0.005)

    def observe(self, batch: Batch) -> Parsed:
        cells, votes = batch.cells, self.votes[batch.file]
        if cells.dtype.is_float():  # the format has parsed them, with a decimal point
            votes.counts[0] += len(cells)
        elif (
            cells.dtype == pl.String
            and self.conventions
            and len(cells) > _FIRST_CELLS
            and self._shown(votes) is None
        ):
            self._count_votes(batch, self.parse(cells.head(_FIRST_CELLS), None))
        parsed = self.parse(cells, self._shown(votes))
        self._count_votes(batch, parsed)
        if (choice := self.choice(batch.file)) is not None:
            self.revision += votes.chosen not in (None, choice)
            votes.chosen = choice
        values = parsed.values(choice or 0)
        self.fits += len(values) - values.null_count()
        if values.null_count() > cells.null_count() and cells.dtype == pl.String:
            unread = cells.filter(values.is_null()).drop_nulls()
            unread = unread.filter(~is_missing(unread))
            counts = unread.rename("cell").value_counts().sort("count", "cell", descending=[True, False])
            self.add_strays(batch, dict(counts.head(MOST_STRAYS_KEPT).iter_rows()), len(unread))
        self.learn(batch, values)
        return parsed

    def add_strays(self, batch: Batch, counts: Mapping[str, int], total: int) -> None:
        self.misfits += total
        for cell, count in counts.items():
            word = cell.strip(PADDING)
            if word in self.strays or len(self.strays) < MOST_STRAYS_KEPT:
                self.strays[word] += count
        if self.first_stray is None:
            unexcused = [cell for cell in counts if cell.strip(PADDING) not in self.excused]
            if unexcused:
                early = batch.cells.head(5 * _FIRST_CELLS).is_in(unexcused).arg_true()
                rows = early if len(early) else batch.cells.is_in(unexcused).arg_true()
                self.first_stray = batch.example(rows[0])

    def describe_strays(self) -> str:
        count = self.misfits - sum(self.strays[word] for word in self.excused)
        if count == 1:
            return f"{self.first_stray} is not {self.noun}"
        return f"{count:,} cells are not {self.noun}, such as {self.first_stray}"

    def convert(self, batch: Batch, parsed: Parsed | None = None) -> pl.Series:
        parsed = parsed or self.parse(batch.cells, self._shown(self.votes[batch.file]))
        return parsed.values(self.choice(batch.file) or 0)

    def choice(self, file: str) -> int | None:
        """The convention of a file, if anything settles it."""
        votes = self.votes[file]
        if self._given is not None or any(votes.counts):
            return self._shown(votes)
        elsewhere = {self._shown(other) for other in self.votes.values()} - {None} if votes.doubt else set()
        if votes.habit is None and len(elsewhere) == 1:
            return elsewhere.pop()
        return votes.habit

    def open_doubt(self, name: str) -> str | None:
        """The message for cells that can be read in two ways with nothing to choose between them."""
        for file, votes in self.votes.items():
            if votes.doubt and self.choice(file) is None:
                found = f'Column "{name}" has {votes.doubt}, which can be read in two ways'
                if len(votes.examples) == 2:
                    return f"{found}, and both are in use: see {votes.examples[0]} and {votes.examples[1]}."
                return f"{found}, and no other cell shows which."
        return None

    def _shown(self, votes: Votes) -> int | None:
        if self._given is not None:
            return self._given
        fewer, more = sorted(votes.counts)
        return votes.counts.index(more) if fewer < _RARE * more else None

    def _count_votes(self, batch: Batch, parsed: Parsed) -> None:
        if parsed.second is None:
            return
        votes, readings = self.votes[batch.file], (parsed.first, parsed.second)
        for convention in (0, 1):
            alone = readings[convention].is_not_null() & readings[1 - convention].is_null()
            if count := int(alone.sum()):
                votes.counts[convention] += count
                if convention not in votes.examples:
                    votes.examples[convention] = batch.example(alone.arg_true()[0])
        if votes.doubt is None and len(differing := (parsed.first != parsed.second).arg_true()):
            votes.doubt = batch.example(differing[0])
            votes.habit = self.habit(batch.habits, votes.doubt.cell) if self._hint is None else self._hint


def is_missing(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(PADDING).str.to_lowercase().is_in(list(MISSING_VALUES))


def shortened(cell: str) -> str:
    return cell if len(cell) <= 40 else cell[:37] + "..."
