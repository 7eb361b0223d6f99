"""Warm starts with an automatic number of rounds: on new rows, and from a checkpoint."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from panels import make_panel
from workers import fit_on_workers

import accelboost
from accelboost import (
    AdditiveBoostingRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from accelboost.data.fit_data import FitData


def make_data(seed, slope, n_rows=900):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, np.sin(2 * X[:, 0]) + slope * X[:, 1] + 0.3 * rng.normal(size=n_rows)


@pytest.fixture(scope="module")
def old_model():
    return GradientBoostingRegressor(effort="low", warm_start=True).fit(*make_data(0, 0))


def test_new_relationship_is_learned_and_intervals_are_renewed(old_model, tmp_path):
    old_model.save(tmp_path / "model")
    model = accelboost.load(tmp_path / "model").fit(*make_data(1, 2))
    X, y = make_data(2, 2)
    assert model.n_iter_ > old_model.n_iter_ and model.score(X, y) > 0.9
    assert_array_equal(list(model.staged_predict(X))[old_model.n_iter_ - 1], old_model.predict(X))
    assert pd.Series(y).between(*model.predict_interval(X).T).mean() == pytest.approx(0.9, abs=0.05)


def test_rows_with_nothing_new_add_few_rounds(old_model):
    X, y = make_data(0, 0)
    assert copy.copy(old_model).fit(X[::-1], y[::-1]).n_iter_ == old_model.n_iter_
    model, test_data = copy.copy(old_model).fit(*make_data(1, 0)), make_data(2, 0)
    assert model.n_iter_ < 1.3 * old_model.n_iter_
    assert model.score(*test_data) > old_model.score(*test_data) - 0.01


def test_validation_set_stops_retraining(old_model):
    X_val, y_val = make_data(2, 2)
    model = copy.copy(old_model).fit(*make_data(1, 2), X_val=X_val, y_val=y_val)
    assert model.score(*make_data(3, 2)) > 0.9


@pytest.mark.parametrize("estimator", [GradientBoostingClassifier, AdditiveBoostingRegressor])
def test_other_estimators_retrain(estimator):
    def make_task(seed, slope):
        X, y = make_data(seed, slope)
        return X, y > 0 if estimator is GradientBoostingClassifier else y

    model = estimator(learning_rate=0.2, warm_start=True).fit(*make_task(0, 0))
    assert model.fit(*make_task(1, 2)).score(*make_task(2, 2)) > 0.85


@pytest.mark.parametrize("first_month", [0, 40], ids=["growing table", "new rows only"])
def test_level_shift_in_the_latest_rows_is_learned(first_month):
    X, y = make_panel(n_series=60, n_times=42)
    months = np.arange(len(y)) // 60
    y, is_old = y + 15 * (months >= 40), months < 40
    model = GradientBoostingRegressor(learning_rate=0.2, warm_start=True).fit(X[is_old], y[is_old])
    is_new = (months >= first_month) & (months <= 40)
    model.fit(X[is_new], y[is_new])
    assert model.settings_["time_column"] == "month"
    assert abs(np.mean((model.predict(X) - y)[months == 41])) < 5


@pytest.mark.parametrize("is_retraining", [False, True])
def test_resumed_checkpoint_ends_in_the_same_model_and_intervals(
    is_retraining, old_model, tmp_path
):
    (X, y), path = make_data(1, 2), tmp_path / "checkpoint"
    model = copy.copy(old_model) if is_retraining else GradientBoostingRegressor(effort="low")
    n_saved = 10 + is_retraining * old_model.n_iter_

    def save_snapshot(progress):
        if progress.n_iter == n_saved:
            progress.snapshot().save(path)

    model.set_params(callbacks=save_snapshot).fit(X, y)
    resumed = accelboost.load(path).set_params(warm_start=True)
    assert resumed.predict_interval(X).shape == (len(X), 2)
    assert_array_equal(resumed.fit(X, y).predict(X), model.predict(X))
    assert_array_equal(resumed.predict_interval(X), model.predict_interval(X))


def test_distributed_retraining_matches_local(old_model):
    model = copy.copy(old_model).set_params(learning_rate=0.6, max_leaf_nodes=3)
    X, y = make_data(1, 0.3)
    expected = copy.copy(model).fit(X, y)
    assert expected.n_iter_ > old_model.n_iter_
    for actual in fit_on_workers(model, FitData(X, y), [(0, 301), (1, 900)], n_workers=2):
        assert_array_equal(actual.predict_interval(X), expected.predict_interval(X))
        assert actual._fitted_result.row_summary == expected._fitted_result.row_summary
