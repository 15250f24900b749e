import numpy as np
import polars as pl
import pytest
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

from downslope import LinearClassifier, LinearRegressor


def excused(estimator):
    checks = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    return (
        dict.fromkeys(checks, "alpha is chosen from the number of rows") if estimator.alpha == "auto" else {}
    )


@parametrize_with_checks(
    [LinearRegressor(), LinearClassifier(), LinearRegressor(alpha=0.01), LinearClassifier(alpha=0.01)],
    expected_failed_checks=excused,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_boston_gives_the_published_least_squares_scores(shared_data):
    table = pl.read_csv(shared_data / "tables" / "boston.csv", infer_schema_length=None)
    table = table.fill_null(table["rm"].median())
    X, X_test, y, y_test = train_test_split(table.drop("medv"), table["medv"], test_size=0.3, random_state=42)
    model = LinearRegressor(alpha=0).fit(X, y)
    found = (
        model.score(X, y),
        model.score(X_test, y_test),
        root_mean_squared_error(y_test, model.predict(X_test)),
    )
    assert found == pytest.approx((0.743, 0.710, 4.650), abs=5e-4)


def test_the_food_truck_line(shared_data):
    table = np.loadtxt(shared_data / "tables" / "ex1data1.txt", delimiter=",")
    model = LinearRegressor(alpha=0).fit(table[:, :1], table[:, 1])
    assert (model.coef_[0], model.intercept_) == pytest.approx((1.1930, -3.8958), abs=5e-5)
