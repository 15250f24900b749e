"""A dataset from a table that holds its own target: files, or a frame."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from downslope.data.blocks import Block
from downslope.data.columns import Column
from downslope.data.frame_encoding import FrameEncoder
from downslope.data.inputs import as_frame, is_frame, refuse_rows
from downslope.data.reading import ReadOptions, open_table, type_frame
from downslope.data.sources import MemorySource
from downslope.data.summaries import Summary, as_numbers, form_of
from downslope.data.targets import LARGEST_TARGET, MOST_CLASSES, Target, check_classes
from downslope.runtime import progress
from downslope.runtime.checks import check_choice
from downslope.runtime.errors import DownslopeError, listing, suggestion
from downslope.training.datasets import Dataset

TASKS = ("auto", "regression", "classification", "binary", "multiclass")
FEW_VALUES = 20  # a whole-numbered target with no more than these may well be classes


class Roles(NamedTuple):
    """Which columns are not features."""

    target: str | None
    drop: Sequence[str] = ()
    weight: str | None = None
    offset: str | None = None
    exposure: str | None = None


def paths_of(data: Any) -> list[Any] | None:
    """The paths that `data` names, or None if it is data in memory."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    return items if items and all(isinstance(item, str | os.PathLike) for item in items) else None


def load_dataset(data: Any, roles: Roles, task: str, reading: ReadOptions, threads: int) -> Dataset:
    check_choice("task", task, TASKS)
    progress.report("Reading")
    paths = paths_of(data)
    if paths is not None:
        from downslope.training import sparse_files

        if sparse_files.are_libsvm(paths):
            return sparse_files.load_libsvm(paths, roles, task, threads)
    frame, roles, asked, hints, notes = _read(data, paths, roles, reading)
    assert roles.target is not None
    labelled, row_numbers = with_target(frame, roles.target)
    if not labelled.height:
        raise DownslopeError(f'No row has a value in the target "{roles.target}".')
    notes += skipped_note(frame.height - labelled.height, roles.target)
    target = Target(roles.target, classes_of(labelled[roles.target], task, notes), *roles[2:])
    features = [column for column in labelled if column.name not in (roles.target, *roles[2:])]
    columns = [
        Column.of(
            Summary.of(cells, asked.get(cells.name) in ("category", "text")), asked.get(cells.name), True
        )
        for cells in features
    ]
    encoder = FrameEncoder(columns, hints)
    if not encoder.kinds:
        reasons = ", ".join(
            f'"{column.name}" is {column.why}'.replace("is looks", "looks") for column in columns[:5]
        )
        raise DownslopeError(f"No column is left to learn from: {reasons or 'there is only the target'}.")
    block = block_of(labelled, encoder, target, row_numbers)
    if not block.weights.any():
        raise DownslopeError(f'Every weight in "{target.weight}" is zero, so there is nothing to learn from.')
    return Dataset(MemorySource(block.cut(encoder.layout.width), threads), encoder, target, block.size, notes)


def with_target(frame: pl.DataFrame, name: str) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows that have a target, and their positions in the frame."""
    column = frame[name]
    known = (column.fill_nan(None) if column.dtype.is_float() else column).is_not_null()
    return frame if known.all() else frame.filter(known), np.flatnonzero(known.to_numpy())


def skipped_note(count: int, name: str) -> list[str]:
    return (
        [f'Skipped {count:,} {"row" if count == 1 else "rows"} with no value in "{name}".'] if count else []
    )


def classes_of(cells: pl.Series, task: str, notes: list[str]) -> np.ndarray | None:
    """The classes of a target, or None if the task is regression."""
    form, name = form_of(cells), cells.name
    if task == "regression":
        if form not in ("number", "boolean"):
            raise DownslopeError(f'Regression needs numbers, but "{name}" holds values such as "{cells[0]}".')
        return None
    if form == "number" and task == "auto" and cells.head(10 * MOST_CLASSES).n_unique() > FEW_VALUES:
        return None
    distinct = cells.unique()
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


def block_of(
    frame: pl.DataFrame, encoder: FrameEncoder, target: Target, row_numbers: np.ndarray, first_row: int = 0
) -> Block:
    """Encode rows that all have a target."""
    if target.classes is None:
        targets = _numbers(frame, target.name, "target", row_numbers)
    else:
        targets = target.encode(frame[target.name])
    weights = None
    if target.weight is not None and target.weight in frame.columns:
        weights = _numbers(frame, target.weight, "weight", row_numbers)
        refuse_rows(weights < 0, weights, f'The weight "{target.weight}" must not be negative', row_numbers)
    rows = encoder.encode_typed(frame, row_numbers)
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


def _read(
    data: Any, paths: list[Any] | None, roles: Roles, reading: ReadOptions
) -> tuple[pl.DataFrame, Roles, Mapping[str, str], dict[str, str], list[str]]:
    """The typed columns in use, the roles and asked kinds under their true names, typing hints and notes."""
    if paths is not None:
        table = open_table(paths, reading)
        names, find = table.names, table.find
    elif is_frame(data):
        frame = as_frame(data)
        names = frame.columns

        def find(name: str) -> str:
            if name not in names:
                raise DownslopeError(f'The data has no column "{name}". {suggestion(name, names)}')
            return name
    else:
        raise DownslopeError(
            f"Give a path or a frame, not {type(data).__name__}. For arrays, use an estimator."
        )
    if roles.target is None:
        raise DownslopeError(f"Name the column to predict with --target. {suggestion('', names)}")
    target, *others = (None if name is None else find(name) for name in (roles.target, *roles[2:]))
    roles = Roles(target, [find(name) for name in roles.drop], *others)
    if target in (*roles.drop, *others):
        raise DownslopeError(
            f'"{target}" is the target, so it cannot also be dropped or serve as another column.'
        )
    used = [name for name in names if name not in roles.drop or name in others]
    asked = {find(name): kind for name, kind in reading.kinds.items()}
    if paths is not None:
        return table.frame(used), roles, asked, {}, list(table.notes)
    assert target is not None
    if frame[target].dtype == pl.String:
        asked.setdefault(target, "category")  # labels come back as given
    typed, hints = type_frame(frame[used], asked)
    return typed, roles, asked, hints, []
