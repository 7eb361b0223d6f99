"""Estimates intraclass correlation, by comparing pairs of related rows with baseline pairs."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ...kernels.layout import Array
from .sampling import Sample

MIN_Z_SCORE = 4.0  # the threshold of statistical significance, in standard errors
MIN_FEATURE_CORRELATION = 0.3


class Pairs(NamedTuple):
    """Pairs of row indices, as two arrays of equal length."""

    first: Array
    second: Array

    @classmethod
    def from_order(cls, order: Array, keys: Array) -> "Pairs":
        """Pair the rows that are consecutive in `order` and have equal keys."""
        is_equal = keys[order[:-1]] == keys[order[1:]]
        return cls(order[:-1][is_equal], order[1:][is_equal])

    @classmethod
    def from_equal_keys(cls, keys: Array, are_codes: bool = False) -> "Pairs":
        """Pair random rows that have equal keys, in order of key.

        If `are_codes`, the keys are small integers or NaN, which need no ranking.
        """
        shuffled = _get_permutation(len(keys))
        if are_codes:
            ranks = np.nan_to_num(keys).astype(np.int64)
        else:
            ranks = np.unique(keys, return_inverse=True)[1]
        order = np.sort(ranks[shuffled] << 32 | np.arange(len(keys))) & (2**32 - 1)
        return cls.from_order(shuffled[order], keys)  # a stable argsort, but much faster

    @classmethod
    def from_permutation(cls, n_rows: int) -> "Pairs":
        """Pair the rows that are consecutive in a random permutation."""
        shuffled = _get_permutation(n_rows)
        return cls(shuffled[:-1], shuffled[1:])

    def compute_distances(self, values: Array, are_labels: bool) -> Array:
        """Return each pair's squared difference or, if `are_labels`, 1 if it differs and else 0."""
        first, second = values[self.first], values[self.second]
        return (first != second).astype(float) if are_labels else (first - second) ** 2


@lru_cache(4)
def _get_permutation(n_rows: int) -> Array:
    return np.random.default_rng(0).permutation(n_rows)


def compute_intraclass_correlation(
    values: Array, are_labels: bool, within_pairs: Pairs, between_pairs: Pairs
) -> float:
    """Return the fraction of the variance that `within_pairs` share and `between_pairs` do not.

    The result is 0 if it is not statistically significant.
    """
    if not (len(within_pairs.first) and len(between_pairs.first)):
        return 0.0
    within = within_pairs.compute_distances(values, are_labels)
    between = between_pairs.compute_distances(values, are_labels)
    standard_error = np.append(within, between).std() * math.sqrt(
        1 / len(within) + 1 / len(between)
    )
    if (difference := between.mean() - within.mean()) <= MIN_Z_SCORE * standard_error:
        return 0.0
    if are_labels:
        return float(difference / (1 - np.sum((np.bincount(values) / len(values)) ** 2)))
    return float(difference / (2 * values.var()))


def compute_target_correlation(sample: Sample, within_pairs: Pairs, between_pairs: Pairs) -> float:
    return compute_intraclass_correlation(
        sample.targets, sample.is_classification, within_pairs, between_pairs
    )


def has_group_constant_feature(
    sample: Sample, within_pairs: Pairs, between_pairs: Pairs, excluded_columns: Iterable[int]
) -> bool:
    """Return whether any column has a high intraclass correlation among `within_pairs`."""
    for column in set(sample.columns).difference(excluded_columns):
        values = np.nan_to_num(sample.get_column(column))
        are_labels = column in sample.schema.categories
        values = values.astype(np.int64) if are_labels else rankdata(values)
        correlation = compute_intraclass_correlation(
            values, are_labels, within_pairs, between_pairs
        )
        if correlation >= MIN_FEATURE_CORRELATION:
            return True
    return False


def find_changes(values: Array) -> Array:
    """Return a mask of the values that differ from their predecessor."""
    return np.append(False, values[1:] != values[:-1])


def count_repeats(values: Array) -> int:
    """Count the values that equal an earlier one. NaN equals nothing."""
    sorted_values = np.sort(values)
    return int(np.count_nonzero(sorted_values[1:] == sorted_values[:-1]))


def is_clustered(categories: Array) -> bool:
    """Return whether there are several categories, nearly all of which have contiguous rows."""
    present = categories[~np.isnan(categories)]
    n_changes = int(find_changes(present).sum())
    n_categories = len(present) - count_repeats(present)
    return 0 < n_changes < min(len(present) / 2, 1.1 * n_categories)
