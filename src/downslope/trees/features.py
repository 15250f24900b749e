"""The numbers that trees split on: a row's own, its sparse cells, lookups by level, and crosses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from downslope.data.layout import Layout
from downslope.parts.rows import Rows
from downslope.runtime.compiling import lean

U = np.uint64
DIFFERENCE, PRODUCT, RATIO = range(3)

# `tables[start + code]`. While training, a table may be followed by copies that each leave out a fold.
LOOKUP = np.dtype([("category", "i8"), ("start", "i8"), ("size", "i8"), ("copies", "i8")], align=True)
# `first` with `factor * second`. A factor is a signed power of two, so every machine gets the same bits.
CROSS = np.dtype([("first", "i8"), ("second", "i8"), ("operation", "i8"), ("factor", "f8")], align=True)


class Features(NamedTuple):
    """Features are numbered in the order of these fields. Crosses combine dense numbers."""

    numbers: int
    sparse: int
    lookups: np.ndarray
    crosses: np.ndarray
    tables: np.ndarray

    @classmethod
    def plain(cls, layout: Layout) -> "Features":
        sparse = 0 if layout.words else layout.sparse
        return cls(len(layout.numbers), sparse, np.empty(0, LOOKUP), np.empty(0, CROSS), np.empty(0))

    @property
    def first_lookup(self) -> int:
        return self.numbers + self.sparse

    @property
    def first_cross(self) -> int:
        return self.first_lookup + len(self.lookups)

    @property
    def width(self) -> int:
        return self.first_cross + len(self.crosses)

    def with_tables(self, tables: list[tuple[int, np.ndarray]]) -> "Features":
        """Replace the lookups. Each is a category's position and an array of shape (copies, codes)."""
        lookups, start = np.empty(len(tables), LOOKUP), 0
        for position, (category, table) in enumerate(tables):
            lookups[position] = category, start, table.shape[1], len(table)
            start += table.size
        joined = np.concatenate([np.empty(0), *(table.ravel() for _, table in tables)])
        return self._replace(lookups=lookups, tables=joined)

    def owners(self, layout: Layout) -> np.ndarray:
        """Each feature's two input columns, which differ only for a cross."""
        numbers = np.array([number.owner for number in layout.numbers], np.intp)
        categories = np.array([category.owner for category in layout.categories], np.intp)
        single = [numbers, np.arange(self.sparse), categories[self.lookups["category"]]]
        return np.column_stack(
            [np.concatenate([*single, numbers[self.crosses[side]]]) for side in ("first", "second")]
        )

    def columns(self, rows: Rows, copies: np.ndarray, first: int) -> Iterator[np.ndarray]:
        """Each feature's values in turn, from the `first`: 0, the first lookup or the first cross."""
        yield from rows.numbers.T[first:]
        if self.sparse and not first:
            by_column = np.argsort(rows.columns.astype(np.min_scalar_type(self.sparse)), kind="stable")
            owners = np.repeat(np.arange(rows.size), np.diff(rows.starts).astype(np.intp))
            ends = np.cumsum(np.bincount(rows.columns, minlength=self.sparse))
            for entries in np.split(by_column, ends[:-1]):
                column = np.zeros(rows.size)
                column[owners[entries]] = rows.values[entries]
                yield column
        for category, start, size, count in self.lookups.tolist():
            yield self.tables[start + size * (copies.astype(np.intp) % count) + rows.codes[:, category]]
        for *sides, operation, factor in self.crosses.tolist():
            one, other = (rows.numbers[:, side].astype(np.float64) for side in sides)
            with np.errstate(all="ignore"):
                column = crossed(one, other, operation, factor)
            yield np.where(np.isfinite(column), column, np.nan)


@lean
def crossed(first: np.ndarray, second: np.ndarray, operation: int, factor: float) -> np.ndarray:
    if operation == DIFFERENCE:
        return first - factor * second
    return first * second if operation == PRODUCT else first / second


@lean
def fill_features(
    features: Features, rows: Rows, picks: np.ndarray, copies: np.ndarray, out: np.ndarray
) -> None:
    """Write the picked rows' features into the columns of `out`."""
    for j in range(features.numbers):
        for k in range(len(picks)):
            out[j, k] = rows.numbers[U(picks[k]), j]
    at = U(features.numbers)
    for j in range(features.sparse):
        for k in range(len(picks)):
            out[at + U(j), k] = 0.0
    for k in range(len(picks) if features.sparse else 0):
        for entry in range(rows.starts[picks[k]], rows.starts[picks[k] + 1]):
            out[at + rows.columns[entry], k] = rows.values[entry]
    at += U(features.sparse)
    for j in range(len(features.lookups)):
        lookup = features.lookups[j]
        category, start, size, stride = (
            U(lookup.category),
            lookup.start,
            lookup.size,
            lookup.size * (lookup.copies > 1),
        )
        for k in range(len(picks)):
            code = np.int64(rows.codes[U(picks[k]), category])
            out[at + U(j), k] = features.tables[U(start + stride * copies[k] + code * (code < size))]
    at += U(len(features.lookups))
    for j in range(len(features.crosses)):
        cross = features.crosses[j]
        first, second, operation, factor = U(cross.first), U(cross.second), cross.operation, cross.factor
        for k in range(len(picks)):
            value = crossed(out[first, k], out[second, k], operation, factor)
            out[at + U(j), k] = value if abs(value) < np.inf else np.nan
