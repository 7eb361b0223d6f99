"""The `offset` argument and the `offset_column` parameter."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_predict

from accelboost import (
    BinnedTable,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    load,
)


@pytest.fixture(scope="module")
def claims():
    """Return a frame with a log exposure column, and Poisson claim counts."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["age", "power"])
    X["log_years"] = np.log(rng.uniform(0.02, 0.3, len(X)))
    return X, rng.poisson(30 * np.exp(X["log_years"] + X["age"] / 2))


def make_poisson_regressor(**parameters):
    return GradientBoostingRegressor(**{"loss": "poisson", "n_estimators": 30} | parameters)


@pytest.mark.parametrize("as_array", [False, True])
def test_offset_column_matches_offset_argument_and_is_not_a_feature(claims, as_array, tmp_path):
    (X, y), weights = claims, np.arange(2000) % 3
    features, offset = X.drop(columns="log_years"), X["log_years"]
    expected = make_poisson_regressor().fit(
        features, y, weights, offset=offset, X_val=features, y_val=y, offset_val=offset
    )
    X, column = (X.to_numpy(), 2) if as_array else (X, "log_years")
    make_poisson_regressor(offset_column=column).fit(X, y, weights, X_val=X, y_val=y).save(
        tmp_path / "model"
    )
    model = load(tmp_path / "model")
    assert_array_equal(model.predict(X), expected.predict(features, offset=offset))
    assert_array_equal(model.validation_score_, expected.validation_score_)
    assert_allclose(np.exp(model.predict_contributions(X).sum(axis=1)), model.predict(X))
    assert model.feature_importances_[2] == 0 and model.n_features_in_ == 3
    assert model.score(X, y) == expected.score(features, y, offset=offset)


def test_offset_column_works_in_sklearn_model_selection(claims):
    X, y = claims
    model = make_poisson_regressor(offset_column="log_years", max_depth=2)
    assert cross_val_predict(model, X, y, cv=2).sum() == pytest.approx(y.sum(), rel=0.03)
    search = GridSearchCV(model, {"n_estimators": [1, 60]}, cv=2).fit(X, y)
    assert search.best_params_ == {"n_estimators": 60}
    assert_array_equal(search.predict(X[X.columns[::-1]]), search.predict(X))


def test_onnx_adds_offset_column_and_treelite_rejects_it(claims):
    X, y = claims
    model = GradientBoostingClassifier(n_estimators=5, offset_column=2).fit(X, y > 3)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(["probabilities"], {"X": X.to_numpy()})[0], model.predict_proba(X))
    with pytest.raises(ValueError, match="offset_column"):
        model.to_treelite()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda X: X.drop(columns="log_years").assign(other=1)[["age", "other"]], "not a column"),
        (lambda X: X.assign(log_years="long"), "must hold numbers"),
        (lambda X: X.assign(log_years=-np.inf), "offset_column 'log_years' of X contains infinity"),
        (BinnedTable, "exact and dense"),
        (scipy.sparse.csr_array, "exact and dense"),
    ],
)
def test_invalid_offset_column_raises(claims, transform, message):
    with pytest.raises(ValueError, match=message):
        make_poisson_regressor(offset_column=2).fit(transform(claims[0]), claims[1])


def test_score_requires_offset_if_fit_had_one(claims, tmp_path):
    X, y = claims
    features, offset = X.drop(columns="log_years"), X["log_years"]
    make_poisson_regressor().fit(features, y, offset=offset).save(tmp_path / "model")
    model = load(tmp_path / "model")
    expected = r2_score(y, model.predict(features, offset=offset))
    assert model.score(features, y, offset=offset) == expected
    assert list(model.staged_score(features, y, offset=offset))[-1] == pytest.approx(expected)
    for method in (model.score, model.staged_score):
        with pytest.raises(ValueError, match="offset_column="):
            method(features, y)
    assert model.fit(features, y).score(features, y) < expected


def test_metadata_routing_passes_offset_to_score(claims):
    X, y = claims
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            make_poisson_regressor().set_fit_request(offset=True), {"n_estimators": [1, 30]}, cv=2
        )
        search.fit(X.drop(columns="log_years"), y, offset=X["log_years"])
    assert search.best_params_ == {"n_estimators": 30}


def test_ranker_score_uses_offset(claims):
    (X, y), groups = claims, np.arange(2000) // 20
    features, offset, grades = X.drop(columns="log_years"), X["log_years"], np.minimum(y, 8)
    argument_model = GradientBoostingRanker(n_estimators=5).fit(
        features, grades, groups=groups, offset=offset
    )
    column_model = GradientBoostingRanker(n_estimators=5, offset_column=2).fit(
        X, grades, groups=groups
    )
    score_with_offset, score_without_offset = (
        argument_model.score(features, grades, None, scale * offset, groups=groups)
        for scale in (1, 0)
    )
    assert column_model.score(X, grades, groups=groups) == score_with_offset > score_without_offset
    with pytest.raises(ValueError, match="needs offset="):
        argument_model.score(features, grades, groups=groups)
