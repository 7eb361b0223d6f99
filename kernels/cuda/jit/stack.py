"""Stacks of trees on CUDA, where `blockIdx.y` is the tree index; see `kernels.jit.stack`."""

from typing import Any

from llvmlite import ir

from ...layout import int64
from .toolkit import cuda, intrinsic, types

_INT64, _BYTE_POINTER = ir.IntType(64), ir.IntType(8).as_pointer()


def get_tree_index() -> int:
    """Return the index of this block's tree in the launch."""
    return int64(cuda.blockIdx.y)


@intrinsic
def get_tree_slice(typing_context: Any, arrays: Any) -> tuple[Any, Any]:
    """Return this tree's slice of a stacked array, or of each one in a tuple.

    An array's `parent` field is unused on a GPU, so it holds the byte stride between trees.

    The compiler cannot move this call, nor therefore the addresses that derive from it. So a kernel
    under register pressure calls it late, and repeatedly if necessary.
    """

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(32), [])
        tree_index = builder.asm(function_type, "mov.u32 $0, %ctaid.y;", "=r", [], side_effect=True)

        def offset_arrays(value_type: Any, value: Any) -> Any:
            if isinstance(value_type, types.BaseTuple):
                items = [
                    offset_arrays(item, builder.extract_value(value, index))
                    for index, item in enumerate(value_type)
                ]
                return context.make_tuple(builder, value_type, items)
            if not isinstance(value_type, types.Array):
                return value
            array = context.make_array(value_type)(context, builder, value)
            offset = builder.mul(
                builder.ptrtoint(array.parent, _INT64), builder.zext(tree_index, _INT64)
            )
            data = builder.gep(builder.bitcast(array.data, _BYTE_POINTER), [offset])
            array.data = builder.bitcast(data, array.data.type)
            return array._getvalue()

        return offset_arrays(arrays, arguments[0])

    return arrays(arrays), codegen
