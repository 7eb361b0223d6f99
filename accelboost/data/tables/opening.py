"""Converts user input to a table or an array, and results back to the input's array library."""

import itertools
import re
from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from array_api_compat import array_namespace, device, is_array_api_obj, is_cupy_array, is_jax_array

from ...backends.cpu.backend import to_numpy
from ...kernels.layout import Array
from ...limits import MAX_CLASSES, MAX_COLUMNS, MAX_ROWS, check_limit
from .frames import FrameTable
from .lazy import open_lazy_table, open_with_target
from .records import RecordTable, as_records, series_as_records
from .scans import open_scan
from .table import ArrayTable, SparseTable, Table

_DLPACK_CUDA_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def open_table(X: Any, name: str = "X", *, may_be_empty: bool = False) -> Table:
    """Return `X` as a `Table`, and check its size.

    `name` is the argument's name, for error messages. `may_be_empty` allows zero rows.
    """
    table = _make_table(X, name)
    if table.n_columns == 0 or (table.n_rows == 0 and not may_be_empty):
        axis_name = "feature(s)" if table.n_rows else "sample(s)"
        shape = (table.n_rows, table.n_columns)
        raise ValueError(
            f"{name} has 0 {axis_name} (shape={shape}) while a minimum of 1 is required."
        )
    check_limit(table.n_rows, MAX_ROWS, f"Rows of {name}")
    check_limit(table.n_columns, MAX_COLUMNS, f"Columns of {name}")
    return table


def _make_table(X: Any, name: str) -> Table:
    """Wrap `X` in the `Table` subclass for its type."""
    if type(X) is np.ndarray and X.ndim == 2:
        return ArrayTable(X)
    if isinstance(X, Table):
        return X
    if records := as_records(X, name):
        return RecordTable(records, name)
    if records := series_as_records(X, name):
        return RecordTable(records, name, has_column_order=len(set(map(tuple, records))) == 1)
    if is_dask(X):
        raise TypeError(
            f"{name} is a Dask collection, which only fit (with X a Dask collection), predict, "
            "predict_proba, decision_function and score take. Call compute() on it first."
        )
    if nw.dependencies.is_pandas_like_dataframe(X) or nw.dependencies.is_pyarrow_table(X):
        names = getattr(X, "column_names", X.columns)
        if duplicates := [column for column, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{name} has more than one column named {duplicates[0]!r}.")
    if scan := open_scan(X, name):
        return open_lazy_table(scan)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame of a library other than polars. Collect it first.")
    if isinstance(frame, nw.DataFrame):
        return FrameTable(frame)
    is_sparse_input = is_sparse(X)
    array = X if is_sparse_input else as_array(X, name)
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be a 2D table, but has shape {array.shape}. Reshape your data with "
            "reshape(-1, 1) if it is one feature, or reshape(1, -1) if it is one sample."
        )
    if is_sparse_input:
        check_limit(array.shape[0], MAX_ROWS, f"Rows of {name}")
    return SparseTable(array) if is_sparse_input else ArrayTable(array)


def drop_pandas_index(X: Any, y: Any = None) -> Any:
    """Return `X` without the columns in which pandas stored its index, unless `y` names one.

    Arrow's metadata lists them. polars discards that metadata, so only an unnamed index is
    recognized in its frames.
    """
    scan = open_scan(X, "X")
    if not hasattr(type(frame := scan.get_empty_frame().to_native() if scan else X), "columns"):
        return X
    names = frame.column_names if nw.dependencies.is_pyarrow_table(frame) else frame.columns
    metadata = X.schema.pandas_metadata if nw.dependencies.is_pyarrow_table(frame) else None
    index_columns = (metadata or {}).get("index_columns", [])
    dropped = [
        name
        for name in names
        if isinstance(name, str) and (name in index_columns or _UNNAMED_INDEX.fullmatch(name))
        if not (isinstance(y, str) and name == y)
    ]
    if not dropped:
        return X
    if scan:
        return scan.drop(dropped)
    return X.drop(columns=dropped) if is_dask(X) else nw.from_native(X).drop(dropped).to_native()


def split_target(X: Any, y: Any, suffix: str = "") -> tuple[Any, Any]:
    """If `y` names a column of `X`, return the other columns and that one; else `X` and `y`.

    `suffix` is appended to both argument names in error messages.
    """
    if not isinstance(y, str):
        return X, y
    scan = open_scan(X, "X" + suffix)
    frame = (
        scan.get_empty_frame()
        if scan
        else X
        if is_dask(X)
        else nw.from_native(X, pass_through=True)
    )
    if y not in getattr(frame, "columns", ()):
        raise ValueError(f"y{suffix} is {y!r}, which is not the name of a column of X{suffix}.")
    if scan:
        return open_with_target(scan, y)
    return X.drop(columns=y) if is_dask(X) else frame.drop(y).to_native(), X[y]


def is_dask(data: Any) -> bool:
    return type(data).__module__.partition(".")[0] in ("dask", "dask_cudf")


def is_sparse(X: Any) -> bool:
    return scipy.sparse.issparse(X) or type(X).__module__.startswith("cupyx.scipy.sparse")


def as_dense_array(data: Any, name: str) -> Array:
    """Convert `data` as `as_array` does, but also accept a sparse multilabel target."""
    if not is_sparse(data):
        return as_array(data, name)
    check_limit(data.shape[-1] if data.ndim > 1 else 1, MAX_CLASSES, f"Columns of a sparse {name}")
    return data.toarray()


def as_array(data: Any, name: str) -> Array:
    """Convert `data` to a NumPy array or, on a GPU, to a CuPy array that shares its memory."""
    if type(data) is np.ndarray or is_cupy_array(data):
        return data
    if scan := open_scan(data, name):
        frame = scan.collect()
        return (
            frame[:, 0].to_numpy() if len(frame.columns) == 1 else as_array(frame.to_native(), name)
        )
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(float if data.dtype.kind in "biuf" else object), np.nan)
    if nw.dependencies.is_cudf_series(data) or nw.dependencies.is_cudf_dataframe(data):
        dtypes = data.dtypes if data.ndim == 2 else [data.dtype]
        is_numeric = all(dtype.kind in "biuf" for dtype in dtypes) and not data.isna().values.any()
        return data.to_cupy() if is_numeric else data.to_pandas().to_numpy()
    if is_sparse(data):
        raise TypeError(f"{name} must be dense, but is a sparse matrix.")
    if _is_foreign_array(data):
        data = data.detach() if hasattr(data, "detach") else data
        if len(getattr(getattr(data, "sharding", None), "device_set", ())) > 1:
            raise ValueError(
                f"{name} is a JAX array that is sharded over several devices. Move it to one, with "
                "jax.device_put(array, jax.devices()[0])."
            )
        if data.__dlpack_device__()[0] not in _DLPACK_CUDA_DEVICE_TYPES:
            return np.from_dlpack(data)
        import cupy

        with cupy.cuda.Device(data.__dlpack_device__()[1]):
            return cupy.from_dlpack(data)
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and nw.Duration in frame.schema.dtypes():
        # polars and Arrow would cast the durations to numbers.
        return np.array(frame.rows(), object)
    if isinstance(data, list | tuple) and _contains_text(data, name):
        return np.asarray(data, object)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error}") from None
    is_rows_of_text = array.dtype.kind == "U" and isinstance(data, list | tuple)
    return np.asarray(data, object) if is_rows_of_text else array


def _contains_text(items: list[Any] | tuple[Any, ...], name: str) -> bool:
    """Return whether a list, or a list of rows, contains text. Raise if the rows are ragged.

    Such a list needs the object dtype: NumPy would convert its numbers to text, and pad every
    element to the longest.
    """
    types = set(map(type, items))
    if not all(issubclass(cls, list | tuple) for cls in types):
        return any(issubclass(cls, str) for cls in types)
    if len(lengths := set(map(len, items))) > 1:
        raise ValueError(
            f"{name} is not rectangular: its rows have from {min(lengths)} to {max(lengths)} items."
        )
    types = set(map(type, itertools.chain.from_iterable(items)))
    return any(issubclass(cls, str | bytes) for cls in types)


def _is_foreign_array(data: Any) -> bool:
    """Return whether `data` is a non-NumPy array that supports the array API and DLPack."""
    return (
        not isinstance(data, np.ndarray | np.generic)
        and is_array_api_obj(data)
        and hasattr(data, "__dlpack__")
    )


def to_device(array: Array, gpu: int | None) -> Array:
    """Move a NumPy or CuPy array to the CUDA device `gpu`, or to the host if that is None."""
    if gpu is None:
        return to_numpy(array)
    import cupy

    with cupy.cuda.Device(gpu):
        return cupy.asarray(array)


def _check_labels(labels: Array, converted: Array) -> None:
    """Raise `ValueError` if JAX's narrowing to 32 bits changed any of `labels`."""
    if converted.dtype != labels.dtype and len(changed := labels[converted != labels]):
        raise ValueError(
            f"The label {changed[0].item()} does not fit the {converted.dtype} of X's array "
            "library. Pass X as a NumPy array, or set jax_enable_x64."
        )


def to_input_namespace(result: Array, X: Any, gpu: int | None, are_labels: bool = False) -> Array:
    """Convert a NumPy or CuPy `result` to the array library and the device of `X`.

    `gpu` is the CUDA device of `X`, or None for the host. A non-numeric result is returned
    unchanged. With `are_labels`, a lossy conversion raises `ValueError`.
    """
    if result.dtype.kind not in "biuf" or type(result) is type(X) is np.ndarray:
        return result
    result = to_device(result, gpu)
    if _is_foreign_array(X) and not is_cupy_array(X):
        xp = array_namespace(X)
        converted = xp.asarray(xp.from_dlpack(result.copy()), device=device(X))
        if are_labels and is_jax_array(converted):
            _check_labels(result, as_array(converted, "labels"))
        return converted
    return result
