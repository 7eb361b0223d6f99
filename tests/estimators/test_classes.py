"""`predict_log_proba`, and classifiers fitted to a single class."""

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_table
from scipy.special import log_expit, log_softmax
from sklearn import ensemble

from accelboost import AdaBoostClassifier, GradientBoostingClassifier, load


@pytest.mark.parametrize("estimator_class", [AdaBoostClassifier, GradientBoostingClassifier])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_log_probabilities_match_probabilities(estimator_class, n_classes):
    X, y = make_table(200, 3, n_classes)
    model = estimator_class(n_estimators=10).fit(X, y)
    log_probabilities = model.predict_log_proba(X)
    assert_allclose(np.exp(log_probabilities), model.predict_proba(X), rtol=1e-12)
    lazy_result = model.predict_log_proba(dask.array.from_array(X, (70, 3)))
    assert_array_equal(lazy_result.compute(scheduler="synchronous"), log_probabilities)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_log_probabilities_are_accurate_for_extreme_scores(n_classes):
    X, y = make_table(200, 3, n_classes)
    model = GradientBoostingClassifier(n_estimators=3).fit(X, y)
    offset = 1000 * (X[:, 0] if n_classes == 2 else X)
    scores, log_probabilities = (
        method(X, offset=offset) for method in (model.decision_function, model.predict_log_proba)
    )
    if n_classes == 2:
        assert_allclose(
            log_probabilities, log_expit(np.column_stack([-scores, scores])), 1e-13, 1e-300
        )
    else:
        assert_allclose(log_probabilities, log_softmax(scores, axis=1), 1e-13, 1e-15)


@pytest.mark.parametrize("algorithm", ["samme", "real", "gentle", "logit"])
@pytest.mark.parametrize("label", [7, "only"])
def test_single_class_fit_matches_scikit_learn(tmp_path, algorithm, label):
    X, y = make_table(50, 3)[0], np.full(50, label)
    model = AdaBoostClassifier(algorithm=algorithm, class_weight="balanced").fit(X, y)
    model.save(tmp_path / "model")
    loaded, sklearn_model = load(tmp_path / "model"), ensemble.AdaBoostClassifier().fit(X, y)
    for method in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
        assert_array_equal(
            getattr(loaded, method)(X), getattr(sklearn_model, method)(X), strict=True
        )
    assert loaded.n_classes_ == 1 and next(loaded.staged_score(X, y)) == 1
