"""Methods and attributes of a fitted model, with CuPy input."""

import pickle

import numpy as np
import pytest
from gpu_helpers import (
    N_ROUNDS,
    assert_close,
    clone_for_cpu,
    cupy,
    make_estimator,
    make_float32_table,
)

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    load,
)

STAGED_METHODS = ["staged_predict", "staged_predict_proba", "staged_decision_function"]


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (AdaBoostClassifier(n_estimators=N_ROUNDS, max_bins=255), 3),
        (AdaBoostRegressor(n_estimators=N_ROUNDS, max_bins=255), 0),
        (make_estimator(GradientBoostingClassifier), 2),
        (make_estimator(GradientBoostingRegressor), 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_staged_methods_scores_and_attributes_match_cpu(model, n_classes):
    X, y = make_float32_table(n_classes)
    expected, gpu_data = clone_for_cpu(model).fit(X, y), (cupy.asarray(X), cupy.asarray(y))
    model.fit(*gpu_data)
    for method in filter(lambda name: hasattr(model, name), STAGED_METHODS):
        for stages in zip(
            getattr(model, method)(gpu_data[0]), getattr(expected, method)(X), strict=True
        ):
            assert_close(*stages)
    assert model.score(*gpu_data) == pytest.approx(expected.score(X, y), rel=1e-12)
    assert list(model.staged_score(*gpu_data)) == pytest.approx(list(expected.staged_score(X, y)))
    for name in ("feature_importances_", "estimator_errors_", "row_weights_"):
        if hasattr(expected, name):
            np.testing.assert_allclose(cupy.asnumpy(getattr(model, name)), getattr(expected, name))


def test_contributions_and_probabilities_with_offset_match_cpu():
    X, y = make_float32_table(3)
    X[:, 0] = np.floor(X[:, 0])
    model = make_estimator(GradientBoostingClassifier, categorical_features=[0], device="cpu").fit(
        X, y
    )
    X, offset = X[:500], np.cos(np.arange(1500.0)).reshape(500, 3)
    methods = (model.predict_contributions, model.predict_proba)
    expected = [method(X, offset=offset) for method in methods]
    model.set_params(device="auto")
    for method, expected_output in zip(methods, expected, strict=True):
        assert_close(method(cupy.asarray(X), offset=cupy.asarray(offset)), expected_output)


def test_saved_or_pickled_gpu_model_loads_on_cpu(tmp_path):
    X, y = make_float32_table(2)
    model = make_estimator(GradientBoostingClassifier).fit(cupy.asarray(X), y)
    expected = model.decision_function(cupy.asarray(X)).get()
    model.save(tmp_path / "model")
    pickled = pickle.dumps(model)
    assert b"cupy" not in pickled
    for loaded in (load(tmp_path / "model"), pickle.loads(pickled)):
        np.testing.assert_array_equal(
            loaded.set_params(device="cpu").decision_function(X), expected
        )
