"""`accelboost.cross_validate`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_table
from sklearn import model_selection as selection
from sklearn.base import clone, is_classifier

import accelboost as ab

X, Y = make_table(300, 4, 0, missing=0.05)
CLASSES, GROUPS = np.array(list("abc"))[np.digitize(Y, [-0.5, 0.5])], np.arange(300) // 10
FRAME = pd.DataFrame(X, columns=list("pqrs")).assign(town=[f"t{row % 40}" for row in range(300)])


def make_regressor(**parameters):
    return ab.GradientBoostingRegressor(**{"n_estimators": 6} | parameters)


@pytest.mark.parametrize(
    "model, table, y",
    [
        (make_regressor(), ab.BinnedTable(FRAME), Y),
        (make_regressor(), scipy.sparse.csr_array(np.nan_to_num(X)), Y),
        (ab.GradientBoostingClassifier(n_estimators=4), ab.BinnedTable(X), CLASSES),
        (ab.AdaBoostClassifier(n_estimators=4), X, CLASSES),
        (ab.RandomForestRegressor(3, max_depth=3), ab.BinnedTable(X), Y),
    ],
)
def test_predictions_match_cross_val_predict(model, table, y):
    result = ab.cross_validate(model, table, y, cv=3)
    best_model = clone(model).set_params(n_estimators=result.best_round)
    method = "predict_proba" if is_classifier(model) else "predict"
    expected = selection.cross_val_predict(best_model, table, y, cv=3, method=method)
    assert_allclose(result.predictions, expected)
    assert not hasattr(model, "n_iter_")


def test_early_stopping_uses_mean_score_of_folds():
    model = make_regressor(
        n_estimators=99, learning_rate=0.9, n_iter_no_change=4, scoring=["r2", "mae"]
    )
    result = ab.cross_validate(model, FRAME.assign(y=Y), "y", cv=3)
    assert result.best_round == result.curves["r2"].mean(axis=0).argmax() + 1
    assert result.curves["mae"].shape == (3, result.best_round + 4)
    assert_allclose(
        result.scores["mae"], np.abs(result.predictions - Y).reshape(3, -1).mean(axis=1)
    )
    assert [estimator.n_iter_ for estimator in result.estimators] == [result.best_round] * 3
    assert model.set_params(**result.settings).fit(FRAME, Y).n_iter_ == result.best_round


def test_default_estimator_gets_resolved_settings():
    result = ab.cross_validate(model := ab.GradientBoostingRegressor(), X, Y, cv=2)
    assert result.settings["n_estimators"] == result.best_round
    assert np.corrcoef(result.predictions, Y)[0, 1] > 0.5
    assert model.set_params(**result.settings).fit(X, Y).n_iter_ == result.best_round


def test_groups_are_not_split_across_folds():
    y = np.random.default_rng(0).normal(size=30)[GROUPS]
    table = np.random.default_rng(1).random((30, 1))[GROUPS]
    model = make_regressor(min_samples_leaf=2)
    assert ab.cross_validate(model, table, y, 3, GROUPS).scores["loss"].mean() > 0.4 * y.var()
    result = ab.cross_validate(ab.GradientBoostingRanker(n_estimators=3), X, Y > 0, 3, GROUPS)
    assert np.all(result.scores["ndcg"] > 0.7)


def test_predictions_are_nan_if_never_validated_and_averaged_if_repeated():
    result = ab.cross_validate(make_regressor(), X, Y, selection.TimeSeriesSplit(2))
    assert_array_equal(np.isnan(result.predictions), np.arange(300) < 100)
    splits = [(np.arange(100), np.arange(299, 199, -1)), (np.arange(100, 200), np.arange(200, 300))]
    result = ab.cross_validate(make_regressor(), X, Y, splits)
    fold_predictions = [estimator.predict(X[200:]) for estimator in result.estimators]
    assert_allclose(result.predictions[200:], np.mean(fold_predictions, axis=0))


def test_weights_offsets_and_survival_targets_are_supported():
    weights, model = np.arange(300) % 3, make_regressor(scoring="mae")
    result = ab.cross_validate(model, X, Y + GROUPS, 2, sample_weight=weights, offset=GROUPS)
    errors = np.abs(result.predictions - Y - GROUPS)
    assert result.scores["mae"][0] == pytest.approx(np.average(errors[:150], weights=weights[:150]))
    times = np.c_[weights > 0, np.exp(Y)]
    result = ab.cross_validate(ab.GradientBoostingSurvival(n_estimators=3), X, times, 2)
    assert result.estimators[0].predict_survival_function(X, [1.0]).shape == (300, 1)


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"y": Y[1:]}, "y has shape"),
        ({"groups": GROUPS[1:]}, "groups has shape"),
        ({"cv": 1}, "n_splits"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1], [])]}, "no held-out rows"),
        ({"model": make_regressor(max_bins=1)}, "max_bins"),
        ({"model": ab.AdditiveBoostingRegressor()}, "AdditiveBoostingRegressor"),
        ({"model": ab.AdaBoostRegressor(), "offset": Y}, "no offset"),
    ],
)
def test_invalid_arguments_raise(overrides, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ab.cross_validate(**{"model": make_regressor(), "X": X, "y": Y} | overrides)


@pytest.mark.parametrize(
    "model",
    [
        ab.GradientBoostingClassifier(n_estimators=9, scoring=["accuracy", "loss"]),
        ab.AdaBoostClassifier(n_estimators=9, scoring=["accuracy", "loss"]),
        ab.RandomForestClassifier(9, scoring=["accuracy", "loss"]),
    ],
)
def test_class_may_be_absent_from_training_fold(model):
    labels = np.where(np.arange(300) == 7, "rare", CLASSES)
    result = ab.cross_validate(model, X, labels, selection.KFold(3))
    assert result.predictions.shape == (300, 4) and result.scores["accuracy"].mean() > 0.5
    assert result.scores["loss"].max() < 2
