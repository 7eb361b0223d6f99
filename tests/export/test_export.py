"""Tests that ONNX and Treelite exports reproduce the model's predictions."""

import json
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import treelite
from models import parsed_columns
from models.cases import (
    CASES,
    CITIES,
    CITY,
    DIRECTORY,
    LABELS,
    PRICE,
    collect_predictions,
    fit_case,
    make_mixed_table,
)
from numpy.testing import assert_allclose, assert_array_equal
from reference import predict_raw_scores, replace_model_fields
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB

import accelboost
from accelboost import AdaBoostClassifier, GradientBoostingRegressor
from accelboost.data.tables.opening import open_table

ONNX_OUTPUTS = {"predict_proba": "probabilities", "decision_function": "decision"}
ONNX_TYPES = {"double": np.float64, "float": np.float32, "int64": np.int64}
TREELITE_ERRORS = {"r2": "weighted median", "quantiles": "several quantiles", "pairs": "都市.*shop"}
TREELITE_CASES = [name for name in CASES if name not in TREELITE_ERRORS]
DTYPES = ["float64", "float32"]


def load_stored_model(name):
    """Load a stored model, which unlike a new fit is known to use every split type."""
    return accelboost.load(DIRECTORY / f"{name}.abm")


@cache
def fit_numeric_case(name):
    """Fit the case `name` on two numeric columns."""
    frame, score = make_mixed_table()
    return fit_case(name, frame[[PRICE, "label"]].to_numpy(), score)


def make_boundary_values(estimator, feature, dtype, n_rows):
    """Sample the thresholds of `feature`, their adjacent floats, and special values of `dtype`."""
    forest, limits = estimator.model_.ensemble, np.finfo(dtype)
    with np.errstate(over="ignore"):
        thresholds = forest.threshold[(forest.feature == feature) & (forest.left != 0)].astype(
            dtype
        )
        adjacent = [
            np.nextafter(thresholds, thresholds.dtype.type(direction))
            for direction in (np.inf, -np.inf)
        ]
    special_values = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, limits.max, limits.min], dtype)
    return np.random.default_rng(feature).choice(
        np.concatenate([thresholds, *adjacent, special_values]), n_rows
    )


def make_boundary_matrix(estimator, dtype):
    return np.column_stack(
        [make_boundary_values(estimator, feature, dtype, 2000) for feature in range(2)]
    )


def make_boundary_frame(estimator, dtype):
    """Return a frame with boundary values, unseen categories and missing values."""
    frame = make_mixed_table(2000, seed=1)[0].astype({"grade": float})
    frame[[PRICE, "label"]] = make_boundary_matrix(estimator, dtype)
    frame.loc[::11, CITY], frame.loc[::13, "shop"], frame.loc[::17, "day"] = "new", "new", pd.NaT
    frame.loc[::7, "grade"] = np.resize([np.nan, 9.0, -0.0], len(frame[::7]))
    return frame


def convert_to_numbers(column):
    """Return `column` as an array, with timestamps as microseconds since the epoch."""
    if column.dtype.kind == "M":
        return (column - pd.Timestamp(0)).to_numpy() / np.timedelta64(1, "us")
    return column.to_numpy()


def make_onnx_feed(session, X):
    if isinstance(X, np.ndarray):
        return {"X": X}
    return {
        input_info.name: X[name].fillna("").to_numpy(object)
        if input_info.type == "tensor(string)"
        else convert_to_numbers(X[name]).astype(ONNX_TYPES[input_info.type[7:-1]])
        for input_info, name in zip(session.get_inputs(), X, strict=True)
    }


def open_session(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_onnx_matches(estimator, X, dtype="float64"):
    session = open_session(estimator.to_onnx(dtype=dtype))
    for method, expected in collect_predictions(estimator, X).items():
        output = ONNX_OUTPUTS.get(method, session.get_outputs()[0].name)
        (actual,) = session.run([output], make_onnx_feed(session, X))
        if output == "label":
            assert_array_equal(actual, expected)
        else:
            assert_allclose(actual, expected, rtol=1e-12, atol=1e-14, strict=True)


def make_treelite_matrix(model, frame):
    columns = model.attributes["columns"]
    return np.column_stack(
        [encode_treelite_column(frame[column_info["name"]], column_info) for column_info in columns]
    )


def encode_treelite_column(column, column_info):
    """Return `column` as numbers, with the category codes that `column_info` defines."""
    if "levels" not in column_info:
        return convert_to_numbers(column)
    categories = (
        column_info["levels"] if column.dtype.kind != "f" else map(float, column_info["levels"])
    )
    return np.where(column.isna(), np.nan, pd.Index(list(categories)).get_indexer(column))


def assert_treelite_matches(estimator, X):
    model = treelite.Model.deserialize_bytes(estimator.to_treelite().serialize_bytes())
    matrix = X if isinstance(X, np.ndarray) else make_treelite_matrix(model, X)
    scores = predict_raw_scores(estimator, X)
    expected = getattr(estimator, "predict_proba", estimator.predict)(X).reshape(len(X), -1)
    n_classes = len(getattr(estimator, "classes_", ()))

    def assert_output_matches(expected, *, margin, is_float32):
        actual = treelite.gtil.predict(model, matrix, nthread=1, pred_margin=margin)
        actual, tolerance = actual.reshape(len(X), -1).astype(float), 1e-5 if is_float32 else 1e-12
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)

    # Treelite accumulates in the dtype of its input, and computes the softmax in float32.
    is_float32 = matrix.dtype == np.float32
    assert_output_matches(scores, margin=True, is_float32=is_float32)
    assert_output_matches(
        expected[:, 1:] if n_classes == 2 else expected,
        margin=False,
        is_float32=is_float32 or n_classes > 2,
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_onnx_matches_on_a_numeric_matrix(name, dtype):
    assert_onnx_matches(
        fit_numeric_case(name), make_boundary_matrix(fit_numeric_case(name), dtype), dtype
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_onnx_matches_on_categories_and_dates(name, dtype):
    assert_onnx_matches(
        load_stored_model(name), make_boundary_frame(load_stored_model(name), dtype), dtype
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TREELITE_CASES)
def test_treelite_matches_on_a_numeric_matrix(name, dtype):
    assert_treelite_matches(
        fit_numeric_case(name), make_boundary_matrix(fit_numeric_case(name), dtype)
    )


@pytest.mark.parametrize("name", TREELITE_CASES)
def test_treelite_matches_on_categories_and_dates(name):
    assert_treelite_matches(
        load_stored_model(name), make_boundary_frame(load_stored_model(name), "float64")
    )


def test_stored_cases_cover_every_split_type():
    model = load_stored_model("pairs").model_
    used = set(model.ensemble.feature[model.ensemble.left != 0].tolist())
    # Numeric, string categories, a target mean, numeric categories, and a category pair.
    assert used >= {1, 2, 3, 4, 7}
    scores = predict_raw_scores(load_stored_model("quantiles"), make_mixed_table()[0])
    assert (np.diff(scores, axis=1) < 0).any()  # the raw quantiles cross, so they must be sorted


@pytest.mark.parametrize("n_categories", [2, 31, 32, 300])
@pytest.mark.parametrize("has_missing", [False, True])
def test_exports_match_for_deep_categorical_trees(n_categories, has_missing):
    rng = np.random.default_rng(n_categories)
    codes = rng.integers(n_categories + has_missing, size=(3000, 1)).astype(float)
    target = rng.normal(size=n_categories + 1)[codes[:, 0].astype(int)]
    codes[codes == n_categories] = np.nan
    frame = pd.DataFrame({"level": codes[:, 0]})
    estimator = GradientBoostingRegressor(
        n_estimators=3, max_depth=8, min_samples_leaf=1, categorical_features=[0]
    ).fit(frame, target)
    all_categories = pd.DataFrame({"level": [*range(-2, n_categories + 2), 0.5, np.nan]})
    assert_onnx_matches(estimator, all_categories)
    assert_treelite_matches(estimator, all_categories)


def test_exports_match_for_splits_on_infinity_and_missingness():
    X = np.repeat([[-np.inf], [0.0], [np.inf], [np.nan]], 30, axis=0)
    estimator = GradientBoostingRegressor(n_estimators=2).fit(X, np.repeat([0, 5, 1, 9], 30))
    rows = np.array([[-np.inf], [-1e308], [0.0], [1e308], [np.inf], [np.nan]])
    assert len(np.unique(estimator.predict(rows))) == 4
    assert_onnx_matches(estimator, rows)
    assert_treelite_matches(estimator, rows)


def test_exports_match_for_single_leaf_trees_and_empty_ensembles():
    X = np.zeros((6, 2))
    with pytest.warns(UserWarning, match="no better than chance"):
        empty = AdaBoostClassifier().fit(X, [0, 1, 2] * 2)
    for estimator in (empty, GradientBoostingRegressor(n_estimators=2).fit(X, range(6))):
        assert_onnx_matches(estimator, X)
        assert_treelite_matches(estimator, X)


@pytest.mark.parametrize(
    "labels", [[False, True], [-1, 1], [0.0, 5.0], np.array([3, 200], np.uint8), ["", "猫"]]
)
def test_onnx_returns_the_original_labels(labels):
    frame, score = make_mixed_table()
    X = frame[[PRICE]].to_numpy()
    assert_onnx_matches(AdaBoostClassifier(n_estimators=3).fit(X, np.take(labels, score > 2)), X)


def test_export_metadata_preserves_names_categories_and_labels():
    estimator = load_stored_model("multiclass")
    model = estimator.to_onnx()
    onnx_metadata = {item.key: json.loads(item.value) for item in model.metadata_props}
    assert onnx_metadata == estimator.to_treelite().attributes
    assert onnx_metadata["classes"] == sorted(LABELS)
    assert onnx_metadata["columns"][2] == {"name": CITY, "levels": sorted(CITIES)}
    assert [item.name for item in model.graph.input][:3] == [PRICE, "label_", CITY]


def test_onnx_accepts_large_integers_booleans_and_empty_columns():
    ids = 2**60 + np.arange(120) % 3
    frame = pd.DataFrame({"id": ids, "": ids % 2 == 0, "accelboost.0": [None] * 120})
    estimator = GradientBoostingRegressor(n_estimators=2, categorical_features=[0, 1, 2])
    assert len(np.unique(estimator.fit(frame, ids % 3).predict(frame))) == 3
    assert_onnx_matches(estimator, frame)


def test_onnx_rejects_mixed_type_categories_and_float16():
    """Only a model from an older release can have categories of mixed types."""
    frame = pd.DataFrame({"mixed": ["1", "X"] * 30})
    estimator = GradientBoostingRegressor(n_estimators=1).fit(frame, [0, 1] * 30)
    encoding = estimator.model_.encoding
    schema = replace(encoding.schema, categories={0: [1, "X"]}, revision=1)
    estimator = replace_model_fields(estimator, encoding=replace(encoding, schema=schema))
    with pytest.raises(ValueError, match="ONNX cannot express column 'mixed'"):
        estimator.to_onnx()
    with pytest.raises(ValueError, match=r"dtype must be.*float16"):
        estimator.to_onnx(dtype="float16")


def parse_string_columns(estimator, frame):
    """Return `frame` with its number and date strings parsed to numbers and microseconds."""
    features = estimator.model_.encoding.read(open_table(frame))
    columns = {
        frame.columns[column]: features.reader.read_numbers(column)
        for column in features.encoding.schema.text_formats
    }
    return frame.assign(**columns).astype({"grade": str})


@pytest.mark.parametrize("name", parsed_columns.CASES)
def test_onnx_matches_on_calendar_features_ordinals_and_offsets(name):
    estimator = accelboost.load(parsed_columns.DIRECTORY / f"{name}.abm")
    frame = parsed_columns.make_table(2000, seed=1)[0]
    frame.loc[:3, "sold"] = [None, "29/02/2400 23:59", "31/12/1969 18:00", "01/03/1900"]
    session = open_session(estimator.to_onnx())
    (actual,) = session.run(None, make_onnx_feed(session, parse_string_columns(estimator, frame)))
    assert_allclose(actual, estimator.predict(frame), rtol=1e-12, atol=1e-14)


def test_treelite_rejects_calendar_features_but_accepts_numeric_dates():
    estimator = accelboost.load(parsed_columns.DIRECTORY / "readings.abm")
    frame, y = parsed_columns.make_table()
    with pytest.raises(ValueError, match=r"calendar feature, here 'sold \(hour\)'.*as a number"):
        estimator.to_treelite()
    numeric_frame = parse_string_columns(estimator, frame).assign(grade=frame["grade"])
    assert_treelite_matches(
        GradientBoostingRegressor(n_estimators=9).fit(numeric_frame, y), numeric_frame
    )


@pytest.mark.parametrize("name", TREELITE_ERRORS)
def test_treelite_error_names_the_unsupported_feature(name):
    with pytest.raises(ValueError, match=f"cannot express.*{TREELITE_ERRORS[name]}.*to_onnx"):
        load_stored_model(name).to_treelite()


@pytest.mark.parametrize("export_format", ["onnx", "treelite"])
def test_exports_reject_external_estimators_unfitted_models_and_missing_dependencies(
    export_format, monkeypatch
):
    estimator, X = AdaBoostClassifier(GaussianNB(), n_estimators=2), np.arange(20.0)[:, None]
    with pytest.raises(NotFittedError):
        getattr(estimator, f"to_{export_format}")()
    with pytest.raises(ValueError, match="estimator= is another kind of learner"):
        getattr(estimator.fit(X, X[:, 0] > 5), f"to_{export_format}")()
    monkeypatch.setitem(sys.modules, export_format, None)
    with pytest.raises(ModuleNotFoundError, match=rf"accelboost\[{export_format}\]"):
        getattr(load_stored_model("samme"), f"to_{export_format}")()
