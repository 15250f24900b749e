"""What `train` and every study are asked: which data, how to read and split it, and the model's settings."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from downslope.data.folds import Dealer
from downslope.data.reading import ReadOptions
from downslope.runtime.checks import check_choice, check_number
from downslope.runtime.errors import DownslopeError
from downslope.runtime.threads import thread_count
from downslope.training.choosing import recipes_for
from downslope.training.datasets import Dataset
from downslope.training.kinds import KINDS
from downslope.training.model import Model
from downslope.training.model_file import fingerprint, load
from downslope.training.origins import paths_of
from downslope.training.recipes import Recipe
from downslope.training.roles import Roles
from downslope.training.splitting import Splitting
from downslope.training.tables import load_dataset


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `train`, which documents them."""

    data: Any
    target: str | None = None
    drop: Sequence[str] = ()
    task: str = "auto"
    weight: str | None = None
    offset: str | None = None
    exposure: str | None = None
    group: str | None = None
    time: str | None = None
    ordered: bool = False
    model: str = "auto"
    seed: int = 0
    threads: int | None = None
    memory: str | int | None = None
    client: Any = None
    init: Model | str | os.PathLike[str] | None = None
    reading: ReadOptions | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, data: Any, target: str | None, options: Mapping[str, Any]) -> "Request":
        """Options that are not fields are the model's settings."""
        settings = dict(options)
        own = {name: settings.pop(name) for name in _OPTIONS if name in settings}
        if "n_jobs" in settings:
            own["threads"] = settings.pop("n_jobs")
        for name in settings.keys() & vars(ReadOptions()):
            raise DownslopeError(f"{name} is an option for reading: pass reading=ds.ReadOptions({name}=...).")
        if "report" in settings:
            raise DownslopeError("In Python, pass the result to ds.write_report(result, path) for a report.")
        own |= {role: _column_name(role, own.get(role)) for role in _COLUMN_ROLES}
        own["drop"] = _dropped(own.get("drop"))
        request = cls(data, _column_name("target", target), **own, settings=settings)
        check_choice("model", request.model, ["auto", *KINDS])
        if request.threads is not None:
            check_number("threads", request.threads, whole=True)
        if not isinstance(request.reading, ReadOptions | None):
            raise DownslopeError(f"reading must be a ds.ReadOptions, not a {type(request.reading).__name__}.")
        return request

    @classmethod
    def of_study(cls, data: Any, target: str | None, options: Mapping[str, Any]) -> "Request":
        if options.get("init") is not None:
            raise DownslopeError("A study fits every model afresh, so it takes no init. Only train does.")
        return cls.of(data, target, options)

    @property
    def parameters(self) -> dict[str, Any]:
        return {"random_state": self.seed, **self.settings}

    @functools.cached_property
    def earlier(self) -> Model | None:
        return self.init if self.init is None or isinstance(self.init, Model) else load(self.init)

    def identity(self) -> dict[str, Any]:
        """What decides the model, besides the rows."""
        own = {name: getattr(self, name) for name in ("model", "group", "time", "ordered")}
        return own | self.parameters | {"init": self.earlier and fingerprint(self.earlier)}

    def recipe(self) -> Recipe:
        return self.recipes()[0]

    def recipes(self) -> list[Recipe]:
        """One for each kind of model that is to be tried, the linear one first."""
        if self.earlier is None:
            recipes = recipes_for(self.model, self.parameters)
            _refuse_idle(self.settings, recipes[0].loss)
        else:
            from downslope.training.updating import inherited_recipe

            recipes = [inherited_recipe(self.earlier, self)]
        if self.client is not None:
            _refuse_sequential(recipes[0], self.earlier is not None)
        return recipes

    def load(self) -> tuple[Dataset, Dealer]:
        """Read and encode, once."""
        splitting = Splitting(self.group, self.time, self.ordered)
        asked = Roles(self.target, self.drop, self.weight, self.offset, self.exposure)
        roles, reading = splitting.widened(asked, self.reading or ReadOptions())
        dataset = load_dataset(
            self.data,
            roles,
            self.task,
            reading,
            thread_count(self.threads),
            self.memory,
            self.client,
            self.earlier,
        )
        return splitting.apply(dataset, self.drop)

    def call(self, function: str, **more: Any) -> str:
        """The Python that repeats the run. Data in memory is called `data`."""
        given = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.name in _OPTIONS}
        changed = {name: value for name, value in given.items() if value != getattr(Request, name)}
        paths = [str(path) for path in paths_of(self.data) or ()]
        data = repr(paths[0] if len(paths) == 1 else paths) if paths else "data"
        options = changed | {
            name: value for name, value in more.items() if _spelled(value) not in ("None", "'auto'")
        }
        named = [f"{name}={_spelled(value)}" for name, value in {**options, **self.settings}.items()]
        return f"ds.{function}({', '.join([data, repr(self.target), *named])})"


_OPTIONS = [field.name for field in dataclasses.fields(Request)][2:-1]
_COLUMN_ROLES = "weight", "offset", "exposure", "group", "time"
_READ_BY = {
    "delta": ("huber",),
    "quantile": ("quantile",),
    "epsilon": ("epsilon_insensitive", "squared_epsilon_insensitive"),
    "power": ("tweedie",),
}


def _column_name(role: str, given: Any) -> str | None:
    """pandas may name columns by numbers, which are read as text."""
    if not isinstance(given, str | numbers.Integral | None):
        raise DownslopeError(
            f"{role} must be the name of one column of the data, not a {type(given).__name__}. "
            "To give values apart from the data, use an estimator, such as ds.LinearRegressor."
        )
    return None if given is None else str(given)


def _dropped(given: Any) -> tuple[str, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = (_column_name("Each entry of drop", name) for name in (given if several else [given]))
    return tuple(name for name in names if name is not None)


def _refuse_idle(settings: Mapping[str, Any], loss: str) -> None:
    """Whoever sets quantile=0.9 alone would take a model of the mean for one of that quantile."""
    for name, losses in _READ_BY.items():
        if name in settings and loss not in losses:
            raise DownslopeError(f'"{name}" has no effect without its loss. Add --set loss={losses[0]}.')


def _refuse_sequential(recipe: Recipe, is_update: bool) -> None:
    if recipe.kind == "linear" and (is_update or recipe.settings.chosen_optimizer != "auto"):
        method = (
            "An update by online steps"
            if is_update
            else f'The optimizer "{recipe.settings.chosen_optimizer}"'
        )
        if is_update or recipe.settings.optimizer != "batch":
            raise DownslopeError(
                f"{method} visits rows one after another, so a cluster's workers could only take turns, at a "
                'network round for each step. Use optimizer="auto", or run on one machine, which takes '
                "files of any size."
            )


def _spelled(value: Any) -> str:
    if isinstance(value, ReadOptions):
        changed = [f"{k}={v!r}" for k, v in vars(value).items() if v != getattr(ReadOptions(), k)]
        return f"ds.ReadOptions({', '.join(changed)})"
    return repr(value) if isinstance(value, str | int | float | list | tuple | dict | None) else "..."
