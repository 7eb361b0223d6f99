"""Calls a kernel without Numba's dispatcher, which takes microseconds to type named tuples."""

from typing import Any

import numba
import numpy as np

from ...jit.compiler import Function
from ...jit.interrupts import defer_interrupts
from .target import compile_serial


def make_matrix_type(dtype: np.dtype[Any]) -> Any:
    """Return the Numba type that matches any 2-D array of `dtype` that a kernel only reads."""
    return numba.types.Array(numba.from_dtype(dtype), 2, "A", readonly=True, aligned=False)


@defer_interrupts()
def compile_direct_call(function: Function, *example_arguments: Any) -> Function:
    """Compile `function` for the types of `example_arguments`, and return its raw entry point.

    An example may be a value or a Numba type. The entry point does not check its argument types.
    """
    argument_types = (
        argument if isinstance(argument, numba.types.Type) else numba.typeof(argument)
        for argument in example_arguments
    )
    return compile_serial(function).compile(tuple(argument_types))
