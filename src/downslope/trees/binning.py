"""Each feature as a byte: 0 if missing, else one more than the number of edges below it."""

from typing import NamedTuple

import numpy as np

from downslope.parts.rows import Rows
from downslope.runtime.compiling import kernel, lean
from downslope.trees.features import Features, fill_features
from downslope.trees.vectors import WORD

U = np.uint64
BATCH = 64
EVEN_SHARE = 0.2  # of the edges follow distance rather than rows, so that long tails get some too


class Bins(NamedTuple):
    features: np.ndarray  # the feature in each column of bins; constant ones get none
    edges: np.ndarray  # (columns, 256): bin b ends at edges[b]; from -inf, and padded with inf
    sizes: np.ndarray  # each column's bins, that of missing values included

    @classmethod
    def between(cls, found: list[np.ndarray | None], most: int, phase: float) -> "Bins":
        """Where a feature has more than `most` bins, `phase` (0 to 1) says which edges stay."""
        marks = (np.arange(most - 1) + phase) / (most - 1)
        kept = {
            feature: inner if len(inner) < most else inner[(marks * len(inner)).astype(np.intp)]
            for feature, inner in enumerate(found)
            if inner is not None
        }
        edges = np.full((len(kept), 256), np.inf)
        edges[:, 0] = -np.inf
        for row, inner in zip(edges, kept.values(), strict=True):
            row[1 : len(inner) + 1] = inner
        sizes = [len(inner) + 2 for inner in kept.values()]
        return cls(np.array(list(kept), np.int64), edges, np.array(sizes, np.int64))

    @property
    def stride(self) -> int:
        """Cells per column of a histogram: an odd number of cache lines, so that columns do not clash."""
        return (-(-int(self.sizes.max(initial=1)) // 8) * 2 + 1) * 4

    @property
    def padded_width(self) -> int:
        return max(1, -(-len(self.sizes) // WORD)) * WORD


def find_edges(column: np.ndarray, weights: np.ndarray | None, most: int) -> np.ndarray | None:
    """At most `most - 1` edges, each midway between two values. None if no split is possible."""
    order = None if weights is None else np.argsort(column)
    ordered = np.sort(column) if order is None else column[order]
    present = ordered[: np.searchsorted(ordered, np.nan)]
    steps = np.flatnonzero(present[1:] != present[:-1])
    if not len(steps):
        return np.empty(0) if 0 < len(present) < len(column) else None
    if len(steps) >= most:
        last = len(present) - 1
        passed = np.append(steps, last)
        passed = passed + 1.0 if weights is None else np.cumsum(weights[order])[passed]
        steps = steps[_spread(np.diff(passed, prepend=0.0), present[np.append(steps, last)], most)]
    below, above = present[steps].astype(np.float64), present[steps + 1].astype(np.float64)
    middle = below / 2 + above / 2
    return np.where(middle < above, np.maximum(middle, below), below)


def _spread(masses: np.ndarray, values: np.ndarray, most: int) -> np.ndarray:
    """Which gaps between distinct values get an edge."""
    # A common value or a wide gap can use one edge only, so each is capped at one bin's share.
    masses = _capped(masses, most * (1 - EVEN_SHARE))
    shares = masses[:-1] + masses[1:]
    shares *= (1 - EVEN_SHARE) / shares.sum()
    widths = _capped(np.diff(values.astype(np.float64) / 4), most * EVEN_SHARE)
    shares += widths * (EVEN_SHARE / max(widths.sum(), 1e-300))
    reached = np.cumsum(shares)
    marks = (np.arange(most - 1) + 0.500001) * (reached[-1] / (most - 1))  # off any exact tie
    return np.unique(np.searchsorted(reached, marks))


def _capped(amounts: np.ndarray, parts: float) -> np.ndarray:
    """Lower the largest amounts until each is about one of `parts` equal shares of the sum."""
    for _ in range(8):
        cap = amounts.sum() / max(parts, 1)
        if amounts.max() <= 1.2 * cap:
            break
        large = amounts > cap
        rest = amounts.sum(where=~large) / max(parts - np.count_nonzero(large), 1)
        amounts = np.minimum(amounts, rest or cap)
    return amounts


@kernel
def fill_bins(
    features: Features,
    bins: Bins,
    rows: Rows,
    picks: np.ndarray,
    copies: np.ndarray,
    by_row: np.ndarray,
    by_column: np.ndarray,
    first: int,
    values: np.ndarray,
) -> None:
    """Bin the picked rows into positions from `first` on. `values` has room for `BATCH` rows' features."""
    for start in range(0, len(picks), BATCH):
        run = picks[start : start + BATCH]
        fill_features(features, rows, run, copies[start:], values)
        for j in range(len(bins.features)):
            edges, feature = bins.edges[j], U(bins.features[j])
            usual = _bin_of(0.0, edges)
            for k in range(len(run)):
                value, at = values[feature, k], U(first + start + k)
                is_absent = features.sparse > 0 and value == 0
                by_row[at, j] = by_column[j, at] = usual if is_absent else _bin_of(value, edges)


@lean
def _bin_of(value: float, edges: np.ndarray) -> np.uint64:
    below = U(0)
    for half in (128, 64, 32, 16, 8, 4, 2, 1):  # no branch; NaN is above no edge
        below += U(half) * U(edges[below + U(half - 1)] < value)
    return below
