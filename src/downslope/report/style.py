"""The look that all plots share. It is set on each axes, so the user's own Matplotlib settings stay."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

SIZE = (4.8, 3.5)  # inches: its text is still legible across a phone
INK, MUTED, RULE, GRID = "#1c2430", "#5b6675", "#b4bcc8", "#e9ecf1"
BLUE, ORANGE = "#2563c9", "#dd6b12"
COLOURS = (
    BLUE,
    ORANGE,
    "#12917a",
    "#b8418f",
    "#7a5cd6",
    "#a68a00",
    "#38a8d8",
    "#cf3b3b",
    "#6b4a34",
    "#7fae2e",
)
BLUES = LinearSegmentedColormap.from_list("blues", ["#f4f7fc", "#9dbdee", BLUE, "#11306b"])
MOST_DOTS = 2500
LETTERS_PER_INCH = 15  # in a legend
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def shortened(text: object, most: int) -> str:
    """Users' text with control codes spelled out, and its middle left out if it is long."""
    whole = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))
    return whole if len(whole) <= most else f"{whole[: most - most // 3 - 1]}…{whole[-(most // 3) :]}"


def plain(text: object, most: int = 40) -> str:
    """A label that Matplotlib draws as it is, never as a formula."""
    return shortened(text, most).replace("$", r"\$")


def canvas(ax: Axes | None, x: str = "", y: str = "", grid: str = "both") -> Axes:
    """Styled axes. `x` and `y` are labels that are already `plain`."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=SIZE, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(RULE)
    ax.tick_params(colors=RULE, labelcolor=MUTED, labelsize=9.5, length=3)
    ax.set_axisbelow(True)
    for name, axis, label in ("x", ax.xaxis, x), ("y", ax.yaxis, y):
        axis.set_label_text(label, color=INK, fontsize=10)
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(_tick))
        if grid in (name, "both"):
            axis.grid(color=GRID, linewidth=0.8)
    return ax


def logarithmic(ax: Axes, name: str, low: float, high: float) -> None:
    """A log scale with ordinary numbers on it."""
    (ax.set_xscale if name == "x" else ax.set_yscale)("log")
    axis: Axis = getattr(ax, f"{name}axis")
    if high < 4 * low:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,), numticks=8))
    axis.set_major_formatter(FuncFormatter(_tick))
    axis.set_minor_locator(NullLocator())


def percentages(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.6g}%"))


def name_rows(ax: Axes, names: Sequence[object]) -> None:
    """Names down the side, the first on top."""
    ax.set_yticks(range(len(names)), [plain(name, 28) for name in names])
    ax.set_ylim(max(len(names), 3) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0, labelcolor=INK)
    ax.spines["left"].set_visible(False)


def legend(ax: Axes, entries: Sequence[tuple[Any, object]]) -> None:
    """Above the axes, where it hides no data."""
    labels = [plain(label, 30) for _, label in entries]
    sizes = [len(label) + 5 for label in labels]
    room = LETTERS_PER_INCH * ax.bbox.width / ax.figure.dpi
    columns = len(labels) if sum(sizes) <= room else int(room // max(sizes))
    ax.legend(
        [handle for handle, _ in entries],
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=max(columns, 1),
        frameon=False,
        fontsize=9,
        labelcolor=INK,
        handlelength=1.3,
        handletextpad=0.5,
        columnspacing=1.2,
        labelspacing=0.3,
        borderpad=0,
        borderaxespad=0.2,
    )


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def dots(ax: Axes, x: np.ndarray, y: np.ndarray, tint: Any = BLUE, **more: Any) -> Any:
    """A scatter of bounded size, fainter as it gets denser."""
    picks = some(len(x))
    size, alpha = (22, 0.75) if len(picks) < 200 else (12, 0.5) if len(picks) < 1000 else (8, 0.32)
    tint = tint if isinstance(tint, str) else tint[picks]
    look: Any = {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": len(picks) > 1000} | more
    return ax.scatter(x[picks], y[picks], c=tint, **look)


def some(count: int, most: int = MOST_DOTS) -> np.ndarray:
    """Up to `most` positions, the same each time."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, False))


def _tick(value: float, _: int | None = None) -> str:
    size = abs(value)
    if size >= 1e15 or 0 < size < 1e-4:
        return f"{value:.6g}".replace("-", "\N{MINUS SIGN}")
    unit, suffix = (
        (1e9, "B") if size >= 1e9 else (1e6, "M") if size >= 1e6 else (1e3, "k") if size >= 1e4 else (1, "")
    )
    return f"{value / unit:z.9g}{suffix}".replace("-", "\N{MINUS SIGN}")
