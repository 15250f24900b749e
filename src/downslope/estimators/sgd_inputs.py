"""Checks of what the SGD estimators are given: scikit-learn's, with a short cut for plain arrays."""

import functools
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import _check_sample_weight, validate_data

from downslope.data.blocks import Block
from downslope.data.inputs import as_csr
from downslope.data.layout import Layout
from downslope.linear.epochs.kernel import all_finite
from downslope.parts.rows import Rows, read_only
from downslope.runtime.errors import DownslopeError

REALS = np.dtype(np.float64), np.dtype(np.float32)
SMALL_CHUNK = 4096  # rows
_PLAIN = np.ndarray, sparse.csr_array, sparse.csr_matrix
_CHECKS = {"accept_sparse": "csr", "dtype": list(REALS), "ensure_all_finite": False}


def checked_matrix(estimator: Any, X: Any) -> Any:
    """For prediction. Like `checked_pair`, it leaves `require_finite` to the caller."""
    if isinstance(X, dict) and not sparse.issparse(X):  # one sparse format is a dict too
        return _from_dict(estimator, X)
    if _is_plain(X) and _is_expected(estimator, X):
        return X
    _check_numbered_columns(estimator, X, reset=False)
    return validate_data(estimator, X, reset=False, **_CHECKS)


def checked_pair(estimator: Any, X: Any, y: Any, reset: bool) -> tuple[Any, np.ndarray]:
    """scikit-learn's own checks take longer than learning from a small chunk does."""
    plain_y = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biufU"
    if plain_y and _is_plain(X) and len(y) == X.shape[0] and (reset or _is_expected(estimator, X)):
        if y.dtype.kind == "f":
            require_finite(y, "y")
        if reset:
            estimator.n_features_in_ = X.shape[1]
            vars(estimator).pop("feature_names_in_", None)
            vars(estimator).pop("_column_keys", None)
        return X, y
    _check_numbered_columns(estimator, X, reset)
    return validate_data(estimator, X, y, reset=reset, **_CHECKS)


def checked_weights(sample_weight: Any, X: Any, may_be_zero: bool = False) -> np.ndarray | None:
    if sample_weight is None:
        return None
    return _check_sample_weight(
        sample_weight, X, dtype=np.float64, ensure_non_negative=True, allow_all_zero_weights=may_be_zero
    )


def require_finite(X: Any, name: str = "X") -> None:
    values = X if isinstance(X, np.ndarray) else X.data
    if not all_finite(values):
        assert_all_finite(values, input_name=name)


def rows_of(X: Any) -> Rows:
    if not isinstance(X, np.ndarray):
        X = as_csr(X)
        return Rows.of(sparse=(X.indptr, X.indices[: X.nnz], X.data[: X.nnz]))
    if len(X) > SMALL_CHUNK or not (X.flags.c_contiguous and X.flags.aligned):
        return Rows.of(X)
    return Rows(read_only(X), *_blank(len(X), X.dtype).rows[1:])


def block_of(rows: Rows, targets: np.ndarray, weights: np.ndarray | None) -> Block:
    if weights is not None or len(targets) > SMALL_CHUNK or not targets.flags.carray:
        return Block.of(rows, targets, weights)
    return Block(rows, read_only(targets), *_blank(len(targets), rows.values.dtype)[2:])


@functools.lru_cache(maxsize=4)
def _blank(size: int, dtype: np.dtype) -> Block:
    """The read-only arrays that all plain chunks of one size have in common."""
    return Block.of(Rows.of(np.empty((size, 0), dtype)), np.empty(size))


def layout_of(X: Any) -> Layout:
    return Layout(X.shape[1], sparse=X.shape[1]) if sparse.issparse(X) else Layout.of_numbers(X.shape[1])


def validation_mask(
    estimator: Any, codes: np.ndarray, weights: np.ndarray | None, stratified: bool
) -> np.ndarray:
    """The rows that scikit-learn would hold out."""
    splitter = StratifiedShuffleSplit if stratified else ShuffleSplit
    splits = splitter(test_size=estimator.validation_fraction, random_state=estimator.random_state)
    mask = np.zeros(len(codes), bool)
    mask[next(splits.split(codes, codes))[1]] = True
    for name, part in ("validation", mask), ("training", ~mask):
        if weights is not None and not weights[part].any():
            raise DownslopeError(
                f"The sample weights for {name} set are all zero, consider using a different random state."
            )
    return mask


def _from_dict(estimator: Any, given: dict[str, Any]) -> np.ndarray:
    """One row's values, or whole columns, by the names that a saved model would know."""
    names = getattr(estimator, "feature_names_in_", None)
    names = [f"x{j}" for j in range(estimator.n_features_in_)] if names is None else names.tolist()
    try:
        return np.atleast_2d(np.array([given[name] for name in names], np.float64).T)
    except KeyError as absent:
        raise DownslopeError(f'The data has no column "{absent.args[0]}", which the model needs.') from None
    except (TypeError, ValueError) as error:
        raise DownslopeError(f"The data must hold numbers, as many for each column: {error}") from None


def _check_numbered_columns(estimator: Any, X: Any, reset: bool) -> None:
    """scikit-learn compares a frame's column names only if they are text."""
    keys = list(getattr(X, "columns", ()))
    keys = [] if all(isinstance(key, str) for key in keys) else keys
    if reset:
        estimator._column_keys = keys
    elif (known := getattr(estimator, "_column_keys", [])) != keys and set(known) == set(keys):
        raise DownslopeError("The columns must be in the same order as they were in fit.")


def _is_plain(X: Any) -> bool:
    return type(X) in _PLAIN and X.dtype in REALS and X.ndim == 2 and 0 not in X.shape


def _is_expected(estimator: Any, X: Any) -> bool:
    known = vars(estimator)
    return X.shape[1] == known.get("n_features_in_") and "feature_names_in_" not in known
