"""Parquet and Arrow files, whose columns come with types."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import add

import polars as pl

from downslope.data.reading.formats.part import Cells, Numeric, Part, Request
from downslope.data.reading.inputs import InputFile
from downslope.runtime.errors import DownslopeError

PARQUET, ARROW = b"PAR1\x15", b"ARROW1\0"
_BATCHES_A_READ = 8  # a row group is unpacked anew for each read that touches it


class Columnar(Part):
    unit = "row"

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file)
        self.decisions = {"format": "Parquet" if file.magic.startswith(PARQUET) else "Arrow"}
        with self._explained():
            scan = pl.scan_parquet if file.magic.startswith(PARQUET) else pl.scan_ipc
            self._query = scan(file.path.absolute(), glob=False, hive_partitioning=False)
            schema = self._query.collect_schema()
            self.rows = range(self._query.select(pl.len()).collect().item())
        self.check_width(len(schema))
        self._rows_read = 0
        self.names, self.dtypes = schema.names(), schema.dtypes()

    @property
    def share_read(self) -> float:
        return self._rows_read / max(len(self.rows), 1)

    def batches(
        self, positions: Sequence[int], batch_bytes: int, numeric: Numeric
    ) -> Generator[Cells, None, None]:
        step = max(1, batch_bytes // (8 * len(self.names)))
        for start in self.rows[:: step * _BATCHES_A_READ]:
            rows = min(step * _BATCHES_A_READ, self.rows.stop - start)
            with self._explained():
                frame = self._query.select(pl.nth(positions)).slice(start, rows).collect()
            cells = Cells(frame.get_columns(), rows, partial(add, start + 1))
            for at in range(0, rows, step):
                self._rows_read = start - self.rows.start + min(at + step, rows)
                yield cells.slice(at, step)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        with self.file.watched():
            try:
                yield
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
                cause = str(error).partition("\n")[0]
                raise DownslopeError(f"{self.file.name} is cut off or damaged ({cause}).") from None
