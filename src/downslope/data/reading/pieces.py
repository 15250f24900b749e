"""A table cut into pieces that different machines can read, and whether they read them alike."""

import copy
import io
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl

from downslope.data.reading.columns.column import TextColumn
from downslope.data.reading.columns.labels import MOST_LABELS_MERGED, Labels
from downslope.data.reading.columns.typed import TypedColumn
from downslope.data.reading.formats.columnar import Columnar
from downslope.data.reading.formats.delimited import Delimited
from downslope.data.reading.formats.part import Part
from downslope.data.reading.formats.text import Chunk, Text
from downslope.data.reading.inputs import InputFile
from downslope.data.reading.table import Table
from downslope.data.sources import grouped

USUAL_PIECES = 24  # which 2, 3, 4, 6, 8 and 12 readers share evenly
SMALLEST_PIECE, LARGEST_PIECE = 1 << 19, 1 << 28
_SEARCH_BYTES = 1 << 16  # for a place to cut


class Verdicts(NamedTuple):
    """What some pieces made of their columns. Verdicts merge."""

    choices: Mapping[tuple[str, str], object]  # by column and question, for those that the cells answered
    labels: Mapping[str, pl.Series]  # the spellings in each column, while they are few enough to be merged
    clear: bool  # no two pieces differ, and none did anything that depends on counts of cells

    @classmethod
    def of(cls, table: Table) -> "Verdicts":
        encodings = {part.text.encoding for part in table._parts if hasattr(part, "text")} - {None}
        choices: dict[tuple[str, str], object] = (
            {(table._parts[0].file.name, "encoding"): encodings} if encodings else {}
        )
        labels, clear = {}, True
        for name, column in table._finished.items():
            choices |= {(name, question): choice for question, choice in _choices(column).items()}
            clear = clear and not column.notes() and not column.strays()
            if column.meaning is None and column.labels._counts and not column.brief.labels:
                labels[name] = pl.Series(list(column.labels._counts), dtype=pl.String)
        return cls(choices, labels, clear)

    def merged(self, other: "Verdicts") -> "Verdicts":
        alike = all(self.choices.get(key, choice) == choice for key, choice in other.choices.items())
        labels = {**other.labels, **self.labels}
        for name in self.labels.keys() & other.labels.keys():
            if len(labels[name]) <= MOST_LABELS_MERGED:
                labels[name] = pl.concat([labels[name], other.labels[name]]).unique()
        return Verdicts({**other.choices, **self.choices}, labels, self.clear and other.clear and alike)

    @property
    def agreed(self) -> bool:
        """Whether one reader of the whole table would have given the same cells."""
        return self.clear and not any(map(_has_variants, self.labels.values()))


def piece_bytes(size: int) -> int:
    """Only the data decides, so the number of readers changes no bit."""
    return min(max(size // USUAL_PIECES, SMALLEST_PIECE), LARGEST_PIECE)


def pieces_of(table: Table, split: bool) -> Iterator[Table]:
    """Tables that follow one another: several small files, or with `split` a stretch of a large one."""
    wanted, stretches = piece_bytes(table.size), []
    for number, part in enumerate(table._parts):
        own = _stretches(part, round(part.file.size / wanted)) if split else [part]
        stretches += [(number, stretch, part.file.size // len(own)) for stretch in own]
    for run in grouped([size for *_, size in stretches], wanted * 2 // 3):
        numbers, parts, _ = zip(*(stretches[at] for at in run), strict=True)
        piece = copy.copy(table)
        piece._parts, piece.paths = list(parts), [part.file.path for part in parts]
        piece._positions = [table._positions[number] for number in numbers]
        piece._folder_columns = {
            name: [values[number] for number in numbers] for name, values in table._folder_columns.items()
        }
        yield piece


def _choices(column: TextColumn) -> dict[str, object]:
    dtype, meaning = column.dtype, column.meaning
    if isinstance(column, TypedColumn):
        return {"type": "number" if dtype.is_numeric() else dtype}
    if meaning is None:
        return {"type": "labels"} if column.labels.has_words else {}
    if not meaning.fits:
        return {}
    choices: dict[str, object] = {"type": "number" if dtype.is_numeric() else dtype, "meaning": meaning.noun}
    if conventions := {meaning.choice(file) for file in meaning.votes} - {None}:
        choices["convention"] = conventions
    if units := [said for said in meaning.describe() if said.startswith(("in ", "percent"))]:
        choices["units"] = units
    return choices


def _has_variants(spellings: pl.Series) -> bool:
    labels = Labels()
    labels.observe(pl.concat([spellings, spellings]))  # twice, or they would be taken for ids
    return bool(labels.merges())


def _stretches(part: Part, count: int) -> Sequence[Part]:
    if count < 2:
        return [part]
    if isinstance(part, Columnar):
        edges = [len(part.rows) * at // count for at in range(count + 1)]
        return [_changed(part, rows=range(start, stop)) for start, stop in pairwise(edges)]
    if not isinstance(part, Delimited) or not (part.text.encoding or "utf-8").startswith(("utf-8", "cp125")):
        return [part]
    edges = [0, *_cuts(part, count), part.file.size]
    return [_text_stretch(part, start, stop) for start, stop in pairwise(edges)] if edges[2:] else [part]


def _cuts(part: Delimited, count: int) -> Iterator[int]:
    """Line ends that seem to lie between rows. If one does not, the stretch before it is refused."""
    separator, quote = part.dialect.separator[0].encode(), (part.dialect.quote or "\0").encode()
    with part.file.open() as stream:
        if not isinstance(stream, io.BufferedReader):  # it is packed
            return
        for _ in range(part.layout.first_line - 1):
            stream.readline(_SEARCH_BYTES)
        last = stream.tell()
        for at in range(1, count):
            start = stream.seek(part.file.size * at // count)
            cut_off, *lines = stream.read(_SEARCH_BYTES).split(b"\n")
            start += len(cut_off) + 1
            for line in lines[:-1]:
                if (
                    line.count(quote) % 2 == 0
                    and line.count(separator) >= part.layout.width - 1
                    and start > last
                ):
                    yield (last := start)
                    break
                start += len(line) + 1


def _text_stretch(part: Delimited, start: int, stop: int) -> Delimited:
    text = (Text if stop == part.file.size else _Unending)(
        _Stretch(part.file, start, stop), part.text.encoding
    )
    if not start:
        return _changed(part, text=text)
    layout, unit = part.layout._replace(first_line=1), f"from byte {start:,}, line"
    return _changed(part, text=text, layout=layout, unit=unit, opening_notes=[], _opening_remarks={})


def _changed(part: Any, **changes: Any) -> Any:
    changed = copy.copy(part)
    vars(changed).update(changes)
    return changed


class _Unending(Text):
    """More of the file follows, so its last rows are no footer."""

    def chunks(self, size: int, prefix: bytes = b"", skip: int = 0) -> Generator[Chunk, None, None]:
        for chunk in super().chunks(size, prefix, skip):
            yield chunk._replace(last=False)


class _Stretch(InputFile):
    """Some bytes of a file that is not packed."""

    def __init__(self, file: InputFile, start: int, stop: int) -> None:
        vars(self).update(vars(file))
        self.start, self.stop = start, stop

    @contextmanager
    def open(self) -> Iterator[Any]:
        with super().open() as stream:
            stream.seek(self.start)
            yield _Window(stream, self.start, self.stop)


class _Window(NamedTuple):
    stream: Any
    start: int
    stop: int

    def seek(self, offset: int) -> None:
        self.stream.seek(self.start + offset)

    def read(self, size: int) -> bytes:
        return self.stream.read(min(size, self.stop - self.stream.tell()))

    def readinto(self, buffer: memoryview) -> int:
        return self.stream.readinto(buffer[: self.stop - self.stream.tell()])
