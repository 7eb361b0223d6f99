"""The worker side of a distributed fit."""

import pickle
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

from ..backends.communicator import ROOT_RANK, Communicator
from ..backends.cpu.thread_pool import count_threads
from ..backends.reporter import Callbacks, Reporter, UpdateProgressBar
from ..model.result import FitResult
from ..tuning.tuner import Tuner
from .collectives import PeerCommunicator
from .connections import Connections, SecededTask, WorkerGroup, get_message_queues
from .placement import Shard

TRAFFIC_TOPIC = "accelboost"  # the Dask event topic under which workers log their traffic
_TO_CLIENT, _FROM_CLIENT = -1, -2  # keys in the root rank's `MessageQueues`


class MessageType(Enum):
    """The type of a message from the root rank to the client."""

    OPEN_BAR = auto()
    UPDATE_BAR = auto()
    CLOSE_BAR = auto()
    RUN_CALLBACKS = auto()  # the client replies SNAPSHOT zero or more times, then whether to stop
    SNAPSHOT = auto()
    END = auto()


class Message(NamedTuple):
    """A message from the root rank to the client."""

    type: MessageType
    payload: Any = None


class WorkerOutput(NamedTuple):
    """The return value of `train_shard`."""

    result: FitResult | None  # identical on all workers, so only the root rank returns it
    warnings: list[tuple[str, type[UserWarning]]]


class DaskCommunicator(PeerCommunicator):
    """Runs collectives over Dask's worker-to-worker connections, and counts the traffic."""

    def __init__(self, connections: Connections):
        super().__init__(connections.rank, len(connections.group.addresses))
        self._connections = connections
        self.n_bytes = self.n_messages = 0

    def send(self, peer: int, item: Any) -> None:
        message = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        self.n_bytes += len(message)
        self.n_messages += 1
        self._connections.send(peer, message)

    def receive(self, peer: int) -> Any:
        return pickle.loads(self._connections.receive(peer))

    def begin_collective(self) -> None:
        super().begin_collective()
        self._connections.task.raise_if_cancelled()

    def log_traffic(self) -> None:
        """Log this worker's counters as a Dask event under `TRAFFIC_TOPIC`."""
        traffic = {
            "fit": self._connections.group.fit_id,
            "rank": self.rank,
            "collectives": self.n_collectives,
            "messages": self.n_messages,
            "bytes": self.n_bytes,
        }
        self._connections.task.worker.log_event(TRAFFIC_TOPIC, traffic)


class DaskReporter(Reporter):
    """Forwards the root rank's progress to `ClientCallbacks` on the client."""

    def __init__(self, connections: Connections, communicator: Communicator):
        self._connections, self._communicator = connections, communicator
        self._is_root = connections.rank == ROOT_RANK

    @contextmanager
    def open_progress_bar(
        self, label: str | None, initial: int, total: int
    ) -> Iterator[UpdateProgressBar]:
        if label is None or not self._is_root:
            yield lambda scores: None
            return
        self._send_message(MessageType.OPEN_BAR, (label, initial, total))
        yield lambda scores: self._send_message(MessageType.UPDATE_BAR, scores)
        self._send_message(MessageType.CLOSE_BAR)

    def run_callbacks(self, callbacks: Callbacks, progress: Any) -> bool:
        """Run the client's callbacks once for all workers, and broadcast whether to stop."""
        reply = False
        if self._is_root:
            reply = self.send_request(MessageType.RUN_CALLBACKS, replace(progress, snapshot=None))
            while reply is MessageType.SNAPSHOT:
                reply = self.send_request(MessageType.SNAPSHOT, progress.snapshot())
        return self._communicator.broadcast(reply)

    def send_request(self, message_type: MessageType, payload: Any = None) -> Any:
        """Send a message to the client, and wait for its reply."""
        self._send_message(message_type, payload)
        return self._connections.task.wait_for_item(self._connections.message_queues[_FROM_CLIENT])

    def _send_message(self, message_type: MessageType, payload: Any = None) -> None:
        self._connections.message_queues[_TO_CLIENT].put(Message(message_type, payload))


def has_progress_reporting(tuner: Tuner[Any, Any]) -> bool:
    """Return whether the client must show a progress bar or run callbacks during the fit."""
    return bool(tuner.trainer.parameters.verbose or tuner.trainer.callbacks)


def train_shard(
    tuner: Tuner[Any, Any],
    group: WorkerGroup,
    rank: int,
    training: Shard,
    validation: Shard | None = None,
) -> WorkerOutput:
    """Run one worker's part of a fit. This is a Dask task."""
    task = SecededTask()
    with Connections(task, group, rank) as connections, _record_warnings() as recorded:
        data = training.to_data()
        validation_data = None if validation is None else validation.to_data()
        if tuner.trainer.n_jobs is None:
            n_threads = min(task.worker.state.nthreads, count_threads(None, data.X.n_elements))
            tuner = tuner.update_trainer(n_jobs=n_threads)
        communicator = DaskCommunicator(connections)
        reporter = DaskReporter(connections, communicator)
        result = tuner.update_trainer(reporter=reporter).fit(data, validation_data, communicator)
        communicator.log_traffic()
        if rank == ROOT_RANK and has_progress_reporting(tuner):
            # Waiting for the reply keeps the queues alive until the last message is fetched.
            reporter.send_request(MessageType.END)
    user_warnings = [
        (str(warning.message), warning.category)
        for warning in recorded
        if issubclass(warning.category, UserWarning)
    ]
    return WorkerOutput(result if rank == ROOT_RANK else None, user_warnings)


def exchange_messages(fit_id: str, reply: Any) -> list[Message]:
    """Deliver the client's `reply`, unless it is None, and wait for at least one message.

    This is a Dask task, which runs on the root rank's worker.
    """
    task, queues = SecededTask(), get_message_queues(fit_id, ROOT_RANK)
    if reply is not None:
        queues[_FROM_CLIENT].put(reply)
    messages = [task.wait_for_item(queues[_TO_CLIENT])]
    while not queues[_TO_CLIENT].empty():
        messages.append(queues[_TO_CLIENT].get())
    if messages[-1].type is MessageType.END:
        queues[_FROM_CLIENT].put(MessageType.END)
    return messages


_warnings_lock = threading.Lock()


@contextmanager
def _record_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Record warnings, unless a concurrent fit in this process is already doing so.

    `warnings.catch_warnings` changes process-wide state, so its uses must not overlap.
    """
    if not _warnings_lock.acquire(blocking=False):
        yield []
        return
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as log:
            yield log
    finally:
        _warnings_lock.release()
