"""Arguments that several commands share."""

import functools
import inspect
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from downslope.cli.resources import Cluster, Memory, Threads
from downslope.runtime.errors import DownslopeError

Files = Annotated[
    list[str], Argument(metavar="FILE...", help="Files, folders or patterns; - is standard input.")
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file that train wrote.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
RUN_OPTIONS = "client", "init", "checkpoint", "resume"
Command = Callable[..., None]


def _column(help: str) -> Any:
    return Option(metavar="COLUMN", help=help)


def training_options(
    target: Annotated[str | None, _column("The column to predict.")] = None,
    drop: Annotated[list[str] | None, _column("A column to ignore. Repeatable.")] = None,
    task: Annotated[str, Option(metavar="auto|regression|classification", help="What to predict.")] = "auto",
    weight: Annotated[str | None, _column("Row weights.")] = None,
    offset: Annotated[str | None, _column("Added to each row's score.")] = None,
    exposure: Annotated[str | None, _column("Time or size at risk, for poisson, gamma and tweedie.")] = None,
    group: Annotated[str | None, _column("Hold out rows that share a value here together.")] = None,
    time: Annotated[str | None, _column("Hold out the latest rows by these dates or numbers.")] = None,
    ordered: Annotated[bool, Option("--ordered", help="Hold out runs of rows, without shuffling.")] = False,
    model: Annotated[str, Option(metavar="auto|linear|boosted", help="The kind of model.")] = "auto",
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any estimator parameter. Repeatable.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="For every random choice.")] = 0,
    threads: Threads = None,
    memory: Memory = None,
    cluster: Cluster = None,
) -> dict[str, Any]:
    """The keyword arguments of `downslope.train`."""
    given = {"target": target, "drop": drop or (), "task": task, "weight": weight, "offset": offset}
    given |= {"exposure": exposure, "model": model, "seed": seed, "threads": threads}  # type: ignore[dict-item]
    splitting = {"group": group, "time": time, "ordered": ordered, "memory": memory, "client": cluster}
    own = dict(map(parse_setting, settings or ()))
    for name in own.keys() & {*given, *splitting}:
        raise DownslopeError(f'A model has no setting "{name}". Use the flag --{name}.')
    return given | splitting | own


def with_options(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Replace each named parameter of a command by the flags of a function, and pass it that one's result."""

    def decorate(command: Command) -> Command:
        flags = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @functools.wraps(command)
        def run(**given: Any) -> None:
            built = {
                name: groups[name](**{flag: given.pop(flag) for flag in own}) for name, own in flags.items()
            }
            command(**given, **built)

        parameters = [
            flag.replace(kind=flag.KEYWORD_ONLY)
            for name, parameter in inspect.signature(command).parameters.items()
            for flag in (flags[name].values() if name in flags else [parameter])
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def check_output(output: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    import glob

    if output.is_dir() or not output.parent.is_dir():
        raise DownslopeError(
            f"Cannot write {output}: {'it is a' if output.is_dir() else 'there is no such'} folder."
        )
    for given in map(str, inputs if output.exists() else ()):
        for path in [Path(given)] if Path(given).exists() else map(Path, glob.glob(given, recursive=True)):  # noqa: PTH207
            inside = (
                path.is_dir() and output.suffix != ".slope" and path.resolve() in output.resolve().parents
            )
            if inside or (path.exists() and path.samefile(output)):
                raise DownslopeError(
                    f"{output} is an input, so it cannot be the output. Choose another name."
                )


def default_model_path(target: str | None) -> Path:
    """In the working folder, whatever the column is called."""
    return Path((re.sub(r"[^\w.-]+", "_", target or "").strip("._-")[:80] or "model") + ".slope")


def parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise DownslopeError(f'--set takes NAME=VALUE, such as alpha=0.1, not "{text}".')
    if name in ("data", "reading", "folds", "runs", "test", "budget", "trials", "metric", *RUN_OPTIONS):
        raise DownslopeError(f'A model has no setting "{name}".')
    if value.lower() in (words := {"true": True, "false": False, "none": None}):
        return name, words[value.lower()]
    for parse in (int, _number, json.loads):
        try:
            return name, parse(value)
        except ValueError:
            continue
    return name, value


def _number(text: str) -> float:
    """1e3 may be a count."""
    return int(float(text)) if re.fullmatch(r"\d+e\+?\d", text, re.IGNORECASE) else float(text)
