"""The vector steps of growing trees, which LLVM does not find by itself. Indices are flat and unchecked.

Most processors cannot convert vectors of 64-bit integers to floats or back. The conversions here move
bits into the mantissa of a large float instead, so that the loops around them vectorise.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from downslope.runtime.lanes import address_of, repeated

WORD = 4  # columns that one step adds a row to
SWEEP = 64  # rows that one step routes
_I8, _I32, _I64, _F64 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_PAIR, _BYTES = ir.VectorType(_I64, 2), ir.VectorType(_I8, SWEEP)
_EXACT = ("contract",)  # an operation with no flags is given the kernel's, which let sums be reordered
_LIFT, _LIFT_BITS = 1.5 * 2.0**52, 0x4338 << 48  # a float whose last bit is worth 1


def _add(builder: Any, cell: Any, pair: Any) -> None:
    builder.store(builder.add(builder.load(cell, align=8), pair), cell, align=8)


@intrinsic
def add_word(_typing: Any, cells: Any, column: Any, bins: Any, at: Any, slope: Any, curvature: Any) -> Any:
    """Add a row's pair to the histograms of `WORD` columns, whose bins start at `at`."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        table = context.make_array(signature.args[0])(context, builder, given[0])
        stride, pair = builder.extract_value(table.shape, 1), repeated(builder, _PAIR, *given[4:])
        word = builder.load(
            address_of(context, builder, signature.args[2], given[2], given[3], _I32), align=1
        )
        for lane in range(WORD):  # Numba runs on little-endian machines only
            bin_ = builder.and_(builder.lshr(builder.zext(word, _I64), _I64(8 * lane)), _I64(255))
            start = builder.gep(table.data, [builder.mul(builder.add(given[1], _I64(lane)), stride)])
            _add(builder, builder.gep(builder.bitcast(start, _PAIR.as_pointer()), [bin_]), pair)

    return numba.void(cells, numba.intp, bins, numba.intp, numba.int64, numba.int64), emit


@intrinsic
def add_pair(_typing: Any, cells: Any, place: Any, slope: Any, curvature: Any) -> Any:
    """Add to both halves of one cell."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        first = address_of(context, builder, signature.args[0], given[0], _I64(0), _PAIR)
        _add(builder, builder.gep(first, [given[1]]), repeated(builder, _PAIR, *given[2:]))

    return numba.void(cells, numba.intp, numba.int64, numba.int64), emit


@intrinsic
def move_cells(_typing: Any, sums: Any, out: Any, parent: Any, start: Any, count: Any) -> Any:
    """Move pairs from `sums` into `out` as running totals, leaving zeros, and take those from `parent`."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        starts = [
            address_of(context, builder, kind, array, given[3], _PAIR)
            for kind, array in zip(signature.args[:3], given, strict=False)
        ]
        running = cgutils.alloca_once_value(builder, _PAIR(None))
        with cgutils.for_range(builder, given[4]) as loop:
            own, moved, whole = (builder.gep(start, [loop.index]) for start in starts)
            total = builder.add(builder.load(running), builder.load(own, align=8))
            builder.store(total, running)
            builder.store(builder.sub(builder.load(whole, align=8), total), whole, align=8)
            builder.store(total, moved, align=8)
            builder.store(_PAIR(None), own, align=8)

    return numba.void(sums, out, parent, numba.intp, numba.intp), emit


@intrinsic
def route(
    _typing: Any, labels: Any, bins: Any, at: Any, steps: Any, old: Any, new: Any, cut: Any, shift: Any
) -> Any:
    """In `steps` runs of `SWEEP` rows, relabel the `old` ones that go right, as `nodes.goes_right` says."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        marks = address_of(context, builder, signature.args[0], given[0], _I64(0), _BYTES)
        column = address_of(context, builder, signature.args[1], given[1], given[2], _BYTES)
        old, new, cut, shift = (repeated(builder, _BYTES, value) for value in given[4:])
        # Half a turn more makes the comparison signed, which is the kind that processors have.
        shift = builder.add(shift, _BYTES([-128] * SWEEP))
        with cgutils.for_range(builder, given[3]) as loop:
            place = builder.gep(marks, [loop.index])
            found, label = (
                builder.load(builder.gep(column, [loop.index]), align=1),
                builder.load(place, align=1),
            )
            right = builder.icmp_signed(">", builder.sub(found, shift), builder.sub(cut, shift))
            moves = builder.and_(right, builder.icmp_unsigned("==", label, old))
            builder.store(builder.select(moves, new, label), place, align=1)

    return numba.void(labels, bins, numba.intp, numba.intp, *[numba.uint8] * 4), emit


def _small_float(builder: Any, whole: Any) -> Any:
    lifted = builder.bitcast(builder.add(whole, _I64(_LIFT_BITS)), _F64)
    return builder.fsub(lifted, _F64(_LIFT), flags=_EXACT)


def _small_whole(builder: Any, number: Any) -> Any:
    lifted = builder.fadd(number, _F64(_LIFT), flags=_EXACT)
    return builder.sub(builder.bitcast(lifted, _I64), _I64(_LIFT_BITS))


@intrinsic
def small_float(_typing: Any, whole: Any) -> Any:
    """An integer below 2^51 in size, as a float."""
    return numba.float64(numba.int64), lambda _context, builder, _, given: _small_float(builder, given[0])


@intrinsic
def small_whole(_typing: Any, number: Any) -> Any:
    """The integer nearest to a float below 2^51 in size."""
    return numba.int64(numba.float64), lambda _context, builder, _, given: _small_whole(builder, given[0])


@intrinsic
def to_float(_typing: Any, whole: Any) -> Any:
    """The float nearest to any integer."""

    def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        # The halves become the mantissas of 2^84 + 2^63 and 2^52.
        high = builder.xor(builder.lshr(given[0], _I64(32)), _I64(0x45300000_80000000))
        low = builder.or_(builder.and_(given[0], _I64(0xFFFFFFFF)), _I64(0x4330 << 48))
        high = builder.fsub(builder.bitcast(high, _F64), _F64(2.0**84 + 2.0**63 + 2.0**52), flags=_EXACT)
        return builder.fadd(high, builder.bitcast(low, _F64), flags=_EXACT)

    return numba.float64(numba.int64), emit


@intrinsic
def to_whole(_typing: Any, number: Any) -> Any:
    """The integer nearest to a float below 2^63 in size."""

    def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        lift = _F64(_LIFT * 2.0**32)
        lifted = builder.fadd(given[0], lift, flags=_EXACT)
        rest = builder.fsub(given[0], builder.fsub(lifted, lift, flags=_EXACT), flags=_EXACT)
        return builder.add(builder.shl(builder.bitcast(lifted, _I64), _I64(32)), _small_whole(builder, rest))

    return numba.int64(numba.float64), emit


@intrinsic
def luck_of(_typing: Any, key: Any, salt: Any) -> Any:
    """A number in (0, 1) from 32 bits of a row's number and 64 of salt. Wider products do not vectorise."""

    def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        bits = given[0]
        for half, factor in ((0, 0x2C1B3C6D), (32, 0x297A2D39), (16, 0x7F4A7C15)):
            bits = builder.add(bits, builder.trunc(builder.lshr(given[1], _I64(half)), _I32))
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, _I32(15))), _I32(factor))
        return builder.fadd(builder.fmul(builder.sitofp(bits, _F64), _F64(2.0**-32)), _F64(0.5 + 2.0**-33))

    return numba.float64(numba.uint32, numba.uint64), emit
