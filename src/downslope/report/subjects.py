"""What users hand to a plot, brought to one form: models by label, and a bounded sample of scored rows."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.data.blocks import Block
from downslope.data.folds import weighted_rows
from downslope.data.sources import Source
from downslope.parts import links
from downslope.parts.rows import Rows
from downslope.report.style import plain
from downslope.runtime.errors import DownslopeError
from downslope.studies.comparison import Comparison
from downslope.training.datasets import source_of
from downslope.training.evidence import EVIDENCE, Evidence
from downslope.training.model import Model


def model_of(given: Any) -> Model:
    """A comparison stands for its best run."""
    if isinstance(given, Comparison):
        if not (given.best and given.best.model):
            raise DownslopeError("No run of this comparison gave a model.")
        return given.best.model
    model = given._model if hasattr(type(given), "_model") else given  # an unfitted estimator says so
    if not isinstance(model, Model):
        raise DownslopeError(
            f"Give a downslope model or a fitted estimator, not this {type(given).__name__}."
        )
    return model


def models_of(given: Any) -> dict[str, Model]:
    """A lone model has an empty label."""
    if isinstance(given, Comparison):
        given = {run.name: run.model for run in given.runs if run.model}
    models = given if isinstance(given, Mapping) else {"": given}
    if not models:
        raise DownslopeError("There is no fitted model to draw.")
    return {str(label): model_of(model) for label, model in models.items()}


class Scored:
    """A sample of labelled rows, and what a model makes of them."""

    def __init__(self, model: Model, evidence: Evidence) -> None:
        self.encoder, self.target, self.layout = model.encoder, model.target, model.encoder.layout
        self.fit, self.block = evidence
        self.goal, self.name = self.fit.goal, plain(model.target.name, 28)
        self.actual, self.weights = self.block.targets, self.block.weights

    @classmethod
    def of(cls, given: Any, X: Any = None, y: Any = None, task: str | None = None) -> "Scored":
        if isinstance(given, Scored):
            return given
        model = model_of(given)
        if task not in (None, model.task):
            raise DownslopeError(f"This plot is for {task}, and the model is for {model.task}.")
        if X is None:
            if model not in EVIDENCE:
                raise DownslopeError(
                    "This model holds no rows to draw. Give X and y, or a table with the target."
                )
            return cls(model, EVIDENCE[model])
        source: Source[Block]
        if y is None:
            from downslope.training.applying import labelled_source

            source = labelled_source(model, X, None, model.threads)[0]
        else:
            source = source_of(model.encoder.encode(X), model.target.encode(y), None, None, 0, model.threads)
        return cls(model, Evidence.of(model.fit, source, weighted_rows(source)))

    @functools.cached_property
    def scores(self) -> np.ndarray:
        return self.scores_of(self.block)

    def scores_of(self, block: Block) -> np.ndarray:
        return self.fit.predictor.scores(block.rows) + (block.offsets[:, None] if len(block.offsets) else 0)

    def outcomes(self, scores: np.ndarray) -> np.ndarray:
        """Shape (rows, outputs): quantities, probabilities, or scores where a loss has no probabilities."""
        if not self.goal.classes:
            return links.means(self.goal, scores)[:, None]
        if not links.has_probabilities(self.goal.name):
            return scores
        return links.probabilities(self.goal, scores)[:, -self.goal.outputs :]

    @property
    def labels(self) -> list[Any]:
        assert self.target.classes is not None
        return self.target.classes.tolist()

    @property
    def is_plain(self) -> bool:
        """Whether numbers, with at most their flags for missing, are all that the model reads."""
        parts = {feature.part for feature in (*self.layout.numbers, *self.layout.categories)}
        levels = any(category.part == "value" for category in self.layout.categories)
        return parts <= {"value", "missing"} and not levels and not self.layout.sparse

    def rows_at(self, *numbers: np.ndarray) -> Rows:
        """For a model that `is_plain`."""
        table = np.column_stack(numbers).astype(self.block.rows.numbers.dtype)
        return Rows.of(table, np.zeros((len(table), len(self.layout.categories))))

    def number_name(self, place: int) -> str:
        return plain(self.encoder.names[self.layout.numbers[place].owner])
