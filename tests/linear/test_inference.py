import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

from downslope import LinearClassifier, LinearRegressor

LOG = sm.families.links.Log()
FAMILIES = {
    "log_loss": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, var_power=1.5),
}


@pytest.mark.parametrize("loss", ["squared_error", *FAMILIES])
def test_errors_and_intervals_agree_with_statsmodels(loss, rng):
    X = rng.standard_normal((500, 3)) * [1, 100, 0.01] + [5, 0, 1]
    offset, weights = rng.normal(0, 0.2, 500), rng.uniform(0.5, 2, 500)
    signal = X @ [0.3, 0.002, 10] - 11.5 + offset
    y = rng.random(500) < expit(signal) if loss == "log_loss" else rng.gamma(2, np.exp(signal))
    kind = LinearClassifier if loss == "log_loss" else LinearRegressor
    ours = kind(loss, alpha=0).fit(X, y, weights, offset).summary(0.9)
    if loss == "squared_error":
        theirs = sm.WLS(y - offset, sm.add_constant(X), weights).fit()
    else:
        theirs = sm.GLM(y * 1.0, sm.add_constant(X), FAMILIES[loss], offset, var_weights=weights).fit(
            tol=1e-13
        )
    expected = np.column_stack([theirs.params, theirs.bse, theirs.conf_int(0.1), theirs.pvalues])
    np.testing.assert_allclose(ours["coef", "std_error", "low", "high", "p_value"], expected, rtol=1e-4)


def test_a_level_is_measured_from_its_categorys_average(rng):
    frame = pd.DataFrame(
        {"x": rng.standard_normal(300), "group": rng.choice(list("abc"), 300, p=[0.6, 0.3, 0.1])}
    )
    y = frame.x + (frame.group == "b") + rng.standard_normal(300)
    ours = LinearRegressor(alpha=0).fit(frame, y).summary().filter(term="group=b")
    shares = frame.group.value_counts(normalize=True).sort_index().to_numpy()
    theirs = smf.ols("y ~ 0 + group + x", frame.assign(y=y)).fit().t_test(np.append([0, 1, 0] - shares, 0))
    np.testing.assert_allclose(ours["coef", "std_error"].row(0), [theirs.effect.item(), theirs.sd.item()])


def test_a_penalised_model_claims_no_errors(rng):
    X = rng.standard_normal((50, 2))
    assert "std_error" not in LinearRegressor(alpha=0.1).fit(X, X[:, 0]).summary().columns
