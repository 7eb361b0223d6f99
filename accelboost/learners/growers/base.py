"""The grower interface, and the buffers for tree growth, which are allocated once per fit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backends.base import Backend, BinnedMatrix
from ...backends.communicator import Communicator
from ...kernels import layout
from ...kernels.layout import Array, HostArray
from ...kernels.ops.hashing import HASH_RANGE
from ...kernels.tree import workspace
from ...kernels.tree.workspace import (
    BUNDLE_ALIGNMENT,
    GROUP_SIZE,
    PerTreeParameters,
    QuantizedGradients,
    RootCache,
    SearchBuffers,
    TreeState,
)
from ...parameters import get_declarations
from ..parameters import TreeSettings

POOL_BYTES = 2**29  # the size limit of the histogram pool, unless two histograms exceed it
MAX_SLOTS = 2048
TREE_ROW_BYTES = 32  # per row for each additional tree of a stack, deducted from POOL_BYTES


def estimate_max_bytes(n_elements: int, n_rows: int, n_outputs: int) -> int:
    """Return an upper bound on the bytes that a fit allocates, excluding its input."""
    return int(2.5 * n_elements) + (48 + 16 * n_outputs) * n_rows + POOL_BYTES


def get_group_size(n_bundles: int) -> int:
    """Return the number of bundles per feature group, a multiple of BUNDLE_STEP."""
    n_groups = -(-n_bundles // GROUP_SIZE)
    return -(-n_bundles // (n_groups * BUNDLE_ALIGNMENT)) * BUNDLE_ALIGNMENT


def allocate_groups(backend: Backend, n_bundles: int, n_rows: int, dtype: str) -> Array:
    """Allocate zeroed feature groups, `[group, row, bundle]`.

    The rows of a nearly full group are padded, so that no row straddles two cache lines.
    """
    size = get_group_size(n_bundles)
    padded_size = GROUP_SIZE if size + BUNDLE_ALIGNMENT == GROUP_SIZE else size
    return backend.aligned_zeros((-(-n_bundles // size), n_rows, padded_size), dtype)


@dataclass(frozen=True)
class GrowthTask:
    """The data and settings of a grower, which are constant during a fit."""

    settings: TreeSettings
    binned: BinnedMatrix
    features: HostArray  # FEATURE[feature]
    n_channels: int
    n_rows: int
    n_total_rows: int
    row_ids: Array
    communicator: Communicator
    n_cached_outputs: int = 0  # the number of outputs that request a root histogram cache
    stack_size: int = 1  # trees grown concurrently, each in its own slice of every buffer
    n_unusable: int = 0  # features that are omitted, because no split could use them

    @property
    def histogram_size(self) -> int:
        """The number of bins in one channel of a node's histogram, including padding."""
        return int(self.features["histogram_size"].sum())

    @property
    def max_possible_leaves(self) -> int:
        """The bound on the number of leaves that `max_depth` and `min_samples_leaf` imply."""
        settings = self.settings
        return max(
            min(2**settings.max_depth, self.n_total_rows // settings.parameters.min_samples_leaf), 1
        )


class Schedule(NamedTuple):
    """Device-specific work granularity. Each field is copied to the grower's state record."""

    batch_size: int
    speculation_divisor: int
    chunk_rows: int
    use_screening: bool = False


class Grower(ABC):
    """Owns the tree state, the histogram pool and the row order. Subclasses run the kernels."""

    def __init__(
        self, backend: Backend, task: GrowthTask, schedule: Schedule, n_feature_blocks: int
    ):
        """Allocate the buffers. Split search yields one candidate per node and feature block."""
        self.backend, self.task = backend, task
        settings = task.settings
        max_leaves = min(task.max_possible_leaves, settings.max_leaves or task.max_possible_leaves)
        slot_bytes = 8 * task.n_channels * task.histogram_size
        n_available_slots = POOL_BYTES // slot_bytes
        n_cached = task.n_cached_outputs if 4 * task.n_cached_outputs <= n_available_slots else 0
        self.caches_root = n_cached > 0
        n_trees = task.stack_size
        n_available_slots -= n_cached + (n_trees - 1) * TREE_ROW_BYTES * task.n_rows // slot_bytes
        n_slots = max(min(n_available_slots // n_trees, MAX_SLOTS, 2 * max_leaves), 2)
        self.batch_size = min(schedule.batch_size, n_slots // 2)
        # Batched best-first growth evaluates speculative splits, and discards some.
        max_evaluated_leaves = min(
            task.max_possible_leaves, max_leaves * (3 if self.batch_size > 1 else 1)
        )
        self.capacity = 2 * max_evaluated_leaves
        empty, state = partial(backend.empty_stack, n_trees), self._build_state(schedule)
        self.tree_state = TreeState(
            state=backend.as_stack(backend.as_records(np.repeat(state, n_trees)), n_trees),
            nodes=empty(self.capacity, workspace.NODE),
            splits=empty(self.capacity, layout.SPLIT),
            sums=empty((self.capacity, 2, task.n_channels), "int64"),
            spans=empty((self.capacity, 2), "int64"),
            jobs=empty(2 * self.batch_size, workspace.JOB),
            pending=empty(self.capacity, layout.HEAP_ENTRY),
            frontier=empty((settings.max_leaves and max_leaves) or 1, layout.HEAP_ENTRY),
            slots=empty((2, n_slots), "int32"),
        )
        pool = backend.aligned_zeros(
            (n_trees * n_slots, task.n_channels, task.histogram_size), "int64"
        )
        self.search = SearchBuffers(
            features=backend.as_records(task.features),
            interactions=backend.asarray(_pack_sets(settings.interactions.sets)),
            pool=backend.as_stack(pool, n_trees),
            candidates=empty((2 * self.batch_size, 2, n_feature_blocks), workspace.CANDIDATE),
            root_cache=RootCache(
                packed_gradients=backend.aligned_zeros((n_cached, task.n_rows), "int64"),
                roots=backend.aligned_zeros(
                    (n_cached, task.n_channels, task.histogram_size), "int64"
                ),
            ),
        )
        self.order = empty((2, task.n_rows), "uint32")
        self._allreduce_buffer = backend.empty(0, "int64")  # reused, to avoid page faults

    def _build_state(self, schedule: Schedule) -> HostArray:
        """Return the initial state record, from the tree settings and `schedule`."""
        settings, parameters = self.task.settings, self.task.settings.parameters
        dtypes = {
            name: declaration.dtype
            for name, declaration in get_declarations(parameters).items()
            if declaration.dtype
        }
        state = np.zeros(1, layout.make_record_dtype(**dtypes, **workspace.STATE_FIELDS))
        n_features = len(self.task.features) + self.task.n_unusable
        values = {
            **{name: getattr(parameters, name) for name in dtypes},
            **schedule._replace(batch_size=self.batch_size)._asdict(),
            "criterion": settings.criterion,
            "constrained": parameters.l1_regularization > 0
            or settings.monotone_constraints is not None,
            "max_depth": settings.max_depth,
            "min_samples_split": max(2 * parameters.min_samples_leaf, settings.min_samples_split),
            "max_leaves": min(settings.max_leaves, self.task.max_possible_leaves),
            "n_features": n_features,
            "n_sampled_features": settings.count_sampled_features(n_features),
            "max_path_columns": settings.interactions.max_path_columns,
            "subsample_threshold": round(parameters.subsample * HASH_RANGE),
            "n_rows": self.task.n_rows,
        }
        for name, value in values.items():
            state[name] = value
        return state

    @abstractmethod
    def grow(self, quantized: QuantizedGradients, max_abs: Array, start: PerTreeParameters) -> int:
        """Grow a tree in `tree_state`, and return an upper bound on its node count."""

    def _allreduce_histograms(self) -> None:
        """Sum over all workers the histograms that this step built from local rows."""
        backend, pool = self.backend, self.search.pool
        state, jobs, nodes = backend.fetch_arrays(
            self.tree_state.state, self.tree_state.jobs, self.tree_state.nodes
        )
        slots = nodes["slot"][jobs["node"][: state["n_jobs"][0]]].tolist()
        if self._allreduce_buffer.shape[0] < len(slots):
            self._allreduce_buffer = backend.empty((len(slots), *pool.shape[1:]), "int64")
        histograms = self._allreduce_buffer[: len(slots), ...]
        for index, slot in enumerate(slots):
            histograms[index, ...] = pool[slot, ...]
        backend.allreduce(self.task.communicator, np.add, histograms)
        for index, slot in enumerate(slots):
            pool[slot, ...] = histograms[index, ...]


def _pack_sets(sets: HostArray | None) -> HostArray:
    """Pack bool[set, feature] into bitsets, int64[word, feature]."""
    if sets is None:
        return np.zeros((0, 0), np.int64)
    padded = np.pad(sets, ((0, -len(sets) % 64), (0, 0)))
    words = np.ascontiguousarray(np.packbits(padded.T, axis=1)).view(np.int64)
    return np.ascontiguousarray(words.T)
