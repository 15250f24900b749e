"""`downslope inspect FILE`: every decision about a table."""

from collections.abc import Sequence

from downslope.cli.terminal import print_json, say, show_notes, show_table
from downslope.data.columns import Column
from downslope.data.frame_encoding import FrameEncoder
from downslope.data.reading import ReadOptions, open_table
from downslope.data.summaries import Summary


def inspect_file(files: Sequence[str], reading: ReadOptions, as_json: bool) -> None:
    table = open_table(files, reading)
    frame = table.frame()
    columns = FrameEncoder([Column.of(Summary.of(cells), prune=True) for cells in frame]).readings()
    if as_json:
        print_json({"rows": frame.height, **table.decisions, "columns": columns, "notes": table.notes})
        return
    say(f"{table.name}: {frame.height:,} rows, {frame.width:,} columns", "bold")
    show_table("Columns", ["", "", ""], (list(column.values()) for column in columns))
    show_notes(table.notes)
