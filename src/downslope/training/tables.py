"""A dataset from a table that holds its own target: files or a frame, of any size."""

from typing import Any

from downslope.data.blocks import Block
from downslope.data.inputs import is_instance
from downslope.data.reading import ReadOptions
from downslope.data.sources import MemorySource, Source
from downslope.data.store import Kept, Store
from downslope.data.stored_source import StoredSource
from downslope.runtime import progress
from downslope.runtime.checks import check_choice
from downslope.runtime.errors import DownslopeError
from downslope.runtime.memory import Budget, affordable_threads
from downslope.training.datasets import Dataset
from downslope.training.encoding import Encoding
from downslope.training.model import Model
from downslope.training.origins import Frames, Origin, Purpose, open_origin
from downslope.training.roles import TASKS, Roles
from downslope.training.staging import Staged, stage

# What fitting may add to each row when nothing keeps count: weights of folds, bins, scores and gradients.
BYTES_PER_ROW, BYTES_PER_SCORE = 200, 64


def load_dataset(
    data: Any,
    roles: Roles,
    task: str,
    reading: ReadOptions,
    threads: int,
    memory: str | int | None = None,
    client: Any = None,
    earlier: Model | None = None,
) -> Dataset:
    """Parse the input once, into blocks that stay in memory if they fit and go to disk if not.

    With a Dask `client`, the blocks are its workers'. With an `earlier` model, the columns are that one's.
    """
    check_choice("task", task, TASKS)
    progress.report("Reading")
    purpose = Purpose.of(earlier, reading, labelled=True) if earlier else Purpose(reading, roles)
    if is_for_cluster(data, client):
        from downslope.training.cluster.loading import load_on_cluster

        return load_on_cluster(data, purpose, task, threads, memory, client, earlier)
    store, origin = Store(Budget.of(memory)), open_origin(data, purpose)
    staged = staged_from(origin, store)
    if conflicts := staged.findings.conflicts:
        assert isinstance(origin, Frames), "files are typed as a whole"
        staged.sheets.clear()
        staged = staged_from(origin := origin.with_categories(conflicts), store)
    encoding = Encoding.of(staged.findings, origin.reading, task, store.budget, staged.labels, earlier)
    if memory is not None:
        encoding = encoding._replace(notes=[*encoding.notes, *store.budget.notes()])
    progress.report("Encoding")
    store.reserve(encoding.reserved_bytes)
    threads = affordable_threads(threads, store.budget.limit)
    return encoding.dataset(_source(encoding.blocks(staged, store, threads), encoding, store, threads))


def is_for_cluster(data: Any, client: Any) -> bool:
    if client is None and is_instance(data, "dask.dataframe", "DataFrame"):
        raise DownslopeError("A Dask frame needs its cluster: give client=, a dask.distributed.Client.")
    return client is not None


def staged_from(origin: Origin, store: Store) -> Staged:
    return origin.read(
        lambda batches: stage(batches, origin.reading, store), store.budget.batch_bytes, "Reading"
    )


def _source(kept: list[Kept[Block]], encoding: Encoding, store: Store, threads: int) -> Source[Block]:
    """Blocks leave the store's care only if all that fitting derives from them is sure to fit too."""
    classes = 1 if encoding.target.classes is None else len(encoding.target.classes)
    derived = sum(own.size for own in kept) + encoding.rows * (BYTES_PER_ROW + BYTES_PER_SCORE * classes)
    if store.spilled or derived > store.room:
        return StoredSource(kept, store, threads, encoding.rows)
    return MemorySource([own.get() for own in kept], threads)
