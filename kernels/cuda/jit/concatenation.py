"""Concatenates arrays in one launch, for a single transfer. CuPy would launch once per array."""

from ...jit.primitives import WorkRange, get_thread_range
from ...layout import Array


def concatenate_bytes(work_range: WorkRange, arrays: tuple[Array, ...], output: Array) -> None:
    """Concatenate `arrays`, each uint8[byte], into `output`."""
    offset = 0
    for array in arrays:
        for index in get_thread_range(work_range, len(array)):
            output[offset + index] = array[index]
        offset += len(array)
