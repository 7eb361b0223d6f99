"""The interface between the boosting loops and a device."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

import numpy as np

from ..kernels.jit.compiler import Function, fuse_elementwise
from ..kernels.layout import Array, SparseBins, Trees
from ..kernels.tree.quantize import sum_leaves
from .communicator import Communicator

type Namespace = Any  # an array API namespace
type Shape = int | tuple[int, ...]

_NULL_CONTEXT = nullcontext()


class BinnedMatrix(NamedTuple):
    """The bins of a table, on a device.

    For a dense table `sparse` is None. For a sparse table `columns` is empty.
    """

    columns: Array  # [feature, row]
    sparse: SparseBins | None


class Edges(NamedTuple):
    """The bin edges of all features, concatenated.

    Feature `f` has the ascending edges `values[starts[f]:starts[f + 1]]`. `values` is padded at the
    end with a few infinities.
    """

    values: Array
    starts: Array


class Backend(ABC):
    """Allocates arrays and launches kernels on one device.

    It is a context manager, which holds the device and the threads for one fit or prediction.
    """

    name: str
    xp: Namespace
    device: Any
    block_bytes = 2**24  # size of the table blocks that are converted or transferred at a time
    required_bytes = 0  # memory estimate of the current fit, for out-of-memory messages
    n_host_threads = 1  # threads that `parallel_map` uses
    max_stacked_rows = 0  # limit on n_rows * n_trees for trees that share a launch
    n_batched_trees = 1  # trees that each launch currently processes; see `batch_trees`

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, error_type: Any, error: Any, traceback: Any) -> None: ...

    def empty(self, shape: Shape, dtype: str) -> Array:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def zeros(self, shape: Shape, dtype: str) -> Array:
        return self.xp.zeros(shape, dtype=getattr(self.xp, dtype), device=self.device)

    def aligned_zeros(self, shape: tuple[int, ...], dtype: str) -> Array:
        """Return a zero-filled array that is aligned to a cache line."""
        return self.zeros(shape, dtype)

    def as_stack(self, concatenated: Array, n_trees: int) -> Array:
        """Return, as a kernel argument, an array with one slice per tree along its first axis."""
        return concatenated

    def empty_stack(self, n_trees: int, shape: Shape, dtype: str | np.dtype[Any]) -> Array:
        """Allocate a stack of `n_trees` uninitialized slices, each of the given `shape`.

        `dtype` is the name of a numeric type, or a structured NumPy dtype.
        """
        length, *trailing_shape = np.atleast_1d(shape).tolist()
        allocate: Any = self.empty if isinstance(dtype, str) else self.empty_records
        return self.as_stack(allocate((n_trees * length, *trailing_shape), dtype), n_trees)

    def batch_trees(self, n_trees: int) -> AbstractContextManager[None]:
        """Return a context in which every launch processes the first `n_trees` of its stacks."""
        return _NULL_CONTEXT

    def empty_columns(self, n_features: int, n_rows: int, dtype: str) -> Array:
        """Allocate `BinnedMatrix.columns`, with any padding that the kernels require."""
        return self.empty((n_features, n_rows), dtype)

    def index_sparse(self, sparse: SparseBins) -> SparseBins:
        """Return `sparse` with any additional index that this device's kernels require."""
        return sparse

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """Move a NumPy or CuPy array to this device. An array that is there is not copied."""

    @abstractmethod
    def fetch_arrays(self, *arrays: Array) -> Sequence[Array]:
        """Return the arrays on the host, in one transfer. They may share the inputs' memory."""

    def to_host(self, array: Array) -> Array:
        """Return one array on the host. It may share memory with `array`."""
        return self.fetch_arrays(array)[0]

    @abstractmethod
    def as_records(self, array: Array) -> Array:
        """Move a structured host array to this device, for kernels and `fetch_arrays` only."""

    @abstractmethod
    def empty_records(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Allocate an uninitialized structured array, of the type that `as_records` returns."""

    def allreduce(self, communicator: Communicator, operation: Any, array: Array) -> None:
        """Reduce a device array in place across all workers, with the NumPy ufunc `operation`."""
        if not communicator.is_single_worker:
            host_array = np.require(self.to_host(array), requirements=["C", "W"])
            communicator.allreduce_in_place(operation, host_array)
            array[...] = self.asarray(host_array)

    def parallel_map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Apply `function` to every item, on several threads if the device benefits."""
        return [function(item) for item in items]

    @abstractmethod
    def run(self, kernel: Function, n_items: int, *arguments: Any, cost: int = 1) -> None:
        """Launch a portable kernel. `cost` estimates the CPU nanoseconds per item."""

    @abstractmethod
    def bind_block_kernel(self, kernel: Function, *leading_arguments: Any) -> Callable[..., None]:
        """Return a function that launches `kernel` on one thread block (one thread on the CPU).

        The function takes the arguments that follow `leading_arguments`.
        """

    def count_steps_per_launch(self, n_items: int, cost: int) -> int:
        """Return the maximum steps per item in one launch, which Ctrl-C cannot interrupt.

        `cost` estimates the CPU nanoseconds per step.
        """
        return sys.maxsize

    @abstractmethod
    def accumulate(
        self, kernel: Function, n_items: int, shape: tuple[int, ...], *arguments: Any
    ) -> Array:
        """Launch a portable reduction kernel, and return its int64 totals of the given `shape`.

        The kernel's last argument is an array `[replica, *shape]` to which it adds. The result is
        the sum over replicas, and is valid until the next call.
        """

    def map_rows(self, step: Function, outputs: Sequence[Array], *inputs: Any) -> None:
        """Store `step(xp, *inputs)`, an element-wise array API function, in `outputs`.

        The step is compiled into one pass over the rows; see `kernels.scalar_api`.
        """
        # `shapes` gets one code per input, as `fuse_elementwise` describes.
        n_rows, shapes = outputs[0].shape[0], ""
        output_codes = {id(output): str(index) for index, output in enumerate(outputs)}
        for value in inputs:
            if isinstance(value, (int, float)):
                shapes += "n"
            else:
                shapes += output_codes.get(id(value), "r" if value.shape[0] == n_rows else "b")
        self.run(fuse_elementwise(step, len(outputs), shapes), n_rows, *outputs, *inputs)

    def compute_rows(self, step: Function, *inputs: Any, dtype: str = "float64") -> Array:
        """Return the result of `map_rows` in a new array with the length of the first input."""
        output = self.empty(inputs[0].shape[0], dtype)
        self.map_rows(step, (output,), *inputs)
        return output

    @abstractmethod
    def bin_values(
        self,
        values: Array,
        sources: Array,
        targets: Array,
        edges: Edges,
        columns: Array,
        first_row: int,
    ) -> None:
        """Bin `values[:, sources[i]]` into `columns[targets[i], first_row:]`."""

    @abstractmethod
    def route(self, splits: Array, binned: BinnedMatrix, leaves: Array) -> None:
        """Store in `leaves` the index of the leaf that each row reaches in one tree."""

    def sum_leaves(
        self,
        splits: Array,
        max_nodes: int,
        binned: BinnedMatrix,
        derivatives: tuple[Array, Array, Array],
        bits: int,
        leaves: Array,
    ) -> Array:
        """Route the rows into `leaves`, and return the derivative totals `[output, node, 2]`.

        `derivatives` holds the gradients, the hessians and their maximum magnitudes. Totals are
        fixed-point with `bits` bits per row. Index `max_nodes` holds the sums of magnitudes.
        """
        self.route(splits, binned, leaves)
        shape = derivatives[0].shape[0], max_nodes + 1, 2
        return self.accumulate(sum_leaves, leaves.shape[0], shape, leaves, *derivatives, bits)

    @abstractmethod
    def predict(self, trees: Trees, tree_range: range, binned: BinnedMatrix, scores: Array) -> None:
        """Add the leaf values of the trees in `tree_range`, in order, to `scores[output, row]`."""
