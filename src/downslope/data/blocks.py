"""A block: a run of encoded rows with their targets. Every model trains on a source of blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from downslope.parts.rows import Rows, frozen

SMALLEST_CELLS = 1 << 17  # below this, handing a block to a thread costs more than it saves
LARGEST_CELLS = 1 << 21
FEWEST_ROWS = 512  # with fewer, a wide block's curvature matrix costs more to add than to compute
USUAL_BLOCKS = 8
CELLS_PER_LOSS = 8  # a row's loss costs about as much as this many cells


class Block(NamedTuple):
    rows: Rows
    targets: np.ndarray  # float64; classes are 0, 1, ...
    weights: np.ndarray  # float64; a held-out row has weight 0 and must not shape the model in any way
    offsets: np.ndarray  # float64, added to each of the row's scores; empty when there are none
    first_row: int  # the global number of the first row, on which splits and samples are keyed

    @classmethod
    def of(
        cls,
        rows: Rows,
        targets: np.ndarray,
        weights: np.ndarray | None = None,
        offsets: np.ndarray | None = None,
        first_row: int = 0,
    ) -> "Block":
        weights = np.ones(rows.size) if weights is None else weights
        offsets = np.empty(0) if offsets is None else offsets
        return cls(rows, frozen(targets), frozen(weights), frozen(offsets), int(first_row))

    @classmethod
    def stacked(cls, blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        rows, targets, weights, offsets, first_rows = zip(*blocks, strict=True)
        return cls.of(Rows.stacked(rows), *map(np.concatenate, (targets, weights, offsets)), first_rows[0])  # type: ignore[arg-type, call-arg]

    @property
    def size(self) -> int:
        return len(self.targets)

    @property
    def row_numbers(self) -> np.ndarray:
        return np.arange(self.first_row, self.first_row + self.size, dtype=np.uint64)

    def between(self, start: int, stop: int) -> "Block":
        run = slice(start, stop)
        rows = self.rows.between(start, stop)
        return Block(rows, self.targets[run], self.weights[run], self.offsets[run], self.first_row + start)

    def take(self, picks: np.ndarray) -> "Block":
        """A copy of some rows. They are numbered afresh from `first_row`, so numbers stay unique."""
        offsets = self.offsets[picks] if len(self.offsets) else None
        return Block.of(
            self.rows.take(picks), self.targets[picks], self.weights[picks], offsets, self.first_row
        )

    def weighty(self) -> "Block":
        """Without its rows of zero weight."""
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights != 0))

    def reweighted(self, factors: np.ndarray) -> "Block":
        return self._replace(weights=frozen(self.weights * factors))

    def cut(self, width: int = 0) -> list["Block"]:
        """Pieces for threads to share. Each one's sums are `width` long, so wide models get large pieces."""
        return [self.between(start, stop) for start, stop in spans(self.rows, width)]


def spans(rows: Rows, width: int = 0) -> list[tuple[int, int]]:
    """Where to cut rows into blocks. Only the data decides, so the thread count changes no bit."""
    cells = rows.cells + CELLS_PER_LOSS * rows.size
    wanted = max(min(cells // USUAL_BLOCKS, LARGEST_CELLS), SMALLEST_CELLS, 16 * width)
    count = max(
        1, min(cells // wanted, rows.size // FEWEST_ROWS), 2 * (cells > max(2 * SMALLEST_CELLS, 4 * width))
    )
    count = max(1, min(count + count % 2 * (count > 1), rows.size))  # even, for an even number of cores
    edges = [rows.size * piece // count for piece in range(count + 1)]
    return list(zip(edges, edges[1:], strict=False))  # noqa: RUF007
