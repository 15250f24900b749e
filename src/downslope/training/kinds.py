"""The kinds of model, each imported only when it is used."""

from importlib import import_module
from typing import Any, NamedTuple


class ModelKind(NamedTuple):
    """Dotted paths to the settings class, the fitting function and the predictor class."""

    settings: str
    fit: str
    predictor: str


KINDS = {
    "linear": ModelKind(
        "linear.settings.LinearSettings", "linear.fitting.fit_linear", "linear.model.LinearModel"
    ),
    "boosted": ModelKind("trees.settings.BoostSettings", "trees.boosting.fit_boosted", "trees.forest.Forest"),
}


def resolve(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"downslope.{module}"), name)
