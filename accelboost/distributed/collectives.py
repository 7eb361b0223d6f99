"""Collective operations built on point-to-point messages, with no central coordinator."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..backends.communicator import Communicator
from ..kernels.cpu.jit.target import compile_serial
from ..kernels.layout import Array
from . import histogram_codec

MIN_HALVING_SIZE = 2**14  # with fewer values, latency dominates the cost of a message


class PeerCommunicator(Communicator, ABC):
    """Collectives that take O(log size) exchanges. A subclass provides `send` and `receive`."""

    is_single_worker = False

    def __init__(self, rank: int, size: int):
        self.rank, self.size = rank, size
        self.n_collectives = 0
        self._n_paired = 1 << (size.bit_length() - 1)
        # Reused between calls, because faulting in new pages costs more than packing.
        self._packed_buffer = np.empty(0, np.uint64)
        self._deltas = np.empty(histogram_codec.BLOCK_SIZE, np.uint64)

    @abstractmethod
    def send(self, peer: int, item: Any) -> None:
        """Send a copy of `item` to the rank `peer`, without blocking."""

    @abstractmethod
    def receive(self, peer: int) -> Any:
        """Block until the next item from the rank `peer` arrives, and return it."""

    def begin_collective(self) -> None:
        """Count a collective. Every collective calls this first."""
        self.n_collectives += 1

    def allgather[Item](self, item: Item) -> list[Item]:
        """Gather with Bruck's algorithm: each step doubles the items that a worker holds."""
        self.begin_collective()
        items = [item]
        while (n_gathered := len(items)) < self.size:
            self.send((self.rank - n_gathered) % self.size, items[: self.size - n_gathered])
            items += self.receive((self.rank + n_gathered) % self.size)
        return items[-self.rank :] + items[: -self.rank]

    def allreduce(self, operation: Any, array: Array) -> Array:
        result = np.array(array, order="C")
        self.allreduce_in_place(operation, result)
        return result

    def allreduce_in_place(self, operation: Any, array: Array) -> None:
        """Reduce among the first 2**k ranks, for the largest k that fits.

        Each remaining rank sends its values to a partner among them, and receives the result.
        """
        self.begin_collective()
        values, partner = array.reshape(-1, copy=False), self.rank ^ self._n_paired
        if self.rank >= self._n_paired:
            self._send_values(partner, values)
            self._receive_values(partner, values)
        elif partner < self.size:
            self._receive_values(partner, values, operation)
            self._reduce_recursively(operation, values, 1)
            self._send_values(partner, values)
        else:
            self._reduce_recursively(operation, values, 1)

    def _reduce_recursively(self, operation: Any, values: Array, distance: int) -> None:
        """Reduce `values` in place with the ranks at XOR distances of `distance` and above.

        Small arrays use recursive doubling. Large ones use recursive halving and then an allgather
        (Rabenseifner's algorithm), so a worker sends about twice the array for any cluster size.
        """
        if distance == self._n_paired:
            return
        peer, next_distance = self.rank ^ distance, 2 * distance
        is_halved = len(values) >= MIN_HALVING_SIZE and next_distance < self._n_paired
        kept_values = sent_values = values
        if is_halved:
            kept_values, sent_values = np.array_split(values, 2)[:: 1 if self.rank < peer else -1]
        self._send_values(peer, sent_values)
        self._receive_values(peer, kept_values, operation)
        self._reduce_recursively(operation, kept_values, next_distance)
        if is_halved:
            self._send_values(peer, kept_values)
            self._receive_values(peer, sent_values)

    def _send_values(self, peer: int, values: Array) -> None:
        if _is_packable(values):
            if len(self._packed_buffer) < (
                max_words := histogram_codec.count_max_words(len(values))
            ):
                self._packed_buffer = np.empty(max_words, np.uint64)
            n_words = compile_serial(histogram_codec.pack_values)(
                values, self._deltas, self._packed_buffer
            )
            values = self._packed_buffer[:n_words]
        self.send(peer, values)

    def _receive_values(self, peer: int, values: Array, operation: Any = None) -> None:
        """Reduce the peer's array into `values`, or overwrite them if `operation` is None."""
        received = self.receive(peer)
        if _is_packable(values):
            words, received = received, values if operation is np.add else np.zeros_like(values)
            compile_serial(histogram_codec.add_packed)(words, received)
        if received is not values:
            values[...] = received if operation is None else operation(values, received)


def _is_packable(values: Array) -> bool:
    """Return whether `values` are sent through the histogram codec."""
    return bool(values.dtype == np.int64) and len(values) >= 4 * histogram_codec.BLOCK_SIZE
