"""One or more files, read as one typed table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import polars as pl

from downslope.data.reading.options import Kind, ReadOptions
from downslope.runtime.errors import DownslopeError, suggestion

T = TypeVar("T")


class Table:
    def __init__(self, paths: list[Path], expected: Mapping[str, Kind]) -> None:
        self.paths = paths
        self.name = paths[0].name
        self.size = sum(path.stat().st_size for path in paths)
        self.decisions: dict[str, str] = {}
        self.column_notes: dict[str, str] = {}
        self.notes: list[str] = []
        text = {name: pl.String for name, kind in expected.items() if kind in ("category", "text")}
        self._frame = pl.concat(
            pl.read_parquet(path)
            if path.suffix == ".parquet"
            else pl.read_csv(
                path,
                separator="\t" if ".tsv" in path.name else ",",
                infer_schema_length=None,
                try_parse_dates=True,
                schema_overrides=text,
            )
            for path in paths
        )
        self.names = self._frame.columns

    def find(self, name: str) -> str:
        if name not in self.names:
            raise DownslopeError(f'{self.name} has no column "{name}". {suggestion(name, self.names)}')
        return name

    def read(
        self,
        consume: Callable[[Iterator[pl.DataFrame]], T],
        columns: Sequence[str] | None = None,
        batch_bytes: int = 1 << 24,
    ) -> T:
        return consume(self.frame(columns).iter_slices(100_000))

    def frame(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return self._frame.select(pl.col(self.names if columns is None else columns))


def open_table(
    inputs: Sequence[str | Path],
    options: ReadOptions | None = None,
    expected: Mapping[str, Kind] | None = None,
    spellings: Mapping[str, Sequence[str]] | None = None,
) -> Table:
    return Table([Path(path) for path in inputs], expected or {})
