"""The fitted model: a baseline plus trees of plain `feature <= threshold` nodes."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from downslope.data.layout import Layout
from downslope.parts.rows import Rows
from downslope.runtime.compiling import kernel, lean
from downslope.runtime.errors import DownslopeError
from downslope.trees.features import CROSS, LOOKUP, RATIO, Features, fill_features
from downslope.trees.packing import packed, read, require, unpacked
from downslope.trees.settings import DEEPEST, WIDEST_SPARSE
from downslope.trees.sweeping import Sweep, swept_scores

U = np.uint64
TOGETHER = 64  # rows that walk a tree in step, so that their loads overlap
FEW_ROWS = 8  # with fewer, each row walks many trees in step instead
SWEEP_AFTER = 10_000  # rows in all, by when a sweep has repaid the time to lay it out
STEP = np.dtype([("threshold", "f8"), ("place", "u4"), ("left", "u4")], align=True)


class Trees(NamedTuple):
    """Each tree is a run of nodes, root first, in the order of the rounds."""

    sizes: np.ndarray  # for each tree: its nodes,
    outputs: np.ndarray  # the score that it adds to,
    rounds: np.ndarray  # and its round, from 0
    left: np.ndarray  # for each node: its left child's place in the tree, or 0; the right one is next
    feature: np.ndarray
    threshold: np.ndarray  # a row goes left if its feature is at most this
    missing_right: np.ndarray
    value: np.ndarray  # of a leaf
    cover: np.ndarray  # training rows


TYPES = Trees(*map(np.dtype, ("i4", "i4", "i4", "i4", "i4", "f8", "?", "f8", "f4")))  # type: ignore[arg-type]
PER_TREE = 3  # the first fields of `Trees`


class Forest:
    """`gains` holds the training loss that the splits on each input column removed."""

    kind: ClassVar[str] = "boosted"

    def __init__(
        self, layout: Layout, features: Features, trees: Trees, baseline: np.ndarray, gains: np.ndarray
    ) -> None:
        own: Any = ["C", "A", "W", "E"]  # one array type, so that a loaded forest compiles nothing new
        self.layout, self.gains, self.baseline = layout, gains, np.require(baseline, np.float64, own)
        self.features = Features(*features[:2], *(np.array(array) for array in features[2:]))
        self.trees = trees = Trees(*(np.require(*pair, own) for pair in zip(trees, TYPES, strict=True)))
        roots, splits = np.cumsum(trees.sizes) - trees.sizes, trees.left > 0
        self.steps = np.empty(len(splits), STEP)
        # A leaf leads to itself, so that every row can take the same number of steps.
        self.steps["left"] = np.where(
            splits, trees.left + np.repeat(roots, trees.sizes), np.arange(len(splits))
        )
        self.steps["threshold"] = np.where(splits, trees.threshold, np.inf)
        self.steps["place"] = trees.feature * splits * TOGETHER
        self._rows_scored = 0
        self._missing_right = trees.missing_right & splits
        self._routes = np.column_stack([roots, _depths(self.steps["left"], roots), trees.outputs])

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.layout, self.features, self.trees, self.baseline, self.gains)

    @property
    def rounds(self) -> int:
        return int(self.trees.rounds[-1]) + 1 if len(self.trees.rounds) else 0

    @property
    def depth(self) -> int:
        return int(self._routes[:, 1].max(initial=0))

    def scores(self, rows: Rows) -> np.ndarray:
        if rows.size >= TOGETHER:
            self._rows_scored += rows.size
            if self._rows_scored >= SWEEP_AFTER and self._sweep:
                return swept_scores(self.features, rows, self._sweep, self.baseline)
        return self._scores(rows, self._routes, self.baseline)

    @functools.cached_property
    def _sweep(self) -> Sweep | None:
        return Sweep.of(self.trees)

    def staged_scores(self, rows: Rows) -> Iterator[np.ndarray]:
        """The scores after each round."""
        scores, nothing = self.baseline, np.zeros_like(self.baseline)
        ends = np.searchsorted(self.trees.rounds, np.arange(self.rounds + 1))
        for round_ in range(self.rounds):
            scores = scores + self._scores(rows, self._routes[ends[round_] : ends[round_ + 1]], nothing)
            yield scores.copy()

    def contributions(self, rows: Rows) -> np.ndarray:
        from downslope.trees.shapley import contributions

        return contributions(self, rows)

    def importances(self) -> np.ndarray:
        return self.gains / (self.gains.sum() or 1.0)

    def arrays(self) -> dict[str, np.ndarray]:
        records = {"lookup": self.features.lookups, "cross": self.features.crosses}
        fields = {
            f"{kind}_{name}": rows[name].copy()
            for kind, rows in records.items()
            for name in rows.dtype.names or ()
        }
        whole = {"baseline": self.baseline, "gains": self.gains, "tables": self.features.tables}
        per_tree = dict(zip(Trees._fields[:PER_TREE], self.trees, strict=False))
        return per_tree | packed(self.trees._asdict()) | fields | whole

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], layout: Layout, outputs: int) -> "Forest":
        """Kernels check no bounds, so everything that they index by is checked here."""

        def records(kind: str, dtype: Any) -> np.ndarray:
            rows = np.empty(len(read(arrays, f"{kind}_{dtype.names[0]}", (dtype[0],))), dtype)
            for name in dtype.names:
                rows[name] = read(arrays, f"{kind}_{name}", (dtype[name],), len(rows))
            return rows

        features = Features.plain(layout)._replace(
            lookups=records("lookup", LOOKUP),
            crosses=records("cross", CROSS),
            tables=read(arrays, "tables", ("f8",)),
        )
        sizes = read(arrays, "sizes", ("i4",))
        require(_within(sizes, 1, np.inf) and sizes.sum() < 2**31, "sizes")
        per_tree = (read(arrays, name, ("i4",), len(sizes)) for name in Trees._fields[:PER_TREE])
        trees = Trees(*per_tree, **unpacked(arrays, int(sizes.sum())))
        baseline, gains = (
            read(arrays, "baseline", ("f8",), outputs),
            read(arrays, "gains", ("f8",), layout.inputs),
        )
        require(np.isfinite(baseline).all(), "baseline")
        require(_within(gains, 0, np.inf), "gains")
        _check_features(features, layout)
        _check_trees(trees, features.width, outputs)
        return cls(layout, features, trees, baseline, gains)

    def _scores(self, rows: Rows, routes: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        return _add_up(
            self.features, rows, routes, self.steps, self._missing_right, self.trees.value, baseline
        )


def _within(values: np.ndarray, low: Any, stop: Any) -> bool:
    return bool(((values >= low) & (values < stop)).all())


def _check_features(features: Features, layout: Layout) -> None:
    lookups, crosses = features.lookups, features.crosses
    require(features.sparse <= WIDEST_SPARSE, "feature")
    require(_within(lookups["category"], 0, len(layout.categories)), "lookup_category")
    require(_within(lookups["start"], 0, len(features.tables)), "lookup_start")
    require(_within(lookups["size"], 1, len(features.tables) - lookups["start"] + 1), "lookup_size")
    require(_within(lookups["copies"], 1, 2), "lookup_copies")
    require(np.isfinite(features.tables).all(), "tables")
    for side in ("first", "second"):
        require(_within(crosses[side], 0, features.numbers), f"cross_{side}")
    require(_within(crosses["operation"], 0, RATIO + 1), "cross_operation")
    require(np.isfinite(crosses["factor"]).all(), "cross_factor")


def _check_trees(trees: Trees, features: int, outputs: int) -> None:
    require(_within(trees.outputs, 0, outputs), "outputs")
    require(_within(np.diff(trees.rounds.astype(np.int64), prepend=0), 0, 2), "rounds")
    roots = np.repeat(np.cumsum(trees.sizes) - trees.sizes, trees.sizes)
    places, splits = np.arange(len(roots)) - roots, trees.left != 0
    require(
        _within(trees.left[splits], places[splits] + 1, np.repeat(trees.sizes, trees.sizes)[splits] - 1),
        "left",
    )
    lefts = (trees.left + roots)[splits]
    parents = np.bincount(np.concatenate([lefts, lefts + 1]), minlength=len(roots))
    require(np.array_equal(parents, places > 0), "left")
    require(_within(trees.feature, 0, np.where(splits, features, 1)), "feature")
    require(_within(trees.missing_right.view(np.uint8), 0, 2), "missing_right")
    require(not np.isnan(trees.threshold).any(), "threshold")
    require(np.isfinite(trees.value).all(), "value")
    require(_within(trees.cover, np.finfo(np.float32).tiny, np.inf), "cover")


def _depths(left: np.ndarray, roots: np.ndarray) -> np.ndarray:
    depths, nodes, trees = np.zeros(len(roots), np.int64), roots, np.arange(len(roots))
    for depth in range(1, DEEPEST + 2):
        children = left[nodes]
        splits = children != nodes
        if not splits.any():
            return depths
        children, trees = children[splits], trees[splits]
        depths[trees] = depth
        nodes, trees = np.concatenate([children, children + 1]), np.concatenate([trees, trees])
    raise DownslopeError(f"The model is damaged: a tree is more than {DEEPEST} levels deep.")


@lean
def _goes_right(value: float, threshold: float, missing_right: bool) -> bool:
    return (value > threshold) | ((value != value) & missing_right)


@lean
def _read(steps: np.ndarray, missing_right: np.ndarray, node: int) -> tuple[int, float, bool, int]:
    return U(steps[node].place), steps[node].threshold, missing_right[node], np.int64(steps[node].left)  # type: ignore[return-value]


@lean
def _reach_leaves(
    table: np.ndarray,
    gaps: bool,
    root: int,
    depth: int,
    steps: np.ndarray,
    missing_right: np.ndarray,
    reached: np.ndarray,
) -> None:
    if depth < 2:
        for k in range(len(reached)):
            reached[k] = root
    else:  # all rows meet the same three nodes first, so this loop needs no lookups and vectorises
        top = _read(steps, missing_right, root)
        one, other = _read(steps, missing_right, top[3]), _read(steps, missing_right, top[3] + 1)
        for k in range(len(reached)):
            if_left = one[3] + _goes_right(table[one[0] + U(k)], one[1], one[2])
            if_right = other[3] + _goes_right(table[other[0] + U(k)], other[1], other[2])
            reached[k] = if_right if _goes_right(table[top[0] + U(k)], top[1], top[2]) else if_left
        depth -= 2
    for _ in range(depth):
        if gaps:
            for k in range(len(reached)):
                step = steps[reached[k]]
                reached[k] = step.left + _goes_right(
                    table[step.place + U(k)], step.threshold, missing_right[reached[k]]
                )
        else:
            for k in range(len(reached)):
                step = steps[reached[k]]
                reached[k] = step.left + (table[step.place + U(k)] > step.threshold)


@lean
def _add_for_row(
    table: np.ndarray,
    row: int,
    routes: np.ndarray,
    steps: np.ndarray,
    missing_right: np.ndarray,
    values: np.ndarray,
    reached: np.ndarray,
    sums: np.ndarray,
) -> None:
    for first in range(0, len(routes), TOGETHER):
        count, depth = min(TOGETHER, len(routes) - first), 0
        for k in range(count):
            reached[k], depth = routes[U(first + k), 0], max(depth, routes[U(first + k), 1])
        for _ in range(depth):
            for k in range(count):
                place, threshold, gap_goes_right, left = _read(steps, missing_right, reached[k])
                reached[k] = left + _goes_right(table[place + U(row)], threshold, gap_goes_right)
        for k in range(count):
            sums[U(routes[U(first + k), 2]), U(row)] += values[reached[k]]


@kernel
def _add_up(
    features: Features,
    rows: Rows,
    routes: np.ndarray,
    steps: np.ndarray,
    missing_right: np.ndarray,
    values: np.ndarray,
    baseline: np.ndarray,
) -> np.ndarray:
    """`routes` holds each tree's root, depth and output."""
    total, outputs = len(rows.numbers), len(baseline)
    width = features.numbers + features.sparse + len(features.lookups) + len(features.crosses)
    scores, sums, table = (
        np.empty((total, outputs)),
        np.empty((outputs, TOGETHER)),
        np.empty((width, TOGETHER)),
    )
    picks, copies = np.empty(TOGETHER, np.int64), np.empty(TOGETHER, np.uint8)
    flat, leaves = table.reshape(-1), np.empty(TOGETHER, np.uint32)
    for start in range(0, total, TOGETHER):
        count, gaps = min(TOGETHER, total - start), False
        reached = leaves[:count]
        for k in range(count):
            picks[k], copies[k] = start + k, 0
            for output in range(outputs):
                sums[output, k] = baseline[output]
        fill_features(features, rows, picks[:count], copies, table)
        for j in range(width):
            for k in range(count):
                gaps |= table[j, k] != table[j, k]
        for k in range(count if count < FEW_ROWS else 0):
            _add_for_row(flat, k, routes, steps, missing_right, values, leaves, sums)
        for tree in range(0 if count < FEW_ROWS else len(routes)):
            _reach_leaves(flat, gaps, routes[tree, 0], routes[tree, 1], steps, missing_right, reached)
            served = U(routes[tree, 2])
            for k in range(count):
                sums[served, k] += values[reached[k]]
        for k in range(count):
            for j in range(outputs):
                scores[U(start + k), j] = sums[j, k]
    return scores
