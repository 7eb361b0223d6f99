"""Launches kernels through the CUDA driver API, on CuPy's memory and stream."""

from array import array
from typing import Any, NamedTuple, Self

import cupy
from cuda.bindings import driver

from ...kernels.cuda.jit.arguments import TypeKey, pack_argument
from ...kernels.jit.compiler import Function
from .code_cache import check_status, load_kernel

MAX_PARAMETERS = 512  # of 8 bytes each


class Geometry(NamedTuple):
    """The limits of a device, and the block size for each family of kernels.

    Kernels use grid-stride loops, so results do not depend on the grid.
    """

    n_multiprocessors: int
    shared_bytes: int  # maximum shared memory per block
    row_threads: int = 256  # every block size is a multiple of the warp size
    histogram_threads: int = 640  # a multiple of 128
    search_threads: int = 256
    planning_threads: int = 512

    @classmethod
    def from_device(cls, gpu: int) -> Self:
        """Query the multiprocessor count and the shared memory limit of `gpu`."""
        device_attribute = driver.CUdevice_attribute
        attributes = (
            device_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            device_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )
        return cls(
            *(cupy.cuda.runtime.deviceGetAttribute(attribute, gpu) for attribute in attributes)
        )

    def count_blocks(self, per_multiprocessor: int, n_tasks: int = 2**31) -> int:
        """Return a block count of `per_multiprocessor` per SM, clipped to [1, `n_tasks`]."""
        return max(min(per_multiprocessor * self.n_multiprocessors, n_tasks), 1)


class Grid(NamedTuple):
    """The launch configuration of a kernel."""

    n_blocks: int
    n_threads: int
    shared_bytes: int = 0  # dynamic shared memory per block


class Launcher:
    """Enqueues kernels on the current CuPy stream of `gpu`, which must be the current device."""

    def __init__(self, gpu: int, geometry: Geometry):
        self._gpu, self._shared_bytes = gpu, geometry.shared_bytes
        self._stream = driver.CUstream(cupy.cuda.get_current_stream().ptr)
        self.n_trees = 1  # trees per launch; the y dimension of the grid
        # The driver takes one pointer per parameter. Each launch copies its values to this buffer.
        self._parameters = array("q", bytes(8 * MAX_PARAMETERS))
        address = self._parameters.buffer_info()[0]
        self._pointers = array("q", range(address, address + 8 * MAX_PARAMETERS, 8))
        self._pointers_address = self._pointers.buffer_info()[0]

    def bind(self, kernel: Function, grid: Grid, *arguments: Any) -> "BoundKernel":
        """Pack the leading `arguments` of `kernel` once, for repeated launches."""
        return BoundKernel(self, kernel, grid, arguments)

    def launch(self, kernel: Function, grid: Grid, *arguments: Any) -> None:
        self.bind(kernel, grid, *arguments)()

    def load_function(
        self, kernel: Function, argument_types: tuple[TypeKey, ...], grid: Grid
    ) -> driver.CUfunction:
        return load_kernel(
            kernel, argument_types, self._gpu, self._shared_bytes if grid.shared_bytes else 0
        )

    def enqueue(
        self, kernel: Function, function: driver.CUfunction, grid: Grid, parameters: Any
    ) -> None:
        """Launch the loaded `function` asynchronously with packed 64-bit `parameters`."""
        self._parameters[: len(parameters)] = parameters
        dimensions = (grid.n_blocks, self.n_trees, 1, grid.n_threads, 1, 1, grid.shared_bytes)
        check_status(
            driver.cuLaunchKernel(function, *dimensions, self._stream, self._pointers_address, 0),
            kernel,
        )


class BoundKernel:
    """A kernel whose leading arguments are packed, and kept alive by this object.

    Each call enqueues the kernel once, with the trailing arguments of that call.
    """

    def __init__(
        self, launcher: Launcher, kernel: Function, grid: Grid, leading_arguments: tuple[Any, ...]
    ):
        self.kernel, self.arguments = kernel, leading_arguments
        self._launcher, self._grid = launcher, grid
        self._parameters = array("q")
        self._argument_types = pack_argument(leading_arguments, self._parameters)[1]
        # Loaded functions, keyed by the types of the trailing arguments.
        self._functions: dict[tuple[TypeKey, ...], driver.CUfunction] = {}

    def __call__(self, *trailing_arguments: Any) -> None:
        parameters, argument_types = self._parameters, ()
        if trailing_arguments:
            parameters = parameters[:]
            argument_types = pack_argument(trailing_arguments, parameters)[1]
        if argument_types not in self._functions:
            self._functions[argument_types] = self._launcher.load_function(
                self.kernel, self._argument_types + argument_types, self._grid
            )
        self._launcher.enqueue(self.kernel, self._functions[argument_types], self._grid, parameters)
