"""From what a pass over a table found: how to encode it, and its sheets as blocks."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from downslope.data.blocks import LARGEST_CELLS, USUAL_BLOCKS, Block, spans
from downslope.data.columns import Column, pruned_columns
from downslope.data.drafts import Draft
from downslope.data.frame_encoding import FrameEncoder
from downslope.data.matrix_encoding import MatrixEncoder
from downslope.data.sources import Source, grouped
from downslope.data.store import Family, Kept, Loans, Store
from downslope.data.stored_source import counting
from downslope.data.summaries import Summary, form_of
from downslope.data.targets import MOST_CLASSES, Target
from downslope.linear.curvature import LARGEST_HEAD
from downslope.runtime.errors import DownslopeError
from downslope.runtime.memory import MB, Budget, spelled_size
from downslope.runtime.threads import run_all
from downslope.training.datasets import Dataset, Encoder
from downslope.training.model import Model
from downslope.training.origins import Reading
from downslope.training.roles import block_of, classes_of, skipped_note, whole_if_possible
from downslope.training.staging import Findings, Sheet, Staged

BYTES_PER_LEVEL = 200  # its name, in a summary, a lookup table and the model's description
BYTES_PER_COEFFICIENT = 300  # the solver's vectors, and each thread's sums
MATRIX_COPIES = 5
SMALL_MODEL = 64 * MB  # it passes under any budget
MOST_SCORES = 1 << 19  # of one block
AllLabels = Callable[[Sequence[str]], Mapping[str, pl.Series]]


class Encoding(NamedTuple):
    encoder: Encoder
    target: Target
    rows: int
    cells: int
    notes: Sequence[str]

    @classmethod
    def of(
        cls,
        findings: Findings,
        reading: Reading,
        task: str,
        budget: Budget,
        all_labels: AllLabels,
        earlier: Model | None = None,
    ) -> "Encoding":
        roles, notes = reading.roles, list(reading.notes)
        assert roles.target is not None
        if not findings.rows:
            raise DownslopeError(f'No row has a value in the target "{roles.target}".')
        notes += skipped_note(findings.lines - findings.rows, roles.target)
        if findings.sparse_width:  # LIBSVM labels are parsed as floats
            findings = findings._replace(targets=whole_if_possible(findings.targets))
        encoder: Encoder
        if earlier is not None:
            from downslope.training.updating import grown_encoder, grown_target

            target = grown_target(earlier, findings.targets)
            summaries = _completed(findings.summaries, reading, target, budget, all_labels)
            encoder = grown_encoder(earlier, summaries, findings)
        else:
            target = Target(roles.target, _classes(findings, task, notes), *roles[2:])
            summaries = _completed(findings.summaries, reading, target, budget, all_labels)
            encoder = (
                _encoder(summaries, reading)
                if not findings.sparse_width
                else MatrixEncoder(findings.sparse_width, sparse=True)
            )
        encoding = cls(encoder, target, findings.rows, findings.cells, notes)
        _check_fits(encoding.model_bytes, budget, f"A model of {encoder.layout.width:,} coefficients", "")
        return encoding

    @property
    def model_bytes(self) -> int:
        layout = self.encoder.layout
        levels = sum(category.levels for category in layout.categories)
        return levels * BYTES_PER_LEVEL + layout.width * _outputs(self.target) * BYTES_PER_COEFFICIENT

    @property
    def reserved_bytes(self) -> int:
        """What fitting holds besides rows: the model, and a few copies of its curvature matrix."""
        side = min(self.encoder.layout.width * _outputs(self.target), LARGEST_HEAD)
        return self.model_bytes + MATRIX_COPIES * 8 * side**2

    def blocks(
        self, staged: Staged, store: Store, threads: int, first_line: int = 0, first_row: int = 0
    ) -> list[Kept[Block]]:
        """Each sheet is let go as its blocks are made, so the two are never both held whole."""
        family, sheets = Family(store), dict(enumerate(staged.sheets))
        staged.sheets.clear()
        firsts = list(itertools.accumulate((rows for rows, _ in staged.sizes), initial=first_row))

        def encode(group: range) -> list[Kept[Block]]:
            loans: Loans = {}
            blocks = [self._block(sheets.pop(at).get(loans), first_line, firsts[at]) for at in group]
            return [family.keep(piece, loans) for piece in self._cut(Block.stacked(blocks))]

        # Each block's sums are as long as the model is wide, so a wide model wants large blocks.
        wanted = min(16 * self.encoder.layout.width, store.budget.workspace // 256)
        groups = grouped([cells for _, cells in staged.sizes], wanted)
        counted = counting(encode, len(groups), staged.findings.rows, "Encoding")
        return list(itertools.chain(*run_all(counted, groups, threads))) if groups else []

    def dataset(self, source: Source[Block]) -> Dataset:
        weight = self.target.weight
        if weight is not None and not source.total(lambda block: int(block.weights.any())):
            raise DownslopeError(f'Every weight in "{weight}" is zero, so there is nothing to learn from.')
        return Dataset(source, self.encoder, self.target, self.rows, self.notes)

    def _block(self, sheet: Sheet, first_line: int, first_row: int) -> Block:
        row_numbers, rows = sheet.row_numbers(first_line), sheet.features
        if isinstance(rows, Draft):
            assert isinstance(self.encoder, FrameEncoder)
            rows = self.encoder.encode_draft(rows, row_numbers)
        return block_of(rows, sheet.answer_frame(), self.target, row_numbers, first_row)

    def _cut(self, block: Block) -> list[Block]:
        """Into its share of the pieces that threads want, or more if their scores would be large."""
        shared = len(spans(block.rows, self.encoder.layout.width))
        if block.size < self.rows:
            shared = min(
                shared, max(round(USUAL_BLOCKS * block.size / self.rows), block.rows.cells // LARGEST_CELLS)
            )
        count = min(max(shared, block.size * _outputs(self.target) // MOST_SCORES, 1), block.size)
        edges = [block.size * piece // count for piece in range(count + 1)]
        return [block.between(start, stop) for start, stop in itertools.pairwise(edges)]


def _classes(findings: Findings, task: str, notes: list[str]) -> np.ndarray | None:
    targets = findings.targets
    as_classes = task != "regression" and (task != "auto" or form_of(targets) != "number")
    if as_classes and len(targets) > MOST_CLASSES:
        raise DownslopeError(
            f'The target "{targets.name}" has more than {MOST_CLASSES:,} classes, which is the limit. '
            "If it is a quantity, make it a number and use regression."
        )
    return classes_of(targets, task, notes)


def _completed(
    summaries: Sequence[Summary], reading: Reading, target: Target, budget: Budget, all_labels: AllLabels
) -> Sequence[Summary]:
    """A sample of its labels shows whether a column is an id or free text. Only a category needs them all."""
    sampled = [
        own for own in summaries if own.halvings and Column.of(own, reading.asked.get(own.name)).levels
    ]
    if not sampled:
        return summaries
    largest = max(sampled, key=lambda summary: summary.distinct)
    per_level = BYTES_PER_LEVEL + _outputs(target) * BYTES_PER_COEFFICIENT
    _check_fits(
        sum(summary.distinct for summary in sampled) * per_level,
        budget,
        f'Column "{largest.name}" has about {largest.distinct:,} levels, and a model with them',
        f', or leave it out with --drop "{largest.name}"',
    )
    labels = all_labels([summary.name for summary in sampled])
    return [
        own._replace(values=labels[own.name], halvings=0) if own.name in labels else own for own in summaries
    ]


def _encoder(summaries: Sequence[Summary], reading: Reading) -> FrameEncoder:
    columns = pruned_columns(summaries, reading.asked)
    encoder = FrameEncoder(columns, reading.hints)
    if not encoder.kinds:
        reasons = ", ".join(f'"{own.name}" is {own.why}'.replace("is looks", "looks") for own in columns[:5])
        raise DownslopeError(f"No column is left to learn from: {reasons or 'there is only the target'}.")
    return encoder


def _check_fits(size: int, budget: Budget, subject: str, remedy: str) -> None:
    if size > max(budget.room + budget.workspace // 2, SMALL_MODEL):
        raise DownslopeError(
            f"{subject} needs about {spelled_size(size)}, which does not fit beside all else in "
            f"{spelled_size(budget.limit)}. Raise --memory{remedy}."
        )


def _outputs(target: Target) -> int:
    return 1 if target.classes is None or len(target.classes) == 2 else len(target.classes)
