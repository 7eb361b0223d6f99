"""Converts a small batch of rows to Python values, without a `Table`'s per-column overhead."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .opening import as_array
from .schema import Schema

type Row = Sequence[Any]

# Above these limits, reading by column is faster.
MAX_SMALL_BATCH_ROWS = 32
MAX_FRAME_ROWS = 8
MAX_ARRAY_ELEMENTS = 1024


def extract_small_batch(X: Any, schema: Schema) -> list[Row] | None:
    """Return the rows of `X` with the schema's columns in order, or None if `X` needs a `Table`."""
    if type(X) is dict:
        return _extract_record_rows([X], schema)
    if type(X) is list and 0 < len(X) <= MAX_SMALL_BATCH_ROWS:
        if set(map(type, X)) == {dict}:
            return _extract_record_rows(X, schema)
        is_matrix = set(map(type, X)) == {list} and set(map(len, X)) == {schema.n_columns}
        return _extract_array_rows(as_array(X, "X"), schema) if is_matrix else None
    if type(X) is np.ndarray:
        return _extract_array_rows(X, schema)
    if nw.dependencies.is_pandas_dataframe(X) and 0 < len(X) <= MAX_FRAME_ROWS:
        rows = [X.iloc[row].tolist() for row in range(len(X))]
        return _align_frame_rows(rows, X.columns.tolist(), schema)
    is_columnar = nw.dependencies.is_polars_dataframe(X) or nw.dependencies.is_pyarrow_table(X)
    if is_columnar and 0 < len(X) <= MAX_FRAME_ROWS:
        frame = nw.from_native(X)
        with suppress(OverflowError, ValueError):  # a time outside the range of `datetime`
            return _align_frame_rows(frame.rows(), frame.columns, schema)
    return None


def _extract_record_rows(records: list[dict[Any, Any]], schema: Schema) -> list[Row] | None:
    """Return the records' values in schema order; None if they cannot be matched by name."""
    if (names := schema.names) is not None:
        with suppress(KeyError):
            return [[record[name] for name in names] for record in records]
    return None


def _extract_array_rows(array: Any, schema: Schema) -> list[Row] | None:
    """Return `array` as lists; None if its shape, size or dtype is unsupported."""
    has_valid_shape = (
        array.shape[1:] == (schema.n_columns,) and 0 < array.size <= MAX_ARRAY_ELEMENTS
    )
    is_supported = (
        has_valid_shape and len(array) <= MAX_SMALL_BATCH_ROWS and array.dtype.kind in "biufOU"
    )
    return array.tolist() if is_supported else None


def _align_frame_rows(rows: list[Any], names: list[Any], schema: Schema) -> list[Row] | None:
    """Reorder `rows`, whose columns are `names`, to schema order; None if they do not match."""
    if names == schema.names:
        return rows
    index_by_name = {name: index for index, name in enumerate(names)}
    indices = (
        range(len(names))
        if schema.names is None
        else [index_by_name.get(name, -1) for name in schema.names]
    )
    if len(index_by_name) < len(names) or len(indices) != schema.n_columns or -1 in indices:
        return None
    return [[row[index] for index in indices] for row in rows]
