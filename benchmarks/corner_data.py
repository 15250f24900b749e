"""Generated inputs for the corner cases. Each maker gives X, y, and new rows of the same law."""

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse

NEW_ROWS = 5000


def outcome(rng, scores, classes):
    """`scores` has a column per class."""
    if classes:
        return (1.5 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return scores[:, 0] + 0.5 * rng.standard_normal(len(scores))


def array(rows, columns, classes=0, dtype=np.float64, order="C", raw=True, positive=False, form=None):
    """Correlated columns, of which at most 20 matter. `raw` ones are badly scaled."""

    def make(rng):
        X = rng.standard_normal((rows + NEW_ROWS, columns))
        X[:, 1:] += 0.7 * X[:, :-1]
        used = min(columns, 20)
        scores = X[:, :used] @ rng.normal(0, used**-0.5, (used, classes or 1))
        scores[:, 0] += 0.2 * X[:, 0] * X[:, 2]
        y = outcome(rng, scores, classes)
        X = (X + 3) * 10.0 ** rng.integers(-2, 4, columns) if raw else X
        y = np.exp(y / 2) if positive else y
        old, new = (np.array(part, dtype, order=order) for part in (X[:rows], X[rows:]))
        if form:
            old, new = (form(part).add_prefix("x") for part in (old, new))
        return old, y[:rows], new, y[rows:]

    return make


def word_counts(rng, rows, columns, per_row):
    """Each row's words, with frequencies as skewed as a language's, and a label that they decide."""
    words = (columns ** rng.random((rows, per_row))).astype(np.int32) - 1
    return words, outcome(rng, rng.normal(0, per_row**-0.5, (columns, 2))[words].sum(axis=1), 2)


def sparse(rows, columns, form="csr"):
    def make(rng):
        words, y = word_counts(rng, rows + NEW_ROWS, columns, 30)
        cells = np.ones(words.size), (np.arange(words.size) // 30, words.ravel())
        X = scipy.sparse.csr_matrix(cells, (len(words), columns))
        return X[:rows].asformat(form), y[:rows], X[rows:], y[rows:]

    return make


def messages(rows):
    def make(rng):
        words, y = word_counts(rng, rows + NEW_ROWS, 20_000, 15)
        X = pd.DataFrame({"text": [" ".join(f"w{word}" for word in line) for line in words.tolist()]})
        return X[:rows], y[:rows], X[rows:], y[rows:]

    return make


def frame(rows, library, classes=0):
    """Eight numbers with gaps, three columns of text and a date."""

    def make(rng):
        count = rows + NEW_ROWS
        normal = rng.standard_normal((count, 8))
        scores = normal @ rng.normal(0, 0.3, (8, classes or 1))
        normal[:, :3][rng.random((count, 3)) < 0.05] = np.nan
        X = pd.DataFrame(np.round(normal * 10.0 ** np.arange(8), 3)).add_prefix("x")
        for levels in (4, 40, max(rows // 400, 8)):
            codes = (levels * rng.random(count) ** 2).astype(int)
            scores += rng.normal(0, 0.4, (levels, classes or 1))[codes]
            X[f"c{X.shape[1]}"] = np.array([f"level {code}" for code in range(levels)])[codes]
        X["day"] = np.datetime64("2020-01-01", "s") + rng.integers(0, 900, count).astype("m8[D]")
        X, y = pl.from_pandas(X) if library == "polars" else X, outcome(rng, scores, classes)
        return X[:rows], y[:rows], X[rows:], y[rows:]

    return make
