"""Tests that no stored value identifies fewer than `min_category_rows` distinct rows."""

import copy
import pickle
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from workers import assert_distributed_fit_matches

import accelboost
from accelboost.backends.communicator import Communicator
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.data import privacy
from accelboost.data.dataset import Dataset
from accelboost.data.fit_data import FitData
from accelboost.data.tables.inference import infer_schema
from accelboost.data.tables.opening import open_table
from accelboost.features.categorical import groupings
from accelboost.features.categorical.target_statistics import EncodingType
from accelboost.storage.container import unpack

pytestmark = pytest.mark.filterwarnings("ignore:The values of the columns? .* are not used")

ROW_COUNT = 900
CANARY_NUMBER, CANARY_TARGET = 987_654_321.0, 23.456789
ESTIMATORS = {
    "default": lambda: accelboost.GradientBoostingRegressor(effort="low", derived_features=True),
    "early stopping": lambda: accelboost.GradientBoostingRegressor(
        n_estimators=8, early_stopping=True, category_pairs=True, text_features=None
    ),
    "forest": lambda: accelboost.RandomForestRegressor(5, min_samples_leaf=5, oob_score=True),
    "adaboost": lambda: accelboost.AdaBoostRegressor(
        n_estimators=3, min_weight_fraction_leaf=0.2, text_features=None
    ),
    "additive": lambda: accelboost.AdditiveBoostingRegressor(n_estimators=6),
}


def make_personal_data(seed=0):
    rng = np.random.default_rng(seed)
    sentences = [
        " ".join(f"w{code}" for code in row) for row in rng.integers(40, size=(ROW_COUNT, 6))
    ]
    X = pd.DataFrame(
        {
            "few": rng.choice(["a", "b", "c"], ROW_COUNT),
            "postcode": [f"z{code}" for code in rng.integers(35, size=ROW_COUNT)],
            "job": [f"j{code}" for code in rng.integers(35, size=ROW_COUNT)],
            "dtype": rng.choice(["p", "q"], ROW_COUNT),
            "ordered": rng.choice(["high", "low"], ROW_COUNT),
            "note": sentences,
            "account": rng.integers(10**8, 9 * 10**8, ROW_COUNT).astype(float),
            "amount": rng.lognormal(size=ROW_COUNT),
            "code": rng.integers(4, size=ROW_COUNT),
        }
    )
    return X, (X["account"] / 2e8 + X["amount"] + rng.normal(size=ROW_COUNT)).to_numpy()


def append_canary_rows(X, y, distinct_count, copy_count):
    """Append `copy_count` duplicates of `distinct_count` rows that hold canary values."""
    canaries = dict.fromkeys(["few", "postcode", "job", "dtype", "ordered"], "SECRET")
    canaries |= {"note": "w1 w2 has SECRET illness", "account": CANARY_NUMBER, "code": 76_543_210}
    canary_rows = pd.DataFrame(
        [canaries | {"amount": 1.0 + index} for index in range(distinct_count)] * copy_count
    )
    X = pd.concat([X, canary_rows], ignore_index=True)
    X = X.astype({"dtype": "category"}).assign(ordered=pd.Categorical(X["ordered"], ordered=True))
    return X, np.append(y, [CANARY_TARGET] * len(canary_rows))


def serialize_all_formats(model, directory):
    """Return the bytes of the model file, the pickle, and each export that supports the model."""
    model.save(directory / "model.abm")
    outputs = [(directory / "model.abm").read_bytes(), pickle.dumps(model)]
    for export in (
        lambda: model.to_onnx().SerializeToString(),
        lambda: model.to_treelite().serialize_bytes(),
        lambda: bytes(model.to_xgboost().save_raw("json")),
    ):
        with suppress(ValueError):
            outputs.append(export())
    return outputs


def assert_numbers_absent(numbers, contents):
    """Assert that none of `numbers` occurs in `contents`, as float64 bytes or as text."""
    for number in numbers:
        assert np.float64(number).tobytes() not in contents
        assert repr(float(number)).encode() not in contents


@pytest.mark.parametrize("name", ESTIMATORS)
@settings(max_examples=3)
@given(seed=st.integers(0, 99), min_rows=st.integers(2, 5), copy_count=st.integers(1, 7))
def test_canary_values_are_absent_from_files_pickles_and_exports(
    tmp_path_factory, name, seed, min_rows, copy_count
):
    X, y = append_canary_rows(*make_personal_data(seed), min_rows - 1, copy_count)
    model = ESTIMATORS[name]().set_params(min_category_rows=min_rows, categorical_features=["code"])
    for contents in serialize_all_formats(model.fit(X, y), tmp_path_factory.mktemp("model")):
        assert b"secret" not in contents.lower() and b"76543210" not in contents
        assert_numbers_absent([CANARY_NUMBER, CANARY_TARGET], contents)
        assert not any(note.encode() in contents for note in X["note"][:50])


def test_categories_with_min_category_rows_distinct_rows_are_stored():
    X, y = append_canary_rows(*make_personal_data(), distinct_count=3, copy_count=1)
    schema = accelboost.GradientBoostingRegressor(n_estimators=1).fit(X, y).model_.encoding.schema
    assert all("SECRET" in schema.categories[column] for column in range(5))
    assert schema.categories[5] == []


@pytest.mark.parametrize("copy_count", [1, 4])
def test_derived_features_store_no_training_value(tmp_path, copy_count):
    X, y = make_personal_data()
    indices = np.repeat(np.arange(300), copy_count)
    X = X[["account", "amount"]].assign(serial=10**6 + np.arange(ROW_COUNT)).iloc[indices]
    model = accelboost.GradientBoostingRegressor(n_estimators=8, derived_features=True)
    model.fit(X, y[indices] + X["serial"] / 100).save(tmp_path / "model.abm")
    encoding = model.model_.encoding
    assert set(encoding.backgrounds) == {0, 1, 2}
    terms = [term for formula in encoding.decompositions.values() for term in formula.terms]
    constants = [bound for term in terms for bound in (term.low, term.high)]
    stored = np.concatenate([constants, *encoding.backgrounds.values()])
    assert not np.isin(stored, X.to_numpy()).any()


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("copy_count", [1, 3])
def test_every_stored_statistic_covers_min_category_rows(early_stopping, copy_count):
    X, y = make_personal_data()
    X.loc[0, "postcode"] = None
    X = X[["postcode", "job", "amount"]].iloc[np.tile(np.arange(ROW_COUNT), copy_count)]
    model = accelboost.GradientBoostingRegressor(
        n_estimators=2, category_pairs=True, early_stopping=early_stopping, validation_fraction=0.2
    )
    transforms = model.fit(X, np.tile(y, copy_count)).model_.encoding.transforms.values()
    counts = [
        transform.values[transform.values > 0]
        for transform in transforms
        if transform.role is EncodingType.COUNT
    ]
    assert len(counts) == 3 and min(map(min, counts)) >= 3 * copy_count
    # The target mean of the single row with a missing postcode is not stored.
    assert model.model_.encoding.transforms[0].values[0] == 0


def test_pair_statistics_respect_the_size_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(groupings, "MAX_PAIR_STATISTICS", 6000)
    rng = np.random.default_rng(0)
    X, y = rng.integers(40, size=(8000, 3)), rng.integers(9, size=8000)
    model = accelboost.GradientBoostingClassifier(
        n_estimators=1, category_pairs=True, categorical_features=[0, 1, 2]
    )
    pair_transforms = [
        transform
        for transform in model.fit(X, y).model_.encoding.transforms.values()
        if transform.pairs is not None
    ]
    assert (
        len(pair_transforms) == 30
        and sum(len(transform.pairs) for transform in pair_transforms) <= 6000
    )
    model.save(tmp_path / "model.abm")
    arrays = unpack((tmp_path / "model.abm").read_bytes()).arrays
    assert sum(name.endswith(".pairs") for name in arrays) == 3


def test_coincidentally_equal_rows_count_as_distinct():
    rng = np.random.default_rng(0)
    codes = rng.integers(60, size=1200)
    for X in (pd.DataFrame({"town": codes}), pd.DataFrame({"town": codes, "area": codes * 1.5})):
        model = accelboost.GradientBoostingClassifier(n_estimators=1, categorical_features=["town"])
        model.fit(X, rng.random(1200) < codes / 60)
        assert len(model.model_.encoding.schema.categories[0]) == 60


@given(st.integers(0, 2**31), st.integers(1, 5), st.sampled_from([2, 50, 1024]))
def test_multipass_distinct_count_matches_groupby(seed, min_rows, first_pass_rows):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"id": rng.zipf(1.5, 400) % 90, "x": rng.normal(size=400)})
    X = X.iloc[np.r_[0:400, rng.integers(40, size=60)]]
    dataset = Dataset(
        CpuBackend(), Communicator(), open_table(X), np.empty(0), X[["x"]].to_numpy().T
    )
    schema, counts = infer_schema(dataset.table, ["id"], dataset.communicator, min_rows)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(privacy, "FIRST_PASS_ROWS", first_pass_rows)
        actual = privacy.drop_rare_categories(dataset, schema, counts, min_rows).categories[0]
    distinct_counts = X.groupby("id")["x"].nunique()
    assert actual == distinct_counts.index[distinct_counts >= min_rows].tolist()


def test_duplicates_across_workers_are_counted_once():
    X, y = append_canary_rows(*make_personal_data(), distinct_count=1, copy_count=6)
    order = np.random.default_rng(0).permutation(np.arange(6, len(y)))
    model = accelboost.GradientBoostingRegressor(n_estimators=2, category_pairs=True)
    assert_distributed_fit_matches(model, FitData(X.iloc[order], y[order]))


@given(st.lists(st.integers(0, 40), min_size=1, max_size=60), st.integers(1, 5))
def test_averaged_values_are_sorted_and_cover_min_rows_distinct_values(numbers, min_rows):
    values = np.sort(np.array(numbers, float))
    averaged = privacy.average_neighbors(values, min_rows)
    assert np.all(np.diff(averaged) >= 0) and averaged.sum() == pytest.approx(values.sum())
    sizes = [len(set(values[averaged == mean])) for mean in set(averaged)]
    assert min(sizes) >= min(min_rows, len(set(values)))


def test_interval_calibration_stores_no_individual_residual():
    X, y = make_personal_data()
    model = accelboost.GradientBoostingRegressor(n_estimators=5, intervals=True)
    multipliers = model.fit(X[["amount"]], y)._fitted_result.calibration.multipliers
    # Each rank adds one row, so three rows give each value, and each side changes at most so often.
    assert len(np.unique(multipliers[multipliers != 0])) <= len(multipliers) / 3
    assert np.unique(multipliers[multipliers != 0], return_counts=True)[1].min() >= 3


def test_linear_base_stores_nothing_of_rare_series_or_outliers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": np.repeat(np.arange(2000, 2010), 30), "firm": np.tile(range(30), 10)})
    X = X.assign(size=rng.normal(size=300), flag=0.0)
    y = X["firm"] + X["size"]

    def fit_with_canary(value):
        canary = pd.DataFrame([{"year": 2009, "firm": 777, "size": value, "flag": 1.0}] * 2)
        model = accelboost.GradientBoostingRegressor(n_estimators=1, linear_base=True)
        return model.fit(pd.concat([X, canary]), np.append(y, [50, 50])).model_.linear

    first, second = fit_with_canary(CANARY_NUMBER), fit_with_canary(2 * CANARY_NUMBER)
    assert first.terms[0].key[0].values.tolist() == list(range(30))
    assert first.columns == [0, 1, 2]
    assert [term.regressor for term in first.terms] == [term.regressor for term in second.terms]


@pytest.mark.parametrize("copy_count", [1, 3])
def test_survival_baseline_stores_only_frequent_event_times(copy_count):
    X, y = make_personal_data()
    times = np.where(np.arange(ROW_COUNT) % 10 == 0, 30.0, 10 * np.abs(y))
    indices = np.repeat(np.arange(ROW_COUNT), copy_count)
    target = np.c_[np.ones(ROW_COUNT), times][indices]
    model = accelboost.GradientBoostingSurvival(n_estimators=2).fit(
        X[["amount"]].iloc[indices], target
    )
    assert np.intersect1d(model._fitted_result.baseline.times, times).tolist() == [30.0]


@pytest.mark.parametrize(
    ("model", "attribute"),
    [
        (accelboost.AdaBoostRegressor(n_estimators=3), "row_weights_"),
        (accelboost.RandomForestRegressor(3, oob_score=True), "oob_prediction_"),
    ],
)
def test_per_row_attributes_are_pickled_only_if_min_category_rows_is_1(model, attribute):
    X, y = make_personal_data()
    model.fit(X[["amount"]], y)
    assert hasattr(copy.deepcopy(model), attribute)
    assert not hasattr(pickle.loads(pickle.dumps(model)), attribute)
    model.set_params(min_category_rows=1)
    assert hasattr(pickle.loads(pickle.dumps(model)), attribute)
