"""Sixteen floats at a time, for numba.

LLVM's vectoriser leaves a scalar loop at the end of each row, which dominates rows of a hundred
classes, and reorders sums only if told that NaN cannot occur. So the kernel names its vectors
itself. LLVM still fits them to whatever registers the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16

# numba has no 16-bit floats, so their bits travel as these.
FLOAT16_BITS = types.uint16
BFLOAT16_BITS = types.int16

NOWHERE = 1 << 40  # past every column

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.vector = ir.VectorType(ir.FloatType() if bits == 32 else ir.DoubleType(), WIDTH)
        super().__init__(f"Lanes{bits}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Lanes, (self.bits,)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _operation(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(builder, *values)` callable from numba; `result` gives its type."""

    def register(emit: Callable[..., Any], name: Any = None) -> Any:
        name = name or emit
        type_callable(name)(lambda context: _typer(result))
        lower_builtin(name, Lanes, types.VarArg(types.Any))(
            lambda context, builder, signature, values: emit(builder, *values)
        )
        return name

    return register


def _typer(result: Callable[..., Any]) -> Callable[..., Any]:
    def typer(first: Any, second: Any = None) -> Any:
        return result(first) if isinstance(first, Lanes) else None

    return typer


_lanewise = _operation(lambda lanes: lanes)
_to_float64_lanes = _operation(lambda lanes: Lanes(64))
_to_float64 = _operation(lambda lanes: types.float64)
_to_integer = _operation(lambda lanes: types.int64)


def _constant(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * WIDTH)


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(_I32, WIDTH), lanes))


def _splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), None)
    return _shuffle(builder, builder.insert_element(empty, scalar, _I32(0)), [0] * WIDTH)


def _first_lanes(builder: Any, count: Any) -> Any:
    positions = ir.Constant(ir.VectorType(_I32, WIDTH), list(range(WIDTH)))
    return builder.icmp_signed("<", positions, _splat(builder, count))


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), _I64)


def _across(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Every lane combined with every other, in every lane."""
    for distance in (8, 4, 2, 1):
        value = combine(value, _shuffle(builder, value, [i ^ distance for i in range(WIDTH)]))
    return value


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


for _name, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _lanewise(  # type: ignore[call-arg]
        lambda builder, a, b, op=_instruction: getattr(builder, op)(a, b, flags=["contract"]), _name
    )


@_lanewise
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_lanewise
def largest(builder: Any, x: Any) -> Any:
    """The largest lane, in every lane."""
    return _across(builder, x, lambda a, b: maximum(builder, a, b))


@_lanewise
def nan_if_negative(builder: Any, x: Any) -> Any:
    negative = builder.fcmp_ordered("<", x, _constant(x.type, 0.0))
    return builder.select(negative, _constant(x.type, math.nan), x)


@_lanewise
def zeros_like(builder: Any, x: Any) -> Any:
    return _constant(x.type, 0.0)


@_lanewise
def filled_like(builder: Any, x: Any, value: Any) -> Any:
    same = value.type == x.type.element
    return _splat(builder, value if same else builder.fptrunc(value, x.type.element))


@_lanewise
def exp(builder: Any, x: Any) -> Any:
    """e^x for x ≤ 0, as 2^n · e^r. Exactly 1 at 0, 0 where it would underflow, NaN for NaN."""
    single = isinstance(x.type.element, ir.FloatType)
    info, degree = (np.finfo(np.float32), 6) if single else (np.finfo(np.float64), 11)
    integers = ir.VectorType(ir.IntType(info.bits), WIDTH)

    def constant(value: float) -> Any:
        return _constant(x.type, value)

    # Adding this rounds to a whole n, and leaves n plus the exponent's bias in the low bits.
    rounder = constant(1.5 * 2**info.nmant + info.maxexp - 1)
    rounded = _multiply_add(builder, x, constant(1 / math.log(2)), rounder)
    r = _multiply_add(builder, builder.fsub(rounded, rounder), constant(-math.log(2)), x)
    series = constant(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        series = _multiply_add(builder, series, r, constant(1 / math.factorial(power)))
    exponent = builder.shl(builder.bitcast(rounded, integers), _constant(integers, info.nmant))
    result = builder.fmul(series, builder.bitcast(exponent, x.type))
    underflows = builder.fcmp_ordered("<", x, constant(math.log(info.tiny) + 1))
    return builder.select(underflows, constant(0.0), result)


@_to_float64_lanes
def as_float64(builder: Any, x: Any) -> Any:
    wide = Lanes(64).vector
    return x if x.type == wide else builder.fpext(x, wide)


@_to_float64
def first(builder: Any, x: Any) -> Any:
    return builder.extract_element(as_float64(builder, x), _I32(0))


@_to_float64
def total(builder: Any, x: Any) -> Any:
    return first(builder, _across(builder, x, builder.fadd))


@_to_integer
def first_equal(builder: Any, a: Any, b: Any) -> Any:
    """The first lane in which the two are equal, or NOWHERE."""
    bits = _as_bits(builder, builder.fcmp_ordered("==", a, b))
    found = builder.icmp_unsigned("!=", bits, _I64(0))
    return builder.select(found, builder.cttz(bits, cgutils.false_bit), _I64(NOWHERE))


@intrinsic
def count_above(typing: Any, x: Any, bar: Any, tying: Any) -> Any:
    """How many lanes are above the bar. In the first `tying` lanes, equal counts as above."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        above, equal = (builder.fcmp_ordered(test, *values[:2]) for test in (">", "=="))
        counted = builder.or_(above, builder.and_(equal, _first_lanes(builder, values[2])))
        return builder.ctpop(_as_bits(builder, counted))

    return types.int64(x, bar, types.int32), emit


@_lanewise
def first_everywhere(builder: Any, x: Any) -> Any:
    return _shuffle(builder, x, [0] * WIDTH)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """&matrix[row, column], for the first three arguments. A row's values must be adjacent."""
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    row_bytes = builder.mul(values[1], builder.extract_value(matrix.strides, 0))
    row = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [row_bytes])
    return builder.gep(builder.bitcast(row, matrix.data.type), [values[2]])


def _decode(builder: Any, dtype: Any, raw: Any) -> Any:
    single = Lanes(32).vector
    if dtype == FLOAT16_BITS:
        return builder.fpext(builder.bitcast(raw, ir.VectorType(ir.HalfType(), WIDTH)), single)
    if dtype == BFLOAT16_BITS:
        integers = ir.VectorType(_I32, WIDTH)
        high = builder.shl(builder.zext(raw, integers), _constant(integers, 16))
        return builder.bitcast(high, single)
    return raw


def _load_masked(builder: Any, element: Any, address: Any, wanted: Any) -> Any:
    raw = ir.VectorType(element, WIDTH)
    start = builder.bitcast(address, raw.as_pointer())
    arguments = [start, _I32(1), wanted, ir.Constant(raw, None)]
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(raw, [argument.type for argument in arguments]),
        f"llvm.masked.load.v{WIDTH}{element.intrinsic_name}.p0",
    )
    return builder.call(function, arguments)


def _lanes_of(matrix: Any) -> Lanes:
    return Lanes(64 if matrix.dtype == types.float64 else 32)


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + WIDTH]"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        raw = ir.VectorType(context.get_data_type(matrix.dtype), WIDTH)
        address = builder.bitcast(_address(context, builder, signature, values), raw.as_pointer())
        return _decode(builder, matrix.dtype, builder.load(address, align=1))

    return _lanes_of(matrix)(matrix, types.intp, types.intp), emit


@intrinsic
def load_some(typing: Any, matrix: Any, row: Any, column: Any, count: Any, padding: Any) -> Any:
    """`count` values, then `padding`. No memory past those values is touched."""
    lanes = _lanes_of(matrix)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        wanted = _first_lanes(builder, values[3])
        raw = _load_masked(builder, context.get_data_type(matrix.dtype), address, wanted)
        loaded = _decode(builder, matrix.dtype, raw)
        return builder.select(wanted, loaded, _splat(builder, values[4]))

    scalar = types.float64 if lanes.bits == 64 else types.float32
    return lanes(matrix, types.intp, types.intp, types.int32, scalar), emit


@intrinsic
def where_equal(
    typing: Any, indices: Any, start: Any, count: Any, index: Any, x: Any, otherwise: Any
) -> Any:
    """`x` in each of the first `count` lanes for which indices[start + lane] is `index`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(indices)(context, builder, values[0]).data
        wanted = _first_lanes(builder, values[2])
        found = _load_masked(builder, _I64, builder.gep(data, [values[1]]), wanted)
        narrow = builder.trunc(found, ir.VectorType(_I32, WIDTH))
        equal = builder.icmp_signed("==", narrow, _splat(builder, values[3]))
        return builder.select(builder.and_(equal, wanted), *values[4:])

    return x(indices, types.intp, types.int32, types.int32, x, otherwise), emit


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """matrix[row, column : column + WIDTH] = lanes"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        builder.store(values[3], builder.bitcast(address, lanes.vector.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(matrix, types.intp, types.intp, lanes), emit


@intrinsic
def prefetch(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Starts matrix[row, column] on its way to the cache. Harmless outside the matrix."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(2), _I32(1)])  # a read of data, into L2
        return context.get_dummy_value()

    return types.void(matrix, types.intp, types.intp), emit
