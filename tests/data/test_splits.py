from itertools import pairwise

import numpy as np

from downslope.data import splits
from downslope.data.blocks import Block
from downslope.data.sources import MemorySource
from downslope.parts.rows import Rows


def numbered(edges):
    whole = Block.of(Rows.of(np.zeros((1000, 1))), np.arange(1000.0))
    return MemorySource([whole.between(start, stop) for start, stop in pairwise(edges)], 2)


def test_folds_are_even_and_ignore_where_blocks_are_cut():
    whole, cut = (
        np.concatenate(numbered(edges).collect(lambda block: splits.fold_of(block, 5, 3)))
        for edges in ([0, 1000], [0, 7, 333, 1000])
    )
    np.testing.assert_array_equal(whole, cut)
    np.testing.assert_array_equal(np.sort(whole.reshape(-1, 5)), np.tile(np.arange(5), (200, 1)))
    assert len(set(whole[::5])) == 5


def test_a_sample_takes_one_row_per_run_wherever_blocks_are_cut():
    whole, cut = (splits.sample(numbered(edges), 10)[0].targets for edges in ([0, 1000], [0, 7, 333, 1000]))
    np.testing.assert_array_equal(whole, cut)
    np.testing.assert_array_equal(whole // 10, np.arange(100))
