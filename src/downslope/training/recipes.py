"""Everything that a user can set about one model, checked."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.parts.losses import LOSSES, Goal, Shape
from downslope.runtime.checks import check_choice, check_number
from downslope.runtime.errors import DownslopeError, suggestion
from downslope.training.kinds import KINDS, resolve


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings that all kinds of model share, and in `settings` those of one kind."""

    kind: str
    settings: Any
    loss: str = "auto"
    delta: float | str = "auto"
    quantile: float = 0.5
    epsilon: float = 0.1
    power: float = 1.5
    class_weight: Mapping[Any, float] | str | None = None
    random_state: Any = None

    def __post_init__(self) -> None:
        check_choice("loss", self.loss, ["auto", *LOSSES])
        check_number("delta", self.delta, above=0, also=("auto",))
        check_number("quantile", self.quantile, above=0, below=1)
        check_number("epsilon", self.epsilon, at_least=0)
        check_number("power", self.power, above=1, below=2)
        if not isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            check_number("random_state", self.random_state, at_least=0, whole=True, also=(None,))
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                check_number(f"class_weight[{label!r}]", weight, at_least=0)
        elif self.class_weight is not None:
            check_choice("class_weight", self.class_weight, ["balanced"])

    @classmethod
    def of(cls, kind: str, parameters: Mapping[str, Any]) -> "Recipe":
        """From estimator parameters by name."""
        known = parameter_names(kind)
        for name in parameters.keys() - known:
            raise DownslopeError(f'A {kind} model has no setting "{name}". {suggestion(name, known)}')
        own = {name: given for name, given in parameters.items() if name not in SHARED}
        shared = {name: given for name, given in parameters.items() if name in SHARED}
        return cls(kind, resolve(KINDS[kind].settings)(**own), **shared)

    def parameters(self) -> dict[str, Any]:
        """The inverse of `of`."""
        return {name: getattr(self, name) for name in SHARED} | vars(self.settings)

    def goal(self, classes: int) -> Goal:
        name = self.loss if self.loss != "auto" else "log_loss" if classes else "squared_error"
        suited = [known for known, family in LOSSES.items() if (family.domain == "classes") == bool(classes)]
        if name not in suited:
            task = "classification" if classes else "regression"
            raise DownslopeError(f'loss "{name}" is not for {task}. {suggestion("", suited)}')
        if self.class_weight is not None and not classes:
            raise DownslopeError("class_weight is for classification. For regression, use sample weights.")
        delta = float(self.delta) if self.delta != "auto" else math.nan if name == "huber" else 1.0
        return Goal(name, classes, Shape(delta, *map(float, (self.quantile, self.epsilon, self.power))))

    def seed(self) -> int:
        """None is a fixed seed too: a run can always be repeated."""
        if isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            return int.from_bytes(self.random_state.bytes(4))
        return int(self.random_state or 0)


SHARED = [field.name for field in dataclasses.fields(Recipe)][2:]


def parameter_names(kind: str) -> list[str]:
    return [*SHARED, *(field.name for field in dataclasses.fields(resolve(KINDS[kind].settings)))]
