"""What the user says about holding rows out, and the column that a group or time split follows."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from downslope.data.blocks import Block
from downslope.data.columns import Column
from downslope.data.folds import Dealer, Keyed
from downslope.data.frame_encoding import FrameEncoder
from downslope.data.reading import ReadOptions
from downslope.data.reading.formats.part import loosely
from downslope.parts.rows import Rows
from downslope.runtime.errors import DownslopeError, suggestion
from downslope.training.datasets import Dataset
from downslope.training.roles import Roles


class Splitting(NamedTuple):
    """The column is read like a feature, so it comes from any source, and is then taken from the rows."""

    group: str | None = None
    time: str | None = None
    ordered: bool = False

    def widened(self, roles: Roles, reading: ReadOptions) -> tuple[Roles, ReadOptions]:
        """What to drop and how to read, so that the column reaches `apply`."""
        if sum(map(bool, self)) > 1:
            raise DownslopeError("Rows are split in one way: give only one of --group, --time and --ordered.")
        for name in filter(self._is_mine, roles.answers):
            flag = "--group" if self.group else "--time"
            raise DownslopeError(f'"{name}" already has another role, so it cannot serve for {flag}.')
        if self.group:
            reading = dataclasses.replace(reading, kinds={**reading.kinds, self.group: "category"})
        return roles._replace(drop=[name for name in roles.drop if not self._is_mine(name)]), reading

    def apply(self, dataset: Dataset, drop: Sequence[str]) -> tuple[Dataset, Dealer]:
        """A group never stays a feature: the rows to predict belong to other groups."""
        if not (self.group or self.time):
            return dataset, Dealer.of(dataset.source, dataset.classes, self.ordered)
        encoder, owner = self._find(dataset)
        column, layout = encoder.columns[owner], encoder.layout
        features = layout.categories if self.group else layout.numbers
        place, by_group = [feature.owner for feature in features].index(owner), bool(self.group)
        leaves = by_group or any(map(self._is_mine, drop))
        numbers = [j for j, feature in enumerate(layout.numbers) if feature.owner != owner]
        codes = [j for j, feature in enumerate(layout.categories) if feature.owner != owner]

        def keyed(block: Block) -> Keyed:
            rows = block.rows
            keys = (rows.codes if by_group else rows.numbers)[:, place].copy()
            if leaves:
                rows = Rows.of(rows.numbers[:, numbers], rows.codes[:, codes], rows[2:])
            return Keyed(block._replace(rows=rows), keys)

        dealer = Dealer(dataset.source.view(keyed), "group" if by_group else "time", column=column.name)
        if leaves:
            columns = list(encoder.columns)
            columns[owner] = Column(column.name, "unused", "only splits the rows")
            encoder = dataclasses.replace(encoder, columns=columns)
            if not encoder.kinds:
                raise DownslopeError(
                    f'No column is left to learn from: "{column.name}" only splits the rows.'
                )
            source = dealer.keyed.view(lambda keyed: keyed.block)
            dataset = dataclasses.replace(dataset, source=source, encoder=encoder)
        return dataset, dealer

    def _is_mine(self, name: str) -> bool:
        return loosely(name) == loosely(self.group or self.time or "\0")

    def _find(self, dataset: Dataset) -> tuple[FrameEncoder, int]:
        encoder, flag = dataset.encoder, "--group" if self.group else "--time"
        name = str(self.group or self.time)
        if not isinstance(encoder, FrameEncoder):
            raise DownslopeError(f"{flag} names a column, but this data has no named columns.")
        matches = [name] if name in encoder.names else list(filter(self._is_mine, encoder.names))
        if not matches:
            raise DownslopeError(
                f'The data has no column "{name}" for {flag}. {suggestion(name, encoder.names)}'
            )
        column = encoder.columns[owner := encoder.names.index(matches[0])]
        if column.why in ("constant", "empty"):
            raise DownslopeError(f'"{name}" is {column.why}, so {flag} cannot split the rows by it.')
        if self.time and column.kind not in ("number", "date", "time"):
            raise DownslopeError(
                f'--time needs dates or numbers, but "{name}" {column.why or f"was read as {column.kind}"}. '
                f'If it holds them, add --kind "{name}=date" or --kind "{name}=number".'
            )
        if self.time and column.has_missing:
            raise DownslopeError(f'--time needs a time in every row, but some of "{name}" are missing.')
        return encoder, owner
