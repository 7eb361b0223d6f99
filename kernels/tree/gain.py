"""Split gain, as a function of the integer sums of the two children.

A split is a `bin` of one feature's cumulative `histogram[channel, bin]`, whose last element holds
the node's totals. With `missing_right`, the missing bin moves to the right child.

The search compares splits by a proxy gain, which is cheaper than the gain and orders one node's
splits identically. `compute_gain` converts only the best split's proxy gain to a gain. The CPU also
calls the formulas with SIMD vectors, so they use only operators, `min` and `max`.
"""

import math

import numpy as np

from ..jit.primitives import multiply
from ..layout import ENTROPY, ERROR, MISSING_BIN, Array, Record
from .workspace import COUNT, FIRST_GRADIENT, HESSIAN, NO_SPLIT


def get_child_sums(histogram: Array, channel: int, bin: int, missing_right: int) -> tuple[int, int]:
    """Return the left and right children's sums in `channel` for a split after `bin`."""
    left = histogram[channel, bin] - missing_right * histogram[channel, MISSING_BIN]
    return left, histogram[channel, histogram.shape[1] - 1] - left


def compute_constraint_slack(
    state: Record, counts: tuple[int, int], hessians: tuple[int, int]
) -> int:
    """Return a negative value if either child is below the minimum row count or hessian."""
    min_rows, min_hessian = state.min_samples_leaf, state.scaled_min_hessian
    return (
        (counts[0] - min_rows)
        | (counts[1] - min_rows)
        | (hessians[0] - min_hessian)
        | (hessians[1] - min_hessian)
    )


def compute_contrast(left: float, right: float, left_weight: float, right_weight: float) -> float:
    """Return the split-dependent part of G_l²/W_l + G_r²/W_r, times W_l W_r (W_l + W_r).

    This form avoids catastrophic cancellation when the gradients share a large offset.
    """
    difference = multiply(left, right_weight) - multiply(right, left_weight)
    return multiply(difference, difference)


def compute_newton_step(gradient: float, weight: float, l1: float) -> float:
    """Return the leaf value that minimises the penalised loss. `weight` is the hessian plus L2."""
    return (min(max(gradient, -l1), l1) - gradient) / weight


def compute_bounded_step(state: Record, node: Record, gradient: int, hessian: int) -> float:
    """Return the Newton step, clipped to the monotone bounds of `node`."""
    step = compute_newton_step(gradient + 0.0, hessian + state.scaled_l2, state.scaled_l1)
    return min(max(step, node.lower), node.upper)


def _compute_loss_reduction(state: Record, gradient: int, hessian: int, step: float) -> float:
    """Return twice the reduction in the penalised loss when a leaf has the value `step`."""
    slope = 2.0 * gradient + multiply(hessian + state.scaled_l2, step)
    return 0.0 - multiply(slope, step) - multiply(2.0 * state.scaled_l1, max(step, 0.0 - step))


def compute_bounded_gain(
    state: Record, node: Record, gradients: tuple[int, int], hessians: tuple[int, int]
) -> tuple[float, float]:
    """Return one output's gain under L1 and bounds, and the right value minus the left value."""
    gradient, hessian = gradients[0] + gradients[1], hessians[0] + hessians[1]
    left = compute_bounded_step(state, node, gradients[0], hessians[0])
    right = compute_bounded_step(state, node, gradients[1], hessians[1])
    gain = _compute_loss_reduction(state, gradients[0], hessians[0], left)
    gain = gain + _compute_loss_reduction(state, gradients[1], hessians[1], right)
    parent_reduction = _compute_loss_reduction(
        state, gradient, hessian, compute_bounded_step(state, node, gradient, hessian)
    )
    return gain - parent_reduction, right - left


def _compute_entropy_term(class_weight: int, total_weight: int) -> float:
    return (
        multiply(np.float64(class_weight), math.log2(class_weight / total_weight))
        if class_weight > 0
        else 0.0
    )


def compute_proxy_gain(
    state: Record, node: Record, monotone_type: int, histogram: Array, bin: int, missing_right: int
) -> float:
    """Return a value that orders one node's splits by gain, or NO_SPLIT for an invalid split.

    Args:
        state: The tree's state record.
        node: The NODE record, for its monotone bounds.
        monotone_type: The feature's monotone constraint: -1, 0 or 1.
        histogram: int64[channel, bin], cumulative, of one feature.
        bin: The last bin of the left child.
        missing_right: 1 if missing values go to the right child, else 0.
    """
    left_hessian, right_hessian = get_child_sums(histogram, HESSIAN, bin, missing_right)
    if (
        compute_constraint_slack(
            state,
            get_child_sums(histogram, COUNT, bin, missing_right),
            (left_hessian, right_hessian),
        )
        < 0
    ):
        return NO_SPLIT

    hessian = left_hessian + right_hessian
    left_weight, right_weight = left_hessian + state.scaled_l2, right_hessian + state.scaled_l2
    proxy = 0.0
    left_max = right_max = parent_max = 0
    for channel in range(FIRST_GRADIENT, len(histogram)):
        left, right = get_child_sums(histogram, channel, bin, missing_right)
        if state.criterion == ERROR:
            left_max, right_max = max(left_max, left), max(right_max, right)
            parent_max = max(parent_max, left + right)
            proxy = np.float64(left_max - parent_max + right_max)
        elif state.criterion == ENTROPY:
            proxy += _compute_entropy_term(left, left_hessian) + _compute_entropy_term(
                right, right_hessian
            )
            proxy -= _compute_entropy_term(left + right, hessian)
        elif state.constrained:
            gain, value_difference = compute_bounded_gain(
                state, node, (left, right), (left_hessian, right_hessian)
            )
            if monotone_type * value_difference < 0:
                return NO_SPLIT
            proxy += gain
        else:
            proxy += compute_contrast(
                np.float64(left), np.float64(right), left_weight, right_weight
            )
    if uses_contrast(state):
        return proxy / (left_weight * right_weight)
    return proxy if proxy > 0 else 0.0


def uses_contrast(state: Record) -> bool:
    """Return whether the proxy gain is based on `compute_contrast`."""
    return state.criterion < ENTROPY and not state.constrained


def compute_gain(state: Record, totals: Array, proxy: float) -> float:
    """Convert a proxy gain to the gain in units of the loss. `totals` are the node's sums."""
    if uses_contrast(state):
        sum_of_squares = 0.0
        for channel in range(FIRST_GRADIENT, len(totals)):
            sum_of_squares += multiply(np.float64(totals[channel]), np.float64(totals[channel]))
        weight = totals[HESSIAN] + state.scaled_l2
        # The second leaf adds another L2 penalty; the small constant absorbs rounding error.
        penalty = multiply(sum_of_squares, state.scaled_l2 / weight + 1e-24)
        proxy = (proxy - penalty) / (weight + state.scaled_l2)
    return proxy * state.gain_unit
