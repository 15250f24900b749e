"""A folder of models from a run under way, each tied to the rows and settings that it came from."""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from downslope.data.blocks import Block
from downslope.runtime.errors import DownslopeError, listing
from downslope.runtime.intrinsics import scramble
from downslope.training.datasets import Dataset
from downslope.training.kinds import KINDS
from downslope.training.model import Model
from downslope.training.model_file import load, plain, save

QUICK_CELLS, CELLS_PER_ROW = 1 << 28, 20
STEPS = [f"{kind}-{side}" for kind in KINDS for side in ("trial", "final")]


class Checkpoint:
    def __init__(self, folder: str | os.PathLike[str], settings: Mapping[str, Any], resume: bool) -> None:
        """Settings are compared at once, so that a mistake costs no reading."""
        self.folder, self.settings = Path(folder), plain(settings)
        if self.folder.exists() and not self.folder.is_dir():
            raise DownslopeError(f"Cannot keep a checkpoint in {self.folder}: it is a file, not a folder.")
        self.saved = {step: load(self._path(step)) for step in STEPS if resume and self._path(step).exists()}
        self._is_ours = resume
        for model in self.saved.values():
            theirs = model.record.get("settings", {})
            if changed := [
                name for name in theirs | self.settings if theirs.get(name) != self.settings.get(name)
            ]:
                raise self._mismatch(f"another setting of {listing(changed)}")

    def bind(self, dataset: Dataset) -> None:
        """The digest takes a pass, which a short run is spared and which Ctrl-C must not wait long for."""
        self._dataset = dataset
        is_large = dataset.rows * (len(dataset.encoder.layout.numbers) + CELLS_PER_ROW) > QUICK_CELLS
        digest = self._digest if is_large or self.saved else None
        if any(model.record.get("rows_digest") != digest for model in self.saved.values()):
            raise self._mismatch("other data")

    def keep(self, step: str, model: Model) -> None:
        record = {"settings": self.settings, "rows_digest": self._digest}
        if not self._is_ours:
            clear_checkpoint(self.folder)
            self._is_ours = True
        try:
            self.folder.mkdir(exist_ok=True, mode=0o700)
        except OSError as error:
            raise DownslopeError(f"Cannot write {self.folder}: {error.strerror}.") from None
        save(Model(model.encoder, model.target, model.fit, model.parameters, 1, record), self._path(step))

    @functools.cached_property
    def _digest(self) -> str:
        """It follows the content, so it holds for a pipe, a frame, a moved file and another memory limit."""
        dataset = self._dataset
        described = [dataset.encoder.names, dataset.encoder.readings(), dataset.target.description()]
        content = dataset.source.total(_fingerprint) % 2**64
        return hashlib.sha256(json.dumps([plain(described), content]).encode()).hexdigest()

    def _path(self, step: str) -> Path:
        return self.folder / f"{step}.slope"

    def _mismatch(self, what: str) -> DownslopeError:
        return DownslopeError(
            f"The checkpoint {self.folder} is from a run with {what}. "
            "Repeat that run's command, or start afresh without --resume."
        )


def clear_checkpoint(folder: Path) -> None:
    """Only what a checkpoint writes is removed, with any file that a kill cut short."""
    for step in STEPS if folder.is_dir() else ():
        for path in folder / f"{step}.slope", *folder.glob(f".{step}.slope.*.part"):
            path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _fingerprint(block: Block) -> int:
    """A sum over rows, so where the blocks are cut changes nothing."""
    rows, keys = block.rows, scramble(block.row_numbers)
    vectors = [vector for vector in (block.targets, block.weights, block.offsets) if len(vector)]
    for cells in rows.numbers, rows.codes:
        factors = scramble(np.arange(1, cells.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
        keys = scramble(keys + _bits(cells) @ factors)
    for vector in vectors:
        keys = scramble(keys + _bits(vector))
    entries = scramble(scramble(_bits(rows.values)) + rows.columns)
    return int(keys.sum()) + int(scramble(entries + keys.repeat(np.diff(rows.starts).astype(np.intp))).sum())


def _bits(cells: np.ndarray) -> np.ndarray:
    return cells.view(f"u{cells.itemsize}").astype(np.uint64, copy=False)
