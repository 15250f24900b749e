"""The three ways through a forest give the same bits: a sweep, rows in step, and trees in step."""

import numpy as np
import pytest

from downslope.data.layout import Layout
from downslope.parts.rows import Rows
from downslope.trees.features import Features
from downslope.trees.forest import SWEEP_AFTER, Forest, Trees
from downslope.trees.sweeping import Sweep, swept_scores

COLUMNS = 6
CHOICES = np.array([1, 12, 13, 65, 255, 900])  # thresholds for each column, on both sides of each limit


def random_forest(rng, leaf_counts):
    lefts = []
    for leaves in leaf_counts:
        left = [0]
        for _ in range(leaves - 1):
            left[rng.choice(np.flatnonzero(np.equal(left, 0)))] = len(left)
            left += [0, 0]
        lefts.append(left)
    left, order = np.concatenate(lefts), np.arange(len(lefts))
    feature = rng.integers(COLUMNS, size=len(left)) * (left > 0)
    threshold = np.where(
        rng.random(len(left)) < 0.02 * (feature == 5), np.inf, rng.integers(CHOICES[feature])
    )
    nodes = left, feature, threshold, rng.random(len(left)) < 0.5, rng.normal(size=len(left)), 1 + 0 * left
    layout, trees = Layout.of_numbers(COLUMNS), Trees(list(map(len, lefts)), order % 3, order // 3, *nodes)
    return Forest(layout, Features.plain(layout), trees, rng.normal(size=3), np.zeros(COLUMNS))


def random_rows(rng, size):
    numbers = rng.integers(-1, 2 * CHOICES, (size, COLUMNS)) / 2  # half of them lie on a threshold
    return Rows.of(np.where(rng.random(numbers.shape) < 0.1, np.nan, numbers))


def slow_scores(forest, row):
    trees, scores = forest.trees, forest.baseline.copy()
    for root, output in zip(np.cumsum(trees.sizes) - trees.sizes, trees.outputs, strict=True):
        node = root
        while trees.left[node]:
            value = row[trees.feature[node]]
            right = trees.missing_right[node] if np.isnan(value) else value > trees.threshold[node]
            node = root + trees.left[node] + right
        scores[output] += trees.value[node]
    return scores


@pytest.mark.parametrize("leaf_counts", [[2], [1, 2, 3, 256, 1, 129], [*range(1, 100)], [2, 257, 3, 900]])
def test_each_way_is_a_slow_walk(rng, leaf_counts):
    forest, rows = random_forest(rng, leaf_counts), random_rows(rng, 259)
    expected = np.array([slow_scores(forest, row) for row in rows.numbers])
    swept = swept_scores(forest.features, rows, Sweep.of(forest.trees), forest.baseline)
    np.testing.assert_array_equal(swept, expected)
    np.testing.assert_array_equal(forest.scores(rows), expected)
    np.testing.assert_array_equal([forest.scores(rows.between(i, i + 1))[0] for i in range(259)], expected)


@pytest.mark.parametrize("leaf_counts", [[1], [500], [5, 256]])
def test_a_forest_that_no_sweep_suits_still_walks(rng, leaf_counts):
    forest, rows = random_forest(rng, leaf_counts), random_rows(rng, SWEEP_AFTER)
    assert (Sweep.of(forest.trees) is None) == (leaf_counts != [5, 256])
    np.testing.assert_array_equal(
        forest.scores(rows)[:99], [slow_scores(forest, r) for r in rows.numbers[:99]]
    )
