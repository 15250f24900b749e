"""The flags that bound a run. Polars sizes its pool on import, so they act as soon as they are parsed."""

import os
from typing import Annotated, Any

from typer import Context, Option

from downslope.runtime.memory import affordable_threads, parse_size

POLARS_THREADS = "POLARS_MAX_THREADS"


def _bound_polars(threads: int | None) -> int | None:
    if threads is not None:
        earlier = os.environ.get(POLARS_THREADS, "")
        os.environ[POLARS_THREADS] = str(min(threads, int(earlier)) if earlier.isdigit() else threads)
    return threads


def _check_memory(memory: str | None) -> str | None:
    """Polars takes more memory with more threads."""
    cores = os.cpu_count() or 1
    if memory is not None and (threads := affordable_threads(cores, parse_size(memory))) < cores:
        _bound_polars(threads)
    return memory


def _connect(context: Context, address: str | None) -> Any:
    """The command is given a client in place of the address."""
    if address is None:
        return None
    from downslope.training.cluster.connection import connect

    return context.with_resource(connect(address))


Cluster = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        callback=_connect,
        help="A Dask scheduler that you trust, whose workers see the files.",
    ),
]
Threads = Annotated[
    int | None, Option(metavar="N", min=1, callback=_bound_polars, help="By default, all usable cores.")
]
Memory = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        callback=_check_memory,
        help="A limit on the whole process, such as 1GB. By default, a safe share of what is free.",
    ),
]
