"""A loss's slopes and curvatures as integers. This is the one kernel that is compiled for each loss.

The unit of each is a power of two that brings the sum of all magnitudes just under 2^62. So no sum can
overflow, however many rows there are, and a slope 10^12 times smaller than that sum still has 17 bits.
"""

import math
from typing import NamedTuple

import numpy as np

from downslope.parts.derivatives import differentiate
from downslope.parts.losses import Loss
from downslope.runtime.compiling import kernel, lean
from downslope.runtime.intrinsics import scramble
from downslope.trees.vectors import luck_of, small_whole, to_whole

U = np.uint64
SUM_BITS = 62
CURVATURE_BITS = 50  # at most, so that a float holds any sum exactly
RUN_CELLS = 1024  # slopes that are computed at a time
LOSS, HELD_LOSS, WEIGHT, HELD_WEIGHT, SLOPES, CURVATURES, SUMS = range(7)
# What stands in for curvature: nothing; that of the parabola with this slope and its low point at the
# target, which makes a step one of reweighted least squares; or the weight, with steps set afterwards.
OWN, PARABOLA, FLAT = range(3)
STAND_INS = {"huber": PARABOLA, "absolute_error": FLAT, "quantile": FLAT}


class Answers(NamedTuple):
    """What a loss needs to know of the rows of a `Binned`."""

    targets: np.ndarray
    weights: np.ndarray
    keys: np.ndarray  # the low bits of each training row's global number; or empty,
    first_key: int  # if they count up from this
    runs: np.ndarray  # (blocks, 2, 2): where each block's training and held rows start and stop


class Scale(NamedTuple):
    """How one round's gradients are made."""

    per_slope: float  # integer units
    per_curvature: float
    stand_in: int
    count_bits: int
    repeats: bool  # whether a row counts as many times as its weight
    key: int
    chance: float = 1.0  # that a row takes part in a tree,
    chance_per_slope: float = 0.0  # plus these
    chance_per_curvature: float = 0.0
    guided: bool = False  # whether a row that does stands for those like it that do not

    def sampling(self, share: float, guided: bool, mean_slope: float, mean_curvature: float) -> "Scale":
        """Guided, it favours large gradients, which gives sums of far less variance than an even sample."""
        if not (guided and min(mean_slope, mean_curvature) > 1e-200):
            return self._replace(chance=share, guided=guided)
        return self._replace(
            chance=0.15 * share,
            chance_per_slope=0.65 * share / mean_slope,
            chance_per_curvature=0.2 * share / mean_curvature,
            guided=True,
        )


def curvature_bits_beside(count_bits: int) -> int:
    return min(SUM_BITS - count_bits, CURVATURE_BITS)


def units(total: float, bits: int) -> float:
    """The power of two that brings `total` to between an eighth and a quarter of 2^bits."""
    return math.ldexp(1.0, min(bits - 2 - math.frexp(total)[1], 900))


def fits(total: float, per_unit: float, bits: int) -> bool:
    return total * per_unit < 2.0**bits and 64 * per_unit >= units(total, bits)


@lean
def _stand_in_curvatures(targets: np.ndarray, weights: np.ndarray, work: np.ndarray, stand_in: int) -> None:
    """Where a loss is straight, a Newton step has no end, so something must stand in for its curvature."""
    for i in range(len(targets)):
        miss = max(abs(work[2, 0, i] - targets[i]), 1e-300)
        reweighted = max(work[1, 0, i], abs(work[0, 0, i]) / miss)
        work[1, 0, i] = reweighted if stand_in == PARABOLA else weights[i]


@lean
def _to_pairs(
    slopes: np.ndarray,
    curvatures: np.ndarray,
    weights: np.ndarray,
    keys: np.ndarray,
    salt: np.uint64,
    scale: Scale,
    pairs: np.ndarray,
) -> tuple[float, float]:
    """Sample rows and round their gradients. Returns the summed magnitudes of the two kinds."""
    slope_sum, curvature_sum = 0.0, 0.0
    for i in range(len(weights)):
        slope, curvature, luck = slopes[i], curvatures[i], luck_of(keys[i], salt)
        chance = min(
            scale.chance + scale.chance_per_slope * abs(slope) + scale.chance_per_curvature * curvature, 1.0
        )
        kept, rarity = luck < chance, 1 / chance
        stands_for = (rarity if scale.guided else 1.0) if kept else 0.0
        slope, curvature = slope * stands_for, curvature * stands_for
        slope_sum, curvature_sum = slope_sum + abs(slope), curvature_sum + curvature
        # The count takes bits from the curvature, so that is rounded at random to stay right on average.
        dither = (luck * rarity - 0.5) * 0.999_999 if kept else 0.0
        count = small_whole(stands_for * (weights[i] if scale.repeats else 1.0) + dither)
        whole = small_whole(curvature * scale.per_curvature + dither)
        # Units that are too fine give nonsense here, which the sums reveal before it is used.
        pairs[U(2 * i)] = to_whole(slope * scale.per_slope)
        pairs[U(2 * i + 1)] = (whole << scale.count_bits) + count
    return slope_sum, curvature_sum


@kernel
def measure(
    loss: Loss, answers: Answers, scores: np.ndarray, pairs: np.ndarray, scale: Scale, sums: np.ndarray
) -> None:
    """Fill in `pairs`, and add to a row of `sums` for each block, so that packing changes no bit."""
    outputs = len(scores)
    length = max(64, RUN_CELLS // outputs // 64 * 64)
    work, keys = np.empty((3, outputs, length)), np.empty(length, np.uint32)
    for block in range(len(answers.runs)):
        for held in range(2):
            end = answers.runs[block, held, 1]
            for start in range(answers.runs[block, held, 0], end, length):
                stop = min(start + length, end)
                targets, weights = answers.targets[start:stop], answers.weights[start:stop]
                weight = 0.0
                for i in range(stop - start):
                    weight += weights[i]
                sums[block, WEIGHT + held] += weight
                for output in range(outputs):
                    for i in range(stop - start):
                        work[2, output, i] = scores[output, U(start + i)]
                sums[block, LOSS + held] += differentiate(loss, targets, weights, work[2], work[0], work[1])
                if held:
                    continue
                if scale.stand_in != OWN:
                    _stand_in_curvatures(targets, weights, work, scale.stand_in)
                for i in range(stop - start):
                    keys[i] = (
                        answers.keys[U(start + i)] if len(answers.keys) else answers.first_key + start + i
                    )
                for output in range(outputs):
                    out = pairs[output, 2 * start : 2 * stop]
                    salt = scramble(U(scale.key + output))
                    slopes, curvatures = _to_pairs(
                        work[0, output], work[1, output], weights, keys, salt, scale, out
                    )
                    sums[block, SLOPES] += slopes
                    sums[block, CURVATURES] += curvatures
