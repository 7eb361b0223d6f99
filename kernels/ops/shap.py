"""Path-dependent TreeSHAP by Gauss-Legendre quadrature.

The Shapley players are feature groups. Let each group be known with probability `t`. A group's
Shapley value is the integral over `t`, from 0 to 1, of its marginal contribution to the expected
score. The integrand is a polynomial whose degree is less than the number of groups on a path, so
half as many quadrature points integrate it exactly.

Let `cover` be the fraction of training rows that pass a group's splits on a path (TreeSHAP's
`zero_fraction`). The group passes a row down that path with probability `(1 - t) * cover + t` if
the row follows those splits (`one_fraction` is 1), else `(1 - t) * cover`. One depth-first
traversal multiplies these probabilities on descent, and sums the leaves on ascent. All rows share
the traversal, so the inner loops run over SIMD lanes, one row per lane.

The interaction value of two groups is the same integral of their joint marginal contribution minus
their individual ones.
"""

from typing import NamedTuple

import numpy as np

from ..jit.primitives import WorkRange, get_thread_range
from ..layout import Array, Record, SparseBins, Trees, int64, make_record_dtype
from .routing import get_row_bin, goes_right

# A row's path state for one feature group at a node: it follows all of the group's splits on the
# path, diverged at an earlier one, or diverges at the last one.
FOLLOWS, DIVERGED_EARLIER, DIVERGES = 1, 0, -1

# The edge from a node's parent to the node.
PATH_ELEMENT = make_record_dtype(
    cover=np.float64,  # the product of the row fractions that pass this group's splits
    previous_cover=np.float64,  # the same product, excluding this split
    parent=np.int32,  # index within the forest
    level=np.int32,
    previous_level=np.int32,  # of this group's previous element on the path, or 0
    feature_group=np.int32,
)


class ShapPaths(NamedTuple):
    """The forest's paths, the quadrature rule, and the mapping of attributions to the result.

    Attributions are summed in accumulators: first one per feature group, then one per pair.
    """

    elements: Array  # PATH_ELEMENT[node]
    columns: Array  # int64[accumulator, target]: the result columns that share its value
    pairs: Array  # int32[group, group]: the pair's accumulator; empty without interactions
    points: Array  # quadrature nodes, in (0, 1)
    weights: Array


class PathBuffers(NamedTuple):
    """Scratch buffers for the path to the current node. The last axis is the lane."""

    path_states: Array  # int8[level, lane]
    probabilities: Array  # [level, point, lane]: the probability of reaching the node
    subtree_sums: Array  # [level, point, lane]: sum of probability * value over visited leaves
    attributions: Array  # [output, accumulator, lane]


def add_contributions(
    work_range: WorkRange,
    trees: Trees,
    first_tree: int,
    stop_tree: int,
    paths: ShapPaths,
    columns: Array,
    sparse: SparseBins | None,
    first_row: int,
    n_rows: int,
    block_size: int,
    buffers: PathBuffers,
    contributions: Array,
) -> None:
    """Accumulate the SHAP values of the trees in `range(first_tree, stop_tree)` for some rows.

    Args:
        trees: The forest, with thresholds as bins.
        paths: The path elements of `trees`, and the quadrature rule.
        columns: [feature, row], the bins of a dense table.
        sparse: The bins of a sparse table, or None.
        first_row: The first of the `n_rows` rows to explain.
        block_size: The number of rows per work item.
        buffers: Scratch with a lane per row. It carries the sums between calls, and is reset when
            `first_tree` is 0.
        contributions: Output, [row, output, column], added to after the forest's last tree.
    """
    for block in get_thread_range(work_range, (n_rows + block_size - 1) // block_size):
        lanes = (int64(block) * block_size, min((int64(block) + 1) * block_size, n_rows))
        if first_tree == 0:
            _reset_buffers(buffers, lanes)
        for tree in range(first_tree, stop_tree):
            for value_index in range(trees.values.shape[1]):
                _traverse_tree(
                    trees, paths, tree, value_index, columns, sparse, first_row, lanes, buffers
                )
        if stop_tree == len(trees.outputs):
            _scatter_attributions(paths, first_row, lanes, buffers, contributions)


def _reset_buffers(buffers: PathBuffers, lanes: tuple[int, int]) -> None:
    """Zero the accumulators and initialize the root level, for lanes in `range(*lanes)`."""
    for output in range(buffers.attributions.shape[0]):
        for accumulator in range(buffers.attributions.shape[1]):
            for lane in range(lanes[0], lanes[1]):
                buffers.attributions[output, accumulator, lane] = 0.0
    for point in range(buffers.probabilities.shape[1]):
        for lane in range(lanes[0], lanes[1]):
            buffers.path_states[0, lane], buffers.probabilities[0, point, lane] = FOLLOWS, 1.0
            buffers.subtree_sums[0, point, lane] = 0.0


def _traverse_tree(
    trees: Trees,
    paths: ShapPaths,
    tree: int,
    value_index: int,
    columns: Array,
    sparse: SparseBins | None,
    first_row: int,
    lanes: tuple[int, int],
    buffers: PathBuffers,
) -> None:
    """Traverse `tree` depth-first, and attribute column `value_index` of its leaf values."""
    root, output = trees.roots[tree], trees.outputs[tree] + value_index
    node = root
    while True:
        while trees.splits[node].left:
            split = trees.splits[node]
            node = root + split.left
            _set_left_states(
                split, paths.elements[node], columns, sparse, first_row, lanes, buffers
            )
            _descend(
                paths,
                paths.elements[node],
                _get_leaf_value(trees, node, value_index),
                lanes,
                buffers,
            )
        while node != root and _is_right_child(trees, paths, root, node):
            _ascend(paths, paths.elements[node], output, lanes, buffers)
            node = int64(paths.elements[node].parent)
        if node == root:
            return
        _ascend(paths, paths.elements[node], output, lanes, buffers)
        node += 1
        _flip_states(paths.elements[node], lanes, buffers)
        _descend(
            paths, paths.elements[node], _get_leaf_value(trees, node, value_index), lanes, buffers
        )


def _is_right_child(trees: Trees, paths: ShapPaths, root: int, node: int) -> bool:
    return node != root + trees.splits[paths.elements[node].parent].left


def _get_leaf_value(trees: Trees, node: int, value_index: int) -> float:
    return 0.0 if trees.splits[node].left else trees.values[node, value_index]


def _set_left_states(
    split: Record,
    element: Record,
    columns: Array,
    sparse: SparseBins | None,
    first_row: int,
    lanes: tuple[int, int],
    buffers: PathBuffers,
) -> None:
    """Set each lane's path state for `element`, the edge to the left child of `split`."""
    states = buffers.path_states[element.level]
    previous_states = buffers.path_states[element.previous_level]
    for lane in range(lanes[0], lanes[1]):
        right = goes_right(split, get_row_bin(columns, sparse, split.feature, first_row + lane))
        state = DIVERGES if right else FOLLOWS
        states[lane] = state if previous_states[lane] == FOLLOWS else DIVERGED_EARLIER


def _flip_states(element: Record, lanes: tuple[int, int], buffers: PathBuffers) -> None:
    """Convert the path states of a left child into those of its right sibling."""
    states = buffers.path_states[element.level]
    for lane in range(lanes[0], lanes[1]):
        states[lane] = -states[lane]


def _select_by_state(state: int, if_follows: float, if_earlier: float, if_diverges: float) -> float:
    otherwise = if_earlier if state == DIVERGED_EARLIER else if_diverges
    return if_follows if state == FOLLOWS else otherwise


def _mix_cover(cover: float, t: float) -> float:
    """Return the probability that a group passes a row that follows its splits.

    That is 1 if the group is known, which has probability `t`, and `cover` otherwise.
    """
    return (1.0 - t) * cover + t


def _descend(
    paths: ShapPaths, element: Record, value: float, lanes: tuple[int, int], buffers: PathBuffers
) -> None:
    """Compute the probabilities of reaching a child from those of its parent.

    The feature group's previous factor on the path is replaced by its new one.
    """
    level, states = element.level, buffers.path_states[element.level]
    if_earlier = element.cover / element.previous_cover
    for point in range(len(paths.points)):
        t = paths.points[point]
        inverse = 1.0 / _mix_cover(element.previous_cover, t)
        if_follows = inverse * _mix_cover(element.cover, t)
        if_diverges = inverse * (1.0 - t) * element.cover
        for lane in range(lanes[0], lanes[1]):
            factor = _select_by_state(states[lane], if_follows, if_earlier, if_diverges)
            probability = buffers.probabilities[level - 1, point, lane] * factor
            buffers.probabilities[level, point, lane], buffers.subtree_sums[level, point, lane] = (
                probability,
                probability * value,
            )


def _compute_effects(element: Record, t: float) -> tuple[float, float]:
    """Return the relative change in a node's probability when the feature group becomes known.

    The two results are for a row that follows the split and for one that diverges. Both exclude the
    effect of the group's previous element on the path.
    """
    previous = (1.0 - element.previous_cover) / _mix_cover(element.previous_cover, t)
    return (1.0 - element.cover) / _mix_cover(element.cover, t) - previous, -1.0 / (
        1.0 - t
    ) - previous


def _ascend(
    paths: ShapPaths, element: Record, output: int, lanes: tuple[int, int], buffers: PathBuffers
) -> None:
    """Attribute the subtree's sums to the element's feature group, and add them to the parent's."""
    level, states = element.level, buffers.path_states[element.level]
    attributions = buffers.attributions[output, element.feature_group]
    for point in range(len(paths.points)):
        if_follows, if_diverges = _compute_effects(element, paths.points[point])
        if_follows = paths.weights[point] * if_follows
        if_diverges = paths.weights[point] * if_diverges
        for lane in range(lanes[0], lanes[1]):
            subtree_sum = buffers.subtree_sums[level, point, lane]
            attributions[lane] += subtree_sum * _select_by_state(
                states[lane], if_follows, 0.0, if_diverges
            )
            buffers.subtree_sums[level - 1, point, lane] += subtree_sum
    if len(paths.pairs):
        _add_interactions(paths, element, output, lanes, buffers)


def _add_interactions(
    paths: ShapPaths, element: Record, output: int, lanes: tuple[int, int], buffers: PathBuffers
) -> None:
    """Add the interactions of the element's feature group with those of its ancestors.

    This overwrites the node's `subtree_sums`.
    """
    states = buffers.path_states[element.level]
    for point in range(len(paths.points)):
        t = paths.points[point]
        weight = paths.weights[point]
        sums = buffers.subtree_sums[element.level, point]
        if_follows, if_diverges = _compute_effects(element, t)
        for lane in range(lanes[0], lanes[1]):
            sums[lane] *= weight * _select_by_state(states[lane], if_follows, 0.0, if_diverges)
        node = element.parent
        for level in range(element.level - 1, 0, -1):
            ancestor, ancestor_states = paths.elements[node], buffers.path_states[level]
            if ancestor.feature_group != element.feature_group:
                attributions = buffers.attributions[
                    output, paths.pairs[element.feature_group, ancestor.feature_group]
                ]
                if_follows, if_diverges = _compute_effects(ancestor, t)
                for lane in range(lanes[0], lanes[1]):
                    attributions[lane] += sums[lane] * _select_by_state(
                        ancestor_states[lane], if_follows, 0.0, if_diverges
                    )
            node = ancestor.parent


def _scatter_attributions(
    paths: ShapPaths,
    first_row: int,
    lanes: tuple[int, int],
    buffers: PathBuffers,
    contributions: Array,
) -> None:
    """Divide each accumulator equally among its target columns of `contributions`."""
    n_targets = paths.columns.shape[1]
    for lane in range(lanes[0], lanes[1]):
        for output in range(buffers.attributions.shape[0]):
            for accumulator in range(len(paths.columns)):
                amount = buffers.attributions[output, accumulator, lane] / n_targets
                for target in range(n_targets):
                    contributions[first_row + lane, output, paths.columns[accumulator, target]] += (
                        amount
                    )
