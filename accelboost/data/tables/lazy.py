"""An out-of-core table, which is scanned again whenever its numeric values are needed."""

import zlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from ...kernels.layout import Array, HostArray
from .columns import Column, Factorization, make_object_column
from .frames import FrameTable, make_series_column
from .scans import Scan
from .table import Block, Table, make_column_block

MAX_CACHED_ELEMENTS = 2**24  # a table or sample up to this size is read once, and cached


def open_lazy_table(scan: Scan) -> Table:
    """Return a table for `scan`: in memory if it is small enough to cache, else a `LazyTable`."""
    names, n_rows = scan.get_empty_frame().columns, scan.count_rows()
    if n_rows * len(names) <= MAX_CACHED_ELEMENTS:
        return FrameTable(scan.collect())
    return LazyTable(_MultipassReader(scan, n_rows, None), names)


def open_with_target(scan: Scan, target: str) -> tuple[Table, HostArray]:
    """Return a table of all columns of `scan` except `target`, and the values of `target`."""
    names = [name for name in scan.get_empty_frame().columns if name != target]
    n_rows = scan.count_rows()
    if n_rows * len(names) <= MAX_CACHED_ELEMENTS:
        frame = scan.collect()
        return FrameTable(frame.drop(target)), frame[target].to_numpy()
    reader = _MultipassReader(scan, n_rows, target)
    y = np.concatenate([batch[target].to_numpy() for _, batch in reader.read_batches([target])])
    return LazyTable(reader, names), y


def _is_numeric_or_temporal(dtype: Any) -> bool:
    return dtype.is_numeric() or dtype in (nw.Boolean, nw.Datetime, nw.Date, nw.Duration)


class _MultipassReader:
    """Reads a scan repeatedly, and checks that each pass returns the same rows in the same order.

    A query does not guarantee that, so every pass computes the checksum of one column: the target,
    or else the first column.
    """

    def __init__(self, scan: Scan, n_rows: int, target: str | None):
        self.empty_frame, self.n_rows, self._scan = scan.get_empty_frame(), n_rows, scan
        self._checksum_column = target or self.empty_frame.columns[0]
        self._checksum: int | None = None

    def read_batches(self, names: list[str]) -> Iterator[tuple[int, Any]]:
        """Yield the index of each batch's first row, and the batch.

        A batch has the columns `names` and the checksum column.
        """
        start = checksum = 0
        for batch in self._scan.read_batches(list(dict.fromkeys([*names, self._checksum_column]))):
            if start + len(batch) > self.n_rows:
                raise self._make_mismatch_error()
            yield start, batch
            start += len(batch)
            fingerprints = self._compute_fingerprints(batch[self._checksum_column])
            checksum = zlib.crc32(fingerprints, checksum)
        if start != self.n_rows or self._checksum not in (None, checksum):
            raise self._make_mismatch_error()
        self._checksum = checksum

    def _compute_fingerprints(self, series: Any) -> Any:
        """Return one number per row that does not depend on the batch boundaries."""
        column = make_series_column(series, self._checksum_column)
        if _is_numeric_or_temporal(series.dtype):
            return np.nan_to_num(column.read_numbers().astype(np.float64), copy=False)
        factorization = column.factorize()
        hashes = [zlib.crc32(repr(category).encode()) for category in factorization.categories]
        return factorization.look_up(np.array([*hashes, 0], np.uint32))

    def _make_mismatch_error(self) -> ValueError:
        return ValueError(
            f"{self._scan.name} is read in several passes, and this pass returned different rows "
            "or another order. Write the query's result with sink_parquet, and scan that file."
        )


class LazyTable(Table):
    """A table that caches only category codes, and the numeric values of small row samples."""

    def __init__(self, reader: _MultipassReader, names: list[str]):
        super().__init__(reader.n_rows, len(names), names)
        self._reader, self._names = reader, names
        dtypes = reader.empty_frame.schema
        self._numeric_names = [name for name in names if _is_numeric_or_temporal(dtypes[name])]
        self._numeric_indices = {name: index for index, name in enumerate(self._numeric_names)}
        # Returns the selected rows of the numeric columns, if they are few enough to cache.
        self._get_sample: Callable[[], Table] | None = None

    def take(self, rows: Array) -> Self:
        table = super().take(rows)
        if (get_sample := self._get_sample) is not None:
            table._get_sample = cache(lambda: get_sample().take(rows))
        elif 0 < len(rows) * len(self._numeric_names) <= MAX_CACHED_ELEMENTS:
            reader, names = self._reader, self._numeric_names
            selected = rows if self.selected is None else self.selected[rows]
            table._get_sample = cache(lambda: _read_sample(reader, names, selected))
        return table

    def get_column(self, index: int) -> Column:
        if self._get_sample and (name := self._names[index]) in self._numeric_indices:
            return self._get_sample().get_column(self._numeric_indices[name])
        return super().get_column(index)

    def _read_column(self, index: int) -> Column:
        reader, name = self._reader, self._names[index]
        description = self.describe_column(index)
        if name in self._numeric_indices:
            empty_column = make_series_column(reader.empty_frame[name], description)
            return _make_numeric_column(reader, name, empty_column)
        if reader.empty_frame.schema[name] == nw.String:
            return make_object_column(_factorize_text(reader, name), description)
        batches = [batch.select(name) for _, batch in reader.read_batches([name])]
        return make_series_column(nw.concat(batches)[name], description)

    def read_blocks(self, columns: Array, block_bytes: int) -> Iterator[Block]:
        names = [self._names[index] for index in columns.tolist()]
        is_streamed = self._get_sample is None and _is_sorted(self.selected)
        streamed_names = {
            output_index: name
            for output_index, name in enumerate(names)
            if is_streamed and name in self._numeric_indices
        }
        for output_index, index in enumerate(columns.tolist()):
            if output_index not in streamed_names:
                yield make_column_block(self.read_numbers(index), output_index)
        if not streamed_names:
            return
        for first_row, batch in _read_selected_batches(
            self._reader, [*streamed_names.values()], self.selected
        ):
            for output_index, name in streamed_names.items():
                values = make_series_column(batch[name], name).read_numbers()
                yield make_column_block(values, output_index)._replace(first_row=first_row)


def _is_sorted(rows: HostArray | None) -> bool:
    return rows is None or bool(np.all(rows[1:] >= rows[:-1]))


def _read_selected_batches(
    reader: _MultipassReader, names: list[str], rows: HostArray | None
) -> Iterator[tuple[int, Any]]:
    """Yield batches of the ascending `rows`, each with the index of its first row among them."""
    for start, batch in reader.read_batches(names):
        if rows is not None:
            first, stop = np.searchsorted(rows, [start, start + len(batch)]).tolist()
            start, batch = first, batch[rows[first:stop] - start] if stop > first else ()
        if len(batch):
            yield start, batch


def _read_sample(reader: _MultipassReader, names: list[str], rows: HostArray) -> Table:
    """Load `rows` of the columns `names` in one pass. `rows` may be unsorted or repeat."""
    unique_rows, inverse = np.unique(rows, return_inverse=True)
    batches = [
        batch.select(names) for _, batch in _read_selected_batches(reader, names, unique_rows)
    ]
    table = FrameTable(nw.concat(batches))
    return table if np.array_equal(unique_rows, rows) else table.take(inverse)


def _make_numeric_column(reader: _MultipassReader, name: str, empty_column: Column) -> Column:
    """Return a column that is scanned on demand, with the type and time zone of `empty_column`."""

    def read_numbers() -> HostArray:
        batches = reader.read_batches([name])
        return np.concatenate(
            [make_series_column(batch[name], name).read_numbers() for _, batch in batches]
        )

    @cache
    def factorize() -> Factorization:
        batches = [batch.select(name) for _, batch in reader.read_batches([name])]
        return make_series_column(nw.concat(batches)[name], name).factorize()

    return Column(
        empty_column.column_type, read_numbers, factorize, get_time_zone=empty_column.get_time_zone
    )


def _factorize_text(reader: _MultipassReader, name: str) -> Factorization:
    """Factorize a string column, with only one batch in memory as text at a time."""
    codes = np.empty(reader.n_rows, np.int32)
    category_codes: dict[str, int] = {}
    for start, batch in reader.read_batches([name]):
        factorization = make_series_column(batch[name], name).factorize()
        code_map = [
            category_codes.setdefault(text, len(category_codes))
            for text in factorization.categories
        ]
        batch_codes = factorization.look_up(np.array([*code_map, -1], np.int32))
        codes[start : start + len(batch)] = batch_codes
    code_dtype = np.min_scalar_type(-len(category_codes) - 1)
    return Factorization(codes.astype(code_dtype, copy=False), list(category_codes))
