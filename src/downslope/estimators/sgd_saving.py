"""An SGD estimator as the `Model` that a file holds."""

from typing import Any

import numpy as np

from downslope.data.layout import Layout
from downslope.data.matrix_encoding import MatrixEncoder
from downslope.data.targets import Target
from downslope.estimators.sgd_solving import Trainer, plain_model
from downslope.parts.fits import Fit, History
from downslope.parts.losses import Goal
from downslope.training.datasets import Encoder
from downslope.training.model import Model
from downslope.training.recipes import Recipe


def as_model(
    estimator: Any, trainer: Trainer, coef: np.ndarray, layout: Layout, summary: Any, rows: int
) -> Model:
    """It predicts as the estimator does. Its parameters are a linear estimator's, for the same objective."""
    encoder: Encoder = MatrixEncoder(layout.inputs, bool(layout.sparse))
    if len(names := getattr(estimator, "feature_names_in_", getattr(estimator, "_column_keys", ()))):
        from downslope.data.columns import Column
        from downslope.data.frame_encoding import FrameEncoder

        encoder = FrameEncoder([Column(str(name), "number") for name in names])
    goal, classes = trainer.goal, getattr(estimator, "classes_", None)
    if classes is not None:
        name = goal.name if goal.classes else "hinge"  # any loss without probabilities predicts alike
        goal = Goal("log_loss_ovr" if name == "log_loss" and len(classes) > 2 else name, len(classes))
    parameters = {
        "loss": goal.name,
        "alpha": trainer.alpha,
        "l1_ratio": trainer.l1_ratio,
        "standardize": False,
    }
    parameters |= {"fit_intercept": estimator.fit_intercept, "epsilon": estimator.epsilon}
    parameters |= {
        "delta": estimator.epsilon or "auto",
        "class_weight": getattr(estimator, "class_weight", None),
    }
    history = History()
    history.columns = getattr(estimator, "history_", history.columns)
    predictor = plain_model(encoder.layout, coef.astype(np.float64), summary)
    fit = Fit(
        predictor,
        goal,
        history,
        getattr(estimator, "converged_", False),
        {"alpha": trainer.alpha, "rows": rows},
    )
    return Model(encoder, Target(classes=classes), fit, Recipe.of("linear", parameters).parameters())
