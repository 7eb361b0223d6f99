"""Text, ordered categorical and date columns produce the same model on GPU and CPU."""

import numpy as np
from gpu_helpers import clone_for_cpu, cupy, make_estimator
from models import parsed_columns
from reference import assert_same_trees, get_transforms

from accelboost import GradientBoostingRegressor
from accelboost.data.tables.time_zones import TimeZone
from accelboost.features.calendar.components import CalendarComponent
from accelboost.features.calendar.feature import CalendarFeature


def test_frame_with_parsed_text_columns_matches_cpu():
    frame, y = parsed_columns.make_table(1500)
    frame, y = frame.drop(columns="shop"), y + 9.0 * frame["sold"].str.contains("/2019").to_numpy()
    model = make_estimator(GradientBoostingRegressor, device="cuda").fit(frame, y)
    expected = clone_for_cpu(model).fit(frame, y)
    assert model.device_.startswith("cuda") and get_transforms(model, CalendarFeature)
    assert_same_trees(model, expected)
    np.testing.assert_allclose(model.predict(frame), expected.predict(frame), rtol=1e-12)


def test_date_components_match_cpu():
    timestamps = np.append(np.random.default_rng(0).integers(-(2**52), 2**52, 200), np.nan)
    for component in CalendarComponent:
        np.testing.assert_array_equal(
            component.extract_from(cupy.asarray(timestamps)).get(),
            component.extract_from(timestamps),
        )


def test_time_zone_localization_matches_cpu():
    timestamps = np.append(np.random.default_rng(0).integers(0, 2**51, 200), np.nan)

    zone = TimeZone("example", transitions=(1e15,), offsets=(3.6e9, 7.2e9))
    actual = zone.localize(cupy.asarray(timestamps)).get()
    np.testing.assert_array_equal(actual, zone.localize(timestamps))
