"""Overlapping the stages of reading."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import polars as pl

T = TypeVar("T")


def ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """The same items in the same order, each made on another thread while the one before it is in use."""
    with closing(items):
        if pl.thread_pool_size() == 1:
            yield from items
            return
        with ThreadPoolExecutor(1, thread_name_prefix="downslope-read") as worker:
            coming = worker.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = worker.submit(next, items, None)
                yield item
