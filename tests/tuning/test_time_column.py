"""Detection of the time column and of series, and validation on the latest rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from panels import make_panel, split_last_months
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as compute_rmse
from workers import assert_distributed_fit_matches

from accelboost import (
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    cross_validate,
)
from accelboost.backends.communicator import Communicator
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.data.dataset import Dataset
from accelboost.data.dependence import detect_dependence, series
from accelboost.data.dependence.time_column import TimeRequest
from accelboost.data.fit_data import FitData
from accelboost.data.holdout import generate_time_splits
from accelboost.data.tables.inference import infer_schema
from accelboost.data.tables.opening import open_table

X, Y = make_panel()
X_TRAIN, Y_TRAIN, X_TEST, Y_TEST = split_last_months(X, Y)
RNG = np.random.default_rng(0)
STEPS, SERIES = np.divmod(np.arange(600), 30)
NOISE = RNG.normal(size=600)


def detect(table, time_column="auto", **fields):
    """Return the annotated rows and the findings for a table with random targets."""
    table = open_table(table)
    targets = np.random.default_rng(0).normal(size=(1, table.n_rows))
    rows = Dataset(CpuBackend(), Communicator(), table, np.empty(0, np.uint32), targets, **fields)
    schema = infer_schema(table, "from_dtype", rows.communicator)[0]
    return detect_dependence(rows, schema, True, TimeRequest(time_column))


def make_dates(days):
    return pd.Timestamp("2020") + pd.to_timedelta(days, "D")


@pytest.mark.parametrize(
    ("columns", "expected_time", "expected_series"),
    [
        ({"firm": SERIES, "year": 63 + STEPS}, "year", (0,)),
        ({"firm": SERIES, "anno": 1990 + STEPS}, "anno", (0,)),
        ({"a": SERIES % 5, "b": (SERIES // 5).astype(str) + "x", "week": STEPS}, "week", (0, 1)),
        ({"year": 2000 + STEPS, "age": RNG.integers(900, size=600)}, "year", ()),
        ({"birth_date": make_dates(900 + SERIES), "sold": make_dates(np.arange(600))}, "sold", ()),
        ({"year_built": RNG.integers(1900, 2020, 600)}, None, ()),
        ({"plane_year": RNG.integers(1990, 2020, 600)}, None, ()),
        ({"year": 2020 - RNG.exponential(6, 600).round()}, None, ()),
        ({"month": RNG.integers(1, 13, 600), "time": RNG.exponential(50, 600).round()}, None, ()),
        ({"dose": STEPS, "subject": SERIES}, None, ()),
        ({"cancelled": pd.Series(make_dates(STEPS)).mask(NOISE > 0)}, None, ()),
    ],
)
def test_time_column_and_series_are_detected_in_shuffled_rows(
    columns, expected_time, expected_series
):
    dependence = detect(pd.DataFrame(columns).assign(x=NOISE).sample(frac=1, random_state=0))[1]
    assert dependence.time_column == expected_time
    assert tuple(sorted(dependence.series_columns)) == expected_series


def test_years_are_detected_in_an_array_and_in_a_window_of_a_large_table(monkeypatch):
    monkeypatch.setattr(series, "WINDOW_ROWS", 20)
    dependence = detect(np.c_[NOISE, SERIES, 2000 + STEPS])[1]
    assert (dependence.time_column, dependence.series_columns) == (2, (1,))


@settings(max_examples=40)
@given(st.lists(st.integers(-1, 30), min_size=6, max_size=80), st.floats(0.01, 0.6))
def test_validation_rows_are_later_than_training_rows(values, fraction):
    times = np.where(np.array([*values, 0, 1]) < 0, np.nan, [*values, 0, 1])
    rows, end = detect(times[:, None], 0)[0], np.inf
    splits = list(generate_time_splits(rows, fraction))
    assert splits
    for training, validation in splits:
        earlier, later = times[training.source_indices], times[validation.source_indices]
        assert np.nan_to_num(earlier, nan=-1).max() < later.min() and later.max() < end
        assert len(earlier) + len(later) == np.sum(~(times >= end))
        end = later.min()


def test_groups_turn_detection_off_and_are_not_divided_by_an_explicit_column():
    table, groups = pd.DataFrame({"sold": make_dates(np.arange(600))}), np.arange(600) // 7
    assert detect(table, groups=groups.astype(np.int32))[1].time_column is None
    rows = detect(table, "sold", groups=groups.astype(np.int32))[0]
    training, validation = next(generate_time_splits(rows, 0.1))
    assert training.groups.max() < validation.groups.min()


@pytest.mark.parametrize("estimator", [GradientBoostingRegressor, AdaBoostRegressor])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("absent", "time_column refers to 'absent'"),
        ("constant", "time_column 'constant' is constant"),
        ("empty", "time_column 'empty' is constant or missing"),
        ("shop", "time_column 'shop' holds categories that have no order"),
    ],
)
def test_invalid_time_column_raises(estimator, column, message):
    with pytest.raises(ValueError, match=message):
        estimator(n_estimators=2, time_column=column).fit(X.assign(constant=1, empty=np.nan), Y)


@pytest.fixture(scope="module")
def default_model():
    order = RNG.permutation(len(Y_TRAIN))
    return GradientBoostingRegressor().fit(X_TRAIN.iloc[order], Y_TRAIN[order])


def test_default_fit_continues_the_trend_of_each_series(default_model):
    assert default_model.settings_["time_column"] == "month"
    assert default_model.settings_["trend"] == "series"
    assert compute_rmse(Y_TEST, default_model.predict(X_TEST)) < 1.5
    lower, upper = default_model.predict_interval(X_TEST).T
    assert np.mean((lower <= Y_TEST) & (upper >= Y_TEST)) > 0.8


def test_settings_reproduce_a_forecast():
    model = GradientBoostingRegressor(learning_rate=0.2).fit(X_TRAIN, Y_TRAIN)
    refitted = GradientBoostingRegressor(**model.settings_).fit(X_TRAIN, Y_TRAIN)
    assert_array_equal(refitted.predict(X), model.predict(X))


def test_validation_score_is_that_of_later_rows():
    table = pd.DataFrame({"sold": make_dates(np.arange(600))})
    y = NOISE + 10 * (np.arange(600) >= 540)
    model = GradientBoostingRegressor(n_estimators=5, early_stopping=True)
    order = RNG.permutation(600)
    assert model.fit(table.iloc[order], y[order]).validation_score_.min() > 40
    assert GradientBoostingRegressor().fit(table, y).validation_score_.min() > 40 / 3


@pytest.mark.parametrize("n_days", [370, 420, 800])
def test_month_does_not_absorb_a_trend(n_days):
    days = np.arange(n_days + 40)
    table, y = pd.DataFrame({"day": make_dates(days)}), days / 10 + RNG.normal(size=len(days))
    model = GradientBoostingRegressor(learning_rate=0.2).fit(table[:n_days], y[:n_days])
    assert compute_rmse(days[n_days:] / 10, model.predict(table[n_days:])) < 1


def test_classifier_extrapolates_a_drifting_rate():
    rng, days = np.random.default_rng(0), np.linspace(0, 300, 4000)
    table = pd.DataFrame({"day": make_dates(days), "x": rng.normal(size=4000)})
    y = rng.logistic(size=4000) < table["x"] + (days - 200) / 40

    def measure_loss(**parameters):
        model = GradientBoostingClassifier(effort="low", **parameters).fit(table[:2800], y[:2800])
        return log_loss(y[2800:], model.predict_proba(table[2800:]))

    assert measure_loss() < 0.9 * measure_loss(linear_base=False)


def test_cross_validate_predicts_each_window_from_earlier_rows():
    model = GradientBoostingRegressor(n_estimators=5, linear_base=True)
    result = cross_validate(model, X, Y, cv=3)
    assert_array_equal(np.isnan(result.predictions), np.arange(len(Y)) < len(Y) // 2)
    leaked = np.where(np.arange(len(Y)) >= len(Y) * 5 // 6, 1e3, Y)
    assert_array_equal(
        cross_validate(model, X, leaked, cv=3).curves["loss"][:2], result.curves["loss"][:2]
    )
    unordered = cross_validate(model.set_params(time_column=None), X, Y, cv=3)
    assert not np.isnan(unordered.predictions).any()


def test_distributed_default_fit_matches_local_fit():
    table, y = make_panel(n_series=36, n_times=25)
    model = GradientBoostingRegressor(learning_rate=0.5, max_leaf_nodes=4, calendar_features=False)
    model.set_params(validation_fraction=0.4, level_window=0.1, half_life=0.2)
    assert_distributed_fit_matches(model, FitData(table, y))


@pytest.mark.parametrize("placeholder", [pd.NaT, pd.Timestamp("1900"), pd.Timestamp("9999-12-31")])
def test_placeholder_dates_do_not_distort_the_trend(placeholder):
    months = X_TRAIN["month"].mask(np.arange(len(Y_TRAIN)) % 97 == 0, placeholder)
    model = GradientBoostingRegressor(learning_rate=0.2).fit(X_TRAIN.assign(month=months), Y_TRAIN)
    assert compute_rmse(Y_TEST, model.predict(X_TEST)) < 2.5
