"""Enforces the privacy rule: no stored value depends on fewer than `min_rows` distinct rows.

`min_rows` is the estimator's `min_category_rows`. Leaves and thresholds are exempt from this rule.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from ..backends.cpu.backend import to_numpy
from ..kernels.layout import Array, HostArray
from .dataset import Dataset
from .dependence.duplicates import should_deduplicate
from .dependence.hashing import hash_rows
from .dependence.sampling import choose_columns, take_sample
from .tables.categories import MAX_LOW_CARDINALITY, is_interval
from .tables.column_reader import ColumnReader
from .tables.inference import ValueCounts
from .tables.schema import MISSING_CATEGORY, Schema

FIRST_PASS_ROWS, PASS_GROWTH = 1024, 32


class Grouping(NamedTuple):
    """A partition of the rows into indexed groups, such as the categories of a column."""

    # Returns each row's group, given a reader of some rows and their host indices.
    read: Callable[[ColumnReader, HostArray], Array]
    counts: HostArray  # [group]: the number of rows on all workers, including duplicates
    is_checked: HostArray | bool = False  # [group]: already known to have enough distinct rows


def find_supported_groups(
    rows: Dataset, reader: ColumnReader, groupings: Sequence[Grouping], min_rows: int
) -> list[HostArray]:
    """Return, for each grouping, a mask of the groups that have `min_rows` distinct rows.

    Each pass reads a larger sample, and hashes only the rows of the groups that are still
    undecided. Most rows are therefore never hashed, yet the result is exact.
    """
    supported = [grouping.counts >= min_rows for grouping in groupings]
    if min_rows == 1:
        return supported
    pending = [
        is_supported & np.logical_not(grouping.is_checked)
        for is_supported, grouping in zip(supported, groupings, strict=True)
    ]
    stride = max(rows.n_total // FIRST_PASS_ROWS, 1)
    while stride and any(mask.any() for mask in pending):
        indices = np.arange(0, len(rows), stride)
        _clear_supported_groups(rows, reader, indices, groupings, pending, min_rows)
        stride = stride // PASS_GROWTH or int(stride > 1)
    schema = reader.schema
    if any(mask.any() for mask in pending) and has_removable_duplicates(rows, schema):
        return [
            mask & ~is_unsupported for mask, is_unsupported in zip(supported, pending, strict=True)
        ]
    return supported


def has_removable_duplicates(rows: Dataset, schema: Schema) -> bool:
    """Return whether equal rows count once. They do not if chance explains the repetition."""
    return should_deduplicate(take_sample(rows, schema, rows.n_classes > 0))


def hash_full_rows(rows: Dataset, schema: Schema) -> HostArray:
    """Return a hash of each row's raw values and its target."""
    columns = choose_columns(rows.table, schema)
    is_cluster = not rows.communicator.is_single_worker
    hashes = hash_rows(
        rows, schema, columns, schema.categories, with_targets=True, is_portable=is_cluster
    )
    return rows.backend.to_host(hashes)


def _clear_supported_groups(
    rows: Dataset,
    reader: ColumnReader,
    indices: HostArray,
    groupings: Sequence[Grouping],
    pending: list[HostArray],
    min_rows: int,
) -> None:
    """Clear the `pending` groups that have `min_rows` distinct rows among those at `indices`."""
    subset = reader if len(indices) == len(rows) else reader.take(indices)
    is_needed, members = np.zeros(len(indices), bool), []
    for grouping, mask in zip(groupings, pending, strict=True):
        if mask.any():
            groups = grouping.read(subset, indices)
            positions = _find_pending_rows(groups, mask)
            is_needed[positions] = True
            members.append((mask, positions, to_numpy(groups[positions])))
    hashes = np.zeros(len(indices), np.uint32)
    hashes[is_needed] = hash_full_rows(rows.take(indices[is_needed]), reader.schema)
    keys = [
        _limit_keys_per_group(groups.astype(np.int64) << 32 | hashes[positions], min_rows)
        for _, positions, groups in members
    ]
    keys_by_grouping = zip(*rows.communicator.allgather(keys), strict=True)
    for (mask, _, _), worker_keys in zip(members, keys_by_grouping, strict=True):
        groups = _limit_keys_per_group(np.concatenate(worker_keys), min_rows) >> 32
        mask &= np.bincount(groups, minlength=len(mask)) < min_rows


def _find_pending_rows(groups: Array, is_pending: HostArray) -> HostArray:
    """Return, on the host, the indices of the rows whose group is pending."""
    xp = array_namespace(groups)
    return to_numpy(xp.nonzero(xp.asarray(is_pending)[groups])[0])


def _limit_keys_per_group(keys: HostArray, max_count: int) -> HostArray:
    """Return up to `max_count` distinct keys of each group. A key is `group << 32 | hash`."""
    keys = np.sort(keys)
    keys = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
    return np.append(
        keys[:max_count], keys[max_count:][keys[max_count:] >> 32 != keys[:-max_count] >> 32]
    )


def group_by_category(column: int, counts: HostArray, is_checked: bool = False) -> Grouping:
    """Group by a column's categories. `is_checked` does not apply to the missing category."""
    mask = is_checked & (np.arange(len(counts)) != MISSING_CATEGORY)
    return Grouping(lambda reader, _: reader.read_codes(column), counts, mask)


def drop_rare_categories(
    rows: Dataset, schema: Schema, counts: ValueCounts, min_rows: int
) -> Schema:
    """Return the schema without the categories that have fewer than `min_rows` distinct rows.

    Some levels of an ordered column come from its dtype and reveal nothing about any row, so they
    are retained: intervals, unused levels of a short scale, and a short scale with a monotone
    constraint.
    """
    groupings = [
        group_by_category(column, np.array([0, *map(counts[column].__getitem__, categories)]))
        for column, categories in schema.categories.items()
    ]
    masks = find_supported_groups(rows, ColumnReader(schema, rows.table), groupings, min_rows)

    def is_declared(column: int, category: object) -> bool:
        is_short = len(schema.categories[column]) <= MAX_LOW_CARDINALITY
        is_scale = is_short and (column in schema.monotone or not counts[column][category])
        return column in schema.ordered and (is_scale or is_interval(category))

    retained = {
        column: [
            category
            for category, is_supported in zip(categories, mask[1:].tolist(), strict=True)
            if is_supported or is_declared(column, category)
        ]
        for (column, categories), mask in zip(schema.categories.items(), masks, strict=True)
    }
    return replace(schema, categories=retained)


def average_neighbors(values: HostArray, min_rows: int) -> HostArray:
    """Replace each of the ascending `values` by the mean of `min_rows` adjacent distinct ones."""
    if min_rows == 1:
        return values
    ranks = np.cumsum(np.append(False, values[1:] != values[:-1]))
    windows = np.minimum(ranks // min_rows, max((ranks[-1] + 1) // min_rows - 1, 0))
    return np.maximum.accumulate(np.bincount(windows, values) / np.bincount(windows))[windows]


def compute_quantiles(values: HostArray, levels: HostArray, min_rows: int) -> HostArray:
    """Return quantiles that are each the mean of at least `min_rows` of the ascending `values`.

    The window has an even size, because the mean of three consecutive ids is the middle one.
    """
    window_size = min(min_rows + min_rows % 2 * (min_rows > 1), len(values))
    starts = np.clip(
        (levels * len(values)).astype(np.int64) - window_size // 2, 0, len(values) - window_size
    )
    windows = values[starts[:, None] + np.arange(window_size)]
    return np.where(
        windows[:, 0] == windows[:, -1], windows[:, 0], (windows / window_size).sum(axis=1)
    )
