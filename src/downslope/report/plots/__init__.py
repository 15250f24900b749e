"""Pictures of fits and models. Each function draws on `ax`, or on a new figure, and returns the axes.

A model is a `Model` or a fitted estimator. Where several are taken, give a dict from labels to models, or
a `Comparison`. Rows are `X, y`, or one file or frame that holds the target. A model from `train`, `tune`
or `compare` needs none: its plots show the held-out rows, as predicted before the refit on all rows.
"""

from downslope.report.plots.classes import calibration, confusion, roc
from downslope.report.plots.columns import coefficients, effect, importances
from downslope.report.plots.courses import descent, loss
from downslope.report.plots.quantities import predicted, residuals
from downslope.report.plots.searches import scores, sweep, trials
from downslope.report.plots.shapes import boundary, fitted_line

__all__ = [
    "boundary",
    "calibration",
    "coefficients",
    "confusion",
    "descent",
    "effect",
    "fitted_line",
    "importances",
    "loss",
    "predicted",
    "residuals",
    "roc",
    "scores",
    "sweep",
    "trials",
]
