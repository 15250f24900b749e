"""The row format that every kernel reads: dense numbers, then category codes, then sparse entries.

Any of the three segments may be empty, so arrays, frames, text and sparse matrices share one compiled
kernel. One-hot columns are never built.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

UNKNOWN = 0  # the code of a level that training did not see; real levels count from 1


class Rows(NamedTuple):
    """Make one with `Rows.of`, which gives every array the one type that kernels are compiled for."""

    numbers: np.ndarray  # (rows, columns), float32 or float64; NaN is missing
    codes: np.ndarray  # (rows, categories), uint32
    starts: np.ndarray  # (rows + 1,), uint64: row i's sparse entries are starts[i] to starts[i + 1]
    columns: np.ndarray  # (entries,), uint32, with no column twice in a row
    values: np.ndarray  # (entries,), of the type of `numbers`

    @classmethod
    def of(
        cls,
        numbers: np.ndarray | None = None,
        codes: np.ndarray | None = None,
        sparse: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None,
    ) -> "Rows":
        """`sparse` is (starts, columns, values), already checked. Arrays of the right type are not copied."""
        count = len(sparse[0]) - 1 if sparse else len(numbers if numbers is not None else codes)  # type: ignore[arg-type]
        floats = numbers if numbers is not None else sparse[2] if sparse else np.empty(0)
        real = np.float32 if floats.dtype == np.float32 else np.float64
        starts, columns, values = sparse or (np.zeros(count + 1, np.uint64), np.empty(0), np.empty(0))
        return cls(
            frozen(np.empty((count, 0)) if numbers is None else numbers, real),
            frozen(np.empty((count, 0)) if codes is None else codes, np.uint32),
            frozen(starts, np.uint64),
            frozen(columns, np.uint32),
            frozen(values, real),
        )

    @classmethod
    def single(cls, numbers: np.ndarray, codes: np.ndarray | None = None) -> "Rows":
        """`of` for one row, whose arrays are already of the right types. It takes a fifth of the time."""
        _, no_codes, *sparse = _ONE_ROW[numbers.dtype]
        return cls(read_only(numbers), no_codes if codes is None else read_only(codes), *sparse)

    @classmethod
    def stacked(cls, parts: Sequence["Rows"]) -> "Rows":
        fields = zip(*((part.numbers, part.codes, part.columns, part.values) for part in parts), strict=True)
        numbers, codes, columns, values = map(np.concatenate, fields)
        if not len(values):
            return cls.of(numbers, codes)
        lengths = np.concatenate([np.zeros(1, np.uint64), *(np.diff(part.starts) for part in parts)])
        return cls.of(numbers, codes, (np.cumsum(lengths), columns, values))

    @property
    def size(self) -> int:
        return len(self.numbers)

    @property
    def cells(self) -> int:
        """The stored entries, which the time of a pass follows."""
        return self.numbers.size + self.codes.size + self.values.size

    def between(self, start: int, stop: int) -> "Rows":
        """A run of rows, sharing memory with these."""
        starts = self.starts[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        starts = frozen(starts - starts[0], np.uint64) if starts[0] else starts
        numbers, codes = self.numbers[start:stop], self.codes[start:stop]
        return Rows(numbers, codes, starts, self.columns[entries], self.values[entries])

    def take(self, picks: np.ndarray) -> "Rows":
        """A copy of the rows at the given positions."""
        numbers, codes = self.numbers.take(picks, axis=0), self.codes.take(picks, axis=0)
        if not len(self.values):
            return Rows.of(numbers, codes)
        old = self.starts.view(np.int64)
        lengths = old[picks + 1] - old[picks]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.repeat(old[picks] - starts[:-1], lengths) + np.arange(starts[-1])
        return Rows.of(numbers, codes, (starts, self.columns[entries], self.values[entries]))


def frozen(array: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """A contiguous read-only view. It protects the user's input, and writable arrays would compile anew."""
    if array.dtype != dtype:
        wanted = np.dtype(dtype)
        if array.dtype.kind == "i" and wanted.kind == "u" and array.itemsize == wanted.itemsize:
            array = array.view(wanted)  # unsigned indices spare Numba its test for negative ones
    view: np.ndarray = np.asarray(array, dtype, order="C")
    return read_only(view if view.flags.aligned else view.copy())


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.setflags(write=False)
    return view


_ONE_ROW = {np.dtype(real): Rows.of(np.empty((1, 0), real)) for real in (np.float32, np.float64)}
