"""Compiles CUDA kernels, caches their machine code on disk, and loads it onto a GPU."""

import contextlib
import os
import threading
import zlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import cupy
import numba
import numba_cuda
from cuda.bindings import driver, nvjitlink
from cuda.core.utils import FileStreamProgramCache

from ...kernels.compile_message import print_compile_message
from ...kernels.cuda.jit import target
from ...kernels.cuda.jit.arguments import TypeKey
from ...kernels.jit.compiler import Function, get_source_digest
from ...kernels.jit.interrupts import defer_interrupts

_compile_lock = threading.Lock()  # lets a second thread reuse the first thread's cache entry


class KernelError(RuntimeError):
    """A CUDA kernel could not be compiled, loaded or launched."""


def check_status(result: Sequence[Any], kernel: Function) -> Any:
    """Return the value in a driver call's `(status, ..., value)` result, or raise `KernelError`."""
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise KernelError(f"CUDA could not run the kernel {kernel.__name__}: {result[0].name}")
    return result[-1]


@cache
def load_kernel(
    kernel: Function, argument_types: tuple[TypeKey, ...], gpu: int, shared_bytes: int
) -> driver.CUfunction:
    """Load `kernel`, compiled for `argument_types`, onto `gpu`, which must be the current device.

    A launch may then request up to `shared_bytes` of dynamic shared memory.
    """
    compute_capability = int(cupy.cuda.Device(gpu).compute_capability)
    try:
        with _compile_lock:
            cubin = get_cubin(kernel, argument_types, compute_capability)
    except Exception as error:  # compilers raise arbitrary exception types
        raise KernelError(f"The kernel {kernel.__name__} did not compile: {error}") from error
    module = check_status(driver.cuModuleLoadData(cubin), kernel)
    function = check_status(
        driver.cuModuleGetFunction(module, target.get_entry_name(kernel).encode()), kernel
    )
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    check_status(driver.cuFuncSetAttribute(function, limit, shared_bytes), kernel)
    return function


def get_cubin(
    kernel: Function, argument_types: tuple[TypeKey, ...], compute_capability: int
) -> bytes:
    """Return the kernel's cubin from the disk cache, compiling it on a cache miss.

    Entries are compressed because zlib adds a checksum. A corrupt entry is recompiled.
    """
    key = _make_cache_key(kernel, argument_types, compute_capability)
    with contextlib.suppress(KeyError, OSError, zlib.error):
        return zlib.decompress(_open_disk_cache()[key])
    print_compile_message()
    with defer_interrupts():  # a compiler callback would swallow KeyboardInterrupt
        cubin = target.to_cubin(kernel, argument_types, compute_capability)
    with contextlib.suppress(OSError):  # the cache directory is not writable
        _open_disk_cache()[key] = zlib.compress(cubin)
    return cubin


def _open_disk_cache() -> FileStreamProgramCache:
    cache_directory = numba.config.CACHE_DIR
    return FileStreamProgramCache(
        os.path.join(cache_directory, "cuda") if cache_directory else None
    )


def _make_cache_key(
    kernel: Function, argument_types: tuple[TypeKey, ...], compute_capability: int
) -> str:
    """Return a key that covers the source, argument types, architecture and compiler versions.

    As in Numba's cache, it includes the modification time of the kernel's file, because a fused
    step may be defined outside `kernels`.
    """
    modification_time = os.path.getmtime(kernel.__code__.co_filename)
    source = (kernel.__module__, kernel.__name__, modification_time, get_source_digest())
    compilers = (numba.__version__, numba_cuda.__version__, nvjitlink.version())
    return repr((source, argument_types, compute_capability, compilers))
