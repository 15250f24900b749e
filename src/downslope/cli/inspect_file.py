"""`downslope inspect FILE`: every decision about a table, and the flag that overrides it."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import polars as pl

from downslope.cli.terminal import print_json, say, show_notes, show_table, showing_progress
from downslope.data.columns import pruned_columns
from downslope.data.frame_encoding import FrameEncoder
from downslope.data.reading import ReadOptions, Table, find_inputs, is_libsvm, open_table, read_libsvm
from downslope.data.reading.inputs import InputFile
from downslope.data.summaries import Summary, merge_all
from downslope.runtime import progress

OVERRIDDEN = ("encoding", "separator", "quote", "header row", "sheet")
MOST_SHOWN = 500


def inspect_file(files: Sequence[str], reading: ReadOptions, as_json: bool) -> None:
    with showing_progress():
        inputs = find_inputs(files)
        found = _describe_libsvm(inputs) if is_libsvm(inputs[0]) else _describe(open_table(inputs, reading))
    if as_json:
        print_json(found)
        return
    say(f"{found['name']}: {found['rows']:,} rows, {found['width']:,} columns", "bold")
    decisions = (
        [topic, decision, f"--{topic.replace(' ', '-')}" * (topic in OVERRIDDEN)]
        for topic, decision in found["decisions"].items()
    )
    show_table("File", ["", "read as", "override"], decisions)
    if columns := found["columns"]:
        rows = [
            [
                c["name"],
                "left out" if c["kind"] == "unused" else c["kind"],
                c["missing"],
                c["reading"],
                c["spelling"],
            ]
            for c in columns[:MOST_SHOWN]
        ]
        if len(columns) > MOST_SHOWN:
            rows.append([f"and {len(columns) - MOST_SHOWN:,} more", "", None, "--json lists them", ""])
        title = "Columns (override with --kind, --missing, --decimal, --date-order)"
        show_table(title, ["", "kind", "missing", "", "spelling"], rows)
    if found["notes"]:
        say()
        show_notes(found["notes"])


def _describe(table: Table) -> dict[str, Any]:
    kinds = table.options.kinds

    def summaries_of(batches: Iterator[pl.DataFrame]) -> Iterator[list[Summary]]:
        rows = 0
        for batch in batches:
            yield [Summary.of(cells, kinds.get(cells.name) in ("category", "text")) for cells in batch]
            progress.report("Reading", rows := rows + batch.height, unit="rows")

    summaries = table.read(lambda batches: reduce(merge_all, summaries_of(batches)))
    encoder = FrameEncoder(pruned_columns(summaries, kinds))
    spellings = table.column_notes
    return {
        "name": table.name,
        "rows": summaries[0].rows,
        "width": len(summaries),
        "decisions": table.decisions,
        "columns": [
            reading | {"missing": summary.missing, "spelling": spellings.get(summary.name, "")}
            for reading, summary in zip(encoder.readings(), summaries, strict=True)
        ],
        "notes": table.notes,
    }


def _describe_libsvm(inputs: Sequence[InputFile]) -> dict[str, Any]:
    rows = width = values = 0
    for _, matrix in read_libsvm(inputs):
        rows, width, values = rows + matrix.shape[0], max(width, matrix.shape[1]), values + matrix.nnz
        progress.report("Reading", rows, unit="rows")
    decisions = {"format": "LIBSVM", "stored values": f"{values:,}"}
    return {
        "name": inputs[0].name,
        "rows": rows,
        "width": width,
        "decisions": decisions,
        "columns": [],
        "notes": [],
    }
