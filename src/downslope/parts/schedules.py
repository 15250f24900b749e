"""How the step size changes: from one update to the next, and when progress stalls."""

import math
from typing import NamedTuple

from downslope.runtime.compiling import jitable

SCHEDULES = ("constant", "invscaling", "optimal", "adaptive")
ADAPTIVE_DIVISOR = 5.0


class Schedule(NamedTuple):
    """Update t, counted from 1, has the step size `scale / (delay + t) ** power`."""

    scale: float
    delay: float = 0.0
    power: float = 0.0

    @classmethod
    def named(cls, name: str, first: float, power: float, alpha: float) -> "Schedule":
        """One of `SCHEDULES`, starting at `first`. "adaptive" is constant until it is `slowed`."""
        if name == "optimal":  # 1 / (alpha * t) is the best rate for an alpha-strongly convex objective
            return cls(1 / float(alpha), 1 / float(alpha * first) - 1, 1.0)
        return cls(float(first), 0.0, float(power) if name == "invscaling" else 0.0)

    def slowed(self, divisor: float) -> "Schedule":
        return self._replace(scale=self.scale / divisor)


@jitable
def rate_at(schedule: Schedule, update: float) -> float:
    time = schedule.delay + update
    # A general power costs as much as a whole narrow row, so the usual ones are spelled out.
    if schedule.power == 0:
        return schedule.scale
    if schedule.power == 1:
        return schedule.scale / time
    if schedule.power == 0.5:
        return schedule.scale / math.sqrt(time)
    if schedule.power == 0.25:
        return schedule.scale / math.sqrt(math.sqrt(time))
    return schedule.scale / time**schedule.power


class Plateau:
    """Tells when `patience` epochs in a row have each failed to beat the best loss by a margin."""

    def __init__(self, patience: int) -> None:
        self.patience, self.best, self.stalls = patience, math.inf, 0

    def reached(self, loss: float, margin: float) -> bool:
        self.stalls = self.stalls + 1 if loss > self.best - margin else 0
        self.best = min(self.best, loss)
        if self.stalls < self.patience:
            return False
        self.stalls = 0
        return True
