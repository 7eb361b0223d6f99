"""scikit-learn scorers, and lists of metrics, as the `scoring` parameter."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_table
from sklearn import metrics

from accelboost import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    load,
)

X, CONTINUOUS = make_table(400, 4, 0)
BINARY = (CONTINUOUS > 0).astype(int)
MULTICLASS = np.array(list("abc"))[np.digitize(CONTINUOUS, [-0.5, 0.5])]
WEIGHTS = 1.0 + np.arange(100) % 3


def profit_at_20(y, probability):
    return np.sum(3 * y[np.argsort(-probability, kind="stable")[:20]] - 1)


def fit_with_validation(model, y, **arguments):
    return model.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:], **arguments)


@pytest.mark.parametrize(
    "estimator_class, y, name",
    [
        (GradientBoostingClassifier, BINARY, "neg_log_loss"),
        (GradientBoostingClassifier, BINARY, "f1"),
        (GradientBoostingClassifier, MULTICLASS, "roc_auc_ovr"),
        (GradientBoostingClassifier, np.c_[BINARY, X[:, 0] > 0, X[:, 1] > 0], "f1_macro"),
        (AdaBoostClassifier, MULTICLASS, "balanced_accuracy"),
        (RandomForestClassifier, BINARY, "neg_brier_score"),
        (GradientBoostingRegressor, CONTINUOUS, "r2"),
        (GradientBoostingRegressor, np.c_[CONTINUOUS, X[:, 0]], "neg_mean_absolute_error"),
    ],
)
def test_scorer_name_gives_sklearn_score(estimator_class, y, name):
    model = fit_with_validation(
        estimator_class(n_estimators=4, scoring=name), y, sample_weight_val=WEIGHTS
    )
    scorer = metrics.get_scorer(name)
    expected = scorer(model, X[300:], y[300:], sample_weight=WEIGHTS)
    assert model.validation_score_[-1] == pytest.approx(expected)
    assert model.train_score_[-1] == pytest.approx(scorer(model, X[:300], y[:300]))


def test_custom_scorer_drives_early_stopping():
    scorer = metrics.make_scorer(profit_at_20, response_method="predict_proba")
    model = GradientBoostingClassifier(n_estimators=99, n_iter_no_change=3, scoring=scorer)
    fit_with_validation(model, BINARY)
    assert model.n_iter_ == np.argmax(model.validation_score_) + 1 < 90
    assert model.validation_score_.max() == scorer(model, X[300:], BINARY[300:])
    assert list(model.scores_) == ["train profit_at_20", "validation profit_at_20"]


def test_first_metric_drives_early_stopping_and_all_are_recorded(tmp_path):
    settings = {"n_estimators": 60, "learning_rate": 0.8, "n_iter_no_change": 3}
    callback_scores = []
    single_metric_model = fit_with_validation(
        GradientBoostingClassifier(**settings, scoring="loss"), BINARY
    )
    model = GradientBoostingClassifier(**settings, scoring=["loss", "neg_log_loss", "error"])
    fit_with_validation(
        model.set_params(callbacks=lambda progress: callback_scores.append(progress.scores)), BINARY
    )
    assert model.n_iter_ == single_metric_model.n_iter_
    assert_allclose(
        model.scores_["validation neg_log_loss"], -single_metric_model.validation_score_
    )
    assert callback_scores[-1] == {name: scores[-1] for name, scores in model.scores_.items()}
    model.set_params(callbacks=None).save(tmp_path / "model")
    for restored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(restored.scores_, model.scores_)


def test_warm_start_extends_every_metric_history():
    model = GradientBoostingRegressor(n_estimators=5, scoring=["rmse", "r2"], warm_start=True)
    expected = fit_with_validation(model, CONTINUOUS).scores_["validation r2"]
    fit_with_validation(model.set_params(n_estimators=2, warm_start=False), CONTINUOUS)
    fit_with_validation(model.set_params(n_estimators=5, warm_start=True), CONTINUOUS)
    assert_array_equal(model.scores_["validation r2"], expected)


@pytest.mark.parametrize("scoring", ["f2", [], ["loss", "f2"], [["loss"]], {"a": "f1"}, "rmse"])
def test_invalid_scoring_error_names_parameter(scoring):
    with pytest.raises(ValueError, match="'scoring' parameter"):
        GradientBoostingClassifier(scoring=scoring).fit(X, BINARY)


def test_unwrapped_metric_error_suggests_make_scorer():
    for metric in (metrics.f1_score, lambda xp, y, prediction: xp.mean(y)):
        with pytest.raises(ValueError, match="make_scorer"):
            GradientBoostingClassifier(n_estimators=2, scoring=metric).fit(X, BINARY)
