"""Additive models (GAMs with pairwise interactions)."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_same_trees
from sklearn.base import clone
from workers import assert_distributed_fit_matches

from accelboost import AdditiveBoostingClassifier, AdditiveBoostingRegressor, Checkpoint, load
from accelboost.data.fit_data import FitData


def make_additive_data(n_rows=1200, seed=0):
    """Return a frame, a noisy target and its noise-free value, which has two interactions."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 5)), columns=list("abcde"))
    X["kind"] = rng.choice(["p", "q", "r"], n_rows)
    true_values = np.sin(2 * X.a) + X.b**2 / 2 + X.c * X.d / 2 + X.e * ((X.kind == "p") - 1 / 3)
    return X, (true_values + rng.normal(0, 0.3, n_rows)).to_numpy(), true_values


X, Y, _ = make_additive_data()


def sum_shape_functions(model, frame):
    """Return the intercept plus the sum of the shape functions on `frame`."""
    shapes = model.shape_functions()
    columns_by_name = {
        name: getattr(function, "columns", [name]) for name, function in shapes.items()
    }
    return shapes.intercept + sum(
        shapes[name](*(frame[column] for column in columns_by_name[name])) for name in shapes
    )


def get_pair_names(model):
    """Return the names of the model's pairwise shape functions."""
    return {name for name in model.shape_functions() if " & " in name}


def test_default_fit_recovers_shape_functions_and_interactions():
    model = AdditiveBoostingRegressor(n_interactions=2).fit(X, Y)
    X_test, _, true_values = make_additive_data(seed=1)
    assert get_pair_names(model) == {"c & d", "e & kind"}
    assert np.std(model.predict(X_test) - true_values) < 0.33
    assert np.std(model.shape_functions()["a"](X_test.a) - np.sin(2 * X_test.a)) < 0.15
    assert_allclose(sum_shape_functions(model, X_test), model.predict(X_test), atol=1e-12)
    assert_same_trees(AdditiveBoostingRegressor(**model.settings_).fit(X, Y), model)


@pytest.mark.parametrize("edges", [[1], [0, 1.5]])
@pytest.mark.parametrize(
    ("n_interactions", "expected"),
    [(0, set()), (1, {"c & d"}), ([("kind", 4)], {"e & kind"})],
    ids=str,
)
def test_classifier_respects_n_interactions(edges, n_interactions, expected):
    model = AdditiveBoostingClassifier(
        n_estimators=90, learning_rate=0.3, n_interactions=n_interactions
    )
    model.fit(X, np.digitize(Y, edges))
    assert get_pair_names(model) == expected and model.n_iter_ == 90
    assert_allclose(sum_shape_functions(model, X), model.decision_function(X), atol=1e-12)


def test_calendar_features_can_form_interaction():
    timestamps = pd.Series(pd.date_range("2024-01-01", periods=1500, freq="5h"))
    frame = pd.DataFrame({"sold": timestamps}).sample(frac=1, random_state=0)
    y = (frame.sold.dt.hour > 12) * (1 + 2 * (frame.sold.dt.day_of_week > 4))
    model = AdditiveBoostingRegressor(n_estimators=60, learning_rate=0.3, n_interactions=1)
    assert get_pair_names(model.fit(frame, y)) == {"sold (hour) & sold (weekday)"}
    assert_allclose(sum_shape_functions(model, frame), model.predict(frame), atol=1e-12)
    assert model.score(frame, y) > 0.99


def test_save_pickle_and_resume_from_either_stage_give_same_model(tmp_path):
    checkpoints = [Checkpoint(tmp_path / str(every), every=every) for every in (16, 25)]
    stop_callback = lambda progress: progress.n_iter == 17  # noqa: E731
    model = AdditiveBoostingRegressor(n_estimators=30, callbacks=checkpoints).fit(X, Y)
    assert clone(model).set_params(callbacks=stop_callback).fit(X, Y).n_iter_ == 17
    resumed = [
        load(tmp_path / filename).set_params(warm_start=True).fit(X, Y) for filename in ("16", "25")
    ]
    model.save(tmp_path / "model")
    for restored in (*resumed, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_trees(restored, model)
        assert_array_equal(restored.predict(X[:1]), model.predict(X)[:1])


def test_early_stopping_applies_to_both_stages():
    X_val, y_val, _ = make_additive_data(300, seed=2)
    parameters = {"n_estimators": 3000, "learning_rate": 0.5, "n_iter_no_change": 5}
    model = AdditiveBoostingRegressor(**parameters).fit(X, Y, X_val=X_val, y_val=y_val)
    assert 0 < model.settings_["main_rounds"] < model.n_iter_ < 300
    assert model.validation_score_.argmin() + 1 == model.n_iter_


def test_monotonic_constraint_holds_and_two_rows_can_be_fitted():
    model = AdditiveBoostingRegressor(n_estimators=60, monotonic_cst={"a": 1}, n_interactions=0)
    assert np.all(np.diff(model.fit(X, Y).shape_functions()["a"].values) >= -1e-12)
    assert AdditiveBoostingRegressor().fit([[0], [1]], [2, 2]).predict([[0]]) == 2


def test_distributed_fit_matches_local_fit():
    assert_distributed_fit_matches(
        AdditiveBoostingRegressor(n_estimators=6, learning_rate=0.5), FitData(X[:900], Y[:900])
    )


@pytest.mark.parametrize(
    ("pairs", "message"),
    [([("a", "z")], "refers to 'z'"), ([("a", 0)], "two columns"), ([list("abc")], "two columns")],
)
def test_invalid_interaction_pairs_raise(pairs, message):
    with pytest.raises(ValueError, match=message):
        AdditiveBoostingRegressor(n_interactions=pairs).fit(X, Y)
