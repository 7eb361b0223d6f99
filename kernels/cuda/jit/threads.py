"""Warp-level and block-level primitives: synchronization, scans and reductions."""

from typing import Any

import numpy as np
from llvmlite import ir

from ...layout import int64
from .toolkit import cuda, intrinsic, types

u32: Any = np.uint32  # an index of this type takes the fewest instructions
i32: Any = np.int32

WARP_BITS = 5
WARP_SIZE = 2**WARP_BITS
FULL_MASK = 2**WARP_SIZE - 1
MAX_WARPS = 32  # in a block
SHARED_ADDRESS_SPACE = 3  # in NVVM


def get_strided_range(n_items: int) -> range:
    """Return this thread's block-strided indices.

    Every thread gets the same number of indices, so some may be `n_items` or greater.
    """
    thread = int64(cuda.threadIdx.x)
    return range(thread, thread + n_items, cuda.blockDim.x)


def is_first_thread() -> bool:
    """Return whether this is thread 0 of the block."""
    return cuda.threadIdx.x == 0


def sync_threads() -> None:
    """Synchronize the block."""
    cuda.syncthreads()


@intrinsic
def _get_warp_scratch(typing_context: Any) -> tuple[Any, Any]:
    """Return a pointer to one int64 per warp in shared memory.

    `cuda.shared.array` does not link in a function with several callers.
    """

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int64_type = ir.IntType(64)
        scratch = ir.GlobalVariable(
            builder.module, ir.ArrayType(int64_type, MAX_WARPS), "words", SHARED_ADDRESS_SPACE
        )
        scratch.linkage, scratch.initializer = "internal", scratch.value_type(ir.Undefined)
        return builder.addrspacecast(scratch, int64_type.as_pointer())

    return types.CPointer(types.int64)(), codegen


def exclusive_scan(value: int) -> tuple[int, int]:
    """Synchronize the block. Return the exclusive prefix sum of `value` and the block total."""
    inclusive_sum = _warp_inclusive_scan(int64(value))
    exclusive_sum = inclusive_sum - int64(value)
    total = cuda.shfl_sync(FULL_MASK, inclusive_sum, WARP_SIZE - 1)
    if cuda.blockDim.x > WARP_SIZE:
        warp_totals, warp = _get_warp_scratch(), u32(cuda.threadIdx.x >> WARP_BITS)
        if cuda.laneid == 0:
            warp_totals[warp] = total
        cuda.syncthreads()
        is_valid_warp = cuda.laneid < cuda.blockDim.x >> WARP_BITS
        inclusive_sum = _warp_inclusive_scan(warp_totals[u32(cuda.laneid)] if is_valid_warp else 0)
        exclusive_sum += cuda.shfl_sync(FULL_MASK, inclusive_sum, warp) - total
        total = cuda.shfl_sync(FULL_MASK, inclusive_sum, WARP_SIZE - 1)
    cuda.syncthreads()
    return exclusive_sum, total


def _warp_inclusive_scan(value: int) -> int:
    """Return the sum of `value` over this lane and all lower lanes."""
    for step in range(WARP_BITS):
        preceding_sum = cuda.shfl_up_sync(FULL_MASK, value, 1 << step)
        value += preceding_sum if cuda.laneid >= 1 << step else 0
    return value


def warp_reduce_sum(value: int) -> int:
    """Return the sum of `value` over the warp, in every lane."""
    for step in range(WARP_BITS):
        value += cuda.shfl_xor_sync(FULL_MASK, value, 1 << step)
    return value


def warp_argmax(value: float, index: int, n_lanes: int) -> tuple[float, Any]:
    """Return the maximum `value` and its `index` within each group of `n_lanes` adjacent lanes.

    `n_lanes` is a power of two. Among ties, the lowest `index` is returned.
    """
    lane_mask, index = n_lanes >> 1, i32(index)
    while lane_mask:
        other_value = cuda.shfl_xor_sync(FULL_MASK, value, lane_mask)
        other_index = cuda.shfl_xor_sync(FULL_MASK, index, lane_mask)
        if other_value > value or (other_value == value and other_index < index):
            value, index = other_value, other_index
        lane_mask >>= 1
    return value, index
