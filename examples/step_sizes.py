"""Constant steps against adaptive steps against the exact solution."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import downslope as ds

X, y = load_diabetes(return_X_y=True, scaled=False)
patients = dict(zip(load_diabetes().feature_names, X.T, strict=True)) | {"progression": y}

# A constant step never settles. The adaptive schedule shrinks it whenever the loss stalls.
runs = {
    "constant": {"schedule": "constant", "max_iter": 50, "tol": None},
    "adaptive": {"schedule": "adaptive"},
    "exact": {"optimizer": "auto"},
}
comparison = ds.compare(patients, "progression", runs=runs, learning_rate=0.03, alpha=0)
print(comparison)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
ds.plots.loss(comparison, ax=left)
ds.plots.scores(comparison, ax=right)
plt.show()
