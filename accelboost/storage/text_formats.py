"""Serializes and deserializes the formats of a model's text columns."""

from typing import Any

from ..data.tables.text_dates import DATE_PATTERNS, DateFormat, TimeOfDayFormat
from ..data.tables.text_formats import TextFormat
from ..data.tables.text_numbers import NumberFormat
from ..file_fields import get_choice, get_field

_DECIMAL_MARKS = {mark: mark for mark in ".,"}
_DATE_PATTERNS = {pattern: pattern for pattern in DATE_PATTERNS}
_READERS = {
    "number": lambda record: NumberFormat(
        get_choice(record, "point", _DECIMAL_MARKS),
        get_field(record, "unit", str),
        get_field(record, "sentinel", str, type(None)),
    ),
    "date": lambda record: DateFormat(get_choice(record, "format", _DATE_PATTERNS)),
    "time of day": lambda record: TimeOfDayFormat(),
}


def write_text_format(text_format: TextFormat) -> dict[str, Any]:
    """Return the JSON record of `text_format`."""
    if isinstance(text_format, NumberFormat):
        sentinel = {} if text_format.sentinel is None else {"sentinel": text_format.sentinel}
        return {
            "type": "number",
            "point": text_format.decimal_mark,
            "unit": text_format.unit,
            **sentinel,
        }
    if isinstance(text_format, DateFormat):
        return {"type": "date", "format": text_format.pattern}
    return {"type": "time of day"}


def read_text_format(record: Any) -> TextFormat:
    """Return the text format in a JSON record. Raise `ModelFileError` if it is invalid."""
    return get_choice(record, "type", _READERS)(record)
