"""Columns of an in-memory frame that hold numbers or dates as text."""

from collections.abc import Mapping

import polars as pl

from downslope.data.reading.options import Kind


def type_frame(
    frame: pl.DataFrame, expected: Mapping[str, Kind] | None = None, hints: Mapping[str, str] | None = None
) -> tuple[pl.DataFrame, dict[str, str]]:
    for name, dtype in frame.schema.items():
        if dtype == pl.String and (expected or {}).get(name, "number") == "number":
            numbers = frame[name].cast(pl.Float64, strict=False)
            if numbers.null_count() == frame[name].null_count():
                frame = frame.with_columns(numbers)
    return frame, dict(hints or {})
