"""Reading beside a bare parse by the fastest peer: what the checks cost."""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import header, row, timed, verdict
from downslope.data.reading import open_table, read_libsvm

ROWS = 1_000_000


def mixed(rng):
    """15 badly scaled numbers and 4 columns of labels."""
    columns = {f"x{j}": (rng.normal(size=ROWS) * 10.0 ** (j % 7 - 2)).round(6 - j % 7) for j in range(12)}
    columns |= {f"count{j}": rng.integers(0, 10 ** (j + 2), ROWS) for j in range(3)}
    for j, levels in enumerate([5, 50, 500, 3000]):
        names = pl.Series([f"kind{j} {level}" for level in range(levels)])
        columns[f"label{j}"] = names.gather(rng.integers(0, levels, ROWS))
    return pl.DataFrame(columns)


def tables(folder, rng):
    """Each case's name, whether it is clean, its file, and how Polars reads it when told the dialect."""
    frame, path = mixed(rng), folder / "table"
    frame.write_csv(path)
    yield "CSV, mixed", True, path, pl.read_csv
    pl.concat([frame] * 4).write_csv(path)
    yield "CSV, mixed, 4M rows", True, path, pl.read_csv
    path.write_bytes(gzip.compress(frame.head(ROWS // 2).write_csv().encode(), 1))
    yield "CSV, gzipped", True, path, pl.read_csv
    frame.write_csv(path, quote_style="non_numeric", line_terminator="\r\n")
    yield "CSV, quoted labels, CRLF", True, path, pl.read_csv
    gaps = frame.with_columns(pl.when(pl.col("x0") < 0.01).then(pl.exclude("x0")))
    gaps.write_csv(path)
    yield "CSV, empty cells", True, path, pl.read_csv
    pl.DataFrame(rng.integers(0, 3000, (ROWS, 20))).write_csv(path)
    yield "CSV, whole numbers", True, path, pl.read_csv
    pl.DataFrame(rng.normal(size=(5000, 2000)).round(5)).write_csv(path)
    yield "CSV, 2,000 columns", True, path, pl.read_csv
    frame.write_parquet(path)
    yield "Parquet", True, path, pl.read_parquet
    gaps.write_csv(path, null_value="NA")
    yield "CSV, NA", False, path, lambda path: pl.read_csv(path, null_values="NA")
    french = {"separator": ";", "decimal_comma": True}
    frame.write_csv(path, **french)
    yield "CSV, decimal commas", False, path, lambda path: pl.read_csv(path, **french)


def count_rows(path):
    return open_table([path]).read(lambda batches: sum(batch.height for batch in batches))


def libsvm(folder, rng):
    from sklearn.datasets import load_svmlight_file

    path, rows, pairs = folder / "rows.svm", 50_000, 50
    indices = np.cumsum(rng.integers(1, 1000, (rows, pairs)), axis=1)
    cells = pl.DataFrame({"index": indices.ravel(), "value": rng.random(rows * pairs).round(7)})
    words = cells.select(pl.format("{}:{}", "index", "value")).to_series().reshape((rows, pairs))
    path.write_text("".join(f"1 {line}\n" for line in words.arr.join(" ")))
    ours, stored = timed(lambda: sum(matrix.nnz for _, matrix in read_libsvm([path])), 3)
    peer, (matrix, _) = timed(lambda: load_svmlight_file(path), 3)
    assert stored == matrix.nnz
    row("LIBSVM (peer: scikit-learn)", round(path.stat().st_size / 1e6), ours, peer, peer / ours)


def small_file(folder, rng):
    path = folder / "small.csv"
    mixed(rng).head(1000).write_csv(path)
    code = (
        "import sys, time, numpy, polars; start = time.perf_counter()\n"
        "from downslope.data.reading import open_table\n"
        "open_table([sys.argv[1]]).frame(); print(time.perf_counter() - start)"
    )
    seconds = min(float(subprocess.check_output([sys.executable, "-c", code, path])) for _ in range(3))
    print(f"\n1,000 rows in a new process, with every import but NumPy and Polars: {seconds:.3f} s")


def run():
    rng, ratios = np.random.default_rng(0), []
    header("file", "MB", "downslope s", "peer s", "speed ratio")
    with tempfile.TemporaryDirectory() as name:
        for case, clean, path, bare in tables(Path(name), rng):
            ours, rows = timed(lambda path=path: count_rows(path), 3)
            peer, height = timed(lambda path=path, bare=bare: bare(path).height, 3)
            assert rows == height
            row(case, round(path.stat().st_size / 1e6), ours, peer, peer / ours)
            ratios += [peer / ours] * clean
        libsvm(Path(name), rng)
        small_file(Path(name), rng)
    verdict("Speed on clean files against Polars", ratios, 1.0)
