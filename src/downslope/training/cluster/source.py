"""A source whose blocks are on a cluster's workers. Functions travel to the rows, and sums come back."""

import functools
import itertools
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from downslope.data.sources import Other, Piece, Source, add
from downslope.runtime.errors import DownslopeError
from downslope.runtime.memory import MB
from downslope.training.cluster.parts import Part
from downslope.training.cluster.rounds import Spread

ROOT = 0


class StepsNeeded(DownslopeError):
    """A part was read afresh, and must be told how the source was derived."""


class Step(NamedTuple):
    """How a worker makes one source of a part from the one before. The first is made from the part."""

    number: int
    make: Callable[[Any], Source[Any]]


class ClusterSource(Source[Piece]):
    """Deriving costs no round: the step travels with the first sum that needs it."""

    sample_bytes = 32 * MB

    def __init__(
        self,
        spread: Spread,
        make: Callable[[Any], Source[Any]],
        threads: int,
        parent: "ClusterSource[Any] | None" = None,
    ) -> None:
        self.spread, self.threads = spread, threads
        self._numbers: itertools.count[int] = parent._numbers if parent else itertools.count(ROOT)
        self._live: weakref.WeakSet[ClusterSource[Any]] = parent._live if parent else weakref.WeakSet()
        self._steps: list[Step] = [*(parent._steps if parent else ()), Step(next(self._numbers), make)]
        self._parent, self._is_made = parent, False  # workers keep a parent's blocks until this is made
        self._exact = False
        self._length: int | None = None
        self._live.add(self)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self._length is None:
            self._length = self.total(lambda _: 1)
        return self._length

    def __getitem__(self, position: int) -> Piece:
        raise DownslopeError("This method visits rows one after another, which a cluster cannot share out.")

    def __reduce__(self) -> Any:
        raise TypeError("A function that is given to a source must not hold a source.")

    def total(
        self, work: Callable[[Piece], Other], merge: Callable[[Other, Other], Other] | None = None
    ) -> Other:
        unmade, source = [], self
        while source and not source._is_made:
            unmade.append(source)
            source = source._parent  # type: ignore[assignment]
        try:
            result = self._total(work, merge or add, len(unmade))
        except StepsNeeded:
            result = self._total(work, merge or add, len(self._steps))
        for source in unmade:
            source._parent, source._is_made = None, True
        return result

    def derive(self, transform: Callable[[Piece], Other]) -> "ClusterSource[Other]":
        return ClusterSource(self.spread, lambda blocks: blocks.derive(transform), self.threads, self)

    def pack(self, combine: Callable[[Sequence[Piece]], Other]) -> "ClusterSource[Other]":
        packed: ClusterSource[Other] = ClusterSource(
            self.spread, lambda blocks: blocks.pack(combine) if len(blocks) else blocks, self.threads, self
        )
        packed._exact = True
        return packed

    def view(self, transform: Callable[[Piece], Other]) -> "ClusterSource[Other]":
        return self.derive(transform)

    def _total(
        self, work: Callable[[Piece], Other], merge: Callable[[Other, Other], Other], sent: int
    ) -> Other:
        made = len(self._steps) - sent
        live = {ROOT, *(source._steps[-1].number for source in list(self._live))}
        base = self._steps[made - 1].number if made else None
        job = functools.partial(_total_of_part, base, self._steps[made:], live, work, merge)
        return self.spread.total(job, merge, self._exact)


def _total_of_part(
    base: int | None,
    steps: Sequence[Step],
    live: Collection[int],
    work: Callable[[Any], Any],
    merge: Callable[[Any, Any], Any],
    part: Part,
) -> Any:
    with part.lock:  # a task that the client gave up on may still be running
        cache = part.sources = {number: blocks for number, blocks in part.sources.items() if number in live}
        blocks: Any = part if base is None else cache.get(base)
        for position, step in reversed(list(enumerate(steps))):
            if step.number in cache:
                blocks, steps = cache[step.number], steps[position + 1 :]
                break
        if blocks is None:
            raise StepsNeeded
        for number, make in steps:
            blocks = cache[number] = make(blocks)
        return blocks.total(work, merge) if len(blocks) else None
