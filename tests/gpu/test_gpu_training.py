"""Weights, categories, defaults and edge-case work sizes produce the same model on GPU and CPU."""

import numpy as np
import pytest
import scipy.sparse
from gpu_helpers import (
    N_ROWS,
    assert_close,
    check_against_cpu,
    clone_for_cpu,
    cupy,
    make_classifier,
    make_estimator,
    make_float32_table,
    make_regressor,
)
from reference import assert_same_trees, make_table
from sklearn.naive_bayes import GaussianNB

from accelboost import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from accelboost.learners import quantizers
from accelboost.learners.growers import base as growth
from accelboost.tuning import trials


@pytest.mark.parametrize("strategy", ["per_class", "shared"])
def test_multi_output_regression_matches_cpu(strategy):
    X, y = make_float32_table()
    check_against_cpu(make_regressor(multi_strategy=strategy), X, np.column_stack([y, np.log(y)]))


def test_weights_offsets_and_validation_data_match_cpu():
    X, y = make_float32_table()
    weights, offset = np.arange(N_ROWS) % 4, np.cos(np.arange(N_ROWS))
    training = {"X": X, "y": y, "sample_weight": weights, "offset": offset}
    validation = {f"{name}_val": value[:300] for name, value in training.items()}
    check_against_cpu(make_regressor(scoring="mae"), **training, **validation)


@pytest.mark.parametrize(
    ("estimator_class", "n_classes"),
    [(GradientBoostingClassifier, 3), (GradientBoostingRegressor, 0)],
)
def test_auto_settings_match_cpu(monkeypatch, estimator_class, n_classes):
    monkeypatch.setattr(trials, "SCARCE_SPLITS", 3)  # each split is slow on the emulator
    X, y = make_table(40, 2, n_classes, levels=6)
    expected = check_against_cpu(model := estimator_class(), X.astype(np.float32), y)
    assert model.settings_ == expected.settings_


@pytest.mark.parametrize(("n_classes", "subsample"), [(2, 0.7), (3, 1.0)])
def test_root_histogram_cache_matches_cpu(monkeypatch, n_classes, subsample):
    monkeypatch.setattr(quantizers, "FIVE_BIT_MIN_ROWS", 0)
    check_against_cpu(
        make_classifier(max_depth=2, subsample=subsample), *make_float32_table(n_classes)
    )


@pytest.mark.parametrize(
    "tree_limits", [{"max_depth": 3}, {"max_leaf_nodes": 6, "path_smoothing": 9.0}], ids=str
)
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def test_batched_class_trees_match_cpu(monkeypatch, tree_limits, layout):
    """Five class trees, and their validation scores, are processed in batches of three and two."""
    monkeypatch.setattr(quantizers, "FIVE_BIT_MIN_ROWS", 0)
    monkeypatch.setattr(quantizers, "MAX_STACK_SIZE", 3)
    X, y = make_float32_table(5)
    X = layout(np.nan_to_num(X))
    model = make_classifier(n_estimators=2, device="cuda", **tree_limits)
    validation = {"X_val": X[:300], "y_val": y[:300]}
    expected = clone_for_cpu(model).fit(X, y, **validation)
    assert_same_trees(model.fit(X, y, **validation), expected)
    np.testing.assert_allclose(model.validation_score_, expected.validation_score_, rtol=1e-9)


def test_more_rounds_than_device_buffer_capacity_match_cpu():
    X, y = make_table(100, 2)
    check_against_cpu(make_regressor(n_estimators=35, max_depth=2), X.astype(np.float32), y)


def test_ranker_matches_cpu():
    model = make_estimator(GradientBoostingRanker, early_stopping=True, validation_fraction=0.3)
    (X, y), groups = make_float32_table(4), np.arange(N_ROWS) % (N_ROWS // 10)
    expected = check_against_cpu(model, X, y, groups=groups).score(X, y, groups=groups)
    X, y, groups = map(cupy.asarray, (X, y, groups))
    assert model.score(X, y, groups=groups) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_categorical_features_match_cpu(n_classes):
    X, y = make_float32_table(n_classes)
    X[:, 0], X[:, 1] = np.floor(X[:, 0]), (np.arange(N_ROWS) + y) % 35
    X[:, 2] = np.arange(N_ROWS) % 133
    model = make_classifier(
        categorical_features=[0, 1, 2], category_pairs=True, multi_strategy="shared"
    )
    check_against_cpu(model, X, y)


@pytest.mark.parametrize(
    ("n_columns", "max_bins", "n_classes"), [(1, 255, 2), (35, 255, 2), (5, 2000, 2), (5, 255, 9)]
)
def test_histograms_with_multiple_feature_blocks_match_cpu(n_columns, max_bins, n_classes):
    X, y = make_table(N_ROWS, n_columns, n_classes)
    check_against_cpu(AdaBoostClassifier(n_estimators=1, max_bins=max_bins), X, y)


def test_row_count_above_packed_count_and_bin_sample_limits_matches_cpu():
    X, y = make_table(max(N_ROWS, 60_000), 1, 2)
    check_against_cpu(make_classifier(n_estimators=2, max_depth=2), X, y)


@pytest.mark.parametrize(
    "tree_limits", [{"max_depth": 5}, {"max_depth": None, "max_leaf_nodes": 12}], ids=str
)
def test_undersized_histogram_pool_matches_cpu(monkeypatch, tree_limits):
    monkeypatch.setattr(growth, "MAX_SLOTS", 4)
    check_against_cpu(make_regressor(n_estimators=1, **tree_limits), *make_float32_table())


def test_warm_start_with_callbacks_matches_cpu():
    X, y = make_float32_table(2)
    model, snapshot_rounds = make_classifier(n_estimators=1, warm_start=True), []
    model.fit(X_gpu := cupy.asarray(X), y)
    model.set_params(
        n_estimators=3,
        callbacks=lambda progress: snapshot_rounds.append(progress.snapshot().n_iter_),
    )
    assert_same_trees(model.fit(X_gpu, y), make_classifier(n_estimators=3, device="cpu").fit(X, y))
    assert snapshot_rounds == [2, 3]


def test_external_estimator_matches_cpu():
    X, y = make_float32_table(2)
    X, model = np.nan_to_num(X), AdaBoostClassifier(GaussianNB(), n_estimators=2)
    expected = clone_for_cpu(model).fit(X, y).predict_proba(X)
    assert_close(model.fit(X_gpu := cupy.asarray(X), y).predict_proba(X_gpu), expected)


@pytest.mark.parametrize("dependence", ["groups", "copies", "runs"])
def test_validation_split_of_dependent_rows_matches_cpu(dependence):
    (X, y), fit_params, group_ids = make_float32_table(), {}, np.arange(N_ROWS) // 4
    if dependence == "groups":
        fit_params["groups"] = group_ids
    elif dependence == "copies":
        X, y = X[group_ids], y[group_ids]
    else:
        X, y = np.nan_to_num(X).cumsum(axis=0), (y - y.mean()).cumsum()
    check_against_cpu(make_regressor(early_stopping=True), X, y, **fit_params)
