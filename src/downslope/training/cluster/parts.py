"""What lives on a worker: a part of the input, read by a task of its own, and all that is derived from it."""

import ctypes
import os
import platform
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import psutil
from distributed import get_worker
from distributed.protocol import dask_deserialize, dask_serialize

from downslope.data.sources import Source
from downslope.data.store import Store
from downslope.runtime.errors import DownslopeError
from downslope.runtime.memory import LIBRARIES, MB, Budget, affordable_threads
from downslope.runtime.threads import fold, single_threaded_blas

WORKER_SHARE = 0.6  # of a worker's memory limit; at 0.7, Dask starts to spill
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt

_stores: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class PartGone(DownslopeError):
    """Dask moved a part or put it aside, which leaves only its shell."""


class Part:
    """`content` is what reading made of it. `sources` is a cache: any of it can be derived again."""

    def __init__(self, position: int, store: Store, threads: int) -> None:
        self.position, self.store, self.threads = position, store, threads
        self.content: Any = None
        self.error: DownslopeError | None = None
        self.sources: dict[int, Source[Any]] = {}
        self.lock = threading.Lock()

    def __reduce__(self) -> Any:
        raise TypeError("A part keeps its own rows in memory or on disk, so Dask need not spill it.")


@dask_serialize.register(Part)
def _send_shell(part: Part, context: Any = None) -> tuple[dict[str, Any], list[Any]]:
    """A retiring worker hands its results to another. That one reads the part again instead."""
    if not context:
        raise NotImplementedError
    return {}, []


@dask_deserialize.register(Part)
def _receive_shell(header: Any, frames: Any) -> None:
    return None


class Sum(NamedTuple):
    """The merged results of the parts from `start` up to `stop`. None if they had no rows."""

    start: int
    stop: int
    result: Any


def read_part(
    run: str, memory: str | int | None, position: int, read: Callable[..., Any], *inputs: Any
) -> Part:
    """The task that Dask holds the result of. A worker's parts of one run share a budget."""
    worker = get_worker()
    with _lock:
        if (store := _stores.get(run)) is None:
            store = _stores[run] = Store(_budget(memory, worker.memory_manager.memory_limit))
            _reuse_memory(store)
    part = Part(position, store, affordable_threads(worker.state.nthreads, store.budget.limit))
    try:
        part.content = read(part, *inputs)
    except DownslopeError as error:
        part.error = error.with_traceback(None)
    return part


def sum_parts(
    work: Callable[[Part], Any], merge: Callable[[Any, Any], Any], exact: bool, *parts: Part | None
) -> list[Sum]:
    """One worker's share of a round."""
    present = [part for part in parts if part is not None]
    if len(present) < len(parts):
        raise PartGone

    def own_sum(part: Part) -> Sum:
        if part.error is not None:
            raise part.error
        return Sum(part.position, part.position + 1, work(part))

    with single_threaded_blas():
        return fold(
            own_sum, present, lambda sums, more: pushed(sums, more, merge, exact), [], present[0].threads
        )


def pushed(sums: list[Sum], more: Sum, merge: Callable[[Any, Any], Any], exact: bool) -> list[Sum]:
    """Merge along one fixed binary tree over the parts, so that who holds which part changes no bit.

    Sums that are `exact` in any grouping merge with any neighbour, and so make fewer bytes.
    """
    while sums and sums[-1].stop == more.start:
        last, length = sums[-1], more.stop - more.start
        if not (exact or (last.stop - last.start == length and last.start % (2 * length) == 0)):
            break
        more = Sum(last.start, more.stop, _either(merge, sums.pop().result, more.result))
    return [*sums, more]


def total_of(sums: Sequence[Sum], merge: Callable[[Any, Any], Any], exact: bool) -> Any:
    """Finish the tree that the workers began."""
    roots: list[Sum] = []
    for own in sorted(sums, key=lambda own: own.start):
        roots = pushed(roots, own, merge, exact)
    total = None
    for root in roots:
        total = _either(merge, total, root.result)
    return total


def _either(merge: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else merge(first, second)


def _budget(memory: str | int | None, worker_limit: int | None) -> Budget:
    if memory is not None or not worker_limit:
        return Budget.of(memory)
    return Budget(int(WORKER_SHARE * worker_limit), max(psutil.Process().memory_info().rss, LIBRARIES))


def _reuse_memory(store: Store) -> None:
    """Dask has glibc return freed memory at once, and faulting it in again slows reading greatly.

    So while a run has parts here, glibc gets the thresholds that it would reach by itself.
    """
    usual = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not usual.isdigit() or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)

    def restore() -> None:
        if not list(_stores.values()):
            libc.mallopt(MMAP_THRESHOLD, MB // 8)
            libc.mallopt(TRIM_THRESHOLD, int(usual))
            libc.malloc_trim(0)

    libc.mallopt(MMAP_THRESHOLD, 32 * MB)
    libc.mallopt(TRIM_THRESHOLD, 64 * MB)
    weakref.finalize(store, restore)
