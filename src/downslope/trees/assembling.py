"""From grown trees to a forest: thresholds for bins, an answer for unseen levels, and one set of features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from downslope.data.layout import Layout
from downslope.runtime.compiling import kernel
from downslope.trees.categories import Unseen
from downslope.trees.features import CROSS, Features
from downslope.trees.forest import PER_TREE, TYPES, Forest, Trees
from downslope.trees.growing import Booster
from downslope.trees.packing import shortened

NO_COVER = 1e-12


class Grove(NamedTuple):
    """Trees with features of their own, to be joined into a forest."""

    features: Features
    trees: Trees
    gains: np.ndarray

    @classmethod
    def bare(cls, layout: Layout) -> "Grove":
        return cls(
            Features.plain(layout), Trees(*(np.empty(0, dtype) for dtype in TYPES)), np.zeros(layout.inputs)
        )


def grove_of(booster: Booster, rounds: int, share: float) -> Grove:
    """A booster's first rounds, with their values times `share`."""
    problem, _, features, bins, *_ = booster.recipe
    nodes, sizes = booster.first_trees(rounds)
    numbers = np.maximum(np.arange(len(sizes)) - len(booster.opening), 0)
    splits = nodes["left"] != np.arange(len(nodes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    columns = nodes["column"][splits]
    feature, threshold = np.zeros(len(nodes), np.int32), np.zeros(len(nodes))
    feature[splits], threshold[splits] = bins.features[columns], bins.edges[columns, nodes["cut"][splits]]
    per_tree = sizes, numbers % booster.outputs, problem.first_round + numbers // booster.outputs
    routing = nodes["left"] * splits, feature, threshold, nodes["missing_right"] * splits
    values = np.where(splits, 0, nodes["value"] * share)
    fields = (
        *per_tree,
        *routing,
        values if share == 1 else shortened(values),  # an average has many trees, and none need be exact
        np.maximum(nodes["rows"], NO_COVER),
    )
    trees = Trees(*(np.ascontiguousarray(*pair) for pair in zip(fields, TYPES, strict=True)))
    by_feature = np.bincount(feature[splits], nodes["gain"][splits] * share / 2, features.width)
    gains = np.bincount(features.owners(problem.layout).ravel(), by_feature.repeat(2), problem.layout.inputs)
    return Grove(features, trees, gains)


def join(layout: Layout, groves: Sequence[Grove], baseline: np.ndarray) -> Forest:
    """Add up groves. Features that no tree uses go, and equal ones merge."""
    plain = Features.plain(layout)
    tables: dict[tuple[int, bytes], int] = {}
    crosses: dict[tuple, int] = {}
    renumbered = []
    for features, trees, _ in groves:
        numbers = np.arange(max(features.width, 1))
        for used in np.flatnonzero(np.bincount(trees.feature[trees.left > 0])).tolist():
            if used >= features.first_cross:  # counted from the end, until the tables are known
                cross = features.crosses[used - features.first_cross].item()
                numbers[used] = -1 - crosses.setdefault(cross, len(crosses))
            elif used >= plain.width:
                category, start, size, _ = features.lookups[used - plain.width].item()
                table = category, features.tables[start : start + size].tobytes()
                numbers[used] = plain.width + tables.setdefault(table, len(tables))
        renumbered.append(trees._replace(feature=numbers[trees.feature] * (trees.left > 0)))
    features = plain.with_tables([(category, np.frombuffer(table)[None]) for category, table in tables])
    features = features._replace(crosses=np.array(list(crosses)[::-1], CROSS))
    trees = Trees(*map(np.concatenate, zip(*renumbered, strict=True)))
    trees.feature[trees.feature < 0] += features.width
    gains = sum((grove.gains for grove in groves), np.zeros(layout.inputs))
    return Forest(layout, features, _by_round(trees), baseline, gains)


def _by_round(trees: Trees) -> Trees:
    if (np.diff(trees.rounds) >= 0).all():
        return trees
    order = np.argsort(trees.rounds, kind="stable")
    sizes, ends = trees.sizes[order], np.cumsum(trees.sizes)[order]
    nodes = np.repeat(ends - np.cumsum(sizes), sizes) + np.arange(len(trees.left))
    return Trees(*(field[order if k < PER_TREE else nodes] for k, field in enumerate(trees)))


def for_unseen_levels(grove: Grove, unseen: Unseen, outputs: int) -> list[Grove]:
    """Stumps that move an unseen level to the average of all levels.

    Such a level takes the path of the median one, but that may be far off: of groups at 0, 2 and 40,
    none is near 14. The stumps add the mean score less the mean score along that path.
    """
    features, trees, gains = grove
    if not unseen:
        return []
    lookups, run = features.lookups, slice(features.first_lookup, features.first_cross)
    flags = {category: place for place, category in enumerate(unseen)}
    flag_of, passes_for = np.full(features.width, -1), np.zeros(features.width)
    flag_of[run] = [flags.get(category, -1) for category in lookups["category"].tolist()]
    for feature, (category, start, _, _) in enumerate(lookups.tolist(), features.first_lookup):
        if category in unseen:
            passes_for[feature] = features.tables[start + np.argmax(unseen[category])]
    shifts = np.zeros((len(flags), outputs))
    _add_shifts(trees, flag_of, passes_for, shifts)
    shifts = shortened(shifts)
    stumps = [
        _stump(features.first_lookup + flag, output, trees.rounds[-1], shifts[flag, output])
        for flag, output in np.argwhere(shifts)
    ]
    if not stumps:
        return []
    fields = (np.concatenate(field).astype(dtype) for *field, dtype in zip(*stumps, TYPES, strict=True))
    tables = [(category, codes[None].astype(np.float64)) for category, codes in unseen.items()]
    return [Grove(features.with_tables(tables), Trees(*fields), np.zeros_like(gains))]


def _stump(feature: int, output: int, round_: int, value: float) -> tuple[list, ...]:
    """The fields of `Trees` for a tree that adds `value` where the feature is 1."""
    routing = [1, 0, 0], [feature, 0, 0], [0.5, 0, 0], [False] * 3
    return [3], [output], [round_], *routing, [0, 0, value], [1, 1, NO_COVER]


@kernel
def _add_shifts(trees: Trees, categories: np.ndarray, passes_for: np.ndarray, shifts: np.ndarray) -> None:
    """`means[node]` is the mean over training rows, and the same with one category's splits forced."""
    means, done, root = np.empty((len(trees.left), 2)), np.empty(len(shifts), np.int64), 0
    for category in range(len(shifts)):
        done[category] = -1
    for tree in range(len(trees.sizes)):
        stop = root + trees.sizes[tree]
        for user in range(root, stop):
            category = categories[trees.feature[user]]
            if not trees.left[user] or category < 0 or done[category] == tree:
                continue
            done[category] = tree
            for node in range(stop - 1, root - 1, -1):
                left, feature = root + trees.left[node], trees.feature[node]
                if left == root:
                    means[node, 0] = means[node, 1] = trees.value[node]
                    continue
                share = trees.cover[left + 1] / (np.float64(trees.cover[left]) + trees.cover[left + 1])
                means[node, 0] = means[left, 0] + share * (means[left + 1, 0] - means[left, 0])
                if categories[feature] == category:
                    share = 1.0 * (passes_for[feature] > trees.threshold[node])
                means[node, 1] = means[left, 1] + share * (means[left + 1, 1] - means[left, 1])
            shifts[category, trees.outputs[tree]] += means[root, 0] - means[root, 1]
        root = stop
