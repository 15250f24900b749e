"""A model applied to files and frames, batch by batch: predictions and scores."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import polars as pl

from downslope.data.blocks import Block
from downslope.data.frame_encoding import FrameEncoder
from downslope.data.inputs import as_frame
from downslope.data.reading import Kind, ReadOptions, Table, find_inputs, is_libsvm, open_table, type_frame
from downslope.data.sources import MemorySource
from downslope.parts import links
from downslope.runtime import progress
from downslope.runtime.errors import DownslopeError
from downslope.training import sparse_files
from downslope.training.metrics import Metrics, Tally
from downslope.training.model import Model
from downslope.training.roles import block_of, offsets_of, skipped_note, with_target
from downslope.training.tables import paths_of

Result = TypeVar("Result")


def predict_files(
    model: Model,
    paths: Sequence[Any],
    reading: ReadOptions,
    consume: Callable[[Iterator[pl.DataFrame]], Result],
) -> tuple[Result, list[str]]:
    """Hand `consume` the predictions, one row per input row, and return its result and notes for the user."""
    paths = find_inputs(paths)
    if is_libsvm(paths[0]):
        batches = sparse_files.libsvm_batches(paths, _unnamed_width(model))
        return consume(_prediction_table(model, model.scores(matrix)) for _, matrix in batches), []
    table, columns = _open(model, paths, reading, labelled=False)

    def predictions(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for batch, row_numbers in _numbered(batches, "Predicting"):
            if isinstance(model.encoder, FrameEncoder):
                rows = model.encoder.encode_typed(batch, row_numbers)
            else:
                rows = model.encoder.encode(batch)
            yield _prediction_table(
                model, model.scores_of(rows, offsets_of(batch, model.target, row_numbers))
            )

    return table.read(lambda batches: consume(predictions(batches)), columns), list(table.notes)


def read_whole(model: Model, path: Any) -> Any:
    files = find_inputs([path])
    if is_libsvm(files[0]):
        from scipy.sparse import vstack

        return vstack(
            [matrix for _, matrix in sparse_files.libsvm_batches(files, _unnamed_width(model))], "csr"
        )
    table, columns = _open(model, files, ReadOptions(), labelled=False)
    return table.frame(columns)


def evaluate(model: Model, data: Any, reading: ReadOptions | None = None) -> tuple[Metrics, list[str]]:
    """The scores, and notes for the user."""
    paths, target, encoder = paths_of(data), model.target, model.encoder
    if paths is not None and is_libsvm((paths := find_inputs(paths))[0]):
        batches = sparse_files.libsvm_batches(paths, _unnamed_width(model))
        return _scores(model, (Block.of(encoder.encode(X), target.encode(y)) for y, X in batches)), []
    if not isinstance(encoder, FrameEncoder):
        raise DownslopeError(
            "This model was fitted on unnamed columns, so it cannot find a target in a table."
        )
    skipped = 0

    def blocks(batches: Iterable[pl.DataFrame]) -> Iterator[Block]:
        nonlocal skipped
        skipped = 0
        for batch, row_numbers in _numbered(batches, "Scoring"):
            labelled, kept = with_target(batch, target.name)
            skipped += batch.height - labelled.height
            yield block_of(
                encoder.encode_typed(labelled, row_numbers[kept]), labelled, target, row_numbers[kept]
            )

    if paths is None:
        frame = as_frame(data)
        expected = _expected(model, labelled=True)
        encoder.require(frame.columns, "The data")
        if target.name not in frame.columns:
            raise DownslopeError(f'The data has no column "{target.name}", which is the model\'s target.')
        frame = frame[[name for name in frame.columns if name in expected or name == target.name]]
        metrics, notes = _scores(model, blocks([type_frame(frame, expected, encoder.hints)[0]])), []
    else:
        table, columns = _open(model, paths, reading or ReadOptions(), labelled=True)
        metrics, notes = (
            table.read(lambda batches: _scores(model, blocks(batches)), columns),
            list(table.notes),
        )
    return metrics, notes + skipped_note(skipped, target.name)


def _scores(model: Model, blocks: Iterable[Block]) -> Metrics:
    def tally(block: Block) -> Tally:
        return MemorySource(block.cut(), model.threads).total(
            functools.partial(Tally.of, model.fit), Tally.merged
        )

    total = None
    for block in blocks:
        total = tally(block) if total is None else total.merged(tally(block))
    if total is None or not total.rows:
        raise DownslopeError(f'No row has a value in the target "{model.target.name}".')
    return total.metrics(model.fit.goal)


def _expected(model: Model, labelled: bool) -> dict[str, Kind]:
    assert isinstance(model.encoder, FrameEncoder)
    target, expected = model.target, dict(model.encoder.kinds)
    expected |= {
        name: "number" for name in (target.offset, target.exposure, labelled and target.weight) if name
    }
    if labelled:
        sample = 0.0 if target.classes is None else target.classes[:1].tolist()[0]
        kinds: dict[type, Kind] = {str: "category", bool: "boolean", int: "number", float: "number"}
        expected[target.name] = kinds.get(type(sample), "date")
    return expected


def _open(
    model: Model, paths: Sequence[Any], reading: ReadOptions, labelled: bool
) -> tuple[Table, list[str]]:
    """The table, read as the model's columns were, and the columns to take from it."""
    encoder, target = model.encoder, model.target
    if not isinstance(encoder, FrameEncoder):
        table = open_table(paths, reading)
        return table, list(table.names)
    expected = _expected(model, labelled)
    spellings = {column.name: column.levels for column in encoder.columns if column.kind == "category"}
    if target.classes is not None and expected.get(target.name) == "category":
        spellings[target.name] = tuple(target.classes)
    table = open_table(paths, reading, expected, spellings, encoder.hints)
    encoder.require(table.names, table.name)
    if labelled:
        table.find(target.name)
    return table, [name for name in table.names if name in expected]


def _numbered(batches: Iterable[pl.DataFrame], stage: str) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
    done = 0
    for batch in batches:
        yield batch, np.arange(done, done + batch.height)
        done += batch.height
        progress.report(stage, done, unit="rows")


def _unnamed_width(model: Model) -> int:
    if isinstance(model.encoder, FrameEncoder):
        raise DownslopeError("This model needs named columns, which a LIBSVM file does not have.")
    return model.encoder.width


def _prediction_table(model: Model, scores: np.ndarray) -> pl.DataFrame:
    predictions = model.predictions_from(scores)
    columns = {"prediction": predictions.tolist() if predictions.dtype == object else predictions}
    if model.fit.goal.classes and links.has_probabilities(model.fit.goal.name):
        chances = links.probabilities(model.fit.goal, scores)
        columns |= {
            f"probability_{label}": own for label, own in zip(model.classes_.tolist(), chances.T, strict=True)
        }
    return pl.DataFrame(columns)
