"""Categories become numbers that trees can cut: for each level, how far its targets lie from the mean.

Where levels have few rows, a row's own target would show in its level's number, and the trees would
trust it too much. So training rows read a copy of the table that leaves their fold out.
"""

from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.sources import Source
from downslope.trees.features import Features
from downslope.trees.problem import CORNERED, INNER_FOLDS, Problem, Roles, quantile

FEW_LEVELS = 8
ROWS_PER_LEVEL = 500  # with this many on average, a row's own target counts for too little to matter
MOST_TABLES = 8  # for one category; more classes than this are mixed at random into so many numbers
MOST_CELLS = 1 << 23  # of one category's sums; past it, there are fewer tables
NEIGHBOURHOODS = 50  # a moment's neighbours on each side are one in so many of all moments
ROBUST_REACH = 50  # in typical misses
# With so many training rows whose level other folds lack, the trees learn unseen levels themselves.
OFTEN_UNSEEN, OFTEN_UNSEEN_SHARE = 500, 0.02

Unseen = dict[int, np.ndarray]  # by category: the codes that the trees know nothing about


class Tally(NamedTuple):
    """Sums for one category: for each cell (a fold's level), its weight and its weighted misses."""

    cells: np.ndarray | None  # None if all cells are here, in order
    sums: np.ndarray  # (1 + tables, cells)
    size: int

    @classmethod
    def of(cls, cells: np.ndarray, amounts: np.ndarray, size: int) -> "Tally":
        if size > 2 * len(cells):  # a block must not cost as much as a million levels
            return cls(cells, amounts, size)
        return cls(None, np.stack([np.bincount(cells, amount, size) for amount in amounts]), size)

    def whole(self) -> np.ndarray:
        if self.cells is None:
            return self.sums
        return Tally(None, np.zeros((len(self.sums), self.size)), self.size).plus(self).sums

    def plus(self, more: "Tally") -> "Tally":
        sums = self.whole()
        if more.cells is None:
            sums += more.sums
        else:
            for row, amounts in zip(sums, more.sums, strict=True):
                np.add.at(row, more.cells, amounts)
        return Tally(None, sums, self.size)


def with_categories(source: Source[Block], problem: Problem, roles: Roles) -> tuple[Features, Unseen]:
    """The plain features and each category's lookups, from the rows that `roles` trains on."""
    features, outputs = Features.plain(problem.layout), problem.goal.outputs
    shapes = {
        position: _shape(category.levels, problem.rows, outputs)
        for position, category in enumerate(problem.layout.categories)
        if category.part != "missing" and category.owner not in problem.monotone
    }
    if not shapes:
        return features, {}

    def look(block: Block) -> tuple[np.ndarray, list[Tally]]:
        picks = roles.picks(block)[0]
        weights, misses = problem.scaled(block.weights[picks]), _misses(problem, block.take(picks))
        amounts, folds = (
            np.vstack([weights, weights * misses]),
            roles.copies(block)[picks].astype(np.intp) - 1,
        )
        codes, tallies = block.rows.codes.take(picks, axis=0), []
        for position, (tables, copies, size) in shapes.items():
            cells = codes[:, position] + size * folds if copies > 1 else codes[:, position].astype(np.intp)
            tallies.append(Tally.of(cells, amounts[: 1 + tables], copies * size))
        return (amounts[1:] * misses).sum(axis=1), tallies

    def merge(total: tuple, more: tuple) -> tuple[np.ndarray, list[Tally]]:
        return total[0] + more[0], list(map(Tally.plus, total[1], more[1]))

    squares, tallies = source.total(look, merge)
    tables, unseen = [], {}
    for (position, (count, copies, size)), tally in zip(shapes.items(), tallies, strict=True):
        sums = tally.whole().reshape(1 + count, copies, size)
        own, weights = (
            _tables(sums, squares, problem.layout.categories[position].part == "moment"),
            sums[0].sum(axis=0),
        )
        in_one_fold = weights @ (np.count_nonzero(sums[0], axis=0) == 1) if copies > 1 else 0.0
        if own and in_one_fold < max(OFTEN_UNSEEN, OFTEN_UNSEEN_SHARE * weights.sum()):
            unseen[position] = weights == 0
            for table in own:  # they pass for the median level, whose paths many rows have trodden
                table[0, weights == 0] = quantile(table[0], weights, 0.5)
        tables += [(position, table) for table in own]
    return features.with_tables(tables), unseen


def _shape(levels: int, rows: int, outputs: int) -> tuple[int, int, int]:
    """A category's tables, folds and codes."""
    folds = INNER_FOLDS if levels > max(FEW_LEVELS, rows / ROWS_PER_LEVEL) else 1
    tables = min(outputs, MOST_TABLES, levels - 1, MOST_CELLS // (folds * (levels + 1)))
    return max(tables, 1), folds, levels + 1


def _misses(problem: Problem, block: Block) -> np.ndarray:
    misses = problem.misses(block)
    if problem.goal.name in CORNERED:
        return np.clip(misses, -ROBUST_REACH * problem.spread, ROBUST_REACH * problem.spread)
    if len(misses) > MOST_TABLES:
        mixture = np.random.default_rng(0).standard_normal((MOST_TABLES, len(misses)))
        return np.einsum("tk,ki->ti", mixture, misses)
    return misses


def _tables(sums: np.ndarray, squares: np.ndarray, in_time: bool) -> list[np.ndarray]:
    """From sums of shape (1 + tables, folds, codes), arrays of shape (copies, codes)."""
    weights, folds = sums[0].sum(axis=0), sums.shape[1]
    if np.count_nonzero(weights) < 2:
        return []
    tables = []
    for by_fold, square in zip(sums[1:], squares, strict=False):
        mean = _nearby_means(by_fold.sum(axis=0), weights) if in_time else by_fold.sum() / weights.sum()
        centred = by_fold - mean * sums[0]
        totals = centred.sum(axis=0)
        prior = _prior_weight(weights, totals, square - (mean * (2 * totals + mean * weights)).sum())
        table = totals / (weights + prior)
        if folds == 1:
            tables.append(_ranks(table, weights)[None])
        else:
            others = np.maximum(weights - sums[0], 0)
            tables.append(_snapped(np.vstack([table, (totals - centred) / (others + prior)])))
    if folds > 1:  # how common a level is often says something of its own
        tables.append(_snapped(np.vstack([weights, (weights - sums[0]) * folds / (folds - 1)])))
    return tables


def _nearby_means(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A moment is measured against its neighbours, and the date's number is left to carry the trend.

    So a new date is an ordinary day of its time, and one past the end is like the latest.
    """
    window = np.ones(min(2 * max(len(weights) // NEIGHBOURHOODS, 2) + 1, len(weights)))
    return np.convolve(totals, window, "same") / np.maximum(np.convolve(weights, window, "same"), 1e-300)


def _snapped(table: np.ndarray) -> np.ndarray:
    """On a grid, so that where the blocks are cut neither breaks ties nor moves a bin's edge."""
    grid = np.ldexp(1.0, np.frexp(max(np.abs(table).max(), 1e-290))[1] - 26)
    return np.rint(table / grid) * grid


def _prior_weight(weights: np.ndarray, totals: np.ndarray, squares: float) -> float:
    """The variance within levels over that between them: how many rows the overall mean is worth."""
    seen = weights > 0
    levels, weight = np.count_nonzero(seen), weights.sum()
    explained = (totals[seen] ** 2 / weights[seen]).sum()
    within = max(squares - explained, 0) / max(weight - levels, 1)
    between = (explained - (levels - 1) * within) / max(weight - (weights**2).sum() / weight, 1e-9)
    return float(np.clip(within / between, 1, 50)) if between > 0 else 50.0


def _ranks(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The seen levels in order, each apart from the others even where their means tie."""
    seen, ranks = np.flatnonzero(weights), np.zeros(len(table))
    ranks[seen] = np.argsort(np.argsort(_snapped(table[seen]), kind="stable"))
    return ranks
