"""Writes a grown tree in breadth-first order, omitting the splits that were discarded."""

import math
from typing import NamedTuple

from ..layout import Array


class NodeArrays(NamedTuple):
    """A forest's zero-initialized node arrays, followed by the `bin` and `gap` of each split."""

    left: Array
    feature: Array
    threshold: Array
    category_bitset: Array
    categorical: Array
    missing_right: Array
    values: Array
    n_rows: Array
    gain: Array
    bin: Array
    gap: Array


def write_breadth_first(
    splits: Array,
    gains: Array,
    counts: Array,
    values: Array,
    edges: Array,
    starts: Array,
    source_nodes: Array,
    nodes: NodeArrays,
    root: int,
) -> int:
    """Write one tree to `nodes` from index `root`, and return the index after its last node.

    Args:
        splits: SPLIT[node], in the grower's node order.
        gains: [node], the gain of each split.
        counts: [node], the number of training rows.
        values: [node, output], the leaf values.
        edges: The concatenated bin edges of all features.
        starts: [feature + 1], the offset of each feature in `edges`.
        source_nodes: Scratch buffer [node], for the grower's index of each written node.
        nodes: Output, the forest's arrays.
        root: The index in `nodes` of this tree's root.
    """
    node, n_nodes, source_nodes[0] = 0, 1, 0
    while node < n_nodes:
        source_node, index = source_nodes[node], root + node
        split, nodes.n_rows[index] = splits[source_node], counts[source_node]
        if split.left:
            nodes.left[index], nodes.feature[index], nodes.gain[index] = (
                n_nodes,
                split.feature,
                gains[source_node],
            )
            nodes.categorical[index], nodes.missing_right[index] = (
                split.categorical,
                split.missing_right,
            )
            nodes.category_bitset[index] = split.category_bitset
            if not split.categorical:
                edge, stop = starts[split.feature] + split.bin - 1, starts[split.feature + 1]
                nodes.threshold[index] = edges[edge] if edge < stop else math.inf
                nodes.bin[index], nodes.gap[index] = split.bin, split.gap
            source_nodes[n_nodes], source_nodes[n_nodes + 1] = split.left, split.left + 1
            n_nodes += 2
        node += 1
    for index in range(root + n_nodes - 1, root - 1, -1):
        left = root + nodes.left[index]
        for output in range(values.shape[1]):
            value = values[source_nodes[index - root], output]
            if nodes.left[index]:  # an internal node: the row-weighted mean of its children
                left_fraction = nodes.n_rows[left] / nodes.n_rows[index]
                child_values = nodes.values[left:, output]
                value = left_fraction * child_values[0] + (1 - left_fraction) * child_values[1]
            nodes.values[index, output] = value
    return root + n_nodes
