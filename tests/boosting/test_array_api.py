"""The boosting loops under array-api-strict, on a device that forbids implicit transfers."""

import array_api_strict as strict
import numpy as np
import pytest
from reference import make_table
from sklearn.base import clone

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.tuning import tuner

DEVICE = strict.Device("device1")


def unwrap_arrays(value):
    if isinstance(value, tuple):
        items = map(unwrap_arrays, value)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if hasattr(value, "_array"):
        assert value.device == DEVICE
        return value._array
    return value


class StrictBackend(CpuBackend):
    """A backend that runs element-wise functions as uncompiled array API code."""

    name, xp, device = "strict", strict, DEVICE

    def asarray(self, array):
        return strict.asarray(array, device=DEVICE)

    def fetch_arrays(self, *arrays):
        return unwrap_arrays(arrays)

    def call_kernel(self, compiled, *arguments):
        return compiled(*unwrap_arrays(arguments))

    def map_rows(self, step, outputs, *inputs):
        results = step(strict, *inputs)
        for output, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            output[...] = strict.astype(strict.asarray(result, device=DEVICE), output.dtype)


LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        *(
            (AdaBoostClassifier(algorithm=name), n_classes)
            for name in ("samme", "real", "gentle", "logit")
            for n_classes in (2, 3)
        ),
        *((AdaBoostRegressor(loss=name), 0) for name in ("linear", "square", "exponential")),
        *((GradientBoostingRegressor(loss=name, quantile=0.7), 0) for name in LOSSES),
        (
            GradientBoostingRegressor(
                loss=lambda xp, y, score: (xp.tanh(score - y), 1.0), scoring="mae"
            ),
            0,
        ),
        (GradientBoostingClassifier(subsample=0.8, class_weight="balanced"), 2),
        (GradientBoostingClassifier(loss="exponential", scoring="roc_auc"), 2),
        (GradientBoostingClassifier(scoring="average_precision"), 3),
        (GradientBoostingClassifier(multi_strategy="shared"), 3),
        (GradientBoostingRanker(), 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_boosting_loops_conform_to_array_api_standard(monkeypatch, model, n_classes):
    X, y = make_table(600, 3, n_classes, missing=0.05)
    X[:, 1] = np.arange(600) % 40
    model.set_params(
        n_estimators=4,
        max_depth=2,
        early_stopping=True,
        validation_fraction=0.3,
        categorical_features=[1],
    )
    arguments = {
        "X": X,
        "y": y if n_classes else np.exp(y / 2),
        "sample_weight": np.random.default_rng(0).random(600),
    }
    if isinstance(model, GradientBoostingRanker):
        arguments["groups"] = np.arange(600) // 12
    expected = clone(model).fit(**arguments)
    monkeypatch.setattr(tuner, "open_backend", lambda *_, **__: StrictBackend())
    model.fit(**arguments)
    assert model.device_ == "strict"
    np.testing.assert_allclose(model.validation_score_, expected.validation_score_, rtol=1e-6)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-6)


def test_predictions_have_namespace_and_device_of_x():
    X, y = make_table(200, 3, 2)
    X_strict = strict.asarray(X, device=DEVICE)
    model = AdaBoostClassifier(n_estimators=5).fit(X_strict, strict.asarray(y, device=DEVICE))
    for method in (model.predict, model.predict_proba):
        assert method(X_strict).device == DEVICE
        np.testing.assert_array_equal(unwrap_arrays(method(X_strict)), method(X))
