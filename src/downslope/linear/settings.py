"""The settings of a linear model."""

from dataclasses import dataclass
from typing import Literal

from downslope.runtime.checks import check_flag, check_number

Auto = Literal["auto"]


@dataclass(frozen=True)
class LinearSettings:
    alpha: float | Auto = "auto"
    l1_ratio: float = 0.0
    standardize: bool = True
    fit_intercept: bool = True
    max_iter: int | Auto = "auto"
    tol: float | Auto = "auto"

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, at_least=0, also=("auto",))
        check_number("l1_ratio", self.l1_ratio, at_least=0, at_most=1)
        check_number("max_iter", self.max_iter, at_least=1, whole=True, also=("auto",))
        check_number("tol", self.tol, at_least=0, also=("auto",))
        check_flag("standardize", self.standardize)
        check_flag("fit_intercept", self.fit_intercept)
