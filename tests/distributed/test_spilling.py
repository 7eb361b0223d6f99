"""Fits on tables that exceed the workers' memory budget."""

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_worker
from reference import assert_same_trees, make_table
from sklearn.base import clone

from accelboost import GradientBoostingRegressor
from accelboost.distributed import spilling

X, Y = make_table(900, 4, 0, missing=0.05)
ROWS = np.arange(900)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    town=[f"t{x * x % 97}" for x in ROWS],
    size=pd.Categorical.from_codes(ROWS % 3, list("SML"), ordered=True),
    day=(ROWS * 37 % 400).astype("M8[D]"),
    y=Y + ROWS % 3,
)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Yield a client whose workers spill every partition to disk."""
    memory = {"target": 1e-9, "spill": False, "pause": False}
    with (
        dask.config.set(
            {f"distributed.worker.memory.{key}": value for key, value in memory.items()}
        ),
        Client(
            processes=False,
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1GB",
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as client,
    ):
        yield client


@pytest.mark.parametrize("collection_type", ["array", "frame"])
def test_fit_on_spilled_partitions_matches_local_fit(client, monkeypatch, collection_type):
    fetch, on_disk = spilling.PartitionReference.fetch_partition, []

    def recording_fetch(reference, worker):
        on_disk.append(reference.key in worker.data.slow)
        return fetch(reference, worker)

    monkeypatch.setattr(spilling, "MAX_RESIDENT_FRACTION", 0)
    monkeypatch.setattr(spilling.PartitionReference, "fetch_partition", recording_fetch)
    model = GradientBoostingRegressor(n_estimators=5, early_stopping=True, scoring=["mae", "r2"])
    if collection_type == "array":
        expected = clone(model).fit(X, Y)
        model.fit(dask.array.from_array(X, chunks=(200, -1)), Y)
    else:
        expected = clone(model).fit(FRAME, "y")
        model.fit(dask.dataframe.from_pandas(FRAME, npartitions=5), "y")
    assert_same_trees(model, expected)
    np.testing.assert_allclose(model.scores_["validation r2"], expected.scores_["validation r2"])
    assert on_disk and all(on_disk)


def test_missing_replica_is_fetched_from_another_worker(client):
    first, second = client.scheduler_info()["workers"]
    future = client.submit(np.arange, 5, workers=[first])
    future.result()
    fetched = client.submit(
        lambda reference: reference.fetch_partition(get_worker()),
        spilling.PartitionReference(future.key),
        workers=[second],
    )
    assert fetched.result().tolist() == [0, 1, 2, 3, 4]


def test_in_process_cluster_transfers_large_messages(monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    X, y = make_table(2000, 60)
    model = GradientBoostingRegressor(n_estimators=2)
    with Client(
        processes=False,
        n_workers=2,
        dashboard_address="127.0.0.1:0",
    ) as client:
        addresses = list(client.scheduler_info()["workers"])
        futures = [
            client.scatter(X[rank * 1000 :][:1000], workers=[addresses[rank]]) for rank in (0, 1)
        ]
        blocks = [dask.array.from_delayed(future, (1000, 60), float) for future in futures]
        assert_same_trees(model.fit(dask.array.concatenate(blocks), y), clone(model).fit(X, y))
