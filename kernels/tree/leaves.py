"""Computes a grown tree's leaf values, and appends the tree to a log that the host reads later."""

from typing import NamedTuple

import numpy as np

from ..jit.primitives import add_to_total, multiply
from ..jit.stack import get_tree_index, get_tree_slice
from ..jit.thread_block import exclusive_scan, get_strided_range, is_first_thread, sync_threads
from ..layout import Array, int64, make_record_dtype
from .gain import compute_newton_step
from .quantize import GRADIENT_INDEX, HESSIAN_INDEX, compute_scale
from .workspace import COUNT, NONE, TOTAL, TreeState

# The sums are of the first output's derivatives, in the integer units of `sum_leaves`.
TREE_SUMMARY = make_record_dtype(
    n_nodes=np.int64,
    max_abs=np.int64,  # of the gradients and hessians together
    abs_gradient_sum=np.int64,  # the sum of the rows' absolute gradients
    hessian_sum=np.int64,
    abs_leaf_gradient_sum=np.int64,  # the sum of the leaves' absolute gradient sums
)


class LeafValueParameters(NamedTuple):
    """The parameters that convert gradient and hessian sums to leaf values."""

    factors: Array  # [output, gradient or hessian]: the factors already applied to the derivatives
    bits: int
    l1: float
    l2: float
    max_step: float
    prior_rows: float  # the weight, in rows, of the parent's value in a node's value


class TreeLogBuffers(NamedTuple):
    """Finished trees, concatenated."""

    summaries: Array  # TREE_SUMMARY[tree]
    splits: Array  # SPLIT[node]
    gains: Array
    counts: Array
    values: Array  # float64[node, output]; 0 in an internal node


def log_tree(
    tree: TreeState,
    params: LeafValueParameters,
    log: TreeLogBuffers,
    max_abs: Array,
    totals: Array,
    learning_rate: float,
    first_tree: int,
    first_node: int,
) -> None:
    """Compute the leaf values of `tree`, and write it to `log`. Runs on one thread block.

    Args:
        tree: The grown tree, or a stack of trees.
        params: The scales and regularization of the leaf values.
        log: Output. Each tree of a stack occupies as many nodes as `totals` has capacity for.
        max_abs: The maximum absolute gradient and hessian; see the module `quantize`.
        totals: int64[output, node, gradient or hessian], from `sum_leaves`. With `prior_rows`, the
            internal nodes' sums are written to it.
        learning_rate: The factor for the leaf values.
        first_tree: The index in `log.summaries` of the first tree.
        first_node: The index in the log's node arrays of the first tree's root.
    """
    tree, max_abs, totals = get_tree_slice((tree, max_abs, totals))
    n_nodes, max_nodes, abs_leaf_gradient_sum = tree.state[0].n_nodes, totals.shape[1] - 1, 0
    for node in get_strided_range(n_nodes):
        abs_leaf_gradient_sum += exclusive_scan(abs(totals[0, node, 0]) if node < n_nodes else 0)[1]
    if is_first_thread():
        summary = log.summaries[first_tree + get_tree_index()]
        summary.n_nodes, summary.abs_leaf_gradient_sum = n_nodes, abs_leaf_gradient_sum
        summary.max_abs = max(max_abs[GRADIENT_INDEX], max_abs[HESSIAN_INDEX])
        summary.abs_gradient_sum = totals[0, max_nodes, 0]
        summary.hessian_sum = totals[0, max_nodes, 1]
    if params.prior_rows:
        _sum_internal_nodes(tree, totals)
    for node in get_strided_range(n_nodes):
        if node < n_nodes:
            log_index = first_node + get_tree_index() * max_nodes + node
            log.splits[log_index], log.gains[log_index] = tree.splits[node], tree.nodes[node].gain
            log.counts[log_index] = tree.sums[node, TOTAL, COUNT]
            for output in range(len(totals)):
                value = 0.0
                if not tree.splits[node].left:
                    value = _compute_leaf_value(tree, params, max_abs, totals, output, node)
                log.values[log_index, output] = learning_rate * value


def _sum_internal_nodes(tree: TreeState, totals: Array) -> None:
    """Add each leaf's `totals` to those of its ancestors."""
    n_nodes = tree.state[0].n_nodes
    for node in get_strided_range(n_nodes):
        if node < n_nodes and not tree.splits[node].left:
            ancestor = int64(tree.nodes[node].parent)
            # Stop at an ancestor whose split is speculative, and was never committed.
            while ancestor != NONE and tree.splits[ancestor].left:
                for output in range(len(totals)):
                    for index in range(2):
                        add_to_total(totals, (output, ancestor, index), totals[output, node, index])
                ancestor = int64(tree.nodes[ancestor].parent)
    sync_threads()


def _compute_leaf_value(
    tree: TreeState,
    params: LeafValueParameters,
    max_abs: Array,
    totals: Array,
    output: int,
    node: int,
) -> float:
    """Return a leaf's Newton step, recursively smoothed towards its parent's by `prior_rows`."""
    factors = params.factors[output]
    gradient_scale = compute_scale(max_abs[GRADIENT_INDEX], params.bits) * factors[GRADIENT_INDEX]
    hessian_scale = compute_scale(max_abs[HESSIAN_INDEX], params.bits) * factors[HESSIAN_INDEX]
    value, remaining_weight = 0.0, 1.0
    while remaining_weight:
        gradient = totals[output, node, 0] / gradient_scale
        weight = totals[output, node, 1] / hessian_scale + params.l2
        step = compute_newton_step(gradient, weight, params.l1) if weight > 0 else 0.0
        parent_weight = 0.0
        if params.prior_rows and node:
            parent_weight = params.prior_rows / (tree.sums[node, TOTAL, COUNT] + params.prior_rows)
        value += multiply(
            remaining_weight * (1 - parent_weight),
            min(max(step, -params.max_step), params.max_step),
        )
        remaining_weight, node = remaining_weight * parent_weight, int64(tree.nodes[node].parent)
    return value
