"""Reads a row value by value, by the rules that `ColumnReader` applies to entire columns."""

import datetime
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .categories import MAX_EXACT_INTEGER
from .columns import ColumnType, convert_to_builtin, convert_to_float, infer_value_type
from .schema import MISSING_CATEGORY, Schema
from .time_zones import NAIVE, WallClock, ZonePolicy, accepts_offset, parse_utc_offset

type ValueReader = Callable[[Any], float]

_NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})


class FallbackRequiredError(Exception):
    """Raised for a value that needs a `Table`, which either reads it or reports the error."""


def make_value_readers(schema: Schema) -> list[ValueReader]:
    """Return one function per column that maps a raw value to a float or a category code."""
    return [
        (_make_code_reader if column in schema.categories else _make_number_reader)(schema, column)
        for column in range(schema.n_columns)
    ]


def _make_number_reader(schema: Schema, column: int) -> ValueReader:
    """Return a reader of numbers, dates or durations."""
    expected_type = schema.column_types.get(column, ColumnType.NUMBER)
    text_format = schema.get_text_format(column)
    number_types = _NUMBER_TYPES if expected_type is ColumnType.NUMBER else ()

    def read_number(value: Any) -> float:
        if type(value) in number_types:
            try:
                return float(value)
            except OverflowError:
                raise FallbackRequiredError from None
        if (value := _normalize_value(value)) is None:
            return math.nan
        actual_type = infer_value_type(value)
        try:
            if actual_type is expected_type:
                return convert_to_float(value, actual_type)
            if actual_type is ColumnType.CATEGORY and text_format:
                return float(text_format.parse_category(value))
        except (OverflowError, ValueError):  # the text does not parse
            pass
        raise FallbackRequiredError

    if expected_type is ColumnType.DATE and schema.checks_time_zones:
        return partial(_read_date, read_number, schema.zones.get(column))
    return read_number


def _read_date(read_number: ValueReader, reading: ZonePolicy, value: Any) -> float:
    """Return the timestamp of `value`, if its UTC offset is compatible with `reading`."""
    if math.isnan(timestamp := read_number(value)):
        return timestamp
    offset, is_wall_clock = parse_utc_offset(value), isinstance(reading, WallClock)
    # Whether a zero offset is a local time depends on its column's dtype.
    if not accepts_offset(reading, offset) or (is_wall_clock and offset == 0):
        raise FallbackRequiredError
    return timestamp + offset if is_wall_clock and offset != NAIVE else timestamp


def _make_code_reader(schema: Schema, column: int) -> ValueReader:
    """Return a reader that maps a raw value to its category code."""
    codes = schema.codes_by_category[column]

    def read_code(value: Any) -> int:
        if type(value) in (str, int) and value in codes:
            return codes[value]
        if (value := _normalize_value(value)) is None:
            return MISSING_CATEGORY
        is_rounded = isinstance(value, float) and abs(value) >= MAX_EXACT_INTEGER
        # The category of a date or a duration depends on its column's dtype.
        is_time = isinstance(value, datetime.date | datetime.timedelta)
        if is_rounded or is_time or not schema.accepts_categories(column, [value]):
            raise FallbackRequiredError
        return codes.get(value) or schema.find_equivalent_code(column, value)

    return read_code


def _normalize_value(value: Any) -> Any:
    """Return `value` as a built-in type, or None if missing; else raise `FallbackRequiredError`."""
    if value is None or type(value) is str:
        return value
    try:
        hash(value)  # factorization requires hashable values
        return convert_to_builtin(value, "X")
    except (TypeError, ValueError):
        raise FallbackRequiredError from None
