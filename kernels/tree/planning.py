"""Converts splits to nodes and jobs. One thread block runs this, on the tree's device.

A tree grows in steps. Each step partitions the rows, builds the histograms and finds the splits of
a batch of jobs, and then `plan_next_step` creates the next batch from the results. The tree does
not depend on the batch size or the pool size; only its node indices do.
"""

import math

from ..jit.stack import get_tree_index
from ..jit.thread_block import exclusive_scan, get_strided_range, is_first_thread, sync_threads
from ..layout import NEWTON, Array, Record, int64
from ..ops.hashing import COLUMN_SAMPLE, THRESHOLD_SAMPLE, hash32
from .gain import compute_bounded_step
from .grow_policy import enqueue_splittable_nodes, select_nodes_to_expand
from .monotone import compute_child_bounds
from .quantize import GRADIENT_INDEX, HESSIAN_INDEX, compute_scale
from .slots import allocate_slots, assign_slot, free_all_slots, release_slots
from .workspace import (
    CHANGED_ROWS_NODE,
    COUNT,
    FIRST_GRADIENT,
    HESSIAN,
    LEFT,
    NO_SPLIT,
    NONE,
    START,
    STOP,
    TOTAL,
    PerTreeParameters,
    TreeState,
)


def initialize_tree(tree: TreeState, max_abs: Array, params: PerTreeParameters) -> None:
    """Reset `tree` to a single root, and create the job that builds the root's histogram.

    `max_abs` holds the maximum absolute gradient and hessian; see the module `quantize`.
    """
    free_all_slots(tree)
    if is_first_thread():
        _set_tree_parameters(tree.state[0], max_abs, params)
        _initialize_root(tree, params)
    sync_threads()
    allocate_slots(tree)


def _set_tree_parameters(state: Record, max_abs: Array, params: PerTreeParameters) -> None:
    """Copy `params` to `state`, and convert the penalties to the units of the integer sums."""
    hessian_scale = compute_scale(max_abs[HESSIAN_INDEX], params.hessian_bits)
    gradient_scale = hessian_scale
    if state.criterion == NEWTON:
        gradient_scale = compute_scale(max_abs[GRADIENT_INDEX], params.gradient_bits)
    state.seed = params.seed
    state.output = NONE if params.output == NONE else params.output + get_tree_index()
    state.gradient_bits = params.gradient_bits
    coarseness = state.random_thresholds * (hash32(params.seed, THRESHOLD_SAMPLE) & 3)
    state.n_thresholds = 128 >> (2 * coarseness) if coarseness else 0
    state.gain_unit = hessian_scale / gradient_scale / gradient_scale
    state.scaled_l1 = state.l1_regularization * gradient_scale
    state.scaled_l2 = state.l2_regularization * hessian_scale
    state.scaled_min_hessian = int64(min(params.min_hessian * hessian_scale, 2.0**62)) + 1


def _initialize_root(tree: TreeState, params: PerTreeParameters) -> None:
    state = tree.state[0]
    state.step = state.n_pending = state.n_frontier = 0
    state.n_nodes = state.n_leaves = state.n_jobs = 1
    _initialize_leaf(tree, 0, NONE, hash32(params.seed, COLUMN_SAMPLE), 0)
    tree.sums[0, TOTAL, COUNT] = state.n_rows  # an upper bound, until its histogram is built
    _set_job(tree, 0, 0, NONE, state.n_rows)
    if params.output != NONE:
        tree.jobs[0].source, tree.nodes[CHANGED_ROWS_NODE].depth = CHANGED_ROWS_NODE, 1
        tree.spans[CHANGED_ROWS_NODE, START] = tree.spans[CHANGED_ROWS_NODE, STOP] = state.n_rows


def plan_next_step(tree: TreeState, features: Array) -> None:
    """Replace the finished jobs by the next batch, which is empty if the tree is complete.

    `apply_split` must have run for the finished jobs' nodes. `features` is FEATURE[feature].
    """
    state = tree.state[0]
    enqueue_splittable_nodes(tree)
    if is_first_thread():
        state.step += 1
    sync_threads()
    n_expanded = n_jobs = 0  # a node whose children need no job does not count as expanded
    while True:
        first, stop = select_nodes_to_expand(tree, n_expanded)
        if first == stop:
            break
        for index in get_strided_range((stop - first) >> 1):
            left = first + 2 * index
            parent = int64(tree.nodes[left].parent) if left < stop else NONE
            n_child_jobs = 0 if parent == NONE else add_children(tree, features, parent)
            offset, n_added = exclusive_scan(n_child_jobs)
            if n_child_jobs:
                _create_child_jobs(tree, parent, n_jobs + offset)
            n_jobs += n_added
            n_expanded += exclusive_scan(min(n_child_jobs, 1))[1]
            release_slots(tree, parent)
    if is_first_thread():
        state.n_jobs = n_jobs
    sync_threads()
    allocate_slots(tree)


def is_splittable(tree: TreeState, node: int) -> bool:
    """Return whether the depth, row count and class purity of `node` allow a split."""
    state, totals = tree.state[0], tree.sums[node, TOTAL]
    if tree.nodes[node].depth >= state.max_depth or totals[COUNT] < state.min_samples_split:
        return False
    if state.criterion != NEWTON:
        for channel in range(FIRST_GRADIENT, len(totals)):
            if totals[channel] == totals[HESSIAN]:
                return False
    return True


def _initialize_leaf(
    tree: TreeState, index: int, parent: int, seed: int, span_boundary: int
) -> None:
    """Initialize node `index` as a leaf with an empty row span, which partitioning extends."""
    state = tree.state[0]
    node, split = tree.nodes[index], tree.splits[index]
    node.parent, node.seed, node.step = parent, seed, state.step
    node.gain, node.children, node.slot, node.bitmap = NO_SPLIT, 0, NONE, NONE
    node.depth, node.lower, node.upper = 0, -math.inf, math.inf
    if parent != NONE:
        parent_node = tree.nodes[parent]
        node.depth = parent_node.depth + 1
        node.lower = parent_node.lower
        node.upper = parent_node.upper
    split.left = split.feature = split.category_bitset = split.bin = split.gap = 0
    split.missing_right = split.categorical = False
    tree.spans[index, START] = tree.spans[index, STOP] = span_boundary


def add_children(tree: TreeState, features: Array, parent: int) -> int:
    """Initialize the children of `parent`, and return the number of jobs that they need: 0 to 2."""
    state, parent_node, sums = tree.state[0], tree.nodes[parent], tree.sums
    left = int64(parent_node.children)
    right = left + 1
    for side in range(2):
        _initialize_leaf(
            tree, left + side, parent, hash32(parent_node.seed, side), tree.spans[parent, side]
        )
    for channel in range(sums.shape[2]):
        sums[left, TOTAL, channel] = sums[parent, LEFT, channel]
        sums[right, TOTAL, channel] = sums[parent, TOTAL, channel] - sums[parent, LEFT, channel]

    monotone_type = features[tree.splits[parent].feature].monotone_type
    if monotone_type:
        values = (
            _compute_node_value(tree, parent_node, left),
            _compute_node_value(tree, parent_node, right),
        )
        bounds = compute_child_bounds(
            (parent_node.lower, parent_node.upper), values[0], values[1], monotone_type
        )
        tree.nodes[left].lower, tree.nodes[left].upper = bounds[0]
        tree.nodes[right].lower, tree.nodes[right].upper = bounds[1]

    if state.n_leaves + 1 == state.max_leaves or not (
        is_splittable(tree, left) or is_splittable(tree, right)
    ):
        return 0
    return 2 if parent_node.slot == NONE else 1


def _compute_node_value(tree: TreeState, parent: Record, node: int) -> float:
    totals = tree.sums[node, TOTAL]
    return compute_bounded_step(tree.state[0], parent, totals[FIRST_GRADIENT], totals[HESSIAN])


def _create_child_jobs(tree: TreeState, parent: int, first_job: int) -> None:
    """Create the jobs for the children of `parent`, from index `first_job`.

    If the parent's histogram is still in the pool, the larger child takes its slot for histogram
    subtraction. Otherwise both histograms are built from rows.
    """
    parent_node = tree.nodes[parent]
    smaller_child = int64(parent_node.children)
    larger_child = smaller_child + 1
    if tree.sums[smaller_child, TOTAL, COUNT] > tree.sums[larger_child, TOTAL, COUNT]:
        smaller_child, larger_child = larger_child, smaller_child

    n_rows = tree.spans[parent, STOP] - tree.spans[parent, START]
    if parent_node.slot == NONE:
        _set_job(tree, first_job, smaller_child, NONE, n_rows)
        _set_job(tree, first_job + 1, larger_child, NONE, 0)
    else:
        assign_slot(tree, larger_child, parent_node.slot)
        parent_node.slot = NONE
        _set_job(tree, first_job, smaller_child, larger_child, n_rows)


def _set_job(
    tree: TreeState, index: int, node: int, sibling: int, n_rows_to_partition: int
) -> None:
    job = tree.jobs[index]
    job.node, job.sibling, job.source = node, sibling, node
    job.n_chunks = -(-n_rows_to_partition // tree.state[0].chunk_rows)
