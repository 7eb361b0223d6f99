"""Variable-depth traversal of many tree paths together, one level at a time.

Short loops without unpredictable branches let the processor overlap their loads.
"""

import numpy as np

from ..jit.primitives import WorkRange, get_thread_range
from ..layout import Array, SparseBins, Trees
from ..ops.routing import get_row_bin, goes_right
from .bin_vectors import VECTOR_ROWS
from .jit.intrinsics import allocate_stack_array

TREE_BLOCK = 64  # trees traversed together; their paths stay in the L1 cache


def traverse_to_leaves(
    splits: Array,
    roots: Array | None,
    columns: Array,
    sparse: SparseBins | None,
    row: int,
    nodes: Array,
) -> None:
    """Advance each entry of `nodes`, in place, to a leaf.

    Args:
        splits: SPLIT[node].
        roots: [path], the root of each path's tree, to traverse many trees for one row. None to
            traverse one tree for consecutive rows.
        columns: [feature, row], the bins of a dense table.
        sparse: The bins of a sparse table, or None.
        row: The row of all paths or, if `roots` is None, of the first path.
        nodes: [path], the current node of each of at most VECTOR_ROWS paths.
    """
    active, n_active = allocate_stack_array(VECTOR_ROWS, np.uint32), 0
    for path in range(len(nodes)):
        active[n_active] = path
        n_active += splits[nodes[path]].left != 0
    while n_active:
        for path in active[:n_active]:
            split = splits[nodes[path]]
            bin = get_row_bin(columns, sparse, split.feature, row + path if roots is None else row)
            root = 0 if roots is None else roots[path]
            nodes[path] = root + split.left + goes_right(split, bin)
        paths, n_active = active[:n_active], 0
        for path in paths:
            active[n_active] = path
            n_active += splits[nodes[path]].left != 0


def predict_by_row(
    work_range: WorkRange,
    trees: Trees,
    first_tree: int,
    stop_tree: int,
    columns: Array,
    sparse: SparseBins | None,
    scores: Array,
) -> None:
    """Add the predictions of a range of trees, in order, to the `scores` of a few rows.

    Args:
        work_range: This thread's share of the rows.
        trees: The splits and leaf values of the forest.
        first_tree: The first tree to add.
        stop_tree: The end of the range of trees, exclusive.
        columns: [feature, row], the bins of a dense table.
        sparse: The bins of a sparse table, or None.
        scores: [output, row], updated in place.
    """
    leaf_buffer = allocate_stack_array(TREE_BLOCK, np.int64)
    for start in range(first_tree, stop_tree, TREE_BLOCK):
        roots, leaves = trees.roots[start:], leaf_buffer[: min(TREE_BLOCK, stop_tree - start)]
        for row in get_thread_range(work_range, scores.shape[1]):
            for tree in range(len(leaves)):
                leaves[tree] = roots[tree]
            traverse_to_leaves(trees.splits, roots, columns, sparse, row, leaves)
            add_leaves(trees, start, leaves, scores[:, row])


def add_leaves(trees: Trees, first_tree: int, leaves: Array, scores: Array) -> None:
    """Add the values of `leaves`, one per tree from `first_tree`, to one row's `scores`."""
    if len(scores) == 1:  # accumulate a single output in a register
        total = scores[0]
        for leaf in leaves:
            total += trees.values[leaf, 0]
        scores[0] = total
        return
    for tree in range(len(leaves)):
        for index in range(trees.values.shape[1]):
            scores[trees.outputs[first_tree + tree] + index] += trees.values[leaves[tree], index]
