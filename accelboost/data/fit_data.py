"""Reads and validates the arguments of `fit` other than X."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace
from sklearn.exceptions import DataConversionWarning

from ..backends.cpu.backend import to_numpy
from ..kernels.layout import Array
from ..limits import MAX_MAGNITUDE
from .dataset import Dataset
from .tables.columns import ColumnType, factorize_objects, is_missing, make_array_column
from .tables.opening import as_dense_array, open_table, split_target
from .tables.schema import Schema
from .tables.table import SparseTable


class FitData(NamedTuple):
    """The training or the validation arguments of `fit`."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None
    suffix: str = ""  # of the argument names in messages: "" or "_val"
    ids: Array = np.empty(0, np.uint32)  # as in `Dataset`

    def get_provided_arguments(self) -> dict[str, Any]:
        """Return the arguments that are not None, by name."""
        arguments = zip(self._fields[: self._fields.index("suffix")], self, strict=False)
        return {name: value for name, value in arguments if value is not None}

    def extract_target(self) -> "FitData":
        """Return the arguments with the target moved out of `X`, if `y` is a column name."""
        X, y = split_target(self.X, self.y, self.suffix)
        return self._replace(X=X, y=y)


# Takes `(rows, y, name)`, where `name` is that of y in messages. Returns the rows with targets.
type TargetReader = Callable[[Dataset, Array, str], Dataset]


def read_rows(rows: Dataset, data: FitData, read_targets: TargetReader) -> Dataset:
    """Return `rows`, which have only a table, with their weights, offsets, groups and targets.

    Rows of weight zero are dropped before the other arguments are read.
    """
    n_input_rows = len(rows)

    def get_argument(argument: str) -> Array:
        array = check_row_array(getattr(data, argument), argument + data.suffix, n_input_rows)
        return array if rows.source_indices is None else array[rows.source_indices]

    if data.y is None:
        raise ValueError(f"fit requires y{data.suffix} to be passed, but the target y is None.")
    if data.sample_weight is not None:
        name = "sample_weight" + data.suffix
        weights = (
            np.full(n_input_rows, data.sample_weight)
            if np.isscalar(data.sample_weight)
            else get_argument("sample_weight")
        )
        if weights.ndim != 1:
            raise ValueError(f"{name} must be 1D, but has shape {weights.shape}.")
        rows = multiply_weights(rows, read_numbers(rows, weights, name)[0, ...], name)
    if data.offset is not None:
        rows = replace(
            rows, offsets=read_numbers(rows, get_argument("offset"), "offset" + data.suffix)
        )
    if data.groups is not None:
        rows = replace(
            rows, groups=_read_groups(rows, get_argument("groups"), "groups" + data.suffix)
        )
    return _normalize_weights(read_targets(rows, get_argument("y"), "y" + data.suffix))


def read_validation(
    rows: Dataset, schema: Schema, data: FitData, read_targets: TargetReader, estimator_name: str
) -> Dataset:
    """Read the validation rows, and check that they are compatible with the training `rows`."""
    table = open_table(data.X, "X_val", may_be_empty=not rows.communicator.is_single_worker)
    positions = schema.match_columns(table, "X_val", estimator_name)
    unread = Dataset(rows.backend, rows.communicator, table, data.ids)
    unread = replace(unread, classes=rows.classes, class_weights=rows.class_weights)
    validation = add_offset_column(
        read_rows(unread, data, read_targets), schema, positions, "X_val"
    )
    if validation.targets.shape[0] != rows.targets.shape[0]:
        raise ValueError(
            f"y_val has {validation.targets.shape[0]} columns, but y has {rows.targets.shape[0]}."
        )
    if validation.has_durations != rows.has_durations:
        raise ValueError("The times of y and y_val must both be numbers, or both be durations.")
    if rows.offsets is not None:
        check_offsets(validation.offsets, rows.offsets.shape[0], "offset_val")
    return validation


def read_offsets(rows: Dataset, offset: Any) -> Array:
    return read_numbers(rows, check_row_array(offset, "offset", len(rows)), "offset")


def add_offset_column(
    rows: Dataset, schema: Schema, positions: Array | None, argument: str
) -> Dataset:
    """Add the values of the schema's offset column, if any, to the offsets of `rows`.

    `positions` has the index in the table of each of the schema's columns, or is None if the order
    matches. `argument` names the table in error messages.
    """
    if (index := schema.offset_column) is None:
        return rows
    position = index if positions is None else int(positions[index])
    name = f"offset_column {schema.get_column_name(index)!r} of {argument}"
    if isinstance(rows.table, SparseTable) or position in rows.table.edges:
        raise ValueError(f"{name} must be exact and dense, not binned or sparse. Pass offset=.")
    offsets = read_numbers(rows, schema.read_numbers(rows.table, positions, index), name)
    return replace(rows, offsets=offsets if rows.offsets is None else rows.offsets + offsets)


def check_offsets(offsets: Array | None, n_outputs: int, name: str) -> None:
    """Raise `ValueError` if `offsets` does not have `n_outputs` values per row."""
    if offsets is not None and offsets.shape[0] != n_outputs:
        raise ValueError(f"{name} needs {n_outputs} value(s) per row, but has {offsets.shape[0]}.")


def check_row_array(data: Any, name: str, n_rows: int) -> Array:
    """Return `data` as a dense array. Raise `ValueError` unless it is 1D or 2D with `n_rows`."""
    array = as_dense_array(data, name)
    if array.ndim not in (1, 2) or len(array) != n_rows or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} has shape {array.shape}, but X has {n_rows} rows: "
            "inconsistent numbers of samples."
        )
    return array


def read_numbers(rows: Dataset, array: Array, name: str) -> Array:
    """Return `array` as float64[column, row] on the rows' device. Its values must be finite."""
    values = array[None, :] if array.ndim == 1 else array.T
    if array.dtype.kind not in "biuf":
        columns = [make_array_column(raw_column, name) for raw_column in values]
        if invalid_kinds := [
            column.column_type for column in columns if column.column_type is not ColumnType.NUMBER
        ]:
            raise ValueError(f"{name} must hold numbers, but holds {invalid_kinds[0]}.")
        values = np.stack([column.read_numbers() for column in columns])
    values = values.astype(np.float64, order="C")
    if values.size and not (max_abs := float(max(values.max(), -values.min()))) <= MAX_MAGNITUDE:
        description = (
            "NaN"
            if np.isnan(max_abs)
            else "infinity"
            if np.isinf(max_abs)
            else f"a size of {max_abs:g}"
        )
        raise ValueError(
            f"{name} contains {description}; it must be finite and within ±{MAX_MAGNITUDE:g}."
        )
    return rows.backend.asarray(values)


def multiply_weights(rows: Dataset, weights: Array, name: str) -> Dataset:
    """Multiply the row weights by `weights`, and drop the rows whose weight becomes zero."""
    rows = rows.with_weights(rows.apply_weights(weights))
    min_weight = rows.min(rows.weights)
    if min_weight < 0:
        raise ValueError(f"{name} must not be negative, but contains {min_weight:g}.")
    if rows.max(rows.weights) == 0:
        raise ValueError(f"{name} leaves every weight zero; at least one must be positive.")
    return rows.take(rows.find_indices(rows.weights != 0)) if min_weight == 0 else rows


def _normalize_weights(rows: Dataset) -> Dataset:
    """Scale weights with a mean below 1 to a mean of 1, so that regularization does not dominate.

    Weights that would then all be 1 are dropped, which saves work.
    """
    if rows.weights is None:
        return rows
    if rows.min(rows.weights) == rows.max(rows.weights) <= 1:
        return rows.with_weights(None)
    mean = rows.total_weight / rows.n_total
    return rows.with_weights(rows.weights / mean) if mean < 1 else rows


def ravel_column(array: Array, name: str) -> Array:
    """Return `array` as 1D. A column vector causes a warning, and several columns an error."""
    if array.ndim == 1:
        return array
    if array.shape[1] != 1:
        raise ValueError(f"{name} should be a 1d array, but has shape {array.shape}.")
    warnings.warn(
        f"A column-vector y was passed when a 1d array was expected. Flatten {name}.",
        DataConversionWarning,
        stacklevel=2,
    )
    return array[:, 0]


def factorize_labels(array: Array, name: str) -> tuple[Array, Array]:
    """Return the sorted distinct values, on the host, and each row's index among them."""
    if array.dtype.kind not in "OUST":
        xp = array_namespace(array)
        if array.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, and {name} is complex.")
        if array.dtype.kind in "fmM" and not xp.all(xp.isfinite(array)):
            raise ValueError(f"{name} contains NaN or infinity.")
        values = xp.sort(xp.unique_values(array))
        return to_numpy(values), xp.searchsorted(values, array).astype(np.int32)
    factors = factorize_objects(array.tolist(), name)
    if any(map(is_missing, factors.categories)):
        raise ValueError(f"{name} contains a missing value (None, NaN or NA).")
    try:
        order = sorted(range(len(factors.categories)), key=factors.categories.__getitem__)
    except TypeError as error:
        raise ValueError(f"Unknown label type: {name} mixes types ({error}).") from None
    values = np.fromiter((factors.categories[index] for index in order), object, len(order))
    if array.dtype.kind != "O" or all(
        isinstance(value, int | float | np.number) for value in values
    ):
        values = np.array(values.tolist(), None if array.dtype.kind == "O" else array.dtype)
    return values, np.argsort(order).astype(np.int32)[factors.codes]


def _read_groups(rows: Dataset, groups: Array, name: str) -> Array:
    """Return each row's group code. The codes are consistent across workers."""
    local_groups, codes = factorize_labels(ravel_column(groups, name), name)
    if not rows.communicator.is_single_worker:
        all_groups = np.unique(
            np.concatenate(
                [
                    worker_groups
                    for worker_groups in rows.communicator.allgather(local_groups)
                    if len(worker_groups)
                ]
            )
        )
        codes = np.searchsorted(all_groups, local_groups).astype(np.int32)[to_numpy(codes)]
    return rows.backend.asarray(codes)
