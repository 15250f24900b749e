"""An encoder that grows with a stream: new levels, first missing values, columns that start out empty."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope.data.layout import Layout
from downslope.data.matrix_encoding import MatrixEncoder

if TYPE_CHECKING:
    from downslope.data.columns import Column
    from downslope.data.frame_encoding import FrameEncoder
    from downslope.data.summaries import Summary

GONE = -1  # the place of a coefficient that the new encoder lacks
STREAM_BUCKETS = 1 << 16  # a first chunk cannot tell how many words will come
FEWEST_IDS = 5000  # labels, nearly all distinct, before a stream's column is taken for an id


def grown_matrix(encoder: MatrixEncoder, numbers: np.ndarray) -> MatrixEncoder:
    """With a flag for each column that has a missing value here, and a range that covers these rows."""
    flagged = sorted({*encoder.flagged, *np.flatnonzero(np.isnan(numbers).any(axis=0)).tolist()})
    low, high = np.nan_to_num(np.fmin.reduce(numbers)), np.nan_to_num(np.fmax.reduce(numbers))
    if len(encoder.low):
        low, high = np.minimum(low, encoder.low), np.maximum(high, encoder.high)
    wider = MatrixEncoder(encoder.width, False, flagged, low, high)
    if flagged == list(encoder.flagged):
        vars(wider)["layout"] = encoder.layout  # building it again would take longer than learning does
    return wider


def is_undecided(column: "Column") -> bool:
    """Whether it has held nothing that shows its kind."""
    return column.why in ("empty", "constant") or (column.kind == "number" and column.low is None)


def grown_frame(encoder: "FrameEncoder", summaries: Sequence["Summary"], rows: int) -> "FrameEncoder":
    """An encoder that also knows what the summaries hold. `rows` counts theirs and all earlier ones."""
    found = {summary.name: summary for summary in summaries}
    columns = [_grown(old, found[old.name], rows) if old.name in found else old for old in encoder.columns]
    return encoder if columns == list(encoder.columns) else dataclasses.replace(encoder, columns=columns)


def places_in(new: Any, old: Any) -> np.ndarray:
    """Where each coefficient of the `old` encoder stands in the `new` one, which has the same inputs."""
    known = {key: place for place, key in enumerate(_keys(new))}
    places = [known.get(key, GONE) for key in _keys(old)]
    firsts = _sparse_runs(new.layout)
    runs = [
        np.arange(firsts[run], firsts[run] + run[1]) if run in firsts else np.full(run[1], GONE)
        for run in _sparse_runs(old.layout)
    ]
    return np.concatenate([np.array(places, np.intp), *runs])


def _keys(encoder: Any) -> list[tuple[Any, ...]]:
    keys: list[tuple[Any, ...]] = [(number.owner, number.part) for number in encoder.layout.numbers]
    for category in encoder.layout.categories:
        keys += [(category.owner, category.part, name) for name in (None, *encoder.level_names(category))]
    return keys


def _sparse_runs(layout: Layout) -> dict[tuple[int, int], int]:
    """The first coefficient of each (owner, length) run of sparse columns."""
    runs = [(text.owner, text.levels) for text in layout.words] or [(GONE, layout.sparse)]
    firsts = layout.width - layout.sparse + np.cumsum([0, *(length for _, length in runs)])
    return dict(zip(runs, firsts.tolist(), strict=False))


def _grown(column: "Column", summary: "Summary", rows: int) -> "Column":
    if is_undecided(column):
        return _first_sight(summary, column)
    if column.kind == "unused":
        return column
    changes: dict[str, Any] = {"has_missing": column.has_missing or summary.missing > 0}
    if column.kind == "category" and summary.values is not None:
        fresh = summary.values.filter(summary.values.cast(column.enum, strict=False).is_null())
        if len(fresh):
            changes["levels"] = tuple(sorted([*column.levels, *fresh.to_list()]))
            if len(changes["levels"]) >= max(FEWEST_IDS, 0.95 * rows):
                return type(column)(column.name, "unused", "looks like an id")
    elif column.low is not None and column.high is not None:
        changes |= {"low": min(column.low, summary.low), "high": max(column.high, summary.high)}
        if column.kind == "boolean" and summary.form == "number" and summary.missing < summary.rows:
            changes["kind"] = "number"
        if summary.has_hours and "hour" not in column.calendar and not column.levels:
            changes["calendar"] = (*column.calendar, "hour")
    same = all(getattr(column, name) == value for name, value in changes.items())
    return column if same else dataclasses.replace(column, **changes)


def _first_sight(summary: "Summary", before: "Column") -> "Column":
    """One chunk cannot show that labels are constant or an id, nor which dates will recur."""
    column = type(before).of(summary)
    if column.kind == "unused" and column.why != "empty" and summary.values is not None:
        labels = tuple(summary.values.sort())
        return type(before)(column.name, "category", has_missing=summary.missing > 0, levels=labels)
    if column.kind == "text":
        return dataclasses.replace(column, buckets=max(column.buckets, STREAM_BUCKETS))
    return column if column.kind == "category" else dataclasses.replace(column, levels=())
