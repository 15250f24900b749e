"""Scores of shape [N, outputs], for each kind of model."""

from typing import Any

import numpy as np

from downslope.linear.model import LinearModel
from downslope.parts.fits import Predictor
from downslope.training.export.columns import Encoded
from downslope.training.export.graph import ML, Tensor, side_by_side
from downslope.trees.features import Features, crossed
from downslope.trees.forest import Forest

AT_MOST = 0  # TreeEnsemble's mode for `feature <= threshold`


def scores_of(predictor: Predictor, rows: Encoded) -> Tensor:
    if isinstance(predictor, Forest):
        return _boosted(predictor, rows)
    assert isinstance(predictor, LinearModel)
    return _linear(predictor, rows)


def _linear(model: LinearModel, rows: Encoded) -> Tensor:
    coef, starts, terms = model.centred_coef, model.layout.category_starts.tolist(), []
    if rows.numbers:
        centred = side_by_side(rows.numbers) - (model.centre if len(model.centre) else 0)
        terms.append(centred.replaced(centred.is_nan(), 0) @ coef[: len(rows.numbers)])
    for codes, start, stop in zip(rows.codes, starts, starts[1:], strict=False):
        terms.append(codes.take(0, 1).pick(coef[start:stop]))
    return terms[0].apply("Sum", *terms[1:]) + coef[-1]


def _boosted(forest: Forest, rows: Encoded) -> Tensor:
    trees, features = forest.trees, _features(forest.features, rows)
    roots, splits = np.cumsum(trees.sizes) - trees.sizes, trees.left > 0
    # TreeEnsemble wants a split at each root, so a tree that is one leaf joins the baseline.
    bare = ~splits[roots]
    baseline = forest.baseline + np.bincount(
        trees.outputs[bare], trees.value[roots[bare]], len(forest.baseline)
    )
    if not splits.any():
        nothing = (features[0] if features else rows.codes[0]).cast(np.float64).is_nan().cast(np.float64) * 0
        return nothing + baseline
    leaves = ~splits & np.repeat(~bare, trees.sizes)
    places = np.where(splits, np.cumsum(splits), np.cumsum(leaves)) - 1  # each kind is numbered apart
    left = (trees.left + np.repeat(roots, trees.sizes))[splits]
    used, columns = np.unique(trees.feature[splits], return_inverse=True)
    sums = side_by_side([features[feature] for feature in used]).apply(
        "TreeEnsemble",
        domain=ML,
        n_targets=len(baseline),
        tree_roots=places[roots[~bare]].tolist(),
        nodes_featureids=columns.tolist(),
        nodes_modes=np.full(len(left), AT_MOST, np.uint8),
        nodes_splits=trees.threshold[splits],
        nodes_missing_value_tracks_true=(~trees.missing_right[splits]).astype(int).tolist(),
        nodes_truenodeids=places[left].tolist(),
        nodes_trueleafs=leaves[left].astype(int).tolist(),
        nodes_falsenodeids=places[left + 1].tolist(),
        nodes_falseleafs=leaves[left + 1].astype(int).tolist(),
        leaf_targetids=np.repeat(trees.outputs, trees.sizes)[leaves].tolist(),
        leaf_weights=trees.value[leaves],
    )
    return sums + baseline


def _features(features: Features, rows: Encoded) -> list[Tensor]:
    columns = list(rows.numbers)
    for category, start, size, _ in features.lookups.tolist():
        codes = rows.codes[category]
        columns.append(codes.replaced(codes > size - 1, 0).pick(features.tables[start : start + size]))
    for first, second, operation, factor in features.crosses.tolist():
        cross: Any = crossed(columns[first], columns[second], operation, factor)
        columns.append(cross.replaced(cross.apply("IsInf", dtype=bool), np.nan))
    return columns
