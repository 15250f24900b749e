"""Four optimizers fit one line: the same end, by different paths."""

import matplotlib.pyplot as plt
import numpy as np

import downslope as ds

rng = np.random.default_rng(3)
x = rng.uniform(-1, 3, 200)
X, y = {"x": x}, 3 * x + 5 + rng.normal(0, 2, 200)

# Raw columns and fixed steps, as in a textbook. keep_path=1 notes the coefficients after every update.
textbook = {"alpha": 0, "standardize": False, "schedule": "constant", "tol": None, "keep_path": 1}
steps = {
    "batch": {"learning_rate": 0.1, "max_iter": 150},
    "stochastic": {"learning_rate": 0.035, "max_iter": 1},
    "minibatch": {"learning_rate": 0.1, "batch_size": 8, "max_iter": 6},
    "momentum": {"learning_rate": 0.015, "batch_size": 200, "max_iter": 150},
}
fits = {
    name: ds.LinearRegressor(optimizer=name, **own, **textbook).fit(X, y, coef_init=[0], intercept_init=-2)
    for name, own in steps.items()
}
for name, fit in fits.items():
    print(f"{name:<10}  y = {fit.coef_[0]:.1f} x + {fit.intercept_:.1f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained", width_ratios=[3, 2])
ds.plots.descent(fits, X, y, ax=left)
ds.plots.fitted_line(fits, X, y, ax=right)
plt.show()
