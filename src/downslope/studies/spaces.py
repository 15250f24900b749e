"""What tuning may try. Whatever the user has set stays as it is."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from downslope.data.moments import Moments
from downslope.training.datasets import Dataset
from downslope.training.recipes import Recipe

Draw = Callable[[np.random.Generator], Any]


class Space(NamedTuple):
    """A family of models: the user's recipe, and a way to draw each setting that is left open."""

    recipe: Recipe
    draws: Mapping[str, Draw]
    has_default: bool = True  # the recipe as it stands belongs to the family

    def fresh(self, rng: np.random.Generator) -> dict[str, Any]:
        return {name: draw(rng) for name, draw in self.draws.items()}

    def near(self, settings: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        """One or two settings drawn anew."""
        names = rng.permutation(list(self.draws))[: rng.integers(1, 3)].tolist()
        return {**settings, **{name: self.draws[name](rng) for name in names}}

    def changes(self, settings: Mapping[str, Any], classes: int) -> dict[str, Any]:
        """Without what the recipe has anyway, so that one model is not tried under two spellings."""
        usual = self.recipe.parameters() | {"loss": self.recipe.goal(classes).name}
        return {name: given for name, given in settings.items() if given != usual[name]}

    def cooked(self, settings: Mapping[str, Any]) -> Recipe:
        return Recipe.of(self.recipe.kind, self.recipe.parameters() | dict(settings))


def spaces_of(
    recipes: Sequence[Recipe], fixed: Mapping[str, Any], dataset: Dataset, metric: str
) -> list[Space]:
    """Linear models make two families, unless the user chose: solved exactly, and trained by epochs."""
    targets = dataset.source.total(lambda b: Moments.of(b.targets[:, None], b.weights), Moments.merged)
    spaces = []
    for recipe in recipes:
        loss = {"loss": _one_of(*_losses(recipe.kind, dataset, float(targets.low[0]), metric))}
        if recipe.kind == "boosted":
            spaces.append(Space(recipe, loss | _TREES))
            continue
        scale = 1.0 if dataset.classes else float(targets.spread[0]) or 1.0  # L1 is in the target's units
        penalty = {
            "alpha": _spread(1e-6 * min(scale, 1), max(scale / 10, 3)),
            "l1_ratio": _one_of(0, 0, 0.5, 1),
        }
        exact = recipe.settings.chosen_optimizer == "auto"
        if exact:
            spaces.append(Space(recipe, loss | penalty))
        if not (exact and "optimizer" in fixed):
            epochs = dict(_EPOCHS)
            if fixed.get("optimizer") in ("batch", "stochastic"):
                del epochs["batch_size"]
            spaces.append(Space(recipe, loss | penalty | epochs, has_default=not exact))
    return [
        space._replace(draws={k: v for k, v in space.draws.items() if k not in fixed}) for space in spaces
    ]


def _losses(kind: str, dataset: Dataset, lowest: float, metric: str) -> list[str]:
    """Those whose predictions the metric can judge. The usual one comes up most often."""
    if dataset.classes:
        margins = ["modified_huber", "squared_hinge"] if kind == "linear" and metric != "log_loss" else []
        return ["log_loss", "log_loss", *margins]
    logarithmic = lowest >= 0 and dataset.target.offset is None  # an offset is on the scale of one link
    others = ["absolute_error"] * (metric == "mae") + ["poisson", "tweedie"] * logarithmic
    return ["squared_error", "squared_error", "huber", *others]


def _one_of(*choices: Any) -> Draw:
    return lambda rng: choices[rng.integers(len(choices))]


def _spread(low: float, high: float) -> Draw:
    """Evenly on a log scale, to two digits."""
    return lambda rng: float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.2g}")


_EPOCHS = {
    "optimizer": _one_of("minibatch", "momentum", "adam"),
    "learning_rate": _spread(1e-4, 1),
    "batch_size": _one_of(1, 4, 16, 64, 256, 1024),
    "max_iter": _one_of(3, 10, 30, 100),
    "schedule": _one_of("constant", "invscaling", "adaptive"),
}
_TREES = {
    "learning_rate": _spread(0.02, 0.3),
    "max_depth": _one_of(2, 3, 4, 5, 6, 8, 10, 12),
    "min_samples_leaf": _one_of(1, 2, 5, 10, 20, 50, 100),
    "subsample": _one_of(0.5, 0.7, 0.85, 1.0),
    "colsample": _one_of(0.2, 0.35, 0.5, 0.7, 1.0),
    "l2_regularization": _spread(0.1, 100),
}
