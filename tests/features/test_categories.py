"""Tests of high-cardinality categorical features."""

import pickle

import numpy as np
import pandas as pd
import pytest
from reference import assert_same_trees
from sklearn.metrics import root_mean_squared_error

from accelboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor


def make_shop_data(n_shops, n_rows, seed):
    """Return `X`, the category codes of its `shop` and `day` columns, and a noise vector."""
    rng = np.random.default_rng(seed)
    shop, day = rng.integers(n_shops, size=n_rows), rng.integers(5, size=n_rows)
    X = pd.DataFrame({"shop": shop.astype(str), "day": day.astype(str)})
    return X.assign(x=rng.normal(size=n_rows)), shop, day, rng.normal(0, 0.2, n_rows)


@pytest.mark.parametrize("n_shops", [32, 33, 70, 400])
def test_per_category_slopes_are_learned(n_shops):
    X, shop, _, noise = make_shop_data(n_shops, 10_000, 0)
    y = np.random.default_rng(1).normal(size=n_shops)[shop] * X["x"] + noise
    model = GradientBoostingRegressor(learning_rate=0.2).fit(X[:8000], y[:8000])
    assert model.score(X[8000:], y[8000:]) > 0.86


@pytest.mark.parametrize("n_shops", [32, 33, 80])
def test_interaction_of_two_categorical_columns_is_learned(n_shops):
    X, shop, day, noise = make_shop_data(n_shops, 10_000, 0)
    y = np.random.default_rng(1).normal(size=(n_shops, 5))[shop, day] + noise
    model = GradientBoostingRegressor(n_estimators=150).fit(X[:8000], y[:8000])
    assert model.score(X[8000:], y[8000:]) > 0.9


def test_additive_category_effect_is_encoded_as_mean_and_count():
    X, shop, _, noise = make_shop_data(100, 5000, 0)
    model = GradientBoostingRegressor(n_estimators=1).fit(X, shop % 7 + X["x"] + noise)
    assert model.model_.encoding.n_features == X.shape[1] + 1


@pytest.mark.parametrize("n_classes", [9, 32, 70])
def test_category_that_determines_one_of_many_classes_is_learned(n_classes):
    X, shop, *_ = make_shop_data(140, 4000, 0)
    y = shop % n_classes
    model = GradientBoostingClassifier(
        n_estimators=12,
        learning_rate=0.3,
        multi_strategy="shared",
        max_leaf_nodes=100,
        min_samples_leaf=3,
    )
    assert model.fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.98


def test_target_statistics_account_for_the_offset():
    X, shop, *_ = make_shop_data(150, 6000, 0)
    rng = np.random.default_rng(1)
    log_rate = rng.normal(-2, 0.5, 150)[shop]
    offset = rng.normal(3, 1.5, 150)[shop] + rng.normal(0, 0.5, 6000)
    y = rng.poisson(np.exp(log_rate + offset))
    model = GradientBoostingRegressor(loss="poisson").fit(X, y, offset=offset)
    empirical_rates = (np.bincount(shop, y) + 0.5) / np.bincount(shop, np.exp(offset))
    rmse, baseline_rmse = (
        root_mean_squared_error(log_rate, np.log(rates))
        for rates in (model.predict(X), empirical_rates[shop])
    )
    assert rmse < 1.15 * baseline_rmse


@pytest.mark.parametrize("estimator_class", [GradientBoostingClassifier, AdaBoostClassifier])
@pytest.mark.parametrize("n_new_rows", [200, 3000])
def test_warm_start_on_new_data_preserves_existing_trees(estimator_class, n_new_rows):
    X, shop, *_ = make_shop_data(120, 3000, 0)
    X_new, new_shop, *_ = make_shop_data(150, n_new_rows, 1)
    model = estimator_class(n_estimators=20, warm_start=True).fit(X, shop % 3 == 0)
    before = model.decision_function(X)
    model.set_params(n_estimators=23).fit(X_new, new_shop % 5 == 0)
    np.testing.assert_array_equal(list(model.staged_decision_function(X))[19], before)


def test_warm_start_on_the_same_data_equals_one_longer_fit():
    X, shop, _, noise = make_shop_data(300, 3000, 0)
    y = shop % 4 * X["x"] + shop % 3 + noise
    model = GradientBoostingRegressor(n_estimators=5, warm_start=True).fit(X, y)
    longer = GradientBoostingRegressor(n_estimators=9).fit(X, y)
    assert_same_trees(model.set_params(n_estimators=9).fit(X, y), longer)


def serialize_all_formats(model, directory):
    """Return the bytes of the model file, the pickle, and the ONNX and Treelite exports."""
    model.save(directory / "model")
    exports = model.to_onnx().SerializeToString(), model.to_treelite().serialize_bytes()
    return [(directory / "model").read_bytes(), pickle.dumps(model), *exports]


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("n_common", [0, 5, 50])
@pytest.mark.filterwarnings("ignore:The values of the column 'note' are not used")
def test_rare_categories_are_not_serialized(tmp_path, dtype, n_common):
    values = [f"secret {i // 2}" for i in range(60)] + [f"secret alone {i}" for i in range(60)]
    values += [f"common {i // 3}" for i in range(3 * n_common)]
    X, y = pd.DataFrame({"note": pd.Series(values, dtype=dtype)}), np.arange(len(values)) % 2
    for contents in serialize_all_formats(GradientBoostingClassifier().fit(X, y), tmp_path):
        assert b"secret" not in contents and (b"common" in contents) == (n_common > 0)
    for contents in serialize_all_formats(
        GradientBoostingClassifier(min_category_rows=2).fit(X, y), tmp_path
    ):
        assert b"secret 0" in contents and b"alone" not in contents


def test_warm_start_on_overlapping_data_does_not_leak_the_target():
    X, _, _, noise = make_shop_data(600, 6000, 0)
    y = X["x"] + 5 * noise
    model = GradientBoostingRegressor(n_estimators=30, max_depth=2, warm_start=True)
    before = model.fit(X[:2500], y[:2500]).score(X[3000:], y[3000:])
    model.set_params(n_estimators=60).fit(X[:3000], y[:3000])
    assert model.score(X[3000:], y[3000:]) > before - 0.01
