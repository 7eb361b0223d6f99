"""The task that builds one feature block of a node's histogram and searches it for splits."""

from ..jit.primitives import WorkRange
from ..layout import HISTOGRAM_ALIGNMENT, Array, Record, SparseBins
from ..tree.root_cache import uses_cached_gradients
from ..tree.split_search import is_searched
from ..tree.tasks import find_row_block_job, get_row_block_range, get_subrange
from ..tree.workspace import QuantizedGradients, SearchBuffers, TreeState
from .histogram import build_histogram
from .jit.intrinsics import atomic_add, atomic_exchange
from .jit.simd import load, store
from .jit.task_queue import wait_until_equal
from .packed_histogram import count_planes, is_packed, pack_histogram
from .split_search import find_best_split
from .workspace import LOCK, N_MERGED, Blocking, FeatureGroups, Scratch

STAGE_HISTOGRAM, STAGE_SEARCH = 1, 2  # bit flags: the stages that a feature block task runs


def process_feature_block(
    work_range: WorkRange,
    stages: int,
    tree: TreeState,
    search: SearchBuffers,
    quantized: QuantizedGradients,
    blocking: Blocking,
    blocks: Array,
    scratch: Scratch,
    groups: FeatureGroups,
    sparse: SparseBins | None,
    order: Array,
) -> None:
    """Build the histogram of one row block of a node, for one feature block.

    The thread that merges the last row block searches the feature block immediately, while it is in
    cache.

    Args:
        work_range: (task, task count, thread). The task selects a feature block and a row block.
        stages: STAGE_HISTOGRAM, STAGE_SEARCH, or their bitwise OR.
        tree: The tree being grown, with the jobs of this step.
        search: The features, and the outputs: the histogram pool and the split candidates.
        quantized: The packed gradients of the rows.
        blocking: The merge counters and the histogram format.
        blocks: FEATURE_BLOCK[block], the feature blocks of this step.
        scratch: Per-thread buffers.
        groups: The row-major bins of a dense table.
        sparse: The bins of a sparse table, or None.
        order: [depth % 2, row], the row indices of the nodes.
    """
    task, _, thread = work_range
    block_index, row_block = divmod(task, tree.state[0].n_row_blocks)
    job_index = find_row_block_job(tree.state[0], tree.jobs, row_block)
    job, block = tree.jobs[job_index], blocks[block_index]
    start, stop = get_row_block_range(job, tree.spans, row_block)
    is_complete = row_block == job.first_row_block
    if stages & STAGE_HISTOGRAM:
        state, uses_packed = tree.state[0], is_packed(tree, blocking, quantized, job.node)
        histogram = search.pool[tree.nodes[job.node].slot]
        partial_histogram = scratch.partial_histograms[thread]
        rows, features = order[tree.nodes[job.source].depth % 2, start:stop], search.features
        if uses_cached_gradients(state, job):
            cached_words = search.root_cache.packed_gradients[state.output :]
            quantized = QuantizedGradients(
                cached_words,
                quantized.labels,
                quantized.fields,
                quantized.width,
                quantized.n_planes,
            )
        target = (
            (histogram, block.histogram_offset, uses_packed)
            if job.n_row_blocks == 1
            else (partial_histogram, 0, uses_packed)
        )
        build_histogram(rows, groups, sparse, quantized, features, block, scratch, thread, target)
        if job.n_row_blocks > 1:
            planes = histogram[: quantized.n_planes if uses_packed else len(histogram)]
            merge_counters = blocking.merge_counters[job_index, block_index]
            is_complete = _merge_histogram(
                partial_histogram, planes, block, merge_counters, job.n_row_blocks, thread
            )
    if is_complete and stages & STAGE_SEARCH:
        _search_siblings(
            tree,
            search,
            quantized,
            blocking,
            job_index,
            block,
            block_index,
            scratch.feature_histograms[thread],
        )


def _search_siblings(
    tree: TreeState,
    search: SearchBuffers,
    quantized: QuantizedGradients,
    blocking: Blocking,
    job_index: int,
    block: Record,
    block_index: int,
    scratch_histograms: Array,
) -> None:
    """Find the best split in `block` for a job's node, and then for its sibling.

    The sibling's histogram is the parent's minus the node's, computed in place.
    """
    job = tree.jobs[job_index]
    uses_packed = is_packed(tree, blocking, quantized, job.node)
    fields = quantized.fields if uses_packed else blocking.channel_fields
    if job.source != job.node:
        root = search.root_cache.roots[tree.state[0].output]
        _update_root(search.pool[tree.nodes[0].slot], root, count_planes(fields), block)
    for side in range(2):
        node = job.sibling if side else job.node
        if is_searched(tree, node):
            if side:
                parent = search.pool[tree.nodes[node].slot]
                if uses_packed and not is_packed(
                    tree, blocking, quantized, tree.nodes[node].parent
                ):
                    pack_histogram(parent, fields, block)
                child = search.pool[tree.nodes[job.node].slot]
                _subtract_histogram(child, parent, count_planes(fields), block)
            best = search.candidates[job_index, side, block_index]
            find_best_split(
                tree, search, node, fields, blocking.channel_fields, block, scratch_histograms, best
            )


def _merge_histogram(
    partial_histogram: Array,
    histogram: Array,
    block: Record,
    merge_counters: Array,
    n_row_blocks: int,
    thread: int,
) -> bool:
    """Add a row block's sums to the node's histogram, and return whether it was the last block.

    The histogram is locked one segment at a time, and threads start at different segments.
    """
    n_segments = len(merge_counters) - 1
    for step in range(n_segments):
        segment = (thread + step) % n_segments
        start, stop = get_subrange(
            0, block.histogram_size // HISTOGRAM_ALIGNMENT, segment, n_segments
        )
        counters = merge_counters[segment]
        while atomic_exchange(counters, LOCK, 1):
            wait_until_equal(counters, LOCK, 0)
        should_add = counters[N_MERGED] > 0
        for plane in range(len(histogram)):
            sums, addends = histogram[plane, block.histogram_offset :], partial_histogram[plane]
            for element in range(
                start * HISTOGRAM_ALIGNMENT, stop * HISTOGRAM_ALIGNMENT, HISTOGRAM_ALIGNMENT
            ):
                partial_sums = load(addends, element, HISTOGRAM_ALIGNMENT)
                store(
                    sums,
                    element,
                    partial_sums + load(sums, element, HISTOGRAM_ALIGNMENT)
                    if should_add
                    else partial_sums,
                )
        counters[N_MERGED] = (counters[N_MERGED] + 1) % n_row_blocks
        atomic_exchange(counters, LOCK, 0)
    is_last = atomic_add(merge_counters[n_segments], N_MERGED, 1) == n_row_blocks - 1
    if is_last:
        merge_counters[n_segments, N_MERGED] = 0
    return is_last


def _update_root(changes: Array, root: Array, n_planes: int, block: Record) -> None:
    """Add the cached histogram `root` to the delta histogram `changes`. Store the sum in both."""
    for plane in range(n_planes):
        change_sums, cached_sums = changes[plane], root[plane]
        for element in range(
            block.histogram_offset,
            block.histogram_offset + block.histogram_size,
            HISTOGRAM_ALIGNMENT,
        ):
            sums = load(change_sums, element, HISTOGRAM_ALIGNMENT) + load(
                cached_sums, element, HISTOGRAM_ALIGNMENT
            )
            store(change_sums, element, sums)
            store(cached_sums, element, sums)


def _subtract_histogram(child: Array, parent: Array, n_planes: int, block: Record) -> None:
    """Subtract `child` from `parent` in place, for the features of `block`."""
    for plane in range(n_planes):
        parent_sums, child_sums = parent[plane], child[plane]
        for element in range(
            block.histogram_offset,
            block.histogram_offset + block.histogram_size,
            HISTOGRAM_ALIGNMENT,
        ):
            store(
                parent_sums,
                element,
                load(parent_sums, element, HISTOGRAM_ALIGNMENT)
                - load(child_sums, element, HISTOGRAM_ALIGNMENT),
            )
