"""A source whose blocks, and all that is derived from them, stay within a memory budget."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

from downslope.data.sources import Other, Piece, Source, total_in_order
from downslope.data.store import Family, Kept, Loans, Store, size_of
from downslope.runtime import progress
from downslope.runtime.memory import MB
from downslope.runtime.threads import run_all

LARGEST_PACK = 32 * MB
LONG_PASS_SECONDS = 1.0


class StoredSource(Source[Piece]):
    """Each array is in memory or on disk, as the store sees fit. With `rows`, a long pass shows progress."""

    def __init__(self, kept: Sequence[Kept[Piece]], store: Store, threads: int, rows: int = 0) -> None:
        self.kept, self.store, self.threads, self.rows = kept, store, threads, rows
        self.sample_bytes = store.budget.workspace // 8

    def __len__(self) -> int:
        return len(self.kept)

    def __getitem__(self, position: int) -> Piece:
        return self.kept[position].get()

    def total(
        self, work: Callable[[Piece], Other], merge: Callable[[Other, Other], Other] | None = None
    ) -> Other:
        counted = counting(lambda kept: work(kept.get()), len(self), self.rows)
        return total_in_order(counted, self.kept, merge, self.threads)

    def derive(self, transform: Callable[[Piece], Other]) -> "StoredSource[Other]":
        family = Family(self.store)

        def derived(kept: Kept[Piece]) -> Kept[Other]:
            loans: Loans = {}
            return family.keep(transform(kept.get(loans)), loans)

        kept = run_all(counting(derived, len(self), self.rows), self.kept, self.threads)
        return StoredSource(kept, self.store, self.threads, self.rows)

    def pack(self, combine: Callable[[Sequence[Piece]], Other]) -> "StoredSource[Other]":
        """A pack is resident whole while it is in use, so a trial with the largest block sizes the runs."""
        largest = max(range(len(self)), key=lambda position: self.kept[position].size)
        each = max(size_of(combine([self[largest]])), self.kept[largest].size // 2, 1)
        length = max(min(LARGEST_PACK, self.store.budget.workspace // (4 * self.threads)) // each, 1)
        count = min(-(-len(self) // (length * self.threads)) * self.threads, len(self))
        runs = [range(len(self) * run // count, len(self) * (run + 1) // count) for run in range(count)]
        family = Family(self.store)
        packed = counting(lambda run: family.keep(combine(_Run(self, run))), count, self.rows)
        return StoredSource(run_all(packed, runs, self.threads), self.store, self.threads)

    def view(self, transform: Callable[[Piece], Other]) -> "StoredSource[Other]":
        """Only the new arrays are stored, which costs less than making them again on every pass."""
        return self.derive(transform)


def counting(
    work: Callable[[Any], Other], items: int, rows: int, stage: str = "Passing over the rows"
) -> Callable[[Any], Other]:
    """`work`, which also reports how far a pass has come, once that has proved long."""
    started, finished = time.perf_counter(), itertools.count(1)

    def counted(item: Any) -> Other:
        result, done = work(item), next(finished)
        if time.perf_counter() - started > LONG_PASS_SECONDS:
            progress.report(stage, rows * done // items, rows, "rows")
        return result

    return counted if rows else work


class _Run(Sequence[Piece]):
    """Neighbouring pieces, of which only the one in use is loaded."""

    def __init__(self, source: Source[Piece], positions: range) -> None:
        self.source, self.positions = source, positions

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Run(self.source, self.positions[index])
        return self.source[self.positions[index]]
