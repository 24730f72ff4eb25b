"""Telling LLVM how to treat plain loops."""

from typing import Any

from llvmlite import ir
from numba import extending, types

_intrinsic: Any = extending.intrinsic


@_intrinsic
def use_widest_vectors(_: Any) -> Any:
    """Let the calling kernel's loops fill 512-bit registers, of which LLVM would use half."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # llvmlite's own `add` knows no attribute that has a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return types.none(), build


@_intrinsic
def leave_loops(_: Any) -> Any:
    """Keep the calling kernel's loops from being unrolled, where they are short and in vectors."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.function.attributes.add("optsize")
        return context.get_dummy_value()

    return types.none(), build


@_intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend` in float32, by one instruction if the processor has it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 3)
        function = builder.module.declare_intrinsic("llvm.fmuladd", [ir.FloatType()], kind)
        return builder.call(function, arguments)

    return types.float32(*[types.float32] * 3), build
