"""The problems that the `solvers` suite times, with every peer that minimises the same objective."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logsumexp


class Case(NamedTuple):
    X: object
    y: np.ndarray
    settings: dict  # ours, besides standardize=False
    peers: dict[str, Callable]  # from a tolerance to an unfitted estimator; the likely fastest first
    within: float = 1e-6
    frame: object = None  # the same data as raw columns, for the solvers that take them

    def objective(self, coef, intercept):
        coef, y, loss = np.atleast_2d(coef), self.y, self.settings["loss"]
        scores = self.X @ coef.T + intercept
        score, level = scores[:, 0], self.settings.get("quantile")
        if len(coef) > 1:
            costs = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y.astype(int)]
        else:
            costs = {
                "squared_error": lambda: (score - y) ** 2 / 2,
                "log_loss": lambda: np.logaddexp(0, score) - y * score,
                "poisson": lambda: np.exp(score) - y + y * (np.log(np.maximum(y, 1e-300)) - score),
                "hinge": lambda: np.maximum(0, 1 - (2 * y - 1) * score),
                "quantile": lambda: np.maximum(level * (y - score), (level - 1) * (y - score)),
            }[loss]()
        l1 = self.settings.get("l1_ratio", 0)
        return costs.mean() + self.settings["alpha"] * (l1 * abs(coef).sum() + (1 - l1) / 2 * (coef**2).sum())


def correlated(rng, rows, columns, outputs=1, active=None):
    """Unit columns whose principal spreads differ 30-fold, and scores of spread 1."""
    mixing = np.linalg.qr(rng.standard_normal((columns, columns)))[0] * np.logspace(0, -1.5, columns)
    X = rng.standard_normal((rows, columns)) @ (mixing.T / np.linalg.norm(mixing, axis=1))
    scores = X[:, :active] @ rng.standard_normal((active or columns, outputs))
    return X, (scores / scores.std()).squeeze()


def documents(rng, rows, columns, words):
    """Unit-length tf-idf rows over a Zipf vocabulary, and scores of spread 1."""
    chances = 1 / (np.arange(columns) + 10)
    picks = rng.permutation(columns)[rng.choice(columns, rows * words, p=chances / chances.sum())]
    X = sparse.csr_matrix((np.ones(len(picks)), picks, np.arange(rows + 1) * words), (rows, columns))
    X.sum_duplicates()
    X.data *= np.log(rows / np.bincount(X.indices)[X.indices])
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    scores = X @ (rng.standard_normal(columns) * (rng.random(columns) < 0.1))
    return X, (scores - scores.mean()) / scores.std()


def coins(rng, scores):
    return (rng.random(len(scores)) < expit(scores)).astype(float)


def glum_peers(family, alpha, l1_ratio=0, intercept=True):
    from glum import GeneralizedLinearRegressor

    def peer(solver):
        shared = {"family": family, "alpha": alpha, "l1_ratio": l1_ratio, "fit_intercept": intercept}
        return lambda tol: GeneralizedLinearRegressor(
            solver=solver, gradient_tol=tol, max_iter=1000, **shared
        )

    return {f"glum {solver}": peer(solver) for solver in (["irls-cd"] if l1_ratio else ["irls-ls", "lbfgs"])}


def logistic_peers(rows, alpha, solvers, intercept=True):
    from sklearn.linear_model import LogisticRegression

    def peer(solver):
        # LIBLINEAR penalises the intercept, by little enough once it is scaled.
        shared = {
            "C": 1 / (rows * alpha),
            "fit_intercept": intercept,
            "intercept_scaling": 100 if intercept else 1,
        }
        name, _, dual = solver.partition(" ")
        return lambda tol: LogisticRegression(solver=name, dual=bool(dual), tol=tol, max_iter=5000, **shared)

    return {solver: peer(solver) for solver in solvers}


def skglm_ridge(datafit, alpha, intercept=True):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    def peer(tol):
        solver = solvers.ProxNewton(tol=tol, fit_intercept=intercept)
        return GeneralizedLinearEstimator(
            getattr(datafits, datafit)(), penalties.L1_plus_L2(alpha, 0.0), solver
        )

    return {"skglm": peer}


def lasso_case(X, y, share):
    import skglm
    from sklearn.linear_model import Lasso, LassoLars

    alpha, tall = share * abs(X.T @ (y - y.mean())).max() / len(y), X.shape[0] > X.shape[1]
    peers = (
        {"Lasso, Gram": lambda tol: Lasso(alpha, tol=tol, precompute=True, max_iter=10**5)} if tall else {}
    )
    peers |= {
        "skglm": lambda tol: skglm.Lasso(alpha, tol=tol),
        "Lasso": lambda tol: Lasso(alpha, tol=tol, max_iter=10**5),
        "LassoLars": lambda _: LassoLars(alpha, max_iter=10**4, fit_path=False),
    }
    peers |= glum_peers("normal", alpha, 1) if tall else {}  # it would build a matrix of columns squared
    return Case(X, y, {"loss": "squared_error", "alpha": alpha, "l1_ratio": 1}, peers)


EVERY_LOGISTIC = ["newton-cholesky", "lbfgs", "newton-cg", "liblinear", "sag", "saga"]


def dense_logistic(rng, rows=1_000_000):
    X, scores = correlated(rng, rows, 100)
    peers = logistic_peers(rows, 1e-5, EVERY_LOGISTIC) | glum_peers("binomial", 1e-5)
    return Case(X, coins(rng, 2 * scores), {"loss": "log_loss", "alpha": 1e-5}, peers)


def tall_ridge(rng, rows=500_000):
    from sklearn.linear_model import Ridge

    X, scores = correlated(rng, rows, 100)
    solvers = ["cholesky", "lsqr", "sparse_cg", "svd", "sag", "saga"]
    peers = {name: lambda tol, name=name: Ridge(1e-4 * rows, solver=name, tol=tol) for name in solvers}
    settings = {"loss": "squared_error", "alpha": 1e-4}
    return Case(X, scores + rng.standard_normal(rows), settings, peers | glum_peers("normal", 1e-4))


def tall_lasso(rng, rows=500_000):
    X, scores = correlated(rng, rows, 100, active=20)
    return lasso_case(X, scores + rng.standard_normal(rows), 0.01)


def poisson(rng, rows=500_000):
    from sklearn.linear_model import PoissonRegressor

    X, scores = correlated(rng, rows, 50)
    peers = {
        name: lambda tol, name=name: PoissonRegressor(alpha=1e-4, solver=name, tol=tol, max_iter=5000)
        for name in ("newton-cholesky", "lbfgs")
    }
    peers |= glum_peers("poisson", 1e-4) | skglm_ridge("Poisson", 1e-4)
    return Case(X, rng.poisson(np.exp(0.6 * scores - 1)) * 1.0, {"loss": "poisson", "alpha": 1e-4}, peers)


def softmax(rng, rows=100_000):
    X, scores = correlated(rng, rows, 50, outputs=10)
    y = (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    peers = logistic_peers(rows, 1e-4, ["lbfgs", "newton-cg", "newton-cholesky", "sag", "saga"])
    return Case(X, y, {"loss": "log_loss", "alpha": 1e-4}, peers)


def one_hot_logistic(rng, rows=300_000):
    import pandas as pd

    numbers, scores = correlated(rng, rows, 5)
    frame, blocks = pd.DataFrame(numbers).add_prefix("x"), [sparse.csr_matrix(numbers)]
    for levels in (3, 8, 20, 50, 200, 500, 1000, 3000):
        chances = 1 / (np.arange(levels) + 3)
        codes = np.unique(rng.choice(levels, rows, p=chances / chances.sum()), return_inverse=True)[1]
        frame[f"c{levels}"] = pd.Categorical.from_codes(
            codes, [f"{code:04}" for code in range(codes.max() + 1)]
        )
        blocks.append(sparse.csr_matrix((np.ones(rows), codes, np.arange(rows + 1))))
        scores = scores + rng.normal(0, 0.5, levels)[codes]
    peers = logistic_peers(rows, 1e-5, ["newton-cg", "lbfgs", "liblinear", "newton-cholesky", "sag", "saga"])
    peers |= glum_peers("binomial", 1e-5) | skglm_ridge("Logistic", 1e-5)
    settings = {"loss": "log_loss", "alpha": 1e-5}
    return Case(sparse.hstack(blocks, "csr"), coins(rng, scores), settings, peers, frame=frame)


def small_logistic(rng, rows=4000):
    X, scores = correlated(rng, rows, 40)
    peers = (
        logistic_peers(rows, 1e-3, EVERY_LOGISTIC)
        | glum_peers("binomial", 1e-3)
        | skglm_ridge("Logistic", 1e-3)
    )
    return Case(X, coins(rng, 2 * scores), {"loss": "log_loss", "alpha": 1e-3}, peers)


def wide_sparse_logistic(rng, rows=100_000):
    """With no intercept, so that LIBLINEAR's dual solver has the same objective."""
    X, scores = documents(rng, rows, 500_000, 80)
    solvers = ["liblinear dual", "liblinear", "newton-cg", "lbfgs", "sag", "saga"]
    peers = logistic_peers(rows, 1e-6, solvers, intercept=False) | skglm_ridge(
        "Logistic", 1e-6, intercept=False
    )
    return Case(X, coins(rng, 4 * scores), {"loss": "log_loss", "alpha": 1e-6, "fit_intercept": False}, peers)


def wide_lasso(rng, rows=1000):
    X = rng.standard_normal((rows, 20_000))
    for column in range(1, X.shape[1]):
        X[:, column] = 0.6 * X[:, column - 1] + 0.8 * X[:, column]
    scores = X[:, ::200] @ rng.standard_normal(100)
    return lasso_case(X, scores / scores.std() + 0.3 * rng.standard_normal(rows), 0.05)


def hinge_case(X, y, alpha):
    """With no intercept, which LIBLINEAR would penalise."""
    from sklearn.svm import LinearSVC

    shared = {"loss": "hinge", "C": 1 / (len(y) * alpha), "fit_intercept": False, "max_iter": 10**6}
    peers = {"liblinear dual": lambda tol: LinearSVC(tol=10 * tol, **shared)}
    return Case(X, y, {"loss": "hinge", "alpha": alpha, "fit_intercept": False}, peers, 1e-4)


def hinge(rng, rows=200_000):
    X, scores = correlated(rng, rows, 50)
    return hinge_case(X, coins(rng, 2 * scores), 1e-4)


def wide_sparse_hinge(rng, rows=100_000):
    X, scores = documents(rng, rows, 500_000, 80)
    return hinge_case(X, coins(rng, 4 * scores), 1e-5)


def quantile(rng, rows=10_000):
    from sklearn.linear_model import QuantileRegressor

    X, scores = correlated(rng, rows, 20)
    peers = {
        name: lambda _, name=name: QuantileRegressor(quantile=0.8, alpha=0, solver=name)
        for name in ["highs-ipm", "highs"]
    }
    return Case(
        X, scores + rng.standard_t(3, rows), {"loss": "quantile", "quantile": 0.8, "alpha": 0}, peers, 1e-4
    )


CASES = {
    make.__name__: make
    for make in (
        *(dense_logistic, tall_ridge, tall_lasso, poisson, softmax, one_hot_logistic, small_logistic),
        *(wide_sparse_logistic, wide_lasso, hinge, wide_sparse_hinge, quantile),
    )
}
