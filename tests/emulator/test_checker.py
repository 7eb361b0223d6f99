"""The emulator detects injected faults, and rejects the launches that a real driver rejects."""

from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest

from accelboost.backends.cuda.backend import CudaBackend
from accelboost.backends.cuda.code_cache import KernelError
from accelboost.backends.cuda.launch import Grid
from accelboost.kernels.cuda.growth import advance_growth
from accelboost.kernels.cuda.jit.toolkit import cuda
from accelboost.learners.growers import make_grower

from . import state
from .test_grids import make_task


def launch_kernel(kernel, n_blocks, n_threads, *arguments):
    with CudaBackend(None) as backend:
        backend.launcher.launch(kernel, Grid(n_blocks, n_threads), *arguments)


@pytest.fixture(params=[0, 1], ids=["forwards", "backwards"])
def thread_order(request, monkeypatch):
    monkeypatch.setattr(state.get_settings(), "reverse", request.param)


def count_without_atomics(out):
    out[0] += 1


def write_same_element(out):
    out[0] = 0


def read_during_atomic_add(out):
    if out[0] < 5:
        cuda.atomic.add(out, 0, 1)


def write_past_the_end(out):
    out[cuda.threadIdx.x + 1] = 1


def read_before_the_start(out):
    out[cuda.threadIdx.x] = out[cuda.threadIdx.x - len(out) - 1]


def overrun_shared_memory(out):
    first, second = cuda.shared.array(63, np.int64), cuda.shared.array(64, np.int64)
    first[cuda.threadIdx.x] = second[cuda.threadIdx.x] = cuda.threadIdx.x
    cuda.syncthreads()
    out[cuda.threadIdx.x] = first[out[cuda.threadIdx.x]] + second[1]


def reverse_in_shared_memory(out, with_barrier):
    staged = cuda.shared.array(64, np.int64)
    staged[cuda.threadIdx.x] = cuda.threadIdx.x
    if with_barrier:
        cuda.syncthreads()
    out[cuda.threadIdx.x] = staged[63 - cuda.threadIdx.x]


def exit_before_barrier(out):
    if cuda.threadIdx.x < 10:
        cuda.syncthreads()


def shuffle_in_half_a_warp(out):
    if cuda.laneid < 16:
        out[cuda.threadIdx.x] = cuda.shfl_xor_sync(0xFFFFFFFF, cuda.laneid, 16)


@pytest.mark.parametrize(
    ("kernel", "grid", "arguments", "fault"),
    [
        (count_without_atomics, (1, 2), (), "race in global memory"),
        (count_without_atomics, (2, 1), (), "race in global memory"),
        (write_same_element, (1, 2), (), "race in global memory"),
        (read_during_atomic_add, (2, 1), (), "race in global memory"),
        (write_past_the_end, (1, 64), (), "write out of bounds"),
        (read_before_the_start, (1, 1), (), "read out of bounds"),
        (overrun_shared_memory, (1, 64), (), "write out of bounds"),
        (reverse_in_shared_memory, (1, 64), (False,), "race in shared memory"),
        (exit_before_barrier, (1, 64), (), "barrier without all its threads"),
        (shuffle_in_half_a_warp, (1, 64), (), "warp operation without all its lanes"),
    ],
)
def test_injected_fault_fails_launch(thread_order, capfd, kernel, grid, arguments, fault):
    with pytest.raises(KernelError, match="LAUNCH_FAILED"):
        launch_kernel(kernel, *grid, cupy.zeros(64, np.int64), *arguments)
    assert f"emulator: {fault} in accelboost_{kernel.__name__}" in capfd.readouterr().err


def test_race_free_in_bounds_launches_succeed(thread_order):
    out = cupy.zeros(65, np.int64)
    launch_kernel(reverse_in_shared_memory, 1, 64, out, True)
    launch_kernel(count_without_atomics, 1, 1, out)
    assert out.tolist() == [64, *range(62, -1, -1), 0]
    launch_kernel(write_past_the_end, 1, 64, out)


def test_freed_or_other_device_memory_is_out_of_bounds():
    with cupy.cuda.Device(1):
        other_device_array = cupy.zeros(1, np.int64)
    address = cupy.zeros(1, np.int64).data.ptr
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, 8, None, 0), 0)
    for array in (other_device_array, cupy.ndarray(1, np.int64, memory)):
        with pytest.raises(KernelError, match="LAUNCH_FAILED"):
            launch_kernel(write_same_element, 1, 1, array)


def vote_and_shuffle(out):
    thread, full_mask = cuda.threadIdx.x, 0xFFFFFFFF
    out[0, thread] = cuda.ballot_sync(full_mask, thread % 3 == 0) & full_mask
    out[1, thread] = cuda.any_sync(full_mask, thread == 40)
    out[2, thread] = cuda.all_sync(full_mask, thread != 40)
    out[3, thread] = cuda.shfl_up_sync(full_mask, thread, 2)
    out[4, thread] = cuda.shfl_down_sync(full_mask, thread, 2)
    out[5, thread] = cuda.shfl_sync(full_mask, thread, 7)


def test_warp_votes_and_shuffles_match_numpy(thread_order):
    launch_kernel(vote_and_shuffle, 1, 64, out := cupy.empty((6, 64), np.int64))
    threads = np.arange(64)
    warps, lanes = np.divmod(threads, 32)
    ballots = ((threads % 3 == 0) << lanes).reshape(2, 32).sum(axis=1)[warps]
    shifted = threads - 2 * (lanes >= 2), threads + 2 * (lanes < 30)
    np.testing.assert_array_equal(out.get(), [ballots, warps, 1 - warps, *shifted, 32 * warps + 7])


def accumulate_atomically(values, totals):
    block_total = cuda.shared.array(1, np.int32)
    cuda.atomic.add(block_total, 0, 1)
    cuda.atomic.add(totals, 0, values[cuda.grid(1)])


def test_costs_are_counted_by_kernel():
    arguments, costs = (cupy.ones(192, np.int64), cupy.zeros(1, np.int64)), []
    for n_blocks in (1, 3):
        with state.counting() as (_, by_kernel):
            launch_kernel(accumulate_atomically, n_blocks, 64, *arguments)
        costs.append(by_kernel["accelboost_accumulate_atomically"])
    one_block, three_blocks = costs
    assert three_blocks["launches"] == 1
    assert (
        three_blocks["global_loads"]
        == three_blocks["global_atomics"]
        == three_blocks["shared_atomics"]
        == 192
    )
    assert (
        three_blocks["warp_instructions"]
        == 3 * one_block["warp_instructions"]
        == 6 * one_block["longest_thread"]
        > 0
    )


def do_nothing(arguments):
    pass


@pytest.mark.parametrize(
    ("n_blocks", "n_threads", "n_parameters"), [(0, 1, 1), (1, 0, 1), (1, 1025, 1), (1, 1, 513)]
)
def test_launch_exceeding_device_limits_is_rejected(n_blocks, n_threads, n_parameters):
    with pytest.raises(KernelError, match="INVALID_VALUE"):
        launch_kernel(do_nothing, n_blocks, n_threads, (0,) * n_parameters)


def test_block_exceeding_register_limit_is_rejected():
    with CudaBackend(None) as backend:
        grower = make_grower(backend, make_task(100, 2))
        with pytest.raises(KernelError, match="OUT_OF_RESOURCES"):
            backend.launcher.launch(advance_growth, Grid(1, 1024), grower.tree_state, grower.search)


def test_launch_requires_its_context_and_live_stream():
    with CudaBackend(None) as backend, ThreadPoolExecutor(1) as new_thread:
        bound_launch = backend.launcher.bind(do_nothing, Grid(1, 1), 0)
        with pytest.raises(KernelError, match="INVALID_CONTEXT"):
            new_thread.submit(bound_launch).result()
        # A backend makes its context current on the calling thread.
        new_thread.submit(launch_kernel, do_nothing, 1, 1, 0).result()
    with cupy.cuda.Device(1), pytest.raises(KernelError, match="INVALID_HANDLE"):
        bound_launch()
    with cupy.cuda.Stream(), CudaBackend(None) as backend:
        bound_launch = backend.launcher.bind(do_nothing, Grid(1, 1), 0)
    with pytest.raises(KernelError, match="INVALID_HANDLE"):
        bound_launch()
