"""A Dask cluster as one more source of blocks. Only `connection` and `parts` import Dask."""
