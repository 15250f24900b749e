"""How people spell values. The patterns suit both Python's and Polars' regular expressions."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from downslope.data.reading.options import DAY_FIRST, MONTH_FIRST

PADDING = " \t\r\n\0\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"
MINUS_SIGNS = "[\u2212\u2013]"

MISSING_LABELS = frozenset(["", "?", "#N/A", "NULL", "\\N", "nan", "NaN", "<NA>"])
"""Missing in any column. "NA" and "None" are not here: they can be Namibia, or no garage."""
MISSING_VALUES = frozenset(
    [
        *map(str.lower, MISSING_LABELS),
        *[
            "na",
            "n/a",
            "n.a.",
            "n.a",
            "n.d.",
            "none",
            "nil",
            "missing",
            "nat",
            "(null)",
            "-nan",
            "0000-00-00",
        ],
        *["-", "--", "---", "\u2013", "\u2014", ".", "..", "...", "0000-00-00 00:00:00"],
        *[
            "#div/0!",
            "#value!",
            "#ref!",
            "#num!",
            "#name?",
            "#null!",
            "#na",
            "#nv",
            "#n/d",
            "#wert!",
            "#valeur!",
        ],
    ]
)
"""Missing among numbers, dates or booleans, in lower case."""

TRUE_WORDS = ("true", "vrai", "wahr", "verdadero", "verdadeiro", "vero", "waar")
FALSE_WORDS = ("false", "faux", "falsch", "falso", "onwaar")

_CURRENCY = (
    r"(?:(?:US|AU|CA|NZ|HK|[ACRS])?\$|[€£¥₹₩₽₺₪฿₫]|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|kr|zł)"
)
_MEASURE = r"%|°[CF]?|[km]g|lbs?|oz|[kcm]m|ft|mi|m[23]|sq ?ft|m[lL]|ms|min|km/h|mph|m/s|kWh?|hp|[kMGT]B"
# A bare letter counts only after a space: "5m" may be millions, and "4g" a network.
_UNIT = rf"(?: ?(?:{_MEASURE})| [gmlLshtVW])"
UNIT_ALONE = f"{_CURRENCY}|{_MEASURE}"
DIGITS = r"(?:[0-9](?:[0-9.,' ]*[0-9])?[.,]?|[.,][0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_AMOUNT = rf"(?:{_CURRENCY} ?)?{DIGITS}(?: ?{_CURRENCY}|{_UNIT})?"
NUMBER = rf"(?:[-+] ?)?{_AMOUNT}|{_AMOUNT}-|\({_AMOUNT}\)|{_CURRENCY} ?(?:[-+]{DIGITS}|\({DIGITS}\))"

_MONTH_NAMES = (
    "jan january janv janvier januar jän enero ene gennaio gen janeiro januari",
    "feb february févr fév février februar febrero febbraio fev fevereiro februari",
    "mar march mars märz mär mrz marzo março maart mrt",
    "apr april avr avril abr abril aprile",
    "may mai mayo maggio mag maio mei",
    "jun june juin juni junio giugno giu junho",
    "jul july juil juillet juli julio luglio lug julho",
    "aug august août ago agosto augustus",
    "sep sept september septembre septiembre settembre set setembro",
    "oct october octobre okt oktober octubre ottobre ott out outubro",
    "nov november novembre noviembre novembro",
    "dec december déc décembre dez dezember dic diciembre dicembre dezembro",
)
MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_MONTH = r"(?P<month>[a-zäçéû]{3,10})\.?"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|er|\.)?"
_YEAR = r"(?P<year>[0-9]{4}|[0-9]{2})"
DAY_SPELLINGS = (
    r"(?P<year>[0-9]{4})[-/.年] ?(?P<month>[0-9]{1,2})[-/.月] ?(?P<day>[0-9]{1,2})日?",
    rf"(?P<either>[0-9]{{1,2}})[-/](?P<other>[0-9]{{1,2}})[-/]{_YEAR}",
    r"(?P<day>[0-9]{1,2})\. ?(?P<month>[0-9]{1,2})\. ?(?P<year>[0-9]{4})",
    r"(?P<day>[0-9]{2})\.(?P<month>[0-9]{2})\.(?P<year>[0-9]{2})",
    rf"{_WEEKDAY}{_DAY}(?:[-/ ]| de )?{_MONTH}(?:[-/ ]|, | de )?{_YEAR}",
    rf"{_WEEKDAY}{_MONTH}[-/ ]{_DAY}(?:[-/ ]|, ?){_YEAR}",
    rf"(?P<year>[0-9]{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
    rf"{_MONTH}[- ](?P<year>[0-9]{{4}})",
    r"(?P<year>(?:19|20)[0-9]{2})-(?P<month>[0-9]{2})",
)
"""In lower case. "either" and "other" are the day and the month, in an order that the cell does not say."""
CLOCK = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]{1,9}))?)? ?(?:([ap])\.?m\.?)?"
ZONE = r" ?(?:z|utc|gmt)?(?:([-+])([0-9]{2}):?([0-9]{2})?)?(?: utc)?"

_ANY_DAY = "|".join(re.sub(r"\?P<\w+>", "?:", spelling) for spelling in DAY_SPELLINGS)
DAY_SHAPE = f"^(?:{_ANY_DAY})$"
_LONGEST_VALUE = 64
_WORD_VALUES = frozenset([*TRUE_WORDS, *FALSE_WORDS, "inf", "-inf", "+inf", "infinity", "-infinity"])


def is_missing_word(cell: str) -> bool:
    return cell.strip(PADDING).lower() in MISSING_VALUES


@lru_cache(maxsize=4096)
def _looks_like_value(cell: str) -> bool:
    if cell.lower() in _WORD_VALUES or re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*", cell):
        return True
    if not re.search(r"\d", cell):
        return False
    cell = re.sub(MINUS_SIGNS, "-", unicodedata.normalize("NFKC", cell))
    if re.fullmatch(NUMBER, cell):
        return True
    cell = cell.lower()
    month = re.search(r"(?<![a-z])(?!mon|tue|wed|thu|fri|sat|sun|utc|gmt)[a-zäçéû]{3,}", cell)
    if month and month[0] not in MONTHS:
        return False
    return re.fullmatch(rf"(?:{_ANY_DAY})(?:(?:t|,? +){CLOCK}{ZONE})?|{CLOCK}", cell) is not None


def looks_like_value(cell: str) -> bool:
    """A quick guess at whether one cell is a number, date, time or boolean."""
    cell = cell.strip(PADDING)
    return len(cell) <= _LONGEST_VALUE and _looks_like_value(cell)


def words_of(name: str) -> set[str]:
    """The words in a column's name, however they are joined."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


class Habits(NamedTuple):
    """What a file's first rows show of its spelling, for a column whose own cells show nothing."""

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    @classmethod
    def of(cls, rows: Sequence[Sequence[str]], separator: str | None) -> "Habits":
        cells = "\n".join(
            cell.strip() for row in rows[:300] for cell in row[:100] if len(cell) < _LONGEST_VALUE
        )
        fraction = r"(?m)^\W{{0,2}}(?:\d[\d{1} ]*\{0}(?:\d\d?|\d{{4,}})|0\{0}\d+) ?\W?$"
        beyond_twelve = r"(?:1[3-9]|2\d|3[01])"
        return cls(
            separator,
            _only(cells, {".": fraction.format(".", ","), ",": fraction.format(",", ".")}),
            _only(
                cells,
                {
                    DAY_FIRST: rf"(?m)^{beyond_twelve}[-/]\d\d?[-/]\d\d",
                    MONTH_FIRST: rf"(?m)^\d\d?[-/]{beyond_twelve}[-/]\d\d",
                },
            ),
        )


def _only(text: str, patterns: dict[str, str]) -> str | None:
    found = [name for name, pattern in patterns.items() if re.search(pattern, text)]
    return found[0] if len(found) == 1 else None
