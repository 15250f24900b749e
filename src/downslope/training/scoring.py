"""Scores for rows in memory, by the quickest way for each form, and how those rows have drifted."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from downslope.data.row_encoding import RowEncoder

PIECE_CELLS = 1 << 18  # of an array: a piece is still in the cache when it is read again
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
            cells = self._row_encoder.cells_of(X) if self._row_encoder else None
            rows, unseen = (cells and self._row_encoder.encode(cells)) or encoder.encode_counting(X)  # type: ignore[union-attr]
            scores, far = self._of_rows(rows, threads)
        return scores, Drift().add(
            len(scores), unseen, far, by_position
        ) if unseen or far or by_position else None

    def _of_rows(self, rows: Rows, threads: int) -> Scores:
        if len(runs := spans(rows) if rows.size > 1 else []) < 2:
            return self._of_piece(rows)
        return _joined(run_all(lambda run: self._of_piece(rows.between(*run)), runs, threads))

    def _of_matrix(self, encoder: MatrixEncoder, matrix: Any, threads: int) -> Scores:
        """The threads share the copying and the checks too, which cost more than a linear model does."""
        if encoder.sparse:
            return self._of_rows(encoder.rows_of(matrix), threads)
        if len(matrix) == 1:
            scores, far = self._of_piece(encoder.rows_of(matrix))
        else:
            count = 2 * -(-matrix.size // (2 * PIECE_CELLS)) if self._is_worth_threads(matrix) else 1
            pieces = np.array_split(matrix, count)
            scores, far = _joined(run_all(lambda own: self._of_piece(encoder.rows_of(own)), pieces, threads))
        if far:
            refuse_infinite(matrix)
        return scores, far

    def _is_worth_threads(self, matrix: np.ndarray) -> bool:
        return matrix.size > PIECE_CELLS or (self._predictor.kind != "linear" and len(matrix) >= 512)

    def _of_piece(self, rows: Rows) -> Scores:
        return self._predictor.scores(rows), self.watch.far(rows.numbers)

    @functools.cached_property
    def _row_encoder(self) -> "RowEncoder | None":
        from downslope.data.row_encoding import RowEncoder

        assert not isinstance(self._encoder, MatrixEncoder)
        return (
            None
            if self._encoder.layout.words and self._predictor.kind == "linear"
            else RowEncoder(self._encoder)
        )


def over_blocks(work: Callable[[Rows], np.ndarray], rows: Rows, threads: int) -> np.ndarray:
    if len(runs := spans(rows) if rows.size > 1 else []) < 2:
        return work(rows)
    return np.concatenate(run_all(lambda run: work(rows.between(*run)), runs, threads))


def offsets_in(X: Any, target: Target) -> Any:
    """From the columns that the model was told hold them."""
    if type(X) is dict:
        offset, exposure = (
            own if name is None else X.get(name) for name, own in ((target.offset, 0), (target.exposure, 1))
        )
        plain = isinstance(offset, float | int) and isinstance(exposure, float | int)
        if plain and abs(offset) <= LARGEST_TARGET and 0 < exposure <= LARGEST_TARGET:  # type: ignore[arg-type, operator]
            return offset + np.log(float(exposure))  # type: ignore[arg-type]
    return _offsets_in_frame(X if is_frame(X) else {}, target)


@needs_polars()
def _offsets_in_frame(X: Any, target: Target) -> Any:
    from downslope.training.roles import offsets_of

    return offsets_of(as_frame(X), target)


def _joined(parts: list[Scores]) -> Scores:
    if len(parts) == 1:
        return parts[0]
    far: Counter[str] = Counter()
    for _, counts in parts:
        far.update(counts)
    return np.concatenate([scores for scores, _ in parts]), far
