"""Tests that models with derived features support prediction, storage, export and explanation."""

import pickle
from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_same_trees, get_forest, predict_raw_scores
from sklearn.base import clone
from workers import assert_distributed_fit_matches

import accelboost
from accelboost import (
    BinnedTable,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from accelboost.data.fit_data import FitData
from accelboost.storage.container import pack, unpack
from bench.shapley import compute_shapley_values

SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e308, -1e308, 5e-324]
FAST_PARAMETERS = {
    "n_estimators": 24,
    "learning_rate": 0.3,
    "max_leaf_nodes": 8,
    "derived_features": True,
}


def make_housing_data(n_rows=900, seed=0, special_fraction=0.0):
    """Return `X` and `y`, with `special_fraction` of the numbers drawn from `SPECIAL_VALUES`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(1, 5, (n_rows, 4)), columns=["price", "area", "north", "east"])
    district = rng.integers(4, size=n_rows)
    y = X.price / X.area + np.sin(X.north + X.east / 2) + district / 4
    X = X.mask(rng.random(X.shape) < special_fraction, rng.choice(SPECIAL_VALUES, X.shape))
    X["district"] = np.array(["a", "b", "c", "d"])[district]
    return X, y.to_numpy() + rng.normal(size=n_rows) / 10


def discretize_target(y, n_classes):
    return np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)


@cache
def get_fitted_model(n_classes=0):
    X, y = make_housing_data(special_fraction=0.03)
    if n_classes:
        return GradientBoostingClassifier(**FAST_PARAMETERS).fit(X, discretize_target(y, n_classes))
    return GradientBoostingRegressor(**FAST_PARAMETERS).fit(X, y)


def get_used_formulas(model):
    """Return the formulas of the derived features that `model` splits on."""
    forest, formulas = get_forest(model), model.model_.encoding.decompositions
    return [
        formulas[feature]
        for feature in np.unique(forest.feature[forest.left > 0])
        if feature in formulas
    ]


def make_edge_case_rows():
    """Return rows with special floats, an unseen category and missing categories."""
    X = make_housing_data(200, 1, special_fraction=0.2)[0]
    X.loc[::7, "district"], X.loc[::11, "district"] = "new", None
    return X


def test_ratio_is_selected_and_feature_names_evaluate_to_their_values():
    X, _ = make_housing_data()
    model = GradientBoostingRegressor(**FAST_PARAMETERS).fit(X, X.price / X.area)
    best_feature = model.trees_to_frame().groupby("feature").gain.sum().idxmax()
    assert best_feature in ("price / area", "area / price")
    encoding = get_fitted_model().model_.encoding
    values = encoding.read(accelboost.data.tables.opening.open_table(X)).compute_matrix()
    feature_names = {
        feature: encoding.get_name(feature)
        for feature in encoding.decompositions
        if "effect(" not in encoding.get_name(feature)
    }
    terms = {
        term.column: term
        for formula in get_used_formulas(get_fitted_model())
        for term in formula.terms
        if not term.effects
    }
    X = X.assign(
        **{
            X.columns[column]: X.iloc[:, column].clip(term.low, term.high)
            for column, term in terms.items()
        }
    )
    assert 20 < len(feature_names) < len(encoding.decompositions)
    for feature, name in feature_names.items():
        np.testing.assert_allclose(values[:, feature], X.eval(name), atol=1e-12, err_msg=name)


def test_rounds_use_feature_sets_in_round_robin_order():
    forest = get_forest(get_fitted_model(3))
    set_indices = get_fitted_model(3).model_.encoding.rotation_sets
    for tree_index in range(forest.n_trees):
        used = forest.slice_trees(tree_index, tree_index + 1).feature
        sets = {set_indices[feature] for feature in used if feature in set_indices}
        assert sets <= {tree_index // forest.trees_per_round % 4}
    assert {
        set_indices[feature]
        for feature in forest.feature[forest.left > 0]
        if feature in set_indices
    } == {
        0,
        1,
        2,
        3,
    }


@pytest.mark.parametrize("n_classes", [0, 3])
def test_saved_pickled_onnx_and_single_row_predictions_match(n_classes, tmp_path):
    model, X = get_fitted_model(n_classes), make_edge_case_rows()
    expected = predict_raw_scores(model, X)
    model.save(tmp_path / "model.abm")
    for restored in (accelboost.load(tmp_path / "model.abm"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(predict_raw_scores(restored, X), expected)
        np.testing.assert_array_equal(
            restored.predict_contributions(X), model.predict_contributions(X)
        )
    predict = model.decision_function if n_classes else model.predict
    row_predictions = np.vstack([predict(record) for record in X.to_dict("records")])
    np.testing.assert_allclose(row_predictions, expected, atol=1e-12)
    assert model._result.model.row_scorer.compute_scores(X.iloc[1].to_dict()) is not None
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    columns = {name: X[name].to_numpy() for name in X} | {
        "district": X.district.fillna("").to_numpy(object)
    }
    exported = session.run(["decision" if n_classes else "prediction"], columns)[0]
    np.testing.assert_allclose(exported.reshape(expected.shape), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_predictions_match_across_array_types_and_batch_sizes(dtype):
    X, y = make_housing_data()
    X = (X.iloc[:, :4].to_numpy() * 3).round().astype(dtype) - 6
    model = GradientBoostingRegressor(**FAST_PARAMETERS).fit(X, y)
    expected = model.predict(X)
    session = onnxruntime.InferenceSession(model.to_onnx(dtype=dtype).SerializeToString())
    for actual in (
        session.run(None, {"X": X})[0],
        model.predict(X.astype(np.int8)),
        model.predict(scipy.sparse.csr_array(X)),
        model.predict(np.tile(X, (40, 1)))[-len(X) :],
        np.hstack([model.predict(row[None]) for row in X]),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert_same_trees(model, clone(model).fit(X.astype(np.int16), y))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda formula: formula.update(operator="^"),
        lambda formula: formula.update(feature=0),
        lambda formula: formula.update(set=-1),
        lambda formula: formula["terms"].pop(),
        lambda formula: formula["terms"][0].update(column=5),
        lambda formula: formula["terms"][0].update(column=4, effects=[0.0]),
        lambda formula: formula["terms"][0].update(weight="1"),
    ],
)
def test_corrupt_formula_is_rejected(corrupt, tmp_path):
    get_fitted_model().save(path := tmp_path / "model.abm")
    contents = unpack(path.read_bytes())
    corrupt(contents.header["model"]["derived"][0])
    path.write_bytes(pack(contents))
    with pytest.raises(ValueError, match=r"model\.abm"):
        accelboost.load(path)


def test_unsupported_operations_suggest_disabling_derived_features():
    (X, y), model = make_housing_data(), get_fitted_model()
    for unsupported_call in (
        model.to_treelite,
        model.shape_functions,
        lambda: model.predict(BinnedTable(make_housing_data(special_fraction=0.03)[0])),
        lambda: clone(model).fit(BinnedTable(X), y),
        lambda: clone(model).fit(scipy.sparse.csr_array(X.iloc[:, :4].to_numpy()), y),
    ):
        with pytest.raises(ValueError, match="derived_features=False"):
            unsupported_call()


def test_staged_predictions_callbacks_and_warm_start_are_consistent(tmp_path):
    (X, y), history = make_housing_data(special_fraction=0.03), []

    def record_progress(progress):
        history.append((progress.validation_score, progress.snapshot().predict(X[:50])))

    model = GradientBoostingRegressor(**FAST_PARAMETERS, scoring="rmse", callbacks=record_progress)
    model.fit(X, y, X_val=X[:50], y_val=y[:50])
    assert_same_trees(model, get_fitted_model())
    for (score, snapshot), stage in zip(history, model.staged_predict(X[:50]), strict=True):
        np.testing.assert_allclose(snapshot, stage, atol=1e-12)
        assert score == pytest.approx(np.sqrt(np.mean((stage - y[:50]) ** 2)))
    clone(get_fitted_model()).set_params(n_estimators=7).fit(X, y).save(tmp_path / "part.abm")
    resumed = accelboost.load(tmp_path / "part.abm").set_params(warm_start=True, n_estimators=24)
    assert_same_trees(resumed.fit(X, y), get_fitted_model())
    resumed.set_params(n_estimators=28, derived_features=False).fit(*make_housing_data(seed=3))
    assert get_forest(resumed).slice_trees(24, 28).feature.max() < X.shape[1]
    with pytest.raises(ValueError, match="constraint on 'area'"):
        resumed.set_params(monotonic_cst={"area": -1}).fit(X, y)


@pytest.mark.parametrize(
    ("constraint", "unconstrained_columns"),
    [
        ({"monotonic_cst": {"price": 1}}, {1, 2, 3, 4}),
        ({"interaction_cst": [["price", "district"]]}, {1, 2, 3}),
        ({"interaction_cst": "pairwise"}, set()),
        ({"offset_column": "price"}, {1, 2, 3, 4}),
    ],
)
def test_no_feature_is_derived_from_a_constrained_column(constraint, unconstrained_columns):
    X, y = make_housing_data()
    model = GradientBoostingRegressor(**FAST_PARAMETERS, **constraint).fit(X, y)
    assert {
        column for formula in get_used_formulas(model) for column in formula.columns
    } == unconstrained_columns
    price_effect = model.predict(X.assign(price=X.price + 1)) - model.predict(X)
    if "monotonic_cst" in constraint:
        assert price_effect.min() >= 0 < price_effect.max()
    elif constraint.get("interaction_cst") != "pairwise":
        modified = X.assign(area=1.0, north=2.0)
        modified_effect = model.predict(modified.assign(price=X.price + 1)) - model.predict(
            modified
        )
        np.testing.assert_allclose(price_effect, modified_effect, atol=1e-12)


@pytest.mark.parametrize(("n_leaves", "max_error"), [(2, 0.04), (16, 0.06)])
def test_contributions_approximate_shapley_values(n_leaves, max_error):
    X, y = make_housing_data(1500)
    X = X.assign(district=np.random.default_rng(1).random(len(X))).to_numpy()
    size_parameters = {"n_estimators": 100, "learning_rate": 0.1, "max_leaf_nodes": n_leaves}
    model = GradientBoostingRegressor(**FAST_PARAMETERS | size_parameters).fit(X, y)
    forest, exact = get_forest(model), compute_shapley_values(model.predict, X[:20], X)
    assert forest.gain[forest.feature >= X.shape[1]].sum() > 0.6 * forest.gain.sum()
    contributions = model.predict_contributions(X)[:, :-1]
    assert np.abs(contributions[:20] - exact).mean() < max_error * np.abs(exact).mean()
    variance_fractions = contributions.var(axis=0) / contributions.var(axis=0).sum()
    np.testing.assert_allclose(model.feature_importances_, variance_fractions, atol=0.1)
    assert model.feature_importances_.argmin() == 4


@pytest.mark.parametrize("n_classes", [0, 3])
def test_explanations_are_per_input_column_and_sum_to_raw_scores(n_classes, monkeypatch):
    model, X = get_fitted_model(n_classes), make_edge_case_rows()[:40]
    contributions, interactions = model.predict_contributions(X), model.predict_interactions(X)
    assert contributions.shape[-1] == X.shape[1] + 1 == len(model.feature_importances_) + 1
    assert model.feature_importances_.sum() == pytest.approx(1)
    np.testing.assert_allclose(
        contributions.sum(axis=-1).reshape(40, -1), predict_raw_scores(model, X), atol=1e-9
    )
    np.testing.assert_allclose(interactions.sum(axis=-1), contributions, atol=1e-9)
    np.testing.assert_allclose(interactions, interactions.swapaxes(-1, -2), atol=1e-9)
    monkeypatch.setattr(accelboost.explain.sampling, "CHUNK_ELEMENTS", 2**13)
    np.testing.assert_allclose(model.predict_contributions(X), contributions, atol=1e-12)


@settings(max_examples=25)
@given(
    st.sampled_from([2, 5, 60]),
    st.lists(st.sampled_from([*SPECIAL_VALUES, 1.0, 1e-160, 1e9]), min_size=1, max_size=4),
    st.sampled_from([0.0, 0.3, 1.0]),
    st.sampled_from([0, 2, 3]),
)
def test_special_values_give_a_finite_picklable_model(n_rows, values, fraction, n_classes):
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(n_rows, 4))
    y = np.arange(n_rows) % n_classes if n_classes else X[:, 0] * X[:, 1] * (n_rows != 5)
    X = np.where(rng.random(X.shape) < fraction, rng.choice(values, X.shape), X)
    estimator_class = GradientBoostingClassifier if n_classes else GradientBoostingRegressor
    model = estimator_class(n_estimators=4, derived_features=True).fit(
        X, y, rng.uniform(1, 9, n_rows)
    )
    contributions = pickle.loads(pickle.dumps(model)).predict_contributions(X)
    np.testing.assert_allclose(
        contributions.sum(-1).reshape(n_rows, -1), predict_raw_scores(model, X), atol=1e-9
    )


def test_uninformative_columns_are_excluded_and_operands_are_clipped():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 5)), columns=[*"abcd", "noise"])
    X["order_id"], y = np.arange(3000), X.a + X.b + X.c * X.d + rng.normal(0, 0.3, 3000)
    model = GradientBoostingRegressor(**FAST_PARAMETERS).fit(X, y)
    assert {column for formula in get_used_formulas(model) for column in formula.columns} == {
        0,
        1,
        2,
        3,
    }
    for name in X:
        at_maximum, above_maximum = (
            X[:50].assign(**{name: value}) for value in (X[name].max(), 1e9)
        )
        np.testing.assert_array_equal(model.predict(above_maximum), model.predict(at_maximum))


def test_long_feature_names_are_truncated():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 12))).add_prefix("long name " * 5)
    encoding = GradientBoostingRegressor(**FAST_PARAMETERS).fit(X, X.sum(axis=1)).model_.encoding
    names = list(map(encoding.get_name, encoding.decompositions))
    assert max(map(len, names)) <= 72 and any(name.endswith(" more") for name in names)


def test_sampled_contributions_of_other_columns_approximate_tree_shap():
    """A date has no background sample, so it is marginalized by each split's training rows."""
    X, y = make_housing_data(special_fraction=0.03)
    X["day"] = pd.Timestamp("2021") + pd.to_timedelta(np.arange(len(X)) % 90, "D")
    y = y + (X["day"].dt.day_of_week > 4)
    model = GradientBoostingRegressor(**FAST_PARAMETERS).fit(X, y)
    baseline = GradientBoostingRegressor(**FAST_PARAMETERS | {"derived_features": False}).fit(X, y)
    actual, expected = (estimator.predict_contributions(X)[:, 5] for estimator in (model, baseline))
    assert np.abs(actual - expected).mean() < 0.15 * np.abs(expected).mean()


def test_sample_weights_affect_derived_feature_selection():
    X = np.random.default_rng(0).normal(size=(1200, 2))
    has_full_weight = np.arange(1200) % 2 == 0
    y = np.where(has_full_weight, X[:, 0] + 2 * X[:, 1], X[:, 0] - 2 * X[:, 1])
    model = GradientBoostingRegressor(**FAST_PARAMETERS).fit(
        X, y, np.where(has_full_weight, 1, 1e-4)
    )
    names = model.trees_to_frame().feature.dropna()
    assert names.str.match(r"x1 \+ 0\.(49|5)").any() and not names.str.match(r"x1 - 0\.5").any()


def test_derived_features_support_other_losses():
    (X, y), queries = make_housing_data(), np.arange(900) // 10
    for model, target, fit_arguments in (
        (GradientBoostingRegressor(loss="poisson"), np.exp(y / 3), {"offset": np.log(X.east)}),
        (GradientBoostingRegressor(loss="quantile", quantile=[0.1, 0.9]), y, {}),
        (GradientBoostingRegressor(multi_strategy="shared"), np.c_[y, 1e3 * X.east * X.area], {}),
        (GradientBoostingClassifier(), np.c_[y > 2, X.north > X.east].astype(int), {}),
        (GradientBoostingRanker(), discretize_target(y, 4), {"groups": queries}),
    ):
        baseline, derived = (
            clone(model)
            .set_params(**FAST_PARAMETERS | {"derived_features": flag})
            .fit(X, target, **fit_arguments)
            for flag in (False, True)
        )
        assert get_used_formulas(derived)
        assert (
            derived.score(X, target, **fit_arguments)
            > baseline.score(X, target, **fit_arguments) - 0.01
        )


def test_distributed_fit_derives_the_same_features(monkeypatch):
    monkeypatch.setattr(accelboost.tuning.derived_features, "SAMPLE_ROWS", 500)
    monkeypatch.setitem(accelboost.tuning.derived_features.SHORT_FIT, "n_estimators", 4)
    X, y = make_housing_data(special_fraction=0.03)
    model = GradientBoostingRegressor(**FAST_PARAMETERS | {"n_estimators": 5})
    assert_distributed_fit_matches(model, FitData(X, y, 1 + np.arange(len(y)) % 3))
