"""How the rows to predict differ from the training rows, and when that is worth saying."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from downslope.data.matrix_encoding import MatrixEncoder
from downslope.parts.rows import frozen
from downslope.runtime.compiling import lean_kernel
from downslope.training.datasets import Encoder

U = np.uint64
FAR = 5  # widths of the training range, beyond its ends
FAR_DAYS = 25 * 365  # at the least, since the dates to predict are usually later ones
FEWEST_FAR = 3  # a heavy tail throws one or two
FAR_CHANCES = 10  # in so many training rows. A new row passes either end with two such chances.
USUAL_ROWS = 1000  # for a model that does not know how many it saw
MOST_NAMED = 5
TILE_CELLS = 512


@dataclasses.dataclass
class Drift:
    """Counts of rows by column. They add up from batch to batch."""

    rows: int = 0
    unseen: Counter[str] = dataclasses.field(default_factory=Counter)
    far: Counter[str] = dataclasses.field(default_factory=Counter)
    by_position: bool = False  # named columns were given to a model that knows no names

    def add(self, rows: int, unseen: Mapping[str, int], far: Mapping[str, int], by_position: bool) -> "Drift":
        self.rows, self.by_position = self.rows + rows, self.by_position or by_position
        self.unseen.update(unseen)
        self.far.update(far)
        return self

    def counts(self) -> dict[str, dict[str, int]]:
        return {"unseen_categories": dict(self.unseen), "far_outside_range": dict(self.far)}

    def merged(self, other: "Drift") -> "Drift":
        return Drift().add(**vars(self)).add(**vars(other))


class Watch:
    """What training saw. It needs only the ranges and levels that an encoder keeps anyway."""

    def __init__(self, encoder: Encoder, training_rows: Any) -> None:
        self._encoder = encoder
        self._rows = training_rows if type(training_rows) is int and training_rows > 0 else USUAL_ROWS
        self._low, self._high, least = _ranges(encoder)
        with np.errstate(over="ignore", invalid="ignore"):
            # A constant's own size stands in for its width, and a column of zeros has no scale at all.
            width = np.where(self._high > self._low, self._high - self._low, np.abs(self._high))
            margin = np.where(width > 0, np.maximum(FAR * width, least), np.inf)
            ends = np.array([self._low - margin, self._high + margin])
        # Repeated for a tile of rows, so that the test of a tile is one flat loop.
        ends = np.tile(ends, max(TILE_CELLS // max(len(margin), 1), 1))
        self._ends = {
            np.dtype(real): frozen(ends.clip(np.finfo(real).min, np.finfo(real).max), real)
            for real in (np.float32, np.float64)
        }

    def far(self, numbers: np.ndarray) -> dict[str, int]:
        """For `Rows.numbers`, the count of far values in each column that has any. Infinity is far."""
        counts = np.zeros(numbers.shape[1], np.int64)
        if not (numbers.size and _count_outside(numbers.reshape(-1), self._ends[numbers.dtype], counts)):
            return {}
        names, features = self._encoder.names, self._encoder.layout.numbers
        return {names[features[j].owner]: int(counts[j]) for j in np.flatnonzero(counts).tolist()}

    def notes(self, drift: Drift) -> list[str]:
        """Sentences on what chance would not explain. They quote no cell, so that a repeat is a repeat."""
        notes = [*_first_few(list(self._on_far(drift))), *_first_few(list(self._on_unseen(drift)))]
        if drift.by_position:
            notes.append(
                "The model was fitted on unnamed columns, so these are taken in their order and not by name."
            )
        return notes

    def _on_far(self, drift: Drift) -> Iterator[str]:
        fewest = max(min(FEWEST_FAR, drift.rows), drift.rows * min(FAR_CHANCES / self._rows, 0.5))
        if not (strange := [(name, count) for name, count in drift.far.most_common() if count >= fewest]):
            return
        names, features = self._encoder.names, self._encoder.layout.numbers
        places = {names[feature.owner]: (place, feature.part) for place, feature in enumerate(features)}
        for name, count in strange:
            place, part = places[name]
            low, high = (_spelled(end[place], part == "trend") for end in (self._low, self._high))
            yield (
                f'Column "{name}" lies far outside its training range, {low} to {high}, '
                f"{_share(count, drift.rows)}. Check its units."
            )

    def _on_unseen(self, drift: Drift) -> Iterator[str]:
        columns = {column.name: column for column in getattr(self._encoder, "columns", ())}
        for name, count in drift.unseen.most_common():
            # A new row has a new level as often as training rows had one to themselves: at most this.
            chance = min(len(columns[name].levels) / self._rows, 0.95)
            if count > drift.rows * min(2 * chance, (1 + chance) / 2):
                yield f'Column "{name}" has an unseen category {_share(count, drift.rows)}.'


def _ranges(encoder: Encoder) -> np.ndarray:
    """For each number, the ends of its training range and its least margin, or else zeros."""
    ranges = np.zeros((3, len(encoder.layout.numbers)))
    if isinstance(encoder, MatrixEncoder):
        if len(encoder.low) and not encoder.sparse:
            ranges[:2] = encoder.low, encoder.high
        return ranges
    for place, number in enumerate(encoder.layout.numbers):
        column = encoder.columns[number.owner]
        if column.low is not None and column.kind != "time":
            ranges[:, place] = column.low, column.high, FAR_DAYS * (column.kind == "date")
    return ranges


def _spelled(end: float, is_date: bool) -> str:
    return str(np.floor(end).astype("datetime64[D]")) if is_date else f"{end:.6g}"


def _share(count: int, rows: int) -> str:
    return f"in {count:,} of {rows:,} {'row' if rows == 1 else 'rows'}"


def _first_few(notes: list[str]) -> list[str]:
    if len(notes) <= MOST_NAMED + 1:
        return notes
    return [*notes[:MOST_NAMED], f"The same goes for {len(notes) - MOST_NAMED:,} more columns."]


@lean_kernel
def _count_outside(cells: np.ndarray, ends: np.ndarray, counts: np.ndarray) -> bool:
    found, tile = False, ends.shape[1]
    for start in range(0, len(cells), tile):
        size, outside = min(tile, len(cells) - start), np.int32(0)
        for k in range(size):
            cell = cells[U(start + k)]
            outside = np.int32(outside | (cell < ends[0, U(k)]) | (cell > ends[1, U(k)]))
        if outside:
            found = True
            for first in range(start, start + size, len(counts)):
                for j in range(len(counts)):
                    counts[j] += (cells[U(first + j)] < ends[0, j]) | (cells[U(first + j)] > ends[1, j])
    return found
