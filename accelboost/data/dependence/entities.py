"""Detects the columns that identify an entity, such as a customer.

Such a column is an id, or a numeric feature that is constant within each entity.
"""

import numpy as np

from ...kernels.layout import Array
from ..dataset import Dataset
from ..tables.schema import MAX_LOW_CARDINALITY, Schema
from .hashing import get_top_bits, hash_rows, hash_values
from .pairs import (
    Pairs,
    compute_target_correlation,
    count_repeats,
    find_changes,
    has_group_constant_feature,
    is_clustered,
)
from .sampling import Sample

# Thresholds on the intraclass correlation of the targets: for a categorical column, for one with
# many unknown values, and for a numeric column.
MIN_CORRELATION, MIN_ID_CORRELATION, MIN_NUMERIC_CORRELATION = 0.15, 0.3, 0.45
# An id that nearly determines the class identifies entities, regardless of their number of rows.
DECISIVE_CLASS_CORRELATION = 0.9
MIN_REPEATED_FRACTION = 0.2  # of the rows, and of the values
SMALL_ENTITY_ROWS, LARGE_ENTITY_ROWS = 20, 100  # mean rows per entity


def find_entity_columns(sample: Sample, columns: list[int]) -> list[int]:
    """Return those of `columns` that identify entities, in descending order of correlation."""
    correlations = {column: _score_entity_column(sample, column) for column in columns}
    return sorted(
        filter(correlations.get, correlations), key=correlations.__getitem__, reverse=True
    )


def assign_entity_ids(rows: Dataset, schema: Schema, column: int) -> Array:
    """Return an entity id for each row, from its value in `column`.

    A row whose value is missing forms a separate entity, together with its duplicates.
    """
    hashes, fallback_ids = hash_rows(rows, schema, [column]), rows.groups
    if fallback_ids is None:
        fallback_ids = rows.backend.asarray(rows.get_global_indices().astype(np.uint32))
    missing_hash = int(get_top_bits(hash_values(np.full(1, np.nan), 0))[0])
    return rows.backend.xp.where(hashes == missing_hash, fallback_ids, hashes)


def _score_entity_column(sample: Sample, column: int) -> float:
    """Return the targets' intraclass correlation by `column`, or 0 if it identifies no entities."""
    values = sample.get_column(column)
    n_repeats = count_repeats(values)
    n_values = int(np.count_nonzero(~np.isnan(values))) - n_repeats
    min_repeats = MIN_REPEATED_FRACTION * sample.fraction * len(sample)
    if n_values <= MAX_LOW_CARDINALITY or n_repeats < min_repeats:
        return 0.0
    mean_group_size = 1 + n_repeats / n_values / sample.fraction
    if column in sample.schema.categories:
        return _score_categorical_column(sample, column, mean_group_size)
    return (
        _score_numeric_column(sample, column, n_values)
        if mean_group_size <= SMALL_ENTITY_ROWS
        else 0.0
    )


def _score_categorical_column(sample: Sample, column: int, mean_group_size: float) -> float:
    """Return the targets' intraclass correlation by category, or 0 if those are not entities.

    Categories with many rows need further evidence: they are more often shops or regions, which
    also occur in future rows.
    """
    categories = sample.get_column(column)
    within_pairs = Pairs.from_equal_keys(categories, are_codes=True)
    between_pairs = Pairs.from_permutation(len(sample))
    # If many rows have an unknown category, any holdout already measures the error on unseen ones.
    has_unknown = np.isnan(categories).mean() * mean_group_size > 1
    correlation = compute_target_correlation(sample, within_pairs, between_pairs)
    if correlation < (MIN_ID_CORRELATION if has_unknown else MIN_CORRELATION):
        return 0.0
    is_entity = (
        mean_group_size <= SMALL_ENTITY_ROWS
        or is_clustered(categories)
        or (sample.is_classification and correlation > DECISIVE_CLASS_CORRELATION)
        or (
            mean_group_size <= LARGE_ENTITY_ROWS
            and has_group_constant_feature(sample, within_pairs, between_pairs, [column])
        )
    )
    return correlation * is_entity


def _score_numeric_column(sample: Sample, column: int, n_values: int) -> float:
    """Return the targets' intraclass correlation by numeric value, or 0 if those are not entities.

    The baseline is pairs of rows with adjacent values, which controls for the column's own effect.
    """
    values = sample.get_column(column)
    equal_pairs = Pairs.from_equal_keys(values)
    is_first_of_value = find_changes(values[equal_pairs.first])
    within_pairs = Pairs(
        equal_pairs.first[is_first_of_value], equal_pairs.second[is_first_of_value]
    )
    if len(within_pairs.first) < MIN_REPEATED_FRACTION * sample.fraction * n_values:
        return 0.0
    between_pairs = Pairs(within_pairs.first[:-1], within_pairs.second[1:])
    correlation = compute_target_correlation(sample, within_pairs, between_pairs)
    return correlation * (
        correlation >= MIN_NUMERIC_CORRELATION
        and has_group_constant_feature(sample, within_pairs, between_pairs, [column])
    )
