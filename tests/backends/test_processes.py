"""Missing devices, threads, forks, memory limits and unusual installations."""

import multiprocessing
import os
import shutil
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from processes import PACKAGE_DIRECTORY, start_python, wait_for_output
from reference import make_table

from accelboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.backends.cpu import thread_pool
from accelboost.learners.growers import base as growth

FIT_SCRIPT = """
import accelboost
model = accelboost.AdaBoostClassifier(device=%r).fit([[0], [1]], [0, 1])
print(model.device_, model.predict([[1]]))
"""
BLOCK_CUPY_SCRIPT = """
class CupyBlocker:
    def find_spec(name, *args):
        if name == "cupy":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, CupyBlocker)
"""


def test_import_does_not_load_gpu_or_plotting_modules():
    code = "import accelboost, sys; print({'cupy', 'numba.cuda', 'matplotlib'} & {*sys.modules})"
    assert wait_for_output(start_python(code)) == "set()\n"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(BLOCK_CUPY_SCRIPT, "cupy is not installed"), ("pass", "CUDARuntimeError")],
    ids=["no CuPy", "no driver or no GPU"],
)
def test_missing_gpu_falls_back_to_cpu_with_one_warning(fault, cause):
    if "not installed" not in cause:
        pytest.importorskip("cupy")
    code = (
        f"import sys\n{fault}{FIT_SCRIPT % 'auto'}{FIT_SCRIPT % 'cuda'}accelboost.show_versions()"
    )
    output = wait_for_output(start_python(code, CUDA_VISIBLE_DEVICES=""))
    assert output.count("cpu [1]") == 2 and output.count("UserWarning: No usable GPU") == 1
    assert cause.lower() in output.partition("because no GPU is usable:")[2].lower()


def test_concurrent_processes_populate_empty_kernel_cache(tmp_path):
    code = "from accelboost import BinnedTable; print(BinnedTable([[1.0], [2.0]]).read_bins(0))"
    processes = [start_python(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(8)]
    assert {wait_for_output(process) for process in processes} == {"[1 2]\n"}
    assert (
        wait_for_output(
            start_python(code, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1")
        ).count("data loaded")
        == 2
    )


def test_fit_works_without_writable_cache_directory(tmp_path):
    package_copy = shutil.copytree(
        PACKAGE_DIRECTORY, tmp_path / "accelboost", ignore=shutil.ignore_patterns("__pycache__")
    )
    for directory in [package_copy, *filter(Path.is_dir, package_copy.rglob("*"))]:
        (directory / "__pycache__").touch()  # unlike permissions, a file also blocks root
    unwritable = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    assert wait_for_output(start_python(FIT_SCRIPT % "cpu", tmp_path, **unwritable)) == "cpu [1]\n"


def fit_and_predict(seed):
    X, y = make_table(20_000, 4, 2, seed=seed)
    return GradientBoostingClassifier(n_estimators=5, n_jobs=2).fit(X, y).decision_function(X)


def test_fit_and_predict_are_thread_safe():
    X, y = make_table(20_000, 4, 2)
    model = AdaBoostClassifier(n_jobs=2).fit(X, y)
    n_threads = threading.active_count()
    with ThreadPoolExecutor(6) as pool:
        fits = pool.map(fit_and_predict, [0] * 6)
        predictions = pool.map(model.predict_proba, [X] * 12)
    assert all(np.array_equal(scores, fit_and_predict(0)) for scores in fits)
    assert all(
        np.array_equal(probabilities, model.predict_proba(X)) for probabilities in predictions
    )
    assert threading.active_count() == n_threads


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")  # pytest's threads
def test_forked_process_can_fit_after_parent_fit():
    expected = fit_and_predict(1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_and_predict, [1]).get(60), expected)


@pytest.mark.parametrize(
    ("n_cores", "n_jobs", "n_elements", "expected"),
    [(1, None, 10**9, 1), (8, None, 10**9, 8), (8, None, 100, 1), (8, -2, 10**9, 7), (1, 3, 1, 3)],
)
def test_thread_count_depends_on_cpu_count_and_table_size(
    monkeypatch, n_cores, n_jobs, n_elements, expected
):
    monkeypatch.setattr(thread_pool.joblib, "cpu_count", lambda: n_cores)
    assert thread_pool.count_threads(n_jobs, n_elements) == expected


def measure_peak_bytes(model, X, y, **arguments):
    model.set_params(device="cpu")
    model.fit(X[:60_000], y[:60_000], **{name: value[:60_000] for name, value in arguments.items()})
    tracemalloc.start()
    try:
        model.fit(X, y, **arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("estimator_class", "n_classes", "weighted"),
    [
        (GradientBoostingClassifier, 2, False),
        (GradientBoostingClassifier, 7, True),
        (GradientBoostingRegressor, 2, True),
        (AdaBoostClassifier, 3, False),
    ],
)
def test_peak_memory_is_within_budget(estimator_class, n_classes, weighted):
    rng, n_rows = np.random.default_rng(0), 10**6
    X, y = rng.random((n_rows, 28), np.float32), rng.integers(n_classes, size=n_rows)
    arguments = {"sample_weight": 1 + rng.random(n_rows)} if weighted else {}
    n_scores = n_classes if n_classes > 2 else 1
    budget = 2.5 * X.size + (64 + 16 * (n_scores - 1)) * n_rows
    model = estimator_class(n_estimators=1, max_depth=3, n_jobs=2)
    assert measure_peak_bytes(model, X, y, **arguments) < budget


@pytest.mark.parametrize(("shape", "depth"), [((20_000, 30), 20), ((600, 10_000), 6)])
def test_histogram_pool_bounds_memory_of_deep_and_wide_fits(monkeypatch, shape, depth):
    monkeypatch.setattr(growth, "POOL_BYTES", 2**27)
    X, y = make_table(*shape)
    model = GradientBoostingRegressor(
        n_estimators=1, max_depth=depth, min_samples_leaf=1, l2_regularization=0, n_jobs=2
    )
    assert measure_peak_bytes(model, X, y) < 2**27 + 2.5 * X.size + 2**26


def test_large_sparse_matrix_is_not_densified():
    X = scipy.sparse.random_array((60_000, 20_000), density=1e-4, format="csr", rng=0)
    model = GradientBoostingRegressor(n_estimators=1, max_depth=3, n_jobs=2)
    assert measure_peak_bytes(model, X, X[:, :2000].sum(axis=1)) < 2**27


def test_kernel_cache_is_outside_package_directory(tmp_path):
    """pip would not uninstall it, and the leftover directory would shadow a later installation."""
    package_copy = shutil.copytree(
        PACKAGE_DIRECTORY, tmp_path / "accelboost", ignore=shutil.ignore_patterns("__pycache__")
    )
    code = "from accelboost import BinnedTable; BinnedTable([[1.0], [2.0]])"
    home = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    wait_for_output(start_python(code, tmp_path, NUMBA_CACHE_DIR="", **home))
    assert not list(package_copy.rglob("*.nb?")) and list((tmp_path / "home").rglob("*.nbc"))


def test_numba_disable_jit_raises_explicit_error():
    output = start_python(FIT_SCRIPT % "cpu", NUMBA_DISABLE_JIT="1").communicate()[0]
    assert "cannot run with NUMBA_DISABLE_JIT=1" in output.splitlines()[-1]
