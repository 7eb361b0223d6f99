"""Tests that calendar features use the column's time zone, for every input type."""

import datetime
import pickle
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_same_trees
from workers import assert_distributed_fit_matches

from accelboost import BinnedTable, GradientBoostingRegressor
from accelboost.data.fit_data import FitData
from accelboost.data.tables import lazy
from accelboost.data.tables.time_zones import make_time_zone

ZONE = "America/New_York"
WINTER = pd.date_range("2022-01-20", periods=900, freq="h", tz=ZONE)
BOTH_OFFSETS = pd.date_range("2022-03-01", periods=900, freq="h", tz=ZONE)
SUMMER = pd.date_range("2022-07-01", periods=100, freq="h", tz=ZONE)


def make_frame(times):
    return pd.DataFrame({"pickup": times})


def compute_target(times):
    return 10.0 * (times.hour == 8) + 5.0 * (times.day_of_week == 6)


def make_model(**parameters):
    return GradientBoostingRegressor(
        n_estimators=12, learning_rate=0.7, min_samples_leaf=1, **parameters
    )


@cache
def fit_winter_model():
    return make_model().fit(make_frame(WINTER), compute_target(WINTER))


@given(
    st.datetimes(datetime.datetime(1901, 1, 1), datetime.datetime(2099, 1, 1)),
    st.sampled_from([ZONE, "Australia/Lord_Howe", "Africa/Casablanca", "Asia/Kolkata", "UTC"]),
)
def test_utc_offsets_match_zoneinfo(timestamp, key):
    aware, zone = timestamp.replace(microsecond=0, tzinfo=datetime.UTC), make_time_zone(key)
    microseconds = aware.timestamp() * 1e6
    expected = microseconds + aware.astimezone(ZoneInfo(key)).utcoffset().total_seconds() * 1e6
    assert zone.localize(microseconds) == expected
    assert_array_equal(zone.localize(np.array([microseconds, np.nan])), [expected, np.nan])


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.assign(pickup=X["pickup"].dt.tz_convert("Asia/Tokyo")),
        lambda X: X.astype(str),
        lambda X: X.astype(str).astype("category"),
        lambda X: X.to_dict("records"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_local_hour_is_preserved_across_daylight_saving_time(convert):
    model, X = pickle.loads(pickle.dumps(fit_winter_model())), convert(make_frame(SUMMER))
    assert_allclose(model.predict(X), compute_target(SUMMER), atol=0.01)
    assert_array_equal(model.predict(X[8:9]), model.predict(X)[8:9])


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        BinnedTable,
        lambda X: pl.from_pandas(X).lazy(),
        lambda X: X.astype(object),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.assign(pickup=X["pickup"].dt.tz_convert(f"dateutil/{ZONE}")),
    ],
)
def test_every_input_type_preserves_the_time_zone(convert, monkeypatch):
    monkeypatch.setattr(lazy, "MAX_CACHED_ELEMENTS", 10)
    model = make_model().fit(convert(make_frame(WINTER)), compute_target(WINTER))
    assert_same_trees(model, fit_winter_model())
    assert_allclose(model.predict(make_frame(SUMMER)), compute_target(SUMMER), atol=0.01)


@pytest.mark.parametrize("row_count", [1, 100])
@pytest.mark.parametrize("convert", [lambda X: X, lambda X: X.astype(str)])
def test_mixing_naive_and_aware_timestamps_is_rejected(convert, row_count):
    aware, naive = make_frame(WINTER), make_frame(WINTER.tz_localize(None))
    with pytest.raises(ValueError, match=f"'pickup'.*{ZONE}.*no time zone"):
        fit_winter_model().predict(convert(naive[:row_count]))
    model = make_model().fit(convert(naive), compute_target(WINTER))
    with pytest.raises(ValueError, match=r"'pickup'.*where fit had no time zone"):
        model.predict(convert(aware[:row_count]))


def test_utc_column_accepts_naive_and_missing_values():
    times = WINTER.tz_convert("UTC")
    model = make_model().fit(make_frame(times), compute_target(times))
    assert_array_equal(
        *(model.predict(make_frame(timestamps)) for timestamps in (times, times.tz_localize(None)))
    )
    assert np.isfinite(fit_winter_model().predict([{"pickup": None}] * 40)).all()


def test_strings_with_mixed_utc_offsets_are_parsed_as_local_time():
    model = make_model().fit(make_frame(BOTH_OFFSETS).astype(str), compute_target(BOTH_OFFSETS))
    model, X = pickle.loads(pickle.dumps(model)), make_frame(SUMMER)
    for table in (X, X.astype(str), make_frame(SUMMER.tz_localize(None))):
        assert_allclose(model.predict(table), compute_target(SUMMER), atol=0.01)
        assert_array_equal(model.predict(table[8:9]), model.predict(table)[8:9])
    for table in (utc := make_frame(SUMMER.tz_convert("UTC")), utc.astype(str), utc[:1]):
        with pytest.raises(ValueError, match=r"'pickup'.*several UTC offsets.*zone UTC"):
            model.predict(table)


def test_onnx_and_shape_functions_use_the_time_zone():
    times = pd.date_range("1890", "2110", periods=3000, tz=ZONE).append(BOTH_OFFSETS).as_unit("us")
    model = make_model(max_depth=1).fit(make_frame(WINTER), compute_target(WINTER))
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    exported = session.run(None, {"pickup": np.append(times.astype("int64") * 1.0, np.nan)})[0]
    expected = model.predict(make_frame([*times, pd.NaT]))
    assert_allclose(exported, expected, atol=1e-12)
    functions = model.shape_functions()
    assert_allclose(
        functions.intercept + functions["pickup"](pd.Series(times)), expected[:-1], atol=1e-9
    )


@pytest.mark.parametrize("convert", [lambda X: X, lambda X: X.astype(str)])
def test_distributed_fit_with_time_zone_matches_local_fit(convert):
    assert_distributed_fit_matches(
        make_model(), FitData(convert(make_frame(BOTH_OFFSETS)), compute_target(BOTH_OFFSETS))
    )


@pytest.mark.parametrize("text", ["01/31/2022 24:00", "2022-01-31T24:00", "2022-01-31 24:00:00"])
def test_hour_24_is_midnight_of_the_next_day(text):
    times = WINTER.tz_localize(None)
    X = make_frame(times.strftime("%m/%d/%Y %H:%M"))
    model = make_model().fit(X, times.day_of_week * 1.0)
    expected = model.predict({"pickup": "02/01/2022 00:00"})[0]
    assert model.predict({"pickup": text})[0] == expected
    assert model.predict([{"pickup": text}, *X[:50].to_dict("records")])[0] == expected
