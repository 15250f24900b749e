"""What a result comes to, in plain words and a few large numbers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from downslope.report.style import shortened
from downslope.studies.comparison import Comparison
from downslope.training.model import Model
from downslope.training.wording import (
    HIGHER_IS_BETTER,
    SHARE,
    cost,
    figure,
    metric_name,
    settings_text,
    shown_metrics,
)

ALIKE = 0.01
ROUNDING = 1e-5  # of the constant's miss
MEANINGS = {
    "rmse": "large misses weigh more",
    "mae": "average miss",
    "r2": "share of variation explained",
    "log_loss": "lower is better",
    "accuracy": "share of right answers",
    "auc": "1 ranks perfectly",
    "loss": "lower is better",
}


class Tile(NamedTuple):
    name: str
    meaning: str
    score: str
    baseline: str


def tiles(record: Mapping[str, Any], loss: str) -> list[Tile]:
    scores, baseline = record.get("scores", {}), record.get("baseline", {})
    found = []
    for name in shown_metrics([scores], loss):
        like = SHARE if name in HIGHER_IS_BETTER else None
        score, constant = (
            f"{own[name]:.1%}" if name == "accuracy" else figure(own.get(name), like)
            for own in (scores, baseline)
        )
        found.append(Tile(metric_name(name, loss), MEANINGS[name], score, constant))
    return found


def of_model(model: Model) -> list[str]:
    """The first sentence leads the page."""
    record, target = model.record, _quoted(model.target.name)
    if "scores" not in record:
        return ["This model has no score, because no rows were held out."]
    scores, baseline, kind = (
        record["scores"],
        record["baseline"],
        "trees" if model.kind == "boosted" else "model",
    )
    subject = f"On rows {'they' if kind == 'trees' else 'it'} had not seen, the {model.kind} {kind}"
    if model.fit.goal.classes:
        sentences = [
            f"{subject} got {target} right {scores['accuracy']:.1%} of the time.",
            f"Always giving the same answer is right {baseline['accuracy']:.1%} of the time.",
        ]
        if model.fit.goal.classes == 2 and scores["auc"] is not None:
            no, yes = map(_quoted, model.classes_.tolist())
            sentences.append(f"The model ranks a {yes} row above a {no} row in {scores['auc']:.1%} of pairs.")
    else:
        missed = f"missed {target} by {_roughly(scores['mae'])} on average"
        exact = scores["mae"] < ROUNDING * baseline["mae"]
        sentences = [
            f"{subject} {f'predicted {target} almost exactly' if exact else missed}.",
            f"Always giving the same answer misses by {_roughly(baseline['mae'])}.",
        ]
        if (scores["r2"] or 0) > 0:
            sentences.append(f"The model explains {_share(scores['r2'])} of the variation.")
    return sentences + _of_tuning(model)


def of_comparison(comparison: Comparison) -> list[str]:
    best, metric, name = comparison.best, comparison.metric, comparison.metric_name
    if best is None:
        return ["No run gave a model.", "Lower the learning rate, or leave it at its default."]
    crossed, test = best.cross_validation, figure(best.test.get(metric))
    sentences = [f"{_quoted(best.name)} did best, with {name} {test} on the test rows."]
    if crossed and metric in crossed.mean:
        mean, reach = crossed.mean[metric], crossed.deviation[metric]
        spread = f"{figure(mean)}\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}{figure(reach, mean)}"
        sentences = [
            f"{_quoted(best.name)} did best, with {name} {spread} over {len(crossed.folds)} folds.",
        ]
        sentences.append(f"It scores {test} on the test rows.")
        others = [run for run in comparison.runs if run.model and run is not best]
        close = [run.name for run in others if cost(metric, run.merit(metric)) <= cost(metric, mean) + reach]
        if close:
            who = "Every other fitted run is" if len(close) == len(others) > 1 else _are(close)
            sentences.append(f"{who} within one deviation over the folds, so the lead may be chance.")
    sentences += _of_optimizers(comparison)
    for status in "diverged", "failed":
        if names := [run.name for run in comparison.runs if run.status == status]:
            sentences.append(f"{_named(names)} {status}.")
    return sentences


def _of_optimizers(comparison: Comparison) -> list[str]:
    """Methods that reach one optimum differ only in their time, which the ranking does not show."""
    linear = [run for run in comparison.runs if run.model and run.recipe.kind == "linear"]
    costs = [cost(comparison.metric, run.merit(comparison.metric)) for run in linear]
    least = min(costs, default=0.0)
    alike = [run for run, own in zip(linear, costs, strict=True) if own - least <= ALIKE * abs(least)]
    if len(alike) < 2:
        return []
    quickest = _quoted(min(alike, key=lambda run: run.seconds or 0).name)
    who = f"All {len(linear)}" if len(alike) == len(linear) > 2 else f"{len(alike)} of the"
    who = "Both" if len(linear) == 2 else who
    return [f"{who} fitted linear runs score within {ALIKE:.0%} of each other; {quickest} was quickest."]


def _of_tuning(model: Model) -> list[str]:
    if not (tuning := model.record.get("tuning")):
        return []
    chosen = settings_text(tuning["settings"])
    outcome = (
        f"chose {chosen}" if chosen else "found nothing clearly better than the settings that it began with"
    )
    return [f"A search of {len(tuning['trials']):,} trials, which never saw those rows, {outcome}."]


def _roughly(size: float) -> str:
    return figure(size, 10 * size if size >= 1 else size)


def _share(share: float) -> str:
    return "over 99.9%" if share > 0.999 else f"{share:.1%}"


def _quoted(text: object) -> str:
    return f"“{shortened(text, 60)}”"


def _named(names: list[str]) -> str:
    if len(names) > 4:
        return f"{len(names)} runs"
    *first, last = map(_quoted, names)
    return f"{', '.join(first)} and {last}" if first else last


def _are(names: list[str]) -> str:
    return f"{_named(names)} {'are' if len(names) > 1 else 'is'}"
