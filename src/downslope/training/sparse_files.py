"""LIBSVM files as batches to train on, and as rows to predict."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from downslope.data import reading
from downslope.data.matrix_encoding import sparse_rows
from downslope.runtime.errors import DownslopeError
from downslope.training.encoding import Reading
from downslope.training.roles import Roles
from downslope.training.staging import Batch

LABEL = "label"


def libsvm_reading(name: str, roles: Roles) -> Reading:
    if any(roles[1:]) or roles.target not in (None, LABEL):
        raise DownslopeError(f"{name} is a LIBSVM file: its target is its label, and no column has a name.")
    return Reading(Roles(LABEL), {}, {}, [])


def labelled_batches(batches: Iterable[tuple[np.ndarray, Any]]) -> Iterator[Batch]:
    for labels, matrix in batches:
        yield Batch(pl.DataFrame({LABEL: labels}), sparse_rows(matrix))


def libsvm_batches(files: Sequence[Any], width: int) -> Iterator[tuple[np.ndarray, Any]]:
    """Columns past the training width were always zero in training, so they have no effect."""
    for labels, matrix in reading.read_libsvm(files):
        matrix.resize(matrix.shape[0], width)
        yield labels, matrix
