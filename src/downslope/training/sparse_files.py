"""LIBSVM files as datasets, and as rows to predict."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from downslope.data import reading
from downslope.runtime.errors import DownslopeError
from downslope.training.datasets import Dataset, dataset_of
from downslope.training.tables import Roles, classes_of


def are_libsvm(paths: Sequence[Any]) -> bool:
    return Path(paths[0]).is_file() and reading.is_libsvm(Path(paths[0]))


def load_libsvm(paths: Sequence[Any], roles: Roles, task: str, threads: int) -> Dataset:
    from scipy.sparse import vstack

    if any(roles[1:]) or roles.target not in (None, "label"):
        raise DownslopeError(
            f"{paths[0]} is a LIBSVM file: its target is its label, and no column has a name."
        )
    batches = list(reading.read_libsvm([Path(path) for path in paths]))
    width = max(matrix.shape[1] for _, matrix in batches)
    for _, matrix in batches:
        matrix.resize(matrix.shape[0], width)
    labels = np.concatenate([labels for labels, _ in batches])
    notes: list[str] = []
    whole = not (labels % 1).any() and np.abs(labels).max() < 2**53
    target = pl.Series("label", labels.astype(np.int64) if whole else labels)
    classify = classes_of(target, task, notes) is not None
    dataset = dataset_of(vstack([matrix for _, matrix in batches], "csr"), target, classify, threads=threads)
    return Dataset(dataset.source, dataset.encoder, dataset.target, dataset.rows, notes)


def libsvm_batches(paths: Sequence[Any], width: int) -> Iterator[tuple[np.ndarray, Any]]:
    """Columns past the training width were always zero in training, so they have no effect."""
    for labels, matrix in reading.read_libsvm([Path(path) for path in paths]):
        matrix.resize(matrix.shape[0], width)
        yield labels, matrix
