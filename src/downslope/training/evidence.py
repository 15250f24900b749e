"""What a held-out score rests on, kept small: the material for findings and pictures."""

import weakref
from typing import NamedTuple

from downslope.data.blocks import Block
from downslope.data.folds import sample_of
from downslope.data.sources import Source
from downslope.parts.fits import Fit
from downslope.training.model import Model

MOST_ROWS = 20_000
MOST_CELLS = 1 << 20


class Evidence(NamedTuple):
    fit: Fit  # the trial model, which never saw the rows
    held_out: Block

    @classmethod
    def of(cls, fit: Fit, held_out: Source[Block], rows: int) -> "Evidence":
        most = min(MOST_ROWS, MOST_CELLS // fit.goal.outputs)
        return cls(fit, sample_of(held_out, rows, most, MOST_CELLS))


# Beside the model and not in it, so that neither a saved nor a pickled model carries the user's rows.
EVIDENCE: weakref.WeakKeyDictionary[Model, Evidence] = weakref.WeakKeyDictionary()
CALLS: weakref.WeakKeyDictionary[Model, str] = weakref.WeakKeyDictionary()  # the Python that made each
