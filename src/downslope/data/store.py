"""Keeping pieces of data in memory while there is room, and on disk when there is not.

A piece is arrays and Polars series in any nest of tuples, lists and dicts. Each array is kept by itself,
so a piece that is derived from another stores only the arrays that are new.
"""

import functools
import itertools
import pickle
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from downslope.data.inputs import is_instance
from downslope.data.spill_files import Spilled, SpillFiles, is_mapped
from downslope.runtime.memory import Budget

Piece = TypeVar("Piece")
Loans = dict[tuple[Any, ...], tuple["_Slot", np.ndarray]]
"""The arrays that were taken out to derive a piece, by where they are in memory."""

SMALLEST_COUNTED = 1024  # bytes; less would not repay its bookkeeping


class Store:
    """Pieces come in families. A new family pushes older read-only arrays out to disk, never its own."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.room, self.spilled = budget, budget.room, 0
        self._lock = threading.RLock()
        self._movable: weakref.WeakValueDictionary[int, _Slot] = weakref.WeakValueDictionary()
        self._numbers, self._reserved = itertools.count(), 0

    def reserve(self, size: int) -> None:
        """Set memory aside for what is not a piece, in place of what was set aside before."""
        with self._lock:
            self.room, self._reserved = self.room + self._reserved - size, size
            self._push_out(0, None)

    def admit(self, slot: "_Slot", movable: bool) -> bool:
        """Whether it may stay in memory, in which case it is counted until it is released."""
        with self._lock:
            if self.room < slot.size and not slot.family.pushed_all:
                self._push_out(slot.size, slot.family)
                slot.family.pushed_all = self.room < slot.size
            if self.room < slot.size:
                return False
            self.room -= slot.size
            if movable:
                self._movable[next(self._numbers)] = slot
            return True

    def release(self, size: int) -> None:
        with self._lock:
            self.room += size

    def _push_out(self, wanted: int, spared: "Family | None") -> None:
        for number in reversed(list(self._movable)):
            if self.room >= wanted:
                return
            if (slot := self._movable.get(number)) and slot.family is not spared:
                slot.spill()
                del self._movable[number]


class Family:
    """Pieces that are made together and let go together."""

    def __init__(self, store: Store) -> None:
        self.store, self.files, self.pushed_all = store, SpillFiles(), False

    def keep(self, piece: Piece, loans: Loans | None = None) -> "Kept[Piece]":
        size = 0

        def put_away(leaf: Any) -> Any:
            nonlocal size
            size += (own := _size(leaf))
            if not isinstance(leaf, np.ndarray):
                return _Slot(leaf, own, self) if own >= SMALLEST_COUNTED else leaf
            if own < SMALLEST_COUNTED:
                return _detached(leaf)
            if loans and (loan := loans.get(_whereabouts(leaf))):
                return loan[0]
            return _shared_constant(leaf) if _is_constant(leaf) else _Slot(leaf, own, self)

        return Kept(_rebuilt(piece, put_away), size)


class Kept(Generic[Piece]):
    def __init__(self, outline: Any, size: int) -> None:
        self._outline, self.size = outline, size

    def get(self, loans: Loans | None = None) -> Piece:
        """Pass the same `loans` to `Family.keep`, and a derived piece shares this one's arrays."""

        def taken_out(leaf: Any) -> Any:
            if not isinstance(leaf, _Slot):
                return leaf
            content = leaf.load()
            if loans is not None and isinstance(content, np.ndarray):
                loans[_whereabouts(content)] = leaf, content
            return content

        return _rebuilt(self._outline, taken_out)


class _Slot:
    """One array or series, in memory or on disk."""

    counted = False

    def __init__(self, content: Any, size: int, family: Family) -> None:
        self.content, self.size, self.family = content, size, family
        self.is_array = isinstance(content, np.ndarray)
        # A writable array may be changing on another thread, and a mapped one would stay resident.
        movable = not (self.is_array and content.flags.writeable)
        self.counted = not is_mapped(content) and family.store.admit(self, movable)
        if not self.counted:
            self.spill()

    def __del__(self) -> None:
        self._release()

    def load(self) -> Any:
        content = self.content
        if not isinstance(content, Spilled):
            return content
        return content.mapped() if self.is_array else pickle.loads(content.mapped().data)

    def spill(self) -> None:
        array = self.content if self.is_array else np.frombuffer(pickle.dumps(self.content), np.uint8)
        self.content = self.family.files.write(array)
        self.family.store.spilled += self.size
        self._release()

    def _release(self) -> None:
        if self.counted:
            self.counted = False
            self.family.store.release(self.size)


def size_of(piece: Any) -> int:
    sizes: list[int] = []
    _rebuilt(piece, lambda leaf: sizes.append(_size(leaf)))
    return sum(sizes)


def _rebuilt(piece: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(piece, tuple | list):
        parts = [_rebuilt(part, change) for part in piece]
        return piece._make(parts) if hasattr(piece, "_make") else type(piece)(parts)
    if isinstance(piece, dict):
        return {key: _rebuilt(part, change) for key, part in piece.items()}
    return change(piece)


def _size(leaf: Any) -> int:
    if isinstance(leaf, np.ndarray):
        return leaf.nbytes
    # Polars leaves out the 16 bytes that point to each text.
    return int(leaf.estimated_size()) + 16 * len(leaf) if is_instance(leaf, "polars", "Series") else 0


def _whereabouts(array: np.ndarray) -> tuple[Any, ...]:
    return array.__array_interface__["data"], array.shape, array.strides, array.dtype


def _detached(array: np.ndarray) -> np.ndarray:
    """A small view must not hold a large array or a mapping."""
    if array.base is None:
        return array
    copy = array.copy()
    copy.flags.writeable = array.flags.writeable
    return copy


def _is_constant(array: np.ndarray) -> bool:
    """Whether it is a read-only vector of zeros or ones, as most weights and row starts are."""
    if array.ndim != 1 or array.flags.writeable or array.dtype.kind not in "fu":
        return False
    return bool(array[0] in (0, 1) and (array[:64] == array[0]).all() and (array == array[0]).all())


def _shared_constant(array: np.ndarray) -> np.ndarray:
    return _filled(int(array[0]), array.dtype, 1 << len(array).bit_length())[: len(array)]


@functools.lru_cache(maxsize=16)
def _filled(value: int, dtype: np.dtype, length: int) -> np.ndarray:
    array = np.full(length, value, dtype)
    array.flags.writeable = False
    return array
