"""Encodes Python values as JSON.

A value of a type that JSON lacks becomes an object with one member, whose name is a type tag.
"""

import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..file_fields import ModelFileError, require


class UnstorableError(TypeError):
    """A model needs an object that only pickle can serialize."""

    def __init__(self, requirement: str):
        super().__init__(
            f"This model needs {requirement}, but a model file stores only data. "
            "Use pickle instead."
        )


class _Tag(NamedTuple):
    """The conversions between a Python type and its tagged JSON payload."""

    type: type
    json_type: Any  # the type of the JSON payload
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def encode_value(value: Any) -> Any:
    """Return `value` in JSON types. Raise `UnstorableError` if its type is unsupported."""
    if isinstance(value, np.generic):
        value = value.item()
    value_type = type(value)
    if (
        value is None
        or value_type in (bool, int, str)
        or (value_type is float and math.isfinite(value))
    ):
        return value
    if value_type is list:
        return _encode_items(value)
    for name, tag in _TAGS.items():
        if value_type is tag.type:
            return {name: tag.write(value)}
    raise UnstorableError(f"the {value_type.__name__} object {value!r}")


def decode_value(stored: Any) -> Any:
    """Return the value that `stored` encodes. Raise `ModelFileError` if it is malformed."""
    try:
        return _decode(stored)
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(f"it has a malformed value ({error})") from None


def _decode(stored: Any) -> Any:
    if type(stored) is list:
        return [_decode(item) for item in stored]
    if type(stored) is not dict:
        return stored
    ((name, payload),) = stored.items()
    require(name in _TAGS and type(payload) is _TAGS[name].json_type, f"invalid type tag {name!r}")
    return _TAGS[name].read(_decode(payload))


def _encode_items(items: Any) -> list[Any]:
    return [encode_value(item) for item in items]


def _make_iso_tag(value_type: Any) -> _Tag:
    """Return the tag that stores a date or time type as an ISO 8601 string."""
    return _Tag(value_type, str, value_type.isoformat, value_type.fromisoformat)


_TAGS = {
    "float": _Tag(float, str, repr, float),
    "bytes": _Tag(bytes, str, bytes.hex, bytes.fromhex),
    "decimal": _Tag(Decimal, str, str, Decimal),
    "fraction": _Tag(
        Fraction,
        list,
        lambda value: [value.numerator, value.denominator],
        lambda parts: Fraction(*map(int, parts)),
    ),
    "date": _make_iso_tag(datetime.date),
    "time": _make_iso_tag(datetime.time),
    "datetime": _make_iso_tag(datetime.datetime),
    "duration": _Tag(
        datetime.timedelta,
        int,
        lambda value: value // datetime.timedelta.resolution,
        lambda microseconds: datetime.timedelta(microseconds=microseconds),
    ),
    "tuple": _Tag(tuple, list, _encode_items, tuple),
    "set": _Tag(set, list, lambda value: sorted(_encode_items(value), key=repr), set),
    "map": _Tag(dict, list, lambda value: _encode_items(map(list, value.items())), dict),
}
