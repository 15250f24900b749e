"""A linear model's coefficients by name."""

from typing import TYPE_CHECKING, Any

import numpy as np

from downslope.linear.model import LinearModel
from downslope.runtime.checks import check_number
from downslope.runtime.errors import DownslopeError
from downslope.training.model import Model

if TYPE_CHECKING:
    import polars as pl

    from downslope.training.datasets import Dataset

INTERCEPT = "(intercept)"


def linear_part(model: Model) -> LinearModel:
    if not isinstance(model.fit.predictor, LinearModel):
        raise DownslopeError(
            f"A {model.kind} model has no coefficients. See feature_importances_ and explain()."
        )
    return model.fit.predictor


def named_positions(model: "Model | Dataset", flags: bool = True) -> np.ndarray:
    """The coefficients that have names: all but hashed words and each category's slot for unknown levels."""
    layout = model.encoder.layout
    named, starts = np.ones(layout.width, bool), layout.category_starts.tolist()
    for start, category in zip(starts, layout.categories, strict=False):
        named[start : start + (2 if category.part == "missing" and not flags else 1)] = False
    named[starts[-1] :] = not layout.words
    return np.flatnonzero(named)


def terms(model: Model) -> np.ndarray:
    """A name for every coefficient, such as `age`, `city=Oslo` or `day.month=Jan`."""
    layout, inputs = model.encoder.layout, model.encoder.names

    def title(feature: Any) -> str:
        return inputs[feature.owner] + (
            "" if feature.part in ("value", "missing", "moment") else f".{feature.part}"
        )

    names = [title(number) for number in layout.numbers]
    for category in layout.categories:
        names += [
            f"{title(category)}={level}" for level in ["(unknown)", *model.encoder.level_names(category)]
        ]
    return np.array(names + ([""] * layout.sparse if layout.words else inputs[: layout.sparse]), object)


def coefficient_table(model: Model, confidence: float = 0.95) -> "pl.DataFrame":
    """`strength` is how far the term moves the score across the training rows."""
    import polars as pl

    check_number("confidence", confidence, above=0, below=1)
    linear, named = linear_part(model), named_positions(model)
    names, outputs = [INTERCEPT, *terms(model)[named]], model.fit.goal.outputs
    coef = np.column_stack([linear.intercept, linear.coef[:, named]]).ravel()
    columns: dict[str, Any] = {"class": np.repeat(model.classes_, len(names)).tolist()} if outputs > 1 else {}
    columns |= {"term": names * outputs, "coef": coef}
    columns["strength"] = np.column_stack([np.full(outputs, np.nan), linear.strengths()[named].T]).ravel()
    if linear.errors is not None:
        columns |= _inference(model, coef, linear.errors[np.append(-1, named), 0], confidence)
    return pl.DataFrame(columns, nan_to_null=True)


def _inference(
    model: Model, coef: np.ndarray, errors: np.ndarray, confidence: float
) -> dict[str, np.ndarray]:
    """Student's t for least squares, and the normal otherwise, as statsmodels' OLS and GLM do."""
    from scipy.special import stdtr, stdtrit

    degrees = model.fit.facts["residual_degrees"] if model.fit.goal.name == "squared_error" else np.inf
    reach = stdtrit(degrees, (1 + confidence) / 2) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        p_value = 2 * stdtr(degrees, -np.abs(coef / errors))
    return {"std_error": errors, "low": coef - reach, "high": coef + reach, "p_value": p_value}
