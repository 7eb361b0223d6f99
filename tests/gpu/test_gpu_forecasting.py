"""Validation on later rows, the linear base and retraining give the same model on GPU and CPU."""

import numpy as np
from gpu_helpers import assert_close, check_against_cpu, cupy, make_classifier, make_regressor
from reference import assert_same_trees

from accelboost.tuning import gradient, retraining, trials

STEPS, SERIES = np.divmod(np.arange(240), 12)
X = np.c_[2000 + STEPS, SERIES, np.random.default_rng(0).normal(size=240)]
Y = SERIES * (1 + STEPS / 9) + np.sin(3 * X[:, 2])


def test_default_forecast_and_retraining_match_cpu(monkeypatch):
    for name in ("SHORT_ROUNDS", "TIME_TRIAL_ROUNDS", "SMALL_TIME_SPLITS"):
        monkeypatch.setattr(trials, name, 1)
    monkeypatch.setattr(gradient, "TRIAL_ROUNDS", 2)
    monkeypatch.setattr(retraining, "MAX_SPLITS", 2)
    model = make_regressor(n_estimators="auto", learning_rate=0.5, max_depth=2, linear_base=True)
    expected = check_against_cpu(model.set_params(half_life=0.2), X[:180], Y[:180])
    assert model.settings_ == expected.settings_ and model.settings_["time_column"] == 0
    X_gpu, y = cupy.asarray(X), Y + 9 * (STEPS >= 15)
    n_rounds = model.n_iter_
    model.set_params(warm_start=True).fit(X_gpu, cupy.asarray(y))
    assert_same_trees(model, expected.set_params(warm_start=True).fit(X, y))
    assert model.n_iter_ > n_rounds
    model.calibrate_intervals(X_gpu, cupy.asarray(y))
    assert_close(
        model.predict_interval(X_gpu), expected.calibrate_intervals(X, y).predict_interval(X)
    )
    assert_close(model.predict_contributions(X_gpu[:9]), expected.predict_contributions(X[:9]))


def test_linear_base_of_other_losses_matches_cpu():
    parameters = {"linear_base": True, "n_estimators": 1}
    check_against_cpu(make_classifier(**parameters), X, X[:, 2] + np.cos(Y) > 0)
    check_against_cpu(make_regressor(loss="absolute_error", **parameters), X, Y)
