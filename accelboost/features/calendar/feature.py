"""A feature that is one calendar component of a date column.

A date is also a number, for trends and steps. Trees treat every later date as they do the last one
in training, which may have been an unusual day. So training shifts some recent rows to after it.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ...backends.cpu.backend import to_numpy
from ...data.tables.columns import ColumnType
from ...data.tables.opening import to_device
from ...data.tables.schema import Schema
from ...file_fields import get_choice, get_field, require
from ...kernels.layout import Array, HostArray
from ...kernels.ops.hashing import hash32
from ..operations import Operations, Value
from ..transform import FeatureTransform, FitContext, FittedFeature, Record
from .components import CalendarComponent, list_covered_components

SAMPLE_ROWS = 2**14
SHIFT = 1e3  # microseconds after the last training row
SHIFTED_FRACTION, MIN_WINDOW_ROWS = 0.5, 16


@dataclass(frozen=True)
class ShiftedTimestamps:
    """Overrides a date column, so that the rows in `mask` come after all the others."""

    is_out_of_fold: ClassVar[bool] = False
    column: int
    mask: Array
    timestamp: float

    def compute(self, operations: Operations, folds: Array | None) -> Array:
        return np.where(self.mask, self.timestamp, operations.read_numbers(self.column))

    def take(self, rows: Array) -> Self:
        return replace(self, mask=self.mask[rows])


@dataclass(frozen=True)
class CalendarFeature(FeatureTransform):
    """A component in the column's local time, whose cycle the training rows cover."""

    section = "calendar"
    column: int
    part: CalendarComponent

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    @property
    def component(self) -> CalendarComponent:
        return self.part

    def get_name(self, schema: Schema) -> str:
        return f"{schema.get_column_name(self.column)} ({self.part})"

    def describe_kind(self) -> tuple[str, str]:
        alternative = "give fit the date as a number, such as microseconds since 1970"
        return "a calendar feature", alternative

    def evaluate(self, operations: Operations) -> Value:
        return self.part.extract_from(operations.read_local_times(self.column), operations.floor)

    @classmethod
    def fit(cls, context: FitContext) -> Iterator[FittedFeature]:
        rows, reader, allowed = context.rows, context.reader, context.calendar_features
        for column in reader.schema.calendar_columns:
            if reader.get_position(column) in reader.table.edges:
                continue
            timestamps = rows.backend.asarray(
                reader.read_numbers(column).astype(np.float64, copy=False)
            )
            is_sampled = rows.draw_uniform(hash32(context.seed, 1)) < SAMPLE_ROWS / rows.n_total
            sample = np.concatenate(rows.communicator.allgather(to_numpy(timestamps[is_sampled])))
            if not len(sample := sample[np.isfinite(sample)]):
                continue
            for component in list_covered_components(reader.schema.localize(column, sample)):
                if allowed is True or component in (allowed or ()):
                    yield FittedFeature(cls(column, component))
            if override := _shift_recent_rows(context, column, timestamps, sample):
                yield FittedFeature(None, override, replaced_column=column)

    @classmethod
    def list_component_names(cls, schema: Schema) -> list[str]:
        candidates = itertools.product(schema.date_columns, CalendarComponent)
        return [cls(*candidate).get_name(schema) for candidate in candidates]

    def write(self, feature: int, arrays: dict[str, HostArray]) -> Record:
        return {"column": int(self.column), "part": self.part.value}

    @classmethod
    def read(cls, record: Record, schema: Schema, arrays: Mapping[str, HostArray]) -> Self:
        column = get_field(record, "column", int)
        is_date = schema.column_types.get(column) is ColumnType.DATE
        require(is_date, "a calendar feature does not refer to a date")
        return cls(
            column,
            get_choice(
                record, "part", {component.value: component for component in CalendarComponent}
            ),
        )


def _shift_recent_rows(
    context: FitContext, column: int, timestamps: Array, sample: HostArray
) -> ShiftedTimestamps | None:
    """Return an override that moves half of the rows in the level window past the last row."""
    start = np.quantile(sample, 1 - context.level_window, method="higher")
    if context.level_window * len(sample) < MIN_WINDOW_ROWS or start == sample.max():
        return None
    rows, xp = context.rows, context.rows.backend.xp
    is_drawn = rows.draw_uniform(hash32(context.seed, 2 + column), rows.groups) < SHIFTED_FRACTION
    mask = to_device(rows.backend.to_host((timestamps >= float(start)) & is_drawn), rows.table.gpu)
    last = rows.max(xp.where(xp.isnan(timestamps), -np.inf, timestamps))
    return ShiftedTimestamps(column, mask, last + SHIFT)
