"""The `Checkpoint` callback, and resuming an interrupted fit."""

import shutil

import numpy as np
import pytest
from models.cases import CASES, fit_case, make_mixed_table
from numpy.testing import assert_array_equal
from sklearn.base import clone

import accelboost
from accelboost import Checkpoint, GradientBoostingRegressor
from accelboost.storage.model import write_model

X, SCORE = make_mixed_table()
SAMPLING = {"subsample": 0.7, "max_features": 0.5}


def serialize_model(estimator):
    """Return the model's serialized header and the bytes of each array."""
    arrays = {}
    header = write_model(estimator.model_, arrays)
    return header, {name: array.tobytes() for name, array in arrays.items()}


def make_interrupt_callback(n_rounds):
    """Return a callback that raises `KeyboardInterrupt` after round `n_rounds`."""

    def interrupt(progress):
        if progress.n_iter == n_rounds:
            raise KeyboardInterrupt

    return interrupt


def resume_fit(path, name):
    """Load the checkpoint at `path`, and finish the fit of the case `name`."""
    groups = {"groups": np.arange(len(SCORE)) % 20} if name == "ranker" else {}
    estimator = accelboost.load(path).set_params(warm_start=True, callbacks=Checkpoint(path, 4))
    return estimator.fit(X, CASES[name][1](SCORE), **groups)


@pytest.mark.parametrize(
    "name, parameters",
    [
        *((name, {}) for name in ("samme", "samme-multiclass", "real", "gentle", "logit")),
        *((name, {}) for name in ("sklearn-tree", "r2")),
        *((name, SAMPLING) for name in ("binary", "multiclass", "multiclass-shared", "ranker")),
        *((name, SAMPLING) for name in ("regression", "poisson", "quantiles", "outputs-shared")),
        ("regression", {"n_estimators": "auto", "learning_rate": "auto", "n_iter_no_change": 3}),
        ("binary", {"n_estimators": "auto", "learning_rate": "auto", "n_iter_no_change": 3}),
    ],
)
def test_interrupted_fit_resumes_to_the_same_model(name, parameters, tmp_path):
    path = tmp_path / "checkpoint.abm"
    parameters = {"n_estimators": 10, "random_state": 3} | parameters
    uninterrupted = fit_case(name, X, SCORE, callbacks=lambda progress: None, **parameters)
    with pytest.raises(KeyboardInterrupt):
        fit_case(
            name,
            X,
            SCORE,
            callbacks=[Checkpoint(path, every=2), make_interrupt_callback(5)],
            **parameters,
        )
    assert accelboost.load(path).n_iter_ == 4 < uninterrupted.n_iter_
    resumed = resume_fit(path, name)
    assert serialize_model(resumed) == serialize_model(uninterrupted)
    assert_array_equal(resumed.train_score_, uninterrupted.train_score_)


def test_early_stopping_resumes_to_the_same_model_from_any_round(tmp_path):
    def copy_checkpoint(progress):
        shutil.copy(tmp_path / "latest", tmp_path / str(progress.n_iter))

    uninterrupted = GradientBoostingRegressor(
        n_estimators=100,
        learning_rate=0.9,
        early_stopping=True,
        n_iter_no_change=4,
        callbacks=[Checkpoint(tmp_path / "latest", every=1), copy_checkpoint],
    ).fit(X, SCORE)
    assert len(uninterrupted.validation_score_) == uninterrupted.n_iter_ + 4
    for n_rounds in range(1, uninterrupted.n_iter_ + 5):
        resumed = accelboost.load(tmp_path / str(n_rounds)).set_params(warm_start=True)
        assert serialize_model(resumed.fit(X, SCORE)) == serialize_model(uninterrupted)
        assert_array_equal(resumed.validation_score_, uninterrupted.validation_score_)


def test_checkpoint_matches_staged_prediction_and_does_not_affect_fit(tmp_path):
    baseline = GradientBoostingRegressor(n_estimators=8, **SAMPLING).fit(X, SCORE)
    checkpointed = clone(
        clone(baseline).set_params(callbacks=Checkpoint(tmp_path / "model", every=3))
    )
    assert serialize_model(checkpointed.fit(X, SCORE)) == serialize_model(baseline)
    sixth_stage = list(baseline.staged_predict(X))[5]
    assert_array_equal(accelboost.load(tmp_path / "model").predict(X), sixth_stage)


@pytest.mark.parametrize("every", [0, -1, 2.5, True, None])
def test_checkpoint_every_must_be_positive_integer(every):
    with pytest.raises(ValueError, match="'every' parameter of Checkpoint"):
        Checkpoint("model", every=every)


def test_checkpoint_validates_path_in_constructor():
    with pytest.raises(TypeError, match="PathLike"):
        Checkpoint(10)
