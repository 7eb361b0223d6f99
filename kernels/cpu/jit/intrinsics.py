"""Processor instructions that Numba does not expose. Array indices are flat."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .bounds import get_item_pointer
from .instructions import I32, I64

CACHE_LINE = 64  # bytes


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` for reading. `index` may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(
            get_item_pointer(context, builder, array, *values[:2], n_items=0), cgutils.voidptr_t
        )
        function_type = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(function, [address, I32(0), I32(3), I32(1)])

    return types.void(array, types.int64), emit


@intrinsic(prefer_literal=True)
def allocate_stack_array(typing: Any, size: Any, dtype: Any) -> Any:
    """Return an uninitialised array of constant `size`, valid until the caller returns."""
    array_type = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        item_type = context.get_data_type(array_type.dtype)
        data = cgutils.alloca_once(builder, item_type, size=size.literal_value)
        data.align = 64
        array = context.make_array(array_type)(context, builder)
        itemsize = I64(context.get_abi_sizeof(item_type))
        shape = [I64(size.literal_value)]
        context.populate_array(
            array, data=data, shape=shape, strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return array_type(size, dtype), emit


@intrinsic
def popcount(typing: Any, word: Any) -> Any:
    """Return the number of set bits in `word`."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(*values)


@intrinsic
def count_trailing_zeros(typing: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of `word`, or 64 if `word` is 0."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(
        *values, cgutils.false_bit
    )


@intrinsic
def fused_multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` with a single rounding."""
    return types.float64(*[types.float64] * 3), lambda context, builder, _, values: builder.fma(
        *values
    )


@intrinsic
def bit_length(typing: Any, word: Any) -> Any:
    """Return the number of bits in `word` up to and including its highest set bit."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(I64(64), builder.ctlz(values[0], cgutils.false_bit))

    return types.int64(types.int64), emit


@intrinsic
def load_four_items(typing: Any, array: Any, index: Any) -> Any:
    """Load four items of up to 16 bits as one integer, with the first in the low bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = get_item_pointer(context, builder, array, *values, n_items=4)
        integer_type = ir.IntType(4 * array.dtype.bitwidth)
        return builder.zext(
            builder.load(builder.bitcast(address, integer_type.as_pointer()), align=1), I64
        )

    return types.int64(array, types.int64), emit


def _make_atomic(operation: str) -> Any:
    """Return a sequentially consistent int64 intrinsic `(array, index, value) -> old value`."""

    @intrinsic
    def update(typing: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address = get_item_pointer(context, builder, array, *values[:2], n_items=1)
            return builder.atomic_rmw(operation, address, values[2], "seq_cst")

        return types.int64(array, types.int64, types.int64), emit

    return update


atomic_add = _make_atomic("add")
atomic_max = _make_atomic("max")
atomic_exchange = _make_atomic("xchg")


@intrinsic
def atomic_load(typing: Any, array: Any, index: Any) -> Any:
    """Load the int64 `array[index]` atomically, with acquire ordering."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = get_item_pointer(context, builder, array, *values[:2], n_items=1)
        return builder.load_atomic(address, "acquire", 8)

    return types.int64(array, types.int64), emit


yield_thread = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)
