"""Presents a worker's partitions as one table or one array."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse
from distributed import get_worker

from ..data.tables.columns import Column, ColumnType, Factorization, find_common_order
from ..data.tables.opening import as_dense_array, is_sparse, open_table
from ..data.tables.table import Block, SparseTable, Table
from ..data.tables.time_zones import NAIVE
from ..kernels.layout import Array
from .spilling import PartitionReference, SpillableTable


def stack_arrays(partitions: Sequence[Any], name: str) -> Array:
    """Concatenate the partitions of the argument `name` into one dense array."""
    arrays = [as_dense_array(partition, name) for partition in partitions]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def stack_tables(partitions: Sequence[Any], name: str) -> Table:
    """Return the partitions as one table. Only sparse partitions are copied."""
    if isinstance(partitions[0], PartitionReference):
        if not is_sparse(partitions[0].fetch_partition(get_worker())):
            return StackedTable([SpillableTable(partition, name) for partition in partitions])
        partitions = [partition.fetch_partition(get_worker()) for partition in partitions]
    tables = [open_table(partition, name, may_be_empty=True) for partition in partitions]
    if len(tables) == 1:
        return tables[0]
    if not isinstance(tables[0], SparseTable):
        return StackedTable(tables)
    if tables[0].gpu is None:
        return SparseTable(scipy.sparse.vstack(partitions))
    import cupyx.scipy.sparse

    return SparseTable(cupyx.scipy.sparse.vstack(partitions))


class StackedTable(Table):
    """A vertical stack of tables with the same columns. `take` requires ascending rows."""

    def __init__(self, tables: Sequence[Table]):
        self._tables, self._starts = tables, np.cumsum([0, *(table.n_rows for table in tables)])
        super().__init__(int(self._starts[-1]), tables[0].n_columns, tables[0].names)
        self.gpu, self.is_all_numeric = tables[0].gpu, all(table.is_all_numeric for table in tables)

    def _read_column(self, index: int) -> Column:
        columns = [table.get_column(index) for table in self._tables]
        return Column(
            ColumnType.find_common_type(column.column_type for column in columns),
            lambda: np.concatenate([column.read_numbers() for column in columns]),
            cache(lambda: _stack_factors([column.factorize() for column in columns])),
            is_text=any(column.is_text for column in columns),
            get_category_order=lambda: find_common_order(
                [column.get_category_order() for column in columns if not column.is_empty()]
            ),
            get_time_zone=lambda: next(
                filter(None, (column.get_time_zone() for column in columns)), None
            ),
            parse_utc_offsets=lambda: _stack_utc_offsets(columns, self._tables),
        )

    def read_blocks(self, columns: Array, block_bytes: int) -> Iterator[Block]:
        rows, starts = self.selected, self._starts
        boundaries = (starts if rows is None else np.searchsorted(rows, starts)).tolist()
        for index, table in enumerate(self._tables):
            start, stop = boundaries[index : index + 2]
            subset = table if rows is None else table.take(rows[start:stop] - starts[index])
            for block in subset.read_blocks(columns, block_bytes):
                yield block._replace(first_row=start + block.first_row)


def _stack_utc_offsets(columns: Sequence[Column], tables: Sequence[Table]) -> Array | None:
    """Concatenate the columns' UTC offsets, or return None if no column has any."""
    offset_arrays = [column.parse_utc_offsets() for column in columns]
    if all(offsets is None for offsets in offset_arrays):
        return None
    pairs = zip(offset_arrays, tables, strict=True)
    return np.concatenate(
        [np.full(table.n_rows, NAIVE) if offsets is None else offsets for offsets, table in pairs]
    )


def _stack_factors(factor_sets: Sequence[Factorization]) -> Factorization:
    """Concatenate category codes, recoded for the union of the categories."""
    categories = list(
        dict.fromkeys(category for factors in factor_sets for category in factors.categories)
    )
    category_codes = {category: code for code, category in enumerate(categories)}
    code_dtype = np.min_scalar_type(-len(categories) - 1)
    codes = [
        factors.look_up(np.array([*map(category_codes.get, factors.categories), -1], code_dtype))
        for factors in factor_sets
    ]
    return Factorization(np.concatenate(codes), categories)
