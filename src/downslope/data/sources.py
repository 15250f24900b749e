"""A source yields the same blocks as often as asked, and sums a function over them in a fixed order.

Summaries, gradients, curvature, histograms and metrics all add up, so a solver that speaks only to
this interface serves any place that blocks can live.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from downslope.runtime.threads import fold, run_all

Piece = TypeVar("Piece")
Other = TypeVar("Other")


class Source(ABC, Generic[Piece]):
    """Functions given to a source may run on any thread or machine: they take all they need with them."""

    threads: int
    sample_bytes: float = math.inf  # the largest sample that may be copied to the caller

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, position: int) -> Piece:
        """One block, for the methods that must visit rows one after another."""

    def __iter__(self) -> Iterator[Piece]:
        return (self[position] for position in range(len(self)))

    @abstractmethod
    def total(
        self, work: Callable[[Piece], Other], merge: Callable[[Other, Other], Other] | None = None
    ) -> Other:
        """Merge `work(block)` over the blocks in order, by default with `add`."""

    @abstractmethod
    def derive(self, transform: Callable[[Piece], Other]) -> "Source[Other]":
        """New blocks, computed once and kept where these are.

        They may hold state in arrays that later work changes in place. A source may lose such a block
        and derive it again, so that work must be able to bring a fresh one up to date.
        """

    @abstractmethod
    def pack(self, combine: Callable[[Sequence[Piece]], Other]) -> "Source[Other]":
        """Like `derive`, from runs of neighbouring blocks, as few as keep every thread busy.

        The runs depend on the threads, so only sums that are exact in any order may follow.
        """

    @abstractmethod
    def view(self, transform: Callable[[Piece], Other]) -> "Source[Other]":
        """Like `derive`, for a transform so cheap that it may be run at each use instead of stored."""

    def collect(self, work: Callable[[Piece], Other]) -> list[Other]:
        """`work(block)` for each block, in order. Keep the results small."""
        return self.total(lambda block: [work(block)])

    @property
    def in_memory(self) -> bool:
        """Whether all blocks are at hand at once, as methods that jump between rows need."""
        return False


class MemorySource(Source[Piece]):
    def __init__(self, blocks: Sequence[Piece], threads: int = 1) -> None:
        self.blocks, self.threads = blocks, threads

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, position: int) -> Piece:
        return self.blocks[position]

    def total(
        self, work: Callable[[Piece], Other], merge: Callable[[Other, Other], Other] | None = None
    ) -> Other:
        return total_in_order(work, self.blocks, merge, self.threads)

    def derive(self, transform: Callable[[Piece], Other]) -> "MemorySource[Other]":
        return MemorySource(run_all(transform, self.blocks, self.threads), self.threads)

    def pack(self, combine: Callable[[Sequence[Piece]], Other]) -> "MemorySource[Other]":
        count = min(self.threads, len(self))
        edges = [len(self) * run // count for run in range(count + 1)]
        runs = [self.blocks[start:stop] for start, stop in itertools.pairwise(edges)]
        return MemorySource(runs, self.threads).derive(combine)

    def view(self, transform: Callable[[Piece], Other]) -> "MemorySource[Other]":
        return self.derive(transform)

    @property
    def in_memory(self) -> bool:
        return True


def total_in_order(
    work: Callable[[Piece], Other],
    items: Sequence[Piece],
    merge: Callable[[Other, Other], Other] | None,
    threads: int,
) -> Other:
    def merged(total: Any, result: Other) -> Other:
        return result if total is None else (merge or add)(total, result)

    return fold(work, items, merged, None, threads)


def grouped(sizes: Sequence[int], wanted: int) -> list[range]:
    """Runs of neighbours that each reach the wanted size, but for the last."""
    groups, start, size = [], 0, 0
    for position, own in enumerate(sizes, 1):
        size += own
        if size >= wanted or position == len(sizes):
            groups.append(range(start, position))
            start, size = position, 0
    return groups


def add(total: Any, more: Any) -> Any:
    """Add numbers, join lists, and add tuples field by field. Arrays are added into `total`."""
    if isinstance(total, tuple):
        fields = map(add, total, more)
        return total._make(fields) if hasattr(total, "_make") else tuple(fields)
    if isinstance(total, np.ndarray | list):
        total += more
        return total
    return total + more
