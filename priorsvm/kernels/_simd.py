"""A vector register as a numba type, with the few operations that the inner loops need.

numba vectorises neither `exp` nor an arg-max, and does not keep a tile of sums in registers.
These operations emit portable LLVM vector code. They index arrays as flat, C-ordered memory and
check no bounds.

Each operation is defined by the function that emits its code. Its decorator holds its signature, as
a function of the arguments' types, and the same operation in numpy, which replaces it under
NUMBA_DISABLE_JIT. A register is then a whole row of the array.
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
from llvmlite import binding, ir
from numba import types
from numba.core import event
from numba.extending import lower_builtin, models, overload, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import DTypeLike

from priorsvm._progress import report_progress

Function = TypeVar("Function", bound=Callable[..., Any])
# numba publishes no types for these.
Register = Any  # a value of the type `SimdVector`, inside compiled code
_Context = Any
_Signature = Any
_Values = Sequence[ir.Value]
_Emitter = Callable[[_Context, ir.IRBuilder, _Signature, _Values], ir.Value]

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
    if features is None and numba.config.ENABLE_AVX:
        with suppress(RuntimeError):  # LLVM cannot list them on every system
            features = binding.get_host_cpu_features().flatten()
    return 512 if "+avx512f" in (features or "").split(",") else 256


class _CompileListener(event.Listener):
    """The first fit on a machine takes seconds longer, so its progress bar says why."""

    def on_start(self, _: event.Event) -> None:
        report_progress("compiling, which happens only once")

    on_end = on_start


event.register("numba:compile", _CompileListener())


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


def _address(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """A pointer to the vector in the array `args[0]` at the position `args[1]`."""
    data = context.make_array(sig.args[0])(context, builder, args[0]).data
    vector = context.get_value_type(SimdVector(sig.args[0].dtype))
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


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


def _operation(
    signature: Callable[..., _Signature], plain: Callable[..., Any]
) -> Callable[[_Emitter], Callable[..., Any]]:
    """Make an emitter callable from compiled code, or use `plain` if nothing is compiled."""

    def define(emit: _Emitter) -> Callable[..., Any]:
        type_callable(emit)(lambda _: signature)
        lower_builtin(emit, types.VarArg(types.Any))(emit)
        return emit if JIT_ENABLED else plain

    return define


def _row_at(array: np.ndarray, position: int) -> np.ndarray:
    return array.ravel()[position : position + array.shape[-1]]


@_operation(lambda array: types.intp(array), lambda array: array.shape[-1])
def lanes(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """`lanes(array)`: how many of the array's elements fill a register."""
    return context.get_constant(types.intp, SimdVector(sig.args[0].dtype).lanes)


@_operation(
    signature=lambda array, position: SimdVector(array.dtype)(array, types.intp),
    plain=lambda array, position: _row_at(array, position).copy(),
)
def load(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """`load(array, position)`: the register's worth of elements that starts there."""
    return builder.load(_address(context, builder, sig, args), align=4)


@_operation(
    signature=lambda array, position, a: types.none(array, types.intp, SimdVector(array.dtype)),
    plain=lambda array, position, a: np.copyto(_row_at(array, position), a),
)
def store(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> None:
    """`store(array, position, a)`: write a register into the array, starting there."""
    builder.store(args[2], _address(context, builder, sig, args), align=4)


@_operation(
    signature=lambda array, scalar: SimdVector(array.dtype)(array, array.dtype),
    plain=lambda array, scalar: array.dtype.type(scalar),
)
def splat(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """`splat(array, scalar)`: the scalar in every lane, in the precision of the array."""
    return _broadcast(builder, context.get_value_type(sig.return_type), args[1])


@_operation(lambda a, b, c: a(a, a, a), lambda a, b, c: a * b + c)
def fma(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """`fma(a, b, c)`: a·b + c, in one instruction where the processor has it."""
    return _fma(builder, *args)


@_operation(lambda a, b: a(a, a), np.maximum)
def larger(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """`larger(a, b)`: the larger of a and b in each lane."""
    return _larger(builder, *args)


@_operation(lambda a: a.dtype(a), np.max)
def largest(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """`largest(a)`: the largest lane, as a scalar. No lane may be NaN."""
    (a,) = args
    return _call(builder, "vector.reduce.fmax", a.type.element, a, fastmath=("nnan", "nsz"))


def _plain_tagged(a: np.ndarray, start: int) -> np.ndarray:
    bits = a.view(f"i{a.itemsize}")
    positions = np.arange(start, start + len(a), dtype=bits.dtype)
    return (bits & ~_TAG_MASK | positions).view(a.dtype)


@_operation(lambda a, start: a(a, types.int64), _plain_tagged)
def tagged(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """`tagged(a, start)`: with each lane's position in its low bits, a maximum is an arg-max too.

    `start` is the position of the first lane, and a multiple of the number of lanes.
    """
    bits = _as_integers(builder, args[0])
    first = builder.trunc(args[1], bits.type.element)
    offsets = ir.Constant(bits.type, list(range(bits.type.count)))
    positions = builder.or_(_broadcast(builder, bits.type, first), offsets)
    kept = builder.and_(bits, _constant(bits.type, ~_TAG_MASK))
    return builder.bitcast(builder.or_(kept, positions), args[0].type)


@_operation(lambda x: types.int64(x), lambda x: int(x.view(f"i{x.itemsize}")) & _TAG_MASK)
def tag_of(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """`tag_of(x)`: the position that `tagged` wrote into a scalar."""
    bits = builder.bitcast(args[0], ir.IntType(sig.args[0].bitwidth))
    return builder.zext(builder.and_(bits, bits.type(_TAG_MASK)), ir.IntType(64))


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


@_operation(lambda x: x(x), np.exp2)
def exp2(context: _Context, builder: ir.IRBuilder, sig: _Signature, args: _Values) -> ir.Value:
    """`exp2(x)`: 2^x to the precision of the type. Results have a floor, as subnormals are slow.

    With x split into a whole number and a fraction, a polynomial gives 2^fraction, and the whole
    number is added to the bits of its exponent.
    """
    vector = args[0].type
    precision = _bits(vector)
    mantissa = _MANTISSA_BITS[precision]
    x = _larger(builder, args[0], _constant(vector, _MIN_EXPONENT[precision]))
    # Adding this constant rounds to an integer and leaves that integer in the low bits.
    rounder = _constant(vector, 1.5 * 2**mantissa)
    whole = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(whole, rounder))
    power = _polynomial(builder, _exp2_coefficients(_EXP2_DEGREE[precision]), fraction)
    bits = _as_integers(builder, whole)
    exponent = builder.shl(bits, _constant(bits.type, mantissa))
    return builder.bitcast(builder.add(_as_integers(builder, power), exponent), vector)
