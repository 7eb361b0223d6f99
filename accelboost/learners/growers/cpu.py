"""Divides tree growth into tasks for the CPU thread pool."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...backends.base import Backend
from ...backends.cpu.thread_pool import ThreadPool
from ...kernels.cpu.bin_vectors import VECTOR_ROWS
from ...kernels.cpu.bitmaps import VECTOR_WORDS
from ...kernels.cpu.growth import grow_tree
from ...kernels.cpu.jit.target import compile_serial
from ...kernels.cpu.workspace import FEATURE_HISTOGRAM_SLOTS, MAX_CHUNK_ROWS, Blocking, Scratch
from ...kernels.layout import HISTOGRAM_ALIGNMENT, NEWTON, Array, HostArray
from ...kernels.tree.workspace import FIELD, FIRST_GRADIENT, PerTreeParameters, QuantizedGradients
from .base import Grower, GrowthTask, Schedule
from .cpu_blocks import cut_feature_blocks
from .cpu_bundling import build_feature_groups

# A step with fewer rows than this (plus ROWS_PER_THREAD per thread) is parallelized over features,
# not rows. Every feature block rereads the rows, which costs a large step up to 3 times the work.
ROW_PARALLEL_MIN_ROWS, ROWS_PER_THREAD = 50_000, 5000
TASKS_PER_THREAD = 4  # jobs differ in size, so load balancing needs several tasks per thread
MAX_BITMAPS = 32  # a node with under 1/32 of the rows is faster to partition as a list
MAX_SEGMENTS = 32  # per feature block; threads merge into different segments concurrently
BATCH_BINS_PER_THREAD = 2**17
DISTRIBUTED_BATCH_SIZE = 64  # each distributed step costs a network round trip


class CpuGrower(Grower):
    """Grows a tree in one compiled call, which returns early only for each allreduce."""

    def __init__(
        self, backend: Backend, task: GrowthTask, thread_pool: ThreadPool, call: Callable[..., Any]
    ):
        self._thread_pool, self._call = thread_pool, call
        self._groups, first_features = build_feature_groups(backend, task)
        large_blocks, small_blocks, n_words = cut_feature_blocks(
            task, first_features, self._groups.histogram_size, thread_pool.n_threads
        )
        super().__init__(
            backend, task, choose_schedule(task, thread_pool.n_threads), len(small_blocks)
        )
        self._blocking = self._make_blocking(large_blocks, small_blocks)
        max_block_bins = int(
            max(large_blocks["histogram_size"].max(), small_blocks["histogram_size"].max())
        )
        self._scratch = make_scratch(backend, task, thread_pool.n_threads, n_words, max_block_bins)

    def _make_blocking(self, large: HostArray, small: HostArray) -> Blocking:
        """Combine both partitions of the features with the locks that merge partial sums."""
        task, n_threads = self.task, self._thread_pool.n_threads
        n_segments = min(-(-n_threads // len(large)), MAX_SEGMENTS)
        # One cache line per lock.
        lock_shape = (2 * self.batch_size, len(small), n_segments + 1, HISTOGRAM_ALIGNMENT)
        return Blocking(
            large_blocks=large,
            small_blocks=small,
            min_large_step_rows=ROW_PARALLEL_MIN_ROWS + ROWS_PER_THREAD * n_threads,
            target_task_count=TASKS_PER_THREAD * n_threads if n_threads > 1 else 1,
            merge_counters=np.zeros(lock_shape, np.int64),
            allows_packing=_can_pack_histograms(task),
            channel_fields=np.array(
                [(channel, 0, -1, channel, 0, 0, 1) for channel in range(task.n_channels)], FIELD
            ),
        )

    def grow(self, quantized: QuantizedGradients, max_abs: Array, start: PerTreeParameters) -> int:
        task, binned = self.task, self.task.binned
        arguments = (
            self.tree_state,
            self.search,
            quantized,
            self._blocking,
            self._scratch,
            self._groups,
            binned.columns,
            binned.sparse,
            task.row_ids,
            self.order,
            max_abs,
            start,
            task.communicator.is_single_worker,
        )
        while self._call(compile_serial(grow_tree), self._thread_pool.wake_workers(), *arguments):
            self._allreduce_histograms()
        return int(self.tree_state.state["n_nodes"].item())


def make_scratch(
    backend: Backend, task: GrowthTask, n_threads: int, n_words: int, max_block_bins: int
) -> Scratch:
    """Allocate the row bitmaps and the per-thread scratch buffers."""
    zeros = backend.aligned_zeros
    n_bitmaps = min(MAX_BITMAPS, task.max_possible_leaves)
    max_feature_bins = int(task.features["histogram_size"].max()) + HISTOGRAM_ALIGNMENT
    return Scratch(
        bitmaps=zeros((n_bitmaps, -(-task.n_rows // VECTOR_ROWS) * VECTOR_WORDS), "int64"),
        tables=zeros((n_threads, n_words + HISTOGRAM_ALIGNMENT), "int64"),
        packed=zeros((n_threads, max_block_bins), "int64"),
        partial_histograms=zeros((n_threads, task.n_channels, max_block_bins), "int64"),
        feature_histograms=zeros(
            (n_threads, len(FEATURE_HISTOGRAM_SLOTS), task.n_channels, max_feature_bins), "int64"
        ),
        rows=np.empty((n_threads, 2, MAX_CHUNK_ROWS), np.uint32),
    )


def _can_pack_histograms(task: GrowthTask) -> bool:
    """Return whether the histograms of small nodes can stay packed.

    They cannot if they are summed across workers, or if each class has a plane with its own count.
    """
    return task.communicator.is_single_worker and task.settings.criterion == NEWTON


def choose_schedule(task: GrowthTask, n_threads: int) -> Schedule:
    """Choose the batch and chunk sizes for `n_threads` threads."""
    if not task.communicator.is_single_worker:
        batch_size = DISTRIBUTED_BATCH_SIZE
    elif task.settings.max_leaves:  # speculative splits waste some work, but reduce idle time
        batch_size = 4 * n_threads if n_threads > 1 else 1
    else:  # as many nodes as have histograms that fit in the cache
        batch_size = n_threads * int(np.clip(BATCH_BINS_PER_THREAD // task.histogram_size, 4, 16))
    return Schedule(
        batch_size=batch_size,
        speculation_divisor=max(32 // n_threads, 3) if task.communicator.is_single_worker else 3,
        chunk_rows=int(np.clip(task.n_rows // (2 * n_threads), 4096, MAX_CHUNK_ROWS)),
        use_screening=task.n_channels == FIRST_GRADIENT + 1,
    )
