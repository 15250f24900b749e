"""`downslope tune`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from downslope.cli.options import Files, Json, default_model_path, training_options, with_options
from downslope.cli.reading_options import reading_options
from downslope.cli.reports import Metric, Report, check_outputs, write_page
from downslope.data.reading.options import ReadOptions


@with_options(training=training_options, reading=reading_options)
def tune(
    context: Context,
    files: Files,
    training: dict[str, Any],
    reading: ReadOptions,
    budget: Annotated[
        float, Option(metavar="SECONDS", help="For reading, searching and the last fits.")
    ] = 60,
    trials: Annotated[int, Option(metavar="N", help="The most settings to try.")] = 300,
    metric: Metric = "auto",
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="By default, TARGET.slope.")
    ] = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Search for the best settings within a time budget, score them on unseen rows, and save the model."""
    from downslope.cli.terminal import showing_progress

    output = output or default_model_path(training["target"])
    check_outputs(output, report, files)
    with showing_progress(as_json):
        from downslope.cli.model_view import show_trained
        from downslope.studies.tuning import tune as tune_model

        model = tune_model(files, reading=reading, budget=budget, trials=trials, metric=metric, **training)
        model.save(output)
        written = write_page(model, report, context)
    show_trained(model, output, written, as_json)
