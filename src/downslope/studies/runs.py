"""The runs of a comparison: what their names mean, and which shared settings reach each."""

from collections.abc import Mapping, Sequence
from typing import Any

from downslope.parts.rules import RULES
from downslope.parts.schedules import SCHEDULES
from downslope.runtime.errors import DownslopeError, suggestion
from downslope.training.kinds import KINDS
from downslope.training.recipes import SHARED, Recipe, parameter_names
from downslope.training.requests import Request

Runs = Sequence[str] | Mapping[str, Mapping[str, Any]]

NAMED: dict[str, dict[str, Any]] = {
    "exact": {"optimizer": "auto"},
    **{name: {"optimizer": name} for name in RULES},
    **{name: {"schedule": name} for name in SCHEDULES},
    "boosted": {"model": "boosted"},
}
USUAL = ("exact", "batch", "stochastic", "minibatch", "momentum", "adagrad", "rmsprop", "adam")
USUAL_SCHEDULES = ("constant", "adaptive")
OBJECTIVE = {*SHARED, "alpha", "l1_ratio", "standardize", "fit_intercept"}


def named_settings(name: str) -> dict[str, Any]:
    if not isinstance(name, str) or name not in NAMED:
        raise DownslopeError(f'There is no run named "{name}". {suggestion(str(name), NAMED)}')
    return NAMED[name]


def recipes_of(runs: Runs | None, request: Request) -> dict[str, Recipe]:
    known = list(dict.fromkeys(name for kind in KINDS for name in parameter_names(kind)))
    for name in request.settings.keys() - known:
        raise DownslopeError(f'No model has a setting "{name}". {suggestion(name, known)}')
    if runs is None:
        linear = ["exact"] if request.model == "boosted" else [*USUAL, *USUAL_SCHEDULES]
        if request.client is not None:  # a cluster cannot visit rows one after another
            linear = linear[:2]
        runs = linear + ["boosted"] * (request.model != "linear")
    if not isinstance(runs, Mapping):
        runs = {name: named_settings(name) for name in (runs.split(",") if isinstance(runs, str) else runs)}
    if not runs:
        raise DownslopeError(f"There are no runs to compare. {suggestion('', NAMED)}")
    settings = {name: own if isinstance(own, Mapping) else named_settings(own) for name, own in runs.items()}
    return {str(name): _recipe(dict(own), request) for name, own in settings.items()}


def unused_notes(recipes: Mapping[str, Recipe], request: Request) -> list[str]:
    taken = [recipe.parameters() for recipe in recipes.values()]
    return [
        f'No run takes the setting "{name}", so it had no effect.'
        for name, given in request.settings.items()
        if not any(name in own and own[name] == given for own in taken)
    ]


def _recipe(own: dict[str, Any], request: Request) -> Recipe:
    """The exact run takes only the settings that define the objective, so that it stays exact."""
    suits_trees = own.keys() <= set(parameter_names("boosted"))
    kind = own.pop("model", "boosted" if request.model == "boosted" and suits_trees else "linear")
    if kind not in KINDS:
        raise DownslopeError(f'A run\'s model cannot be "{kind}". {suggestion(str(kind), KINDS)}')
    takes = set(parameter_names(kind))
    if own.get("optimizer") == "auto" or (kind == "linear" and request.model == "boosted"):
        takes = OBJECTIVE
    elif kind == "boosted" and request.model != "boosted":  # a step for rows is no rate for trees
        takes -= set(parameter_names("linear")) - set(SHARED)
    shared = {name: given for name, given in request.parameters.items() if name in takes}
    recipe = Recipe.of(kind, shared | own)
    if own.get("optimizer") == "auto" != recipe.settings.chosen_optimizer:
        raise DownslopeError(
            "An exact run takes no step size, schedule or batch size. Name an optimizer for those."
        )
    return recipe
