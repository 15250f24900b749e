"""`init=`: a saved model that goes on with new data, by online steps or by further trees."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from downslope.data import growth
from downslope.data.frame_encoding import FrameEncoder
from downslope.data.matrix_encoding import MatrixEncoder
from downslope.data.summaries import Summary
from downslope.data.targets import Target, check_classes
from downslope.runtime.errors import DownslopeError, listing
from downslope.training.datasets import Dataset, Encoder
from downslope.training.fitting import fit_model
from downslope.training.model import Model
from downslope.training.recipes import Recipe, parameter_names
from downslope.training.requests import Request
from downslope.training.roles import whole_if_possible
from downslope.training.staging import Findings


def inherited_recipe(earlier: Model, request: Request) -> Recipe:
    """The earlier model's settings, but for those that are given now."""
    kind, target = request.model, earlier.target
    for role in "target", "weight", "offset", "exposure":
        given, own = getattr(request, role), getattr(target, "name" if role == "target" else role)
        if given is not None and given.strip().casefold() != (own or "").strip().casefold():
            has = f'the {role} "{own}"' if own else f"no {role}"
            raise DownslopeError(f'The model to update has {has}, not "{given}". Leave out --{role}.')
    if request.group or request.time:
        raise DownslopeError("An update holds rows out at random or with --ordered, not by group or time.")
    if kind not in ("auto", earlier.kind):
        raise DownslopeError(f"The model to update is {earlier.kind}, so it cannot become a {kind} one.")
    if isinstance(earlier.encoder, MatrixEncoder) and not earlier.encoder.sparse:
        raise DownslopeError("The model to update was fitted on an array. Use partial_fit or warm_start.")
    known, goal = parameter_names(earlier.kind), earlier.fit.goal
    inherited = {name: value for name, value in earlier.parameters.items() if name in known}
    recipe = Recipe.of(earlier.kind, inherited | request.parameters)
    if recipe.goal(goal.classes).name != goal.name:
        raise DownslopeError(
            f'A model with loss "{goal.name}" cannot go on with "{recipe.loss}". Train a new one.'
        )
    return recipe


def grown_target(earlier: Model, found: pl.Series) -> Target:
    target = earlier.target
    if target.classes is None:
        return target
    known = set(target.classes.tolist())
    fresh = [label for label in whole_if_possible(found).to_numpy().tolist() if label not in known]
    if not fresh:
        return target
    if earlier.kind != "linear":
        raise DownslopeError(
            f'The target "{target.name}" has {listing(fresh)}, which the model to update never saw. '
            "Further trees cannot add a class: train a new model."
        )
    classes = np.union1d(target.classes, fresh)
    check_classes(target.name, classes)
    return dataclasses.replace(target, classes=classes)


def grown_encoder(earlier: Model, summaries: Sequence[Summary], findings: Findings) -> Encoder:
    """With the new levels, and for a linear model also the first missing values of a column."""
    encoder = earlier.encoder
    if not isinstance(encoder, FrameEncoder):
        return encoder
    if earlier.kind != "linear":
        summaries = [summary for summary in summaries if encoder.kinds[summary.name] == "category"]
    # An id has a level for nearly every row, and the old rows count too.
    rows = findings.rows + earlier.fit.facts.get("rows", earlier.record.get("rows", 2**62))
    return growth.grown_frame(encoder, summaries, rows if earlier.kind == "linear" else 2**62)


def updated(earlier: Model, dataset: Dataset, recipe: Recipe, **extras: Any) -> Model:
    """For trees, an integer `n_estimators` counts the further rounds."""
    if earlier.kind == "linear":
        from downslope.training.online import update_model

        model = update_model(earlier, dataset, recipe)
        model.fit = model.fit._replace(converged=True)  # its one pass is all that it set out to do
        return model
    forest, settings = _recoded(earlier, dataset.encoder), recipe.settings
    if settings.n_estimators != "auto":
        settings = dataclasses.replace(settings, n_estimators=forest.rounds + settings.n_estimators)
    model = fit_model(dataset, dataclasses.replace(recipe, settings=settings), **{"start": forest} | extras)
    model.parameters = recipe.parameters()
    return model


def _recoded(earlier: Model, encoder: Encoder) -> Any:
    """The same trees for an encoder with more levels, each of which they take for an unseen one."""
    forest: Any = earlier.fit.predictor
    old, new = earlier.encoder.layout, encoder.layout
    if old == new:
        return forest
    places = growth.places_in(encoder, earlier.encoder)
    old_starts, new_starts = old.category_starts.tolist(), new.category_starts.tolist()
    tables = []
    for category, start, size, _ in forest.features.lookups.tolist():
        known = forest.features.tables[start : start + size]
        table = np.full(new.categories[category].levels + 1, known[0])
        table[places[old_starts[category] :][:size] - new_starts[category]] = known
        tables.append((category, table[None]))
    return type(forest)(new, forest.features.with_tables(tables), *forest.__reduce__()[1][2:])
