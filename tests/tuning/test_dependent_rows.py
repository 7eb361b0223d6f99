"""Tests of detecting duplicates, time order and entities, and of the resulting holdouts."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_same_trees
from sklearn.base import clone
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GroupKFold, cross_val_score

from accelboost import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    cross_validate,
)
from accelboost.backends.communicator import Communicator
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.data.dataset import Dataset
from accelboost.data.dependence import detect_dependence, sampling
from accelboost.data.dependence.time_column import TimeRequest
from accelboost.data.fit_data import FitData
from accelboost.data.holdout import assign_folds, split_holdout
from accelboost.data.tables.inference import infer_schema
from accelboost.data.tables.opening import open_table
from bench.dependent_datasets import make_customer_visits, make_independent_rows, make_time_series


def make_dataset(X, y, **fields):
    targets = np.asarray(y, np.float64 if y.dtype.kind == "f" else np.int32)[None]
    fields = {"classes": None if y.dtype.kind == "f" else np.unique(y)} | fields
    return Dataset(
        CpuBackend(), Communicator(), open_table(X), np.empty(0, np.uint32), targets, **fields
    )


def list_dependence_types(X, y):
    """Return the names of the types of row dependence that are detected in `X` and `y`."""
    dataset = make_dataset(X, y)
    schema = infer_schema(dataset.table, "from_dtype", dataset.communicator)[0]
    dataset, dependence = detect_dependence(dataset, schema, True, TimeRequest("auto"))
    flags = {
        "order": dataset.is_ordered,
        "groups": dataset.groups is not None,
        "entities": dataset.entities is not None,
        "ids": bool(dependence.id_columns),
    }
    return {name for name, is_detected in flags.items() if is_detected}


def compute_log_loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


def shuffle_rows(X, y):
    order = np.random.default_rng(0).permutation(len(y))
    return X.iloc[order], y[order]


@pytest.mark.parametrize("numeric", [False, True])
@pytest.mark.parametrize("key", [None, "x0", "shop", "target"])
def test_no_dependence_is_detected_in_sorted_independent_rows(key, numeric):
    X, y = make_independent_rows(4000, numeric=numeric)
    X["shop"] = pd.cut(X["x1"], 12).astype(str)
    order = X.assign(target=y).sort_values(key, kind="stable").index if key else X.index
    assert list_dependence_types(X.iloc[order], y[order]) == set()


def test_coincidentally_equal_rows_are_not_duplicates():
    X = np.random.default_rng(0).integers(12, size=(5000, 3))
    assert list_dependence_types(X, (X.sum(axis=1) % 3 == 0).astype(int)) == set()


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, lambda X: X])
def test_duplicates_are_detected_in_any_input_type(convert):
    X, y = make_independent_rows(1500)
    indices = np.random.default_rng(0).integers(len(y), size=len(y))
    assert list_dependence_types(convert(X.iloc[indices]), y[indices]) == {"groups"}


def make_duplicated_tables():
    """Return tables whose rows `i` and `i + 600` are the same observation."""
    rng, (X, y) = np.random.default_rng(0), make_independent_rows(600)
    notes = [" ".join(f"w{x}" for x in row) for row in rng.integers(300, size=(600, 8))]
    stars, ids = rng.integers(5, size=600), [f"order{x}" for x in range(1200)]
    grid = pd.DataFrame({"site": np.arange(600) // 20, "slot": np.arange(600) % 20})
    indices = np.tile(np.arange(600), 2)
    return {
        "text": (
            pd.DataFrame({"note": notes, "stars": stars}).iloc[indices],
            y[indices],
        ),
        "unknown id": (
            pd.DataFrame({"id": ids[:600], "stars": stars}).iloc[indices],
            y[indices],
        ),
        "different ids": (X.iloc[indices].assign(id=ids), y[indices]),
        "different labels": (X.iloc[indices], rng.integers(2, size=1200)),
        "counts": (grid.iloc[indices], np.repeat([0, 1], 600)),
        "numeric target": (
            pd.DataFrame({"stars": stars[indices]}),
            X["x0"].to_numpy()[indices],
        ),
    }


@pytest.mark.filterwarnings("ignore:The values of the column 'id' are not used")
@pytest.mark.parametrize("name", make_duplicated_tables())
def test_holdouts_and_folds_do_not_separate_duplicates(name):
    order = np.random.default_rng(1).permutation(1200)
    X, y = make_duplicated_tables()[name]
    model = GradientBoostingRegressor() if y.dtype.kind == "f" else GradientBoostingClassifier()
    data = FitData(X.iloc[order], y[order])
    empty_dataset = Dataset(CpuBackend(), Communicator(), open_table(data.X), data.ids)
    dataset, observations = model._make_tuner().read(empty_dataset, data, None).rows, order % 600
    training, validation = split_holdout(dataset, 0.2, dataset.n_classes, 0)
    assert len(validation) > 150
    assert not set(observations[training.source_indices]) & set(
        observations[validation.source_indices]
    )
    assert len(set(zip(observations, assign_folds(dataset, 0), strict=True))) == 600


def test_duplicates_in_a_time_series_stay_with_their_first_occurrence():
    X, y = make_time_series(3000)
    indices = np.r_[0:3000, 0:3000:10]
    dataset = make_dataset(X.iloc[indices], y[indices])
    schema = infer_schema(dataset.table, None, dataset.communicator)[0]
    dataset = detect_dependence(dataset, schema, True, TimeRequest("auto"))[0]
    training, validation = (
        indices[subset.source_indices] for subset in split_holdout(dataset, 0.1, 2, 0)
    )
    assert dataset.is_ordered and training.max() < validation.min()


def test_twenty_duplicates_per_row_are_detected():
    X, y = make_independent_rows(200)
    assert list_dependence_types(
        *shuffle_rows(X.iloc[np.tile(np.arange(200), 20)], np.tile(y, 20))
    ) == {"groups"}


def test_duplicated_text_does_not_leak_the_target_with_fixed_n_estimators():
    X, y = make_duplicated_tables()["text"]
    model = GradientBoostingClassifier(n_estimators=10, max_depth=1).fit(*shuffle_rows(X, y))
    assert model.score(X, y) < 0.8  # the text is noise, so a higher score implies target leakage


def test_cross_validate_keeps_duplicates_in_one_fold():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(400, 4)), (2, 1)), np.tile(rng.integers(2, size=400), 2)
    model = GradientBoostingClassifier(n_estimators=50, min_samples_leaf=1, scoring="accuracy")
    assert cross_validate(model, X, y).scores["accuracy"].mean() < 0.6


def test_dependence_is_detected_from_a_subsample(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 4096)
    X, y = make_independent_rows(20_000)
    assert list_dependence_types(X, y) == set()
    assert list_dependence_types(*shuffle_rows(pd.concat([X, X]), np.tile(y, 2))) == {"groups"}
    assert list_dependence_types(*make_time_series(40_000)) == {"order"}
    assert list_dependence_types(*shuffle_rows(*make_customer_visits(8000))) == {
        "entities",
        "ids",
    }


def test_dependence_types_are_distinguished():
    X, y = make_customer_visits(600)
    with_numeric_ids = X.assign(customer=pd.factorize(X["customer"])[0])
    class_order = np.argsort(y, kind="stable")
    assert (
        list_dependence_types(X, y)
        == list_dependence_types(*shuffle_rows(X, y))
        == {"entities", "ids"}
    )
    assert (
        list_dependence_types(with_numeric_ids, y)
        == list_dependence_types(*make_time_series(3000))
        == {"order"}
    )
    assert list_dependence_types(*shuffle_rows(with_numeric_ids, y)) == {"entities"}
    assert list_dependence_types(X.drop(columns="customer").iloc[class_order], y[class_order]) == {
        "groups"
    }


@given(st.integers(1, 60), st.integers(0, 4), st.floats(0.02, 0.9), st.integers(0, 2**31))
def test_holdout_keeps_groups_intact_and_every_class_in_training(
    n_groups, n_classes, fraction, key
):
    rng = np.random.default_rng(key)
    groups = rng.integers(n_groups, size=200).astype(np.int32)
    y = np.minimum(rng.geometric(0.8, 200), n_classes) - 1 if n_classes else rng.random(200)
    dataset = make_dataset(np.zeros((200, 1)), y, groups=groups)
    training, validation = split_holdout(dataset, fraction, n_classes, key)
    assert len(training) + len(validation) == 200
    assert not set(training.groups) & set(validation.groups)
    assert set(training.targets[0]) == set(y) if n_classes else len(training) > 0
    assert len(validation) or n_classes or len(set(groups)) == 1
    assert len(set(zip(groups, assign_folds(dataset, key), strict=True))) == len(set(groups))


def test_ordered_rows_are_held_out_in_contiguous_blocks_from_the_end():
    dataset = make_dataset(np.zeros((1000, 1)), np.arange(1000.0), is_ordered=True)
    blocks = [split_holdout(dataset, 0.1, 0, 0, index)[1].source_indices for index in range(5)]
    assert blocks[0][-1] == 999 and len(np.unique(np.concatenate(blocks))) > 490
    assert all(np.ptp(block[1:-1]) < 100 for block in blocks)


def test_ordered_holdout_is_stratified_if_the_last_block_has_one_class():
    y = (np.arange(1000) % 50 == 0) & (np.arange(1000) < 800)
    validation = split_holdout(make_dataset(np.zeros((1000, 1)), y, is_ordered=True), 0.1, 2, 0)[1]
    assert set(validation.targets[0]) == {0, 1}


@pytest.mark.parametrize("duplication", ["adjacent", "appended", "bootstrap"])
def test_duplicates_barely_increase_the_test_loss(duplication):
    (X, y), test_data = make_independent_rows(1500), make_independent_rows(8000, seed=1)
    indices = np.arange(len(y))
    duplicated_indices = {
        "adjacent": np.repeat(indices, 3),
        "appended": np.tile(indices, 2),
        "bootstrap": np.random.default_rng(0).choice(indices, 3 * len(y)),
    }[duplication]
    baseline, duplicated = (
        GradientBoostingClassifier().fit(X.iloc[selected], y[selected])
        for selected in (indices, duplicated_indices)
    )
    assert compute_log_loss(duplicated, *test_data) < 1.05 * compute_log_loss(baseline, *test_data)


def test_validation_loss_estimates_the_loss_on_future_rows():
    X, y = make_time_series(15_000)
    model = GradientBoostingClassifier().fit(X[:5000], y[:5000])
    future_loss = compute_log_loss(model, X[5000:], y[5000:])
    assert future_loss < 0.62 and model.validation_score_.min() == pytest.approx(
        future_loss, abs=0.07
    )


@pytest.mark.parametrize(
    "reorder", [lambda *data: data, shuffle_rows], ids=["adjacent", "shuffled"]
)
@pytest.mark.parametrize("n_estimators", ["auto", 60])
def test_model_generalizes_to_new_and_known_entities(reorder, n_estimators):
    X, y = make_customer_visits(1000, visits=6)
    is_last_visit = np.arange(len(y)) % 6 == 5
    model = GradientBoostingClassifier(n_estimators=n_estimators).fit(
        *reorder(X[~is_last_visit], y[~is_last_visit])
    )
    new_customer_loss = compute_log_loss(model, *make_customer_visits(3000, visits=1, seed=1))
    assert (
        new_customer_loss < 0.63
        and compute_log_loss(model, X[is_last_visit], y[is_last_visit]) < 0.05
    )
    if n_estimators == "auto":
        assert model.validation_score_.min() == pytest.approx(new_customer_loss, abs=0.05)
        refitted = clone(model).set_params(**model.settings_)
        refitted.fit(*reorder(X[~is_last_visit], y[~is_last_visit]))
        assert_same_trees(model, refitted)


def test_entity_effects_are_learned_without_other_features():
    rng = np.random.default_rng(0)
    effects, (ids, test_ids) = rng.normal(size=400), rng.integers(400, size=(2, 4000))
    X, X_test = (pd.DataFrame({"id": codes.astype(str)}) for codes in (ids, test_ids))
    model = GradientBoostingRegressor().fit(X, effects[ids] + rng.normal(0, 0.3, len(ids)))
    assert root_mean_squared_error(effects[test_ids], model.predict(X_test)) < 0.2


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingClassifier(),
        AdaBoostClassifier(max_depth=6, early_stopping=True, validation_fraction=0.3),
    ],
    ids=["gradient", "adaboost"],
)
def test_groups_prevent_leakage_into_the_validation_set(model):
    """The groups cannot be detected from `X`, and only the group predicts the label."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(300), 10))
    X = rng.normal(size=(300, 6))[groups] + rng.normal(0, 0.1, (3000, 6))
    y, names = rng.integers(2, size=300)[groups], np.char.add("group ", groups.astype(str))
    model.set_params(scoring="error")
    assert model.fit(X, y).validation_score_.min() < 0.2
    assert model.fit(X, y, groups=names).validation_score_.min() > 0.35


@pytest.mark.parametrize("n_groups", [1, 2, 3])
def test_fit_succeeds_with_few_groups(n_groups):
    X, y = make_independent_rows(600, numeric=True)
    assert GradientBoostingRegressor().fit(X, y, groups=np.arange(600) % n_groups).score(X, y) > 0.3


def test_invalid_groups_are_rejected():
    X, y = make_independent_rows(50)
    with pytest.raises(ValueError, match="groups has shape"):
        GradientBoostingClassifier().fit(X, y, groups=[1, 2])
    with pytest.raises(ValueError, match="groups contains a missing value"):
        GradientBoostingClassifier().fit(X, y, groups=[None, "a"] * 25)


def test_metadata_routing_passes_groups_without_set_fit_request():
    X, y = make_independent_rows(300)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            GradientBoostingClassifier(),
            X,
            y,
            cv=GroupKFold(2),
            params={"groups": np.arange(300) // 3},
        )
    assert scores.min() > 0.5
