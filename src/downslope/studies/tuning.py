"""`tune`: the best settings that a time budget can find, scored on rows that the search never saw."""

import contextlib
import math
from time import perf_counter
from typing import Any

from downslope.linear.epochs.driver import DivergenceError
from downslope.runtime.checks import check_number
from downslope.runtime.forks import needs_polars
from downslope.studies.halving import Search, Trial
from downslope.studies.spaces import spaces_of
from downslope.studies.timing import OutOfTime, timed, within
from downslope.training.choosing import worth_trying
from downslope.training.crossing import finished
from downslope.training.datasets import Dataset
from downslope.training.evidence import CALLS, EVIDENCE
from downslope.training.findings import examine
from downslope.training.fitting import fit_model
from downslope.training.holdout import Holdout
from downslope.training.model import Model
from downslope.training.recipes import Recipe
from downslope.training.requests import Request
from downslope.training.train import warn_of
from downslope.training.wording import checked_metric, headline

MOST_TRIALS = 300  # more would mostly fit the validation rows
INSTANT = 0.1  # seconds: a fit as quick is always repeated on all rows
USABLE = 0.97  # of the budget; the rest is for scoring and findings


@needs_polars()
def tune(
    data: Any,
    target: str | None = None,
    *,
    budget: float = 60,
    trials: int = MOST_TRIALS,
    metric: str = "auto",
    **options: Any,
) -> Model:
    """Search over the settings that are not given, and return the best model, as `train` would.

    A fifth of the rows is set aside first, and gives the `record["scores"]`. The search validates on folds
    of the rest. `record["tuning"]` holds the chosen settings and every trial.

    Args:
        budget: seconds for the whole call, with reading and the final fits.
        trials: the most settings to try. A search that ends by this, and not by the clock, is repeatable.
        metric: "rmse", "mae", "r2", "log_loss", "accuracy" or "auc". By default, the loss decides.
        **options: as for `train`. A setting that is given is not searched.
    """
    started = perf_counter()
    check_number("budget", budget, above=0)
    check_number("trials", trials, at_least=1, whole=True)
    request = Request.of_study(data, target, options)
    asked = request.recipes()
    dataset, dealer = request.load()
    recipes, notes = worth_trying(asked, dataset)
    judge = checked_metric(metric, dataset.classes) or headline(recipes[0].goal(dataset.classes))
    holdout = Holdout.required(dataset, request.seed, dealer)
    # A cluster cannot visit rows one after another, so there the optimizer is as good as given.
    fixed = {"optimizer": "auto", **request.settings} if request.client else request.settings
    search = Search(dataset, holdout, spaces_of(recipes, fixed, dataset, judge), judge, request.seed)
    deadline = started + USABLE * budget
    search.run(deadline, trials)
    best = search.best
    model = _finish(dataset, best.space.cooked(best.settings) if best else recipes[0], holdout, deadline)
    model.record |= {"tuning": _account(search, budget), "seconds": perf_counter() - started}
    model.record["notes"] += notes
    if best is None or model.record["seconds"] > budget:
        model.record["notes"].append(
            f"The run took {model.record['seconds']:.3g} s against a budget of {budget:g} s: reading, "
            "compiling on first use and one fit of the model cannot be cut short."
            if model.record["seconds"] > budget
            else "No trial ended within the budget, so the model has its default settings."
        )
    CALLS[model] = request.call("tune", budget=budget, trials=trials, metric=metric)
    warn_of(model)
    return model


def _finish(dataset: Dataset, recipe: Recipe, holdout: Holdout, deadline: float) -> Model:
    """Score the winner on the rows set aside, then refit it on all rows if there is time."""
    started = perf_counter()
    model, scores = holdout.trial(dataset, within(recipe, deadline - started))
    model.parameters = recipe.parameters()
    record = {"rows": dataset.rows, "rows_learned": holdout.training_rows, "notes": list(dataset.notes)}
    record |= {"scores": scores, "baseline": holdout.baseline(finished(model).fit.goal)}
    evidence = examine(dataset, recipe, holdout, model.fit, record)
    if not holdout.negligible:
        deadline = math.inf if perf_counter() - started < INSTANT else deadline
        with contextlib.suppress(OutOfTime, DivergenceError):  # the model that was scored then stands
            model = timed(lambda: finished(fit_model(dataset, recipe)), deadline)[0]
            record["rows_learned"] = dataset.rows
    model.record, EVIDENCE[model] = record, evidence
    return model


def _account(search: Search, budget: float) -> dict[str, Any]:
    best = search.best
    height = len(best.scores) if best else 0

    def described(trial: Trial) -> dict[str, Any]:
        rung = search.rungs[max(len(trial.scores) - 1, 0)]
        climbed = "best" if trial is best else "finalist" if len(trial.scores) == height else "cut early"
        sound = trial.is_sound
        return {
            "kind": trial.space.recipe.kind,
            "settings": trial.settings,
            "status": climbed if sound else trial.ended or "out of time",
            "score": trial.scores[-1] if sound else None,
            "first_score": trial.scores[0] if sound else None,  # every trial gets the same first look
            "share_of_rows": 1 / rung.stride,
            "folds": rung.folds,
            "seconds": trial.seconds,
        }

    return {
        "budget": budget,
        "metric": search.metric,
        "settings": best.settings if best else {},
        "trials": [described(trial) for trial in search.trials],
    }
