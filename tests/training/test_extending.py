"""Tests of the extension points in docs/architecture.md: a new loss and a new ensemble type."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import treelite
from numpy.testing import assert_allclose
from reference import make_table

import accelboost
from accelboost import GradientBoostingRegressor
from accelboost.boosting.losses import REGRESSION_LOSSES
from accelboost.boosting.losses.base import RowLoss
from accelboost.model.aggregation import Aggregation
from accelboost.training.gradient import GradientTrainer

X, Y = make_table()


class QuarticLoss(RowLoss):
    """A quadratic plus quartic loss of the residual."""

    @staticmethod
    def value(xp, target, score):
        square = (score - target) * (score - target)
        return square / 2 + square * square / 12

    @staticmethod
    def derivatives(xp, target, score):
        residual = score - target
        return residual + residual * residual * residual / 3, 1 + residual * residual


def test_registered_loss_class_is_trainable(monkeypatch):
    monkeypatch.setitem(REGRESSION_LOSSES, "quartic", QuarticLoss)
    model = GradientBoostingRegressor(loss="quartic", n_estimators=30, scoring="loss").fit(X, Y)
    expected = QuarticLoss.value(np, Y, model.predict(X)).mean()
    assert model.train_score_[-1] == pytest.approx(expected)
    assert expected < model.train_score_[0] / 3


@pytest.fixture
def averaging_model(monkeypatch):
    """Return a fitted regressor whose aggregation is patched from a sum to a mean."""
    make_initial_model = GradientTrainer.make_initial_model
    estimator_type = GradientBoostingRegressor._spec
    monkeypatch.setattr(
        GradientTrainer,
        "make_initial_model",
        lambda *args: replace(make_initial_model(*args), aggregation=Aggregation.MEAN),
    )
    monkeypatch.setattr(
        GradientBoostingRegressor, "_spec", estimator_type._replace(aggregation=Aggregation.MEAN)
    )
    model = GradientBoostingRegressor(n_estimators=6, learning_rate=1.0, scoring="rmse")
    return model.fit(X, Y)


def test_mean_aggregation_supports_prediction_and_contributions(averaging_model):
    forest, predictions = averaging_model.model_.ensemble, averaging_model.predict(X)
    leaf_values = forest.values[forest.roots[:-1] + averaging_model.apply(X), 0]
    assert_allclose(predictions, averaging_model.model_.base + leaf_values.mean(axis=1))
    assert_allclose(list(averaging_model.staged_predict(X))[-1], predictions)
    assert averaging_model.train_score_[-1] == pytest.approx(
        np.sqrt(np.mean((Y - predictions) ** 2))
    )
    assert_allclose(averaging_model.predict_contributions(X).sum(axis=1), predictions, atol=1e-12)


def test_mean_aggregation_supports_saving_and_export(averaging_model, tmp_path):
    predictions = averaging_model.predict(X)
    averaging_model.save(tmp_path / "model")
    assert_allclose(accelboost.load(tmp_path / "model").predict(X), predictions)
    assert_allclose(treelite.gtil.predict(averaging_model.to_treelite(), X).ravel(), predictions)
    session = onnxruntime.InferenceSession(averaging_model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, {session.get_inputs()[0].name: X})[0], predictions)
