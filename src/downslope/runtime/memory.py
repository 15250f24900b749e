"""How much memory a run may use, and how that is shared out."""

import re
from pathlib import Path
from typing import NamedTuple

from downslope.runtime.errors import DownslopeError

MB = 1 << 20
LIBRARIES = 450 * MB  # Python, NumPy, Polars and Numba, with room to compile a kernel
SAFE_SHARE = 0.6  # of the free memory, when the user sets no limit
WORKSPACE_SHARE = 0.25
BYTES_PER_THREAD = 64 * MB
SMALLEST_BATCH, LARGEST_BATCH = 1 << 16, 30 * MB  # Polars shares out larger batches better among threads
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b?|b)", re.IGNORECASE)


class Budget(NamedTuple):
    """A limit on the whole process, in bytes, of which `taken` cannot go to rows."""

    limit: int
    taken: int = LIBRARIES

    @classmethod
    def of(cls, memory: str | int | None) -> "Budget":
        """From a size such as "1GB", or with None a safe share of what the machine or container has free."""
        import psutil

        resident = psutil.Process().memory_info().rss
        if memory is not None:
            return cls(parse_size(memory), max(resident, LIBRARIES))
        free = min([psutil.virtual_memory().available, *(most - resident for most in _container_limits())])
        return cls(resident + int(SAFE_SHARE * max(free, 0)), max(resident, LIBRARIES))

    @property
    def workspace(self) -> int:
        """For what comes and goes: batches being parsed, blocks in use, and samples."""
        return int(WORKSPACE_SHARE * self.limit)

    @property
    def room(self) -> int:
        """For rows that stay in memory."""
        return max(self.limit - self.taken - self.workspace, 0)

    @property
    def batch_bytes(self) -> int:
        """Reading holds several batches at once, each as text, as cells and as numbers."""
        return min(max(self.workspace // 32, SMALLEST_BATCH), LARGEST_BATCH)

    def notes(self) -> list[str]:
        if self.room:
            return []
        least = self.taken / (1 - WORKSPACE_SHARE)
        return [
            f"The process may need about {spelled_size(least)} even with every row on disk, which is "
            f"more than its limit of {spelled_size(self.limit)}."
        ]


def affordable_threads(threads: int, limit: int) -> int:
    """Each thread holds a block and what it computes from it."""
    return min(threads, max(2, int(WORKSPACE_SHARE * limit) // BYTES_PER_THREAD))


def parse_size(size: str | int) -> int:
    """Bytes, from a number of them or from text such as "500MB" (10^6 each) or "2GiB" (2^30 each)."""
    count = size if type(size) is int else 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip())):
        power = " kmgt".index((match[2] or " ").lower())
        count = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if count <= 0:
        raise DownslopeError(f"memory must be a size with its unit, such as 800MB or 4GB, not {size!r}.")
    return count


def spelled_size(count: float) -> str:
    power = min(max((len(str(int(count))) - 1) // 3, 1), 4)
    return f"{count / 1000**power:.3g} {'kMGT'[power - 1]}B"


def _container_limits(root: Path = Path("/")) -> list[int]:
    """The limits of this process's control groups and of those around them, in either version."""
    limits, membership = [], root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            inner = Path(group.lstrip("/"))
            files = [root / "sys/fs/cgroup" / controllers / own / name for own in (inner, *inner.parents)]
            limits += [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit.isdigit()]
