"""Free text as hashed words. Saved models depend on every detail here."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from downslope.runtime.compiling import kernel

U = np.uint64
FNV_START, FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3
STRAIGHTENED = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}  # editors curl these unasked
# A word, or one symbol such as "£" or "!". Scripts without spaces give one word per character.
WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]+|[^\w\s]"


def hashed_words(
    texts: Sequence[pl.Series], buckets: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sparse rows with a 1 for each distinct word. Each text column has its own run of buckets."""
    words = [
        text.fill_null("")
        .str.replace_many(STRAIGHTENED)
        .str.to_lowercase()
        .str.extract_all(WORD)
        .list.join(" ")
        for text in texts
    ]
    lines = pl.select(pl.concat_str([*map(pl.lit, words), pl.lit("\n")], separator="\t")).to_series()
    letters = np.frombuffer(lines.str.join("").item().encode(), np.uint8)
    starts, columns = np.zeros(len(texts[0]) + 1, U), np.empty(len(letters) // 2 + 1, np.uint32)
    firsts = np.cumsum([0, *buckets], dtype=U)
    _hash(letters, firsts, np.zeros(firsts[-1], U), starts, columns)
    return starts, columns[: starts[-1]].copy(), np.ones(starts[-1])


@kernel
def _hash(
    letters: np.ndarray, firsts: np.ndarray, last_seen: np.ndarray, starts: np.ndarray, columns: np.ndarray
) -> None:
    """A space ends a word, a tab a cell and a line feed a row."""
    row, cell, filled, length, digits, word, shape = 1, 0, 0, 0, 0, U(FNV_START), U(FNV_START)
    for letter in letters:
        if letter != 32 and letter != 9 and letter != 10:
            is_digit = 48 <= letter <= 57
            word = (word ^ U(letter)) * U(FNV_PRIME)
            shape = (shape ^ U(48 if is_digit else letter)) * U(FNV_PRIME)
            length, digits = length + 1, digits + is_digit
            continue
        if length:
            key = shape if digits > 4 else word  # a long number rarely recurs, but its shape does
            column = firsts[cell] + (key ^ (key >> U(32))) % (firsts[cell + 1] - firsts[cell])
            if last_seen[column] != U(row):
                last_seen[column], columns[filled] = row, column
                filled += 1
        length, digits, word, shape = 0, 0, U(FNV_START), U(FNV_START)
        cell += letter == 9
        if letter == 10:
            starts[row], row, cell = filled, row + 1, 0
