"""The elastic-net penalty, of which L1 and L2 are the two ends."""

from typing import NamedTuple

import numpy as np

from downslope.runtime.compiling import jitable


class Penalty(NamedTuple):
    """`sum(l1 * |coef| + l2 / 2 * coef^2)`. Both are arrays of strengths that broadcast against `coef`."""

    l1: np.ndarray
    l2: np.ndarray
    has_l1: bool = True  # False promises that `l1` is all zero, which saves wide models the work

    def value(self, coef: np.ndarray) -> float:
        ridge = float(np.vdot(self.l2 * coef, coef)) / 2
        return ridge + float((self.l1 * np.abs(coef)).sum()) if self.has_l1 else ridge

    def steepest(self, coef: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The shortest subgradient of loss plus penalty, given the loss's gradient. Zero at the optimum."""
        smooth = gradient + self.l2 * coef
        return np.where(
            coef == 0, smooth - np.clip(smooth, -self.l1, self.l1), smooth + self.l1 * np.sign(coef)
        )


@jitable
def shrink(coef: float, amount: float) -> float:
    """Move toward zero by `amount` and stop there: the step that gives L1 its exact zeros."""
    return coef - min(max(coef, -amount), amount)
