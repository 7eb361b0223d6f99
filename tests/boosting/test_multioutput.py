"""Multi-output regression: the scale of one target does not affect the others."""

import numpy as np
import pytest
from reference import make_table
from sklearn.metrics import r2_score

from accelboost import GradientBoostingRegressor


def make_two_targets(n_rows, seed=0):
    X, y = make_table(n_rows, 4, seed=seed)
    noisy = X[:, 1] / 3 + np.random.default_rng(seed + 9).normal(size=n_rows)
    return X, np.column_stack([noisy, y])


@pytest.mark.parametrize("strategy", ["per_class", "shared"])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
@pytest.mark.parametrize("units", [(2.0**40, 1), (2.0**-10, 2.0**20)], ids=str)
def test_multioutput_fit_is_equivariant_to_target_scale(strategy, loss, units):
    X, Y = make_two_targets(500)
    model = GradientBoostingRegressor(
        loss=loss, multi_strategy=strategy, n_estimators=60, early_stopping=True, n_iter_no_change=5
    )
    expected, scores = model.fit(X, Y).predict(X), model.validation_score_
    np.testing.assert_allclose(model.fit(X, Y * units).predict(X) / units, expected, atol=1e-5)
    np.testing.assert_allclose(model.validation_score_, scores, rtol=1e-5)


@pytest.mark.parametrize("strategy", ["auto", "shared"])
def test_large_noisy_target_does_not_degrade_small_target(strategy):
    (X, Y), (X_test, Y_test) = make_two_targets(2000), make_two_targets(2000, seed=1)
    predictions = (
        GradientBoostingRegressor(multi_strategy=strategy).fit(X, Y * [1e5, 1]).predict(X_test)
    )
    single_output_score = GradientBoostingRegressor().fit(X, Y[:, 1]).score(X_test, Y_test[:, 1])
    assert r2_score(Y_test[:, 1], predictions[:, 1]) > single_output_score - 0.03


def test_shared_tree_fits_poisson_targets_of_different_scales():
    X, Y = make_two_targets(3000)
    rates = np.exp(Y / 2)
    model = GradientBoostingRegressor(loss="poisson", multi_strategy="shared", n_estimators=40)
    assert r2_score(rates[:, 1], model.fit(X, rates * [1e6, 1]).predict(X)[:, 1]) > 0.8


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_constant_target_does_not_affect_other_outputs(loss):
    X, y = make_table(600)
    model = GradientBoostingRegressor(loss=loss, n_estimators=99, early_stopping=True)
    expected = model.fit(X, np.exp(y)).predict(X)
    predictions = model.fit(X, np.column_stack([np.exp(y), np.full(600, 0.1)])).predict(X)
    np.testing.assert_allclose(
        predictions, np.column_stack([expected, np.full(600, 0.1)]), rtol=1e-6
    )
