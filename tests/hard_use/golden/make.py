"""Writes golden files for the present format version, into a folder that must be new.

A released version's files are never written again: they prove that its models still open.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse

import downslope as ds
from downslope.training.model_file import FORMAT_VERSION

ROWS = 2500
rng = np.random.default_rng(0)
numbers, shops = rng.normal(size=(ROWS, 3)), rng.integers(60, size=ROWS)
words = rng.choice(["Fine", "café", "late", "£5", "1234567", "好", *map("w{}".format, range(30))], (ROWS, 4))
hours = rng.integers(24 * 400, size=ROWS)
score = 2 * np.sign(numbers[:, 0] - numbers[:, 1]) + shops % 3 - 1 + (words == "late").any(axis=1)
score += np.sin(hours % 24 / 4) + rng.normal(size=ROWS)
numbers[rng.random(ROWS) < 0.1, 2] = np.nan
table = pl.DataFrame(numbers, ["x0", "x1", "x2"]).with_columns(
    shop=np.array([f"shop {shop}" for shop in shops]),
    open=score + rng.normal(size=ROWS) > 0,
    seen=np.datetime_as_string(np.datetime64("2024-01-01T00:00") + hours.astype("m8[h]")),
    note=np.array([" ".join(line) for line in words]),
    years=rng.uniform(0.5, 2, ROWS),
)
grades = table.with_columns(y=np.array(["low", "middle", "top"])[np.digitize(score, [-1, 2])])
counts = table.with_columns(y=rng.poisson(table["years"] * np.exp(score / 4)))
sparse = scipy.sparse.csr_array(np.nan_to_num(numbers))
models = {
    "linear-classes": ds.train(grades, "y", model="linear"),
    "linear-counts": ds.train(counts, "y", drop="note", exposure="years", loss="poisson", alpha=0),
    "linear-array": ds.LinearRegressor("quantile", quantile=0.8).fit(numbers, score),
    "sgd-sparse": ds.SGDClassifier("modified_huber").fit(sparse, (score > 0) * 7),
    "boosted-classes": ds.train(grades, "y", n_estimators=6),
    "boosted-automatic": ds.train(table.with_columns(y=score), "y", model="boosted", learning_rate=0.5),
}

folder = Path(__file__).with_name(f"version-{FORMAT_VERSION}")
folder.mkdir()
rows = table.fill_nan(None).head(8).to_dicts()
rows += [
    rows[0] | {"shop": "new", "seen": "2026-03-01T09:00"},
    rows[1] | {"x0": None, "seen": None, "note": None},
]
for name, model in models.items():
    model.save(folder / f"{name}.slope")
    loaded = ds.load(folder / f"{name}.slope")
    own = rows if isinstance(model, ds.Model) else sparse[:8].toarray().tolist()
    answers = {
        call: getattr(loaded, call)(own).tolist() for call in ("predict", "decision_function", "explain")
    }
    (folder / f"{name}.json").write_text(json.dumps({"rows": own, **answers}) + "\n")
