"""LambdaMART gradients (Burges 2010) and DCG. One thread processes a whole query.

The rows of a query are `order[starts[query]:starts[query + 1]]`. `heap` and `ranked` are scratch
buffers with one entry per row. `scores` and `gains` are indexed by row, and `discounts` by rank.
"""

import math

import numpy as np

from ..jit import scalar_api as xp
from ..jit.primitives import WorkRange, get_thread_range, multiply
from ..jit.scalar_api import MAX_EXPONENT
from ..layout import Array
from .heap import pop_heap, push_heap

N_SCRATCH_CHANNELS = 6
_SCORE, _ODDS, _GAIN, _GRADIENT, _HESSIAN, _LAMBDA = range(N_SCRATCH_CHANNELS)
_VECTOR_WIDTH = 16  # a loop over full vectors is faster than a shorter one with a remainder


def _rank_rows(values: Array, rows: Array, heap: Array, ranked: Array) -> None:
    """Write `rows` to `ranked` in descending order of `values`, by heapsort."""
    for index in range(len(rows)):
        push_heap(heap, index, values[rows[index]], rows[index])
    for index in range(len(rows)):
        ranked[index] = pop_heap(heap, len(rows) - index)


def compute_dcg(
    work_range: WorkRange,
    order: Array,
    starts: Array,
    heap: Array,
    ranked: Array,
    scores: Array,
    gains: Array,
    discounts: Array,
    depth: int,
    totals: Array,
) -> None:
    """Write each query's DCG, truncated at rank `depth`, to `totals[query]`.

    Rows with tied scores get the mean of their discounts. The module docstring describes the other
    arguments.
    """
    for query in get_thread_range(work_range, len(totals)):
        start, stop = starts[query], starts[query + 1]
        rows = ranked[start:stop]
        _rank_rows(scores, order[start:stop], heap[start:stop], rows)
        total, first = 0.0, 0
        while first < min(len(rows), depth):
            gain, discount, last = 0.0, 0.0, first
            while last == first or (last < len(rows) and scores[rows[last]] == scores[rows[first]]):
                gain += gains[rows[last]]
                discount += discounts[last] if last < depth else 0.0
                last += 1
            total += gain * discount / (last - first)
            first = last
        totals[query] = total


def compute_lambda_gradients(
    work_range: WorkRange,
    order: Array,
    starts: Array,
    heap: Array,
    ranked: Array,
    scores: Array,
    gains: Array,
    discounts: Array,
    depth: int,
    ideal_dcgs: Array,
    scratch: Array,
    gradients: Array,
    hessians: Array,
) -> None:
    """Compute LambdaMART gradients and hessians.

    Each pair of rows is weighted by the change in NDCG that swapping them would cause. The module
    docstring describes the arguments that are not listed here.

    Args:
        depth: Only pairs with a row in the top `depth` ranks contribute.
        ideal_dcgs: [query], the DCG of the ideal ranking.
        scratch: float64[N_SCRATCH_CHANNELS, row], which holds each query in ranked order.
        gradients: Output, [row].
        hessians: Output, [row].
    """
    for query in get_thread_range(work_range, len(ideal_dcgs)):
        start, stop = starts[query], starts[query + 1]
        rows = ranked[start:stop]
        _rank_rows(scores, order[start:stop], heap[start:stop], rows)
        for index in range(len(rows)):
            slot = start + index
            scratch[_SCORE, slot], scratch[_GAIN, slot] = (scores[rows[index]], gains[rows[index]])
            scratch[_GRADIENT, slot] = scratch[_HESSIAN, slot] = scratch[_LAMBDA, slot] = 0.0
        _find_odds(scratch[_SCORE, start:stop], depth, scratch[_ODDS, start:stop])
        for other in range(len(rows) if ideal_dcgs[query] > 0 else 0):
            _add_pair_gradients(
                scratch, start, len(rows), other, discounts, depth, ideal_dcgs[query]
            )

        # Damp queries with many pairs, so that they do not dominate the others.
        total = 0.0
        for slot in range(start, stop):
            total += scratch[_LAMBDA, slot]
        damping = np.float32(math.log2(1 + total) / total if total else 1.0)
        for index in range(len(rows)):
            gradients[rows[index]] = scratch[_GRADIENT, start + index] * damping
            hessians[rows[index]] = scratch[_HESSIAN, start + index] * damping


def _find_odds(scores: Array, depth: int, odds: Array) -> None:
    """Write `exp(scores - scores[0])` to `odds`, for descending `scores`.

    Gaps large enough to saturate the sigmoid are clipped, so that the odds of the top `depth` rows
    do not underflow and remain distinct from those of all lower rows.
    """
    max_gap, cumulative_gap = MAX_EXPONENT / (depth + 1), 0.0
    for index in range(len(scores)):
        cumulative_gap += min(scores[max(index - 1, 0)] - scores[index], max_gap)
        odds[index] = cumulative_gap
    for index in range(len(scores)):
        odds[index] = xp.exp(-odds[index])


def _add_pair_gradients(
    scratch: Array,
    start: int,
    n_rows: int,
    other: int,
    discounts: Array,
    depth: int,
    ideal_dcg: float,
) -> None:
    """Add to each row the gradient, hessian and lambda of its pair with the row ranked `other`.

    Each pair is computed twice, once per row, but the loop has no branch or reduction and therefore
    vectorizes.
    """
    scores, odds, gains = scratch[_SCORE, start:], scratch[_ODDS, start:], scratch[_GAIN, start:]
    gradients = scratch[_GRADIENT, start:]
    hessians = scratch[_HESSIAN, start:]
    pair_lambdas = scratch[_LAMBDA, start:]
    score, other_odds, gain, discount = scores[other], odds[other], gains[other], discounts[other]
    all_tied = scores[0] == scores[n_rows - 1]
    gap_offset, n_paired = 1.0 if all_tied else 0.01, n_rows if other < depth else depth
    for index in range(min(-(-n_paired // _VECTOR_WIDTH) * _VECTOR_WIDTH, n_rows)):
        is_more_relevant = gains[index] > gain
        delta_dcg = abs(multiply(gains[index] - gain, discounts[index] - discount))
        error_probability = (other_odds if is_more_relevant else odds[index]) / (
            other_odds + odds[index]
        )
        pair_lambda = multiply(
            delta_dcg / (ideal_dcg * (gap_offset + abs(scores[index] - score))),
            error_probability if index < n_paired else 0.0,
        )
        gradients[index] += -pair_lambda if is_more_relevant else pair_lambda
        hessians[index] += multiply(pair_lambda, 1 - error_probability)
        pair_lambdas[index] += pair_lambda
