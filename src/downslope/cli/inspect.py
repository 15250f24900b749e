"""`downslope inspect`."""

from pathlib import Path

from downslope.cli.options import Files, Json, with_options
from downslope.cli.reading_options import reading_options
from downslope.data.reading.options import ReadOptions


@with_options(reading=reading_options)
def inspect(files: Files, reading: ReadOptions, as_json: Json = False) -> None:
    """Show how a table's columns are read, or what a model holds."""
    from downslope.cli.terminal import print_json

    if len(files) > 1 or not _is_model(Path(files[0])):
        from downslope.cli.inspect_file import inspect_file

        inspect_file(files, reading, as_json)
        return
    from downslope.cli.model_view import describe, show_model
    from downslope.training.model_file import load

    description = describe(load(files[0]), everything=True)
    if as_json:
        print_json(description)
    else:
        show_model(description, everything=True)


def _is_model(path: Path) -> bool:
    if path.suffix == ".slope" or not path.is_file():
        return path.suffix == ".slope"
    with path.open("rb") as file:
        return file.read(24)[8:].startswith(b'{"__metadata__"')
