"""Where temporary files go, and writing a file so that readers never see a part of it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from downslope.runtime.errors import DownslopeError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block succeeds."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a device or pipe must stay one
        try:
            yield path
        except BrokenPipeError:  # its reader has seen enough
            raise
        except OSError as error:
            raise _unwritable(path, error) from error
        return
    final = path.resolve()
    temporary = final.with_name(f".{final.name[:100]}.{os.urandom(6).hex()}.part")
    try:
        # A private file stays private when it is replaced.
        temporary.touch(mode=(final.stat().st_mode & 0o777) | 0o600 if final.exists() else 0o666)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(final)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def spill_folder() -> str:
    """The usual temporary folder, unless nobody chose it and it is itself in memory, as many a /tmp is."""
    import psutil

    usual, durable = tempfile.gettempdir(), "/var/tmp"
    if usual == "/tmp" and "TMPDIR" not in os.environ and os.access(durable, os.W_OK):
        mounts = psutil.disk_partitions(all=True)
        if any(Path(mount.mountpoint) == Path(usual) and mount.fstype == "tmpfs" for mount in mounts):
            return durable
    return usual


def _unwritable(path: Path, error: OSError) -> DownslopeError:
    return DownslopeError(f"Cannot write {path}: {error.strerror or error}.")
