"""Arrays and sparse matrices as rows for kernels. A C-ordered float array is not copied."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from downslope.data.inputs import as_csr, as_table, check_width, is_numeric, is_sparse
from downslope.data.layout import Feature, Layout
from downslope.parts.rows import Rows
from downslope.runtime.errors import DownslopeError
from downslope.runtime.forks import needs_polars
from downslope.runtime.threads import run_all

COPY_CELLS = 1 << 17


@dataclasses.dataclass(frozen=True)
class MatrixEncoder:
    width: int
    sparse: bool = False
    flagged: Sequence[int] = ()  # the columns that had missing values in training
    low: Sequence[float] = ()  # the training range of each dense column
    high: Sequence[float] = ()

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "MatrixEncoder":
        encoder = cls(**description)
        columns = range(encoder.width)
        ranged = np.array([encoder.low, encoder.high], np.float64).shape in ((2, 0), (2, encoder.width))
        if not (columns and ranged and all(type(j) is int and j in columns for j in encoder.flagged)):
            raise DownslopeError("its columns are described wrongly")
        return encoder

    def description(self) -> dict[str, Any]:
        return {
            field.name: np.asarray(getattr(self, field.name)).tolist() for field in dataclasses.fields(self)
        }

    @property
    def names(self) -> list[str]:
        return [f"x{column}" for column in range(self.width)]

    @functools.cached_property
    def layout(self) -> Layout:
        if self.sparse:
            return Layout(self.width, sparse=self.width)
        flags = tuple(Feature(column, "missing", 1) for column in self.flagged)
        return Layout.of_numbers(self.width)._replace(categories=flags)

    def level_names(self, category: Feature) -> list[str]:
        return ["(missing)"]

    def readings(self) -> list[dict[str, str]]:
        name = f"x0 to x{self.width - 1}"
        return [{"name": name, "kind": "number", "reading": "sparse" if self.sparse else "dense"}]

    def encode(self, given: Any) -> Rows:
        rows = self.rows_of(self.matrix_of(given)[0])
        refuse_infinite(rows.numbers)
        return rows

    def matrix_of(self, given: Any) -> tuple[Any, bool]:
        """A CSR matrix if the model is sparse and else an array, and whether names were passed over."""
        if type(given) is dict and len(given) == self.width:
            cells = list(map(given.get, self._names))
            if {float, int, bool}.issuperset(map(type, cells)):
                given = np.fromiter(cells, np.float64, self.width)[None]
        if type(given) is np.ndarray and given.shape[1:] == (self.width,) and given.dtype.kind == "f":
            table: Any = given
            by_position = False
        else:
            table, by_position = self._table_of(given)
        if not self.sparse:
            return table if type(table) is np.ndarray else table.toarray(), by_position
        from scipy.sparse import csr_array

        return table if is_sparse(table) else as_csr(csr_array(table)), by_position

    def rows_of(self, matrix: Any) -> Rows:
        """From what `matrix_of` gave. An array's infinities are left for the caller to refuse."""
        if self.sparse:
            return sparse_rows(matrix)
        numbers = row_major(matrix)
        if len(numbers) == 1 and numbers.flags.aligned:
            flags = np.isnan(numbers.take(self.flagged, 1)).astype(np.uint32) if self.flagged else None
            return Rows.single(numbers, flags)
        return self.with_flags(Rows.of(numbers))

    @functools.cached_property
    def _names(self) -> dict[str, None]:
        """`names`, as an ordered set."""
        return dict.fromkeys(self.names)

    @needs_polars(lambda _, given: not is_numeric(given))
    def _table_of(self, given: Any) -> tuple[Any, bool]:
        table = as_table(given)
        check_width(table.shape[1], self.width)
        if not hasattr(table, "columns"):
            return table, False
        if set(table.columns) == self._names.keys():
            return _numbers_of(table[self.names]), False
        defaults = ("", 0), ("column_", 0), ("column_", 1)  # pandas', Polars' and a bare file's
        numbered = [[f"{word}{first + j}" for j in range(self.width)] for word, first in defaults]
        return _numbers_of(table), table.columns not in numbered

    def with_flags(self, rows: Rows) -> Rows:
        return Rows.of(rows.numbers, np.isnan(rows.numbers[:, self.flagged])) if self.flagged else rows


def sparse_rows(matrix: Any) -> Rows:
    """From a matrix that `as_csr` has checked."""
    entries = matrix.indptr[-1]
    rows = Rows.of(sparse=(matrix.indptr, matrix.indices[:entries], matrix.data[:entries]))
    with np.errstate(over="ignore", invalid="ignore"):
        suspect = not np.isfinite(rows.values @ rows.values)
    if suspect and not (fine := np.abs(rows.values, dtype=np.float64) < 1e150).all():
        entry = int(fine.argmin())
        row = np.searchsorted(matrix.indptr, entry, "right")
        raise DownslopeError(
            f"A sparse X must hold no NaN, infinity or size over 1e150, but row {row:,} has "
            f"{rows.values[entry]} in column x{rows.columns[entry]}."
        )
    return rows


def row_major(array: np.ndarray, threads: int = 1) -> np.ndarray:
    """The array itself if kernels can read it, or else a copy made in pieces that stay in the cache."""
    real = np.float32 if array.dtype == np.float32 else np.float64
    if array.dtype == real and array.flags.c_contiguous:
        return array
    copy, step = np.empty(array.shape, real), max(COPY_CELLS // max(array.shape[1], 1), 16)
    pieces = [slice(start, start + step) for start in range(0, len(array), step)]
    run_all(lambda piece: np.copyto(copy[piece], array[piece], "unsafe"), pieces, threads)
    return copy


def refuse_infinite(numbers: np.ndarray) -> None:
    if (infinite := np.isinf(numbers)).any():
        row, column = np.unravel_index(infinite.argmax(), numbers.shape)
        raise DownslopeError(f"X must not hold infinity, but row {row + 1:,} has it in column x{column}.")


def _numbers_of(frame: Any) -> np.ndarray:
    from downslope.data.summaries import as_numbers, form_of

    for column in frame:
        if form_of(column) not in ("number", "boolean"):
            raise DownslopeError(
                f'The model was fitted on numbers, but "{column.name}" holds {column.dtype}.'
            )
    return np.column_stack([as_numbers(column) for column in frame])
