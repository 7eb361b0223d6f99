"""Dask collections on a real cluster of worker processes, on loopback."""

import _thread
import copy
import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from models import parsed_columns
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from workers import (
    CONTINUOUS_Y,
    N_ROWS,
    TARGETS,
    X,
    assert_same_model,
    make_adaboost,
    make_classifier,
    make_regressor,
)

from accelboost import GradientBoostingRanker, GradientBoostingSurvival, RandomForestClassifier
from accelboost.backends import devices

distributed = pytest.importorskip("dask.distributed")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")

BINARY = TARGETS["binary"]
UNBOUNDED_FIT = {"n_estimators": 10**6, "max_depth": 2}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(n_workers=3, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(3, timeout=60)
        yield client
        wait_until(
            lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())
        )


def wait_until(condition, timeout=10):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def scatter_blocks(client, array, layout=((0, 1), (1, 300), (2, 300), (0, 500), (2, N_ROWS))):
    """Return a Dask array with one block per `(rank, stop row)` in `layout`, on that worker."""
    workers, start, blocks = sorted(client.nthreads()), 0, []
    for rank, end in layout:
        block, start = array[start:end], end
        [future] = client.scatter([block], workers=[workers[rank]], hash=False)
        blocks.append(da.from_delayed(future, block.shape, meta=array[:0]))
    return da.concatenate(blocks)


def get_last_traffic(client, n_workers):
    """Wait for the traffic events of the most recent fit, and return them."""

    def get_latest_events():
        events = [event for _, event in client.get_events("accelboost")]
        return [event for event in events if event["fit"] == events[-1]["fit"]]

    wait_until(lambda: len(get_latest_events()) == n_workers)
    return get_latest_events()


def assert_cluster_is_usable(client):
    actual = make_classifier().fit(scatter_blocks(client, X), BINARY)
    assert_same_model(actual, make_classifier().fit(X, BINARY))


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (make_adaboost(max_depth=2), "classes"),
        (make_classifier(n_estimators="auto", learning_rate=0.5, n_iter_no_change=3), "binary"),
        (make_regressor(subsample=0.5, max_depth=7, min_samples_leaf=2), "columns"),
    ],
)
def test_dask_fit_matches_local_fit(client, estimator, target):
    y = TARGETS[target]
    actual = clone(estimator).fit(scatter_blocks(client, X), da.from_array(y, chunks=170))
    assert_same_model(actual, clone(estimator).fit(X, y))
    assert repr(actual) == repr(estimator)
    assert not hasattr(actual, "row_weights_")
    assert all(worker["bytes"] > 0 for worker in get_last_traffic(client, 3))


def test_calibrate_intervals_on_dask_matches_local(client):
    y = TARGETS["numbers"]
    model = make_regressor(linear_base=True).fit(X[:400], y[:400])
    expected = copy.copy(model).calibrate_intervals(X[400:], y[400:]).predict_interval(X)
    model.calibrate_intervals(*(dask.array.from_array(x[400:], 170) for x in (X, y)))
    np.testing.assert_array_equal(model.predict_interval(X), expected)


def test_differently_partitioned_arguments_are_aligned(client):
    rng = np.random.default_rng(0)
    weights, offsets = rng.integers(0, 3, N_ROWS), rng.normal(size=N_ROWS)
    kept = ~np.isnan(X[:, 0])
    lazy = da.from_array(X, chunks=(200, 2))
    actual = make_regressor(
        early_stopping=True
    ).fit(
        lazy[da.from_array(kept, chunks=200)],  # the chunk sizes are unknown
        dd.from_pandas(pd.Series(CONTINUOUS_Y[kept]), npartitions=3),
        weights[kept].tolist(),
        offset=da.from_array(offsets[kept], chunks=-1),
        X_val=X[:100],
        y_val=da.from_array(CONTINUOUS_Y[:100], chunks=30),
        sample_weight_val=2.0,
        offset_val=pd.Series(offsets[:100]),
    )
    validation = {"X_val": X[:100], "y_val": CONTINUOUS_Y[:100], "offset_val": offsets[:100]}
    expected = make_regressor(early_stopping=True).fit(
        X[kept],
        CONTINUOUS_Y[kept],
        weights[kept],
        offset=offsets[kept],
        sample_weight_val=2.0,
        **validation,
    )
    assert_same_model(actual, expected)


def test_validation_only_worker_participates_and_idle_worker_does_not(client):
    X_val = scatter_blocks(client, X, [(1, 200)])
    actual = make_classifier().fit(
        scatter_blocks(client, X, [(0, N_ROWS)]), BINARY, X_val=X_val, y_val=BINARY[:200]
    )
    assert_same_model(actual, make_classifier().fit(X, BINARY, X_val=X[:200], y_val=BINARY[:200]))
    assert len(get_last_traffic(client, 2)) == 2


def test_partitions_with_different_categories_match_local_fit(client):
    rows = np.arange(N_ROWS)
    frame = pd.DataFrame(
        {
            "number": X[:, 0],
            "code": (rows // 200) * np.sign(CONTINUOUS_Y).astype(int),
            "text": [f"category {n}" for n in (CONTINUOUS_Y * 15).round()],
            "label": np.where(rows > 880, "rare", np.where(BINARY, "up", "down")),
        }
    )
    frame["block"] = rows // 150
    lazy = dd.from_pandas(frame, npartitions=6).astype({"code": "category"}).query("block != 1")
    frame = frame.query("block != 1").astype({"code": "category"})
    actual = make_classifier().fit(lazy.drop(columns="label"), lazy["label"])
    expected = make_classifier().fit(frame.drop(columns="label"), frame["label"])
    assert_same_model(actual, expected)
    labels = actual.predict(lazy.persist())
    gc.collect()  # now only `labels` references the persisted partitions
    np.testing.assert_array_equal(labels.compute(), expected.predict(frame))
    assert (
        lazy.assign(predicted=labels)["predicted"].compute().tolist() == labels.compute().tolist()
    )
    assert actual.score(lazy, lazy["label"]) == pytest.approx(expected.score(frame, frame["label"]))


def test_workers_infer_same_text_formats(client):
    """The first partitions alone would be ambiguous, and the last has the only placeholder."""
    frame, y = parsed_columns.make_table(1200)
    frame = frame.assign(y=y + 9 * frame["sold"].str.contains("/2019"), n=np.arange(1200) % 50)
    frame = frame.sort_values("sold", ignore_index=True).astype({"n": str})
    frame.loc[1199, "n"] = "?"
    lazy = dd.from_pandas(frame, npartitions=6)
    actual = make_regressor().fit(lazy.drop(columns="y"), lazy["y"])
    expected = make_regressor().fit(frame.drop(columns="y"), frame["y"])
    assert_same_model(actual, expected)
    assert actual.model_.encoding.schema == expected.model_.encoding.schema
    np.testing.assert_array_equal(actual.predict(lazy).compute(), expected.predict(frame))


def test_sparse_dask_array_matches_local_fit(client):
    dense = np.where(X > 0.3, X, 0)
    lazy = da.from_array(dense, chunks=(200, -1)).map_blocks(scipy.sparse.csr_array)
    actual = make_classifier().fit(lazy, BINARY)
    assert_same_model(actual, make_classifier().fit(scipy.sparse.csr_array(dense), BINARY))
    np.testing.assert_array_equal(actual.predict(lazy).compute(), actual.predict(dense))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_prediction_is_lazy(client, method):
    model, offsets = make_classifier().fit(X, BINARY), np.nan_to_num(X[:, 3])
    expected_arrays = [getattr(model, method)(X, offset=offset) for offset in (None, offsets)]
    lazy = [
        getattr(model, method)(scatter_blocks(client, X), offset=offset)
        for offset in (None, da.from_array(offsets, chunks=400))
    ]
    model.fit(X, ~BINARY)
    for actual, expected in zip(lazy, expected_arrays, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_array_equal(actual.compute(), expected, strict=True)


@pytest.mark.parametrize(
    ("make_estimator", "target"),
    [(make_adaboost, "classes"), (make_regressor, "numbers"), (make_regressor, "columns")],
)
def test_dask_score_matches_local_score(client, make_estimator, target):
    y, weights = TARGETS[target], np.arange(N_ROWS) // 300
    model = make_estimator().fit(X, y)
    actual = model.score(scatter_blocks(client, X), da.from_array(y, chunks=400), weights)
    assert actual == pytest.approx(model.score(X, y, weights), rel=1e-12)


def test_unsupported_dask_usage_raises_specific_errors(client):
    lazy, model = da.from_array(X), make_classifier().fit(X, BINARY)
    with pytest.raises(ValueError, match=r"estimator=LogisticRegression.*Dask"):
        make_adaboost(estimator=LogisticRegression()).fit(lazy, BINARY)
    with pytest.raises(ValueError, match=r"GradientBoostingRanker.*Dask"):
        GradientBoostingRanker().fit(lazy, BINARY, groups=np.arange(N_ROWS) // 10)
    with pytest.raises(TypeError, match="X is a Dask collection"):
        next(model.staged_predict(lazy))
    with pytest.raises(TypeError, match="X_val is a Dask collection"):
        model.fit(X, BINARY, X_val=lazy, y_val=BINARY)
    with pytest.raises(TypeError, match="X must be a Dask array"):
        model.fit(dask.delayed(X), BINARY)
    with pytest.raises(NotFittedError):
        make_classifier().predict(lazy)


def test_fit_without_client_raises():
    with pytest.raises(ValueError, match=r"distributed\.Client\(\)"):
        make_classifier().fit(da.from_array(X), BINARY)


def test_invalid_input_raises_and_leaves_model_unchanged(client):
    model, lazy = make_regressor().fit(X, CONTINUOUS_Y), scatter_blocks(client, X)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(lazy, np.where(np.arange(N_ROWS) == 700, np.nan, CONTINUOUS_Y))
    with pytest.raises(ValueError, match="y has 899 rows, but X has 900"):
        model.fit(lazy, CONTINUOUS_Y[1:])
    with pytest.raises(ValueError, match="requires y"):
        model.fit(lazy, None)
    with pytest.raises(ValueError, match="0 sample"):
        model.fit(lazy[:0], CONTINUOUS_Y[:0])
    with pytest.raises(ValueError, match="2D table"):
        model.fit(lazy[:, 0], CONTINUOUS_Y)
    with pytest.raises(ValueError, match="must have the same columns"):
        blocks = [da.from_delayed(dask.delayed(X[:450, :n]), (450, 5), float) for n in (5, 4)]
        model.fit(da.concatenate(blocks), CONTINUOUS_Y)
    assert pickle.dumps(model) == before
    assert_cluster_is_usable(client)


def test_warnings_reach_the_client_once(client):
    with pytest.warns(DataConversionWarning) as caught:
        make_classifier().fit(scatter_blocks(client, X), BINARY[:, None])
    assert [warning.category for warning in caught].count(DataConversionWarning) == 1


def test_callbacks_and_the_progress_bar_run_on_the_client(client, capsys):
    progress_log, unpicklable = [], threading.Lock()

    def record_progress(progress):
        with unpicklable:
            progress_log.append(progress)
        return progress.n_iter == 3

    actual = make_classifier(n_estimators=9, callbacks=record_progress, verbose=1).fit(
        scatter_blocks(client, X), BINARY
    )
    assert "3/9" in capsys.readouterr().err
    assert actual.callbacks is record_progress
    assert [progress.train_score for progress in progress_log] == actual.train_score_.tolist()
    assert_same_model(actual, make_classifier(n_estimators=3, scoring="loss").fit(X, BINARY))
    with pytest.raises(RuntimeError, match="before the callback returns"):
        progress_log[0].snapshot()


def test_progress_bar_shows_every_round(client, capsys):
    make_classifier(n_estimators=20, verbose=1).fit(scatter_blocks(client, X), BINARY)
    assert "20/20" in capsys.readouterr().err


def test_worker_exception_aborts_fit(client):
    def loss(xp, y, score):
        if len(y) == 400 and xp.any(score != score[0]):
            raise ZeroDivisionError("in the second round")
        return score - y, 1.0

    with pytest.raises(ZeroDivisionError, match=r"in the second round\nRaised on worker"):
        make_regressor(loss=loss, **UNBOUNDED_FIT).fit(
            scatter_blocks(client, X, [(0, 500), (1, N_ROWS)]), CONTINUOUS_Y
        )
    assert_cluster_is_usable(client)


def test_callback_exception_aborts_fit(client):
    with pytest.raises(ZeroDivisionError):
        make_classifier(callbacks=lambda progress: 1 / 0, **UNBOUNDED_FIT).fit(
            scatter_blocks(client, X), BINARY
        )
    assert_cluster_is_usable(client)


def call_during_fit(client, action):
    """Start and return a thread that calls `action` once a fit is running."""

    def count_training_tasks(dask_worker):
        return len(dask_worker.state.long_running)

    def wait_and_call():
        wait_until(lambda: any(client.run(count_training_tasks).values()), timeout=60)
        action()

    thread = threading.Thread(target=wait_and_call)
    thread.start()
    return thread


def interrupt_waiting_fit():
    """Raise KeyboardInterrupt in the main thread, once its fit waits for the workers.

    Before that, Dask futures are being finalized, and Python discards an exception in a finalizer.
    """

    def is_waiting():
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
        return "wait_for_result" in {frame.name for frame in stack}

    wait_until(is_waiting, timeout=60)
    _thread.interrupt_main()


@pytest.mark.parametrize("layout", [[(0, N_ROWS)], [(0, 400), (1, N_ROWS)]])
def test_keyboard_interrupt_aborts_fit_on_every_worker(client, layout):
    model, lazy = make_classifier(**UNBOUNDED_FIT), scatter_blocks(client, X, layout)
    gc.collect()
    with pytest.raises(KeyboardInterrupt):
        watcher = call_during_fit(client, interrupt_waiting_fit)
        model.fit(lazy, BINARY)
    watcher.join()
    assert not model.__sklearn_is_fitted__()
    assert_cluster_is_usable(client)


def test_workers_stop_when_client_disconnects(cluster, client):
    with distributed.Client(cluster) as second_client, pytest.raises(RuntimeError, match="closed"):
        lazy = scatter_blocks(second_client, X)
        watcher = call_during_fit(client, second_client.close)
        make_classifier(**UNBOUNDED_FIT).fit(lazy, BINARY)
    watcher.join()
    assert_cluster_is_usable(client)


def test_concurrent_fits_do_not_deadlock_single_threaded_workers(client):
    lazy = scatter_blocks(client, X)
    models = [
        make_classifier(subsample=0.5, random_state=seed, n_estimators=10) for seed in range(3)
    ]
    models[0].set_params(callbacks=lambda progress: None)
    with ThreadPoolExecutor(3) as pool:
        actual = list(pool.map(lambda model: clone(model).fit(lazy, BINARY), models))
    for fitted, model in zip(actual, models, strict=True):
        assert_same_model(fitted, model.fit(X, BINARY))


def test_fit_inside_dask_task_matches_local_fit(client):
    def fit(model, X, y):
        return model.fit(da.from_array(X, chunks=(100, -1)), y)

    actual = client.submit(fit, make_classifier(), X, BINARY).result(timeout=60)
    assert_same_model(actual, make_classifier().fit(X, BINARY))


def test_in_process_workers_fit_and_respect_thread_counts(monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.global_manager._ip", LOOPBACK["host"])
    options = LOOPBACK | {"host": None, "processes": False, "threads_per_worker": 2}
    options["worker_dashboard_address"] = LOOPBACK["dashboard_address"]
    with distributed.Client(n_workers=3, **options) as client:
        assert_cluster_is_usable(client)

        n_jobs_log = []
        monkeypatch.setattr("accelboost.distributed.worker.count_threads", lambda *size: 64)
        monkeypatch.setattr(
            devices, "count_threads", lambda n_jobs, size: n_jobs_log.append(n_jobs) or 1
        )
        for n_jobs in (None, 5):
            make_classifier(n_jobs=n_jobs).fit(scatter_blocks(client, X), BINARY)
        assert n_jobs_log == [2, 2, 2, 5, 5, 5]


def make_worker_killer(client, rank):
    """Return a function that kills a worker, its address, and a list that gets the kill time."""
    address = sorted(client.nthreads())[rank]
    pid, kill_times = client.run(os.getpid, workers=[address])[address], []

    def kill_worker():
        os.kill(pid, signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)
        kill_times.append(time.monotonic())

    return kill_worker, address, kill_times


def test_killed_worker_aborts_fit_and_checkpoint_resumes_it(client):
    (kill_worker, address, kill_times), checkpoints = make_worker_killer(client, 1), []

    def save_checkpoint(progress):
        checkpoints.append(progress.snapshot())
        if progress.n_iter == 3:
            kill_worker()

    model = make_classifier(n_estimators=8, subsample=0.5, scoring="loss")
    with pytest.raises(RuntimeError, match=f"Worker {address} died"):
        clone(model).set_params(callbacks=save_checkpoint).fit(scatter_blocks(client, X), BINARY)
    assert time.monotonic() - kill_times[0] < 10
    resumed = checkpoints[-1].set_params(warm_start=True, callbacks=None)
    assert resumed.n_iter_ == 3
    resumed.fit(scatter_blocks(client, X, [(0, 100), (1, N_ROWS)]), BINARY)
    assert_same_model(resumed, model.fit(X, BINARY))


@pytest.mark.parametrize("layout", [[(0, N_ROWS)], [(0, 300), (1, 600), (2, N_ROWS)]])
def test_worker_killed_asynchronously_aborts_fit(client, layout):
    kill_worker, address, kill_times = make_worker_killer(client, 0)
    lazy = scatter_blocks(client, X, layout)
    watcher = call_during_fit(client, kill_worker)
    with pytest.raises(RuntimeError, match=f"Worker {address} died"):
        make_classifier(**UNBOUNDED_FIT).fit(lazy, BINARY)
    watcher.join()
    assert time.monotonic() - kill_times[0] < 10


def test_survival_function_accepts_dask_input_and_score_raises(client):
    y = pd.DataFrame({"died": np.arange(N_ROWS) % 3 > 0, "days": TARGETS["positive"]})
    lazy_X, model = scatter_blocks(client, X), GradientBoostingSurvival(n_estimators=2)
    expected = clone(model).fit(X, y).predict_survival_function(X, [0.5, 1])
    model.fit(lazy_X, dd.from_pandas(y, npartitions=2))
    np.testing.assert_array_equal(model.predict_survival_function(lazy_X, [0.5, 1]), expected)
    with pytest.raises(TypeError, match="score takes no Dask collection"):
        model.score(lazy_X, y)


def test_multilabel_and_random_forest_match_local_fit(client):
    lazy_X, labels = scatter_blocks(client, X), np.c_[BINARY, CONTINUOUS_Y > 1].astype(int)
    forest = RandomForestClassifier(2, max_depth=3, oob_score=True)
    for model, y in ((make_classifier(n_estimators=2), labels), (forest, BINARY)):
        expected = clone(model).fit(X, y)
        model.fit(lazy_X, scatter_blocks(client, y))
        np.testing.assert_array_equal(model.predict_proba(lazy_X), expected.predict_proba(X))
        assert model.score(lazy_X, scatter_blocks(client, y)) == pytest.approx(expected.score(X, y))
