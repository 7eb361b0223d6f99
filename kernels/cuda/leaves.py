"""Routes each row to its leaf and sums the leaves' gradients and hessians, in one pass."""

import numpy as np

from ..jit.stack import get_tree_slice
from ..jit.thread_block import sync_threads
from ..layout import Array, SparseBins, int64
from ..tree.quantize import GRADIENT_INDEX, HESSIAN_INDEX, compute_scale, quantize_value
from .jit.shared_sums import add_shared, clear_shared, read_shared
from .jit.threads import u32, warp_reduce_sum
from .jit.toolkit import cuda
from .prediction import find_leaf

SHARED_NODES = 2048  # nodes from this index on are summed in global memory


def route_and_sum(
    splits: Array,
    columns: Array,
    sparse: SparseBins | None,
    gradients: Array,
    hessians: Array,
    max_abs: Array,
    bits: int,
    leaves: Array,
    totals: Array,
) -> None:
    """Compute the results of `route_rows` and `sum_leaves` in one kernel.

    Args:
        splits: SPLIT[node].
        columns: [feature, row]: the bins of a dense matrix.
        sparse: The bins of a sparse matrix, or None.
        gradients: [output, row].
        hessians: [output, row].
        max_abs: The maximum absolute gradient and hessian; see `tree.quantize`.
        bits: Values are scaled to at most `2**bits`.
        leaves: Output, [row]: the node index of each row's leaf.
        totals: Output, zeroed int64[output, node, gradient or hessian]. The element after the last
            node receives the sums of absolute values over all rows.
    """
    splits, gradients, hessians = get_tree_slice((splits, gradients, hessians))
    max_abs, leaves, totals = get_tree_slice((max_abs, leaves, totals))
    gradient_scale = compute_scale(max_abs[GRADIENT_INDEX], bits)
    hessian_scale = compute_scale(max_abs[HESSIAN_INDEX], bits)
    table, n_shared = cuda.shared.array(0, np.uint32), u32(min(totals.shape[1], SHARED_NODES))
    for output in range(u32(len(gradients))):
        clear_shared(table, 2 * n_shared)
        sync_threads()
        abs_gradient_sum = hessian_sum = 0
        for index in range(cuda.grid(1), len(leaves), cuda.gridsize(1)):
            row = u32(index)
            gradient = quantize_value(gradients[output, row], gradient_scale)
            hessian = quantize_value(hessians[output, row], hessian_scale)
            abs_gradient_sum, hessian_sum = abs_gradient_sum + abs(gradient), hessian_sum + hessian
            leaf = u32(leaves[row] if output else find_leaf(splits, columns, sparse, row))
            leaves[row] = leaf
            if leaf < n_shared:
                add_shared(table, leaf, 2 * n_shared, gradient)
                add_shared(table, leaf + n_shared, 2 * n_shared, hessian)
            else:
                cuda.atomic.add(totals, (output, leaf, 0), gradient)
                cuda.atomic.add(totals, (output, leaf, 1), hessian)
        abs_gradient_sum = warp_reduce_sum(abs_gradient_sum)
        hessian_sum = warp_reduce_sum(hessian_sum)
        if cuda.laneid == 0:
            cuda.atomic.add(totals, (output, totals.shape[1] - 1, 0), abs_gradient_sum)
            cuda.atomic.add(totals, (output, totals.shape[1] - 1, 1), hessian_sum)
        sync_threads()
        for sum_index in range(int64(cuda.threadIdx.x), 2 * n_shared, cuda.blockDim.x):
            node, derivative = sum_index >> 1, sum_index & 1
            total = read_shared(table, node + derivative * n_shared, 2 * n_shared)
            if total:
                cuda.atomic.add(totals, (output, node, derivative), total)
        sync_threads()
