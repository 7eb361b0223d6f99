"""scikit-learn's estimator checks, on every public estimator."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import accelboost
from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    AdditiveBoostingClassifier,
    AdditiveBoostingRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
    RandomForestClassifier,
    RandomForestRegressor,
)


class SingleQueryRanker(GradientBoostingRanker):
    """A ranker that puts all rows in one query, since the checks pass no `groups`."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sample_weight, groups=self._make_groups(y))

    def score(self, X, y, sample_weight=None):
        return super().score(X, y, sample_weight, groups=self._make_groups(y))

    @staticmethod
    def _make_groups(y):
        return None if y is None else np.zeros(len(np.asarray(y)), int)


class UncensoredSurvival(GradientBoostingSurvival):
    """A survival model that reads the checks' one-dimensional `y` as observed event times."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, self._add_events(y), sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, self._add_events(y), sample_weight)

    @staticmethod
    def _add_events(y):
        """Return the two-column target. Times are `y + 1`, since `loss="aft"` rejects zero."""
        if y is None:
            return None
        times = np.asarray(y) + 1
        return np.column_stack([np.ones(len(times)), times])


ESTIMATORS = [
    AdaBoostClassifier(n_estimators=10),
    AdaBoostClassifier(n_estimators=10, algorithm="real"),
    AdaBoostClassifier(n_estimators=10, algorithm="logit"),
    AdaBoostClassifier(LogisticRegression(), n_estimators=3),
    AdaBoostRegressor(n_estimators=10),
    AdditiveBoostingClassifier(n_estimators=30, learning_rate=0.3),
    AdditiveBoostingRegressor(n_estimators=30, learning_rate=0.3),
    GradientBoostingClassifier(),
    GradientBoostingRegressor(),
    RandomForestClassifier(10),
    RandomForestRegressor(10),
    SingleQueryRanker(n_estimators=10),
    UncensoredSurvival(n_estimators=10),
    UncensoredSurvival(n_estimators=10, loss="aft"),
]


def get_expected_failures(estimator):
    """Return the reason for each check that `estimator` is expected to fail, by check name."""
    loss = getattr(estimator, "loss", None)
    if getattr(estimator, "algorithm", None) == "samme" or loss == "aft":
        return {}
    if loss == "lambdarank":
        reason = "A repeated row takes several ranks in its query, and a weighted row takes one."
    elif loss == "cox":
        reason = (
            "Efron's correction treats repeated rows as tied events, but not a weighted row, and "
            "the rounding of float32 gradients exceeds the check's tolerance."
        )
    else:
        reason = (
            "Bins, min_samples_leaf and row samples count rows and not weights, and rounding can "
            "break a tie between splits either way."
        )
    failures = {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }
    if isinstance(estimator, RandomForestClassifier):
        failures["check_classifiers_multilabel_output_format_predict_proba"] = (
            "A probability is exactly 0 or 1 where all trees agree, as in scikit-learn's forests."
        )
    return failures


def test_every_public_estimator_is_checked():
    checked_classes = {type(estimator) for estimator in ESTIMATORS}
    checked_classes |= {SingleQueryRanker.__base__, UncensoredSurvival.__base__}
    for member in (getattr(accelboost, name) for name in accelboost.__all__):
        if isinstance(member, type) and issubclass(member, BaseEstimator):
            assert member in checked_classes


@pytest.mark.filterwarnings("ignore:The first learner does no better than chance")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_estimator_check(estimator, check):
    check(estimator)
