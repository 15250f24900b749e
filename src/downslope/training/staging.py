"""The one pass over a table: it keeps each batch as a draft, and sums up what encoding must know."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from downslope.data.drafts import Coded, Draft
from downslope.data.store import Family, Kept, Store
from downslope.data.summaries import Summary, form_of
from downslope.data.targets import MOST_CLASSES
from downslope.parts.rows import Rows, frozen
from downslope.runtime.errors import DownslopeError
from downslope.training.origins import Batch, Reading
from downslope.training.roles import Roles, with_target


class Sheet(NamedTuple):
    """The rows of a batch that have a target."""

    features: Draft | Rows
    answers: dict[str, Coded | pl.Series]
    first_line: int  # the batch's first row among those that `stage` was given
    picks: np.ndarray | None  # where in the batch these rows were, if some were skipped

    def answer_frame(self) -> pl.DataFrame:
        return pl.DataFrame([own.cells() if isinstance(own, Coded) else own for own in self.answers.values()])

    def row_numbers(self, first_line: int) -> np.ndarray:
        return (
            first_line
            + self.first_line
            + (np.arange(self.features.size) if self.picks is None else self.picks)
        )


class Findings(NamedTuple):
    """They merge, from batch to batch and from machine to machine."""

    lines: int  # rows, with or without a target
    rows: int
    summaries: list[Summary]
    targets: pl.Series  # the distinct ones, until there are too many to be classes
    cells: int
    sparse_width: int
    conflicts: frozenset[str] = frozenset()  # columns whose batches differ in form

    def merged(self, other: "Findings") -> "Findings":
        pairs = list(zip(self.summaries, other.summaries, strict=True))
        conflicts = {a.name for a, b in pairs if a.form != b.form and not (a.is_empty or b.is_empty)}
        targets = self.targets if self.rows else other.targets
        if self.rows and other.rows and form_of(self.targets) != form_of(other.targets):
            conflicts.add(targets.name)
        elif self.rows and other.rows and len(targets) <= MOST_CLASSES:
            both = pl.concat([targets.to_frame(), other.targets.to_frame()], how="vertical_relaxed")
            targets = both.to_series().unique(maintain_order=True)
        return Findings(
            self.lines + other.lines,
            self.rows + other.rows,
            [mine if mine.name in conflicts else mine.merged(theirs).thinned() for mine, theirs in pairs],
            targets,
            self.cells + other.cells,
            max(self.sparse_width, other.sparse_width),
            self.conflicts | other.conflicts | conflicts,
        )


class Staged(NamedTuple):
    sheets: list[Kept[Sheet]]
    sizes: list[tuple[int, int]]  # each sheet's rows and cells
    findings: Findings

    def labels(self, names: Iterable[str]) -> dict[str, pl.Series]:
        """Every label of the columns whose summaries hold only a sample."""
        found = {name: [pl.Series(name, [], pl.String)] for name in names}
        for kept in self.sheets if found else ():
            draft = kept.get().features
            for name, parts in found.items():
                if isinstance(draft, Draft) and isinstance(coded := draft.others.get(name), Coded):
                    parts.append(coded.values[:-1])
                    if sum(map(len, parts)) > 2 * len(
                        parts[0]
                    ):  # so that each label is hashed only a few times
                        parts[:] = [united(parts) + ""]
        return {name: united(parts) for name, parts in found.items()}


def stage(batches: Iterable[Batch], reading: Reading, store: Store) -> Staged:
    """Nothing is refused here, since a later row may yet change a column's type."""
    family, sheets, sizes, total = Family(store), [], [], None
    as_labels = {name for name, kind in reading.asked.items() if kind in ("category", "text")}
    for batch in batches:
        sheet, findings = _drafted(batch, reading.roles, as_labels, total)
        total = total.merged(findings) if total else findings
        if findings.rows:
            sheets.append(family.keep(sheet))
            sizes.append((findings.rows, findings.cells))
    if total is None:
        raise DownslopeError("The input has no rows.")
    return Staged(sheets, sizes, total)


def united(parts: Iterable[pl.Series]) -> pl.Series:
    return pl.concat(parts).unique()


def _drafted(
    batch: Batch, roles: Roles, as_labels: set[str], so_far: Findings | None
) -> tuple[Sheet, Findings]:
    assert roles.target is not None
    frame, picks = with_target(batch.frame, roles.target)
    features: Draft | Rows
    if batch.sparse is None:
        features, summaries = Draft.of(frame, as_labels, left_out=roles.answers)
        cells, width = frame.height * len(summaries), 0
    else:
        features, summaries = batch.sparse, []
        cells, width = features.cells, int(features.columns.max(initial=0)) + 1
    answers: dict[str, Coded | pl.Series] = {
        name: Coded.of(frame[name]) if form_of(frame[name]) == "label" else frame[name]
        for name in roles.answers
        if name in frame.columns  # a model's missing offset is refused later
    }
    settled = so_far is not None and len(so_far.targets) > MOST_CLASSES
    skipped = frozen(picks, np.int64) if frame.height < batch.frame.height else None
    return Sheet(features, answers, so_far.lines if so_far else 0, skipped), Findings(
        batch.frame.height,
        frame.height,
        [summary.thinned() for summary in summaries],
        _distinct(answers[roles.target], settled),
        cells,
        width,
    )


def _distinct(targets: Coded | pl.Series, settled: bool) -> pl.Series:
    if isinstance(targets, Coded):
        return targets.values[:-1]
    first = targets.head(4 * MOST_CLASSES).unique(maintain_order=True)
    return first if settled or len(first) > MOST_CLASSES else targets.unique()
