"""Kernels other than tree growth, compared with NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from reference import get_forest, make_table, traverse_forest

from accelboost import GradientBoostingClassifier, GradientBoostingRegressor
from accelboost.backends.communicator import Communicator
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.binning.binner import bin_for_training
from accelboost.data.dataset import Dataset
from accelboost.data.tables.inference import infer_schema
from accelboost.data.tables.opening import open_table
from accelboost.features.encoding import Encoding
from accelboost.kernels.jit import scalar_api
from accelboost.kernels.ops.hashing import permute_index
from accelboost.model.aggregation import MedianUpdater


def make_dataset(X, weights=None):
    return Dataset(
        CpuBackend(), Communicator(), open_table(X), np.empty(0, np.uint32), weights=weights
    )


def bin_table(X, max_bins):
    dataset = make_dataset(X)
    features = Encoding(infer_schema(dataset.table, None, dataset.communicator)[0]).read(
        dataset.table
    )
    return bin_for_training(dataset, features, max_bins)


@given(
    X=st.sampled_from(["f4", "f8"]).flatmap(
        lambda dtype: arrays(dtype, st.tuples(st.integers(1, 300), st.integers(1, 5)))
    ),
    max_bins=st.sampled_from([2, 7, 255, 300]),
)
def test_bin_indices_match_searchsorted(X, max_bins):
    bins = bin_table(X, max_bins)
    for feature, column in enumerate(X.astype(np.float64).T):
        edges = bins.edges.values[slice(*bins.edges.starts[feature : feature + 2])]
        expected = np.where(np.isnan(column), 0, np.searchsorted(edges, column) + 1)
        np.testing.assert_array_equal(bins.matrix.columns[feature], expected)
        assert len(edges) < max_bins and np.all(edges[1:] > edges[:-1])
        if (n_values := len(np.unique(column[expected > 0]))) <= max_bins:
            assert len(np.unique(expected[expected > 0])) == n_values


def test_frequent_value_does_not_reduce_resolution_of_other_values():
    column = np.r_[-np.arange(1.0, 2001), np.zeros(40_000), np.arange(1.0, 2001)]
    bin_counts = np.sort(np.bincount(bin_table(column[:, None], 255).matrix.columns[0]))
    assert bin_counts[-1] == 40_000 and bin_counts[-2] <= 17


def test_rare_binary_value_outside_sample_gets_a_bin():
    X = np.zeros((600_000, 8), np.float32)
    X[np.arange(8) * 1000, np.arange(8)] = [1, -1] * 4
    assert all(len(np.unique(column)) == 2 for column in bin_table(X, 255).matrix.columns)


@pytest.mark.parametrize("n_rows", [1, 20, 300])
@pytest.mark.parametrize(
    "settings",
    [{"max_depth": 3}, {"max_depth": 12, "max_bins": 4000}, {"multi_strategy": "shared"}],
    ids=str,
)
def test_prediction_matches_reference_traversal(n_rows, settings):
    X, y = make_table(4000, 4, 3, missing=0.1)
    model = GradientBoostingClassifier(
        n_estimators=3, min_samples_leaf=1, l2_regularization=0, **settings
    ).fit(X, y)
    X_test = make_table(n_rows, 4, missing=0.1, seed=1)[0]
    forest = get_forest(model)
    X_test[0, forest.feature[0]] = forest.threshold[0]
    np.testing.assert_allclose(
        model.decision_function(X_test),
        model.model_.base + traverse_forest(forest, X_test),
        atol=1e-12,
    )


def test_training_score_matches_predictions():
    X, y = make_table(30_000, 4, missing=0.1)
    model = GradientBoostingRegressor(
        n_estimators=3, max_depth=11, min_samples_leaf=2, subsample=0.5, scoring="rmse"
    ).fit(X, y)
    assert model.train_score_[-1] == pytest.approx(
        np.sqrt(np.mean((model.predict(X) - y) ** 2)), rel=1e-12
    )


@given(arrays("f8", st.integers(1, 200), elements=st.floats(-1e25, 1e25)))
def test_sum_is_exact_and_order_independent(values):
    dataset = make_dataset(values[:, None])
    assert dataset.sum(values) == dataset.sum(values[::-1].copy())
    assert dataset.sum(values) == pytest.approx(
        math.fsum(values), rel=1e-15, abs=1e-16 * np.abs(values).max() + 1e-300
    )


@given(
    values=arrays("f4", st.integers(1, 200), elements=st.floats(-1024, 1024, width=32)),
    quantile=st.sampled_from([0.001, 0.25, 0.5, 0.875]),
    n_groups=st.sampled_from([1, 3, 40]),
    weighted=st.booleans(),
)
def test_grouped_quantiles_match_numpy(values, quantile, n_groups, weighted):
    rng = np.random.default_rng(len(values))
    groups = rng.integers(n_groups, size=len(values), dtype=np.int32)
    weights = 2.0 ** rng.integers(0, 3 * weighted + 1, len(values))
    actual = make_dataset(values[:, None], weights if weighted else None).compute_quantiles(
        values, quantile, groups, n_groups
    )
    for group in range(n_groups):
        in_group = groups == group
        expected = (
            np.quantile(
                values[in_group], quantile, weights=weights[in_group], method="inverted_cdf"
            )
            if in_group.any()
            else 0
        )
        assert actual[group] == expected


def test_running_weighted_median_matches_numpy():
    rng = np.random.default_rng(0)
    values, votes = rng.integers(0, 20, (30, 50)).astype(float), rng.exponential(size=30)
    updater = MedianUpdater(CpuBackend(), np.zeros((1, 50)), 30)
    for n_seen, (round_values, vote) in enumerate(zip(values, votes, strict=True), 1):
        updater.add_learner(
            lambda scores, round_values=round_values: np.add(scores, round_values, out=scores), vote
        )
        expected = np.quantile(
            values[:n_seen], 0.5, axis=0, weights=votes[:n_seen], method="inverted_cdf"
        )
        np.testing.assert_array_equal(updater.scores[0], expected)


@given(st.floats(-700, 700))
def test_exp_matches_math_exp(x):
    assert scalar_api.exp(x) == pytest.approx(math.exp(x), rel=1e-15, abs=0)


@given(st.integers(0, 2**32 - 1), st.integers(1, 70))
def test_shuffle_is_a_permutation(seed, n_items):
    assert sorted(permute_index(seed, index, n_items) for index in range(n_items)) == list(
        range(n_items)
    )


@pytest.mark.parametrize("n_items", [4, 10, 40])
def test_half_sample_is_uniform_over_items_and_pairs(n_items):
    seeds = np.random.default_rng(0).integers(2**32, size=1500).tolist()
    selected = np.array(
        [[permute_index(seed, i, n_items) < n_items / 2 for i in range(n_items)] for seed in seeds]
    )
    expected = np.full((n_items, n_items), (n_items / 2 - 1) / (n_items - 1) / 2)
    np.fill_diagonal(expected, 0.5)
    np.testing.assert_allclose(
        selected.T.astype(float) @ selected / len(seeds), expected, atol=0.06
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("max_bins", [32, 255])
@pytest.mark.parametrize("row_count", [8000, 300_000])
def test_bins_resolve_heavy_tail(row_count, max_bins, sign):
    values = sign * np.random.default_rng(0).lognormal(0, 1.5, row_count)
    bins = bin_table(values[:, None], max_bins).matrix.columns[0]
    means = np.bincount(bins, values) / np.maximum(np.bincount(bins), 1)
    assert bins.max() <= max_bins
    assert np.var(values - means[bins]) < (0.03 if max_bins == 255 else 0.15) * np.var(values)


@given(st.integers(0, 2**31), st.floats(0.1, 100), st.sampled_from([9, 20, 255]))
def test_tail_bins_do_not_exceed_their_budget(seed, exponent, max_bins):
    rng = np.random.default_rng(seed)
    values = rng.choice([-1, 1], 3000) * np.exp(exponent * rng.normal(size=3000))
    values[:3] = rng.choice([np.inf, -np.inf, np.nan, 1.0], 3)
    result = bin_table(values[:, None], max_bins)
    edges = result.edges.values[: result.edges.starts[1]]
    counts = np.bincount(result.matrix.columns[0])
    assert len(edges) < max_bins and np.all(edges[1:] > edges[:-1])
    assert counts.max() <= 1.7 * len(values) / max_bins
