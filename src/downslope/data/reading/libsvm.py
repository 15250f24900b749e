"""LIBSVM files: on each line a label, then index:value pairs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from downslope.data.reading.ahead import ahead
from downslope.data.reading.formats.text import Text, count_byte
from downslope.data.reading.inputs import InputFile, find_inputs
from downslope.runtime.errors import DownslopeError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_INDEX = 2**31 - 2

_NUMBER = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PAIR = re.compile(rb"(\d+):(" + _NUMBER + rb")")
_LINE = re.compile(rb"[-+.,\deE]+(?:\s+qid:\d+)?((?:\s+\d+:[-+.\w]+)*+)")
_IGNORED = re.compile(rb"#[^\n]*|[ \t]qid:\d+")
_ONE_A_LINE = bytes.maketrans(b" \t\r", b"\n\n\n")


def is_libsvm(path: str | Path | InputFile) -> bool:
    """Whether the file starts as a LIBSVM file does. A pipe does not count, as looking would empty it."""
    if not isinstance(path, InputFile) and not Path(path).is_file():
        return False
    file = path if isinstance(path, InputFile) else InputFile(Path(path))
    if file.is_zip:
        return False
    with file.open() as stream:
        head = stream.read(1 << 16)
    if len(head) == 1 << 16:
        head = head[: max(head.rfind(b"\n"), head.rfind(b" "))]
    lines = [line.partition(b"#")[0].strip() for line in head.removeprefix(b"\xef\xbb\xbf").splitlines()]
    first = next(filter(None, lines), b"")
    matches = [_LINE.fullmatch(line) for line in lines if line] if _LINE.fullmatch(first) else []
    # Dates with times ("2024-01-31 10:30") are shaped like a label and a pair.
    if not matches or re.match(rb"\d+[-.]\d+[-.]", first):
        return False
    return sum(map(bool, matches)) >= len(matches) / 2 and any(match and match[1] for match in matches)


def read_libsvm(
    paths: Sequence[str | Path | InputFile], batch_bytes: int = 1 << 23
) -> Iterator[tuple[np.ndarray, "csr_array"]]:
    """Labels and rows in batches. Index j is column j, and a batch is as wide as its own last column."""
    for file in find_inputs(paths):
        line = 1
        with closing(ahead(Text(file, "utf-8").chunks(batch_bytes))) as chunks:
            for data, _ in chunks:
                batch = _parsed(_IGNORED.sub(b"", data) if b"#" in data or b"q" in data else data)
                if batch is None:
                    raise _first_fault(file.name, data, line)
                if len(batch[0]):
                    yield batch
                line += count_byte(data, "\n")


def _parsed(data: bytes) -> tuple[np.ndarray, "csr_array"] | None:
    """With each word on a line of its own, the file is a CSV of two columns, which Polars parses fast."""
    from scipy.sparse import csr_array

    words = (b"i:v\n" + data).replace(b"\n", b" :0 ").translate(_ONE_A_LINE)  # ":0" marks a new line
    try:
        frame = pl.read_csv(words, separator=":", quote_char=None, schema={"i": pl.Float64, "v": pl.Float64})
    except pl.exceptions.PolarsError:
        return None
    first, second = frame["i"].to_numpy(), frame["v"].to_numpy()
    has_first, has_second = frame["i"].is_not_null().to_numpy(), frame["v"].is_not_null().to_numpy()
    is_pair = has_first & has_second
    # Between two marks stands a label or nothing, and then only pairs.
    kinds = has_first.view(np.int8) + 2 * has_second.view(np.int8)
    label, mark = 1, 2
    kinds = kinds[kinds > 0]
    starts = np.flatnonzero(kinds == label)
    after_marks = kinds[1:][kinds[:-1] == mark]
    indices, values, labels = first[is_pair], second[is_pair], first[has_first & ~has_second]
    if (
        len(indices) != count_byte(data, ":")
        or (kinds[starts - 1] != mark).any()
        or (after_marks > mark).any()
        or not (np.isfinite(labels).all() and np.isfinite(values).all())
        or not (indices.min(initial=0) >= 0 and indices.max(initial=0) <= MOST_INDEX)
    ):
        return None
    columns = indices.astype(np.int32)
    marks_before = np.searchsorted(np.flatnonzero(kinds == mark), starts)
    offsets = np.append(starts - marks_before - np.arange(len(starts)), len(columns)).astype(np.int32)
    rows = csr_array((values, columns, offsets), shape=(len(labels), int(columns.max(initial=0)) + 1))
    rows.sum_duplicates()
    return (labels, rows) if rows.nnz == len(indices) and (indices == np.floor(indices)).all() else None


def _first_fault(name: str, data: bytes, first_line: int) -> DownslopeError:
    for line, content in enumerate(_IGNORED.sub(b"", data).split(b"\n"), first_line):
        if fault := _fault(content.split()):
            return DownslopeError(f"{name}, line {line:,}: {fault}.")
    return DownslopeError(f"{name}, line {first_line:,} or after: this is not LIBSVM text.")


def _fault(words: list[bytes]) -> str | None:
    if words and not (re.fullmatch(_NUMBER, words[0]) and np.isfinite(float(words[0]))):
        return f'the label "{_shown(words[0])}" is not one finite number'
    seen = set()
    for word in words[1:]:
        pair = _PAIR.fullmatch(word)
        if pair is None or not np.isfinite(float(pair[2])):
            return f'"{_shown(word)}" is not an index, a colon and a finite number'
        if (index := float(pair[1])) > MOST_INDEX:
            return f"the index {_shown(pair[1])} is past the limit of {MOST_INDEX:,}"
        if index in seen:
            return f"the index {index:.0f} appears twice"
        seen.add(index)
    return None


def _shown(word: bytes) -> str:
    return word[:40].decode(errors="replace")
