"""Detects duplicate rows, such as those that a join, a bootstrap or an aggregation produces.

Equal rows are not always duplicates: a table of low-cardinality columns has equal rows by chance,
and new rows will equal them too. The number of repeated rows is therefore compared with that of a
table whose columns are permuted independently.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.layout import Array, HostArray
from ..dataset import Dataset
from ..tables.schema import MAX_LOW_CARDINALITY
from .hashing import hash_rows, hash_values
from .pairs import Pairs, count_repeats
from .sampling import Sample

MIN_DUPLICATE_FRACTION, HIGH_DUPLICATE_FRACTION = 0.01, 0.2  # of the rows
# Above this fraction, equal rows with different targets are repeated observations of a few inputs.
MAX_REPEAT_FRACTION = 0.92
MAX_DISAGREEMENT_RATIO = MAX_CHANCE_RATIO = 0.25
MIN_EXPECTED_REPEATS = 10  # to conclude that a table has fewer than by chance


class Duplicates(NamedTuple):
    """The criterion by which rows are duplicates, and their estimated fraction of the table."""

    raw_columns: list[int]  # the columns that are compared by their raw values
    with_targets: bool
    hashes: HostArray  # of the sample's rows
    fraction: float  # of the rows that duplicate an earlier one
    nonadjacent_fraction: float  # of the rows that duplicate an earlier one, but not the previous

    def assign_groups(self, rows: Dataset, sample: Sample) -> Array:
        """Return a group id for each row of the table, which its duplicates share."""
        return hash_rows(rows, sample.schema, sample.columns, self.raw_columns, self.with_targets)


def find_duplicates(sample: Sample) -> Duplicates | None:
    """Return the duplicates that a holdout must keep together, or None if there are none.

    Rows are first compared by their encoded values, since a model cannot distinguish rows that
    differ only in an unknown id. If that test is negative, they are compared by their raw values.
    """
    text_columns = sorted(sample.schema.vocabularies)
    for raw_columns in map(list, dict.fromkeys([(*text_columns,), (*sample.raw_values,)])):
        matrix = _select_values(sample, raw_columns)
        hashes = _hash_matrix(matrix)
        if not count_repeats(hashes):
            return None
        if _exceeds_chance(sample, matrix, hashes) or _has_one_row_per_label(sample, hashes):
            return _measure_duplicates(sample, raw_columns, False, hashes)
    if _has_repeats_with_targets(sample, hashes):
        return _measure_duplicates(
            sample, raw_columns, True, _add_target_hashes(hashes, sample.targets)
        )
    return None


def should_deduplicate(sample: Sample) -> bool:
    """Return whether rows that are equal in every column and the target are one observation."""
    matrix = _select_values(sample, list(sample.raw_values))
    hashes = _hash_matrix(matrix)
    actual, expected = _count_repeats_with_targets(sample, hashes)
    has_few_repeats = actual <= HIGH_DUPLICATE_FRACTION * sample.fraction * len(sample)
    if has_few_repeats and expected <= MAX_CHANCE_RATIO * actual:
        return True
    if not _has_consistent_targets(sample, hashes):
        is_unexplained = expected < MAX_CHANCE_RATIO * actual
        return is_unexplained or (has_few_repeats and _exceeds_chance(sample, matrix, hashes))
    # Permuting a single column changes nothing, so the only evidence is a common factor of counts.
    counts = np.unique(hashes, return_counts=True)[1]
    is_tiled = len(counts) > MAX_LOW_CARDINALITY and np.gcd.reduce(counts) > 1
    if is_tiled and not sample.is_classification:
        return True
    return _exceeds_chance(sample, matrix, hashes)


def _exceeds_chance(sample: Sample, matrix: HostArray, hashes: HostArray) -> bool:
    """Return whether rows repeat far more often than they would with independent columns."""
    n_repeats = count_repeats(hashes)
    if n_repeats > MAX_REPEAT_FRACTION * len(sample) and (
        len(sample) - n_repeats <= MAX_LOW_CARDINALITY
        or not _has_consistent_targets(sample, hashes)
    ):
        return False
    shuffled = np.random.default_rng(0).permuted(matrix, axis=1)
    return count_repeats(_hash_matrix(shuffled)) <= MAX_CHANCE_RATIO * n_repeats


def _has_one_row_per_label(sample: Sample, hashes: HostArray) -> bool:
    """Return whether equal rows share a target far less often than by chance, as in count data."""
    actual, expected = _count_repeats_with_targets(sample, hashes)
    return expected >= MIN_EXPECTED_REPEATS and actual <= MAX_CHANCE_RATIO * expected


def _has_repeats_with_targets(sample: Sample, hashes: HostArray) -> bool:
    """Return whether rows that are equal by chance include duplicates that share a noisy target."""
    actual, expected = _count_repeats_with_targets(sample, hashes)
    return expected < MAX_CHANCE_RATIO * actual and not _has_consistent_targets(sample, hashes)


def _count_repeats_with_targets(sample: Sample, hashes: HostArray) -> tuple[int, int]:
    """Count the repeats of rows with their own targets, and with shuffled targets."""
    shuffled = np.random.default_rng(0).permutation(sample.targets)
    actual, expected = (
        count_repeats(_add_target_hashes(hashes, targets)) for targets in (sample.targets, shuffled)
    )
    return actual, expected


def _has_consistent_targets(sample: Sample, hashes: HostArray) -> bool:
    """Return whether nearly all equal rows have the same target."""
    equal_pairs = Pairs.from_equal_keys(hashes)
    equal_pair_distance, random_pair_distance = (
        pairs.compute_distances(sample.targets, are_labels=True).mean()
        for pairs in (equal_pairs, Pairs.from_permutation(len(sample)))
    )
    return bool(equal_pair_distance <= MAX_DISAGREEMENT_RATIO * random_pair_distance)


def _measure_duplicates(
    sample: Sample, raw_columns: list[int], with_targets: bool, hashes: HostArray
) -> Duplicates:
    """Estimate the fraction of duplicates in the table from the `hashes` of the sample."""
    pairs = Pairs.from_order(np.argsort(hashes, kind="stable"), hashes)
    # The sample includes the adjacent rows, but only `sample.fraction` of the more distant ones.
    n_nonadjacent = int(np.count_nonzero(pairs.second - pairs.first > 1))
    nonadjacent_fraction = n_nonadjacent / sample.fraction / len(sample)
    fraction = nonadjacent_fraction + (len(pairs.first) - n_nonadjacent) / len(sample)
    return Duplicates(raw_columns, with_targets, hashes, fraction, nonadjacent_fraction)


def _select_values(sample: Sample, raw_columns: list[int]) -> HostArray:
    """Return the sample's values, [column, row], with raw values in `raw_columns`."""
    matrix = sample.values.copy() if raw_columns else sample.values
    for column in raw_columns:
        matrix[sample.columns.index(column)] = sample.raw_values[column]
    return matrix


def _add_target_hashes(hashes: HostArray, targets: HostArray) -> HostArray:
    return hashes + hash_values(targets, -1)


def _hash_matrix(matrix: HostArray) -> Array:
    """Return a hash of each table row. `matrix` is [column, row]."""
    return sum(hash_values(values, index) for index, values in enumerate(matrix))
