import base64
import html
import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import downslope as ds
from downslope.cli.app import main

pytestmark = pytest.mark.filterwarnings("ignore::downslope.DownslopeWarning")
MARKUP, FORMULA = "<b>bold</b> & <script>x</script>", r"$a$ $\nope$ 価格"
CHROMIUM = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
# The report runs no script, so a page around it does the measuring, at a phone's width and a desk's.
PROBE = """<iframe src="page.html" width="360"></iframe><iframe src="page.html" width="1280"></iframe>
<script>const views = [...document.querySelectorAll("iframe")];
onload = () => document.body.textContent = JSON.stringify(views.map(
  ({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    pictures: [...page.images].map(image => image.naturalWidth && image.width),
    scripts: page.scripts.length,
    text: page.body.innerText,
  })))</script>"""


@pytest.fixture
def awkward(rng):
    size, town = rng.normal(size=400), rng.choice([MARKUP, "bell\x07", "x" * 500], 400)
    return pl.DataFrame(
        {FORMULA: size, MARKUP: town, "y": size + (town == MARKUP) + rng.normal(size=400) / 3}
    )


def written(result, folder):
    ds.write_report(result, folder / "page.html")
    return (folder / "page.html").read_text("utf-8")


def titles(page):
    return [html.unescape(title) for title in re.findall("<h3>(.*?)</h3>", page)]


def labels(page):
    images = map(base64.b64decode, re.findall(r'base64,([^"]+)"', page))
    return {text.strip() for image in images for text in ET.fromstring(image).itertext()}


def test_a_report_works_in_a_browser(awkward, tmp_path):
    if not (chromium := shutil.which("chromium")):
        assert os.environ.get("CI") != "true", "CI must install chromium"
        pytest.skip("chromium is not on PATH")
    page = written(ds.train(awkward, "y", model="linear"), tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    flags = [*CHROMIUM.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    done = subprocess.run(
        [chromium, *flags, (tmp_path / "probe.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    for seen in json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout, re.DOTALL)[1])):
        assert (seen["overflow"], seen["scripts"]) == (0, 0)
        assert len(seen["pictures"]) == len(titles(page)) > 3
        assert min(seen["pictures"]) > 280
        assert MARKUP in seen["text"]


def test_users_text_stays_text_and_nothing_is_fetched(awkward, tmp_path):
    page = written(ds.train(awkward, "y", model="linear"), tmp_path)
    assert "<script" not in page
    assert "<b>bold" not in page
    assert {FORMULA, r"bell\x07"} <= labels(page)
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page))


def test_the_page_leads_with_the_verdict_and_ends_with_the_command(awkward, tmp_path, capsys):
    frame = awkward.with_columns(y=pl.col("y") > 0, leak=(pl.col("y") > 0).cast(pl.Int8))
    frame.write_csv(path := tmp_path / "my rows.csv")
    arguments = ["train", str(path), "--target", "y", "--model", "linear", "--folds", "3", "--json"]
    arguments += ["-o", str(tmp_path / "y.slope"), "--report", str(tmp_path / "page.html")]
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    accuracy = json.loads(capsys.readouterr().out)["scores"]["accuracy"]
    page = html.unescape(re.sub("<.*?>", "", (tmp_path / "page.html").read_text("utf-8")))
    parts = [f"{accuracy:.1%} of the time", "--drop leak", "ROC curve", "fold 3", "How the columns were read"]
    places = [page.index(part) for part in [*parts, shlex.join(["downslope", *arguments])]]
    assert places == sorted(places)


def test_a_report_never_replaces_the_data_or_the_model(awkward, tmp_path, capsys):
    awkward.write_csv(path := tmp_path / "rows.csv")
    for report, message in (path, "is an input"), (tmp_path / "m", "cannot both"):
        with pytest.raises(SystemExit, match="1"):
            main(["train", str(path), "--target", "y", "-o", str(tmp_path / "m"), "--report", str(report)])
        assert message in capsys.readouterr().err


def test_many_rows_columns_and_classes_make_a_small_page(rng, tmp_path):
    X, names = rng.normal(size=(6000, 350)), [f"{j} {'<' * 2000}" for j in range(350)]
    frame = pl.DataFrame(X, names).with_columns(y=X[:, :40].argmax(axis=1))
    model = ds.train(frame, "y", task="classification", model="linear", alpha=0.1, max_iter=3)
    page = written(model, tmp_path)
    assert len(page.encode()) < 1_000_000
    assert "and 50 more" in page


def test_comparisons_searches_and_loaded_models_have_pages(awkward, tmp_path):
    runs = {MARKUP: {"optimizer": "adam"}, "exact": {}, "wild": {"optimizer": "batch", "learning_rate": 99}}
    page = written(ds.compare(awkward, "y", runs=runs, folds=2), tmp_path)
    assert titles(page)[:3] == ["Scores", "Loss by epoch", "Loss by seconds"]
    assert "“wild” diverged." in page
    assert "<script" not in page
    given = {"optimizer": "minibatch", "loss": "squared_error", "l1_ratio": 0}
    tuned = ds.tune(awkward, "y", trials=30, budget=10_000, **given)
    tuned.save(tmp_path / "y.slope")
    shown = titles(written(ds.load(tmp_path / "y.slope"), tmp_path))
    assert "Trials" in shown
    assert "Residuals" not in shown


def test_a_pickled_comparison_keeps_its_table_but_not_its_rows(awkward, tmp_path):
    comparison = ds.compare(awkward.drop(MARKUP), "y", runs=["exact", "batch"], folds=2)
    assert "The fits" in titles(written(comparison, tmp_path))
    copy = pickle.loads(pickle.dumps(comparison))
    assert repr(copy) == repr(comparison)
    assert titles(written(copy, tmp_path)) == ["Scores", "Loss by epoch", "Loss by seconds"]


def test_a_tiny_table_has_a_page(tmp_path):
    model = ds.train({"x": np.arange(4.0), "y": [1.0, 3, 4, 8]}, "y", model="linear")
    assert "has no score" in written(model, tmp_path)


def test_plain_training_imports_neither_matplotlib_nor_scikit_learn(awkward, tmp_path):
    awkward.write_csv(tmp_path / "rows.csv")
    command = [sys.executable, "-X", "importtime", "-m", "downslope", "train", "rows.csv", "--target", "y"]
    done = subprocess.run([*command, "--model", "linear"], cwd=tmp_path, capture_output=True, check=True)
    assert b"downslope.training.findings" in done.stderr
    assert not re.search(rb"\| +(matplotlib|sklearn|jinja2)\n", done.stderr)


def test_an_exact_fit_is_put_in_words_and_draws_no_empty_bars(rng, tmp_path):
    frame = pl.DataFrame(rng.normal(size=(200, 3)), ["a", "b", "idle"]).with_columns(
        y=pl.col("a") + pl.col("b")
    )
    model = ds.train(frame, "y", model="linear")
    assert "predicted “y” almost exactly" in written(model, tmp_path)
    drawn = ds.plots.coefficients(model, ax=Figure().subplots()).get_yticklabels()
    assert {label.get_text() for label in drawn} == {"a", "b"}


def test_a_comparison_names_the_quickest_of_equal_runs(awkward, tmp_path):
    comparison = ds.compare(awkward, "y", runs=["adam", "exact"], folds=0)
    quickest = min(comparison, key=lambda run: run.seconds).name
    assert f"within 1% of each other; “{quickest}” was quickest" in written(comparison, tmp_path)
