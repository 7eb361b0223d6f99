"""Tests of how hyperparameters set to "auto" are resolved."""

import numpy as np
import pandas as pd
import pytest
from reference import assert_same_trees, get_forest, make_table
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import d2_pinball_score
from sklearn.model_selection import KFold, cross_val_score

from accelboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.tuning import defaults
from accelboost.tuning.curves import Trial
from accelboost.tuning.request import Request


@pytest.mark.parametrize("load_dataset", [load_breast_cancer, load_wine, load_diabetes])
def test_defaults_outperform_sklearn_on_small_real_datasets(load_dataset):
    models, scoring = (GradientBoostingClassifier, HistGradientBoostingClassifier), "neg_log_loss"
    if load_dataset is load_diabetes:
        models, scoring = (GradientBoostingRegressor, HistGradientBoostingRegressor), "r2"
    folds = KFold(3, shuffle=True, random_state=0)
    score, sklearn_score = (
        cross_val_score(model(), *load_dataset(return_X_y=True), scoring=scoring, cv=folds).mean()
        for model in models
    )
    assert score > sklearn_score


@pytest.mark.parametrize("n_rows", [8, 30, 50])
def test_defaults_fit_tiny_datasets(n_rows):
    X = np.linspace(0, 1, n_rows)[:, None]
    assert GradientBoostingRegressor().fit(X, X[:, 0]).score(X, X[:, 0]) > 0.7
    assert GradientBoostingClassifier().fit(X, X[:, 0] > 0.5).score(X, X[:, 0] > 0.5) == 1


def test_resolved_settings_reproduce_the_model():
    X, y = make_table(1500)
    model = GradientBoostingRegressor().fit(X, y)
    assert "auto" not in model.settings_.values() and model.get_params()["n_estimators"] == "auto"
    assert (model.n_iter_, model.learning_rate_) == (
        model.settings_["n_estimators"],
        model.settings_["learning_rate"],
    )
    assert_same_trees(model, GradientBoostingRegressor(**model.settings_).fit(X, y))


def test_settings_include_model_parameters_but_not_n_jobs():
    X, scores = make_table(600)
    y = np.exp(scores).round()
    parameters = {"loss": "poisson", "monotonic_cst": {0: 1}, "max_bins": 40}
    model = GradientBoostingRegressor(**parameters, random_state=3, early_stopping=True, n_jobs=1)
    settings = model.fit(X, y).settings_
    assert parameters.items() <= settings.items() and "n_jobs" not in settings
    assert_same_trees(model, GradientBoostingRegressor(**settings).fit(X, y))


def test_noise_gets_a_smaller_model_than_a_complex_signal():
    X = make_table(4000)[0]
    noise_model, signal_model = (
        GradientBoostingRegressor().fit(X, target)
        for target in (np.random.default_rng(1).normal(size=4000), np.sin(3 * X[:, 0]) * X[:, 1])
    )
    assert 10 * len(get_forest(noise_model).left) < len(get_forest(signal_model).left)
    assert noise_model.predict(X).std() < 0.1


def test_large_trees_are_chosen_only_for_feature_interactions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 4))
    additive, interacting = (
        GradientBoostingRegressor(learning_rate=0.5).fit(X, signal + rng.normal(size=len(X)) / 5)
        for signal in (np.sin(5 * X).sum(axis=1), np.sin(X.prod(axis=1)))
    )
    assert additive.settings_["max_leaf_nodes"] <= 32 < 64 < interacting.settings_["max_leaf_nodes"]


def test_shared_multi_strategy_is_chosen_only_with_automatic_n_estimators():
    X, y = make_table(600, 4, 4)
    for parameters, n_trees in (
        ({}, 1),
        ({"multi_strategy": "per_class"}, 4),
        ({"n_estimators": 9}, 4),
    ):
        model = GradientBoostingClassifier(**parameters).fit(X, y)
        assert get_forest(model).trees_per_round == n_trees
        assert_same_trees(model, GradientBoostingClassifier(**model.settings_).fit(X, y))


def test_explicit_parameters_are_not_overridden():
    X, y = make_table(1500)
    parameters = {"learning_rate": 0.3, "max_depth": 2, "subsample": 1.0, "min_samples_leaf": 50}
    model = GradientBoostingRegressor(**parameters).fit(X, y)
    assert (
        model.settings_.items() >= parameters.items() and model.settings_["max_leaf_nodes"] is None
    )
    assert (
        model.n_iter_
        < GradientBoostingRegressor(**parameters | {"learning_rate": 0.03}).fit(X, y).n_iter_ / 5
    )


def test_trials_use_a_subsample_and_the_final_fit_uses_all_rows(monkeypatch):
    monkeypatch.setattr(defaults, "TRIAL_ROWS", 1000)
    model = GradientBoostingRegressor(subsample=1.0, max_leaf_nodes=8).fit(*make_table(20_000))
    assert get_forest(model).count[0] == 20_000 and len(model.validation_score_) > 10


@pytest.mark.parametrize("n_rows", [50, 5000, 50_000_000])
def test_resolved_settings_are_bounded_at_any_row_count(n_rows):
    request = Request.from_parameters(GradientBoostingRegressor(), n_derived_sets=4)
    problem = defaults.Problem(n_rows, 1, n_classes=0, allows_pairs=True)
    initial_config = defaults.make_initial_config(request, problem)

    def run_trial(config):
        losses = -np.arange(250.0) * config.tree.max_leaf_nodes
        return Trial(losses, 50.0, losses)

    config, _ = defaults.choose_model_size(
        request, initial_config, problem, run_trial, min(n_rows, 90_000)
    )
    assert 0.02 < config.learning_rate <= 0.2 and config.n_estimators <= 2000
    assert config.tree.max_leaf_nodes <= min(n_rows, 1024)


def test_category_pairs_are_learned_unless_interactions_are_disabled():
    rng = np.random.default_rng(0)
    users, items = rng.integers(40, size=(2, 16_000))
    y = rng.integers(2, size=(40, 40))[users, items]
    frame = pd.DataFrame({"user": users, "item": items}).astype("category")
    scores = [
        GradientBoostingClassifier(**parameters)
        .fit(frame[:12_000], y[:12_000])
        .score(frame[12_000:], y[12_000:])
        for parameters in ({}, {"category_pairs": False}, {"interaction_cst": "no_interactions"})
    ]
    assert scores[0] > 0.98 and max(scores[1:]) < 0.9


def test_settings_record_the_best_iteration_on_the_validation_set():
    X, y = make_table(1500, 4, 2)
    model = GradientBoostingClassifier().fit(X[:1000], y[:1000], X_val=X[1000:], y_val=y[1000:])
    assert model.settings_["n_estimators"] == model.n_iter_ < len(model.validation_score_)
    assert_same_trees(model, GradientBoostingClassifier(**model.settings_).fit(X[:1000], y[:1000]))


@pytest.mark.parametrize("estimator_class", [GradientBoostingClassifier, AdaBoostClassifier])
def test_n_iter_no_change_with_a_validation_set_enables_early_stopping(estimator_class):
    X, y = make_table(900, 4, 2)
    lengths = [
        len(
            estimator_class(n_estimators=200, **parameters)
            .fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
            .validation_score_
        )
        for parameters in (
            {},
            {"n_iter_no_change": 5, "early_stopping": False},
            {"n_iter_no_change": 5},
        )
    ]
    assert lengths[0] == lengths[1] == 200 > 2 * lengths[2]


def make_heteroscedastic_data(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    return X, 3 * np.sin(2 * X[:, 0]) * X[:, 1] + rng.standard_t(4, n_rows) * np.exp(
        X[:, 2] / 2
    ) / 4


@pytest.mark.parametrize("has_validation_set", [False, True])
@pytest.mark.parametrize("quantiles", [[0.05, 0.95], 0.8], ids=str)
def test_quantiles_are_calibrated_on_test_rows(quantiles, has_validation_set):
    (X, y), (X_val, y_val), (X_test, y_test) = (
        make_heteroscedastic_data(n, n) for n in (2000, 2500, 20_000)
    )
    validation = {"X_val": X_val, "y_val": y_val} if has_validation_set else {}
    loss_parameters = {"loss": "quantile", "quantile": quantiles}
    model = GradientBoostingRegressor(**loss_parameters, learning_rate=0.1).fit(X, y, **validation)
    coverage = np.mean(y_test[:, None] <= model.predict(X_test).reshape(len(X_test), -1), axis=0)
    np.testing.assert_allclose(coverage, quantiles, atol=0.02)
    assert_same_trees(model, GradientBoostingRegressor(**model.settings_).fit(X, y))


def test_multiple_quantiles_are_scored_by_mean_d2_pinball_score():
    (X, y), quantiles = make_heteroscedastic_data(500, 0), [0.1, 0.5, 0.9]
    model = GradientBoostingRegressor(loss="quantile", quantile=quantiles, n_estimators=9).fit(X, y)
    scores = [d2_pinball_score(y, model.predict(X)[:, k], alpha=quantiles[k]) for k in range(3)]
    assert model.score(X, y) == pytest.approx(np.mean(scores))
    with pytest.raises(ValueError, match="quantile_shift must be one number, or 3"):
        model.set_params(quantile_shift=[0, 1]).fit(X, y)
