"""Survival, forest, multilabel, additive, interval and text models match on GPU and CPU."""

import numpy as np
import pytest
from gpu_helpers import (
    MAX_DEPTH,
    assert_close,
    check_against_cpu,
    clone_for_cpu,
    cupy,
    make_classifier,
    make_estimator,
    make_float32_table,
    make_regressor,
)
from reference import assert_same_trees, get_transforms

from accelboost import (
    AdditiveBoostingRegressor,
    GradientBoostingSurvival,
    RandomForestClassifier,
    RandomForestRegressor,
)
from accelboost.features.text.feature import TextFeature


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_survival_model_matches_cpu(loss):
    X, times = make_float32_table()
    y = np.c_[np.arange(len(X)) % 3 > 0, times.round(1) + 0.1]
    model = make_estimator(GradientBoostingSurvival, loss=loss, scoring="loss")
    expected = check_against_cpu(model, X, y)
    curves = model.predict_survival_function(cupy.asarray(X), [0.51, 1.03])
    assert_close(curves, expected.predict_survival_function(X, [0.51, 1.03]))
    assert model.score(cupy.asarray(X), cupy.asarray(y)) == expected.score(X, y)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_random_forest_matches_cpu(n_classes):
    estimator_class = RandomForestClassifier if n_classes else RandomForestRegressor
    model = estimator_class(2, max_depth=MAX_DEPTH, min_samples_split=0.2, oob_score=True)
    expected = check_against_cpu(model, *make_float32_table(n_classes))
    assert model.oob_score_ == pytest.approx(expected.oob_score_)


def test_multilabel_model_and_interactions_match_cpu():
    X, y = make_float32_table()
    expected = check_against_cpu(model := make_classifier(), X, np.c_[y > 1, y < 0.7])
    actual = model.predict_interactions(cupy.asarray(X[:40]))
    assert_close(actual, expected.predict_interactions(X[:40]))


def test_additive_model_matches_cpu():
    model = make_estimator(
        AdditiveBoostingRegressor, n_interactions=[(0, 1), (2, 4)], main_rounds=1
    )
    check_against_cpu(model, *make_float32_table())


def test_prediction_intervals_match_cpu():
    X, y = (array[:400] for array in make_float32_table())
    model = make_regressor(n_estimators=1, max_depth=2, intervals=True)
    expected = check_against_cpu(model, X, y)
    assert_close(model.predict_interval(cupy.asarray(X)), expected.predict_interval(X))


def test_text_features_match_cpu():
    X, y = (array[:400] for array in make_float32_table())
    texts = [" ".join(f"{column}at{value:.0f}" for column, value in enumerate(row)) for row in X]
    X_text, model = np.array(texts, object)[:, None], make_regressor(n_estimators=2, device="cuda")
    assert_same_trees(model.fit(X_text, y), expected := clone_for_cpu(model).fit(X_text, y))
    assert get_transforms(model, TextFeature) and model.device_.startswith("cuda")
    np.testing.assert_allclose(model.predict(X_text), expected.predict(X_text))
