"""What the kernels need and Numba lacks: pointers, 32-bit loops and tiles of registers.

A *row* is a tuple of N_TEAMS neighbouring values, moved by one aligned access. A *tile* is a flat
tuple of N_TEAMS rows. Nothing is bounds-checked, except by the twins in `_simulated`.
"""

# Numba fills these modules in at import, and an intrinsic is called without its first argument.
# mypy: disable-error-code="attr-defined, name-defined, call-arg"

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, extending, types
from numba.cuda.core import imputils

from sparsefuse.sparse.cuda._platform import N_TEAMS, cuda, device_function

_I32 = ir.IntType(32)
_Generated = tuple[Any, Callable[..., Any]]


@extending.intrinsic
def at(_: Any, pointer: Any, offset: Any) -> _Generated:
    """Return the pointer, advanced."""
    return pointer(pointer, types.int64), lambda _, builder, __, args: builder.gep(
        args[0], args[1:]
    )


@extending.intrinsic
def as_integers(_: Any, pointer: Any) -> _Generated:
    signature = types.CPointer(types.int32)(pointer)
    return signature, lambda _, builder, __, args: builder.bitcast(args[0], _I32.as_pointer())


@extending.intrinsic
def like(_: Any, pointer: Any, value: Any) -> _Generated:
    """Convert a number to the type pointed at. Left alone, Numba widens to float64."""
    return pointer.dtype(pointer, pointer.dtype), lambda _, __, ___, args: args[1]


@extending.intrinsic
def _first(_: Any, array: Any, pointer: Any) -> _Generated:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.bitcast(data, args[1].type)

    return pointer(array, pointer), generate


@device_function
def shared_memory(pointer: Any) -> Any:
    """Point at the block's dynamic shared memory, with the type of `pointer`."""
    return _first(cuda.shared.array(0, types.uint8, alignment=16), pointer)


@device_function
def exchange(value: Any, distance: int) -> Any:
    """Return the value of the thread whose index differs in the bit `distance`."""
    return cuda.shfl_xor_sync(0xFFFFFFFF, value, distance)


class _Span(types.SimpleIteratorType):
    def __init__(self, is_long: bool) -> None:
        self.is_long = is_long
        super().__init__(f"span({is_long})", types.int32)


@extending.register_model(_Span)
class _SpanModel(extending.core_models.StructModel):
    def __init__(self, manager: Any, kind: _Span) -> None:
        cursor = "cursor", types.EphemeralPointer(types.int32)
        super().__init__(manager, kind, [cursor, ("stop", types.int32), ("step", types.int32)])


def _span_type(is_long: bool) -> _Generated:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        state = context.make_helper(builder, _Span(is_long))
        state.cursor = cgutils.alloca_once_value(builder, args[0])
        state.stop, state.step = args[1:]
        return state._getvalue()

    return _Span(is_long)(types.int32, types.int32, types.int32), generate


@extending.intrinsic
def span(_: Any, start: Any, stop: Any, step: Any) -> _Generated:
    """A rising `range` for short loops: it counts in one register, and is never unrolled."""
    return _span_type(False)


@extending.intrinsic
def long_span(_: Any, start: Any, stop: Any, step: Any) -> _Generated:
    """A `span` that the compiler may unroll, to overlap its loads."""
    return _span_type(True)


@extending.lower_builtin("iternext", _Span)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    state = context.make_helper(builder, signature.args[0], args[0])
    index, stop = builder.load(state.cursor), state.stop
    if not signature.args[0].is_long:
        # The pragma stops the assembler from unrolling; hiding the bound stops the compiler.
        text = r".pragma \22nounroll\22; mov.b32 $0, $1;"  # LLVM's escape for a quote
        stop = builder.asm(ir.FunctionType(_I32, [_I32]), text, "=r,r", [stop], side_effect=True)
    result.set_valid(builder.icmp_signed("<", index, stop))
    result.yield_(index)
    builder.store(builder.add(index, state.step, flags=["nsw"]), state.cursor)


def _row_pointer(builder: Any, pointer: Any, gap: Any, index: int) -> Any:
    start = builder.gep(pointer, [builder.mul(gap, gap.type(index))])
    return builder.bitcast(start, ir.VectorType(pointer.type.pointee, N_TEAMS).as_pointer())


def _load(builder: Any, pointer: Any, gap: Any, n_rows: int) -> Any:
    rows = [builder.load(_row_pointer(builder, pointer, gap, i), align=16) for i in range(n_rows)]
    values = [builder.extract_element(row, _I32(i)) for row in rows for i in range(N_TEAMS)]
    return cgutils.pack_array(builder, values)


@extending.intrinsic
def load_row(_: Any, pointer: Any) -> _Generated:
    signature = types.UniTuple(pointer.dtype, N_TEAMS)(pointer)
    return signature, lambda _, builder, __, args: _load(builder, args[0], _I32(0), 1)


@extending.intrinsic
def load_tile(_: Any, pointer: Any, gap: Any) -> _Generated:
    """Load rows that start `gap` values apart."""
    signature = types.UniTuple(pointer.dtype, N_TEAMS**2)(pointer, types.int64)
    return signature, lambda _, builder, __, args: _load(builder, args[0], args[1], N_TEAMS)


@extending.intrinsic
def store_tile(_: Any, pointer: Any, gap: Any, tile: Any) -> _Generated:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = iter(cgutils.unpack_tuple(builder, args[2]))
        for index in range(N_TEAMS):
            target = _row_pointer(builder, args[0], args[1], index)
            row = ir.Constant(target.type.pointee, ir.Undefined)
            for place in range(N_TEAMS):
                row = builder.insert_element(row, next(values), _I32(place))
            builder.store(row, target, align=16)
        return context.get_dummy_value()

    return types.none(pointer, types.int64, tile), generate


@extending.intrinsic
def zero_tile(_: Any, pointer: Any) -> _Generated:
    tile = types.UniTuple(pointer.dtype, N_TEAMS**2)
    return tile(pointer), lambda context, *_: context.get_constant_null(tile)


@extending.intrinsic
def add_outer(_: Any, tile: Any, weights: Any, values: Any) -> _Generated:
    """Return `tile` plus the flattened outer product of two tuples."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        sums, left, right = (cgutils.unpack_tuple(builder, each) for each in args)
        products = [builder.fmul(weight, value) for weight in left for value in right]
        return cgutils.pack_array(builder, list(map(builder.fadd, sums, products, strict=True)))

    return tile(tile, weights, values), generate


@extending.intrinsic
def add_magnitudes(_: Any, tile: Any, other: Any) -> _Generated:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sums, values = (cgutils.unpack_tuple(builder, each) for each in args)
        magnitude = context.get_function(abs, tile.dtype(tile.dtype))
        sizes = [magnitude(builder, [value]) for value in values]
        return cgutils.pack_array(builder, list(map(builder.fadd, sums, sizes, strict=True)))

    return tile(tile, other), generate


@extending.intrinsic
def largest(_: Any, tile: Any, gap: Any) -> _Generated:
    """Return the first largest value's offset, were the rows `gap` apart, and the value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.mul(_I32(row), args[1]) for row in range(N_TEAMS)]
        offsets = [builder.add(row, _I32(place)) for row in rows for place in range(N_TEAMS)]
        rivals: list[Any] = list(zip(offsets, cgutils.unpack_tuple(builder, args[0]), strict=True))
        while len(rivals) > 1:  # A tournament, which has a shorter critical path than a scan.
            first, second, *rivals = rivals
            upset = builder.fcmp_ordered(">", second[1], first[1])
            rivals.append(
                [builder.select(upset, *pair) for pair in zip(second, first, strict=True)]
            )
        return context.make_tuple(builder, signature.return_type, rivals[0])

    return types.Tuple([types.int32, tile.dtype])(tile, types.int32), generate
