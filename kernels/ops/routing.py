"""Routes rows through splits, and adds leaf values to scores."""

from typing import Any

import numpy as np

from ..jit.primitives import WorkRange, get_thread_range
from ..jit.stack import get_tree_slice
from ..layout import MISSING_BIN, Array, HostArray, Record, SparseBins, int64


def is_above(bin: Any, threshold: int, missing_right: Any, to_unsigned: Any) -> Any:
    """Return whether a numeric split sends `bin` right. `bin` may be a SIMD vector or an array.

    If missing values go right, 1 is subtracted from both operands. The cast `to_unsigned` then
    wraps the missing bin around to the maximum value, so that one comparison suffices.
    """
    return to_unsigned(bin - missing_right) > to_unsigned(threshold - missing_right)


def has_bit(bits: Any, index: Any) -> Any:
    """Return bit `index` of `bits` as 0 or 1, for scalars, SIMD vectors or NumPy arrays."""
    return (bits >> index) & 1


def is_in_bitset(bin: Any, category_bitset: int) -> Any:
    """Return 1 if a categorical split sends `bin` right, else 0."""
    return has_bit(category_bitset, int64(bin) & 63)


def goes_right(split: Record, bin: int) -> int:
    """Return 1 if `split` sends `bin` right, else 0.

    A bool result would be a partial register write, which creates a false dependency between
    consecutive rows.
    """
    if split.categorical:
        return is_in_bitset(bin, split.category_bitset)
    return int64(is_above(bin, int64(split.bin), int64(split.missing_right), np.uint32))


def values_go_right(
    values: HostArray, threshold: float, missing_right: bool, category_bitset: int | None
) -> HostArray:
    """Apply `goes_right` in NumPy to a feature's unbinned `values`, where NaN is missing.

    For a categorical split, `category_bitset` is not None and `values` are category codes.
    """
    is_missing = np.isnan(values)
    if category_bitset is not None:
        return is_in_bitset(np.where(is_missing, MISSING_BIN, values), category_bitset) == 1
    bins = np.where(is_missing, MISSING_BIN, 1 + (values > threshold))
    return is_above(bins, 1, int(missing_right), np.uint32)


def find_lower_bound(sorted_values: Array, start: int, stop: int, min_value: int) -> int:
    """Return the first index in `range(start, stop)` whose value is `>= min_value`, or `stop`."""
    n_remaining = stop - start
    while n_remaining > 0:
        half = n_remaining >> 1
        start += (n_remaining - half) * int64(sorted_values[start + half] < min_value)
        n_remaining = half
    return start


def find_sparse_entry(sparse: SparseBins, row: int, feature: int) -> int:
    """Return the first entry of `row` whose feature is `>= feature`, or the row's stop index."""
    return find_lower_bound(sparse.features, sparse.starts[row], sparse.starts[row + 1], feature)


def get_row_bin(columns: Array, sparse: SparseBins | None, feature: int, row: int) -> int:
    """Return the bin of `feature` in `row`, from `sparse`, or from `columns` if that is None."""
    if sparse is None:
        return columns[feature, row]
    entry = find_sparse_entry(sparse, row, feature)
    if entry < sparse.starts[row + 1] and sparse.features[entry] == feature:
        return sparse.bins[entry]
    return sparse.zero_bins[feature]


def add_leaf_values(work_range: WorkRange, leaves: Array, values: Array, scores: Array) -> None:
    """Add `values[leaves[row], output]` to `scores[output, row]`. Each argument may be a stack."""
    leaves, values, scores = get_tree_slice((leaves, values, scores))
    for output in range(len(scores)):
        for row in get_thread_range(work_range, len(leaves)):
            scores[output, row] += values[leaves[row], output]
