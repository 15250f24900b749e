"""Logistic regression on a stream of raw chunks, with no scaler and no list of classes."""

import matplotlib.pyplot as plt
import numpy as np

import downslope as ds

rng = np.random.default_rng(0)


def chunk(rows):
    income, age = rng.normal(52_000, 14_000, rows), rng.uniform(18, 80, rows)
    plan = rng.choice(["monthly", "yearly"], rows)
    odds = (age - 45) / 15 - (income - 52_000) / 9_000 + np.where(plan == "monthly", 0.5, -1.5)
    return {"income": income, "age": age, "plan": plan}, np.where(
        odds > rng.logistic(size=rows), "left", "kept"
    )


X_test, y_test = chunk(5000)
model = ds.LinearClassifier()
for _ in range(100):
    model.partial_fit(*chunk(256))
print(f"accuracy after 25,600 rows: {model.score(X_test, y_test):.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
ds.plots.roc(model, X_test, y_test, ax=left)
ds.plots.calibration(model, X_test, y_test, ax=right)
plt.show()
