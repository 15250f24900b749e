"""A model as `train` and `inspect` show it: first as a JSON-ready description, then on the terminal."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.cli.terminal import print_json, say, show_findings, show_notes, show_table, spelled
from downslope.training.model import Model
from downslope.training.wording import best_trials, score_cells

STRONGEST = 10
MOST_COLUMNS = 40
MOST_TERMS = 200


def describe(model: Model, everything: bool) -> dict[str, Any]:
    """With every coefficient or importance, or only the strongest."""
    description = {
        "kind": model.kind,
        "task": model.task,
        "target": model.target.name,
        "classes": None if model.target.classes is None else model.target.description()["classes"],
        "loss": model.fit.goal.name,
        "converged": model.converged_,
        "n_iter": model.n_iter_,
        **model.fit.facts,
        **model.record,
        "notes": [*model.record.get("notes", ()), *model.fit.warnings],
        "columns": model.encoder.readings(),
    }
    if model.kind == "linear":
        table = model.summary()
        strongest = table.filter(table["strength"] > 0, table["coef"] != 0)
        strongest = strongest.sort("strength", descending=True, maintain_order=True)
        return description | {"coefficients": (table if everything else strongest.head(STRONGEST)).to_dicts()}
    shares, names = model.feature_importances_, model.encoder.names
    order = np.argsort(-shares, kind="stable")[: None if everything else STRONGEST]
    return description | {"importances": [{"column": names[j], "share": float(shares[j])} for j in order]}


def show_model(description: Mapping[str, Any], everything: bool) -> None:
    classes = description["classes"]
    task = f"{len(classes)} classes" if classes else "regression"
    rows = f", {description['rows']:,} rows" if "rows" in description else ""
    say(f'{description["kind"].capitalize()} model of "{description["target"]}": {task}{rows}', "bold")
    _show_columns(description["columns"], everything)
    if tuning := description.get("tuning"):
        header, *best = best_trials(tuning, description["loss"])
        if best:
            show_table(f"The best of {len(tuning['trials']):,} trials", header, best, right=[2])
    if scores := description.get("scores"):
        candidates = description.get("candidates") or {description["kind"]: scores}
        title = f"Scores on {scores['rows']:,} rows held out {description.get('split', '')}".strip()
        show_scores(title, {**candidates, "constant": description["baseline"]}, description["loss"])
    if crossed := description.get("cross_validation"):
        _show_folds(crossed, description["loss"])
    _show_terms(description, everything)
    say()
    chosen = "".join(f", {name} {spelled(description[name])}" for name in ("alpha",) if name in description)
    ending = "Converged in" if description["converged"] else "Stopped, not converged, after"
    unit = ("iteration" if description["kind"] == "linear" else "round") + "s" * (description["n_iter"] != 1)
    say(f"{ending} {description['n_iter']:,} {unit} (loss {description['loss']}{chosen}).")
    show_notes(description["notes"])
    show_findings(description.get("findings", ()))


def show_trained(model: Model, output: object, written: Mapping[str, str], as_json: bool) -> None:
    """What `train` and `tune` end with. `written` names the report, if there is one."""
    description = describe(model, everything=False)
    if as_json:
        print_json({**description, "model": str(output), **written})
        return
    show_model(description, everything=False)
    learned, rows = model.record["rows_learned"], model.record["rows"]
    say(f"Saved {output}, fitted on {'all' if learned == rows else f'{learned:,} of'} {rows:,} rows.", "bold")
    for page in written.values():
        say(f"Wrote {page}.", "bold")


def show_scores(title: str, scores: Mapping[str, Mapping[str, Any]], loss: str) -> None:
    """One row per model. The model's own loss gets a column unless another one already shows it."""
    header, *rows = score_cells(scores, loss)
    show_table(title, header, rows, right=range(1, len(header)))


def _show_folds(crossed: Mapping[str, Any], loss: str) -> None:
    rows = {f"fold {number}": scores for number, scores in enumerate(crossed["folds"], 1)}
    summary = {"mean": crossed["mean"], "deviation": crossed["deviation"]}
    show_scores(f"Cross-validation, with rows held out {crossed['split']}", rows | summary, loss)


def _show_columns(columns: list[dict[str, str]], everything: bool) -> None:
    """What was left out is always listed."""
    most = len(columns) if everything else MOST_COLUMNS
    shown = [column for place, column in enumerate(columns) if place < most or column["kind"] == "unused"]
    rows = [[c["name"], "left out" if c["kind"] == "unused" else c["kind"], c["reading"]] for c in shown]
    if len(shown) < len(columns):
        rows.append([f"and {len(columns) - len(shown):,} more", "", "downslope inspect MODEL lists them"])
    show_table("Columns", ["", "", ""], rows)


def _show_terms(description: Mapping[str, Any], everything: bool) -> None:
    name = "coefficients" if "coefficients" in description else "importances"
    terms = description[name]
    title = name.capitalize() if everything else f"Strongest {'columns' if name == 'importances' else name}"
    if len(terms) > MOST_TERMS:
        title = f"The {MOST_TERMS} strongest of {len(terms):,} {name} (--json has all)"
        terms = sorted(terms, key=lambda term: -(term.get("strength") or 0))[:MOST_TERMS]
    if name == "importances":
        show_table(title, ["column", "share"], ([t["column"], f"{t['share']:.1%}"] for t in terms), right=[1])
    elif terms:
        show_table(
            title, [key.replace("_", " ") for key in terms[0]], (list(term.values()) for term in terms)
        )
