"""One column of text on its way to a type. It is judged anew after every batch."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import polars as pl

from downslope.data.reading.columns.booleans import Booleans
from downslope.data.reading.columns.dates import Dates, Times
from downslope.data.reading.columns.labels import Labels
from downslope.data.reading.columns.numbers import COMMA, Numbers
from downslope.data.reading.columns.spelling import PADDING, is_missing_word, looks_like_value
from downslope.data.reading.columns.survey import MOST_STRAYS_KEPT, Batch, Parsed, Survey
from downslope.data.reading.hints import Hint
from downslope.data.reading.limits import MOST_CELL_BYTES
from downslope.data.reading.options import Kind, ReadOptions
from downslope.runtime.errors import DownslopeError


@dataclass(frozen=True)
class Brief:
    """What is known of a column before any cell is seen."""

    name: str
    options: ReadOptions
    kind: Kind | None = None
    strict: bool = False
    """Whether a cell that does not fit the kind is refused, or else missing."""
    labels: Sequence[str] = ()
    """A model's spellings."""
    hint: Hint = field(default_factory=Hint)


class TextColumn:
    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        self.labels = Labels(brief.labels, brief.options.keep_labels, brief.kind == "text")
        self.surveys = _surveys(brief)
        """The meanings that are still possible, the likeliest first."""
        self.meaning: Survey | None = None
        """None for labels."""
        self._nearest: Survey | None = None
        self._last: tuple[Batch, Batch, dict[Survey, Parsed]] | None = None

    @property
    def dtype(self) -> pl.DataType:
        if self.meaning is None:
            return (
                pl.String() if self.labels.has_words or self.brief.kind or not self.surveys else pl.Float64()
            )
        # One type for what a model needs, so that no late cell can start the reading over.
        if self.brief.kind == "number" and (self.brief.strict or isinstance(self.meaning, Booleans)):
            return pl.Float64()
        return self.meaning.dtype

    def verdict(self) -> object:
        """Equal after two batches if the first need not be converted again. None while in doubt."""
        if self.meaning and self.meaning.open_doubt(self.brief.name):
            return None
        return self.meaning, self.dtype, (self.meaning or self.labels).revision

    def takes_numbers(self, file: str) -> bool:
        """Whether the format may parse the next cells itself if they are plain numbers."""
        numbers = self.surveys[0] if self.surveys else None
        if not isinstance(numbers, Numbers) or numbers.choice(file) == COMMA:
            return False
        return self.meaning is numbers or not (numbers.fits or numbers.misfits)

    def observe(self, given: Batch) -> None:
        batch = self._without_missing(given)
        parsed: dict[Survey, Parsed] = {}
        self._last = given, batch, parsed
        is_text = batch.cells.dtype == pl.String
        counts = None
        if is_text and self.meaning is None and not self._starts_with_values(batch):
            counts = self._observe_labels(batch)
        if counts is None or not self._are_words(counts):
            self._run_surveys(batch, parsed)
        elif self.surveys:
            words = {cell: counts[cell] for cell in sorted(counts) if not is_missing_word(cell)}
            for survey in self.surveys:
                survey.add_strays(batch, dict(islice(words.items(), MOST_STRAYS_KEPT)), sum(words.values()))
        self._decide()
        if counts is None and self.meaning is None and is_text:
            self._observe_labels(batch)
        elif counts is None:
            self.labels.saw_every_cell = False

    def _starts_with_values(self, batch: Batch) -> bool:
        if not self.surveys:
            return False
        return self.brief.kind is not None or any(map(looks_like_value, batch.cells.drop_nulls().head(3)))

    def _are_words(self, counts: dict[str, int]) -> bool:
        """Whether the counts alone show that no survey need look at the cells."""
        if not self.surveys:
            return True
        if len(counts) > 1000:
            counts = dict.fromkeys(sorted(counts)[:: len(counts) // 100], 0)
        return not any(map(looks_like_value, counts))

    def _observe_labels(self, batch: Batch) -> dict[str, int]:
        sizes = batch.cells.str.len_bytes()
        if (sizes > MOST_CELL_BYTES).any():
            raise DownslopeError(
                f'{batch.place(sizes.arg_max() or 0)}: a cell of column "{self.brief.name}" is longer than '
                f"the limit of {MOST_CELL_BYTES // 10**6} MB."
            )
        return self.labels.observe(batch.cells)

    def _run_surveys(self, batch: Batch, parsed: dict[Survey, Parsed]) -> None:
        for position, survey in enumerate(self.surveys):
            parsed[survey] = survey.observe(batch)
            if survey.suits():
                rivals = self.surveys[position + 1 :]
                # Dates written as numbers may yet turn out to be numbers.
                is_coded = isinstance(survey, Dates) and survey.takes_numbers
                rivals = [rival for rival in rivals if is_coded and isinstance(rival, Numbers)]
                for rival in rivals:
                    parsed[rival] = rival.observe(batch)
                self.surveys = [survey, *(rival for rival in rivals if rival.fits)]
                return

    def _decide(self) -> None:
        best = max(self.surveys, key=lambda survey: (survey.suits(), survey.fits), default=None)
        if best is None:
            return
        if self.brief.kind is not None:
            self.meaning = best
            if self.brief.strict:
                self._refuse_misfits(best)
            return
        self.meaning = best if best.suits() and not best.objection() else None
        self._nearest = best
        if self.meaning is None:
            self.surveys = [s for s in self.surveys if len(s.strays) <= 5 or s.misfits <= s.fits]

    def _refuse_misfits(self, survey: Survey) -> None:
        name = self.brief.name
        if stray := survey.first_stray:
            raise DownslopeError(
                f'Column "{name}" has {stray}, which is not {survey.noun}. Mend the cell or, if it means '
                "that the value is missing, give it to --missing."
            )
        if isinstance(survey, Numbers) and (units := survey.mixed_units()):
            raise DownslopeError(f'Column "{name}" has {units}. Put its numbers in one unit.')

    def finish(self) -> None:
        """Refuse what only the whole column shows to be unreadable."""
        self._last = self.labels.coded = None
        if self.meaning is None:
            return
        if doubt := self.meaning.open_doubt(self.brief.name):
            choices = " or ".join(f'{self.meaning.option} "{choice}"' for choice in self.meaning.conventions)
            raise DownslopeError(f"{doubt} Give {choices}.")
        if not self.meaning.fits:
            self._refuse_misfits(self.meaning)

    def convert(self, given: Batch, coded: bool = False) -> pl.Series:
        """With `coded`, labels may come as a Categorical."""
        last, self._last = self._last, None
        batch, parsed = last[1:] if last and last[0] is given else (self._without_missing(given), {})
        if self.meaning is None:
            codes = self.labels.coded if coded and last and last[0] is given else None
            if codes is not None and self.labels.changes_nothing and self.dtype == pl.String:
                return codes
            return self.labels.convert(batch.cells.cast(pl.String)).cast(self.dtype)
        values, dtype = self.meaning.convert(batch, parsed.get(self.meaning)), self.dtype
        return without_numbers(
            values if values.dtype == dtype else values.cast(dtype), self.brief.options.missing
        )

    def _without_missing(self, batch: Batch) -> Batch:
        if not self.brief.options.missing or batch.cells.dtype != pl.String:
            return batch
        words = [word.strip(PADDING) for word in self.brief.options.missing]
        missing = batch.cells.str.strip_chars(PADDING).is_in(words).fill_null(False)
        return batch._replace(cells=batch.cells.set(missing, None))

    def strays(self) -> list[str]:
        """The words among its values that were taken as missing."""
        return sorted(self.meaning.strays) if self.meaning else []

    def describe(self) -> list[str]:
        return (self.meaning or self.labels).describe()

    def notes(self) -> list[str]:
        """What a user must be told."""
        notes = self._notes_on_values(self.meaning) if self.meaning else self._notes_on_labels()
        return [f'Column "{self.brief.name}": {note}.' for note in notes]

    def _notes_on_values(self, survey: Survey) -> Iterator[str]:
        if survey.first_stray:
            yield f"{survey.describe_strays()}. Read as missing; --kind changes that"
        if self.brief.kind is None and isinstance(survey, Numbers) and survey.may_be_dates():
            yield f'read as numbers. If they are spreadsheet dates, give --kind "{self.brief.name}=date"'

    def _notes_on_labels(self) -> Iterator[str]:
        if (near := self._nearest) and near.fits > near.misfits and not isinstance(near, Booleans):
            if near.suits():
                yield f"read as labels, since it has {near.objection()}. --kind changes that"
            else:
                yield f"read as labels, since {near.describe_strays()}. --kind or --missing changes that"
        if merges := self.labels.merges():
            more = f" and {len(merges) - 3:,} more" if len(merges) > 3 else ""
            yield f"read {', '.join(merges[:3])}{more}. --keep-labels keeps them apart"


def _surveys(brief: Brief) -> list[Survey]:
    name, options, kind = brief.name, brief.options, brief.kind
    if kind in ("category", "text"):
        return []
    numbers = Numbers(name, options.decimal, brief.hint.convention, whole=not brief.strict)
    dates = Dates(name, options.date_order, brief.hint.convention, certain=kind == "date")
    times = Times(name)
    by_kind: dict[Kind | None, list[Survey]] = {
        "number": [numbers, Booleans()],
        "date": [dates, times],
        "boolean": [Booleans(certain=True)],
        None: [dates, numbers, times, Booleans()]
        if dates.takes_numbers
        else [numbers, dates, times, Booleans()],
    }
    surveys = by_kind[kind]
    if kind is None and times.takes_points:  # 10.05.00 would pass for a date too
        surveys.remove(times)
        surveys.insert(surveys.index(dates), times)
    for survey in surveys:
        survey.excused = set(brief.hint.missing)
    return surveys


def missing_numbers(missing: Sequence[str]) -> list[float]:
    """The numbers among the user's spellings of missing."""
    numbers = []
    for word in missing:
        with suppress(ValueError):
            numbers.append(float(word.replace(",", ".")))
    return numbers


def without_numbers(values: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Blank the numbers that the user calls missing, however the file spells them."""
    if not missing or not values.dtype.is_numeric():
        return values
    marks = pl.Series(missing_numbers(missing), dtype=pl.Float64).cast(
        pl.Float32 if values.dtype == pl.Float32 else pl.Float64
    )
    return values.set(values.cast(marks.dtype).is_in(marks.to_list()).fill_null(False), None)
