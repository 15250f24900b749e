"""From settings to a plan: how long to run, what counts as progress, and when to lower the step size."""

import math

from downslope.linear.epochs.descent import Descent
from downslope.linear.epochs.driver import Plan
from downslope.linear.settings import LinearSettings

EPOCHS, BATCH_EPOCHS = 1000, 10_000
TOLERANCE, BATCH_TOLERANCE = 1e-5, 1e-9
PATIENCE = 5  # epochs
FEW_UPDATES, MANY_UPDATES = 200, 5000  # without a gain: too few to judge by, and plenty
LEAST_SHARE = 1e-4  # of the first step size, where an adaptive schedule ends
NOISELESS = 1e-8  # a share of the constant model's loss that counts as none


def plan_for(settings: LinearSettings, updates: float, descent: Descent, constant_loss: float) -> Plan:
    """`updates` are those of one epoch."""
    exact, automatic = updates == 1, settings.learning_rate == "auto"
    usual = BATCH_TOLERANCE if exact else TOLERANCE
    tol = usual if settings.tol is None or settings.tol == "auto" else settings.tol
    # Held-out rows cannot confirm fine gains, so theirs are measured against the constant model, like R².
    floor = constant_loss * (1 if settings.early_stopping else NOISELESS)
    # An average is quiet enough for early stopping to judge at its first stall.
    stops_at_once = settings.early_stopping and descent.walk.average_from < math.inf
    self_tuning = automatic and settings.schedule == "auto" and not stops_at_once
    patience = PATIENCE if settings.n_iter_no_change == "auto" else settings.n_iter_no_change
    if settings.n_iter_no_change == "auto" and self_tuning and not exact:
        patience = math.ceil(min(max(PATIENCE * updates, FEW_UPDATES), MANY_UPDATES) / updates - 1e-9)
    return Plan(
        (BATCH_EPOCHS if exact else EPOCHS) if settings.max_iter == "auto" else settings.max_iter,
        lambda merit: tol * max(merit, floor),
        patience,
        may_stop=settings.tol is not None,
        least_rate=descent.rate * LEAST_SHARE if self_tuning or settings.schedule == "adaptive" else math.inf,
        until_quiet=self_tuning,
        keeps_best=automatic or bool(settings.early_stopping),
    )
