"""One pool of threads for `nogil` kernels. Numba's `parallel=True` survives neither forks nor two callers."""

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from downslope.runtime.errors import DownslopeError

Item = TypeVar("Item")
Result = TypeVar("Result")
Total = TypeVar("Total")


def thread_count(n_jobs: int | None) -> int:
    """scikit-learn's meaning of `n_jobs`, except that None is every usable core."""
    if n_jobs == 0:
        raise DownslopeError("n_jobs=0 means nothing. Give a number of threads, or None for all cores.")
    if n_jobs is None:
        return _usable_cores()
    return n_jobs if n_jobs > 0 else max(1, _usable_cores() + 1 + n_jobs)


def fold(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    merge: Callable[[Total, Result], Total],
    start: Total,
    threads: int,
) -> Total:
    """Run `work` on each item on several threads, and merge the results in the items' order.

    The caller works too and never waits for a helper that has not begun, so calls may nest.
    """
    if threads == 1 or len(items) < 2:
        return functools.reduce(merge, map(work, items), start)
    job = _Job(work, items, merge, start)
    _pool.offer(job.help, min(threads, len(items)) - 1)
    return job.lead()


def run_all(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`[work(item) for item in items]`, on several threads."""
    return fold(work, items, _appended, [], threads)


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Idle BLAS threads spin on our cores, and their number changes the last bits of a product."""
    with _pool.lock:
        if _pool.blas_users == 0:
            _pool.blas_limit = _blas_libraries().limit(limits=1)
            _give_up_blas()
        _pool.blas_users += 1
    try:
        yield
    finally:
        with _pool.lock:
            _pool.blas_users -= 1
            if _pool.blas_users == 0:
                _pool.blas_limit.restore_original_limits()
                _give_up_blas()


class _Job(Generic[Item, Result, Total]):
    def __init__(
        self,
        work: Callable[[Item], Result],
        items: Sequence[Item],
        merge: Callable[[Total, Result], Total],
        total: Total,
    ) -> None:
        self.work, self.items, self.merge, self.total = work, items, merge, total
        self.lock, self.finished = threading.Lock(), threading.Lock()
        self.finished.acquire()
        self.wanted, self.taken, self.ended, self.merged = len(items), 0, 0, 0
        self.early: dict[int, Result] = {}
        self.errors: dict[int, BaseException] = {}

    def lead(self) -> Total:
        self.help()
        self.finished.acquire()
        # A helper that never began still holds this job, which must not keep the data alive.
        total, errors = self.total, self.errors
        del self.work, self.items, self.total, self.early, self.errors
        if errors:
            raise errors[min(errors)]  # the one that a single thread would have met
        return total

    def help(self) -> None:
        while (position := self._take()) is not None:
            try:
                self._merge(position, self.work(self.items[position]))
            except BaseException as error:
                with self.lock:
                    self.errors[position], self.wanted = error, self.taken
            with self.lock:
                self.ended += 1
                if self.ended == self.wanted:
                    self.finished.release()

    def _take(self) -> int | None:
        with self.lock:
            if self.taken == self.wanted:
                return None
            self.taken += 1
            return self.taken - 1

    def _merge(self, position: int, result: Result) -> None:
        with self.lock:
            self.early[position] = result
            while self.merged in self.early:
                self.total = self.merge(self.total, self.early.pop(self.merged))
                self.merged += 1


class _Pool:
    blas_limit: Any

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.helpers, self.blas_users = threading.Lock(), 0, 0
        self.offers: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def offer(self, task: Callable[[], None], copies: int) -> None:
        with self.lock:
            for _ in range(self.helpers, copies):
                threading.Thread(target=self._serve, name="downslope", daemon=True).start()
                self.helpers += 1
        for _ in range(copies):
            self.offers.put(task)

    def _serve(self) -> None:
        while True:
            self.offers.get()()


def _appended(results: list[Result], result: Result) -> list[Result]:
    results.append(result)
    return results


@functools.cache
def _usable_cores() -> int:
    from joblib import cpu_count

    return int(cpu_count())


@functools.cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS is found only once it is loaded
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _give_up_blas() -> None:
    """Newer threadpoolctl obeys only the thread that last set a limit, and ours may be lifted by another."""
    from threadpoolctl import OpenBLASController

    getattr(OpenBLASController, "clear_controlling_thread", lambda: None)()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # a child inherits no threads
