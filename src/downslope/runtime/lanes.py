"""Eight float64 values that kernels treat as one number.

LLVM vectorises only long loops, and a table's rows are often short. With `Lanes` a row of any length
takes whole vector steps; a processor with narrower registers splits each step by itself.
`Bytes` is the same for a run of bytes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
COUNTED = 4  # what one common register holds: joining the results of two costs more than it saves
_COUNTED = ir.VectorType(ir.DoubleType(), COUNTED)
BYTES = 128
_OCTETS = ir.VectorType(ir.IntType(8), BYTES)
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class _LanesType(types.Type):
    """Its name says which vector it is."""


_lanes, _bytes = _LanesType("Lanes"), _LanesType("Bytes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES if kind == _lanes else _OCTETS)


@intrinsic
def splat(_typing: Any, number: Any) -> Any:
    """The same number in every lane."""
    return _lanes(types.float64), lambda _context, builder, _signature, given: repeated(
        builder, _DOUBLES, given[0]
    )


@intrinsic
def load(_typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Up to `count` floats from a flat index of a contiguous array. Lanes past `count` are zero."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        address, size = _address(context, builder, signature.args[0], given[0], given[1])
        kind = ir.VectorType(context.get_value_type(array.dtype), LANES)
        loaded = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", given[2], _I64(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=size), loaded)
            with part:
                arguments = address, _I32(size), _mask(builder, given[2]), kind(None)
                builder.store(_call(builder, f"masked.load.v{LANES}f{8 * size}.p0", kind, *arguments), loaded)
        return builder.load(loaded) if size == 8 else builder.fpext(builder.load(loaded), _DOUBLES)

    return _lanes(array, types.intp, types.intp), emit


@intrinsic
def store(_typing: Any, array: Any, start: Any, count: Any, lanes: Any) -> Any:
    """Write up to `count` lanes at a flat index of a contiguous float64 array."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        address, _ = _address(context, builder, signature.args[0], given[0], given[1])
        with builder.if_else(builder.icmp_signed(">=", given[2], _I64(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(given[3], address, align=8)
            with part:
                arguments = given[3], address, _I32(8), _mask(builder, given[2])
                _call(builder, f"masked.store.v{LANES}f64.p0", ir.VoidType(), *arguments)

    return types.void(array, types.intp, types.intp, _lanes), emit


@intrinsic
def across(_typing: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        name, double = f"vector.reduce.fadd.v{LANES}f64", ir.DoubleType()
        return _call(builder, name, double, double(-0.0), given[0], fastmath=("reassoc",))

    return types.float64(_lanes), emit


@intrinsic
def unless_missing(_typing: Any, tested: Any, kept: Any) -> Any:
    """`kept`, with zero in the lanes where `tested` is NaN."""

    def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        return builder.select(builder.fcmp_ordered("ord", given[0], given[0]), given[1], _DOUBLES(None))

    return _lanes(_lanes, _lanes), emit


@intrinsic
def count_below(_typing: Any, array: Any, start: Any, number: Any) -> Any:
    """How many of the COUNTED float64 values from `start` on are below the number."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        address, _ = _address(context, builder, signature.args[0], given[0], given[1], COUNTED)
        below = builder.fcmp_ordered(
            "<", builder.load(address, align=8), repeated(builder, _COUNTED, given[2])
        )
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(COUNTED)), _I64))

    return types.int64(array, types.intp, types.float64), emit


@intrinsic
def zero_bytes(_typing: Any) -> Any:
    return _bytes(), lambda *_: _OCTETS(None)


@intrinsic
def raised_where(_typing: Any, held: Any, equal: Any, array: Any, start: Any, limit: Any, rise: Any) -> Any:
    """`held + rise * ((held == equal) & (array[start:][:BYTES] > limit))`, for a flat array of int8."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        address, _ = _address(context, builder, signature.args[2], given[2], given[3], BYTES)
        equal, limit, rise = (repeated(builder, _OCTETS, given[place]) for place in (1, 4, 5))
        above = builder.icmp_signed(">", builder.load(address, align=1), limit)
        both = builder.and_(above, builder.icmp_signed("==", given[0], equal))
        return builder.add(given[0], builder.and_(builder.sext(both, _OCTETS), rise))

    return _bytes(_bytes, types.uint8, array, types.intp, types.int8, types.uint8), emit


@intrinsic
def store_bytes(_typing: Any, array: Any, held: Any) -> Any:
    """Fill the first BYTES of an array of bytes."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        address, _ = _address(context, builder, signature.args[0], given[0], _I64(0), BYTES)
        builder.store(given[1], address, align=1)

    return types.void(array, _bytes), emit


def _pairwise(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(_typing: Any, left: Any, right: Any) -> Any:
        return _lanes(_lanes, _lanes), lambda _context, builder, _signature, given: combine(builder, *given)

    return operation


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @type_callable(symbol)
    def infer(_context: Any) -> Any:
        return lambda left, right: _lanes if left == right == _lanes else None

    @lower_builtin(symbol, _lanes, _lanes)
    def emit(_context: Any, builder: Any, _signature: Any, given: Any) -> Any:
        # Only "contract": reassociating would undo the centring that keeps large offsets exact.
        return getattr(builder, instruction)(*given, flags=("contract",))


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
# A NaN on the left loses to the value on the right.
lesser = _pairwise(lambda builder, new, old: builder.select(builder.fcmp_ordered("<", new, old), new, old))
greater = _pairwise(lambda builder, new, old: builder.select(builder.fcmp_ordered(">", new, old), new, old))


def address_of(context: Any, builder: Any, kind: Any, array: Any, index: Any, unit: Any) -> Any:
    """Of the `unit` that starts at an element."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), unit.as_pointer())


def repeated(builder: Any, kind: Any, *values: Any) -> Any:
    """A vector of that kind, with the values repeated to fill its lanes."""
    vector = kind(None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _I32(lane))
    lanes = ir.VectorType(_I32, kind.count)([lane % len(values) for lane in range(kind.count)])
    return builder.shuffle_vector(vector, vector, lanes)


def _address(
    context: Any, builder: Any, kind: Any, array: Any, start: Any, count: int = LANES
) -> tuple[Any, int]:
    """Of `count` of the array's own elements, and the size of one."""
    vector = ir.VectorType(context.get_value_type(kind.dtype), count)
    return address_of(context, builder, kind, array, start, vector), kind.dtype.bitwidth // 8


def _mask(builder: Any, count: Any) -> Any:
    wholes = ir.VectorType(_I64, LANES)
    return builder.icmp_signed("<", wholes(list(range(LANES))), repeated(builder, wholes, count))


def _call(builder: Any, name: str, result: Any, *arguments: Any, fastmath: tuple[str, ...] = ()) -> Any:
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}")
    return builder.call(function, arguments, fastmath=fastmath)
