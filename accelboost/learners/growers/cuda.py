"""Enqueues the launches that grow a tree on a GPU: four per step, for any node or feature count."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...backends.base import Backend
from ...backends.cuda.launch import Geometry, Grid, Launcher
from ...kernels.cuda import growth
from ...kernels.cuda.binning import group_bins
from ...kernels.cuda.histogram import build_dense_histograms, get_table_size
from ...kernels.cuda.jit.arguments import get_concatenated
from ...kernels.cuda.jit.threads import WARP_SIZE
from ...kernels.cuda.partition import ROWS_PER_THREAD, partition_rows
from ...kernels.cuda.sparse_histogram import build_sparse_histograms, fill_zero_bins
from ...kernels.cuda.split_search import find_best_splits
from ...kernels.layout import CATEGORICAL_HISTOGRAM_SIZE, Array, HostArray
from ...kernels.tree.quantize import get_row_capacity
from ...kernels.tree.workspace import BUNDLE_ALIGNMENT, PerTreeParameters, QuantizedGradients
from .base import Grower, GrowthTask, Schedule, allocate_groups, get_group_size
from .cuda_blocks import cut_feature_blocks

MAX_BATCH = 1024
SPECULATION_DIVISOR = 3
MAX_SPECULATIVE_STEPS = 32  # up to this many possibly empty steps cost less than synchronizing
MAX_SPECULATIVE_NODES = 2**14  # so does copying a buffer of this many nodes to the host
MAX_SORT_BUFFER_SIZE = 2**23  # elements of scratch for sorting categories
SEARCH_THREADS = 384  # per multiprocessor, limited by its registers


class _StepLaunches(NamedTuple):
    """The bound kernel launches of one growth step."""

    histograms: list[Callable[[], None]]  # partition the rows, and build the histograms
    searches: list[Callable[[], None]]  # for the first step, the second, and so on


class CudaGrower(Grower):
    """Grows trees with asynchronous launches, and synchronizes only to test for completion."""

    def __init__(self, backend: Backend, task: GrowthTask, launcher: Launcher, geometry: Geometry):
        schedule = Schedule(
            MAX_BATCH, SPECULATION_DIVISOR, chunk_rows=ROWS_PER_THREAD * geometry.row_threads
        )
        super().__init__(backend, task, schedule, len(task.features))
        n_processors = max(geometry.n_multiprocessors // task.stack_size, 1)  # per tree
        self._bind = launcher.bind
        self._geometry = geometry._replace(n_multiprocessors=n_processors)
        planning_grid = Grid(1, geometry.planning_threads)
        self._start = self._bind(growth.start_growth, planning_grid, self.tree_state)
        self._advance = self._bind(
            growth.advance_growth, planning_grid, self.tree_state, self.search
        )
        self._steps: dict[int, _StepLaunches] = {}  # by `QuantizedGradients.width`
        self._n_last_steps = 0  # the previous tree's step count, if it was read

    @cached_property
    def packed_bins(self) -> Array:
        """A dense table's bins in row-major feature groups, packed BUNDLE_ALIGNMENT per integer."""
        columns, size = self.task.binned.columns, get_group_size(len(self.task.features))
        groups = allocate_groups(self.backend, len(columns), self.task.n_rows, columns.dtype.name)
        packed_bins = groups.view(f"u{BUNDLE_ALIGNMENT * groups.itemsize}")
        with self.backend.batch_trees(1):
            n_items = columns.shape[1] * size // BUNDLE_ALIGNMENT
            self.backend.run(group_bins, n_items, columns, size, packed_bins)
        return packed_bins

    def grow(self, quantized: QuantizedGradients, max_abs: Array, start: PerTreeParameters) -> int:
        if quantized.width not in self._steps:
            self._steps[quantized.width] = self._bind_step(quantized)
        histogram_launches, searches = self._steps[quantized.width]
        self._start(max_abs, start)
        n_steps, is_sufficient = self._count_async_steps()
        for step in itertools.count(1):
            for launch in histogram_launches:
                launch()
            if not self.task.communicator.is_single_worker:
                self._allreduce_histograms()
            searches[min(step, len(searches)) - 1]()
            self._advance()
            if step >= n_steps:
                if is_sufficient:
                    break
                states = self.backend.to_host(get_concatenated(self.tree_state.state))[
                    : self.backend.n_batched_trees
                ]
                if not states["n_jobs"].any():
                    self._n_last_steps = int(states["step"].max())
                    return int(states["n_nodes"].max())
        return self.capacity

    def _choose_search_grid(self, n_jobs: int) -> Grid:
        """Return the split search grid for a step of `n_jobs` jobs.

        Each feature gets as many threads as occupancy allows. That reduces latency, but duplicates
        some work.
        """
        features, blocks = self.task.features, self._geometry.count_blocks
        padded_bins = 1 << (int(features["histogram_size"].max()) - 1).bit_length()
        n_threads = min(max(padded_bins, WARP_SIZE), self._geometry.search_threads)
        while n_threads > WARP_SIZE and n_jobs * len(features) > blocks(
            SEARCH_THREADS // n_threads
        ):
            n_threads //= 2
        return Grid(blocks(SEARCH_THREADS // n_threads, self._sort_buffer.shape[0]), n_threads)

    @cached_property
    def _sort_buffer(self) -> Array:
        """Scratch buffer in which each thread block sorts a categorical feature's bins."""
        task = self.task
        shape = (
            task.n_channels,
            CATEGORICAL_HISTOGRAM_SIZE * int(task.features["categorical"].any()),
        )
        max_blocks = MAX_SORT_BUFFER_SIZE // (math.prod(shape) or 1) // task.stack_size
        n_blocks = min(2 * self.batch_size * len(task.features), max_blocks)
        n_blocks = self._geometry.count_blocks(SEARCH_THREADS // WARP_SIZE, n_blocks)
        return self.backend.empty_stack(task.stack_size, (n_blocks, *shape), "int64")

    def _count_async_steps(self) -> tuple[int, bool]:
        """Return the steps to enqueue before synchronizing, and whether they always suffice."""
        task, depth = self.task, self.task.settings.max_depth
        if not task.communicator.is_single_worker:
            return 1, False
        if task.settings.max_leaves:
            n_levels = min(depth, int(task.settings.max_leaves).bit_length())
            return max(n_levels, self._n_last_steps + 1), False
        # A step either evaluates a full batch of splits, or completes a level.
        max_level_width = min(2 ** max(depth - 2, 0), task.max_possible_leaves // 2)
        n_extra_steps = (
            0
            if max_level_width <= self.batch_size
            else min(2 * max_level_width, task.max_possible_leaves) // self.batch_size
        )
        if (
            max(n_extra_steps, depth) <= MAX_SPECULATIVE_STEPS
            and self.capacity <= MAX_SPECULATIVE_NODES
        ):
            return depth + n_extra_steps, True
        return max(min(depth, task.max_possible_leaves.bit_length()), self._n_last_steps + 1), False

    def _bind_step(self, quantized: QuantizedGradients) -> _StepLaunches:
        """Bind the launches of a growth step to the buffers of `quantized`."""
        task, fields = self.task, self.backend.to_host(quantized.fields)
        can_pack = (
            task.communicator.is_single_worker
            and task.binned.sparse is None
            and quantized.n_planes == 1
        )
        packed_rows = int(get_row_capacity(fields.view(np.recarray))) if can_pack else -1
        arguments = (self.tree_state, self.search, self._sort_buffer, quantized.fields, packed_rows)
        n_jobs = [1, *(1 << bits for bits in range(self.batch_size.bit_length()))]
        return _StepLaunches(
            self._bind_histogram_launches(quantized, fields["plane"], packed_rows),
            [
                self._bind(find_best_splits, self._choose_search_grid(job_count), *arguments)
                for job_count in n_jobs
            ],
        )

    def _bind_histogram_launches(
        self, quantized: QuantizedGradients, planes: HostArray, packed_rows: int
    ) -> list[Callable[[], None]]:
        """Bind the launches that partition the rows and build the histograms."""
        backend, bind, geometry = self.backend, self._bind, self._geometry
        tree_buffers, binned, order = (self.tree_state, self.search), self.task.binned, self.order
        grid = Grid(geometry.count_blocks(8), geometry.row_threads)
        partition_launch = bind(
            partition_rows, grid, *tree_buffers, *binned, self.task.row_ids, quantized.values, order
        )
        if binned.sparse is None:
            blocks = cut_feature_blocks(self.task, planes, geometry.shared_bytes // 8)
            table_bytes = 8 * int(max(map(get_table_size, blocks)))
            grid = Grid(geometry.count_blocks(1), geometry.histogram_threads, table_bytes)
            histogram_launch = bind(
                build_dense_histograms,
                grid,
                *tree_buffers,
                order,
                self.packed_bins,
                quantized,
                backend.as_records(blocks),
                packed_rows,
            )
            return [partition_launch, histogram_launch]
        totals = backend.empty_stack(
            self.task.stack_size, (2 * self.batch_size, self.task.n_channels), "int64"
        )
        return [
            partition_launch,
            lambda: get_concatenated(totals).fill(0),
            bind(
                build_sparse_histograms,
                grid,
                *tree_buffers,
                order,
                binned.sparse,
                quantized,
                totals,
            ),
            bind(fill_zero_bins, grid, *tree_buffers, binned.sparse.zero_bins, totals),
        ]
