"""Property tests over random parameters and tables. `test_bounds.py` runs them bounds-checked."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_same_trees, make_table
from sklearn.base import clone

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from accelboost.kernels.cpu.jit import bounds
from accelboost.learners import quantizers
from accelboost.learners.growers import base as growth

pytestmark = pytest.mark.filterwarnings("ignore:The first learner", "ignore:The values of the col")
sampled_from = st.sampled_from


def numeric_scalars(*values):
    """Return a strategy for `values`, each as a Python scalar or a narrow NumPy scalar."""
    numpy_scalars = [
        np.float32(value) if isinstance(value, float) else np.min_scalar_type(-value).type(value)
        for value in values
    ]
    return sampled_from([*values, *numpy_scalars])


@st.composite
def tables(draw, n_classes):
    """Draw `(X, y, weights, categorical_features)` with sizes near SIMD, block and flush limits."""
    n_rows = draw(
        sampled_from([4, 7, 17, 63, 65, 511, 512, 513, 1025, 4097, 16_383, 16_385, 33_000])
    )
    n_columns = draw(sampled_from([1, 2, 3, 5] + [28, 31, 33, 70] * (n_rows < 2000)))
    X, y = make_table(
        n_rows,
        n_columns,
        min(n_classes, n_rows),
        missing=draw(sampled_from([0.0, 0.2, 0.97])),
        levels=(levels := draw(sampled_from([None, None, 1, 2, 9, 32, 70]))),
        seed=draw(st.integers(0, 99)),
    )
    layout = draw(sampled_from(["plain", "categories", "sparse", "infinite"]))
    if layout == "infinite":
        X[::5, 0], X[1::7, -1] = np.inf, -np.inf
    if layout == "sparse":
        X = scipy.sparse.csr_array(np.where(X > 0.7, X, 0.0))
    weights = np.random.default_rng(0).integers(1, draw(sampled_from([2, 5, 1000])), n_rows)
    return X, y, weights, [0] if layout == "categories" and levels else None


TREE_PARAMETERS = {
    "n_estimators": numeric_scalars(1, 3),
    "max_depth": numeric_scalars(1, 2, 7, 70),
    "max_bins": numeric_scalars(2, 3, 17, 255),
    "n_jobs": numeric_scalars(1, 2, 3),
}
GRADIENT_PARAMETERS = st.fixed_dictionaries(
    TREE_PARAMETERS,
    optional={
        "max_leaf_nodes": numeric_scalars(2, 3, 127, 300),
        "min_samples_leaf": numeric_scalars(1, 100),
        "l1_regularization": numeric_scalars(0.5),
        "l2_regularization": numeric_scalars(0.0),
        "subsample": numeric_scalars(0.01, 0.7),
        "max_features": numeric_scalars(0.3, 1, 100),
        "random_thresholds": st.just(np.True_),
        "split_noise": numeric_scalars(2.0),
        "path_smoothing": numeric_scalars(5.0),
        "interaction_cst": sampled_from(["pairwise", "no_interactions", [[0]]]),
        "category_pairs": st.just(False),
    },
)
MULTI_STRATEGIES = sampled_from(["per_class", "shared"])
POOL_SIZES = sampled_from([1, growth.POOL_BYTES])


def check_fit(model, table, **fit_params):
    """Fit and return `model`. Assert that thread count and batch size do not change the results."""
    X, y, weights, categorical = table
    model.set_params(categorical_features=categorical)
    model.fit(X, y, weights, **fit_params)
    assert_same_trees(model, clone(model).set_params(n_jobs=1).fit(X, y, weights, **fit_params))
    predictions = model.predict(X)
    assert np.isfinite(predictions).all()
    np.testing.assert_array_equal(model.predict(X[:1]), predictions[:1])
    return model


def test_bounds_checking_is_enabled():
    assert bounds.BOUNDS_CHECK


@settings(max_examples=60)
@given(
    GRADIENT_PARAMETERS,
    MULTI_STRATEGIES,
    POOL_SIZES,
    st.booleans(),
    sampled_from([2, 3, 7]).flatmap(tables),
)
def test_classifier_stays_in_bounds(parameters, strategy, pool_bytes, five_bit, table):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(growth, "POOL_BYTES", pool_bytes)
        patch.setattr(quantizers, "FIVE_BIT_MIN_ROWS", 0 if five_bit else np.inf)
        model = check_fit(GradientBoostingClassifier(multi_strategy=strategy, **parameters), table)
    X = table[0][:9]
    np.testing.assert_allclose(
        model.predict_contributions(X).sum(axis=-1), model.decision_function(X), atol=1e-8
    )


@given(GRADIENT_PARAMETERS, sampled_from(["squared_error", "huber"]), st.booleans(), tables(0))
def test_regressor_stays_in_bounds(parameters, loss, monotone, table):
    monotonic_cst = {0: 1} if monotone and table[3] is None else None
    check_fit(
        GradientBoostingRegressor(loss=loss, monotonic_cst=monotonic_cst, **parameters), table
    )


@settings(max_examples=15)
@given(GRADIENT_PARAMETERS, sampled_from([1, 3, 50]), tables(4))
def test_ranker_stays_in_bounds(parameters, query_size, table):
    groups = np.arange(len(table[1])) // query_size
    check_fit(GradientBoostingRanker(**parameters), table, groups=groups)


@given(
    st.fixed_dictionaries(TREE_PARAMETERS),
    sampled_from(["samme", "real"]),
    sampled_from(["gini", "entropy", "error"]),
    sampled_from([2, 3, 7]).flatmap(tables),
)
def test_adaboost_classifier_stays_in_bounds(parameters, algorithm, criterion, table):
    check_fit(AdaBoostClassifier(algorithm=algorithm, criterion=criterion, **parameters), table)


@settings(max_examples=15)
@given(st.fixed_dictionaries(TREE_PARAMETERS), tables(0))
def test_adaboost_regressor_stays_in_bounds(parameters, table):
    check_fit(AdaBoostRegressor(**parameters), table)


@settings(max_examples=15)
@given(
    sampled_from([255, 256, 257, 272, 273, 274, 1000]),
    sampled_from([300, 1025]),
    sampled_from([1, 5, 33]),
)
def test_two_byte_bins_stay_in_bounds(max_bins, n_rows, n_columns):
    X, y = make_table(n_rows, n_columns, 3, missing=0.05)
    check_fit(
        AdaBoostClassifier(n_estimators=2, max_depth=9, max_bins=max_bins), (X, y, None, None)
    )
