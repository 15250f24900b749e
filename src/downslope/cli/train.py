"""`downslope train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from downslope.cli.options import (
    Files,
    Json,
    default_model_path,
    training_options,
    with_options,
)
from downslope.cli.reading_options import reading_options
from downslope.cli.reports import Report, check_outputs, write_page
from downslope.cli.resuming import Init, Resume, resumable, target_of
from downslope.data.reading.options import ReadOptions


@with_options(training=training_options, reading=reading_options)
def train(
    context: Context,
    files: Files,
    training: dict[str, Any],
    reading: ReadOptions,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="By default, TARGET.slope.")
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Also cross-validate, over N folds.")] = None,
    init: Init = None,
    resume: Resume = False,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Train a model on a raw table, score it on held-out rows, and save it."""
    from downslope.cli.terminal import showing_progress

    output = output or default_model_path(training["target"] or target_of(init))
    check_outputs(output, report, files)
    with resumable(output, resume, as_json) as keeping, showing_progress(as_json):
        from downslope.cli.model_view import show_trained
        from downslope.training.train import train as train_model

        model = train_model(files, reading=reading, folds=folds, init=init, **keeping, **training)
        model.save(output)
        written = write_page(model, report, context)
    show_trained(model, output, written, as_json)
