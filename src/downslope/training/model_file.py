"""The `.slope` file: safetensors with a versioned JSON header and a checksum. See docs/model-file.md."""

import contextlib
import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from safetensors.numpy import save as serialise

from downslope import __version__
from downslope.data.matrix_encoding import MatrixEncoder
from downslope.data.targets import Target
from downslope.parts.fits import Fit, History
from downslope.parts.losses import LOSSES, Goal, Shape
from downslope.runtime.errors import DownslopeError
from downslope.runtime.files import replacing
from downslope.training.kinds import KINDS, resolve
from downslope.training.model import Model

FORMAT_VERSION = 1
COLUMNS = "columns.json"  # an array of bytes, because a million levels would overflow a safetensors header


def save(model: Model, path: str | os.PathLike[str]) -> None:
    fit = model.fit
    header = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "kind": model.kind,
        "target": model.target.description(),
        "loss": {"name": fit.goal.name, **fit.goal.shape._asdict()},
        "converged": fit.converged,
        "facts": fit.facts,
        "warnings": fit.warnings,
        "history": fit.history.columns,
        "parameters": model.parameters,
        "record": model.record,
    }
    arrays = {name: np.ascontiguousarray(array) for name, array in fit.predictor.arrays().items()}
    arrays[COLUMNS] = np.frombuffer(json.dumps(model.encoder.description()).encode(), np.uint8)
    text = json.dumps(plain(header))
    with replacing(Path(path)) as temporary:
        temporary.write_bytes(serialise(arrays, {"downslope": text, "sha256": checksum(text, arrays)}))


def place_for(model: Model, path: Path) -> Path:
    """An unfinished model goes beside any other file, never over it."""
    while model.fit.facts.get("interrupted") and path.is_file():
        with contextlib.suppress(DownslopeError):
            if load(path).fit.facts.get("interrupted"):
                break
        path = path.with_suffix(f".unfinished{path.suffix}")
    return path


def fingerprint(model: Model) -> str:
    return checksum(model.kind, model.fit.predictor.arrays())


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model that `save` wrote. No code from the file is run."""
    if not Path(path).is_file():
        raise DownslopeError(f"There is no model file {path}.")
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata, arrays = file.metadata(), {name: file.get_tensor(name) for name in file.offset_keys()}
        header = json.loads(metadata["downslope"])
        version = int(header["format_version"])
    except OSError as error:
        raise DownslopeError(f"Cannot read {path}: {error}.") from None
    except Exception:  # safetensors and JSON each have their own ways to refuse arbitrary bytes
        raise DownslopeError(f"{path} is not a downslope model, or it was cut short.") from None
    if version > FORMAT_VERSION:
        raise DownslopeError(
            f"{path} has format version {version}, and downslope {__version__} reads up to version "
            f"{FORMAT_VERSION}. Upgrade downslope."
        )
    if metadata.get("sha256") != checksum(metadata["downslope"], arrays):
        raise DownslopeError(f"{path} is damaged: its contents do not match its checksum.")
    try:
        return _assemble(header, arrays)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise DownslopeError(f"{path} is not a valid model: {str(error).rstrip('.')}.") from None


def checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def plain(value: Any) -> Any:
    """The value in strict JSON's terms. What has none, such as NaN or a callback, is None."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    return (
        value if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)) else None
    )


def _assemble(header: Mapping[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    description = json.loads(arrays.pop(COLUMNS).tobytes())
    encoder: Any = MatrixEncoder
    if "columns" in description:
        from downslope.data.frame_encoding import FrameEncoder

        encoder = FrameEncoder
    encoder, target = encoder.from_description(description), Target.from_description(header["target"])
    loss = dict(header["loss"])
    goal = Goal(
        loss.pop("name"),
        0 if target.classes is None else len(target.classes),
        Shape(**{name: float(number) for name, number in loss.items()}),
    )
    if (LOSSES[goal.name].domain == "classes") != (goal.classes >= 2) or goal.classes == 1:
        raise DownslopeError("its loss does not fit its classes")
    predictor = resolve(KINDS[header["kind"]].predictor).from_arrays(arrays, encoder.layout, goal.outputs)
    history = History()
    history.columns = {
        name: np.array(column, np.float64).tolist() for name, column in header["history"].items()
    }
    fit = Fit(predictor, goal, history, header["converged"], header["facts"], header["warnings"])
    return Model(encoder, target, fit, header["parameters"], record=header["record"])
