"""The columns of a text file that Polars may parse as numbers itself, which is the fast way."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from downslope.data.reading.columns.spelling import MISSING_VALUES

_WHOLE = re.compile(r"(?: *+(?:[-+]?(?:0|[1-9][0-9]{0,17}))?\n)*+")
_DECIMAL = re.compile(r"(?: *+(?:[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)?\n)*+")
_SURE_POINT = re.compile(r"\.(?![0-9]{3}\n)|(?<![0-9])0?\.|[0-9]{4}\.")  # not 1.234, which may be thousands
_SAMPLE_ROWS = 300


class PlainColumns:
    """Guessed from the first rows. A wrong guess costs one more parse of a chunk, and is not repeated."""

    def __init__(self, rows: Sequence[Sequence[str]], point_is_usual: bool) -> None:
        self.dtypes: dict[int, pl.DataType] = {}
        self.missing: dict[int, str] = {}
        """Polars takes one word a column."""
        self._point_is_usual = point_is_usual
        if rows:
            for at, cells in enumerate(zip(*rows[:_SAMPLE_ROWS], strict=True)):
                self._judge(at, set(cells))
        self._has_integers = pl.Int64 in self.dtypes.values()  # no column turns whole later

    def _judge(self, at: int, cells: set[str]) -> None:
        known = self.dtypes.pop(at, None)
        words = {cell for cell in cells if cell.lower() in MISSING_VALUES} - {"", self.missing.get(at)}
        if len(words) + (at in self.missing) > 1:
            return
        if words:
            self.missing[at] = words.pop()
        text = "".join(f"{cell}\n" for cell in cells if cell != self.missing.get(at))
        if known is None and not text.strip():
            return
        if _WHOLE.fullmatch(text):
            self.dtypes[at] = known or pl.Int64()
        elif _DECIMAL.fullmatch(text) and "." in text and (self._point_is_usual or _SURE_POINT.search(text)):
            self.dtypes[at] = pl.Float64()

    def reconsider(self, columns: Mapping[int, pl.Series]) -> None:
        """Learn from a chunk that had to be read as text."""
        for at, cells in columns.items():
            if at in self.dtypes and cells.dtype == pl.String:
                unread = cells.filter(cells.cast(self.dtypes[at], strict=False).is_null()).drop_nulls()
                if len(unread):
                    self._judge(at, set(unread.unique(maintain_order=True).head(100)))

    def would_lose_zeros(self, data: bytes, separator: str) -> bool:
        """As a whole number, 007 would pass for 7."""
        return self._has_integers and _has_leading_zero(data, separator)

    def among(self, allowed: Collection[int], zeros_lead: bool) -> dict[int, pl.DataType]:
        """Those that lose nothing by being parsed."""
        return {
            at: dtype
            for at, dtype in self.dtypes.items()
            if at in allowed and (dtype.is_float() or not zeros_lead)
        }


def _has_leading_zero(data: bytes, separator: str) -> bool:
    """It allocates nothing as it goes: a Dask worker hands every freed page back to the system."""
    codes, step = np.frombuffer(data, np.uint8), min(1 << 18, len(data))
    flags = np.empty((2, step), bool)
    for start in range(0, len(codes) - 2, step):
        piece = codes[start : start + step + 2]
        before, zero, after = piece[:-2], piece[1:-1], piece[2:]
        found, more = flags[:, : len(zero)]
        # Line ends, tabs, spaces, quotes and commas all come before the minus sign in ASCII.
        np.less(before, ord("-"), out=found)
        if separator >= "-":
            found |= np.equal(before, ord(separator), out=more)
        found &= np.equal(zero, ord("0"), out=more)
        found &= np.greater_equal(after, ord("0"), out=more)
        if found.any() and (after[found] <= ord("9")).any():
            return True
    return False
