"""The entry point. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import io
import os
import sys
import warnings
from typing import Annotated

import typer

from downslope import __version__
from downslope.cli.compare import compare
from downslope.cli.evaluate import evaluate
from downslope.cli.export import export
from downslope.cli.inspect import inspect
from downslope.cli.predict import predict
from downslope.cli.train import train
from downslope.cli.tune import tune
from downslope.runtime.errors import DownslopeError, DownslopeWarning

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (train, predict, evaluate, inspect, compare, tune, export):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"downslope {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Gradient descent for tables: a model from a raw file, with nothing to prepare.

    Start with: downslope train FILE --target COLUMN
    """


def main(arguments: list[str] | None = None) -> None:
    # Our own threads share the work, and starting BLAS's takes time and a core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the terminal's encoding
    if arguments is None:  # importing makes many objects and no garbage
        gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # a last search for cycles among all of Numba takes a tenth of a second
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DownslopeWarning)  # commands show these as notes
            app(arguments, prog_name="downslope", obj=sys.argv[1:] if arguments is None else arguments)
    except (DownslopeError, OSError, MemoryError) as error:
        from downslope.cli.terminal import complain

        complain(str(error) or "Out of memory.")
        sys.exit(1)
