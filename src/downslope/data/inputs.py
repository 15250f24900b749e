"""What users pass in memory, brought to one of three forms: a Polars frame, a float array or a CSR matrix."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from downslope.runtime.errors import DownslopeError, listing

if TYPE_CHECKING:
    import polars as pl


def is_instance(given: Any, library: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    module = sys.modules.get(library)
    return module is not None and isinstance(given, tuple(getattr(module, name) for name in classes))


def is_sparse(given: Any) -> bool:
    return is_instance(given, "scipy.sparse", "sparray", "spmatrix")


def is_frame(given: Any) -> bool:
    """Whether it has named columns: a frame, a dict of columns or of one row's values, or a list of dicts."""
    if isinstance(given, list):
        return bool(given) and isinstance(given[0], Mapping)
    if isinstance(given, np.ndarray) or is_sparse(given):
        return False
    named = isinstance(given, Mapping) or is_instance(given, "polars", "DataFrame", "LazyFrame")
    return named or is_instance(given, "pandas", "DataFrame") or is_instance(given, "pyarrow", "Table")


def is_numeric(given: Any) -> bool:
    """Whether it is an array of numbers or a sparse matrix, which need no frame."""
    return is_sparse(given) or (isinstance(given, np.ndarray) and given.dtype.kind in "fiub")


def as_table(given: Any) -> Any:
    """A frame if it has names or text, else a two-dimensional array or a checked CSR matrix."""
    if is_sparse(given):
        return as_csr(given)
    if is_frame(given):
        return as_frame(given)
    array = np.asarray(given)
    if array.ndim != 2:
        raise DownslopeError(
            f"X must have two dimensions, rows and columns, but has shape {array.shape}. Reshape your data: "
            "X.reshape(-1, 1) is one column, and X.reshape(1, -1) is one row."
        )
    if array.dtype.kind == "c":
        raise DownslopeError("Complex data not supported.")
    if array.dtype.kind in "fiub":
        return array
    try:
        if array.dtype.kind not in "mM":
            return array.astype(np.float64)
    except (TypeError, ValueError):
        array = np.asarray(given, dtype=object)
    return as_frame({f"column_{j + 1}": array[:, j] for j in range(array.shape[1])})


def as_frame(given: Any) -> "pl.DataFrame":
    import polars as pl

    if isinstance(given, pl.DataFrame | pl.LazyFrame):
        return given.collect() if isinstance(given, pl.LazyFrame) else given
    if is_instance(given, "pyarrow", "Table"):
        return pl.DataFrame(given)
    if isinstance(given, list):
        names = dict.fromkeys(name for row in given for name in row)
        given = {name: [row.get(name) for row in given] for name in names}
    columns = [as_series(str(name), values) for name, values in given.items()]
    if repeated := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise DownslopeError(f"More than one column is named {listing(repeated)}. Rename them.")
    if len(lengths := {len(column) for column in columns}) > 1:
        raise DownslopeError(f"The columns differ in length, from {min(lengths):,} to {max(lengths):,} rows.")
    return pl.DataFrame(columns)


def as_series(name: str, values: Any) -> "pl.Series":
    import polars as pl

    if isinstance(values, pl.Series):
        return values.alias(name)
    if is_instance(values, "pandas", "Series"):
        if not isinstance(values.dtype, np.dtype) or values.dtype == object:
            return _from_pandas(name, values)
        values = values.to_numpy()
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiubmM":
        units = f"{values.dtype.kind}8[us]"
        return pl.Series(name, values.astype(units) if values.dtype.kind in "mM" else values)
    cells = list(values) if isinstance(values, list | tuple | np.ndarray | range) else [values]
    cells = [
        None if is_missing(cell) else cell.item() if isinstance(cell, np.generic) else cell for cell in cells
    ]
    kinds = {type(cell) for cell in cells} - {type(None)}
    if len(kinds) > 1 and kinds <= {bool, int, float}:
        return pl.Series(name, [None if cell is None else float(cell) for cell in cells])
    if len(kinds) > 1:  # numbers among words: text, which is typed like a file's
        return pl.Series(name, [None if cell is None else str(cell) for cell in cells])
    return pl.Series(name, cells, strict=False)


def as_csr(matrix: Any) -> Any:
    """Sorted, without repeats, and with indices in bounds: kernels check none of this."""
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise DownslopeError(
            f"A sparse X must be real and two-dimensional, not {matrix.dtype} {matrix.shape}."
        )
    if matrix.shape[1] >= 2**31:
        raise DownslopeError(f"A sparse X may have up to 2**31 - 1 columns, not {matrix.shape[1]:,}.")
    if matrix.format in ("csr", "csc"):
        _check_indices(matrix)
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def as_vector(name: str, given: Any, rows: int) -> np.ndarray:
    """Finite float64 values, one per row."""
    try:
        values = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DownslopeError(f"{name} must hold numbers: {error}.") from None
    values = np.full(rows, values) if values.ndim == 0 else values
    if values.shape != (rows,):
        raise DownslopeError(
            f"{name} must have one value for each of {rows:,} rows, not shape {values.shape}."
        )
    refuse_rows(~np.isfinite(values), values, f"{name} must be finite, with no NaN or infinity")
    return values


def check_width(found: int, expected: int) -> None:
    if found != expected:
        raise DownslopeError(
            f"X has {found} features, but the model is expecting {expected} features as input."
        )


def refuse_rows(bad: np.ndarray, values: Any, rule: str, row_numbers: np.ndarray | None = None) -> None:
    """Raise an error that names the first bad row, counting from 1."""
    if bad.any():
        position = int(bad.argmax())
        number = position if row_numbers is None else int(row_numbers[position])
        raise DownslopeError(f"{rule}, but row {number + 1:,} has {values[position]}.")


def _check_indices(matrix: Any) -> None:
    starts, indices = matrix.indptr, matrix.indices
    lines, limit = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    framed = len(starts) == lines + 1 and starts[0] == 0 and starts[-1] <= min(len(indices), len(matrix.data))
    if not framed or (starts[1:] < starts[:-1]).any():
        raise DownslopeError("The sparse matrix is damaged: its indptr does not fit its entries.")
    if starts[-1] and indices[: starts[-1]].view(f"u{indices.itemsize}").max() >= limit:
        raise DownslopeError(f"The sparse matrix is damaged: an index lies outside its shape {matrix.shape}.")


def _from_pandas(name: str, values: Any) -> "pl.Series":
    """Through the distinct values, which is quick for text and needs no PyArrow."""
    import polars as pl

    if zone := getattr(values.dtype, "tz", None):
        utc = as_series(name, values.dt.tz_convert(None)).dt.replace_time_zone("UTC")
        named = getattr(zone, "key", None) or getattr(zone, "zone", None)
        return utc.dt.convert_time_zone(named) if named else utc
    if values.dtype.kind in "fiu":
        return pl.Series(name, values.to_numpy(np.float64, na_value=np.nan))
    try:
        codes, distinct = values.factorize()
    except TypeError as error:
        raise DownslopeError(f'Column "{name}" holds values that cannot be labels: {error}.') from None
    levels = as_series(name, np.asarray(distinct, dtype=object))
    if values.dtype.name == "category":
        from downslope.data.summaries import as_text

        levels = as_text(levels)
        levels = levels.cast(pl.Enum(levels.drop_nulls().unique()))
    elif levels.dtype == pl.String:
        from downslope.data.reading.frames import coded_if_words

        levels = coded_if_words(levels, len(codes))
    return levels.extend_constant(None, 1).gather(codes)  # pandas' code for missing is -1: the last


def is_missing(cell: Any) -> bool:
    return (
        cell is None
        or type(cell).__name__ in ("NAType", "NaTType")
        or (isinstance(cell, float | np.floating) and bool(cell != cell))
    )
