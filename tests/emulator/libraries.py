"""NumPy replacements for the precompiled Thrust and cuSPARSE functions that CuPy calls."""

import ctypes
import math
from types import SimpleNamespace

import numpy as np
from cupy.cuda import device, thrust
from cupy_backends.cuda import libs


def patch_libraries():
    thrust.sort, thrust.argsort = _sort, _argsort
    device.get_cusparse_handle = lambda: None
    libs.cusparse = SimpleNamespace(
        CUSPARSE_INDEX_BASE_ZERO=0,
        createMatDescr=lambda: None,
        xcoo2csr=_compress_rows,
        xcsr2coo=_expand_rows,
    )

    from cupyx import cusparse

    # Use CuPy's fallback kernels for every dtype, not only those that cuSPARSE lacks.
    cusparse._needs_cupy_fallback = lambda dtype: True
    cusparse.check_availability = lambda name: True


def _view_memory(address, dtype, shape):
    """Return a NumPy view of the emulated device memory at `address`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


def _sort(dtype, values, keys, shape, descending):
    assert not descending
    _view_memory(values, dtype, shape).sort()


def _argsort(dtype, order, values, keys, shape, descending):
    assert not descending
    _view_memory(order, np.intp, shape)[...] = _view_memory(values, dtype, shape).argsort(
        kind="stable"
    )


def _compress_rows(handle, rows, n_entries, n_rows, indptr, base):
    """Convert sorted COO row indices to the CSR `indptr`."""
    row_offsets = _view_memory(rows, np.int32, [n_entries]).searchsorted(np.arange(n_rows + 1))
    _view_memory(indptr, np.int32, [n_rows + 1])[...] = row_offsets


def _expand_rows(handle, indptr, n_entries, n_rows, rows, base):
    """Convert the CSR `indptr` to COO row indices."""
    lengths = np.diff(_view_memory(indptr, np.int32, [n_rows + 1]))
    _view_memory(rows, np.int32, [n_entries])[...] = np.arange(n_rows).repeat(lengths)
