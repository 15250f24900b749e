"""A dataset whose blocks are on a cluster's workers."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from downslope.data.blocks import Block
from downslope.data.sources import Source
from downslope.data.stored_source import StoredSource
from downslope.runtime.errors import DownslopeError
from downslope.runtime.memory import Budget
from downslope.training.cluster.connection import Cluster
from downslope.training.cluster.parts import Part
from downslope.training.cluster.reading import read_everywhere
from downslope.training.cluster.rounds import Spread
from downslope.training.cluster.source import ClusterSource
from downslope.training.datasets import Dataset
from downslope.training.encoding import Encoding
from downslope.training.model import Model
from downslope.training.origins import Origin, Purpose
from downslope.training.staging import Findings, Staged, united
from downslope.training.tables import staged_from

Survey = tuple[
    Findings, list[tuple[int, int]], Budget
]  # with each part's lines and rows, and the least budget


def load_on_cluster(
    data: Any,
    purpose: Purpose,
    task: str,
    threads: int,
    memory: str | int | None,
    client: Any,
    earlier: Model | None,
) -> Dataset:
    cluster = Cluster(client)
    spread, reading = read_everywhere(cluster, data, purpose, _stage, memory)
    findings, sizes, budget = _survey(spread)
    if findings.conflicts:
        del spread
        spread, reading = read_everywhere(cluster, data, purpose, _stage, memory, findings.conflicts)
        findings, sizes, budget = _survey(spread)
    encoding = Encoding.of(findings, reading, task, budget, functools.partial(_all_labels, spread), earlier)
    lines, rows = [list(itertools.accumulate(counts, initial=0)) for counts in zip(*sizes, strict=True)]
    return encoding.dataset(ClusterSource(spread, functools.partial(_blocks, encoding, lines, rows), threads))


def _stage(origin: Origin, part: Part) -> Staged:
    return staged_from(origin, part.store)


def _survey(spread: Spread) -> Survey:
    def look(part: Part) -> Survey:
        findings = part.content.made.findings
        return findings, [(findings.lines, findings.rows)], part.store.budget

    return spread.total(look, lambda a, b: (a[0].merged(b[0]), a[1] + b[1], min(a[2], b[2])))


def _all_labels(spread: Spread, names: Sequence[str]) -> Mapping[str, pl.Series]:
    return spread.total(
        lambda part: part.content.made.labels(names),
        lambda mine, theirs: {name: united([mine[name], theirs[name]]) for name in names},
    )


def _blocks(
    encoding: Encoding, first_lines: Sequence[int], first_rows: Sequence[int], part: Part
) -> Source[Block]:
    staged, at = part.content.made, part.position
    if staged.findings.rows != first_rows[at + 1] - first_rows[at]:
        raise DownslopeError(
            f"Part {at + 1} of the input had other rows when it was read again. It must not change."
        )
    part.store.reserve(encoding.reserved_bytes)
    kept = encoding.blocks(staged, part.store, part.threads, first_lines[at], first_rows[at])
    return StoredSource(kept, part.store, part.threads)
