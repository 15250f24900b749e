"""Deals an epoch's rows in hands small enough for the cache, each a fair sample of the whole input.

A hand takes short runs of rows from all along the source and shuffles them, so that rows sorted by
label train as well as shuffled ones, in bounded memory. Only the data and the seed decide the hands.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.sources import Source
from downslope.linear.epochs.coordinates import Coordinates
from downslope.parts.rows import Rows
from downslope.runtime.compiling import lean_kernel
from downslope.runtime.intrinsics import scramble

COPIED_CELLS = 1 << 19  # in a hand that is gathered, at least: it should stay in the cache
CELLS_PER_VISIT = 1 << 15  # that a hand takes from a block, at least, to be worth the call
KEPT_CELLS = 1 << 22  # up to here, all rows are gathered once and for all
SHARED_CELLS = 1 << 24  # in a hand that is read in place: some hundredths of a second
SHARED_ROWS = 1 << 16
FEW_CELLS = 1 << 18  # a chunk this small is one hand, with no dealer
RUNS = 1024  # in a hand, at least
MOST_BLOCKS = 64  # on disk that one hand draws on, or a long file would cost time in the square of its length


class Hand(NamedTuple):
    block: Block
    order: np.ndarray  # uint32 positions in the block; rows of no weight are left out


class Space:
    """Memory for one hand after another. Fresh pages would cost more than the copying does."""

    def __init__(self) -> None:
        self._numbers, self._values = np.empty(0), np.empty(0)
        self._columns = np.empty(0, np.uint32)

    def arrays(self, rows: int, dense: int, entries: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if len(self._numbers) < rows * dense:
            self._numbers = np.empty(rows * dense * 9 // 8)
        if len(self._values) < entries:
            self._columns, self._values = np.empty(entries * 9 // 8, np.uint32), np.empty(entries * 9 // 8)
        return (
            self._numbers[: rows * dense].reshape(rows, dense),
            self._columns[:entries],
            self._values[:entries],
        )


class InPlace:
    """Deals from one block that is fit to learn from as it is. Nothing is copied."""

    def __init__(self, block: Block, seed: int | None, cost: int = 1) -> None:
        """No `seed` means no shuffling. `cost` is the work per cell, which sizes the hands."""
        self.block, self.seed = block, seed
        hands = max(block.size / SHARED_ROWS, block.rows.cells * cost / SHARED_CELLS)
        self.hands = max(1, min(math.ceil(hands), block.size))

    def epoch(self, number: int) -> list[Callable[[], Hand]]:
        return [partial(self._hand, number, hand) for hand in range(self.hands)]

    def _hand(self, epoch: int, hand: int) -> Hand:
        if self.seed is None:
            return Hand(self.block, _in_order(self.block, hand, self.hands))
        run = max(1, self.block.size // self.hands // RUNS)
        order = _drawn(self.block, hand, self.hands, run, _key(self.seed, epoch, 0))
        _shuffle(order, _key(self.seed, epoch, -1 - hand))
        return Hand(self.block, order)


class Gathering:
    """Deals from any source, copying each hand into the descent's coordinates.

    A hand holds until the next but one is dealt.
    """

    def __init__(self, source: Source[Block], coordinates: Coordinates, seed: int | None, cells: int) -> None:
        self.source, self.coordinates, self.seed = source, coordinates, seed
        # Group g is every block whose position leaves the remainder g, so each spans the whole input.
        self.groups = len(source)
        if seed is not None:
            self.groups = 1 if source.in_memory else math.ceil(len(source) / MOST_BLOCKS)
            self.source = _blended(source, self.groups, seed) if self.groups > 1 else source
        visits = len(source) / self.groups  # with very many, both hands and the number of visits give way
        wanted = max(COPIED_CELLS, int(CELLS_PER_VISIT * math.sqrt(visits * min(visits, MOST_BLOCKS))))
        self.hands = max(1, math.ceil(cells / self.groups / wanted))
        self._spaces = itertools.cycle([Space(), Space()])

    def epoch(self, number: int) -> list[Callable[[], Hand]]:
        turns = [(group, hand) for group in range(self.groups) for hand in range(self.hands)]
        if self.seed is not None:
            mixed = np.random.default_rng([self.seed, number]).permutation(len(turns))
            turns = [turns[position] for position in mixed]
        return [partial(self._hand, number, *turn) for turn in turns]

    def _hand(self, epoch: int, group: int, hand: int) -> Hand:
        positions = range(group, len(self.source), self.groups)
        pieces = []
        for position in positions:
            block = self.source[position]
            if self.seed is None:
                picks = _in_order(block, hand, self.hands)
            else:
                run = max(1, block.size * len(positions) // self.hands // RUNS)
                picks = _drawn(block, hand, self.hands, run, _key(self.seed, epoch, position))
            # A block on disk is let go at once, so that only one is mapped at a time.
            if self.source.in_memory:
                pieces.append(Hand(block, picks))
            elif len(picks) or not pieces:
                pieces.append(every_row(block.take(picks.astype(np.intp))))
        dealt = every_row(gather(pieces, self.coordinates, next(self._spaces)))
        if self.seed is not None:
            _shuffle(dealt.order, _key(self.seed, epoch, -1 - hand * self.groups - group))
        return dealt


Dealer = InPlace | Gathering


def dealer_for(
    source: Source[Block], coordinates: Coordinates, seed: int | None, cells: int, cost: int
) -> Dealer:
    """`cells` counts the source's cells and rows. Little data is gathered once, for all epochs."""
    if cells > KEPT_CELLS:
        return Gathering(source, coordinates, seed, cells)
    return InPlace(gather([every_row(block) for block in source], coordinates), seed, cost)


def every_row(block: Block, seed: int | None = None, epoch: int = 0) -> Hand:
    """A whole block as one hand, shuffled if there is a seed."""
    order = _in_order(block, 0, 1)
    if seed is not None:
        _shuffle(order, _key(seed, epoch, -1))
    return Hand(block, order)


def gather(pieces: list[Hand], coordinates: Coordinates, space: Space | None = None) -> Block:
    """The chosen rows in the given coordinates, as float64 numbers and sparse entries."""
    size, count, first = 0, 0, pieces[0].block
    for block, order in pieces:
        size += len(order)
        count += _count_entries(block.rows.starts, order) if len(block.rows.values) else 0
    count += size * first.rows.codes.shape[1]
    dense = len(coordinates.centre)
    if space is None:
        numbers, columns, values = np.empty((size, dense)), np.empty(count, np.uint32), np.empty(count)
    else:
        numbers, columns, values = space.arrays(size, dense, count)
    rows = Rows(numbers, np.empty((size, 0), np.uint32), np.zeros(size + 1, np.uint64), columns, values)
    into, filled = (
        Block(
            rows,
            np.empty(size),
            np.empty(size),
            np.empty(size * any(len(block.offsets) for block, _ in pieces)),
            0,
        ),
        0,
    )
    for block, order in pieces:
        _copy(block, order, coordinates, into, filled)
        filled += len(order)
    for array in (*rows, *into[1:4]):
        array.setflags(write=False)
    return into


def _blended(source: Source[Block], length: int, seed: int) -> Source[Block]:
    """A copy in which every `length` neighbouring blocks have shared out their rows.

    Without it, a level whose rows all lie in one block would be missing from most groups.
    """
    positions = {first: at for at, first in enumerate(source.collect(lambda block: block.first_row))}
    last_start = (len(source) // length - 1) * length

    def blend(block: Block) -> Block:
        position = positions[block.first_row]
        start = min(position - position % length, last_start)
        neighbours, shares = range(start, len(source) if start == last_start else start + length), []
        for other in neighbours:
            own = source[other]
            run = max(1, own.size // len(neighbours) // RUNS)
            picks = _drawn(own, position - start, len(neighbours), run, _key(seed, -2, other))
            shares.append(own.take(picks.astype(np.intp)))
        return Block.stacked(shares)

    return source.derive(blend)


def _key(seed: int, epoch: int, place: int) -> int:
    return hash((seed, epoch, 2 * place))  # hash(-1) is hash(-2)


def _in_order(block: Block, hand: int, hands: int) -> np.ndarray:
    start, stop = block.size * hand // hands, block.size * (hand + 1) // hands
    order, weights = np.arange(start, stop, dtype=np.uint32), block.weights[start:stop]
    return order[weights != 0] if has_zeros(weights) else order


def _drawn(block: Block, hand: int, hands: int, run: int, key: int) -> np.ndarray:
    picks = np.empty(block.size // hands + run + 1, np.uint32)
    return picks[: _draw(block.weights, hand, hands, run, key, picks)]


@lean_kernel
def has_zeros(weights: np.ndarray) -> bool:
    found = False
    for i in range(len(weights)):
        found |= weights[i] == 0
    return found


@lean_kernel
def _draw(weights: np.ndarray, hand: int, hands: int, run: int, key: int, picks: np.ndarray) -> int:
    """Every stretch of `hands` runs gives one run to each hand, starting from a random one."""
    count, size = 0, len(weights)
    for stretch in range(size // (hands * run) + 1):
        turn = np.intp(scramble(np.uint64(key) + np.uint64(stretch)) >> np.uint64(33))
        first = (stretch * hands + (hand + turn) % hands) * run
        for i in range(np.uint64(first), np.uint64(min(int(first) + run, size))):
            picks[np.uint64(count)] = i
            count += weights[i] != 0
    return count


@lean_kernel
def _shuffle(order: np.ndarray, key: int) -> None:
    for i in range(np.uint64(1), np.uint64(len(order))):
        j = (scramble(np.uint64(key) + i) >> np.uint64(32)) * (i + np.uint64(1)) >> np.uint64(32)
        order[i], order[j] = order[j], order[i]


@lean_kernel
def _count_entries(starts: np.ndarray, order: np.ndarray) -> int:
    count = 0
    for position in range(len(order)):
        count += int(starts[order[position] + 1] - starts[order[position]])
    return count


@lean_kernel
def _copy(block: Block, order: np.ndarray, coordinates: Coordinates, into: Block, filled: int) -> None:
    rows, out, (centre, shift, factor, firsts, weight_factor) = block.rows, into.rows, coordinates
    dense, end = np.uint64(rows.numbers.shape[1]), out.starts[filled]
    for position in range(len(order)):
        i, row = order[position], np.uint64(filled + position)
        for j in range(rows.numbers.shape[1]):
            number = (rows.numbers[i, j] - centre[j]) * factor[j]
            out.numbers[row, j] = (0.0 if math.isnan(rows.numbers[i, j]) else number) + shift[j]
        for category in range(rows.codes.shape[1]):
            column = firsts[category] + rows.codes[i, category]
            out.columns[end], out.values[end] = column - dense, factor[column]
            end += np.uint64(1)
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            column = firsts[-1] + rows.columns[entry]
            out.columns[end], out.values[end] = column - dense, rows.values[entry] * factor[column]
            end += np.uint64(1)
        out.starts[filled + position + 1] = end
        into.targets[row], into.weights[row] = block.targets[i], block.weights[i] * weight_factor
        if len(into.offsets):
            into.offsets[row] = block.offsets[i]
