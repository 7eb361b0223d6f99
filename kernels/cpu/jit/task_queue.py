"""A task queue that dispatches work to threads from compiled code, in about a microsecond.

The calling thread publishes a batch of tasks and starts to run them, and the pool's worker threads
claim what they can. No thread waits for a worker that has claimed nothing, so a busy machine or a
sleeping worker loses only that worker's share. A task's `work_range` is (task index, task count,
thread index).
"""

from typing import Any

from ...jit.compiler import DerivedGlobal
from ...layout import Array
from .helpers import call_task, make_task_binder
from .intrinsics import atomic_add, atomic_exchange, atomic_load, yield_thread

# Indices into the queue's array. A worker reads an entire batch descriptor from one cache line.
_N_UNCLAIMED, _BACK_INDEX, _ENTRY, _ARGUMENTS, _N_TASKS, _N_UNFINISHED = 0, 1, 2, 3, 4, 16
KEEP_ALIVE, SHUTDOWN = 47, 48  # while KEEP_ALIVE is set, idle workers do not time out
QUEUE_SIZE = 64

_POLLS_PER_YIELD = 2000  # polls of the queue between yields of the core
_IDLE_TIMEOUT_YIELDS = 500  # yields before an idle worker returns: about 0.5 ms


def make_task(function: Any) -> Any:
    """Return a callable that, in a kernel, binds a tuple of arguments to `function`.

    Its result is the `task` argument of `run_in_parallel`.
    """
    return DerivedGlobal(function, make_task_binder)


def run_in_parallel(queue: Array, task: tuple[int, int], n_tasks: int) -> None:
    """Run `n_tasks` instances of `task` on the pool, and return when all have finished."""
    entry, arguments = task
    if n_tasks == 1:
        call_task(entry, arguments, (0, 1, 0))
        return
    queue[_ENTRY], queue[_ARGUMENTS], queue[_N_TASKS] = entry, arguments, n_tasks
    queue[_N_UNFINISHED], queue[_BACK_INDEX] = n_tasks, n_tasks - 1
    atomic_exchange(queue, _N_UNCLAIMED, n_tasks)
    _run_tasks(queue, 0)
    wait_until_equal(queue, _N_UNFINISHED, 0)


def _run_tasks(queue: Array, thread: int) -> None:
    """Claim and run tasks until none is unclaimed.

    Thread 0 takes tasks from the front and workers from the back, so that a thread tends to get the
    same data in successive batches.
    """
    n_done = 0
    while atomic_load(queue, _N_UNCLAIMED) > 0:
        # The batch descriptor stays valid until the claimed task finishes.
        if atomic_add(queue, _N_UNCLAIMED, -1) > 0:
            task_index = atomic_add(queue, _BACK_INDEX, -1) if thread else n_done
            call_task(queue[_ENTRY], queue[_ARGUMENTS], (task_index, queue[_N_TASKS], thread))
            n_done += 1
            atomic_add(queue, _N_UNFINISHED, -1)


def wait_until_equal(counters: Array, index: int, expected: int) -> None:
    """Spin until `counters[index]` equals `expected`, yielding the core periodically."""
    n_polls = 0
    while atomic_load(counters, index) != expected:
        n_polls += 1
        if n_polls % _POLLS_PER_YIELD == 0:
            yield_thread()


def run_worker(queue: Array, thread: int) -> None:
    """Run tasks from `queue` as worker `thread`, until shutdown or the idle timeout."""
    n_polls = 0
    while n_polls < _POLLS_PER_YIELD * _IDLE_TIMEOUT_YIELDS and not atomic_load(queue, SHUTDOWN):
        if atomic_load(queue, _N_UNCLAIMED) > 0:
            _run_tasks(queue, thread)
            n_polls = 0
        n_polls += 1
        if n_polls % _POLLS_PER_YIELD == 0:
            n_polls = 0 if atomic_load(queue, KEEP_ALIVE) else n_polls
            yield_thread()
