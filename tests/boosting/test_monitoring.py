"""Validation, early stopping, staged predictions, warm starts and callbacks."""

import pickle

import numpy as np
import pytest
from reference import assert_same_trees, make_table
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)

parametrize_models = pytest.mark.parametrize(
    "model",
    [
        AdaBoostClassifier(max_depth=2),
        AdaBoostClassifier(algorithm="real"),
        AdaBoostClassifier(algorithm="logit", max_bins=64),
        AdaBoostRegressor(),
        GradientBoostingClassifier(subsample=0.7, max_features=0.5, learning_rate=0.5),
        GradientBoostingRegressor(loss="huber", learning_rate=0.5),
    ],
    ids=repr,
)


def make_split_table(n_classes=3):
    X, y = make_table(900, 4, n_classes, missing=0.05)
    return X[:500], y[:500], X[500:], y[500:]


@parametrize_models
def test_staged_predictions_equal_fits_with_fewer_rounds(model):
    X, y, X_val, y_val = make_split_table()
    full_model = clone(model).set_params(n_estimators=6).fit(X, y)
    shorter = clone(model).set_params(n_estimators=3).fit(X, y)
    for method in {"predict", "predict_proba", "decision_function"} & set(dir(model)):
        stages = list(getattr(full_model, "staged_" + method)(X_val))
        assert len(stages) == 6
        np.testing.assert_array_equal(stages[2], getattr(shorter, method)(X_val))
        np.testing.assert_array_equal(stages[5], getattr(full_model, method)(X_val))
    assert list(full_model.staged_score(X_val, y_val))[2] == shorter.score(X_val, y_val)


@parametrize_models
@pytest.mark.parametrize("n_classes", [2, 3])
def test_warm_start_equals_single_fit(model, n_classes):
    X, y, X_val, y_val = make_split_table(n_classes)
    full_model = clone(model).set_params(n_estimators=8).fit(X, y, X_val=X_val, y_val=y_val)
    resumed = (
        clone(model).set_params(n_estimators=3, warm_start=True).fit(X, y, X_val=X_val, y_val=y_val)
    )
    resumed = (
        pickle.loads(pickle.dumps(resumed))
        .set_params(n_estimators=8)
        .fit(X, y, X_val=X_val, y_val=y_val)
    )
    assert_same_trees(full_model, resumed)
    np.testing.assert_array_equal(full_model.validation_score_, resumed.validation_score_)
    with pytest.raises(ValueError, match=f"at least the {full_model.n_iter_} rounds"):
        resumed.set_params(n_estimators=2).fit(X, y)


@parametrize_models
def test_early_stopping_truncates_model_at_best_round(model):
    X, y, X_val, y_val = make_split_table()
    stopped = clone(model).set_params(n_estimators=500, early_stopping=True, n_iter_no_change=4)
    stopped.fit(X, y, X_val=X_val, y_val=y_val)
    assert (
        stopped.n_iter_
        == np.argmin(stopped.validation_score_) + 1
        == len(stopped.validation_score_) - 4
    )
    shorter = clone(model).set_params(n_estimators=stopped.n_iter_).fit(X, y)
    assert_same_trees(stopped, shorter)
    np.testing.assert_array_equal(
        getattr(stopped, "row_weights_", 0), getattr(shorter, "row_weights_", 0)
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scoring", ["loss", "error", "accuracy", "roc_auc", "average_precision"])
def test_classification_metrics_equal_sklearn(scoring, n_classes):
    X, y, X_val, y_val = make_split_table(n_classes)
    weights = np.random.default_rng(0).random(len(y_val))
    model = GradientBoostingClassifier(n_estimators=3, max_depth=2, scoring=scoring)
    model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    for score, probabilities in zip(
        model.validation_score_, model.staged_predict_proba(X_val), strict=True
    ):
        ranking_arguments = (
            (y_val, probabilities[:, 1]) if n_classes == 2 else (np.eye(3)[y_val], probabilities)
        )
        function, arguments = {
            "loss": (metrics.log_loss, (y_val, probabilities)),
            "error": (metrics.zero_one_loss, (y_val, probabilities.argmax(axis=1))),
            "accuracy": (metrics.accuracy_score, (y_val, probabilities.argmax(axis=1))),
            "roc_auc": (metrics.roc_auc_score, ranking_arguments),
            "average_precision": (metrics.average_precision_score, ranking_arguments),
        }[scoring]
        assert score == pytest.approx(function(*arguments, sample_weight=weights))


@pytest.mark.parametrize("estimator_class", [AdaBoostRegressor, GradientBoostingRegressor])
@pytest.mark.parametrize(
    ("scoring", "metric"),
    [
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        (lambda xp, y, prediction: (y - prediction) ** 2, metrics.mean_squared_error),
    ],
)
def test_regression_metrics_equal_sklearn(estimator_class, scoring, metric):
    X, y, X_val, y_val = make_split_table(0)
    model = estimator_class(n_estimators=5, scoring=scoring).fit(X, y, X_val=X_val, y_val=y_val)
    np.testing.assert_allclose(
        model.validation_score_,
        [metric(y_val, prediction) for prediction in model.staged_predict(X_val)],
    )
    np.testing.assert_allclose(
        model.train_score_, [metric(y, prediction) for prediction in model.staged_predict(X)]
    )


def test_early_stopping_maximizes_greater_is_better_metric():
    X, y, X_val, y_val = make_split_table(2)
    model = GradientBoostingClassifier(scoring="roc_auc").fit(X, y, X_val=X_val, y_val=y_val)
    assert model.n_iter_ == np.argmax(model.validation_score_) + 1


def test_early_stopping_works_in_pipeline_and_grid_search():
    X, y = make_table(600, 4, 2)
    model = GradientBoostingClassifier(n_estimators=2000, early_stopping=True, n_iter_no_change=5)
    grid = {"gradientboostingclassifier__max_depth": [1, 3]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=2).fit(X, y)
    assert search.best_estimator_[-1].n_iter_ < 500 and search.best_score_ > 0.8


def test_integer_n_estimators_uses_all_rows_and_rounds():
    X, y, X_val, y_val = make_split_table()
    model = GradientBoostingClassifier(n_estimators=150, learning_rate=0.5).fit(
        X, y, X_val=X_val, y_val=y_val
    )
    assert model.n_iter_ == 150 and model.model_.ensemble.count[0] == len(y)


def test_callback_receives_each_round_and_can_stop_fit():
    X, y, X_val, y_val = make_split_table()
    calls = []

    def callback(progress):
        calls.append((progress.n_iter, progress.validation_score, progress.snapshot()))
        return progress.n_iter == 4

    model = GradientBoostingClassifier(n_estimators=20, callbacks=[callback]).fit(
        X, y, X_val=X_val, y_val=y_val
    )
    assert [entry[:2] for entry in calls] == list(enumerate(model.validation_score_, 1))
    assert model.n_iter_ == 4
    assert_same_trees(calls[1][2], GradientBoostingClassifier(n_estimators=2).fit(X, y))


@pytest.mark.parametrize("warm_start", [False, True])
def test_interrupted_fit_leaves_estimator_unchanged(warm_start):
    def interrupt(progress):
        raise KeyboardInterrupt

    X, y, *_ = make_split_table()
    model = GradientBoostingClassifier(n_estimators=3).fit(X, y)
    expected = model.predict_proba(X)
    model.set_params(n_estimators=9, callbacks=interrupt, warm_start=warm_start)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[y < 2], y[y < 2])
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert model.classes_.tolist() == [0, 1, 2] and model.settings_["n_estimators"] == 3


def test_verbose_shows_progress_bar_with_scores(capsys):
    X, y, X_val, y_val = make_split_table()
    AdaBoostClassifier(n_estimators=5).fit(X, y)
    assert capsys.readouterr().err == ""
    AdaBoostClassifier(n_estimators=5, verbose=1).fit(X, y, X_val=X_val, y_val=y_val)
    stderr = capsys.readouterr().err
    assert "5/5" in stderr and "validation error=0." in stderr
