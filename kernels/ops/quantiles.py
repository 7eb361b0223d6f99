"""Weighted quantiles by group, computed by radix selection on integer sums, without sorting.

Values are float32, mapped to order-preserving integer keys. Each pass builds a weighted histogram
of the next digit, over the rows whose keys match their group's prefix.
"""

import math

import numpy as np

from ..jit.primitives import WorkRange, add_to_total, get_replica_index, get_thread_range
from ..layout import Array, int64
from ..tree.quantize import quantize_value

KEY_BITS = 32
# Second axis of `state`: the digits selected so far, and the cumulative weight to reach among the
# rows with that prefix.
PREFIX, REMAINING_WEIGHT = 0, 1


def _to_radix_key(value: float) -> int:
    """Map a float32 to an unsigned 32-bit key with the same ordering."""
    bits = int64(np.float32(value).view(np.int32))
    return (bits ^ ((bits >> 31) | 0x80000000)) & 0xFFFFFFFF


def sum_digit_weights(
    work_range: WorkRange,
    groups: Array,
    values: Array,
    weights: Array,
    weight_scale: float,
    state: Array,
    prefix_shift: int,
    shift: int,
    totals: Array,
) -> None:
    """Sum the weights by group and next digit, over the rows that match their group's prefix.

    Args:
        groups: [row], each row's group, or empty for a single group.
        values: [row], the values whose quantiles are computed.
        weights: [row], or empty for equal weights.
        weight_scale: The factor that converts weights to fixed point.
        state: int64[group, PREFIX or REMAINING_WEIGHT].
        prefix_shift: The number of key bits below the prefix.
        shift: The number of key bits below the next digit.
        totals: Output, int64[replica, group, digit], added to.
    """
    replica_index, digit_mask = get_replica_index(work_range, totals), totals.shape[2] - 1
    for row in get_thread_range(work_range, len(values)):
        group = groups[row] if len(groups) else 0
        key = _to_radix_key(values[row])
        if key >> prefix_shift == state[group, PREFIX]:
            weight = max(quantize_value(weights[row], weight_scale), 1) if len(weights) else 1
            add_to_total(totals, (replica_index, group, (key >> shift) & digit_mask), weight)


def choose_digits(
    work_range: WorkRange, totals: Array, level: float, shift: int, state: Array, quantiles: Array
) -> None:
    """Extend each group's prefix by the first digit at which its remaining weight is reached.

    Args:
        totals: int64[group, digit], from `sum_digit_weights`.
        level: The quantile level, from 0 to 1.
        shift: The number of key bits below this digit.
        state: int64[group, PREFIX or REMAINING_WEIGHT], updated. Zero before the first pass.
        quantiles: Output, [group], written when `shift` is 0. An empty group gets 0.
    """
    n_digits = totals.shape[1]
    for group in get_thread_range(work_range, len(totals)):
        remaining_weight = state[group, REMAINING_WEIGHT]
        if remaining_weight == 0:
            total = 0
            for digit in range(n_digits):
                total += totals[group, digit]
            remaining_weight = min(max(int64(math.ceil(level * total)), 1), total)
        digit = 0
        while totals[group, digit] < remaining_weight:
            remaining_weight -= totals[group, digit]
            digit += 1
        key = state[group, PREFIX] * n_digits + digit
        state[group, PREFIX], state[group, REMAINING_WEIGHT] = key, remaining_weight
        if shift == 0:
            bits = key - 0x80000000 if key >= 0x80000000 else -1 - key
            quantiles[group] = np.int32(bits).view(np.float32) if remaining_weight else 0.0
