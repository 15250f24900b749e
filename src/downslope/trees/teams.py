"""Boosters that advance in step, each holding out a fold, and stop together on their summed held loss."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from downslope.runtime.threads import run_all
from downslope.trees.assembling import Grove, for_unseen_levels, grove_of, join
from downslope.trees.forest import Forest
from downslope.trees.growing import Booster

STINT_CELLS = 1 << 23  # of work between two looks at the losses: some 10 ms
LONGEST_STINT = 8
TOLERANCE = 1e-4  # a smaller relative gain does not renew patience


class Team:
    def __init__(self, boosters: Sequence[Booster], threads: int) -> None:
        self.boosters, self.threads, self.problem = boosters, threads, boosters[0].problem
        self.held_losses: list[float] = []  # summed over the boosters, after round 1, 2, ...
        self.gained_at = 0
        cells = self.problem.rows * boosters[0].outputs * (boosters[0].histogram[0] + 16)
        self.stint = min(max(STINT_CELLS // cells, 1), LONGEST_STINT)
        self.threads = threads if cells > 1 << 14 else 1  # threads would only queue for the interpreter

    @property
    def rounds(self) -> int:
        return len(self.held_losses)

    @property
    def best_round(self) -> int:
        return 1 + int(np.argmin(self.held_losses)) if self.held_losses else 0

    def run(
        self, most: int, patience: int | None, deadline: float, after: Callable[[], None] | None = None
    ) -> bool:
        """Add rounds up to `most`. True if that was the aim, or if the held loss has stopped falling."""
        while self.rounds < most:
            if patience is not None and self.rounds - self.gained_at >= patience:
                return True
            if self.rounds and time.perf_counter() > deadline:
                return False
            self._advance(
                min(self.rounds + self.stint, most), patience is None and self.rounds + self.stint >= most
            )
            if after:
                after()
        return patience is None

    def forest(self, rounds: int, sharpness: float = 1.0) -> Forest:
        """The mean of the boosters' first rounds, on top of the forest that they started from."""
        problem, start = self.problem, self.problem.start
        groves = [Grove(start.features, start.trees, start.gains)] if start else [Grove.bare(problem.layout)]

        def groves_of(booster: Booster) -> list[Grove]:
            grove = grove_of(booster, rounds, sharpness / len(self.boosters))
            return [grove, *for_unseen_levels(grove, booster.outputs)]

        for more in run_all(groves_of, self.boosters, self.threads) if rounds else ():
            groves += more
        return join(problem.layout, groves, start.baseline if start else problem.baseline)

    def _advance(self, stop: int, last: bool) -> None:
        def work(booster: Booster) -> None:
            while booster.rounds < stop:
                booster.advance(last and booster.rounds + 1 == stop)

        run_all(work, self.boosters, self.threads)
        for round_ in range(self.rounds + 1, stop + 1):
            loss = sum(booster.held_losses[round_] for booster in self.boosters)
            if not self.gained_at or loss < self.held_losses[self.gained_at - 1] * (1 - TOLERANCE):
                self.gained_at = round_
            self.held_losses.append(loss)
