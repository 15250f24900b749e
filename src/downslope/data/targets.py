"""The target: which task it poses, and its labels as class numbers and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.data.inputs import as_vector, is_instance, refuse_rows
from downslope.runtime.errors import DownslopeError, listing

MOST_CLASSES = 1000
LARGEST_TARGET = 1e150  # its square must be finite


@dataclasses.dataclass(frozen=True)
class Target:
    """The target's name and classes, and the names of a table's columns that go with it."""

    name: str = "y"
    classes: np.ndarray | None = None  # sorted, of the type that they were given in; None for regression
    weight: str | None = None
    offset: str | None = None
    exposure: str | None = None  # its log is an offset

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Target":
        fields = dict(description)
        if dtype := fields.pop("dtype"):
            fields["classes"] = np.array(fields["classes"], np.dtype(dtype))
        target = cls(**fields)
        named = all(
            isinstance(name, str | None)
            for name in (target.name, target.weight, target.offset, target.exposure)
        )
        if not named or (target.classes is not None and not (dtype and target.classes.ndim == 1)):
            raise DownslopeError("its target is described wrongly")
        return target

    def description(self) -> dict[str, Any]:
        if self.classes is None:
            return vars(self) | {"dtype": None}
        dated = self.classes.dtype.kind in "mM"
        classes = (self.classes.astype(np.int64) if dated else self.classes).tolist()
        classes = [label.item() if isinstance(label, np.generic) else label for label in classes]
        classes = [label.decode("ascii") if self.classes.dtype.kind == "S" else label for label in classes]
        if strange := [label for label in classes if not isinstance(label, str | int | float)]:
            raise DownslopeError(
                f"A model file cannot hold labels of type {type(strange[0]).__name__}. Use text."
            )
        return vars(self) | {"classes": classes, "dtype": self.classes.dtype.str}

    def encode(self, y: Any) -> np.ndarray:
        """Float64 values, or class numbers."""
        if self.classes is None:
            values = as_vector(f'The target "{self.name}"', y, len(y))
            refuse_rows(
                np.abs(values) > LARGEST_TARGET, values, f'The target "{self.name}" must be below 1e150'
            )
            return values
        labels, codes = factorise(y)
        known = {label: code for code, label in enumerate(self.classes.tolist())}
        if unseen := [label for label in labels.tolist() if label not in known]:
            raise DownslopeError(
                f'The target "{self.name}" has {listing(unseen)}, which training never saw. '
                f"The model knows {listing(known)}."
            )
        return np.array([known[label] for label in labels.tolist()], np.float64)[codes]


def factorise(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's position among them."""
    if is_instance(y, "polars", "Series") and not y.dtype.is_numeric() and not y.null_count():
        distinct = y.unique()
        labels, places = factorise(distinct.to_numpy())
        return labels, y.replace_strict(distinct, places).to_numpy()
    values = np.asarray(y)
    if values.dtype.kind in "fiub" and len(values):
        ends = np.array([values.min(), values.max()])
        is_high = values == ends[1]
        if np.count_nonzero(is_high) + np.count_nonzero(values == ends[0]) == len(values):  # no need to sort
            return ends, is_high.view(np.uint8)
    if values.dtype.kind in "fmM":
        refuse_rows(~np.isfinite(values), values, "Every row needs a label, not NaN or infinity")
    if values.dtype != object:
        labels = np.unique(values)
        return labels, np.searchsorted(labels, values)
    cells = values.tolist()
    seen = set(cells)
    if absent := [cell for cell in seen if cell is None or type(cell).__name__ == "NAType" or cell != cell]:
        raise DownslopeError(f"Every row needs a label, but some have {absent[0]}.")
    try:
        places_of = {label: place for place, label in enumerate(sorted(seen))}
    except TypeError:
        raise DownslopeError(
            f"Labels must be of one type, but these are mixed: {listing(map(repr, seen))}."
        ) from None
    labels = np.fromiter(places_of, object, len(places_of))
    return labels, np.fromiter(map(places_of.__getitem__, cells), np.intp, len(cells))


def check_classes(name: str, classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise DownslopeError(
            f'The target "{name}" has only one class, {listing(classes)}. A model needs two.'
        )
    if len(classes) > MOST_CLASSES:
        raise DownslopeError(
            f'The target "{name}" has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. '
            "If it is a quantity, make it a number and use regression."
        )
