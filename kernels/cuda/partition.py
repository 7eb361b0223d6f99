"""Partitions the nodes' rows between their children.

A thread block processes one chunk at a time. Each of its warps takes a contiguous range of the
chunk, and preserves the order of those rows.
"""

import numpy as np

from ..jit.stack import get_tree_slice
from ..jit.thread_block import is_first_thread, sync_threads
from ..layout import Array, Record, SparseBins, int64
from ..ops.hashing import HASH_RANGE, is_sampled
from ..ops.routing import get_row_bin, goes_right
from ..tree.root_cache import has_changed, update_cached_gradient
from ..tree.tasks import find_chunk_job
from ..tree.workspace import NONE, START, STOP, SearchBuffers, TreeState
from .jit.threads import FULL_MASK, WARP_BITS, WARP_SIZE, u32
from .jit.toolkit import cuda

ROWS_PER_THREAD = 8  # per chunk; their loads are issued together
_CLEAR_SEGMENT_SIZE = 1024  # elements per channel that a block zeroes in one task


def partition_rows(
    tree: TreeState,
    search: SearchBuffers,
    columns: Array,
    sparse: SparseBins | None,
    row_ids: Array,
    values: Array,
    row_order: Array,
) -> None:
    """Partition the rows of each job's parent, and zero the histograms that the jobs will build.

    For the root, the left side is the row sample, and the right side is the rows whose gradients
    differ from the root cache.

    Args:
        tree: The tree's state. The children's `spans` are extended over their rows.
        search: Its `pool` slots are zeroed, and its `root_cache` is updated.
        columns: [feature, row]: the bins of a dense matrix.
        sparse: The bins of a sparse matrix, or None.
        row_ids: The row identifiers that are hashed for subsampling.
        values: The packed gradients. With a root cache, changed rows get their differences.
        row_order: uint32[depth % 2, row]: row indices, read at the parent's depth and written at
            the children's.
    """
    tree, search, values, row_order = get_tree_slice((tree, search, values, row_order))
    state, nodes, spans = tree.state[0], tree.nodes, tree.spans
    rows = cuda.local.array(ROWS_PER_THREAD, np.uint32)
    thread_offset = (cuda.threadIdx.x >> WARP_BITS) * WARP_SIZE * ROWS_PER_THREAD + cuda.laneid
    for chunk in range(cuda.blockIdx.x, state.n_chunks, cuda.gridDim.x):
        job = tree.jobs[find_chunk_job(state, tree.jobs, chunk)]
        parent, left = int64(nodes[job.node].parent), 0
        first = (chunk - job.first_chunk) * state.chunk_rows + thread_offset
        if parent == NONE:
            masks = _compute_root_masks(
                state, row_ids, values, search.root_cache.packed_gradients, first, rows
            )
        else:
            left, start = int64(nodes[parent].children), spans[parent, START]
            node_rows = row_order[nodes[parent].depth & 1, start : spans[parent, STOP]]
            masks = _compute_child_masks(
                tree.splits[parent], columns, sparse, node_rows, first, rows
            )
        offsets = _reserve_output(spans, left, cuda.popc(masks[0]), cuda.popc(masks[1]))
        _scatter_rows(rows, masks[0], row_order[nodes[left].depth & 1], offsets[0])
        if parent != NONE or state.output != NONE:
            _scatter_rows(rows, masks[1], row_order[nodes[left + 1].depth & 1], offsets[1])
    _clear_histograms(state.n_jobs, tree.jobs, nodes, search.pool)


def _compute_child_masks(
    split: Record,
    columns: Array,
    sparse: SparseBins | None,
    node_rows: Array,
    first: int,
    rows: Array,
) -> tuple[int, int]:
    """Load this thread's `rows`, and return bit masks of those that go left and right."""
    bins, feature = cuda.local.array(ROWS_PER_THREAD, np.uint32), u32(split.feature)
    for item in range(ROWS_PER_THREAD):
        rows[item] = node_rows[u32(min(first + item * WARP_SIZE, len(node_rows) - 1))]
    for item in range(ROWS_PER_THREAD):
        bins[item] = get_row_bin(columns, sparse, feature, rows[item])
    valid_mask = right_mask = 0
    for item in range(ROWS_PER_THREAD):
        valid_mask |= int64(first + item * WARP_SIZE < len(node_rows)) << item
        right_mask |= goes_right(split, bins[item]) << item
    return valid_mask & ~right_mask, valid_mask & right_mask


def _compute_root_masks(
    state: Record, row_ids: Array, values: Array, cached: Array, first: int, rows: Array
) -> tuple[int, int]:
    """Fill this thread's `rows`, and return bit masks of the sampled and the changed ones.

    The root cache is updated for the changed rows.
    """
    sample_mask = changed_mask = 0
    for item in range(ROWS_PER_THREAD):
        row = rows[item] = u32(first + item * WARP_SIZE)
        if row < state.n_rows:
            sampled = 1
            if state.subsample_threshold < HASH_RANGE:
                sampled = int64(is_sampled(state.seed, state.subsample_threshold, row_ids, row))
            sample_mask |= sampled << item
            if state.output != NONE and has_changed(values[0], cached[state.output], row, sampled):
                update_cached_gradient(values[0], cached[state.output], row, sampled)
                changed_mask |= 1 << item
    return sample_mask, changed_mask


def _reserve_output(spans: Array, left: int, n_left: int, n_right: int) -> tuple[int, int]:
    """Extend both children's spans by the block's rows, and return this warp's offset in each."""
    shared = cuda.shared.array(3, np.int32)  # both counts packed, then the two offsets
    counts = np.int32(n_left | n_right << 16)
    for step in range(WARP_BITS):
        counts = np.int32(counts + cuda.shfl_xor_sync(FULL_MASK, counts, 1 << step))
    if is_first_thread():
        shared[0] = 0
    sync_threads()
    prefix = cuda.atomic.add(shared, 0, counts) if cuda.laneid == 0 else np.int32(0)
    sync_threads()
    if is_first_thread():
        n_left, n_right = shared[0] & 0xFFFF, int64(shared[0]) >> 16
        shared[1] = cuda.atomic.add(spans, (left, STOP), n_left)
        shared[2] = cuda.atomic.add(spans, (left + 1, START), -n_right) - n_right if n_right else 0
    sync_threads()
    prefix = cuda.shfl_sync(FULL_MASK, prefix, 0)
    return int64(shared[1]) + (prefix & 0xFFFF), int64(shared[2]) + (prefix >> 16)


def _scatter_rows(rows: Array, mask: int, output: Array, offset: int) -> None:
    """Write the warp's `rows` that `mask` selects to `output` from `offset`, in order."""
    lower_lanes_mask = u32((1 << cuda.laneid) - 1)
    for item in range(ROWS_PER_THREAD):
        is_marked = mask >> item & 1 != 0
        ballot = u32(cuda.ballot_sync(FULL_MASK, is_marked))
        if is_marked:
            output[u32(offset + cuda.popc(u32(ballot & lower_lanes_mask)))] = rows[item]
        offset += int64(cuda.popc(ballot))


def _clear_histograms(n_jobs: int, jobs: Array, nodes: Array, pool: Array) -> None:
    """Zero the histogram of every job's node."""
    n_segments = -(-pool.shape[2] // _CLEAR_SEGMENT_SIZE)
    for task in range(cuda.blockIdx.x, n_jobs * n_segments, cuda.gridDim.x):
        index, segment = divmod(task, n_segments)
        histogram, first = pool[nodes[jobs[index].node].slot], segment * _CLEAR_SEGMENT_SIZE
        stop = min(first + _CLEAR_SEGMENT_SIZE, pool.shape[2])
        for element in range(first + cuda.threadIdx.x, stop, cuda.blockDim.x):
            for channel in range(u32(len(histogram))):
                histogram[channel, np.uint64(element)] = 0
