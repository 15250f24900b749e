"""Scores and predictions that a cluster's workers compute from their own parts."""

import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import polars as pl

from downslope.data.store import Family, Kept
from downslope.runtime import progress
from downslope.training.applying import Scored, predictions, scored
from downslope.training.cluster.connection import Cluster
from downslope.training.cluster.parts import Part
from downslope.training.cluster.reading import read_everywhere
from downslope.training.drift import Drift
from downslope.training.model import Model
from downslope.training.origins import Batch, Origin, Purpose

Result = TypeVar("Result")


class Predicted(NamedTuple):
    tables: list[Kept[list[pl.Series]]]
    drift: Drift


def score_on_cluster(
    model: Model, data: Any, purpose: Purpose, memory: str | int | None, client: Any
) -> tuple[Scored, list[str]]:
    def score(origin: Origin, part: Part) -> Scored:
        return origin.read(
            functools.partial(scored, _on(part, model)), part.store.budget.batch_bytes, "Scoring"
        )

    spread, reading = read_everywhere(Cluster(client), data, purpose, score, memory)
    return spread.total(lambda part: part.content.made, Scored.merged), list(reading.notes)


def predict_on_cluster(
    model: Model,
    data: Any,
    purpose: Purpose,
    consume: Callable[[Iterator[pl.DataFrame]], Result],
    memory: str | int | None,
    client: Any,
) -> tuple[Result, list[str], Drift]:
    """The predictions wait on the workers, and come here in order, a batch at a time."""

    def predict(origin: Origin, part: Part) -> Predicted:
        family, own = Family(part.store), _on(part, model)

        def kept(batches: Iterator[Batch]) -> Predicted:
            tables = predictions(own, batches, drift := Drift())
            return Predicted([family.keep(table.get_columns()) for table in tables], drift)

        return origin.read(kept, part.store.budget.batch_bytes, "Predicting")

    spread, reading = read_everywhere(Cluster(client), data, purpose, predict, memory)

    def tables() -> Iterator[pl.DataFrame]:
        done = 0
        for position, rows in enumerate(spread.total(lambda part: [_rows(part)], operator.add)):
            first = done
            while True:
                table = spread.total(
                    functools.partial(_batch_from, done - first), operator.add, only=position
                )
                done += table.height
                progress.report("Predicting", done, unit="rows")
                yield table
                if done - first == rows:
                    break

    drift = spread.total(lambda part: part.content.made.drift, Drift.merged)
    return consume(tables()), list(reading.notes), drift


def _on(part: Part, model: Model) -> Model:
    own = copy.copy(model)
    own.threads = part.threads
    return own


def _rows(part: Part) -> int:
    return sum(len(kept.get()[0]) for kept in part.content.made.tables)


def _batch_from(row: int, part: Part) -> pl.DataFrame:
    """By row, since a worker that reads the part again may cut other batches."""
    table = pl.DataFrame()
    for kept in part.content.made.tables:
        table = pl.DataFrame(kept.get())
        if row < table.height:
            break
        row -= table.height
    return table.slice(row)
