"""Proposes derived features, from a host sample of the most important columns.

A tree's splits are axis-aligned, so it needs many to approximate a linear combination or a ratio.
Each type of proposal reduces some such boundaries to a single split.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc, rankdata

from ...data.dataset import Dataset
from ...data.gathering import allgather_matrix
from ...data.privacy import compute_quantiles, has_removable_duplicates, hash_full_rows
from ...data.tables.column_reader import ColumnReader
from ...kernels.layout import Array, HostArray
from ..formulas import Formula, Operator, Term

OUTLIER_FRACTION = 0.002  # the fraction at each end that is clipped before least squares
# Values further from the median than this many interdecile ranges, such as a sentinel of 9999, are
# also clipped.
FENCE_MULTIPLIER = 5
PRIOR_ROWS = 3.0  # the ridge penalty, as an equivalent number of rows
MIN_LOCAL_ROWS, LOCAL_FRACTIONS = 100, (0.04, 0.6)  # the size of a neighborhood
MIN_RELATIVE_WEIGHT = 0.03  # relative to a sum's largest term; smaller terms are dropped
SIGNIFICANT_DIGITS = 3
BACKGROUND_SIZE, BACKGROUND_ROWS = 64, 1024  # quantiles per column; synthetic rows
_LEVELS = (np.arange(BACKGROUND_SIZE) + 0.5) / BACKGROUND_SIZE


class Operand(NamedTuple):
    """A column that formulas may use."""

    column: int
    importance: float
    values: HostArray  # [row]: numeric values, or category codes
    design: HostArray  # [predictor, row]: the standardized values, or their one-hot encoding
    background: HostArray  # evenly spaced quantiles of the values
    median: float = np.nan
    scale: float = np.nan
    low: float = -np.inf  # the values are clipped to this range
    high: float = np.inf

    @property
    def is_numeric(self) -> bool:
        return len(self.design) == 1

    @classmethod
    def from_categories(
        cls, column: int, importance: float, values: HostArray, is_supported: HostArray
    ) -> "Operand | None":
        """Return a categorical operand, or None if it is constant.

        A category that is not `is_supported` gets no effect.
        """
        design = (values == np.arange(len(is_supported))[:, None]) * is_supported[:, None] * 1.0
        background = np.sort(values)[(_LEVELS * len(values)).astype(np.int64)]
        return (
            cls(column, importance, values, design, background) if np.ptp(design, 1).any() else None
        )

    @classmethod
    def from_numbers(
        cls,
        column: int,
        importance: float,
        values: HostArray,
        is_distinct: HostArray,
        min_rows: int,
    ) -> "Operand | None":
        """Return a numeric operand, or None if it is constant or has too few distinct rows.

        Each value that a model may store is a mean of `min_rows` distinct rows.
        """
        finite = np.sort(values[is_distinct & np.isfinite(values)])
        if len(finite) < 2 * min_rows:
            return None
        # The extremes are trimmed, so that no stored mean reveals an outlier.
        trimmed = finite[min_rows // 2 : len(finite) - min_rows // 2]
        min_value, median, max_value = compute_quantiles(
            trimmed, np.array([0, 0.5, 1]), min_rows
        ).tolist()
        median = min(max(_round_significant(median, 6), min_value), max_value)
        values = np.clip(values, min_value, max_value)
        missing_fraction = np.isnan(values).mean()
        levels = _LEVELS[1 - missing_fraction > _LEVELS] / max(1 - missing_fraction, _LEVELS[0])
        background = np.full(BACKGROUND_SIZE, np.nan)
        background[: len(levels)] = compute_quantiles(trimmed, levels, min_rows)
        centered = _winsorize(np.where(np.isnan(values), median, values))
        low, high = np.quantile(centered, [0.1, 0.9], method="nearest").tolist()
        fence = FENCE_MULTIPLIER * (high - low) or np.inf
        with np.errstate(over="ignore"):
            centered = np.clip(centered - median, -fence, fence)
        if not 1e-100 < np.abs(centered).max() < 1e100 or not (scale := float(centered.std())):
            return None
        design = centered[None] / scale
        return cls(
            column, importance, values, design, background, median, scale, min_value, max_value
        )

    def make_raw_term(self) -> Term:
        """Return the term that is the clipped value itself."""
        return Term(self.column, low=self.low, high=self.high)

    def make_term(self, weights: HostArray) -> Term:
        """Return the term that equals `weights @ design`, up to a constant."""
        if self.is_numeric:
            weight = _round_significant(weights[0] / self.scale)
            return self.make_raw_term()._replace(weight=weight, fill=self.median)
        return Term(self.column, effects=tuple(map(_round_significant, weights)))


class FormulaProposer:
    """Proposes formulas from the same rows on every worker.

    `operands` are in the order of `importances`, which must be descending.
    """

    def __init__(
        self,
        reader: ColumnReader,
        importances: dict[int, float],
        residuals: tuple[list[Array], Dataset],
        seed: int,
        min_rows: int,
    ):
        targets, rows = residuals
        weights = np.ones(len(rows)) if rows.weights is None else rows.backend.to_host(rows.weights)
        columns = [*map(rows.backend.to_host, targets), *map(reader.read_operand, importances)]
        schema = reader.schema
        keys = rows.get_global_indices()
        if min_rows > 1 and has_removable_duplicates(rows, schema):
            keys = hash_full_rows(rows, schema)
        matrix = allgather_matrix(rows, [keys, weights, *columns])
        weights, (weighted, values) = matrix[1], np.split(matrix[2:], [len(targets)])
        is_distinct = np.zeros(len(weights), bool)
        is_distinct[np.unique(matrix[0], return_index=True)[1]] = True
        unweighted = np.divide(weighted, weights, out=np.zeros_like(weighted), where=weights > 0)
        self._targets = np.array([_winsorize(column_values) for column_values in unweighted])
        self._weights = weights / weights.mean()

        def make_operand(column: int, raw: HostArray) -> Operand | None:
            if column not in schema.categories:
                return Operand.from_numbers(column, importances[column], raw, is_distinct, min_rows)
            n_codes = len(schema.categories[column]) + 1
            counts = np.bincount(raw[is_distinct].astype(np.int64), minlength=n_codes)
            return Operand.from_categories(column, importances[column], raw, counts >= min_rows)

        self.operands = list(filter(None, map(make_operand, importances, values)))
        self._rng = np.random.default_rng(seed)

    @cached_property
    def _continuous_operands(self) -> list[Operand]:
        """The numeric operands that have more than two values."""
        return [
            operand
            for operand in self.operands
            if operand.is_numeric and len(np.unique(operand.design)) > 2
        ]

    def make_backgrounds(self, formulas: Sequence[Formula]) -> dict[int, HostArray]:
        """Return synthetic rows of the columns that `formulas` use, by column.

        They have each column's quantiles, joined by a Gaussian copula with the rank correlations.
        """
        used = {column for formula in formulas for column in formula.columns}
        operands = sorted(
            (operand for operand in self.operands if operand.column in used),
            key=lambda operand: operand.column,
        )
        if not operands:
            return {}
        ranks = [rankdata(np.nan_to_num(operand.values, nan=np.inf)) for operand in operands]
        correlations = np.corrcoef(ndtri(np.array(ranks) / (len(self._weights) + 1)))
        eigenvalues, eigenvectors = np.linalg.eigh(np.atleast_2d(correlations))
        root = eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T
        draws = ndtri(qmc.Sobol(len(operands), rng=0).random(BACKGROUND_ROWS).clip(1e-9)) @ root
        indices = draws.argsort(axis=0).argsort(axis=0) * BACKGROUND_SIZE // BACKGROUND_ROWS
        return {
            operand.column: operand.background[quantile_indices]
            for operand, quantile_indices in zip(operands, indices.T, strict=True)
        }

    def propose_arithmetic(self, n_columns: int) -> Iterator[Formula]:
        """Yield the sum, difference, product and ratio of each pair of the top `n_columns`."""
        for first, second in itertools.combinations(self._continuous_operands[:n_columns], 2):
            first_term, second_term = first.make_raw_term(), second.make_raw_term()
            yield Formula(Operator.SUM, (first_term, second_term))
            yield Formula(Operator.SUM, (first_term, second_term._replace(weight=-1.0)))
            yield Formula(Operator.PRODUCT, (first_term, second_term))
            has_zeros = np.sum(second.values == 0) > np.sum(first.values == 0)
            yield Formula(
                Operator.RATIO,
                (second_term, first_term) if has_zeros else (first_term, second_term),
            )

    def propose_deviations(self, n_numeric: int, n_categorical: int) -> Iterator[Formula]:
        """Yield the deviations of numeric columns from their smoothed means by category."""
        categoricals = [operand for operand in self.operands if not operand.is_numeric]
        for numeric, categorical in itertools.product(
            self._continuous_operands[:n_numeric], categoricals[:n_categorical]
        ):
            centered = numeric.design[0] - np.average(numeric.design[0], weights=self._weights)
            totals = categorical.design @ (centered * self._weights)
            sizes = categorical.design @ self._weights
            effects = categorical.make_term(-numeric.scale * totals / (sizes + PRIOR_ROWS))
            yield Formula(Operator.SUM, (numeric.make_raw_term(), effects))

    def propose_linear_models(self, n_targets: int) -> Iterator[Formula]:
        """Yield a ridge regression on all the operands for each of the first `n_targets`."""
        if self.operands:
            for weights in self._fit_ridge(self.operands, self._targets[:n_targets], slice(None)).T:
                yield from _make_weighted_sum(self.operands, weights)

    def propose_principal_components(self, n_components: int) -> Iterator[Formula]:
        """Yield the leading principal components of the numeric operands."""
        if len(numeric := [operand for operand in self.operands if operand.is_numeric]) > 1:
            covariance = np.cov(
                np.vstack([operand.design for operand in numeric]), aweights=self._weights, ddof=0
            )
            for weights in np.linalg.eigh(covariance)[1].T[::-1][:n_components]:
                yield from _make_weighted_sum(numeric, weights)

    def propose_local_regressions(self, count: int, max_columns: int) -> Iterator[Formula]:
        """Yield up to `count` local regressions, each on random columns near a random row."""
        if len(operands := self._continuous_operands) < 2:
            return
        rng, n_rows = self._rng, len(self._weights)
        priorities = np.sqrt([operand.importance for operand in operands]) + 1e-3
        points = np.vstack([operand.design for operand in operands]) * priorities[:, None]
        half_norms, magnitudes = (points**2).sum(axis=0) / 2, np.abs(self._targets) * self._weights
        cumulative = np.cumsum(magnitudes, axis=1)
        for _ in range(count):
            n_columns = min(int(rng.integers(2, max_columns + 1)), len(operands))
            indices = rng.choice(
                len(operands), n_columns, replace=False, p=priorities / priorities.sum()
            )
            target = rng.integers(len(cumulative))
            anchor = np.searchsorted(cumulative[target], rng.random() * cumulative[target, -1])
            fraction = np.exp(rng.uniform(*np.log(LOCAL_FRACTIONS)))
            n_neighbors = min(max(int(fraction * n_rows), MIN_LOCAL_ROWS), n_rows)
            distances = half_norms - points[:, anchor] @ points
            radius = np.partition(distances, n_neighbors - 1)[n_neighbors - 1]
            neighbors = np.flatnonzero(distances <= radius + 1e-9)  # includes all ties
            selected = [operands[index] for index in indices]
            weights = self._fit_ridge(selected, self._targets[target, None], neighbors)
            yield from _make_weighted_sum(selected, weights[:, 0])

    def _fit_ridge(self, operands: list[Operand], targets: HostArray, rows: Array) -> HostArray:
        """Return the ridge coefficients on `rows`, as [predictor, target]."""
        design = np.vstack([operand.design[:, rows] for operand in operands])
        weights = self._weights[rows]
        design -= (design @ weights / (weights.sum() or 1.0))[:, None]
        weighted, targets = design * weights, targets[:, rows]
        gram = weighted @ design.T + PRIOR_ROWS * np.eye(len(design))
        shifted_targets = targets - targets[:, :1]  # so that a constant target gives exact zeros
        return np.linalg.solve(gram, weighted @ shifted_targets.T)


def _make_weighted_sum(operands: list[Operand], weights: HostArray) -> Iterator[Formula]:
    """Yield the weighted sum of `operands`, or nothing if fewer than two terms are large enough.

    The largest term is first. If it is numeric, the sum is scaled so that its weight is 1.
    """
    coefficients = np.split(weights, np.cumsum([len(operand.design) for operand in operands])[:-1])
    magnitudes = np.array(
        [abs(values[0]) if len(values) == 1 else np.ptp(values) / 2 for values in coefficients]
    )
    retained = [
        index
        for index in np.argsort(-magnitudes.round(12), kind="stable")
        if magnitudes[index] > MIN_RELATIVE_WEIGHT * magnitudes.max()
    ]
    if len(retained) > 1:
        largest = operands[retained[0]]
        unit = (
            coefficients[retained[0]][0] / largest.scale if largest.is_numeric else magnitudes.max()
        )
        yield Formula(
            Operator.SUM,
            tuple(operands[index].make_term(coefficients[index] / unit) for index in retained),
        )


def _winsorize(values: HostArray) -> HostArray:
    """Clip `OUTLIER_FRACTION` of the values at each end, unless only those vary."""
    low, high = np.quantile(values, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION], method="nearest")
    return np.clip(values, low, high) if low < high else values


def _round_significant(value: float, digits: int = SIGNIFICANT_DIGITS) -> float:
    """Round to significant `digits`, for readable names and independence of rounding errors."""
    return float(f"{value:.{digits}g}")
