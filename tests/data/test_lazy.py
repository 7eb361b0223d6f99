"""Tests of out-of-core tables. The size limits are patched so that small tables are streamed."""

import itertools
import re

import numpy as np
import polars as pl
import pyarrow.dataset
import pytest
from numpy.testing import assert_array_equal
from reference import assert_same_trees, make_table

from accelboost import GradientBoostingClassifier, GradientBoostingRegressor, cross_validate
from accelboost.binning import edges
from accelboost.data.tables import lazy, scans
from accelboost.data.tables.opening import open_table

X, Y = make_table(1200, 3, 0, missing=0.05)
ROWS = np.arange(1200)
FRAME = pl.DataFrame(X, list("abc")).with_columns(
    count=pl.Series([None if row == 700 else row % 9 for row in range(1200)]),
    flag=Y > 1,
    town=pl.Series([None if row % 50 == 0 else f"t{row * row % 97}" for row in range(1200)]),
    size=pl.Series(np.array(["S", "M", "L"])[ROWS // 7 % 3]).cast(pl.Categorical),
    day=(ROWS * 37 % 400).astype("M8[D]"),
    y=Y + (ROWS * ROWS % 97) / 50,
)
FEATURES = FRAME.drop("y")
parametrize_scanners = pytest.mark.parametrize("scan", [pl.scan_parquet, pyarrow.dataset.dataset])


@pytest.fixture(autouse=True)
def reduce_size_limits(monkeypatch):
    monkeypatch.setattr(lazy, "MAX_CACHED_ELEMENTS", 5000)
    monkeypatch.setattr(scans, "BATCH_ELEMENTS", 2500)
    monkeypatch.setattr(edges, "MIN_SAMPLE_ROWS", 500)
    monkeypatch.setattr(edges, "SAMPLE_ROWS_PER_BIN", 1)


@pytest.fixture
def parquet_directory(tmp_path):
    """Write `FRAME` as three Parquet files, and return their directory."""
    for index, partition in enumerate(FRAME.iter_slices(500)):
        partition.write_parquet(tmp_path / f"{index}.parquet", row_group_size=200)
    return tmp_path


@parametrize_scanners
@pytest.mark.parametrize("parameters", [{}, {"early_stopping": True}, {"n_estimators": "auto"}])
def test_lazy_table_gives_the_same_trees_as_the_collected_frame(
    parquet_directory, scan, parameters
):
    parameters = {"n_estimators": 8, "categorical_features": ["count"]} | parameters
    expected = GradientBoostingRegressor(**parameters).fit(FEATURES, FRAME["y"])
    assert isinstance(open_table(scan(parquet_directory)), lazy.LazyTable)
    model = GradientBoostingRegressor(**parameters).fit(scan(parquet_directory), "y")
    assert_same_trees(model, expected)
    assert_array_equal(model.predict(scan(parquet_directory)), expected.predict(FRAME))


def test_target_is_accepted_as_column_name_or_lazy_frame(parquet_directory):
    lazy_frame = pl.scan_parquet(parquet_directory).drop("y")
    model = GradientBoostingClassifier(n_estimators=3)
    table, y, weights = lazy_frame.drop("size"), lazy_frame.select("size"), ROWS % 4
    frame = lazy_frame.collect()
    expected = model.fit(table.collect(), frame["size"], weights).predict_proba(frame)
    for inputs in ((table, y), (frame, "size"), (frame.to_pandas(), "size"), (lazy_frame, "size")):
        model.fit(*inputs, weights, X_val=lazy_frame, y_val="size")
        assert_array_equal(model.predict_proba(lazy_frame), expected)
    assert (
        model.score(lazy_frame, "size")
        == model.score(table, y)
        == model.score(frame, frame["size"])
    )
    for table in (lazy_frame, frame, X):
        with pytest.raises(ValueError, match="'z', which is not the name of a column"):
            model.fit(table, "z")


def test_cross_validate_accepts_a_filtered_dataset(parquet_directory):
    model, predicate = GradientBoostingRegressor(n_estimators=3), pyarrow.dataset.field("count") > 1
    actual = cross_validate(
        model, pyarrow.dataset.dataset(parquet_directory).filter(predicate), "y", 2
    )
    expected = cross_validate(model, FRAME.filter(pl.col("count") > 1), "y", 2)
    assert_array_equal(actual.predictions, expected.predictions)


@parametrize_scanners
@pytest.mark.parametrize("corruption", ["footer", "pages", "fewer", "more"])
def test_corrupt_or_mismatched_file_error_names_the_path(parquet_directory, scan, corruption):
    path = parquet_directory / "1.parquet"
    if corruption in ("fewer", "more"):
        (FRAME.drop("b") if corruption == "fewer" else FRAME.with_columns(z=1)).write_parquet(path)
    else:
        data = path.read_bytes()
        path.write_bytes(
            data[:-9] if corruption == "footer" else data[:4] + b"\xff" * 60 + data[64:]
        )
    with pytest.raises(ValueError, match=re.escape(str(path))):
        GradientBoostingRegressor(n_estimators=1).fit(scan(parquet_directory), "y")


def test_query_with_nondeterministic_row_order_is_rejected():
    call_counter = itertools.count()
    query = FRAME.lazy().map_batches(
        lambda frame: frame.sample(fraction=1, shuffle=True, seed=next(call_counter))
    )
    with pytest.raises(ValueError, match="another order"):
        GradientBoostingRegressor(n_estimators=1).fit(query, "y")


def test_empty_lazy_frame_is_rejected():
    with pytest.raises(ValueError, match="0 sample"):
        GradientBoostingRegressor().fit(FRAME.lazy().head(0), "y")
