"""Reaching a Dask cluster: its workers, and tasks that run on a chosen one or fail in bounded time."""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from downslope import __version__
from downslope.runtime import progress
from downslope.runtime.errors import DownslopeError

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 20.0  # to wait when there is no worker, as one may be starting or restarting
LOOK_SECONDS = 0.5  # between looks at which workers there are
MOST_LOSSES = 5  # in a row, with no round completed


class WorkerLost(Exception):
    """A task's worker or its input is gone. The task may be sent again."""


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, closed at the end."""
    try:
        from distributed import Client
    except ImportError:
        raise DownslopeError('A cluster needs Dask: pip install "dask[distributed]".') from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TimeoutError, RuntimeError) as error:
        raise DownslopeError(
            f"Cannot reach a Dask scheduler at {address} ({str(error).rstrip('.')}). "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from None
    try:
        yield client
    finally:
        if (
            client.status != "running"
        ):  # Dask would log a traceback for each try to reconnect that is cut short
            logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        with contextlib.suppress(TimeoutError, OSError):
            client.close(timeout=2)


class Cluster:
    def __init__(self, client: Any) -> None:
        if not hasattr(client, "nthreads"):
            raise DownslopeError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")
        self.client, self.name = client, f"downslope-{uuid.uuid4().hex}"
        self._address = getattr(client.scheduler, "address", "the given address")
        self._workers: dict[str, int] = {}
        self._looked_at, self._losses = 0.0, 0

    def workers(self) -> Mapping[str, int]:
        """Each worker's threads, by its address. There is at least one, and all run this version."""
        deadline = time.monotonic() + WORKER_SECONDS
        while not self._workers or time.monotonic() - self._looked_at > LOOK_SECONDS:
            found = self._ask(self.client.nthreads)
            fit = self._workers.keys() | self._checked(sorted(found.keys() - self._workers.keys()))
            self._workers = {worker: found[worker] for worker in sorted(found) if worker in fit}
            self._looked_at = time.monotonic()
            if self._workers:
                break
            if self._looked_at > deadline:
                raise DownslopeError(
                    f"The cluster at {self._address} has had no workers for {WORKER_SECONDS:g} s. "
                    "Start some with `dask worker`, and run again."
                )
            progress.report("Waiting for a worker")
            time.sleep(0.1)
        return self._workers

    def submit(self, worker: str, label: str, job: bytes, *inputs: Any) -> Any:
        """Run a pickled function on one worker and no other, so that no rows are ever moved to a task."""

        def run(job: bytes, *inputs: Any) -> Any:  # sent by value: the scheduler need not have downslope
            return pickle.loads(job)(*inputs)

        key = f"downslope-{label}-{uuid.uuid4().hex}"
        return self._ask(lambda: self.client.submit(run, job, *inputs, key=key, workers=[worker]))

    def results(self, futures: Mapping[str, Any], waiting: Callable[[], None] = lambda: None) -> list[Any]:
        """Of one task on each of some workers."""
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        async def gather() -> list[Any]:
            return await self.client.gather(list(futures.values()), asynchronous=True)

        # A plain gather would wait for ever if a worker died between finishing and handing over.
        fetch = self._ask(lambda: asyncio.run_coroutine_threadsafe(gather(), self.client.loop.asyncio_loop))
        try:
            while not concurrent.futures.wait([fetch], LOOK_SECONDS).done:
                waiting()
                if not futures.keys() <= self.workers().keys():
                    raise self._loss()
            results = fetch.result()
        except (KilledWorker, concurrent.futures.CancelledError, CommClosedError):
            raise self._loss() from None
        finally:
            for future in futures.values():  # which also ends a gather that is still waiting
                future.release()
        self._losses = 0
        return results

    def call(self, function: Callable[[], Any]) -> Any:
        """Run a function on any one worker, and on another if that one is lost."""
        job = dumps(lambda: answer(function))
        while True:
            worker = next(iter(self.workers()))
            with contextlib.suppress(WorkerLost):
                return understood(self.results({worker: self.submit(worker, "open", job)})[0])

    def _loss(self) -> Exception:
        self._losses, self._looked_at = self._losses + 1, 0.0
        if self._losses > MOST_LOSSES:
            return DownslopeError(
                f"Workers died {self._losses} times in a row at the same work. They may be out of memory: "
                "see their logs, and lower --memory or give them more."
            )
        return WorkerLost()

    def _checked(self, workers: list[str]) -> set[str]:
        """Those that answered."""

        def version(dask_worker: Any) -> str | None:
            if "polars" not in sys.modules:  # or each worker on a machine would start a thread for every core
                os.environ.setdefault("POLARS_MAX_THREADS", str(dask_worker.state.nthreads))
            try:
                from downslope import __version__
            except ImportError:
                return None
            return __version__

        answers = (
            self._ask(lambda: self.client.run(version, workers=workers, on_error="ignore")) if workers else {}
        )
        for worker, found in answers.items():
            if found != __version__:
                raise DownslopeError(
                    f"The worker {worker} has {f'downslope {found}' if found else 'no downslope'}, and this "
                    f"machine has downslope {__version__}. Install the same version on every worker."
                )
        return set(answers)

    def _ask(self, question: Callable[[], Any]) -> Any:
        with contextlib.suppress(OSError):
            if self.client.status == "running":
                return question()
        raise DownslopeError(f"Lost the connection to the Dask scheduler at {self._address}.")


def dumps(content: Any) -> bytes:
    """Protocol 5 keeps arrays read-only or writable as they were, so kernels need not compile again."""
    import cloudpickle

    return cloudpickle.dumps(content, protocol=5)


def answer(function: Callable[..., Any], *arguments: Any) -> bytes:
    """On a worker: a result, or a problem for the user, which Dask would log as a crash."""
    try:
        return dumps((function(*arguments), None))
    except DownslopeError as error:
        return dumps((None, error))


def understood(answered: bytes) -> Any:
    result, error = pickle.loads(answered)
    if error is not None:
        raise error
    return result
