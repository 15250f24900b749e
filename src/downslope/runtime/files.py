"""Writing a file so that readers see the old one or the new one, never a part."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from downslope.runtime.errors import DownslopeError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block succeeds."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a device or pipe must stay one
        yield path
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
        raise DownslopeError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
