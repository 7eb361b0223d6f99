"""Tree growth compared with exhaustive search, and with each optimization disabled."""

import itertools
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from reference import (
    assert_same_trees,
    compute_newton_steps,
    enumerate_partitions,
    get_forest,
    make_table,
)
from sklearn.base import clone

from accelboost import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from accelboost.kernels.tree.quantize import extract_field, get_row_capacity
from accelboost.kernels.tree.workspace import FLUSH_ROWS
from accelboost.learners import formats, growers, quantizers
from accelboost.learners.growers import base as growth
from accelboost.learners.growers import cpu as cpu_growth
from accelboost.learners.growers import cpu_bundling as cpu_bundling

ONE_TREE = {"n_estimators": 1, "learning_rate": 1.0}


@given(
    seed=st.integers(0, 999),
    n_columns=st.sampled_from([1, 3, 6]),
    missing=st.sampled_from([0.0, 0.2]),
    tree_limits=st.sampled_from([(1, None), (3, None), (None, 6), (3, 5)]),
    min_rows=st.sampled_from([1, 7]),
    penalties=st.sampled_from([(0.0, 0.0, 0.0), (0.0, 2.0, 0.0), (1.5, 1.0, 0.0), (0.0, 1.0, 3.0)]),
    weighted=st.booleans(),
)
def test_tree_matches_exhaustive_search(
    seed, n_columns, missing, tree_limits, min_rows, penalties, weighted
):
    X, y = make_table(120, n_columns, missing=missing, levels=12, seed=seed)
    weights = 1 + 3 * np.random.default_rng(seed).random(len(y)) * weighted
    (depth, leaves), (l1, l2, min_gain) = tree_limits, penalties
    model = GradientBoostingRegressor(
        **ONE_TREE,
        max_depth=depth,
        max_leaf_nodes=leaves,
        min_samples_leaf=min_rows,
        l1_regularization=l1,
        l2_regularization=l2,
        min_split_gain=min_gain,
    ).fit(X, y, weights)
    base = np.average(y, weights=weights)
    steps = compute_newton_steps(
        X,
        weights * (base - y),
        weights,
        max_depth=depth or 99,
        max_leaves=leaves,
        min_rows=min_rows,
        l1=l1,
        l2=l2,
        min_gain=min_gain,
    )
    np.testing.assert_allclose(model.predict(X), base + steps[:, 0], atol=1e-6)


@pytest.mark.parametrize("n_outputs", [2, 3])
def test_vector_leaves_match_exhaustive_search(n_outputs):
    X, y = make_table(150, 4, missing=0.1, levels=10)
    Y = np.column_stack([y, np.nan_to_num(X[:, 1]) / 3, y**2][:n_outputs])
    model = GradientBoostingRegressor(
        **ONE_TREE, max_depth=3, min_samples_leaf=3, multi_strategy="shared"
    ).fit(X, Y)
    standardised = (Y.mean(axis=0) - Y) / Y.std(axis=0)
    steps = compute_newton_steps(X, standardised, np.ones(len(Y)), max_depth=3, min_rows=3, l2=1.0)
    steps *= Y.std(axis=0)
    np.testing.assert_allclose(model.predict(X), Y.mean(axis=0) + steps, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_categorical_split_is_optimal_over_all_subsets(seed):
    rng = np.random.default_rng(seed)
    categories = np.repeat(np.r_[0:6, np.nan], 40)
    y = rng.normal(size=7).repeat(40) + rng.normal(size=len(categories))
    model = GradientBoostingRegressor(
        **ONE_TREE, max_depth=1, l2_regularization=0, categorical_features=[0]
    ).fit(categories[:, None], y)
    errors = [
        y[left].var() * left.sum() + y[~left].var() * (~left).sum()
        for left in enumerate_partitions(categories, True)
        if 0 < left.sum() < len(y)
    ]
    assert ((model.predict(categories[:, None]) - y) ** 2).sum() == pytest.approx(min(errors))


@pytest.mark.parametrize("criterion", ["gini", "entropy", "error"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_stump_minimizes_criterion(criterion, n_classes):
    X, y = make_table(90, 3, n_classes, missing=0.1)
    weights = np.random.default_rng(1).random(len(y)) + 0.1

    def compute_impurity(rows):
        fractions = np.bincount(y[rows], weights[rows]) / weights[rows].sum()
        fractions = fractions[fractions > 0]
        measures = {
            "gini": 1 - fractions @ fractions,
            "entropy": -fractions @ np.log(fractions),
            "error": 1 - fractions.max(),
        }
        return weights[rows].sum() * measures[criterion]

    stump = get_forest(AdaBoostClassifier(n_estimators=1, criterion=criterion).fit(X, y, weights))
    column = X[:, stump.feature[0]]
    left = np.where(np.isnan(column), not stump.missing_right[0], column <= stump.threshold[0])
    min_impurity = min(
        compute_impurity(side) + compute_impurity(~side)
        for column in X.T
        for side in enumerate_partitions(column)
        if not side.all()
    )
    assert compute_impurity(left) + compute_impurity(~left) == pytest.approx(min_impurity)


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingClassifier(n_estimators=4, max_depth=7, subsample=0.7, max_features=0.6),
        GradientBoostingRegressor(n_estimators=4, max_leaf_nodes=40, loss="huber"),
        AdaBoostClassifier(n_estimators=4, max_depth=3),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_columns", [3, 37])
def test_trees_are_independent_of_thread_count(model, n_columns):
    X, y = make_table(4 * FLUSH_ROWS, n_columns, 3, missing=0.05)
    single_threaded = type(model)(**model.get_params() | {"n_jobs": 1}).fit(X, y)
    for n_jobs in (2, 3, 16):
        assert_same_trees(single_threaded, model.set_params(n_jobs=n_jobs).fit(X, y))


@pytest.mark.parametrize("tree_limits", [{"max_depth": 8}, {"max_leaf_nodes": 40}], ids=str)
@pytest.mark.parametrize("n_slots", [3, 2048])
def test_bitmap_partition_matches_index_list_partition(monkeypatch, tree_limits, n_slots):
    X, y = make_table(30_011, 3, missing=0.1)
    X[:, 1] = np.floor(4 * X[:, 1]) % 9
    monkeypatch.setattr(growth, "MAX_SLOTS", n_slots)
    settings = {"n_estimators": 40, "subsample": 0.9, "categorical_features": [1], **tree_limits}
    scanned = GradientBoostingRegressor(**settings, n_jobs=4).fit(X, y)
    monkeypatch.setattr(cpu_growth, "MAX_BITMAPS", 1)
    assert_same_trees(scanned, GradientBoostingRegressor(**settings, n_jobs=1).fit(X, y))


@pytest.mark.parametrize("tree_limits", [{"max_depth": 9}, {"max_leaf_nodes": 50}], ids=str)
@pytest.mark.parametrize(("n_slots", "batch_size"), [(2, 1), (5, 64), (2048, 64)])
def test_trees_are_independent_of_pool_size_and_batch_size(
    monkeypatch, tree_limits, n_slots, batch_size
):
    X, y = make_table(3000, 6, missing=0.1)
    settings = {"n_estimators": 3, "min_samples_leaf": 2, "max_features": 0.7, **tree_limits}
    expected = GradientBoostingRegressor(**settings).fit(X, y)
    monkeypatch.setattr(growth, "MAX_SLOTS", n_slots)
    schedule = cpu_growth.choose_schedule
    monkeypatch.setattr(
        cpu_growth, "choose_schedule", lambda *args: schedule(*args)._replace(batch_size=batch_size)
    )
    assert_same_trees(expected, GradientBoostingRegressor(**settings).fit(X, y))


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingClassifier(max_depth=6),
        GradientBoostingClassifier(max_leaf_nodes=40, multi_strategy="shared"),
        GradientBoostingRegressor(max_leaf_nodes=40, random_thresholds=True, split_noise=1),
        GradientBoostingRegressor(max_depth=6, loss="poisson", l1_regularization=0.1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_rows", [FLUSH_ROWS, 3 * FLUSH_ROWS, 2**17 - 1, 2**17])
def test_packed_histograms_match_unpacked(monkeypatch, model, n_rows):
    X, y = make_table(n_rows, 5, 3, missing=0.1)
    X[:, 1] = np.floor(4 * X[:, 1]) % 9
    model.set_params(n_estimators=4, categorical_features=[1])
    packed = clone(model).fit(X, y)
    monkeypatch.setattr(cpu_growth, "_can_pack_histograms", lambda task: False)
    assert_same_trees(packed, model.fit(X, y))


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingClassifier(max_depth=6, max_bins=2000, n_jobs=3),
        GradientBoostingClassifier(max_leaf_nodes=20, multi_strategy="shared", n_jobs=1),
        AdaBoostClassifier(max_depth=4, n_jobs=2),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_rows", [3000, 40_000])
def test_feature_bundling_does_not_change_trees(monkeypatch, model, n_rows):
    rng = np.random.default_rng(0)
    low_cardinality = np.where(
        rng.random((n_rows, 70)) < 0.02, np.nan, rng.integers(3, size=(n_rows, 70))
    )
    one_hot = np.eye(40)[rng.integers(40, size=n_rows)]
    X = np.hstack([one_hot, rng.normal(size=(n_rows, 2)), low_cardinality])
    y = np.digitize(np.nan_to_num(X) @ rng.normal(size=X.shape[1]), [-2, 2])
    bundle_sizes, find_bundles = [], cpu_bundling._find_bundles
    monkeypatch.setattr(
        cpu_bundling,
        "_find_bundles",
        lambda *args: (
            bundle_sizes.append(bundle.bins.shape[1]) or bundle for bundle in find_bundles(*args)
        ),
    )
    bundled = clone(model.set_params(n_estimators=4, categorical_features=[50, 51])).fit(X, y)
    assert bundle_sizes[0] == 40 and sum(bundle_sizes) == 110
    monkeypatch.setattr(cpu_bundling, "MIN_ROWS_PER_CODE", n_rows)
    assert_same_trees(bundled, model.fit(X, y))


@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 1, "learning_rate": 1.0},
        {"max_depth": 5, "subsample": 0.5, "n_jobs": 3},
        {"max_leaf_nodes": 20, "class_weight": {0: 32}, "n_jobs": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_rows", [900, 4 * FLUSH_ROWS])
@pytest.mark.parametrize(("n_classes", "container"), [(2, scipy.sparse.csr_array), (3, np.asarray)])
def test_root_histogram_cache_does_not_change_trees(
    monkeypatch, settings, n_rows, n_classes, container
):
    X, y = make_table(n_rows, 5, n_classes, missing=0.1)
    X[:, 1] = 0  # all rows of a flush interval fall in one bin
    monkeypatch.setattr(quantizers, "FIVE_BIT_MIN_ROWS", 0)
    model = GradientBoostingClassifier(n_estimators=12, **settings)
    cached = clone(model).fit(container(X), y)
    monkeypatch.setattr(quantizers.FiveBitQuantizer, "caches_root", False)
    assert_same_trees(cached, model.fit(container(X), y))


@pytest.mark.parametrize(
    "hessian_bits", range(quantizers.MIN_HESSIAN_BITS, formats.MAX_HESSIAN_BITS + 1)
)
def test_five_bit_fields_hold_maximum_sums_and_deltas(hessian_bits):
    fields = formats.make_five_bit_fields(hessian_bits).view(np.recarray)
    n_rows = get_row_capacity(fields)
    assert n_rows >= FLUSH_ROWS
    for signs in itertools.product([-1, 1], repeat=3):
        sums = n_rows * np.array([1, 2**hessian_bits, 2 ** (hessian_bits + 2)]) * signs
        packed = (sums << fields.shift).sum()
        assert [extract_field(packed, field) for field in fields] == sums.tolist()


@pytest.mark.parametrize("weight", [1.0, 2.0, 32.0])
def test_maximum_gradient_deltas_do_not_overflow(monkeypatch, weight):
    """Overshooting steps move every gradient and hessian from one end of its range to the other."""
    X = np.repeat([[0.0], [1.0]], 2**18, axis=0)
    y = (np.arange(len(X)) % 50 == 0) ^ (X[:, 0] == 1)
    weights = np.r_[1.0, np.full(len(X) - 1, weight)]
    model = GradientBoostingClassifier(n_estimators=8, learning_rate=3.0, n_jobs=1)
    cached = clone(model).fit(X, y, weights)
    monkeypatch.setattr(quantizers.FiveBitQuantizer, "caches_root", False)
    assert_same_trees(cached, model.fit(X, y, weights))


def test_few_quantized_gradients_change_between_rounds(monkeypatch):
    X, y = make_table(quantizers.FIVE_BIT_MIN_ROWS, 5, 2)
    fractions, grow = [], cpu_growth.CpuGrower.grow

    def recording_grow(self, *args):
        before = self.search.root_cache.packed_gradients.copy()
        n_nodes = grow(self, *args)
        fractions.append(np.mean(self.search.root_cache.packed_gradients != before))
        return n_nodes

    monkeypatch.setattr(cpu_growth.CpuGrower, "grow", recording_grow)
    GradientBoostingClassifier(n_estimators=60, max_depth=4).fit(X, y)
    assert fractions[0] == 1 and np.mean(fractions[30:]) < 0.15


def test_warm_start_without_root_cache_matches_single_fit():
    X, y = make_table(quantizers.FIVE_BIT_MIN_ROWS, 5, 3)
    model = GradientBoostingClassifier(n_estimators=6, max_depth=3, subsample=0.8)
    expected = clone(model).fit(X, y)
    model.set_params(n_estimators=3, warm_start=True).fit(X, y)
    assert_same_trees(model.set_params(n_estimators=6).fit(X, y), expected)


@pytest.mark.parametrize("max_bins", [255, 2000])
@pytest.mark.parametrize("n_leaves", [2, 255, 256, 257, 700])
def test_batch_prediction_matches_single_row_prediction(max_bins, n_leaves):
    X, y = make_table(3001, 4, missing=0.1)
    X[:, 1] = np.floor(40 * X[:, 1]) % 32
    model = GradientBoostingRegressor(
        n_estimators=3,
        max_leaf_nodes=n_leaves,
        min_samples_leaf=1,
        max_bins=max_bins,
        categorical_features=[1],
        scoring="rmse",
    ).fit(X, y)
    batch_output = model.predict(X)
    single_row_output = [model.predict(X[row : row + 1])[0] for row in range(0, len(X), 10)]
    np.testing.assert_array_equal(batch_output[::10], single_row_output)
    assert model.train_score_[-1] == pytest.approx(np.sqrt(np.mean((batch_output - y) ** 2)))


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("multi_strategy", ["per_class", "shared"])
def test_scores_are_independent_of_batch_size(container, multi_strategy):
    X, y = make_table(600, 4, 3, missing=0.1)
    model = GradientBoostingClassifier(n_estimators=150, multi_strategy=multi_strategy)
    batch_output = model.fit(container(X), y).decision_function(container(X))
    for n_rows in range(1, 40, 3):
        np.testing.assert_array_equal(
            model.decision_function(container(X[:n_rows])), batch_output[:n_rows]
        )
    *_, last_stage = model.staged_decision_function(container(X[:2]))
    np.testing.assert_array_equal(last_stage, batch_output[:2])


@pytest.mark.parametrize(
    "model", [GradientBoostingClassifier, GradientBoostingRegressor, AdaBoostClassifier]
)
def test_maximum_packed_sums_do_not_overflow(model):
    """All rows of several flush intervals fall in one bin, with the maximum gradient."""
    y = np.arange(6 * FLUSH_ROWS) % 2
    fitted = model(**ONE_TREE).fit(y[:, None], y)
    assert get_forest(fitted).count.tolist() == [len(y), len(y) // 2, len(y) // 2]
    np.testing.assert_allclose(fitted.predict([[0], [1]]), [0, 1], atol=1e-4)


@given(
    seed=st.integers(0, 999),
    model=st.sampled_from(
        [
            AdaBoostClassifier(max_depth=7),
            AdaBoostClassifier(max_depth=5, criterion="entropy", algorithm="real"),
            GradientBoostingClassifier(max_depth=9, subsample=0.7, max_features=3),
            GradientBoostingRegressor(max_depth=6, l1_regularization=0.5, min_samples_leaf=1),
            GradientBoostingClassifier(max_depth=4, multi_strategy="shared"),
            RandomForestClassifier(random_state=0),
            RandomForestRegressor(min_samples_leaf=2, random_state=0),
        ]
    ),
    n_jobs=st.sampled_from([1, 3]),
    n_rows=st.sampled_from([3, 50, 300, 1000]),
)
def test_subtree_growth_from_rows_matches_histogram_growth(seed, model, n_jobs, n_rows):
    X, y = make_table(600, 5, 3, missing=0.1, seed=seed)
    X[:, 1], X[:, 2] = np.floor(X[:, 1]), np.round(X[:, 2])
    model = clone(model).set_params(n_estimators=3, max_bins=600, categorical_features=[1])
    fits = []
    for size in (0, n_rows):
        with patch.object(growers, "choose_subtree_rows", return_value=size):
            fits.append(clone(model).set_params(n_jobs=n_jobs).fit(X, y))
    assert_same_trees(*fits)


@given(
    seed=st.integers(0, 999),
    estimator_class=st.sampled_from([GradientBoostingClassifier, GradientBoostingRegressor]),
    n_rows=st.sampled_from([60, 900, 40_000]),
    l2=st.sampled_from([0.0, 1.0, 1e9]),
    min_rows=st.sampled_from([1, 20]),
    log_weight_std=st.sampled_from([0, 1, 9]),
    split_noise=st.sampled_from([0.0, 0.5]),
)
def test_feature_screening_does_not_change_splits(
    seed, estimator_class, n_rows, l2, min_rows, log_weight_std, split_noise
):
    """The columns are identical or nearly so, so an underestimated gain bound changes a split."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=n_rows)
    X = signal[:, None] + rng.normal(size=(n_rows, 6)) * [0.02, 0, 0.01, 0, 0.001, 1]
    X[rng.random(n_rows) < 0.1, :3] = np.nan
    y = signal + rng.standard_t(2, n_rows)
    y = y > 0 if estimator_class is GradientBoostingClassifier else y + 1e4 * (signal > 2)
    weights = np.exp(log_weight_std * rng.normal(size=n_rows)) if log_weight_std else None
    model = estimator_class(
        n_estimators=2, max_depth=5, l2_regularization=l2, min_samples_leaf=min_rows
    )
    expected = clone(model.set_params(split_noise=split_noise)).fit(X, y, weights)
    grow = cpu_growth.CpuGrower.grow

    def grow_without_screening(grower, quantized, max_abs, start):
        grower.tree_state.state["use_screening"] = False
        return grow(grower, quantized, max_abs, start)

    with patch.object(cpu_growth.CpuGrower, "grow", grow_without_screening):
        assert_same_trees(model.fit(X, y, weights), expected)


def test_min_samples_leaf_counts_rows_not_weights():
    X, y = make_table(500, 3, 2)
    weights = np.r_[1e6, np.ones(499)]
    model = GradientBoostingClassifier(n_estimators=5, max_depth=8, min_samples_leaf=17).fit(
        X, y, weights
    )
    assert 17 <= get_forest(model).count.min() < 20


@pytest.mark.parametrize("settings", [{}, {"l1_regularization": 1e-9}], ids=str)
def test_random_thresholds_vary_splits_and_keep_training_score_consistent(settings):
    X, y = make_table(2000, 2, missing=0.2, levels=43)
    y += 3 * np.isnan(X[:, 1])
    model = GradientBoostingRegressor(
        n_estimators=60, learning_rate=1e-6, max_depth=2, scoring="rmse", **settings
    )
    baseline_count = len(np.unique(get_forest(model.fit(X, y)).threshold))
    assert (
        len(np.unique(get_forest(model.set_params(random_thresholds=True).fit(X, y)).threshold))
        > 2 * baseline_count
    )
    model.set_params(learning_rate=0.3).fit(X, y)
    assert model.train_score_[-1] == pytest.approx(np.sqrt(np.mean((model.predict(X) - y) ** 2)))


def test_split_noise_selects_only_features_with_similar_gain():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(4000, 3)).astype(float)
    y = X @ [1.0, 0.8, 0.3]  # the gain ratio is 1 : 0.64 : 0.09
    fractions = []
    for noise in (0, 1.5):
        model = GradientBoostingRegressor(
            n_estimators=400, learning_rate=1e-9, max_depth=1, split_noise=noise
        )
        forest = get_forest(model.fit(X, y))
        fractions.append(np.bincount(forest.feature[forest.roots[:-1]], minlength=3) / 400)
    probability = (1 + np.log(0.64) / 1.5) ** 2 / 2
    np.testing.assert_allclose(fractions, [[1, 0, 0], [1 - probability, probability, 0]], atol=0.06)


def test_path_smoothing_shrinks_leaves_toward_parent():
    X, y = np.repeat([[0.0], [1.0]], [30, 10], axis=0), np.repeat([0.0, 4.0], [30, 10])
    model = GradientBoostingRegressor(**ONE_TREE, l2_regularization=0, path_smoothing=10).fit(X, y)
    np.testing.assert_allclose(model.predict([[0], [1]]), [1 - 30 / 40, 1 + 3 * 10 / 20])


def test_row_and_feature_samples_have_requested_size():
    X, y = make_table(20_000, 10)
    forest = get_forest(
        GradientBoostingRegressor(
            n_estimators=300,
            max_depth=1,
            subsample=0.3,
            max_features=1,
            min_samples_leaf=1,
            l2_regularization=0,
        ).fit(X, y)
    )
    roots = forest.roots[:-1]
    assert forest.count[roots].mean() == pytest.approx(6000, rel=0.01)
    assert np.bincount(forest.feature[roots], minlength=10).min() > 15


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingClassifier(n_estimators=4, max_bins=2000),
        AdaBoostClassifier(n_estimators=4, max_depth=2),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_rows", [700, 60_000])
def test_sparse_and_dense_tables_give_identical_trees(model, n_rows):
    X, y = make_table(n_rows, 6, 3, missing=0.002)
    X[np.abs(X) < [0.5, 1, 2.6, 0, 9, 1]] = 0
    dense = type(model)(**model.get_params()).fit(X, y)
    stored_zeros = scipy.sparse.csr_array(np.where(X == 0, 7e7, X))
    stored_zeros.data[stored_zeros.data == 7e7] = 0
    for matrix in (scipy.sparse.csr_matrix(X), scipy.sparse.csc_array(X), stored_zeros):
        assert_same_trees(dense, model.fit(matrix, y))
        np.testing.assert_array_equal(model.predict_proba(matrix), dense.predict_proba(X))


@pytest.mark.parametrize(
    "settings",
    [
        {"max_features": 0.5, "split_noise": 1.0, "random_thresholds": True},
        {"monotonic_cst": [0, 1, -1] * 20},
        {"interaction_cst": [range(30), range(20, 60)]},
        {"interaction_cst": "pairwise", "early_stopping": True},
        {"min_samples_leaf": 200},
    ],
    ids=str,
)
def test_dropping_nearly_empty_sparse_columns_does_not_change_trees(settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 60)) * (rng.random((400, 60)) < rng.random(60) ** 4 / 2)
    X[X > 2] = np.nan
    y = np.nan_to_num(X, nan=-3) @ rng.normal(size=60)
    model = GradientBoostingRegressor(n_estimators=8, min_samples_leaf=5).set_params(**settings)
    assert_same_trees(clone(model).fit(scipy.sparse.csr_array(X), y), model.fit(X, y))
