"""A tree as it grows: an array of nodes, with the root first and each right child after its sibling."""

from typing import Any

import numpy as np

from downslope.runtime.compiling import lean

signed: Any = np.int64  # a function compiles again for a literal or unsigned argument

NODE = np.dtype(
    [
        ("left", "u4"),  # a leaf is its own left child and sends every row there
        ("column", "u4"),
        ("cut", "u1"),  # the last bin that goes left
        ("missing_right", "u1"),
        ("smaller", "u1"),  # 1 if the right child has fewer rows
        ("rows", "f4"),
        ("value", "f8"),
        ("gain", "f8"),
    ],
    align=True,
)


@lean
def goes_right(bin_: Any, cut: Any, missing_right: Any) -> Any:
    """1 or 0, with no branch: to send missing values right, their bin 0 wraps round to 255."""
    return np.uint64(np.uint8(bin_ - missing_right) > np.uint8(cut - missing_right))
