"""What a user can see of a fit as it runs: a callback, and the path of the coefficients."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from downslope.linear.model import LinearModel
from downslope.linear.settings import LinearSettings
from downslope.parts.fits import History


class Stop(Exception):
    """Carries a callback's wish to stop out of a solver."""


class Epoch(NamedTuple):
    """What a callback is given after each epoch. It stops the fit by returning True."""

    number: int  # from 1
    loss: float
    validation_loss: float  # NaN without validation rows
    step: float
    seconds: float
    coef: np.ndarray  # (outputs, width), in the user's units
    intercept: np.ndarray  # (outputs,)


class Trail(History):
    """A history that tells a callback of each entry, and may keep the coefficients too."""

    def __init__(self, settings: LinearSettings) -> None:
        super().__init__()
        self.callback, self.verbose = settings.callback, settings.verbose
        # Epochs mark a finer path themselves.
        self.keeps_path = (
            settings.keep_path is True if settings.chosen_optimizer != "auto" else settings.keep_path
        )
        self.path: list[np.ndarray] = []  # each (outputs, width + 1), in the user's units, intercept last

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"callback": None}

    def mark(self, model: LinearModel) -> None:
        self.path.append(np.column_stack([model.coef, model.intercept]))

    def show(self, make_model: Callable[[], LinearModel]) -> bool:
        """Pass on the model that the latest entry describes, and return whether to stop."""
        latest = {name: column[-1] for name, column in self.columns.items()}
        if self.verbose:
            known = (f"{name} {entry:.6g}" for name, entry in latest.items() if not math.isnan(entry))
            print(f"{len(self)}: {', '.join(known)}")
        if not (self.callback or self.keeps_path):
            return False
        model = make_model()
        if self.keeps_path:
            self.mark(model)
        epoch = Epoch(len(self), coef=model.coef, intercept=model.intercept, **latest)
        return bool(self.callback and self.callback(epoch))
