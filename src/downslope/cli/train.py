"""`downslope train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from downslope.cli.options import (
    Files,
    Json,
    check_output,
    default_model_path,
    training_options,
    with_options,
)
from downslope.cli.reading_options import reading_options
from downslope.cli.resuming import Init, Resume, resumable, target_of
from downslope.data.reading.options import ReadOptions


@with_options(training=training_options, reading=reading_options)
def train(
    files: Files,
    training: dict[str, Any],
    reading: ReadOptions,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="By default, TARGET.slope.")
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Also cross-validate, over N folds.")] = None,
    init: Init = None,
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Train a model on a raw table, score it on held-out rows, and save it."""
    from downslope.cli.terminal import print_json, say, showing_progress

    output = output or default_model_path(training["target"] or target_of(init))
    check_output(output, files)
    with resumable(output, resume, as_json) as keeping, showing_progress():
        from downslope.cli.model_view import describe, show_model
        from downslope.training.train import train as train_model

        model = train_model(files, reading=reading, folds=folds, init=init, **keeping, **training)
        description = describe(model, everything=False)
        model.save(output)
    if as_json:
        print_json(description | {"model": str(output)})
        return
    show_model(description, everything=False)
    learned, rows = model.record["rows_learned"], model.record["rows"]
    say(f"Saved {output}, fitted on {'all' if learned == rows else f'{learned:,} of'} {rows:,} rows.", "bold")
