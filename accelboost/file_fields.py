"""Validating accessors for the header fields and the arrays of a model file."""

from collections.abc import Mapping
from typing import Any

from .kernels.layout import Array


class ModelFileError(ValueError):
    """A file is not a model that this release can read."""


def require(condition: Any, message: str) -> None:
    """Raise `ModelFileError` with `message` unless `condition` is true."""
    if not condition:
        raise ModelFileError(message)


def get_field(record: Any, name: str, *types: type) -> Any:
    """Return the member `name` of a JSON object, whose type must be exactly one of `types`.

    A missing member is treated as None.
    """
    require(type(record) is dict, f"the record that should contain {name!r} is not an object")
    value = record.get(name)
    require(type(value) in types, f"{name!r} is missing or has the wrong type")
    return value


def get_integer(record: Any, name: str, min_value: int, max_value: int) -> int:
    """Return the integer member `name`, which must be from `min_value` to `max_value`."""
    value = get_field(record, name, int)
    require(
        min_value <= value <= max_value,
        f"{name!r} is {value}, outside the range {min_value} to {max_value}",
    )
    return int(value)


def get_choice[Choice](record: Any, name: str, choices: Mapping[str, Choice]) -> Choice:
    """Return the value in `choices` whose key is the string member `name`."""
    value = get_field(record, name, str)
    require(value in choices, f"{name!r} is {value!r}, but must be one of {list(choices)}")
    return choices[value]


def get_choice_name[Choice](choice: Choice, choices: Mapping[str, Choice]) -> str:
    """Return the key of `choice` in `choices`, which is its name in a file."""
    return {value: name for name, value in choices.items()}[choice]


def get_array(arrays: Mapping[str, Array], name: str, dtype: str, *shape: int | None) -> Array:
    """Return the array `name`, which must have `dtype` and `shape`. None allows any length."""
    require(name in arrays, f"the array {name!r} is missing")
    values = arrays[name]
    require(values.dtype == dtype, f"the array {name!r} has dtype {values.dtype.str}, not {dtype}")
    require(
        values.ndim == len(shape)
        and all(
            expected in (None, size) for expected, size in zip(shape, values.shape, strict=True)
        ),
        f"the array {name!r} has the wrong shape, {values.shape}",
    )
    return values
