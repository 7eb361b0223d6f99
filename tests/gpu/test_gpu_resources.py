"""CUDA streams, host threads, multiple GPUs and device memory."""

import gc
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from gpu_helpers import (
    assert_close,
    clone_for_cpu,
    cupy,
    make_estimator,
    make_float32_table,
    needs_hardware,
)
from reference import assert_same_trees

from accelboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.backends.cuda import code_cache


@needs_hardware
def test_fit_is_ordered_on_current_stream():
    X, y = make_float32_table()
    model = make_estimator(GradientBoostingRegressor)
    expected = clone_for_cpu(model).fit(X, y)
    with cupy.cuda.Stream(non_blocking=True):
        X_pending = cupy.zeros_like(cupy.asarray(X))
        delay_buffer = cupy.ones(2**27)
        for _ in range(200):
            delay_buffer += 1
        X_pending += cupy.asarray(X)
        assert_same_trees(model.fit(X_pending, y), expected)


def test_concurrent_first_launches_are_thread_safe():
    X, y = make_float32_table(2)
    expected = make_estimator(GradientBoostingClassifier, device="cpu").fit(X, y)
    X_gpu = cupy.asarray(X)
    code_cache.load_kernel.cache_clear()
    with ThreadPoolExecutor(3) as executor:
        futures = [
            executor.submit(make_estimator(GradientBoostingClassifier).fit, X_gpu, y)
            for _ in range(3)
        ]
    for future in futures:
        assert_same_trees(future.result(), expected)


def test_fit_and_predict_run_on_second_gpu():
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    X, y = make_float32_table(2)
    model = make_estimator(GradientBoostingClassifier, early_stopping=True)
    expected = clone_for_cpu(model).fit(X, y)
    with cupy.cuda.Device(1):
        second_gpu_data = cupy.asarray(X), cupy.asarray(y)
    for device, data in [("auto", second_gpu_data), ("cuda:1", (X, y))]:
        assert_same_trees(model.set_params(device=device).fit(*data), expected)
        actual = model.predict_proba(second_gpu_data[0])
        assert (model.device_, actual.device.id, cupy.cuda.Device().id) == ("cuda:1", 1, 0)
        assert_close(actual, expected.predict_proba(X))


def test_nonexistent_gpu_falls_back_to_cpu():
    with pytest.warns(UserWarning, match="No usable GPU"):
        model = make_estimator(GradientBoostingClassifier, device="cuda:99").fit(
            *make_float32_table(2)
        )
    assert model.device_ == "cpu"


@pytest.fixture
def memory_pool():
    """Yield a pool that serves all allocations.

    Garbage collection is disabled, so memory held by a reference cycle stays in use.
    """
    pool = cupy.cuda.MemoryPool()
    gc.disable()
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool
    gc.enable()


def interrupt(*args):
    raise KeyboardInterrupt


@pytest.mark.parametrize("parameter_name", ["callbacks", "loss", "scoring"])
def test_memory_is_released_after_fit_or_interrupt(memory_pool, parameter_name):
    X, y = map(cupy.asarray, make_float32_table(2))
    input_bytes = memory_pool.used_bytes()
    model = make_estimator(GradientBoostingClassifier).fit(X, y, X_val=X, y_val=y)
    assert (
        memory_pool.total_bytes() > input_bytes + 2 * X.size
        and memory_pool.used_bytes() == input_bytes
    )
    with pytest.raises(KeyboardInterrupt) as exc_info:
        model.set_params(**{parameter_name: interrupt}).fit(X, y)
    assert memory_pool.used_bytes() == input_bytes
    last_frame = traceback.extract_tb(exc_info.tb)[-1]
    assert (last_frame.name, last_frame.line) == ("interrupt", "raise KeyboardInterrupt")


def test_out_of_memory_error_reports_required_size(memory_pool):
    X, y = map(cupy.asarray, make_float32_table(2))
    input_bytes = memory_pool.used_bytes()
    memory_pool.set_limit(size=input_bytes + 2 * X.nbytes)
    with pytest.raises(MemoryError, match=r"needs up to [\d,]+ MiB") as exc_info:
        AdaBoostClassifier(max_bins=255).fit(X, y)
    assert exc_info.tb and memory_pool.used_bytes() == input_bytes
