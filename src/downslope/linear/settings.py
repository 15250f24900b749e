"""The settings of a linear model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from downslope.parts.rules import RULES
from downslope.parts.schedules import SCHEDULES
from downslope.runtime.checks import check_choice, check_flag, check_number
from downslope.runtime.errors import DownslopeError

Auto = Literal["auto"]
OPTIMIZERS = ("auto", *RULES)


@dataclass(frozen=True)
class LinearSettings:
    alpha: float | Auto = "auto"
    l1_ratio: float = 0.0
    standardize: bool = True
    fit_intercept: bool = True
    optimizer: str = "auto"
    learning_rate: float | Auto = "auto"
    schedule: str = "auto"
    power_t: float = 0.25
    batch_size: int | Auto = "auto"
    momentum: float = 0.9
    average: bool | int | Auto = "auto"
    shuffle: bool = True
    max_iter: int | Auto = "auto"
    tol: float | Auto | None = "auto"
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int | Auto = "auto"
    callback: Callable[[Any], Any] | None = None
    keep_path: bool | int = False
    verbose: int = 0

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, at_least=0, also=("auto",))
        check_number("l1_ratio", self.l1_ratio, at_least=0, at_most=1)
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_number("learning_rate", self.learning_rate, above=0, also=("auto",))
        check_choice("schedule", self.schedule, ("auto", *SCHEDULES))
        check_number("power_t", self.power_t, at_least=0)
        check_number("momentum", self.momentum, at_least=0, at_most=0.999)
        check_number("tol", self.tol, at_least=0, also=("auto", None))
        check_number("validation_fraction", self.validation_fraction, above=0, below=1)
        for name in "batch_size", "max_iter", "n_iter_no_change":
            check_number(name, getattr(self, name), at_least=1, whole=True, also=("auto",))
        for name in "standardize", "fit_intercept", "shuffle", "early_stopping":
            check_flag(name, getattr(self, name))
        for name, also in ("average", ("auto",)), ("keep_path", ()), ("verbose", ()):
            if getattr(self, name) not in (True, False):
                check_number(name, getattr(self, name), at_least=0, whole=True, also=also)
        if not (self.callback is None or callable(self.callback)):
            raise DownslopeError(f"callback must be a function or None, not {self.callback!r}.")

    @property
    def chosen_optimizer(self) -> str:
        """A setting that only epochs have turns "auto" into the plainest method that can obey it."""
        if self.optimizer != "auto":
            return self.optimizer
        if self.batch_size != "auto":
            return "minibatch"
        steps = self.learning_rate != "auto" or self.schedule != "auto" or self.average not in ("auto", False)
        return "stochastic" if steps or self.early_stopping or self.tol is None else "auto"
