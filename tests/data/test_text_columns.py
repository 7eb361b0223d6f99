"""Tests of parsing numbers, dates and category codes from string columns."""

import datetime
import io
import pickle
import tracemalloc
import uuid
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import parsed_columns
from numpy.testing import assert_array_equal
from reference import assert_same_trees, replace_model_fields

import accelboost
from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BinnedTable,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from accelboost.backends.communicator import Communicator
from accelboost.data.tables.inference import infer_schema
from accelboost.data.tables.opening import open_table
from accelboost.data.tables.text_dates import DATE_PATTERNS, DateFormat
from accelboost.data.tables.text_numbers import NumberFormat
from accelboost.distributed.stacking import stack_tables

FRAME_CONSTRUCTORS = [pd.DataFrame, pl.DataFrame, pa.table]
AMOUNTS = np.random.default_rng(0).integers(-3000, 2_000_000, 300).tolist()
TIMESTAMPS = [datetime.datetime(2021, 1, 1) + datetime.timedelta(minutes=n) for n in AMOUNTS]


def parse_column(values, make_frame=pd.DataFrame):
    """Return `values` parsed as numbers, or None if they are inferred to be categorical."""
    table = open_table(make_frame({"it": values}))
    schema = infer_schema(table, "from_dtype", Communicator())[0]
    return None if schema.categories else schema.read_numbers(table, None, 0)


def make_regressor(**parameters):
    return GradientBoostingRegressor(**{"n_estimators": 8, "learning_rate": 0.7} | parameters)


@pytest.mark.parametrize("make_frame", FRAME_CONSTRUCTORS)
@pytest.mark.parametrize("placeholder", ["?", "-", "", " ", "N/A"])
def test_placeholder_string_is_parsed_as_missing(placeholder, make_frame):
    assert_array_equal(
        parse_column([placeholder, *map(str, AMOUNTS), None], make_frame),
        [np.nan, *AMOUNTS, np.nan],
    )
    assert_array_equal(parse_column([placeholder, "1", "2"], make_frame), [np.nan, 1, 2])
    assert_array_equal(
        parse_column([placeholder, *map(str, TIMESTAMPS)], make_frame),
        parse_column([None, *TIMESTAMPS]),
    )


@pytest.mark.parametrize(
    "format_number",
    [
        *(
            template.format
            for template in ("${}", "{} kg", "{}kg", "{}%", "{:,}", "£{:,.2f}", " {}.0 ")
        ),
        *(template.format for template in ("{} km/h", "USD {}", "{} €", "{} m²", "{:.9e}", "{}")),
        lambda n: f"{n:,}".replace(",", " "),
        lambda n: f"{n:,.2f}".replace(",", "\u202f").replace(".", ","),
        lambda n: f"{n:,}".replace(",", "."),
        lambda n: f"(${-n:,})" if n < 0 else f"${n:,}",
    ],
)
def test_formatted_numbers_are_parsed(format_number):
    assert_array_equal(
        parse_column([format_number(n) for n in [*AMOUNTS, -1234]]), [*AMOUNTS, -1234]
    )


@given(st.integers(-(10**12), 10**12), st.sampled_from(["", "%", "kg", "€"]), st.booleans())
def test_formatted_amount_round_trips(cents, unit, is_german):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(".,", ",." if is_german else ".,"))
    assert NumberFormat(".,"[is_german], unit).parse(f"{text} {unit}".strip()) == cents / 100


@pytest.mark.parametrize(
    "date_format",
    [
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M", "%Y%m%d"),
        *("%d %b %Y", "%B %d, %Y", "%Y-%m-%d %H:%M:%S UTC", "%m/%d/%y", "%d/%b/%Y:%H:%M:%S +0130"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%d-%b-%y", "%Y-%m", "%b %Y", "%Y年%m月%d日"),
    ],
)
def test_formatted_dates_are_parsed(date_format):
    texts = [timestamp.strftime(date_format) for timestamp in TIMESTAMPS]
    expected = [
        datetime.datetime.strptime(text, date_format.replace("+0130", "%z")) for text in texts
    ]
    assert_array_equal(parse_column(texts), parse_column(expected))


@given(
    st.dates(datetime.date(1970, 1, 1), datetime.date(2068, 1, 1)), st.sampled_from(DATE_PATTERNS)
)
def test_formatted_date_round_trips(day, date_format):
    day = day if "%d" in date_format else day.replace(day=1)
    actual = DateFormat(date_format).parse(day.strftime(date_format))
    assert actual == np.datetime64(day, "us").astype(np.int64)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.01.2018", "2.01.2018"], r"day and month are ambiguous: '2\.01\.2018'"),
        (["21/01/31", "21/02/28"], "day and year are ambiguous"),
        (["1/31/62", "1/31/75"], "century is ambiguous, such as '1/31/62'"),
        ([f"{1990 + n // 4} Q{n % 4 + 1}" for n in range(80)], "unknown format, '1990 Q1'"),
        (["31/01/2021", "01/31/2021"], "dates as text.*'01/31/2021'"),
        ([*map(str, TIMESTAMPS), "TBD"], "dates as text.*'TBD'"),
        ([f"{timestamp} EST" for timestamp in TIMESTAMPS], "dates as text.*EST"),
        ([timestamp.ctime() for timestamp in TIMESTAMPS], "dates as text"),
        ([*map(str, AMOUNTS), "refused"], "numbers as text.*beside 'refused'"),
        ([f"{n} {'kg' if n % 2 else 'lb'}" for n in AMOUNTS], "numbers as text.*(kg.*lb|lb.*kg)"),
        ([f"{n}K" if n % 2 else str(n) for n in AMOUNTS], "numbers as text"),
        (["567", "1.234"], "'1.234' may mark decimals or thousands"),
        ([f"{n} days 04:00:00" for n in range(90)], "is no time of day"),
        ([f"{n}:30" for n in range(90)], "is no time of day"),
    ],
)
def test_unparsable_strings_raise_unless_declared_categorical(values, message):
    frame, y = pd.DataFrame({"it": values}), np.arange(len(values))
    with pytest.raises(ValueError, match=f"'it' of X.*{message}.*categorical_features"):
        make_regressor().fit(frame, y)
    model = make_regressor(categorical_features=["it"], min_category_rows=1).fit(frame, y)
    assert model.model_.encoding.schema.categories[0] == sorted(set(values))


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3", "X"],
        ["", *(f"{n:05}" for n in range(500, 90_000, 500))],
        ["?", *map(str, range(10_115, 10_400))] * 3,
        [*map(str, range(200))] * 3,
        [*map(str, range(200)), "7B"],
        [f"u{n}" for n in range(200)],
        [f"{row}{seat}" for row in range(1, 40) for seat in "ABCDEF"],
        [f"{1000 + n} {chr(65 + n % 26)}B" for n in range(200)],
        [f"10.0.{n}.1" for n in range(200)],
        [f"1.{n % 12}.{n}" for n in range(200)],
        [f"{year}-{year % 100 + 1:02}" for year in range(2003, 2020)],
        ["1", "2", "3", "4", "1,2"],
        ["1st", "2nd", "3rd"],
        ["?"],
    ],
)
def test_code_like_strings_stay_categorical(values):
    assert parse_column(values) is None


@pytest.mark.parametrize("make_frame", FRAME_CONSTRUCTORS)
def test_times_of_day_are_parsed_as_microseconds(make_frame):
    times = [timestamp.time() for timestamp in TIMESTAMPS]
    for values in (times, [*map(str, times)], [time.strftime("%I:%M %p") for time in times]):
        assert_array_equal(parse_column(values, make_frame), np.mod(AMOUNTS, 1440) * 60e6)


def test_periods_are_read_as_their_start_timestamps():
    periods = pd.PeriodIndex(["2022-01", None, "2022-03"], freq="M")
    for values in (periods, periods.astype(object)):
        assert_array_equal(parse_column(values), parse_column(["2022-01-01", None, "2022-03-01"]))


@pytest.mark.parametrize("make_frame", FRAME_CONSTRUCTORS)
def test_uuid_and_its_string_are_the_same_category(make_frame):
    codes = np.arange(200) % 4
    ids = [uuid.UUID(int=code << 100) for code in codes.tolist()]
    model = make_regressor().fit(make_frame({"id": ids}), codes)
    assert model.score(make_frame({"id": [*map(str, ids)]}), codes) > 0.99


def test_number_and_its_string_are_the_same_category():
    frame = pd.DataFrame({"code": pd.Series([4, "4", 4.0, 7, "07", "X"] * 30, dtype=object)})
    model = make_regressor().fit(frame, [0, 0, 0, 5, 5, 9] * 30)
    assert model.model_.encoding.schema.categories == {0: ["07", "4", "X"]}
    numeric = make_regressor(categorical_features=[0]).fit([[4], [7], [9]] * 30, [0, 5, 9] * 30)
    for estimator in (model, numeric):
        for rows in ([[4], [7]], [[4.0], [7.0]], [["4"], ["07"]]):
            assert estimator.predict(rows).round().tolist() == [0, 5]


def test_schema_revision_1_does_not_match_numbers_to_string_categories():
    frame, y = pd.DataFrame({"code": ["$1", "2", "X"] * 30}), [0, 5, 9] * 30
    model = make_regressor().fit(frame, y)
    encoding = model.model_.encoding
    legacy_encoding = replace(encoding, schema=replace(encoding.schema, revision=1))
    model = replace_model_fields(model, encoding=legacy_encoding)
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(model.predict([["$1"], [2]]), model.predict([["$1"], [None]]))
    assert model.score(frame, y) > 0.99


@pytest.mark.parametrize("n_intervals", [5, 60])
def test_interval_categories_are_ordinal(n_intervals):
    x = np.random.default_rng(0).normal(size=900)
    intervals, y = pd.cut(x, n_intervals), x + np.sin(5 * x)
    model = make_regressor(monotonic_cst={"band": 1}).fit(pd.DataFrame({"band": intervals}), y)
    ordinal_model = make_regressor(monotonic_cst=[1]).fit(intervals.codes[:, None] + 1, y)
    assert_same_trees(model, ordinal_model)
    arrow = pa.table(pd.DataFrame({"band": intervals}))
    assert_same_trees(model, make_regressor(monotonic_cst=[1]).fit(arrow, y))
    assert_array_equal(model.predict(arrow), model.predict(pd.DataFrame({"band": intervals})))
    predictions = model.predict(pd.DataFrame({"band": intervals.categories}))
    assert_array_equal(predictions, ordinal_model.predict(np.arange(n_intervals)[:, None] + 1))
    assert (np.diff(predictions) >= 0).all() and np.ptp(predictions) > 2


def test_ordered_categories_are_ordinal_in_every_library():
    codes = np.random.default_rng(0).choice([0, 1, 3], 300)
    frame = pd.DataFrame(
        {"grade": pd.Categorical.from_codes(codes, parsed_columns.GRADES, ordered=True)}
    )
    enum_frame = pl.DataFrame(
        {"grade": pl.Series(frame["grade"].tolist(), dtype=pl.Enum(parsed_columns.GRADES))}
    )
    arrow_backed = pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)
    for X in (frame, enum_frame, pa.table(frame), arrow_backed, BinnedTable(frame)):
        model = make_regressor(monotonic_cst={"grade": -1}).fit(X, -codes)
        poor, fair, unseen, best = model.predict([[grade] for grade in parsed_columns.GRADES])
        assert poor > fair >= unseen >= best
        assert model.trees_to_frame()["categories"][0] in [
            ("poor", "fair"),
            ("poor", "fair", "good"),
        ]


def test_ordered_categorical_does_not_store_rare_categories():
    names = pd.Categorical([f"name {n}" for n in range(90)] + ["name 7"] * 5, ordered=True)
    with pytest.warns(UserWarning, match="'name' are not used"):
        model = make_regressor().fit(pd.DataFrame({"name": names}), np.arange(95))
    assert model.model_.encoding.schema.categories == {0: ["name 7"]}


@pytest.mark.parametrize(
    "estimator_class",
    [AdaBoostClassifier, AdaBoostRegressor, GradientBoostingClassifier, GradientBoostingRegressor],
)
def test_parsing_is_consistent_across_sources_and_batch_sizes(estimator_class, tmp_path):
    frame, score = parsed_columns.make_table(600)
    y, binned = (score > np.median(score)).astype(int), BinnedTable(frame)
    estimator_class(n_estimators=20, max_depth=3).fit(frame, y).save(tmp_path / "model")
    model = accelboost.load(tmp_path / "model")
    predict = getattr(model, "predict_proba", model.predict)
    expected, text = predict(frame), frame.to_csv(index=False)
    for X in (pl.read_csv(text.encode()), pa.table(frame)):
        assert_array_equal(predict(X), expected)
    header, *lines = text.splitlines()
    for row in range(40):
        assert_array_equal(
            predict(pd.read_csv(io.StringIO(f"{header}\n{lines[row]}")))[0], expected[row]
        )
    model = estimator_class(n_estimators=20, max_depth=3).fit(binned, y)
    assert_array_equal(model.predict(frame), model.predict(binned))


@pytest.mark.parametrize(
    ("column", "value"), [("price", "$5"), ("sold", "01/31/2021"), ("opens", "noon")]
)
def test_format_mismatch_at_prediction_is_rejected(column, value):
    frame, y = parsed_columns.make_table(300)
    with pytest.raises(ValueError, match=f"Column '{column}' held .* holds '.?{value[1:]}' in X"):
        make_regressor().fit(frame, y).predict(frame.assign(**{column: value}))


def test_zero_weight_rows_do_not_affect_schema_inference():
    frame, y = pd.DataFrame({"it": ["absurd", *(f"${n}" for n in AMOUNTS)]}), np.r_[0, AMOUNTS]
    assert_same_trees(
        make_regressor().fit(frame, y, y != 0), make_regressor().fit(frame[1:], y[1:])
    )


def test_partitioned_table_infers_the_same_schema():
    days = ["01/02/2021", "03/04/2021", "05/06/2021", "31/01/2021"]
    frame = pd.DataFrame({"day": days, "n": ["1", "2", "?", "4"], "iso": ["2021-01-01"] * 3 + [""]})
    tables = open_table(frame), stack_tables([frame[:2], frame[:0], frame[2:]], "X")
    schema, stacked_schema = (
        infer_schema(table, "from_dtype", Communicator())[0] for table in tables
    )
    assert schema == stacked_schema and len(schema.text_formats) == 3
    for index in range(3):
        assert_array_equal(*(schema.read_numbers(table, None, index) for table in tables))


def test_one_long_string_does_not_inflate_memory_usage():
    rows = [["x" * 50_000, 0.0]] + [["a", 1.0]] * 2000
    tracemalloc.start()
    try:
        assert open_table(rows).get_column(1).read_numbers().sum() == 2000
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
