"""Partitions a list of rows between the two sides of a split, with SIMD."""

import numpy as np

from ..layout import Array, Record, SparseBins, int64
from ..ops.routing import get_row_bin, is_above, is_in_bitset
from .jit.intrinsics import allocate_stack_array, prefetch
from .jit.simd import compress_store, count_true, load

_BLOCK_ROWS = 1024
_PREFETCH_DISTANCE = 200  # rows
_LANES = 16  # rows per compress store; all lanes are written, however few are selected


def partition_by_split(
    split: Record,
    columns: Array,
    sparse: SparseBins | None,
    rows: Array,
    left_rows: Array,
    right_rows: Array,
) -> int:
    """Partition `rows` by `split` into `left_rows` and `right_rows`, and return the left count.

    Only the gather of the bins is scalar. The comparison and the stores are vectorized.
    """
    bins = allocate_stack_array(_BLOCK_ROWS, np.uint16)
    sides = allocate_stack_array(_BLOCK_ROWS, np.uint8)
    feature, category_bitset = split.feature, split.category_bitset
    threshold, missing_right = int64(split.bin), int64(split.missing_right)
    n_left = 0
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        for index in range(len(block)):
            if sparse is None:
                prefetch(
                    columns[feature], rows[min(start + index + _PREFETCH_DISTANCE, len(rows) - 1)]
                )
            bins[index] = get_row_bin(columns, sparse, feature, block[index])
        if split.categorical:
            for index in range(len(block)):
                sides[index] = is_in_bitset(bins[index], category_bitset)
        else:
            for index in range(len(block)):
                sides[index] = is_above(bins[index], threshold, missing_right, np.uint16)
        n_left += partition_rows(block, sides, left_rows[n_left:], right_rows[start - n_left :])
    return n_left


def partition_rows(rows: Array, sides: Array, left_rows: Array, right_rows: Array) -> int:
    """Partition `rows` by `sides` (0 is left, 1 is right), and return the left count."""
    n_vectorized, n_right = len(rows) - len(rows) % _LANES, 0
    for index in range(0, n_vectorized, _LANES):
        row_vector, side_vector = load(rows, index, _LANES), load(sides, index, _LANES)
        compress_store(left_rows, index - n_right, row_vector, side_vector == 0)
        compress_store(right_rows, n_right, row_vector, side_vector != 0)
        n_right += count_true(side_vector != 0)
    for index in range(n_vectorized, len(rows)):
        left_rows[index - n_right] = right_rows[n_right] = rows[index]
        n_right += sides[index]
    return len(rows) - n_right


def group_by_label(rows: Array, labels: Array, row_buffers: Array) -> None:
    """Write `rows` to `row_buffers[0]`, those with label 0 first. `row_buffers[1]` is scratch."""
    sides, n_left = allocate_stack_array(_BLOCK_ROWS, np.uint8), 0
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        for index in range(len(block)):
            sides[index] = labels[block[index]] != 0
        n_left += partition_rows(
            block, sides, row_buffers[0, n_left:], row_buffers[1, start - n_left :]
        )
    for index in range(len(rows) - n_left):
        row_buffers[0, n_left + index] = row_buffers[1, index]
