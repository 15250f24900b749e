"""Output for people and for programs. Users' text is never read as markup or as control codes."""

import contextlib
import json
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from downslope.runtime import progress

QUIET_SECONDS = 0.7  # work that ends sooner shows no progress
LOG_SECONDS = 10  # between progress lines, where there is no terminal to redraw
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def literal(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text)), style)


def say(text: object = "", style: str = "", stderr: bool = False) -> None:
    _console(stderr).print(literal(text, style), soft_wrap=True)


def complain(message: str) -> None:
    _console(stderr=True).print(Text.assemble(("Error: ", "bold red"), literal(message)), soft_wrap=True)


def show_notes(notes: Iterable[str], stderr: bool = False) -> None:
    for note in notes:
        _console(stderr).print(Text.assemble(("Note: ", "yellow"), literal(note)), soft_wrap=True)


def show_findings(findings: Iterable[Mapping[str, str]]) -> None:
    for finding in findings:
        _console(False).print(
            Text.assemble(("Finding: ", "bold red"), literal(finding["text"])), soft_wrap=True
        )


def show_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()
) -> None:
    """Numbers are rounded and set to the right, like the columns that `right` lists."""
    rows = list(rows)
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2), show_header=any(header))
    for position, name in enumerate(header):
        numeric = position in right or any(isinstance(row[position], int | float) for row in rows)
        table.add_column(literal(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(literal(spelled(cell)) for cell in row))
    say()
    say(title, "bold")
    console = _console()
    with console.capture() as captured:
        console.print(table)
    console.file.write(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE))


def spelled(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if 999.95 <= abs(cell) < 1e12 else f"{cell:.4g}"
    return "" if cell is None else f"{cell:,}" if type(cell) is int else str(cell)


def print_json(result: Mapping[str, Any]) -> None:
    from downslope.training.model_file import plain

    print(json.dumps(plain(result)))


@contextlib.contextmanager
def showing_progress(keep_stdout_clear: bool = False) -> Iterator[None]:
    """Show the latest update on standard error while long work runs, and if asked, what the work prints."""
    display = _ProgressLine()
    thread = threading.Thread(target=display.run, daemon=True)
    printing = contextlib.redirect_stdout(sys.stderr) if keep_stdout_clear else contextlib.nullcontext()
    with progress.listening(display.update), printing:
        thread.start()
        try:
            yield
        finally:
            display.ended.set()
            thread.join()


class _ProgressLine:
    def __init__(self) -> None:
        self.ended, self.text = threading.Event(), "Starting"
        self.began: dict[str, tuple[float, float]] = {}
        self.compiling = False

    def update(self, update: progress.Update) -> None:
        now = time.perf_counter()
        self.compiling |= update.stage == progress.COMPILING
        if update.stage not in self.began or update.done < self.began[update.stage][1]:
            self.began[update.stage] = now, update.done
        since, done_then = self.began[update.stage]
        rate = (update.done - done_then) / (now - since) if now - since > 0.2 else 0
        parts = [f"{update.done:,.0f} {update.unit}"] if update.done and update.unit else []
        if rate and update.unit:
            parts.append(f"{rate:,.0f} a second" if rate >= 10 else f"{rate:.2g} a second")
        if rate and update.total:
            parts.append(f"about {(update.total - update.done) / rate:,.0f} s left")
        self.text = update.stage + (": " + ", ".join(parts) if parts else "")

    def run(self) -> None:
        if self.ended.wait(QUIET_SECONDS):
            return
        console = _console(stderr=True)
        if console.is_terminal:
            spinner = Spinner("dots")
            # Standard output may be carrying predictions, so it must not be redirected.
            with Live(spinner, console=console, transient=True, redirect_stdout=False):
                while not self.ended.wait(0.1):
                    spinner.update(text=literal(self.text))
            return
        logged, announced = time.perf_counter(), False
        while not self.ended.wait(0.2):
            if self.compiling and not announced:
                announced = True
                say(progress.COMPILING, stderr=True)
            elif time.perf_counter() - logged > LOG_SECONDS and self.text != progress.COMPILING:
                logged = time.perf_counter()
                say(self.text, stderr=True)


def _console(stderr: bool = False) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, highlight=False, width=160 if piped else None)
