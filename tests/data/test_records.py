"""Tests that predictions for dicts and other small inputs match batch predictions."""

import copy
import datetime
import decimal
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import accelboost as ab
from accelboost.model import outputs
from accelboost.model.predictor import Predictor

N_ROWS = 1500


def make_table():
    rng = np.random.default_rng(0)
    hours = pd.to_timedelta(rng.integers(0, 24 * 700, N_ROWS), "h")
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(N_ROWS) < 0.1, np.nan, rng.normal(size=N_ROWS)),
            "single": rng.normal(size=N_ROWS).astype(np.float32),
            "count": rng.integers(0, 9, N_ROWS),
            "flag": rng.random(N_ROWS) < 0.5,
            "colour": rng.choice(["red", "green", "blue", None], N_ROWS),
            "shop": [f"shop {x}" for x in rng.integers(0, 90, N_ROWS)],
            "zone": pd.Categorical(rng.integers(0, 6, N_ROWS)),
            "grade": pd.Categorical(rng.choice(list("cab"), N_ROWS), list("cab"), ordered=True),
            "when": pd.Timestamp("2021-01-01") + hours,
            "day": (pd.Timestamp("2019-01-01") + hours[::-1]).strftime("%d/%m/%Y"),
            "wait": pd.to_timedelta(rng.integers(0, 9000, N_ROWS), "s"),
            "price": [f"${x:,.2f}" for x in rng.uniform(0, 5000, N_ROWS)],
        }
    )
    codes = np.column_stack([pd.factorize(frame[name], sort=True)[0] for name in frame])
    y = np.sin(3 * codes / codes.max(axis=0)).sum(axis=1) + codes[:, 5] % 3
    return frame, y + frame["when"].dt.day_of_week + frame["when"].dt.hour / 6


FRAME, Y = make_table()
RECORDS = FRAME.to_dict("records")


@pytest.fixture(scope="module")
def model():
    return ab.GradientBoostingRegressor(n_estimators=60, max_depth=5).fit(FRAME, Y)


def predict_columnar(model, X):
    """Predict with the columnar batch path, bypassing the single-row path."""
    return Predictor.from_estimator(model).predict(outputs.compute_predictions, X)


CONVERTERS = {
    "dicts": lambda rows: rows.to_dict("records"),
    "lists": lambda rows: rows.to_numpy().tolist(),
    "objects": lambda rows: rows.to_numpy(),
    "pandas": lambda rows: rows,
    "reordered": lambda rows: rows.iloc[:, ::-1].assign(extra=1),
    "categorical": lambda rows: rows.astype(dict.fromkeys(["size", "count", "day"], "category")),
    "nullable": lambda rows: rows.convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda rows: pl.from_pandas(rows.astype({"zone": int})),
    "arrow": lambda rows: pa.Table.from_pandas(rows),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_small_input_predictions_match_batch(model, convert):
    expected = model.predict(FRAME)
    for start in range(0, 90, 3):
        rows = slice(start, start + 1 + start % 4)
        X = convert(FRAME[rows])
        assert model.model_.row_scorer.compute_scores(X) is not None
        assert_array_equal(model.predict(X), expected[rows])
    assert_array_equal(model.predict(convert(FRAME)), expected)


VALUES = st.one_of(
    st.sampled_from([None, np.nan, pd.NA, pd.NaT, True, "", "n/a", "red", "shop 7", "4", "4.0"]),
    st.sampled_from(["$1,200.50", "03/04/2020", "2021-03-04", "2021-02-30", "2021-03-04T05:06Z"]),
    st.sampled_from([b"red", np.str_("red"), np.float32(0.1), np.int8(3), decimal.Decimal("1.5")]),
    st.sampled_from([np.datetime64("2021-05-06"), pd.Timestamp("2021-05-06 07:08", tz="CET")]),
    st.sampled_from([datetime.date(2021, 7, 8), datetime.time(1, 2), pd.Timedelta(hours=1)]),
    st.sampled_from([[1], {}, 1j, object(), 2**60, 10**400, np.array([1, 2])]),
    st.floats(),
    st.integers(-2, 9),
    st.datetimes(),
    st.timedeltas(),
)


def get_result_or_error(predict, X):
    """Return `predict(X)` as a list, or the message of the error that it raises."""
    try:
        return predict(X).tolist()
    except (TypeError, ValueError) as error:
        return str(error)


@settings(max_examples=150)
@given(value=VALUES)
def test_single_row_and_batch_paths_give_the_same_result_or_error(model, value):
    for name in FRAME:
        record = RECORDS[0] | {name: value}
        actual = get_result_or_error(model.predict, record)
        assert actual == get_result_or_error(lambda X: predict_columnar(model, X), record)
        assert isinstance(actual, list) or repr(name) in actual


@pytest.mark.parametrize(
    "X, error, message",
    [
        ({"size": 1.0}, ValueError, r"lacks columns .*'single'"),
        ({}, ValueError, "0 feature"),
        ([RECORDS[0], {"size": 1.0}], ValueError, r"lacks columns in record 1: \['single'\]"),
        ([RECORDS[0], [1, 2]], TypeError, "list of dicts, but also holds a list"),
        (FRAME.to_dict("list"), ValueError, "dict of columns"),
        (RECORDS[0] | {"size": "big"}, ValueError, "'size' held numbers .* such as 'big'"),
        (RECORDS[0] | {"when": "soon"}, ValueError, "'when' held dates .* 'soon'"),
        (RECORDS[0] | {"size": [1.0]}, TypeError, "Cannot read column 'size'"),
    ],
)
def test_invalid_records_raise_descriptive_errors(model, X, error, message):
    with pytest.raises(error, match=message):
        model.predict(X)


def test_any_mapping_type_and_extra_keys_are_accepted(model):
    expected = model.predict(FRAME)[:1]
    assert_array_equal(model.predict(MappingProxyType(RECORDS[0])), expected)
    assert_array_equal(model.predict(RECORDS[0] | {"basket": [1, 2]}), expected)


def test_dict_input_requires_feature_names():
    model = ab.GradientBoostingRegressor(n_estimators=2).fit(np.eye(30), np.arange(30))
    with pytest.raises(ValueError, match="fitted without column names"):
        model.predict(dict.fromkeys(range(30), 0.0))


def test_fit_accepts_a_list_of_dicts(model):
    frame = FRAME.drop(columns=["zone", "grade"])
    expected, actual = (
        ab.GradientBoostingRegressor(n_estimators=10).fit(X, Y).predict(frame)
        for X in (frame, frame.to_dict("records"))
    )
    assert_array_equal(expected, actual)


@pytest.mark.parametrize(
    "estimator, y",
    [
        (ab.GradientBoostingClassifier(n_estimators=8), np.where(Y.median() < Y, "yes", "no")),
        (ab.GradientBoostingClassifier(n_estimators=8), pd.qcut(Y, 9, labels=False)),
        (ab.GradientBoostingRegressor(n_estimators=8, loss="poisson", offset_column="single"), Y),
        (ab.GradientBoostingRegressor(n_estimators=8), np.column_stack([Y, -Y])),
        (ab.AdaBoostClassifier(n_estimators=8), pd.qcut(Y, 3, labels=False)),
        (ab.AdaBoostRegressor(n_estimators=8), Y),
        (ab.RandomForestClassifier(n_estimators=7), Y.median() < Y),
        (ab.RandomForestRegressor(n_estimators=7), Y),
    ],
)
def test_every_prediction_method_accepts_a_dict(estimator, y):
    estimator.fit(FRAME, y)
    methods = ["predict", "predict_proba", "predict_log_proba", "decision_function", "apply"]
    for method in filter(None, (getattr(estimator, name, None) for name in methods)):
        expected = method(FRAME)
        for row in range(20):
            assert_array_equal(method(RECORDS[row]), expected[row : row + 1], strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", ">f8", "i8", "u1", "?"])
def test_small_arrays_of_any_dtype_match_batch(dtype):
    rng = np.random.default_rng(1)
    X = rng.exponential(3, (900, 7)).round(1)
    model = ab.GradientBoostingRegressor(n_estimators=70, max_depth=9).fit(X, np.sin(X).sum(1))
    X = np.asfortranarray(X.astype(dtype))[::-1]
    if X.dtype.kind == "f":
        X[:3, :3] = [np.nan, np.inf, -np.inf]
    X.flags.writeable = False
    assert_array_equal(
        np.concatenate([model.predict(rows) for rows in np.split(X[:90], [1, 2, 9, 40, 60])]),
        model.predict(X)[:90],
    )


def test_single_row_prediction_is_thread_safe(model):
    restored = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(
            np.ravel(list(pool.map(restored.predict, RECORDS))), model.predict(FRAME)
        )


def test_copied_and_refitted_models_use_no_stale_row_scorer(model, tmp_path):
    expected = model.predict(RECORDS[0])
    model.save(tmp_path / "model.abm")
    assert_array_equal(ab.load(tmp_path / "model.abm").predict(RECORDS[0]), expected)
    assert (
        pickle.loads(pickle.dumps(model.model_)).row_scorer.compute_scores(RECORDS[0]) == expected
    )
    refitted = copy.deepcopy(model)
    for parameters in ({"warm_start": True, "n_estimators": 65}, {"warm_start": False}):
        before = refitted.predict(RECORDS[0])
        assert_array_equal(refitted.set_params(**parameters).predict(RECORDS[0]), before)
        refitted.fit(FRAME, -Y)
        assert before != refitted.predict(RECORDS[0]) == refitted.predict(FRAME)[0]
