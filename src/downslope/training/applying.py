"""A model applied to files and frames, batch by batch: predictions and scores."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from downslope.data.blocks import Block
from downslope.data.frame_encoding import FrameEncoder
from downslope.data.reading import ReadOptions
from downslope.data.sources import MemorySource, Source
from downslope.data.store import Family, Store
from downslope.data.stored_source import StoredSource
from downslope.parts import links
from downslope.parts.rows import Rows
from downslope.runtime.errors import DownslopeError
from downslope.runtime.memory import MB, Budget
from downslope.training.drift import Drift
from downslope.training.metrics import Metrics, Tally
from downslope.training.model import Model
from downslope.training.origins import LABEL, Batch, Encodes, Purpose, open_origin
from downslope.training.roles import block_of, offsets_of, skipped_note, with_target
from downslope.training.tables import is_for_cluster

Result = TypeVar("Result")

BATCH_BYTES = 16 * MB
MOST_SCORES = 1 << 21  # at a time, since many classes make a row's answer far larger than the row


class Scored(NamedTuple):
    """They merge, from batch to batch and from machine to machine."""

    skipped: int  # rows with no target
    tally: Tally | None = None

    def merged(self, other: "Scored") -> "Scored":
        both = self.tally.merged(other.tally) if self.tally and other.tally else self.tally or other.tally
        return Scored(self.skipped + other.skipped, both)


def predict_files(
    model: Model,
    data: Any,
    reading: ReadOptions | None,
    consume: Callable[[Iterator[pl.DataFrame]], Result],
    memory: str | int | None = None,
    client: Any = None,
) -> tuple[Result, list[str], Drift]:
    """Hand `consume` the predictions, one row per input row. Return its result, notes and the rows' drift."""
    purpose = Purpose.of(model, reading, labelled=False)
    if is_for_cluster(data, client):
        from downslope.training.cluster.applying import predict_on_cluster

        result, notes, drift = predict_on_cluster(model, data, purpose, consume, memory, client)
    else:
        origin = open_origin(data, purpose)
        result, drift = origin.read(
            lambda batches: (consume(predictions(model, batches, found := Drift())), found),
            _batch_bytes(memory),
            "Predicting",
        )
        notes = list(origin.reading.notes)
    return result, notes + model.scorer.watch.notes(drift), drift


def evaluate(
    model: Model,
    data: Any,
    reading: ReadOptions | None = None,
    memory: str | int | None = None,
    client: Any = None,
) -> tuple[Metrics, list[str]]:
    """The scores, and notes for the user."""
    purpose = Purpose.of(model, reading, labelled=True)
    if is_for_cluster(data, client):
        from downslope.training.cluster.applying import score_on_cluster

        total, notes = score_on_cluster(model, data, purpose, memory, client)
    else:
        origin = open_origin(data, purpose)
        total = origin.read(lambda batches: scored(model, batches), _batch_bytes(memory), "Scoring")
        notes = list(origin.reading.notes)
    if total.tally is None or not total.tally.rows:
        raise _no_target(model)
    return total.tally.metrics(model.fit.goal), notes + skipped_note(total.skipped, model.target.name)


def over_rows(
    model: Model, data: Any, work: Callable[[Rows, np.ndarray | None], np.ndarray], offsets: bool
) -> tuple[np.ndarray, Drift]:
    """`work(rows, offsets)` for each batch of a file or lazy frame, joined. Only the results are held."""

    def joined(batches: Iterator[Batch]) -> tuple[np.ndarray, Drift]:
        drift = Drift()
        return np.concatenate([work(*encoded) for encoded in _encoded(model, batches, offsets, drift)]), drift

    return open_origin(data, Purpose.of(model, None, labelled=False)).read(joined, BATCH_BYTES, "Predicting")


def labelled_source(
    model: Encodes, data: Any, reading: ReadOptions | None, threads: int
) -> tuple[Source[Block], list[str]]:
    """Another table's rows in the encoding of a model or dataset, and notes for the user."""
    origin, store = open_origin(data, Purpose.of(model, reading, labelled=True)), Store(Budget.of(None))

    def kept(batches: Iterator[Batch]) -> tuple[Source[Block], int]:
        family, blocks, skipped = Family(store), [], 0
        for block, lines in _labelled(model, batches):
            blocks += [family.keep(piece) for piece in block.cut() if piece.size]
            skipped += lines - block.size
        return StoredSource(blocks, store, threads), skipped

    source, skipped = origin.read(kept, BATCH_BYTES, "Reading")
    if not len(source):
        raise _no_target(model)
    return source, [*origin.reading.notes, *skipped_note(skipped, model.target.name)]


def predictions(model: Model, batches: Iterable[Batch], drift: Drift) -> Iterator[pl.DataFrame]:
    """Each batch is also added to `drift`."""
    for rows, offsets in _encoded(model, batches, True, drift):
        yield _prediction_table(model, model.scores_of(rows, offsets))


def scored(model: Model, batches: Iterable[Batch]) -> Scored:
    total, tally = Scored(0), functools.partial(Tally.of, model.fit)
    for block, lines in _labelled(model, batches):
        pieces = (
            [own.between(*run) for own in block.cut() for run in _runs(own.size, model)] if block.size else []
        )
        found = MemorySource(pieces, model.threads).total(tally, Tally.merged) if pieces else None
        total = total.merged(Scored(lines - block.size, found))
    return total


def _encoded(
    model: Model, batches: Iterable[Batch], with_offsets: bool, drift: Drift
) -> Iterator[tuple[Rows, np.ndarray | None]]:
    done = 0
    for frame, rows in batches:
        row_numbers, done = np.arange(done, done + frame.height), done + frame.height
        unseen, by_position = {}, False
        if isinstance(model.encoder, FrameEncoder):
            rows = model.encoder.encode_typed(frame, row_numbers)
            unseen = model.encoder.unseen(frame, rows)
        elif rows is None:
            matrix, by_position = model.encoder.matrix_of(frame)
            rows = model.encoder.encode(matrix)
        elif not model.encoder.sparse:
            rows = model.encoder.encode(_matrix(rows, model.encoder.width))
        drift.add(rows.size, unseen, model.scorer.watch.far(rows.numbers), by_position)
        offsets = offsets_of(frame, model.target, row_numbers) if with_offsets else None
        for start, stop in _runs(rows.size, model):
            yield rows.between(start, stop), None if offsets is None else offsets[start:stop]


def _labelled(model: Encodes, batches: Iterable[Batch]) -> Iterator[tuple[Block, int]]:
    """The rows of each batch that have a target, and how many rows it had in all."""
    encoder, target, lines, first_row = model.encoder, model.target, 0, 0
    for frame, rows in batches:
        if rows is not None:
            assert not isinstance(encoder, FrameEncoder)
            rows = rows if encoder.sparse else encoder.encode(_matrix(rows, encoder.width))
            block = Block.of(rows, target.encode(frame[LABEL].to_numpy()), first_row=first_row)
        else:
            assert isinstance(encoder, FrameEncoder)
            labelled, kept = with_target(frame, target.name)
            block = block_of(
                encoder.encode_typed(labelled, lines + kept), labelled, target, lines + kept, first_row
            )
        lines, first_row = lines + frame.height, first_row + block.size
        yield block, frame.height


def _matrix(rows: Rows, width: int) -> Any:
    from scipy.sparse import csr_array

    return csr_array(
        (rows.values, rows.columns.view(np.int32), rows.starts.view(np.int64)), (rows.size, width)
    )


def _runs(rows: int, model: Model) -> list[tuple[int, int]]:
    step = MOST_SCORES // model.fit.goal.outputs
    return [(start, min(start + step, rows)) for start in range(0, max(rows, 1), step)]


def _batch_bytes(memory: str | int | None) -> int:
    return min(Budget.of(memory).batch_bytes, BATCH_BYTES)


def _no_target(model: Encodes) -> DownslopeError:
    return DownslopeError(f'No row has a value in the target "{model.target.name}".')


def _prediction_table(model: Model, scores: np.ndarray) -> pl.DataFrame:
    predictions = model.predictions_from(scores)
    columns = {"prediction": predictions.tolist() if predictions.dtype == object else predictions}
    if model.fit.goal.classes and links.has_probabilities(model.fit.goal.name):
        chances = links.probabilities(model.fit.goal, scores)
        columns |= {
            f"probability_{label}": own for label, own in zip(model.classes_.tolist(), chances.T, strict=True)
        }
    return pl.DataFrame(columns)
