import functools
import gzip
import pickle

import polars as pl
import pytest

from downslope import DownslopeError
from downslope.data.reading import open_table, pieces
from downslope.data.reading.pieces import Verdicts, pieces_of

ROWS = 3000


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "SMALLEST_PIECE", 5000)


def read_apart(path):
    """The pieces' frames, and whether they agree."""
    tables = [pickle.loads(pickle.dumps(piece)) for piece in pieces_of(open_table([path]), split=True)]
    frames = [table.frame() for table in tables]
    return frames, functools.reduce(Verdicts.merged, map(Verdicts.of, tables)).agreed


def written(tmp_path, cells, footer=""):
    lines = [f"{row}.5,{cell}\r\n" for row, cell in enumerate(cells)]
    (path := tmp_path / "table.csv").write_text("x,cell\r\n" + "".join(lines) + footer, newline="")
    return path


@pytest.mark.parametrize(
    "cell", ["Malmö {0}", '"a, b {0}"', '"two\nlines {0}"', "2024-01-{0:02}", "{0}", "Total"]
)
def test_pieces_join_up_to_the_table(cell, tmp_path):
    path = written(tmp_path, [cell.format(row % 28 + 1) if row % 3 else "" for row in range(ROWS)], "\r\n")
    frames, agreed = read_apart(path)
    assert len(frames) > 3
    assert agreed
    assert pl.concat(frames).equals(open_table([path]).frame())


def test_parquet_is_cut_by_rows_and_an_archive_not_at_all(tmp_path, rng):
    frame = pl.DataFrame({"x": rng.random(ROWS), "y": rng.random(ROWS)})
    frame.write_parquet(tmp_path / "table.parquet")
    frames, _ = read_apart(tmp_path / "table.parquet")
    assert len(frames) > 3
    assert pl.concat(frames).equals(frame)
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(frame.write_csv().encode()))
    assert len(read_apart(tmp_path / "table.csv.gz")[0]) == 1


@pytest.mark.parametrize(
    ("early", "late"),
    [("12", "word"), ("Oslo", "OSLO"), ("13/01/2024", "01/13/2024"), ("5 kg", "5 lb"), ("1", "true")],
)
def test_pieces_that_read_alone_would_mislead_do_not_agree(early, late, tmp_path):
    for name, cell in ("a.csv", early), ("b.csv", late):
        written(tmp_path, [cell] * 400).rename(tmp_path / name)
    assert not read_apart(tmp_path)[1]


def test_a_cut_inside_a_quoted_cell_is_noticed(tmp_path):
    path = written(tmp_path, ["word"] * 300 + ['"' + "1.5,like a row\n" * ROWS + '"'] + ["word"] * 300)
    with pytest.raises(DownslopeError, match="quote"):
        read_apart(path)
