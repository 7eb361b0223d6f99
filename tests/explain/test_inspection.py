"""Tests of feature importances, `apply`, `trees_to_frame`, `estimators_` and shape functions."""

import pickle
from dataclasses import replace

import array_api_strict
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_pair_feature, replace_model_fields
from sklearn import ensemble
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier, ExtraTreeRegressor

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.data.tables.opening import open_table

STUMP_PARAMETERS = {"n_estimators": 60, "learning_rate": 0.5, "max_depth": 1}


def make_mixed_data(seed=0, n_rows=500):
    """Return `X`, with numeric, temporal and categorical columns and missing values, and `y`."""
    rng = np.random.default_rng(seed)
    days, few, many = (rng.integers(0, n, n_rows) for n in (400, 5, 40))
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "wait": pd.to_timedelta(rng.integers(0, 100, n_rows), "min"),
            "few": [f"f{category}" for category in few],
            "many": [f"m{category}" for category in many],
        }
    )
    y = X["size"] + 2 * (days > 200) + X.wait.dt.seconds / 3000 + few % 2 + many % 3
    return X.mask(rng.random(X.shape) < 0.08), y.to_numpy()


def make_numeric_data(n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5)).astype(np.float32)
    return X, discretize_target(X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=400), n_classes)


def discretize_target(y, n_classes):
    """Discretize `y` into `n_classes` string labels of equal frequency."""
    return np.array(list("xyz"))[
        np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))
    ]


def substitute_pair_feature(model, X):
    """Return a copy of `model` whose splits on the mean of "many" use a ("many", "few") pair."""
    encoding, forest = model.model_.encoding, model.model_.ensemble
    features = encoding.read(open_table(X))
    pair = make_pair_feature(
        (4, 3), map(features.reader.read_codes, (4, 3)), np.random.default_rng(0)
    )
    remapped_features = np.where(forest.feature == 4, encoding.n_features, forest.feature)
    changes = {
        "encoding": replace(encoding, transforms=encoding.transforms | {encoding.n_features: pair}),
        "ensemble": replace(forest, feature=remapped_features),
    }
    return replace_model_fields(model, **changes)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_samme_matches_sklearn(n_classes):
    X, y = make_numeric_data(n_classes)
    learner = DecisionTreeClassifier(max_depth=2, min_samples_leaf=20)
    actual = AdaBoostClassifier(learner, n_estimators=8).fit(X, y)
    expected = ensemble.AdaBoostClassifier(learner, n_estimators=8, random_state=0).fit(X, y)
    assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=1e-6)
    assert_allclose(
        [tree.vote for tree in actual.estimators_], expected.estimator_weights_, atol=1e-6
    )
    for tree, sklearn_tree in zip(actual.estimators_, expected.estimators_, strict=True):
        assert_array_equal(tree.predict(X), sklearn_tree.predict(X))
        assert tree.features[0] == f"x{sklearn_tree.tree_.feature[0]}"
        assert tree.thresholds[0] == pytest.approx(sklearn_tree.tree_.threshold[0])


def test_gradient_boosting_importances_are_normalized_gain_per_column():
    X, y = make_mixed_data()
    model = GradientBoostingRegressor(n_estimators=20, max_depth=4).fit(X, y)
    frame = model.trees_to_frame()
    gains = frame.groupby(frame.feature.str.split().str[0]).gain.sum()
    assert_allclose(model.feature_importances_, gains[X.columns] / gains.sum())


def test_adaboost_r2_importances_are_weighted_by_estimator_weight():
    X, y = make_mixed_data()
    model = AdaBoostRegressor(n_estimators=10).fit(X, y)
    frame = model.trees_to_frame()
    importances = frame.vote * frame.gain / frame.groupby("tree").gain.transform("sum")
    importances = (
        importances.groupby(frame.feature.str.split().str[0]).sum().reindex(X.columns, fill_value=0)
    )
    assert_allclose(model.feature_importances_, importances / importances.sum())


def test_pair_feature_importance_is_split_between_its_columns():
    X, y = make_mixed_data()
    model = GradientBoostingRegressor(**STUMP_PARAMETERS).fit(X, y)
    gains = model.trees_to_frame().groupby("feature").gain.sum()
    half = gains["many (mean)"] / gains.sum() / 2
    difference = substitute_pair_feature(model, X).feature_importances_ - model.feature_importances_
    assert_allclose(difference, [0, 0, 0, half, -half], atol=1e-12)


def test_external_estimators_support_importances_but_not_tree_inspection():
    X, y = make_numeric_data(3)
    model = AdaBoostClassifier(ExtraTreeClassifier(max_depth=3), n_estimators=5).fit(X, y)
    importances = [learner.feature_importances_ for learner in model.estimators_]
    assert_allclose(
        model.feature_importances_, np.average(importances, 0, model.estimator_weights_)
    )
    model = AdaBoostClassifier(ExtraTreeRegressor(max_depth=3), n_estimators=2, algorithm="gentle")
    assert model.fit(X, y).feature_importances_.sum() == pytest.approx(1)

    model = AdaBoostClassifier(GaussianNB(), n_estimators=2).fit(X, y)
    assert not hasattr(model, "feature_importances_")
    for unsupported_call in (lambda: model.apply(X), model.trees_to_frame, model.shape_functions):
        with pytest.raises(ValueError, match="own trees"):
            unsupported_call()


def test_inspection_of_an_unfitted_model_raises_not_fitted_error():
    model = AdaBoostClassifier()
    for name in ("feature_importances_", "estimators_"):
        with pytest.raises(NotFittedError):
            getattr(model, name)
    for call in (model.trees_to_frame, model.shape_functions, lambda: model.apply([[1]])):
        with pytest.raises(NotFittedError):
            call()


def test_model_with_zero_rounds_gives_empty_inspection_results():
    X, y = np.ones((4, 2)), [0, 1, 0, 1]
    with pytest.warns(UserWarning, match="chance"):
        model = AdaBoostClassifier().fit(X, y)
    assert_array_equal(model.feature_importances_, [0, 0])
    assert_array_equal(model.predict_contributions(X), np.zeros((4, 3)))
    assert model.apply(X).shape == (4, 0)
    assert model.trees_to_frame().empty
    assert model.estimators_ == []
    assert_array_equal(model.shape_functions()["x1"]([1, np.nan]), [0, 0])


@pytest.mark.parametrize("strategy", ["per_class", "shared"])
def test_applied_leaf_values_sum_to_the_decision_function(monkeypatch, strategy):
    X, y = make_mixed_data()
    model = GradientBoostingClassifier(n_estimators=5, max_depth=4, multi_strategy=strategy)
    model.fit(X, discretize_target(y, 3))
    monkeypatch.setattr(CpuBackend, "block_bytes", 8 * 2 * len(X))
    scores = np.tile(model.model_.base, (len(X), 1))
    for (_, tree), leaves in zip(
        model.trees_to_frame().groupby("tree"), model.apply(X).T, strict=True
    ):
        leaf_nodes = tree.set_index("node").loc[leaves]
        assert leaf_nodes.left.isna().all()
        values, first_output = np.vstack(leaf_nodes.value.tolist()), tree.output.iloc[0]
        scores[:, first_output : first_output + values.shape[1]] += values
    assert_allclose(scores, model.decision_function(X))


def test_apply_accepts_sparse_input_and_preserves_the_array_namespace():
    X, y = make_numeric_data(3)
    model = GradientBoostingRanker(n_estimators=3).fit(X, y == "z", groups=np.arange(400) % 9)
    leaves = model.apply(X)
    assert leaves.shape == (400, 3)
    assert_array_equal(model.apply(scipy.sparse.csr_array(X)), leaves)
    strict = model.apply(array_api_strict.asarray(X))
    assert strict.dtype == array_api_strict.int32
    assert_array_equal(np.from_dlpack(strict), leaves)


def test_traversing_trees_to_frame_matches_apply():
    X, y = make_mixed_data()
    X = X.drop(columns="many")
    model = GradientBoostingRegressor(n_estimators=4, max_depth=4, min_samples_leaf=5)
    model.set_params(calendar_features=["weekday"]).fit(X, y)
    frame, leaves = model.trees_to_frame(), model.apply(X[:60])
    X = X.assign(**{"day (weekday)": X["day"].dt.day_of_week})
    assert set(frame.feature.dropna()) == set(X.columns)
    for tree, nodes in frame.groupby("tree"):
        nodes = nodes.to_dict("records")
        for row, leaf in zip(X.to_dict("records"), leaves[:, tree], strict=False):
            node = nodes[0]
            while pd.notna(node["left"]):
                value = row[node["feature"]]
                categories = node["categories"]
                threshold = node["threshold"]
                if pd.isna(value):
                    side = node["missing"]
                elif isinstance(categories, tuple):
                    side = "left" if value in categories else "right"
                else:
                    side = "left" if threshold == np.inf or value <= threshold else "right"
                assert nodes[node["left"]]["count"] + nodes[node["right"]]["count"] == node["count"]
                node = nodes[node[side]]
            assert node["node"] == leaf


def test_tree_repr_shows_rules_and_tree_is_unaffected_by_refit():
    X = pd.DataFrame({"day": pd.to_datetime(["2024-01-01", "2024-01-03"] * 2)})
    model = AdaBoostClassifier().fit(X, ["old", "new"] * 2)
    (tree,) = pickle.loads(pickle.dumps(model)).estimators_
    assert repr(tree).splitlines()[1:] == ["  if day <= 2024-01-02 00:00:00: old", "  else: new"]
    (tree,) = model.estimators_
    model.fit(X, [1, 2, 1, 2])
    assert tree.predict(X).tolist() == ["old", "new"] * 2
    with pytest.raises(AttributeError):
        tree.index = 1


def test_regression_trees_predict_their_term_of_the_ensemble():
    X, y = make_mixed_data()
    model = AdaBoostRegressor(n_estimators=3).fit(X, y)
    assert_allclose(model.estimators_[0].predict(X), next(model.staged_predict(X)))
    model = AdaBoostClassifier(n_estimators=3, algorithm="logit").fit(X, discretize_target(y, 3))
    tree_predictions = np.reshape([tree.predict(X) for tree in model.estimators_], (3, 3, -1))
    assert_allclose(tree_predictions.sum(axis=0).T + model.model_.base, model.decision_function(X))


def sum_shape_functions(shapes, X):
    return shapes.intercept + sum(shapes[name](X[name]) for name in X.columns)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        *(AdaBoostClassifier(algorithm=name) for name in ("samme", "real", "gentle", "logit")),
        GradientBoostingClassifier(**STUMP_PARAMETERS),
        GradientBoostingClassifier(**STUMP_PARAMETERS, multi_strategy="shared"),
    ],
)
def test_shape_functions_sum_to_the_decision_function(model, n_classes):
    X, y = make_mixed_data()
    shapes = model.fit(X, discretize_target(y, n_classes)).shape_functions()
    X_new = make_mixed_data(1)[0]
    X_new.loc[:9, ["few", "many"]] = "unseen"
    assert_allclose(sum_shape_functions(shapes, X_new), model.decision_function(X_new), atol=1e-11)
    assert_allclose(
        sum_shape_functions(shapes, pl.from_pandas(X_new)), sum_shape_functions(shapes, X_new)
    )


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 1000), st.sampled_from([np.float32, np.float64]))
def test_shape_functions_are_exact_at_their_edges(seed, dtype):
    rng = np.random.default_rng(seed)
    X = rng.choice([-np.inf, 0.1, 0.2, 0.3, 7, np.inf, np.nan], (60, 1)).astype(dtype)
    model = GradientBoostingRegressor(**STUMP_PARAMETERS, min_samples_leaf=1).fit(
        X, rng.normal(size=60)
    )
    shapes = model.shape_functions()
    edges = shapes["x0"].edges
    x = np.concatenate([X[:, 0], edges, np.nextafter(edges, np.inf)])
    assert_allclose(shapes.intercept + shapes["x0"](x), model.predict(x[:, None]), atol=1e-12)


def test_pair_feature_has_its_own_shape_function():
    X, y = make_mixed_data()
    model = substitute_pair_feature(GradientBoostingRegressor(**STUMP_PARAMETERS).fit(X, y), X)
    X_new = make_mixed_data(1)[0]
    X_new.loc[:30, "few"] = "unseen"
    shapes = model.shape_functions()
    assert np.ptp(shapes["many & few"].values) > 0
    assert_allclose(
        sum_shape_functions(shapes, X_new) + shapes["many & few"](X_new.many, X_new.few),
        model.predict(X_new),
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_shape_function_shares_equal_weighted_vote_fractions(n_classes):
    X, y = make_mixed_data()
    model = AdaBoostClassifier(n_estimators=20).fit(X, discretize_target(y, n_classes))
    leaf_outputs = [tree.predict(X)[:, None] == model.classes_ for tree in model.estimators_]
    shares = np.average(leaf_outputs, axis=0, weights=model.estimator_weights_)
    actual = sum_shape_functions(model.shape_functions(shares=True), X)
    assert_allclose(actual, shares[:, 1] if n_classes == 2 else shares, atol=1e-12)


def test_shape_functions_use_the_input_column_types():
    X, y = make_mixed_data()
    shapes = GradientBoostingRegressor(**STUMP_PARAMETERS).fit(X, y).shape_functions()
    assert list(shapes) == list(X.columns)
    assert (shapes["day"].edges.dtype.kind, shapes["wait"].edges.dtype.kind) == ("M", "m")
    assert shapes["few"].levels == ["f0", "f1", "f2", "f3", "f4"]
    assert shapes["size"]([None]) == shapes["size"].missing
    with pytest.raises(ValueError, match="'day' held dates in fit, but x holds numbers"):
        shapes["day"]([1.0])
    with pytest.raises(ValueError, match="one column"):
        shapes["size"](np.ones((2, 2)))


def test_unsupported_shape_functions_raise_descriptive_errors():
    X, y = make_mixed_data()
    with pytest.raises(ValueError, match=r"shape_functions needs .* at most two columns"):
        GradientBoostingRegressor(n_estimators=9, max_depth=4).fit(X, y).shape_functions()
    with pytest.raises(ValueError, match=r"shape_functions .* median"):
        AdaBoostRegressor(n_estimators=1, max_depth=1).fit(X, y).shape_functions()
    with pytest.raises(ValueError, match="samme"):
        GradientBoostingRegressor(**STUMP_PARAMETERS).fit(X, y).shape_functions(shares=True)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("constraint", [{"max_depth": 2}, {"interaction_cst": "pairwise"}])
def test_pairwise_shape_functions_sum_to_the_decision_function(n_classes, constraint):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"])
    few, many = rng.integers(4, size=600), rng.integers(50, size=600)
    y = np.digitize(X.a * X.b + X.a * (few % 2) + many % 3, [1, 2][: n_classes - 1])
    X = X.assign(few=[f"f{code}" for code in few], many=[f"m{code}" for code in many])
    X = X.mask(rng.random(X.shape) < 0.1)
    model = GradientBoostingClassifier(n_estimators=20, **constraint).fit(X[:400], y[:400])
    shapes = model.shape_functions()
    total = sum(shapes[name](*(X[column] for column in name.split(" & "))) for name in shapes)
    assert len(shapes) > 6
    assert_allclose(shapes.intercept + total, model.decision_function(X), atol=1e-12)
