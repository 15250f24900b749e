"""`downslope predict`."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from downslope.cli.options import Files, Json, ModelPath, check_output, with_options
from downslope.cli.reading_options import reading_options
from downslope.cli.resources import Threads
from downslope.data.reading.options import ReadOptions


@with_options(reading=reading_options)
def predict(
    model_path: ModelPath,
    files: Files,
    reading: ReadOptions,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="CSV, TSV, Parquet or JSONL. By default, standard output."
        ),
    ] = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Write a prediction for each row, in order, with class probabilities."""
    import polars as pl

    from downslope.cli.terminal import print_json, say, show_notes, showing_progress
    from downslope.data.writing import write_table
    from downslope.training.applying import predict_files
    from downslope.training.model_file import load

    if output:
        check_output(output, [model_path, *files])
    model = load(model_path)
    model.threads = threads or model.threads
    if as_json and not output:
        table, notes = predict_files(model, files, reading, lambda batches: pl.concat(list(batches)))
        print_json({"rows": table.height, "notes": notes, **table.to_dict(as_series=False)})
        return
    # Standard output gets all rows or none, like a file, so they gather in a temporary one first.
    with tempfile.TemporaryDirectory(prefix="downslope-") as folder:
        destination = output or Path(folder) / "predictions.csv"
        with showing_progress():
            rows, notes = predict_files(
                model, files, reading, lambda batches: write_table(batches, destination)
            )
        if not output:
            with destination.open("rb") as predictions:
                shutil.copyfileobj(predictions, sys.stdout.buffer)
    if as_json:
        print_json({"rows": rows, "output": str(output), "notes": notes})
        return
    show_notes(notes, stderr=True)
    if output:
        say(f"Wrote {rows:,} predictions to {output}.")
