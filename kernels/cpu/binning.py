"""Bins feature values into column-major storage, and copies bins to row-major feature groups."""

import numpy as np

from ..jit.primitives import WorkRange, get_thread_range
from ..layout import EDGE_PADDING, Array
from ..ops.binning import find_bin
from ..tree.tasks import get_subrange
from .jit.intrinsics import CACHE_LINE, allocate_stack_array, prefetch
from .jit.simd import broadcast, count_leading_true, load, store, where

_EDGE_LANES = EDGE_PADDING  # edges compared with one value in a vector comparison
_VALUE_LANES = 64  # values compared with one pivot in a vector comparison
_BLOCK_ROWS = 256  # rows binned together; their values stay in cache across columns


def bin_values(
    work_range: WorkRange,
    values: Array,
    sources: Array,
    targets: Array,
    edges: Array,
    starts: Array,
    columns: Array,
    first_row: int,
) -> None:
    """Bin `values[:, sources[i]]` into `columns[targets[i], first_row:]`.

    A value is compared with a vector of pivots, and then with the vector of edges between two
    pivots. That load may pass a feature's last edge, so `edges` ends with one vector of padding.

    Args:
        work_range: This thread's share of the row blocks.
        values: [row, column], the raw values.
        sources: [i], the columns of `values` to bin.
        targets: [i], the feature index of each of those columns.
        edges: The concatenated bin edges of all features, with the dtype of `values`.
        starts: [feature + 1], the offset of each feature in `edges`.
        columns: Output [feature, row], the bins.
        first_row: The row of `columns` that corresponds to `values[0]`.
    """
    for block_index in get_thread_range(work_range, -(-len(values) // _BLOCK_ROWS)):
        start = block_index * _BLOCK_ROWS
        for index in range(len(sources)):
            _prefetch_rows(values, start + _BLOCK_ROWS, index, len(sources))
            block, target = values[start : start + _BLOCK_ROWS, sources[index]], targets[index]
            _bin_block(block, edges, starts, target, columns[target, first_row + start :])


def _prefetch_rows(values: Array, start: int, slice_index: int, n_slices: int) -> None:
    """Prefetch one of `n_slices` slices of the row block that begins at `start`.

    Read column by column, a row-major block would be fetched one cache line at a time.
    """
    step = CACHE_LINE // values.itemsize
    if values.strides[1] == values.itemsize and values.shape[1] <= step * n_slices:
        first, stop = get_subrange(
            start, min(start + _BLOCK_ROWS, len(values)), slice_index, n_slices
        )
        for row in range(first, stop):
            for column in range(0, values.shape[1], step):
                prefetch(values[row], column)


def _bin_block(block: Array, edges: Array, starts: Array, feature: int, bins: Array) -> None:
    """Write the bin of each value in `block` to `bins`.

    Each stage is a separate short loop, so that the processor can overlap many rows.
    """
    first_edge, n_edges = starts[feature], starts[feature + 1] - starts[feature]
    if len(block) < _EDGE_LANES or n_edges > _EDGE_LANES * _EDGE_LANES + _EDGE_LANES:
        for row in range(len(block)):
            bins[row] = find_bin(edges, starts, feature, block[row])
        return
    values = allocate_stack_array(_BLOCK_ROWS, edges.dtype.type)
    edge_counts = allocate_stack_array(_BLOCK_ROWS, np.int32)
    for row in range(len(block)):
        values[row] = block[row]
    pivot_stride = 1 if n_edges <= _EDGE_LANES else _EDGE_LANES
    for row in range(0, len(block), _VALUE_LANES):
        row_values = load(values, row, _VALUE_LANES)
        lane_counts = broadcast(np.int32(0), _VALUE_LANES)
        for pivot in range(
            first_edge + pivot_stride - 1,
            first_edge + min(n_edges, _EDGE_LANES * pivot_stride),
            pivot_stride,
        ):
            lane_counts = where(row_values > edges[pivot], lane_counts + 1, lane_counts)
        store(edge_counts, row, lane_counts * pivot_stride)
    if pivot_stride > 1:
        for row in range(len(block)):
            edge_counts[row] += count_leading_true(
                load(edges, first_edge + edge_counts[row], _EDGE_LANES) < values[row]
            )
    for row in range(len(block)):
        is_not_nan = values[row] == values[row]  # NaN exceeds no edge, so it gets bin 0
        bins[row] = min(edge_counts[row], np.int32(n_edges)) + np.int32(is_not_nan)


def group_bins(
    work_range: WorkRange,
    columns: Array,
    sources: Array,
    bundles: Array,
    group_size: int,
    groups: Array,
) -> None:
    """Copy column-major bins into row-major feature groups.

    Args:
        work_range: This thread's share of the row blocks.
        columns: [feature, row], the bins or bundle codes.
        sources: [i], the features to copy.
        bundles: [i], the destination bundle of each, indexed across all groups.
        group_size: The number of bundles per group.
        groups: Output [group, row, bundle].
    """
    n_rows = columns.shape[1]
    for block_index in get_thread_range(work_range, -(-n_rows // _BLOCK_ROWS)):
        start = block_index * _BLOCK_ROWS
        for index in range(len(sources)):
            group, bundle = divmod(bundles[index], group_size)
            column, target = columns[sources[index]], groups[group]
            for row in range(start, min(start + _BLOCK_ROWS, n_rows)):
                target[row, bundle] = column[row]


def find_combinations(
    work_range: WorkRange, first_codes: Array, second_codes: Array, is_present: Array
) -> None:
    """Set `is_present[a, b]` to 1 for each pair of codes that occurs in some row.

    `first_codes` and `second_codes` are indexed by row.
    """
    for row in get_thread_range(work_range, len(first_codes)):
        # Test first, to avoid contended writes.
        if not is_present[first_codes[row], second_codes[row]]:
            is_present[first_codes[row], second_codes[row]] = 1


def encode_combinations(
    work_range: WorkRange, first_codes: Array, second_codes: Array, code_table: Array, codes: Array
) -> None:
    """Set `codes[row]` to `code_table[first_codes[row], second_codes[row]]`."""
    for row in get_thread_range(work_range, len(codes)):
        codes[row] = code_table[first_codes[row], second_codes[row]]
