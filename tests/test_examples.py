import re
import runpy
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
WALK_THROUGHS = [path for path in sorted((ROOT / "examples").glob("*.py")) if path.stem != "demo"]
NUMBER = re.compile(r"\d+\.\d+")


@pytest.mark.parametrize("script", WALK_THROUGHS, ids=lambda path: path.stem)
def test_an_example_prints_and_draws_what_the_docs_show(script, monkeypatch, capsys):
    mpl.use("agg")
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(plt.gcf()))
    runpy.run_path(str(script))
    (figure,) = shown
    figure.canvas.draw()
    plt.close(figure)
    assert all(ax.has_data() for ax in figure.axes)

    docs = (ROOT / "docs" / "examples.md").read_text("utf-8")
    documented = re.search(rf"\$ python examples/{script.name}\n(.*?)```", docs, re.DOTALL)[1]
    printed = capsys.readouterr().out
    for ours, theirs in zip(printed.splitlines(), documented.splitlines(), strict=True):
        scores = [
            [float(number) for number in NUMBER.findall(line)[:4]] for line in (ours, theirs)
        ]  # no times
        assert scores[0] == pytest.approx(scores[1], rel=0.1, abs=0.03)
    assert f"images/{script.stem}.png" in docs
    assert (ROOT / "docs" / "images" / f"{script.stem}.png").is_file()
