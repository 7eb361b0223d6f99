"""Growers, which build a tree from quantized gradients on the CPU or a GPU."""

from typing import Any

from ...backends.cpu.backend import CpuBackend
from .base import Grower, GrowthTask
from .cpu import CpuGrower
from .cpu_subtrees import SubtreeGrower, can_grow_subtrees, choose_subtree_rows


def make_grower(backend: Any, task: GrowthTask) -> Grower:
    """Return the grower that suits `backend` and `task`."""
    if isinstance(backend, CpuBackend):
        arguments = backend, task, backend.thread_pool, backend.call_kernel
        n_rows = choose_subtree_rows(task, backend.thread_pool.n_threads) * can_grow_subtrees(task)
        return SubtreeGrower(*arguments, n_rows) if n_rows else CpuGrower(*arguments)
    from .cuda import CudaGrower  # imported lazily, because it requires CuPy

    return CudaGrower(backend, task, backend.launcher, backend.geometry)
