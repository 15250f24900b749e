import numpy as np
import pytest

from downslope.trees.binning import find_edges


def test_few_values_get_an_edge_between_each_pair():
    assert find_edges(np.array([3.0, 1, np.nan, 1, 7]), None, 255).tolist() == [2, 5]


def test_only_gaps_make_a_constant_column_useful():
    assert find_edges(np.array([2.0, 2]), None, 255) is None
    assert find_edges(np.array([np.nan, np.nan]), None, 255) is None
    assert find_edges(np.array([2.0, np.nan]), None, 255).size == 0


@pytest.mark.parametrize("low", [1.0, -1.7e308, 5e-324, 1.7e18])
def test_neighbouring_floats_are_told_apart(low):
    high = np.nextafter(low, np.inf)
    (edge,) = find_edges(np.array([low, high]), None, 255)
    assert low <= edge < high


def test_a_common_value_or_an_outlier_wastes_no_bins(rng):
    column = np.concatenate([np.zeros(9000), rng.uniform(1, 2, 1000), [1e300]])
    edges = find_edges(column, None, 100)
    assert 90 <= len(edges) <= 99
    assert np.bincount(np.searchsorted(edges, column[9000:])).max() <= 25


def test_weights_equal_repeats(rng):
    column, weights = rng.normal(size=500), rng.integers(1, 5, 500)
    np.testing.assert_array_equal(
        find_edges(column, weights * 1.0, 32), find_edges(column.repeat(weights), None, 32)
    )
