"""Polars' threads do not survive a fork, and a child that waits for them hangs.

So in a child whose parent had loaded Polars, the functions that need it run in one fresh interpreter.
"""

import functools
import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from downslope.runtime.errors import DownslopeError, warn

Function = TypeVar("Function", bound=Callable[..., Any])


def needs_polars(when: Callable[..., bool] = lambda *_, **__: True) -> Callable[[Function], Function]:
    """Mark a function that changes none of its arguments. `when` gets the same ones."""

    def mark(function: Function) -> Function:
        @functools.wraps(function)
        def call(*arguments: Any, **named: Any) -> Any:
            if _helper.needed and when(*arguments, **named):
                return _helper.call(call, arguments, named)
            return function(*arguments, **named)

        return cast(Function, call)

    return mark


class _Helper:
    def __init__(self) -> None:
        self.needed, self.lock = False, threading.Lock()
        self.process: Any = None

    def after_fork(self) -> None:
        self.needed, self.lock, self.process = "polars" in sys.modules, threading.Lock(), None

    def call(self, *request: Any) -> Any:
        message = pickle.dumps(request, protocol=5)  # which keeps arrays read-only
        with self.lock:
            process, self.process = self.process or _start(), None  # an interrupted exchange ends it
            try:
                pickle.dump((Path.cwd(), message), process.stdin)
                process.stdin.flush()
                result, error, warned = pickle.load(process.stdout)
            except (EOFError, BrokenPipeError):
                raise DownslopeError("The process that reads frames after a fork has died.") from None
            self.process = process
        for warning in warned:
            warn(str(warning), type(warning))
        if error is not None:
            raise error
        return result


def _start() -> Any:
    script = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _serve; _serve()"
    return subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _serve() -> None:
    requests, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    while requests.peek(1):  # type: ignore[union-attr]
        folder, message = pickle.load(requests)
        result = error = None
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                os.chdir(folder)
                function, arguments, named = pickle.loads(message)
                result = function(*arguments, **named)
            except Exception as raised:
                error = raised
        pickle.dump((result, error, [warning.message for warning in warned]), answers, protocol=5)
        answers.flush()


_helper = _Helper()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helper.after_fork)
