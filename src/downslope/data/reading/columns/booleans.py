"""True and false, in the languages of spreadsheets."""

import polars as pl

from downslope.data.reading.columns.spelling import FALSE_WORDS, PADDING, TRUE_WORDS
from downslope.data.reading.columns.survey import Parsed, Survey


class Booleans(Survey):
    noun = "true or false"

    def __init__(self, certain: bool = False) -> None:
        """Words such as "yes" are labels, unless the column is `certain` to hold booleans."""
        super().__init__()
        self._words = dict.fromkeys(TRUE_WORDS, True) | dict.fromkeys(FALSE_WORDS, False)
        if certain:
            self._words |= dict.fromkeys(["yes", "y", "t", "1", "1.0", "oui", "ja"], True)
            self._words |= dict.fromkeys(["no", "n", "f", "0", "0.0", "non", "nein"], False)

    @property
    def dtype(self) -> pl.DataType:
        return pl.Boolean()

    def parse(self, cells: pl.Series, convention: int | None) -> Parsed:
        cells = cells.cast(pl.String)
        meanings = {
            cell: self._words.get(cell.strip(PADDING).lower()) for cell in cells.unique().drop_nulls()
        }
        true, false = ([cell for cell in meanings if meanings[cell] is value] for value in (True, False))
        values = cells.is_in(true)
        return Parsed(values.set(~(values | cells.is_in(false)).fill_null(False), None))

    def suits(self) -> bool:
        return self.fits > 0 and not self.misfits  # a third word is a third level

    def describe(self) -> list[str]:
        return []
