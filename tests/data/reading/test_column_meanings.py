import datetime
import random
import subprocess
import sys
from datetime import date, time

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from downslope.data.reading import type_frame
from downslope.runtime.errors import DownslopeError, DownslopeWarning

VARIED = [f"{i * 1.5}" for i in range(60)]


def one_column(cells, name="x", separator=","):
    return f"{name}{separator}n\n" + "".join(f'"{cell}"{separator}{i}\n' for i, cell in enumerate(cells))


@pytest.fixture
def read(opened):
    def read_(cells, name="x", separator=",", batch_bytes=1 << 20, **settings):
        table = opened(one_column(cells, name, separator), **settings)
        return table.read(pl.concat, [name], batch_bytes)[name].to_list(), " ".join(table.notes)

    return read_


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", " 2 ", "+3", "-4"], [1, 2, 3, -4]),
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234,5", "1.234", "-2.000", "7"], [1234.5, 1234, -2000, 7]),
        (["1\u202f234,5", "1 000"], [1234.5, 1000]),
        (["1'234.5", "2\u2019000"], [1234.5, 2000]),
        (["$1,200", "-$3.50", "$-2", "($4.00)", "$ (5)"], [1200, -3.5, -2, -4, -5]),
        (["12,50 €", "3 €"], [12.5, 3]),
        (["12.3%", "7 %", "0"], [0.123, 0.07, 0]),
        (["12 kg", "3.5kg"], [12, 3.5]),
        (["\u22121.5", "2.5-", "\uff11\uff12"], [-1.5, -2.5, 12]),
        (["1,5E-03", "2,0"], [0.0015, 2]),
        (["1", "NA", "n/a", "?", "NULL", "-", "#N/A", "NaN", "#DIV/0!", " "], [1] + [None] * 9),
        (["TRUE", "false", "NA", "VRAI"], [True, False, None, True]),
        (["9:30", "12:05:01 AM", "1:00 pm"], [time(9, 30), time(0, 5, 1), time(13)]),
        (["", ""], [None, None]),
    ],
)
def test_values_are_read_however_they_are_spelled(read, cells, values):
    assert read(cells) == (values, "")


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12", "7"],
        ["123456789012345678901", "123456789012345678902"],
        ["NA", "None", "US"],
        ["a", "A", "aB3x", "Ab3x"],
        ["500 MB", "1 GB"],
        ["1.2.3", "1.10.0", "2.0.1"],
        ["10.0.0.1", "192.168.100.200"],
        ["2011-12", "2012-13", "2013-14"],
        ["true", "false", "unsure"],
        ["2", "4", "more"] * 30,
        [*VARIED, "V27", "E909"],
        ["10th", "11th"],
        ["-", "+"],
    ],
)
def test_labels_and_codes_stay_as_written(read, cells):
    assert read(cells)[0] == cells


@pytest.mark.parametrize("batch_bytes", [50, 1 << 20])
def test_a_stray_word_is_missing_and_is_named(read, batch_bytes):
    values, notes = read([*VARIED, "approx 3", "1"], batch_bytes=batch_bytes)
    assert values == [*map(float, VARIED), None, 1]
    assert '"approx 3"' in notes
    assert "line 62" in notes


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1.234"], ",", [1.234]),
        (["1,234"], ",", [1234]),
        (["1,234"], ";", [1.234]),
        (["1.234"], "\t", [1.234]),
    ],
)
def test_the_separator_tells_the_decimal_mark(read, cells, separator, values):
    assert read(cells, separator=separator)[0] == values


def test_other_columns_tell_the_decimal_mark_and_date_order(opened):
    frame = opened("a;b;c;d\n1.234;0,5;01/02/2024;31/01/2024\n").frame(["a", "c"])
    assert frame.rows() == [(1234, date(2024, 2, 1))]


@pytest.mark.parametrize(
    ("cells", "option", "value"),
    [
        (["1.234", "2"], {"decimal": ","}, 1234),
        (["1,234", "2.5", "3,5"], {"decimal": ","}, 1.234),
        (["01/02/2024", "03/04/2024"], {"date_order": "month-first"}, date(2024, 1, 2)),
        (["01/02/2024", "13/04/2024", "04/13/2024"], {"date_order": "day-first"}, date(2024, 2, 1)),
    ],
)
def test_true_ambiguity_names_the_cell_and_the_option(read, cells, option, value):
    with pytest.raises(DownslopeError, match=f'"{cells[0]}".*line 2.*--{next(iter(option))[:4]}'):
        read(cells, separator=";")
    assert read(cells, separator=";", **option)[0][0] == value


DAYS = [date(2024, 2, 1), date(1999, 12, 11), date(2024, 1, 31)]
IN_DIGITS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y-%m-%d 00:00:00", "%Y%m%d"]
IN_WORDS = ["%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%d%b%Y", "%a, %d %b %Y"]


@pytest.mark.parametrize("spelling", IN_DIGITS + IN_WORDS)
def test_dates_are_decided_over_the_whole_column(read, spelling):
    days = DAYS[:2] * 10 + DAYS
    assert read([day.strftime(spelling) for day in days], "date", batch_bytes=64) == (days, "")


def test_more_spellings_of_dates(read):
    assert read(["1er février 2024", "11. Dez. 1999", "January 31st, 2024"])[0] == DAYS
    assert read(["45323", "36505", "45322"], "order_date")[0] == DAYS
    assert '--kind "seen=date"' in read(range(45000, 45030), "seen")[1]
    assert read(["45323", "36505"], "price")[0] == [45323, 36505]
    assert read(["45323"] * 20 + ["12"] * 9, "day", batch_bytes=40)[0] == [45323] * 20 + [12] * 9
    cells = [
        "2024-01-31T13:05:00Z",
        "2024-01-31 15:05:00.000+02:00",
        "1/31/2024 1:05 PM",
        "31 Jan 2024, 13:05",
    ]
    assert read(cells)[0] == [datetime.datetime(2024, 1, 31, 13, 5, tzinfo=datetime.UTC)] * 4


@pytest.mark.parametrize("batch_bytes", [16, 1 << 20])
def test_labels_take_their_commonest_spelling(read, batch_bytes):
    cells = ["YES", "no", "no", "no", "Yes ", "Yes", "?", "Yes.", "no"]
    values, notes = read(cells, batch_bytes=batch_bytes)
    assert values == ["Yes", "no", "no", "no", "Yes", "Yes", None, "Yes", "no"]
    assert '"YES" as "Yes"' in notes
    assert read(cells, keep_labels=True) == ([*cells[:6], None, *cells[7:]], "")


def test_a_model_decides_kinds_and_spellings(read):
    known = {"x": ["Yes", "3", "<=50K", "ab", "AB"]}
    values, _ = read(["yes", "3.0", " <=50K.", "AB", "new"], expected={"x": "category"}, spellings=known)
    assert values == ["Yes", "3", "<=50K", "AB", "new"]
    assert read(["1", "2"], expected={"x": "category"})[0] == ["1", "2"]
    assert read(["007"], expected={"x": "number"})[0] == [7]
    assert read(["true", "false"], expected={"x": "number"})[0] == [1, 0]
    assert read(["yes", "0"], expected={"x": "boolean"})[0] == [True, False]
    assert read(["20240131"], expected={"x": "date"})[0] == [date(2024, 1, 31)]


def test_a_model_refuses_a_word_among_numbers_unless_it_met_it(opened, read):
    cells = [*VARIED, "soon"]
    with pytest.raises(DownslopeError, match=r'"x" has "soon" \(.*t\.csv, line 62\), which is not a number'):
        read(cells, expected={"x": "number"})
    training = opened(one_column(cells))
    training.frame()
    assert read(["soon"], expected={"x": "number"}, hints=training.hints) == ([None], "")
    assert read(cells, expected={"x": "number"}, missing=("soon",))[0][-1] is None


def test_the_user_decides_kinds_and_missing_values(read):
    assert read(["1", "2"], kinds={" X": "category"})[0] == ["1", "2"]
    assert read(["007", "a", "b"], kinds={"x": "number"})[0] == [7, None, None]
    assert read(["-200,0", "1,5", "-200"], missing=("-200",))[0] == [None, 1.5, None]
    assert read(["NA", "US"], missing=("NA",))[0] == [None, "US"]
    with pytest.raises(DownslopeError, match="not a date"):
        read(["a", "b"], kinds={"x": "date"})


def test_a_model_remembers_what_the_user_called_missing(opened, read):
    hints = opened("x\n1\n", missing=("-200",)).hints
    assert read(["-200", "3"], expected={"x": "number"}, hints=hints)[0] == [None, 3]
    assert type_frame(pl.DataFrame({"x": [-200.0, 3]}), {"x": "number"}, hints)[0]["x"].to_list() == [None, 3]


def formatted(value, rng, comma, thousands):
    digits = f"{abs(value):,.2f}".translate({ord(","): thousands, ord("."): "," if comma else "."})
    return rng.choice(["-{}", "({})", "{}-", "\u2212{}"]).format(digits) if value < 0 else digits


@pytest.mark.parametrize("seed", range(10))
def test_formatted_numbers_equal_the_originals(read, seed):
    rng, comma = random.Random(seed), seed % 2
    values = [round(rng.uniform(-1, 1) * 10 ** rng.randrange(9), 2) for _ in range(300)]
    thousands = rng.choice(["", " ", "'", "." if comma else ","])
    cells = [formatted(value, rng, comma, thousands) for value in values]
    assert read(cells, separator=";", batch_bytes=rng.choice([500, 1 << 20])) == (values, "")


def test_frames_are_typed_like_files_but_labels_are_untouched():
    frame = pl.DataFrame(
        {
            "n": ["1,5", " ", "2"],
            "d": ["31/01/2024", None, "01/02/2024"],
            "c": ["Yes", "yes ", "?"],
            "k": ["007", "1", "2"],
        }
    )
    typed, hints = type_frame(frame)
    assert_frame_equal(
        typed, frame.with_columns(n=pl.Series([1.5, None, 2]), d=pl.Series([DAYS[2], None, DAYS[0]]))
    )
    expected = {"n": "number", "d": "date", "k": "category"}
    row, _ = type_frame(pl.DataFrame({"n": ["1,234"], "d": ["01/02/2024"], "k": ["1"]}), expected, hints)
    assert row.rows() == [(1.234, DAYS[0], "1")]
    assert type_frame(pl.DataFrame({"d": ["01/31/2024"]}), expected, hints)[0].item() == DAYS[2]
    with pytest.raises(DownslopeError, match=r'"soon" \(row 0\)'):
        type_frame(pl.DataFrame({"n": ["soon"]}), expected, hints)


def test_a_long_column_of_few_values_reads_like_a_short_one():
    short = pl.DataFrame({"n": ["$1.5", "NA", "$2", None], "d": ["31/01/2024", None, "02/01/2024", ""]})
    (typed, hints), (long, long_hints) = type_frame(short), type_frame(pl.concat([short] * 6000))
    assert_frame_equal(long, pl.concat([typed] * 6000))
    assert long_hints == hints


def test_a_stray_word_in_a_frame_warns_once():
    with pytest.warns(DownslopeWarning, match='"soon"'):
        _, hints = type_frame(pl.DataFrame({"x": [*VARIED, "soon"]}))
    assert type_frame(pl.DataFrame({"x": ["soon"]}), {"x": "number"}, hints)[0].item() is None


def test_typing_frames_imports_no_file_reader():
    code = (
        "import sys; from downslope.data.reading import ReadOptions; assert 'polars' not in sys.modules\n"
        "from downslope.data.reading import type_frame\n"
        "assert not {'chardet', 'clevercsv', 'fastexcel', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
