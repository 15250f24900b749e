"""Runs epochs: this thread learns from one hand of rows while another deals the next."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from downslope.data.blocks import Block
from downslope.data.sources import add
from downslope.linear.epochs.dealing import Dealer, Hand
from downslope.linear.epochs.kernel import Method, Tally, visit
from downslope.linear.epochs.rowwise import Rowwise
from downslope.linear.epochs.walk import SCALE, UPDATES, Walk
from downslope.parts.losses import Loss
from downslope.parts.rows import Rows
from downslope.parts.schedules import Schedule, rate_at
from downslope.runtime import progress
from downslope.runtime.threads import run_all

Watch = tuple[int, Callable[[], None]]  # a number of rows, and what to call after each such stretch
NO_ROWS = Hand(Block.of(Rows.of(np.empty((0, 0))), np.empty(0)), np.empty(0, np.uint32))
MOST_WORK = 1 << 26  # between returns to Python, where Ctrl-C is heard


@dataclass
class Descent:
    loss: Loss
    method: Method
    walk: Walk
    schedule: Schedule

    @property
    def rate(self) -> float:
        """The step size of the latest update."""
        return rate_at(self.schedule, max(self.walk.clock[UPDATES], 1.0))

    @property
    def cost(self) -> int:
        """The work per cell, where one plain update of one score is 1."""
        return len(self.walk.coef) * (1 if isinstance(self.method, Rowwise) else 16)

    def learn(self, hand: Hand, last: bool = True) -> Tally:
        return Tally(*visit(self.loss, self.method, self.walk, self.schedule, *hand, last))

    def settle(self) -> None:
        self.learn(NO_ROWS)

    def epoch(self, dealer: Dealer, number: int, threads: int, watch: Watch | None = None) -> Tally:
        """Visit every row once."""
        deals, tally = dealer.epoch(number), Tally()
        hand = deals[0]()
        if (
            len(deals) == 1
            and not watch
            and (hand.block.rows.cells + 8 * hand.block.size) * self.cost < MOST_WORK
        ):
            return self.learn(hand)
        for done, deal in enumerate(deals[1:], 1):
            jobs: list[Callable[[], Any]] = [partial(self._play, hand, False, watch), deal]
            more, hand = run_all(lambda job: job(), jobs, threads)
            progress.report("Descending", number + done / len(deals), unit="epochs")
            tally = add(tally, more)
        return add(tally, self._play(hand, True, watch))

    def _play(self, hand: Hand, last: bool, watch: Watch | None) -> Tally:
        block, order = hand
        work = (block.rows.cells // max(block.size, 1) + 8) * self.cost
        stretch, tally = watch[0] if watch else max(1, MOST_WORK // work), Tally()
        for start in range(0, max(len(order), 1), stretch):
            ends = last and start + stretch >= len(order)
            tally = add(tally, self.learn(Hand(block, order[start : start + stretch]), ends))
            if watch:
                watch[1]()
        return tally

    def iterate(self) -> np.ndarray:
        """The coefficients as they stand, even in the middle of an epoch."""
        coef = self.walk.coef.copy()
        coef[:, self.walk.dense : -1] *= self.walk.clock[SCALE]
        return coef
