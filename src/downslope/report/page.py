"""`write_report`: one HTML file that needs no network and runs no script."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from downslope import __version__
from downslope.report import pictures, verdicts
from downslope.report.pictures import Picture
from downslope.report.style import shortened
from downslope.report.subjects import model_of
from downslope.runtime.files import replacing
from downslope.studies.comparison import Comparison
from downslope.training.evidence import CALLS
from downslope.training.model import Model
from downslope.training.wording import best_trials, score_cells

# Together these bound the page, whatever the size of the data.
MOST_ROWS = 300
MOST_NOTES = 30
LONGEST_CELL = 120
LONGEST_TEXT = 4000
LONGEST_NOTE = 600
FINDING_TITLES = {
    "leak": "The score may be too good to be true",
    "time_order": "The rows are in time order",
    "no_gain": "The model has learned nothing useful",
    "gap": "Training and held-out scores are far apart",
}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: range = range(0)  # the columns that are set to the right
    chosen: str | None = None  # the first cell of the row to mark
    caption: str = ""


class Section(NamedTuple):
    title: str
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()


def write_report(result: Any, path: str | os.PathLike[str], command: str | None = None) -> None:
    """Write the page for what `train`, `tune` or `compare` returned.

    The page holds up to 2,500 held-out rows as dots in its pictures. A loaded model or an estimator has
    no such rows, and gets the pictures that need none. `command` replaces the call that repeats the run.
    """
    content = _of_comparison(result) if isinstance(result, Comparison) else _of_model(model_of(result))
    content["command"] = command or content["command"]
    content["sections"] = [section for section in content["sections"] if section.tables or section.pictures]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("downslope.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["cell"] = lambda text: shortened(text, LONGEST_CELL)
    templates.filters["note"] = lambda text: shortened(text, LONGEST_NOTE)
    templates.filters["text"] = lambda text: shortened(text, LONGEST_TEXT)
    templates.filters["flags_apart"] = _flags_apart
    limits = {"most_rows": MOST_ROWS, "most_notes": MOST_NOTES}
    page = templates.get_template("page.html").render(
        content | limits, finding_titles=FINDING_TITLES, version=__version__
    )
    with replacing(Path(path)) as temporary:
        temporary.write_text(page, "utf-8")


def _flags_apart(finding: str) -> tuple[str, str]:
    """The words of a finding, and the flags that it ends by advising."""
    found = re.fullmatch(r"(.*? [Aa]dd) (--(?:drop|time) .*)\.", finding)
    return (found[1], found[2]) if found else (finding, "")


def _of_model(model: Model) -> dict[str, Any]:
    record, loss = model.record, model.fit.goal.name
    task = f"{len(model.classes_):,} classes" if model.fit.goal.classes else "Regression"
    return {
        "title": f"{'Tuned model' if 'tuning' in record else 'Model'} of {model.target.name}",
        "facts": [task, *_facts(record)],
        "verdict": verdicts.of_model(model),
        "findings": record.get("findings", ()),
        "tiles": verdicts.tiles(record, loss),
        "sections": [
            Section("How it does on held-out rows", (), list(pictures.of_errors(model))),
            Section("Scores", _score_tables(model)),
            Section("The search", _trial_tables(model), list(pictures.of_tuning(model))),
            Section("What it learned", (), list(pictures.of_learning(model))),
            _columns(model),
        ],
        "notes": [*record.get("notes", ()), *model.fit.warnings],
        "command": CALLS.get(model),
    }


def _of_comparison(comparison: Comparison) -> dict[str, Any]:
    (header, *rows), best, record = comparison.cells(), comparison.best, comparison.record
    for row in rows:  # a phone shows only the first columns, where a run without scores would look blank
        if not row[1]:
            row[1], row[-1] = row[-1], ""
    table = Table(header, rows, range(1, len(header) - 1), best.name if best else None)
    sections = [Section("The runs", [table], list(pictures.of_comparison(comparison)))]
    if best and best.model:
        title = f"How “{best.name}” does on the test rows"
        sections += [Section(title, (), list(pictures.of_errors(best.model))), _columns(best.model)]
    return {
        "title": f"{len(rows):,} ways to predict {comparison.target}" if len(rows) > 1 else comparison.target,
        "facts": _facts(record),
        "verdict": verdicts.of_comparison(comparison),
        "findings": record["findings"],
        "tiles": [],
        "sections": sections,
        "notes": comparison.notes,
        "command": comparison.call,
    }


def _facts(record: Mapping[str, Any]) -> list[str]:
    facts = [f"{record['rows']:,} rows"] if "rows" in record else []
    if "scores" in record:
        facts.append(f"{record['scores']['rows']:,} held out {record['split']}")
    return facts


def _score_tables(model: Model) -> list[Table]:
    record, tables = model.record, []
    if candidates := record.get("candidates"):
        named = {**candidates, "constant": record["baseline"]}
        tables.append(
            _scores(named, model, "Both kinds of model were tried, and the better was kept.", model.kind)
        )
    if crossed := record.get("cross_validation"):
        named = {f"fold {number}": scores for number, scores in enumerate(crossed["folds"], 1)}
        named = {"mean": crossed["mean"], "deviation": crossed["deviation"]} | named
        tables.append(
            _scores(named, model, f"Cross-validation, with rows held out {crossed['split']}.", "mean")
        )
    return tables


def _scores(named: Mapping[str, Mapping[str, Any]], model: Model, caption: str, chosen: str) -> Table:
    header, *rows = score_cells(named, model.fit.goal.name)
    return Table(header, rows, range(1, len(header)), chosen, caption)


def _trial_tables(model: Model) -> list[Table]:
    if "tuning" not in model.record:
        return []
    header, *rows = best_trials(model.record["tuning"], model.fit.goal.name)
    caption = (
        "The chosen trial and its nearest rivals. To replace the defaults, a trial must beat them clearly."
    )
    return [Table(header, rows, range(2, 3), rows[0][0], caption)] if rows else []


def _columns(model: Model) -> Section:
    """Those that were left out come first, since they are the likeliest surprise."""
    readings: Iterable[dict[str, str]] = sorted(model.encoder.readings(), key=lambda c: c["kind"] != "unused")
    rows = [[c["name"], "left out" if c["kind"] == "unused" else c["kind"], c["reading"]] for c in readings]
    return Section("How the columns were read", [Table(["column", "read as", "details"], rows)])
