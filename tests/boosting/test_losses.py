"""Built-in losses, offsets, and the calling convention of custom losses."""

import array_api_compat.numpy as xp
import numpy as np
import pytest
from reference import assert_same_trees, make_table
from sklearn import ensemble, metrics

from accelboost import GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.boosting.losses import classification, regression

ROW_LOSSES = [
    (regression.SquaredError, ()),
    (regression.Quantile, (0.8,)),
    (regression.Huber, (0.7,)),
    (regression.Poisson, (1.0,)),
    (regression.Gamma, (2.0,)),
    (regression.Tweedie, (1.3,)),
    (classification.BinaryLogLoss, ()),
    (classification.ExponentialLoss, ()),
]


def make_positive_table(n_rows=4000):
    X, signal = make_table(n_rows, 4, levels=30)
    return X, np.random.default_rng(0).gamma(3, np.exp(signal / 2) / 3)


@pytest.mark.parametrize(("loss", "parameters"), ROW_LOSSES)
def test_derivatives_match_finite_differences(loss, parameters):
    rng, step = np.random.default_rng(0), 1e-4
    target = (
        rng.integers(0, 2, 50)
        if issubclass(loss, classification.ClassificationLoss)
        else rng.gamma(2, size=50)
    )
    score = rng.normal(size=50)
    low, middle, high = (
        loss.value(xp, target, score + shift, *parameters) for shift in (-step, 0, step)
    )
    gradient, hessian = loss.derivatives(xp, target, score, *parameters)
    np.testing.assert_allclose(gradient, (high - low) / (2 * step), atol=1e-6)
    if not issubclass(loss, regression.Quantile):
        np.testing.assert_allclose(hessian, (high - 2 * middle + low) / step**2, atol=1e-4)


@pytest.mark.parametrize(
    ("loss", "reference_class", "metric"),
    [
        ("squared_error", ensemble.HistGradientBoostingRegressor, metrics.mean_squared_error),
        ("absolute_error", ensemble.HistGradientBoostingRegressor, metrics.mean_absolute_error),
        (
            "quantile",
            ensemble.HistGradientBoostingRegressor,
            lambda *arguments: metrics.mean_pinball_loss(*arguments, alpha=0.9),
        ),
        ("poisson", ensemble.HistGradientBoostingRegressor, metrics.mean_poisson_deviance),
        ("gamma", ensemble.HistGradientBoostingRegressor, metrics.mean_gamma_deviance),
        ("huber", ensemble.GradientBoostingRegressor, metrics.mean_absolute_error),
    ],
)
def test_regression_loss_matches_sklearn_accuracy(loss, reference_class, metric):
    X, y = make_positive_table(12_000)
    (X, X_test), (y, y_test) = np.split(X, [4000]), np.split(y, [4000])
    settings = {"loss": loss, "max_depth": 3, "min_samples_leaf": 20}
    reference_model = reference_class(
        **settings, **{"quantile": 0.9} if loss == "quantile" else {}
    ).fit(X, y)
    model = GradientBoostingRegressor(**settings, quantile=0.9, n_estimators=100).fit(X, y)
    assert metric(y_test, model.predict(X_test)) < 1.01 * metric(
        y_test, reference_model.predict(X_test)
    )


@pytest.mark.parametrize(
    ("loss", "power"), [("squared_error", 0), ("poisson", 1), ("tweedie", 1.5), ("gamma", 2)]
)
def test_train_score_is_half_the_deviance(loss, power):
    X, y = make_positive_table(500)
    model = GradientBoostingRegressor(loss=loss, n_estimators=5, scoring="loss").fit(X, y)
    assert 2 * model.train_score_[-1] == pytest.approx(
        metrics.mean_tweedie_deviance(y, model.predict(X), power=power)
    )


@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [(2, {}), (2, {"loss": "exponential"}), (4, {}), (4, {"multi_strategy": "shared"})],
)
def test_classifier_matches_sklearn_log_loss(n_classes, settings):
    X, y = make_table(12_000, 4, n_classes, levels=30)
    (X, X_test), (y, y_test) = np.split(X, 2), np.split(y, 2)
    reference_model = ensemble.HistGradientBoostingClassifier(max_depth=4, l2_regularization=1).fit(
        X, y
    )
    model = GradientBoostingClassifier(n_estimators=100, max_depth=4, **settings).fit(X, y)
    assert metrics.log_loss(y_test, model.predict_proba(X_test)) < 1.03 * metrics.log_loss(
        y_test, reference_model.predict_proba(X_test)
    )


def test_line_search_sets_leaf_values_to_quantiles():
    X, y = make_positive_table(900)
    model = GradientBoostingRegressor(
        loss="quantile", quantile=0.3, n_estimators=1, learning_rate=1, max_depth=2
    ).fit(X, y)
    for value in np.unique(predictions := model.predict(X)):
        assert value == pytest.approx(
            np.quantile(y[predictions == value], 0.3, method="inverted_cdf")
        )


@pytest.mark.parametrize("strategy", ["per_class", "shared"])
def test_multiple_quantiles_have_nominal_coverage_and_never_cross(strategy):
    X, y = make_positive_table()
    levels = [0.1, 0.48, 0.5, 0.9]
    model = GradientBoostingRegressor(
        loss="quantile", quantile=levels, n_estimators=60, multi_strategy=strategy
    ).fit(X, y)
    np.testing.assert_allclose((y[:, None] <= model.predict(X)).mean(axis=0), levels, atol=0.025)
    assert (np.diff(model.predict(make_table(2000, 4, levels=40, seed=3)[0])) >= 0).all()


def test_multioutput_fit_equals_single_output_fits():
    X, y = make_table(500)
    Y = np.column_stack([y, 100 * X[:, 1]])
    model = GradientBoostingRegressor(n_estimators=5)
    expected = np.column_stack([model.fit(X, column).predict(X) for column in Y.T])
    np.testing.assert_array_equal(model.fit(X, Y).predict(X), expected)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_offset_equals_shifted_target(loss):
    X, y = make_table(500)
    offset = np.round(3 * X[:, 1])
    model = GradientBoostingRegressor(loss=loss, n_estimators=5)
    expected = model.fit(X, y - offset).predict(X) + offset
    np.testing.assert_allclose(
        model.fit(X, y, offset=offset).predict(X, offset=offset), expected, atol=1e-6
    )


def test_exposure_as_offset_equals_exposure_as_weight():
    X, _ = make_table(600, levels=8)
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, 5, len(X))
    counts = rng.poisson(exposure * np.exp(X[:, 0] / 5))
    model = GradientBoostingRegressor(loss="poisson", n_estimators=5, max_depth=2)
    expected = model.fit(X, counts / exposure, exposure).predict(X)
    np.testing.assert_allclose(
        model.fit(X, counts, offset=np.log(exposure)).predict(X), expected, rtol=1e-5
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_base_scores_account_for_offset(n_classes):
    X, y = make_table(600, 3, n_classes)
    offset = 2 + X if n_classes == 3 else 2 + X[:, 0]
    model = GradientBoostingClassifier(n_estimators=1, learning_rate=1e-9).fit(X, y, offset=offset)
    np.testing.assert_allclose(
        model.predict_proba(X, offset=offset).mean(axis=0), 1 / n_classes, atol=1e-5
    )


def test_custom_squared_error_equals_builtin():
    X, y = make_table(500)
    settings = {"n_estimators": 5, "max_depth": 3}
    custom = GradientBoostingRegressor(
        loss=lambda xp, y, score: (score - y, xp.ones_like(y)), **settings
    )
    assert_same_trees(custom.fit(X, y), GradientBoostingRegressor(**settings).fit(X, y))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifier_fits_custom_cross_entropy(n_classes):
    def cross_entropy(xp, y, score):
        odds = xp.exp(score)
        probability = odds / (1 + odds if score.ndim == 1 else xp.sum(odds, axis=1, keepdims=True))
        return probability - y, probability * (1 - probability)

    X, y = make_table(500, 3, n_classes)
    assert (
        GradientBoostingClassifier(loss=cross_entropy, n_estimators=50).fit(X, y).score(X, y) > 0.85
    )


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda xp, y, score: score - y, "a gradient and a hessian"),
        (lambda xp, y, score: (score[:3], 1.0), r"gradient of shape \(3,\)"),
        (lambda xp, y, score: (score * xp.nan, 1.0), "NaN"),
    ],
)
def test_invalid_custom_loss_output_raises(loss, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GradientBoostingRegressor(loss=loss, n_estimators=2).fit(*make_table(100))


def test_custom_loss_and_metric_receive_array_api_namespace():
    """NumPy's namespace lacks some array API arguments, and its default sort is not stable."""
    namespaces = set()

    def squared_error(namespace, y, score):
        namespaces.add(namespace)
        return score - y, namespace.ones_like(y)

    def absolute_error(namespace, y, prediction):
        namespaces.add(namespace)
        return namespace.abs(prediction - y)

    GradientBoostingRegressor(n_estimators=2, loss=squared_error, scoring=absolute_error).fit(
        *make_table(99, 2)
    )
    assert namespaces == {xp}
