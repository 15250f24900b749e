"""The nodes of a forest as the model file holds them: with nothing lost, in about a fifth of the bytes.

Only a split has a test and only a leaf has a value. Few tests and covers differ, so each is listed once.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.runtime.errors import DownslopeError

INDEX = "u1", "u2", "u4"


def require(sound: Any, name: str) -> None:
    if not sound:
        raise DownslopeError(f'The model is damaged: its array "{name}" does not describe sound trees.')


def read(arrays: Mapping[str, np.ndarray], name: str, types: tuple, length: int | None = None) -> np.ndarray:
    array = arrays.get(name, np.empty(()))
    require(array.ndim == 1 and array.dtype in types and length in (None, len(array)), name)
    return array


def shortened(values: np.ndarray) -> np.ndarray:
    """Rounded to float32, so that they pack into half the room, unless they are outside its range."""
    largest = np.abs(values).max(initial=0)
    return values.astype(np.float32).astype(np.float64) if 1e-25 < largest < 1e35 else values


def packed(nodes: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`nodes` has the fields of `Trees`."""
    splits = nodes["left"] > 0
    thresholds, places = np.unique(nodes["threshold"][splits], return_inverse=True)
    keys = (nodes["feature"][splits].astype(np.int64) * len(thresholds) + places) * 2
    tests, test = np.unique(keys + nodes["missing_right"][splits], return_inverse=True)
    features, places = np.divmod(tests // 2, max(len(thresholds), 1))
    covers, cover = np.unique(nodes["cover"], return_inverse=True)
    values = nodes["value"][~splits]
    with np.errstate(over="ignore"):
        short = values.astype(np.float32)
    return {
        "splits": np.packbits(splits),
        "left": _narrowed(nodes["left"][splits]),
        "test": _narrowed(test),
        "test_feature": features.astype(np.int32),
        "test_threshold": thresholds[places],
        "test_missing_right": tests % 2 == 1,
        "value": short if np.array_equal(short, values) else values,
        "cover": _narrowed(cover),
        "covers": covers,
    }


def unpacked(arrays: Mapping[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    """The fields of `Trees` for `count` nodes. Whether they make trees is for the caller to check."""

    def positions(name: str, length: int, table: np.ndarray) -> np.ndarray:
        found = read(arrays, name, INDEX, length)
        require((found < len(table)).all(), name)
        return found

    def spread(values: np.ndarray, places: np.ndarray, dtype: str) -> np.ndarray:
        whole = np.zeros(count, dtype)
        whole[places] = values
        return whole

    flags = np.unpackbits(read(arrays, "splits", ("u1",), -(-count // 8)), count=count)
    splits, leaves = np.flatnonzero(flags), np.flatnonzero(flags == 0)
    features, covers = read(arrays, "test_feature", ("i4",)), read(arrays, "covers", ("f4",))
    test, left = positions("test", len(splits), features), read(arrays, "left", INDEX, len(splits))
    require(left.all(), "left")
    return {
        "left": spread(left, splits, "i4"),
        "feature": spread(features[test], splits, "i4"),
        "threshold": spread(read(arrays, "test_threshold", ("f8",), len(features))[test], splits, "f8"),
        "missing_right": spread(read(arrays, "test_missing_right", ("?",), len(features))[test], splits, "?"),
        "value": spread(read(arrays, "value", ("f4", "f8"), len(leaves)), leaves, "f8"),
        "cover": covers[positions("cover", count, covers)],
    }


def _narrowed(positions: np.ndarray) -> np.ndarray:
    return positions.astype(np.min_scalar_type(positions.max(initial=0)))
