"""Rows are routed identically in float32 and float64, wherever float32 distinguishes the values."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from accelboost import AdaBoostRegressor, GradientBoostingRegressor
from accelboost.kernels.ops.thresholds import choose_threshold, get_rounding_limit

normal_floats = st.floats(1e-30, 1e30) | st.floats(-1e30, -1e-30)
MODELS = [
    GradientBoostingRegressor(n_estimators=20, min_samples_leaf=1, max_leaf_nodes=200),
    AdaBoostRegressor(n_estimators=5, max_depth=9),
]
parametrize_model = pytest.mark.parametrize("model", MODELS, ids=["binned", "exact"])


@settings(max_examples=300)
@given(normal_floats)
def test_rounding_limit_is_largest_float64_that_rounds_to_at_most_value(value):
    limit = get_rounding_limit(value)
    assert float(np.float32(limit)) <= value < float(np.float32(np.nextafter(limit, np.inf)))


@settings(max_examples=300)
@given(normal_floats, st.floats(1e-16, 10))
def test_threshold_separates_values_in_float64_and_float32(low, gap):
    high = np.nextafter(low + gap * abs(low), np.inf)
    threshold, float32_values = choose_threshold(low, high), np.float32([low, high]).tolist()
    assert low <= threshold < high
    assert (
        float32_values[0] <= threshold < float32_values[1] or float32_values[0] == float32_values[1]
    )


@parametrize_model
@pytest.mark.parametrize("n_rows", [2000, 70_000])
def test_float32_predictions_match_for_values_with_rounding_error(model, n_rows):
    rng = np.random.default_rng(0)
    hours, cents = rng.integers(0, 10**5, n_rows), rng.integers(1, 9, (n_rows, 3))
    X = np.column_stack(
        [np.cos(hours * np.pi / 12), np.sin(hours * 2 * np.pi / 7), (cents / 10).sum(1)]
    )
    model.fit(X, rng.normal(size=n_rows))
    np.testing.assert_array_equal(model.predict(X.astype(np.float32)), model.predict(X))


@parametrize_model
def test_float32_predictions_match_at_midpoints(model):
    x, x_test = np.arange(1, 200, 2)[:, None] / 10, np.arange(200)[:, None] / 10
    model.fit(x, np.random.default_rng(0).normal(size=100))
    np.testing.assert_array_equal(model.predict(x_test.astype(np.float32)), model.predict(x_test))


def test_float32_predictions_match_for_closely_spaced_values():
    X = np.random.default_rng(0).normal(1000, 1, size=(60_000, 1))
    model = MODELS[0].fit(X, X[:, 0])
    np.testing.assert_array_equal(model.predict(X.astype(np.float32)), model.predict(X))


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "values",
    [
        [0, 20180131, 20180132, 1e30],
        [0, 1.7e9, 1.7e9 + 1, 1.7e9 + 2],
        [0, 1.7e15, 1.7e15 + 1],
        1.7e9 + np.arange(9) / 1000,
        1 + np.arange(9) * 1e-12,
        [0, 1e-300, 1e-200, 1e-60, 1],
    ],
    ids=str,
)
def test_values_distinct_only_in_float64_are_split(values, container):
    X, y = np.repeat(values, 30)[:, None], np.repeat(np.arange(len(values)) % 2, 30)
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, l2_regularization=0)
    np.testing.assert_allclose(model.fit(container(X), y).predict(X), y, atol=1e-6)
