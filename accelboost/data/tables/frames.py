"""Reads the columns of pandas, polars, Arrow and cuDF data frames, through narwhals."""

from functools import cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ...kernels.layout import Array
from .columns import (
    Column,
    ColumnType,
    Factorization,
    as_floats,
    factorize_numbers,
    factorize_objects,
    format_interval,
    make_array_column,
    make_object_column,
)
from .table import Table
from .time_zones import TimeZone, make_time_zone

_WIDE_INTEGERS = (nw.Int128, nw.UInt128)  # NumPy has no such dtypes
# Up to this many categories of a dtype are faster to read in full than to filter to those in use.
MAX_UNFILTERED_CATEGORIES = 64


class FrameTable(Table):
    """A table backed by a narwhals data frame."""

    def __init__(self, frame: Any):
        on_gpu = frame.implementation.is_cudf()
        super().__init__(len(frame), len(frame.columns), list(frame.columns))
        self._frame = frame
        if on_gpu:
            import cupy

            self.gpu = cupy.cuda.Device().id

    def _read_column(self, index: int) -> Column:
        assert self.names is not None
        return make_series_column(
            self._frame.get_column(self.names[index]), self.describe_column(index)
        )


def make_series_column(series: Any, name: str) -> Column:
    """Wrap a narwhals series. `name` is used in error messages."""
    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        get_object_column = cache(
            lambda: make_object_column(_factorize_categories(series), name, categorical=True)
        )
        return Column(
            ColumnType.CATEGORY,
            lambda: get_object_column().read_numbers(),
            lambda: get_object_column().factorize(),
            get_category_order=lambda: _get_category_order(series, name),
            get_time_zone=lambda: get_object_column().get_time_zone(),
            parse_utc_offsets=lambda: get_object_column().parse_utc_offsets(),
        )
    if dtype == nw.String:
        return make_object_column(_factorize_categories(series), name)
    if dtype.is_numeric() or dtype == nw.Boolean:
        return Column(
            ColumnType.NUMBER,
            lambda: as_floats(_read_numeric_array(series)),
            lambda: _factorize_numbers(series),
        )
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        column_type = ColumnType.DURATION if dtype == nw.Duration else ColumnType.DATE
        return Column(
            column_type,
            lambda: _read_microseconds(series),
            lambda: factorize_numbers(_read_microseconds(series)),
            get_time_zone=lambda: _get_time_zone(series),
        )
    if series.implementation.is_pandas() and series.to_native().dtype.name.startswith("period"):
        return make_series_column(
            nw.from_native(series.to_native().dt.start_time, series_only=True), name
        )
    return make_array_column(np.fromiter(series.to_list(), object, len(series)), name)


def _get_time_zone(series: Any) -> TimeZone | None:
    if (name := getattr(series.dtype, "time_zone", None)) is None:
        return None
    return make_time_zone(series.to_native().dt.tz if series.implementation.is_pandas() else name)


def _factorize_numbers(series: Any) -> Factorization:
    """Factorize a numeric series, without rounding large integers to floats."""
    if series.dtype in _WIDE_INTEGERS:
        return make_object_column(factorize_objects(series.to_list(), ""), "").factorize()
    if not (series.dtype.is_integer() and series.null_count()):
        return factorize_numbers(_read_numeric_array(series))
    factorization = factorize_numbers(_read_numeric_array(series.fill_null(0)))
    factorization.codes[_read_numeric_array(series.is_null())] = -1
    return factorization


def _get_category_order(series: Any, name: str) -> list[Any] | None:
    """Return the categories of an ordered categorical series, in order; None if it is unordered."""
    if series.implementation.is_pandas() and series.to_native().dtype.name != "category":
        dictionary = series.to_native().array.__arrow_array__()
        series = nw.from_native(dictionary, series_only=True)
    if not nw.is_ordered_categorical(series):
        return None
    if series.implementation.is_polars():
        categories = list(series.dtype.categories)
    elif series.implementation.is_pyarrow():
        categories = _factorize_categories(series).categories
    else:
        categories = series.cat.get_categories().to_list()
    column = make_object_column(Factorization(np.empty(0, int), categories), name, categorical=True)
    return column.factorize().categories


def _factorize_categories(series: Any) -> Factorization:
    """Factorize a string or categorical series, with codes in the narrowest signed dtype."""
    native, implementation = series.to_native(), series.implementation
    if implementation.is_pandas_like():
        max_categories = max(len(native), MAX_UNFILTERED_CATEGORIES)
        can_reuse_codes = (
            native.dtype.name == "category" and len(native.dtype.categories) <= max_categories
        )
        codes, uniques = (
            (native.cat.codes.values, native.dtype.categories)
            if can_reuse_codes
            else native.factorize()
        )
        categories = (uniques.to_pandas() if implementation.is_cudf() else uniques).tolist()
    elif implementation.is_polars():
        codes, categories = _factorize_polars(series)
    else:
        encoded = native.dictionary_encode().combine_chunks()
        categories = encoded.dictionary.to_pylist()
        if closed := getattr(encoded.dictionary.type, "closed", None):  # a pandas interval dtype
            categories = [format_interval(**bounds, closed=closed) for bounds in categories]
        codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
    return Factorization(
        codes.astype(np.min_scalar_type(-len(categories) - 1), copy=False), categories
    )


def _factorize_polars(series: Any) -> tuple[Array, list[Any]]:
    """Return the codes and the categories in use of a polars string or categorical series."""
    if series.dtype == nw.String:
        series = series.cast(nw.Enum(series.drop_nulls().unique().to_list()))
    native = series.to_native()
    uniques = native.drop_nulls().unique()
    physical_codes = uniques.to_physical().to_numpy()  # may be shared with other columns
    codes = np.full(int(physical_codes.max(initial=0)) + 2, -1, np.int32)
    codes[physical_codes] = np.arange(len(physical_codes))
    return codes.take(native.to_physical().cast(int).fill_null(-1).to_numpy()), uniques.to_list()


def _read_numeric_array(series: Any) -> Array:
    """Return the values in the series' own dtype if none is missing, else as floats with NaN."""
    native = series.to_native()
    if isinstance(native.dtype if series.implementation.is_pandas() else None, np.dtype):
        return native.to_numpy()
    is_unsupported = series.dtype in (nw.Decimal, *_WIDE_INTEGERS)
    if is_unsupported or (series.null_count() and not series.dtype.is_float()):
        native = series.cast(nw.Float64).to_native()
    if series.implementation.is_cudf():
        return native.to_cupy(na_value=np.nan) if native.has_nulls else native.to_cupy()
    if series.implementation.is_pandas():
        return (
            native.to_numpy(native.dtype.numpy_dtype, na_value=np.nan)
            if native.hasnans
            else native.to_numpy()
        )
    return native.to_numpy()


def _read_microseconds(series: Any) -> Array:
    """Return dates as float microseconds since 1970 UTC, or durations as microseconds."""
    if series.dtype == nw.Duration:
        return as_floats(_read_numeric_array(series.dt.total_microseconds()))
    native = series.to_native()
    if series.implementation.is_pandas() and native.dtype.name.startswith("datetime64"):
        utc = native.to_numpy("M8[us]")  # Narwhals would take a millisecond, however short it is
        return np.where(np.isnat(utc), np.nan, utc.view(np.int64))
    if series.dtype == nw.Date:
        series = series.cast(nw.Datetime("us"))
    return as_floats(_read_numeric_array(series.dt.timestamp("us")))
