"""Removes Numba's wraparound check on signed indices; kernels never use negative indices.

On a CPU the check turns vector loads into gathers. On a GPU it costs three instructions.
"""

from typing import Any

from numba import types

_INDEXING = {"getitem", "static_getitem", "SetItem", "StaticSetItem"}  # expressions and statements


def make_indices_unsigned(calltypes: dict[Any, Any]) -> None:
    """Retype the integer indices of every array access in `calltypes` as uint64, in place."""
    for node, signature in list(calltypes.items()):
        is_indexing = getattr(node, "op", type(node).__name__) in _INDEXING
        if is_indexing and signature is not None and isinstance(signature.args[0], types.Array):
            array, index, *value = signature.args
            del calltypes[node]
            calltypes[node] = signature.replace(args=(array, _to_unsigned(index), *value))


def _to_unsigned(index: Any) -> Any:
    if isinstance(index, types.BaseTuple):
        return types.BaseTuple.from_types([_to_unsigned(axis_index) for axis_index in index])
    return types.uint64 if isinstance(index, types.Integer) else index
