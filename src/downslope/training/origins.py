"""Where rows come from: files or frames, opened for training or for a model, and read as typed batches."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import polars as pl

from downslope.data.frame_encoding import FrameEncoder
from downslope.data.inputs import as_frame, is_frame
from downslope.data.matrix_encoding import sparse_rows
from downslope.data.reading import (
    Kind,
    ReadOptions,
    Table,
    find_inputs,
    is_libsvm,
    open_table,
    read_libsvm,
    type_frame,
)
from downslope.data.targets import Target
from downslope.parts.rows import Rows
from downslope.runtime import progress
from downslope.runtime.errors import DownslopeError, suggestion
from downslope.training.datasets import Encoder
from downslope.training.roles import Roles

Result = TypeVar("Result")

LABEL = "label"  # the name of a LIBSVM file's target
FEWEST_ROWS = 1000  # in a batch that is cut from a frame


class Batch(NamedTuple):
    """Typed cells, and from a LIBSVM file the features, which have no names."""

    frame: pl.DataFrame
    sparse: Rows | None = None


class Reading(NamedTuple):
    """How a table is read, under its columns' true names. Reading it adds the hints and notes."""

    roles: Roles
    asked: Mapping[str, Kind] = {}  # the kinds that the user chose, or that a model needs
    hints: Mapping[str, str] = {}
    notes: Sequence[str] = ()


class Encodes(Protocol):
    """A model or a dataset."""

    @property
    def encoder(self) -> Encoder: ...
    @property
    def target(self) -> Target: ...


class Purpose(NamedTuple):
    """What is wanted of a table: the columns of `roles` and all others, or those that an encoder knows."""

    options: ReadOptions
    roles: Roles
    encoder: "Encoder | None" = None
    target: Target | None = None

    @classmethod
    def of(cls, model: Encodes, options: ReadOptions | None, labelled: bool) -> "Purpose":
        target = model.target
        name, weight = (target.name, target.weight) if labelled else (None, None)
        roles = Roles(name, (), weight, target.offset, target.exposure)
        return cls(options or ReadOptions(), roles, model.encoder, target)

    def expected(self) -> dict[str, Kind]:
        assert isinstance(self.encoder, FrameEncoder)
        assert self.target is not None
        expected: dict[str, Kind] = self.encoder.kinds | dict.fromkeys(self.roles.answers, "number")
        if self.roles.target is not None and self.target.classes is not None:
            kinds: dict[type, Kind] = {str: "category", bool: "boolean", int: "number", float: "number"}
            expected[self.target.name] = kinds.get(type(self.target.classes[:1].tolist()[0]), "date")
        return expected

    def roles_among(self, names: Sequence[str]) -> Roles:
        """Rows to score need no weights."""
        return self.roles if self.roles.weight in names else self.roles._replace(weight=None)


Consume: TypeAlias = Callable[[Iterator[Batch]], Result]


@dataclasses.dataclass
class TableFiles:
    table: Table
    columns: Sequence[str]
    reading: Reading
    coded: bool = False  # the labels will be drafted, which takes codes

    def read(self, consume: Consume[Result], batch_bytes: int, stage: str) -> Result:
        """`consume` starts afresh if a late row changes a column's type."""
        table = self.table

        def consume_frames(frames: Iterator[pl.DataFrame]) -> Result:
            return consume(_reported(_gathered(frames, batch_bytes), stage, lambda: table.share_read))

        result = table.read(consume_frames, self.columns, batch_bytes, self.coded)
        self.reading = self.reading._replace(hints=table.hints, notes=table.notes)
        return result


@dataclasses.dataclass
class SparseFiles:
    """With a `width`, later columns are cut off: they were always zero in training, so have no effect."""

    files: Sequence[Any]
    width: int | None
    reading: Reading

    def read(self, consume: Consume[Result], batch_bytes: int, stage: str) -> Result:
        def batches() -> Iterator[Batch]:
            for labels, matrix in read_libsvm(self.files, min(batch_bytes // 2, 1 << 23)):
                if self.width is not None:
                    matrix.resize(matrix.shape[0], self.width)
                yield Batch(pl.DataFrame({LABEL: labels}), sparse_rows(matrix))

        size = sum(file.size for file in self.files)
        return consume(
            _reported(batches(), stage, lambda: self.files[0].share_read * (size == self.files[0].size))
        )


@dataclasses.dataclass
class Frames:
    """A lazy frame's text is typed batch by batch, so its batches may disagree on a column's form."""

    frame: pl.DataFrame | pl.LazyFrame
    columns: Sequence[str]
    reading: Reading
    encoder: FrameEncoder | None = None  # whose spellings the labels take

    def read(self, consume: Consume[Result], batch_bytes: int, stage: str) -> Result:
        hints = dict(self.reading.hints)

        def batches() -> Iterator[Batch]:
            for frame in self._frames(batch_bytes):
                typed, found = type_frame(frame, self.reading.asked, hints)
                hints.update(found)
                typed = self.encoder.respelled(typed) if self.encoder else typed
                count = int(typed.estimated_size() // batch_bytes)
                step = max(-(-typed.height // max(count, 1)), FEWEST_ROWS)
                yield from map(Batch, typed.iter_slices(step) if count > 1 else [typed])

        result = consume(_reported(batches(), stage, float))
        self.reading = self.reading._replace(hints=hints)
        return result

    def with_categories(self, names: Iterable[str]) -> "Frames":
        asked: dict[str, Kind] = {**self.reading.asked, **dict.fromkeys(names, "category")}
        return Frames(self.frame, self.columns, Reading(self.reading.roles, asked))

    def _frames(self, batch_bytes: int) -> Iterator[pl.DataFrame]:
        if isinstance(self.frame, pl.DataFrame):
            yield self.frame[list(self.columns)] if self.columns else self.frame
            return
        query = self.frame.select(pl.selectors.by_name(self.columns))
        schema = query.collect_schema()
        frames = iter(query.collect_batches(chunk_size=max(batch_bytes // (8 * len(schema)), FEWEST_ROWS)))
        yield next(frames, pl.DataFrame(schema=schema))
        yield from frames


Origin: TypeAlias = TableFiles | SparseFiles | Frames


def paths_of(data: Any) -> list[Any] | None:
    """The paths that `data` names, or None if it is data in memory."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    return items if items and all(isinstance(item, str | os.PathLike) for item in items) else None


def open_origin(data: Any, purpose: Purpose) -> Origin:
    """Whatever the names alone show to be wrong is refused here, before any long reading."""
    if (paths := paths_of(data)) is not None:
        files = find_inputs(paths)
        return _open_sparse(files, purpose) if is_libsvm(files[0]) else _open_table(files, purpose)
    if not is_frame(data):
        raise DownslopeError(
            f"Give a path or a frame, not {type(data).__name__}. For arrays, use an estimator."
        )
    return _open_frame(data if isinstance(data, pl.LazyFrame) else as_frame(data), purpose)


def _open_sparse(files: Sequence[Any], purpose: Purpose) -> SparseFiles:
    roles, encoder = purpose.roles, purpose.encoder
    if isinstance(encoder, FrameEncoder):
        raise DownslopeError("This model needs named columns, which a LIBSVM file does not have.")
    if encoder is None and (any(roles[1:]) or roles.target not in (None, LABEL)):
        raise DownslopeError(
            f"{files[0].name} is a LIBSVM file: its target is its label, and no column has a name."
        )
    return SparseFiles(files, None if encoder is None else encoder.width, Reading(Roles(LABEL)))


def _open_table(files: Sequence[Any], purpose: Purpose) -> TableFiles:
    encoder, target = purpose.encoder, purpose.target
    if not isinstance(encoder, FrameEncoder):
        table = open_table(files, purpose.options)
        roles = _unnamed(purpose) if encoder else purpose.roles.among(table.names, table.find)
        return TableFiles(table, roles.used(table.names), Reading(roles, table.options.kinds), not encoder)
    assert target is not None
    expected = purpose.expected()
    spellings = {column.name: column.levels for column in encoder.columns if column.kind == "category"}
    if target.classes is not None and expected.get(target.name) == "category":
        spellings[target.name] = tuple(target.classes)
    table = open_table(files, purpose.options, expected, spellings, encoder.hints)
    encoder.require(table.names, table.name)
    if purpose.roles.target is not None:
        table.find(target.name)
    columns = [name for name in table.names if name in expected]
    return TableFiles(table, columns, Reading(purpose.roles_among(columns), expected))


def _open_frame(frame: pl.DataFrame | pl.LazyFrame, purpose: Purpose) -> Frames:
    schema, encoder, roles = frame.collect_schema(), purpose.encoder, purpose.roles
    names = schema.names()
    if isinstance(encoder, FrameEncoder):
        encoder.require(names, "The data")
        if roles.target is not None and roles.target not in names:
            raise DownslopeError(f'The data has no column "{roles.target}", which is the model\'s target.')
        expected = purpose.expected()
        columns = [name for name in names if name in expected]
        return Frames(
            frame,
            columns,
            Reading(purpose.roles_among(columns), expected, encoder.hints),
            None if purpose.options.keep_labels else encoder,
        )
    if encoder is not None:
        return Frames(frame, names, Reading(_unnamed(purpose)))

    def find(name: str) -> str:
        if name not in schema:
            raise DownslopeError(f'The data has no column "{name}". {suggestion(name, names)}')
        return name

    roles, asked = (
        roles.among(names, find),
        {find(name): kind for name, kind in purpose.options.kinds.items()},
    )
    assert roles.target is not None
    if schema[roles.target] == pl.String:
        asked.setdefault(roles.target, "category")  # labels come back as given
    return Frames(frame, roles.used(names), Reading(roles, asked))


def _unnamed(purpose: Purpose) -> Roles:
    if purpose.roles.target is not None:
        raise DownslopeError(
            "This model was fitted on unnamed columns, so it cannot find a target in a table."
        )
    return purpose.roles


def _gathered(frames: Iterable[pl.DataFrame], batch_bytes: int) -> Iterator[Batch]:
    """Join small frames of one schema, such as those of many small files, into batches worth their cost."""
    waiting: list[pl.DataFrame] = []
    size = 0.0
    for frame in frames:
        if waiting and frame.dtypes != waiting[0].dtypes:
            yield Batch(pl.concat(waiting))
            waiting, size = [], 0
        waiting.append(frame)
        size += _spelled_size(frame) if frame.width else batch_bytes
        if size >= batch_bytes // 4:
            yield Batch(pl.concat(waiting))
            waiting, size = [], 0
    if waiting:
        yield Batch(pl.concat(waiting))


def _spelled_size(frame: pl.DataFrame) -> float:
    """With coded labels counted as the text that they may become again."""
    coded = [cells[:64].cast(pl.String) for cells in frame if isinstance(cells.dtype, pl.Categorical)]
    return frame.estimated_size() + frame.height * sum(few.estimated_size() / len(few) for few in coded)


def _reported(batches: Iterable[Batch], stage: str, share_read: Callable[[], float]) -> Iterator[Batch]:
    done = 0
    for batch in batches:
        done += batch.frame.height
        progress.report(stage, done, done / share if (share := share_read()) else None, "rows")
        yield batch
