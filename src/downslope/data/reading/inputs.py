"""From what the user named to files of bytes: folders, patterns, pipes and archives."""

import bz2
import glob
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from downslope.runtime.errors import DownslopeError, listing, suggestion
from downslope.runtime.files import spill_folder

_TABLE_NAME = re.compile(
    r"\.(csv|tsv|tab|psv|parquet|pq|jsonl|ndjson|xlsx|svm|libsvm)(\.gz|\.bz2|\.xz|\.zip)?$"
)
_SIDE_FILE = re.compile(r"(readme|license|licence|notes?)(\.txt)?$|.*\.(md|slope|html|json|crc|log)$")


class InputFile:
    """A file that can be read as often as needed, and that must not change meanwhile."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = name or str(path)
        with self._explained():
            self._stamp = self._current_stamp()
            with path.open("rb") as stream:
                self.magic = stream.read(16)
        self.size = self._stamp[0]
        self._raw: IO[bytes] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_raw": None}

    @property
    def share_read(self) -> float:
        """How far the latest `open` has come through the bytes on disk."""
        try:
            return raw.tell() / max(self.size, 1) if (raw := self._raw) else 1.0
        except (ValueError, OSError):  # closed just now, by the thread that reads
            return 1.0

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, unpacked if it is an archive."""
        with self.watched(), ExitStack() as stack:
            stream: Any = stack.enter_context(self.path.open("rb"))
            self._raw = stream
            stack.callback(setattr, self, "_raw", None)
            if self.magic.startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.open(stream))
            elif re.match(rb"BZh\d1AY&SY", self.magic):
                stream = stack.enter_context(bz2.open(stream))
            elif self.magic.startswith(b"\xfd7zXZ"):
                stream = stack.enter_context(lzma.open(stream))
            elif self.magic.startswith(b"\x28\xb5\x2f\xfd"):
                raise DownslopeError(f"{self.name} is packed with Zstandard. Unpack it, or use gzip.")
            elif self.is_zip:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(self._only_member(archive)))
            yield stream

    @property
    def is_zip(self) -> bool:
        return self.magic.startswith(b"PK\x03\x04")

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Explain a failure to read, and refuse a file that changed before or during the block."""
        with self._explained():
            self._check_unchanged()
            try:
                yield
            except Exception:
                self._check_unchanged()  # the likelier cause of whatever went wrong
                raise
            self._check_unchanged()

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise DownslopeError(f"{self.name} changed while it was being read. Run again once it is whole.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise DownslopeError(f"{self.name} vanished while it was being read.") from None
        except (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise DownslopeError(f"{self.name} is cut off or damaged ({error}). Fetch it again.") from None
        except OSError as error:
            raise DownslopeError(f"Cannot read {self.name}: {error.strerror or error}.") from None

    def _only_member(self, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
        members = [m for m in archive.infolist() if not m.is_dir() and not _is_hidden(Path(m.filename))]
        if len(members) != 1:
            names = listing(member.filename for member in members) or "no file"
            raise DownslopeError(f"{self.name} holds {names}. Unpack it and name the table to read.")
        if members[0].flag_bits & 1:
            raise DownslopeError(f"{self.name} has a password. Unpack it first.")
        return members[0]


def find_inputs(inputs: Sequence[str | Path | InputFile]) -> list[InputFile]:
    """The files that paths, folders, patterns and "-" stand for. A pipe is copied to a temporary file.

    The result can stand for the inputs in a later call, which is how a pipe is read twice.
    """
    if isinstance(inputs, str | Path):
        inputs = [inputs]
    if not inputs:
        raise DownslopeError("No file to read was named.")
    return [file for given in inputs for file in _files_of(given)]


def _files_of(given: str | Path | InputFile) -> list[InputFile]:
    if isinstance(given, InputFile):
        return [given]
    if str(given) == "-":
        return [_spooled(sys.stdin.buffer, "standard input")]
    path = Path(given)
    try:
        path = path if path.exists() else Path(os.path.expanduser(path))  # noqa: PTH111 (it never raises)
        if path.is_dir():
            return [InputFile(found) for found in _tables_in(path)]
        if path.is_file():
            return [InputFile(path)]
        if path.exists():
            with path.open("rb") as pipe:
                return [_spooled(pipe, str(path))]
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)), key=_natural)  # noqa: PTH207
        found = [file for match in matches for file in (_tables_in(match) if match.is_dir() else [match])]
        if not found:
            raise DownslopeError(_not_found(path))
    except OSError as error:
        raise DownslopeError(f"Cannot read {given}: {error.strerror or error}.") from None
    return [InputFile(file) for file in dict.fromkeys(found)]


def _not_found(path: Path) -> str:
    if re.match(r"\w{2,}:/", str(path)):
        return f"{path} is not a file on this machine. Download it first."
    if re.search(r"[*?]", str(path)):
        return f"No file matches {path}."
    offer = suggestion(path.name, (near.name for near in path.parent.glob("*")))
    return f"{path} does not exist." + (f" {offer}" if offer.startswith("Did") else "")


def _tables_in(folder: Path) -> list[Path]:
    files = [
        path for path in folder.rglob("*") if path.is_file() and not _is_hidden(path.relative_to(folder))
    ]
    tables = [path for path in files if _TABLE_NAME.search(path.name.lower())]
    tables = tables or [path for path in files if not _SIDE_FILE.match(path.name.lower())]
    if not tables:
        raise DownslopeError(f"The folder {folder} holds no table.")
    return sorted(tables, key=_natural)


def _is_hidden(path: Path) -> bool:
    """Dot files, markers such as Spark's _SUCCESS, and Excel's lock files."""
    return any(part.startswith((".", "_", "~$")) for part in path.parts)


def _natural(path: Path) -> list[str]:
    """A key that puts part-2 before part-10."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def _spooled(pipe: IO[bytes], name: str) -> InputFile:
    folder = spill_folder()
    with ExitStack() as stack:
        try:
            descriptor, location = tempfile.mkstemp(prefix="downslope-", dir=folder)
            stack.callback(os.close, descriptor)
            path = Path(f"/proc/{os.getpid()}/fd/{descriptor}")
            if path.exists():  # then it needs no name, and goes even if the process is killed
                Path(location).unlink()
            else:
                stack.callback(_remove, path := Path(location), os.getpid())
            with open(descriptor, "wb", closefd=False) as copy:
                shutil.copyfileobj(pipe, copy, 1 << 20)
        except OSError as error:
            raise DownslopeError(
                f"Cannot copy {name} to {folder}: {error.strerror}. Set TMPDIR to a folder with room."
            ) from None
        file = InputFile(path, name)
        weakref.finalize(file, stack.pop_all().close)
        return file


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's copy alone
        path.unlink(missing_ok=True)
