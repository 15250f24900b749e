"""Learning from chunks as they come, with running scales in place of a scaler."""

import math
from typing import NamedTuple

import numpy as np

from downslope.data.blocks import Block
from downslope.data.layout import Layout
from downslope.data.sources import Source
from downslope.linear.epochs.coordinates import Coordinates, about
from downslope.linear.epochs.dealing import FEW_CELLS, Hand, dealer_for, every_row, gather
from downslope.linear.epochs.descent import Descent
from downslope.linear.epochs.normalised import Normalised, averaged
from downslope.linear.epochs.running import RunningScales, recentre
from downslope.linear.epochs.walk import MASS, UPDATES, Walk
from downslope.linear.kernels import scores_of
from downslope.linear.model import LinearModel, axes_of
from downslope.linear.problem import derivatives, slope_energy
from downslope.linear.scaling import Scaling
from downslope.parts.losses import Goal, Loss
from downslope.parts.rows import frozen
from downslope.parts.schedules import Schedule
from downslope.runtime.errors import DownslopeError

RATE = 0.5  # a coefficient's first move, in units of the score
NEWCOMER = 2.0  # how far below the others' scores a class starts when it first appears


class OnlinePenalty(NamedTuple):
    alpha: float | None  # None for one over the rows so far
    l1_ratio: float
    standardize: bool


class Stream:
    """A linear model under the online rule. Its coefficients act on centred columns in the user's units."""

    def __init__(self, layout: Layout, goal: Goal, fit_intercept: bool, loss: Loss | None = None) -> None:
        """`loss` takes the place of the goal's own."""
        self.layout, self.goal, self.loss = layout, goal, goal.loss if loss is None else loss
        self.fit_intercept, self.scales = bool(fit_intercept), RunningScales(layout)
        self.alpha, self._penalty, self._owes_energy = 0.0, OnlinePenalty(0.0, 0.0, False), False
        self.rate = math.nan
        self._prior: float | None = None  # an automatic alpha is this over the rows so far
        self._begin(np.zeros((goal.outputs, layout.width + 1)), np.zeros(len(layout.numbers)))

    def resume(self, model: LinearModel, rows: int, alpha: float | None = None) -> None:
        """Start from a model, held as firmly as the `rows` that it learned from with `alpha` warrant."""
        self._prior = None if alpha is None else alpha * rows
        centre = model.centre * self.fit_intercept
        self._begin(about(model, centre), centre)
        self.scales.recall(model.mean, model.spread, rows)
        mass = rows**3 / 3
        self.walk.clock[[UPDATES, MASS]] = self.method.marks[:] = rows, mass
        self.walk.total[:] = self.walk.coef * mass
        if self.scales.recalled_rows:  # now, before new rows make new levels look well known
            self.method.energy[:] = self._mean_squares()
        self._owes_energy = True

    def learn(
        self, source: Source[Block], penalty: OnlinePenalty, seed: int | None, rate: float | None = None
    ) -> float:
        """One pass, shuffled unless `seed` is None. Returns the mean loss of rows just before their step."""
        walk, method = self.walk, self.method
        cells, jumps = self.scales.absorb(source, method.units, self.fit_intercept)
        if not cells:
            return math.nan
        if jumps is not None:
            self._weigh_up(source, jumps)
        if self.fit_intercept:
            recentre(walk, method, self.coordinates.centre, self.scales.moments)
        if not walk.clock[UPDATES] and self.fit_intercept:
            self._guess_intercept(source)
        if self._owes_energy:
            self._recall_energy(source)
        self._penalise(penalty)
        coordinates = Coordinates(*self.coordinates[:-1], self.scales.weight_factor)
        self.rate = rate or RATE * self._score_unit()
        descent = Descent(self.loss, method, walk, Schedule(self.rate))
        if cells < FEW_CELLS and len(source) == 1:
            block = gather([every_row(source[0], seed, self.rows)], coordinates)
            tally = descent.learn(Hand(block, np.arange(block.size, dtype=np.uint32)))
        else:
            dealer = dealer_for(source, coordinates, seed, cells, len(walk.coef))
            tally = descent.epoch(dealer, self.rows, source.threads)
        if not math.isfinite(tally.scores + tally.loss):
            raise DownslopeError("The online steps overflowed. Scale down any numbers beyond about 1e70.")
        return tally.loss / tally.weight

    @property
    def rows(self) -> int:
        return int(self.walk.clock[UPDATES])

    def raw_coef(self) -> np.ndarray:
        """Shape (outputs, width + 1), with the intercept of uncentred columns last."""
        return averaged(self.walk, self.method, self.coordinates.centre)

    def model(self) -> LinearModel:
        scaling = Scaling(*self.scales.mean_and_spread(), self.rows, self.rows, 0, *self.scales.target)
        coef, centre = averaged(self.walk, self.method).T, self.coordinates.centre.copy()
        return LinearModel.fitted(self.layout, coef, centre, scaling)

    def widen(self, layout: Layout, places: np.ndarray) -> None:
        """Take on more columns or levels. Old coefficient j moves to `places[j]`, or goes if that is -1."""
        walk, method, places = self.walk, self.method, np.append(places, layout.width)
        centre, kept = np.zeros(len(layout.numbers)), np.flatnonzero(places >= 0)
        numbers = kept[kept < walk.dense]
        centre[places[numbers]] = self.coordinates.centre[numbers]
        self.layout, self.scales = layout, self.scales.widened(layout, places)
        self._begin(np.zeros((len(walk.coef), layout.width + 1)), centre, walk.clock)
        for new, old in zip(_by_column(self.walk, self.method), _by_column(walk, method), strict=True):
            new[..., places[kept]] = old[..., kept]
        # A new level starts from the average effect, which is what it was given while unknown.
        unseen = np.setdiff1d(np.arange(layout.width), places)
        self.method.born[unseen] = walk.clock[MASS]
        self.walk.coef[:, unseen] = self.model().coef[:, unseen]

    def add_classes(self, goal: Goal, places: np.ndarray) -> None:
        """Take on more classes. Old class k becomes class `places[k]`. The average starts again."""
        walk, method = self.walk, self.method
        known, energy = averaged(walk, method), method.energy
        if len(known) == 1:  # one score stood for two classes
            known = np.vstack([-known, known]) / (2 if goal.link == "softmax" else 1)
            energy = np.vstack([energy, energy])
        coef, energies = np.zeros((2, max(goal.classes, 2), known.shape[1]))
        coef[:, -1] = -NEWCOMER * self.fit_intercept
        coef[places], energies[places] = known[: len(places)], energy[: len(places)]
        if goal.outputs == 1:
            coef, energies = (known[1:] if places[0] == 0 else known[:1]), energy[:1]
        self.goal, self.loss = goal, goal.loss
        self._begin(coef, self.coordinates.centre, walk.clock * [1, 1, 0, 1])
        self.method.energy[:], self.method.units[:] = energies, method.units

    def _begin(self, coef: np.ndarray, centre: np.ndarray, clock: np.ndarray | None = None) -> None:
        self.walk = Walk.starting(coef, len(centre), 0.0, 0.0, self.fit_intercept, 1, favour_recent=True)
        if clock is not None:
            self.walk.clock[:] = clock
        perceptron = getattr(self.loss, "margin", 1) < 1e-100  # its loss is zero where it starts
        self.method, self._penalty = Normalised.of(self.walk, not perceptron), OnlinePenalty(0.0, 0.0, False)
        factor, starts = np.ones(coef.shape[1]), self.layout.category_starts
        flags = [category.part == "missing" for category in self.layout.categories]
        factor[starts[:-1][flags]] = 0  # a flag's code 0 is the ordinary case
        self.coordinates = Coordinates(centre, np.zeros(len(centre)), factor, starts, 1.0)

    def _score_unit(self) -> float:
        mean, spread = self.scales.target
        if self.goal.link != "identity":
            return 1.0
        return (spread if self.fit_intercept else math.hypot(mean, spread)) or abs(mean) or 1.0

    def _guess_intercept(self, source: Source[Block]) -> None:
        mean, link = self.scales.target[0], self.goal.link
        offset = source.total(lambda block: block.offsets @ block.weights[: len(block.offsets)])
        if link == "identity" or (link == "log" and mean > 0):
            level = mean if link == "identity" else math.log(mean)
            self.walk.coef[:, -1] = level - offset / self.scales.weight

    def _penalise(self, penalty: OnlinePenalty) -> None:
        if penalty == self._penalty and not penalty.standardize and penalty.alpha is not None:
            return
        self._penalty, units = penalty, np.ones(self.layout.width)
        if penalty.standardize:
            units = Scaling(*self.scales.mean_and_spread(), 0, 0, 0, 0, 0).units(self.layout)
        # A loss with corners is measured in the target's units, not in their square.
        cornered = self.goal.name in ("absolute_error", "quantile", "epsilon_insensitive")
        prior = self._prior if self._prior is not None else 1 / self._score_unit() if cornered else 1.0
        self.alpha = prior / (self.rows + self.scales.fresh_rows) if penalty.alpha is None else penalty.alpha
        self.walk.l1[:-1] = self.alpha * penalty.l1_ratio * units
        self.walk.l2[:-1] = self.alpha * (1 - penalty.l1_ratio) * units * units

    def _loss_and_energy(self, source: Source[Block], coef: np.ndarray) -> tuple[float, float, float]:
        """Weighted sums of the loss, of its squared slopes and of 1."""
        axes, loss, coef = axes_of(self.layout, self.coordinates.centre.copy()), self.loss, frozen(coef)

        def sums(block: Block) -> tuple[float, float, float]:
            found = derivatives(block, loss, scores_of(block.rows, axes, coef, block.offsets))
            return found.loss, slope_energy(block, found), float(block.weights.sum())

        return source.total(sums)

    def _weigh_up(self, source: Source[Block], jumps: np.ndarray) -> None:
        """Columns have left their range. A coefficient that was only noise there would now swamp the rest.

        `jumps` holds each number's old spread over its new one, or 1. The new rows decide between keeping
        a coefficient and shrinking it by that ratio.
        """
        walk, coef = self.walk, averaged(self.walk, self.method)
        jumped = np.flatnonzero(jumps < 1)
        shrunk = coef.copy()
        shrunk[:, jumped] *= jumps[jumped]
        learned = coef[:, jumped].any()
        if learned and self._loss_and_energy(source, coef)[0] <= self._loss_and_energy(source, shrunk)[0]:
            return
        walk.coef[:, jumped], walk.total[:, jumped] = shrunk[:, jumped], 0
        self.method.born[jumped] = walk.clock[MASS]

    def _recall_energy(self, source: Source[Block]) -> None:
        """The squared gradients that a resumed model would have summed, judged from the first new rows."""
        _, energy, weight = self._loss_and_energy(source, self.walk.coef)
        if not self.scales.recalled_rows:
            self.method.energy[:] = self._mean_squares()
        self.method.energy[:] *= self.rows * energy / (weight * len(self.walk.coef))
        self._owes_energy = False

    def _mean_squares(self) -> np.ndarray:
        mean, spread = self.scales.mean_and_spread()
        mean[: self.walk.dense] -= self.coordinates.centre
        return np.append(mean * mean + spread * spread, 1)


def _by_column(walk: Walk, method: Normalised) -> tuple[np.ndarray, ...]:
    return walk.coef, walk.total, method.energy, method.lengths, method.units, method.born
