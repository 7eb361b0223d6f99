"""The client side of progress reporting: the progress bar and callbacks run here.

The client polls the root rank with short tasks. A `distributed.Queue` would keep its messages,
including model snapshots, on the scheduler if the client disconnected.
"""

from collections import deque
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ..backends.communicator import ROOT_RANK
from ..backends.reporter import LOCAL_REPORTER, Callbacks
from ..boosting.monitor import Progress
from .supervisor import Supervisor
from .worker import Message, MessageType, exchange_messages


class ClientCallbacks:
    """Handles the messages that the root rank's `DaskReporter` sends."""

    def __init__(self, supervisor: Supervisor, callbacks: Callbacks):
        self._supervisor, self._callbacks = supervisor, callbacks
        self._messages: deque[Message] = deque()
        self._active_round: int | None = None  # the round whose callbacks are running

    def handle_messages(self) -> None:
        """Update the progress bar and run the callbacks until the fit ends."""
        reply = None
        with ExitStack() as stack:
            while (message := self._receive_message(reply)).type is not MessageType.END:
                reply = None
                match message.type:
                    case MessageType.OPEN_BAR:
                        bar = LOCAL_REPORTER.open_progress_bar(*message.payload)
                        update_bar = stack.enter_context(bar)
                    case MessageType.UPDATE_BAR:
                        update_bar(message.payload)
                    case MessageType.CLOSE_BAR:
                        stack.close()
                    case MessageType.RUN_CALLBACKS:
                        reply = self._run_callbacks(message.payload)

    def _receive_message(self, reply: Any) -> Message:
        """Deliver `reply` to the root rank, unless it is None, and return the next message.

        The root rank blocks after a request, so no message is buffered when a reply is due.
        """
        if not self._messages:
            supervisor = self._supervisor
            future = supervisor.submit(ROOT_RANK, exchange_messages, supervisor.group.fit_id, reply)
            self._messages.extend(supervisor.wait_for_result(future))
        return self._messages.popleft()

    def _run_callbacks(self, progress: Progress) -> bool:
        self._active_round = progress.n_iter
        try:
            return LOCAL_REPORTER.run_callbacks(
                self._callbacks,
                replace(progress, snapshot=lambda: self._fetch_snapshot(progress.n_iter)),
            )
        finally:
            self._active_round = None

    def _fetch_snapshot(self, n_iter: int) -> Any:
        if n_iter != self._active_round:
            raise RuntimeError("On Dask, snapshot() must be called before the callback returns.")
        return self._receive_message(MessageType.SNAPSHOT).payload
