"""Boosting step by step: each small tree is fitted to what the ones before it missed."""

import matplotlib.pyplot as plt
import numpy as np

import downslope as ds

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 400)
X, y = {"x": x}, np.sin(x) + x / 4 + rng.normal(0, 0.25, 400)

figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained", sharey=True)
model = ds.BoostedRegressor(learning_rate=0.3, max_depth=2, warm_start=True)
for ax, rounds in zip(axes, [1, 5, 40], strict=True):
    model.set_params(n_estimators=rounds).fit(X, y)  # keeps the trees so far, and adds to them
    print(f"after round {rounds}: R² {model.score(X, y):.2f}")
    ds.plots.fitted_line({f"after round {rounds}": model}, X, y, ax=ax).label_outer()
plt.show()
