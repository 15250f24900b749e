"""Updating a linear model with more rows: `partial_fit` on raw chunks, and a saved model on new data."""

import dataclasses
import math
from typing import Any

import numpy as np

from downslope.data import growth
from downslope.data.blocks import Block
from downslope.data.inputs import as_table, check_width, is_numeric, is_sparse, refuse_rows
from downslope.data.matrix_encoding import MatrixEncoder, refuse_infinite, row_major
from downslope.data.sources import Source
from downslope.data.targets import MOST_CLASSES, Target, check_classes, factorise
from downslope.linear.epochs.stream import OnlinePenalty, Stream
from downslope.linear.fitting import HUBER_REACH
from downslope.linear.model import LinearModel
from downslope.parts.fits import Fit, History
from downslope.parts.losses import LOSSES, Goal
from downslope.parts.rows import Rows
from downslope.runtime.errors import DownslopeError, listing
from downslope.runtime.forks import needs_polars
from downslope.runtime.threads import single_threaded_blas
from downslope.training.coefficients import linear_part
from downslope.training.datasets import Dataset, Encoder, source_of
from downslope.training.model import Model
from downslope.training.recipes import Recipe

CERTAIN = 40.0  # the score of the only class so far
DELTA_MEMORY = 500  # rows over which an automatic Huber delta follows the residuals


def update_model(model: Model, dataset: Dataset, recipe: Recipe | None = None) -> Model:
    """A new model that has also learned from `dataset`, in one shuffled pass. `model` is not changed.

    The old rows keep a say in step with their number. The dataset is encoded by the model's own encoder,
    or by one that `data.growth` has grown from it, and its classes include the model's.
    """
    recipe = recipe or Recipe.of("linear", model.parameters)
    with single_threaded_blas():
        return OnlineTrainer(model).learn(dataset, recipe)


class OnlineTrainer:
    """The state between chunks. A chunk that is refused leaves it as it was."""

    def __init__(self, model: Model | None = None) -> None:
        self.model, self.history = model, History()
        self._stream: Stream | None = None
        self._class_totals: dict[Any, float] = {}

    @needs_polars(lambda _, X, *__, **___: not is_numeric(X))
    def dataset_of(
        self, X: Any, y: Any, classify: bool, classes: Any, weights: Any, offsets: Any, threads: int
    ) -> Dataset:
        """Encode a raw chunk, with whatever columns, levels and labels it adds to those so far."""
        table = as_table(X)
        for count, what in zip(table.shape, ("sample", "feature"), strict=True):
            if count == 0:
                raise DownslopeError(
                    f"X has 0 {what}(s) (shape={table.shape}), and partial_fit needs 1 or more."
                )
        target = self.model.target if self.model else Target(str(getattr(y, "name", None) or "y"))
        if classify:
            labels = [target.classes, None if classes is None else factorise(classes)[0], factorise(y)[0]]
            target = dataclasses.replace(target, classes=_union(target.name, labels))
        encoder, rows = self._encoded(X, table)
        source = source_of(rows, target.encode(y), weights, offsets, encoder.layout.width, threads)
        return Dataset(source, encoder, target, rows.size)

    def learn(self, dataset: Dataset, recipe: Recipe) -> Model:
        settings, goal = recipe.settings, recipe.goal(max(dataset.classes, 2) if dataset.classes else 0)
        _check_domain(dataset, goal)
        source = self._weighted(dataset, recipe.class_weight)
        stream = self._stream_for(dataset, goal, settings.fit_intercept)
        self._stream = None  # until all is well: after a failure, the next chunk resumes from the last model
        if math.isnan(goal.shape.delta):
            goal = goal._replace(shape=goal.shape._replace(delta=self._huber_delta(source[0], stream)))
        stream.goal, stream.loss = goal, goal.loss
        alpha = None if settings.alpha == "auto" else float(settings.alpha)
        penalty = OnlinePenalty(alpha, settings.l1_ratio, settings.standardize)
        rate = None if settings.learning_rate == "auto" else float(settings.learning_rate)
        loss = stream.learn(source, penalty, recipe.seed() if settings.shuffle else None, rate)
        self.history.add(loss, stream.rate)
        predictor = stream.model()
        if dataset.classes == 1:
            coef = np.zeros(predictor.centred_coef.shape)
            coef[-1] = -CERTAIN
            predictor = LinearModel(
                predictor.layout, coef, predictor.centre, predictor.mean, predictor.spread
            )
        facts = {"alpha": stream.alpha, "rows": stream.rows, "optimizer": "online"}
        fit = Fit(predictor, goal, self.history, False, facts)
        self.model = Model(dataset.encoder, dataset.target, fit, recipe.parameters(), source.threads)
        self._stream = stream
        return self.model

    def _encoded(self, X: Any, table: Any) -> tuple[Encoder, Rows]:
        encoder = self.model.encoder if self.model else _blank_encoder(table)
        if not isinstance(encoder, MatrixEncoder):
            return _encoded_frame(encoder, X, table, self.model.fit.facts.get("rows", 0) if self.model else 0)
        if encoder.sparse:
            return encoder, encoder.encode(table)
        check_width(table.shape[1], encoder.width)
        numbers = row_major(table) if isinstance(table, np.ndarray) else encoder.encode(table).numbers
        refuse_infinite(numbers)
        encoder = growth.grown_matrix(encoder, numbers)
        return encoder, encoder.with_flags(Rows.of(numbers))

    def _stream_for(self, dataset: Dataset, goal: Goal, fit_intercept: bool) -> Stream:
        """The stream so far, widened to the dataset's columns and classes."""
        model, stream, layout = self.model, self._stream, dataset.encoder.layout
        if model is None:
            return Stream(layout, goal, fit_intercept)
        if goal.name != model.fit.goal.name:
            raise DownslopeError(
                f'A model with loss "{model.fit.goal.name}" cannot go on with "{goal.name}". Train a new one.'
            )
        if stream is None or stream.fit_intercept != fit_intercept:
            facts = model.fit.facts
            stream = Stream(model.encoder.layout, model.fit.goal, fit_intercept)
            stream.resume(linear_part(model), facts.get("rows") or dataset.rows, facts.get("alpha"))
        if layout is not stream.layout and layout != stream.layout:
            stream.widen(layout, growth.places_in(dataset.encoder, model.encoder))
        if dataset.target.classes is not None and dataset.classes > len(model.classes_):
            stream.add_classes(goal, dataset.target.encode(model.classes_).astype(np.intp))
        return stream

    def _weighted(self, dataset: Dataset, class_weight: Any) -> Source[Block]:
        if class_weight is None or dataset.target.classes is None:
            return dataset.source
        labels, seen = dataset.target.classes.tolist(), self._class_totals
        if class_weight == "balanced":
            count = len(labels)
            more = dataset.source.total(lambda b: np.bincount(b.targets.astype(np.intp), b.weights, count))
            totals = more + [seen.get(label, 0.0) for label in labels]
            seen.update(zip(labels, totals, strict=True))
            factors = totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))
        else:  # a label that it names may be still to come, and a saved model's keys are text
            factors = np.array([class_weight.get(label, class_weight.get(str(label), 1)) for label in labels])
        return dataset.source.view(lambda block: block.reweighted(factors[block.targets.astype(np.intp)]))

    def _huber_delta(self, block: Block, stream: Stream) -> float:
        """It follows the median residual of the model so far on fresh rows."""
        targets = block.targets - block.offsets if len(block.offsets) else block.targets
        guesses = stream.model().scores(block.rows)[:, 0] if stream.rows else np.median(targets)
        misses = np.abs(targets - guesses)[block.weights > 0]
        before = self.model.fit.goal.shape.delta if self.model else 1.0
        found = HUBER_REACH * float(np.median(misses)) if misses.any() else before
        share = min(1.0, len(misses) / min(DELTA_MEMORY, stream.rows or 1))
        return before + share * ((found or before) - before)


def _blank_encoder(table: Any) -> Encoder:
    if is_sparse(table) or isinstance(table, np.ndarray):
        return MatrixEncoder(table.shape[1], is_sparse(table))
    from downslope.data.columns import Column
    from downslope.data.frame_encoding import FrameEncoder

    return FrameEncoder([Column(name, "unused", "empty") for name in table.columns])


def _encoded_frame(encoder: Any, X: Any, table: Any, earlier_rows: int) -> tuple[Encoder, Rows]:
    from downslope.data.inputs import as_frame, is_frame
    from downslope.data.reading import type_frame
    from downslope.data.summaries import Summary

    if not is_frame(X):
        check_width(table.shape[1], len(encoder.columns))
        columns = table if hasattr(table, "columns") else (table.toarray() if is_sparse(table) else table).T
        table = as_frame(dict(zip(encoder.names, columns, strict=True)))
    encoder.require(table.columns, "The chunk")
    undecided = [c.name for c in encoder.columns if growth.is_undecided(c) and c.name in table.columns]
    kinds = {name: kind for name, kind in encoder.kinds.items() if name not in undecided}
    if not (kinds or undecided):
        return encoder, encoder.encode_typed(table)
    typed, hints = type_frame(table[[*kinds, *undecided]], kinds, encoder.hints)
    summaries = [Summary.of(column, kinds.get(column.name) in ("category", "text")) for column in typed]
    encoder = growth.grown_frame(encoder, summaries, earlier_rows + table.height)
    if hints.keys() - encoder.hints.keys():
        encoder = dataclasses.replace(encoder, hints={**hints, **encoder.hints})
    return encoder, encoder.encode_typed(typed)


def _union(name: str, groups: list[np.ndarray | None]) -> np.ndarray:
    """Sorted labels, of the first group's type unless a later one adds to them."""
    known, *others = (np.unique(group) for group in groups if group is not None)
    for labels in others:
        if fresh := set(labels.tolist()) - set(known.tolist()):
            if isinstance(next(iter(fresh)), str) != isinstance(known.tolist()[0], str):
                raise DownslopeError(
                    f"Labels must be of one type, but {listing(map(repr, fresh))} follow "
                    f"{listing(map(repr, known.tolist()))}."
                )
            known = np.union1d(known, labels)
    if len(known) > MOST_CLASSES:
        check_classes(name, known)
    if known.dtype.kind == "f" and len(known) > 2 and (known % 1).any():
        raise DownslopeError("Unknown label type: continuous. For a quantity, use a regressor.")
    return known


def _check_domain(dataset: Dataset, goal: Goal) -> None:
    domain, name = LOSSES[goal.name].domain, dataset.target.name
    for block in dataset.source if domain in ("positive", "non-negative") else ():
        bad = block.targets <= 0 if domain == "positive" else block.targets < 0
        refuse_rows(
            bad, block.targets, f'With loss "{goal.name}", "{name}" must be {domain}', block.row_numbers
        )
