"""Runs distributed fits in one process, with threads as workers."""

import pickle
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
from sklearn.base import clone

from accelboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.data.fit_data import FitData
from accelboost.distributed.collectives import PeerCommunicator
from accelboost.distributed.stacking import stack_arrays, stack_tables
from accelboost.features.categorical.feature import CategoricalFeature
from accelboost.features.registry import select_type
from accelboost.model.forest import NODE_DTYPES

N_ROWS = 900
UNEVEN_LAYOUT = [(0, 0), (1, 1), (2, 301), (0, 301), (1, 640), (0, N_ROWS)]  # (rank, stop row)


class PeerExited(Exception):
    """A worker waited for a message from a peer that had already exited."""


class ThreadCommunicator(PeerCommunicator):
    """Exchanges pickled messages through in-memory queues, keyed by (sender, receiver)."""

    def __init__(self, rank, size, queues):
        super().__init__(rank, size)
        self.queues, self.n_bytes = queues, 0

    def send(self, peer, item):
        message = pickle.dumps(item)
        self.n_bytes += len(message)
        self.queues[self.rank, peer].put(message)

    def receive(self, peer):
        if (message := self.queues[peer, self.rank].get(timeout=120)) is None:
            raise PeerExited
        return pickle.loads(message)


def run_on_workers(n_workers, function):
    """Return `function(communicator)` for each rank, and check that no message is left unread."""
    queues = defaultdict(SimpleQueue)

    def run_worker(rank):
        try:
            return function(ThreadCommunicator(rank, n_workers, queues))
        finally:
            for peer in range(n_workers):
                queues[rank, peer].put(None)

    with ThreadPoolExecutor(n_workers) as pool:
        futures = [pool.submit(run_worker, rank) for rank in range(n_workers)]
    futures.sort(key=lambda future: isinstance(future.exception(), PeerExited))
    results = [future.result() for future in futures]
    assert all(queue.empty() or queue.get() is None for queue in queues.values())
    return results


def make_shard(data, layout, rank):
    """Return the rows of `data` that `layout`, a list of (rank, stop row), assigns to `rank`."""
    starts = [0, *(stop for _, stop in layout)]
    row_slices = [
        slice(start, stop)
        for start, (owner, stop) in zip(starts, layout, strict=False)
        if owner == rank
    ]
    row_slices = row_slices or [slice(0, 0)]
    stacked = {
        name: (stack_tables if name == "X" else stack_arrays)(
            [value[row_slice] for row_slice in row_slices], name
        )
        for name, value in data.get_provided_arguments().items()
    }
    ids = np.concatenate(
        [np.arange(row_slice.start, row_slice.stop, dtype=np.uint32) for row_slice in row_slices]
    )
    return data._replace(**stacked, ids=ids)


def fit_on_workers(estimator, data, layout=UNEVEN_LAYOUT, validation=None, n_workers=4):
    """Return each worker's fitted estimator.

    Rank 1 has two threads, and the others one. By default, the last rank has no training rows.
    """

    def fit_shard(communicator):
        rank, validation_shard = communicator.rank, None
        tuner = estimator._make_tuner().update_trainer(n_jobs=1 + (rank == 1))
        if validation is not None:
            validation_shard = make_shard(validation, [(2, 70), (3, len(validation.y))], rank)
        return estimator._copy_with_result(
            tuner.fit(make_shard(data, layout, rank), validation_shard, communicator)
        )

    return run_on_workers(n_workers, fit_shard)


def assert_same_model(actual, expected):
    for name in ("roots", "outputs", *NODE_DTYPES):
        pair = (getattr(model.model_.ensemble, name) for model in (actual, expected))
        np.testing.assert_array_equal(*pair, err_msg=name, strict=True)
    for name in ("base", "votes", "errors"):
        np.testing.assert_array_equal(getattr(actual.model_, name), getattr(expected.model_, name))
    for name in ("train_score_", "validation_score_", "classes_"):
        np.testing.assert_array_equal(getattr(actual, name, 0), getattr(expected, name, 0))
    encodings = actual.model_.encoding, expected.model_.encoding
    assert encodings[0].schema == encodings[1].schema
    for feature, lookup in select_type(encodings[1].transforms, CategoricalFeature).items():
        np.testing.assert_array_equal(encodings[0].transforms[feature].values, lookup.values)


def assert_distributed_fit_matches(
    estimator, data, layout=UNEVEN_LAYOUT, validation=None, n_workers=4
):
    """Assert that every worker of a distributed fit produces the same model as a local fit."""
    expected = clone(estimator)._fit(data, validation or FitData(None, None))
    assert expected.model_.ensemble.left.any()
    for actual in fit_on_workers(estimator, data, layout, validation, n_workers):
        assert_same_model(actual, expected)


def make_regression_data(n_rows=N_ROWS, n_columns=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows) / 2
    X[:, 1] = X[:, 1].round()
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y


X, CONTINUOUS_Y = make_regression_data()
TARGETS = {
    "numbers": CONTINUOUS_Y,
    "positive": np.exp(CONTINUOUS_Y / 2),
    "columns": np.stack([CONTINUOUS_Y, -(CONTINUOUS_Y**2)], axis=1),
    "binary": CONTINUOUS_Y > 0,
    "classes": np.digitize(CONTINUOUS_Y, [-1, 1]),
}


def make_regressor(**parameters):
    return GradientBoostingRegressor(**{"n_estimators": 4} | parameters)


def make_classifier(**parameters):
    return GradientBoostingClassifier(**{"n_estimators": 4} | parameters)


def make_adaboost(**parameters):
    return AdaBoostClassifier(**{"n_estimators": 6} | parameters)
