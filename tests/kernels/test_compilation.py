"""Kernel cache failures, and SIGINT during compilation or prediction."""

import gc
import os

import numba
import numpy as np
import pytest
from processes import start_python, wait_for_output
from reference import make_table

from accelboost import GradientBoostingRegressor
from accelboost.backends.cpu import backend
from accelboost.kernels.compile_message import print_compile_message
from accelboost.kernels.cpu.jit import caching
from accelboost.kernels.cpu.jit.target import compile_serial
from accelboost.kernels.ops.thresholds import choose_threshold

DEFAULT_USE_PROGRAM = """
import numpy as np, accelboost
from accelboost.kernels.cpu.jit import pipeline

pipeline.print_compile_message = lambda: print("compiled")
X = np.random.default_rng(1).normal(size=(900, 9))
model = accelboost.GradientBoostingClassifier(n_estimators=9, device="cpu").fit(X, X[:, 0] > 0)
model.predict(X), model.predict(X[:1])
"""
INTERRUPT_PROGRAM = """
import signal, sys
from accelboost.kernels.cpu.jit.target import compile_serial
from accelboost.kernels.ops.thresholds import choose_threshold

def raise_sigint(frame, event, _):
    if event == "call" and frame.f_code.co_name == %r:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

sys.setprofile(raise_sigint)
try:
    compile_serial(choose_threshold)(1.0, 2.0)
except KeyboardInterrupt:
    print("stopped")
threshold = compile_serial(choose_threshold)(1.0, 2.0)
print(threshold, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


@pytest.fixture
def make_kernel(monkeypatch, tmp_path):
    """Return a factory of new kernel dispatchers that share only the disk cache, like processes."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return lambda: compile_serial.__wrapped__(choose_threshold)


def flip_middle_bit(contents):
    middle = len(contents) // 2
    return contents[:middle] + bytes([contents[middle] ^ 1]) + contents[middle + 1 :]


@pytest.mark.parametrize(
    ("suffix", "corrupt"),
    [
        ("nbi", lambda contents: b""),
        ("nbi", lambda contents: contents[:40] + bytes(99)),
        ("nbc", lambda contents: contents[:-9]),
        ("nbc", flip_middle_bit),
    ],
)
def test_corrupt_cache_is_rebuilt(make_kernel, tmp_path, suffix, corrupt):
    make_kernel()(1.0, 2.0)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    for n_hits in (0, 1):
        kernel = make_kernel()
        assert kernel(1.0, 2.0) == 1.5 and len(kernel.stats.cache_hits) == n_hits


def test_full_disk_after_index_write_does_not_load_stale_code(make_kernel, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, os.strerror(28))

    make_kernel()(1.0, 2.0)
    next(tmp_path.rglob("*.nbi")).unlink()
    monkeypatch.setattr(caching._ChecksummedCacheFile, "_save_data", raise_disk_full)
    for _ in range(2):  # the second iteration loads an index that points to the float64 code
        kernel = make_kernel()
        assert kernel(np.float32(1), np.float32(2)) == 1.5 and not kernel.stats.cache_hits


def test_read_only_cache_is_loaded(make_kernel, monkeypatch):
    def raise_permission_error(**_):
        raise PermissionError

    make_kernel()(1.0, 2.0)
    # Numba creates a temporary file to check that a cache directory is writable.
    monkeypatch.setattr("tempfile.TemporaryFile", raise_permission_error)
    kernel = make_kernel()
    assert kernel(1.0, 2.0) == 1.5 and kernel.stats.cache_hits


def test_compilation_message_is_printed_only_to_tty(make_kernel, monkeypatch, capsys):
    def count_messages(*arguments):
        print_compile_message.cache_clear()
        make_kernel()(*arguments)
        return capsys.readouterr().err.count("compiling")

    assert count_messages(np.float32(1), np.float32(2)) == 0
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert [count_messages(1.0, 2.0), count_messages(1.0, 2.0)] == [1, 0]


def test_compilation_restores_numba_and_gc_state(make_kernel):
    make_kernel()(1.0, 2.0)
    assert numba.types.BaseFunction.get_call_type.__module__.startswith("numba")
    assert gc.isenabled()


def test_compile_command_fills_cache_for_default_use():
    wait_for_output(
        start_python("import accelboost.__main__ as command; command.compile_kernels(['cpu'])")
    )
    assert "compiled" not in wait_for_output(start_python(DEFAULT_USE_PROGRAM))


@pytest.mark.parametrize("function_name", ["_init_once", "run_pass", "_raw_object_cache_notify"])
def test_sigint_during_compilation_is_recoverable(tmp_path, function_name):
    output = wait_for_output(
        start_python(INTERRUPT_PROGRAM % function_name, NUMBA_CACHE_DIR=str(tmp_path))
    )
    assert output.split() == ["stopped", "1.5", "True"]


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    ("method", "n_rows"), [("predict", 30_000), ("apply", 30_000), ("predict_contributions", 600)]
)
def test_long_prediction_is_split_into_multiple_launches(monkeypatch, n_jobs, method, n_rows):
    """Python can handle SIGINT only between launches."""
    X, y = make_table(n_rows, 4, missing=0.1)
    model = GradientBoostingRegressor(n_estimators=7, n_jobs=n_jobs).fit(X[:600], y[:600])
    call_counts, results, call = [], [], backend.CpuBackend.call_kernel

    def counting_call(*args):
        call_counts[-1] += 1
        return call(*args)

    monkeypatch.setattr(backend.CpuBackend, "call_kernel", counting_call)
    for launch_work in (backend.MAX_LAUNCH_NS, 1):
        monkeypatch.setattr(backend, "MAX_LAUNCH_NS", launch_work)
        call_counts.append(0)
        results.append(getattr(model, method)(X))
    assert call_counts[1] >= call_counts[0] + 3
    np.testing.assert_array_equal(*results)
