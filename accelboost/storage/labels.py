"""Writes and reads a classifier's labels, preserving their dtype."""

from typing import Any

import numpy as np

from ..file_fields import ModelFileError, get_choice, get_choice_name, get_field, require
from ..kernels.layout import Array
from ..limits import MAX_CLASSES
from .values import decode_value, encode_value

# The NumPy type codes of the dtypes whose bytes are not portable. These labels are stored as JSON.
_JSON_DTYPES = {"object": "O", "string": "T", "long double": "g"}


def write_labels(labels: Array, arrays: dict[str, Array]) -> dict[str, Any]:
    """Return the header record of `labels`. Labels of a portable dtype are added to `arrays`."""
    code = labels.dtype.char
    if code not in _JSON_DTYPES.values():
        arrays["labels"] = labels
        return {"type": "array"}
    values = [int(label) for label in labels] if code == "g" else labels.tolist()
    return {"type": get_choice_name(code, _JSON_DTYPES), "values": encode_value(values)}


def read_labels(record: Any, arrays: dict[str, Array]) -> Array:
    """Read the labels, and check that they are distinct and at most MAX_CLASSES."""
    try:
        labels = (
            arrays["labels"]
            if get_field(record, "type", str) == "array"
            else _read_json_labels(record)
        )
        n_distinct = len(set(labels.tolist()))
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        raise ModelFileError(f"its labels are malformed ({error})") from None
    require(
        labels.shape == (n_distinct,) and 1 <= n_distinct <= MAX_CLASSES,
        f"it must have from 1 to {MAX_CLASSES} labels, all distinct",
    )
    return labels


def _read_json_labels(record: Any) -> Array:
    values = decode_value(get_field(record, "values", list))
    return np.fromiter(values, object, len(values)).astype(get_choice(record, "type", _JSON_DTYPES))
