"""Detects the columns whose effect varies with the categories of a high-cardinality column.

A category's mean target cannot express such an interaction. Per-category slopes and subset splits
can, but they overfit, so a column gets them only if an interaction is detected.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.layout import Array
from .pairs import MIN_Z_SCORE, Pairs
from .sampling import Sample

MIN_EXPLAINED_FRACTION = 0.02  # of the target's variance within a category
MAX_TESTED_CLASSES, MAX_TESTED_COLUMNS, MAX_SLOPES = 3, 64, 4
QUANTILE_ROWS = 1024


class Contrast(NamedTuple):
    """Maps a column linearly from [low, high] to [-1, 1], with clipping, and maps NaN to 0.

    If `is_absolute`, the result is the absolute value, which captures a U-shaped effect.
    """

    column: int
    low: float
    high: float
    is_absolute: bool

    def __call__(self, values: Array) -> Array:
        center, radius = self.low / 2 + self.high / 2, self.high / 2 - self.low / 2
        scaled = (values.astype(np.float64).clip(self.low, self.high) - center) / radius
        scaled[scaled != scaled] = 0.0
        return abs(scaled) if self.is_absolute else scaled


class Slope(NamedTuple):
    """A regression of one target on a contrast, with a coefficient for each category."""

    contrast: Contrast
    target: int  # the rank of a class by descending frequency; 0 for a numeric target


def find_interactions(sample: Sample) -> dict[int, list[Slope]]:
    """Return the slopes of each high-cardinality column that has any, the strongest first."""
    contrasts = _make_contrasts(sample) if sample.schema.high_cardinality_columns else []
    if not contrasts:
        return {}
    targets = _make_target_matrix(sample)
    contrast_values = np.array(
        [contrast(sample.get_column(contrast.column)) for contrast in contrasts], np.float32
    )
    interactions = {}
    for column in sample.schema.high_cardinality_columns:
        fractions = _compute_explained_variance(sample.get_column(column), targets, contrast_values)
        if fractions.sum(axis=1).max() >= MIN_EXPLAINED_FRACTION:
            strongest = np.argsort(-fractions, axis=None, kind="stable")[:MAX_SLOPES].tolist()
            index_pairs = (
                divmod(index, len(contrast_values)) for index in strongest if fractions.flat[index]
            )
            interactions[column] = [
                Slope(contrasts[contrast_index], target) for target, contrast_index in index_pairs
            ]
    return interactions


def _compute_explained_variance(categories: Array, targets: Array, contrast_values: Array) -> Array:
    """Return the fraction of variance that slopes explain, [target, contrast]; 0 if insignificant.

    Two rows of a category give an estimate of its slope that is free of the category's main effect.
    If the categories' slopes differ, estimates from the same category are positively correlated.
    """
    first, second = (rows[::2] for rows in Pairs.from_equal_keys(categories, are_codes=True))
    starts = np.flatnonzero(np.diff(categories[first], prepend=-1))
    sizes = np.diff(starts, append=len(first))
    fractions = np.zeros((len(targets), len(contrast_values)))
    if not np.any(sizes > 1):
        return fractions
    x_differences = contrast_values.take(first, 1) - contrast_values.take(second, 1)
    weights = 1 / np.maximum(sizes - 1, 1)
    x_squares = x_differences**2
    mean_x_squares = np.maximum(x_squares.mean(axis=1), 1e-9)
    for target, y_differences in enumerate(targets[:, first] - targets[:, second]):
        slopes = x_differences * y_differences
        slopes -= x_squares * (slopes.mean(axis=1) / mean_x_squares)[:, None]
        sums, squares = (np.add.reduceat(terms, starts, axis=1) for terms in (slopes, slopes**2))
        covariance = ((sums**2 - squares) * weights).sum(axis=1)
        standard_error = np.sqrt(2 * (squares**2 * weights**2 * (1 - 1 / sizes)).sum(axis=1))
        explained = (
            covariance
            / sizes[sizes > 1].sum()
            / mean_x_squares
            / max((y_differences**2).mean(), 1e-9)
        )
        fractions[target] = explained * (covariance > MIN_Z_SCORE * standard_error)
    return fractions


def _make_target_matrix(sample: Sample) -> Array:
    """Return float32[target, row]: the numeric target, or indicators of the largest classes."""
    if not sample.is_classification:
        return sample.targets[None].astype(np.float32)
    counts = np.bincount(sample.targets)
    most_frequent = np.argsort(-counts, kind="stable")[
        : min(len(counts) - 1, MAX_TESTED_CLASSES) or 1
    ]
    return (sample.targets == most_frequent[:, None]).astype(np.float32)


def _make_contrasts(sample: Sample) -> list[Contrast]:
    """Return the contrasts to test, each over the central 90% of a column's values."""
    tested = [
        column for column in sample.columns if column not in sample.schema.high_cardinality_columns
    ]
    contrasts = []
    for column in tested[:MAX_TESTED_COLUMNS]:
        values = sample.get_column(column)[:: len(sample) // QUANTILE_ROWS + 1]
        finite = np.sort(values[np.isfinite(values)])
        trimmed = finite[len(finite) // 20 : len(finite) - len(finite) // 20].tolist()
        if trimmed and trimmed[0] / 2 < trimmed[-1] / 2:
            contrasts.append(Contrast(column, trimmed[0], trimmed[-1], is_absolute=False))
            if len(set(trimmed)) > 2:
                contrasts.append(contrasts[-1]._replace(is_absolute=True))
    return contrasts
