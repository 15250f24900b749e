import io
import xml.etree.ElementTree as ET

import matplotlib as mpl
import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, roc_auc_score

import downslope as ds
from downslope import plots


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def line(rng):
    x = rng.uniform(0, 10, (300, 1))
    return x, 3 * x[:, 0] + 5 + rng.normal(size=300)


@pytest.fixture
def two_classes(rng):
    X = rng.normal(size=(2000, 2))
    y = X.sum(axis=1) + rng.logistic(size=2000) > 0
    return ds.LinearClassifier().fit(X, y), X, y


def test_the_fitted_line_and_the_dots_are_the_models(line, ax):
    model = ds.LinearRegressor(alpha=0).fit(*line)
    (drawn,) = plots.fitted_line(model, *line, ax=ax).lines
    np.testing.assert_allclose(np.polyfit(*drawn.get_data(), 1), np.polyfit(line[0][:, 0], line[1], 1))
    guesses = model.predict(line[0])
    for plot, expected in (
        (plots.predicted, [line[1], guesses]),
        (plots.residuals, [guesses, line[1] - guesses]),
    ):
        dots = plot(model, *line, ax=Figure().subplots()).collections[0].get_offsets()
        np.testing.assert_allclose(dots.T, expected, atol=1e-9)


def test_loss_follows_the_history(line, ax):
    fits = {
        name: ds.LinearRegressor(optimizer=name, max_iter=9, tol=None).fit(*line)
        for name in ("batch", "adam")
    }
    plots.loss(fits, "seconds", ax=ax)
    for drawn, fit in zip(ax.lines, fits.values(), strict=True):
        np.testing.assert_array_equal(drawn.get_data(), [fit.history_["seconds"], fit.history_["loss"]])
    assert [text.get_text() for text in ax.get_legend().texts] == list(fits)


def test_a_descent_ends_inside_the_lowest_contour(line, ax):
    model = ds.LinearRegressor(optimizer="batch", alpha=0, learning_rate=0.3, keep_path=True).fit(*line)
    plots.descent(model, *line, ax=ax)
    end = ax.lines[0].get_xydata()[-1]
    assert end == pytest.approx(np.polyfit(line[0][:, 0], line[1], 1)[::-1], abs=1e-2)
    assert ax.collections[0].get_paths()[0].contains_point(end)


def test_roc_confusion_and_calibration_agree_with_scikit_learn(two_classes):
    model, X, y = two_classes
    roc, confusion, calibration = Figure().subplots(3)
    alarms, hits = plots.roc(model, X, y, ax=roc).lines[-1].get_data()
    assert np.trapezoid(hits, alarms) == pytest.approx(roc_auc_score(y, model.decision_function(X)), abs=1e-3)
    counts = [text.get_text().split()[0] for text in plots.confusion(model, X, y, ax=confusion).texts]
    assert counts == [f"{count:,}" for count in confusion_matrix(y, model.predict(X)).ravel()]
    stated, came_true = plots.calibration(model, X, y, ax=calibration).lines[-1].get_data()
    assert came_true.mean() == pytest.approx(y.mean(), abs=1e-3)
    np.testing.assert_allclose(stated, came_true, atol=0.1)


def test_the_boundary_is_where_the_model_is_undecided(two_classes, ax):
    model, X, y = two_classes
    border = plots.boundary(model, X, y, ax=ax).collections[1].get_paths()[0].vertices
    np.testing.assert_allclose(model.decision_function(border), 0, atol=1e-6)


def test_effects_and_coefficients_recover_the_truth(rng):
    frame = pl.DataFrame({"size": rng.normal(0, 4, 900), "town": rng.choice(["a", "b", "c"], 900)})
    frame = frame.with_columns(y=-2 * pl.col("size") + 6 * (pl.col("town") == "b") + rng.normal(size=900))
    model, axes = ds.train(frame, "y", model="linear"), Figure().subplots(4)
    curve = plots.effect(model, "size", ax=axes[0]).lines[0]
    assert np.polyfit(*curve.get_data(), 1)[0] == pytest.approx(-2, abs=0.05)
    levels = plots.effect(model, "town", frame, ax=axes[1])
    assert levels.get_yticklabels()[0].get_text() == "b"
    assert np.ptp(levels.lines[0].get_xdata()) == pytest.approx(6, abs=0.3)
    bars = [bar.get_width() for bar in plots.coefficients(model, ax=axes[2]).patches]
    assert bars == pytest.approx([-8, 4, -2, -2], abs=0.4)
    assert [bar.get_width() for bar in plots.importances(model, ax=axes[3]).patches] == list(
        model.feature_importances_
    )


def test_a_sweep_marks_what_diverged(line, ax):
    runs = {
        f"{rate} {size}": {"learning_rate": rate, "batch_size": size}
        for rate in (0.01, 9)
        for size in (8, 64)
    }
    comparison = ds.compare({"x": line[0][:, 0], "y": line[1]}, "y", runs=runs, folds=0)
    texts = [text.get_text() for text in plots.sweep(comparison, ax=ax).texts]
    assert texts[2:] == ["diverged"] * 2
    assert float(texts[0]) == pytest.approx(comparison.runs[0].test["r2"], abs=1e-3)


def test_labels_are_never_formulas_or_hidden(rng, ax):
    names = ["$a$", r"$\frac$ <b>", "_hidden", r"back\$lash"]
    X = rng.normal(size=(200, 2))
    model = ds.LinearClassifier().fit(X, y := rng.choice(names, 200))
    plots.boundary(model, X, y, ax=ax)
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert set(names) <= {text.strip() for text in ET.fromstring(svg.getvalue()).itertext()}


def test_misuse_names_the_cause(two_classes, line, ax):
    classifier, X, y = two_classes
    for message, draw in {
        "for regression": lambda: plots.residuals(classifier, X, y, ax=ax),
        "holds no rows": lambda: plots.roc(classifier, ax=ax),
        "keep_path": lambda: plots.descent(classifier, X, y, ax=ax),
        "fitted estimator": lambda: plots.loss(X, ax=ax),
        "two columns": lambda: plots.boundary(ds.LinearClassifier().fit(X[:, :1], y), X[:, :1], y, ax=ax),
        'no column "x7"': lambda: plots.effect(classifier, "x7", X, y, ax=ax),
    }.items():
        with pytest.raises(ds.DownslopeError, match=message):
            draw()


def test_the_sgd_estimators_and_comparisons_can_be_drawn(rng):
    X = rng.normal(size=(200, 1))
    y = 3 * X[:, 0] + rng.normal(size=200)
    model = ds.SGDRegressor(eta0=0.01).fit(X, y)
    np.testing.assert_allclose(
        plots.predicted(model, X, y).collections[0].get_offsets()[:, 1], model.predict(X)
    )
    np.testing.assert_allclose(plots.loss(model).lines[0].get_ydata(), model.history_["loss"])
    comparison = ds.compare({"x": X[:, 0], "y": y}, "y", runs=["exact"], folds=0)
    assert len(plots.residuals(comparison).collections[0].get_offsets()) == 40
    with pytest.raises(ValueError, match="not fitted"):
        plots.loss(ds.SGDRegressor())


def test_an_effect_stands_at_the_level_of_all_rows(rng):
    frame = pl.DataFrame({"flag": np.arange(5000) % 2, "other": rng.normal(size=5000) * 100})
    y = frame["flag"] + frame["other"]
    heights = plots.effect(ds.LinearRegressor(alpha=0).fit(frame, y), "flag", frame, y).lines[0].get_ydata()
    assert heights == pytest.approx(frame["other"].mean() + np.arange(2), abs=0.5)
