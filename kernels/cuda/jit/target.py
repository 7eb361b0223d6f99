"""Compiles kernels for CUDA: Numba emits PTX, and nvJitLink assembles it for an architecture."""

import re
from collections.abc import Callable
from typing import Any

from cuda.core import Linker, LinkerOptions, ObjectCode

from ...jit import primitives, stack, thread_block
from ...jit.compiler import Compiler, Function
from ...jit.indices import make_indices_unsigned
from ...jit.primitives import WorkRange
from ...layout import Array
from . import stack as grid_stack
from . import threads
from .arguments import TypeKey, to_numba_type
from .threads import FULL_MASK, WARP_SIZE
from .toolkit import cuda, rewrites

_MAX_PTX_ARCH = 80  # kernels use no newer feature, so later architectures share this PTX


@rewrites.register_rewrite("after-inference")
class _UnsignedIndices(rewrites.Rewrite):
    """A Numba pass that makes array indices unsigned, in this library's kernels only.

    It changes the call types on construction, and matches no block to rewrite.
    """

    def __init__(self, state: Any):
        if hasattr(state.func_id.func, "is_linked"):
            make_indices_unsigned(state.calltypes)


def _get_thread_range(work_range: WorkRange, n_items: int) -> range:
    return range(cuda.grid(1), n_items, cuda.gridsize(1))


def _get_replica_index(work_range: WorkRange, totals: Array) -> int:
    return cuda.grid(1) % len(totals)


def _add_to_total(totals: Array, index: Any, value: int) -> None:
    cuda.atomic.add(totals, index, value)


def _update_maximum(maxima: Array, index: int, value: int) -> None:
    """Update `maxima[index]` atomically after a warp reduction. All lanes must make the call."""
    lane_mask = WARP_SIZE // 2
    while lane_mask:
        value = max(value, cuda.shfl_xor_sync(FULL_MASK, value, lane_mask))
        lane_mask >>= 1
    if cuda.laneid == 0:
        cuda.atomic.max(maxima, index, value)


def _multiply(a: float, b: float) -> float:
    return cuda.libdevice.dmul_rn(a, b)


def _multiply_add(a: float, b: float, c: float) -> float:
    return cuda.libdevice.fma_rn(a, b, c)


_compiler = Compiler(
    cuda.jit(device=True),
    {
        primitives.get_thread_range: _get_thread_range,
        primitives.get_replica_index: _get_replica_index,
        primitives.add_to_total: _add_to_total,
        primitives.update_maximum: _update_maximum,
        primitives.multiply: _multiply,
        primitives.multiply_add: _multiply_add,
        stack.get_tree_slice: grid_stack.get_tree_slice,
        stack.get_tree_index: grid_stack.get_tree_index,
        thread_block.get_strided_range: threads.get_strided_range,
        thread_block.is_first_thread: threads.is_first_thread,
        thread_block.sync_threads: threads.sync_threads,
        thread_block.exclusive_scan: threads.exclusive_scan,
    },
)


def launch_bounds(n_threads: int, n_blocks: int = 1) -> Callable[[Function], Function]:
    """Limit a kernel's registers, so that a multiprocessor holds `n_blocks` of `n_threads`."""

    def set_bounds(kernel: Function) -> Function:
        kernel.launch_bounds = n_threads, n_blocks
        return kernel

    return set_bounds


def get_entry_name(kernel: Function) -> str:
    """Return the kernel's name for the driver and profilers, which replaces the mangled name."""
    return f"accelboost_{kernel.__name__}"


def to_ptx(kernel: Function, type_keys: tuple[TypeKey, ...], arch: int) -> str:
    """Compile `kernel` to PTX. `arch` is a compute capability, such as 90.

    NVVM optimises the kernel together with all its callees, so link-time optimisation would only
    compile it a second time.
    """
    signature = tuple(map(to_numba_type, type_keys))
    capability = divmod(min(arch, _MAX_PTX_ARCH), 10)
    linked, bounds = _compiler.link(kernel), getattr(kernel, "launch_bounds", None)
    ptx: str = cuda.compile_ptx(linked, signature, cc=capability, launch_bounds=bounds)[0]
    [mangled_name] = re.findall(r"\.entry (\w+)", ptx)
    return ptx.replace(mangled_name, get_entry_name(kernel))


def create_linker(ptx: str, arch: int, *options: str) -> Linker:
    """Return a linker that assembles `ptx` for the compute capability `arch`.

    It adds no fused multiply-adds, so the PTX determines every rounding. Line information embeds
    the PTX in the machine code, for profilers and the tests' emulator.
    """
    linker_options = LinkerOptions(
        arch=f"sm_{arch}", lineinfo=True, ptxas_options=["--fmad=false", *options]
    )
    return Linker(ObjectCode.from_ptx(ptx.encode()), options=linker_options)


def to_cubin(kernel: Function, type_keys: tuple[TypeKey, ...], arch: int) -> bytes:
    """Compile `kernel` to a cubin, which unlike PTX loads on a driver older than the toolkit."""
    return bytes(create_linker(to_ptx(kernel, type_keys, arch), arch).link("cubin").code)
