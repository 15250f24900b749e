"""The disk cache of compiled kernels.

Numba's own cache runs stale code after a callee in another file changes, raises when no folder is
writable, and shares one index between signatures, which racing processes can corrupt. Here each
compiled signature is one file, named by everything that its code depends on.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, config, serialize
from numba.core.runtime import rtsys

from downslope.runtime import progress
from downslope.runtime.files import replacing

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from downslope\.([\w.]+) import (\w+(?:, \w+)*)?", re.MULTILINE)


class KernelCache(caching.NullCache):
    """The hooks that a Numba dispatcher calls before and after it compiles a signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._file = function.__qualname__, Path(function.__code__.co_filename)

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # all that running needs; what compiling needs takes 0.2 s to import
        # Whatever is wrong with a cached file, compiling again mends it.
        with contextlib.suppress(Exception):
            payload = pickle.loads(self._path(signature, context.codegen()).read_bytes())
            return compiler.CompileResult._rebuild(context, *payload)
        progress.report(progress.COMPILING)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # no home, or a read-only one
            path = self._path(signature, result.codegen)
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with replacing(path) as temporary:
                temporary.write_bytes(serialize.dumps(result._reduce()))

    def _path(self, signature: Any, codegen: Any) -> Path:
        toolchain = sys.version, numba.__version__, codegen.magic_tuple(), config.BOUNDSCHECK
        key = repr((_source_digest(self._file), [str(kind) for kind in signature], toolchain))
        return folder() / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"


def folder() -> Path:
    """`DOWNSLOPE_CACHE`, or `downslope` in the user's cache folder."""
    if chosen := os.environ.get("DOWNSLOPE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "downslope"


@functools.cache
def _source_digest(file: Path) -> str:
    """Covers the file and every module of ours that it imports, directly or not."""
    reached, waiting = {file}, [file]
    while waiting:
        found = _imports(waiting.pop()) - reached
        reached |= found
        waiting.extend(found)
    return hashlib.sha256(b"".join(sorted(_source(path) for path in reached))).hexdigest()


@functools.cache
def _imports(file: Path) -> frozenset[Path]:
    candidates = []
    for module, names in _IMPORT.findall(_source(file)):
        base = PACKAGE.joinpath(*module.decode().split("."))
        candidates += [base.with_suffix(".py"), *(base / f"{name}.py" for name in names.decode().split(", "))]
    return frozenset(path for path in candidates if path.is_file())


@functools.cache
def _source(file: Path) -> bytes:
    return file.read_bytes()
