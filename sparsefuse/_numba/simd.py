"""Explicit vectors for Numba kernels.

Everything here is plain LLVM vector code, which LLVM splits to fit the registers of AVX2, AVX-512
or NEON. Vectors take `+ - * /` and `abs`, with each other or with a scalar. A comparison gives an
integer with one bit a lane. No access is bounds-checked: callers pad their arrays.

To add an operation, write an `_intrinsic` that returns its signature and a `build` that emits the
code. Lane counts must be constants. Some shapes of code are chosen for LLVM to recognise, such as
`pair_products` as one multiply-add of pairs, so read the assembly after changing them.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config, imputils
from numpy.typing import DTypeLike, NDArray

_FEATURES = vars(config)["CPU_FEATURES"]
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()
REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32
"""For tiling loops. Where registers are narrower, as on Arm, there are twice as many."""

CACHE_LINE = 64
_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


def padded(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    return aligned(shape, dtype, np.zeros)


def aligned(shape: tuple[int, ...], dtype: DTypeLike, make: Any = np.empty) -> NDArray[Any]:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    buffer = make(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _intrinsic(definition: Callable[..., Any]) -> Any:
    """Lane counts are compile-time constants, so integer arguments are typed as literals."""
    return extending.intrinsic(prefer_literal=True)(definition)


def _is_float(vector: Any) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    order = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, ir.Constant(vector.type, ir.Undefined), order)


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _I32(0)), [0] * lanes)


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the arguments as vectors, repeating scalars in the type of the first vector."""
    vector = next(kind for kind in signature.args if isinstance(kind, Vector))
    return [
        value
        if isinstance(kind, Vector)
        else _repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    """Point at `array[index]`, the first two arguments."""
    array_type, index_type = signature.args[:2]
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    ]
    index += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(index))
    array = context.make_array(array_type)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, vector: Any, *rest: Any) -> Any:
    """Call the LLVM intrinsic `name` that is overloaded on the type of `vector`."""
    suffix = f"v{vector.type.count}{vector.type.element.intrinsic_name}"
    kind = ir.FunctionType(result, [value.type for value in (vector, *rest)])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, [vector, *rest])


def _compare(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(left) else builder.icmp_signed)(symbol, left, right)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_compare(builder, ">", left, right), left, right)


def _fold_to(builder: Any, vector: Any, combine: Callable[[Any, Any], Any], lanes: int) -> Any:
    while (half := vector.type.count // 2) >= lanes:
        low, high = range(half), range(half, 2 * half)
        vector = combine(_shuffle(builder, vector, low), _shuffle(builder, vector, high))
    return vector


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    return builder.extract_element(_fold_to(builder, vector, combine, 1), _I32(0))


def _fold_rows(builder: Any, square: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Fold each row of a square matrix as `_fold` would, with rows sharing the registers."""
    side = math.isqrt(square.type.count)
    while square.type.count > side:
        # Interleaving the rows at each halving leaves them in order at the end.
        order = np.arange(square.type.count).reshape(2, side // 2, 2, -1).transpose(2, 1, 0, 3)
        square = combine(*(_shuffle(builder, square, half.ravel().tolist()) for half in order))
    return square


def _widen(builder: Any, vector: Any) -> Any:
    return builder.sext(vector, ir.VectorType(_I32, vector.type.count))


def _high_halves(builder: Any, vector: Any) -> Any:
    shifted = builder.ashr(vector, ir.Constant(vector.type, 16))
    return builder.trunc(shifted, ir.VectorType(_I16, vector.type.count))


def _as_bits(builder: Any, vector: Any, dtype: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(dtype.bitwidth), vector.type.count))


@_intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Read `lanes` consecutive elements, starting at the tuple `index`, filled up with zeros."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, arguments, vector), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, index, lanes), build


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _address(context, builder, signature, arguments, arguments[2].type)
        builder.store(arguments[2], pointer, align=1)

    return (types.void(array, index, vector), build) if vector.dtype == array.dtype else None


@_intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """Read `array[index]` without the test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_value_type(array.dtype)
        return builder.load(_address(context, builder, signature, arguments, element))

    return array.dtype(array, index), build


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring a line into the second cache. It need not lie within the array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _address(context, builder, signature, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(2), _I32(1)])

    return types.void(array, index), build


@_intrinsic
def gather(_: Any, array: Any, offsets: Any) -> Any:
    """Read a contiguous array at a vector of flat offsets."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        values = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in map(_I32, range(offsets.lanes)):
            offset = builder.zext(builder.extract_element(arguments[1], lane), _I64)
            values = builder.insert_element(values, builder.load(builder.gep(data, [offset])), lane)
        return values

    return Vector(array.dtype, offsets.lanes)(array, offsets), build


@_intrinsic
def zeros(_: Any, like: Any, lanes: Any) -> Any:
    """Return zeros of the dtype of `like`, which is an array or a scalar."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Vector(getattr(like, "dtype", like), lanes.literal_value)(like, lanes), build


def _float_limit(name: str) -> Any:
    """A cached kernel that used `np.finfo` would import SciPy's BLAS whenever it is loaded."""

    @_intrinsic
    def limit(_: Any, array: Any) -> Any:
        value = float(getattr(np.finfo(array.dtype.name), name))
        return array.dtype(array), lambda context, *_: context.get_constant(array.dtype, value)

    return limit


epsilon, smallest_normal = _float_limit("eps"), _float_limit("tiny")


@_intrinsic
def lanes_in(_: Any, array: Any, n_bytes: Any) -> Any:
    """Return, as a compile-time constant, how many of the array's elements fill `n_bytes`."""
    lanes = types.IntegerLiteral(8 * n_bytes.literal_value // array.dtype.bitwidth)
    return lanes(array, n_bytes), lambda *_: _I64(lanes.literal_value)


def _define_operator(function: Any, emit: Callable[..., Any], result: Any = None) -> None:
    @extending.type_callable(function)
    def _(context: Any) -> Any:
        def infer(left: Any, right: Any) -> Any:
            vectors = {kind for kind in (left, right) if isinstance(kind, Vector)}
            return (result or vectors.pop()) if len(vectors) == 1 else None

        return infer

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, arguments))

    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        extending.lower_builtin(function, *operands)(build)


def _define_arithmetic(name: str, instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        if _is_float(left):  # "contract" allows fused multiply-adds, and nothing else.
            return getattr(builder, "f" + instruction)(left, right, flags=["contract"])
        return getattr(builder, instruction)(left, right)

    _define_operator(getattr(operator, name), emit)
    _define_operator(getattr(operator, "i" + name), emit)


def _define_comparison(function: Any, symbol: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        flags = _compare(builder, symbol, left, right)
        return builder.zext(builder.bitcast(flags, ir.IntType(left.type.count)), _I64)

    _define_operator(function, emit, types.int64)


for _names in ("add", "add"), ("sub", "sub"), ("mul", "mul"), ("truediv", "div"):
    _define_arithmetic(*_names)
_define_comparison(operator.gt, ">")
_define_comparison(operator.ge, ">=")


@extending.type_callable(abs)
def _(context: Any) -> Any:
    return lambda value: value if isinstance(value, Vector) else None


@extending.lower_builtin(abs, Vector)
def _(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (vector,) = arguments
    if _is_float(vector):
        return _call(builder, "fabs", vector.type, vector)
    return _call(builder, "abs", vector.type, vector, cgutils.false_bit)


@_intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _larger(builder, *_operands(context, builder, signature, arguments))

    return left(left, right), build


@_intrinsic
def minimum(_: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = _operands(context, builder, signature, arguments)
        return builder.select(_compare(builder, "<", first, second), first, second)

    return left(left, right), build


@_intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "sqrt", arguments[0].type, arguments[0])

    return vector(vector), build


@_intrinsic
def power_of_two_below(_: Any, vector: Any) -> Any:
    """Round positive floats down to powers of two, by which one can scale without rounding."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        infinity = _as_bits(builder, ir.Constant(arguments[0].type, math.inf), vector.dtype)
        exponents = builder.and_(_as_bits(builder, arguments[0], vector.dtype), infinity)
        return builder.bitcast(exponents, arguments[0].type)

    return vector(vector), build


@_intrinsic
def exponent(_: Any, vector: Any) -> Any:
    """Return `floor(log2(vector))`, for positive normal floats."""
    info = np.finfo(vector.dtype.name)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Under the bits of 2**mantissa_bits, a small integer reads as a float without conversion.
        kind, bits = arguments[0].type, _as_bits(builder, arguments[0], vector.dtype)
        carrier = _as_bits(builder, ir.Constant(kind, 2.0**info.nmant), vector.dtype)
        biased = builder.or_(builder.lshr(bits, ir.Constant(bits.type, info.nmant)), carrier)
        bias = ir.Constant(kind, 2.0**info.nmant + info.maxexp - 1)
        return builder.fsub(builder.bitcast(biased, kind), bias)

    return vector(vector), build


@_intrinsic
def if_greater(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """Return `chosen if left > right else otherwise` by lane; all but `left` may be scalars."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second, *outcomes = _operands(context, builder, signature, arguments)
        return builder.select(_compare(builder, ">", first, second), *outcomes)

    return left(left, right, chosen, otherwise), build


@_intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Take the lanes whose bit in `mask` is set from `chosen`. One of the two may be a scalar."""
    vector = chosen if isinstance(chosen, Vector) else otherwise

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.trunc(arguments[0], ir.IntType(vector.lanes))
        flags = builder.bitcast(bits, ir.VectorType(ir.IntType(1), vector.lanes))
        return builder.select(flags, *_operands(context, builder, signature, arguments)[1:])

    return vector(types.int64, chosen, otherwise), build


@_intrinsic
def either(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose between scalars without a branch, for a condition that cannot be predicted."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return chosen(types.boolean, chosen, chosen), build


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _fold(builder, arguments[0], builder.fadd)

    return vector.dtype(vector), build


@_intrinsic
def largest(_: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (values,) = arguments
        if _is_float(values):
            return _fold(builder, values, lambda left, right: _larger(builder, left, right))
        return _call(builder, "vector.reduce.smax", values.type.element, values)

    return vector.dtype(vector), build


@_intrinsic
def totals(_: Any, square: Any) -> Any:
    """Sum each row of a square matrix. This is much cheaper than a `total` for each."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _fold_rows(builder, arguments[0], builder.fadd)

    return Vector(square.dtype, math.isqrt(square.lanes))(square), build


@_intrinsic
def maxima(_: Any, square: Any) -> Any:
    """Return the largest in each row of a square matrix."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _fold_rows(builder, arguments[0], functools.partial(_larger, builder))

    return Vector(square.dtype, math.isqrt(square.lanes))(square), build


@_intrinsic
def column_maxima(_: Any, matrix: Any, lanes: Any) -> Any:
    """Return the largest in each column of a matrix with rows of `lanes`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        larger = functools.partial(_larger, builder)
        return _fold_to(builder, arguments[0], larger, lanes.literal_value)

    return Vector(matrix.dtype, lanes.literal_value)(matrix, lanes), build


@_intrinsic
def widened(_: Any, vector: Any) -> Any:
    """Convert int16 to int32."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _widen(builder, arguments[0])

    return Vector(types.int32, vector.lanes)(vector), build


@_intrinsic
def to_float32(_: Any, vector: Any) -> Any:
    """Convert integers; leave float32 as it is."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if _is_float(arguments[0]):
            return arguments[0]
        convert = builder.sitofp if vector.dtype.signed else builder.uitofp
        return convert(arguments[0], context.get_value_type(signature.return_type))

    return Vector(types.float32, vector.lanes)(vector), build


@_intrinsic
def from_float32(_: Any, vector: Any, like: Any) -> Any:
    """Convert to the dtype of an array: float32; or uint8 or uint16, rounded and clipped."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if like.dtype == types.float32:
            return arguments[0]
        halves, kind = ir.Constant(arguments[0].type, 0.5), ir.VectorType(_I32, vector.lanes)
        whole = builder.fptosi(builder.fadd(arguments[0], halves), kind)
        for name, limit in ("smax", 0), ("smin", like.dtype.maxval):
            whole = _call(builder, name, kind, whole, ir.Constant(kind, limit))
        return builder.trunc(whole, context.get_value_type(signature.return_type))

    return Vector(like.dtype, vector.lanes)(vector, like), build


@_intrinsic
def lanes_of(_: Any, vector: Any) -> Any:
    """Return a vector's length, as a compile-time constant."""
    return types.IntegerLiteral(vector.lanes)(vector), lambda *_: _I64(vector.lanes)


@_intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit, or 64 if there is none."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), build


class _SetBits(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("SetBits", types.int64)


@extending.register_model(_SetBits)
class _SetBitsModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _SetBits) -> None:
        super().__init__(manager, kind, _I64.as_pointer())


@_intrinsic
def set_bits(_: Any, mask: Any) -> Any:
    """Iterate over the positions of the set bits, lowest first."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _SetBits()(types.int64), build


@extending.lower_builtin("iternext", _SetBits)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    mask = builder.load(arguments[0])
    result.set_valid(builder.icmp_unsigned("!=", mask, _I64(0)))
    result.yield_(builder.cttz(mask, cgutils.false_bit))
    builder.store(builder.and_(mask, builder.sub(mask, _I64(1))), arguments[0])


@_intrinsic
def bit_count(_: Any, mask: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), build


def _shift_out_fraction(builder: Any, vector: Any, dtype: Any) -> tuple[Any, Any]:
    """Add 1.5 * 2**mantissa_bits, which leaves the rounded value in the lowest bits."""
    offset = ir.Constant(vector.type, 1.5 * 2.0 ** np.finfo(dtype.name).nmant)
    return builder.fadd(vector, offset), offset


@_intrinsic
def to_int16(_: Any, vector: Any) -> Any:
    """Round floats to the nearest int16. A lane that does not fit comes out as any value."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shifted, _ = _shift_out_fraction(builder, arguments[0], vector.dtype)
        bits = _as_bits(builder, shifted, vector.dtype)
        return builder.trunc(bits, ir.VectorType(_I16, vector.lanes))

    return Vector(types.int16, vector.lanes)(vector), build


@_intrinsic
def rounding_error(_: Any, vector: Any) -> Any:
    """Return what `to_int16` adds to each float."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rounded = builder.fsub(*_shift_out_fraction(builder, arguments[0], vector.dtype))
        return builder.fsub(rounded, arguments[0])

    return vector(vector), build


@_intrinsic
def multiply_high(_: Any, vector: Any, factor: Any) -> Any:
    """Return `(vector * factor) >> 16` for int16 operands."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = _operands(context, builder, signature, arguments)
        return _high_halves(builder, builder.mul(_widen(builder, left), _widen(builder, right)))

    return vector(vector, factor), build


@_intrinsic
def high_halves(_: Any, vector: Any) -> Any:
    """Return `vector >> 16`, narrowed from int32 to int16."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _high_halves(builder, arguments[0])

    return Vector(types.int16, vector.lanes)(vector), build


@_intrinsic
def zipped_high_halves(_: Any, even: Any, odd: Any) -> Any:
    """Return the `high_halves` of two vectors, in turns."""
    lanes = 2 * even.lanes

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low = builder.lshr(arguments[0], ir.Constant(arguments[0].type, 16))
        high = builder.and_(arguments[1], ir.Constant(arguments[1].type, -(2**16)))
        return builder.bitcast(builder.or_(low, high), ir.VectorType(_I16, lanes))

    return Vector(types.int16, lanes)(even, odd), build


@_intrinsic
def pair_products(_: Any, array: Any, index: Any, pairs: Any) -> Any:
    """Dot the two int16 at `array[index]` with each adjacent pair of lanes, giving int32."""
    lanes = pairs.lanes // 2

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = builder.load(_address(context, builder, signature, arguments, _I32), align=1)
        repeated = builder.bitcast(_repeat(builder, pair, lanes), arguments[2].type)
        products = builder.mul(_widen(builder, repeated), _widen(builder, arguments[2]))
        even, odd = (_shuffle(builder, products, range(i, 2 * lanes, 2)) for i in (0, 1))
        return builder.add(even, odd)

    return Vector(types.int32, lanes)(array, index, pairs), build
