"""Runs the planner on the device, so that the host need not read a tree until it is grown.

Both kernels run with one thread block per tree.
"""

from ..jit.stack import get_tree_slice
from ..jit.thread_block import get_strided_range, sync_threads
from ..layout import Array, int64
from ..tree.grow_policy import get_task_node
from ..tree.planning import initialize_tree, plan_next_step
from ..tree.split_search import apply_split, is_searched, select_best_candidate
from ..tree.tasks import assign_chunk_offsets, assign_row_blocks
from ..tree.workspace import NO_SPLIT, NONE, PerTreeParameters, SearchBuffers, TreeState
from .histogram import BLOCK_ROWS
from .jit.target import launch_bounds
from .jit.threads import WARP_BITS, warp_argmax
from .jit.toolkit import cuda


@launch_bounds(512)
def start_growth(tree: TreeState, max_abs: Array, params: PerTreeParameters) -> None:
    """Reset `tree` to a single root, and assign the tasks of its first step.

    `max_abs` holds the maximum absolute gradient and hessian; see `tree.quantize`.
    """
    tree = get_tree_slice(tree)
    initialize_tree(tree, get_tree_slice(max_abs), params)
    _assign_task_offsets(tree)


@launch_bounds(512)
def advance_growth(tree: TreeState, search: SearchBuffers) -> None:
    """Apply the best of `search.candidates` to this step's nodes, and plan the next step.

    This does nothing if `tree` is complete.
    """
    tree, search = get_tree_slice((tree, search))
    if tree.state[0].n_jobs:
        _apply_best_splits(tree, search)
        sync_threads()
        plan_next_step(tree, search.features)
        _assign_task_offsets(tree)


def _assign_task_offsets(tree: TreeState) -> None:
    assign_chunk_offsets(tree)
    assign_row_blocks(tree, BLOCK_ROWS)


def _apply_best_splits(tree: TreeState, search: SearchBuffers) -> None:
    """Apply each node's best candidate. With enough threads, up to a warp searches each node."""
    n_tasks, lane_bits = 2 * tree.state[0].n_jobs, WARP_BITS
    while lane_bits and n_tasks << lane_bits > cuda.blockDim.x:
        lane_bits -= 1
    n_lanes = 1 << lane_bits
    for item in get_strided_range(n_tasks << lane_bits):
        task, lane = item >> lane_bits, item & (n_lanes - 1)
        node, candidates = get_task_node(tree, task), search.candidates[task >> 1, task & 1]
        best_gain, feature = NO_SPLIT, 0
        for index in range(lane, len(candidates) if is_searched(tree, node) else 0, n_lanes):
            if candidates[index].noisy_gain > best_gain:
                best_gain, feature = candidates[index].noisy_gain, index
        feature = int64(warp_argmax(best_gain, feature, n_lanes)[1])
        sync_threads()
        if lane == 0 and node != NONE:
            best = candidates[
                feature + select_best_candidate(tree, node, candidates[feature : feature + 1])
            ]
            feature_info, slot = search.features[best.feature], tree.nodes[node].slot
            histogram = search.pool[
                slot,
                :,
                feature_info.histogram_offset : feature_info.histogram_offset
                + feature_info.histogram_size,
            ]
            apply_split(tree, node, best, feature_info, histogram)
