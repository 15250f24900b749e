import numpy as np
import polars as pl
import pytest

import downslope as ds


@pytest.fixture(scope="session")
def mixed_table():
    """Badly scaled numbers with gaps, labels and a date, with a class `y` and a quantity `amount`."""

    def make(rows, seed=0):
        rng = np.random.default_rng(seed)
        a, b, c = rng.standard_normal((3, rows))
        city, days = rng.integers(0, 40, rows), rng.integers(0, 400, rows)
        score = a - b + 0.5 * a * c + np.sin(city) + days / 400
        return pl.DataFrame(
            {
                "a": (1e4 * a + 1e6).round(2),
                "b": pl.Series((b / 1000).round(7)).set(pl.Series(rng.random(rows) < 0.05), None),
                "c": c.round(4),
                "city": [f"city {code}" for code in city],
                "day": np.datetime64("2020-01-01") + days,
                "y": np.where(score > rng.logistic(size=rows), "yes", "no"),
                "amount": (score + rng.standard_normal(rows)).round(4),
            }
        )

    return make


@pytest.fixture(scope="session")
def mixed_csv(mixed_table, tmp_path_factory):
    path = tmp_path_factory.mktemp("mixed") / "mixed.csv"
    mixed_table(30_000).drop("amount").write_csv(path)
    return path


@pytest.fixture(scope="session")
def mixed_linear(mixed_csv):
    return ds.train(mixed_csv, "y", model="linear")


@pytest.fixture(scope="session")
def mixed_boosted(mixed_table, tmp_path_factory):
    """A file with too many rows for trees to grow on one thread, and its model."""
    path = tmp_path_factory.mktemp("mixed") / "larger.csv"
    mixed_table(90_000).drop("amount").write_csv(path)
    return path, ds.train(path, "y", model="boosted", n_estimators=6)
