"""The whole graph: inputs, scores, offsets and the link, and its file."""

import json
from pathlib import Path

import numpy as np

from downslope.parts import links
from downslope.parts.losses import Goal
from downslope.runtime.errors import DownslopeError, listing
from downslope.runtime.files import replacing
from downslope.training.export.columns import encoded, input_names
from downslope.training.export.graph import TEXT, Graph, Tensor, side_by_side
from downslope.training.export.scores import scores_of
from downslope.training.model import Model

OUTPUTS = "prediction", "probabilities"


def export(model: Model, path: Path) -> dict[str, list[dict[str, str]]]:
    """Write the file whole or not at all, and return its inputs and outputs."""
    target, goal = model.target, model.fit.goal
    names = [*input_names(model.encoder), *(n for n in (target.offset, target.exposure) if n is not None)]
    for name in {"", *OUTPUTS[: 1 + links.has_probabilities(goal.name)]}.intersection(names):
        why = "an output has that name" if name else "an input needs a name"
        raise DownslopeError(f'Cannot export the column "{name}": {why}. Rename it and train again.')
    graph, metadata = Graph(names), {"target": target.name, "loss": goal.name}
    scores = scores_of(model.fit.predictor, encoded(graph, model.encoder))
    if target.offset is not None:
        scores += graph.input(target.offset, np.float64, "the offset")
    if target.exposure is not None:
        scores += graph.input(target.exposure, np.float64, "the exposure").apply("Log")
    if target.classes is None:
        means = scores.at_most(links.LARGEST_EXPONENT).apply("Exp") if goal.link == "log" else scores
        graph.output("prediction", means.take(0, 1), ["N"], "a number for each row")
    else:
        labels = _labels(target.classes)
        metadata["classes"] = json.dumps(labels.tolist())
        both = scores if goal.outputs > 1 else side_by_side([scores * -1, scores])
        winners = both.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0)
        graph.output("prediction", winners.pick(labels), ["N"], "a label for each row")
        if links.has_probabilities(goal.name):
            about = f"a column for each of {listing(labels)}"
            graph.output("probabilities", _probabilities(goal, both), ["N", len(labels)], about)
    content = graph.serialised(f"downslope {model.kind} model", metadata)
    with replacing(path) as temporary:
        temporary.write_bytes(content)
    return graph.signature()


def _labels(classes: np.ndarray) -> np.ndarray:
    """As bool, int64 or float64 if they are such, and else as text."""
    if classes.dtype == object and all(
        isinstance(label, int | float | np.number | np.bool_) for label in classes
    ):
        classes = np.array(classes.tolist())
    if classes.dtype.kind in "bf":
        return classes.astype(bool if classes.dtype == bool else np.float64)
    if classes.dtype.kind in "iu":
        return classes.astype(np.int64 if classes.max() < 2**63 else np.uint64)
    return np.array(
        [own.decode(errors="replace") if isinstance(own, bytes) else str(own) for own in classes], TEXT
    )


def _probabilities(goal: Goal, both: Tensor) -> Tensor:
    """As `links.probabilities`, from a score for each class."""
    if goal.name == "log_loss":
        return (both if goal.outputs > 1 else both / 2).apply("Softmax", axis=1)
    if goal.name == "log_loss_ovr":
        log_chances = both.at_most(0) - ((both.apply("Abs") * -1).apply("Exp") + 1).apply("Log")
        return log_chances.apply("Softmax", axis=1)
    chances = both.at_least(-1).at_most(1) + 1
    chances += chances.along("ReduceSum", 1).equals(0).cast(np.float64)
    return chances / chances.along("ReduceSum", 1)
