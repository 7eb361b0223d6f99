"""Vectorized tree traversal for many rows. For a few rows, `traversal` is faster."""

from typing import Any

import numpy as np

from ..jit.primitives import WorkRange, get_thread_range
from ..layout import Array, SparseBins, Trees
from .bin_vectors import VECTOR_ROWS, compute_bitset_mask, compute_threshold_mask, read_bins
from .jit.intrinsics import allocate_stack_array
from .jit.simd import broadcast, gather, load, store, where
from .traversal import traverse_to_leaves

ROW_BLOCK = 8 * VECTOR_ROWS  # rows that one tree is applied to before the next
N_LABELS = 256
_GATHER_LANES = 8  # rows per vector gather and store

# The top splits of a tree, as a sequence of steps. Rows start with label 0. Step `i` applies the
# split of `split_nodes[i]` to the rows with label `parent_labels[i]`, and assigns label `i` to
# those that go right. A row whose final label is `i` is at `nodes[i]`.
type SplitSchedule = tuple[Array, Array, Array]  # split_nodes, parent_labels, nodes


def route_rows(
    work_range: WorkRange,
    splits: Array,
    columns: Array,
    sparse: SparseBins | None,
    leaves: Array,
) -> None:
    """Find the leaf of every row in one tree.

    Args:
        work_range: This thread's share of the rows.
        splits: SPLIT[node], the tree.
        columns: [feature, row], the bins of a dense table.
        sparse: The bins of a sparse table, or None.
        leaves: Output int32[row], the node index of each row's leaf.
    """
    labels = allocate_stack_array(VECTOR_ROWS, np.uint8)
    nodes = allocate_stack_array(N_LABELS, np.int32)
    schedule = (
        allocate_stack_array(N_LABELS, np.int32),
        allocate_stack_array(N_LABELS, np.uint8),
        nodes,
    )
    n_labels = _schedule_splits(splits, schedule)
    for vector_index in get_thread_range(work_range, -(-len(leaves) // VECTOR_ROWS)):
        start = vector_index * VECTOR_ROWS
        _apply_schedule(splits, columns, sparse, start, schedule, n_labels, labels, True)
        _finish_traversal(
            splits, columns, sparse, start, labels, nodes, n_labels, leaves[start:][:VECTOR_ROWS]
        )


def predict(
    work_range: WorkRange,
    trees: Trees,
    first_tree: int,
    stop_tree: int,
    columns: Array,
    sparse: SparseBins | None,
    scores: Array,
    first_row: int,
    n_rows: int,
) -> None:
    """Add the predictions of a range of trees, in order, to `scores`.

    Args:
        work_range: This thread's share of the rows.
        trees: The splits and leaf values of the forest.
        first_tree: The first tree to add.
        stop_tree: The end of the range of trees, exclusive.
        columns: [feature, row], the bins of a dense table.
        sparse: The bins of a sparse table, or None.
        scores: [output, row], updated in place.
        first_row: The first row to predict.
        n_rows: The number of rows to predict.
    """
    labels = allocate_stack_array(ROW_BLOCK, np.uint8)
    nodes = allocate_stack_array(N_LABELS, np.int32)
    schedule = (
        allocate_stack_array(N_LABELS, np.int32),
        allocate_stack_array(N_LABELS, np.uint8),
        nodes,
    )
    leaf_buffer = allocate_stack_array(ROW_BLOCK, np.int32)
    label_values = allocate_stack_array(N_LABELS, np.float64)
    vectors = get_thread_range(work_range, -(-n_rows // VECTOR_ROWS))
    stop_row = first_row + min(vectors.stop * VECTOR_ROWS, n_rows)
    for start in range(first_row + vectors.start * VECTOR_ROWS, stop_row, ROW_BLOCK):
        leaves = leaf_buffer[: min(ROW_BLOCK, stop_row - start)]
        for tree in range(first_tree, stop_tree):
            splits, values = trees.splits[trees.roots[tree] :], trees.values[trees.roots[tree] :]
            n_labels = _schedule_splits(splits, schedule)
            has_all_splits = n_labels < N_LABELS
            for offset in range(0, len(leaves), VECTOR_ROWS):
                vector_labels = labels[offset:]
                vector_leaves = leaves[offset : offset + VECTOR_ROWS]
                _apply_schedule(
                    splits,
                    columns,
                    sparse,
                    start + offset,
                    schedule,
                    n_labels,
                    vector_labels,
                    tree == first_tree,
                )
                if not has_all_splits:
                    _finish_traversal(
                        splits,
                        columns,
                        sparse,
                        start + offset,
                        vector_labels,
                        nodes,
                        n_labels,
                        vector_leaves,
                    )
            for output in range(values.shape[1]):
                totals = scores[trees.outputs[tree] + output, start : start + len(leaves)]
                if has_all_splits:
                    for label in range(n_labels):
                        label_values[label] = values[nodes[label], output]
                    add_leaf_values(label_values, labels, totals)
                else:
                    for row in range(len(leaves)):
                        totals[row] += values[leaves[row], output]


def add_leaf_values(values: Array, labels: Array, totals: Array) -> None:
    """Add `values[labels[row]]` to `totals[row]`, for every row of `totals`."""
    n_vectorized = len(totals) - len(totals) % _GATHER_LANES
    for row in range(0, n_vectorized, _GATHER_LANES):
        store(
            totals,
            row,
            load(totals, row, _GATHER_LANES) + gather(values, labels, row, _GATHER_LANES),
        )
    for row in range(n_vectorized, len(totals)):
        totals[row] += values[labels[row]]


def gather_nodes(nodes: Array, labels: Array, row_nodes: Array) -> None:
    """Set `row_nodes[row]` to `nodes[labels[row]]`, for every row of `row_nodes`."""
    n_vectorized = len(row_nodes) - len(row_nodes) % _GATHER_LANES
    for row in range(0, n_vectorized, _GATHER_LANES):
        store(row_nodes, row, gather(nodes, labels, row, _GATHER_LANES))
    for row in range(n_vectorized, len(row_nodes)):
        row_nodes[row] = nodes[labels[row]]


def _schedule_splits(splits: Array, schedule: SplitSchedule) -> int:
    """Fill `schedule` breadth first, up to N_LABELS labels, and return the number of labels."""
    split_nodes, parent_labels, nodes = schedule
    queue = allocate_stack_array(N_LABELS, np.uint8)  # a ring buffer
    n_labels, n_visited, n_queued = 1, 0, 1
    nodes[0] = queue[0] = 0
    while n_visited < n_queued and n_labels < N_LABELS:
        label = queue[n_visited % N_LABELS]
        left = splits[nodes[label]].left
        n_visited += 1
        if left:
            split_nodes[n_labels], parent_labels[n_labels] = nodes[label], label
            nodes[label], nodes[n_labels] = left, left + 1
            queue[n_queued % N_LABELS], queue[(n_queued + 1) % N_LABELS] = label, n_labels
            n_labels, n_queued = n_labels + 1, n_queued + 2
    return n_labels


def _apply_schedule(
    splits: Array,
    columns: Array,
    sparse: SparseBins | None,
    start: int,
    schedule: SplitSchedule,
    n_labels: int,
    labels: Array,
    should_prefetch: bool,
) -> None:
    """Write to `labels` the final labels of the VECTOR_ROWS rows from `start`.

    Applying every step to a vector of rows costs far less than following each row's path.
    """
    split_nodes, parent_labels, _ = schedule
    vector_labels, step = broadcast(np.uint8(0), VECTOR_ROWS), 1
    while step < n_labels:  # with a single loop for both split types, LLVM would spill the bins
        while step < n_labels and not splits[split_nodes[step]].categorical:
            split = splits[split_nodes[step]]
            bins = read_bins(columns, sparse, split.feature, start, should_prefetch)
            vector_labels = _update_labels(
                vector_labels, parent_labels[step], step, compute_threshold_mask(bins, split)
            )
            step += 1
        if step < n_labels:
            split = splits[split_nodes[step]]
            bins = read_bins(columns, sparse, split.feature, start, should_prefetch)
            vector_labels = _update_labels(
                vector_labels,
                parent_labels[step],
                step,
                compute_bitset_mask(bins, split.category_bitset),
            )
            step += 1
    store(labels, 0, vector_labels)


def _update_labels(labels: Any, parent_label: int, right_label: int, right_mask: Any) -> Any:
    """Return `labels` with `right_label` in the lanes of `parent_label` that go right."""
    return where(
        labels == parent_label,
        where(right_mask, broadcast(np.uint8(right_label), VECTOR_ROWS), parent_label),
        labels,
    )


def _finish_traversal(
    splits: Array,
    columns: Array,
    sparse: SparseBins | None,
    start: int,
    labels: Array,
    nodes: Array,
    n_labels: int,
    leaves: Array,
) -> None:
    """Write each row's leaf to `leaves`, traversing the splits that the schedule omits."""
    gather_nodes(nodes, labels, leaves)
    if n_labels == N_LABELS:
        traverse_to_leaves(splits, None, columns, sparse, start, leaves)
