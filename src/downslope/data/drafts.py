"""A draft: a batch of typed cells, held compactly until the whole input has shown how to encode them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from downslope.data.reading.columns.labels import labels_in, new_categorical
from downslope.data.summaries import Summary, as_numbers, as_text, form_of
from downslope.parts.rows import frozen

TILE_ROWS = 4096  # interleaving columns a tile at a time stays in the cache


class Coded(NamedTuple):
    """Labels as `values[codes]`. The last value is null."""

    values: pl.Series
    codes: np.ndarray

    @classmethod
    def of(cls, cells: pl.Series) -> "Coded":
        labels = cells if isinstance(cells.dtype, pl.Categorical) else as_text(cells).cast(new_categorical())
        values, sizes = labels_in(labels)
        narrow = np.min_scalar_type(len(values)).type
        places = np.append(np.cumsum(sizes > 0) - 1, len(values)).astype(narrow)
        codes = places.take(labels.to_physical().cast(pl.UInt32).fill_null(len(sizes)).to_numpy())
        return cls(values.extend_constant(None, 1), frozen(codes, narrow))

    def cells(self) -> pl.Series:
        return self.values.gather(self.codes)


class Draft(NamedTuple):
    """The numbers already lie as kernels read them, so they are seldom copied again."""

    numbers: np.ndarray
    positions: dict[str, int]  # of the columns in `numbers`
    others: dict[str, Coded | pl.Series]

    @classmethod
    def of(
        cls, frame: pl.DataFrame, as_labels: Collection[str] = (), left_out: Collection[str] = ()
    ) -> tuple["Draft", list[Summary]]:
        numbers: dict[str, np.ndarray] = {}
        others: dict[str, Coded | pl.Series] = {}
        summaries = []
        for cells in (cells for cells in frame if cells.name not in left_out):
            name, form = cells.name, "label" if cells.name in as_labels else form_of(cells)
            if form == "label":
                coded = others[name] = Coded.of(cells)
                missing = int(np.count_nonzero(coded.codes == len(coded.values) - 1))
                values, declared = coded.values[:-1], cells.dtype == pl.Enum
                summaries.append(Summary(name, form, len(cells), missing, values=values, declared=declared))
            elif form in ("number", "boolean"):
                numbers[name] = as_numbers(cells)
                summaries.append(Summary.of_numbers(name, form, numbers[name]))
            else:
                others[name] = cells
                summaries.append(Summary.of(cells))
        matrix = frozen(side_by_side(list(numbers.values()), frame.height, np.float64))
        return cls(matrix, {name: position for position, name in enumerate(numbers)}, others), summaries

    @property
    def size(self) -> int:
        return len(self.numbers)


def side_by_side(columns: Sequence[np.ndarray], rows: int, dtype: type) -> np.ndarray:
    table: np.ndarray = np.empty((rows, len(columns)), dtype)
    for start in range(0, rows, TILE_ROWS):
        tile = table[start : start + TILE_ROWS]
        for j, column in enumerate(columns):
            tile[:, j] = column[start : start + TILE_ROWS]
    return table
