"""Assigns rows to workers. X is not moved; the other arguments are sent to its workers."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from ..data.fit_data import FitData
from ..data.tables.opening import as_array, is_dask, open_table
from ..limits import MAX_ROWS, check_limit
from .partitions import Partitions, count_rows, get_row_blocks
from .spilling import PartitionReference, is_over_memory_budget
from .stacking import stack_arrays, stack_tables


class Shard(NamedTuple):
    """One worker's part of the training or the validation data."""

    row_ranges: list[range]  # ascending ranges of global row indices
    blocks: dict[str, list[Any]]  # keyed by argument name
    unpartitioned: FitData  # the arguments that are not partitioned

    def to_data(self) -> FitData:
        """Stack the blocks into `FitData`, with the global row indices as `ids`."""
        stacked: dict[str, Any] = {
            name: (stack_tables if name == "X" else stack_arrays)(
                blocks, name + self.unpartitioned.suffix
            )
            for name, blocks in self.blocks.items()
        }
        ids = [
            np.arange(row_range.start, row_range.stop, dtype=np.uint32)
            for row_range in self.row_ranges
        ]
        return self.unpartitioned._replace(**stacked, ids=np.concatenate(ids))


class Placement:
    """The training or validation data on the cluster, with the row ranges of each worker."""

    def __init__(self, client: Client, data: FitData):
        self._client, futures = client, _load_blocks(client, data)
        cleared_arguments: dict[str, Any] = dict.fromkeys(futures)
        self._unpartitioned = data._replace(**cleared_arguments)
        self._arguments = {
            name: _make_partitions(client, blocks, name + data.suffix)
            for name, blocks in futures.items()
        }
        X = self._arguments["X"]
        if X.n_rows == 0:
            raise ValueError(f"X{data.suffix} has 0 sample(s) while a minimum of 1 is required.")
        check_limit(X.n_rows, MAX_ROWS, f"Rows of X{data.suffix}")
        for name, partitions in self._arguments.items():
            partitions.check_length(name + data.suffix, X.n_rows)
        self.row_ranges = _assign_rows(client, X)

    def make_shard(self, address: str) -> Shard:
        """Return the shard of the worker at `address`, which is empty if it holds no rows."""
        row_ranges = self.row_ranges.get(address, [range(0)])
        blocks = {
            name: [block for row_range in row_ranges for block in partitions.select_rows(row_range)]
            for name, partitions in self._arguments.items()
        }
        if address in self.row_ranges and is_over_memory_budget(self._client, address, blocks["X"]):
            blocks["X"] = [PartitionReference(block.key) for block in blocks["X"]]
        return Shard(row_ranges, blocks, self._unpartitioned)


def _load_blocks(client: Client, data: FitData) -> dict[str, list[Any]]:
    """Return each argument's blocks as futures. An in-memory argument becomes one block."""
    arguments = data.get_provided_arguments()
    delayed_blocks = {
        name: get_row_blocks(value, name + data.suffix)
        for name, value in arguments.items()
        if is_dask(value)
    }
    # A single graph, so that tasks shared by several arguments run once.
    computed = iter(
        client.compute([block for blocks in delayed_blocks.values() for block in blocks])
    )
    futures = {name: [next(computed) for _ in blocks] for name, blocks in delayed_blocks.items()}
    for name, value in arguments.items():
        if name not in delayed_blocks and not np.isscalar(value):
            block = value if hasattr(value, "shape") else as_array(value, name + data.suffix)
            futures[name] = client.scatter([block], hash=False)
    return futures


def _describe_block(block: Any, name: str) -> tuple[int, list[Any]]:
    """Return the row count, and the column names or else the shape of one row."""
    if name in ("X", "X_val") and (names := open_table(block, name, may_be_empty=True).names):
        return count_rows(block), names
    return count_rows(block), list(block.shape[1:])


def _make_partitions(client: Client, blocks: list[Any], name: str) -> Partitions:
    """Measure the blocks of the argument `name`, and check that their columns match."""
    descriptions = client.gather(
        client.map(_describe_block, blocks, [name] * len(blocks), pure=False)
    )
    layouts = [layout for length, layout in descriptions if length]
    if mismatches := [layout for layout in layouts if layout != layouts[0]]:
        raise ValueError(
            f"The partitions of {name} must have the same columns, but one has {layouts[0]} "
            f"and another {mismatches[0]}."
        )
    return Partitions(blocks, [length for length, _ in descriptions], client.submit)


def _assign_rows(client: Client, X: Partitions) -> dict[str, list[range]]:
    """Return the row ranges of each worker that holds rows, keyed by address.

    A replicated block is assigned to the holder that has the fewest rows so far.
    """
    holders = client.who_has(X.blocks)
    row_ranges: dict[str, list[range]] = {}
    row_counts: Counter[str] = Counter()
    for block, row_range in zip(X.blocks, X.row_ranges, strict=True):
        if not row_range:
            continue
        if not holders.get(block.key):
            raise RuntimeError("A worker that held a partition of X has died. Fit again.")
        address = min(sorted(holders[block.key]), key=row_counts.__getitem__)
        row_ranges.setdefault(address, []).append(row_range)
        row_counts[address] += len(row_range)
    return row_ranges
