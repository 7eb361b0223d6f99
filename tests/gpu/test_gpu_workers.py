"""Distributed fits on two worker processes with a GPU each. On hardware they share one GPU."""

import threading

import numpy as np
import pytest
from gpu_helpers import (
    N_ROWS,
    assert_close,
    clone_for_cpu,
    cupy,
    make_estimator,
    make_float32_table,
)
from reference import assert_same_trees

from accelboost import AdaBoostClassifier, GradientBoostingClassifier
from accelboost.backends import devices
from accelboost.backends.cuda import code_cache
from accelboost.backends.cuda import launch as cuda_launch

X, y = make_float32_table(2)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("dask.distributed")
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **cluster_options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def scatter_table(client, to_array):
    """Return `X` as a Dask array with one half on each worker, converted by `to_array`."""
    import dask.array

    halves = [
        client.submit(to_array, half, workers=[worker], pure=False)
        for half, worker in zip(np.split(X, 2), client.nthreads(), strict=True)
    ]
    shape, meta = (N_ROWS // 2, X.shape[1]), to_array(X[:0])
    return dask.array.concatenate(
        [dask.array.from_delayed(future, shape, meta=meta) for future in halves]
    )


@pytest.mark.parametrize(
    "model",
    [
        make_estimator(GradientBoostingClassifier, subsample=0.8, early_stopping=True),
        AdaBoostClassifier(n_estimators=2, max_bins=255),
    ],
    ids=["gradient", "adaboost"],
)
def test_distributed_gpu_fit_matches_cpu(client, model):
    expected, blocks = clone_for_cpu(model).fit(X, y), scatter_table(client, cupy.asarray)
    n_reports = len(client.get_events("accelboost"))
    assert_same_trees(model.fit(blocks, y), expected)
    assert model.device_.startswith("cuda")
    assert len(client.get_events("accelboost")) == n_reports + 2
    assert_close(model.predict_proba(blocks).compute(), expected.predict_proba(X))


def raise_launch_error(launch):
    """Raise an error whose cause cannot be pickled, which is possible for compiler errors."""
    raise code_cache.KernelError("refused") from OSError(threading.Lock())


def configure_worker(min_gpu_elements, launch=None):
    """Set the minimum table size for GPU use, and replace kernel launches with `launch` if set."""
    devices.MIN_GPU_ELEMENTS = min_gpu_elements
    devices.probe_gpu(None)
    if launch:
        cuda_launch.BoundKernel.__call__ = launch


@pytest.mark.parametrize(
    ("second_worker_args", "warning"),
    [((np.inf,), "Not every worker"), ((0, raise_launch_error), "The GPU failed")],
    ids=["mixed", "broken"],
)
def test_host_data_falls_back_to_cpu_on_all_workers(client, second_worker_args, warning):
    first, second = client.nthreads()
    client.run(configure_worker, 0, workers=[first])
    client.run(configure_worker, *second_worker_args, workers=[second])
    model = make_estimator(GradientBoostingClassifier)
    with pytest.warns(UserWarning, match=warning) as warning_records:
        model.fit(scatter_table(client, np.asarray), y)
    assert len(warning_records) == 1 and model.device_ == "cpu"
    assert_same_trees(model, clone_for_cpu(model).fit(X, y))
