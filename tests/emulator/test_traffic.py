"""Launches, transfers and allocations of the CUDA backend, as counted by the emulator."""

import cupy
import numpy as np
import pytest
from reference import make_table

from accelboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.backends.cuda import backend
from accelboost.learners.growers import cpu as cpu_growth
from accelboost.learners.growers import cpu_bundling as cpu_bundling
from accelboost.learners.growers import cuda as cuda_growth

from .state import counting


def count_fit_traffic(model, X, y):
    """Return the traffic of a fit, with launches split: `kernels` (ours), `operations` (CuPy's)."""
    X, y = cupy.asarray(X), cupy.asarray(y)
    with counting() as (traffic, by_kernel):
        model.fit(X, y)
    accelboost_costs = [
        costs for name, costs in by_kernel.items() if name.startswith("accelboost_")
    ]
    traffic["kernels"] = sum(costs["launches"] for costs in accelboost_costs)
    traffic["operations"] = traffic["launches"] - traffic["kernels"]
    return traffic


def count_traffic_per_round(model, n_columns=3):
    """Return the increase in each traffic counter per additional round, after a warm-up fit."""
    X, y = make_table(60, n_columns, 2, levels=6)
    _, one_round, three_rounds = (
        count_fit_traffic(model.set_params(n_estimators=n), X, y) for n in (1, 1, 3)
    )
    return {name: (three_rounds[name] - one_round[name]) / 2 for name in three_rounds}


@pytest.mark.parametrize(("depth", "n_columns"), [(1, 3), (3, 1), (3, 9), (5, 3)])
def test_depthwise_growth_has_four_launches_per_level_and_one_readback(depth, n_columns):
    counts = count_traffic_per_round(
        GradientBoostingClassifier(max_depth=depth, min_samples_leaf=1), n_columns
    )
    assert counts["kernels"] == 7 + 4 * depth
    assert counts["read_backs"] == 1
    assert counts["operations"] <= 3


def test_adaboost_round_has_one_readback():
    counts = count_traffic_per_round(AdaBoostClassifier(max_bins=255))
    assert counts["read_backs"] == 1 and counts["kernels"] == 11 and counts["operations"] <= 3


def test_best_first_growth_has_one_readback_per_batch():
    X, y = make_table(200, 2, levels=12)
    model = GradientBoostingRegressor(
        n_estimators=1, max_leaf_nodes=31, min_samples_leaf=1, l2_regularization=0
    )
    baseline = count_fit_traffic(GradientBoostingRegressor(n_estimators=1, max_depth=1), X, y)[
        "read_backs"
    ]
    assert count_fit_traffic(model, X, y)["read_backs"] - baseline <= 10
    assert len(model.model_.ensemble.left) == 61


def test_device_input_is_not_copied_to_host():
    model = GradientBoostingRegressor(n_estimators=1, max_depth=1, max_bins=4)
    few_rows_bytes, many_rows_bytes = (
        count_fit_traffic(model, *make_table(n_rows, 2))["bytes_read"] for n_rows in (50, 500)
    )
    assert few_rows_bytes == many_rows_bytes


def test_host_input_is_sent_in_blocks(monkeypatch):
    monkeypatch.setattr(backend.CudaBackend, "block_bytes", 1)
    sizes, original_bin_values = [], backend.CudaBackend.bin_values
    monkeypatch.setattr(
        backend.CudaBackend,
        "bin_values",
        lambda self, values, *rest: (
            sizes.append(len(values)),
            original_bin_values(self, values, *rest),
        ),
    )
    GradientBoostingRegressor(n_estimators=1, max_depth=1, max_bins=4, device="cuda").fit(
        *make_table(2500, 1)
    )
    assert sizes == [1024, 1024, 452]


def test_all_operations_use_current_stream():
    X, y = make_table(300, 3, 2, levels=6)
    model = GradientBoostingClassifier(
        n_estimators=2, early_stopping=True, categorical_features=[0], device="cuda"
    )
    expected = model.fit(X, y).predict_proba(X)
    with cupy.cuda.Stream(non_blocking=True), counting() as (traffic, _):
        for X_input in (X, cupy.asarray(X)):
            actual = model.fit(X_input, y).predict_proba(X_input)
            np.testing.assert_array_equal(cupy.asnumpy(actual), expected)
    assert traffic["launches"] > 0 and traffic["on_default_stream"] == 0


def test_device_copy_of_model_is_cached():
    X, y = map(cupy.asarray, make_table(60, 3, 2, levels=6))
    model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    sent = []
    for _ in range(2):
        with counting() as (traffic, _):
            model.predict_proba(X)
        sent.append(traffic["bytes_sent"])
    assert sent[1] < 64 < sent[0] - sent[1]


def test_fit_allocates_only_through_cupy_allocator():
    X, y = map(cupy.asarray, make_table(60, 3, 2, levels=6))
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), counting() as (traffic, _):
        GradientBoostingClassifier(n_estimators=1, max_depth=2).fit(X, y)
        pool.free_all_blocks()
    assert traffic["launches"] > 0 and traffic["bytes_held"] == 0


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "estimator_class", [GradientBoostingClassifier, GradientBoostingRegressor, AdaBoostClassifier]
)
def test_cuda_grower_integer_buffers_match_cpu(monkeypatch, estimator_class, weighted):
    """Compare the row order, bins, quantized gradients, root histogram and node sums."""
    X, y = make_table(2100, 5, 3, missing=0.1, levels=9)
    monkeypatch.setattr(cpu_growth, "_can_pack_histograms", lambda task: False)
    monkeypatch.setattr(cpu_bundling, "MIN_ROWS_PER_CODE", len(X))
    snapshots = []

    def instrument_grower(grower_class):
        grow = grower_class.grow

        def grow_and_record(self, quantized, max_abs, start):
            grow(self, quantized, max_abs, start)
            binned, tree_state = self.task.binned, self.tree_state
            arrays = (
                binned.columns,
                self.packed_bins.view(binned.columns.dtype)
                if grower_class is cuda_growth.CudaGrower
                else self._groups.bins,
                quantized.values,
                max_abs,
                self.search.pool[0, ...],
                tree_state.sums[:3, 0, ...],
            )
            order = np.sort(self.backend.to_host(self.order)[0])
            snapshots.append([order, *(self.backend.to_host(array).copy() for array in arrays)])
            return 3

        monkeypatch.setattr(grower_class, "grow", grow_and_record)

    instrument_grower(cpu_growth.CpuGrower), instrument_grower(cuda_growth.CudaGrower)
    for device in ("cpu", "cuda"):
        estimator_class(n_estimators=1, max_depth=1, max_bins=255, device=device).fit(
            X, y % 2, 1 + weighted * y
        )
    assert len(snapshots) == 2
    for on_cpu, on_gpu in zip(*snapshots, strict=True):
        np.testing.assert_array_equal(on_gpu, on_cpu, strict=True)
