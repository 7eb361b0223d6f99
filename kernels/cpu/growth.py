"""Grows an entire tree in one compiled call."""

from ..layout import Array, SparseBins
from ..tree.planning import initialize_tree, plan_next_step
from ..tree.split_search import apply_split, select_best_candidate
from ..tree.tasks import assign_row_blocks
from ..tree.workspace import (
    COUNT,
    FLUSH_ROWS,
    NO_SPLIT,
    NONE,
    START,
    STOP,
    TOTAL,
    PerTreeParameters,
    QuantizedGradients,
    SearchBuffers,
    TreeState,
)
from .feature_block import STAGE_HISTOGRAM, STAGE_SEARCH, process_feature_block
from .jit.task_queue import KEEP_ALIVE, make_task, run_in_parallel
from .packed_histogram import is_packed, unpack_histogram
from .partition import partition_chunk, plan_partition
from .workspace import Blocking, FeatureGroups, Scratch

_partition_task, _feature_block_task = make_task(partition_chunk), make_task(process_feature_block)


def grow_tree(
    queue: Array,
    tree: TreeState,
    search: SearchBuffers,
    quantized: QuantizedGradients,
    blocking: Blocking,
    scratch: Scratch,
    groups: FeatureGroups,
    columns: Array,
    sparse: SparseBins | None,
    row_ids: Array,
    order: Array,
    max_abs: Array,
    start: PerTreeParameters,
    is_single: bool,
) -> int:
    """Run growth steps until the tree is complete, and return 0.

    In distributed training, return the number of jobs as soon as their local histograms are built.
    The caller then allreduces the histograms and calls again.

    Args:
        queue: The thread pool's task queue.
        tree: Output, the tree being grown. A new tree starts if it has no jobs.
        search: The features, the histogram pool and the split candidates.
        quantized: The packed gradients of the rows.
        blocking: The division of the features into blocks.
        scratch: Per-thread buffers and the row bitmaps.
        groups: The row-major bins of a dense table, for histograms.
        columns: [feature, row], the bins of a dense table, for partitioning.
        sparse: The bins of a sparse table, or None.
        row_ids: The row identifiers that row sampling hashes.
        order: Scratch buffer [depth % 2, row], for the row indices of the nodes.
        max_abs: The maximum absolute gradient and hessian.
        start: The settings that vary per tree.
        is_single: Whether this process holds all the rows.
    """
    state, stages = tree.state[0], STAGE_SEARCH
    if state.n_jobs == 0:
        initialize_tree(tree, max_abs, start)
        stages = STAGE_HISTOGRAM
    queue[KEEP_ALIVE] = 1
    while state.n_jobs:
        if stages == STAGE_HISTOGRAM:
            packed_gradients = quantized.values, search.root_cache.packed_gradients
            arguments = (tree, columns, sparse, row_ids, packed_gradients, scratch, order)
            run_in_parallel(
                queue, _partition_task(arguments), plan_partition(tree, scratch.bitmaps)
            )
            if state.step == 0:  # a tighter bound on the number of rows to sum
                row_range = tree.spans[tree.jobs[0].source]
                tree.sums[0, TOTAL, COUNT] = row_range[STOP] - row_range[START]
            stages = STAGE_HISTOGRAM | STAGE_SEARCH if is_single else STAGE_HISTOGRAM
        n_rows = _count_step_rows(tree)
        blocks = (
            blocking.large_blocks
            if n_rows >= blocking.min_large_step_rows
            else blocking.small_blocks
        )
        n_row_blocks = -(-blocking.target_task_count // len(blocks))
        assign_row_blocks(tree, max(-(-n_rows // n_row_blocks), FLUSH_ROWS))
        block_arguments = (
            stages,
            tree,
            search,
            quantized,
            blocking,
            blocks,
            scratch,
            groups,
            sparse,
            order,
        )
        run_in_parallel(
            queue, _feature_block_task(block_arguments), state.n_row_blocks * len(blocks)
        )
        if stages == STAGE_HISTOGRAM:
            break
        for job_index in range(state.n_jobs):
            for side in range(2):
                node = tree.jobs[job_index].sibling if side else tree.jobs[job_index].node
                if node != NONE:
                    uses_packed = is_packed(tree, blocking, quantized, node)
                    fields = quantized.fields if uses_packed else blocking.channel_fields
                    candidates = search.candidates[job_index, side, : len(blocks)]
                    _apply_best_split(tree, search, node, fields, candidates, scratch)
        plan_next_step(tree, search.features)
        stages = STAGE_HISTOGRAM
    queue[KEEP_ALIVE] = 0
    return state.n_jobs


def _count_step_rows(tree: TreeState) -> int:
    """Return the total row count of the nodes whose histograms this step builds."""
    n_rows = 0
    for job_index in range(tree.state[0].n_jobs):
        n_rows += tree.sums[tree.jobs[job_index].node, TOTAL, COUNT]
    return n_rows


def _apply_best_split(
    tree: TreeState,
    search: SearchBuffers,
    node: int,
    fields: Array,
    candidates: Array,
    scratch: Scratch,
) -> None:
    """Select the best of the feature blocks' `candidates`, and record it as the split of `node`."""
    best = candidates[select_best_candidate(tree, node, candidates)]
    feature_info = search.features[best.feature]
    feature_histogram = scratch.feature_histograms[0, 0]
    if node == 0 or best.noisy_gain != NO_SPLIT:
        histogram = search.pool[tree.nodes[node].slot]
        unpack_histogram(
            histogram,
            fields,
            feature_info.histogram_offset,
            feature_info.histogram_size,
            feature_histogram,
        )
        apply_split(
            tree, node, best, feature_info, feature_histogram[:, : feature_info.histogram_size]
        )
