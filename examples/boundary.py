"""A decision boundary: a linear model draws a line, and boosted trees follow the shape."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

import downslope as ds

X, y = make_moons(600, noise=0.25, random_state=0)
X_test, y_test = make_moons(2000, noise=0.25, random_state=1)

figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for ax, model in zip(axes, [ds.LinearClassifier(), ds.BoostedClassifier()], strict=True):
    model.fit(X, y)
    print(f"{type(model).__name__}: accuracy {model.score(X_test, y_test):.2f}")
    ds.plots.boundary(model, X, y, ax=ax).set_title(type(model).__name__, loc="right", fontsize=10)
plt.show()
