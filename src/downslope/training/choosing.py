"""`model="auto"`: which kinds of model to try, and why one is left out."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from downslope.runtime.errors import DownslopeError, listing, suggestion
from downslope.training.datasets import Dataset
from downslope.training.kinds import KINDS
from downslope.training.metrics import Metrics
from downslope.training.model import Model
from downslope.training.recipes import SHARED, Recipe, parameter_names
from downslope.trees.settings import BOOSTED_LOSSES

WIDEST_SPARSE = 1_000  # trees take more when asked, but past this they are slow and seldom better
MOST_TREE_CELLS = 3e8  # in one round; the usual hundreds of rounds then take a few minutes on two cores
CELLS_PER_ROW = 16  # what a row costs besides its columns


def recipes_for(model: str, parameters: Mapping[str, Any]) -> list[Recipe]:
    """The kinds that these settings allow. A setting that only one kind has selects that kind."""
    if model != "auto":
        return [Recipe.of(model, parameters)]
    names = {kind: parameter_names(kind) for kind in KINDS}
    known = list(dict.fromkeys(name for own in names.values() for name in own))
    for name in parameters.keys() - known:
        raise DownslopeError(f'No model has a setting "{name}". {suggestion(name, known)}')
    kinds = [kind for kind in KINDS if parameters.keys() <= set(names[kind])]
    if parameters.get("loss", "auto") not in ("auto", *BOOSTED_LOSSES) and len(kinds) > 1:
        kinds = ["linear"]
    own = [name for name in parameters if name not in SHARED]
    if not kinds:
        raise DownslopeError(
            f"No one kind of model has all of {listing(own)}. Drop some, and name a --model."
        )
    if own and len(kinds) > 1:
        raise DownslopeError(
            f'"{own[0]}" means different things to linear and boosted models. '
            "Add --model linear or --model boosted."
        )
    return [Recipe.of(kind, parameters) for kind in kinds]


def worth_trying(recipes: Sequence[Recipe], dataset: Dataset) -> tuple[Sequence[Recipe], list[str]]:
    """Given a choice, leave out trees where they would be slow, with a note that says so."""
    if len(recipes) == 1:
        return recipes, []
    layout = dataset.encoder.layout
    sparse = 0 if layout.words else layout.sparse
    columns = len(layout.numbers) + len(layout.categories) + sparse
    cells = dataset.rows * (columns + CELLS_PER_ROW) * (dataset.classes if dataset.classes > 2 else 1)
    if sparse > WIDEST_SPARSE:
        reason = f"the data is sparse and wide ({sparse:,} columns), which suits a linear model"
    elif cells > MOST_TREE_CELLS:
        reason = "they would take more than a few minutes on this much data. --model boosted fits them"
    else:
        return recipes, []
    return [recipe for recipe in recipes if recipe.kind == "linear"], [f"Trees were not tried: {reason}."]


def best_trial(
    recipes: Sequence[Recipe],
    dataset: Dataset,
    trial: Callable[[Recipe], tuple[Model, Metrics]],
    record: dict[str, Any],
) -> tuple[Recipe, Model]:
    """Score each recipe on the held-out rows, into `record`. A tie goes to the first, the simpler."""
    recipes, notes = worth_trying(recipes, dataset)
    record["notes"] += notes
    models, scores = {}, {}
    for recipe in recipes:
        models[recipe.kind], scores[recipe.kind] = trial(recipe)
    # Each kind chooses its own delta for Huber's loss, so theirs do not compare.
    metric = "mae" if recipes[0].loss == "huber" and recipes[0].delta == "auto" else "loss"
    losses = {kind: math.inf if (loss := own[metric]) is None else loss for kind, own in scores.items()}
    best = min(recipes, key=lambda recipe: losses[recipe.kind])
    record["scores"] = scores[best.kind]
    if len(recipes) > 1:
        record["candidates"] = scores
    return best, models[best.kind]
