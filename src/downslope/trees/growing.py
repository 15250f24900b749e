"""A booster adds one round of trees at a time. Both kinds here grow the same trees, by the same kernels."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.sources import Source
from downslope.runtime.compiling import lean_kernel
from downslope.runtime.errors import DownslopeError
from downslope.runtime.threads import run_all
from downslope.trees.binning import Bins
from downslope.trees.branching import (
    WAITING,
    Growth,
    branch,
    examine,
    examine_all,
    next_level,
    plant,
    take_waiting,
)
from downslope.trees.categories import Unseen
from downslope.trees.features import Features
from downslope.trees.gradients import (
    FLAT,
    HELD_LOSS,
    HELD_WEIGHT,
    OWN,
    STAND_INS,
    SUM_BITS,
    SUMS,
    Scale,
    curvature_bits_beside,
    fits,
    measure,
    units,
)
from downslope.trees.histograms import Binned, add_tree, divide, fill_histogram, gather_root
from downslope.trees.nodes import NODE, signed
from downslope.trees.opening import fit_opening
from downslope.trees.problem import Problem, Roles, quantile_of
from downslope.trees.quantiles import count_misses, set_quantiles
from downslope.trees.shards import NO_PARENTS, Job, Recipe, Report, Shard
from downslope.trees.splitting import Rules, Terms

MOST_NODES = 1 << 17
LEVEL_BYTES = 1 << 24  # a level whose histograms take more is divided in parts
SHARED_CELLS = 1 << 17  # from here on, threads share the search of a level
LARGEST_STEP = {"log": 1.0, "logit": 4.0, "softmax": 4.0}  # where Newton's parabola stops being a guide


class Style(NamedTuple):
    """How a booster's trees are grown."""

    rate: float
    max_depth: int
    min_rows: int
    subsample: float
    colsample: float
    l2: float
    random_cuts: bool = False
    guided: bool = False  # sample rows by their gradients
    least_gain: float = 0.0  # of a split, in twice the loss
    largest_step: float = math.inf  # before the rate
    opening: bool = False  # start from a smooth additive model; for squared error on one block


class Booster(ABC):
    """`losses[r]` and `held_losses[r]` are weighted sums after r rounds."""

    def __init__(
        self, problem: Problem, roles: Roles, features: Features, bins: Bins, style: Style, unseen: Unseen
    ) -> None:
        self.unseen = unseen
        self.problem, self.style, self.loss = problem, style, problem.goal.loss
        self.outputs, self.link = problem.goal.outputs, problem.goal.link
        most_nodes = min(2 << style.max_depth, 2 * problem.rows + 1, MOST_NODES)
        self.recipe = Recipe(problem, roles, features, bins, most_nodes)
        self.count_bits = problem.counted.bit_length() + style.guided  # a guided count is an estimate
        directions = problem.directions(features)[bins.features]
        limits = style.max_depth, style.min_rows, self.count_bits, style.colsample
        # Empty bins cost less than the loose ends of a vector loop.
        sizes = np.where(bins.sizes > 4, -(-bins.sizes // 8) * 8, bins.sizes)
        self.rules = Rules.of(sizes, directions, *limits, style.random_cuts)
        self.histogram = bins.padded_width, 2 * bins.stride
        self.trees: list[np.ndarray] = []
        self.opening: list[np.ndarray] = []  # trees that come before the first round's
        self.losses: list[float] = []
        self.held_losses: list[float] = []
        self.moments: list[float] = []
        self.weights = 1.0, 0.0  # of the training rows and the held ones
        self.watched: Source[Shard] | None = None
        self._units, self._means = (1.0, 1.0), (0.0, 0.0)
        self.stand_in = STAND_INS.get(problem.goal.name, OWN)

    @abstractmethod
    def _measure(self, plant_next: bool) -> list[float]:
        """Bring the gradients up to date under `self.scale`, and return the sums of `gradients.measure`."""

    @abstractmethod
    def _grow(self, output: int, key: np.uint64) -> np.ndarray: ...

    @property
    def rounds(self) -> int:
        return max(len(self.losses) - 1, 0)

    def first_trees(self, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Their nodes in one array, and their sizes. Joining bytes is faster than joining records."""
        trees = self.opening + self.trees[: rounds * self.outputs]
        nodes = np.frombuffer(b"".join([tree.tobytes() for tree in trees]), NODE)
        return nodes, np.array([len(tree) for tree in trees])

    def watch(self, validation: Source[Block]) -> None:
        """Take held losses from these rows. Call it before the first round."""
        self.watched = validation.pack(self.recipe._replace(roles=Roles(0, folds=1), most_nodes=1).shard)

    def advance(self, last: bool = False) -> None:
        if not self.losses:
            self._refresh(True)
        for output in range(self.outputs):
            self.trees.append(self._grow(output, np.uint64(self.scale.key + output) << np.uint64(1)))
        self._refresh(not last)

    def _refresh(self, plant_next: bool) -> None:
        """Last round's units nearly always suit this round's gradients, which saves a pass over them."""
        style, problem, curvature_bits = self.style, self.problem, curvature_bits_beside(self.count_bits)
        key = (self.recipe.roles.seed % 2**30 << 32) + problem.first_round * self.outputs + len(self.trees)
        guessing, cells = not self.losses, problem.rows * self.outputs
        means = self._means
        while True:
            scale = Scale(*self._units, self.stand_in, self.count_bits, problem.repeats, key)
            sampled = style.subsample < 1 and not guessing
            self.scale = scale.sampling(style.subsample, style.guided, *means) if sampled else scale
            sums = self._measure(plant_next and not guessing)
            loss, _, weight, _, slopes, curvatures = sums
            if not math.isfinite(loss + slopes + curvatures):
                raise DownslopeError("The loss is too large for floating point. Scale the target down.")
            self._units = units(slopes, SUM_BITS), units(curvatures, curvature_bits)
            self._means = slopes / cells, curvatures / cells
            if guessing:
                guessing, means = False, self._means
            elif fits(slopes, scale.per_slope, SUM_BITS) and fits(
                curvatures, scale.per_curvature, curvature_bits
            ):
                break
        if self.watched is not None:
            sums = _summed(self._ask(self.watched, self._job(self.outputs, True, 0)))
        self.terms = self._terms(curvatures / weight / (1 if style.guided else style.subsample))
        self.weights = weight, sums[HELD_WEIGHT]
        self.moments.append(time.perf_counter())
        self.held_losses.append(sums[HELD_LOSS])
        self.losses.append(loss)

    def _terms(self, mean_curvature: float) -> Terms:
        per_slope, per_curvature = self.scale[:2]
        # In regression, curvature has the target's units, so `l2` counts rows of average curvature.
        l2 = self.style.l2 * per_curvature * (1.0 if self.problem.goal.classes else mean_curvature)
        to_value = self.style.rate * per_curvature / per_slope
        limit = min(LARGEST_STEP.get(self.link, math.inf), self.style.rate * self.style.largest_step) / max(
            to_value, 1e-300
        )
        least_gain = self.style.least_gain * per_slope / per_curvature * per_slope
        return Terms(min(max(l2, 1.0), 1e100), limit, to_value, to_value / per_slope, least_gain)

    def _set_quantiles(self, nodes: np.ndarray, counts: np.ndarray) -> None:
        step = self.style.rate * self.problem.spread
        set_quantiles(nodes, counts, quantile_of(self.problem.goal), step, self.rules.directions)

    def _job(self, trees: int, remeasure: bool, histograms: int, *growing: Any) -> Job:
        latest = self.trees[max(len(self.trees) - trees, 0) :]
        shape = histograms, *self.histogram
        return Job(self.loss, self.scale, len(self.trees), latest, remeasure, shape, *growing)

    def _ask(self, shards: Source[Shard], job: Job) -> Report:
        report = shards.total(job.run, _merged)
        return shards.total(job._replace(trees=self.trees).run, _merged) if report.behind else report


class LocalBooster(Booster):
    """For rows that fit one block: a kernel grows a whole tree, depth first, on one thread."""

    def load(self, blocks: Sequence[Block]) -> "LocalBooster":
        self.shard = self.recipe._replace(borrows=True).shard(blocks)
        self.growth = Growth.of(self.recipe.most_nodes, self.style.max_depth + 1, self.histogram)
        self.sums = np.zeros(self.histogram, np.int64)
        if self.style.opening:
            (rows, answers, _), training = self.shard, slice(self.shard.rows.training)
            misses, free = answers.targets[training] - rows.scores[0, training], self.rules.directions == 0
            self.opening = fit_opening(
                self.recipe.bins, rows.by_row[training], misses, answers.weights[training], free
            )
            for tree in self.opening:
                rows.scores[0] += tree["value"][len(tree) // 2 :][rows.by_row[:, tree["column"][0]]]
        return self

    @property
    def held_scores(self) -> np.ndarray:
        return self.shard.rows.scores[:, self.shard.rows.training :]

    def _measure(self, plant_next: bool) -> list[float]:
        rows, answers, _ = self.shard
        sums = np.zeros((1, SUMS))
        measure(self.loss, answers, rows.scores, rows.pairs, self.scale, sums)
        return sums.tolist()[0]

    def _grow(self, output: int, key: np.uint64) -> np.ndarray:
        rows, answers, _ = self.shard
        _grow_tree(rows, self.growth, self.rules, self.terms, output, key, self.sums)
        nodes = self.growth.grown()
        if self.stand_in == FLAT:
            self._set_quantiles(
                nodes, count_misses(rows, answers.targets, nodes, self.problem.spread, self.count_bits)
            )
        add_tree(rows, nodes, output)
        return nodes


class SpreadBooster(Booster):
    """For any source: each level of a tree is one sum over the shards."""

    def load(self, source: Source[Block]) -> "SpreadBooster":
        self.shards = source.pack(self.recipe._replace(borrows=source.in_memory).shard)
        depth, widest = self.style.max_depth, self.recipe.most_nodes // 2
        self.level = max(1, LEVEL_BYTES // (8 * math.prod(self.histogram)))
        self.growth = Growth.of(self.recipe.most_nodes, min(widest, self.level * depth) + 1, self.histogram)
        return self

    def _measure(self, plant_next: bool) -> list[float]:
        report = self._ask(self.shards, self._job(1, True, int(plant_next)))
        self.root = report.histograms
        return _summed(report)

    def _grow(self, output: int, key: np.uint64) -> np.ndarray:
        growth, parents, divided = self.growth, NO_PARENTS, NO_PARENTS
        sums = self._ask(self.shards, self._job(1, False, 1)).histograms if output else self.root
        while True:
            self._examine(key, parents, np.asarray(sums))
            parents = next_level(growth, self.rules, self.terms, parents, self.level)
            nodes = growth.grown()
            if not len(parents):
                break
            divided = np.concatenate([divided, parents])
            sums = self._ask(self.shards, self._job(0, False, len(parents), nodes, divided)).histograms
        if self.stand_in == FLAT:
            job = self._job(0, False, 0, nodes)._replace(spread=self.problem.spread)
            self._set_quantiles(nodes, np.asarray(self._ask(self.shards, job).histograms))
        return nodes

    def _examine(self, key: np.uint64, parents: np.ndarray, sums: np.ndarray) -> None:
        parts = max(1, min(self.shards.threads, len(parents), sums.size // SHARED_CELLS))

        def examine_part(part: int) -> None:
            run = slice(len(sums) * part // parts, len(sums) * (part + 1) // parts)
            examine_all(self.growth, self.rules, self.terms, key, parents[run], sums[run])

        run_all(examine_part, range(parts), parts)


@lean_kernel
def _grow_tree(
    rows: Binned,
    growth: Growth,
    rules: Rules,
    terms: Terms,
    output: int,
    key: np.uint64,
    sums: np.ndarray,
) -> None:
    gather_root(rows, output)
    fill_histogram(rows, output, signed(0), sums)
    plant(growth, rules, terms, key, sums)
    while growth.counts[WAITING]:
        parent = take_waiting(growth)
        left = signed(growth.nodes[parent].left)
        divide(rows, growth.nodes, parent)
        fill_histogram(rows, output, left + growth.nodes[parent].smaller, sums)
        examine(growth, rules, terms, parent, sums)
        for child in range(left, left + 2):
            branch(growth, rules, terms, child)


def _merged(total: Report, more: Report) -> Report:
    if total.behind or more.behind:
        return Report(1, [], 0)
    histograms = total.histograms
    histograms += more.histograms
    total.sums.extend(more.sums)
    return Report(0, total.sums, histograms)


def _summed(report: Report) -> list[float]:
    return np.concatenate(report.sums).sum(axis=0).tolist()
