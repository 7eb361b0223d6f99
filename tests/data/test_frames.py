"""Tests of DataFrame inputs, categorical columns and `BinnedTable`."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import assert_same_trees, get_forest, make_table
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BinnedTable,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)

ESTIMATOR_CLASSES = [
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
]
N_ROWS = 400
START = datetime.datetime(2020, 1, 1)


def make_python_columns():
    """Return informative columns of every supported type, with missing values, and a binary `y`."""
    rng = np.random.default_rng(0)
    converters = {
        "float": lambda n: n / 7,
        "int": int,
        "bool": lambda n: n > 25,
        "few": lambda n: "aé$,<b>"[n % 7],
        "many": lambda n: f"category {n}",
        "time": lambda n: START + datetime.timedelta(seconds=n),
        "zoned": lambda n: (START + datetime.timedelta(hours=n)).replace(tzinfo=datetime.UTC),
        "date": lambda n: START.date() + datetime.timedelta(n),
        "duration": lambda n: datetime.timedelta(milliseconds=n),
        "money": lambda n: decimal.Decimal(n) / 4,
    }
    integers = rng.integers(50, size=(len(converters), N_ROWS))
    columns = {
        name: [None if n % 11 == 0 else convert(n) for n in column_integers.tolist()]
        for (name, convert), column_integers in zip(converters.items(), integers, strict=True)
    }
    return columns | {"empty": [None] * N_ROWS}, ((integers > 25).sum(axis=0) > 5).astype(int)


COLUMNS, Y = make_python_columns()
STRING_COLUMNS = ["few", "many"]
FRAME_FACTORIES = {
    "objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "arrow-backed": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "categorical": lambda: pd.DataFrame(COLUMNS).astype(dict.fromkeys(STRING_COLUMNS, "category")),
    "dates as text": lambda: pd.DataFrame(
        COLUMNS | {"date": [date and date.isoformat() for date in COLUMNS["date"]]}
    ),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categorical": lambda: pl.DataFrame(COLUMNS).cast(
        dict.fromkeys(STRING_COLUMNS, pl.Categorical)
    ),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow chunks": lambda: pa.concat_tables([pa.table(COLUMNS)[:99], pa.table(COLUMNS)[99:]]),
    "arrow dictionary": lambda: pa.table(
        COLUMNS | {name: pa.array(COLUMNS[name]).dictionary_encode() for name in STRING_COLUMNS}
    ),
}


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("source", FRAME_FACTORIES)
def test_all_dataframe_libraries_give_identical_trees(estimator_class, source):
    baseline, converted = pd.DataFrame(COLUMNS), FRAME_FACTORIES[source]()
    expected = estimator_class(n_estimators=25).fit(baseline, Y)
    assert_same_trees(expected, estimator_class(n_estimators=25).fit(converted, Y))
    np.testing.assert_array_equal(
        expected.predict(converted), expected.predict(baseline), strict=True
    )
    assert expected.feature_names_in_.tolist() == list(COLUMNS)
    assert set(get_forest(expected).feature) >= {0, 1, 2, 5, 6, 7, 8, 9}


@pytest.fixture(scope="module")
def model():
    return GradientBoostingClassifier(n_estimators=40, min_samples_leaf=5).fit(
        pd.DataFrame(COLUMNS), Y
    )


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_single_row_prediction_matches_batch(model, make_frame):
    expected = model.predict_proba(pd.DataFrame(COLUMNS))
    for row in range(0, 60, 3):
        single_row = make_frame({name: values[row : row + 1] for name, values in COLUMNS.items()})
        np.testing.assert_array_equal(model.predict_proba(single_row)[0], expected[row])


@pytest.mark.parametrize("name", STRING_COLUMNS)
def test_unseen_category_is_treated_as_missing(model, name):
    frame = pd.DataFrame(COLUMNS)
    unseen, missing = (
        model.predict_proba(frame.assign(**{name: value})) for value in ("new", None)
    )
    np.testing.assert_array_equal(unseen, missing)
    assert not np.array_equal(unseen, model.predict_proba(frame))


def test_columns_are_matched_by_name(model):
    frame = pd.DataFrame(COLUMNS)
    reordered = frame.iloc[:, ::-1].assign(extra=[[1]] * N_ROWS)
    np.testing.assert_array_equal(model.predict_proba(reordered), model.predict_proba(frame))
    histories = [
        clone(model).fit(frame, Y, X_val=X, y_val=Y).validation_score_ for X in (frame, reordered)
    ]
    np.testing.assert_array_equal(*histories)


def test_unnamed_array_matches_frame_or_raises_on_type_mismatch(model):
    frame = pd.DataFrame(COLUMNS)
    np.testing.assert_array_equal(model.predict_proba(frame.to_numpy()), model.predict_proba(frame))
    with pytest.raises(ValueError, match="'few' held categories in training, but holds numbers"):
        model.predict(np.ones(frame.shape))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda frame: frame.drop(columns="int"), r"lacks columns.*\['int'\]"),
        (
            lambda frame: frame.rename(columns={"int": "float"}),
            "more than one column named 'float'",
        ),
        (
            lambda frame: frame.assign(float="n/a"),
            "'float' held numbers in training, but holds categories such as 'n/a'",
        ),
        (lambda frame: frame.assign(time=3), "'time' held dates"),
    ],
)
def test_schema_mismatch_error_names_the_column(model, transform, message):
    with pytest.raises(ValueError, match=message):
        model.predict(transform(pd.DataFrame(COLUMNS)))


def test_unparsable_column_error_names_the_column():
    prices = [f"{n / 8:.3f}" for n in range(N_ROWS - 1)] + ["on request"]
    with pytest.raises(ValueError, match=r"'price' of X holds numbers as text.*'on request'"):
        GradientBoostingClassifier().fit(pd.DataFrame({"price": prices}), Y)
    with pytest.warns(UserWarning, match="'price' are not used"):
        GradientBoostingClassifier(n_estimators=1, categorical_features=["price"]).fit(
            pd.DataFrame({"price": prices}), Y
        )
    with pytest.raises(TypeError, match="'tags' of X"):
        GradientBoostingClassifier().fit(pl.DataFrame({"tags": [[1]] * N_ROWS}), Y)


def test_equal_integer_and_float_are_the_same_category():
    codes = np.arange(N_ROWS) % 5
    model = AdaBoostClassifier(n_estimators=1).fit(
        pd.DataFrame({"code": pd.Categorical(codes)}), codes % 2
    )
    for values in (
        codes,
        codes.astype(float),
        pd.Categorical(codes * 1.0),
        pd.array(codes, "Int8"),
    ):
        np.testing.assert_array_equal(model.predict(pd.DataFrame({"code": values})), codes % 2)
    assert_same_trees(
        model,
        AdaBoostClassifier(n_estimators=1, categorical_features=[True]).fit(
            codes[:, None] * 1.0, codes % 2
        ),
    )


@pytest.mark.parametrize("n_categories", [32, 33, 255, 256, 300, 50_000])
def test_category_codes_do_not_overflow(n_categories):
    codes = np.tile(np.arange(n_categories), 12)
    y = np.random.default_rng(0).integers(2, size=n_categories)[codes]
    frame = pd.DataFrame({"code": pd.Categorical(codes)})
    assert GradientBoostingClassifier(n_estimators=10).fit(frame, y).score(frame, y) == 1


@pytest.mark.parametrize("n_ids", [1500, 100_000])
def test_id_column_does_not_leak_the_target(n_ids):
    X, y = make_table(8000, 3, 2)
    frame = pd.DataFrame(X).assign(
        id=np.random.default_rng(0).integers(n_ids, size=8000).astype(str)
    )

    def compute_test_loss(table):
        model = GradientBoostingClassifier(n_estimators=50).fit(table[:4000], y[:4000])
        return log_loss(y[4000:], model.predict_proba(table[4000:]))

    assert compute_test_loss(frame) < 1.03 * compute_test_loss(X)


def test_categories_of_zero_weight_rows_are_ignored():
    frame, weights = pd.DataFrame(COLUMNS), np.arange(N_ROWS) % 4 > 0
    with_extra_categories = frame.assign(
        few=np.where(weights, frame["few"], np.arange(N_ROWS).astype(str))
    )
    model = GradientBoostingClassifier(n_estimators=9)
    assert_same_trees(
        clone(model).fit(frame[weights], Y[weights]), model.fit(with_extra_categories, Y, weights)
    )


@pytest.mark.parametrize(
    "make_series", [pd.Series, pl.Series, pa.array, lambda y: pd.Series(y, dtype="category")]
)
def test_labels_are_accepted_from_any_series_type(make_series):
    labels = np.array(["no", "yes"])[Y].tolist()
    model = AdaBoostClassifier(n_estimators=5).fit(pd.DataFrame(COLUMNS), make_series(labels))
    assert (
        model.classes_.tolist() == ["no", "yes"]
        and model.score(pd.DataFrame(COLUMNS), make_series(labels)) > 0.6
    )


@pytest.mark.parametrize(
    "table", [pd.DataFrame(COLUMNS), make_table(N_ROWS, missing=0.1)[0]], ids=["frame", "array"]
)
def test_binned_table_gives_the_same_trees_as_its_source(table):
    binned = pickle.loads(pickle.dumps(BinnedTable(table)))
    model = GradientBoostingClassifier(n_estimators=10)
    expected = clone(model).fit(table, Y)
    assert_same_trees(expected, model.fit(binned, Y))
    np.testing.assert_array_equal(
        model.predict_proba(binned[50:][::2]), expected.predict_proba(table)[50::2]
    )


@pytest.mark.parametrize(
    "model", [GradientBoostingClassifier(), AdaBoostClassifier(max_depth=2)], ids=repr
)
def test_binned_table_supports_cross_validation(model):
    frame = pd.DataFrame(COLUMNS)
    binned = BinnedTable(frame)
    assert cross_val_score(model, binned, Y).mean() == pytest.approx(
        cross_val_score(model, frame, Y).mean(), abs=0.03
    )
    model.fit(binned[Y.cumsum() > 9], Y[Y.cumsum() > 9])
    np.testing.assert_array_equal(model.predict_proba(binned), model.predict_proba(frame))


def test_binned_table_with_incompatible_bin_edges_is_rejected():
    X, y = make_table()
    with pytest.raises(ValueError, match="cut across the model's thresholds"):
        GradientBoostingRegressor(n_estimators=5).fit(X, y).predict(BinnedTable(X, max_bins=7))
