"""The linear model that boosting starts from."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from panels import make_panel
from reference import assert_same_trees
from workers import assert_distributed_fit_matches

from accelboost import (
    BinnedTable,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
)
from accelboost.data.fit_data import FitData
from accelboost.training import linear

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (900, 3))
SCORE = 2 * X[:, 0] - X[:, 1]
FAR = np.array([[3.0, 0, 0], [4.0, 0, 0]])  # one unit apart, and outside the training range
NUMBERS = SCORE + 0.2 * RNG.normal(size=900)
LABELS = RNG.logistic(size=900) < SCORE


def make_model(estimator=GradientBoostingRegressor, **parameters):
    return estimator(**{"n_estimators": 4, "max_depth": 3, "linear_base": True} | parameters)


def get_raw_scores(model, table):
    return model.predict_contributions(table).sum(axis=-1)


def compute_squared_error_derivatives(xp, y, score):
    return score - y, xp.ones_like(score)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (make_model(), NUMBERS),
        (make_model(), np.c_[NUMBERS, NUMBERS]),
        (make_model(loss="absolute_error"), NUMBERS + 1e4 * (np.arange(900) % 50 == 0)),
        (make_model(loss="huber"), NUMBERS + 100 * (np.arange(900) % 50 == 0)),
        (make_model(loss="quantile", quantile=[0.1, 0.9]), NUMBERS),
        (make_model(loss="poisson"), RNG.poisson(np.exp(SCORE))),
        (make_model(loss="gamma"), np.exp(NUMBERS)),
        (make_model(loss="tweedie"), RNG.poisson(np.exp(SCORE))),
        (make_model(loss=compute_squared_error_derivatives), NUMBERS),
        (make_model(GradientBoostingClassifier), LABELS),
        (make_model(GradientBoostingClassifier, loss="exponential"), LABELS),
        (make_model(GradientBoostingClassifier), np.c_[LABELS, LABELS] * 1),
        (
            make_model(GradientBoostingSurvival),
            np.c_[np.ones(900), RNG.exponential(np.exp(-SCORE))],
        ),
    ],
)
def test_slope_is_recovered_and_extrapolated_for_every_loss(model, y):
    assert_allclose(np.diff(get_raw_scores(model.fit(X, y), FAR), axis=0), 2, rtol=0.2)


def test_multiclass_and_ranking_scores_extrapolate():
    classes = np.argmax(np.c_[-SCORE, 0 * SCORE, SCORE] + RNG.gumbel(size=(900, 3)), axis=1)
    scores = make_model(GradientBoostingClassifier).fit(X, classes).decision_function(FAR)
    assert_allclose(np.diff(scores[1] - scores[0]), 2, rtol=0.25)
    ranker = make_model(GradientBoostingRanker).fit(X, classes, groups=np.arange(900) // 10)
    assert np.diff(ranker.predict(FAR))[0] > 0.5


def test_weights_and_offsets_are_respected():
    weights = np.where(np.arange(900) % 2, 1.0, 1e-6)
    y = np.where(np.arange(900) % 2, SCORE, -SCORE) + 5 * X[:, 0]
    model = make_model().fit(X, y, weights, offset=5 * X[:, 0])
    assert np.diff(model.predict(FAR))[0] == pytest.approx(2, rel=0.02)


def test_fraction_shrinks_the_slopes_and_false_changes_nothing():
    assert np.diff(
        make_model(linear_base=0.5).fit(X, SCORE).model_.linear.terms[0].coefficients[0], prepend=0
    ) == pytest.approx(1, rel=0.02)
    assert_same_trees(*(make_model(linear_base=x).fit(X, NUMBERS) for x in (False, "auto")))


def test_default_fit_selects_it_only_for_a_linear_target():
    model = GradientBoostingRegressor(effort="normal", learning_rate=0.2)
    assert model.fit(X, SCORE).settings_["linear_base"] is True
    assert model.fit(X, 1.0 * (np.abs(X[:, 0]) > 0.5)).settings_["linear_base"] is False


@pytest.mark.parametrize("parameters", [{"max_depth": 1}, {"derived_features": False}])
def test_default_fit_that_is_meant_for_export_or_shape_functions_has_none(parameters):
    model = GradientBoostingRegressor(learning_rate=0.3, **parameters).fit(X, SCORE)
    assert model.settings_["linear_base"] is False and model.to_treelite().num_tree


@settings(max_examples=15)
@given(st.integers(0, 99), st.lists(st.sampled_from([-1, 0, 1]), min_size=3, max_size=3))
def test_monotonic_constraints_hold(seed, directions):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3))
    model = make_model(monotonic_cst=directions).fit(table, table @ rng.normal(size=3))
    for column, direction in enumerate(directions):
        grid = np.tile(table[0], (50, 1))
        grid[:, column] = np.linspace(-30, 30, 50)
        assert np.all(direction * np.diff(model.predict(grid)) >= 0)


def test_missing_and_infinite_values_get_finite_predictions():
    table = np.where((np.arange(900) % 5 == 0)[:, None] & [True, False, False], np.nan, X)
    table[1, 1], table[2, 2] = np.inf, -1e300
    model = make_model(n_estimators=1).fit(table, np.where(np.isnan(table[:, 0]), 9, SCORE))
    predictions = model.predict([[np.nan, 0, 0], [0.5, np.nan, 0], [np.inf, -np.inf, 0]])
    assert_allclose(predictions[:2], [9, 1], atol=0.3)
    assert np.isfinite(predictions).all()


def test_contributions_and_importances_include_the_linear_part():
    model = make_model().fit(X, SCORE)
    contributions, interactions = model.predict_contributions(X), model.predict_interactions(X)
    assert_allclose(contributions[:, :3], (X - X.mean(axis=0)) * [2, -1, 0], atol=0.01)
    assert_allclose(contributions.sum(axis=1), model.predict(X), atol=1e-9)
    assert_allclose(interactions.sum(axis=2), contributions, atol=1e-9)
    assert_allclose(model.feature_importances_, [0.8, 0.2, 0], atol=0.03)


def make_keyed_panel():
    """Return a panel whose series have a text column and a numeric one, with missing prices."""
    table, y = make_panel(n_series=12, n_times=75)
    series = np.arange(len(y)) % 12
    table = table.assign(shop=[f"s{x}" for x in series % 4], line=series // 4 * 10.0)
    return table.assign(price=table["price"].mask(table["price"] > 1.5)), y


def test_panel_model_predicts_alike_in_every_interface():
    table, y = make_keyed_panel()
    model = make_model(trend="series", half_life=0.2).fit(table, y)
    assert [len(term.columns) for term in model.model_.linear.terms[:2]] == [2, 3]
    future = table[:36].assign(month=table["month"][:36] + pd.DateOffset(years=7))
    future.loc[0, "shop"], future.loc[1, "line"], future.loc[2, "month"] = "new", 5.0, pd.NaT
    expected = model.predict(future)
    assert np.isfinite(expected).all()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(future), expected)
    assert_array_equal([model.predict(row)[0] for row in future.to_dict("records")], expected)
    assert_array_equal(list(model.staged_predict(future))[-1], expected)
    contributions = model.predict_contributions(future)
    assert_allclose(contributions.sum(axis=1), expected, atol=1e-9)
    assert_allclose(model.predict_interactions(future).sum(axis=2), contributions, atol=1e-9)
    feed = {name: future[name].to_numpy() for name in future}
    feed["month"] = ((future["month"] - pd.Timestamp(0)) / pd.Timedelta(1, "us")).to_numpy()
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(["prediction"], feed)[0], expected, atol=1e-9)


def test_constraints_remove_the_terms_that_would_break_them():
    table, y = make_keyed_panel()
    model = make_model(trend="series", interaction_cst="no_interactions").fit(table, y)
    assert all(len(term.columns) == 1 for term in model.model_.linear.terms)
    model = make_model(trend="series", monotonic_cst={"month": -1}).fit(table, y)
    assert np.all(np.diff(model.predict(table[::12].assign(price=0.0))) <= 0)


def test_distributed_fit_on_a_sample_matches_local_fit(monkeypatch):
    monkeypatch.setattr(linear, "SAMPLE_ELEMENTS", 0)
    monkeypatch.setattr(linear, "MIN_SAMPLE_ROWS", 500)
    table, y = make_keyed_panel()
    model = make_model(loss="poisson", trend="series", half_life=0.2)
    assert_distributed_fit_matches(model, FitData(table, y))


def test_warm_start_equals_one_fit_and_keeps_the_linear_base():
    model = make_model(warm_start=True).fit(X, NUMBERS).set_params(n_estimators=8).fit(X, NUMBERS)
    assert_array_equal(model.predict(FAR), make_model(n_estimators=8).fit(X, NUMBERS).predict(FAR))
    with pytest.raises(ValueError, match="cannot add monotonic_cst for 'x0'"):
        model.set_params(monotonic_cst={0: -1}).fit(X, NUMBERS)
    with pytest.raises(ValueError, match="cannot remove the linear base"):
        model.set_params(monotonic_cst=None, linear_base=False).fit(X, NUMBERS)


def test_unsupported_inputs_and_exports_raise():
    for table in (scipy.sparse.csr_array(X), BinnedTable(X)):
        with pytest.raises(ValueError, match="linear_base needs exact and dense columns"):
            make_model().fit(table, NUMBERS)
    with pytest.raises(ValueError, match="linear_base=True: found 1,025"):
        make_model().fit(np.zeros((9, 1025)), np.arange(9))
    model = make_model(max_depth=1).fit(X, NUMBERS)
    for method in (model.to_xgboost, model.to_treelite, model.shape_functions):
        with pytest.raises(ValueError, match="linear_base=False"):
            method()
