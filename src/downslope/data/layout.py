"""What the columns of encoded rows stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

Part = Literal[
    "value",  # the input column itself: a number, or a category's level
    "missing",  # code 1 where a number is missing, else 0
    "trend",  # a date as days since 1970, or a time of day as hours
    "month",  # codes 1 to 12
    "weekday",  # codes 1 to 7, from Monday
    "hour",  # codes 1 to 24
    "moment",  # a date or time that many rows share, as a level
    "length",  # the log of one more than a text's characters
]


class Feature(NamedTuple):
    """One column of `Rows.codes`, or a number that is derived from an input column."""

    owner: int  # the input column's position
    part: Part
    levels: int = 0  # codes run from 0 (unknown) to `levels`


@dataclass(frozen=True)
class OwnColumns(Sequence[Feature]):
    """The features of an array, one per column, without an object for each of a wide one's."""

    columns: int

    def __len__(self) -> int:
        return self.columns

    def __getitem__(self, position: Any) -> Any:
        found = range(len(self))[position]
        return (
            [Feature(owner, "value") for owner in found]
            if isinstance(found, range)
            else Feature(found, "value")
        )


class Layout(NamedTuple):
    """Linear coefficients follow it: the numbers, each code of each category, then the sparse columns."""

    inputs: int  # input columns, those left out included
    numbers: Sequence[Feature] = ()
    categories: tuple[Feature, ...] = ()
    sparse: int = 0  # sparse columns
    words: tuple[Feature, ...] = ()  # text columns, each with `levels` of the sparse columns, in order

    @classmethod
    def of_numbers(cls, columns: int) -> "Layout":
        return cls(columns, OwnColumns(columns))

    @property
    def category_starts(self) -> np.ndarray:
        """Each category's first coefficient, and last the first sparse one."""
        sizes = [len(self.numbers), *(category.levels + 1 for category in self.categories)]
        return np.cumsum(sizes, dtype=np.uint64)

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(category.levels + 1 for category in self.categories) + self.sparse

    @property
    def owners(self) -> np.ndarray:
        """The input column of each coefficient. The columns of a sparse matrix are their own."""
        features = [*self.numbers, *self.categories, *self.words]
        sizes = [1] * len(self.numbers) + [category.levels + 1 for category in self.categories]
        sizes += [text.levels for text in self.words]
        owners = np.repeat(np.array([feature.owner for feature in features], np.intp), sizes)
        return np.concatenate([owners, np.arange(0 if self.words else self.sparse)])
