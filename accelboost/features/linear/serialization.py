"""Writes a linear model to the header and the arrays of a file, and reads it back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...data.tables.columns import ColumnType
from ...data.tables.schema import Schema
from ...file_fields import get_array, get_choice, get_field, get_integer, require
from ...kernels.layout import HostArray
from ..calendar.components import CalendarComponent
from ..transform import Record
from .terms import KeyColumn, LinearModel, LinearTerm, Regressor

_NONE = type(None)


def write_linear_model(model: LinearModel, arrays: dict[str, HostArray]) -> list[Record]:
    """Return a record for each term, and add their arrays."""
    return [_write_term(term, f"linear.{index}", arrays) for index, term in enumerate(model.terms)]


def read_linear_model(
    records: list[Any], schema: Schema, n_outputs: int, arrays: Mapping[str, HostArray]
) -> LinearModel:
    """Validate and restore what `write_linear_model` gave."""
    terms = (
        _read_term(record, f"linear.{index}", schema, n_outputs, arrays)
        for index, record in enumerate(records)
    )
    return LinearModel(tuple(terms))


def _write_term(term: LinearTerm, name: str, arrays: dict[str, HostArray]) -> Record:
    arrays[f"{name}.values"] = np.c_[term.missing, term.means, term.coefficients].astype("<f8")
    for index, part in enumerate(term.key):
        if part.values is not None:
            arrays[f"{name}.levels.{index}"] = np.asarray(part.values, "<f8")
        if part.pairs is not None:
            arrays[f"{name}.pairs.{index}"] = np.asarray(part.pairs, "<i8")
    return {
        "key": [{"column": int(part.column), "part": part.component} for part in term.key],
        "regressor": term.regressor and term.regressor._asdict(),
        "gain": float(term.gain),
    }


def _read_term(
    record: Any, name: str, schema: Schema, n_outputs: int, arrays: Mapping[str, HostArray]
) -> LinearTerm:
    key, n_codes = [], 1
    for index, part_record in enumerate(get_field(record, "key", list)):
        part = _read_key_column(part_record, f"{name}.levels.{index}", schema, arrays)
        levels = schema.categories[part.column] if part.values is None else part.values
        if index:
            levels = _get_ascending(arrays, f"{name}.pairs.{index}", "<i8")
            part = part._replace(pairs=levels)
        key.append(part)
        n_codes = len(levels) + 1
    regressor_record, gain = (
        get_field(record, "regressor", dict, _NONE),
        get_field(record, "gain", float),
    )
    regressor = None if regressor_record is None else _read_regressor(regressor_record, schema)
    values = get_array(arrays, f"{name}.values", "<f8", n_outputs, 2 + n_codes)
    require(np.isfinite(values).all() and 0 <= gain < math.inf, f"{name} has an invalid number")
    coefficients = np.ascontiguousarray(values[:, 2:])
    term = LinearTerm(tuple(key), regressor, coefficients, values[:, 0], values[:, 1], gain)
    require(len(set(term.columns)) == len(term.columns) > 0, f"{name} has no column, or one twice")
    return term


def _read_key_column(
    record: Any, name: str, schema: Schema, arrays: Mapping[str, HostArray]
) -> KeyColumn:
    column, component = get_integer(record, "column", 0, schema.n_columns - 1), None
    if get_field(record, "part", str, _NONE) is not None:
        require(schema.column_types.get(column) is ColumnType.DATE, f"{name} is not of a date")
        component = get_choice(record, "part", {x.value: x for x in CalendarComponent})
    values = None if column in schema.categories else _get_ascending(arrays, name, "<f8")
    return KeyColumn(column, values, component)


def _read_regressor(record: Any, schema: Schema) -> Regressor:
    column = get_integer(record, "column", 0, schema.n_columns - 1)
    center, radius = get_field(record, "center", float), get_field(record, "radius", float)
    require(
        column not in schema.categories and radius > 0 and math.isfinite(abs(center) + radius),
        "a linear term's regressor is not a number with a finite range",
    )
    return Regressor(column, center, radius)


def _get_ascending(arrays: Mapping[str, HostArray], name: str, dtype: str) -> HostArray:
    values = get_array(arrays, name, dtype, None)
    require(np.all(values[1:] > values[:-1]), f"the array {name!r} does not ascend")
    return values
