"""Every algorithm produces the same model on CuPy arrays as on the CPU."""

import re

import numpy as np
import pytest
from gpu_helpers import (
    MAX_DEPTH,
    N_ROUNDS,
    check_against_cpu,
    make_classifier,
    make_float32_table,
    make_regressor,
)
from reference import get_forest

from accelboost import AdaBoostClassifier, AdaBoostRegressor
from accelboost.model.forest import NODE_DTYPES


def make_adaboost(**settings):
    return AdaBoostClassifier(n_estimators=N_ROUNDS, **settings)


def sign_loss(xp, y, score):
    return xp.sign(score - y), 1.0


def relative_error(xp, y, prediction):
    return xp.abs(prediction / y - 1)


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (make_adaboost(), 2),
        (make_adaboost(max_depth=2, class_weight="balanced", min_weight_fraction_leaf=0.1), 3),
        (make_adaboost(algorithm="real", criterion="error"), 3),
        (make_adaboost(algorithm="gentle", early_stopping=True), 2),
        (make_adaboost(algorithm="logit", scoring="loss"), 2),
        (make_adaboost(algorithm="logit", scoring="accuracy"), 3),
        *(
            (AdaBoostRegressor(n_estimators=N_ROUNDS, loss=loss, early_stopping=True), 0)
            for loss in ("linear", "square", "exponential")
        ),
        (make_classifier(subsample=0.7, max_features=0.6, scoring="average_precision"), 2),
        (make_classifier(loss="exponential", class_weight={1: 1e4}), 2),
        (make_classifier(early_stopping=True, scoring="roc_auc", max_depth=2), 3),
        (make_classifier(multi_strategy="shared", early_stopping=True), 4),
        (
            make_regressor(random_thresholds=True, split_noise=2, path_smoothing=5, n_estimators=4),
            0,
        ),
        (make_regressor(max_depth=None, max_leaf_nodes=2**MAX_DEPTH - 5, scoring="rmse"), 0),
        (
            make_regressor(monotonic_cst={0: 1}, l1_regularization=0.1, interaction_cst="pairwise"),
            0,
        ),
        (make_regressor(loss=sign_loss, scoring=relative_error), 0),
        (make_regressor(loss="quantile", quantile=[0.1, 0.9]), 0),
        *(
            (make_regressor(loss=loss, quantile=0.8, early_stopping=True), 0)
            for loss in ("absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
        ),
    ],
    ids=lambda value: re.sub(r"\sat\s+0x\w+|\s+", " ", str(value)),
)
def test_algorithm_matches_cpu(model, n_classes):
    check_against_cpu(model, *make_float32_table(n_classes))


def test_entropy_criterion_matches_cpu_up_to_gain_rounding():
    """Each device uses its own `log` implementation, so gains can differ in the last bits."""

    def assert_trees_close(*models):
        actual, expected = map(get_forest, models)
        np.testing.assert_allclose(actual.gain, expected.gain, rtol=1e-9)
        for name in NODE_DTYPES.keys() - {"gain"}:
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)

    check_against_cpu(
        make_adaboost(max_depth=2, criterion="entropy"), *make_float32_table(3), assert_trees_close
    )
