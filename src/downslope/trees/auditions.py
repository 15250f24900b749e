"""The automatic fit of data that is small enough to fit several times.

Each style of tree is tried at a high rate, with early stopping on the same held-out folds. The blend
of them that does best there is then fitted slowly on all the rows, for as long as each style needed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from downslope.trees import plans
from downslope.trees.crosses import promising_crosses
from downslope.trees.growing import LocalBooster, Style
from downslope.trees.problem import Roles, derivatives
from downslope.trees.teams import Team
from downslope.trees.workshop import NO_CROSSES, Workshop

FOLDS = 5
FEW_ROWS = 2_000  # below this, three of the folds are used instead of two
CROSSES_FROM = 2_000  # rows
CROSSES_MUST_GAIN = 0.01  # of the loss: they were picked with some of the held rows in sight
MOST_ROUNDS = 300
SLOTS = 4  # boosters in the final blend
SLOWER = 2.0  # the final rounds over those of the auditions, at most
SLOW_ENOUGH = 220  # rounds; more and smaller steps gain little, and make the model large
MORE_ROWS = 1.35  # more rows and a lower rate both put overfitting off
FEWEST_ROUNDS = 60
MANY_TREES = 3_500  # in one audition; past it, the blend has two boosters


class Audition(NamedTuple):
    style: Style
    crosses: np.ndarray
    rounds: int  # the best
    losses: np.ndarray  # the mean held loss after each round
    scores: np.ndarray  # of the held rows, near the best round

    @property
    def loss(self) -> float:
        return float(self.losses[self.rounds - 1])


class Auditions:
    """`leader` is the best team so far, for a fit that is cut short."""

    def __init__(self, workshop: Workshop, seed: int, go_on: Callable[[Team], bool]) -> None:
        self.workshop, self.seed, self.go_on = workshop, seed, go_on
        used = 3 if workshop.problem.rows < FEW_ROWS else 2
        self.roles = [Roles(seed + fold, FOLDS, fold, seed + 1) for fold in range(used)]
        held = np.concatenate([roles.picks(workshop.sample)[1] for roles in self.roles])
        self.targets, self.weights = (
            workshop.sample.targets[held],
            workshop.problem.scaled(workshop.sample.weights[held]),
        )
        self.held: list[Audition] = []
        self.leader: Team | None = None

    def hold(self, has_time: Callable[[], bool]) -> bool:
        """Try the styles while there is time. False if one was cut short."""
        problem, settings = self.workshop.problem, self.workshop.settings
        first, *others = dict.fromkeys(map(self.workshop.settled, plans.to_try(settings, problem)))
        crosses, finished = NO_CROSSES, self._try(first, NO_CROSSES)
        if finished and has_time() and problem.rows >= CROSSES_FROM and settings.max_depth != 1:
            crosses = promising_crosses(self.workshop, cast(Team, self.leader), self.roles[0])
            if len(crosses):
                finished = self._try(first, crosses)
                if self.held[1].loss > self.held[0].loss * (1 - CROSSES_MUST_GAIN):
                    crosses = NO_CROSSES
        for style in others:
            finished = finished and (not has_time() or self._try(style, crosses))
        return finished

    def final(self) -> tuple[Team, int, np.ndarray]:
        """The team to fit on all rows, its rounds, and the auditions' held loss at each round's point."""
        blend = self._blend()
        if max(one.rounds for one in blend) * self.workshop.problem.goal.outputs > MANY_TREES:
            blend = blend[:2]
        needed = [MORE_ROWS * audition.rounds for audition in blend]
        if self.workshop.settings.learning_rate == "auto":
            slowed = min(SLOWER * float(np.mean(needed)), SLOW_ENOUGH)
            rounds = math.ceil(max(slowed, *needed, FEWEST_ROUNDS))
            styles = [
                one.style._replace(rate=one.style.rate * own / rounds)
                for one, own in zip(blend, needed, strict=True)
            ]
        else:
            rounds, styles = math.ceil(np.mean(needed) / MORE_ROWS), [audition.style for audition in blend]
        members = [
            (style, Roles(self.seed + FOLDS + slot), blend[slot].crosses) for slot, style in enumerate(styles)
        ]
        way = np.arange(1, rounds + 1) / rounds
        curves = [np.interp(way * one.rounds, np.arange(len(one.losses)) + 1, one.losses) for one in blend]
        return self.workshop.team(members), rounds, np.mean(curves, axis=0)

    def _try(self, style: Style, crosses: np.ndarray) -> bool:
        team = self.workshop.team([(style, roles, crosses) for roles in self.roles])
        self.leader, lowest, scores = self.leader or team, math.inf, np.empty(0)

        def go_on(team: Team) -> bool:
            nonlocal lowest, scores
            if team.held_losses[-1] < lowest:
                lowest = team.held_losses[-1]
                scores = np.hstack([cast(LocalBooster, booster).held_scores for booster in team.boosters])
            return self.go_on(team)

        finished = team.run(
            math.ceil(MOST_ROUNDS * max(1, min(plans.GREEDY.rate / style.rate, 20))), True, go_on
        )
        losses = np.array(team.held_losses) / self.weights.sum()
        self.held.append(Audition(style, crosses, team.best_round, losses, scores))
        if min(self.held, key=lambda audition: audition.loss) is self.held[-1]:
            self.leader = team
        return finished

    def _blend(self) -> list[Audition]:
        """Fill the slots one by one, each with the audition that helps the mean so far the most."""
        blend: list[Audition] = []

        def loss_with(audition: Audition) -> float:
            scores = np.mean([one.scores for one in (*blend, audition)], axis=0)
            return derivatives(self.workshop.problem.goal, self.targets, self.weights, scores)[0]

        for _ in range(SLOTS):
            blend.append(min(self.held, key=loss_with))
        return blend
