"""LIBSVM files: a label, then index:value pairs."""

import gzip
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def _open(path: str | Path) -> Any:
    return gzip.open(path) if str(path).endswith(".gz") else Path(path).open("rb")


def is_libsvm(path: str | Path) -> bool:
    with _open(path) as stream:
        return bool(re.search(rb"(?m)^[-+.\d]+( \d+:[-+.\de]+)+\s*$", stream.read(1 << 16)))


def read_libsvm(paths: Sequence[str | Path], batch_bytes: int = 1 << 24) -> Iterator[tuple[np.ndarray, Any]]:
    from scipy.sparse import csr_array

    for path in paths:
        with _open(path) as stream:
            while lines := stream.readlines(batch_bytes):
                rows = [line.split() for line in lines]
                pairs = np.array([cell.split(b":") for row in rows for cell in row[1:]], dtype=float)
                starts = np.cumsum([0] + [len(row) - 1 for row in rows])
                labels = np.array([float(row[0]) for row in rows])
                yield labels, csr_array((pairs[:, 1], pairs[:, 0].astype(np.int32), starts))
