"""Helpers that compare GPU and CPU results. Tables are small on the emulator, large on hardware."""

import emulator
import numpy as np
import pytest
from reference import assert_same_trees, make_table
from sklearn.base import clone

from accelboost import GradientBoostingClassifier, GradientBoostingRegressor

cupy = pytest.importorskip("cupy")

N_ROWS, N_COLUMNS, N_ROUNDS, MAX_DEPTH = (2500, 5, 3, 4) if emulator.ACTIVE else (150_000, 37, 8, 7)
PREDICTION_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function", "apply")

needs_hardware = pytest.mark.skipif(emulator.ACTIVE, reason="needs a real GPU")


def make_float32_table(n_classes=0):
    """Return float32 `X` with missing values, and `y`, which is positive if `n_classes` is 0."""
    X, y = make_table(N_ROWS, N_COLUMNS, n_classes, missing=0.05)
    return X.astype(np.float32), y if n_classes else np.exp(y / 2)


def make_estimator(estimator_class, **settings):
    return estimator_class(
        **{"n_estimators": N_ROUNDS, "max_depth": MAX_DEPTH, "min_samples_leaf": 2} | settings
    )


def make_classifier(**settings):
    return make_estimator(GradientBoostingClassifier, **settings)


def make_regressor(**settings):
    return make_estimator(GradientBoostingRegressor, **settings)


def clone_for_cpu(model):
    return clone(model).set_params(device="cpu")


def assert_close(actual, expected):
    """Assert that `actual` is a CuPy array with the dtype and values of `expected`."""
    assert isinstance(actual, cupy.ndarray) and actual.dtype == expected.dtype
    np.testing.assert_allclose(actual.get(), expected, rtol=1e-12, atol=1e-14)


def check_against_cpu(model, X, y, compare_trees=assert_same_trees, **fit_params):
    """Fit `model` on CuPy arrays, assert that it matches a CPU fit, and return the CPU model."""
    expected = clone_for_cpu(model).fit(X, y, **fit_params)
    gpu_fit_params = {name: cupy.asarray(value) for name, value in fit_params.items()}
    model.fit(X_gpu := cupy.asarray(X), cupy.asarray(y), **gpu_fit_params)
    assert model.device_.startswith("cuda")
    compare_trees(model, expected)
    for method in filter(lambda name: hasattr(model, name), PREDICTION_METHODS):
        assert_close(getattr(model, method)(X_gpu), getattr(expected, method)(X))
    np.testing.assert_allclose(model.train_score_, expected.train_score_, rtol=1e-9)
    np.testing.assert_allclose(model.validation_score_, expected.validation_score_, rtol=1e-9)
    return expected
