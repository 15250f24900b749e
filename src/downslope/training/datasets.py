"""Encoded training data, and how it is made from an X and a y in memory."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from downslope.data.blocks import Block
from downslope.data.inputs import as_table, as_vector, is_numeric, is_sparse, refuse_rows
from downslope.data.matrix_encoding import MatrixEncoder, refuse_infinite, row_major, sparse_rows
from downslope.data.moments import moments
from downslope.data.sources import MemorySource, Source
from downslope.data.targets import Target, check_classes, factorise
from downslope.parts.rows import Rows
from downslope.runtime.errors import DownslopeError
from downslope.runtime.forks import needs_polars

if TYPE_CHECKING:
    from downslope.data.frame_encoding import FrameEncoder

Encoder: TypeAlias = "FrameEncoder | MatrixEncoder"


@dataclasses.dataclass(frozen=True)
class Dataset:
    """An encoder holds no statistics, only names and levels, so folds may share one without a leak."""

    source: Source[Block]
    encoder: Encoder
    target: Target
    rows: int
    notes: Sequence[str] = ()  # what the user should know about the reading

    @property
    def classes(self) -> int:
        return 0 if self.target.classes is None else len(self.target.classes)

    def over(self, source: Source[Block]) -> "Dataset":
        return dataclasses.replace(self, source=source)


@needs_polars(lambda X, *_, **__: not is_numeric(X))
def dataset_of(
    X: Any, y: Any, classify: bool, weights: Any = None, offsets: Any = None, threads: int = 1
) -> Dataset:
    table = as_table(X)
    for count, what in zip(table.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise DownslopeError(f"X has 0 {what}(s) (shape={table.shape}) while a minimum of 1 is required.")
    target = Target(str(getattr(y, "name", None) or "y"))
    if classify:
        classes, targets = factorise(y)
        check_classes(target.name, classes)
        target = dataclasses.replace(target, classes=classes)
    else:
        targets = target.encode(y)

    encoder: Encoder
    if is_sparse(table):
        encoder, rows = MatrixEncoder(table.shape[1], sparse=True), sparse_rows(table)
    elif isinstance(table, np.ndarray):
        encoder, rows = MatrixEncoder(table.shape[1]), Rows.of(row_major(table, threads))
    else:
        encoder, rows = _encode_frame(table)
    source = source_of(rows, targets, weights, offsets, encoder.layout.width, threads)
    if isinstance(table, np.ndarray):
        encoder, source = _with_missing_flags(rows, source)
    return Dataset(source, encoder, target, rows.size)


def source_of(
    rows: Rows, targets: np.ndarray, weights: Any, offsets: Any, width: int, threads: int
) -> Source[Block]:
    """Check what goes with the rows, and cut them into blocks."""
    if len(targets) != rows.size:
        raise DownslopeError(f"X has {rows.size:,} rows, but y has {len(targets):,}.")
    if weights is not None:
        weights = as_vector("sample_weight", weights, rows.size)
        refuse_rows(weights < 0, weights, "sample_weight must not be negative")
        if not weights.any():
            raise DownslopeError("Every sample weight is zero, so there is nothing to learn from.")
    offsets = None if offsets is None else as_vector("offset", offsets, rows.size)
    return MemorySource(Block.of(rows, targets, weights, offsets).cut(width), threads)


def _encode_frame(frame: Any) -> tuple["FrameEncoder", Rows]:
    from downslope.data.columns import Column
    from downslope.data.frame_encoding import FrameEncoder
    from downslope.data.reading import type_frame
    from downslope.data.summaries import Summary

    typed, hints = type_frame(frame)
    encoder = FrameEncoder([Column.of(Summary.of(column)) for column in typed], hints)
    return encoder, encoder.encode_typed(typed)


def _with_missing_flags(rows: Rows, source: Source[Block]) -> tuple[MatrixEncoder, Source[Block]]:
    """The one pass that scales an array also finds its missing and infinite values."""
    found = moments(source)
    present = found.low <= found.high
    low, high = np.where(present, found.low, 0), np.where(present, found.high, 0)
    if np.isinf(low).any() or np.isinf(high).any():
        refuse_infinite(rows.numbers)
    encoder = MatrixEncoder(len(low), False, np.flatnonzero(found.missing).tolist(), low, high)  # type: ignore[arg-type]
    if encoder.flagged:
        source = source.derive(lambda block: block._replace(rows=encoder.with_flags(block.rows)))
    return encoder, source
