import itertools
import math
import pickle

import numpy as np
import pytest

from downslope.parts.rows import Rows
from downslope.runtime.errors import DownslopeError
from downslope.trees.forest import Forest


@pytest.fixture(scope="module")
def data(table):
    return table(2500, classes=3)


@pytest.fixture(scope="module")
def forest(data):
    fitted = data.fit().predictor
    assert len(fitted.features.crosses)
    return fitted


def expected_scores(forest, row, known):
    """A slow walk. At a split on a feature that is not known, it averages over the training rows."""
    trees, scores, roots = (
        forest.trees,
        forest.baseline.copy(),
        np.cumsum(forest.trees.sizes) - forest.trees.sizes,
    )

    def mean(root, node):
        if not trees.left[node]:
            return trees.value[node]
        left, value = root + trees.left[node], row[trees.feature[node]]
        if known[trees.feature[node]]:
            right = trees.missing_right[node] if np.isnan(value) else value > trees.threshold[node]
            return mean(root, left + right)
        return np.average([mean(root, left), mean(root, left + 1)], weights=trees.cover[left : left + 2])

    for root, output in zip(roots, trees.outputs, strict=True):
        scores[output] += mean(root, root)
    return scores


def feature_rows(forest, rows):
    return np.column_stack(list(forest.features.columns(rows, np.zeros(rows.size), 0)))


def with_unseen_levels(rows):
    return Rows.of(rows.numbers, rows.codes * (np.arange(rows.size) % 3 > 0)[:, None])


def test_scores_match_a_slow_walk(data, forest):
    rows = with_unseen_levels(data.rows.between(0, 70))
    known = np.ones(forest.features.width, bool)
    expected = [expected_scores(forest, row, known) for row in feature_rows(forest, rows)]
    np.testing.assert_allclose(forest.scores(rows), expected, atol=1e-12)
    for k in range(20):
        np.testing.assert_array_equal(forest.scores(rows.between(k, k + 1))[0], forest.scores(rows)[k])


def test_contributions_are_the_shapley_values(data):
    forest = data.fit(n_estimators=2, max_depth=7, min_samples_leaf=60).predictor
    rows, owners, inputs = (
        with_unseen_levels(data.rows.between(0, 4)),
        forest.features.owners(data.layout)[:, 0],
        6,
    )
    for row, found in zip(feature_rows(forest, rows), forest.contributions(rows), strict=True):
        teams = list(itertools.product([False, True], repeat=inputs))
        worth = {team: expected_scores(forest, row, np.array(team)[owners]) for team in teams}
        expected = np.zeros((inputs + 1, 3))
        expected[-1] = worth[teams[0]]
        for team, column in itertools.product(teams, range(inputs)):
            if not team[column]:
                gain = worth[(*team[:column], True, *team[column + 1 :])] - worth[team]
                expected[column] += gain / (inputs * math.comb(inputs - 1, sum(team)))
        np.testing.assert_allclose(found, expected.T, atol=1e-7)


def test_contributions_and_stages_add_up_to_the_scores(data, forest):
    rows = with_unseen_levels(data.rows.between(0, 150))
    np.testing.assert_allclose(forest.contributions(rows).sum(axis=2), forest.scores(rows), atol=1e-9)
    stages = list(forest.staged_scores(rows))
    assert len(stages) == forest.rounds
    np.testing.assert_allclose(stages[-1], forest.scores(rows), atol=1e-9)


def test_arrays_and_pickles_restore_the_forest(data, forest):
    for twin in (Forest.from_arrays(forest.arrays(), data.layout, 3), pickle.loads(pickle.dumps(forest))):
        np.testing.assert_array_equal(twin.scores(data.rows), forest.scores(data.rows))
        np.testing.assert_array_equal(twin.importances(), forest.importances())


def test_every_damaged_array_is_refused(data, forest):
    sound = forest.arrays()
    for name, array in sound.items():
        damages = [array[:-1], array.astype(np.float16), array[None], None]
        for wrong in {"i": [-5, 2**31 - 1], "f": [np.nan]}.get(array.dtype.kind, []):
            damages.append(np.concatenate([[wrong], array[1:]]).astype(array.dtype))
        for damaged in damages:
            arrays = {key: own for key, own in (sound | {name: damaged}).items() if own is not None}
            with pytest.raises(DownslopeError, match="damaged"):
                Forest.from_arrays(arrays, data.layout, 3)


@pytest.mark.parametrize("name", ["left", "test", "cover"])
def test_a_position_out_of_range_is_refused(data, forest, name):
    wrong = forest.arrays()[name].astype(np.uint32)
    wrong[0] = 2**32 - 1
    with pytest.raises(DownslopeError, match=name):
        Forest.from_arrays(forest.arrays() | {name: wrong}, data.layout, 3)


def test_the_file_keeps_every_node_in_a_few_bytes(data, forest):
    arrays = forest.arrays()
    np.testing.assert_equal(Forest.from_arrays(arrays, data.layout, 3).trees, forest.trees)
    assert sum(array.nbytes for array in arrays.values()) < 8 * len(forest.trees.left)


def test_a_node_with_two_parents_is_refused(data, forest):
    left, first, second = forest.arrays()["left"], 1, 2
    left[first] = left[second]
    with pytest.raises(DownslopeError, match="left"):
        Forest.from_arrays(forest.arrays() | {"left": left}, data.layout, 3)
