"""Quantizes per-row floats to integers, whose sums are exact in any order.

Values are scaled by a power of two that brings the largest absolute value to at most `2**bits`. The
product is exact, so every device rounds it to the same integer. `max_abs` holds that value as the
bit pattern of a float32: such patterns have the same order as the values, with NaN last.

In the kernels, `gradients` and `hessians` are [output, row], `max_abs` is indexed by GRADIENT_INDEX
and HESSIAN_INDEX, and the last argument is the output.
"""

import numpy as np

from ..jit.primitives import (
    WorkRange,
    add_to_total,
    get_replica_index,
    get_thread_range,
    update_maximum,
)
from ..jit.scalar_api import ROUNDING_MAGIC
from ..jit.stack import get_tree_index, get_tree_slice
from ..layout import Array, Record, int64
from ..ops.hashing import ROUNDING, hash32, hash_row
from .workspace import COUNT, COUNT_BITS, FIRST_GRADIENT, HESSIAN

_ROUNDER_BITS = int(np.float64(ROUNDING_MAGIC).view(np.int64))

GRADIENT_INDEX, HESSIAN_INDEX = 0, 1  # indices in `max_abs`
INFINITY_BITS = 0x7F800000


def compute_scale(max_abs: int, bits: int) -> float:
    """Return the power of two that scales `max_abs`, in float32 bits, to at most `2**bits`."""
    exponent = ((max_abs + 0x7FFFFF) >> 23) - 127
    return np.int64((1023 + bits - exponent) << 52).view(np.float64)


def quantize_value(value: float, scale: float) -> int:
    """Return `value * scale`, rounded to the nearest integer."""
    rounded = np.float64(np.float64(value) * scale + ROUNDING_MAGIC)
    return int64(rounded.view(np.int64) - _ROUNDER_BITS)


def pack_weight(weight: float, scale: float) -> int:
    """Pack a quantized weight above a count of 1.

    No weight rounds to zero, so every row contributes to an error rate.
    """
    return (max(quantize_value(weight, scale), 1) << COUNT_BITS) + 1


def extract_field(packed: int, field: Record) -> int:
    """Return the value of a FIELD in one packed integer, or in a SIMD vector of them."""
    return (((packed + field.bias) >> field.shift) & field.mask) - field.zero_point


def get_row_capacity(fields: Array) -> int:
    """Return how many rows' packed gradients can be summed. The count field overflows first."""
    return fields[COUNT].mask - fields[COUNT].zero_point


def find_max_abs(work_range: WorkRange, gradients: Array, hessians: Array, max_abs: Array) -> None:
    """Update `max_abs` with the maximum absolute values of `gradients` and of `hessians`."""
    gradients, hessians, max_abs = get_tree_slice((gradients, hessians, max_abs))
    update_maximum(max_abs, GRADIENT_INDEX, _compute_max_abs(work_range, gradients))
    update_maximum(max_abs, HESSIAN_INDEX, _compute_max_abs(work_range, hessians))


def _compute_max_abs(work_range: WorkRange, values: Array) -> int:
    max_abs = np.int32(0)
    for output in range(values.shape[0]):
        for row in get_thread_range(work_range, values.shape[1]):
            max_abs = max(
                max_abs, np.int32(np.float32(values[output, row]).view(np.int32) & 0x7FFFFFFF)
            )
    return int64(max_abs)


def quantize_stochastic(
    work_range: WorkRange,
    gradients: Array,
    hessians: Array,
    max_abs: Array,
    hessian_bits: int,
    fields: Array,
    seed: int,
    row_ids: Array,
    packed_gradients: Array,
) -> None:
    """Quantize one output to the 5-bit or 12-bit format. Stochastic rounding keeps sums unbiased.

    Args:
        work_range: The calling thread's rows.
        gradients: [1, row].
        hessians: [1, row].
        max_abs: From `find_max_abs`.
        hessian_bits: Hessians are scaled to at most `2**hessian_bits`, gradients to twice that.
        fields: FIELD[channel], the format's bit fields.
        seed: Seeds the rounding noise. The trees of a stack use consecutive seeds.
        row_ids: The row identifiers that `hash_row` hashes.
        packed_gradients: Output, int64[1, row].
    """
    gradients, hessians, max_abs, packed_gradients = get_tree_slice(
        (gradients, hessians, max_abs, packed_gradients)
    )
    seed = hash32(seed + get_tree_index(), ROUNDING)
    gradient_scale = compute_scale(max_abs[GRADIENT_INDEX], hessian_bits + 1)
    hessian_scale = compute_scale(max_abs[HESSIAN_INDEX], hessian_bits)
    gradient_shift, hessian_shift = fields[FIRST_GRADIENT].shift, fields[HESSIAN].shift
    for row in get_thread_range(work_range, gradients.shape[1]):
        noise = hash_row(seed, row_ids, row)
        gradient = _round_stochastically(noise & 0xFFFF, gradients[0, row], gradient_scale)
        hessian = _round_stochastically(noise >> 16, hessians[0, row], hessian_scale)
        packed_gradients[0, row] = (gradient << gradient_shift) + (hessian << hessian_shift) + 1


def _round_stochastically(noise: int, value: float, scale: float) -> int:
    """Round `value * scale` with 16 bits of `noise`.

    Rounding is symmetric about zero, so that swapping two classes only negates the model.
    """
    magnitude = int64(
        np.uint64(quantize_value(abs(value), scale * 65536.0) + noise) >> np.uint64(16)
    )
    return -magnitude if value < 0 else magnitude


def quantize_unit_hessian(
    work_range: WorkRange, gradients: Array, max_abs: Array, bits: int, packed_gradients: Array
) -> None:
    """Write `packed_gradients[0, row]` for hessians of 1, whose sum equals the count field."""
    scale = compute_scale(max_abs[GRADIENT_INDEX], bits)
    for row in get_thread_range(work_range, gradients.shape[1]):
        packed_gradients[0, row] = (quantize_value(gradients[0, row], scale) << COUNT_BITS) + 1


def quantize_weights(
    work_range: WorkRange, weights: Array, max_abs: Array, bits: int, packed_gradients: Array
) -> None:
    """Quantize `weights[0, row]` to `packed_gradients[0, row]`, for the row's class plane."""
    scale = compute_scale(max_abs[HESSIAN_INDEX], bits)
    for row in get_thread_range(work_range, weights.shape[1]):
        packed_gradients[0, row] = pack_weight(weights[0, row], scale)


def quantize_full_precision(
    work_range: WorkRange,
    gradients: Array,
    hessians: Array,
    max_abs: Array,
    bits: int,
    packed_gradients: Array,
) -> None:
    """Quantize to one plane for the mean hessian and the count, then one per output's gradient.

    The value of plane `p` is written to `packed_gradients[p // 2, 2 * row + p % 2]`.
    """
    gradient_scale = compute_scale(max_abs[GRADIENT_INDEX], bits)
    hessian_scale = compute_scale(max_abs[HESSIAN_INDEX], bits)
    n_outputs, n_rows = gradients.shape
    for row in get_thread_range(work_range, n_rows):
        packed_gradients[0, 2 * row] = pack_weight(hessians[0, row], hessian_scale)
        packed_gradients[0, 2 * row + 1] = quantize_value(gradients[0, row], gradient_scale)
    for output in range(1, n_outputs):
        plane = output + 1
        for row in get_thread_range(work_range, n_rows):
            packed_gradients[plane // 2, 2 * row + plane % 2] = quantize_value(
                gradients[output, row], gradient_scale
            )
    if n_outputs > 1:
        for row in get_thread_range(work_range, n_rows):
            hessian = 0.0
            for output in range(n_outputs):
                hessian += np.float64(hessians[output, row])
            packed_gradients[0, 2 * row] = pack_weight(hessian / n_outputs, hessian_scale)


def sum_leaves(
    work_range: WorkRange,
    leaves: Array,
    gradients: Array,
    hessians: Array,
    max_abs: Array,
    bits: int,
    totals: Array,
) -> None:
    """Sum each leaf's gradients and hessians at full precision.

    Args:
        work_range: The calling thread's rows.
        leaves: [row]: the node index of each row's leaf.
        gradients: [output, row].
        hessians: [output, row].
        max_abs: From `find_max_abs`.
        bits: Values are scaled to at most `2**bits`.
        totals: Output, int64[replica, output, node, gradient or hessian]. The element after the
            last node receives the sums of absolute values over all rows.
    """
    gradient_scale = compute_scale(max_abs[GRADIENT_INDEX], bits)
    hessian_scale = compute_scale(max_abs[HESSIAN_INDEX], bits)
    replica_index = get_replica_index(work_range, totals)
    for output in range(len(gradients)):
        abs_gradient_sum = hessian_sum = 0
        for row in get_thread_range(work_range, len(leaves)):
            leaf = leaves[row]
            gradient = quantize_value(gradients[output, row], gradient_scale)
            hessian = quantize_value(hessians[output, row], hessian_scale)
            add_to_total(totals, (replica_index, output, leaf, 0), gradient)
            add_to_total(totals, (replica_index, output, leaf, 1), hessian)
            abs_gradient_sum += abs(gradient)
            hessian_sum += hessian
        add_to_total(totals, (replica_index, output, totals.shape[2] - 1, 0), abs_gradient_sum)
        add_to_total(totals, (replica_index, output, totals.shape[2] - 1, 1), hessian_sum)


def sum_groups(
    work_range: WorkRange,
    groups: Array,
    values: Array,
    high_scale: float,
    low_scale: float,
    totals: Array,
) -> None:
    """Sum `values` by group in two integer limbs.

    Args:
        work_range: The calling thread's rows.
        groups: [row]: each row's group. If it is empty, every row is in group 0.
        values: [row].
        high_scale: The scale of the high limb.
        low_scale: The scale of the low limb, which holds the high limb's rounding error.
        totals: Output, int64[replica, group, high or low].
    """
    replica_index = get_replica_index(work_range, totals)
    for row in get_thread_range(work_range, len(values)):
        group = int64(groups[row]) if len(groups) else 0
        high = quantize_value(values[row], high_scale)
        low = quantize_value(np.float64(values[row]) * high_scale - high, low_scale)
        add_to_total(totals, (replica_index, group, 0), high)
        add_to_total(totals, (replica_index, group, 1), low)
