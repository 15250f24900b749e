"""Long work says how far it is; whoever listens, such as the command line, shows it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

COMPILING = "Compiling for this machine (first use only)"


class Update(NamedTuple):
    """`done` of `total` units of a stage. The total is None when it cannot be known."""

    stage: str
    done: float = 0
    total: float | None = None
    unit: str = ""


_listeners: list[Callable[[Update], None]] = []


def report(stage: str, done: float = 0, total: float | None = None, unit: str = "") -> None:
    for listener in _listeners:
        listener(Update(stage, done, total, unit))


@contextlib.contextmanager
def listening(listener: Callable[[Update], None]) -> Iterator[None]:
    """Send the updates of every thread to `listener`."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
