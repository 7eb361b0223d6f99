"""Collectives and distributed fits, with threads as workers."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier
from workers import (
    CONTINUOUS_Y,
    N_ROWS,
    TARGETS,
    X,
    assert_distributed_fit_matches,
    assert_same_model,
    fit_on_workers,
    make_adaboost,
    make_classifier,
    make_regression_data,
    make_regressor,
    run_on_workers,
)

from accelboost import (
    AdaBoostRegressor,
    GradientBoostingRegressor,
)
from accelboost.backends.base import Backend
from accelboost.binning import edges
from accelboost.data.fit_data import FitData
from accelboost.distributed import histogram_codec
from accelboost.distributed.collectives import MIN_HALVING_SIZE
from accelboost.kernels.cpu.jit.target import compile_serial
from accelboost.learners import quantizers
from accelboost.learners.growers import base as growth
from accelboost.tuning import trials
from bench.dependent_datasets import make_customer_visits, make_independent_rows, make_time_series

seeded_settings = settings(deadline=None, derandomize=True, database=None, max_examples=25)


@pytest.mark.parametrize("target", ["binary", "classes"])
def test_incremental_root_histogram_is_reduced_across_workers(monkeypatch, target):
    monkeypatch.setattr(quantizers, "FIVE_BIT_MIN_ROWS", N_ROWS)
    weights = 1 + np.arange(N_ROWS) / 100
    assert_distributed_fit_matches(
        make_classifier(n_estimators=8, subsample=0.8), FitData(X, TARGETS[target], weights)
    )


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 8, 13])
def test_collectives_match_numpy(size):
    rng = np.random.default_rng(size)
    small_deltas = rng.integers(-(2**20), 2**28, (size, 3, 2 * MIN_HALVING_SIZE + 1)).cumsum(axis=2)
    cases = [
        (np.add, small_deltas),
        (np.add, rng.integers(-(2**58), 2**58, (size, 4 * MIN_HALVING_SIZE + 3))),
        (np.add, np.empty((size, 0, 2), np.int64)),
        (np.maximum, rng.normal(size=size)),
        (np.maximum, small_deltas),
    ]

    def run_worker(communicator):
        assert communicator.allgather(str(communicator.rank)) == list(map(str, range(size)))
        assert communicator.broadcast(communicator.rank) == 0
        for operation, arrays in cases:
            actual = communicator.allreduce(operation, arrays[communicator.rank])
            np.testing.assert_array_equal(actual, operation.reduce(arrays), strict=True)

    run_on_workers(size, run_worker)


@pytest.mark.parametrize("size", [2, 8, 32])
def test_traffic_per_worker_is_bounded_for_any_cluster_size(size):
    histogram = np.full((64 * MIN_HALVING_SIZE // 256, 256), 2**20).cumsum(axis=1)

    def run_worker(communicator):
        communicator.allreduce_sum(histogram)
        return communicator.n_bytes

    assert max(run_on_workers(size, run_worker)) < histogram.nbytes


@seeded_settings
@given(st.lists(st.tuples(st.integers(0, 64), st.integers(0, 150)), min_size=1, max_size=8))
def test_histogram_codec_round_trips(runs):
    rng = np.random.default_rng(0)
    noise = [rng.integers(-(2**63), 2**63, n) >> (64 - bits) for bits, n in runs]
    values = np.concatenate(noise).cumsum()
    words = np.empty(histogram_codec.count_max_words(len(values)), np.uint64)
    n_words = compile_serial(histogram_codec.pack_values)(
        values, np.empty(histogram_codec.BLOCK_SIZE, np.uint64), words
    )
    totals = np.ones_like(values)
    compile_serial(histogram_codec.add_packed)(words[:n_words].copy(), totals)
    assert n_words <= len(words)
    np.testing.assert_array_equal(totals, values + 1)


@seeded_settings
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 6), st.integers(0, 63)), min_size=1))
def test_reindex_rows_returns_global_indices_of_kept_rows(blocks):
    ranks = np.array([rank for rank, size, _ in blocks for _ in range(size)])
    kept = np.array([mask >> row & 1 for _, size, mask in blocks for row in range(size)], bool)

    def run_worker(communicator):
        ids = np.flatnonzero(ranks == communicator.rank).astype(np.uint32)
        actual = communicator.reindex_rows(ids, np.flatnonzero(kept[ids]))
        np.testing.assert_array_equal(actual, np.flatnonzero(ranks[kept] == communicator.rank))

    run_on_workers(3, run_worker)


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (make_adaboost(), "binary"),
        (make_adaboost(max_depth=3, max_bins=32, criterion="entropy"), "classes"),
        (make_adaboost(algorithm="real", min_weight_fraction_leaf=0.1), "classes"),
        (make_adaboost(algorithm="gentle", class_weight="balanced"), "binary"),
        (make_adaboost(algorithm="logit", early_stopping=True, n_iter_no_change=2), "classes"),
        (make_adaboost(estimator=DecisionTreeClassifier(max_leaf_nodes=5)), "binary"),
        (AdaBoostRegressor(n_estimators=4, scoring="mae"), "numbers"),
        (make_regressor(max_depth=9, min_samples_leaf=1), "numbers"),
        (make_regressor(max_leaf_nodes=200, min_samples_leaf=2, subsample=0.5), "numbers"),
        (make_regressor(n_estimators="auto", learning_rate=0.5, n_iter_no_change=3), "numbers"),
        (make_regressor(monotonic_cst={2: 1}, interaction_cst="pairwise"), "numbers"),
        (make_regressor(loss="absolute_error", l1_regularization=0.1), "numbers"),
        (make_regressor(loss="huber", scoring="loss"), "numbers"),
        (make_regressor(loss="quantile", quantile=[0.1, 0.9], scoring="rmse"), "numbers"),
        (make_regressor(loss="poisson"), "positive"),
        (make_regressor(loss=lambda xp, y, score: (xp.tanh(score - y), 1.0)), "numbers"),
        (make_regressor(multi_strategy="shared", scoring="rmse"), "columns"),
        (make_classifier(subsample=0.7, max_features=0.5, random_state=3), "binary"),
        (make_classifier(n_estimators="auto", learning_rate=0.5, n_iter_no_change=3), "classes"),
        (make_classifier(class_weight={0: 0, 1: 2, 2: 1}, scoring="accuracy"), "classes"),
        (make_classifier(loss="exponential", early_stopping=True, n_iter_no_change=1), "binary"),
    ],
)
def test_distributed_fit_matches_local_fit(estimator, target):
    assert_distributed_fit_matches(estimator, FitData(X, TARGETS[target]))


@seeded_settings
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, N_ROWS)), max_size=8))
def test_model_is_independent_of_partitioning(blocks):
    layout = [*sorted(blocks, key=lambda block: block[1]), (0, N_ROWS)]
    weights = np.arange(N_ROWS) % 3
    estimator = make_classifier(n_estimators=2, subsample=0.6, early_stopping=True)
    n_workers = 1 + max(rank for rank, _ in layout)
    assert_distributed_fit_matches(
        estimator, FitData(X, TARGETS["binary"], weights), layout, n_workers=n_workers
    )


@pytest.mark.parametrize(
    ("make_estimator", "target"), [(make_classifier, "binary"), (make_regressor, "numbers")]
)
def test_weights_offsets_and_validation_data_match_local_fit(make_estimator, target):
    rng, y = np.random.default_rng(1), TARGETS[target]
    weights, offsets = rng.random(N_ROWS), rng.normal(size=N_ROWS)
    weights[1:301] = 0  # every row of one worker
    validation = FitData(X[200:400], y[200:400], weights[200:400], offsets[:200], suffix="_val")
    assert_distributed_fit_matches(
        make_estimator(early_stopping=True), FitData(X, y, weights, offsets), validation=validation
    )


def test_sampled_bin_edges_of_wide_table_match_local_fit(monkeypatch):
    monkeypatch.setattr(edges, "MIN_SAMPLE_ROWS", 500)
    monkeypatch.setattr(edges, "SAMPLE_ROWS_PER_BIN", 1)
    monkeypatch.setattr(Backend, "block_bytes", 1)
    assert_distributed_fit_matches(make_regressor(), FitData(*make_regression_data(n_columns=40)))


def test_histogram_pool_eviction_matches_local_fit(monkeypatch):
    monkeypatch.setattr(growth, "MAX_SLOTS", 4)
    assert_distributed_fit_matches(
        make_regressor(max_depth=6, min_samples_leaf=2), FitData(X, CONTINUOUS_Y)
    )


@pytest.mark.parametrize("estimator", [make_adaboost(), make_classifier(early_stopping=True)])
def test_sparse_partitions_match_local_fit(estimator):
    assert_distributed_fit_matches(
        estimator, FitData(scipy.sparse.csr_array(np.where(X > 0.3, X, 0)), TARGETS["binary"])
    )


@pytest.mark.parametrize(
    "estimator", [make_adaboost(max_depth=2), make_classifier(early_stopping=True)]
)
def test_categories_and_classes_absent_from_some_partitions_match_local_fit(estimator):
    rows, sign = np.arange(N_ROWS), np.sign(CONTINUOUS_Y).astype(int)
    frame = pd.DataFrame(
        {
            "number": X[:, 0],
            "few": pd.Categorical(np.where(rows > 850, 7, sign * (rows % 2))),
            "many": [f"category {n}" for n in (CONTINUOUS_Y * 15).round()],
            "late": pd.array(np.where(rows < 640, None, sign.astype(str)), "string"),
            "date": pd.to_datetime(np.where(rows < 301, np.nan, CONTINUOUS_Y.round(1)), unit="D"),
            "dates at first": np.where(rows < 700, np.where(sign > 0, "2020-01-02", None), "n/a"),
            "declared": rows // 100,
        }
    )
    y = np.where(rows > 880, "only here", np.where(CONTINUOUS_Y > 0, "up", "down"))
    assert_distributed_fit_matches(
        clone(estimator).set_params(categorical_features=["declared"]), FitData(frame, y)
    )


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision"])
def test_distributed_ranking_metrics_approximate_exact_values(scoring):
    estimator, y = make_classifier(scoring=scoring, learning_rate=0.5), TARGETS["classes"]
    actual = fit_on_workers(estimator, FitData(X, y))[0]
    np.testing.assert_allclose(actual.train_score_, estimator.fit(X, y).train_score_, atol=1e-3)


@pytest.mark.parametrize("make_estimator", [make_adaboost, make_classifier])
def test_distributed_warm_start_continues_local_model(make_estimator):
    y = TARGETS["classes"]
    partial_model = (
        make_estimator(n_estimators=2, warm_start=True).fit(X, y).set_params(n_estimators=5)
    )
    assert_same_model(
        fit_on_workers(partial_model, FitData(X, y))[3], make_estimator(n_estimators=5).fit(X, y)
    )


@pytest.mark.parametrize(
    ("estimator", "y", "weights"),
    [
        (make_regressor(), np.where(np.arange(N_ROWS) == 700, np.nan, CONTINUOUS_Y), None),
        (make_regressor(), CONTINUOUS_Y, np.where(np.arange(N_ROWS) == 0, -1.0, 1.0)),
        (make_regressor(), CONTINUOUS_Y, np.zeros(N_ROWS)),
        (make_regressor(loss="gamma"), CONTINUOUS_Y, None),
        (make_classifier(), np.ones(N_ROWS), None),
    ],
)
def test_invalid_input_raises_same_error_as_local_fit(estimator, y, weights):
    with pytest.raises(ValueError) as local_error:
        estimator.fit(X, y, weights)
    with pytest.raises(ValueError) as distributed_error:
        fit_on_workers(estimator, FitData(X, y, weights))
    assert str(distributed_error.value) == str(local_error.value)


def test_class_limit_applies_across_workers():
    with pytest.raises(ValueError, match="found 6,000"):
        data = FitData(np.zeros((6000, 1)), np.arange(6000))
        fit_on_workers(make_adaboost(n_estimators=1), data, [(0, 3000), (1, 6000)])


def test_mixed_device_types_raise():
    run_on_workers(
        2, lambda communicator: communicator.check_same_device(f"cuda:{communicator.rank}")
    )
    with pytest.raises(ValueError, match="device='cpu'"):
        run_on_workers(
            2,
            lambda communicator: communicator.check_same_device(
                ["cpu", "cuda:0"][communicator.rank]
            ),
        )


@pytest.mark.parametrize(
    "dependence", ["copies", "order", "customers", "groups", "slopes", "quantiles"]
)
def test_dependence_detection_matches_local_fit(monkeypatch, dependence):
    monkeypatch.setattr(trials, "MAX_SPLITS", 3)  # each round is slow with workers as threads
    rng, (X, y) = np.random.default_rng(0), make_customer_visits(N_ROWS // 5, numeric=True)
    model = GradientBoostingRegressor(learning_rate=0.3)
    row_indices = rng.permutation(N_ROWS)
    groups = None
    if dependence == "copies":
        X, y = make_independent_rows(N_ROWS, numeric=True)
        row_indices //= 2
    elif dependence in ("order", "quantiles"):
        (X, y), row_indices = make_time_series(N_ROWS, numeric=True), np.arange(N_ROWS)
    elif dependence == "groups":
        groups = X["customer"].to_numpy()[row_indices]
    elif dependence == "slopes":
        X["customer"], X["spend"] = (row_indices % 35).astype(str), rng.normal(size=N_ROWS)
        y = X["spend"].to_numpy() * (row_indices % 35 - 17)
    if dependence == "quantiles":
        model.set_params(loss="quantile", quantile=0.8, offset_column="x5")
    assert_distributed_fit_matches(
        model, FitData(X.iloc[row_indices], y[row_indices], groups=groups)
    )
