"""Direct worker-to-worker messaging over Dask's comm layer.

The connections run on each worker's event loop, and use its port and security settings.
"""

import asyncio
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

from distributed import Worker, get_worker, secede
from distributed.comm import Comm, connect
from distributed.core import Status
from distributed.protocol import to_serialize

HANDLER_NAME = "accelboost_connection"
MAX_INLINE_BYTES = 2**15  # a longer message is sent in a separate frame, without a copy
CANCELLATION_POLL_SECONDS = 0.1  # how often a blocked task checks for cancellation


class WorkerGroup(NamedTuple):
    """The workers that take part in one fit."""

    fit_id: str  # unique to one fit
    addresses: list[str]  # indexed by rank


class EndOfStream(NamedTuple):
    """The sentinel that marks the end of a connection with `peer`."""

    peer: int


class TaskAborted(RuntimeError):
    """A task stopped because of a cancellation or a failure elsewhere."""


class MessageQueues(defaultdict[int, SimpleQueue[Any]]):
    """One queue per sender rank. It lives as long as a task or a connection references it."""


_queue_registry: WeakValueDictionary[tuple[str, int], MessageQueues] = WeakValueDictionary()
_registry_lock = threading.Lock()


def get_message_queues(fit_id: str, rank: int) -> MessageQueues:
    """Return the queues of one rank of a fit in this process, creating them if necessary."""
    with _registry_lock:
        return _queue_registry.setdefault((fit_id, rank), MessageQueues(SimpleQueue))


def register_handler(dask_worker: Worker) -> None:
    """Make a worker accept connections. This must run on all workers before any of them sends."""
    dask_worker.handlers[HANDLER_NAME] = _read_connection


async def _read_connection(comm: Comm, fit_id: str, sender: int, receiver: int) -> None:
    """Move incoming messages to the receiver's queue until the connection closes."""
    queues = get_message_queues(fit_id, receiver)
    try:
        with suppress(OSError):
            while True:
                queues[sender].put((await comm.read())[0])
    finally:
        queues[sender].put(EndOfStream(sender))


class SecededTask:
    """The current Dask task, removed from the worker's thread pool because it blocks.

    Without seceding, two fits could deadlock, each occupying a thread that the other needs.
    """

    def __init__(self) -> None:
        self.worker = get_worker()
        self._state = self.worker.state.tasks[self.worker.get_current_task()]
        secede()

    def raise_if_cancelled(self) -> None:
        """Raise `TaskAborted` if the task is cancelled or the worker is closing.

        Dask cannot interrupt a running task. It only marks the task as cancelled when the client
        releases it or disconnects.
        """
        is_closing = self.worker.status in (Status.closing, Status.closed, Status.failed)
        if is_closing or self._state.state == "cancelled":
            raise TaskAborted(
                f"Worker {self.worker.address} is closing, or its task was cancelled."
            )

    def wait_for_item(self, queue: SimpleQueue[Any]) -> Any:
        """Return the next item of `queue`, checking for cancellation while blocked."""
        while True:
            with suppress(Empty):
                return queue.get(timeout=CANCELLATION_POLL_SECONDS)
            self.raise_if_cancelled()


class Connections:
    """One worker's connections to its peers, each opened on first use."""

    def __init__(self, task: SecededTask, group: WorkerGroup, rank: int):
        self.task, self.group, self.rank = task, group, rank
        self.message_queues = get_message_queues(group.fit_id, rank)
        self._loop = task.worker.io_loop.asyncio_loop  # type: ignore[attr-defined]
        self._send_queues: dict[int, asyncio.Queue[bytes | EndOfStream]] = {}
        self._writers: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *exception_info: object) -> None:
        for peer in self._send_queues:
            self.send(peer, EndOfStream(peer))
        if error_type is not None:  # writers may still be connecting to a dead worker
            for writer in self._writers:
                writer.cancel()

    def send(self, peer: int, message: bytes | EndOfStream) -> None:
        """Enqueue `message` for the rank `peer`, without blocking."""
        if peer not in self._send_queues:
            self._send_queues[peer] = asyncio.Queue()
            self._writers.append(
                asyncio.run_coroutine_threadsafe(self._write_messages(peer), self._loop)
            )
        self._loop.call_soon_threadsafe(self._send_queues[peer].put_nowait, message)

    def receive(self, peer: int) -> bytes:
        """Wait for the next message from `peer`. Raise `TaskAborted` if a connection is lost."""
        message: bytes | EndOfStream = self.task.wait_for_item(self.message_queues[peer])
        if isinstance(message, EndOfStream):
            local_address, peer_address = (
                self.group.addresses[rank] for rank in (self.rank, message.peer)
            )
            raise TaskAborted(f"Worker {local_address} lost its connection to {peer_address}.")
        return message

    async def _write_messages(self, peer: int) -> None:
        """Connect to `peer`, and write its queued messages until `EndOfStream`."""
        header = {"fit_id": self.group.fit_id, "sender": self.rank, "receiver": peer}
        try:
            comm = await connect(self.group.addresses[peer], **self.task.worker.connection_args)
            try:
                await comm.write({"op": HANDLER_NAME, "reply": False, **header})
                while not isinstance(message := await self._send_queues[peer].get(), EndOfStream):
                    is_large = len(message) > MAX_INLINE_BYTES
                    # An in-process connection unwraps `to_serialize` only inside a container.
                    await comm.write([to_serialize(memoryview(message)) if is_large else message])
            finally:
                await comm.close()
        except OSError:
            # The group cannot continue, so fail the next receive from any peer.
            for sender in range(len(self.group.addresses)):
                self.message_queues[sender].put(EndOfStream(peer))
