"""The columns of a table that are not features: its target, weights and offsets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from downslope.data.blocks import Block
from downslope.data.inputs import refuse_rows
from downslope.data.summaries import as_numbers, form_of
from downslope.data.targets import LARGEST_TARGET, Target, check_classes
from downslope.parts.rows import Rows
from downslope.runtime.errors import DownslopeError, listing, suggestion

TASKS = ("auto", "regression", "classification", "binary", "multiclass")
FEW_VALUES = 20  # a whole-numbered target with no more than these may well be classes


class Roles(NamedTuple):
    """Which columns are not features."""

    target: str | None
    drop: Sequence[str] = ()
    weight: str | None = None
    offset: str | None = None
    exposure: str | None = None

    def among(self, names: Sequence[str], find: Callable[[str], str]) -> "Roles":
        """Under the columns' true names."""
        if self.target is None:
            raise DownslopeError(f"Name the column to predict with --target. {suggestion('', names)}")
        for name in self.drop:
            if name not in names and all(part.strip() in names for part in name.split(",")) and "," in name:
                raise DownslopeError(f'There is no column "{name}". Give --drop once for each column.')
        target, *others = (None if name is None else find(name) for name in (self.target, *self[2:]))
        roles = Roles(target, [find(name) for name in self.drop], *others)
        if target in (*roles.drop, *others):
            raise DownslopeError(
                f'"{target}" is the target, so it cannot also be dropped or serve as another column.'
            )
        return roles

    @property
    def answers(self) -> list[str]:
        """The target, and the columns that go with it."""
        return list(dict.fromkeys(name for name in (self.target, *self[2:]) if name is not None))

    def used(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.drop or name in self.answers]


def with_target(frame: pl.DataFrame, name: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows that have a target, and their positions in the frame."""
    column = frame[name]
    known = (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null()
    return frame if known.all() else frame.filter(known), np.flatnonzero(known.to_numpy())


def skipped_note(count: int, name: str) -> list[str]:
    return (
        [f'Skipped {count:,} {"row" if count == 1 else "rows"} with no value in "{name}".'] if count else []
    )


def classes_of(distinct: pl.Series, task: str, notes: list[str]) -> np.ndarray | None:
    """From a target's distinct values, its classes, or None if the task is regression."""
    form, name = form_of(distinct), distinct.name
    if task == "regression":
        if form not in ("number", "boolean"):
            raise DownslopeError(
                f'Regression needs numbers, but "{name}" holds values such as "{distinct[0]}".'
            )
        return None
    if form in ("date", "time") and task == "auto" and len(distinct) > 2:
        raise DownslopeError(
            f'The target "{name}" holds {form}s. Predict a number instead, such as the days since another '
            "date, or add --task classification to take each as a class."
        )
    if form == "number" and task == "auto" and len(distinct) > 2:
        if len(distinct) <= FEW_VALUES and not (as_numbers(distinct) % 1).any():
            notes.append(
                f'"{name}" has only {len(distinct)} whole values and was treated as a quantity. '
                "If they are classes, add --task classification."
            )
        return None
    classes = (distinct.cast(pl.String) if form == "label" else distinct).sort().to_numpy()
    check_classes(name, classes)
    if task == "binary" and len(classes) > 2:
        raise DownslopeError(
            f'The task is binary, but "{name}" has {len(classes)} classes: {listing(classes)}.'
        )
    return classes


def whole_if_possible(labels: pl.Series) -> pl.Series:
    whole = labels.dtype.is_float() and ((labels % 1 == 0) & (labels.abs() < 2**53)).all()
    return labels.cast(pl.Int64) if whole else labels


def block_of(
    rows: Rows, frame: pl.DataFrame, target: Target, row_numbers: np.ndarray, first_row: int = 0
) -> Block:
    """Join encoded rows to their targets, weights and offsets in `frame`."""
    if target.classes is None:
        targets = _numbers(frame, target.name, "target", row_numbers)
    else:
        targets = target.encode(frame[target.name])
    weights = None
    if target.weight is not None and target.weight in frame.columns:
        weights = _numbers(frame, target.weight, "weight", row_numbers)
        refuse_rows(weights < 0, weights, f'The weight "{target.weight}" must not be negative', row_numbers)
    return Block.of(rows, targets, weights, offsets_of(frame, target, row_numbers), first_row)


def offsets_of(
    frame: pl.DataFrame, target: Target, row_numbers: np.ndarray | None = None
) -> np.ndarray | None:
    parts = []
    if target.offset is not None:
        parts.append(_numbers(frame, target.offset, "offset", row_numbers))
    if target.exposure is not None:
        exposures = _numbers(frame, target.exposure, "exposure", row_numbers)
        refuse_rows(
            exposures <= 0, exposures, f'The exposure "{target.exposure}" must be positive', row_numbers
        )
        parts.append(np.log(exposures))
    return np.sum(parts, axis=0) if parts else None


def _numbers(frame: pl.DataFrame, name: str, role: str, row_numbers: np.ndarray | None) -> np.ndarray:
    if name not in frame.columns:
        raise DownslopeError(f'The data has no column "{name}", which is the model\'s {role}.')
    if form_of(frame[name]) not in ("number", "boolean"):
        raise DownslopeError(f'The {role} "{name}" must hold numbers, not values such as "{frame[name][0]}".')
    values = as_numbers(frame[name])
    rule = f'The {role} "{name}" must be a finite number, below 1e150'
    refuse_rows(~(np.abs(values) <= LARGEST_TARGET), values, rule, row_numbers)
    return values
