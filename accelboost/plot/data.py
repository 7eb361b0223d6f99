"""Reads and validates the inputs of plots, as host arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..backends.cpu.backend import to_numpy
from ..data.tables.columns import ColumnType
from ..data.tables.opening import as_array, open_table
from ..explain.conditions import cast_to_column_type
from ..explain.shapes import CategoricalAxis, NumericAxis
from ..kernels.layout import Array
from ..model.predictor import Predictor


def check_integer(value: Any, name: str, min_value: int, max_value: float = np.inf) -> int:
    """Return `value` as an int, or raise ValueError unless it is within the inclusive bounds."""
    if not (isinstance(value, int | np.integer) and min_value <= value <= max_value):
        bounds = (
            f"from {min_value} to {max_value}" if max_value < np.inf else f"of at least {min_value}"
        )
        raise ValueError(f"{name} must be an integer {bounds}, but is {value!r}.")
    return int(value)


def make_truncated_predictor(estimator: Any, n_rounds: Any, name: str) -> Predictor:
    """Return a predictor for the first `n_rounds` rounds, or for all if it is None.

    `name` is the parameter's name in error messages.
    """
    predictor, model = Predictor.from_estimator(estimator), estimator.model_
    if n_rounds is None:
        return predictor
    return replace(
        predictor, model=model.truncate(check_integer(n_rounds, name, 0, model.n_rounds))
    )


def to_host_array(values: Any, name: str) -> Array:
    return to_numpy(as_array(values, name))


def read_row_values(values: Any, name: str, n_rows: int) -> Array:
    """Return the parameter `name` as a 1-D host array, which must have `n_rows` values."""
    array = to_host_array(values, name)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must have one value for each of the {n_rows} rows of X, "
            f"but has shape {array.shape}."
        )
    return array.ravel()


def read_axis_values(estimator: Any, X: Any, index: int) -> Array:
    """Return the model's column `index` from `X` as axis values. It must not be categorical."""
    schema = estimator.model_.encoding.schema
    column_type = schema.column_types.get(index, ColumnType.NUMBER)
    if column_type is ColumnType.CATEGORY:
        raise ValueError(
            f"Column {schema.get_column_name(index)!r} is categorical, but this plot requires "
            "an ordered column. Use shape_function or importances."
        )
    return to_axis_values(read_numeric_column(estimator, X, index), column_type)


def read_numeric_column(estimator: Any, X: Any, index: int) -> Array:
    """Return the model's column `index` from `X` as numbers, matching columns as `predict` does."""
    schema, table = estimator.model_.encoding.schema, open_table(X)
    column_indices = schema.match_columns(table, "X", type(estimator).__name__)
    return to_numpy(schema.read_numbers(table, column_indices, index))


def read_bins(estimator: Any, X: Any, axis: NumericAxis | CategoricalAxis) -> Array:
    """Return each row's bin on a shape function's `axis`, or -1 for the bin of missing values."""
    index = find_column(estimator, axis.column)
    if isinstance(axis, NumericAxis):
        return axis.find_numeric_bins(read_numeric_column(estimator, X, index))
    features = estimator.model_.encoding.read(open_table(X), "X", type(estimator).__name__)
    return to_numpy(features.reader.read_codes(index)) - 1


def to_axis_values(values: Array, column_type: ColumnType) -> Array:
    """Convert numeric `values` for plotting: to dates, seconds or floats, by `column_type`.

    Durations become seconds because matplotlib has no axis for them.
    """
    if column_type is ColumnType.DATE:
        dates = cast_to_column_type(np.nan_to_num(values), column_type)
        return np.where(np.isnan(values), np.datetime64("NaT", "us"), dates)
    return values / 1e6 if column_type is ColumnType.DURATION else values.astype(np.float64)


def get_axis_label(estimator: Any, index: int) -> str:
    schema = estimator.model_.encoding.schema
    unit = " (seconds)" if schema.column_types.get(index) is ColumnType.DURATION else ""
    return f"{schema.get_column_name(index)}{unit}"


def find_column(estimator: Any, column: Any) -> int:
    """Return the index of `column`, which is a name, an index or a generated name such as "x0"."""
    schema = estimator.model_.encoding.schema
    names = [schema.get_column_name(index) for index in range(schema.n_columns)]
    return names.index(column) if column in names else int(schema.resolve_column(column, "column"))
