"""Detects serial correlation: dependence between adjacent rows, as in a time series."""

from dataclasses import replace

import numpy as np

from ...kernels.layout import Array
from ..dataset import Dataset
from ..tables.columns import ColumnType
from .pairs import (
    Pairs,
    compute_target_correlation,
    find_changes,
    has_group_constant_feature,
    is_clustered,
)
from .sampling import Sample

MIN_CORRELATION = 0.04
N_BLOCKS, MIN_BLOCK_ROWS = 50, 20  # a sorted column is nearly constant within a block
MAX_INVERSION_RATIO = 0.02  # of steps against the order of a sorted column to steps with it
N_RANGES = 100


def has_serial_correlation(sample: Sample, id_columns: list[int]) -> bool:
    """Return whether adjacent rows are more similar than independent rows sorted the same way.

    Return False if the rows are sorted by one of `id_columns`, because a model can then distinguish
    known entities from unseen ones.
    """
    sort_columns, is_block_start = [], np.zeros(len(sample), bool)
    for column, values in zip(sample.columns, sample.values, strict=True):
        if column in sample.schema.categories and is_clustered(values):
            sort_columns.append(column)
            is_block_start |= find_changes(values)
        elif sample.schema.column_types.get(column) is not ColumnType.DATE and is_sorted(values):
            sort_columns.append(column)
            is_block_start |= _find_block_starts(values)
    if set(sort_columns) & set(id_columns):
        return False
    is_sorted_by_target = is_sorted(sample.targets)
    blocks = np.cumsum(
        is_block_start | _find_block_starts(sample.targets)
        if is_sorted_by_target
        else is_block_start
    )
    adjacent_pairs = Pairs.from_order(np.arange(len(sample)), blocks)
    random_pairs = Pairs.from_equal_keys(blocks, are_codes=True)
    if is_sorted_by_target:
        return has_group_constant_feature(sample, adjacent_pairs, random_pairs, sort_columns)
    return compute_target_correlation(sample, adjacent_pairs, random_pairs) >= MIN_CORRELATION


def mark_ordered(rows: Dataset, sample: Sample) -> Dataset:
    """Mark the rows as ordered. Duplicates, in `rows.groups`, take the position of their first row.

    If the rows are sorted by target, one long range would hold a single class or only extreme
    values. They are then grouped in `N_RANGES` short ranges instead.
    """
    positions = rows.get_global_indices() if rows.groups is None else _find_first_positions(rows)
    if is_sorted(sample.targets):
        ranges = positions * N_RANGES // rows.n_total
        return replace(rows, groups=rows.backend.asarray(ranges.astype(np.uint32)))
    groups = None if rows.groups is None else rows.backend.asarray(positions.astype(np.uint32))
    return replace(rows, is_ordered=True, groups=groups)


def _find_first_positions(rows: Dataset) -> Array:
    """Return, on the host, the global index of the first row of each row's group."""
    groups = rows.backend.to_host(rows.groups).astype(np.uint64) << 32
    keys = np.sort(
        np.concatenate(
            rows.communicator.allgather(groups | rows.get_global_indices().view(np.uint64))
        )
    )
    return (keys[np.searchsorted(keys, groups)] & (2**32 - 1)).astype(np.int64)


def is_sorted(values: Array) -> bool:
    """Return whether `values` is almost monotonic, in either direction."""
    step_counts = int(np.sum(values[1:] > values[:-1])), int(np.sum(values[1:] < values[:-1]))
    return min(step_counts) < MAX_INVERSION_RATIO * max(step_counts)


def _find_block_starts(sorted_values: Array) -> Array:
    """Return a mask of the first row of each block. No block starts between equal values."""
    run_starts = np.maximum.accumulate(np.arange(len(sorted_values)) * find_changes(sorted_values))
    return find_changes(run_starts // max(len(sorted_values) // N_BLOCKS, MIN_BLOCK_ROWS))
