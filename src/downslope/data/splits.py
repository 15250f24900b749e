"""Random splits and samples, keyed on row numbers so that blocks, threads and machines change nothing."""

import numpy as np

from downslope.data.blocks import Block
from downslope.data.sources import MemorySource, Source
from downslope.runtime.intrinsics import scramble

BYTES_PER_CELL = 8


def lottery(keys: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each uint64 key. Different seeds draw independently."""
    salt = scramble(np.array([seed % 2**63 + 1], np.uint64))
    return (scramble(keys + salt) >> np.uint64(11)) * 2.0**-53


def fold_of(block: Block, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Every run of `folds` rows gives one to each, so sorted data splits evenly too."""
    return in_turn(block.first_row, block.size, folds, seed)


def in_turn(first: int, size: int, folds: int, seed: int) -> np.ndarray:
    """The folds of the `size` rows that are numbered from `first`."""
    first_run, skipped = divmod(first, folds)
    runs = np.arange(first_run, (first + size) // folds + 1, dtype=np.uint64)
    turns = (lottery(runs, seed) * folds).astype(np.int32)
    dealt = turns[:, None] + np.arange(folds, dtype=np.int32)
    dealt -= folds * (dealt >= folds)
    return dealt.ravel()[skipped : skipped + size]


def split(source: Source[Block], folds: int, fold: int, seed: int) -> tuple[Source[Block], Source[Block]]:
    """All rows twice: with no weight on one fold, and with weight on that fold alone."""
    return (
        source.view(lambda block: block.reweighted(fold_of(block, folds, seed) != fold)),
        source.view(lambda block: block.reweighted(fold_of(block, folds, seed) == fold)),
    )


def sample(source: Source[Block], stride: int, seed: int = 0) -> MemorySource[Block]:
    """One random row from every run of `stride`, copied into memory. Rows of no weight are left out."""
    thinned = source.collect(lambda block: _thinned(block, stride, seed))
    return MemorySource(Block.stacked(thinned).cut(), source.threads)


def bounded_sample(source: Source[Block], stride: int, seed: int, cells: int) -> Source[Block]:
    """The same rows from a source of that many cells. If they are too many to copy, they stay with it."""
    if BYTES_PER_CELL * cells / stride <= source.sample_bytes:
        return sample(source, stride, seed)
    return source.derive(lambda block: _thinned(block, stride, seed))


def _thinned(block: Block, stride: int, seed: int) -> Block:
    runs = np.arange(block.first_row // stride, (block.first_row + block.size) // stride + 1)
    picks = runs * stride + (lottery(runs.astype(np.uint64), seed) * stride).astype(np.int64)
    picks -= block.first_row
    picks = picks[(picks >= 0) & (picks < block.size)]
    return block.take(picks[block.weights[picks] != 0])
