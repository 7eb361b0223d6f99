"""Tests of calendar features, and of extrapolation beyond the training dates."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from reference import get_transforms

from accelboost import GradientBoostingRegressor, plot
from accelboost.features.calendar.components import CalendarComponent
from accelboost.features.calendar.feature import CalendarFeature

RNG = np.random.default_rng(0)
DAYS, X, NOISE = np.sort(RNG.uniform(0, 900, 5000)), *RNG.normal(size=(2, 5000))
FRAME = pd.DataFrame({"sold": pd.Timestamp("2020") + pd.to_timedelta(DAYS, "D"), "x": X})
SOLD, IS_TRAIN = FRAME["sold"].dt, DAYS < 800
PERIODIC_SIGNAL = (3.0 * (SOLD.hour > 17) + 3.0 * (SOLD.day_of_week == 2)).to_numpy()


def fit_regressor(signal, **parameters):
    model = GradientBoostingRegressor(n_estimators=80, **parameters)
    return model.fit(FRAME[IS_TRAIN], (signal + X + NOISE / 2)[IS_TRAIN])


def compute_future_rmse(signal):
    """Return the RMSE against the noiseless target on the rows after the training period."""
    return np.sqrt(np.mean((fit_regressor(signal).predict(FRAME) - signal - X)[~IS_TRAIN] ** 2))


@given(st.datetimes())
def test_calendar_components_match_datetime(timestamp):
    timestamp = timestamp.replace(microsecond=0)
    microseconds = np.array([np.datetime64(timestamp, "us").astype(np.int64), np.nan])
    expected = {
        CalendarComponent.HOUR: (timestamp.hour * 60 + timestamp.minute) / 60,
        CalendarComponent.WEEKDAY: timestamp.weekday(),
        CalendarComponent.DAY_OF_MONTH: timestamp.day,
        CalendarComponent.MONTH: timestamp.month,
        CalendarComponent.DAY_OF_YEAR: datetime.date(2020, timestamp.month, timestamp.day)
        .timetuple()
        .tm_yday,
    }
    for component in CalendarComponent:
        np.testing.assert_array_equal(
            component.extract_from(microseconds), [expected[component], np.nan]
        )


@pytest.mark.parametrize(
    "signal",
    [
        PERIODIC_SIGNAL,
        4.0 * (SOLD.day == 25),
        4.0 * (SOLD.month == 5),
        8.0 * (DAYS > 500),
        3.0 * (DAYS > 760),
    ],
    ids=["hour and weekday", "payday", "season", "step", "late step"],
)
def test_seasonal_and_step_effects_generalize_to_future_rows(signal):
    assert compute_future_rmse(np.asarray(signal)) < 0.4


def test_trend_is_extrapolated_from_its_final_level():
    assert compute_future_rmse(np.minimum(DAYS, 800) / 80) < 0.5


def test_noise_of_the_last_days_is_not_extrapolated():
    period_noise = np.random.default_rng(1).normal(0, 2, 180)
    period_noise[159], period_noise[160:] = 4, 0
    signal = period_noise[DAYS.astype(int) // 5]
    model = fit_regressor(signal)
    assert abs(np.mean((model.predict(FRAME) - X)[~IS_TRAIN])) < 1
    assert model.score(FRAME[IS_TRAIN], (signal + X)[IS_TRAIN]) > 0.75


def test_only_cycles_covered_by_the_data_become_features():
    def get_components(frame, **parameters):
        model = GradientBoostingRegressor(n_estimators=1, **parameters).fit(
            frame, NOISE[: len(frame)]
        )
        return [feature.component for feature in get_transforms(model, CalendarFeature).values()]

    assert get_components(FRAME) == list(CalendarComponent)
    assert get_components(FRAME, calendar_features=["month", "hour"]) == ["hour", "month"]
    assert get_components(FRAME, calendar_features=False) == []
    assert get_components(FRAME[DAYS < 200].assign(sold=SOLD.normalize())) == [
        "weekday",
        "day of month",
    ]


def test_calendar_features_are_named_and_attributed_to_their_column():
    model = fit_regressor(PERIODIC_SIGNAL)
    assert {"sold (hour)", "sold (weekday)"} <= set(model.trees_to_frame()["feature"])
    assert model.feature_importances_.shape == (2,) and model.feature_importances_[0] > 0.6
    contributions = model.predict_contributions(FRAME[:300])
    assert_allclose(contributions.sum(axis=1), model.predict(FRAME[:300]), atol=1e-9)
    assert np.corrcoef(contributions[:, 0], PERIODIC_SIGNAL[:300])[0, 1] > 0.98


def test_shape_functions_with_calendar_features_sum_to_predictions():
    model = fit_regressor(PERIODIC_SIGNAL, max_depth=1)
    frame = FRAME.assign(sold=FRAME["sold"].mask(X > 2))
    shapes = model.shape_functions()
    total = shapes.intercept + sum(shapes[name](frame[name]) for name in frame)
    assert list(shapes) == ["sold", "x"]
    assert_allclose(total, model.predict(frame), atol=1e-9)
    weekdays = shapes["sold"].calendar["weekday"](np.arange(7))
    assert weekdays.argmax() == 2
    ax = plot.shape_function(model, "sold (weekday)", frame, ax=Figure().subplots())
    assert ax.get_xlabel() == "sold (weekday)"
    assert set(ax.lines[1].get_ydata()) == set(weekdays)


@pytest.mark.parametrize("constraint", ["no_interactions", [["sold"], ["x"]]])
def test_calendar_features_inherit_the_interaction_constraint(constraint):
    model = fit_regressor(PERIODIC_SIGNAL * (1 + X), interaction_cst=constraint)
    differences = model.predict(FRAME.assign(x=1.0)) - model.predict(FRAME.assign(x=-1.0))
    assert np.ptp(differences) < 1e-9 < np.ptp(model.predict(FRAME.assign(x=1.0)))


def test_monotonic_constraint_holds_on_a_date_column():
    predictions = fit_regressor(PERIODIC_SIGNAL + DAYS / 100, monotonic_cst={"sold": 1}).predict(
        FRAME.assign(x=0.0)
    )
    assert (np.diff(predictions) >= 0).all() and np.ptp(predictions) > 5
    resumed = fit_regressor(PERIODIC_SIGNAL).set_params(warm_start=True, monotonic_cst={"sold": 1})
    with pytest.raises(ValueError, match="warm_start cannot add monotonic_cst for 'sold'"):
        resumed.fit(FRAME, X)
