"""Splits rows into validation sets or folds, keeping dependent rows together."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..kernels.layout import Array
from ..kernels.ops.hashing import hash32
from .dataset import Dataset

N_FOLDS = 10
MIN_SPLIT_ROWS = 4  # on each side of a holdout
CALIBRATION_ROWS, CALIBRATION_FOLDS = 4000, 5
CALIBRATION_WINDOW, CALIBRATION_WINDOWS = 0.1, 3  # their fraction of the rows, and their number
# The distance, in holdout sizes, between successive validation ranges of ordered rows. They move
# backwards from the end, so that a few splits span the table.
RANGE_STRIDE = 3
MIN_HISTORY = 0.4  # the fraction of the rows that must precede any window of time but the last


def split_holdout(
    rows: Dataset, fraction: float, n_classes: int, seed: int, split_index: int = 0
) -> tuple[Dataset, Dataset]:
    """Split `rows` into training rows and about `fraction` of them as validation rows.

    Independent rows are stratified by class, and groups are never divided. Ordered rows give a
    contiguous range: the last if `split_index` is 0, and another for each further index. A model
    with an entity feature will predict for both unseen and known entities, so it gets half as many
    validation rows of known entities in addition.

    Every class keeps a training row. `n_classes` is 0 for a numeric target.
    """
    xp = rows.backend.xp
    draws = _draw_split_keys(rows, rows.groups if rows.entities is None else rows.entities, seed)
    if rows.is_ordered:
        draws = (draws + RANGE_STRIDE * fraction * split_index) % 1.0
    draws = xp.astype(draws, xp.float32)
    if not rows.has_dependent_rows:
        is_validation = _is_above_quantile(rows, draws, 1 - fraction, n_classes)
        is_validation |= _select_rare_class_rows(rows, draws, is_validation, fraction, n_classes)
    else:
        is_validation = _select_groups(rows, draws, fraction, n_classes)
        if rows.has_entity_feature:
            is_validation |= _draw_split_keys(rows, rows.groups, hash32(seed, 0)) < fraction / 2
        is_validation &= ~_is_class_minimum(rows, draws, n_classes)
    return partition_rows(rows, is_validation)


def generate_time_splits(rows: Dataset, fraction: float) -> Iterator[tuple[Dataset, Dataset]]:
    """Yield the earlier rows and a window of whole times, moving back from the latest rows.

    A window has about `fraction` of the rows, and at least one time. A class that would have no
    training row is left out of it.
    """
    xp, history, window_size = rows.backend.xp, rows, max(fraction * rows.n_total, 1)
    while (times := history.times) is not None and history.n_total > 1:
        level = max(1 - window_size / history.n_total, 0.0)
        start = float(history.with_weights(None).compute_quantiles(times, level, None, 1)[0])
        is_validation = times >= start if start == history.max(times) else times > start
        if n_classes := rows.n_classes:
            labels, is_training = history.targets[0, ...], xp.astype(~is_validation, xp.float64)
            is_known = history.sum_by_group(is_training, labels, n_classes) > 0
            is_validation &= xp.take(rows.backend.asarray(is_known), labels)
        training, validation = partition_rows(history, is_validation)
        min_rows = 1 if history is rows else MIN_HISTORY * rows.n_total
        if training.n_total < min_rows or not validation.n_total:
            return
        yield training, validation
        history = training


def partition_rows(rows: Dataset, is_validation: Array) -> tuple[Dataset, Dataset]:
    """Return the training rows and the validation rows."""
    return rows.take(rows.find_indices(~is_validation)), rows.take(rows.find_indices(is_validation))


def is_usable(training: Dataset, validation: Dataset) -> bool:
    """Return whether a trial can learn from a split, and be scored on it."""
    return training.n_total >= MIN_SPLIT_ROWS and is_informative(validation)


def is_informative(validation: Dataset) -> bool:
    """Return whether a holdout has rows and, if the target is a class, more than one class."""
    if not (validation.n_total and validation.n_classes):
        return validation.n_total > 0
    return validation.min(validation.targets) < validation.max(validation.targets)


def subsample_rows(rows: Dataset, max_rows: int, n_classes: int, seed: int) -> Dataset:
    """Return at most about `max_rows` rows, drawn from the entire table even if it is ordered."""
    if rows.n_total <= max_rows:
        return rows
    unordered = replace(rows, is_ordered=False, has_entity_feature=False)
    subsample = split_holdout(unordered, 1 - max_rows / rows.n_total, n_classes, seed)[0]
    return replace(
        subsample, is_ordered=rows.is_ordered, has_entity_feature=rows.has_entity_feature
    )


def assign_folds(rows: Dataset, seed: int) -> Array:
    """Return each row's fold, below `N_FOLDS`. Ordered rows get contiguous folds."""
    xp = rows.backend.xp
    return xp.astype(_draw_split_keys(rows, rows.groups, seed) * N_FOLDS, xp.int32)


def generate_calibration_splits(
    rows: Dataset, seed: int, row_count: int = CALIBRATION_ROWS
) -> Iterator[tuple[Dataset, Dataset]]:
    """Yield the training and validation rows of each fold, up to `row_count` validation rows.

    The fold that reaches `row_count` is the last, but dependent rows use all the folds. With
    times, the folds are the latest windows.
    """
    n_validation_rows = 0
    for training, validation in _generate_folds(rows, seed):
        if training.n_total >= MIN_SPLIT_ROWS and validation.n_total:
            yield training, validation
        n_validation_rows += validation.n_total
        if n_validation_rows >= row_count and not rows.has_dependent_rows:
            return


def _generate_folds(rows: Dataset, seed: int) -> Iterator[tuple[Dataset, Dataset]]:
    if rows.times is not None:
        splits = generate_time_splits(rows, CALIBRATION_WINDOW)
        yield from itertools.islice(splits, CALIBRATION_WINDOWS)
        return
    by_entity = rows if rows.entities is None else replace(rows, groups=rows.entities)
    folds = assign_folds(by_entity, seed) // (N_FOLDS // CALIBRATION_FOLDS)
    for fold in reversed(range(CALIBRATION_FOLDS)):
        yield partition_rows(rows, folds == fold)


def _draw_split_keys(rows: Dataset, groups: Array | None, seed: int) -> Array:
    """Return a key in [0, 1) for each row: equal within a group, and ascending in ordered rows."""
    if rows.is_ordered and groups is not None:  # a group id is the index of its first row
        positions = rows.backend.xp.astype(groups, rows.backend.xp.float64)
        return positions / (rows.max(positions) + 1)
    if rows.is_ordered:
        return rows.backend.asarray(rows.get_global_indices() / rows.n_total)
    return rows.draw_uniform(seed, groups)


def _select_rare_class_rows(
    rows: Dataset, draws: Array, is_validation: Array, fraction: float, n_classes: int
) -> Array:
    """Return a mask of one row of each rare class that is absent from `is_validation`.

    A class qualifies if its expected number of validation rows is at least 0.5 or, if
    `is_validation` has fewer than two classes, if it has two rows. Otherwise a holdout would reward
    a model for never predicting that class.
    """
    if not n_classes:
        return is_validation
    xp, labels, unweighted = rows.backend.xp, _get_strata(rows, n_classes), rows.with_weights(None)
    validation_counts = rows.sum_by_group(xp.astype(is_validation, xp.float64), labels, n_classes)
    if validation_counts.all():
        return is_validation
    counts = unweighted.sum_weights_by_group(labels, n_classes)
    needs_row = (counts * fraction >= 0.5) | (np.count_nonzero(validation_counts) < 2)
    needs_row = rows.backend.asarray(needs_row & (validation_counts == 0) & (counts > 1))
    max_draws = unweighted.compute_quantiles(draws, 1.0, labels, n_classes)
    return xp.take(needs_row, labels) & (xp.astype(draws, xp.float64) == xp.take(max_draws, labels))


def _select_groups(rows: Dataset, draws: Array, fraction: float, n_classes: int) -> Array:
    """Return the validation mask for dependent rows. It has at least one group.

    If the range of ordered rows has a single class, a range of each class is used instead.
    """
    is_validation = _is_above_quantile(rows, draws, 1 - fraction, 0)
    labels, xp = _get_strata(rows, n_classes), rows.backend.xp
    n_validation_classes = np.count_nonzero(
        rows.sum_by_group(xp.astype(is_validation, xp.float64), labels, max(n_classes, 1))
    )
    if rows.is_ordered and n_validation_classes < min(n_classes, 2):
        return _is_above_quantile(rows, draws, 1 - fraction, n_classes)
    return is_validation if n_validation_classes else draws == rows.max(draws)


def _is_above_quantile(rows: Dataset, draws: Array, level: float, n_classes: int) -> Array:
    """Return whether each row's draw exceeds the `level` quantile of the draws of its class."""
    xp, labels = rows.backend.xp, _get_strata(rows, n_classes)
    thresholds = rows.with_weights(None).compute_quantiles(draws, level, labels, max(n_classes, 1))
    return xp.astype(draws, xp.float64) > xp.take(thresholds, labels)


def _is_class_minimum(rows: Dataset, draws: Array, n_classes: int) -> Array:
    """Return whether each row's draw equals the minimum draw of any class."""
    xp, labels = rows.backend.xp, _get_strata(rows, n_classes)
    minima = xp.sort(
        rows.with_weights(None).compute_quantiles(draws, 0.0, labels, max(n_classes, 1))
    )
    keys = xp.astype(draws, xp.float64)
    return xp.searchsorted(minima, keys, side="left") < xp.searchsorted(minima, keys, side="right")


def _get_strata(rows: Dataset, n_classes: int) -> Array:
    """Return each row's class index, or zeros if `n_classes` is 0."""
    return rows.targets[0, ...] if n_classes else rows.backend.zeros(len(rows), "int32")
