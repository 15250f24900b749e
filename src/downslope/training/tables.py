"""A dataset from a table that holds its own target: files or a frame, of any size."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from downslope.data.blocks import Block
from downslope.data.inputs import as_frame, is_frame
from downslope.data.reading import ReadOptions, find_inputs, is_libsvm, open_table, read_libsvm, type_frame
from downslope.data.sources import MemorySource, Source
from downslope.data.store import Kept, Store
from downslope.data.stored_source import StoredSource
from downslope.runtime import progress
from downslope.runtime.checks import check_choice
from downslope.runtime.errors import DownslopeError, suggestion
from downslope.runtime.memory import Budget, affordable_threads
from downslope.training import sparse_files
from downslope.training.datasets import Dataset
from downslope.training.encoding import Encoding, Reading
from downslope.training.roles import TASKS, Roles
from downslope.training.staging import Batch, Staged, gathered, stage

# What fitting may add to each row when nothing keeps count: weights of folds, bins, scores and gradients.
BYTES_PER_ROW, BYTES_PER_SCORE = 200, 64


def paths_of(data: Any) -> list[Any] | None:
    """The paths that `data` names, or None if it is data in memory."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    return items if items and all(isinstance(item, str | os.PathLike) for item in items) else None


def load_dataset(
    data: Any, roles: Roles, task: str, reading: ReadOptions, threads: int, memory: str | int | None = None
) -> Dataset:
    """Parse the input once, into blocks that stay in memory if they fit and go to disk if not."""
    check_choice("task", task, TASKS)
    progress.report("Reading")
    store = Store(Budget.of(memory))
    paths = paths_of(data)
    staged, read = (
        _stage_files(paths, roles, reading, store) if paths else _stage_frame(data, roles, reading, store)
    )
    encoding = Encoding.of(staged.findings, read, task, store.budget, staged.labels)
    if memory is not None:
        encoding = encoding._replace(notes=[*encoding.notes, *store.budget.notes()])
    progress.report("Encoding")
    store.reserve(encoding.model_bytes)
    threads = affordable_threads(threads, store.budget.limit)
    return encoding.dataset(_source(encoding.blocks(staged, store, threads), encoding, store, threads))


def frame_reading(schema: Mapping[str, Any], roles: Roles, options: ReadOptions) -> Reading:
    names = list(schema)

    def find(name: str) -> str:
        if name not in names:
            raise DownslopeError(f'The data has no column "{name}". {suggestion(name, names)}')
        return name

    roles, asked = roles.among(names, find), {find(name): kind for name, kind in options.kinds.items()}
    assert roles.target is not None
    if schema[roles.target] == pl.String:
        asked.setdefault(roles.target, "category")  # labels come back as given
    return Reading(roles, asked, {}, [])


def stage_untyped(frames: Iterable[pl.DataFrame], read: Reading, store: Store) -> tuple[Staged, Reading]:
    """Type the text in each frame by itself. The findings name the columns on which they disagree."""
    hints: dict[str, str] = {}

    def batches() -> Iterator[Batch]:
        for frame in frames:
            typed, found = type_frame(frame[read.roles.used(frame.columns)], read.asked, hints)  # type: ignore[arg-type]
            hints.update(found)
            yield from map(Batch, _slices(typed, store.budget.batch_bytes))

    return stage(_reported(batches()), read.roles, read.asked, store), read._replace(hints=hints)


def as_categories(read: Reading, names: Iterable[str]) -> Reading:
    return read._replace(asked={**read.asked, **dict.fromkeys(names, "category")})


def _stage_files(
    paths: Sequence[Any], roles: Roles, options: ReadOptions, store: Store
) -> tuple[Staged, Reading]:
    files, batch_bytes = find_inputs(paths), store.budget.batch_bytes
    if is_libsvm(files[0]):
        read = sparse_files.libsvm_reading(files[0].name, roles)
        batches = sparse_files.labelled_batches(read_libsvm(files, batch_bytes // 2))
        return stage(_reported(batches), read.roles, {}, store), read
    table = open_table(files, options)
    roles, asked = roles.among(table.names, table.find), table.options.kinds

    def consume(frames: Iterator[pl.DataFrame]) -> Staged:
        return stage(_reported(gathered(frames, batch_bytes)), roles, asked, store)

    staged = table.read(consume, roles.used(table.names), batch_bytes)
    return staged, Reading(roles, asked, table.hints, table.notes)


def _stage_frame(data: Any, roles: Roles, options: ReadOptions, store: Store) -> tuple[Staged, Reading]:
    if not is_frame(data):
        raise DownslopeError(
            f"Give a path or a frame, not {type(data).__name__}. For arrays, use an estimator."
        )
    if not isinstance(data, pl.LazyFrame):
        frame = as_frame(data)
        return stage_untyped([frame], frame_reading(frame.schema, roles, options), store)
    read = frame_reading(data.collect_schema(), roles, options)
    query = data.select(read.roles.used(data.collect_schema().names()))
    staged, found = stage_untyped(lazy_frames(query, store.budget.batch_bytes), read, store)
    if conflicts := staged.findings.conflicts:
        del staged
        return stage_untyped(
            lazy_frames(query, store.budget.batch_bytes), as_categories(read, conflicts), store
        )
    return staged, found


def lazy_frames(query: pl.LazyFrame, batch_bytes: int) -> Iterator[pl.DataFrame]:
    """A query's rows in order, a batch at a time. There is always a first batch."""
    schema = query.collect_schema()
    frames = iter(query.collect_batches(chunk_size=max(batch_bytes // (8 * len(schema)), 1000)))
    yield next(frames, pl.DataFrame(schema=schema))
    yield from frames


def _slices(frame: pl.DataFrame, batch_bytes: int) -> Iterable[pl.DataFrame]:
    count = int(frame.estimated_size() // (2 * batch_bytes))
    return frame.iter_slices(max(-(-frame.height // count), 1000)) if count > 1 else [frame]


def _reported(batches: Iterable[Batch], share_read: Callable[[], float] = float) -> Iterator[Batch]:
    done = 0
    for batch in batches:
        done += batch.frame.height
        progress.report("Reading", done, done / share if (share := share_read()) else None, "rows")
        yield batch


def _source(kept: list[Kept[Block]], encoding: Encoding, store: Store, threads: int) -> Source[Block]:
    """Blocks leave the store's care only if all that fitting derives from them is sure to fit too."""
    classes = 1 if encoding.target.classes is None else len(encoding.target.classes)
    derived = sum(own.size for own in kept) + encoding.rows * (BYTES_PER_ROW + BYTES_PER_SCORE * classes)
    if store.spilled or derived > store.room:
        return StoredSource(kept, store, threads)
    return MemorySource([own.get() for own in kept], threads)
