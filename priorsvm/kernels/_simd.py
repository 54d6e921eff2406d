"""A vector register as a numba type, with the few operations that the inner loops need.

numba vectorises neither `exp` nor an arg-max, and does not keep a tile of sums in registers.
These operations emit portable LLVM vector code. They index arrays as flat, C-ordered memory and
check no bounds.

Each operation is a numba intrinsic: it receives the types of its arguments, and returns its
signature and a function `emit` that writes its code. Its decorator holds the same operation in
numpy, which replaces it under NUMBA_DISABLE_JIT. A register is then a whole row of the array.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, wraps
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.codegen import get_host_cpu_features
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import DTypeLike

Function = TypeVar("Function", bound=Callable[..., Any])
# numba publishes no types for these.
Register = Any  # a value of the type `SimdVector`, inside compiled code
_Context = Any
_Signature = Any
_Values = Sequence[ir.Value]
_Definition = tuple[_Signature, Callable[[_Context, ir.IRBuilder, _Signature, _Values], ir.Value]]

JIT_ENABLED = not numba.config.DISABLE_JIT

TAG_BITS = 11  # a tagged value gives up this many low bits to hold its position
_TAG_MASK = (1 << TAG_BITS) - 1
_CACHE_LINE = 64  # bytes
_INDEX = ir.IntType(32)

# For `exp2`, by the number of bits in a float.
_MANTISSA_BITS = {32: 23, 64: 52}
_EXP2_DEGREE = {32: 5, 64: 11}  # enough for the type's precision; odd, so that terms pair up
_MIN_EXPONENT = {32: -60.0, 64: -300.0}  # keeps results and their products from subnormals


@cache
def _vector_bits() -> int:
    """The width of a vector in compiled code. LLVM splits it where registers are narrower.

    numba keys its cache by its target's features, which need not be this processor's. The width
    depends on those alone, so it is the same throughout one cache.
    """
    features = numba.config.CPU_FEATURES  # NUMBA_CPU_NAME=generic sets it to ""
    if features is None:
        features = get_host_cpu_features()
    return 512 if "+avx512f" in features.split(",") else 256


def compiled(function: Function) -> Function:
    """`numba.njit` without the GIL. A read-only, full or damaged cache does not fail the call."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        dispatcher = numba.njit(function, cache=True, **options)
    except RuntimeError:  # no folder can be written
        dispatcher = numba.njit(function, **options)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal dispatcher
        try:
            return dispatcher(*arguments)
        except (OSError, EOFError, UnpicklingError):  # the disk is full, or was
            dispatcher = numba.njit(function, **options)
        with suppress(OSError):  # this empties the index, which may name old or damaged code
            numba.njit(function, cache=True).recompile()
        return dispatcher(*arguments)

    overload(call, jit_options=options, strict=False)(lambda *_: function)  # for compiled callers
    return cast(Function, call)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that starts on a cache line, so that no load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


class SimdVector(types.Type):
    """As many floats as fill a register. Each is called a lane."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lanes = _vector_bits() // dtype.bitwidth
        super().__init__(f"SimdVector({dtype})")


@register_model(SimdVector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: SimdVector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _bits(vector: ir.VectorType) -> int:
    return 32 if isinstance(vector.element, ir.FloatType) else 64


def _as_integers(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.bitcast(value, ir.VectorType(ir.IntType(_bits(value.type)), value.type.count))


def _constant(vector: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(vector, [value] * vector.count)


def _broadcast(builder: ir.IRBuilder, vector: ir.VectorType, scalar: ir.Value) -> ir.Value:
    single = builder.insert_element(ir.Constant(vector, ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(single, single, _constant(ir.VectorType(_INDEX, vector.count), 0))


def _call(
    builder: ir.IRBuilder,
    name: str,
    result: ir.Type,
    *values: ir.Value,
    fastmath: tuple[str, ...] = (),
) -> ir.Value:
    """Call one of LLVM's own functions, in its version for these vectors."""
    vector = values[0].type
    name = f"llvm.{name}.v{vector.count}f{_bits(vector)}"
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [value.type for value in values])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, values, fastmath=fastmath)


def _fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return _call(builder, "fmuladd", a.type, a, b, c)


def _larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _address(
    context: _Context, builder: ir.IRBuilder, array: types.Array, values: _Values
) -> ir.Value:
    """A pointer to the vector in the array `values[0]` at the position `values[1]`."""
    data = context.make_array(array)(context, builder, values[0]).data
    vector = context.get_value_type(SimdVector(array.dtype))
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


def _define_operator(function: Callable[..., object], instruction: Callable[..., ir.Value]) -> None:
    """Let an arithmetic operator act on two vectors of one type, lane by lane."""

    def result_type(a: types.Type, b: types.Type) -> SimdVector | None:
        return a if isinstance(a, SimdVector) and a == b else None

    def emit(_: _Context, builder: ir.IRBuilder, __: _Signature, values: _Values) -> ir.Value:
        return instruction(builder, *values)

    type_callable(function)(lambda _: result_type)
    lower_builtin(function, SimdVector, SimdVector)(emit)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


def _operation(plain: Callable[..., Any]) -> Callable[[Callable[..., _Definition]], Any]:
    """Define an operation for compiled code, or use `plain` if nothing is compiled."""
    return intrinsic if JIT_ENABLED else lambda _: plain


@_operation(lambda array: array.shape[-1])
def lanes(_: _Context, array: types.Array) -> _Definition:
    """How many of the array's elements fill a register."""

    def emit(context: _Context, _: ir.IRBuilder, __: _Signature, ___: _Values) -> ir.Value:
        return context.get_constant(types.intp, SimdVector(array.dtype).lanes)

    return types.intp(array), emit


def _row_at(array: np.ndarray, position: int) -> np.ndarray:
    return array.ravel()[position : position + array.shape[-1]]


@_operation(lambda array, position: _row_at(array, position).copy())
def load(_: _Context, array: types.Array, position: types.Integer) -> _Definition:
    """The register's worth of elements that starts at a position."""

    def emit(context: _Context, builder: ir.IRBuilder, _: _Signature, values: _Values) -> ir.Value:
        return builder.load(_address(context, builder, array, values), align=4)

    return SimdVector(array.dtype)(array, types.intp), emit


@_operation(lambda array, position, vector: np.copyto(_row_at(array, position), vector))
def store(
    _: _Context, array: types.Array, position: types.Integer, vector: SimdVector
) -> _Definition:
    """Write a register into the array, starting at a position."""

    def emit(context: _Context, builder: ir.IRBuilder, _: _Signature, values: _Values) -> None:
        builder.store(values[2], _address(context, builder, array, values), align=4)

    return types.none(array, types.intp, SimdVector(array.dtype)), emit


@_operation(lambda array, scalar: array.dtype.type(scalar))
def splat(_: _Context, array: types.Array, scalar: types.Number) -> _Definition:
    """The scalar in every lane, in the precision of the array."""
    vector = SimdVector(array.dtype)

    def emit(context: _Context, builder: ir.IRBuilder, _: _Signature, values: _Values) -> ir.Value:
        element = context.cast(builder, values[1], scalar, array.dtype)
        return _broadcast(builder, context.get_value_type(vector), element)

    return vector(array, scalar), emit


@_operation(lambda a, b, c: a * b + c)
def fma(_: _Context, a: SimdVector, b: SimdVector, c: SimdVector) -> _Definition:
    """a·b + c, in one instruction where the processor has it."""

    def emit(_: _Context, builder: ir.IRBuilder, __: _Signature, values: _Values) -> ir.Value:
        return _fma(builder, *values)

    return a(a, a, a), emit


@_operation(np.maximum)
def larger(_: _Context, a: SimdVector, b: SimdVector) -> _Definition:
    """The larger of a and b in each lane."""

    def emit(_: _Context, builder: ir.IRBuilder, __: _Signature, values: _Values) -> ir.Value:
        return _larger(builder, *values)

    return a(a, a), emit


@_operation(np.max)
def largest(_: _Context, a: SimdVector) -> _Definition:
    """The largest lane, as a scalar. No lane may be NaN."""

    def emit(_: _Context, builder: ir.IRBuilder, __: _Signature, values: _Values) -> ir.Value:
        element = values[0].type.element
        return _call(builder, "vector.reduce.fmax", element, values[0], fastmath=("nnan", "nsz"))

    return a.dtype(a), emit


def _plain_tagged(a: np.ndarray, start: int) -> np.ndarray:
    bits = a.view(f"i{a.itemsize}")
    positions = np.arange(start, start + len(a), dtype=bits.dtype)
    return (bits & ~_TAG_MASK | positions).view(a.dtype)


@_operation(_plain_tagged)
def tagged(_: _Context, a: SimdVector, start: types.Integer) -> _Definition:
    """Write each lane's position into its low bits, so that a maximum is also an arg-max.

    `start` is the position of the first lane, and a multiple of the number of lanes.
    """

    def emit(_: _Context, builder: ir.IRBuilder, __: _Signature, values: _Values) -> ir.Value:
        bits = _as_integers(builder, values[0])
        first = builder.trunc(values[1], bits.type.element)
        offsets = ir.Constant(bits.type, list(range(a.lanes)))
        positions = builder.or_(_broadcast(builder, bits.type, first), offsets)
        kept = builder.and_(bits, _constant(bits.type, ~_TAG_MASK))
        return builder.bitcast(builder.or_(kept, positions), values[0].type)

    return a(a, types.int64), emit


@_operation(lambda scalar: int(scalar.view(f"i{scalar.itemsize}")) & _TAG_MASK)
def tag_of(_: _Context, scalar: types.Float) -> _Definition:
    """The position that `tagged` wrote into a value."""

    def emit(_: _Context, builder: ir.IRBuilder, __: _Signature, values: _Values) -> ir.Value:
        bits = builder.bitcast(values[0], ir.IntType(scalar.bitwidth))
        return builder.zext(builder.and_(bits, bits.type(_TAG_MASK)), ir.IntType(64))

    return types.int64(scalar), emit


def _exp2_coefficients(degree: int) -> list[float]:
    """Near-minimax for 2^x on [-1/2, 1/2]: the Taylor series, cut in the Chebyshev basis."""
    taylor = Polynomial([math.log(2) ** k / math.factorial(k) for k in range(20)])
    cut = taylor.convert(kind=Chebyshev, domain=[-0.5, 0.5]).cutdeg(degree)
    return [float(coefficient) for coefficient in cut.convert(kind=Polynomial).coef]


def _polynomial(builder: ir.IRBuilder, coefficients: list[float], x: ir.Value) -> ir.Value:
    """Horner's rule in x². Pairing the terms halves the chain of operations that must wait."""
    terms = [_constant(x.type, coefficient) for coefficient in coefficients]
    square = builder.fmul(x, x)
    pairs = [_fma(builder, odd, x, even) for even, odd in zip(terms[::2], terms[1::2], strict=True)]
    value = pairs.pop()
    for pair in reversed(pairs):
        value = _fma(builder, value, square, pair)
    return value


@_operation(np.exp2)
def exp2(_: _Context, a: SimdVector) -> _Definition:
    """2^x to the precision of the type. Results have a floor, as subnormals are slow.

    With x split into a whole number and a fraction, a polynomial gives 2^fraction, and the whole
    number is added to the bits of its exponent.
    """
    precision = a.dtype.bitwidth
    mantissa = _MANTISSA_BITS[precision]

    def emit(_: _Context, builder: ir.IRBuilder, __: _Signature, values: _Values) -> ir.Value:
        vector = values[0].type
        x = _larger(builder, values[0], _constant(vector, _MIN_EXPONENT[precision]))
        # Adding this constant rounds to an integer and leaves that integer in the low bits.
        rounder = _constant(vector, 1.5 * 2**mantissa)
        whole = builder.fadd(x, rounder)
        fraction = builder.fsub(x, builder.fsub(whole, rounder))
        power = _polynomial(builder, _exp2_coefficients(_EXP2_DEGREE[precision]), fraction)
        bits = _as_integers(builder, whole)
        exponent = builder.shl(bits, _constant(bits.type, mantissa))
        return builder.bitcast(builder.add(_as_integers(builder, power), exponent), vector)

    return a(a), emit
