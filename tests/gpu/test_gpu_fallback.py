"""With `device="auto"` and host data, a GPU failure falls back to the CPU instead of raising."""

import numpy as np
import pytest
from gpu_helpers import clone_for_cpu, cupy, make_float32_table, make_regressor
from reference import assert_same_trees

from accelboost.backends import devices
from accelboost.backends.cuda import code_cache, launch
from accelboost.backends.cuda.backend import CudaBackend
from accelboost.kernels.cuda import binning

X, y = make_float32_table()


@pytest.fixture(autouse=True)
def disable_gpu_size_threshold(monkeypatch):
    """Make `device="auto"` select the GPU for any table size, and clear the failure flag after."""
    monkeypatch.setattr(devices, "MIN_GPU_ELEMENTS", 0)
    yield
    devices.gpu_has_failed.clear()


def inject_compile_error(monkeypatch):
    def uncompilable_kernel(*arguments):
        return open("file")

    monkeypatch.setattr(binning, "bin_values", uncompilable_kernel)


def inject_launch_error(monkeypatch):
    oversized_geometry = launch.Geometry(1, 2**16, row_threads=2048)
    monkeypatch.setattr(launch.Geometry, "from_device", lambda gpu: oversized_geometry)


def inject_invalid_device(monkeypatch):
    monkeypatch.setattr(
        launch.Geometry, "from_device", lambda gpu, of=launch.Geometry.from_device: of(99)
    )


def inject_cupy_compile_error(monkeypatch):
    invalid_kernel = cupy.ElementwiseKernel("T x", "T y", "y =")
    monkeypatch.setattr(CudaBackend.xp, "max", invalid_kernel)


def check_cpu_fallback(model, cause):
    """Fit `model`, and assert one warning that matches `cause` and the same trees as a CPU fit."""
    with pytest.warns(
        UserWarning, match=f"The GPU failed, so using the CPU: .*{cause}"
    ) as warning_records:
        model.fit(X, y)
    assert len(warning_records) == 1 and (model.device, model.device_) == ("auto", "cpu")
    assert_same_trees(model, clone_for_cpu(model).fit(X, y))


def test_auto_device_uses_gpu_for_host_data():
    model = make_regressor().fit(X, y)
    assert model.device_.startswith("cuda")
    np.testing.assert_array_equal(
        model.predict(X), clone_for_cpu(model).fit(X, y).predict(X), strict=True
    )


@pytest.mark.parametrize(
    ("inject_fault", "cause"),
    [
        (inject_compile_error, "did not compile"),
        (inject_launch_error, "CUDA_ERROR_INVALID_VALUE"),
        (inject_invalid_device, "cudaErrorInvalidDevice"),
        (inject_cupy_compile_error, "CompileException"),
    ],
)
def test_broken_gpu_warns_once_and_is_not_retried(monkeypatch, inject_fault, cause):
    inject_fault(monkeypatch)
    check_cpu_fallback(model := make_regressor(), cause)
    assert model.fit(X, y).device_ == "cpu" and model.predict(X).shape == y.shape


@pytest.mark.parametrize("method", ["predict", "apply", "predict_contributions"])
def test_prediction_falls_back_to_cpu(monkeypatch, method):
    model = make_regressor(device="cpu").fit(X, y)
    expected = getattr(model, method)(X)
    inject_launch_error(monkeypatch)
    with pytest.warns(UserWarning, match="The GPU failed"):
        actual = getattr(model.set_params(device="auto"), method)(X)
    np.testing.assert_array_equal(actual, expected)


def test_explicit_gpu_raises_instead_of_falling_back(monkeypatch):
    assert devices.probe_gpu(cupy.cuda.Device().id).usable
    inject_launch_error(monkeypatch)
    for device, X_input in [("cuda", X), ("auto", cupy.asarray(X))]:
        with pytest.raises(code_cache.KernelError, match="could not run the kernel"):
            make_regressor(device=device).fit(X_input, y)


def test_gpu_is_retried_after_out_of_memory_error():
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=X.nbytes)
    with cupy.cuda.using_allocator(pool.malloc):
        check_cpu_fallback(make_regressor(), "OutOfMemoryError")
    assert make_regressor().fit(X, y).device_.startswith("cuda")


def numpy_only_loss(xp, y, score):
    return np.asarray(score) - y, 1.0


def numpy_only_metric(xp, y, prediction):
    assert isinstance(y, np.ndarray)
    return abs(y - prediction)


@pytest.mark.parametrize("settings", [{"loss": numpy_only_loss}, {"scoring": numpy_only_metric}])
def test_numpy_only_callable_falls_back_to_cpu(settings):
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        check_cpu_fallback(make_regressor(**settings), "(Type|Assertion)Error")
    assert pool.used_bytes() == 0
    assert make_regressor().fit(X, y).device_.startswith("cuda")


def test_callback_and_input_errors_do_not_trigger_fallback():
    rounds = []

    def failing_callback(progress):
        rounds.append(progress.n_iter)
        cupy.zeros(3).reshape(2)

    with pytest.raises(ValueError, match="reshape"):
        make_regressor(callbacks=failing_callback).fit(X, y)
    assert rounds == [1]
    with pytest.raises(ValueError, match="NaN"):
        make_regressor().fit(X, y * np.nan)
    with pytest.raises(ValueError, match="sample_weight"):
        make_regressor().fit(X, y, -y)
