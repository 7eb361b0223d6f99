"""Conformal prediction intervals."""

import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from reference import assert_same_trees
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from workers import fit_on_workers

from accelboost import (
    AdaBoostRegressor,
    AdditiveBoostingRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
    cross_validate,
    load,
)
from accelboost.data.fit_data import FitData


def make_heteroscedastic_data(n_rows, seed=0):
    """Return `X` and `y`, whose noise is four times as large where column 1 is positive."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, 2 * np.sin(X[:, 0]) + np.where(X[:, 1] > 0, 2, 0.5) * rng.normal(size=n_rows)


(X, Y), (X_TEST, Y_TEST) = make_heteroscedastic_data(4000), make_heteroscedastic_data(8000, seed=1)


def is_covered(intervals, y=Y_TEST):
    """Return whether each row's interval contains its `y`."""
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


def make_regressor(**parameters):
    return GradientBoostingRegressor(**{"n_estimators": 20, "intervals": True} | parameters)


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingRegressor(),
        AdditiveBoostingRegressor(n_interactions=1),
        make_regressor(),
        RandomForestRegressor(8, min_samples_leaf=20, intervals=True),
        AdaBoostRegressor(n_estimators=8, max_depth=4, intervals=True),
    ],
    ids=["default", "additive", "plain", "forest", "adaboost"],
)
def test_coverage_holds_and_width_scales_with_noise(model):
    model.fit(X, Y)
    for coverage in (0.5, 0.9):
        assert is_covered(model.predict_interval(X_TEST, coverage)).mean() == pytest.approx(
            coverage, abs=0.025
        )
    intervals, is_noisy = model.predict_interval(X_TEST), X_TEST[:, 1] > 0
    widths = intervals[:, 1] - intervals[:, 0]
    assert widths[is_noisy].mean() > 2 * widths[~is_noisy].mean()
    assert widths.mean() < 1.2 * 2 * 1.645 * 1.25  # the mean width of the true 90% interval
    assert np.abs((intervals.mean(axis=1) - model.predict(X_TEST)) / widths).max() < 0.03


def test_intervals_parameter_does_not_change_trees():
    assert_same_trees(make_regressor().fit(X, Y), make_regressor(intervals=False).fit(X, Y))


def test_coverage_holds_for_unseen_groups():
    def make_visits(seed):
        rng = np.random.default_rng(seed)
        customers = rng.permutation(np.arange(3000) // 5)
        customer_features, customer_effects = rng.normal(size=(600, 3)), rng.normal(size=600)
        return (
            customer_features[customers],
            customer_effects[customers] + rng.normal(0, 0.1, 3000),
            customers,
        )

    (X_train, y, customers), (X_test, y_test, _) = make_visits(0), make_visits(1)
    model = make_regressor(learning_rate=0.5).fit(X_train, y, groups=customers)
    assert is_covered(model.predict_interval(X_test), y_test).mean() == pytest.approx(0.9, abs=0.04)


def test_coverage_holds_with_validation_set_offsets_and_categories():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": [f"s{index}" for index in rng.integers(200, size=9000)]})
    offsets = rng.uniform(0, 4, 9000)
    counts = rng.poisson(np.exp(offsets + frame.shop.str.len() / 3))
    train_rows, validation_rows, test_rows = np.split(np.arange(9000), 3)
    validation = {
        "X_val": frame.iloc[validation_rows],
        "y_val": counts[validation_rows],
        "offset_val": offsets[validation_rows],
    }
    for fit_arguments in ({}, validation):
        model = make_regressor(loss="poisson").fit(
            frame.iloc[train_rows], counts[train_rows], offset=offsets[train_rows], **fit_arguments
        )
        intervals = model.predict_interval(frame.iloc[test_rows], offset=offsets[test_rows])
        assert is_covered(intervals, counts[test_rows]).mean() == pytest.approx(0.9, abs=0.025)
        assert intervals.min() == 0


def test_intervals_match_after_serialization_and_for_sparse_or_single_row(tmp_path):
    model = make_regressor().fit(X, Y)
    model.save(tmp_path / "model")
    expected = model.predict_interval(X_TEST[:50])
    for restored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.predict_interval(X_TEST[:50]), expected)
    assert_array_equal(model.predict_interval(scipy.sparse.csr_array(X_TEST[:50])), expected)
    assert_array_equal(model.predict_interval(X_TEST[:1]), expected[:1])
    linear_model = AdaBoostRegressor(LinearRegression(), n_estimators=2, intervals=True).fit(X, Y)
    assert (
        is_covered(pickle.loads(pickle.dumps(linear_model)).predict_interval(X_TEST)).mean() > 0.87
    )


def test_distributed_fit_gives_same_intervals():
    model = make_regressor(n_estimators=2)
    expected = clone(model).fit(X[:900], Y[:900]).predict_interval(X_TEST)
    for worker_model in fit_on_workers(model, FitData(X[:900], Y[:900])):
        assert_array_equal(worker_model.predict_interval(X_TEST), expected)


def test_invalid_or_unsupported_interval_requests_raise():
    model = make_regressor().fit(X[:50], Y[:50])
    for coverage in (0, 1, 90, np.nan, "0.9"):
        with pytest.raises(ValueError, match="coverage must be between 0 and 1"):
            model.predict_interval(X_TEST, coverage)
    with pytest.raises(ValueError, match="more held-out rows than the 50"):
        model.predict_interval(X_TEST, 0.99)
    with pytest.raises(TypeError, match="Dask collection"):
        model.predict_interval(dask.array.from_array(X_TEST))
    with pytest.raises(ValueError, match="intervals=True"):
        make_regressor(intervals=None).fit(X, Y).predict_interval(X_TEST)
    with pytest.raises(ValueError, match="needs one target"):
        make_regressor().fit(X, np.c_[Y, Y])


@pytest.mark.parametrize("dispersion", [0.0, 0.5])
@pytest.mark.parametrize("exposure", [0.5, 10])
def test_width_scales_with_offset(exposure, dispersion):
    rng = np.random.default_rng(0)

    def draw_counts(exposures):
        means = 2 * np.exp(0.3 * X[:, 0]) * exposures
        return rng.poisson(means * np.exp(dispersion * rng.normal(size=len(X))))

    exposures = rng.uniform(0.1, 1, len(X))
    model = make_regressor(loss="poisson", max_depth=2).fit(
        X, draw_counts(exposures), offset=np.log(exposures)
    )
    model = pickle.loads(pickle.dumps(model))
    intervals = model.predict_interval(X, offset=np.full(len(X), np.log(exposure)))
    assert 0.82 < is_covered(intervals, draw_counts(exposure)).mean() < 0.995


def test_interval_contains_prediction():
    model = make_regressor(learning_rate=0.5).fit(X, (X[:, 0] > 1) * np.abs(Y))
    predictions = model.predict(X_TEST)
    assert predictions.min() < 0 and is_covered(model.predict_interval(X_TEST), predictions).all()


def test_interval_is_asymmetric_for_skewed_errors():
    rng = np.random.default_rng(0)
    y, y_test = (table[:, 0] + rng.exponential(size=len(table)) for table in (X, X_TEST))
    model = make_regressor(max_depth=3, learning_rate=0.3).fit(X, y)
    (lower, upper), predictions = model.predict_interval(X_TEST).T, model.predict(X_TEST)
    assert np.mean(upper - predictions) > 1.8 * np.mean(predictions - lower)
    assert np.mean(y_test < lower) == pytest.approx(0.05, abs=0.025)
    assert np.mean(y_test > upper) == pytest.approx(0.05, abs=0.025)


def test_default_coverage_holds_where_the_final_model_is_better_than_the_trials():
    table, y = make_friedman1(12_000, n_features=5, noise=0.7, random_state=0)
    model = GradientBoostingRegressor(effort="low").fit(table[:4000], y[:4000])
    coverage = is_covered(model.predict_interval(table[4000:]), y[4000:]).mean()
    assert coverage == pytest.approx(0.9, abs=0.025)


def test_intervals_survive_refit_from_settings_cross_validation_and_warm_start():
    model = GradientBoostingRegressor(effort="low").fit(X[:1500], Y[:1500])
    expected = model.predict(X_TEST)
    refitted = GradientBoostingRegressor(**model.settings_).fit(X[:1500], Y[:1500])
    assert_array_equal(refitted.predict(X_TEST), expected)
    fold_model = cross_validate(make_regressor(), X, Y, cv=2).estimators[0]
    model.set_params(warm_start=True, n_estimators=model.n_iter_ + 5).fit(X[1500:], Y[1500:])
    for estimator in (refitted, fold_model, model):
        assert is_covered(estimator.predict_interval(X_TEST)).mean() == pytest.approx(0.9, abs=0.04)
    assert model.set_params(intervals=False).fit(X, Y)._fitted_result.calibration is None


@pytest.mark.parametrize(
    "model", [make_regressor(intervals=None), RandomForestRegressor(5, min_samples_leaf=20)]
)
def test_calibrate_intervals_restores_coverage_after_drift(model):
    expected = model.fit(X, Y).predict(X_TEST)
    drifted = 2 * Y_TEST + 1
    assert model.calibrate_intervals(X_TEST[:4000], drifted[:4000]) is model
    coverage = is_covered(model.predict_interval(X_TEST[4000:]), drifted[4000:]).mean()
    assert coverage == pytest.approx(0.9, abs=0.025)
    assert_array_equal(model.predict(X_TEST), expected)


def test_invalid_calibration_raises_and_keeps_the_intervals():
    model = make_regressor().fit(X[:300], Y[:300])
    expected = model.predict_interval(X[:5])
    for arguments, message in [
        ((X[:2], Y[:2]), "needs 3 rows, but X has 2"),
        ((X[:50], np.c_[Y, Y][:50]), "needs one target"),
        ((X[:50, :2], Y[:50]), "expecting 3 features"),
        ((X[:50], np.full(50, np.nan)), "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.calibrate_intervals(*arguments)
    assert_array_equal(model.predict_interval(X[:5]), expected)
    with pytest.raises(ValueError, match="calibrate_intervals needs offset="):
        model.fit(X[:300], Y[:300], offset=Y[:300]).calibrate_intervals(X, Y)
