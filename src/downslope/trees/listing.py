"""Columns whose rows are nearly all in one bin, as lists of the exceptions.

Word counts and one-hot columns are like that. A histogram then costs what the exceptions cost: the usual
bin gets all that they leave. Sums are exact, so whether a shard lists a column changes no bit.
"""

from typing import NamedTuple

import numpy as np

from downslope.trees.vectors import WORD

GROUP = 2 * WORD  # columns that are summed together, and so are listed together
RARE = 0.15  # of a group's cells; with more exceptions, a list is no faster
FEWEST_GROUPS = 3  # to repay a mispredicted branch for each row
PROBES = 256
MOST_CELLS = 1 << 22  # that are compared at a time


class Listing(NamedTuple):
    unlisted: np.ndarray  # the first column of each group that is summed cell by cell
    columns: np.ndarray  # the listed ones,
    sizes: np.ndarray  # their bins,
    usual: np.ndarray  # and the usual one
    starts: np.ndarray  # of each row's exceptions
    cells: np.ndarray  # their places in a histogram

    @classmethod
    def of(cls, by_row: np.ndarray, sizes: np.ndarray, stride: int) -> "Listing":
        """`stride` is the bins that a histogram has room for in each column."""
        width, groups = by_row.shape[1], np.arange(0, by_row.shape[1], GROUP)
        listed, usual = np.zeros(len(groups), bool), np.zeros(width, np.uint8)
        if len(groups) >= FEWEST_GROUPS and len(by_row):
            probes = np.sort(by_row[:: len(by_row) // PROBES + 1], axis=0)
            usual = probes[len(probes) // 2]
            listed = np.add.reduceat((probes != usual).mean(axis=0), groups) < RARE * GROUP
            listed &= np.count_nonzero(listed) >= FEWEST_GROUPS
        wanted = listed.repeat(GROUP)[:width] & (np.arange(width) < len(sizes))
        counts, cells, run = [np.zeros(1, np.int64)], [np.empty(0, np.uint32)], MOST_CELLS // width + 1
        for start in range(0, len(by_row) if listed.any() else 0, run):
            bins = by_row[start : start + run]
            rows, columns = np.divmod(np.flatnonzero((bins != usual) & wanted), width)
            counts.append(np.bincount(rows, minlength=len(bins)))
            cells.append((columns * stride + bins[rows, columns]).astype(np.uint32))
        starts = np.cumsum(np.concatenate(counts))
        columns = np.flatnonzero(wanted)
        return cls(groups[~listed], columns, sizes[columns], usual[columns], starts, np.concatenate(cells))
