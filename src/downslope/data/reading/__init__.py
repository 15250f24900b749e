"""Files as people save them, read as typed Polars frames. docs/reading.md has the rules."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from downslope.data.reading.options import Kind, ReadOptions

if TYPE_CHECKING:
    from downslope.data.reading.frames import type_frame
    from downslope.data.reading.inputs import find_inputs
    from downslope.data.reading.libsvm import is_libsvm, read_libsvm
    from downslope.data.reading.table import Table, open_table

__all__ = [
    "Kind",
    "ReadOptions",
    "Table",
    "find_inputs",
    "is_libsvm",
    "open_table",
    "read_libsvm",
    "type_frame",
]

_HOMES = {
    "find_inputs": "inputs",
    "Table": "table",
    "open_table": "table",
    "type_frame": "frames",
    "is_libsvm": "libsvm",
    "read_libsvm": "libsvm",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the options alone do not load Polars."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
