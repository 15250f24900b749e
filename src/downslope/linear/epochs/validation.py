"""The rows that early stopping holds out."""

import numpy as np

from downslope.data.blocks import Block
from downslope.data.sources import Source
from downslope.runtime.errors import DownslopeError

GOLDEN_TURN = np.uint64(0x9E3779B97F4A7C15)  # its multiples fill the circle of uint64s most evenly


def held_apart(source: Source[Block], fraction: float, seed: int) -> tuple[Source[Block], Source[Block]]:
    """The training rows, and a `fraction` for validation that is spread evenly even over sorted rows."""

    def held(block: Block) -> np.ndarray:
        return ((block.row_numbers + np.uint64(seed % 2**31)) * GOLDEN_TURN) * 2.0**-64 < fraction

    parts = source.view(lambda b: b.reweighted(~held(b))), source.view(lambda b: b.reweighted(held(b)))
    if not all(part.total(lambda block: np.count_nonzero(block.weights)) for part in parts):
        raise DownslopeError(
            f"There are too few rows to hold out validation_fraction={fraction:g} of them. "
            "Change it, or turn early_stopping off."
        )
    return parts
