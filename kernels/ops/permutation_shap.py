"""Shapley values by permutation sampling, for trees that split on functions of several columns.

A sample is a background row and a permutation of the feature groups (the Shapley players). The
explained row's values replace the background one group at a time, and the change in the tree's
output is attributed to that group. A group is "known" once it has been replaced. All rows follow
the same control flow, so the inner loops run over SIMD lanes, one row per lane.
"""

import math
from typing import NamedTuple

import numpy as np

from ..jit.primitives import WorkRange, get_thread_range, multiply
from ..layout import MISSING_BIN, Array, Record, int64, make_record_dtype
from .hashing import hash32
from .routing import is_in_bitset

# Operators that combine a node's terms. BY_COVER has one term and no background: while its feature
# group is unknown, the node picks a child at random, in proportion to the children's row counts.
SUM, PRODUCT, RATIO, BY_COVER = range(4)
NO_RANK = 2**31 - 1

NODE = make_record_dtype(
    threshold=np.float64,
    category_bitset=np.int64,
    left_limit=np.int64,  # for BY_COVER: a hash below this goes left
    left=np.int32,  # relative to the root; 0 in a leaf
    feature_term=np.int32,  # the term that holds the value of the whole feature
    first_term=np.int32,
    stop_term=np.int32,
    operator=np.int8,
    categorical=np.int8,
    missing_right=np.int8,
)
# One tree evaluated with one sample.
TASK = make_record_dtype(
    weight=np.float64,
    root=np.int32,
    n_nodes=np.int32,
    depth=np.int32,
    output=np.int32,
    sample=np.int32,
)


class PermutationSamples(NamedTuple):
    """The trees and the sampled permutations, which all rows share."""

    nodes: Array  # NODE[node]
    values: Array  # float64[output of a tree, node]
    tasks: Array  # TASK[task]
    background: Array  # float64[sample, term]
    ranks: Array  # int32[sample, term]: the position of the term's group in the permutation
    orders: Array  # int32[sample, rank]: the feature group


class RowBlocks(NamedTuple):
    """The input, output and scratch buffers for blocks of rows. A lane is one row of a block."""

    terms: Array  # float64[block, term, lane]: the explained rows' values
    attributions: Array  # float64[block, output, group, lane]; the last group is the base value
    children: Array  # uint32[block, node, lane]: the next node; a leaf points to itself
    next_ranks: Array  # int32[block, node]: the rank of the node's next unknown group
    leaves: Array  # uint32[block, previous or current, lane]
    partials: Array  # float64[block, node, lane]: the combined value of the node's known terms


def add_sampled_contributions(
    work_range: WorkRange, samples: PermutationSamples, blocks: RowBlocks
) -> None:
    """Run every task on each block of rows, and add the results to `blocks.attributions`."""
    for block in get_thread_range(work_range, len(blocks.terms)):
        for index in range(len(samples.tasks)):
            task, next_ranks = samples.tasks[index], blocks.next_ranks[block]
            for node in range(task.n_nodes):
                next_ranks[node] = -1
            rank = int64(-1)
            while rank != NO_RANK:
                next_rank = int64(NO_RANK)
                for node in range(task.n_nodes):
                    if next_ranks[node] <= rank:
                        next_ranks[node] = _evaluate_node(samples, task, node, rank, blocks, block)
                    next_rank = min(next_rank, int64(next_ranks[node]))
                _find_leaves(blocks.children[block], task.depth, blocks.leaves[block])
                _add_attributions(
                    samples, task, rank, blocks.leaves[block], blocks.attributions[block]
                )
                rank = next_rank


def _evaluate_node(
    samples: PermutationSamples, task: Record, index: int, rank: int, blocks: RowBlocks, block: int
) -> int:
    """Write each lane's child of node `index`, with the feature groups up to `rank` known.

    Return the next rank at which the children can change, or NO_RANK.
    """
    node, children = samples.nodes[task.root + index], blocks.children[block, index]
    if not node.left:
        _fill_lanes(children, index)
        return NO_RANK
    ranks, background = samples.ranks[task.sample], samples.background[task.sample]
    next_rank, latest_term, n_known, unknown_sum = int64(NO_RANK), int64(0), 0, 0.0
    for term in range(node.first_term, node.stop_term):
        is_known = ranks[term] <= rank
        next_rank = min(next_rank, NO_RANK if is_known else int64(ranks[term]))
        latest_term = term if ranks[term] == rank else latest_term
        n_known += is_known
        unknown_sum += 0.0 if is_known else background[term]
    if next_rank == NO_RANK:
        _choose_children(node, blocks.terms[block, node.feature_term], 0.0, children)
    elif n_known:
        term_values, partials = blocks.terms[block, latest_term], blocks.partials[block, index]
        _add_term(
            node, term_values, unknown_sum, (n_known == 1, latest_term == node.first_term), partials
        )
        _choose_children(node, partials, unknown_sum if node.operator == SUM else 0.0, children)
    elif node.operator == BY_COVER:
        draw = hash32(hash32(int64(task.sample), 0), task.root + index)
        _fill_lanes(children, node.left + int64(draw >= node.left_limit))
    else:
        _choose_children(node, background[node.feature_term :], 0.0, children[:1])
        _fill_lanes(children, children[0])
    return next_rank


def _fill_lanes(lanes: Array, value: int) -> None:
    for lane in range(len(lanes)):
        lanes[lane] = value


def _add_term(
    node: Record,
    term_values: Array,
    unknown_term: float,
    is_first: tuple[bool, bool],
    partials: Array,
) -> None:
    """Combine a newly known term into `partials`.

    A product or a ratio also includes `unknown_term`, the background value of its other term.
    `is_first` holds two flags: the term is the first to be known, and is the first in its formula.
    """
    if node.operator == PRODUCT:
        for lane in range(len(term_values)):
            partials[lane] = multiply(term_values[lane], unknown_term)
    elif node.operator == RATIO:
        for lane in range(len(term_values)):
            dividend, divisor = (
                (term_values[lane], unknown_term)
                if is_first[1]
                else (unknown_term, term_values[lane])
            )
            partials[lane] = dividend / (divisor if divisor != 0 else math.nan)
    elif is_first[0]:
        for lane in range(len(term_values)):
            partials[lane] = term_values[lane]
    else:
        for lane in range(len(term_values)):
            partials[lane] += term_values[lane]


def _choose_children(node: Record, values: Array, shift: float, children: Array) -> None:
    """Write to `children` the child of `node` that each of `values + shift` is routed to."""
    left, threshold = node.left, node.threshold
    if node.categorical:
        for lane in range(len(children)):
            category = MISSING_BIN if math.isnan(values[lane]) else int64(values[lane])
            children[lane] = left + is_in_bitset(category, node.category_bitset)
    elif node.missing_right:
        for lane in range(len(children)):
            children[lane] = left + 1 - int64(values[lane] + shift <= threshold)
    else:
        for lane in range(len(children)):
            children[lane] = left + int64(values[lane] + shift > threshold)


def _find_leaves(children: Array, depth: int, leaves: Array) -> None:
    """Move the current leaves to `leaves[0]`, and write the new ones to `leaves[1]`."""
    previous, current = leaves[0], leaves[1]
    for lane in range(len(current)):
        previous[lane], current[lane] = current[lane], children[0, lane]
    for _ in range(depth - 1):
        for lane in range(len(current)):
            current[lane] = children[current[lane], lane]


def _add_attributions(
    samples: PermutationSamples, task: Record, rank: int, leaves: Array, attributions: Array
) -> None:
    """Attribute the change in leaf values to the feature group at `rank`.

    At rank -1, add the leaf values themselves to the base value.
    """
    feature_group = samples.orders[task.sample, rank] if rank >= 0 else attributions.shape[1] - 1
    previous, current, weight = leaves[0], leaves[1], task.weight
    for output in range(len(samples.values)):
        values = samples.values[output, task.root :]
        group_attributions = attributions[task.output + output, feature_group]
        for lane in range(len(group_attributions)):
            previous_value = values[previous[lane]] if rank >= 0 else 0.0
            group_attributions[lane] += multiply(weight, values[current[lane]] - previous_value)
