"""Collects values of a bounded number of rows from all workers, on the host."""

from collections.abc import Iterable

import numpy as np

from ..backends.cpu.backend import to_numpy
from ..kernels.layout import Array, HostArray
from .dataset import Dataset


def allgather_matrix(rows: Dataset, arrays: Iterable[Array]) -> HostArray:
    """Return `float64[array, row]` for the rows of all workers, in the order of the table."""
    local_matrix = np.array([to_numpy(array) for array in arrays], np.float64)
    if rows.communicator.is_single_worker:
        return local_matrix
    ids, matrix = map(
        np.hstack, zip(*rows.communicator.allgather((rows.ids, local_matrix)), strict=True)
    )
    return np.ascontiguousarray(matrix[:, np.argsort(ids)])
