"""Boosters that advance in step, each holding out a fold, and stop together on their summed held loss."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from downslope.runtime.threads import run_all
from downslope.trees.assembling import Grove, for_unseen_levels, grove_of
from downslope.trees.growing import Booster

STINT_CELLS = 1 << 23  # of work between two looks at the losses: some 10 ms
LONGEST_STINT = 8
PATIENCE = 2.0  # in rounds times the rate
TOLERANCE = 1e-4  # a smaller relative gain does not renew patience
NEGLIGIBLE = 1e-3  # of the first loss: below it, gains are measured against this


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

    def run(self, most: int, stops: bool, go_on: Callable[["Team"], bool]) -> bool:
        """Add rounds up to `most`, or with `stops` until the held loss is level. False if cut short."""
        patience = min(math.ceil(PATIENCE / self.boosters[0].style.rate), 500) + 3
        while self.rounds < most and not (stops and self.rounds >= 1.05 * self.gained_at + patience):
            stop = min(self.rounds + self.stint, most)
            self._advance(stop, stop == most)
            if not go_on(self) and self.rounds < most:
                return False
        return True

    def groves(self, rounds: int) -> list[Grove]:
        """Trees that add up to the mean of the boosters' first rounds."""

        def groves_of(booster: Booster) -> list[Grove]:
            grove = grove_of(booster, rounds, 1 / len(self.boosters))
            return [grove, *for_unseen_levels(grove, booster.unseen, booster.outputs)]

        found = run_all(groves_of, self.boosters, self.threads) if rounds else []
        return [grove for groves in found for grove in groves]

    def history(self, began: float) -> dict[str, list[float]]:
        """The columns of a `History`. Losses are means over the boosters, not those of their average."""
        trained, held = np.sum([booster.weights for booster in self.boosters], axis=0)
        losses = np.sum([booster.losses[1 : self.rounds + 1] for booster in self.boosters], axis=0)
        return {
            "loss": (losses / trained).tolist(),
            "validation_loss": (np.array(self.held_losses) / (held or math.nan)).tolist(),
            "step": [float(np.mean([booster.style.rate for booster in self.boosters]))] * self.rounds,
            "seconds": [moment - began for moment in self.boosters[0].moments[1 : self.rounds + 1]],
        }

    def _advance(self, stop: int, last: bool) -> None:
        def work(booster: Booster) -> None:
            while booster.rounds < stop:
                booster.advance(last and booster.rounds + 1 == stop)

        run_all(work, self.boosters, self.threads)
        for round_ in range(self.rounds + 1, stop + 1):
            loss = sum(booster.held_losses[round_] for booster in self.boosters)
            self.held_losses.append(loss)
            gain = self.held_losses[self.gained_at - 1] - loss
            if round_ == 1 or gain > TOLERANCE * max(loss, NEGLIGIBLE * self.held_losses[0]):
                self.gained_at = round_
