"""Row hashes that are equal on every device and for any partitioning among workers."""

import itertools
import zlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from array_api_compat import array_namespace

from ...backends.cpu.backend import to_numpy
from ...kernels.layout import Array
from ...kernels.ops.hashing import HASH_RANGE, hash32
from ..dataset import Dataset
from ..tables.column_reader import ColumnReader
from ..tables.columns import Factorization, normalize_category
from ..tables.schema import Schema
from ..tables.table import SparseTable, Table

SPARSE_COLUMNS = 16  # the dimension of the random projection of a sparse table


def read_columns(
    table: Table, schema: Schema, columns: list[int]
) -> Iterator[tuple[int, slice, Array]]:
    """Yield an index into `columns`, a slice of the rows, and their values on the table's device.

    A categorical value is its category code, or NaN if the schema does not have it.
    """
    if isinstance(table, SparseTable):
        projected = _project_sparse_rows(table)
        yield from (
            (index, slice(None), projected[:, column]) for index, column in enumerate(columns)
        )
        return
    reader = ColumnReader(schema, table, schema.locate_columns(table))
    numeric = [index for index, column in enumerate(columns) if column not in schema.categories]
    blocks = reader.read_blocks(np.array(columns, np.int64)[numeric], 2**22)
    for values, sources, indices, first_row in blocks:
        for source, index in zip(sources.tolist(), indices.tolist(), strict=True):
            yield numeric[index], slice(first_row, first_row + len(values)), values[:, source]
    for index, column in enumerate(columns):
        if column in schema.categories:
            codes = np.append(np.nan, np.arange(1, len(schema.categories[column]) + 1))
            yield index, slice(0, table.n_rows), reader.read_codes(column, codes)


def _project_sparse_rows(table: SparseTable) -> Array:
    """Return `SPARSE_COLUMNS` randomly weighted sums of columns, which differ for unequal rows."""
    columns = np.arange(table.n_columns)
    weights = (1 + hash32(0, columns) / HASH_RANGE, (columns, columns % SPARSE_COLUMNS))  # type: ignore[arg-type]
    matrix = table.matrix if table.gpu is None else table.matrix.get()
    return (matrix @ scipy.sparse.csr_array(weights)).toarray()


def read_raw_column(table: Table, schema: Schema, column: int, is_portable: bool) -> Array:
    """Return a code for each row's value in a categorical column, even if the schema lacks it.

    If `is_portable`, the code is a checksum. Otherwise it is valid only for this table.
    """
    positions = schema.locate_columns(table)
    factors = table.get_column(column if positions is None else int(positions[column])).factorize()
    return (
        hash_factors(factors) if is_portable else np.where(factors.codes < 0, np.nan, factors.codes)
    )


def hash_factors(factors: Factorization) -> Array:
    """Return the CRC-32 of each row's value as a float64, or NaN where it is missing."""
    is_used = np.zeros(len(factors.categories) + 1, bool)
    is_used[to_numpy(factors.codes)] = True
    used, checksums = np.flatnonzero(is_used[:-1]), np.full(len(is_used), np.nan)
    checksums[used] = [_compute_checksum(factors.categories[code]) for code in used.tolist()]
    return factors.look_up(checksums)


def _compute_checksum(value: Any) -> int:
    return zlib.crc32(str(normalize_category(value)).encode(errors="surrogatepass"))


def hash_rows(
    rows: Dataset,
    schema: Schema,
    columns: list[int],
    raw_columns: Collection[int] = (),
    with_targets: bool = False,
    is_portable: bool = True,
) -> Array:
    """Return a uint32 on the rows' device that is the same for rows with equal `columns`.

    In `raw_columns`, values that the schema does not have still differ from each other. Unless
    `is_portable`, the hashes depend on the order of the table's categories.
    """
    backend, encoded = rows.backend, [column for column in columns if column not in raw_columns]
    total = backend.zeros(len(rows), "int64")
    for index, row_slice, values in read_columns(rows.table, schema, encoded):
        total[row_slice] += backend.asarray(hash_values(values, index))
    raw = (read_raw_column(rows.table, schema, column, is_portable) for column in raw_columns)
    targets = backend.to_host(rows.targets) if with_targets else ()
    for salt, values in enumerate(itertools.chain(raw, targets), len(encoded)):
        total += backend.asarray(hash_values(values, salt))
    return backend.xp.astype(get_top_bits(total), backend.xp.uint32)


def hash_values(values: Array, salt: int) -> Array:
    """Return int64 hashes to sum over columns. All NaNs have one hash, as do 0.0 and -0.0."""
    xp = array_namespace(values)
    bits = xp.where(values == values, values.astype(np.float64) + 0.0, np.nan).view(np.int64)
    odd_multiplier = hash32(salt, 0) << 31 | hash32(salt, 1) | 1
    mixed = (bits ^ (bits >> 32)) * odd_multiplier
    return (mixed ^ (mixed >> 29)) * odd_multiplier


def get_top_bits(hashes: Array) -> Array:
    return (hashes >> 32) & (HASH_RANGE - 1)
