"""Tests of `predict_contributions` (SHAP values) against a brute-force reference."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_pair_feature, replace_model_fields
from sklearn.naive_bayes import GaussianNB

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from accelboost.data.tables.opening import open_table
from accelboost.explain import contributions
from accelboost.features.encoding import Encoding

SMALL_PARAMETERS = {"n_estimators": 3, "learning_rate": 0.5, "max_depth": 5, "min_samples_leaf": 2}


def make_mixed_data(seed=0, n_rows=300):
    """Return `X`, with two numeric and two categorical columns and missing values, and `y`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    few, many = rng.integers(0, 5, n_rows), rng.integers(0, 40, n_rows)
    y = X.a * X.b + np.sin(3 * X.a) + few % 2 + many % 3 + rng.normal(0, 0.3, n_rows)
    X["few"] = [f"f{category}" for category in few]
    X["many"] = [f"m{category}" for category in many]
    return X.mask(rng.random(X.shape) < 0.1), y.to_numpy()


def compute_expected_value(forest, root, node, row, is_known):
    """Return the expected value of the subtree at `node`, given the known features of `row`.

    At a split on a feature whose `is_known` is False, the children are weighted by their training
    row counts.
    """
    if not forest.left[node]:
        return forest.values[node]
    left, value = root + forest.left[node], row[forest.feature[node]]
    if not is_known[forest.feature[node]]:
        return sum(
            forest.count[child] * compute_expected_value(forest, root, child, row, is_known)
            for child in (left, left + 1)
        ) / float(forest.count[node])
    if forest.categorical[node]:
        goes_right = forest.category_bitset[node] >> int(np.nan_to_num(value)) & 1
    else:
        goes_right = (
            forest.missing_right[node] if np.isnan(value) else value > forest.threshold[node]
        )
    return compute_expected_value(forest, root, left + goes_right, row, is_known)


def compute_exact_shapley_values(estimator, X):
    """Return the exact Shapley values of each row of `X`, by enumerating all coalitions."""
    model, encoding = estimator.model_, estimator.model_.encoding
    forest = model.ensemble
    feature_columns = list(map(encoding.get_input_columns, range(encoding.n_features)))
    feature_groups = sorted(set(feature_columns))

    def evaluate_coalition(row, coalition):
        scores, is_known = model.base.copy(), [columns in coalition for columns in feature_columns]
        for root, output in zip(forest.roots, forest.outputs, strict=False):
            values = compute_expected_value(forest, root, root, row, is_known)
            scores[output : output + len(values)] += values
        return scores

    coalitions = [
        frozenset(subset)
        for size in range(len(feature_groups) + 1)
        for subset in itertools.combinations(feature_groups, size)
    ]
    result = np.zeros((len(X), len(model.base), X.shape[1] + 1))
    for row, row_values in zip(encoding.read(open_table(X)).compute_matrix(), result, strict=True):
        coalition_values = {
            coalition: evaluate_coalition(row, coalition) for coalition in coalitions
        }
        row_values[:, -1] = coalition_values[frozenset()]
        for group, coalition in itertools.product(feature_groups, coalitions):
            if group not in coalition:
                weight = (
                    len(feature_groups)
                    * math.comb(len(feature_groups) - 1, len(coalition))
                    * len(group)
                )
                marginal_contribution = (
                    coalition_values[coalition | {group}] - coalition_values[coalition]
                )
                row_values[:, group] += marginal_contribution[:, None] / weight
    result *= model.get_decision_scale(model.n_rounds)
    return result[:, 0] if len(model.base) == 1 else result


def make_discretizer(n_classes):
    """Return a function that discretizes `y` into `n_classes` classes of equal frequency."""
    return lambda y: np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))


CASES = {
    "regressor": (GradientBoostingRegressor(**SMALL_PARAMETERS), np.asarray),
    "subsample": (GradientBoostingRegressor(**SMALL_PARAMETERS, subsample=0.5), np.asarray),
    "median": (GradientBoostingRegressor(**SMALL_PARAMETERS, loss="absolute_error"), np.asarray),
    "two outputs": (GradientBoostingRegressor(**SMALL_PARAMETERS), lambda y: np.c_[y, y**2]),
    "two classes": (GradientBoostingClassifier(**SMALL_PARAMETERS), make_discretizer(2)),
    "three classes": (GradientBoostingClassifier(**SMALL_PARAMETERS), make_discretizer(3)),
    "shared": (
        GradientBoostingClassifier(**SMALL_PARAMETERS, multi_strategy="shared"),
        make_discretizer(3),
    ),
    **{
        f"{algorithm} {n}": (
            AdaBoostClassifier(n_estimators=3, max_depth=3, algorithm=algorithm),
            make_discretizer(n),
        )
        for algorithm in ("samme", "real", "gentle", "logit")
        for n in (2, 3)
    },
}


@pytest.mark.parametrize("case", CASES)
def test_contributions_match_brute_force_and_sum_to_raw_scores(case):
    (model, make_target), (X, y) = CASES[case], make_mixed_data()
    actual = model.fit(X, make_target(y)).predict_contributions(X)
    assert_allclose(actual[:12], compute_exact_shapley_values(model, X[:12]), atol=1e-11)
    assert_allclose(
        actual.sum(-1), getattr(model, "decision_function", model.predict)(X), atol=1e-11
    )


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 1000), st.integers(1, 6), st.integers(2, 40))
def test_contributions_of_random_trees_match_brute_force(seed, n_columns, n_leaves):
    rng = np.random.default_rng(seed)
    X = rng.choice([-np.inf, 0, 1, 2, 3, 4, np.inf, np.nan], (80, n_columns))
    model = GradientBoostingRegressor(n_estimators=1, max_leaf_nodes=n_leaves, min_samples_leaf=1)
    model.fit(X, rng.normal(size=80))
    assert_allclose(
        model.predict_contributions(X[:4]), compute_exact_shapley_values(model, X[:4]), atol=1e-12
    )


def test_pair_feature_contribution_is_split_between_its_columns():
    X, y = make_mixed_data()
    model = GradientBoostingRegressor(**SMALL_PARAMETERS).fit(X, y)
    encoding = model.model_.encoding
    features = encoding.read(open_table(X))
    pair = make_pair_feature(
        (3, 2), map(features.reader.read_codes, (3, 2)), np.random.default_rng(0)
    )
    model = replace_model_fields(
        model, encoding=Encoding(encoding.schema, encoding.transforms | {3: pair})
    )
    assert 3 in model.model_.ensemble.feature
    assert_allclose(
        model.predict_contributions(X[:8]), compute_exact_shapley_values(model, X[:8]), atol=1e-11
    )


def test_contributions_of_a_very_deep_tree_sum_to_predictions():
    """Each split isolates one row, so the deepest path has about 60 distinct features."""
    X, y = np.eye(61)[:, :60], 1.2 ** -np.arange(61.0)
    model = GradientBoostingRegressor(
        n_estimators=1,
        max_depth=100,
        min_samples_leaf=1,
        l2_regularization=0.0,
        subsample=1.0,
        max_features=None,
    ).fit(X, y)
    assert model.trees_to_frame().depth.max() >= 55
    rows = np.vstack([X, np.random.default_rng(0).integers(0, 2, (50, 60))])
    assert_allclose(model.predict_contributions(rows).sum(-1), model.predict(rows), atol=1e-14)


def test_sparse_and_dense_contributions_are_equal():
    X = scipy.sparse.random(400, 30, density=0.2, random_state=0, format="csr")
    model = GradientBoostingRegressor(**SMALL_PARAMETERS).fit(X, X[:, 3:9].toarray().sum(axis=1))
    assert_array_equal(model.predict_contributions(X), model.predict_contributions(X.toarray()))


@pytest.mark.parametrize(("block_size", "n_jobs"), [(1, 1), (7, 3)])
def test_contributions_are_independent_of_chunk_size_and_n_jobs(monkeypatch, block_size, n_jobs):
    X, y = make_mixed_data()
    model = GradientBoostingClassifier(**SMALL_PARAMETERS).fit(X, make_discretizer(3)(y))
    expected = model.predict_contributions(X)
    monkeypatch.setattr(contributions, "CPU_BLOCK_SIZE", block_size)
    monkeypatch.setattr(contributions, "SCRATCH_BYTES", 20_000)
    assert_array_equal(model.set_params(n_jobs=n_jobs).predict_contributions(X), expected)


def test_contributions_are_in_link_space_with_the_offset_in_the_base_value():
    X, y = make_mixed_data()
    offset = np.linspace(-1, 1, len(y))
    model = GradientBoostingRegressor(**SMALL_PARAMETERS, loss="poisson").fit(
        X, np.abs(y), offset=offset
    )
    actual = model.predict_contributions(X, offset=offset)
    assert_allclose(np.exp(actual.sum(-1)), model.predict(X, offset=offset))
    assert_array_equal(actual[:, :-1], model.predict_contributions(X)[:, :-1])


def test_ranker_contributions_sum_to_predictions():
    X, y = make_mixed_data()
    model = GradientBoostingRanker(**SMALL_PARAMETERS).fit(
        X, make_discretizer(4)(y), groups=np.arange(300) % 20
    )
    assert_allclose(model.predict_contributions(X).sum(-1), model.predict(X), atol=1e-12)


def test_model_without_splits_has_only_a_base_value():
    model = GradientBoostingRegressor(**SMALL_PARAMETERS).fit(np.ones((20, 2)), np.arange(20))
    assert_allclose(model.predict_contributions([[0, 5]]), [[0, 0, 9.5]], atol=1e-6)


def test_contributions_are_updated_after_warm_start():
    X, y = make_mixed_data()
    model = GradientBoostingRegressor(**SMALL_PARAMETERS, warm_start=True).fit(X, y)
    model.predict_contributions(X)
    model.set_params(n_estimators=6).fit(X, y)
    assert_allclose(model.predict_contributions(X).sum(-1), model.predict(X))


def test_contributions_reject_median_aggregation_and_external_estimators():
    X, y = np.arange(20.0).reshape(10, 2), np.arange(10) // 5
    with pytest.raises(ValueError, match=r"predict_contributions .* median"):
        AdaBoostRegressor().fit(X, y).predict_contributions(X)
    with pytest.raises(ValueError, match="predict_contributions needs accelboost's own trees"):
        AdaBoostClassifier(GaussianNB()).fit(X, y).predict_contributions(X)


@pytest.mark.filterwarnings("ignore:::shap")
def test_contributions_are_accepted_by_shap_plots():
    shap = pytest.importorskip("shap")
    from matplotlib import pyplot as plt

    plt.switch_backend("agg")
    X, y = make_mixed_data()
    X = X[["a", "b"]]
    model = GradientBoostingRegressor(**SMALL_PARAMETERS).fit(X, y)
    shap_values = model.predict_contributions(X)
    explanation = shap.Explanation(
        shap_values[:, :-1], shap_values[:, -1], X.to_numpy(), feature_names=list(X.columns)
    )
    for plot, plot_input in (
        (shap.plots.beeswarm, explanation),
        (shap.plots.waterfall, explanation[0]),
    ):
        plot(plot_input, show=False)
        labels = " ".join(label.get_text() for label in plt.gcf().axes[0].get_yticklabels())
        assert {"a", "b"} <= set(labels.split())
        plt.close("all")
