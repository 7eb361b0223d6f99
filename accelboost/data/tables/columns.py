"""A column of any input type, read as floats or as categories."""

import datetime
import decimal
import numbers
import re
import sys
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ...backends.cpu.backend import to_numpy
from ...kernels.layout import Array
from .time_zones import NAIVE, TimeZone, find_common_zone, parse_utc_offset

_EPOCH = datetime.date(1970, 1, 1)


class ColumnType(StrEnum):
    """The logical type of a column. Members are in promotion order."""

    NUMBER = "numbers"
    DATE = "dates"  # read as microseconds since 1970, in UTC
    DURATION = "durations"  # read as microseconds; a time of day is the time since midnight
    CATEGORY = "categories"

    @classmethod
    def find_common_type(cls, column_types: Iterable["ColumnType"]) -> "ColumnType":
        """Return the type of a column whose partitions have `column_types`.

        An empty partition has type `NUMBER`, which is promoted to any other.
        """
        return max(column_types, key=list(cls).index)


@dataclass(frozen=True)
class Factorization:
    """A column's distinct values, and each row's index into them (-1 if missing)."""

    codes: Array
    categories: list[Any]

    def look_up(self, lookup_table: Array) -> Array:
        """Return `lookup_table[codes]`, on the device of `codes`.

        `lookup_table` is a host array with one entry per category, and a last for missing values.
        """
        return array_namespace(self.codes).asarray(lookup_table).take(self.codes)

    def count_categories(self) -> dict[Any, int]:
        """Return the row count of each category that occurs in at least one row."""
        shifted_codes = self.codes.astype(np.int32) + 1
        counts = to_numpy(np.bincount(shifted_codes))[1:].tolist() if len(shifted_codes) else []
        category_counts: dict[Any, int] = {}
        for category, count in zip(self.categories, counts, strict=False):
            if count:
                category_counts[category] = category_counts.get(category, 0) + count
        return category_counts


@dataclass(frozen=True)
class Column:
    """A lazy view of a column.

    Floats and category codes are computed on demand, so that no table is stored as floats.
    """

    column_type: ColumnType
    read_numbers: Callable[[], Array]  # floats, with NaN where missing; unsupported for categories
    factorize: Callable[[], Factorization]
    is_text: bool = False  # whether it is categorical only because it holds text
    # Returns the categories of an ordered categorical dtype, in order; else None.
    get_category_order: Callable[[], list[Any] | None] = lambda: None
    # The `TextFormat` that the values were parsed with, or None. It is annotated as `Any` because
    # the module that defines it imports this one.
    text_format: Any = None
    # Returns the time zone that all dates share, or None.
    get_time_zone: Callable[[], TimeZone | None] = lambda: None
    # Returns each row's UTC offset, for dates that are text or Python objects; None if all naive.
    parse_utc_offsets: Callable[[], Array | None] = lambda: None

    def get_utc_offsets(self) -> Array | None:
        """Return each row's UTC offset, from its value or the zone; None if no row has one."""
        if (offsets := self.parse_utc_offsets()) is not None or (
            zone := self.get_time_zone()
        ) is None:
            return offsets
        return zone.get_offsets(self.read_numbers())

    def is_empty(self) -> bool:
        """Return whether every value is missing."""
        return not bool((self.factorize().codes >= 0).any())


def find_common_order(orders: list[list[Any] | None]) -> list[Any] | None:
    """Return the category order that all partitions of a column share; None if they differ."""
    return orders[0] if orders and all(order == orders[0] for order in orders) else None


def as_floats(array: Array) -> Array:
    """Convert `array` to float32 if that is exact for its dtype, else to float64.

    Dates become microseconds since 1970, and durations become microseconds.
    """
    if array.dtype.kind in "mM":
        origin = np.datetime64(0, "us") if array.dtype.kind == "M" else np.timedelta64(0, "us")
        if np.datetime_data(array.dtype)[0] in "YMWDhms":
            array = array.astype(origin.dtype)
        return (array - np.zeros((), array.dtype)) / np.timedelta64(1, "us")
    is_exact_in_float32 = array.dtype.itemsize <= 2 or array.dtype == np.float32
    return array.astype(np.float32 if is_exact_in_float32 else np.float64, copy=False)


def make_array_column(array: Array, name: str) -> Column:
    """Wrap a 1-D NumPy or CuPy array of any dtype. `name` is used in error messages."""
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, and {name} is complex.")
    if array.dtype.kind in "OUST":
        return make_object_column(factorize_objects(array.tolist(), name), name)
    column_type = {"M": ColumnType.DATE, "m": ColumnType.DURATION}.get(
        array.dtype.kind, ColumnType.NUMBER
    )
    read_values = (
        (lambda: array) if column_type is ColumnType.NUMBER else (lambda: as_floats(array))
    )
    return Column(column_type, lambda: as_floats(array), lambda: factorize_numbers(read_values()))


def factorize_numbers(array: Array) -> Factorization:
    """Factorize a numeric array. The categories are sorted, and NaN gets code -1."""
    xp = array_namespace(array)
    categories = xp.sort(
        xp.unique_values(array[array == array] if array.dtype.kind == "f" else array)
    )
    codes = xp.searchsorted(categories, array).astype(np.int32)
    codes[codes == len(categories)] = -1
    return Factorization(codes, to_numpy(categories).tolist())


def factorize_objects(values: list[Any], name: str) -> Factorization:
    """Factorize hashable Python objects, in order of first occurrence.

    Missing values remain categories. `name` is used in error messages.
    """
    try:
        category_codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    except TypeError as error:
        raise TypeError(_format_unsupported_value_error(name, error)) from None
    codes = np.fromiter(map(category_codes.__getitem__, values), np.int32, len(values))
    return Factorization(codes, list(category_codes))


def make_object_column(
    factorization: Factorization, name: str, *, categorical: bool = False
) -> Column:
    """Return a column of factorized Python objects, with the type that they all share.

    It is categorical if their types differ, or if `categorical` is set.
    """
    categories = factorization.categories
    if not set(map(type, categories)) <= {str}:
        categories = [convert_to_builtin(category, name) for category in categories]
        factorization = _recode_missing(
            Factorization(factorization.codes, _convert_dates_to_text(categories))
        )
    column_type, values = (
        (ColumnType.CATEGORY, None) if categorical else _infer_type_and_values(categories)
    )
    column = Column(
        column_type,
        _raise_not_numeric,
        lambda: factorization,
        is_text=values is None and not categorical,
    )
    if column_type in (ColumnType.CATEGORY, ColumnType.DATE):
        get_category_offsets = cache(lambda: np.array([*map(parse_utc_offset, categories), NAIVE]))
        column = replace(
            column,
            get_time_zone=cache(lambda: find_common_zone(categories)),
            parse_utc_offsets=lambda: (
                factorization.look_up(get_category_offsets())
                if get_category_offsets().min() < NAIVE
                else None
            ),
        )
    if values is None:
        return column
    lookup_table = np.append(values, np.nan)
    return replace(column, read_numbers=lambda: factorization.look_up(lookup_table))


def _raise_not_numeric() -> Array:
    raise TypeError("A categorical column has no numeric values.")


def _format_unsupported_value_error(name: str, detail: object) -> str:
    return f"Cannot read {name} ({detail}): an argument must be a string, a date or a number."


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NaT or NA."""
    equals_itself = value == value  # NaN, NaT and NA do not compare equal to themselves
    return value is None or not (equals_itself is True or equals_itself is np.True_)


def convert_to_builtin(value: Any, name: str) -> Any:
    """Convert `value` to a string, number, date or duration; None if it is missing.

    `name` is used in error messages.
    """
    if isinstance(value, np.generic):
        dtype_kind = value.dtype.kind
        value = (value.astype(f"{dtype_kind}8[us]") if dtype_kind in "mM" else value).item()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if is_missing(value):
        return None
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError(f"{name} holds an integer that is too large for a float.")
    if isinstance(value, (str, datetime.date, datetime.timedelta, numbers.Real)):
        return value
    if isinstance(value, datetime.time):
        return get_time_since_midnight(value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if hasattr(value, "start_time"):  # a pandas Period
        return value.start_time
    if hasattr(value, "closed_left"):  # a pandas Interval
        return format_interval(value.left, value.right, value.closed)
    raise TypeError(_format_unsupported_value_error(name, type(value).__name__))


def format_interval(left: Any, right: Any, closed: str) -> str:
    """Format an interval as text, such as "(1, 2]". `closed` is as in `pandas.Interval`."""
    brackets = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}[closed]
    return f"{brackets[0]}{normalize_category(left)}, {normalize_category(right)}{brackets[1]}"


def get_time_since_midnight(time: datetime.time | datetime.datetime) -> datetime.timedelta:
    """Return the time of day as a duration, minus the UTC offset if `time` has one."""
    local_time = datetime.timedelta(0, time.second, time.microsecond, 0, time.minute, time.hour)
    return local_time - (time.utcoffset() or datetime.timedelta())


def normalize_category(category: Any) -> Any:
    """Convert an integral float to an int, so that equal categories are stored identically.

    2 and 2.0 are one category. In a column with other numbers, so are True and 1.
    """
    return int(category) if isinstance(category, float) and category.is_integer() else category


def _convert_dates_to_text(categories: list[Any]) -> list[Any]:
    return [
        str(category) if isinstance(category, datetime.date | datetime.timedelta) else category
        for category in categories
    ]


def _recode_missing(factorization: Factorization) -> Factorization:
    """Return a factorization in which the rows whose category is None have code -1."""
    if None not in factorization.categories:
        return factorization
    categories = factorization.categories
    code_map = [-1 if category is None else code for code, category in enumerate(categories)]
    return Factorization(factorization.look_up(np.array([*code_map, -1], np.int32)), categories)


_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")


def infer_value_type(value: Any) -> ColumnType:
    """Return the column type of a non-missing result of `convert_to_builtin`."""
    if isinstance(value, str):
        return ColumnType.DATE if _ISO_DATE.fullmatch(value) else ColumnType.CATEGORY
    if isinstance(value, datetime.date):
        return ColumnType.DATE
    return ColumnType.DURATION if isinstance(value, datetime.timedelta) else ColumnType.NUMBER


def convert_to_float(value: Any, column_type: ColumnType) -> float:
    """Convert a value of `column_type` to a float; dates and durations to microseconds.

    Raises `ValueError` for text that has the ISO format but is not a valid date.
    """
    if column_type is ColumnType.NUMBER:
        return float(value)
    duration = value if column_type is ColumnType.DURATION else _get_time_since_epoch(value)
    return float((duration.days * 86_400 + duration.seconds) * 1_000_000 + duration.microseconds)


def _infer_type_and_values(categories: list[Any]) -> tuple[ColumnType, Array | None]:
    """Return the type that `categories` share, and their float values (None if categorical)."""
    column_types = (infer_value_type(category) for category in categories if category is not None)
    column_type = next(column_types, ColumnType.NUMBER)
    if column_type is not ColumnType.CATEGORY and all(
        other is column_type for other in column_types
    ):
        with suppress(ValueError):
            values = [
                np.nan if category is None else convert_to_float(category, column_type)
                for category in categories
            ]
            return column_type, np.array(values)
    return ColumnType.CATEGORY, None


def _get_time_since_epoch(timestamp: Any) -> datetime.timedelta:
    if isinstance(timestamp, str):
        timestamp = datetime.datetime.fromisoformat(timestamp)
    # Subtracting from a pandas Timestamp is slow.
    days = datetime.date(timestamp.year, timestamp.month, timestamp.day) - _EPOCH
    return (
        days + get_time_since_midnight(timestamp)
        if isinstance(timestamp, datetime.datetime)
        else days
    )


def get_category_sort_key(category: Any) -> tuple[bool, Any]:
    """Return a sort key that puts numbers before text, so that any source gives the same order."""
    return isinstance(category, str), category
