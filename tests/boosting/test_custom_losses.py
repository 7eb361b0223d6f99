"""Custom losses, which are defined only by their derivatives."""

import numpy as np
import pytest
import workers
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_same_trees, make_table
from scipy.optimize import minimize_scalar
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_poisson_deviance

from accelboost import GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.data.fit_data import FitData


def log_cosh(xp, y, score):
    slope = xp.tanh(score - y)
    return slope, 1 - slope**2


def asymmetric_squared_error(xp, y, score):
    weight = xp.where(score < y, 9.0, 1.0)
    return weight * (score - y), weight


def pinball(xp, y, score):
    return xp.where(score < y, -0.8, 0.2), 0.0


def poisson(xp, y, score):
    return xp.exp(score) - y, xp.exp(score)


def cross_entropy(xp, y, score):
    odds = xp.exp(score)
    probability = odds / (1 + odds if score.ndim == 1 else xp.sum(odds, axis=1, keepdims=True))
    return probability - y, probability * (1 - probability)


LOSS_VALUES = {
    log_cosh: lambda y, score: np.logaddexp(score - y, y - score) - np.log(2),
    asymmetric_squared_error: lambda y, score: np.where(score < y, 9, 1) * (score - y) ** 2 / 2,
    pinball: lambda y, score: np.maximum(0.8 * (y - score), 0.2 * (score - y)),
}
parametrize_losses = pytest.mark.parametrize("loss", LOSS_VALUES, ids=lambda loss: loss.__name__)


@parametrize_losses
@pytest.mark.parametrize("scale", [1e-3, 1, 1e6])
def test_base_score_minimizes_custom_loss(loss, scale):
    rng = np.random.default_rng(0)
    y, weights, offset = scale * rng.lognormal(size=(3, 300))
    model = GradientBoostingRegressor(loss=loss, n_estimators=1)
    base = model.fit(np.zeros((300, 1)), y, weights, offset=offset).model_.base[0]

    def compute_mean_loss(constant):
        return np.average(LOSS_VALUES[loss](y, offset + scale * constant), weights=weights)

    assert compute_mean_loss(base / scale) <= minimize_scalar(compute_mean_loss).fun * (1 + 1e-6)


@parametrize_losses
def test_validation_score_equals_custom_loss_value(loss):
    (X, y), (X_val, y_val) = make_table(500), make_table(300, seed=1)
    model = GradientBoostingRegressor(loss=loss, n_estimators=10)
    model.fit(X, 3 * y, X_val=X_val, y_val=3 * y_val)
    expected = [LOSS_VALUES[loss](3 * y_val, stage).mean() for stage in model.staged_predict(X_val)]
    np.testing.assert_allclose(model.validation_score_, expected, rtol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_log_loss_is_recovered_from_its_gradient(n_classes):
    X, y = make_table(500, 3, n_classes)
    model = GradientBoostingClassifier(loss=cross_entropy, n_estimators=30, scoring="loss")
    model.fit(X, y)
    assert model.train_score_[-1] == pytest.approx(log_loss(y, model.predict_proba(X)), rel=1e-3)


@pytest.mark.parametrize("level", [0.1, 5000])
def test_custom_loss_with_log_link_matches_builtin_poisson(level):
    X, signal = make_table(4000, 3)
    y = np.random.default_rng(0).poisson(level * np.exp(signal / 2))
    custom, built_in = (
        GradientBoostingRegressor(loss=loss, n_estimators=40, max_depth=3).fit(X, y)
        for loss in (poisson, "poisson")
    )
    assert custom.model_.base == pytest.approx(built_in.model_.base, abs=1e-3)
    deviance = mean_poisson_deviance(y, np.exp(custom.predict(X)))
    assert deviance < 1.02 * mean_poisson_deviance(y, built_in.predict(X))


@pytest.mark.parametrize("scale", [1e-6, 1, 4, 30, 1e9])
@pytest.mark.parametrize(
    "loss",
    [
        log_cosh,
        lambda xp, y, score: (xp.sign(score - y), 0.0),
        lambda xp, y, score: (xp.sign(score - y), 1.0),
        lambda xp, y, score: (1e-9 * (score - y), 1e-9),
    ],
    ids=["log cosh", "zero hessian", "constant hessian", "small scale"],
)
def test_accuracy_is_robust_to_hessian_and_target_scale(loss, scale):
    (X, y), (X_test, y_test) = make_table(1500, 3), make_table(1500, 3, seed=1)
    model = GradientBoostingRegressor(loss=loss, n_estimators=60, max_depth=4)
    assert model.fit(X, scale * (y + 7)).score(X_test, scale * (y_test + 7)) > 0.84


@settings(max_examples=25)
@given(
    st.sampled_from(list(LOSS_VALUES)), st.integers(-3, 6), st.sampled_from([0, 1]), st.booleans()
)
def test_convex_loss_never_increases_between_rounds(loss, power, l2, outliers):
    X, y = make_table(300, 3)
    y = 10.0**power * np.where(outliers & (X[:, 1] > 1.5), 1e4, y)
    model = GradientBoostingRegressor(
        loss=loss, n_estimators=12, learning_rate=0.5, l2_regularization=l2, min_samples_leaf=1
    )
    losses = np.array(
        [LOSS_VALUES[loss](y, stage).mean() for stage in model.fit(X, y).staged_predict(X)]
    )
    assert (losses[1:] <= losses[:-1] * (1 + 1e-6)).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_hinge_loss_with_zero_hessian_matches_log_loss_accuracy(n_classes):
    def hinge(xp, y, score):
        signed_label = 2 * y - 1
        return xp.where(signed_label * score < 1, -signed_label, 0.0), 0.0

    (X, y), (X_test, y_test) = (make_table(1500, 3, n_classes, seed=seed) for seed in (0, 1))
    custom, baseline = (
        GradientBoostingClassifier(loss=loss, n_estimators=60).fit(X, y).score(X_test, y_test)
        for loss in (hinge, "log_loss")
    )
    assert custom > baseline - 0.02


def test_row_coupled_loss_is_recovered_up_to_a_constant():
    def cox(xp, times, score):
        at_risk = (times[None, :] >= times[:, None]) * xp.exp(score)
        probabilities = at_risk / xp.sum(at_risk, axis=1, keepdims=True)
        return xp.sum(probabilities, axis=0) - 1, xp.sum(
            probabilities * (1 - probabilities), axis=0
        )

    X, signal = make_table(150, 3)
    times = np.random.default_rng(0).exponential(np.exp(-signal))
    model = GradientBoostingRegressor(loss=cox, n_estimators=9, scoring="loss").fit(X, times)
    expected = [
        np.mean(np.log((times[None, :] >= times[:, None]) @ np.exp(score)) - score)
        for score in model.staged_predict(X)
    ]
    np.testing.assert_allclose(np.diff(model.train_score_), np.diff(expected), rtol=1e-4)


def test_classifier_fits_loss_scaled_by_small_factor():
    def scaled_cross_entropy(xp, y, score):
        return [1e-7 * derivative for derivative in cross_entropy(xp, y, score)]

    X, y = make_table(500, 3, 2)
    assert (
        GradientBoostingClassifier(loss=scaled_cross_entropy, n_estimators=30).fit(X, y).score(X, y)
        > 0.9
    )


def test_auto_n_estimators_with_custom_pinball_matches_builtin_quantile():
    X, _ = make_table(6000, 3)
    y = X[:, 0] + np.random.default_rng(1).normal(size=6000) * np.exp(X[:, 1] / 2)
    custom, built_in = (
        GradientBoostingRegressor(loss=loss, quantile=0.8).fit(X[:2000], y[:2000]).predict(X[2000:])
        for loss in (pinball, "quantile")
    )
    assert (
        LOSS_VALUES[pinball](y[2000:], custom).mean()
        < 1.03 * LOSS_VALUES[pinball](y[2000:], built_in).mean()
    )


@pytest.mark.parametrize("strategy", ["per_class", "shared"])
def test_warm_start_with_custom_loss_equals_single_fit(strategy):
    X, y = make_table(400, 3)
    Y = np.column_stack([8 * y, X[:, 1] / 10])
    model = GradientBoostingRegressor(
        loss=log_cosh, n_estimators=30, multi_strategy=strategy, scoring="loss"
    )
    expected = clone(model).fit(X, Y)
    model.set_params(n_estimators=9, warm_start=True).fit(X, Y)
    assert_same_trees(expected, model.set_params(n_estimators=30).fit(X, Y))
    np.testing.assert_array_equal(expected.train_score_, model.train_score_)


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (log_cosh, "columns"),
        (pinball, "numbers"),
        (poisson, "positive"),
        (cross_entropy, "classes"),
    ],
)
def test_distributed_fit_with_custom_loss_equals_local_fit(loss, target):
    estimator_class = (
        GradientBoostingClassifier if target == "classes" else GradientBoostingRegressor
    )
    model = estimator_class(loss=loss, n_estimators=4, early_stopping=True, multi_strategy="shared")
    y = workers.TARGETS[target] * (30 if loss is log_cosh else 1)
    workers.assert_distributed_fit_matches(model, FitData(workers.X, y, 1 + np.arange(len(y)) % 3))
