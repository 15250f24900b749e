"""Losses: functions of a target and a score, the model's output before its link.

A loss is a NamedTuple with `value`, `slope` and `curvature` (the first two derivatives in the score),
and an entry in `LOSSES`. Class targets are 0, 1, ... Fields are floats, or they compile twice.

A loss with corners has a `smoothing` field. Above zero it becomes its Moreau envelope, the least of
`value(s) + (s - score)^2 / (2 * smoothing)` over s, which a Newton step can descend.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from downslope.runtime.compiling import generic, jitable
from downslope.runtime.intrinsics import exp, log

Loss = Any  # one of the classes below; tuples cannot share a base class
Link = Literal["identity", "log", "logit", "softmax", "margin"]
_TINY = 1e-300


@generic
def value(loss: Loss, target: float, score: float) -> float:
    return loss.value(target, score)


@generic
def slope(loss: Loss, target: float, score: float) -> float:
    return loss.slope(target, score)


@generic
def curvature(loss: Loss, target: float, score: float) -> float:
    return loss.curvature(target, score)


@jitable
def _ramp_slope(excess: float, width: float, cap: float) -> float:
    """A ramp is zero until `excess` is positive. Its slope then rises by 1 per `width`, up to `cap`."""
    return min(max(excess, 0.0) * (1 / max(width, _TINY)), cap)


@jitable
def _ramp(excess: float, width: float, cap: float) -> float:
    pull = _ramp_slope(excess, width, cap)
    return pull * (excess - width * pull / 2)


@jitable
def _ramp_curvature(excess: float, width: float, cap: float) -> float:
    return 1 / max(width, _TINY) if (excess >= 0) & (excess < width * cap) else 0.0


class SquaredError(NamedTuple):
    """Half the squared miss. Predicts the mean."""

    def value(self, target: float, score: float) -> float:
        return (score - target) * (score - target) / 2

    def slope(self, target: float, score: float) -> float:
        return score - target

    def curvature(self, target: float, score: float) -> float:
        return 1.0


class Huber(NamedTuple):
    """Squared near the target and linear beyond `delta`, so an outlier pulls with bounded force."""

    delta: float
    smoothing: float = 0.0

    def value(self, target: float, score: float) -> float:
        return _ramp(abs(score - target), 1 + self.smoothing, self.delta)

    def slope(self, target: float, score: float) -> float:
        return min(max((score - target) / (1 + self.smoothing), -self.delta), self.delta)

    def curvature(self, target: float, score: float) -> float:
        return _ramp_curvature(abs(score - target), 1 + self.smoothing, self.delta)


class Pinball(NamedTuple):
    """Costs `under` per unit too low and `over` per unit too high. Predicts a quantile."""

    under: float
    over: float
    smoothing: float = 0.0

    def value(self, target: float, score: float) -> float:
        return _ramp(abs(score - target), self.smoothing, self.over if score > target else self.under)

    def slope(self, target: float, score: float) -> float:
        return min(max((score - target) * (1 / max(self.smoothing, _TINY)), -self.under), self.over)

    def curvature(self, target: float, score: float) -> float:
        cap = self.over if score > target else self.under
        return _ramp_curvature(abs(score - target), self.smoothing, cap)


class Tube(NamedTuple):
    """Free within `epsilon` of the target, and a ramp beyond: linear or squared."""

    epsilon: float
    width: float
    cap: float
    smoothing: float = 0.0

    def value(self, target: float, score: float) -> float:
        return _ramp(abs(score - target) - self.epsilon, self.width + self.smoothing, self.cap)

    def slope(self, target: float, score: float) -> float:
        pull = _ramp_slope(abs(score - target) - self.epsilon, self.width + self.smoothing, self.cap)
        return pull if score > target else -pull

    def curvature(self, target: float, score: float) -> float:
        return _ramp_curvature(abs(score - target) - self.epsilon, self.width + self.smoothing, self.cap)


class Poisson(NamedTuple):
    """Half the Poisson deviance of counts or rates. The score is the log of the mean."""

    def value(self, target: float, score: float) -> float:
        return exp(score) - target + target * (log(max(target, _TINY)) - score)

    def slope(self, target: float, score: float) -> float:
        return exp(score) - target

    def curvature(self, target: float, score: float) -> float:
        return exp(score)


class Gamma(NamedTuple):
    """Half the Gamma deviance of positive amounts. The score is the log of the mean."""

    def value(self, target: float, score: float) -> float:
        return target * exp(-score) - 1 + score - log(max(target, _TINY))

    def slope(self, target: float, score: float) -> float:
        return 1 - target * exp(-score)

    def curvature(self, target: float, score: float) -> float:
        return target * exp(-score)


class Tweedie(NamedTuple):
    """Half the Tweedie deviance, for amounts that are often zero. `power` lies between 1 and 2."""

    power: float

    def value(self, target: float, score: float) -> float:
        low, high = 1 - self.power, 2 - self.power
        best = exp(high * log(max(target, _TINY))) / (low * high) if target > 0 else 0.0
        return best - target * exp(low * score) / low + exp(high * score) / high

    def slope(self, target: float, score: float) -> float:
        return exp((2 - self.power) * score) - target * exp((1 - self.power) * score)

    def curvature(self, target: float, score: float) -> float:
        low, high = 1 - self.power, 2 - self.power
        return high * exp(high * score) - low * target * exp(low * score)


class Logistic(NamedTuple):
    """Log loss of two classes. The score is the log of the odds of class 1."""

    def value(self, target: float, score: float) -> float:
        return log(1 + exp(-abs(score))) + (max(score, 0.0) - target * score)

    def slope(self, target: float, score: float) -> float:
        odds = exp(-abs(score))  # one shared exponential serves all three methods
        return (1.0 if score > 0 else odds) / (1 + odds) - target

    def curvature(self, target: float, score: float) -> float:
        odds = exp(-abs(score))
        return odds / ((1 + odds) * (1 + odds))


class Softmax(NamedTuple):
    """Log loss of many classes. It couples a row's scores, so `derivatives.py` holds its formula."""


class Margin(NamedTuple):
    """A ramp that starts where the score for the true class falls below `margin`: the hinge family."""

    margin: float
    width: float
    cap: float
    smoothing: float = 0.0

    def value(self, target: float, score: float) -> float:
        return _ramp(self.margin - (2 * target - 1) * score, self.width + self.smoothing, self.cap)

    def slope(self, target: float, score: float) -> float:
        side = 2 * target - 1
        return -side * _ramp_slope(self.margin - side * score, self.width + self.smoothing, self.cap)

    def curvature(self, target: float, score: float) -> float:
        return _ramp_curvature(self.margin - (2 * target - 1) * score, self.width + self.smoothing, self.cap)


class Shape(NamedTuple):
    """The parameters of every loss, by their public names. Each loss reads its own."""

    delta: float = 1.0
    quantile: float = 0.5
    epsilon: float = 0.1
    power: float = 1.5


class Family(NamedTuple):
    """How to build a named loss, how its score becomes a prediction, and which targets it takes."""

    build: Callable[[Shape], Loss]
    link: Link
    domain: Literal["any", "non-negative", "positive", "classes"]


LOSSES = {
    "squared_error": Family(lambda _: SquaredError(), "identity", "any"),
    "huber": Family(lambda shape: Huber(shape.delta), "identity", "any"),
    "absolute_error": Family(lambda _: Pinball(1.0, 1.0), "identity", "any"),
    "quantile": Family(lambda shape: Pinball(shape.quantile, 1 - shape.quantile), "identity", "any"),
    "epsilon_insensitive": Family(lambda shape: Tube(shape.epsilon, 0.0, 1.0), "identity", "any"),
    "squared_epsilon_insensitive": Family(
        lambda shape: Tube(shape.epsilon, 0.5, math.inf), "identity", "any"
    ),
    "poisson": Family(lambda _: Poisson(), "log", "non-negative"),
    "gamma": Family(lambda _: Gamma(), "log", "positive"),
    "tweedie": Family(lambda shape: Tweedie(shape.power), "log", "non-negative"),
    "log_loss": Family(lambda _: Logistic(), "logit", "classes"),
    "log_loss_ovr": Family(lambda _: Logistic(), "margin", "classes"),  # each class against the rest
    "hinge": Family(lambda _: Margin(1.0, 0.0, 1.0), "margin", "classes"),
    "squared_hinge": Family(lambda _: Margin(1.0, 0.5, math.inf), "margin", "classes"),
    "modified_huber": Family(lambda _: Margin(1.0, 0.5, 4.0), "margin", "classes"),
}


class Goal(NamedTuple):
    """What a model is fitted to: a loss by name, and the number of classes (0 for regression)."""

    name: str
    classes: int = 0
    shape: Shape = Shape()

    @property
    def outputs(self) -> int:
        """Scores per row. Past two classes, a loss other than softmax sets each against the rest."""
        return self.classes if self.classes > 2 else 1

    @property
    def link(self) -> Link:
        link = LOSSES[self.name].link
        return "softmax" if link == "logit" and self.outputs > 1 else link

    @property
    def loss(self) -> Loss:
        return (
            Softmax() if self.link == "softmax" else LOSSES[self.name].build(Shape(*map(float, self.shape)))
        )
