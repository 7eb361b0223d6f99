"""64-bit sums in shared memory, where only 32-bit atomics are native.

A table of `n_sums` sums stores all their low halves, followed by all their high halves.
"""

from typing import Any

from llvmlite import ir

from ...layout import Array, int64
from .threads import SHARED_ADDRESS_SPACE, u32
from .toolkit import cuda, intrinsic, types

_INT32 = ir.IntType(32)


def clear_shared(table: Array, n_sums: int) -> None:
    """Zero the table. All threads of a block call this, and must then synchronize."""
    index = u32(cuda.threadIdx.x)
    while index < u32(2 * n_sums):
        table[index] = 0
        index = u32(index + cuda.blockDim.x)


def read_shared(table: Array, index: int, n_sums: int) -> int:
    """Return the 64-bit sum at `index`."""
    return (int64(table[u32(index + n_sums)]) << 32) | int64(table[u32(index)])


def add_shared(table: Array, index: int, n_sums: int, value: int) -> None:
    """Add `value` to the 64-bit sum at `index`, with two 32-bit atomics."""
    address = u32(get_shared_address(table) + 4 * index)
    add_high_half(u32(address + 4 * n_sums), value, add_low_half(address, value))


def add_low_half(address: int, value: int) -> int:
    """Atomically add the low half of `value` at `address`, and return the previous low half."""
    return _fetch_add(address, u32(value))


def add_high_half(address: int, value: int, old_low_half: int) -> None:
    """Atomically add the high half of `value` at `address`, with the carry from the low half."""
    _fetch_add(address, _add_carry(old_low_half, u32(value), u32(value >> 32)))


@intrinsic
def get_shared_address(typing_context: Any, table: Any) -> tuple[Any, Any]:
    """Return the 32-bit byte address of `table`. Numba's indexing computes addresses in 64 bits."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(table)(context, builder, arguments[0]).data
        return builder.ptrtoint(
            builder.addrspacecast(data, _INT32.as_pointer(SHARED_ADDRESS_SPACE)), _INT32
        )

    return types.uint32(table), codegen


def _emit_inline_ptx(builder: Any, ptx: str, operands: Any) -> Any:
    """Emit inline `ptx` whose operands and result are 32-bit integers."""
    function_type = ir.FunctionType(_INT32, [_INT32] * len(operands))
    constraints = ",r" * len(operands)
    return builder.asm(function_type, ptx, f"=&r{constraints}", operands, side_effect=True)


@intrinsic
def _fetch_add(typing_context: Any, address: Any, half: Any) -> tuple[Any, Any]:
    """Atomically add `half` at a shared memory address, and return the previous value."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_inline_ptx(builder, "atom.shared.add.u32 $0, [$1], $2;", arguments)

    return types.uint32(types.uint32, types.uint32), codegen


@intrinsic
def _add_carry(typing_context: Any, old: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """Return `high` plus the carry from `old + low`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_inline_ptx(builder, "add.cc.u32 $0, $1, $2; addc.u32 $0, $3, 0;", arguments)

    return types.uint32(types.uint32, types.uint32, types.uint32), codegen
