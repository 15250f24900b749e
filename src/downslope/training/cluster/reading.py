"""Workers each read their own parts of an input, and must come to the types that one reader would."""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distributed import get_worker

from downslope.data.inputs import is_instance
from downslope.data.reading import find_inputs
from downslope.data.reading.pieces import Verdicts, piece_bytes, pieces_of
from downslope.data.sources import grouped
from downslope.runtime import progress
from downslope.runtime.errors import DownslopeError
from downslope.runtime.memory import MB
from downslope.training.cluster.connection import Cluster, dumps
from downslope.training.cluster.parts import Part
from downslope.training.cluster.rounds import Reader, Spread
from downslope.training.origins import Frames, Origin, Purpose, Reading, TableFiles, open_origin, paths_of

MOST_NOTES = 20
Use = Callable[[Origin, Part], Any]
"""Reads an origin on a worker, and returns what the part is to hold."""


class Unseen(DownslopeError):
    """A worker cannot see a file."""


class Content(NamedTuple):
    made: Any
    reading: Reading
    verdicts: Verdicts | None


class Report(NamedTuple):
    """How some parts were read. Reports merge."""

    reading: Reading
    verdicts: Verdicts | None

    def merged(self, other: "Report") -> "Report":
        mine, theirs = self.reading, other.reading
        notes = list(dict.fromkeys([*mine.notes, *theirs.notes]))[:MOST_NOTES]
        verdicts = self.verdicts.merged(other.verdicts) if self.verdicts and other.verdicts else None
        return Report(mine._replace(hints={**theirs.hints, **mine.hints}, notes=notes), verdicts)


def read_everywhere(
    cluster: Cluster,
    data: Any,
    purpose: Purpose,
    use: Use,
    memory: str | int | None,
    categories: Collection[str] = (),
) -> tuple[Spread, Reading]:
    """Each part's `content.made` is what `use` returned. `categories` are a frame's columns of mixed text."""
    if (paths := paths_of(data)) is None:
        return _reported(Spread(cluster, _frame_readers(cluster, data, purpose, use, categories), memory))[:2]
    if "-" in map(str, paths):
        raise DownslopeError("Workers cannot read standard input. Save it where they all see it.")
    absolute = [str(Path(path).expanduser().absolute()) for path in paths]  # workers have other folders
    opened = cluster.call(functools.partial(_opened, absolute, purpose))

    def attempt(origin: bytes, split: bool) -> tuple[Spread, Reading, bool]:
        pieces = cluster.call(functools.partial(_pieces, origin, split))
        return _reported(
            Spread(cluster, [Reader(functools.partial(_read_files, own, use)) for own in pieces], memory)
        )

    try:
        spread, reading, agreed = attempt(opened, split=True)
        if agreed:
            return spread, reading
        del spread
    except Unseen:
        raise
    except DownslopeError:  # a part alone may be ambiguous, or start inside a quoted cell
        pass
    progress.report("The parts differ, so one worker is settling the column types")
    settled, reading = cluster.call(functools.partial(_settled, opened))
    try:
        return attempt(settled, split=True)[0], reading
    except DownslopeError:
        return attempt(settled, split=False)[0], reading


def _reported(spread: Spread) -> tuple[Spread, Reading, bool]:
    report = spread.total(lambda part: Report(*part.content[1:]), Report.merged)
    return spread, report.reading, report.verdicts is None or report.verdicts.agreed


def _frame_readers(
    cluster: Cluster, data: Any, purpose: Purpose, use: Use, categories: Collection[str]
) -> list[Reader]:
    if not is_instance(data, "dask.dataframe", "DataFrame"):
        raise DownslopeError(
            f"A cluster takes paths or a Dask frame, not {type(data).__name__}. What is on this machine "
            "already is best used here: leave out the client."
        )

    def read(part: Part, partition: Any) -> Content:
        origin = open_origin(partition, purpose)
        assert isinstance(origin, Frames)
        origin = origin.with_categories(categories) if categories else origin
        return Content(use(origin, part), origin.reading, None)

    cluster.workers()
    return [Reader(read, [future]) for future in cluster.client.compute(data.to_delayed())]


def _opened(paths: Sequence[str], purpose: Purpose) -> bytes:
    try:
        files = find_inputs(paths)
    except DownslopeError as error:
        raise _unseen(str(error)) from None
    return dumps(open_origin([file.path for file in files], purpose))


def _pieces(pickled: bytes, split: bool) -> list[bytes]:
    origin = pickle.loads(pickled)
    if isinstance(origin, TableFiles):
        return [dumps(dataclasses.replace(origin, table=table)) for table in pieces_of(origin.table, split)]
    sizes = [file.size for file in origin.files]
    runs = grouped(sizes, piece_bytes(sum(sizes)))
    return [dumps(dataclasses.replace(origin, files=origin.files[run.start : run.stop])) for run in runs]


def _read_files(pickled: bytes, use: Use, part: Part) -> Content:
    origin = pickle.loads(pickled)
    is_table = isinstance(origin, TableFiles)
    for path in origin.table.paths if is_table else [file.path for file in origin.files]:
        if not path.exists():
            raise _unseen(f"{path} does not exist.")
    made = use(origin, part)
    return Content(made, origin.reading, Verdicts.of(origin.table) if is_table else None)


def _settled(pickled: bytes) -> tuple[bytes, Reading]:
    """The origin after one reading of all its rows, which raises any true error with its true line."""

    def drain(batches: Iterator[Any]) -> int:
        return sum(1 for _ in batches)

    origin = pickle.loads(pickled)
    origin.read(drain, 8 * MB, "Reading")
    return dumps(origin), origin.reading


def _unseen(cause: str) -> Unseen:
    return Unseen(
        f"The worker {get_worker().address} cannot see the input: {cause} "
        "Every worker needs the files under the same path, as on a shared file system."
    )
