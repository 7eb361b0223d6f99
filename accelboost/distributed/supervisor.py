"""Submits the tasks of a fit, and monitors them and their workers from the client."""

import asyncio
import math
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Self

from distributed import Client

from .connections import TaskAborted, WorkerGroup

POLL_SECONDS = 0.25
ROOT_CAUSE_TIMEOUT_SECONDS = 5.0  # how long to wait for the root cause after a `TaskAborted`


class Supervisor:
    """A context manager that runs tasks on a worker group, and cancels the rest on exit.

    Dask would rerun the task of a dead worker, or wait indefinitely for that worker, so the
    supervisor checks that the workers are alive while it waits.
    """

    def __init__(self, client: Client, group: WorkerGroup):
        self._client, self.group = client, group
        self._loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        # Maps the local future of each running task to its Dask future and worker address.
        self._tasks: dict[Future[Any], tuple[Any, str]] = {}
        self._abort_error: TaskAborted | None = None
        self._deadline = math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for task, _ in self._tasks.values():
            task.release()

    def submit(self, rank: int, function: Any, *arguments: Any) -> Future[Any]:
        """Run `function` on the worker of `rank`, and return a future for `wait_for_result`."""
        client, address = self._client, self.group.addresses[rank]
        task = client.submit(
            function, *arguments, workers=[address], pure=False, retries=0, priority=100
        )

        async def fetch_result() -> Any:
            return await client.gather(task, asynchronous=True)

        future = asyncio.run_coroutine_threadsafe(fetch_result(), self._loop)
        self._tasks[future] = task, address
        return future

    def wait_for_result(self, future: Future[Any]) -> Any:
        """Return the result of `future`, or raise if any task fails or any worker dies first."""
        while future in self._tasks or self._abort_error:
            # The extra future never completes, so this sleeps even if no task remains.
            done, _ = wait([*self._tasks, Future()], POLL_SECONDS, FIRST_COMPLETED)
            for completed in done:
                self._handle_completion(completed)
            if not done:
                self._check_workers()
        return future.result()

    def _handle_completion(self, future: Future[Any]) -> None:
        """Release a completed task, and raise its exception, if any.

        `TaskAborted` is only a symptom, so it starts a timeout during which the cause may appear.
        """
        task, address = self._tasks.pop(future)
        task.release()
        error = TaskAborted("Dask cancelled a task.") if future.cancelled() else future.exception()
        if isinstance(error, TaskAborted):
            self._abort_error = self._abort_error or error
            self._deadline = min(self._deadline, time.monotonic() + ROOT_CAUSE_TIMEOUT_SECONDS)
        elif error is not None:
            self._check_workers()
            error.add_note(f"Raised on worker {address}, which ended the fit.")
            raise error

    def _check_workers(self) -> None:
        """Raise RuntimeError if the client or a worker is gone, or the deadline has passed."""
        if self._client.status != "running":
            raise RuntimeError("The Dask client closed or lost its scheduler, which ended the fit.")
        live_workers = self._client.nthreads(self.group.addresses)
        if lost_workers := [
            address for address in self.group.addresses if address not in live_workers
        ]:
            raise RuntimeError(
                f"Worker {lost_workers[0]} died or left the cluster, which ended the fit. "
                "Its log may say why; running out of memory is a common cause. Fit again, or "
                "resume from a checkpoint with warm_start=True."
            )
        if time.monotonic() > self._deadline:
            raise RuntimeError(f"The fit has ended early. {self._abort_error}")
