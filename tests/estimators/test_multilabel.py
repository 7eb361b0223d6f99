"""Multilabel classification."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_table
from sklearn import metrics
from workers import assert_distributed_fit_matches

from accelboost import GradientBoostingClassifier, load
from accelboost.data.fit_data import FitData

X, SIGNAL = make_table(900)
Y = np.c_[SIGNAL > 0, np.abs(SIGNAL) > 1, X[:, 1] + SIGNAL > 2].astype(int)


def make_classifier(**parameters):
    return GradientBoostingClassifier(**{"n_estimators": 8} | parameters)


def test_multilabel_fit_matches_independent_binary_fits():
    model = make_classifier().fit(X, Y)
    binary_models = [make_classifier().fit(X, column) for column in Y.T]
    expected = np.transpose([binary_model.predict_proba(X)[:, 1] for binary_model in binary_models])
    assert np.abs(model.predict_proba(X) - expected).mean() < 0.002
    assert_array_equal(model.predict(X), model.predict_proba(X) > 0.5)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    assert_array_equal(model.predict_proba(X[:1]), model.predict_proba(X)[:1])
    assert model.classes_.tolist() == [0, 1, 2]


def test_default_fit_accepts_frames_and_constant_labels():
    frame = pd.DataFrame(X).assign(shop=[f"s{row % 45}" for row in range(900)])
    labels = pd.DataFrame(Y == 1).assign(never=False, third=np.arange(900) % 3 == 0)
    model = GradientBoostingClassifier().fit(frame[:600], labels[:600])
    binary_models = [GradientBoostingClassifier().fit(frame[:600], y[:600]) for y in Y.T]
    expected = np.transpose(
        [binary_model.predict_proba(frame[600:])[:, 1] for binary_model in binary_models]
    )
    residuals = model.predict_proba(frame[600:]) - labels[600:].to_numpy()
    assert np.mean(residuals[:, :3] ** 2) < 1.03 * np.mean((expected - Y[600:]) ** 2)
    assert np.abs(residuals[:, 4]).max() < 0.5
    assert model.predict_proba(frame)[:, 3].max() < 1e-6


@pytest.mark.parametrize("strategy", ["per_class", "shared"])
def test_multilabel_scores_match_scikit_learn(strategy):
    for scoring in ("accuracy", "roc_auc", "average_precision"):
        model = make_classifier(scoring=scoring, multi_strategy=strategy).fit(X, Y)
        predictions = model.predict(X) if scoring == "accuracy" else model.predict_proba(X)
        assert model.train_score_[-1] == pytest.approx(
            getattr(metrics, f"{scoring}_score")(Y, predictions)
        )
    assert model.score(X, Y) == metrics.accuracy_score(Y, model.predict(X))


@pytest.mark.parametrize("strategy", ["per_class", "shared"])
def test_save_contributions_and_exports_match_predictions(strategy, tmp_path):
    model = make_classifier(multi_strategy=strategy).fit(X, Y)
    model.save(tmp_path / "model")
    expected = model.predict(X), model.predict_proba(X), model.decision_function(X)
    for restored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(restored.predict_proba(X), expected[1])
    assert_allclose(model.predict_contributions(X).sum(axis=2), expected[2], atol=1e-12)
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, {session.get_inputs()[0].name: X}), expected, atol=1e-12)
    assert_allclose(treelite.gtil.predict(model.to_treelite(), X)[..., 0], expected[1])


def test_distributed_fit_matches_local_fit():
    assert_distributed_fit_matches(make_classifier(n_estimators=3), FitData(X, Y))


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({}, 2 * Y, "must be a label of 0 or 1"),
        ({}, np.where(Y, "a", "b"), "matrix of labels, must hold numbers"),
        ({"class_weight": "balanced"}, Y, "class_weight does not apply"),
        ({"loss": "exponential"}, Y, "need loss='log_loss'"),
    ],
)
def test_invalid_multilabel_input_raises(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        make_classifier(**parameters).fit(X, y)
