"""Tests of the `effort` parameter and of automatic derived feature selection."""

import numpy as np
import pytest
import scipy.sparse
from reference import assert_same_trees, get_forest

from accelboost import BinnedTable, GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.tuning import effort, trials


def make_ratio_data(n_rows, seed=0):
    """Return `X` and a `y` that depends on a ratio and a sum of columns."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 4, (n_rows, 5))
    return X, X[:, 0] / X[:, 1] + np.sin(X[:, 2:].sum(axis=1)) + rng.normal(size=n_rows) / 20


def test_higher_effort_reduces_error_with_at_most_twice_the_rounds():
    (X, y), (X_test, y_test) = make_ratio_data(600), make_ratio_data(3000, 1)
    low, normal, high = models = [
        GradientBoostingRegressor(effort=name).fit(X, y) for name in ("low", "normal", "high")
    ]
    errors = [np.std(model.predict(X_test) - y_test) for model in models]
    assert max(errors[1:]) < 0.7 * errors[0]
    assert [model.settings_["derived_features"] for model in models] == [False, 4, 12]
    assert normal.n_iter_ <= high.n_iter_ <= 2 * low.n_iter_
    assert_same_trees(normal, GradientBoostingRegressor(**normal.settings_).fit(X, y))
    assert normal.validation_score_.min() < low.validation_score_.min()


@pytest.mark.parametrize("step", [0, 3])
def test_derived_features_without_gain_are_discarded(step):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 12)).round(1)
    y = step * (X[:, :3] > 0).sum(axis=1) + rng.normal(size=1500)
    model = GradientBoostingRegressor().fit(X, y)
    assert model.settings_["derived_features"] is False and get_forest(model).feature.max() < 12


def test_feature_selection_and_validation_rows_are_disjoint(monkeypatch):
    selection_rows = set()
    validation_rows = set()
    original_select = trials.select_derived_features
    original_fit = trials.Trials.fit

    def record_selection(trainer, inputs, config):
        selection_rows.update(inputs.rows.source_indices)
        return original_select(trainer, inputs, config)

    def record_trial(self, config, rows, validation):
        validation_rows.update(validation.source_indices if config.derived_features else [])
        return original_fit(self, config, rows, validation)

    monkeypatch.setattr(trials, "select_derived_features", record_selection)
    monkeypatch.setattr(trials.Trials, "fit", record_trial)
    X, y = make_ratio_data(600)
    GradientBoostingClassifier(learning_rate=0.3).fit(X, y > 1)
    assert (
        len(selection_rows) > 300
        and len(validation_rows) > 100
        and not selection_rows & validation_rows
    )


@pytest.mark.parametrize(
    ("parameters", "convert"),
    [
        ({"n_estimators": 30, "effort": "high"}, np.asarray),
        ({"derived_features": False}, np.asarray),
        ({"max_depth": 1}, np.asarray),
        ({"interaction_cst": "pairwise"}, np.asarray),
        ({}, scipy.sparse.csr_array),
        ({}, BinnedTable),
    ],
)
def test_incompatible_parameters_and_inputs_disable_derived_features(parameters, convert):
    X, y = make_ratio_data(400)
    model = GradientBoostingRegressor(learning_rate=0.5, **parameters).fit(convert(X), y)
    assert model.settings_["derived_features"] is False and not model.model_.encoding.decompositions


def test_table_above_max_rows_gets_the_low_effort_model(monkeypatch):
    monkeypatch.setitem(effort.EFFORTS, "normal", effort.EFFORTS["normal"]._replace(max_rows=399))
    X, y = make_ratio_data(400)
    models = (
        GradientBoostingRegressor(effort=level, learning_rate=0.5) for level in ("low", "normal")
    )
    assert_same_trees(*(model.fit(X, y) for model in models))


def test_validation_set_is_used_for_feature_selection_and_early_stopping():
    (X, y), (X_val, y_val) = make_ratio_data(500), make_ratio_data(500, 1)
    model = GradientBoostingRegressor(learning_rate=0.2).fit(X, y, X_val=X_val, y_val=y_val)
    assert model.settings_["derived_features"] and model.n_iter_ < len(model.validation_score_)
    assert_same_trees(model, GradientBoostingRegressor(**model.settings_).fit(X, y))


def test_invalid_effort_is_rejected():
    with pytest.raises(ValueError, match=r"'effort' parameter .* 'low' or 'normal' or 'high'"):
        GradientBoostingRegressor(effort="max").fit(*make_ratio_data(10))
