import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn import metrics

from downslope.parts.derivatives import differentiate
from downslope.parts.losses import LOSSES, Goal, Shape
from downslope.runtime.compiling import kernel
from downslope.runtime.intrinsics import exp, log

SHAPE = Shape(delta=0.7, quantile=0.8, epsilon=0.3, power=1.4)


def derivatives(loss, targets, scores):
    scores = np.atleast_2d(scores)
    slopes, curvatures = np.empty((2, *scores.shape))
    return differentiate(loss, targets, np.ones(len(targets)), scores, slopes, curvatures), slopes, curvatures


def targets_for(name, rng, count=200):
    return rng.integers(2, size=count) * 1.0 if LOSSES[name].domain == "classes" else rng.gamma(2, size=count)


@pytest.mark.parametrize("name", LOSSES)
def test_compiled_derivatives_match_finite_differences(name, rng):
    loss, targets, scores, tiny = (
        Goal(name, shape=SHAPE).loss,
        targets_for(name, rng),
        rng.normal(0, 2, 200),
        1e-6,
    )
    value, slope = np.vectorize(loss.value), np.vectorize(loss.slope)
    total, slopes, curvatures = derivatives(loss, targets, scores)
    assert total == pytest.approx(value(targets, scores).sum(), rel=1e-12)
    for function, derivative in [(value, slopes[0]), (slope, curvatures[0])]:
        difference = (function(targets, scores + tiny) - function(targets, scores - tiny)) / (2 * tiny)
        np.testing.assert_allclose(derivative, difference, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("squared_error", lambda y, s: metrics.mean_squared_error(y, s) / 2),
        ("absolute_error", metrics.mean_absolute_error),
        ("quantile", lambda y, s: metrics.mean_pinball_loss(y, s, alpha=0.8)),
        ("poisson", lambda y, s: metrics.mean_poisson_deviance(y, np.exp(s)) / 2),
        ("gamma", lambda y, s: metrics.mean_gamma_deviance(y, np.exp(s)) / 2),
        ("tweedie", lambda y, s: metrics.mean_tweedie_deviance(y, np.exp(s), power=1.4) / 2),
        ("log_loss", lambda y, s: metrics.log_loss(y, 1 / (1 + np.exp(-s)))),
        ("hinge", metrics.hinge_loss),
    ],
)
def test_values_match_scikit_learn(name, peer, rng):
    targets, scores = targets_for(name, rng), rng.normal(0, 2, 200)
    assert derivatives(Goal(name, shape=SHAPE).loss, targets, scores)[0] / 200 == pytest.approx(
        peer(targets, scores)
    )


@pytest.mark.parametrize("name", [name for name in LOSSES if hasattr(Goal(name).loss, "smoothing")])
def test_smoothing_gives_the_moreau_envelope(name, rng):
    loss = Goal(name, shape=SHAPE).loss
    for target, score in zip(targets_for(name, rng, 20), rng.normal(0, 2, 20), strict=True):
        least = minimize_scalar(lambda s, t=target, at=score: loss.value(t, s) + (s - at) ** 2, tol=1e-12).fun
        assert loss._replace(smoothing=0.5).value(target, score) == pytest.approx(least, abs=1e-7)


def test_softmax_matches_scipy_far_out_of_range(rng):
    scores, targets = rng.normal(0, 1, (4, 50)) * np.logspace(0, 4, 50), rng.integers(4, size=50)
    total, slopes, curvatures = derivatives(Goal("log_loss", 4).loss, targets * 1.0, scores)
    chances = softmax(scores, axis=0)
    assert total == pytest.approx(-log_softmax(scores, axis=0)[targets, np.arange(50)].sum())
    np.testing.assert_allclose(slopes, chances - np.eye(4)[targets].T, atol=1e-14)
    np.testing.assert_allclose(curvatures, chances * (1 - chances), atol=1e-14)


@kernel
def exps_and_logs(powers, out):
    for i in range(len(powers)):
        out[0, i], out[1, i] = exp(powers[i]), log(abs(powers[i]) ** 40)


def test_exp_and_log_keep_full_precision(rng):
    powers, out = np.append(rng.uniform(-700, 700, 1000), rng.normal(0, 1, 1000)), np.empty((2, 2000))
    exps_and_logs(powers, out)
    np.testing.assert_allclose(out, [np.exp(powers), 40 * np.log(abs(powers))], rtol=1e-15, atol=2e-14)
