"""Device primitives for portable kernels. Each target substitutes its own implementations.

A portable kernel runs on either device. Its first argument, `work_range`, identifies the calling
thread's share of the work, and it loops over `get_thread_range(work_range, n_items)`. The bodies
here are reference implementations for a single thread that does all the work.
"""

from typing import Any

from ..layout import Array

type WorkRange = Any


def get_thread_range(work_range: WorkRange, n_items: int) -> range:
    """Return the indices in `range(n_items)` that are assigned to this thread."""
    return range(n_items)


def get_replica_index(work_range: WorkRange, totals: Array) -> int:
    """Return the index of this thread's replica, along the first axis of `totals`."""
    return 0


def add_to_total(totals: Array, index: Any, value: int) -> None:
    """Add `value` to `totals[index]`; atomically on a GPU, where threads share a replica."""
    totals[index] += value


def update_maximum(maxima: Array, index: int, value: int) -> None:
    """Atomically set `maxima[index]` to the maximum of itself and `value`.

    All threads of a kernel must make the same sequence of calls.
    """
    maxima[index] = max(maxima[index], value)


def multiply(a: float, b: float) -> float:
    """Return `a * b`, never contracted into an FMA, so that all devices round identically."""
    return a * b


def multiply_add(a: float, b: float, c: float) -> float:
    """Return `a * b + c` as a fused multiply-add, rounded once on every device."""
    return a * b + c
