"""Partitions that stay in a worker's data store, so that Dask can spill them between uses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from distributed import Client, get_worker
from distributed.utils import sync
from distributed.utils_comm import gather_from_workers

from ..data.tables.columns import Column, ColumnType
from ..data.tables.opening import open_table
from ..data.tables.table import Block, Table
from ..kernels.layout import Array

MAX_RESIDENT_FRACTION = 0.4  # of a worker's memory limit; the rest is needed for the bins


class PartitionReference:
    """The key of a partition. Unlike a future, it does not pin the data for the whole task."""

    def __init__(self, key: Any):
        self.key = key

    def fetch_partition(self, worker: Any) -> Any:
        """Return the partition from the worker's store, or else from a worker that has a replica.

        Dask's active memory manager drops replicas that no running task depends on.
        """

        async def read_partition() -> Any:  # the store belongs to the worker's event loop
            if (partition := worker.data.get(self.key)) is not None:
                return partition
            holders = await worker.scheduler.who_has(keys=[self.key])
            partitions, *_ = await gather_from_workers(holders, worker.rpc, who=worker.address)
            return partitions.get(self.key)

        if (partition := sync(worker.loop, read_partition)) is None:
            raise RuntimeError(f"No worker holds the partition {self.key!r} of X. Fit again.")
        return partition


def is_over_memory_budget(client: Client, address: str, blocks: list[Any]) -> bool:
    """Return whether the futures `blocks` exceed `MAX_RESIDENT_FRACTION` of a worker's memory."""
    limit = client.run(
        lambda dask_worker: dask_worker.memory_manager.memory_limit, workers=[address]
    )
    sizes = client.nbytes([block.key for block in blocks], summary=False)
    return bool(limit[address]) and sum(sizes.values()) > MAX_RESIDENT_FRACTION * limit[address]


class SpillableTable(Table):
    """A table that keeps only category codes, and fetches its partition for numeric values."""

    def __init__(self, reference: PartitionReference, name: str):
        worker = get_worker()
        self._open_partition = lambda: open_table(
            reference.fetch_partition(worker), name, may_be_empty=True
        )
        table = self._open_partition()
        super().__init__(table.n_rows, table.n_columns, table.names)
        self.gpu, self.is_all_numeric = table.gpu, table.is_all_numeric
        if not table.is_all_numeric:
            self._columns = {
                index: self._detach_column(table.get_column(index), index)
                for index in range(self.n_columns)
            }

    def _read_column(self, index: int) -> Column:
        return Column(
            ColumnType.NUMBER,
            lambda: self._open_partition().get_column(index).read_numbers().copy(),
            cache(lambda: self._open_partition().get_column(index).factorize()),
        )

    def _detach_column(self, column: Column, index: int) -> Column:
        """Return an equivalent of `column` that holds no reference to the partition."""
        lazy_column = replace(
            self._read_column(index), column_type=column.column_type, is_text=column.is_text
        )
        if column.column_type in (ColumnType.DATE, ColumnType.CATEGORY):
            zone = column.get_time_zone()
            lazy_column = replace(
                lazy_column,
                get_time_zone=lambda: zone,
                parse_utc_offsets=lambda: (
                    self._open_partition().get_column(index).parse_utc_offsets()
                ),
            )
        if column.column_type is not ColumnType.CATEGORY:
            return lazy_column
        factors, order = column.factorize(), column.get_category_order()
        return replace(lazy_column, factorize=lambda: factors, get_category_order=lambda: order)

    def read_blocks(self, columns: Array, block_bytes: int) -> Iterator[Block]:
        if not (self.n_rows and len(columns)):
            return
        table = self._open_partition()
        subset = table if self.selected is None else table.take(self.selected)
        yield from subset.read_blocks(columns, block_bytes)
