"""`downslope export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from downslope.cli.options import Json, ModelPath, check_output


def export(
    model_path: ModelPath,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="By default, MODEL's name with .onnx.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a model as ONNX, with its preprocessing."""
    from downslope.cli.terminal import print_json, say, show_table
    from downslope.training.export import writing
    from downslope.training.model_file import load

    model = load(model_path)
    output = output or model_path.with_suffix(".onnx")
    check_output(output, [model_path])
    signature = writing.export(model, output)
    if as_json:
        print_json({"output": str(output), **signature})
        return
    say(f"Wrote {output}.")
    for side, values in signature.items():
        show_table(side.capitalize(), list(values[0]), [list(value.values()) for value in values])
