"""Computes each category's count and smoothed mean targets, on all rows and out of fold."""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np

from ...data.dataset import Dataset
from ...data.dependence.hashing import read_columns
from ...data.dependence.interactions import Slope
from ...data.holdout import N_FOLDS
from ...data.tables.schema import MISSING_CATEGORY, Schema
from ...kernels.layout import Array

PRIOR_ROWS = 3.0  # the weight of the prior in a category's mean, in rows of median weight
MAX_MEANS = 32  # classes or outputs that each get a separate mean


class EncodingType(StrEnum):
    """How a feature encodes categories. Model files store these values."""

    CATEGORY = "level"  # the category's code, for splits into subsets
    RANK = "rank"  # the code of an ordered category, for threshold splits
    MEAN = "mean"
    COUNT = "count"


def compute_centered_targets(rows: Dataset, n_classes: int) -> tuple[list[Array], Dataset]:
    """Return the centered targets multiplied by the row weights, and `rows`.

    A target is the sum of a set of outputs, or the indicator of a set of classes, with the most
    frequent classes first. `n_classes` is 0 for a numeric target.
    """
    xp = rows.backend.xp
    if n_classes == 0:
        sets = make_output_sets(np.arange(rows.targets.shape[0]))
        targets = (
            sum(rows.targets[output, ...] for output in outputs.tolist()) for outputs in sets
        )
    else:
        labels = rows.targets[0, ...]
        most_frequent = np.argsort(-rows.sum_weights_by_group(labels, n_classes), kind="stable")
        sets = make_output_sets(most_frequent[: 1 if n_classes == 2 else None])
        indicators = (np.isin(np.arange(n_classes), classes).astype(float) for classes in sets)
        targets = (xp.take(rows.backend.asarray(indicator), labels) for indicator in indicators)
    return [rows.apply_weights(target - rows.mean(target)) for target in targets], rows


def make_output_sets(outputs: Array) -> list[Array]:
    """Return the sets of outputs that each get a mean.

    The first `MAX_MEANS` outputs are singletons. The others are binary encoded, with one set for
    each bit of their position.
    """
    remaining = outputs[MAX_MEANS:]
    codes = np.arange(1, len(remaining) + 1)
    by_bit = [remaining[codes >> bit & 1 == 1] for bit in range(len(remaining).bit_length())]
    return [*outputs[:MAX_MEANS, None], *by_bit]


def compute_slope_terms(
    rows: Dataset,
    schema: Schema,
    targets: list[Array],
    categories: Array,
    n_categories: int,
    slopes: list[Slope],
) -> Iterator[Array]:
    """Yield, for each slope, weighted values per row whose mean in a category measures its slope.

    They are the products of the target and the contrast, both centered within the category.
    """
    backend, xp = rows.backend, rows.backend.xp

    def compute_category_means(weighted: Array) -> Array:
        totals = np.maximum(
            rows.sum_weights_by_group(categories, n_categories), np.finfo(float).tiny
        )
        return xp.take(
            backend.asarray(rows.sum_by_group(weighted, categories, n_categories) / totals),
            categories,
        )

    for contrast, target_index in slopes:
        contrast_values = backend.empty(len(rows), "float64")
        for _, row_slice, values in read_columns(rows.table, schema, [contrast.column]):
            contrast_values[row_slice] = backend.asarray(contrast(values))
        contrast_values -= compute_category_means(rows.apply_weights(contrast_values))
        terms = (
            targets[target_index]
            - rows.apply_weights(compute_category_means(targets[target_index]))
        ) * contrast_values
        yield terms - rows.apply_weights(xp.full_like(terms, rows.sum(terms) / rows.total_weight))


def compute_category_statistics(
    rows: Dataset, targets: list[Array], folds: Array, categories: Array, is_supported: Array
) -> Iterator[tuple[EncodingType, Array, Array]]:
    """Yield each statistic's type, its values by category, and its out-of-fold values.

    The out-of-fold values are [fold, category]. A category that is not `is_supported` gets the
    values of the missing category, which are zero unless that is supported itself.
    """
    n_categories = len(is_supported)
    shape, n_groups = (N_FOLDS, n_categories), N_FOLDS * n_categories
    groups = folds * n_categories + categories
    weights = counts = rows.with_weights(None).sum_weights_by_group(groups, n_groups).reshape(shape)
    if rows.weights is not None:
        weights = rows.sum_weights_by_group(groups, n_groups).reshape(shape)
    count, weight = counts.sum(axis=0), weights.sum(axis=0)
    is_known = (count > counts) & is_supported & (np.arange(n_categories) != MISSING_CATEGORY)

    def finalize_statistic(
        role: EncodingType, full_values: Array, out_of_fold: Array
    ) -> tuple[EncodingType, Array, Array]:
        missing_value = full_values[MISSING_CATEGORY] if is_supported[MISSING_CATEGORY] else 0.0
        full_values = np.where(is_supported, full_values, missing_value)
        out_of_fold = np.where(is_known, out_of_fold, missing_value)
        return role, full_values.astype(np.float32), out_of_fold.astype(np.float32)

    prior = PRIOR_ROWS * rows.median_weight
    for target in targets:
        sums = rows.sum_by_group(target, groups, n_groups).reshape(shape)
        total = sums.sum(axis=0)
        yield finalize_statistic(
            EncodingType.MEAN, total / (weight + prior), (total - sums) / (weight - weights + prior)
        )
    known_count = count * (np.arange(n_categories) != MISSING_CATEGORY)
    yield finalize_statistic(EncodingType.COUNT, known_count, known_count - 1)
