"""A shard: neighbouring blocks as bins, with their scores. A job says what a booster wants of it.

A source may lose a shard and derive it afresh, or run a job twice. So a shard notes how far it has
come, and catches up from the trees in the job. If those do not reach back far enough it says so, and
the booster sends the job again with every tree.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.parts.losses import Loss
from downslope.trees.binning import BATCH, Bins, fill_bins
from downslope.trees.features import Features
from downslope.trees.gradients import SUMS, Answers, Scale, measure
from downslope.trees.histograms import AHEAD, RUN, Binned, add_tree, sum_nodes
from downslope.trees.nodes import NODE
from downslope.trees.problem import Problem, Roles
from downslope.trees.quantiles import count_misses
from downslope.trees.vectors import SWEEP

ADDED, MEASURED, PLANTED, DIVIDED = range(4)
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

    def shard(self, blocks: Sequence[Block]) -> Shard:
        picks = [self.roles.picks(block) for block in blocks]
        sizes = np.array([[len(side) for side in pair] for pair in picks], np.int64)
        stops = np.cumsum(sizes.T).reshape(2, -1).T
        runs = np.ascontiguousarray(np.stack([stops - sizes, stops], axis=2))
        shard = self._empty(int(stops[-1, 0]), int(stops[-1, 1]), runs)
        rows, answers, values = shard.rows, shard.answers, np.empty((self.features.width, BATCH))
        for block, pair, spans in zip(blocks, picks, runs.tolist(), strict=True):
            scores = self.problem.first_scores(block)
            for held, (chosen, (start, stop)) in enumerate(zip(pair, spans, strict=True)):
                run, index = slice(start, stop), slice(None) if len(chosen) == block.size else chosen
                copies = np.zeros(len(chosen), np.uint8)
                if not held:
                    answers.keys[run] = chosen + block.first_row
                    if (self.features.lookups["copies"] > 1).any():
                        copies = self.roles.copies(block)[index]
                arrays = block.rows, chosen, copies, rows.by_row, rows.by_column
                fill_bins(self.features, self.bins, *arrays, start, values)
                rows.scores[:, run], answers.targets[run] = scores[:, index], block.targets[index]
                answers.weights[run] = self.problem.scaled(block.weights[index])
        return shard

    def _empty(self, training: int, total: int, runs: np.ndarray) -> Shard:
        outputs, width = self.problem.goal.outputs, self.bins.padded_width
        rows = Binned(
            np.zeros((total, width), np.uint8),
            np.zeros((max(len(self.bins.sizes), 1), -(-total // SWEEP) * SWEEP), np.uint8),
            np.empty((outputs, total)),
            np.empty((outputs, 2 * training), np.int64),
            np.zeros(training + AHEAD, np.uint32),
            np.empty(max(training, RUN), np.uint32),
            np.zeros((self.most_nodes, 2), np.int64),
        )
        answers = Answers(np.empty(total), np.empty(total), np.empty(training, np.uint32), runs)
        return Shard(rows, answers, np.array([0, -1, -1, 0]))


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
