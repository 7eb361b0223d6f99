"""The CUDA backend: CuPy arrays and Numba kernels. All memory comes from CuPy's allocator."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from traceback import clear_frames
from typing import Any, Self

import array_api_compat.cupy
import cupy
import numpy as np

from ...kernels.cuda import binning, prediction
from ...kernels.cuda import leaves as leaf_sums
from ...kernels.cuda.jit.arguments import RecordArray, StackedArray
from ...kernels.cuda.jit.concatenation import concatenate_bytes
from ...kernels.jit.compiler import Function
from ...kernels.layout import Array, Trees
from ...kernels.ops.hashing import hash32, hash_rows
from ..base import Backend, BinnedMatrix, Edges, Shape
from .errors import translate_error
from .launch import Geometry, Grid, Launcher

REPLICA_ELEMENTS = 2**17  # totals use about this many addresses, to reduce atomic contention
MAX_REPLICAS = 1024
MIN_RESIDENT_TILES = 4  # tiles that must fit in shared memory for sufficient occupancy
MAX_FEATURES_PER_TREE = 4  # with more features per tree, filling a tile costs more than it saves


def run_test_kernel(gpu: int | None) -> str:
    """Compile and run a kernel on `gpu`, check its result, and return the device name."""
    with CudaBackend(gpu) as backend:
        hashes = backend.empty(1, "float64")
        backend.run(hash_rows, 1, 0, backend.empty(0, "uint32"), hashes)
        if backend.to_host(hashes)[0] != hash32(0, 0):
            raise RuntimeError("the test kernel hash_rows returned an incorrect result")
        return str(cupy.cuda.runtime.getDeviceProperties(backend.gpu)["name"].decode())


def _as_bytes(array: Array) -> Array:
    return (array.data if isinstance(array, RecordArray) else array).ravel().view(np.uint8)


def _copy_to_host(array: Array) -> Array:
    if isinstance(array, RecordArray):
        return array.data.get().view(array.dtype).reshape(array.shape)
    return array.get()


class CudaBackend(Backend):
    """Runs kernels on one GPU, on the caller's current CuPy stream.

    Args:
        gpu: The device ordinal, or None for the current device.
        is_automatic: Whether `device="auto"` selected the GPU for host data. If so, GPU failures
            are raised as `AutomaticGpuError`.
    """

    xp = array_api_compat.cupy
    block_bytes = 2**27
    max_stacked_rows = 2**22

    def __init__(self, gpu: int | None, is_automatic: bool = False):
        self.is_automatic = is_automatic
        try:
            self.device = cupy.cuda.Device(gpu)
            self.gpu = int(self.device.id)
            self.geometry = Geometry.from_device(self.gpu)
        except Exception as error:  # the probe may have succeeded before this process forked
            translate_error(error, "cuda", is_automatic)
            raise
        self.name = f"cuda:{self.gpu}"

    def __enter__(self) -> Self:
        self._totals: dict[tuple[int, ...], tuple[Array, Array]] = {}
        self._previous_gpu = self.gpu
        try:
            self._previous_gpu = cupy.cuda.runtime.getDevice()
            self.device.use()  # unlike `with`, this also binds the context to a new thread
            self.launcher = Launcher(self.gpu, self.geometry)
        except Exception as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise
        return self

    def __exit__(self, error_type: Any, error: Any, traceback: Any) -> None:
        self._totals.clear()
        if self._previous_gpu != self.gpu:
            cupy.cuda.runtime.setDevice(self._previous_gpu)
        if error is not None:
            try:
                translate_error(error, self.name, self.is_automatic, self.required_bytes)
            finally:
                # A retained exception, such as a notebook's last one, must not retain device
                # memory. Variables that a closure captured survive this, so prefer `partial`.
                clear_frames(error.__traceback__)

    def asarray(self, array: Array) -> Array:
        return cupy.asarray(array, blocking=True)

    def as_stack(self, concatenated: Array, n_trees: int) -> Array:
        return concatenated if n_trees == 1 else StackedArray(concatenated, n_trees)

    @property
    def n_batched_trees(self) -> int:  # type: ignore[override]
        return self.launcher.n_trees

    @contextmanager
    def batch_trees(self, n_trees: int) -> Iterator[None]:
        previous_count, self.launcher.n_trees = self.launcher.n_trees, n_trees
        try:
            yield
        finally:
            self.launcher.n_trees = previous_count

    def fetch_arrays(self, *arrays: Array) -> Sequence[Array]:
        if len(arrays) == 1:
            return [_copy_to_host(arrays[0])]
        byte_arrays = tuple(map(_as_bytes, arrays))
        sizes = list(map(len, byte_arrays))
        concatenated = self.empty(sum(sizes), "uint8")
        with self.batch_trees(1):
            self.run(concatenate_bytes, max(sizes), byte_arrays, concatenated)
        host_bytes = concatenated.get()
        return [
            np.ndarray(array.shape, array.dtype, host_bytes[stop - size : stop].copy())
            for array, size, stop in zip(arrays, sizes, accumulate(sizes), strict=True)
        ]

    def as_records(self, array: Array) -> Array:
        data = array.view(np.uint8).reshape(*array.shape, array.itemsize)
        return RecordArray(self.asarray(data), array.dtype)

    def empty_records(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return RecordArray(
            self.empty((*np.atleast_1d(shape).tolist(), dtype.itemsize), "uint8"), dtype
        )

    def run(self, kernel: Function, n_items: int, *arguments: Any, cost: int = 1) -> None:
        self.launcher.launch(kernel, self._make_row_grid(n_items, 8), 0, *arguments)

    def _make_row_grid(self, n_items: int, per_multiprocessor: int, shared_bytes: int = 0) -> Grid:
        """Return a grid-stride launch configuration, dividing the blocks among batched trees."""
        n_threads = self.geometry.row_threads
        n_blocks = self.geometry.count_blocks(per_multiprocessor) // self.launcher.n_trees
        return Grid(max(min(n_blocks, -(-n_items // n_threads)), 1), n_threads, shared_bytes)

    def bind_block_kernel(self, kernel: Function, *leading_arguments: Any) -> Callable[..., None]:
        return self.launcher.bind(kernel, Grid(1, self.geometry.row_threads), *leading_arguments)

    def accumulate(
        self, kernel: Function, n_items: int, shape: tuple[int, ...], *arguments: Any
    ) -> Array:
        if shape not in self._totals:
            if len(self._totals) >= 8:
                self._totals.clear()
            n_replicas = int(np.clip(REPLICA_ELEMENTS // math.prod(shape), 1, MAX_REPLICAS))
            self._totals[shape] = (
                self.empty((n_replicas, *shape), "int64"),
                self.empty(shape, "int64"),
            )
        replicas, totals = self._totals[shape]
        replicas.fill(0)
        self.run(kernel, n_items, *arguments, replicas)
        return replicas.sum(axis=0, out=totals)

    def bin_values(
        self,
        values: Array,
        sources: Array,
        targets: Array,
        edges: Edges,
        columns: Array,
        first_row: int,
    ) -> None:
        n_items = binning.count_work_items(len(values), len(sources))
        self.run(binning.bin_values, n_items, values, sources, targets, *edges, columns, first_row)

    def route(self, splits: Array, binned: BinnedMatrix, leaves: Array) -> None:
        self.run(
            prediction.route_rows, leaves.shape[0], splits, binned.columns, binned.sparse, leaves
        )

    def sum_leaves(
        self,
        splits: Array,
        max_nodes: int,
        binned: BinnedMatrix,
        derivatives: tuple[Array, Array, Array],
        bits: int,
        leaves: Array,
    ) -> Array:
        (n_outputs, n_rows), n_trees = derivatives[0].shape, self.launcher.n_trees
        totals = self.as_stack(
            cupy.zeros((n_trees * n_outputs, max_nodes + 1, 2), np.int64), n_trees
        )
        grid = self._make_row_grid(n_rows, 5, 16 * min(max_nodes + 1, leaf_sums.SHARED_NODES))
        arguments = (splits, *binned, *derivatives, bits, leaves, totals)
        self.launcher.launch(leaf_sums.route_and_sum, grid, *arguments)
        return totals

    def predict(self, trees: Trees, tree_range: range, binned: BinnedMatrix, scores: Array) -> None:
        """Add the trees to `scores`, staging rows in shared-memory tiles where that is faster."""
        columns, n_rows, geometry = binned.columns, scores.shape[1], self.geometry
        tile_bytes = len(columns) * prediction.TILE_ROWS
        if (
            columns.itemsize > 1
            or not 0 < MIN_RESIDENT_TILES * tile_bytes <= geometry.shared_bytes
            or len(columns) > MAX_FEATURES_PER_TREE * len(tree_range)
        ):
            arguments = (trees, tree_range.start, tree_range.stop, columns, binned.sparse, scores)
            self.run(prediction.predict, n_rows, *arguments)
            return
        packed = self.empty(trees.splits.shape, "int64")
        self.run(prediction.pack_splits, len(packed), trees.splits, packed)
        n_blocks = geometry.count_blocks(64, -(-n_rows // prediction.TILE_ROWS))
        grid = Grid(n_blocks, prediction.TILE_ROWS, tile_bytes)
        arguments = (trees, packed, tree_range.start, tree_range.stop, columns, scores)
        self.launcher.launch(prediction.predict_from_tiles, grid, *arguments)
