"""`compare`: optimizers and schedules on the same rows, beside the exact solution and boosted trees."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from downslope.data.folds import Dealer, weighted_rows
from downslope.linear.epochs.driver import DivergenceError
from downslope.runtime import progress
from downslope.runtime.checks import check_choice
from downslope.runtime.errors import DownslopeError, suggestion
from downslope.runtime.forks import needs_polars
from downslope.studies.runs import Runs, recipes_of, unused_notes
from downslope.studies.timing import timed
from downslope.training.applying import labelled_source
from downslope.training.crossing import CrossValidation, check_folds, cross_validated, deal, finished
from downslope.training.datasets import Dataset
from downslope.training.evidence import EVIDENCE
from downslope.training.findings import examine
from downslope.training.fitting import fit_model
from downslope.training.holdout import Holdout
from downslope.training.metrics import Metrics, score
from downslope.training.model import Model
from downslope.training.recipes import Recipe
from downslope.training.requests import Request
from downslope.training.wording import checked_metric, cost, figure, headline, metric_name

if TYPE_CHECKING:
    import polars as pl

ROW_VISITS = 10_000_000  # per fit, unless the user sets max_iter: some methods would run for hours
TIE = 1e-4
FEWEST_EPOCHS, MOST_EPOCHS = 10, 1000


@dataclasses.dataclass(frozen=True)
class Run:
    """A run that diverged or failed has a `message` and no model."""

    name: str
    recipe: Recipe
    status: str  # "converged", "not converged", "diverged" or "failed"
    message: str = ""
    model: Model | None = None  # fitted on the training rows
    train: Metrics = dataclasses.field(default_factory=dict)
    test: Metrics = dataclasses.field(default_factory=dict)
    cross_validation: CrossValidation | None = None
    seconds: float | None = None

    @property
    def epochs(self) -> int | None:
        return self.model.n_iter_ if self.model else None

    def merit(self, metric: str) -> float | None:
        """What runs are ranked by. Where there are folds, the test rows have no say."""
        return self.cross_validation.mean.get(metric) if self.cross_validation else self.test.get(metric)

    def to_dict(self) -> dict[str, Any]:
        fields = ("name", "status", "message", "train", "test", "epochs", "seconds")
        crossed = self.cross_validation.to_dict() if self.cross_validation else None
        found = {name: getattr(self, name) for name in fields} | {"cross_validation": crossed}
        usual, given = Recipe.of(self.recipe.kind, {}).parameters(), self.recipe.parameters()
        settings = {name: value for name, value in given.items() if value != usual[name]}
        return found | {"kind": self.recipe.kind, "settings": settings}


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`comparison["adam"]` is one run. `record` holds the rows, the constant baseline, notes and findings."""

    runs: Sequence[Run]
    metric: str
    target: str
    record: dict[str, Any]
    call: str

    def __getitem__(self, name: str) -> Run:
        named = {run.name: run for run in self.runs}
        if name not in named:
            raise KeyError(f'There is no run named "{name}". {suggestion(str(name), named)}')
        return named[name]

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    @property
    def best(self) -> Run | None:
        """Optimizers that reach one optimum differ only by their tolerance, so a tie goes to the first."""
        costs = [(run, cost(self.metric, run.merit(self.metric))) for run in self.runs if run.model]
        least = min((own for _, own in costs), default=0.0)
        return next((run for run, own in costs if own == least or own <= least + TIE * abs(least)), None)

    @property
    def metric_name(self) -> str:
        return metric_name(self.metric, self.runs[0].recipe.loss)

    @property
    def notes(self) -> list[str]:
        """On the reading, and why any run has no model."""
        stopped = [f'Run "{run.name}": {run.message}' for run in self.runs if not run.model]
        return [*self.record["notes"], *stopped]

    def table(self, metric: str | None = None) -> "pl.DataFrame":
        """One row per run, in any one metric."""
        import polars as pl

        if metric is not None and self.best:
            check_choice("metric", metric, [name for name in self.best.test if name != "rows"])
        return pl.DataFrame(self._rows(metric or self.metric), infer_schema_length=None)

    def _rows(self, metric: str) -> list[dict[str, Any]]:
        return [
            {
                "run": run.name,
                "train": run.train.get(metric),
                "test": run.test.get(metric),
                "cv_mean": run.cross_validation.mean.get(metric) if run.cross_validation else None,
                "cv_deviation": run.cross_validation.deviation.get(metric) if run.cross_validation else None,
                "epochs": run.epochs,
                "seconds": run.seconds,
                "status": run.status,
            }
            for run in self.runs
        ]

    def cells(self) -> list[list[str]]:
        """The table as it is shown, with its header first."""
        best, name = self.best, self.metric_name
        like = best.test.get(self.metric) if best else None
        lines = [["run", f"train {name}", f"test {name}", "cross-validated", "epochs", "seconds", ""]]
        for run, row in zip(self.runs, self._rows(self.metric), strict=True):
            _, train, test, mean, spread, *_ = row.values()
            crossed = "" if mean is None else f"{figure(mean, like)} ± {figure(spread, like)}"
            effort = [f"{run.epochs:,}", f"{run.seconds:.3f}"] if run.model else ["", ""]
            marks = ["best"] * (run is best) + [run.status] * (run.status != "converged")
            lines.append(
                [run.name, figure(train, like), figure(test, like), crossed, *effort, ", ".join(marks)]
            )
        return lines if any(line[3] for line in lines[1:]) else [line[:3] + line[4:] for line in lines]

    def to_dict(self) -> dict[str, Any]:
        found = {"target": self.target, "metric": self.metric, "best": self.best.name if self.best else None}
        return found | self.record | {"runs": [run.to_dict() for run in self.runs]}

    def __repr__(self) -> str:
        lines = self.cells()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), mark]).rstrip()
            for name, *numbers, mark in lines
        )


@needs_polars()
def compare(
    data: Any,
    target: str | None = None,
    *,
    runs: Runs | None = None,
    folds: int = 5,
    test: Any = None,
    metric: str = "auto",
    **options: Any,
) -> Comparison:
    """Fit several runs on the same training rows, cross-validate them there, and score them on test rows.

    Args:
        runs: names of optimizers and schedules, "exact" and "boosted"; or a dict from any names to
            settings, such as `{"bold": {"optimizer": "adam", "learning_rate": 1}}`.
        folds: 0 skips cross-validation.
        test: a file or frame of test rows. By default, a fifth of the data is held out.
        metric: "r2", "rmse", "mae", "log_loss", "accuracy" or "auc", for the table and its ranking.
        **options: as for `train`. A model's setting goes to every run that can obey it.
    """
    request = Request.of_study(data, target, options)
    recipes = recipes_of(runs, request)
    if folds != 0:
        check_folds(folds)
    dataset, dealer = request.load()
    goal = next(iter(recipes.values())).goal(dataset.classes)
    usual = "r2" if goal.name == "squared_error" else headline(goal)
    if len({recipe.goal(dataset.classes).name for recipe in recipes.values()}) > 1:
        usual = "accuracy" if dataset.classes else "r2"  # different losses cannot be set side by side
    ranking = checked_metric(metric, dataset.classes) or usual
    holdout, notes = _test_rows(request, dataset, dealer, test)
    notes += unused_notes(recipes, request)
    if folds:
        deal(holdout.inner, folds, request.seed)  # too few rows are the data's fault, not a run's
    done: list[Run] = []
    for name, recipe in recipes.items():
        progress.report("Comparing", len(done), len(recipes), "runs")
        done.append(_run(name, _bounded(recipe, dataset.rows), dataset, holdout, folds))
    if all(run.status == "failed" for run in done):
        raise DownslopeError(done[0].message)
    record = {"rows": dataset.rows, "rows_learned": holdout.training_rows, "notes": notes, "findings": []}
    call = request.call("compare", runs=runs, folds=folds, test=test, metric=metric)
    comparison = Comparison(done, ranking, dataset.target.name, record, call)
    _examine_best(comparison, dataset, holdout, own_test=test is not None)
    return comparison


def _test_rows(request: Request, dataset: Dataset, dealer: Dealer, test: Any) -> tuple[Holdout, list[str]]:
    if test is None:
        return Holdout.required(dataset, request.seed, dealer), list(dataset.notes)
    source, notes = labelled_source(dataset, test, request.reading, dataset.source.threads)
    holdout = Holdout(dataset.source, source, False, dealer, weighted_rows(dataset.source))
    return holdout, [*dataset.notes, *notes]


def _bounded(recipe: Recipe, rows: int) -> Recipe:
    settings = recipe.settings
    if recipe.kind != "linear" or settings.chosen_optimizer == "auto" or settings.max_iter != "auto":
        return recipe
    epochs = min(max(ROW_VISITS // rows, FEWEST_EPOCHS), MOST_EPOCHS)
    return dataclasses.replace(recipe, settings=dataclasses.replace(settings, max_iter=epochs))


def _run(name: str, recipe: Recipe, dataset: Dataset, holdout: Holdout, folds: int) -> Run:
    try:
        crossed = cross_validated(dataset, recipe, holdout.inner, folds) if folds else None
        model, seconds = timed(lambda: finished(fit_model(dataset.over(holdout.training), recipe)))
    except DownslopeError as error:
        return Run(name, recipe, "diverged" if isinstance(error, DivergenceError) else "failed", str(error))
    status = "converged" if model.converged_ else "not converged"
    train, test = score(model.fit, holdout.training), score(model.fit, holdout.held_out)
    return Run(name, recipe, status, " ".join(model.fit.warnings), model, train, test, crossed, seconds)


def _examine_best(comparison: Comparison, dataset: Dataset, holdout: Holdout, own_test: bool) -> None:
    best, record = comparison.best, comparison.record
    if best and best.model:
        record |= {"scores": best.test, "baseline": holdout.baseline(best.model.fit.goal)}
        EVIDENCE[best.model] = examine(dataset, best.recipe, holdout, best.model.fit, record)
        if own_test:
            record["split"] = "in a table of their own"
            record["findings"] = [found for found in record["findings"] if found["kind"] != "time_order"]
        best.model.record = record
