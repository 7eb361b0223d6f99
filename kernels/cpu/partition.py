"""Partitions a node's rows between its children.

For a node with a large fraction of the rows, reading and writing row lists costs more than scanning
an entire column. Such a node stores its rows as a bitmap, and has a list only if its histogram
needs one. The order within a list is nondeterministic, which does not affect integer sums.
"""

import numpy as np

from ..jit.primitives import WorkRange
from ..layout import Array, Record, SparseBins, int64
from ..tree.tasks import assign_chunk_offsets, find_chunk_job, get_subrange
from ..tree.workspace import COUNT, NONE, START, STOP, TOTAL, TreeState
from .bitmaps import CHUNK_WORDS, VECTOR_WORDS, WORD_BITS, split_bitmap
from .jit.intrinsics import allocate_stack_array
from .root import select_root_rows
from .row_lists import partition_by_split
from .row_ranges import append_bitmap_rows, append_rows
from .workspace import Scratch


def plan_partition(tree: TreeState, bitmaps: Array) -> int:
    """Assign bitmaps to the nodes of this step, and return the number of partition tasks."""
    state, n_bitmap_chunks = tree.state[0], 0
    for job_index in range(state.n_jobs):
        job = tree.jobs[job_index]
        parent = int64(tree.nodes[job.node].parent)
        if parent == NONE:
            tree.nodes[0].bitmap, state.n_bitmaps = 0, 1
        elif not _uses_bitmap_scan(tree, job_index):
            continue
        else:  # the larger child keeps the bitmap
            tree.nodes[_get_sibling(tree, job.node)].bitmap = tree.nodes[parent].bitmap
            for child in (job.node, _get_sibling(tree, job.node)):
                if tree.sums[child, TOTAL, COUNT] * len(bitmaps) < tree.sums[0, TOTAL, COUNT]:
                    tree.nodes[child].bitmap = NONE
                elif child == job.node:
                    tree.nodes[child].bitmap = state.n_bitmaps
                    state.n_bitmaps += 1
        job.n_chunks, n_bitmap_chunks = 0, -(-state.n_rows // state.chunk_rows)
    assign_chunk_offsets(tree)
    return state.n_chunks + n_bitmap_chunks


def _uses_bitmap_scan(tree: TreeState, job_index: int) -> bool:
    """Return whether a job partitions its parent's bitmap.

    That requires a parent with a bitmap, and the parent's first job, that of the smaller child.
    """
    parent = tree.nodes[tree.jobs[job_index].node].parent
    is_first = job_index == 0 or tree.nodes[tree.jobs[job_index - 1].node].parent != parent
    return is_first and tree.nodes[parent].bitmap != NONE


def _get_sibling(tree: TreeState, node: int) -> int:
    return node + 1 if node & 1 else node - 1


def partition_chunk(
    work_range: WorkRange,
    tree: TreeState,
    columns: Array,
    sparse: SparseBins | None,
    row_ids: Array,
    packed_gradients: tuple[Array, Array],
    scratch: Scratch,
    order: Array,
) -> None:
    """Partition one chunk of one node's row list, or the same chunk of every node's bitmap.

    In step 0, select the rows of the root instead.

    Args:
        work_range: (task, task count, thread). List chunks precede bitmap chunks.
        tree: The tree being grown. The row ranges of the children are updated.
        columns: [feature, row], the bins of a dense table.
        sparse: The bins of a sparse table, or None.
        row_ids: The row identifiers that row sampling hashes.
        packed_gradients: The current and the cached packed gradients, for the root cache.
        scratch: The bitmaps, which are updated, and per-thread row buffers.
        order: [depth % 2, row], the row lists. The children's are written.
    """
    task, n_tasks, thread = work_range
    state, bitmaps = tree.state[0], scratch.bitmaps
    if task < state.n_chunks:
        _partition_list(tree, task, columns, sparse, scratch.rows[thread], order)
        return
    n_vectors = bitmaps.shape[1] // VECTOR_WORDS
    first, stop = get_subrange(0, n_vectors, task - state.n_chunks, n_tasks - state.n_chunks)
    chunk = first * VECTOR_WORDS, stop * VECTOR_WORDS
    if state.step == 0:
        select_root_rows(
            tree,
            row_ids,
            packed_gradients,
            bitmaps[0, chunk[0] : chunk[1]],
            chunk[0] * WORD_BITS,
            order,
        )
        return
    for job_index in range(state.n_jobs):
        if _uses_bitmap_scan(tree, job_index):
            _partition_bitmap(tree, tree.jobs[job_index], columns, sparse, bitmaps, chunk, order)


def _partition_list(
    tree: TreeState,
    chunk: int,
    columns: Array,
    sparse: SparseBins | None,
    row_buffers: Array,
    order: Array,
) -> None:
    """Partition one chunk of a parent's row list, and append the rows to its children's lists."""
    job = tree.jobs[find_chunk_job(tree.state[0], tree.jobs, chunk)]
    parent = int64(tree.nodes[job.node].parent)
    parent_node, row_range = tree.nodes[parent], tree.spans[parent]
    start, stop = get_subrange(
        row_range[START], row_range[STOP], chunk - job.first_chunk, job.n_chunks
    )
    rows, left = order[parent_node.depth % 2, start:stop], int64(parent_node.children)
    n_left = partition_by_split(
        tree.splits[parent], columns, sparse, rows, row_buffers[0], row_buffers[1]
    )
    append_rows(tree, left, 0, row_buffers[0, :n_left], 0, order)
    append_rows(tree, left + 1, 1, row_buffers[1, : len(rows) - n_left], 0, order)


def _partition_bitmap(
    tree: TreeState,
    job: Record,
    columns: Array,
    sparse: SparseBins | None,
    bitmaps: Array,
    chunk: tuple[int, int],
    order: Array,
) -> None:
    """Partition the range of words `chunk` of a parent's bitmap between its children.

    The smaller child's rows are moved out, which leaves the larger child's in the parent's bitmap.
    """
    (first, stop) = chunk
    small_child = tree.nodes[job.node]
    large_child = _get_sibling(tree, job.node)
    side, first_row = job.node - tree.nodes[small_child.parent].children, first * WORD_BITS
    parent_rows = bitmaps[tree.nodes[small_child.parent].bitmap, first:stop]
    child_rows = allocate_stack_array(CHUNK_WORDS, np.int64)[: len(parent_rows)]
    if small_child.bitmap != NONE:
        child_rows = bitmaps[small_child.bitmap, first:stop]
    split_bitmap(
        tree.splits[small_child.parent], side, columns, sparse, first_row, parent_rows, child_rows
    )
    append_bitmap_rows(tree, job.node, side, child_rows, first_row, True, order)
    needs_list = job.sibling == NONE or tree.nodes[large_child].bitmap == NONE
    append_bitmap_rows(tree, large_child, 1 - side, parent_rows, first_row, needs_list, order)
