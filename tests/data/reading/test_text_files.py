import bz2
import csv
import gzip
import io
import json
import lzma
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from downslope.data.reading import ReadOptions, open_table
from downslope.runtime.errors import DownslopeError

NAMES = ["city", "count", "price", "paid"]
ROWS = [[["Zürich", "New York", "Oslo"][i % 3], i * 7, i * 1.25 - 3, ["no", "yes"][i % 2]] for i in range(30)]
CLEAN = pl.DataFrame(ROWS, NAMES, orient="row")


def text(separator=",", end="\n", cell="{}", rows=(NAMES, *ROWS)):
    return "".join(separator.join(map(cell.format, row)) + end for row in rows)


HEADER, BODY = text(rows=[NAMES]), text(rows=ROWS)
TOP, BOTTOM = text(rows=ROWS[:12]), text(rows=ROWS[12:])
SAVED = {
    "clean": text(),
    "semicolons": text(";").replace(".", ","),
    "tabs": text("\t"),
    "pipes": text("|"),
    "aligned": text("", cell="{:>14}").replace("  New York", '"New York"'),
    "windows": text(end="\r\n"),
    "old mac": text(end="\r"),
    "doubled returns": text(end="\r\r\n"),
    "mixed ends": HEADER + text(end="\r\n", rows=ROWS[:9]) + text(end="\r", rows=ROWS[9:]),
    "no last end": text().rstrip(),
    "marked": text().encode("utf-8-sig"),
    "utf-16": text("\t", "\r\n").encode("utf-16"),
    "utf-16 unmarked": text().encode("utf-16-le"),
    "cp1252": text().encode("cp1252"),
    "decomposed": text().replace("ü", "u\u0308"),
    "gzip": gzip.compress(text().encode()),
    "bzip2": bz2.compress(text().encode()),
    "xz": lzma.compress(text().encode()),
    "quoted": text(cell='"{}"'),
    "single quotes": text(cell="'{}'"),
    "padded": text(cell=" {} "),
    "padded quotes": text(", ", cell='"{}"'),
    "separator line": "sep=;\n" + text(";"),
    "title": "Sales report\n\n" + text(),
    "padded title": "Sales report,,,\n,,,\n" + text(),
    "details": "Exported,2024-01-31\nRows,30\n\n" + text(),
    "padded details": "Exported,2024-01-31,,\nRows,30,,\n" + text(),
    "comments": "# made by a, b, c, d and e\n# v2\n" + HEADER + TOP + "# more\n" + BOTTOM,
    "groups": "Place,Order,,Status\n" + text(),
    "units": HEADER + ",(n),(EUR),\n" + BODY,
    "one unit": HEADER + ",,$,\n" + BODY,
    "repeated header": HEADER + TOP + HEADER + BOTTOM,
    "repeated title": "North\n" + HEADER + TOP + "\nSouth\n" + HEADER + BOTTOM,
    "joined marked files": "\ufeff" + HEADER + TOP + "\ufeff" + HEADER + BOTTOM,
    "empty rows": HEADER + "\n" + TOP + "\n  \n,,,\n" + BOTTOM + ",,,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in text().splitlines()),
    "rows end in a separator": HEADER + text(end=",\n", rows=ROWS),
    "header ends in a separator": text(end=",\n", rows=[NAMES]) + BODY,
    "totals": text() + f"Total,{CLEAN['count'].sum()},{CLEAN['price'].sum()},\n",
    "footnote": text() + "\nSource: the till\n",
    "fenced": "```csv\n" + text() + "```\n",
    "json lines": "".join(json.dumps(row) + "\n" for row in CLEAN.to_dicts()),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_clean_table(opened, way):
    assert_frame_equal(opened(SAVED[way]).frame(), CLEAN)
    assert_frame_equal(opened(SAVED[way]).read(pl.concat, ["price"], batch_bytes=300), CLEAN.select("price"))


def test_every_skipped_row_is_counted(opened):
    table = opened("Title\n" + HEADER + TOP + "\n,,,\nSouth\n" + HEADER + BOTTOM + "Total,3045,,\n")
    for _ in range(2):
        assert table.frame().height == 30
        assert sum(int(note.split()[0]) for note in table.notes) == 6
    assert table.decisions["header row"] == "2"


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        (BODY, ["column_1", "column_2", "column_3", "column_4"], 30),
        ("1,2,3\n4,5,6\n", ["column_1", "column_2", "column_3"], 2),
        ("5.1,3.5,setosa\n", ["column_1", "column_2", "column_3"], 1),
        ("u1,\nu2,3\nu3,4\n", ["column_1", "column_2"], 3),
        ("a,b\n", ["a", "b"], 0),
        ("a,b\nx,y\nx,z\n", ["a", "b"], 2),
        ("ham\thi\nspam\twin\nham\tyo\nham\tok\nspam\tnow\n", ["column_1", "column_2"], 5),
        ("land,2019,2020,2021\nA,5.5,6,7\nB,1,2,4\n", ["land", "2019", "2020", "2021"], 2),
        ("0,1,2\n0.5,0.1,7\n0.3,0.2,9\n", ["0", "1", "2"], 2),
        ("0,1,2,y\n0.5,0.1,7,a\n0.3,0.2,9,b\n", ["0", "1", "2", "y"], 2),
        (",a, a ,a_2\n0,1,2,3\n1,4,5,6\n", ["column_1", "a", "a_3", "a_2"], 2),
        (",name\n0,x\n1,y\n", ["column_1", "name"], 2),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n"3" 9 1\n', ["column_1", "a", "b"], 3),
        ('"unit\nprice",b\n1,2\n', ["unit price", "b"], 1),
        ("# x,y\n1.5,2\n3,4\n", ["x", "y"], 2),
        ("^a$,*\n1,2\n", ["^a$", "*"], 1),
        ("x\n1\n\n3\n\n", ["x"], 3),
        ("street\n12 Main Street\n4 Elm Road\n", ["street"], 2),
        ("a,b\nNA,NA\n1,2\n3,4\n", ["a", "b"], 3),
        ("a,b\nx,pending\n" + "y,1\nz,2\n" * 5, ["a", "b"], 11),
    ],
)
def test_the_header_is_told_from_the_data(opened, content, names, rows):
    frame = opened(content).frame()
    assert (frame.columns, frame.height) == (names, rows)


def test_two_rows_of_names_need_the_option(opened):
    content = "a,b\nheight,width\n1,2\n3,4\n5,6\n"
    with pytest.raises(DownslopeError, match="--header-row 1 or --header-row 2"):
        opened(content)
    assert opened(content, header_row=1).frame().to_dict(as_series=False) == {"a": [1, 3, 5], "b": [2, 4, 6]}
    assert opened(content, header_row=2).names == ["height", "width"]
    assert opened(content, header_row=0).frame().height == 5


def test_options_override_each_decision(opened):
    assert opened(
        "name:n\n日本:1\n".encode("shift_jis"), encoding="shift_jis", separator=":"
    ).frame().rows() == [("日本", 1)]
    assert opened('a,b\n"x,1\ny",2\n', quote="none").frame()["a"].to_list() == ['"x', 'y"']
    assert opened("a,b,c\n1,2,3\n4,5\n6,7,8\n", pad_rows=True).frame()["c"].to_list() == [3, None, 8]


@pytest.mark.parametrize("batch_bytes", [100, 1 << 20])
@pytest.mark.parametrize("columns", [None, ["city"]])
@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("Oslo,1,2,no,extra\n" + BODY, "line 34 has 5 cells"),
        ("Oslo,1,2,no,extra\nOslo,1,2\n" + BODY, "line 34 has 5 cells"),
        ("Oslo,1,2\n" + BODY, "line 34 has 3 of 4 cells.*--pad-rows"),
        ("Oslo,1", "line 34 has 2 of 4 cells, so the file may be cut off"),
        ("Os", "line 34 has 1 of 4 cells"),
        ('"Oslo,1,2,no\n' + BODY, "line 34 opens a quote"),
        ('"Oslo,1,2,no\n' + BODY + '"Oslo",1,2,no\n', "line 34 opens a quote"),
        ('"Oslo,1,2,no\n' + BODY + '"Oslo,1,2,no\n', "line 34 opens a quote"),
        ('Oslo,1,2,"n', "line 34 opens a quote"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_row_is_refused_with_its_line(opened, ending, message, columns, batch_bytes):
    with pytest.raises(DownslopeError, match=rf"t\.csv, {message}"):
        opened(HEADER + '"two\nlines",1,2,no\n' + BODY + ending).read(list, columns, batch_bytes)


def test_rows_all_wider_than_the_header_are_refused(opened):
    for content in ["a,b\n1,5,2\n7,5,3\n4,5,1\n", "x\n1,5\n2,5\n"]:
        with pytest.raises(DownslopeError, match="line 2 has"):
            opened(content).frame()


def test_apostrophes_and_backslashes_are_text_unless_they_quote(opened):
    assert opened("a;b\n't Hooft;C:\\dir\\\nit's;x, y\n").frame().row(0) == ("'t Hooft", "C:\\dir\\")
    assert opened('a,b\n"say \\"hi\\" now",1\n"x,y",2\n').frame().row(0) == ('say "hi" now', 1)


def test_quotes_inside_a_bare_cell_are_text(opened):
    content = 'item,n\n5" nail,1\n"a,b",2\n"Big" Al,3\n6" nail,4\n'
    assert opened(content).frame()["item"].to_list() == ['5" nail', "a,b", '"Big" Al', '6" nail']


@pytest.mark.parametrize("seed", range(12))
def test_awkward_cells_come_back_as_pythons_writer_had_them(opened, seed):
    rng = random.Random(seed)
    pieces = ["ab", ",", '"', "\n", "é", " ", "\r\n", ";", "x^"]

    def cell():
        return f"<{''.join(rng.choices(pieces, k=rng.randrange(4)))}>" if rng.random() < 0.8 else None

    rows, content = [(i, cell(), cell()) for i in range(60)], io.StringIO()
    csv.writer(content, lineterminator=rng.choice(["\n", "\r\n"])).writerows([["n", "a", "b"], *rows])
    for batch_bytes in (rng.randrange(16, 200), 1 << 20):
        assert opened(content.getvalue(), keep_labels=True).read(pl.concat, None, batch_bytes).rows() == rows


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(opened, encoding):
    table = opened(("a,b\n" + "plain,1\n" * 100_000 + "café,2\n").encode(encoding))
    assert table.read(pl.concat, batch_bytes=100_000)["a"][-1] == "café"
    assert table.decisions["encoding"] == encoding


def test_bytes_that_are_not_text_are_refused(opened):
    with pytest.raises(DownslopeError, match=r"line 3: this is not utf-8 text.*--encoding"):
        opened(b"a,b\nx,1\n\xff,2\n", encoding="utf-8").frame()
    with pytest.raises(DownslopeError, match="not text"):
        opened(random.Random(0).randbytes(5000))
    with pytest.raises(DownslopeError, match="is empty"):
        opened("\n \n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: ("a," * 100_000 + "a\n") * 2, "100,001 columns, and the limit"),
        (lambda: "a,b\n" + "1,x\n" * 70_000 + "1," + "x" * 10_000_001 + "\n", "line 70,002: a cell.*10 MB"),
        (lambda: "x" * 34_000_000, "longer than the limit of 32 MB"),
    ],
)
def test_input_past_a_limit_is_refused(opened, content, message):
    with pytest.raises(DownslopeError, match=message):
        opened(content()).frame()


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"encoding": "hex"}, "--encoding"),
        ({"separator": "tabs"}, "--separator"),
        ({"kinds": {"a": "int"}}, "--kind"),
    ],
)
def test_a_bad_option_is_named(options, flag):
    with pytest.raises(DownslopeError, match=flag):
        ReadOptions(**options)


@pytest.mark.parametrize(
    ("name", "shape", "numbers"),
    [
        ("as-saved/adult.data", (32561, 15), 6),
        ("as-saved/adult.test", (16281, 15), 6),
        ("as-saved/AirQualityUCI.csv", (9357, 15), 13),
        ("as-saved/AirQualityUCI.xlsx", (9357, 15), 13),
        ("as-saved/auto-mpg.data", (398, 9), 8),
        ("as-saved/SeoulBikeData.csv", (8760, 14), 10),
        ("as-saved/Algerian_forest_fires.csv", (244, 14), 13),
        ("as-saved/cnf_nutrients_utf16.csv", (195, 16), 8),
        ("as-saved/sio2.csv", (3451, 2), 2),
        ("as-saved/dwp_spend.csv", (5, 6), 3),
        ("as-saved/pollen.csv", (69, 211), 211),
        ("tables/credit_default.csv.gz", (30000, 25), 25),
        ("tables/diabetes_130.csv.gz", (101766, 50), 13),
        ("tables/letter-recognition.data", (20000, 17), 16),
        ("tables/telco_churn.csv", (7043, 21), 4),
    ],
)
def test_real_files(shared_data, name, shape, numbers):
    frame = open_table([shared_data / name]).frame()
    assert (frame.shape, sum(dtype.is_numeric() for dtype in frame.dtypes)) == (shape, numbers)


def test_csv_spectrum(shared_data):
    paths = list((shared_data / "as-saved/csv-spectrum/csvs").iterdir())
    assert paths
    for path in paths:
        rows = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text())
        frame = open_table([path], ReadOptions(keep_labels=True)).frame()
        assert frame.cast(pl.String).fill_null("").to_dicts() == rows, path.name
