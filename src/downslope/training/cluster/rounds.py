"""Parts spread over workers, and rounds: one task on each worker, which sums a function over its parts."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from downslope.runtime import progress
from downslope.training.cluster.connection import Cluster, WorkerLost, answer, dumps, understood
from downslope.training.cluster.parts import Part, PartGone, read_part, sum_parts, total_of


class Reader(NamedTuple):
    """`read(part, *inputs)` makes one part's content, on any worker and as often as needed."""

    read: Callable[..., Any]
    inputs: Sequence[Any] = ()  # Dask futures


@dataclass
class Traffic:
    """What the rounds sent to workers and got back, in pickled bytes."""

    rounds: int = 0
    sent: int = 0
    received: int = 0
    seconds: float = 0.0
    parts_read: int = 0


class Spread:
    """A part stays with one worker. When workers come or go, as few parts as can be are read again."""

    def __init__(self, cluster: Cluster, readers: Sequence[Reader], memory: str | int | None) -> None:
        self.cluster, self.readers, self.memory, self.traffic = cluster, readers, memory, Traffic()
        self._held: dict[str, dict[int, Any]] = {}  # by worker, its parts' futures by position
        self._lock = threading.Lock()

    def total(
        self,
        work: Callable[[Part], Any],
        merge: Callable[[Any, Any], Any],
        exact: bool = False,
        only: int | None = None,
    ) -> Any:
        """Merge `work(part)` over the parts in order, or run it on `only` one. None stands for no rows."""
        job = dumps(functools.partial(answer, sum_parts, work, merge, exact))
        with self._lock:
            while True:
                with contextlib.suppress(WorkerLost):
                    return total_of(self._round(job, only), merge, exact)

    def _round(self, job: bytes, only: int | None) -> list[Any]:
        self._place(self.cluster.workers())
        started, futures = time.perf_counter(), {}
        for worker, held in self._held.items():
            if parts := [held[position] for position in sorted(held) if only in (None, position)]:
                futures[worker] = self.cluster.submit(worker, "sum", job, *parts)
        try:
            answers, sums = self.cluster.results(futures, self._report), []
            for worker, answered in zip(futures, answers, strict=True):
                try:
                    sums += understood(answered)
                except PartGone:
                    del self._held[worker]
                    raise WorkerLost from None
        except WorkerLost:
            self._forget_failed()
            raise
        traffic = self.traffic
        traffic.rounds, traffic.seconds = traffic.rounds + 1, traffic.seconds + time.perf_counter() - started
        traffic.sent, traffic.received = (
            traffic.sent + len(job) * len(futures),
            traffic.received + sum(map(len, answers)),
        )
        return sums

    def _place(self, workers: Mapping[str, int]) -> None:
        """Each worker gets parts in step with its threads, and neighbouring ones where it can."""
        count, threads = len(self.readers), sum(workers.values())
        held = self._held = {worker: self._held.get(worker, {}) for worker in workers}
        shares = {worker: count * own / threads for worker, own in workers.items()}
        for worker, parts in held.items():
            for position in sorted(parts)[math.ceil(shares[worker]) :]:
                del parts[position]
        if sum(map(len, held.values())) == count:
            return
        waiting = sorted(set(range(count)).difference(*held.values()))
        wanted = {worker: len(parts) for worker, parts in held.items()}
        for _ in waiting:
            wanted[min(wanted, key=lambda worker: wanted[worker] - shares[worker])] += 1
        for worker, parts in held.items():
            while len(parts) < wanted[worker]:
                read, inputs = self.readers[position := waiting.pop(0)]
                job = dumps(functools.partial(read_part, self.cluster.name, self.memory, position, read))
                parts[position] = self.cluster.submit(worker, "read", job, *inputs)
                self.traffic.parts_read += 1

    def _forget_failed(self) -> None:
        for worker, parts in self._held.items():
            self._held[worker] = {
                at: part for at, part in parts.items() if part.status not in ("error", "cancelled")
            }

    def _report(self) -> None:
        done = sum(part.done() for parts in self._held.values() for part in parts.values())
        if done < len(self.readers):
            progress.report("Reading", done, len(self.readers), "parts")
