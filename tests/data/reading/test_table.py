import datetime
import decimal
import gzip
import io
import os
import sys
import tempfile
import threading
import zipfile

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from downslope.data.reading import ReadOptions, open_table
from downslope.runtime.errors import DownslopeError

MANY = "a,b\n" + "".join(f"{i},{i / 4}\n" for i in range(500))


@pytest.mark.parametrize(
    ("last", "schema", "calls"),
    [
        ("1,NA", [pl.Int64, pl.Float64], 1),
        ('1,"2,5"', [pl.Int64, pl.Float64], 1),
        ("1.5,2", [pl.Float64, pl.Float64], 2),
        ("007,2", [pl.String, pl.Float64], 2),
        ("007,V27\n1,E909", [pl.String, pl.String], 2),
    ],
)
def test_types_are_those_of_the_whole_input(opened, last, schema, calls):
    seen = []

    def consume(batches):
        seen.append(None)
        return list(batches)

    batches = opened(f"{MANY}{last}\n").read(consume, batch_bytes=500)
    assert len(batches) > 5
    assert [batch.dtypes for batch in batches] == [schema] * len(batches)
    assert_frame_equal(pl.concat(batches), opened(f"{MANY}{last}\n").frame())
    assert len(seen) == calls


def test_a_finished_table_never_starts_over(opened):
    table, calls = opened(MANY + "1.5,2\n"), []
    table.frame()
    table.read(lambda batches: calls.append(None) or list(batches), batch_bytes=500)
    assert len(calls) == 1


def test_a_consumer_that_stops_early_leaves_no_thread(opened):
    before = threading.active_count()
    assert opened(MANY).read(next, batch_bytes=500)["a"][0] == 0
    assert threading.active_count() == before


def test_the_share_read_grows_to_one(opened):
    table = opened(MANY + "1,2.5\n" * 50_000)
    shares = table.read(lambda batches: [table.share_read for _ in batches], batch_bytes=10_000)
    assert shares == sorted(shares)
    assert (shares[0] < 0.3, shares[-1]) == (True, 1)


def test_columns_not_asked_for_cause_no_error(opened):
    table = opened("when,n\n01/02/2024,1\n03/04/2024,2\n")
    assert table.frame(["n"]).rows() == [(1,), (2,)]
    assert table.frame([]).height == 2


def test_names_forgive_case_and_padding(opened):
    table = opened("Price ,ab,AB\n1,2,3\n", expected={"price": "number"})
    assert (table.names, table.find(" PRICE"), table.find("AB")) == (["price", "ab", "AB"], "price", "AB")
    for name, message in [("Ab", "no column"), ("prise", 'Did you mean "price"')]:
        with pytest.raises(DownslopeError, match=message):
            table.find(name)


def test_parts_are_matched_by_name_whatever_their_format(saved, tmp_path):
    saved("a,b\n1,x\n", "d/part-2.csv")
    saved(gzip.compress(b"B;a\ny;2,5\n"), "d/part-10.csv.gz")
    pl.DataFrame({"b": ["z"], "a": [3]}).write_parquet(tmp_path / "d/part-11.parquet")
    for other in ["_SUCCESS", "README.md", ".part-1.csv"]:
        saved("not a table", f"d/{other}")
    for given in ["d", "d/part-*"]:
        assert open_table([tmp_path / given]).frame().rows() == [(1, "x"), (2.5, "y"), (3, "z")]
    saved("a,c\n1,2\n", "d/part-12.csv")
    with pytest.raises(DownslopeError, match=r'part-12\.csv does not have .* lacks "b" and adds "c"'):
        open_table([tmp_path / "d"])


def test_an_existing_path_is_never_a_pattern(saved, tmp_path):
    saved("a\n1\n", "g1.csv")
    assert open_table([saved("a\n2\n", "g[1].csv")]).frame().item() == 2
    with pytest.raises(DownslopeError, match=r'Did you mean "g1\.csv"'):
        open_table([tmp_path / "g2.csv"])
    with pytest.raises(DownslopeError, match="No file matches"):
        open_table([tmp_path / "*.tsv"])


def test_partition_folders_become_columns(tmp_path):
    for year in (2023, 2024):
        (tmp_path / f"year={year}").mkdir()
        pl.DataFrame({"a": [1.0]}).write_parquet(tmp_path / f"year={year}" / "0.parquet")
    assert open_table([tmp_path]).frame().to_dicts() == [{"a": 1, "year": 2023}, {"a": 1, "year": 2024}]


def test_a_pipe_is_copied_and_the_copy_goes(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(MANY.encode())))
    table = open_table(["-"])
    assert (table.name, table.frame().height, table.frame().height) == ("standard input", 500, 500)
    del table
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mishap", "message"), [(os.remove, "vanished"), (lambda path: os.truncate(path, 20_001), "changed")]
)
def test_a_file_that_goes_or_changes_midway_is_named(saved, mishap, message):
    path = saved(MANY + "1,2.5\n" * 9000)

    def consume(batches):
        next(batches)
        mishap(path)
        list(batches)

    with pytest.raises(DownslopeError, match=rf"t\.csv {message}"):
        open_table([path]).read(consume, batch_bytes=2000)


def packed(form):
    stream = io.BytesIO()
    if form == "zip":
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("t.csv", MANY)
    elif form == "gz":
        stream.write(gzip.compress(MANY.encode()))
    else:
        getattr(pl.read_csv(MANY.encode()), f"write_{form}")(stream)
    return stream.getvalue()


@pytest.mark.parametrize("form", ["gz", "zip", "parquet", "ipc", "excel", "ndjson"])
def test_a_whole_file_is_read_and_a_cut_one_is_named(saved, form):
    content = packed(form)
    assert_frame_equal(
        open_table([saved(content)]).read(pl.concat, batch_bytes=900), pl.read_csv(MANY.encode())
    )
    with pytest.raises(DownslopeError, match=r"t\.csv.* is cut off"):
        open_table([saved(content[:-9])]).frame()


def test_parquet_keeps_its_types_unless_a_model_needs_others(tmp_path):
    frame = pl.DataFrame(
        {
            "small": pl.Series([1, -200], dtype=pl.Int16),
            "money": [decimal.Decimal("1.50"), None],
            "code": pl.Series(["1", "2"], dtype=pl.Categorical),
            "text": ["1,5", " "],
            "float": [3.0, None],
            "list": [[1], [2]],
        }
    )
    frame.write_parquet(tmp_path / "t.parquet")
    table = open_table([tmp_path], ReadOptions(missing=("-200",)), {"float": "category"})
    read = table.frame(frame.columns[:-1])
    assert read.rows() == [(1, 1.5, "1", 1.5, "3"), (None, None, "2", None, None)]
    assert read["small"].dtype == pl.Int16
    with pytest.raises(DownslopeError, match=r'"list".*--drop'):
        table.frame()


def test_json_lines_may_nest_and_add_keys_late(opened):
    content = '{"a": 1, "b": {"c": true}}\n\n{"a": NaN}\n{"a": "2,5", "d": "x"}\n'
    assert opened(content).frame().to_dict(as_series=False) == {
        "a": [1, None, 2.5],
        "b.c": [True, None, None],
        "d": [None, None, "x"],
    }
    with pytest.raises(DownslopeError, match="line 5 is not a JSON object"):
        opened(content + "[1]\n").frame()
    with pytest.raises(DownslopeError, match="Save it as JSON Lines"):
        opened('[{"a": 1}]')


def test_a_workbook_is_read_from_wherever_its_table_is(tmp_path):
    rows = [(1.234, 1.2345678901e-12, "007", datetime.date(2024, 2, 1), datetime.time(9, 30), True)] * 3
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        book.add_worksheet("Cover").write(0, 0, "Annual report")
        sheet = book.add_worksheet("Data")
        sheet.write(1, 0, "A title")
        for at, row in enumerate([list("abcdef"), *rows]):
            sheet.write_row(3 + at, 2, row)
        book.add_worksheet("Other").write_column(0, 0, ["z", 1])
    table = open_table([tmp_path / "t.xlsx"])
    assert table.frame().rows() == rows
    assert (table.decisions["sheet"], table.decisions["header row"]) == ("Data", "4")
    for sheet in ["other", "3"]:
        assert open_table([tmp_path / "t.xlsx"], ReadOptions(sheet=sheet)).names == ["z"]
    with pytest.raises(DownslopeError, match='Did you mean "Data"'):
        open_table([tmp_path / "t.xlsx"], ReadOptions(sheet="Date"))


def test_a_vast_sheet_is_refused_before_it_is_loaded(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "a")
        sheet.write(100_000, 16_000, "stray")
    with pytest.raises(DownslopeError, match="past the limit"):
        open_table([tmp_path / "t.xlsx"])
