"""Tests of `predict_interactions` (SHAP interaction values) against a brute-force reference."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import make_table
from test_contributions import CASES, compute_expected_value, make_mixed_data

from accelboost import AdaBoostRegressor, GradientBoostingRegressor
from accelboost.data.tables.opening import open_table
from accelboost.explain import contributions


def compute_exact_interactions(estimator, X):
    """Return half the Shapley interaction index, by enumerating all coalitions.

    The diagonal is left at zero.
    """
    model, n_columns = estimator.model_, X.shape[1]
    forest, interactions = model.ensemble, np.zeros((len(X), len(model.base), n_columns, n_columns))

    def evaluate_coalition(row, is_known):
        scores = np.zeros(len(model.base))
        for root, output in zip(forest.roots, forest.outputs, strict=False):
            values = compute_expected_value(
                forest, root, root, row, np.array(is_known)[model.encoding.columns]
            )
            scores[output : output + len(values)] += values
        return scores

    for row, row_interactions in zip(
        model.encoding.read(open_table(X)).compute_matrix(), interactions, strict=True
    ):
        for is_known in itertools.product([False, True], repeat=n_columns):
            value = evaluate_coalition(row, is_known)
            for first, second in itertools.permutations(range(n_columns), 2):
                n_other_known = sum(is_known) - is_known[first] - is_known[second]
                weight = 2 * (n_columns - 1) * math.comb(n_columns - 2, n_other_known)
                row_interactions[:, first, second] += (
                    (1 if is_known[first] == is_known[second] else -1) * value / weight
                )
    interactions *= model.get_decision_scale(model.n_rounds)
    return interactions[:, 0] if len(model.base) == 1 else interactions


@pytest.mark.parametrize("case", ["regressor", "three classes", "shared", "samme 2"])
def test_interactions_match_brute_force(case):
    (X, y), (estimator, make_target) = make_mixed_data(), CASES[case]
    actual = estimator.fit(X, make_target(y)).predict_interactions(X[:8])
    assert_allclose(
        actual[..., :4, :4] * (1 - np.eye(4)),
        compute_exact_interactions(estimator, X[:8]),
        atol=1e-12,
    )
    assert_allclose(actual.sum(axis=-1), estimator.predict_contributions(X[:8]), atol=1e-12)
    assert not actual[..., -1, :-1].any() and not actual[..., :-1, -1].any()


def test_interactions_with_pair_features_and_offset_sum_to_contributions(monkeypatch):
    X, y = make_mixed_data(n_rows=900)
    X["more"], offset = X["many"].shift(1), np.linspace(0, 1, len(X))
    model = GradientBoostingRegressor(n_estimators=10, category_pairs=True).fit(X, y)
    monkeypatch.setattr(contributions, "SCRATCH_BYTES", 1)
    actual = model.predict_interactions(X, offset=offset)
    assert_allclose(actual, actual.swapaxes(1, 2), atol=1e-12)
    assert_allclose(actual.sum(axis=2), model.predict_contributions(X, offset=offset), atol=1e-12)


def test_stumps_have_no_interactions_and_median_aggregation_is_rejected():
    X, y = make_table()
    actual = (
        GradientBoostingRegressor(n_estimators=5, max_depth=1).fit(X, y).predict_interactions(X)
    )
    assert actual.any() and not (actual * (1 - np.eye(6))).any()
    with pytest.raises(ValueError, match="predict_interactions needs a sum"):
        AdaBoostRegressor(n_estimators=2).fit(X, y).predict_interactions(X)
