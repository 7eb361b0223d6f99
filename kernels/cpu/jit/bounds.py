"""Optional bounds checking of every index in a kernel, enabled by ACCELBOOST_BOUNDSCHECK=1.

Helpers and tasks cannot raise, so an invalid index prints the function's name and aborts the
process.
"""

import os
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .instructions import I32, I64

BOUNDS_CHECK = os.environ.get("ACCELBOOST_BOUNDSCHECK") == "1"


def abort_if(builder: Any, is_out_of_bounds: Any, function_name: str) -> None:
    """Emit code that prints `function_name` and aborts the process if `is_out_of_bounds`."""
    with cgutils.if_unlikely(builder, is_out_of_bounds):
        cgutils.printf(builder, f"An index is out of bounds in {function_name}.\n")
        flush_type = ir.FunctionType(I32, [cgutils.voidptr_t])
        abort_type = ir.FunctionType(ir.VoidType(), [])
        all_streams = cgutils.voidptr_t(None)
        builder.call(
            cgutils.get_or_insert_function(builder.module, flush_type, "fflush"), [all_streams]
        )
        builder.call(cgutils.get_or_insert_function(builder.module, abort_type, "abort"), [])


def get_item_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, *, n_items: int
) -> Any:
    """Emit the pointer to the flat `index` of `array`.

    With bounds checking, `n_items` items from there must be in the array. 0 disables the check.
    """
    fields = context.make_array(array_type)(context, builder, array)
    if BOUNDS_CHECK and n_items:
        is_before = builder.icmp_signed("<", index, I64(0))
        is_after = builder.icmp_signed(">", index, builder.sub(fields.nitems, I64(n_items)))
        abort_if(builder, builder.or_(is_before, is_after), context.fndesc.qualname)
    return builder.gep(fields.data, [index])
