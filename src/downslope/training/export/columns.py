"""The graph's inputs, and from them the numbers and codes that the model's encoder would give."""

from typing import NamedTuple

import numpy as np

from downslope.data.columns import Column
from downslope.data.frame_encoding import FrameEncoder, calendar_codes
from downslope.data.matrix_encoding import MatrixEncoder
from downslope.data.reading.columns.column import missing_numbers
from downslope.data.reading.columns.spelling import MISSING_LABELS
from downslope.data.summaries import MICROSECONDS
from downslope.parts.rows import UNKNOWN
from downslope.runtime.errors import DownslopeError, listing
from downslope.training.datasets import Encoder
from downslope.training.export import dates
from downslope.training.export.graph import TEXT, Graph, Tensor

MOST_SPARSE_INPUTS = 10_000
NUMBER = "a number, or NaN if it is missing"


class Encoded(NamedTuple):
    """Each of shape [N, 1], in the order of the layout. A sparse matrix's columns count as numbers."""

    numbers: list[Tensor]
    codes: list[Tensor]


def input_names(encoder: Encoder) -> list[str]:
    """Of the columns that prediction needs. A model with one that cannot be an input is refused."""
    if isinstance(encoder, MatrixEncoder):
        if encoder.sparse and encoder.width > MOST_SPARSE_INPUTS:
            raise DownslopeError(
                f"Cannot export the sparse columns x0 to x{encoder.width - 1}: each would be an input of "
                f"its own, and the limit is {MOST_SPARSE_INPUTS:,}."
            )
        return encoder.names
    if texts := [name for name, kind in encoder.kinds.items() if kind == "text"]:
        raise DownslopeError(
            f"Cannot export the free text in {listing(texts)}: ONNX cannot hash words or count letters. "
            f'Train with --drop "{texts[0]}" or --kind "{texts[0]}=category".'
        )
    if not encoder.kinds:
        raise DownslopeError("Cannot export a model that uses no column: it would have no input.")
    return list(encoder.kinds)


def encoded(graph: Graph, encoder: Encoder) -> Encoded:
    if isinstance(encoder, MatrixEncoder):
        numbers = [graph.input(name, np.float64, NUMBER) for name in encoder.names]
        return Encoded(numbers, [numbers[column].is_nan().cast(np.int64) for column in encoder.flagged])
    parts = [_column(graph, column, encoder) for column in encoder.columns if column.kind != "unused"]
    return Encoded(*([tensor for own in side for tensor in own] for side in zip(*parts, strict=True)))


def _column(graph: Graph, column: Column, encoder: FrameEncoder) -> Encoded:
    blanks = sorted(MISSING_LABELS.union(encoder.missing_words))
    if column.kind == "category":
        labels = graph.input(column.name, TEXT, 'a label, or "" if it is missing')
        if all(level == level.strip() for level in column.levels):
            labels = labels.stripped()
        return Encoded([], [labels.coded(dict.fromkeys(blanks, column.missing_code) | column.codes, UNKNOWN)])
    if column.kind in ("date", "time"):
        cells = graph.input(column.name, TEXT, f'{dates.form_of(column)}, or "" if it is missing')
        return _moments(cells, cells.coded(dict.fromkeys([*blanks, "NaT", "None"], 1), 0) > 0, column)
    number = graph.input(column.name, np.float64, NUMBER)
    for mark in missing_numbers(encoder.missing_words):
        number = number.replaced(number.equals(mark), np.nan)
    return Encoded([number], [number.is_nan().cast(np.int64)] * column.has_missing)


def _moments(cells: Tensor, absent: Tensor, column: Column) -> Encoded:
    ticks = dates.microseconds(cells, absent, column)
    codes = [calendar_codes(part, ticks).replaced(absent, UNKNOWN) for part in column.calendar]
    if column.levels:
        codes.append(ticks.coded(column.codes, UNKNOWN).replaced(absent, column.missing_code))
    elif column.has_missing:
        codes.append(absent.cast(np.int64))
    return Encoded([(ticks.cast(np.float64) / MICROSECONDS[column.kind]).replaced(absent, np.nan)], codes)
