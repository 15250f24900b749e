"""Labels, and which of their spellings are one label."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from downslope.data.reading.columns.spelling import MISSING_LABELS, PADDING
from downslope.data.reading.columns.survey import shortened

MOST_LABELS_MERGED = 100_000
_LONGEST_MERGED = 80
_MANY = 5000
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013", "''\"\"-")  # what autocorrection curls


class Labels:
    """Each label takes a model's spelling if there is one, and else its commonest in the whole column."""

    def __init__(self, known: Sequence[str] = (), keep_apart: bool = False, is_prose: bool = False) -> None:
        self.revision = 0
        """Grows whenever cells already converted would now be converted otherwise."""
        self.saw_every_cell = not is_prose
        self.has_words = False
        self.coded: pl.Series | None = None
        """The latest cells, as the codes that counted them. Whoever takes them need not hash them again."""
        self._counting = not is_prose
        self._keep_apart = keep_apart
        self._known = set(known)
        by_key = Counter(map(_model_key, self._known))
        self._known_by_key = {key: label for label in self._known if by_key[key := _model_key(label)] == 1}
        self._counts: Counter[str] = Counter()
        self._groups: defaultdict[str, list[str]] = defaultdict(list)
        self._contested: set[str] = set()
        self._changes: dict[str, str | None] = {}

    def observe(self, cells: pl.Series) -> dict[str, int]:
        """Count the cells, and return the counts: of the first few only, if nearly all cells differ."""
        if self._counting:
            self.coded = cells.cast(new_categorical() if self.coded is None else self.coded.dtype)
            labels, sizes = labels_in(self.coded)
            is_ids = len(labels) > max(_MANY, 0.9 * len(cells)) and not self._known
            self._counting = not is_ids and max(len(labels), len(self._counts)) <= MOST_LABELS_MERGED
        if not self._counting:
            self.saw_every_cell, self.has_words, self.coded = False, self.has_words or cells.count() > 0, None
            return Counter(cells.drop_nulls().head(200))
        counts = dict(zip(labels.to_list(), sizes[sizes > 0].tolist(), strict=True))
        new = counts.keys() - self._counts.keys()
        self._counts.update(counts)
        for cell in new:
            self._add(cell)
        for key in self._contested:
            self._elect(self._groups[key], new)
        return counts

    def known_as(self, cell: str) -> str | None:
        """The model's spelling of a cell, None if it is missing, or else the cell."""
        if cell in self._known:
            return cell
        if (label := _tidy(cell)) in self._known:
            return label
        if label in MISSING_LABELS:
            return None
        return (self._known_by_key.get(_model_key(cell)) or cell) if self._known else cell

    def _add(self, cell: str) -> None:
        label: str | None = _tidy(cell)
        if self._keep_apart and label not in MISSING_LABELS:
            label = cell
        elif (known := self.known_as(cell)) is None or known in self._known:
            label = known
        elif len(cell) <= _LONGEST_MERGED:
            group = self._groups[key := _key(cell)]
            group.append(cell)
            if len(group) > 1:
                self._contested.add(key)
        self.has_words |= label is not None
        if label != cell:
            self._changes[cell] = label

    def _elect(self, cells: list[str], new: set[str]) -> None:
        votes: Counter[str] = Counter()
        for cell in cells:
            votes[_tidy(cell)] += self._counts[cell]
        winner = min(votes, key=lambda label: (-votes[label], len(label), label))
        for cell in cells:
            if self._changes.get(cell, cell) != winner:
                self.revision += cell not in new
                self._changes[cell] = winner

    @property
    def changes_nothing(self) -> bool:
        return self.saw_every_cell and not self._changes

    def convert(self, cells: pl.Series) -> pl.Series:
        if not self.saw_every_cell:
            tidy = cells.str.strip_chars(PADDING)
            missing = tidy.is_in(list(MISSING_LABELS - self._known)).fill_null(False)
            if not self._keep_apart:
                tidy = tidy.str.normalize("NFC")
                cells = cells.zip_with(cells.is_in(list(self._known)), tidy) if self._known else tidy
            cells = cells.set(missing, None) if missing.any() else cells
        return cells.replace(self._changes) if self._changes else cells

    def merges(self) -> list[str]:
        """Each spelling that joined another, the commonest first."""
        sources = (
            Counter(self._changes.get(cell, cell) for cell in self._counts) if self._changes else Counter()
        )
        merged = [
            (-self._counts[cell], cell, label)
            for cell, label in self._changes.items()
            if label not in (None, cell) and (sources[label] > 1 or label != _tidy(cell))
        ]
        return [f'"{shortened(cell)}" as "{shortened(str(label))}"' for _, cell, label in sorted(merged)]

    def describe(self) -> list[str]:
        missing = {_tidy(cell) for cell, label in self._changes.items() if label is None} - {""}
        padded = any(label and cell != cell.strip(PADDING) for cell, label in self._changes.items())
        return ["padding removed"] * padded + [f'"{word}" is missing' for word in sorted(missing)]


def new_categorical() -> pl.DataType:
    """With codes of its own, which go when no series uses them. Polars' usual ones are shared by all."""
    return pl.Categorical(pl.Categories.random())


def labels_in(coded: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """A Categorical's labels in the order of their codes, and how many cells have each code, used or not."""
    assert isinstance(coded.dtype, pl.Categorical)
    sizes = np.bincount(coded.drop_nulls().to_physical().to_numpy())
    return coded.dtype.categories.to_series().gather(np.flatnonzero(sizes)).alias(coded.name), sizes


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip(PADDING))


def _key(cell: str) -> str:
    """The same for two spellings of one label. Case matters in a single letter, and in codes with digits."""
    key = cell.strip(PADDING)
    if not key.isascii():
        key = unicodedata.normalize("NFKC", key).translate(_STRAIGHT)
    if len(key) > 3 and key[-1] == "." and key[-2].isalnum():
        key = key[:-1]
    if re.search(r"[^\W\d_]{2}", key) is None or (re.search(r"\d", key) and key.isalnum()):
        return key
    return key.casefold()


def _model_key(cell: str) -> str:
    """Also the same for 3 and 3.0: a gap in a column of codes makes pandas write the latter."""
    key = _key(cell.strip(PADDING).removesuffix(".") or cell)
    return key[:-2] if key.endswith(".0") and key[:-2].lstrip("-").isdigit() else key
