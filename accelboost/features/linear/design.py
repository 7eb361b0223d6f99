"""Builds the design matrix of a linear model from a host sample, one block for each term."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...data.dependence.hashing import hash_values
from ...data.dependence.time_column import Timeline
from ...data.tables.categories import MAX_LOW_CARDINALITY
from ...kernels.layout import HostArray
from ..calendar.components import CalendarComponent
from ..encoding import Encoding
from ..operations import ArrayOperations, make_pair_keys
from .terms import KeyColumn, Regressor, read_key_codes

# Ridge penalties, as equivalent numbers of rows. That of the trend is the lowest, so that it takes
# precedence over months and other columns that rise with it.
PENALTY, TREND_PENALTY, SERIES_PENALTY, SERIES_TREND_PENALTY = 1.0, 0.01, 0.01, 1.2
# In standard deviations: how far a regressor extrapolates, and its range if it need not.
EXTRAPOLATION_MARGIN, TREND_MARGIN, NARROW_RADIUS = 10, 30, 3
SEASONAL_COMPONENTS = (CalendarComponent.HOUR, CalendarComponent.WEEKDAY, CalendarComponent.MONTH)
SIGNIFICANT_BITS = 20  # of a stored number, so that it does not depend on the machine's BLAS


class Trend(StrEnum):
    """The slopes on the time column."""

    NONE = "none"
    GLOBAL = "global"
    SERIES = "series"  # the global slope, and a deviation from it for each series


class Block(NamedTuple):
    """The columns of the design matrix that belong to one term."""

    key: tuple[KeyColumn, ...]
    regressor: Regressor | None
    scale: float  # by which the regressor is divided
    penalty: float
    values: HostArray  # [row]: the scaled regressor, or 1; 0 if the row has no coefficient
    codes: HostArray | None = None  # [row], if there is a key
    n_codes: int = 1
    is_missing: HostArray | None = None  # [row], if the missing values get a coefficient

    @property
    def columns(self) -> set[int]:
        return {part.column for part in self.key} | (
            {self.regressor.column} if self.regressor else set()
        )


@dataclass(frozen=True)
class DesignBuilder:
    """Chooses the terms. Each coefficient rests on `min_rows` distinct rows."""

    encoding: Encoding
    operands: Mapping[int, HostArray]  # by column: the sample's numbers or category codes
    targets: HostArray  # [row], which distinguishes otherwise equal rows
    timeline: Timeline | None
    series_columns: tuple[int, ...]
    min_rows: int
    extrapolates: bool  # in the columns other than the time

    def generate_blocks(self, trend: Trend) -> Iterator[Block]:
        """Yield the blocks. Those of the series come first, for a sparse factorization."""
        schema = self.encoding.schema
        time_column = self.timeline.column if self.timeline else None
        slope = None
        if time_column is not None and time_column not in schema.categories:
            slope = self._make_numeric_block(time_column)
        if self.series_columns:
            yield (
                series := self._make_keyed_block(
                    list(map(KeyColumn, self.series_columns)), SERIES_PENALTY
                )
            )
            if slope and trend is Trend.SERIES:
                yield series._replace(
                    regressor=slope.regressor,
                    scale=slope.scale,
                    penalty=SERIES_TREND_PENALTY,
                    values=series.values * slope.values,
                )
        if slope and trend is not Trend.NONE:
            yield slope
        for column in self.operands.keys() - {time_column}:
            if column in schema.categories:
                if (column,) != self.series_columns and is_regressor(self.encoding, column):
                    yield self._make_keyed_block([KeyColumn(column)], PENALTY)
            elif column not in self.series_columns and (block := self._make_numeric_block(column)):
                yield block
        for transform in self.encoding.transforms.values():
            if transform.component in SEASONAL_COMPONENTS and transform.columns[0] in self.operands:
                component = CalendarComponent(transform.component)
                yield self._make_keyed_block(
                    [KeyColumn(transform.columns[0], None, component)], PENALTY
                )

    def compute_recency_weights(self, half_life: float) -> HostArray:
        """Return weights that halve with every `half_life` of the distinct times, backwards.

        The decay is limited, so that a series' effective sample size is at least `min_rows`.
        """
        times = np.where(np.isnan(self._times), -np.inf, self._times)
        steps = np.unique(times, return_inverse=True)[1]
        ratio = max(
            0.5 ** (1 / (half_life * max(int(steps.max()), 1))), 1 - 2 / (self.min_rows + 1)
        )
        return ratio ** (steps.max() - steps)

    @cached_property
    def _times(self) -> HostArray:
        """The time column, with NaN for placeholders."""
        assert self.timeline is not None
        times, (low, high) = self.operands[self.timeline.column], self.timeline.bounds
        return np.where((times >= low) & (times <= high), times, np.nan)

    @cached_property
    def _operations(self) -> ArrayOperations:
        return ArrayOperations(self.encoding.schema, self.operands.__getitem__)

    @cached_property
    def _is_distinct(self) -> HostArray:
        """A mask of one of each set of equal rows."""
        hashes = hash_values(self.targets, -1) + sum(
            map(hash_values, self.operands.values(), self.operands)
        )
        mask = np.zeros(len(hashes), bool)
        mask[np.unique(hashes, return_index=True)[1]] = True
        return mask

    def _select_supported(self, values: HostArray) -> HostArray:
        """Return the ascending distinct values that enough distinct rows have."""
        levels, counts = np.unique(
            values[self._is_distinct & np.isfinite(values)], return_counts=True
        )
        return levels[counts >= self.min_rows]

    def _make_keyed_block(self, columns: list[KeyColumn], penalty: float) -> Block:
        """Return a coefficient for each supported combination of the columns' values."""
        key, operations, categories = (
            list[KeyColumn](),
            self._operations,
            self.encoding.schema.categories,
        )
        for part in columns:
            if part.column not in categories:
                part = part._replace(values=self._select_supported(part.read_values(operations)))
            levels = categories[part.column] if part.values is None else part.values
            if key:
                previous, codes = read_key_codes(key, operations), part.read_codes(operations)
                levels = self._select_supported(make_pair_keys(previous, codes))
                part = part._replace(pairs=levels)
            key.append(part)
        codes = read_key_codes(key, operations)
        is_supported = (
            np.bincount(codes[self._is_distinct], minlength=len(levels) + 1) >= self.min_rows
        )
        is_supported[0] &= penalty == PENALTY  # an unseen series is an average one
        return Block(
            tuple(key), None, 1.0, penalty, is_supported[codes] * 1.0, codes, len(levels) + 1
        )

    def _make_numeric_block(self, column: int) -> Block | None:
        """Return the block of a numeric column, or None if too few rows differ from the rest."""
        is_time = self.timeline is not None and column == self.timeline.column
        penalty = TREND_PENALTY if is_time else PENALTY
        margin = TREND_MARGIN if is_time else EXTRAPOLATION_MARGIN
        values = self._times if is_time else self.operands[column]
        present = np.sort(values[self._is_distinct & np.isfinite(values)])
        if len(present) < 2 * self.min_rows:
            return None
        # Winsorized, so that no statistic reveals an outlier.
        present = present.clip(present[self.min_rows - 1], present[-self.min_rows])
        if present[0] == present[-1] or not 1e-100 < np.abs(present).max() < 1e100:
            return None
        scale = float(round_significant(present.std()))
        step = math.ldexp(1.0, math.frexp(scale)[1] - 10)
        center = round(present.mean() / step) * step
        extent = math.ceil(np.abs(present - center).max() / scale)
        is_narrow = not (self.extrapolates or is_time)
        radius = min(extent, NARROW_RADIUS) if is_narrow else extent + margin
        regressor, is_missing = Regressor(column, center, radius * scale), np.isnan(values)
        scaled = np.where(is_missing, 0.0, regressor.evaluate(self._operations)) / scale
        has_missing = np.count_nonzero(is_missing & self._is_distinct) >= self.min_rows
        return Block(
            (), regressor, scale, penalty, scaled, is_missing=is_missing if has_missing else None
        )


def is_regressor(encoding: Encoding, column: int) -> bool:
    """Return whether a column gets a term of its own.

    The effects of many categories would overfit, and a monotone one's would need an order.
    """
    schema = encoding.schema
    if column not in schema.categories:
        return column != schema.offset_column
    return (
        1 < len(schema.categories[column]) <= MAX_LOW_CARDINALITY and column not in schema.monotone
    )


def round_significant(values: Any) -> Any:
    """Round to `SIGNIFICANT_BITS` bits."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.round(np.ldexp(mantissas, SIGNIFICANT_BITS)), exponents - SIGNIFICANT_BITS)
