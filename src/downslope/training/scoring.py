"""Scores for rows in memory, by the quickest way for each form, and how those rows have drifted."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from downslope.data.blocks import spans
from downslope.data.inputs import as_frame, is_frame
from downslope.data.matrix_encoding import MatrixEncoder, refuse_infinite
from downslope.data.targets import LARGEST_TARGET, Target
from downslope.parts.fits import Fit
from downslope.parts.rows import Rows
from downslope.runtime.forks import needs_polars
from downslope.runtime.threads import run_all
from downslope.training.datasets import Encoder
from downslope.training.drift import Drift, Watch

PIECE_CELLS = 1 << 18  # a piece is still in the cache when it is read again
FEWEST_SHARED = 1024  # rows, below which trees are done before a second thread wakes
Scores = tuple[np.ndarray, Mapping[str, int]]  # and the counts of far values


class Scorer:
    def __init__(self, encoder: Encoder, fit: Fit) -> None:
        self._encoder, self._predictor = encoder, fit.predictor
        self.watch = Watch(encoder, fit.facts.get("rows"))

    def scores(self, X: Any, threads: int) -> tuple[np.ndarray, Drift | None]:
        """Without offsets. The drift is None if there is nothing to count."""
        encoder, by_position = self._encoder, False
        unseen: Mapping[str, int] = {}
        if isinstance(encoder, MatrixEncoder):
            matrix, by_position = encoder.matrix_of(X)
            scores, far = self._of_matrix(encoder, matrix, threads)
        else:
            rows, unseen = self._encode_row(X) or encoder.encode_counting(X)
            scores, far = self._of_rows(rows, threads)
        if not (unseen or far or by_position):
            return scores, None
        return scores, Drift().add(len(scores), unseen, far, by_position)

    def _of_rows(self, rows: Rows, threads: int) -> Scores:
        if rows.size < 2:
            return self._of_piece(rows)
        return self._in_pieces(rows.between, rows.size, rows.cells, threads)

    def _of_matrix(self, encoder: MatrixEncoder, matrix: Any, threads: int) -> Scores:
        """The threads share the copying and the checks too, which cost more than a linear model does."""
        if encoder.sparse:
            return self._of_rows(encoder.rows_of(matrix), threads)
        if len(matrix) < 2:
            scores, far = self._of_piece(encoder.rows_of(matrix))
        else:
            scores, far = self._in_pieces(
                lambda start, stop: encoder.rows_of(matrix[start:stop]), len(matrix), matrix.size, threads
            )
        if far:
            refuse_infinite(matrix)
        return scores, far

    def _in_pieces(self, between: Callable[[int, int], Rows], rows: int, cells: int, threads: int) -> Scores:
        if cells <= PIECE_CELLS and (self._predictor.kind == "linear" or rows < FEWEST_SHARED):
            return self._of_piece(between(0, rows))
        count = max(2 * -(-cells // (2 * PIECE_CELLS)), min(threads, rows // (FEWEST_SHARED // 2)))
        runs = list(itertools.pairwise(rows * piece // count for piece in range(count + 1)))
        parts, far = run_all(lambda run: self._of_piece(between(*run)), runs, threads), Counter[str]()
        for _, counts in parts:
            far.update(counts)
        return np.concatenate([scores for scores, _ in parts]), far

    def _of_piece(self, rows: Rows) -> Scores:
        far = self.watch.far(rows.numbers)  # first, as it brings the rows into the cache in order
        return self._predictor.scores(rows), far

    @functools.cached_property
    def _encode_row(self) -> Callable[[Any], tuple[Rows, dict[str, int]] | None]:
        from downslope.data.row_encoding import RowEncoder

        assert not isinstance(self._encoder, MatrixEncoder)
        if self._encoder.layout.words and self._predictor.kind == "linear":  # trees use only a text's length
            return lambda _: None
        return RowEncoder(self._encoder).encode


def over_blocks(work: Callable[[Rows], np.ndarray], rows: Rows, threads: int) -> np.ndarray:
    if len(runs := spans(rows) if rows.size > 1 else []) < 2:
        return work(rows)
    return np.concatenate(run_all(lambda run: work(rows.between(*run)), runs, threads))


def offsets_in(X: Any, target: Target) -> Any:
    """From the columns that the model was told hold them."""
    if type(X) is dict:
        offset: Any = 0 if target.offset is None else X.get(target.offset)
        exposure: Any = 1 if target.exposure is None else X.get(target.exposure)
        plain = isinstance(offset, float | int) and isinstance(exposure, float | int)
        if plain and abs(offset) <= LARGEST_TARGET and 0 < exposure <= LARGEST_TARGET:
            return offset + np.log(float(exposure))
    return _offsets_in_frame(X if is_frame(X) else {}, target)


@needs_polars()
def _offsets_in_frame(X: Any, target: Target) -> Any:
    from downslope.training.roles import offsets_of

    return offsets_of(as_frame(X), target)
