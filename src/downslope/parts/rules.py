"""Update rules: how one coefficient's gradient becomes a move.

A rule is a NamedTuple with the four methods below and an entry in `RULES`. It remembers two numbers
for each coefficient: a `velocity` (past gradients) and an `energy` (past squared gradients). Methods
that differ only in constants share a class, so that they share compiled code.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from downslope.runtime.compiling import generic
from downslope.runtime.intrinsics import exp, log

Rule = Any  # one of the classes below
_FLOOR = 1e-150  # keeps a fading memory clear of subnormal numbers, which are slow


@generic
def at_update(rule: Rule, update: float) -> Rule:
    """The rule as it stands at an update, counted from 1."""
    return rule.at_update(update)


@generic
def step(rule: Rule, gradient: float, velocity: float, energy: float) -> tuple[float, float, float]:
    """The move per unit of step size, then the new velocity and energy."""
    return rule.step(gradient, velocity, energy)


@generic
def coast(rule: Rule, updates: float, velocity: float, energy: float) -> tuple[float, float, float]:
    """Like `step`, for several updates with no gradient at once: what a sparse column has missed."""
    return rule.coast(updates, velocity, energy)


@generic
def gain(rule: Rule, energy: float) -> float:
    """The move that a small, steady gradient of 1 would add to each step. Penalties are scaled by it."""
    return rule.gain(energy)


class Momentum(NamedTuple):
    """`velocity = decay * velocity + gradient`, and the move is the velocity.

    With no decay this is plain descent. Nesterov's variant moves by the velocity one update ahead.
    """

    decay: float
    nesterov: bool = False

    def at_update(self, update: float) -> "Momentum":
        return self

    def step(self, gradient: float, velocity: float, energy: float) -> tuple[float, float, float]:
        velocity = self.decay * velocity + gradient
        move = self.decay * velocity + gradient if self.nesterov else velocity
        return move, velocity if abs(velocity) > _FLOOR else 0.0, energy

    def coast(self, updates: float, velocity: float, energy: float) -> tuple[float, float, float]:
        left = exp(updates * log(max(self.decay, _FLOOR)))
        move = velocity * self.decay * (1 - left) / (1 - self.decay)
        return move * self.decay if self.nesterov else move, velocity * left, energy

    def gain(self, energy: float) -> float:
        return 1 / (1 - self.decay)


class Adaptive(NamedTuple):
    """Moves by `velocity / (sqrt(energy) + epsilon)`, so that each coefficient has its own step size.

    AdaGrad sums the squared gradients and RMSProp keeps their moving mean. Adam keeps a moving mean of
    the gradients too, and corrects both means for having started at zero.
    """

    decay: float
    energy_decay: float
    energy_share: float
    epsilon: float
    corrected: bool = False
    velocity_boost: float = 1.0
    energy_boost: float = 1.0

    def at_update(self, update: float) -> "Adaptive":
        first = 1 / (1 - exp(update * log(self.decay))) if self.corrected else 1.0
        second = 1 / (1 - exp(update * log(self.energy_decay))) if self.corrected else 1.0
        return Adaptive(
            self.decay, self.energy_decay, self.energy_share, self.epsilon, self.corrected, first, second
        )

    def step(self, gradient: float, velocity: float, energy: float) -> tuple[float, float, float]:
        velocity = self.decay * velocity + (1 - self.decay) * gradient
        energy = max(self.energy_decay * energy + self.energy_share * gradient * gradient, _FLOOR)
        move = self.velocity_boost * velocity * gain(self, energy)
        return move, velocity if abs(velocity) > _FLOOR else 0.0, energy

    def coast(self, updates: float, velocity: float, energy: float) -> tuple[float, float, float]:
        left, energy_left = exp(updates * log(max(self.decay, _FLOOR))), exp(updates * log(self.energy_decay))
        ratio = self.decay / math.sqrt(self.energy_decay)  # of each move to the one before
        moves = ratio * (1 - left / math.sqrt(energy_left)) / (1 - ratio)
        move = self.velocity_boost * velocity * gain(self, energy) * moves
        return move, velocity * left, energy * energy_left

    def gain(self, energy: float) -> float:
        return 1 / (math.sqrt(self.energy_boost * energy) + self.epsilon)


# Each optimizer's rule, from the user's `momentum` and a gradient too small to matter.
RULES: dict[str, Callable[[float, float], Rule]] = {
    "batch": lambda momentum, epsilon: Momentum(0.0),
    "stochastic": lambda momentum, epsilon: Momentum(0.0),
    "minibatch": lambda momentum, epsilon: Momentum(0.0),
    "momentum": lambda momentum, epsilon: Momentum(momentum),
    "nesterov": lambda momentum, epsilon: Momentum(momentum, nesterov=True),
    "adagrad": lambda momentum, epsilon: Adaptive(0.0, 1.0, 1.0, epsilon),
    "rmsprop": lambda momentum, epsilon: Adaptive(0.0, 0.99, 0.01, epsilon),
    "adam": lambda momentum, epsilon: Adaptive(momentum, 0.999, 0.001, epsilon, corrected=True),
}
