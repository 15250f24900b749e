"""`downslope compare`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from downslope.cli.options import Files, Json, parse_setting, training_options, with_options
from downslope.cli.reading_options import reading_options
from downslope.cli.reports import Metric, Report, check_outputs, write_page
from downslope.data.reading.options import ReadOptions
from downslope.runtime.errors import DownslopeError

BETWEEN_RUNS = re.compile(r",(?![^{]*\})")  # not the commas of a dict, such as class_weight's
RUN_HELP = (
    "An optimizer, a schedule, exact or boosted, with any settings of its own: --run constant,adaptive,exact "
    'or --run "momentum batch_size=8". Repeatable.'
)


@with_options(training=training_options, reading=reading_options)
def compare(
    context: Context,
    files: Files,
    training: dict[str, Any],
    reading: ReadOptions,
    runs: Annotated[list[str] | None, Option("--run", metavar="RUN", help=RUN_HELP)] = None,
    folds: Annotated[int, Option(metavar="N", help="Folds of the training rows; 0 for none.")] = 5,
    test: Annotated[
        list[str] | None, Option(metavar="FILE", help="Test rows. By default, a fifth is held out.")
    ] = None,
    metric: Metric = "auto",
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Save the best run's model.")
    ] = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Set optimizers and schedules beside the exact solution and boosted trees."""
    from downslope.cli.terminal import print_json, say, showing_progress

    check_outputs(output, report, [*files, *(test or ())])
    with showing_progress(as_json):
        from downslope.studies.comparison import compare as compare_runs

        asked: Any = {"runs": _runs(runs) if runs else None, "folds": folds, "test": test, "metric": metric}
        comparison = compare_runs(files, reading=reading, **asked, **training)
        written = write_page(comparison, report, context)
        if output and comparison.best and comparison.best.model:
            comparison.best.model.save(output)
            written["model"] = str(output)
    if as_json:
        print_json(comparison.to_dict() | written)
    else:
        _show(comparison)
        if "model" in written:
            say(f"Saved the best run, fitted on the training rows, as {output}.", "bold")
        if report:
            say(f"Wrote {report}.", "bold")
    if output and "model" not in written:
        raise DownslopeError(f"No run gave a model, so {output} was not written.")


def _runs(texts: Sequence[str]) -> dict[str, dict[str, Any]]:
    from downslope.studies.runs import named_settings

    runs: dict[str, dict[str, Any]] = {}
    for words in filter(None, (run.split() for text in texts for run in BETWEEN_RUNS.split(text))):
        settings = runs.setdefault(" ".join(words), {})
        for word in words:
            more = dict([parse_setting(word)]) if "=" in word else named_settings(word)
            if any(settings.get(name, given) != given for name, given in more.items()):
                raise DownslopeError(f'"{" ".join(words)}" is more than one run. Put commas between runs.')
            settings.update(more)
    return runs


def _show(comparison: Any) -> None:
    from downslope.cli.terminal import say, show_findings, show_notes, show_table
    from downslope.training.wording import figure

    record, (header, *rows) = comparison.record, comparison.cells()
    title = f'Predicting "{comparison.target}" from {record["rows_learned"]:,} training rows'
    if "scores" in record:
        title += f", with {record['scores']['rows']:,} test rows held out {record['split']}"
    show_table(title, header, rows, right=range(1, len(header) - 1))
    say()
    if "baseline" in record:
        constant = figure(record["baseline"].get(comparison.metric), record["scores"].get(comparison.metric))
        say(f"The same answer for every row has test {comparison.metric_name} {constant}.")
    show_notes(comparison.notes)
    show_findings(record["findings"])
