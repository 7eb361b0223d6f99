"""Integer histograms are as accurate as float64 sums."""

import numpy as np
import pytest
from reference import make_table
from sklearn import ensemble
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.class_weight import compute_sample_weight

from accelboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.learners import quantizers

SETTINGS = {"max_depth": 4, "min_samples_leaf": 20, "learning_rate": 0.2}


def predict_with_float64_boosting(X, y, weights, n_rounds, X_test):
    """Boost scikit-learn trees, and return the predictions for `X_test`.

    These trees sum in float64. With few distinct values they search the same thresholds as
    accelboost.
    """
    base = np.average(y, weights=weights)
    scores, test_scores = np.full(len(X), base), np.full(len(X_test), base)
    for _ in range(n_rounds):
        tree = DecisionTreeRegressor(max_depth=4, min_samples_leaf=20, random_state=0).fit(
            X, y - scores, weights
        )
        scores = scores + 0.2 * tree.predict(X)
        test_scores = test_scores + 0.2 * tree.predict(X_test)
    return test_scores


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_outliers", [20, 400])
def test_isolated_outliers_do_not_reduce_accuracy(weighted, n_outliers):
    X, y = make_table(24_000, 4, levels=30)
    X = np.column_stack([X, np.arange(len(X)) < n_outliers])
    y[:n_outliers] += 1e6
    (X, X_test), (y, y_test) = np.split(X, [20_000]), np.split(y, [20_000])
    weights = 1 + weighted * np.random.default_rng(0).random(len(y))
    model = GradientBoostingRegressor(n_estimators=90, l2_regularization=0, **SETTINGS).fit(
        X, y, weights
    )
    expected = root_mean_squared_error(
        y_test, predict_with_float64_boosting(X, y, weights, 90, X_test)
    )
    assert root_mean_squared_error(y_test, model.predict(X_test)) < 1.01 * expected


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
@pytest.mark.parametrize(("factor", "offset"), [(1e-8, 0), (1e12, 0), (1, 1e9)])
def test_accuracy_is_invariant_to_target_scale_and_offset(loss, factor, offset):
    X, y = make_table(3000, 4)
    model = GradientBoostingRegressor(loss=loss, n_estimators=30, **SETTINGS)
    expected = root_mean_squared_error(y, model.fit(X, y).predict(X))
    predictions = (model.fit(X, y * factor + offset).predict(X) - offset) / factor
    assert root_mean_squared_error(y, predictions) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("odds", [1, 30, 1000])
def test_imbalanced_log_loss_matches_sklearn(odds):
    X, signal = make_table(300_000, 4, levels=40)
    noisy = 2 * signal + np.random.default_rng(0).logistic(size=len(X))
    y = noisy > np.quantile(noisy, odds / (odds + 1))
    (X, X_test), (y, y_test) = np.split(X, 2), np.split(y, 2)
    settings = SETTINGS | {"learning_rate": 0.1, "l2_regularization": 1.0}
    model = GradientBoostingClassifier(n_estimators=40, **settings).fit(X, y)
    reference = ensemble.HistGradientBoostingClassifier(
        max_iter=40, early_stopping=False, **settings
    ).fit(X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < 1.003 * log_loss(
        y_test, reference.predict_proba(X_test)
    )


@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [(2, {"l2_regularization": 0}), (2, {"class_weight": {0: 20}}), (12, {"n_estimators": 15})],
    ids=str,
)
def test_five_bit_gradients_match_higher_precision_accuracy(monkeypatch, n_classes, settings):
    X, y = make_table(4 * quantizers.FIVE_BIT_MIN_ROWS, 6, n_classes)
    (X, X_test) = np.split(X, [quantizers.FIVE_BIT_MIN_ROWS])
    (y, y_test) = np.split(y, [quantizers.FIVE_BIT_MIN_ROWS])
    model = GradientBoostingClassifier(**{"n_estimators": 100, "max_depth": 5} | settings)
    weights = compute_sample_weight(settings.get("class_weight"), y_test)
    five_bit_loss = log_loss(y_test, model.fit(X, y).predict_proba(X_test), sample_weight=weights)
    monkeypatch.setattr(quantizers, "FIVE_BIT_MIN_ROWS", np.inf)
    high_precision_loss = log_loss(
        y_test, model.fit(X, y).predict_proba(X_test), sample_weight=weights
    )
    assert five_bit_loss != high_precision_loss and five_bit_loss < 1.004 * high_precision_loss


def test_long_adaboost_fit_matches_sklearn_error_bound():
    X, y = make_table(300, 3, 2)
    model = AdaBoostClassifier(n_estimators=3000).fit(X, y)
    reference = ensemble.AdaBoostClassifier(n_estimators=3000, random_state=0).fit(X, y)
    assert model.n_iter_ == 3000

    def compute_log_error_bound(errors):  # the exponential loss, which bounds the training error
        return np.log(2 * np.sqrt(errors * (1 - errors))).sum()

    assert compute_log_error_bound(model.estimator_errors_) == pytest.approx(
        compute_log_error_bound(reference.estimator_errors_), rel=0.01
    )


def test_five_bit_gradients_stay_accurate_in_long_fit_with_low_label_noise(monkeypatch):
    """A few mislabeled rows keep the maximum gradient at 1, so most are below one quantum."""
    n_rows, losses = quantizers.FIVE_BIT_MIN_ROWS, []
    X = np.random.default_rng(0).integers(0, 25, (2 * n_rows, 4)).astype(np.float32)
    y = X[:, 0] - X[:, 1] > X[:, 2] - 12
    training = np.vstack([X[:n_rows], X[:15]]), np.r_[y[:n_rows], ~y[:15]]
    for min_rows in (n_rows, np.inf):
        monkeypatch.setattr(quantizers, "FIVE_BIT_MIN_ROWS", min_rows)
        model = GradientBoostingClassifier(n_estimators=1200, n_jobs=1).fit(*training)
        losses.append(log_loss(y[n_rows:], model.predict_proba(X[n_rows:])))
    assert losses[0] < 1.04 * losses[1]
