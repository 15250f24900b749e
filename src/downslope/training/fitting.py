"""A dataset and a recipe in, a model out."""

from typing import Any

import numpy as np

from downslope.data.blocks import Block
from downslope.data.inputs import refuse_rows
from downslope.data.sources import Source
from downslope.parts.losses import LOSSES, Goal
from downslope.runtime.errors import DownslopeError, listing
from downslope.training.datasets import Dataset
from downslope.training.kinds import KINDS, resolve
from downslope.training.model import Model
from downslope.training.recipes import Recipe


def fit_model(dataset: Dataset, recipe: Recipe, **extras: Any) -> Model:
    """`extras`, such as `start` and `validation`, go to the kind's own fitting function."""
    source, goal = prepared(dataset, recipe)
    settings = recipe.settings
    if hasattr(settings, "for_columns"):  # they may name columns, which only the encoder knows
        settings = settings.for_columns(dataset.encoder.names)
    fit = resolve(KINDS[recipe.kind].fit)(
        source, dataset.encoder.layout, goal, settings, recipe.seed(), **extras
    )
    fit = fit._replace(facts={"rows": dataset.rows, **fit.facts})  # they tell which new rows are unusual
    return Model(dataset.encoder, dataset.target, fit, recipe.parameters(), source.threads)


def prepared(dataset: Dataset, recipe: Recipe) -> tuple[Source[Block], Goal]:
    """The rows with class weights applied, and a goal that the targets suit."""
    source, goal, name = dataset.source, recipe.goal(dataset.classes), dataset.target.name
    domain = LOSSES[goal.name].domain
    if dataset.target.exposure is not None and goal.link != "log":
        raise DownslopeError("An exposure needs the loss poisson, gamma or tweedie. Add --set loss=poisson.")
    if domain in ("positive", "non-negative"):

        def checked_sum(block: Block) -> float:
            bad = block.targets <= 0 if domain == "positive" else block.targets < 0
            refuse_rows(
                bad, block.targets, f'With loss "{goal.name}", "{name}" must be {domain}', block.row_numbers
            )
            return float(block.targets @ block.weights)

        if source.total(checked_sum) == 0:
            raise DownslopeError(f'With loss "{goal.name}", "{name}" must be above zero in at least one row.')
    if recipe.class_weight is not None:
        factors = _class_factors(dataset, recipe.class_weight)
        source = source.view(lambda block: block.reweighted(factors[block.targets.astype(np.intp)]))
    return source, goal


def _class_factors(dataset: Dataset, class_weight: Any) -> np.ndarray:
    assert dataset.target.classes is not None
    count = dataset.classes
    totals = dataset.source.total(
        lambda block: np.bincount(block.targets.astype(np.intp), block.weights, count)
    )
    if class_weight == "balanced":
        return totals.sum() / (count * np.where(totals > 0, totals, np.inf))
    labels = dataset.target.classes.tolist()
    places = {
        key: place for place, label in enumerate(labels) for key in (str(label), label)
    }  # JSON keys are text
    factors = np.ones(count)
    factors[[places[key] for key in class_weight if key in places]] = [
        w for key, w in class_weight.items() if key in places
    ]
    unknown = [key for key in class_weight if key not in places]
    if unknown and len(class_weight) - len(unknown) < count:  # a fold may lack a class, but not misspell one
        raise DownslopeError(f"class_weight names {listing(unknown)}, but the classes are {listing(labels)}.")
    if not factors @ totals:
        raise DownslopeError("class_weight leaves every row with a weight of zero.")
    return factors
