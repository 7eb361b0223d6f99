"""Completes a tree below the nodes that have too few rows to fill a histogram.

A thread copies such a node's rows, grows its entire subtree in cache, and attaches it to the tree.
Each node is searched directly from its rows, on the bins that they occupy. The tree is identical to
the one that `growth` would produce.
"""

from typing import NamedTuple

from ..jit.primitives import WorkRange
from ..layout import Array, int64
from ..ops.hashing import is_sampled
from ..ops.routing import goes_right
from ..tree.planning import add_children, is_splittable
from ..tree.split_search import apply_split, is_feature_sampled, set_midpoint_threshold
from ..tree.workspace import (
    COUNT,
    NO_SPLIT,
    NONE,
    START,
    STOP,
    TOTAL,
    QuantizedGradients,
    TreeState,
)
from .jit.intrinsics import atomic_add
from .jit.task_queue import KEEP_ALIVE, make_task, run_in_parallel
from .occupied_bins import build_occupied_histogram, get_padded_length, unpack_rows
from .split_search import search_feature


class SubtreeWorkspace(NamedTuple):
    """The buffers in which subtrees grow. Each array also has a leading thread axis."""

    state: Array  # the first five fields match those of the full tree's state
    nodes: Array
    splits: Array
    sums: Array
    spans: Array
    columns: Array  # [feature, row], with rows renumbered from 0
    order: Array  # uint32[depth % 2, row]
    addends: Array  # see `unpack_rows`
    tables: Array  # see `build_occupied_histogram`
    feature_histograms: Array  # int64[2, channel, element]: of the best and the current feature
    bins: Array  # uint16[2, element]: the original bin of each histogram entry
    scratch_histograms: Array  # see `Scratch.feature_histograms`
    sampled_features: Array  # int64[feature]
    best_split: Array  # CANDIDATE records, of which only the first is used
    best_feature_info: Array  # FEATURE records; the first describes the best compact histogram


class SubtreeBatch(NamedTuple):
    """The subtrees to grow for one tree, and the state that their tasks share."""

    leaves: Array  # int32[row]: each row's leaf before the subtrees are attached
    roots: Array  # int64[subtree]
    n_nodes: Array  # int64[1]: the atomic counter from which threads allocate node indices
    channel_fields: Array  # FIELD[channel]
    min_samples_split: int  # within subtrees; the full tree's is the size at which they start


def _grow_subtree(
    work_range: WorkRange,
    tree: TreeState,
    features: Array,
    quantized: QuantizedGradients,
    batch: SubtreeBatch,
    workspace: SubtreeWorkspace,
    columns: Array,
    order: Array,
) -> None:
    """Grow and attach one subtree of `batch`. See `grow_subtrees` for the arguments."""
    root, thread = batch.roots[work_range[0]], work_range[2]
    rows = order[0, tree.spans[root, START] : tree.spans[root, STOP]]
    local_columns = workspace.columns[thread]
    unpack_rows(rows, quantized, workspace.addends[thread])
    for feature in range(len(columns)):
        for index in range(len(rows)):
            local_columns[feature, index] = columns[feature, rows[index]]
    for index in range(len(rows)):
        workspace.order[thread, tree.nodes[root].depth % 2, index] = index

    arrays = (
        workspace.state[thread],
        workspace.nodes[thread],
        workspace.splits[thread],
        workspace.sums[thread],
    )
    subtree = TreeState(
        *arrays, workspace.spans[thread], tree.jobs, tree.pending, tree.frontier, tree.slots
    )
    subtree.state[0] = tree.state[0]
    subtree.state[0].min_samples_split = batch.min_samples_split
    _copy_node(tree, root, subtree, 0)
    subtree.spans[0, START], subtree.spans[0, STOP] = 0, len(rows)
    node, n_nodes = 0, 1
    while node < n_nodes:
        if is_splittable(subtree, node):
            _find_split(subtree, node, features, batch.channel_fields, workspace, thread)
        if subtree.nodes[node].gain != NO_SPLIT:
            subtree.nodes[node].children = subtree.splits[node].left = n_nodes
            if add_children(subtree, features, node):
                _partition_node(subtree, node, local_columns, workspace.order[thread])
            n_nodes += 2
        node += 1
    _attach_subtree(subtree, n_nodes, tree, root, atomic_add(batch.n_nodes, 0, n_nodes - 1) - 1)


_subtree_task = make_task(_grow_subtree)


def grow_subtrees(
    queue: Array,
    tree: TreeState,
    features: Array,
    quantized: QuantizedGradients,
    batch: SubtreeBatch,
    workspace: SubtreeWorkspace,
    columns: Array,
    row_ids: Array,
    order: Array,
) -> None:
    """Grow a subtree, in parallel, below every leaf that was too small for histogram growth.

    Args:
        queue: The thread pool's task queue.
        tree: The tree, which is extended in place.
        features: FEATURE[feature].
        quantized: The packed gradients of the rows.
        batch: The leaf of each row, and the state that the tasks share.
        workspace: Per-thread buffers.
        columns: [feature, row], the bins.
        row_ids: The row identifiers that row sampling hashes.
        order: Scratch buffer [2, row], for the rows of each subtree.
    """
    state, n_roots, n_listed = tree.state[0], 0, 0
    queue[KEEP_ALIVE] = 1
    for node in range(state.n_nodes):
        n_rows, row_range = tree.sums[node, TOTAL, COUNT], tree.spans[node]
        row_range[START] = row_range[STOP] = NONE
        is_small = batch.min_samples_split <= n_rows < state.min_samples_split
        if is_small and tree.nodes[node].depth < state.max_depth:
            row_range[START] = row_range[STOP] = n_listed
            batch.roots[n_roots] = node
            n_roots, n_listed = n_roots + 1, n_listed + n_rows
    for row in range(state.n_rows):
        row_range = tree.spans[batch.leaves[row]]
        is_listed = (row_range[STOP] != NONE) & is_sampled(
            state.seed, state.subsample_threshold, row_ids, row
        )
        order[1 - is_listed, row_range[STOP] * is_listed] = row  # branchless
        row_range[STOP] += is_listed
    batch.n_nodes[0] = state.n_nodes
    arguments = (tree, features, quantized, batch, workspace, columns, order)
    run_in_parallel(queue, _subtree_task(arguments), n_roots)
    state.n_nodes, queue[KEEP_ALIVE] = batch.n_nodes[0], 0


def _find_split(
    subtree: TreeState,
    node: int,
    features: Array,
    channel_fields: Array,
    workspace: SubtreeWorkspace,
    thread: int,
) -> None:
    """Search the sampled features of `node` from its rows, and record its best split."""
    state, node_info, row_range = subtree.state[0], subtree.nodes[node], subtree.spans[node]
    rows = workspace.order[thread, node_info.depth % 2, row_range[START] : row_range[STOP]]
    best = workspace.best_split[thread, 0]
    best_feature_info = workspace.best_feature_info[thread, 0]
    sampled_features = workspace.sampled_features[thread]
    n_sampled, seed, sizes = 0, node_info.seed, (state.n_features, state.n_sampled_features)
    for feature in range(len(features)):
        sampled_features[n_sampled] = feature
        n_sampled += is_feature_sampled(seed, features[feature].model_index, sizes)

    best.noisy_gain, best.feature, free_buffer = NO_SPLIT, NONE, 0
    for feature in sampled_features[:n_sampled]:
        feature_info = features[feature]
        histogram = workspace.feature_histograms[thread, free_buffer]
        column = workspace.columns[thread, feature]
        addends = workspace.addends[thread]
        tables = workspace.tables[thread]
        bins = workspace.bins[thread, free_buffer]
        n_bins = build_occupied_histogram(
            rows, column, feature_info, addends, tables, histogram, bins
        )
        view = (
            histogram[: len(channel_fields)],
            channel_fields,
            0,
            get_padded_length(feature_info, n_bins),
        )
        search_feature(
            state,
            node_info,
            feature_info,
            feature,
            view,
            channel_fields,
            workspace.scratch_histograms[thread],
            best,
        )
        if best.feature == feature:
            best_feature_info.n_bins = n_bins
            best_feature_info.histogram_size = view[3]
            best_feature_info.categorical = feature_info.categorical
            free_buffer = 1 - free_buffer
    if best.feature == NONE:
        return

    histogram = workspace.feature_histograms[thread, 1 - free_buffer]
    bins = workspace.bins[thread, 1 - free_buffer]
    apply_split(
        subtree,
        node,
        best,
        best_feature_info,
        histogram[: len(channel_fields), : best_feature_info.histogram_size],
    )
    if node_info.gain != NO_SPLIT and not best_feature_info.categorical:
        element, n_bins = int64(subtree.splits[node].bin), features[best.feature].n_bins
        stop = int64(bins[element + 1]) if element + 1 < best_feature_info.n_bins else n_bins
        set_midpoint_threshold(subtree.splits[node], int64(bins[element]), stop - 1, n_bins)


def _partition_node(subtree: TreeState, node: int, columns: Array, order: Array) -> None:
    """Partition the rows of `node` between its children, into the other half of `order`."""
    split = subtree.splits[node]
    row_range = subtree.spans[node]
    parity = subtree.nodes[node].depth % 2
    column = columns[split.feature]
    target = order[1 - parity]
    low = row_range[START]
    high = row_range[STOP]
    for row in order[parity, low:high]:
        target[low] = target[high - 1] = row
        is_right = goes_right(split, column[row])
        low, high = low + 1 - is_right, high - is_right
    subtree.spans[split.left, STOP] = subtree.spans[split.left + 1, START] = low


def _attach_subtree(
    subtree: TreeState, n_nodes: int, tree: TreeState, root: int, index_offset: int
) -> None:
    """Copy `subtree` into the full tree.

    Its node 0 replaces `root`, and the indices of the others increase by `index_offset`.
    """
    for node in range(n_nodes):
        node_info = subtree.nodes[node]
        if node_info.children:
            node_info.children = subtree.splits[node].left = node_info.children + index_offset
        if node:
            node_info.parent = node_info.parent + index_offset if node_info.parent else root
        _copy_node(subtree, node, tree, node + index_offset if node else root)


def _copy_node(source: TreeState, node: int, target: TreeState, target_node: int) -> None:
    """Copy the record, split and total sums of `node` in `source` to `target_node` in `target`."""
    target.nodes[target_node], target.splits[target_node] = source.nodes[node], source.splits[node]
    for channel in range(source.sums.shape[2]):
        target.sums[target_node, TOTAL, channel] = source.sums[node, TOTAL, channel]
