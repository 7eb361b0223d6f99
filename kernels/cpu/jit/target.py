"""Compiles kernels for the CPU, and caches the machine code on disk."""

from functools import cache
from typing import Any

import numba

from ...jit import primitives
from ...jit.compiler import Compiler, Function, get_source_digest
from ...jit.interrupts import defer_interrupts
from ...jit.primitives import WorkRange
from ...layout import Array
from ...tree.tasks import get_subrange
from .bounds import BOUNDS_CHECK
from .caching import KernelCache
from .helpers import make_helper
from .intrinsics import CACHE_LINE, atomic_max, fused_multiply_add
from .pipeline import KernelPipeline
from .task_queue import make_task, run_in_parallel

# Kernels neither allocate nor raise, so they need no reference counting or error checks.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    "boundscheck": BOUNDS_CHECK,
    "no_cfunc_wrapper": True,
    "pipeline_class": KernelPipeline,
}


def _get_thread_range(work_range: WorkRange, n_items: int) -> range:
    """Return this task's contiguous range of `n_items` items."""
    start, stop = get_subrange(0, n_items, work_range[0], work_range[1])
    return range(start, stop)


def get_replica_stride(size: int) -> int:
    """Return the stride between the replicas that threads use, to prevent false sharing.

    `size` is the number of 8-byte totals in one replica.
    """
    return 1 + -(-CACHE_LINE // (8 * size))


def _get_replica_index(work_range: WorkRange, totals: Array) -> int:
    """Return the index of this thread's replica along the first axis of `totals`."""
    return work_range[2] * get_replica_stride(totals.size // len(totals))


_compiler = Compiler(
    make_helper,
    {
        primitives.get_thread_range: _get_thread_range,
        primitives.get_replica_index: _get_replica_index,
        primitives.update_maximum: atomic_max,
        primitives.multiply_add: fused_multiply_add,
    },
)


def _make_entry_point(linked: Function, name: str) -> Function:
    """Return a Numba dispatcher for `linked` that releases the GIL and caches its code."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "accelboost's kernels use Numba intrinsics and cannot run with NUMBA_DISABLE_JIT=1. "
            "Unset that environment variable."
        )
    linked.__qualname__ = f"{name}_{get_source_digest()}{'_checked' * BOUNDS_CHECK}"
    kernel = numba.njit(nogil=True, **_OPTIONS)(linked)
    kernel._compile_for_args = defer_interrupts()(kernel._compile_for_args)
    kernel._cache = KernelCache(linked)
    return kernel


@cache
@defer_interrupts()
def compile_serial(function: Function) -> Function:
    """Return `function` as a compiled kernel that runs on the calling thread."""
    return _make_entry_point(_compiler.link(function), function.__name__)


@cache
@defer_interrupts()
def compile_parallel(kernel: Function) -> Function:
    """Compile `kernel(work_range, *arguments)` to a launcher `(queue, n_tasks, *arguments)`."""
    linked = _compiler.link(_launch_tasks, _task=make_task(kernel))
    linked.__module__ = kernel.__module__
    source = kernel.__code__  # Numba tokenizes this file from this line, and keys its cache by it
    linked.__code__ = linked.__code__.replace(
        co_filename=source.co_filename, co_firstlineno=source.co_firstlineno
    )
    return _make_entry_point(linked, kernel.__name__)


_task: Function = None  # bound per kernel by `compile_parallel`


def _launch_tasks(queue: Array, n_tasks: int, *arguments: Any) -> None:
    run_in_parallel(queue, _task(arguments), n_tasks)
