"""The worker threads of one fit or prediction."""

import threading
from queue import SimpleQueue

import joblib
import numpy as np

from ...kernels.cpu.jit import task_queue
from ...kernels.cpu.jit.target import compile_serial
from ...kernels.layout import HostArray

MIN_ELEMENTS_PER_THREAD = 8000  # with fewer table elements each, more threads are slower


def count_threads(n_jobs: int | None, n_elements: int) -> int:
    """Return the thread count for `n_jobs` and a table of `n_elements`.

    `n_jobs` follows scikit-learn, except that None means -1, and that a negative value is limited
    to the number of threads that the table can keep busy.
    """
    requested = int(n_jobs or -1)
    if requested > 0:
        return requested
    max_useful = n_elements // MIN_ELEMENTS_PER_THREAD
    if max_useful < 2:
        return 1
    return max(min(joblib.cpu_count() + 1 + requested, max_useful), 1)


class ThreadPool:
    """Worker threads that start on first use, sleep when idle, and exit on `close`.

    No thread outlives the fit or prediction that started it, so the process can fork afterwards.
    """

    def __init__(self, n_threads: int):
        self.n_threads = n_threads
        self.queue = np.zeros(task_queue.QUEUE_SIZE, np.int64)
        # Each worker thread has a signal queue: True wakes it, and False terminates it.
        self._workers: dict[threading.Thread, SimpleQueue[bool]] = {}

    def wake_workers(self) -> HostArray:
        """Start or wake the worker threads, and return the task queue that they poll.

        A worker that is already awake is signalled too, because it may be about to go to sleep.
        """
        for thread_index in range(len(self._workers) + 1, self.n_threads):
            signals: SimpleQueue[bool] = SimpleQueue()
            worker = threading.Thread(
                target=self._run_worker, args=(thread_index, signals), daemon=True
            )
            worker.start()
            self._workers[worker] = signals
        for signals in self._workers.values():
            if signals.empty():
                signals.put(True)
        return self.queue

    def _run_worker(self, thread_index: int, signals: SimpleQueue[bool]) -> None:
        while signals.get():
            compile_serial(task_queue.run_worker)(self.queue, thread_index)

    def close(self) -> None:
        """Stop and join the worker threads. The pool can be used again afterwards."""
        self.queue[task_queue.SHUTDOWN] = 1
        for signals in self._workers.values():
            signals.put(False)
        for worker in self._workers:
            worker.join()
        self._workers.clear()
        self.queue[task_queue.SHUTDOWN] = 0
