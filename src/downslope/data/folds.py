"""Dealing rows into folds: at random, by class, by group, in order, or forward in time.

A row's fold follows from the data and the seed alone, so blocks, threads and machines change nothing.
"""

import heapq
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from downslope.data import splits
from downslope.data.blocks import Block
from downslope.data.sources import Source
from downslope.runtime.errors import DownslopeError

Scheme = Literal["random", "stratified", "ordered", "group", "time"]
NEVER_HELD_OUT = -1
LARGE_GROUPS = 10_000  # placed one by one; the smaller ones are dealt in turn
MOST_TIMES = 200_000  # sampled to find where to cut
NO_KEYS = np.empty(0)


class Keyed(NamedTuple):
    """A block, and a number for each row: its group, its time, or its fold."""

    block: Block
    keys: np.ndarray


class Sides(NamedTuple):
    """The same rows twice. Each side gives no weight to the other's."""

    training: Source[Block]
    held_out: Source[Block]


class Folds(NamedTuple):
    dealt: Source[Keyed]
    forward: bool  # a fold learns only from those before it

    def sides(self, fold: int) -> Sides:
        learns = np.less if self.forward else np.not_equal
        return Sides(
            self.dealt.view(lambda dealt: dealt.block.reweighted(learns(dealt.keys, fold))),
            self.dealt.view(lambda dealt: dealt.block.reweighted(dealt.keys == fold)),
        )

    def sizes(self, count: int) -> np.ndarray:
        """The held-out rows of each fold."""
        return self.dealt.total(
            lambda dealt: np.bincount(dealt.keys[dealt.block.weights != 0] + 1, minlength=count + 1)
        )[1:]


class Dealer(NamedTuple):
    """Rows, and the way that they are to be split. Rows of no weight are not counted."""

    keyed: Source[Keyed]
    scheme: Scheme
    classes: int = 0
    column: str | None = None  # of the groups or times
    nested: bool = False  # some rows are already held out, by the very rule that would deal the rest

    @classmethod
    def of(cls, source: Source[Block], classes: int, ordered: bool = False) -> "Dealer":
        scheme: Scheme = "ordered" if ordered else "stratified" if classes else "random"
        return cls(source.view(lambda block: Keyed(block, NO_KEYS)), scheme, classes)

    def folds(self, count: int, seed: int) -> Folds:
        """Forward in time, the rows make `count + 1` spans, and the first is never held out."""
        deal = self._deal(count, seed)
        return Folds(self.keyed.view(lambda keyed: Keyed(keyed.block, deal(keyed))), self.scheme == "time")

    def hold_out(self, one_in: int, seed: int) -> tuple["Dealer", Sides]:
        """A dealer of the training side alone, and both sides. Rows in order hold out their end."""
        count = one_in - (self.scheme == "time")
        deal, fold = self._deal(count, seed), count - 1 if self.scheme in ("time", "ordered") else 0

        def side(held_out: bool) -> Source[Keyed]:
            return self.keyed.view(
                lambda keyed: Keyed(keyed.block.reweighted((deal(keyed) == fold) == held_out), keyed.keys)
            )

        inner = self._replace(keyed=side(False), nested=True)
        return inner, Sides(inner.keyed.view(_block), side(True).view(_block))

    def _deal(self, count: int, seed: int) -> Callable[[Keyed], np.ndarray]:
        if self.scheme == "group":
            return self._by_group(count, seed)
        if self.scheme == "time":
            return self._by_time(count)
        if self.scheme == "ordered":
            return self._in_order(count)
        if self.scheme == "stratified" or self.nested:
            return self._by_class(count, seed)
        return lambda keyed: splits.fold_of(keyed.block, count, seed)

    def _by_class(self, count: int, seed: int) -> Callable[[Keyed], np.ndarray]:
        """Every run of `count` rows of one class gives a row to each fold."""
        classes = self.classes or 1
        before, totals = _counts_before(self.keyed, lambda block: _strata(block, classes), classes + 1)

        def deal(keyed: Keyed) -> np.ndarray:
            block = keyed.block
            strata = _strata(block, classes)
            order = np.argsort(strata, kind="stable")
            sizes = np.bincount(strata, minlength=classes + 1)
            runs = [
                splits.in_turn(int(before[block.first_row][k]), int(sizes[k]), count, seed + (int(k) << 32))
                if totals[k] > 1
                else np.full(1, NEVER_HELD_OUT)  # or no model could learn this class
                for k in np.flatnonzero(sizes)
            ]
            folds = np.empty(block.size, np.int32)
            folds[order] = np.concatenate(runs or [folds])
            return folds

        return deal

    def _in_order(self, count: int) -> Callable[[Keyed], np.ndarray]:
        before, (_, rows) = _counts_before(self.keyed, lambda block: block.weights != 0, 2)
        ends = np.cumsum(rows // count + (np.arange(count) < rows % count))
        return lambda keyed: np.searchsorted(
            ends, before[keyed.block.first_row][1] + np.cumsum(keyed.block.weights != 0)
        )

    def _by_group(self, count: int, seed: int) -> Callable[[Keyed], np.ndarray]:
        """The largest groups go first, each to the fold that has the fewest rows so far."""
        sizes = self.keyed.total(
            lambda keyed: np.bincount(keyed.keys, keyed.block.weights != 0), _add_unequal
        )
        if (groups := int(np.count_nonzero(sizes))) < 2:
            raise DownslopeError(f'"{self.column}" has too few groups to train on some and test on others.')
        blurred = sizes * (1 + splits.lottery(np.arange(len(sizes), dtype=np.uint64), seed))
        order = np.argsort(-blurred, kind="stable")  # blurred, so that the seed matters
        folds = np.empty(len(sizes), np.int32)
        folds[order] = np.arange(len(sizes)) % count
        loads = [(0.0, -fold) for fold in reversed(range(min(count, groups)))]
        for group in order[:LARGE_GROUPS]:  # the last fold fills first: a holdout is not the largest group
            load, fold = loads[0]
            folds[group] = -fold
            heapq.heapreplace(loads, (load + sizes[group], fold))
        return lambda keyed: folds[keyed.keys]

    def _by_time(self, count: int) -> Callable[[Keyed], np.ndarray]:
        """Rows of one moment stay together."""
        share = MOST_TIMES / self.keyed.total(lambda keyed: keyed.block.size)

        def sampled(keyed: Keyed) -> np.ndarray:
            return keyed.keys[
                (keyed.block.weights != 0) & (splits.lottery(keyed.block.row_numbers, 0) < share)
            ]

        moments, sizes = np.unique(np.concatenate(self.keyed.collect(sampled)), return_counts=True)
        if len(moments) < 2:
            raise DownslopeError(f'"{self.column}" has too few different times to test on the later ones.')
        earlier, firsts = np.cumsum(sizes) - sizes, [len(moments)]
        for span in range(count, 0, -1):  # from the end, so that each span keeps a moment while any are left
            nearest = int(np.abs(earlier - sizes.sum() * span / (count + 1)).argmin())
            firsts.append(max(min(max(nearest, span), firsts[-1] - 1), 1))
        starts = moments[firsts[:0:-1]]
        return lambda keyed: np.searchsorted(starts, keyed.keys, "right") - 1

    def words(self) -> str:
        """Completes "rows held out ..."."""
        return {
            "random": "at random",
            "stratified": "at random within each class",
            "ordered": "in the table's order",
            "group": f'in whole groups of "{self.column}"',
            "time": f'forward in time by "{self.column}"',
        }[self.scheme]


def weighted_rows(source: Source[Block]) -> int:
    return source.total(lambda block: int(np.count_nonzero(block.weights)))


def sample_of(source: Source[Block], rows: int, most_rows: int, most_cells: float = math.inf) -> Block:
    """At most about that much of a source with `rows` weighted rows, as one block in memory."""
    size, cells = source.total(lambda block: (block.size, block.rows.cells))
    most_rows = max(min(most_rows, int(min(most_cells * size / max(cells, 1), 1e18))), 100)
    return Block.stacked(list(splits.sample(source, max(1, math.ceil(rows / most_rows)), seed=0x5A)))


def _block(keyed: Keyed) -> Block:
    return keyed.block


def _strata(block: Block, classes: int) -> np.ndarray:
    """Rows of no weight make a stratum of their own. Short integers sort in linear time."""
    return np.where(block.weights != 0, block.targets if classes > 1 else 0, classes).astype(
        np.uint8 if classes < 255 else np.uint16
    )


def _counts_before(
    source: Source[Keyed], strata: Callable[[Block], np.ndarray], size: int
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """Each stratum's rows before each block, by the block's first row, and in all."""
    counted = source.collect(
        lambda keyed: (keyed.block.first_row, np.bincount(strata(keyed.block), minlength=size))
    )
    before, total = {}, np.zeros(size, np.intp)
    for first_row, counts in counted:
        before[first_row], total = total, total + counts
    return before, total


def _add_unequal(total: np.ndarray, more: np.ndarray) -> np.ndarray:
    longer, shorter = (total, more) if len(total) >= len(more) else (more, total)
    longer[: len(shorter)] += shorter
    return longer
