"""Tests that irregular tables match their cleaned equivalents, or raise descriptive errors."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from numpy.testing import assert_array_equal
from reference import assert_same_trees
from scipy.sparse import csr_array

from accelboost import GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.data.tables import lazy, opening

RNG = np.random.default_rng(0)
AREAS = RNG.integers(400, 4000, 600)
Y = AREAS / 100 + RNG.normal(size=600)


def fit_regressor(X, y=Y, **parameters):
    return GradientBoostingRegressor(n_estimators=8, **parameters).fit(X, y)


def make_frame(values):
    return pd.DataFrame({"area": values})


@pytest.mark.parametrize("max_in_memory_elements", [10, 10**6])
@pytest.mark.parametrize(
    ("read", "index_name"),
    [
        (pl.scan_parquet, None),
        (pl.read_parquet, None),
        (pyarrow.dataset.dataset, "row"),
        (lambda path: pyarrow.dataset.dataset(path).to_table(), "row"),
    ],
)
def test_stored_pandas_index_is_not_a_feature(
    read, index_name, max_in_memory_elements, tmp_path, monkeypatch
):
    monkeypatch.setattr(lazy, "MAX_CACHED_ELEMENTS", max_in_memory_elements)
    table = make_frame(AREAS).assign(y=Y).sort_values("y", ignore_index=True)
    table.sample(frac=1, random_state=0).rename_axis(index_name).to_parquet(path := tmp_path / "t")
    actual, expected = fit_regressor(read(path), "y"), fit_regressor(pd.read_parquet(path), "y")
    assert actual.feature_names_in_.tolist() == ["area"]
    assert_array_equal(actual.predict(read(path)), expected.predict(pd.read_parquet(path)))


def test_series_rows_are_matched_by_column_name():
    X = make_frame(AREAS).assign(town=RNG.choice(["a", "b"], 600), age=RNG.random(600))
    model, reordered = fit_regressor(X), X[["age", "town", "area"]]
    assert_array_equal(model.predict(reordered.iloc[3]), model.predict(X[3:4]))
    assert_array_equal(
        model.predict([reordered.iloc[row] for row in range(3)]), model.predict(X[:3])
    )
    unnamed = fit_regressor(X.to_numpy())
    assert_array_equal(unnamed.predict([X.iloc[0], X.iloc[1]]), unnamed.predict(X[:2].to_numpy()))
    with pytest.raises(ValueError, match="must be a 2D table"):
        model.predict(X["area"])


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas, pa.Table.from_pandas])
def test_nullable_64_bit_ids_stay_exact(convert):
    codes = np.arange(600) % 6
    ids = pd.Series(2**60 + codes, dtype="Int64").mask(codes == 5)
    model = fit_regressor(
        convert(make_frame(ids)), codes * 1.0, categorical_features=[0], learning_rate=1
    )
    assert model.score(convert(make_frame(ids)), codes) > 0.99
    for rounded in (make_frame(ids.astype(float)), {"area": 2.0**60}):
        with pytest.raises(ValueError, match=r"'area'.*rounded to floats"):
            model.predict(rounded)
    with pytest.raises(ValueError, match=r"'area'.*rounded to floats"):
        fit_regressor(make_frame(ids.astype(float)), categorical_features=[0])


@pytest.mark.parametrize(("label", "dtype"), [(2**40, "int32"), (2.0**31 + 1, "float32")])
def test_labels_truncated_by_dtype_conversion_are_rejected(label, dtype):
    labels = np.array([1, label])
    opening._check_labels(labels[:1], labels[:1].astype(dtype))
    with pytest.raises(ValueError, match=f"label {label} does not fit the {dtype}"):
        opening._check_labels(labels, labels.astype(dtype))


@pytest.mark.parametrize("unit_count", [1, 4, 5, 12])
def test_numeric_strings_with_inconsistent_units_are_rejected(unit_count):
    values = AREAS.astype(str).astype(object)
    values[:unit_count] = [f"2 unit{letter}" for letter in "abcdefghijkl"[:unit_count]]
    with pytest.raises(ValueError, match=r"'area' of X holds numbers as text.*2 unit"):
        fit_regressor(make_frame(values))


def test_repeated_word_in_numeric_strings_is_treated_as_missing(tmp_path):
    is_unknown = np.arange(600) % 9 == 0
    X = make_frame(np.where(is_unknown, RNG.choice(["Not reported", "not reported"], 600), AREAS))
    model = fit_regressor(X)
    assert_same_trees(model, fit_regressor(make_frame(np.where(is_unknown, np.nan, AREAS))))
    model.save(tmp_path / "model.abm")
    assert model.predict({"area": "NOT REPORTED"}) == model.predict({"area": None})
    with pytest.raises(ValueError, match="'refused'"):
        model.predict({"area": "refused"})


def test_units_are_case_insensitive_except_for_si_prefixes():
    def make_frame_with_units(*units):
        return make_frame([f"{area} {units[area % len(units)]}" for area in AREAS])

    assert_same_trees(
        fit_regressor(make_frame_with_units("kg", "KG", "Kg")), fit_regressor(make_frame(AREAS))
    )
    for units in (("mW", "MW"), ("m", "M")):
        with pytest.raises(ValueError, match="numbers as text"):
            fit_regressor(make_frame_with_units(*units))


@pytest.mark.parametrize(("date_format", "label_count"), [("%y-%b", 60), ("%Y-%m-%d", 8)])
def test_status_column_with_date_like_labels_is_categorical(date_format, label_count):
    labels = pd.date_range("2017", periods=label_count, freq="MS").strftime(date_format)
    is_complete = RNG.random(600) < 0.7
    X = make_frame(np.where(is_complete, "Completed", RNG.choice(labels, 600)))
    assert fit_regressor(X, is_complete * 1.0, learning_rate=1).score(X, is_complete) > 0.9


def test_single_error_lists_every_unparsable_column():
    X = pd.DataFrame(
        {
            "day": ["01/02/2021", "03/04/2021"] * 300,
            "weight": [f"{area} {'kg' if area % 2 else 'lb'}" for area in AREAS],
            "tags": [[1]] * 600,
            "area": AREAS,
        }
    )
    with pytest.raises(ValueError, match=r"(?s)3 columns.*'day'.*'weight'.*'tags'"):
        fit_regressor(X)
    with pytest.raises(ValueError, match=r"(?s)2 columns.*'a'.*'b'"):
        fit_regressor(pd.DataFrame({"a": AREAS, "b": AREAS})).predict({"a": "x", "b": "y"})


@pytest.mark.parametrize(
    "values", [pd.to_datetime(["2021-01-01", "2021-02-01"]), pd.to_timedelta([90, 2000], "min")]
)
def test_categorical_datetimes_and_timedeltas_match_across_input_types(values):
    X, y = make_frame(values[AREAS % 2]), AREAS % 2 * 1.0
    for model in (
        fit_regressor(X.astype("category"), y),
        fit_regressor(X, y, categorical_features=["area"]),
    ):
        for table in (X, X.astype("category"), X.to_dict("records")):
            assert_array_equal(model.predict(table) > 0.5, y)


def test_polars_int128_is_read_as_numeric_or_categorical():
    X = pl.DataFrame({"area": AREAS, "code": AREAS % 3})
    int128_frame = X.cast(pl.Int128).with_columns(pl.col("code") + 2**70)
    assert_same_trees(
        *(fit_regressor(table, categorical_features=["code"]) for table in (int128_frame, X))
    )


def test_lazy_frame_column_named_like_a_wildcard_is_rejected():
    with pytest.raises(ValueError, match=r"column named '\*'"):
        fit_regressor(pl.LazyFrame({"*": AREAS, "area": AREAS}))


def test_sparse_multilabel_target_matches_dense():
    X, labels = make_frame(AREAS), np.c_[AREAS > 900, AREAS > 3000].astype(int)
    sparse, dense = (
        GradientBoostingClassifier(n_estimators=5).fit(X, y) for y in (csr_array(labels), labels)
    )
    assert_same_trees(sparse, dense)
    assert sparse.score(X, csr_array(labels)) == dense.score(X, labels)
