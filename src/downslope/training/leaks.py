"""Looking for the few columns that give the target away."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.layout import Layout

MOST_TERMS = 4
EXACT_SUM = 0.999  # of the target's variance
EXACT_LOOKUP = 0.98
BINS = 128
ROWS_PER_BIN = 8
MOST_COLUMNS = 2000
MOST_ROWS = 2500
FEWEST_EVENTS = 20


class Leak(NamedTuple):
    owners: list[int]  # input columns
    factors: list[float]  # if the target is their weighted sum, plus a constant
    share: float  # of the target's variation that they explain
    only_zeros: bool = False  # they tell only whether the target is zero


def find_leak(block: Block, layout: Layout, classes: int) -> Leak | None:
    block = block.take(np.arange(0, block.size, block.size // MOST_ROWS + 1))
    if classes <= 2 and (leak := _as_sum(block, layout)):
        return leak
    codings = list(_codings(block, layout))
    leak, nonzero = _as_lookup(codings, block.targets, classes), block.targets != 0
    if leak or classes or not FEWEST_EVENTS <= nonzero.sum() < block.size / 2:
        return leak
    # A count that is mostly zero is given away by whatever is filled in only after an event.
    leak = _as_lookup(codings, nonzero, 2)
    return leak._replace(only_zeros=True) if leak else None


def _as_sum(block: Block, layout: Layout) -> Leak | None:
    """Forward selection: each step takes the number that explains most of what is left."""
    numbers = block.rows.numbers[:, :MOST_COLUMNS].astype(np.float64)
    numbers -= np.nansum(numbers, axis=0) / np.maximum((numbers == numbers).sum(axis=0), 1)
    numbers, target = np.nan_to_num(numbers), block.targets - block.targets.mean()
    reach, size = np.abs(numbers).max(axis=0), np.abs(target).max()
    if not (reach.any() and size):
        return None
    numbers, target = numbers / np.where(reach > 0, reach, 1), target / size
    others, left, chosen = numbers.copy(), target.copy(), []
    for _ in range(MOST_TERMS):
        squares = np.einsum("ij,ij->j", others, others)
        chosen.append(int(((left @ others) ** 2 / np.where(squares > 1e-12, squares, np.inf)).argmax()))
        axis = others[:, chosen[-1]] / max(np.sqrt(squares[chosen[-1]]), 1e-6)
        left -= axis * (axis @ left)
        others -= np.outer(axis, axis @ others)
        if (share := 1 - (left @ left) / (target @ target)) >= EXACT_SUM:
            factors = np.linalg.lstsq(numbers[:, chosen], target)[0]
            needed = np.abs(factors) * numbers[:, chosen].std(axis=0) > 0.01 * target.std()
            terms = sorted(zip(np.compress(needed, chosen), factors[needed], strict=True))
            owners = [layout.numbers[j].owner for j, _ in terms]
            return Leak(owners, [float(factor * size / reach[j]) for j, factor in terms], float(share))
    return None


def _as_lookup(codings: list[tuple[int, np.ndarray]], targets: np.ndarray, classes: int) -> Leak | None:
    """The columns whose level, or narrow range, predicts a row from the other rows that share it."""
    shares = [(owner, _explained(codes, targets, classes)) for owner, codes in codings]
    telling = {owner: share for owner, share in shares if share >= EXACT_LOOKUP}
    return Leak(sorted(telling)[:MOST_TERMS], [], min(telling.values())) if telling else None


def _codings(block: Block, layout: Layout) -> Iterator[tuple[int, np.ndarray]]:
    for feature, codes in zip(layout.categories[:MOST_COLUMNS], block.rows.codes.T, strict=False):
        yield feature.owner, codes
    for feature, values in zip(layout.numbers[:MOST_COLUMNS], block.rows.numbers.T, strict=False):
        edges = np.sort(values)[:: max(block.size // BINS, ROWS_PER_BIN)]
        common = edges[1:][edges[1:] == edges[:-1]]  # such a value, often 0, gets a bin to itself
        yield feature.owner, np.searchsorted(edges, values, "right") + np.searchsorted(common, values)


def _explained(codes: np.ndarray, targets: np.ndarray, classes: int) -> float:
    """Leave-one-out R² of the level means. For classes, it is that of their indicators."""
    levels = np.unique(codes, return_inverse=True)[1]
    peers = np.bincount(levels)[levels] - 1
    if classes:
        labels = targets.astype(np.intp)
        pairs = np.unique(levels * classes + labels, return_inverse=True)[1]
        misses = 1 - (np.bincount(pairs)[pairs] - 1) / np.maximum(peers, 1)
        usual = 1 - np.bincount(labels)[labels] / len(labels)
    else:
        centred = targets - targets.mean()
        misses = (centred - (np.bincount(levels, centred)[levels] - centred) / np.maximum(peers, 1)) ** 2
        usual = centred**2
    return float(1 - np.where(peers > 0, misses, usual).sum() / usual.sum()) if usual.any() else 0.0
