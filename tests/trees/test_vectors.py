import numpy as np

from downslope.runtime.compiling import kernel
from downslope.trees.vectors import luck_of, to_float, to_whole


@kernel
def converted(wholes, floats, back):
    for i in range(len(wholes)):
        floats[i] = to_float(wholes[i])
        back[i] = to_whole(floats[i])


@kernel
def draw(keys, salt, out):
    for i in range(len(keys)):
        out[i] = luck_of(keys[i], salt)


def test_conversions_match_numpy_at_every_size(rng):
    wholes = rng.integers(-(2**62), 2**62, 5000) >> rng.integers(0, 63, 5000)
    floats, back = np.empty(5000), np.empty(5000, np.int64)
    converted(wholes, floats, back)
    np.testing.assert_array_equal(floats, wholes.astype(float))
    np.testing.assert_array_equal(back, floats.astype(np.int64))


def test_luck_is_even_and_unrelated_between_rows_and_salts(rng):
    draws = np.empty((20, 40_000))
    for row, salt in zip(draws, rng.integers(0, 2**64, 20, np.uint64), strict=True):
        draw(np.arange(40_000, dtype=np.uint32), salt, row)
    assert 0 < draws.min() < draws.max() < 1
    np.testing.assert_allclose(np.histogram(draws, 16, (0, 1))[0], draws.size / 16, rtol=0.02)
    assert np.abs(np.corrcoef(np.vstack([draws, np.roll(draws, 1, axis=1)])) - np.eye(40)).max() < 0.025
