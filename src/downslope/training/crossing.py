"""A recipe scored on every fold in turn."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from downslope.data.blocks import Block
from downslope.data.folds import Dealer, Folds, Keyed, Sides
from downslope.data.sources import MemorySource
from downslope.runtime import progress
from downslope.runtime.checks import check_number
from downslope.runtime.errors import DownslopeError
from downslope.runtime.threads import run_all, single_threaded_blas
from downslope.training.datasets import Dataset
from downslope.training.fitting import fit_model
from downslope.training.metrics import Metrics, score
from downslope.training.model import Model
from downslope.training.recipes import Recipe

MOST_FOLDS = 1000
SMALL_CELLS = 1 << 21


@dataclasses.dataclass(frozen=True)
class CrossValidation:
    """Each fold's scores on its held-out rows. `deviation` is their standard deviation, as NumPy's."""

    kind: str
    split: str
    folds: Sequence[Metrics]

    @property
    def mean(self) -> dict[str, float]:
        return {name: float(np.mean(scores)) for name, scores in self._by_metric().items()}

    @property
    def deviation(self) -> dict[str, float]:
        return {name: float(np.std(scores)) for name, scores in self._by_metric().items()}

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"mean": self.mean, "deviation": self.deviation}

    def __repr__(self) -> str:
        mean, deviation = self.mean, self.deviation
        scores = ", ".join(f"{name} {mean[name]:.4g} ± {deviation[name]:.2g}" for name in mean)
        return f"<{self.kind} model over {len(self.folds)} folds: {scores}>"

    def _by_metric(self) -> Mapping[str, list[float]]:
        """A fold where a score is undefined, as AUC is with one class, does not count for it."""
        columns = {name: [fold[name] for fold in self.folds] for name in self.folds[0] if name != "rows"}
        defined = {name: [float(s) for s in scores if s is not None] for name, scores in columns.items()}
        return {name: scores for name, scores in defined.items() if scores}


def check_folds(count: Any) -> None:
    check_number("folds", count, at_least=2, at_most=MOST_FOLDS, whole=True)


def deal(dealer: Dealer, count: int, seed: int) -> Folds:
    """Folds that all have rows on both sides."""
    check_folds(count)
    folds = dealer.folds(count, seed)
    if not folds.sizes(count).all():
        what = {"group": f'groups in "{dealer.column}"', "time": f'different times in "{dealer.column}"'}
        raise DownslopeError(
            f"There are too few {what.get(dealer.scheme, 'rows')} for {count} folds. Lower --folds."
        )
    return folds


def cross_validated(dataset: Dataset, recipe: Recipe, dealer: Dealer, count: int) -> CrossValidation:
    folds, threads = deal(dealer, count, recipe.seed()), 1
    if _is_small(dataset, recipe):
        blocks, keys = zip(*folds.dealt, strict=True)
        whole = MemorySource([Keyed(Block.stacked(blocks), np.concatenate(keys))])
        folds, threads = folds._replace(dealt=whole), dataset.source.threads

    def scored(fold: int) -> Metrics:
        progress.report("Cross-validating", fold, count, "folds")
        return fit_and_score(dataset, recipe, folds.sides(fold))[1]

    with single_threaded_blas():
        return CrossValidation(recipe.kind, dealer.words(), run_all(scored, range(count), threads))


def _is_small(dataset: Dataset, recipe: Recipe) -> bool:
    """Whether a pass is so short that threads do better to take a fold each than to share every pass."""
    if recipe.kind != "linear" or recipe.settings.callback or recipe.settings.verbose:
        return False
    source = dataset.source
    return source.in_memory and sum(block.rows.cells for block in source) <= SMALL_CELLS


def fit_and_score(dataset: Dataset, recipe: Recipe, sides: Sides) -> tuple[Model, Metrics]:
    model = finished(fit_model(dataset.over(sides.training), recipe))
    return model, score(model.fit, sides.held_out)


def finished(model: Model) -> Model:
    """A fit swallows Ctrl-C to return what it has. A study must not go on from that."""
    if model.fit.facts.get("interrupted"):
        raise KeyboardInterrupt
    return model
