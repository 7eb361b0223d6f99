"""Device selection."""

import warnings
from functools import cache
from typing import NamedTuple

from .base import Backend
from .cpu.backend import CpuBackend
from .cpu.thread_pool import count_threads
from .fallback import gpu_has_failed

MIN_GPU_ELEMENTS = 5_000_000  # `device="auto"` keeps a smaller host table on the CPU


class GpuProbe(NamedTuple):
    """The result of testing a GPU."""

    usable: bool
    detail: str  # the device name, or the reason why the GPU is unusable


@cache
def probe_gpu(ordinal: int | None) -> GpuProbe:
    """Test a GPU by running a kernel on it. An `ordinal` of None means the current device."""
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()  # fails fast if there is no driver
        from .cuda.backend import run_test_kernel

        return GpuProbe(True, run_test_kernel(ordinal))
    except ModuleNotFoundError as error:
        return GpuProbe(False, f"{error.name} is not installed (see the extras cu12 and cu13)")
    except Exception as error:  # drivers and toolkits raise arbitrary exception types
        return GpuProbe(False, f"{type(error).__name__}: {str(error).strip()}")


def open_backend(
    device: str, n_jobs: int | None, n_elements: int, data_gpu: int | None, *, warn: bool = False
) -> Backend:
    """Select the backend for a table.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:<ordinal>".
        n_jobs: The thread count for the CPU; see `count_threads`.
        n_elements: The size of the table.
        data_gpu: The ordinal of the GPU that holds the table, or None if it is on the host.
        warn: Whether to warn if `device` or `data_gpu` requests a GPU that is unusable.
    """
    is_gpu_requested = device != "cpu" and (device != "auto" or data_gpu is not None)
    is_large = n_elements >= MIN_GPU_ELEMENTS
    if is_gpu_requested or (device == "auto" and is_large and not gpu_has_failed.is_set()):
        ordinal = int(device.partition(":")[2]) if ":" in device else data_gpu
        probe = probe_gpu(ordinal)
        if probe.usable:
            from .cuda.backend import CudaBackend

            return CudaBackend(ordinal, is_automatic=not is_gpu_requested)
        if is_gpu_requested and warn:
            warnings.warn(f"No usable GPU, so using the CPU: {probe.detail}", stacklevel=4)
    return CpuBackend(count_threads(n_jobs, n_elements))
