"""Converts a kernel's arguments to the parameters of its compiled code.

Numba passes a tuple as its items, and an array as its fields. Here every parameter gets a 64-bit
word, and the driver reads a narrower parameter from the word's low bytes.
"""

import math
from array import array
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ...layout import Array
from .toolkit import from_dtype, types


@dataclass(frozen=True)
class RecordArray:
    """An array of records, which CuPy stores as bytes along an additional axis."""

    data: Array
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[:-1]

    def __getitem__(self, first_axis: slice) -> Self:
        return type(self)(self.data[first_axis], self.dtype)


class StackedArray:
    """The arrays of several trees, concatenated along the first axis. `shape` is one tree's."""

    def __init__(self, concatenated: Array, n_trees: int):
        self.concatenated = concatenated
        self.first_slice = concatenated[: concatenated.shape[0] // n_trees]
        self.shape = self.first_slice.shape
        self.tree_stride = math.prod(self.shape) * concatenated.dtype.itemsize


def get_concatenated(array: Array) -> Array:
    """Return all trees' data if `array` is a `StackedArray`, or else `array` itself."""
    return array.concatenated if isinstance(array, StackedArray) else array


# Identifies an argument's type in built-in tuples, because Numba's types are far slower to infer
# and to compare. A scalar's key is its type, an array's is (dtype, ndim, is_contiguous), and a
# tuple's is its type and its items' keys.
type TypeKey = Any


def pack_argument(value: Any, words: "array[int]") -> TypeKey:
    """Append the kernel parameters of `value` to `words`, and return its type key."""
    value_type = type(value)
    if value_type is int:
        words.append(value)
        return int
    if value_type is StackedArray:
        return _pack_array(value.first_slice, value.tree_stride, words)
    if hasattr(value, "dtype") and not isinstance(value, np.generic):
        return _pack_array(value, 0, words)
    if isinstance(value, tuple):
        return value_type, tuple([pack_argument(item, words) for item in value])
    if value is None:
        words.append(0)
        return None
    scalar = np.asarray(value)
    words.frombytes(scalar.tobytes().ljust(words.itemsize, b"\0"))
    return scalar.dtype.type


def _pack_array(value: Array, tree_stride: int, words: "array[int]") -> TypeKey:
    """Pack an array. `tree_stride` replaces Numba's `parent` field; see the module `stack`."""
    dtype, shape = value.dtype, value.shape
    if type(value) is RecordArray:
        value = value.data
    strides = value.strides[: len(shape)]
    words.fromlist(
        [0, tree_stride, math.prod(shape), dtype.itemsize, value.data.ptr, *shape, *strides]
    )
    return dtype, len(shape), value.flags.c_contiguous


def to_numba_type(type_key: TypeKey) -> Any:
    """Return the Numba type for `type_key`."""
    match type_key:
        case None:
            return types.none
        case (python_type, items):
            return types.BaseTuple.from_types(list(map(to_numba_type, items)), python_type)
        case (dtype, ndim, is_contiguous):
            return types.Array(from_dtype(dtype), ndim, "C" if is_contiguous else "A")
    return from_dtype(np.dtype(type_key))
