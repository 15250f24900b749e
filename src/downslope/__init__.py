"""Gradient descent for tables: a linear or boosted model from raw data, with nothing to prepare."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from downslope.data.reading.options import ReadOptions as ReadOptions
    from downslope.estimators.boosted import BoostedClassifier as BoostedClassifier
    from downslope.estimators.boosted import BoostedRegressor as BoostedRegressor
    from downslope.estimators.linear import LinearClassifier as LinearClassifier
    from downslope.estimators.linear import LinearRegressor as LinearRegressor
    from downslope.estimators.sgd import SGDClassifier as SGDClassifier
    from downslope.estimators.sgd import SGDRegressor as SGDRegressor
    from downslope.report import plots as plots
    from downslope.report.page import write_report as write_report
    from downslope.runtime.errors import DownslopeError as DownslopeError
    from downslope.runtime.errors import DownslopeWarning as DownslopeWarning
    from downslope.studies.comparison import compare as compare
    from downslope.studies.cross_validation import cross_validate as cross_validate
    from downslope.studies.tuning import tune as tune
    from downslope.training.model import Model as Model
    from downslope.training.model_file import load as load
    from downslope.training.runs import Interrupted as Interrupted
    from downslope.training.train import train as train

# Each name is imported on first use, so that the command line starts quickly.
_HOMES = {
    "BoostedClassifier": "estimators.boosted",
    "BoostedRegressor": "estimators.boosted",
    "DownslopeError": "runtime.errors",
    "DownslopeWarning": "runtime.errors",
    "LinearClassifier": "estimators.linear",
    "LinearRegressor": "estimators.linear",
    "Interrupted": "training.runs",
    "Model": "training.model",
    "ReadOptions": "data.reading.options",
    "SGDClassifier": "estimators.sgd",
    "SGDRegressor": "estimators.sgd",
    "compare": "studies.comparison",
    "cross_validate": "studies.cross_validation",
    "load": "training.model_file",
    "plots": "report",
    "train": "training.train",
    "tune": "studies.tuning",
    "write_report": "report.page",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'downslope' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"downslope.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return sorted([*_HOMES, "__version__"])
