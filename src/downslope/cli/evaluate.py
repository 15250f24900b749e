"""`downslope evaluate`."""

from downslope.cli.options import Files, Json, ModelPath, with_options
from downslope.cli.reading_options import reading_options
from downslope.cli.resources import Cluster, Memory, Threads
from downslope.data.reading.options import ReadOptions


@with_options(reading=reading_options)
def evaluate(
    model_path: ModelPath,
    files: Files,
    reading: ReadOptions,
    threads: Threads = None,
    memory: Memory = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Score a model on a table that holds its target."""
    from downslope.cli.model_view import show_scores
    from downslope.cli.terminal import print_json, show_notes, showing_progress
    from downslope.training import applying
    from downslope.training.model_file import load

    model = load(model_path)
    model.threads = threads or model.threads
    with showing_progress():
        scores, notes = applying.evaluate(model, files, reading, memory, cluster)
    if as_json:
        print_json({**scores, "notes": notes})
        return
    show_scores(f"Scores on {scores['rows']:,} rows", {model.kind: scores}, model.fit.goal.name)
    show_notes(notes)
