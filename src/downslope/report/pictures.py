"""Which pictures suit a result, and each as an image that a page can hold."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from downslope.parts.links import has_probabilities
from downslope.report import plots
from downslope.report.plots.classes import MOST_CURVES
from downslope.report.plots.columns import has_effect
from downslope.report.plots.searches import sweep_points
from downslope.report.style import MOST_DOTS, SIZE, shortened
from downslope.report.subjects import Scored
from downslope.studies.comparison import Comparison
from downslope.training.evidence import EVIDENCE
from downslope.training.model import Model

FONTS = "system-ui, 'Segoe UI', Roboto, 'Helvetica Neue', Arial, sans-serif"
SVG = {"svg.fonttype": "none", "svg.hashsalt": "downslope"}  # text stays text, in any script
VISIBLE_FALL = 0.01  # a fit that began any nearer to its end has no descent to show
FEWEST_TO_SWEEP = 6
MOST_COURSES = 10  # as many as there are colours


class Picture(NamedTuple):
    title: str
    caption: str
    draw: Callable[..., Axes]

    def address(self) -> str:
        """An SVG image as a data address. As an image, it can run no script and fetch nothing."""
        with matplotlib.style.context(["default", SVG]), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # the browser has the glyphs that Matplotlib's font lacks
            figure, written = Figure(SIZE, layout="constrained"), io.StringIO()
            self.draw(ax=figure.subplots())
            figure.savefig(written, format="svg", dpi=170, metadata={"Date": None, "Creator": None})
        svg = re.sub(r"""(<text style="[^"]*?)'DejaVu Sans'[^;"]*""", rf"\1{FONTS}", written.getvalue())
        return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def of_errors(model: Model) -> Iterator[Picture]:
    if model not in EVIDENCE:
        return
    scored = Scored.of(model)
    numbers = len(scored.layout.numbers) * scored.is_plain
    drawn = f" A sample of {MOST_DOTS:,} is drawn." * (scored.block.size > MOST_DOTS)
    if not scored.goal.classes:
        if _is_a_line(model):
            yield Picture(
                "The fit", f"The model over the held-out rows.{drawn}", partial(plots.fitted_line, model)
            )
        caption = f"Each dot is a held-out row. On the dashed line, the prediction is exact.{drawn}"
        yield Picture("Predicted against actual", caption, partial(plots.predicted, scored))
        caption = "An even band around zero is healthy. A bend or a fan shows where the model is weak."
        yield Picture("Residuals", caption, partial(plots.residuals, scored))
        return
    if numbers == 2:
        caption = f"Each region has the colour of the class that the model gives it.{drawn}"
        yield Picture("Decision boundary", caption, partial(plots.boundary, scored))
    sampled = f" It counts a sample of {scored.block.size:,}." * (
        scored.block.size < model.record["scores"]["rows"]
    )
    caption = f"The diagonal holds the right answers. Shading is the share of each actual class.{sampled}"
    yield Picture("Confusion matrix", caption, partial(plots.confusion, scored))
    hardest = f" These are the {MOST_CURVES} hardest classes." * (scored.goal.classes > MOST_CURVES)
    caption = f"The nearer the top left corner, the better the ranking. The dashed line is chance.{hardest}"
    yield Picture("ROC curve", caption, partial(plots.roc, scored))
    if has_probabilities(scored.goal.name):
        caption = "On the dashed line, a probability means what it says. Bars are 95% intervals."
        yield Picture("Calibration", caption, partial(plots.calibration, scored))


def of_learning(model: Model) -> Iterator[Picture]:
    shares = model.feature_importances_
    if np.count_nonzero(shares) > 1:
        caption = "Each column's share of what the model does."
        yield Picture("Strongest columns", caption, partial(plots.importances, model))
        if model.kind == "linear":
            caption = "The effect of one standard deviation of a number, or of a level over the average."
            yield Picture("Strongest coefficients", caption, partial(plots.coefficients, model))
    if model in EVIDENCE:
        scored = Scored.of(model)
        leading = [j for j in np.argsort(-shares)[:10].tolist() if shares[j] and has_effect(scored, j)]
        for owner in leading[:2]:
            title = f"Effect of {shortened(model.encoder.names[owner], 60)}"
            caption = "The average prediction as this column changes and the others stay as they are."
            if any(feature.owner == owner for feature in scored.layout.numbers):
                caption += " Ticks show where the rows lie."
            yield Picture(title, caption, partial(plots.effect, scored, owner))
    losses = model.history_["loss"]
    if len(losses) > 2 and np.ptp(losses) > VISIBLE_FALL * abs(losses[-1]):
        yield Picture("The descent", "How the loss fell during the fit.", partial(plots.loss, model))


def of_tuning(model: Model) -> Iterator[Picture]:
    if "tuning" in model.record:
        caption = (
            "Each trial at its cheap first look. The line is the best so far. A closer look chose the winner."
        )
        yield Picture("Trials", caption, partial(plots.trials, model))
        yield from _of_sweep(model)


def of_comparison(comparison: Comparison) -> Iterator[Picture]:
    caption = "Best first. Runs whose bars overlap widely cannot be told apart on this data."
    yield Picture("Scores", caption, partial(plots.scores, comparison))
    fitted = {run.name: run.model for run in comparison.runs if run.model}
    if not fitted:
        return
    yield from _of_sweep(comparison)
    fitted, best = dict(list(fitted.items())[:MOST_COURSES]), comparison.best
    if best and best.model and _is_a_line(best.model):
        lines = fitted | {best.name: best.model}
        yield Picture("The fits", "Each run over the test rows.", partial(plots.fitted_line, lines))
    # Trees fit training rows far more closely, which would flatten the optimizers into one line.
    courses = {name: model for name, model in fitted.items() if model.kind == "linear"} or fitted
    caption = "The training loss after each pass over the rows. A dot marks where a run stopped."
    yield Picture("Loss by epoch", caption, partial(plots.loss, courses))
    caption = "The same against the clock, since an epoch costs some methods much more than others."
    yield Picture("Loss by seconds", caption, partial(plots.loss, courses, "seconds"))


def _is_a_line(model: Model) -> bool:
    scored = Scored.of(model) if model in EVIDENCE else None
    return bool(scored and scored.is_plain and len(scored.layout.numbers) == 1 and not scored.goal.classes)


def _of_sweep(result: Comparison | Model) -> Iterator[Picture]:
    if len(sweep_points(result)[0]) >= FEWEST_TO_SWEEP:
        yield Picture("Step size and batch size", "Darker is better.", partial(plots.sweep, result))
