"""Derives the text format or the categories of a training column from its distinct values."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .columns import (
    ColumnType,
    convert_to_float,
    get_category_sort_key,
    infer_value_type,
    normalize_category,
)
from .text_dates import infer_date_format, infer_time_of_day_format
from .text_formats import TextColumnSummary, TextFormat, is_placeholder
from .text_numbers import infer_number_format

MAX_LOW_CARDINALITY = 32  # above this, subset splits overfit and target statistics do better
MIN_CATEGORY_ROWS = 3  # a rarer category may identify a person, and is not stored
MAX_EXACT_INTEGER = 2**53  # a larger float may be a rounded 64-bit id

_NUMERAL = re.compile(r"\s*([-+]?\d{1,30})(\.\d+)?\s*")
_INTERVAL = re.compile(r"[(\[][^,]+, [^,]+[)\]]")
_DURATION = re.compile(r"(?:(-?\d{1,9}) days?,? \+?)?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")


def infer_text_format(
    counts: Counter[Any], column_description: str, min_rows: int
) -> TextFormat | None:
    """Return the format of a text column, or None if it is categorical.

    Raise `ValueError` if it holds dates, times or numbers whose format is ambiguous or unsupported.
    """
    values = sorted(text.strip() for text in map(str, counts) if not is_placeholder(text))
    summary = TextColumnSummary(
        column_description,
        values,
        has_placeholder=len(values) < len(counts),
        is_high_cardinality=len(values) > MAX_LOW_CARDINALITY,
        has_repeats=counts.total() >= MIN_CATEGORY_ROWS * len(counts),
        counts=counts,
        min_rows=min_rows,
    )
    if not values:
        return None
    return (
        infer_date_format(summary)
        or infer_time_of_day_format(summary)
        or infer_number_format(summary)
    )


def merge_counts(partial_counts: Iterable[dict[Any, int]]) -> Counter[Any]:
    """Sum the workers' row counts of each category.

    If text and numbers are mixed, each number is merged into the text with the same numeric key,
    because a file reader may have converted that text to a number in some partitions.
    """
    counts = Counter[Any]()
    for partial_count in partial_counts:
        counts.update(partial_count)
    if not _has_mixed_types(counts):
        return counts
    texts = sorted(
        (category for category in counts if isinstance(category, str)), key=_get_longest_first_key
    )
    text_by_key = {make_numeric_key(text): text for text in texts}
    for number in [category for category in counts if not isinstance(category, str)]:
        key = make_numeric_key(number)
        counts[text_by_key.get(key, key)] += counts.pop(number)
    return counts


def select_frequent_categories(counts: Counter[Any], min_rows: int) -> list[Any]:
    """Return the sorted categories that have at least `min_rows` rows."""
    return _sort_categories(category for category, count in counts.items() if count >= min_rows)


def normalize_order(order: list[Any]) -> list[Any]:
    """Return the distinct categories of an ordered categorical, as all text or all numbers."""
    categories = [normalize_category(category) for category in order if category is not None]
    if _has_mixed_types(categories):
        categories = [
            category if isinstance(category, str) else make_numeric_key(category)
            for category in categories
        ]
    return list(dict.fromkeys(categories))


def is_interval(category: Any) -> bool:
    """Return whether `category` is the text of an interval, such as `(0, 10]`."""
    return isinstance(category, str) and bool(_INTERVAL.fullmatch(category))


def find_rounded_id(categories: Iterable[Any]) -> float | None:
    """Return a float category that is too large to be an exact integer, if there is one."""
    large_floats = (
        category
        for category in categories
        if type(category) is float and MAX_EXACT_INTEGER < abs(category) < math.inf
    )
    return next(large_floats, None)


def make_numeric_key(category: Any) -> str:
    """Return a key that is equal for a number and any text that represents it.

    The key of a timestamp or a duration is its microseconds. Other text is its own key.
    """
    if isinstance(category, str) and (match := _NUMERAL.fullmatch(category)):
        category = float(category) if match[2] else int(category)
    elif isinstance(category, str) and (microseconds := _parse_time(category)) is not None:
        category = microseconds
    return str(normalize_category(category))


def _parse_time(text: str) -> float | None:
    """Return the microseconds of the `str` of a timestamp or a duration, or None for other text."""
    if match := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = map(float, match.groups(0))
        return float(round((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1e6))
    with suppress(ValueError):
        return (
            convert_to_float(text, ColumnType.DATE)
            if infer_value_type(text) is ColumnType.DATE
            else None
        )
    return None


def map_numeric_keys_to_codes(categories: list[Any]) -> dict[str, int]:
    """Return the category code of each numeric key. The shortest text wins: "4", not "04"."""
    coded_categories = sorted(
        enumerate(categories, 1), key=lambda item: _get_longest_first_key(str(item[1]))
    )
    return {make_numeric_key(category): code for code, category in coded_categories}


def is_numeric_category(category: Any) -> bool:
    """Return whether `category` is a number, or the text of a number, boolean, date or duration."""
    return (
        not isinstance(category, str)
        or category in ("True", "False")
        or bool(_NUMERAL.fullmatch(category))
        or _parse_time(category) is not None
    )


def _get_longest_first_key(text: str) -> tuple[int, str]:
    return -len(text), text


def _has_mixed_types(categories: Iterable[Any]) -> bool:
    """Return whether `categories` has both text and other values."""
    return len({issubclass(cls, str) for cls in set(map(type, categories))}) > 1


def _sort_categories(categories: Iterable[Any]) -> list[Any]:
    """Return the distinct categories in ascending order, with integral floats as integers."""
    distinct = dict.fromkeys(categories)
    if set(map(type, distinct)) <= {str}:  # a fast path for the common case
        return sorted(distinct)
    return sorted(map(normalize_category, distinct), key=get_category_sort_key)
