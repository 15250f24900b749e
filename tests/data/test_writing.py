import csv
import io
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from downslope.data.writing import write_table
from downslope.runtime.errors import DownslopeError

FRAME = pl.DataFrame({"label": ["a,b", 'say "x"', "Zürich", None], "value": [1.5, -2.0, 1e-30, 0.1]})
READERS = {
    "t.csv": pl.read_csv,
    "t.CSV.gz": pl.read_csv,
    "t.tsv": lambda path: pl.read_csv(path, separator="\t"),
    "t.parquet": pl.read_parquet,
    "t.jsonl": pl.read_ndjson,
    "t.jsonl.gz": pl.read_ndjson,
}


@pytest.mark.parametrize("name", READERS)
def test_batches_come_back_as_one_table(tmp_path, name):
    assert write_table(FRAME.iter_slices(3), tmp_path / name) == 4
    assert_frame_equal(READERS[name](tmp_path / name), FRAME, check_exact=True)


@pytest.mark.parametrize("name", READERS)
def test_a_failure_midway_leaves_the_earlier_file(tmp_path, name):
    def failing():
        yield FRAME
        raise DownslopeError("bad row")

    (tmp_path / name).write_text("earlier")
    with pytest.raises(DownslopeError, match=r"^bad row$"):
        write_table(failing(), tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "earlier")]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_formulas_are_escaped_and_numbers_are_not(capsys, dtype):
    running = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", " =1", "\tx", "-1\n=2"]
    harmless = ["-1", "+1.5e3", "-", "a=b", "<=50K"]
    write_table([pl.DataFrame({"=name": pl.Series(running + harmless, dtype=dtype), "^n$": -1.5})], None)
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert rows[0] == ["'=name", "^n$"]
    assert rows[1:] == [[text, "-1.5"] for text in ["'" + text for text in running] + harmless]


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
def test_other_formats_keep_labels_as_they_are(tmp_path, name):
    write_table([pl.DataFrame({"=a": ["=1+1"]})], tmp_path / name)
    assert READERS[name](tmp_path / name).to_dicts() == [{"=a": "=1+1"}]


def test_parquet_batches_may_be_made_with_polars(tmp_path):
    batches = (FRAME.lazy().with_columns(pl.col("value") * step).collect() for step in range(20))
    assert (
        write_table(batches, tmp_path / "t.parquet") == pl.read_parquet(tmp_path / "t.parquet").height == 80
    )


def test_a_format_that_is_not_written_is_refused(tmp_path):
    with pytest.raises(DownslopeError, match=r"\.csv, \.tsv"):
        write_table([FRAME], tmp_path / "t.xlsx")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_names_the_file(name, tmp_path):
    (path := tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(DownslopeError, match=f"{name}: No space left"):
        write_table([pl.DataFrame({"a": range(100_000)})], path)
