"""A smooth additive model for a booster to start from. Trees need many noisy steps to climb a slope.

Each column gets a line and a few bends, under ridge penalties that the evidence sets for each (MacKay's
updates). The result is a value for each bin, which is stored as one ordinary tree per column.
"""

import numpy as np

from downslope.runtime.threads import single_threaded_blas
from downslope.trees.binning import Bins
from downslope.trees.nodes import NODE

KNOTS = 8
MOST_TERMS = 400  # with many columns, each gets fewer knots or none
MOST_WORK = 1 << 31  # rows times squared terms; past it, the fit takes a part of the rows
RUN = 2048
UPDATES = 5
FAINT = 1e-5  # of the squared misses: a column that explains less gets no tree


def fit_opening(
    bins: Bins, by_row: np.ndarray, misses: np.ndarray, weights: np.ndarray, free: np.ndarray
) -> list[np.ndarray]:
    """A tree for each of the `free` columns of bins that helps to explain `misses`."""
    masses = {j: np.bincount(by_row[:, j], weights, bins.sizes[j]) for j in np.flatnonzero(free).tolist()}
    scale = np.sqrt(np.average(misses**2, weights=weights))
    if not (0 < len(masses) <= MOST_TERMS and scale > 0):
        return []
    with single_threaded_blas():
        bases = {
            j: _basis(bins.edges[j], mass, min(KNOTS, MOST_TERMS // len(masses) - 1))
            for j, mass in masses.items()
        }
        widths = [basis.shape[1] for basis in bases.values()]
        part = slice(None, None, 1 + len(misses) * sum(widths) ** 2 // MOST_WORK)
        groups = np.concatenate([2 * k + (np.arange(width) > 0) for k, width in enumerate(widths)])
        coef = _solve(bases, groups, by_row[part], misses[part] / scale, weights[part])
        parts = np.split(coef, np.cumsum(widths)[:-1])
        effects = {j: basis @ own for (j, basis), own in zip(bases.items(), parts, strict=True)}
    return [
        _as_tree(j, effect * scale, masses[j])
        for j, effect in effects.items()
        if np.average(effect**2, weights=masses[j]) > FAINT
    ]


def _basis(edges: np.ndarray, masses: np.ndarray, most_knots: int) -> np.ndarray:
    """Shape (bins, terms), centred: a line, tents on knots, and a flag for missing values."""
    inner = edges[1 : len(masses) - 1] / 4
    places = np.arange(len(inner) + 1.0)
    if len(inner) > 1:
        inner = (inner - inner[0]) / (inner[-1] - inner[0] or 1.0)
        ends = np.concatenate([[-inner[1]], inner, [2 - inner[-2]]])
        places = (ends[:-1] + ends[1:]) / 2
    terms = [places]
    if min(len(places), most_knots) > 2:
        knots = places[np.unique(np.linspace(0, len(places) - 1, most_knots).round().astype(np.intp))]
        terms += [np.interp(places, knots, tent) for tent in np.eye(len(knots))]
    basis = np.column_stack(terms)
    basis = np.vstack([np.zeros(len(terms)), basis - masses[1:] @ basis / (masses[1:].sum() or 1.0)])
    basis[:, 0] /= np.sqrt(np.average(basis[:, 0] ** 2, weights=masses)) or 1.0
    if masses[0]:
        basis = np.column_stack([basis, (np.arange(len(masses)) == 0) - masses[0] / masses.sum()])
    return basis


def _solve(
    bases: dict[int, np.ndarray],
    groups: np.ndarray,
    by_row: np.ndarray,
    misses: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Ridge regression with a penalty for each group of terms."""
    gram = np.zeros((len(groups) + 1,) * 2)
    for start in range(0, len(misses), RUN):
        run = slice(start, start + RUN)
        terms = np.hstack(
            [*(basis.take(by_row[run, j], axis=0) for j, basis in bases.items()), misses[run, None]]
        )
        terms *= np.sqrt(weights[run, None])
        gram += terms.T @ terms
    squares, pulls, gram = gram[-1, -1], gram[-1, :-1], gram[:-1, :-1]
    least, most = 1e-7 * weights.sum(), 1e6 * weights.sum()
    penalties = np.full(len(groups), max(10.0, least))
    for _ in range(UPDATES):
        inverse = np.linalg.inv(gram + np.diag(penalties))
        coef, used = inverse @ pulls, np.maximum(1 - penalties * inverse.diagonal(), 1e-9)
        noise = max(squares - coef @ (2 * pulls - gram @ coef), 0.0) / max(len(misses) - used.sum(), 1.0)
        wanted = noise * np.bincount(groups, used) / np.maximum(np.bincount(groups, coef**2), 1e-30)
        penalties = np.clip(wanted, least, most)[groups]
    return coef


def _as_tree(column: int, values: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """A full tree with a leaf for each bin. Node n has the children 2n + 1 and 2n + 2."""
    depth = (len(values) - 1).bit_length()
    leaves = 1 << depth
    nodes, padded = np.zeros(2 * leaves - 1, NODE), np.zeros(leaves)
    padded[: len(masses)] = masses
    for level in range(depth + 1):
        row, span = nodes[(1 << level) - 1 : (2 << level) - 1], leaves >> level
        row["rows"], row["cut"] = (
            padded.reshape(-1, span).sum(axis=1),
            np.arange(0, leaves, span) + (span - 1) // 2,
        )
    places = np.arange(len(nodes))
    nodes["left"], nodes["column"] = np.where(places < leaves - 1, 2 * places + 1, places), column
    nodes["value"][leaves - 1 :][: len(values)] = values
    nodes["gain"][0] = (masses * values**2).sum() / 2  # what trees would have gained in all, step by step
    return nodes
