"""Bins a few rows and predicts them with every tree, in one compiled call."""

from typing import NamedTuple

import numpy as np

from ..layout import Array, Trees
from ..ops.binning import find_bin
from .fixed_depth_traversal import CompactTrees, get_next_node
from .jit.intrinsics import allocate_stack_array
from .traversal import TREE_BLOCK, add_leaves, traverse_to_leaves


class RowModel(NamedTuple):
    """The bin edges and trees that map a row's values to its scores."""

    sources: Array  # [feature]: the index of its value in an input row
    edges: Array
    starts: Array
    trees: Trees
    compact_trees: CompactTrees


def score_rows(model: RowModel, values: Array, bins: Array, scores: Array) -> None:
    """Bin each row of `values`, and add the predictions of all trees, in order, to `scores`.

    Args:
        model: The bin edges and the trees.
        values: [row, column], the encoded feature values.
        bins: Scratch buffer [feature, 1].
        scores: [output, row], updated in place.
    """
    for row in range(len(values)):
        for feature in range(len(bins)):
            value = np.float64(values[row, model.sources[feature]])
            bins[feature, 0] = find_bin(model.edges, model.starts, feature, value)
        _add_trees(model.trees, model.compact_trees, bins, scores[:, row])


def _add_trees(trees: Trees, compact_trees: CompactTrees, bins: Array, scores: Array) -> None:
    """Add the predictions of all trees for the single row in `bins` to `scores[output]`."""
    node_buffer, n_trees = allocate_stack_array(TREE_BLOCK, np.int64), len(trees.outputs)
    for first_tree in range(0, n_trees, TREE_BLOCK):
        roots = trees.roots[first_tree:]
        nodes = node_buffer[: min(TREE_BLOCK, n_trees - first_tree)]
        for tree in range(len(nodes)):
            nodes[tree] = roots[tree]
        for _ in range(compact_trees.n_levels):
            for tree in range(len(nodes)):
                nodes[tree] = get_next_node(compact_trees.nodes, trees.splits, nodes[tree], bins, 0)
        if compact_trees.depth > compact_trees.n_levels:
            traverse_to_leaves(trees.splits, roots, bins, None, 0, nodes)
        add_leaves(trees, first_tree, nodes, scores)
