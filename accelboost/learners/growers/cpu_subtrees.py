"""A CPU grower for trees whose deep nodes have far fewer rows than bins.

Examples are random forests, and deep AdaBoost trees with exact thresholds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...backends.base import Backend
from ...backends.cpu.thread_pool import ThreadPool
from ...kernels.cpu.jit.intrinsics import CACHE_LINE
from ...kernels.cpu.jit.target import compile_serial
from ...kernels.cpu.occupied_bins import CHANNEL_LANES
from ...kernels.cpu.subtrees import SubtreeBatch, SubtreeWorkspace, grow_subtrees
from ...kernels.layout import FEATURE, HISTOGRAM_ALIGNMENT, SPLIT, Array
from ...kernels.tree.workspace import CANDIDATE, NODE, PerTreeParameters, QuantizedGradients
from .base import GrowthTask
from .cpu import CpuGrower

# Unless one of these two is exceeded, the subtree kernel does not repay its compilation time.
MIN_BINS_PER_FEATURE = 512
MIN_LEAVES = 256
ROW_COST = 2  # the cost of searching one row on one feature, in histogram bins
MAX_COPIED_BINS = 2**22  # per thread
PADDING_ITEMS = 8  # prevents false sharing between threads


def choose_subtree_rows(task: GrowthTask, n_threads: int) -> int:
    """Return the row count below which searching a node's rows beats building its histogram.

    Return 0 if the trees are too small to benefit, or will have few such nodes.
    """
    settings, n_features = task.settings, len(task.features)
    n_rows = min(
        task.histogram_size // (ROW_COST * settings.count_sampled_features(n_features)),
        MAX_COPIED_BINS // n_features,
        task.n_rows // (2 * n_threads - 1),
    )
    is_large = (
        task.max_possible_leaves > MIN_LEAVES
        or task.histogram_size > MIN_BINS_PER_FEATURE * n_features
    )
    return n_rows if is_large and n_rows * task.max_possible_leaves > 4 * task.n_rows else 0


def can_grow_subtrees(task: GrowthTask) -> bool:
    """Return whether the subtree kernel supports the data and settings of `task`."""
    settings = task.settings
    return (
        task.binned.sparse is None
        and task.communicator.is_single_worker
        and not (settings.max_leaves or settings.parameters.random_thresholds)
        and not settings.interactions.max_path_columns
        and settings.interactions.sets is None
        and settings.monotone_constraints is None
    )


class SubtreeGrower(CpuGrower):
    """Grows the top of a tree from histograms, and then each small node's subtree on one thread."""

    def __init__(
        self,
        backend: Backend,
        task: GrowthTask,
        thread_pool: ThreadPool,
        call: Callable[..., Any],
        n_rows: int,
    ):
        """Allocate per-thread buffers for subtrees whose roots have fewer than `n_rows` rows."""
        super().__init__(backend, task, thread_pool, call)
        state = self.tree_state.state
        self._subtree_batch = SubtreeBatch(
            leaves=backend.empty(task.n_rows, "int32"),
            roots=np.empty(task.max_possible_leaves, np.int64),
            n_nodes=np.zeros(1, np.int64),
            channel_fields=self._blocking.channel_fields,
            min_samples_split=state["min_samples_split"].item(),
        )
        state["min_samples_split"] = max(n_rows, self._subtree_batch.min_samples_split)

        def allocate(dtype: Any, *shape: int) -> Array:
            return np.zeros((thread_pool.n_threads, *shape), dtype)

        def allocate_aligned(*shape: int) -> Array:
            return backend.aligned_zeros((thread_pool.n_threads, *shape), "int64")

        n_groups, n_features = -(-task.n_channels // CHANNEL_LANES), len(task.features)
        max_feature_bins = int(task.features["histogram_size"].max()) + HISTOGRAM_ALIGNMENT
        self._workspace = SubtreeWorkspace(
            state=allocate(state.dtype, 2),
            nodes=allocate(NODE, 2 * n_rows),
            splits=allocate(SPLIT, 2 * n_rows),
            sums=allocate_aligned(2 * n_rows, 2, task.n_channels),
            spans=allocate_aligned(2 * n_rows, 2),
            columns=allocate(backend.to_host(task.binned.columns).dtype, n_features, n_rows),
            order=allocate(np.uint32, 2, n_rows),
            addends=allocate_aligned(n_groups, n_rows, CHANNEL_LANES),
            tables=allocate_aligned(2, max_feature_bins * CHANNEL_LANES),
            feature_histograms=allocate_aligned(2, n_groups * CHANNEL_LANES, max_feature_bins),
            bins=allocate(np.uint16, 2, max_feature_bins + CACHE_LINE),
            scratch_histograms=self._scratch.feature_histograms,
            sampled_features=allocate_aligned(n_features + PADDING_ITEMS),
            best_split=allocate(CANDIDATE, PADDING_ITEMS),
            best_feature_info=allocate(FEATURE, PADDING_ITEMS),
        )

    def grow(self, quantized: QuantizedGradients, max_abs: Array, start: PerTreeParameters) -> int:
        super().grow(quantized, max_abs, start)
        task = self.task
        self.backend.route(self.tree_state.splits, task.binned, self._subtree_batch.leaves)
        self._call(
            compile_serial(grow_subtrees),
            self._thread_pool.wake_workers(),
            self.tree_state,
            self.search.features,
            quantized,
            self._subtree_batch,
            self._workspace,
            task.binned.columns,
            task.row_ids,
            self.order,
        )
        return int(self.tree_state.state["n_nodes"].item())
