"""Splits Dask collections into row blocks, and aligns the blocks of different arguments."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array

from ..data.tables.opening import as_dense_array, is_dask

# Schedules a function call on the cluster: `Client.submit` or `submit_lazily`.
Submit = Callable[..., Any]


def submit_lazily(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function)(*arguments)


def get_row_blocks(collection: Any, name: str) -> list[Any]:
    """Return a Dask array, frame or series as delayed row blocks, each with all the columns."""
    if isinstance(collection, dask.array.Array) and collection.ndim:
        rechunked = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        # An optimized graph would not keep a persisted array's blocks alive.
        return list(rechunked.to_delayed(optimize_graph=False).ravel())
    if not (hasattr(type(collection), "map_partitions") and hasattr(type(collection), "index")):
        raise TypeError(
            f"{name} must be a Dask array, data frame or series with rows, but is {collection!r}."
        )
    return list(collection.to_delayed())


def count_rows(block: Any) -> int:
    return int(block.shape[0])


def _slice_rows(block: Any, start: int, stop: int) -> Any:
    return getattr(block, "iloc", block)[start:stop]


class Partitions:
    """Row blocks of known lengths, as futures or delayed objects."""

    def __init__(self, blocks: Sequence[Any], lengths: Sequence[int], submit: Submit):
        self.blocks, self._submit = blocks, submit
        self._starts = list(accumulate(lengths, initial=0))
        self.n_rows = self._starts[-1]
        self.row_ranges = [range(*bounds) for bounds in pairwise(self._starts)]

    @classmethod
    def from_data(cls, data: Any, name: str) -> "Partitions":
        """Return the delayed blocks of a collection. An in-memory array becomes one block."""
        if not is_dask(data):
            data = dask.array.from_array(as_dense_array(data, name), chunks=-1, name=False)
        blocks = get_row_blocks(data, name)
        has_known_lengths = isinstance(data, dask.array.Array) and isinstance(data.shape[0], int)
        lengths = (
            data.chunks[0]
            if has_known_lengths
            else dask.compute(*(submit_lazily(count_rows, block) for block in blocks))
        )
        return cls(blocks, lengths, submit_lazily)

    def check_length(self, name: str, n_rows: int) -> None:
        """Raise ValueError unless the argument `name` has the `n_rows` of X."""
        if self.n_rows != n_rows:
            raise ValueError(
                f"{name} has {self.n_rows} rows, but X has {n_rows} rows: "
                "inconsistent numbers of samples."
            )

    def select_rows(self, rows: range) -> list[Any]:
        """Return blocks that hold exactly `rows`.

        An empty range gives one empty block, which carries the columns and dtypes.
        """
        if not rows:
            largest_index = max(
                range(len(self.blocks)), key=lambda index: len(self.row_ranges[index])
            )
            return [self._submit(_slice_rows, self.blocks[largest_index], 0, 0)]
        first, last = (bisect_right(self._starts, row) - 1 for row in (rows[0], rows[-1]))
        return [
            self._slice_block(index, rows)
            for index in range(first, last + 1)
            if self.row_ranges[index]
        ]

    def _slice_block(self, index: int, rows: range) -> Any:
        """Return the part of block `index` that lies within `rows`."""
        block, row_range = self.blocks[index], self.row_ranges[index]
        start = max(rows.start - row_range.start, 0)
        stop = min(rows.stop - row_range.start, len(row_range))
        return (
            block
            if stop - start == len(row_range)
            else self._submit(_slice_rows, block, start, stop)
        )
