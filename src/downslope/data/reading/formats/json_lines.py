"""JSON Lines: an object a line. Nested objects become columns such as "address.city"."""

import json
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import polars as pl

from downslope.data.reading.formats.part import Cells, Numeric, Part, Request
from downslope.data.reading.formats.text import Text, count_byte
from downslope.runtime.errors import DownslopeError

T = TypeVar("T")
Keys = dict[str, "Keys"]


def is_json(text: Text) -> bool:
    if re.match(rb'\s*(\[\s*\{\s*"|\{\s*\n\s*")', text.head.data):
        raise DownslopeError(
            f"{text.file.name} is one JSON document. Save it as JSON Lines, with one object on each line."
        )
    return re.match(rb'\s*(?:(?:#|//|```)[^\n]*\n\s*)*+\{\s*"[^\n]*?"\s*:', text.head.data) is not None


class JsonLines(Part):
    def __init__(self, text: Text, request: Request) -> None:
        super().__init__(text.file)
        self.text = text
        del text.head
        self._keys: Keys = {}
        for data, line in self._chunks(1 << 22):  # a key may first appear on the last line
            schema = self._parsed(
                lambda lines: pl.scan_ndjson(lines, infer_schema_length=None).collect_schema(), data, line
            )
            _gather_keys(self._keys, schema)
            self.check_width(len(self._keys))
        self._paths = list(_paths(self._keys))
        self.names = [".".join(path) for path in self._paths]
        if len(set(self.names)) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise DownslopeError(f'{self.file.name} has "{twice}" both as a key and nested. Rename one.')
        self.dtypes = [pl.String()] * len(self.names)
        self.decisions = {"format": "JSON Lines", "encoding": text.encoding or "utf-8"}

    def batches(
        self, positions: Sequence[int], batch_bytes: int, numeric: Numeric
    ) -> Generator[Cells, None, None]:
        schema = _as_text(self._keys)
        for data, line in self._chunks(batch_bytes):
            frame = self._parsed(partial(pl.read_ndjson, schema=schema), data, line)
            top = dict(zip(frame.columns, frame, strict=True))
            columns = []
            for first, *nested in (self._paths[position] for position in positions):
                column = top[first]
                for key in nested:
                    column = column.struct.field(key)
                columns.append(column)
            yield Cells(columns, frame.height, partial(_line_of, data, line))

    def _chunks(self, size: int) -> Iterator[tuple[bytes, int]]:
        line = 1
        for data, _ in self.text.chunks(size):
            if data and not data.isspace():
                yield data, line
            line += count_byte(data, "\n")

    def _parsed(self, parse: Callable[[bytes], T], data: bytes, line: int) -> T:
        try:
            return parse(data)
        except pl.exceptions.PolarsError:
            data = "\n".join(self._strict_lines(data, line)).encode()
        try:
            return parse(data)
        except pl.exceptions.PolarsError as error:
            cause = str(error).partition("\n")[0][:200]
            raise DownslopeError(
                f"{self.place(line)} or after: the objects do not form a table ({cause})."
            ) from None

    def _strict_lines(self, data: bytes, first_line: int) -> Iterator[str]:
        """The lines as standard JSON, which has no NaN, or else the reason why one cannot be."""
        for line, content in enumerate(self.text.decode(data, first_line).split("\n"), first_line):
            if content.strip():
                try:
                    record = json.loads(content, parse_constant=str)
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", error)
                    raise DownslopeError(f"{self.place(line)} is cut off or is not JSON ({cause}).") from None
                if not isinstance(record, dict):
                    raise DownslopeError(f"{self.place(line)} is not a JSON object.")
                yield json.dumps(record)


def _gather_keys(keys: Keys, schema: Any) -> None:
    for key, dtype in schema.items():
        nested = keys.setdefault(key, {})
        if isinstance(dtype, pl.Struct):
            _gather_keys(nested, dtype.to_schema())


def _paths(keys: Keys) -> Iterator[tuple[str, ...]]:
    for key, nested in keys.items():
        yield from ((key, *path) for path in _paths(nested)) if nested else [(key,)]


def _as_text(keys: Keys) -> dict[str, pl.DataType]:
    return {key: pl.Struct(_as_text(nested)) if nested else pl.String() for key, nested in keys.items()}


def _line_of(data: bytes, first_line: int, row: int) -> int:
    lines = (line for line, content in enumerate(data.split(b"\n"), first_line) if content.strip())
    return next(islice(lines, row, None))
