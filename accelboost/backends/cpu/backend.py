"""The CPU backend: NumPy arrays, and Numba kernels on a thread pool."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array
from scipy.sparse import csr_array

from ...kernels.cpu import binning, prediction
from ...kernels.cpu.bin_vectors import VECTOR_ROWS
from ...kernels.cpu.fixed_depth_traversal import CompactTrees
from ...kernels.cpu.jit.intrinsics import CACHE_LINE
from ...kernels.cpu.jit.target import compile_parallel, compile_serial, get_replica_stride
from ...kernels.cpu.level_traversal import BLOCK_COLUMN_STRIDE, LevelTables, predict_by_level
from ...kernels.cpu.traversal import predict_by_row
from ...kernels.jit.compiler import Function
from ...kernels.layout import Array, SparseBins, Trees
from ..base import Backend, BinnedMatrix, Edges, Shape
from .thread_pool import ThreadPool

ROW_TRAVERSAL_FACTOR = 5  # row-wise traversal is faster while n_rows² <= this × nodes per tree
MIN_CHUNK_NS = 4000  # a smaller chunk does not repay dispatch to another thread
MAX_CHUNK_NS = 2_000_000  # larger chunks are subdivided, in case a thread is slow
MAX_LAUNCH_NS = 300_000_000  # per thread; Python handles Ctrl-C only between launches


def to_numpy(array: Array) -> Array:
    """Copy a CuPy array to the host. Any other object is returned unchanged."""
    return array if type(array) is np.ndarray or not is_cupy_array(array) else array.get()


class CpuBackend(Backend):
    """Runs kernels on `n_threads` threads, including the calling thread."""

    name = "cpu"
    xp: Any = np  # less call overhead than array_api_compat, which user functions receive
    device: Any = "cpu"
    asarray = staticmethod(to_numpy)

    def __init__(self, n_threads: int = 1):
        self.thread_pool = ThreadPool(n_threads)
        self.n_host_threads = n_threads

    def __exit__(self, error_type: Any, error: Any, traceback: Any) -> None:
        self.thread_pool.close()

    def aligned_zeros(self, shape: tuple[int, ...], dtype: str) -> Array:
        padded = np.zeros(math.prod(shape) + CACHE_LINE, dtype)
        start = -padded.ctypes.data % CACHE_LINE // padded.itemsize
        return self.asarray(padded[start : start + math.prod(shape)].reshape(shape))

    def empty_columns(self, n_features: int, n_rows: int, dtype: str) -> Array:
        padded = np.empty(n_features * n_rows + VECTOR_ROWS, dtype)
        return self.asarray(padded[:-VECTOR_ROWS].reshape(n_features, n_rows))

    def index_sparse(self, sparse: SparseBins) -> SparseBins:
        """Add a column-major (CSC) copy of the bins, which partitioning uses."""
        shape = len(sparse.starts) - 1, len(sparse.zero_bins)
        columns = csr_array((sparse.bins, sparse.features, sparse.starts), shape).tocsc()
        by_feature = (
            columns.indptr.astype(np.int64),
            columns.indices.astype(np.uint32),
            columns.data,
        )
        return sparse._replace(by_feature=by_feature)

    def fetch_arrays(self, *arrays: Array) -> Sequence[Array]:
        return arrays

    def as_records(self, array: Array) -> Array:
        return array

    def empty_records(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def parallel_map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        items = list(items)
        if min(self.thread_pool.n_threads, len(items)) < 2:
            return super().parallel_map(function, items)
        with ThreadPoolExecutor(self.thread_pool.n_threads) as pool:
            return list(pool.map(function, items))

    def call_kernel(self, compiled: Function, *arguments: Any) -> Any:
        """Call a compiled kernel. Every kernel that reads backend arrays passes through here."""
        return compiled(*arguments)

    def run(self, kernel: Function, n_items: int, *arguments: Any, cost: int = 1) -> None:
        total_cost, n_threads = n_items * cost, self.thread_pool.n_threads
        if n_threads == 1 or n_items < 2 or total_cost < 2 * MIN_CHUNK_NS:
            self.call_kernel(compile_parallel(kernel), self.thread_pool.queue, 1, *arguments)
        else:
            n_chunks = min(
                max(n_threads, total_cost // MAX_CHUNK_NS), total_cost // MIN_CHUNK_NS, n_items
            )
            self.call_kernel(
                compile_parallel(kernel), self.thread_pool.wake_workers(), n_chunks, *arguments
            )

    def bind_block_kernel(self, kernel: Function, *leading_arguments: Any) -> Callable[..., None]:
        return partial(self.call_kernel, compile_serial(kernel), *leading_arguments)

    def count_steps_per_launch(self, n_items: int, cost: int) -> int:
        return max(MAX_LAUNCH_NS // (-(-n_items // self.thread_pool.n_threads) * max(cost, 1)), 1)

    def accumulate(
        self, kernel: Function, n_items: int, shape: tuple[int, ...], *arguments: Any
    ) -> Array:
        n_threads = self.thread_pool.n_threads
        is_parallel = n_threads > 1 and n_items > max(
            math.prod(shape) * n_threads, 2 * MIN_CHUNK_NS
        )
        spacing = get_replica_stride(math.prod(shape))
        totals = self.zeros((n_threads * spacing if is_parallel else 1, *shape), "int64")
        self.run(kernel, n_items, *arguments, totals, cost=int(is_parallel))
        return self.xp.sum(totals[::spacing, ...], axis=0) if is_parallel else totals[0, ...]

    def bin_values(
        self,
        values: Array,
        sources: Array,
        targets: Array,
        edges: Edges,
        columns: Array,
        first_row: int,
    ) -> None:
        arguments = (values, sources, targets, *edges, columns, first_row)
        self.run(binning.bin_values, values.shape[0], *arguments, cost=2 * sources.shape[0])

    def route(self, splits: Array, binned: BinnedMatrix, leaves: Array) -> None:
        self.run(
            prediction.route_rows, leaves.shape[0], splits, binned.columns, binned.sparse, leaves
        )

    def predict(self, trees: Trees, tree_range: range, binned: BinnedMatrix, scores: Array) -> None:
        arguments = (
            trees,
            tree_range.start,
            tree_range.stop,
            binned.columns,
            binned.sparse,
            scores,
        )
        n_rows, n_trees, n_nodes = scores.shape[1], trees.outputs.shape[0], len(trees.splits)
        if n_rows**2 * n_trees <= ROW_TRAVERSAL_FACTOR * n_nodes:
            self.run(predict_by_row, n_rows, *arguments, cost=len(tree_range))
            return
        self._predict_by_block(prediction.predict, trees, len(tree_range), arguments)

    def predict_by_level(
        self,
        trees: Trees,
        tree_range: range,
        levels: LevelTables,
        hops: CompactTrees,
        binned: BinnedMatrix,
        scores: Array,
    ) -> None:
        """Do the work of `predict` for dense uint8 bins, using the trees' prediction layouts."""
        columns = binned.columns
        blocks = self.aligned_zeros(
            (self.thread_pool.n_threads, len(columns), BLOCK_COLUMN_STRIDE), "uint8"
        )
        arguments = (
            trees,
            tree_range.start,
            tree_range.stop,
            levels,
            hops,
            blocks,
            columns,
            scores,
        )
        self._predict_by_block(predict_by_level, trees, len(tree_range), arguments)

    def _predict_by_block(
        self, kernel: Function, trees: Trees, n_added_trees: int, arguments: tuple[Any, ...]
    ) -> None:
        """Run a prediction kernel in launches that are short enough for Ctrl-C to respond.

        The last of `arguments` is the array of scores.
        """
        n_rows, n_trees = arguments[-1].shape[1], trees.outputs.shape[0]
        # The estimated cost of one tree for one row.
        tree_cost = min(len(trees.splits) // (32 * n_trees), 32) + trees.values.shape[1]
        n_row_blocks = self.count_steps_per_launch(
            1, prediction.ROW_BLOCK * tree_cost * n_added_trees
        )
        launch_rows = n_row_blocks * prediction.ROW_BLOCK * self.thread_pool.n_threads
        for first_row in range(0, n_rows, launch_rows):
            row_count = min(launch_rows, n_rows - first_row)
            self.run(kernel, row_count, *arguments, first_row, row_count, cost=n_added_trees)
