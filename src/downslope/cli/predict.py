"""`downslope predict`."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from downslope.cli.options import Files, Json, ModelPath, check_output, with_options
from downslope.cli.reading_options import reading_options
from downslope.cli.resources import Cluster, Memory, Threads
from downslope.data.reading.options import ReadOptions

MOST_COUNTS = 10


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
    memory: Memory = None,
    cluster: Cluster = None,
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
    predicted = functools.partial(predict_files, model, files, reading, memory=memory, client=cluster)
    if as_json and not output:
        table, notes, drift = predicted(lambda batches: pl.concat(list(batches)))
        print_json({"rows": table.height, "notes": notes, **drift.counts(), **table.to_dict(as_series=False)})
        return
    with contextlib.ExitStack() as display:
        display.enter_context(showing_progress())

        def then_quiet(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
            yield from batches
            display.close()  # the predictions may be about to go to the same terminal

        rows, notes, drift = predicted(lambda batches: write_table(then_quiet(batches), output))
    if as_json:
        print_json({"rows": rows, "output": str(output), "notes": notes, **drift.counts()})
        return
    show_notes(notes, stderr=True)
    if drift.unseen:
        counts = [f'{count:,} in "{name}"' for name, count in drift.unseen.most_common(MOST_COUNTS)]
        more = ["and more that --json lists"] * (len(drift.unseen) > MOST_COUNTS)
        say(f"Rows with an unseen category: {', '.join(counts + more)}.", stderr=True)
    if output:
        say(f"Wrote {rows:,} predictions to {output}.")
