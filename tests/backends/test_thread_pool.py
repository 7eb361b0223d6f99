"""Worker threads claim tasks regardless of how long they were idle."""

import time

import numpy as np
import pytest

from accelboost.backends.cpu.thread_pool import ThreadPool
from accelboost.kernels.cpu.jit.intrinsics import atomic_add, atomic_load, yield_thread
from accelboost.kernels.cpu.jit.target import compile_parallel
from accelboost.kernels.cpu.jit.task_queue import KEEP_ALIVE

N_THREADS = 3


def wait_at_barrier(chunk, arrival_count, thread_indices):
    """Spin until all tasks arrive, so that no thread takes two. Times out after a few seconds."""
    thread_indices[chunk[0]] = chunk[2]
    atomic_add(arrival_count, 0, 1)
    for _ in range(20_000_000):
        if atomic_load(arrival_count, 0) == chunk[1]:
            break
        yield_thread()


def get_active_threads(queue):
    """Run one task per thread, and return the sorted indices of the threads that ran them."""
    thread_indices = np.full(N_THREADS, -1)
    compile_parallel(wait_at_barrier)(queue, N_THREADS, np.zeros(1, np.int64), thread_indices)
    return sorted(thread_indices)


@pytest.fixture
def pool():
    yield (pool := ThreadPool(N_THREADS))
    pool.close()


def test_wake_reaches_worker_that_is_about_to_sleep(pool):
    for delay in np.random.default_rng(0).uniform(0, 0.002, 40):
        pool.queue[KEEP_ALIVE] = 1
        assert get_active_threads(pool.wake_workers()) == list(range(N_THREADS))
        pool.queue[KEEP_ALIVE] = 0
        time.sleep(delay)


def test_workers_keep_polling_while_more_work_is_announced(pool):
    pool.queue[KEEP_ALIVE] = 1
    get_active_threads(pool.wake_workers())
    time.sleep(0.2)
    assert get_active_threads(pool.queue) == list(range(N_THREADS))
