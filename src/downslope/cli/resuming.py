"""What `train` adds for long runs: `--init`, `--resume`, and an ending for Ctrl-C."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

Init = Annotated[Path | None, Option(metavar="MODEL", help="Update this model with the new rows.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the checkpoint of a run that was stopped.")]
INTERRUPTED = 130  # what a shell reports for Ctrl-C


def target_of(init: Path | None) -> str | None:
    if init is None:
        return None
    from downslope.training.model_file import load

    return load(init).target.name


@contextlib.contextmanager
def resumable(output: Path, resume: bool, as_json: bool) -> Iterator[dict[str, Any]]:
    """Yield the arguments that keep a checkpoint beside the output, which goes once the block succeeds."""
    from downslope.cli.terminal import print_json, say
    from downslope.training.checkpoints import clear_checkpoint
    from downslope.training.runs import Interrupted

    is_device = output.exists() and not output.is_file()
    folder = None if is_device else output.with_name(f"{output.name}.checkpoint")
    if folder and folder.is_dir() and not resume:
        say(f"Starting afresh. To go on from {folder}, stop now and add --resume.", stderr=True)
    try:
        yield {"checkpoint": folder, "resume": resume}
    except Interrupted as interrupted:
        place = interrupted.model.save(output)
        kept = f" {output} is as it was." * (place != output)
        say(f"Interrupted. Saved the unfinished model in {place}.{kept} --resume goes on.", stderr=True)
        if as_json:
            print_json({"interrupted": True, "converged": False, "model": str(place)})
        raise Exit(INTERRUPTED) from None
    if folder:
        clear_checkpoint(folder)
