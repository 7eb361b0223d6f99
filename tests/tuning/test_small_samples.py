"""Tests of default fits on small datasets, rare classes and rare labels."""

import numpy as np
import pytest
from reference import assert_same_trees
from sklearn.metrics import log_loss, root_mean_squared_error
from workers import assert_distributed_fit_matches

from accelboost import (
    AdditiveBoostingClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from accelboost.data.fit_data import FitData

N_TEST_ROWS = 20_000


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("positive_count", [1, 2, 9])
def test_predicted_rate_of_a_rare_class_is_calibrated(positive_count, has_groups):
    rng = np.random.default_rng(positive_count)
    X = rng.normal(size=(2000 + N_TEST_ROWS, 6))
    latent = X[:, 0] + rng.logistic(size=len(X))
    y = latent >= np.sort(latent[:2000])[-positive_count]
    groups = np.arange(2000) // 2 if has_groups else None
    model = GradientBoostingClassifier().fit(X[:2000], y[:2000], groups=groups)
    rate, probabilities = positive_count / 2000, model.predict_proba(X[2000:])[:, 1]
    assert 0.6 * rate < probabilities.mean() < 1.3 * rate
    assert log_loss(y[2000:], probabilities) < 1.05 * log_loss(y[2000:], np.full(N_TEST_ROWS, rate))


@pytest.mark.parametrize("row_count", [6, 15, 25, 60])
def test_small_noise_dataset_scores_close_to_a_constant_baseline(row_count):
    rng = np.random.default_rng(row_count)
    X, y = rng.normal(size=(2000, 5)), rng.normal(size=2000)
    model = GradientBoostingRegressor().fit(X[:row_count], y[:row_count])
    actual, constant = (
        root_mean_squared_error(y[100:], predictions)
        for predictions in (model.predict(X[100:]), np.full(1900, y[:row_count].mean()))
    )
    assert actual < 1.1 * constant


@pytest.mark.parametrize(("row_count", "positive_count"), [(2000, 1), (2000, 9), (16, 8)])
def test_additive_model_of_noise_scores_close_to_a_constant_baseline(row_count, positive_count):
    X = np.random.default_rng(0).normal(size=(row_count + 5000, 5))
    y, rate = np.arange(row_count) < positive_count, positive_count / row_count
    probabilities = AdditiveBoostingClassifier().fit(X[:row_count], y).predict_proba(X[row_count:])
    entropy = -np.mean(np.log(probabilities) @ [1 - rate, rate])
    assert entropy < -1.1 * np.log([1 - rate, rate]) @ [1 - rate, rate]


def test_small_dataset_with_a_strong_signal_is_learned():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    assert GradientBoostingRegressor().fit(X[:25], X[:25, 0]).score(X, X[:, 0]) > 0.7


def make_multilabel_data(noise_rate, row_count=2400):
    """Return `X` and a multilabel `y` with one informative label and six noise labels."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 3))
    return X, np.c_[X[:, 0] * X[:, 1] > 0, rng.random((row_count, 6)) < noise_rate].astype(int)


@pytest.mark.parametrize("noise_rate", [0.002, 0.4])
def test_noise_labels_and_informative_labels_are_tuned_independently(noise_rate):
    X, labels = make_multilabel_data(noise_rate)
    model = GradientBoostingClassifier(effort="low").fit(X[:1200], labels[:1200])
    probabilities = model.predict_proba(X[1200:])
    assert log_loss(labels[1200:, 0], probabilities[:, 0]) < 0.06
    noise = labels[1200:, 1:].ravel()
    constant = np.tile(labels[:1200, 1:].mean(axis=0), 1200)
    assert log_loss(noise, probabilities[:, 1:].ravel()) < 1.05 * log_loss(noise, constant)
    refit = GradientBoostingClassifier(**model.settings_).fit(X[:1200], labels[:1200])
    assert_same_trees(refit, model)


@pytest.mark.parametrize("strategy", ["per_class", "shared"])
def test_label_rounds_limits_the_rounds_of_each_label(strategy):
    X, labels = make_multilabel_data(0.4, row_count=900)
    model = GradientBoostingClassifier(
        n_estimators=6, label_rounds=[None, 2], multi_strategy=strategy
    )
    stages = list(model.fit(X, labels[:, :2]).staged_decision_function(X))
    changes = np.abs(np.diff(stages, axis=0)).max(axis=1)
    assert changes[:, 0].all() and changes[0, 1] and not changes[1:, 1].any()
    assert_distributed_fit_matches(model, FitData(X, labels[:, :2]))
    with pytest.raises(ValueError, match="label_rounds needs a multilabel y"):
        model.fit(X, labels[:, 0])
