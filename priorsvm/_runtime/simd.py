"""A vector register as a numba type, with the few operations that the inner loops need.

numba vectorises neither `exp` nor an arg-max, and does not keep a tile of sums in registers.
These operations emit portable LLVM vector code. They index arrays as flat, C-ordered memory and
check no bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial


def _register_bytes() -> int:
    try:
        return 64 if binding.get_host_cpu_features().get("avx512f") else 32
    except RuntimeError:
        return 32


REGISTER_BYTES = _register_bytes()
TAG_BITS = 11  # a tagged value gives up this many low bits to hold its position
_INDEX = ir.IntType(32)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile without the GIL, cached on disk wherever a cache can be written."""
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:
        return numba.njit(function, nogil=True, error_model="numpy")


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty array that starts on a cache line, so that no load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _bits(vector: Any) -> int:
    return 32 if isinstance(vector.element, ir.FloatType) else 64


def _as_integers(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, ir.VectorType(ir.IntType(_bits(value.type)), value.type.count))


def _constant(vector: Any, value: float) -> Any:
    return ir.Constant(vector, [value] * vector.count)


def _broadcast(builder: Any, vector: Any, scalar: Any) -> Any:
    single = builder.insert_element(ir.Constant(vector, ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(single, single, _constant(ir.VectorType(_INDEX, vector.count), 0))


def _call(builder: Any, name: str, result: Any, *values: Any, fastmath: Any = ()) -> Any:
    vector = values[0].type
    name = f"llvm.{name}.v{vector.count}f{_bits(vector)}"
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [value.type for value in values]), name
    )
    return builder.call(function, values, fastmath=fastmath)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _address(context: Any, builder: Any, array: Any, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    vector = context.get_value_type(Vector(array.dtype))
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


def _define_operator(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: a if isinstance(a, Vector) and a == b else None)
    lower_builtin(function, Vector, Vector)(lambda _, builder, __, values: emit(builder, *values))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's elements fill a register."""
    count = Vector(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values), align=4)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values), align=4)

    return types.none(array, types.intp, Vector(array.dtype)), emit


@intrinsic
def splat(_: Any, array: Any, scalar: Any) -> Any:
    """The scalar in every lane, in the precision of the array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = context.cast(builder, values[1], scalar, array.dtype)
        return _broadcast(builder, context.get_value_type(signature.return_type), element)

    return Vector(array.dtype)(array, scalar), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, a, a), lambda _, builder, __, v: _call(builder, "fmuladd", v[0].type, *v)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda _, builder, __, values: _larger(builder, *values)


@intrinsic
def largest(_: Any, a: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        element = values[0].type.element
        return _call(builder, "vector.reduce.fmax", element, values[0], fastmath=("nnan", "nsz"))

    return a.dtype(a), emit


@intrinsic
def tagged(_: Any, a: Any, start: Any) -> Any:
    """Write each lane's position into its low bits, so that a maximum is also an arg-max."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits = _as_integers(builder, values[0])
        first = builder.trunc(values[1], bits.type.element)
        offsets = ir.Constant(bits.type, list(range(a.lanes)))
        positions = builder.or_(_broadcast(builder, bits.type, first), offsets)
        kept = builder.and_(bits, _constant(bits.type, -(1 << TAG_BITS)))
        return builder.bitcast(builder.or_(kept, positions), values[0].type)

    return a(a, types.int64), emit


@intrinsic
def tag_of(_: Any, scalar: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(scalar.bitwidth))
        return builder.zext(builder.and_(bits, bits.type((1 << TAG_BITS) - 1)), ir.IntType(64))

    return types.int64(scalar), emit


def _exp2_coefficients(degree: int) -> list[float]:
    """Near-minimax for 2^x on [-1/2, 1/2]: the Taylor series, cut in the Chebyshev basis."""
    taylor = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(20)])
    cut = taylor.convert(kind=Chebyshev, domain=[-0.5, 0.5]).cutdeg(degree)
    return [float(coefficient) for coefficient in cut.convert(kind=Polynomial).coef]


@intrinsic
def exp2(_: Any, a: Any) -> Any:
    """2^x to the precision of the type. Results have a floor, as subnormals are slow."""
    mantissa, degree, floor = (23, 5, -60.0) if a.dtype.bitwidth == 32 else (52, 11, -300.0)

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        vector = values[0].type
        x = _larger(builder, values[0], _constant(vector, floor))
        # Adding this constant rounds to an integer and leaves that integer in the low bits.
        rounder = _constant(vector, 1.5 * 2**mantissa)
        whole = builder.fadd(x, rounder)
        fraction = builder.fsub(x, builder.fsub(whole, rounder))
        terms = [_constant(vector, c) for c in _exp2_coefficients(degree)]
        # Taking the terms in pairs halves the chain of operations that wait for one another.
        square = builder.fmul(fraction, fraction)
        *lower, power = (
            _call(builder, "fmuladd", vector, odd, fraction, even)
            for even, odd in zip(terms[::2], terms[1::2], strict=True)
        )
        for pair in reversed(lower):
            power = _call(builder, "fmuladd", vector, power, square, pair)
        bits = _as_integers(builder, whole)
        exponent = builder.shl(bits, _constant(bits.type, mantissa))
        return builder.bitcast(builder.add(_as_integers(builder, power), exponent), vector)

    return a(a), emit
