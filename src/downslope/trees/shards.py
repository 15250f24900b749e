"""A shard: neighbouring blocks as bins, with their scores. A job says what a booster wants of it.

A source may lose a shard and derive it afresh, or run a job twice. So a shard notes how far it has
come, and catches up from the trees in the job. If those do not reach back far enough it says so, and
the booster sends the job again with every tree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from downslope.data.blocks import Block
from downslope.parts.losses import Loss
from downslope.parts.rows import frozen
from downslope.trees.binning import BATCH, Bins, fill_bins
from downslope.trees.features import Features
from downslope.trees.gradients import SUMS, Answers, Scale, measure
from downslope.trees.histograms import AHEAD, RUN, Binned, add_tree, sum_nodes
from downslope.trees.listing import Listing
from downslope.trees.nodes import NODE
from downslope.trees.problem import Problem, Roles
from downslope.trees.quantiles import count_misses
from downslope.trees.vectors import SWEEP

ADDED, MEASURED, PLANTED, DIVIDED = range(4)
NO_LISTING = Listing.of(np.empty((0, 1), np.uint8), np.empty(0, np.int64), 0)
NO_NODES, NO_PARENTS = np.empty(0, NODE), np.empty(0, np.int64)


class Shard(NamedTuple):
    rows: Binned
    answers: Answers
    clock: np.ndarray  # trees ADDED, the round MEASURED, the tree PLANTED, and its nodes DIVIDED


class Recipe(NamedTuple):
    """All that it takes to make a shard from blocks."""

    problem: Problem
    roles: Roles
    features: Features
    bins: Bins
    most_nodes: int
    borrows: bool = False  # whether the blocks stay in memory, so that a shard may point into them

    def shard(self, blocks: Sequence[Block]) -> Shard:
        sizes = np.array([[len(side) for side in self.roles.picks(block)] for block in blocks], np.int64)
        stops = np.cumsum(sizes.T).reshape(2, -1).T
        runs = np.ascontiguousarray(np.stack([stops - sizes, stops], axis=2))
        training, total = stops[-1].tolist()
        rows, values = self._empty(training, total), np.empty((self.features.width, BATCH))
        whole = training == sum(block.size for block in blocks)
        lent = self._lent(blocks) if whole and self.borrows else None
        targets, weights = lent or np.empty((2, total))
        keys = np.empty(0 if lent else training, np.uint32)
        for block, spans in zip(blocks, runs.tolist(), strict=True):
            scores = self.problem.first_scores(block)
            for held, (chosen, (start, stop)) in enumerate(zip(self.roles.picks(block), spans, strict=True)):
                run, index = slice(start, stop), slice(None) if len(chosen) == block.size else chosen
                copies = np.zeros(len(chosen), np.uint8)
                if not held and (self.features.lookups["copies"] > 1).any():
                    copies = self.roles.copies(block)[index]
                arrays = block.rows, chosen, copies, rows.by_row, rows.by_column
                fill_bins(self.features, self.bins, *arrays, start, values)
                rows.scores[:, run] = scores[:, index]
                if not lent:
                    targets[run], weights[run] = (
                        block.targets[index],
                        self.problem.scaled(block.weights[index]),
                    )
                    if not held:
                        keys[run] = chosen + block.first_row
        listing = Listing.of(rows.by_row[:training], self.bins.sizes, self.bins.stride)
        answers = Answers(frozen(targets), frozen(weights), keys, blocks[0].first_row, runs)
        return Shard(rows._replace(listing=listing), answers, np.array([0, -1, -1, 0]))

    def _lent(self, blocks: Sequence[Block]) -> tuple[np.ndarray, np.ndarray] | None:
        """The targets and weights with no copy, if the blocks are consecutive slices of one."""
        first, size = blocks[0], 0
        for block in blocks:
            for own, start in ((block.targets, first.targets), (block.weights, first.weights)):
                shared = block is first or (own.base is start.base and own.base is not None)
                if not (shared and own.ctypes.data == start.ctypes.data + size * own.itemsize):
                    return None
            if block.first_row != first.first_row + size or (block.weights != 1).any():
                return None
            size += block.size
        if self.problem.unit != 1:
            return None
        return as_strided(first.targets, (size,), (8,)), as_strided(first.weights, (size,), (8,))

    def _empty(self, training: int, total: int) -> Binned:
        outputs, width = self.problem.goal.outputs, self.bins.padded_width
        return Binned(
            np.zeros((total, width), np.uint8),
            np.zeros((max(len(self.bins.sizes), 1), -(-total // SWEEP) * SWEEP), np.uint8),
            np.empty((outputs, total)),
            np.empty((outputs, 2 * training), np.int64),
            np.zeros(training + AHEAD, np.uint32),
            np.empty(max(training, RUN), np.uint32),
            np.zeros((self.most_nodes, 2), np.int64),
            NO_LISTING,
        )


class Report(NamedTuple):
    """A shard's answer to a job. Reports add up."""

    behind: int
    sums: list[np.ndarray]  # those of `gradients.measure`, if the job asked for them
    histograms: np.ndarray | int


class Job(NamedTuple):
    loss: Loss
    scale: Scale
    finished: int  # trees so far; tree t serves output t % outputs
    trees: Sequence[np.ndarray]  # the last few of them
    remeasure: bool
    histograms: tuple[int, ...]  # the shape of those that are wanted
    nodes: np.ndarray = NO_NODES  # the growing tree
    parents: np.ndarray = NO_PARENTS  # its divided nodes in order; histograms are for the last of them
    spread: float = 0.0  # if set, the histograms wanted are those of each leaf's misses

    def run(self, shard: Shard) -> Report:
        rows, clock = shard.rows, shard.clock
        if clock[ADDED] < self.finished - len(self.trees):
            return Report(1, [], 0)
        round_, output = divmod(self.finished, len(rows.scores))
        sums = []
        if self.remeasure or clock[MEASURED] != round_:
            self._add_trees(shard, self.finished - output)
            sums = [np.zeros((len(shard.answers.runs), SUMS))]
            measure(self.loss, shard.answers, rows.scores, rows.pairs, self.scale, sums[0])
            clock[MEASURED], clock[PLANTED] = round_, -1
        self._add_trees(shard, self.finished)
        if self.spread:
            counts = count_misses(rows, shard.answers.targets, self.nodes, self.spread, self.scale.count_bits)
            return Report(0, sums, counts)
        if not self.histograms[0]:
            return Report(0, sums, 0)
        restart = bool(clock[PLANTED] != self.finished) or not len(self.parents)
        done = 0 if restart else min(clock[DIVIDED], len(self.parents) - self.histograms[0])
        histograms = np.empty(self.histograms, np.int64)
        sum_nodes(rows, output, self.nodes, self.parents[done:], restart, histograms)
        clock[PLANTED], clock[DIVIDED] = self.finished, len(self.parents)
        return Report(0, sums, histograms)

    def _add_trees(self, shard: Shard, stop: int) -> None:
        clock = shard.clock
        for number in range(clock[ADDED], stop):
            add_tree(shard.rows, self.trees[number - self.finished], number % len(shard.rows.scores))
            clock[ADDED] = number + 1
