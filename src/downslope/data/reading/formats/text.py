"""From a file's bytes to chunks of whole lines in UTF-8."""

import codecs
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

import numpy as np

from downslope.data.reading.inputs import InputFile
from downslope.data.reading.limits import MOST_ROW_BYTES
from downslope.runtime.errors import DownslopeError

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_SAMPLE_BYTES = 1 << 18
_SHORTEST_END = 1 << 16
_CACHED_BYTES = 1 << 18
_LONE_RETURN = re.compile(rb"\r\r\n|\r(?!\n)")


class Chunk(NamedTuple):
    data: bytes
    last: bool


class Text:
    """A text file. ASCII needs no encoding, so the encoding is chosen where the first other byte turns up."""

    def __init__(self, file: InputFile, encoding: str | None) -> None:
        self.file = file
        self.encoding = encoding and codecs.lookup(encoding).name

    @cached_property
    def head(self) -> Chunk:
        return self.first(_SAMPLE_BYTES)

    def first(self, size: int) -> Chunk:
        with closing(self.chunks(size)) as chunks:
            return next(chunks)

    def chunks(self, size: int, prefix: bytes = b"", skip: int = 0) -> Generator[Chunk, None, None]:
        """Chunks of about `size` bytes, each after `prefix`, from past the first `skip` lines.

        There is at least one, and only the last may end mid-line.
        """
        rest = b""
        for block, last in self._decoded(size):
            # A return that ends the block may be half of a Windows line end.
            cut = len(block) if last else block.rfind(b"\n") + 1 or block.rstrip(b"\r").rfind(b"\r") + 1
            if cut or last:
                data = _with_line_feeds(b"".join((prefix, rest, memoryview(block)[:cut])))
                start, rest = len(prefix), b""
                while skip and start < len(data):
                    start, skip = data.find(b"\n", start) + 1 or len(data), skip - 1
                yield Chunk(
                    data if start == len(prefix) else b"".join((prefix, memoryview(data)[start:])), last
                )
            rest += block[cut:]
            if len(rest) > MOST_ROW_BYTES:
                raise DownslopeError(
                    f"{self.file.name} has a line longer than the limit of {MOST_ROW_BYTES // 10**6} MB."
                )

    def _decoded(self, size: int) -> Iterator[tuple[bytes | bytearray, bool]]:
        decoder, start = None, 0
        for block, last in self._blocks(size):
            if self.encoding is None and (not block.isascii() or (start == 0 and b"\0" in block)):
                self.encoding = self._detect(block, start)
            data = block
            if self.encoding not in (None, "utf-8", "utf-8-sig"):
                decoder = decoder or codecs.getincrementaldecoder(str(self.encoding))()
                try:
                    data = decoder.decode(block, last).encode()
                except UnicodeError as error:
                    raise self.undecodable(f"byte {start + getattr(error, 'start', 0):,}") from None
            yield data.removeprefix(codecs.BOM_UTF8) if start == 0 else data, last
            start += len(block)

    def _blocks(self, size: int) -> Iterator[tuple[bytes | bytearray, bool]]:
        """Each overwrites the one before, since fresh memory costs more than reading into it does."""
        peek = min(size, _SHORTEST_END)
        with self.file.open() as stream:
            block: bytes | bytearray = stream.read(size)
            while len(following := stream.read(peek)) == peek:
                yield block, False
                block = block if isinstance(block, bytearray) else bytearray(size)
                block[:peek] = following
                filled = peek + stream.readinto(memoryview(block)[peek:])  # type: ignore[attr-defined]
                block = block if filled == size else block[:filled]
        # A short end joins the block before it, so that a table's footer is seen beside its rows.
        yield block + following, True

    def _detect(self, block: bytes | bytearray, start: int) -> str:
        import chardet

        offset = 0
        if start or block[:_SAMPLE_BYTES].isascii():
            offset = int(np.argmax(np.frombuffer(block, np.uint8) > 127))
        offset = 0 if b"\0" in block[:64] else max(0, start + offset - 1000)
        with self.file.open() as stream:
            stream.seek(offset)
            sample = stream.read(_SAMPLE_BYTES)
        answer = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
        if answer["encoding"] is None:
            raise DownslopeError(
                f"{self.file.name} is not text, Parquet or a workbook. If it is text, give its --encoding."
            )
        return codecs.lookup(answer["encoding"]).name

    def undecodable(self, where: str) -> DownslopeError:
        return DownslopeError(
            f"{self.file.name}, {where}: this is not {self.encoding or 'utf-8'} text. "
            "Give the file's --encoding, or save it as UTF-8."
        )

    def decode(self, data: bytes, first_line: int) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            line = first_line + data.count(b"\n", 0, error.start)
            raise self.undecodable(f"line {line:,}") from None


def count_byte(data: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    codes, step = np.frombuffer(data, np.uint8), _CACHED_BYTES
    return sum(
        int(np.count_nonzero(codes[at : at + step] == ord(character))) for at in range(0, len(data), step)
    )


def _with_line_feeds(data: bytes) -> bytes:
    """Turn old Mac line ends into line feeds. Windows line ends stay, as every parser here takes them."""
    if b"\r" not in data:
        return data
    codes = np.frombuffer(data, np.uint8)
    pieces = (codes[at : at + _CACHED_BYTES + 1] for at in range(0, len(data), _CACHED_BYTES))
    lone = (((piece[:-1] == ord("\r")) & (piece[1:] != ord("\n"))).any() for piece in pieces)
    return _LONE_RETURN.sub(b"\n", data) if data.endswith(b"\r") or any(lone) else data
