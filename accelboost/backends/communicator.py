"""Collective operations: the only way in which results over rows are combined across workers."""

from typing import Any, cast

import numpy as np

from ..kernels.layout import Array

ROOT_RANK = 0


class MixedDevicesError(ValueError):
    """Some workers selected a GPU, and others the CPU."""


class Communicator:
    """The collectives for a single worker. A distributed subclass overrides the primitives.

    The primitives are `allgather`, `allreduce` and `allreduce_in_place`. Every worker must make
    the same calls in the same order, and receives the same results.
    """

    is_single_worker = True
    rank = ROOT_RANK

    def allgather[Item](self, item: Item) -> list[Item]:
        """Return the `item` of every worker, ordered by rank."""
        return [item]

    def broadcast[Item](self, item: Item) -> Item:
        """Return the `item` of the root rank. The items of other ranks are ignored."""
        return cast(Item, self.allgather(item if self.rank == ROOT_RANK else None)[ROOT_RANK])

    def allreduce(self, operation: Any, array: Array) -> Array:
        """Return the element-wise reduction of all workers' host arrays by a NumPy ufunc."""
        return array

    def allreduce_in_place(self, operation: Any, array: Array) -> None:
        """Overwrite a contiguous `array` with its `allreduce`, which can avoid a copy."""
        array[...] = self.allreduce(operation, array)

    def allreduce_sum(self, array: Array) -> Array:
        """Return the element-wise sum of `array` over all workers."""
        return self.allreduce(np.add, array)

    def allreduce_max(self, array: Array) -> Array:
        """Return the element-wise maximum of `array` over all workers."""
        return self.allreduce(np.maximum, array)

    def check_same_device(self, device: str) -> None:
        """Raise `MixedDevicesError` unless all workers use the same type of device.

        The CPU and CUDA growers expand nodes in different orders, so their collectives differ.
        """
        if len({name.partition(":")[0] for name in self.allgather(device)}) > 1:
            raise MixedDevicesError(
                "Some workers would train on a GPU and others on the CPU. "
                "Set device='cpu', or keep the data on workers that have a usable GPU."
            )

    def reindex_rows(self, ids: Array, kept: Array) -> Array:
        """Return the global indices of the local rows `kept`, after all other rows are dropped.

        Args:
            ids: The current global index of each local row, ascending. With a single worker,
                local and global indices are equal, so `ids` and the result are empty.
            kept: The ascending local indices of the rows that this worker keeps.
        """
        if self.is_single_worker:
            return ids
        # A run is a range of consecutive global indices. Workers exchange one size per run.
        starts = np.flatnonzero(np.diff(ids.astype(np.int64), prepend=-2) != 1)
        sizes = np.diff(np.searchsorted(kept, starts), append=len(kept))
        first_ids, all_sizes = np.concatenate(
            self.allgather(np.stack([ids[starts], sizes])), axis=1
        )
        order = np.argsort(first_ids)
        new_first_ids = np.cumsum(all_sizes[order]) - all_sizes[order]
        local_runs = np.searchsorted(first_ids[order], ids[starts])
        shifts = new_first_ids[local_runs] - (np.cumsum(sizes) - sizes)
        return (np.arange(len(kept)) + np.repeat(shifts, sizes)).astype(np.uint32)
