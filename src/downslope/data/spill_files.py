"""Arrays in temporary files.

The files have no names, so nobody else can open them, and the system removes them however the process ends.
"""

import mmap
import tempfile
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from downslope.runtime.errors import DownslopeError
from downslope.runtime.files import spill_folder
from downslope.runtime.memory import MB

ALIGNMENT = 64
SMALLEST_FILE = 256 * MB


class Spilled(NamedTuple):
    """Where an array lies. Its file lasts as long as any such record of it."""

    file: "_File"
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype
    size: int
    writable: bool

    def mapped(self) -> np.ndarray:
        """Changes reach the file. Mapped pages count as resident, and go when the array does."""
        skipped = self.start % mmap.ALLOCATIONGRANULARITY
        access = mmap.ACCESS_WRITE if self.writable else mmap.ACCESS_READ
        descriptor = self.file.stream.fileno()
        pages = mmap.mmap(descriptor, skipped + self.size, access=access, offset=self.start - skipped)
        return np.frombuffer(pages, self.dtype, offset=skipped).reshape(self.shape)


class SpillFiles:
    """It starts a new file now and then, so that room comes back as early arrays are let go."""

    def __init__(self) -> None:
        self._lock, self._written = threading.Lock(), 0
        self._file: _File | None = None

    def write(self, array: np.ndarray) -> Spilled:
        content = memoryview(np.ascontiguousarray(array).reshape(-1).view(np.uint8))  # type: ignore[arg-type]
        with self._lock:
            try:
                if self._file is None or self._file.end > max(SMALLEST_FILE, self._written // 16):
                    self._file = _File()
                start = self._file.append(content)
            except OSError as error:
                raise DownslopeError(
                    f"Cannot write a temporary file in {spill_folder()}: {error.strerror or error}. "
                    "Set TMPDIR to a folder with more room, or raise --memory."
                ) from None
            self._written += array.nbytes
            return Spilled(self._file, start, array.shape, array.dtype, array.nbytes, array.flags.writeable)


def is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


class _File:
    def __init__(self) -> None:
        self.stream = tempfile.TemporaryFile(prefix="downslope-", dir=spill_folder(), buffering=0)  # noqa: SIM115
        self.end = 0
        weakref.finalize(self, self.stream.close)

    def append(self, content: memoryview) -> int:
        start = self.stream.seek(-(-self.end // ALIGNMENT) * ALIGNMENT)
        self.end = start + len(content)
        while len(content):
            content = content[self.stream.write(content) :]
        return start
