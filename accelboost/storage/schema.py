"""Serializes and deserializes a model's schema."""

import itertools
from collections.abc import Container
from fractions import Fraction
from typing import Any

from ..data.tables.columns import ColumnType, get_category_sort_key
from ..data.tables.schema import REVISION, Schema
from ..data.tables.vocabulary import LATEST_TOKENIZER, Vocabulary
from ..file_fields import get_choice, get_choice_name, get_field, get_integer, require
from ..limits import MAX_COLUMNS
from .text_formats import read_text_format, write_text_format
from .time_zones import read_zone, write_zone
from .values import decode_value, encode_value

_COLUMN_TYPES = {
    "date": ColumnType.DATE,
    "duration": ColumnType.DURATION,
    "category": ColumnType.CATEGORY,
}
_CATEGORY_TYPES = {str, int, float, bool, Fraction}
_NONE_TYPE = type(None)


def _read_optional_list(record: dict[str, Any], name: str) -> list[Any]:
    """Return the list `record[name]`, or an empty list if it is absent or null."""
    return get_field(record, name, list, _NONE_TYPE) or []


def write_schema(schema: Schema) -> dict[str, Any]:
    """Return the JSON record of `schema`."""
    non_numeric_columns = [
        {"column": int(column), "kind": get_choice_name(column_type, _COLUMN_TYPES)}
        | (
            {"levels": encode_value(schema.categories[column])}
            if column_type is ColumnType.CATEGORY
            else {}
        )
        for column, column_type in schema.column_types.items()
    ]
    return {
        "count": int(schema.n_columns),
        "names": schema.names,
        "special": non_numeric_columns,
        "offset": schema.offset_column,
        "spellings": [
            {"column": int(column)} | write_text_format(text_format)
            for column, text_format in schema.text_formats.items()
        ],
        "ordered": sorted(map(int, schema.ordered)),
        "monotone": sorted(map(int, schema.monotone)),
        "revision": schema.revision,
        "vocabularies": [
            {
                "column": int(column),
                "terms": list(vocabulary.terms),
                "tokenizer": vocabulary.tokenizer,
            }
            for column, vocabulary in schema.vocabularies.items()
        ],
        "zones": [
            {"column": int(column)} | write_zone(zone) for column, zone in schema.zones.items()
        ],
    }


def read_schema(record: dict[str, Any]) -> Schema:
    """Return the schema in a JSON record. Raise `ModelFileError` if it is invalid."""
    n_columns = get_integer(record, "count", 1, MAX_COLUMNS)
    names = get_field(record, "names", list, _NONE_TYPE)
    require(
        names is None or (len(names) == n_columns and set(map(type, names)) <= {str, int}),
        f"'names' must be null or a list of {n_columns} strings or integers",
    )
    column_types: dict[int, ColumnType] = {}
    categories, ordered = {}, _read_column_indices(record, "ordered", n_columns)
    for column_record in get_field(record, "special", list):
        column = get_integer(column_record, "column", 0, n_columns - 1)
        require(column not in column_types, f"column {column} is described twice")
        column_types[column] = get_choice(column_record, "kind", _COLUMN_TYPES)
        if column_types[column] is ColumnType.CATEGORY:
            categories[column] = _read_categories(
                column, get_field(column_record, "levels", list), column in ordered
            )
    offset = (
        None if record.get("offset") is None else get_integer(record, "offset", 0, n_columns - 1)
    )
    require(offset not in column_types, f"the offset column {offset} is not numeric")
    require(ordered <= categories.keys(), "'ordered' lists a column that is not categorical")
    text_formats = {
        get_integer(format_record, "column", 0, n_columns - 1): read_text_format(format_record)
        for format_record in _read_optional_list(record, "spellings")
    }
    require(
        all(
            column_types.get(column, ColumnType.NUMBER) is text_format.column_type
            for column, text_format in text_formats.items()
        ),
        "a text format in 'spellings' does not match the type of its column",
    )
    monotone = _read_column_indices(record, "monotone", n_columns)
    revision = get_integer({"revision": 1} | record, "revision", 1, REVISION)
    vocabularies = _read_vocabularies(_read_optional_list(record, "vocabularies"), categories)
    zones = {
        get_field(zone_record, "column", int): read_zone(zone_record)
        for zone_record in _read_optional_list(record, "zones")
    }
    require(
        all(column_types.get(column) is ColumnType.DATE for column in zones),
        "'zones' has a time zone for a column that is not a date column",
    )
    return Schema(
        n_columns,
        names,
        column_types,
        categories,
        offset,
        text_formats,
        ordered,
        monotone,
        revision,
        vocabularies,
        zones,
    )


def _read_column_indices(record: dict[str, Any], name: str, n_columns: int) -> frozenset[int]:
    columns = _read_optional_list(record, name)
    return frozenset(get_integer({name: column}, name, 0, n_columns - 1) for column in columns)


def _read_categories(column: int, encoded_categories: list[Any], is_ordered: bool) -> list[Any]:
    """Decode the categories of `column`. They must be distinct, and sorted unless `is_ordered`."""
    categories: list[Any] = decode_value(encoded_categories)
    require(
        all(type(category) in _CATEGORY_TYPES and category == category for category in categories),
        f"column {column} has a category that is neither a string nor a number",
    )
    sorted_categories = sorted(categories, key=get_category_sort_key) if is_ordered else categories
    require(
        all(
            low < high
            for low, high in itertools.pairwise(map(get_category_sort_key, sorted_categories))
        ),
        f"the categories of column {column} have duplicates or are not in ascending order",
    )
    return categories


def _read_vocabularies(
    records: list[Any], categorical_columns: Container[int]
) -> dict[int, Vocabulary]:
    """Return the validated vocabulary of each free-text column."""
    vocabularies = {}
    for record in records:
        column, terms = get_field(record, "column", int), get_field(record, "terms", list)
        require(
            column in categorical_columns,
            f"column {column} has a vocabulary, but is not categorical",
        )
        require(
            set(map(type, terms)) <= {str}
            and all(earlier < later for earlier, later in itertools.pairwise(terms)),
            f"the terms of column {column} are not strings in ascending order",
        )
        tokenizer = get_integer({"tokenizer": 1} | record, "tokenizer", 1, LATEST_TOKENIZER)
        vocabularies[column] = Vocabulary(tuple(terms), tokenizer)
    return vocabularies
