"""Finding, in a file's first rows, the one that names the columns and the one where the data starts."""

import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from downslope.data.reading.columns.spelling import UNIT_ALONE, Habits, is_missing_word, looks_like_value
from downslope.data.reading.formats.dialect import Row
from downslope.data.reading.formats.part import Part, Request, loosely
from downslope.runtime.errors import DownslopeError

_MOST_LEADING_ROWS = 100
_MOST_JUDGED_COLUMNS = 300


class Layout(NamedTuple):
    header: Row | None
    """With as many cells as a row should have."""
    width: int
    first_line: int
    """No data stands before this line."""
    valued: frozenset[int]
    """The columns that seem to hold numbers or dates."""


class Body:
    """What the later rows of a sample are like, against which the first ones are judged."""

    def __init__(self, rows: Sequence[Row]) -> None:
        weights: Counter[int] = Counter()
        for row in rows:
            weights[len(row.cells)] += len(row.cells)
        self.width = weights.most_common(1)[0][0]
        self.rows = [row.cells for row in rows if len(row.cells) == self.width]
        later = self.rows[len(self.rows) // 2 :][:40]
        self.filled = statistics.median_high(map(_filled, later))
        self.judged = range(self.width)
        if self.width > _MOST_JUDGED_COLUMNS:
            self.judged = range((self.width - 1) % (step := self.width // 100), self.width, step)
        self.valued = frozenset(at for at in self.judged if _holds_values([cells[at] for cells in later]))

    def words_and_values(self, row: Row) -> tuple[list[str], list[str]]:
        """What the row has where numbers or dates belong."""
        cells = [cell for at in sorted(self.valued) for cell in row.cells[at : at + 1]]
        cells = [cell for cell in cells if not is_missing_word(cell)]
        return [c for c in cells if not looks_like_value(c)], [c for c in cells if looks_like_value(c)]

    def is_dense(self, row: Row) -> bool:
        return _filled(row.cells) >= max(min(2, self.filled), self.filled / 2) and self.fits(row)

    def fits(self, row: Row) -> bool:
        """Whether it is as wide as the data, but for empty cells at the end of either."""
        size = len(row.cells)
        return not any(row.cells[self.width :]) and not any(any(cells[size:]) for cells in self.rows[-20:])

    def recurs(self, row: Row) -> bool:
        """Whether its text turns up again lower down, as a category does and a name does not."""
        others = [cells for cells in self.rows if cells is not row.cells]
        copies = sum(cells == row.cells for cells in others)
        if copies <= len(others) / 20:  # a header can be repeated too
            others = [cells for cells in others if cells != row.cells]
        seen, repeating = 0, 0
        for at in self.judged:
            if at not in self.valued and at < len(row.cells) and row.cells[at]:
                column = Counter(cells[at] for cells in others)
                seen += row.cells[at] in column
                repeating += len(column) <= len(others) / 2
        return seen > repeating / 2

    def is_names(self, row: Row) -> bool:
        words, values = self.words_and_values(row)
        if not values:
            return len(words) == len(self.valued) > 1 or (bool(words) and not self.recurs(row))
        if _is_series(values, bool(words), self.width) and not self.recurs(row):
            return bool(words) or not _is_series(
                self.words_and_values(Row(0, self.rows[-1]))[1], False, self.width
            )
        return len(words) >= len(values) and len(set(words)) == len(words) and not self.recurs(row)


def find_layout(part: Part, rows: Sequence[Row], request: Request) -> Layout:
    """Place the header, and note what stands above the data."""
    rows = [Row(row.line, cells) for row in rows if any(cells := [cell.strip() for cell in row.cells])]
    if not rows:
        raise DownslopeError(f"{part.file.name} is empty.")
    part.check_width(max(len(row.cells) for row in rows[:2]))
    given = request.options.header_row
    body = Body([row for row in rows if row.line >= (given or 0)] or rows)
    if given:
        header = next((row for row in rows if row.line == given), None)
        if header is None:
            raise DownslopeError(f"{part.place(given)} is empty, so it cannot be the --header-row.")
    else:
        header = None if given == 0 else _find_header(part, rows, body, request.known_names)
    if header is None:
        data = next((row for row in rows if not _is_title(row, body)), rows[0])
        layout = Layout(None, body.width, data.line, body.valued)
    else:
        below = [row for row in rows if row.line > header.line]
        captions = list(takewhile(lambda row: _is_caption(row, body), below[:-1][:3]))
        cells = _widened(header.cells, body)
        layout = Layout(Row(header.line, cells), len(cells), (captions or [header])[-1].line + 1, body.valued)
    for row in rows:
        if row.line < layout.first_line and row is not header:
            part.remark("above the data skipped", row.line)
    part.decisions["header row"] = str(header.line) if header else "none"
    return layout


def _find_header(part: Part, rows: list[Row], body: Body, known_names: Sequence[str]) -> Row | None:
    leading = rows[:_MOST_LEADING_ROWS]
    if known := set(map(loosely, known_names)):
        best = max(leading, key=lambda row: len(known.intersection(map(loosely, row.cells[:2000]))))
        if len(known.intersection(map(loosely, best.cells))) > len(known) / 2 and body.fits(best):
            return best
    start = _after_details(rows, body)
    plain = next((at for at, row in enumerate(leading) if not row.cells[0].startswith("#")), 0)
    if plain > start and body.is_names(leading[plain]):
        start = plain
    candidates = _rows_of_names(leading[start:], body)
    if not body.valued and known and all(re.fullmatch(r"column_\d+", name) for name in known):
        return None
    if not candidates:
        return _misfit_header(part, leading, body)
    names = [len(set(row.cells) - {""}) - sum(map(_is_unit, row.cells)) for row in candidates]
    best_rows = [row for row, count in zip(candidates, names, strict=True) if count == max(names)]
    if any(row.cells != best_rows[0].cells for row in best_rows):
        first, second = best_rows[0].line, best_rows[-1].line
        raise DownslopeError(
            f"In {part.file.name}, {part.unit}s {first} and {second} could each name the columns. "
            f"Choose with --header-row {first} or --header-row {second}."
        )
    return best_rows[0]


def _after_details(rows: list[Row], body: Body) -> int:
    """Where the table starts if a few lines such as "Exported,2024-01-31" and a gap come first."""
    for at in range(min(20, len(rows) - 2), 0, -1):
        row = rows[at]
        if (
            row.line > rows[at - 1].line + 1
            and body.is_dense(row)
            and all(_filled(r.cells) <= 2 for r in rows[:at])
        ):
            is_new = all(earlier.cells != row.cells for earlier in rows[:at])
            if is_new and body.is_names(row) and (body.width > 2 or at < len(rows) / 2):
                return at
    return 0


def _rows_of_names(rows: list[Row], body: Body) -> list[Row]:
    """The rows before the data that could be its header."""
    found: list[Row] = []
    for row in rows:
        if found:
            above_has_gaps = len(set(found[-1].cells) - {""}) < body.filled
            if not (_is_caption(row, body) or (above_has_gaps and _is_full_header(row, body))):
                break
            found.append(row)
        elif body.is_dense(row) or (body.valued == {0} and body.fits(row) and not row.cells[0]):
            if body.is_names(row):
                found.append(row)
            elif not any(body.words_and_values(row)):
                if body.recurs(row):
                    break
                if body.valued <= {0}:  # only an index goes unnamed; other gaps are missing values
                    found.append(row)
            elif _filled(row.cells) > 2 or body.filled <= 2 or not _has_names_below(row, rows, body):
                break
    return found


def _has_names_below(row: Row, rows: list[Row], body: Body) -> bool:
    wider = next((other for other in rows if other.line > row.line and _filled(other.cells) > 2), None)
    return wider is not None and body.is_names(wider)


def _is_full_header(row: Row, body: Body) -> bool:
    is_full = body.fits(row) and len(set(row.cells) - {""}) >= body.filled
    return is_full and bool(body.words_and_values(row)[0]) and body.is_names(row)


def _is_caption(row: Row, body: Body) -> bool:
    """Whether a row under the header is more header: units, other names or a rule."""
    if body.filled > 1 and all(re.fullmatch(r":?[-=]+:?|", cell) for cell in row.cells):
        return True
    words, values = body.words_and_values(row)
    if values or not body.fits(row):
        return False
    if len(words) == _filled(row.cells) and body.filled > 2:
        return True
    if len(words) <= 1:
        return any(map(_is_unit, words)) and not body.recurs(row)
    return len(words) >= len(body.valued) / 2 and not body.recurs(row)


def _is_unit(cell: str) -> bool:
    return bool(re.fullmatch(rf"[(\[]\D.*[)\]]|{UNIT_ALONE}", cell))


def _is_title(row: Row, body: Body) -> bool:
    words, values = body.words_and_values(row)
    lone = _filled(row.cells) == 1 < body.filled and not values
    return (row.cells[0].startswith("#") and not body.fits(row)) or (
        lone and (bool(words) or not body.fits(row))
    )


def _misfit_header(part: Part, rows: list[Row], body: Body) -> Row | None:
    """A row of names that is not as wide as the data. It is the header still, and the rows are refused."""
    above = list(takewhile(lambda row: not body.is_dense(row), rows))
    if (
        not above
        or any(map(looks_like_value, above[-1].cells))
        or above[-1].cells[0].startswith(("#", "```"))
    ):
        return None
    row = above[-1]
    if body.fits(row):
        return None
    return row if _filled(row.cells) >= body.width / 2 and not row.cells[0].startswith("sep=") else None


def _widened(names: list[str], body: Body) -> list[str]:
    numbered = [cells[0] for cells in body.rows[:3]] == ["1", "2", "3"]
    if numbered and len(names) == body.width - 1 and any(cells[-1] for cells in body.rows):
        return ["", *names]  # R gives its row numbers no name
    if body.fits(Row(0, names)):
        return (names + [""] * body.width)[: body.width]
    return names


def _filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")


def _holds_values(cells: list[str]) -> bool:
    cells = [cell for cell in cells if not is_missing_word(cell)]
    values = sum(map(looks_like_value, cells))
    return values > 0 and values >= (0.8 if len(cells) > 5 else 0.5) * len(cells)


def _is_series(values: list[str], beside_words: bool, width: int) -> bool:
    """Whether numbers look like names: years, 0, 1, 2, or wavelengths beside a word."""
    try:
        numbers = [float(value) for value in values]
    except ValueError:
        return beside_words and len(values) > 2 and values == sorted(set(values))
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    if beside_words:
        return len(numbers) > 1 and min(steps) > 0
    if steps == {1} and numbers[0] == 0:
        return len(numbers) > 2 and all(map(str.isdigit, values))
    return (
        len(steps) == 1
        and 0 not in steps
        and width > 2
        and all(re.fullmatch(r"(19|20)\d\d", v) for v in values)
    )


def name_columns(part: Part, layout: Layout, rows: Sequence[Row], known_names: Sequence[str]) -> list[int]:
    """Give the part its names and habits, and return the positions in a row of the columns that it keeps."""
    cells = layout.header.cells if layout.header else [""] * layout.width
    given = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in cells]
    given[0] = given[0].removeprefix("# ")  # as NumPy writes a header
    rows = [row for row in rows if row.line >= layout.first_line and len(row.cells) == layout.width]
    known = set(known_names)
    kept = [
        at
        for at, name in enumerate(given)
        if name or f"column_{at + 1}" in known or any(row.cells[at].strip() for row in rows)
    ]
    if layout.header is None and kept:
        kept = list(range(kept[0], kept[-1] + 1))
    taken, used, copies = set(given), set(), Counter[str]()
    for at in kept:
        name = stem = given[at] or f"column_{at + 1}"
        while name in used or (name != given[at] and name in taken):
            copies[stem] += 1
            name = f"{stem}_{copies[stem] + 1}"
        if given[at] and name != given[at]:
            part.opening_notes.append(
                f'{part.file.name} repeats the name "{stem}": column {at + 1} is "{name}".'
            )
        used.add(name)
        part.names.append(name)
    if len(kept) < layout.width:
        part.decisions["empty columns skipped"] = str(layout.width - len(kept))
    part.habits = Habits.of([row.cells for row in rows], part.separator)
    return kept
