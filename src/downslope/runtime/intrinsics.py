"""Machine-level steps that Numba has no spelling for, and maths that keeps a loop vectorised."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload

from downslope.runtime.compiling import jitable

# Reassociation would undo the two-step subtraction in `exp`.
_EXACT = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}
_LN2_HIGH = 0.693145751953125  # few bits, so that its whole multiples are exact
_LN2_LOW = 1.4286068203094173e-06
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(14))
_ATANH_SERIES = tuple(1 / n for n in range(1, 22, 2))


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line that holds a flat index of a contiguous array. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        i32 = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [address.type, i32, i32, i32])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(hint, [address, i32(0), i32(3), i32(1)])

    return numba.void(array, numba.intp), emit


@intrinsic
def _polynomial(_typing: Any, x: Any, terms: Any) -> Any:
    """Estrin's scheme, lowest power first. Unrolled, since an inner loop stops an outer one vectorising."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        power, parts = arguments[0], cgutils.unpack_tuple(builder, arguments[1])
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=False)
            odd_one = parts[-1:] if len(parts) % 2 else []
            parts = [builder.fadd(low, builder.fmul(high, power)) for low, high in pairs] + odd_one
            power = builder.fmul(power, power)
        return parts[0]

    return numba.float64(numba.float64, terms), emit


@jitable
def scramble(key: Any) -> Any:
    """64 well-mixed bits from a uint64 (SplitMix64's last step), for randomness keyed on a row number."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


def exp(x: float) -> float:
    """e^x to float64 precision, with x held within ±700. Compiled, it calls no library."""
    return math.exp(min(max(x, -700.0), 700.0))


def log(x: float) -> float:
    """The logarithm of a positive, finite, normal number. Compiled, it calls no library."""
    return math.log(x)


@overload(exp, strict=False, jit_options=_EXACT)
def _exp(x: Any) -> Any:
    def series(x: float) -> float:
        held = min(max(np.float64(x), -700.0), 700.0)
        twos = np.floor(held * (1 / math.log(2)) + 0.5)
        rest = (held - twos * _LN2_HIGH) - twos * _LN2_LOW
        return _polynomial(rest, _EXP_SERIES) * np.int64((np.int32(twos) + 1023) << 52).view(np.float64)

    return series


@overload(log, strict=False, jit_options=_EXACT)
def _log(x: Any) -> Any:
    def series(x: float) -> float:
        bits = np.float64(x).view(np.int64)
        twos = (bits - _ROOT_HALF_BITS) >> 52
        near_one = np.int64(bits - (twos << 52)).view(np.float64)
        ratio = (near_one - 1) / (near_one + 1)
        return 2 * ratio * _polynomial(ratio * ratio, _ATANH_SERIES) + np.int32(twos) * math.log(2)

    return series
