"""The fits of one `train` call: where each starts, what a checkpoint keeps, and what Ctrl-C leaves."""

import dataclasses
import math
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from downslope.linear.model import LinearModel
from downslope.parts.fits import Fit, History
from downslope.runtime import progress
from downslope.runtime.errors import DownslopeError
from downslope.training.checkpoints import Checkpoint
from downslope.training.datasets import Dataset
from downslope.training.fitting import fit_model
from downslope.training.holdout import Holdout
from downslope.training.metrics import Metrics, score
from downslope.training.model import Model
from downslope.training.recipes import Recipe
from downslope.training.requests import Request

CHECKPOINT_SECONDS = 5.0  # of fitting; a shorter run is not worth resuming
UNFINISHED = "This model is unfinished: its training was interrupted."


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `train`. `model` is the best one so far, marked as unfinished."""

    def __init__(self, model: Model) -> None:
        super().__init__(UNFINISHED)
        self.model = model


class Run:
    def __init__(self, checkpoint: Checkpoint | None = None, earlier: Model | None = None) -> None:
        self.checkpoint, self.earlier = checkpoint, earlier
        self.notes: list[str] = []
        self._models: dict[str, Model] = {}
        self._scores: dict[str, Metrics] = {}
        self._unsaved: set[str] = set()
        self._saved_at = time.perf_counter()

    @classmethod
    def of(cls, request: Request, checkpoint: str | os.PathLike[str] | None, resume: bool) -> "Run":
        if checkpoint is None:
            if resume:
                raise DownslopeError(
                    "resume=True needs checkpoint=, the folder that the earlier run was given."
                )
            return cls(None, request.earlier)
        run = cls(Checkpoint(checkpoint, request.identity(), resume), request.earlier)
        if resume and not (run.checkpoint and run.checkpoint.saved):
            run.notes.append(f"There was no checkpoint in {checkpoint}, so the run started afresh.")
        return run

    def begin(self, dataset: Dataset) -> None:
        progress.report("Preparing")
        if self.checkpoint:
            self.checkpoint.bind(dataset)
        self._saved_at = time.perf_counter()

    def trial(self, dataset: Dataset, holdout: Holdout, recipe: Recipe) -> tuple[Model, Metrics]:
        step = f"{recipe.kind}-trial"
        model = self._fit(step, dataset.over(holdout.training), recipe)
        self._scores[step] = score(model.fit, holdout.held_out)
        return model, self._scores[step]

    def final(self, dataset: Dataset, recipe: Recipe) -> Model:
        return self._fit(f"{recipe.kind}-final", dataset, recipe)

    def interruption(self, record: dict[str, Any]) -> KeyboardInterrupt:
        """What to raise in place of a bare Ctrl-C. There is no time for another pass over the rows."""
        if not self._models:
            return KeyboardInterrupt()
        self._save()
        step = min(self._models, key=self._rank)
        model = self._models[step]
        facts, warnings = {**model.fit.facts, "interrupted": True}, [*model.fit.warnings, UNFINISHED]
        model.fit = model.fit._replace(converged=False, facts=facts, warnings=warnings)
        model.record = {"rows": record["rows"], "notes": record["notes"] + self.notes, "findings": []}
        return Interrupted(model)

    def _rank(self, step: str) -> tuple[int, float]:
        """A whole final model, else the best trial, and last a final one that is half done."""
        fit = self._models[step].fit
        if step.endswith("final"):
            return 2 if fit.facts.get("interrupted") else 0, 0.0
        if step in self._scores:
            return 1, math.inf if (loss := self._scores[step]["loss"]) is None else loss
        held = [loss for loss in fit.history.columns["validation_loss"] if not math.isnan(loss)]
        return 1, min(held or fit.history.columns["loss"][-1:] or [math.inf])

    def _fit(self, step: str, dataset: Dataset, recipe: Recipe) -> Model:
        saved = self.checkpoint.saved.get(step) if self.checkpoint else None
        if saved and not saved.fit.facts.get("interrupted"):
            self.notes.append(f"Resumed: the {step.replace('-', ' ')} fit came from the checkpoint.")
            fit = saved.fit
        else:
            fit = self._go_on(step, dataset, recipe, saved)
            self._unsaved.add(step)
        threads = dataset.source.threads
        model = self._models[step] = Model(dataset.encoder, dataset.target, fit, recipe.parameters(), threads)
        if fit.facts.get("interrupted"):
            raise KeyboardInterrupt
        if self._is_due():
            self._save()
        return model

    def _go_on(self, step: str, dataset: Dataset, recipe: Recipe, saved: Model | None) -> Fit:
        """Online steps take one pass, and so have no checkpoint of their own."""
        extras: dict[str, Any] = {"start": saved.fit.predictor} if saved else {}
        done = saved.fit.facts.get("steps_done", 0) if saved else 0
        if saved:
            self.notes.append(f"Resumed: the {step.replace('-', ' ')} fit went on from step {done:,}.")
        goal = recipe.goal(dataset.classes)
        goal = goal._replace(shape=goal.shape._replace(delta=1.0))  # only the predictor is used again

        def keep(predictor: Any, steps: int) -> None:
            fit = Fit(predictor, goal, History(), False, {"interrupted": True, "steps_done": steps})
            self._save({step: Model(dataset.encoder, dataset.target, fit, {}, 1)})

        if self.checkpoint and recipe.kind == "boosted":
            extras["checkpoint"] = lambda forest: keep(forest, forest.rounds)
        elif self.checkpoint and not self.earlier:
            recipe = dataclasses.replace(recipe, settings=self._watched(recipe.settings, dataset, done, keep))
        if self.earlier:
            from downslope.training.updating import updated

            fit = updated(self.earlier, dataset, recipe, **extras).fit
        else:
            fit = fit_model(dataset, recipe, **extras).fit
        if fit.facts.get("interrupted"):
            steps = getattr(fit.predictor, "rounds", done + len(fit.history))
            return fit._replace(facts={**fit.facts, "steps_done": steps})
        return fit

    def _watched(self, settings: Any, dataset: Dataset, done: int, keep: Callable[[Any, int], None]) -> Any:
        """A linear model's settings, with a callback that keeps checkpoints, and the steps that are left."""
        layout, theirs = dataset.encoder.layout, settings.callback

        def callback(epoch: Any) -> Any:
            if self._is_due():
                coef, blank = np.vstack([epoch.coef.T, epoch.intercept]), np.zeros(layout.width)
                if np.isfinite(coef).all():
                    keep(
                        LinearModel(layout, coef, blank[: len(layout.numbers)], blank, blank),
                        done + epoch.number,
                    )
            return theirs and theirs(epoch)

        left = "auto" if settings.max_iter == "auto" else max(settings.max_iter - done, 1)
        return dataclasses.replace(settings, callback=callback, max_iter=left)

    def _is_due(self) -> bool:
        return time.perf_counter() - self._saved_at > CHECKPOINT_SECONDS

    def _save(self, more: dict[str, Model] | None = None) -> None:
        if self.checkpoint:
            for step, model in ({step: self._models[step] for step in self._unsaved} | (more or {})).items():
                self.checkpoint.keep(step, model)
        self._unsaved, self._saved_at = set(), time.perf_counter()
