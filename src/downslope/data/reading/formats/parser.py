"""Polars' CSV parser, kept busy: a chunk is parsed early, in the way that served the one before it."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import polars as pl

from downslope.data.reading.ahead import ahead
from downslope.data.reading.formats.plain import PlainColumns
from downslope.data.reading.formats.text import Chunk


class Plan(NamedTuple):
    """How to parse a chunk. Columns go by position, and are text unless `dtypes` has them."""

    wanted: Sequence[int]
    dtypes: Mapping[int, pl.DataType]
    missing: Mapping[int, str]
    quote: str | None


class _Early(NamedTuple):
    chunk: Chunk
    zeros_lead: bool
    plan: Plan | None
    frame: pl.DataFrame | None


class Parser:
    """For one pass over a file. An early parse is used only if it proves to be the one asked for."""

    _early: _Early

    def __init__(self, width: int, separator: str) -> None:
        self._labels, self._separator = [f"c{at}" for at in range(width)], separator
        # Polars takes a chunk's first line for the shape of the rest, so each gets a header of our own.
        self.header = (separator.join(self._labels) + "\n").encode()
        self.zeros_lead = False
        """Whether a cell such as 007 has been seen, up to the end of the current chunk."""
        self._plan: Plan | None = None

    def feed(self, chunks: Generator[Chunk, None, None], plain: PlainColumns) -> Generator[Chunk, None, None]:
        """The same chunks. Reading, parsing and the caller's work on them overlap."""

        def scanned() -> Generator[tuple[Chunk, bool], None, None]:
            zeros_lead = False
            with closing(chunks):
                for chunk in chunks:
                    zeros_lead = zeros_lead or plain.would_lose_zeros(chunk.data, self._separator)
                    yield chunk, zeros_lead

        def parsed() -> Generator[_Early, None, None]:
            with closing(ahead(scanned())) as coming:
                for chunk, zeros_lead in coming:
                    plan = self._plan
                    yield _Early(
                        chunk, zeros_lead, plan, None if plan is None else self._frame(chunk.data, plan)
                    )

        with closing(ahead(parsed())) as ready:
            for early in ready:
                self._early, self.zeros_lead = early, early.zeros_lead
                yield early.chunk

    def parse(self, data: bytes, plan: Plan) -> dict[int, pl.Series] | None:
        """None if Polars refuses it."""
        early = self._early
        is_as_fed = early.chunk.data is data  # or it was cut anew, around a quoted line end
        frame = early.frame if is_as_fed and early.plan == plan else self._frame(data, plan)
        self._plan = plan if is_as_fed and frame is not None else None
        return None if frame is None else dict(zip(plan.wanted, frame.get_columns(), strict=True))

    def _frame(self, data: bytes, plan: Plan) -> pl.DataFrame | None:
        labels, text = self._labels, pl.String()
        with suppress(pl.exceptions.PolarsError):
            return pl.read_csv(
                data,
                schema={label: plan.dtypes.get(at, text) for at, label in enumerate(labels)},
                null_values={labels[at]: word for at, word in plan.missing.items()} or None,
                columns=list(plan.wanted) if len(plan.wanted) < len(labels) else None,
                separator=self._separator,
                quote_char=plan.quote,
            )
        return None
