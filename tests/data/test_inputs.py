"""Tests of input validation, and of edge cases in arrays, labels and weights."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_same_trees, get_forest, make_table
from sklearn.base import clone

from accelboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)

ESTIMATOR_CLASSES = [
    AdaBoostClassifier,
    AdaBoostRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
]
parametrize_estimators = pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)


def make_read_only_copy(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = [
    np.asfortranarray,
    make_read_only_copy,
    np.ndarray.tolist,
    lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    lambda array: array[::-1].copy()[::-1],
    lambda array: array.astype(array.dtype.newbyteorder()),
    lambda array: array.astype(object),
]


@given(
    estimator_class=st.sampled_from(ESTIMATOR_CLASSES),
    dtype=st.sampled_from(["f2", "f4", "f8", "i1", "u2", "i8"]),
    layouts=st.tuples(*[st.sampled_from(LAYOUTS)] * 3),
    missing=st.sampled_from([0.0, 0.3]),
    n_columns=st.sampled_from([1, 4]),
    seed=st.integers(0, 99),
)
def test_dtype_and_memory_layout_do_not_change_the_model(
    estimator_class, dtype, layouts, missing, n_columns, seed
):
    X, y = make_table(80, n_columns, 3, missing=missing * (dtype[0] == "f"), levels=20, seed=seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(y)).astype(float)
    expected = estimator_class(n_estimators=3).fit(X, y, weights)
    inputs = [
        layout(array) for layout, array in zip(layouts, (X.astype(dtype), y, weights), strict=True)
    ]
    actual = estimator_class(n_estimators=3).fit(*inputs)
    assert_same_trees(expected, actual)
    np.testing.assert_array_equal(actual.predict(inputs[0]), expected.predict(X))
    for original, converted in zip((X, y, weights), inputs, strict=True):
        np.testing.assert_array_equal(original, np.asarray(converted, float))


def test_memory_mapped_and_masked_arrays_give_identical_trees(tmp_path):
    X, y = make_table(missing=0.1)
    expected = GradientBoostingRegressor(n_estimators=3).fit(X, y)
    np.save(tmp_path / "X.npy", X)
    masked = np.ma.array(np.nan_to_num(X, nan=-999), mask=np.isnan(X))
    for table in (np.load(tmp_path / "X.npy", mmap_mode="r"), masked):
        assert_same_trees(expected, clone(expected).fit(table, y))


@pytest.mark.parametrize("estimator_class", [AdaBoostRegressor, GradientBoostingRegressor])
def test_single_row_fits_and_constant_columns_are_ignored(estimator_class):
    assert estimator_class().fit([[1.0, np.nan]], [7.0]).predict([[3.0, 1.0]]).tolist() == [7.0]
    X, y = make_table(300, 2)
    padded = np.column_stack([np.ones(300), X, np.full(300, np.nan)])
    model = estimator_class(n_estimators=5)
    np.testing.assert_array_equal(
        clone(model).fit(padded, y).predict(padded), model.fit(X, y).predict(X)
    )


@parametrize_estimators
@pytest.mark.parametrize(
    "values",
    [
        [20180131, 20180132],
        [1_700_000_000, 1_700_000_001],
        [1.0, np.nextafter(1, 2)],
        [-np.inf, np.inf],
        [np.inf, np.nan],
        [-np.inf, np.nan],
        [1.7e308, np.inf],
        [-np.inf, -1.7e308],
        [1.6e308, 1.7e308],
        [0, 5e-324],
    ],
    ids=str,
)
def test_adjacent_and_extreme_values_are_separated(estimator_class, values):
    X, y = np.tile(values, 30)[:, None], np.tile([0, 1], 30)
    model = estimator_class(n_estimators=50).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=0.01)
    assert not np.isnan(get_forest(model).threshold).any()


@pytest.mark.parametrize(("n_low", "expected"), [(70, 0), (30, 1)])
def test_missing_value_unseen_in_fit_goes_to_the_larger_child(n_low, expected):
    X = np.arange(100.0)[:, None]
    assert AdaBoostClassifier().fit(X, (X[:, 0] >= n_low).astype(int)).predict([[np.nan]]) == [
        expected
    ]


@pytest.mark.parametrize("missing_label", [0, 1])
def test_missing_value_direction_is_learned(missing_label):
    X, y = np.r_[0:100, [np.nan] * 5][:, None], np.r_[[0] * 50, [1] * 50, [missing_label] * 5]
    assert AdaBoostClassifier(n_estimators=1).fit(X, y).score(X, y) == 1


@parametrize_estimators
def test_zero_weight_rows_are_ignored(estimator_class):
    X, y = make_table(300, 3, 2)
    parameters = {} if estimator_class in ESTIMATOR_CLASSES[2:] else {"early_stopping": True}
    indices = [0, 0, 100, 300]
    padded_inputs = (
        np.insert(X, indices, 1e300, axis=0),
        np.insert(y, indices, 99),
        np.insert(np.full(300, 2.0), indices, 0),
    )
    assert_same_trees(
        estimator_class(**parameters).fit(X, y, np.full(300, 2.0)),
        estimator_class(**parameters).fit(*padded_inputs),
    )


def test_normalized_sample_weights_give_identical_trees():
    X, y = make_table(256)
    weights = np.tile([0.5, 1.5], 128)
    model = GradientBoostingRegressor(n_estimators=5)
    assert_same_trees(clone(model).fit(X, y, weights), model.fit(X, y, weights / weights.sum()))


@pytest.mark.parametrize("estimator_class", [AdaBoostClassifier, GradientBoostingClassifier])
@pytest.mark.parametrize(
    "labels",
    [
        [-1, 1],
        [1, -1],
        [False, True],
        ["yes", "no"],
        [b"a", b"b"],
        [0.0, 7.0],
        [0, 2, 5],
        ["é", "$b$", "a,"],
    ],
    ids=str,
)
def test_label_encoding_does_not_change_validation_scores(estimator_class, labels):
    X, y = make_table(400, 3, len(labels))
    labels = np.array(labels)

    def fit_with_classes(classes):
        weights = dict(zip(classes.tolist(), [1, 3, 2], strict=False))
        model = estimator_class(n_estimators=6, class_weight=weights, scoring="loss")
        return model.fit(X[:300], classes[y[:300]], X_val=X[300:], y_val=classes[y[300:]])

    baseline, relabeled = fit_with_classes(np.arange(len(labels))), fit_with_classes(labels)
    np.testing.assert_allclose(relabeled.validation_score_, baseline.validation_score_, rtol=1e-9)
    np.testing.assert_array_equal(relabeled.predict(X), labels[baseline.predict(X)], strict=True)


@pytest.mark.parametrize("estimator_class", [AdaBoostClassifier, GradientBoostingClassifier])
def test_class_weight_matches_equivalent_sample_weight(estimator_class):
    X, y = make_table(400, 3)
    y = y > np.quantile(y, 0.75)
    balanced = estimator_class(n_estimators=5, class_weight="balanced").fit(X, y)
    assert_same_trees(balanced, estimator_class(n_estimators=5).fit(X, y, np.where(y, 2, 2 / 3)))


@pytest.mark.parametrize("estimator_class", [AdaBoostClassifier, GradientBoostingClassifier])
def test_singleton_class_stays_in_the_training_set(estimator_class):
    X, y = make_table(100, 3, 2)
    y[0], X[0] = 2, 50
    for seed in range(5):
        model = estimator_class(
            n_estimators=5, early_stopping=True, validation_fraction=0.6, random_state=seed
        ).fit(X, y)
        assert (
            model.row_weights_[0] > 0
            if estimator_class is AdaBoostClassifier
            else model.model_.base[2] > -5
        )


X, Y = make_table(20, 2, 2)


def make_ones_starting_with(value):
    """Return 20 values: `value` followed by ones."""
    return np.r_[value, np.ones(19)]


@parametrize_estimators
@pytest.mark.parametrize(
    ("fit_arguments", "message"),
    [
        ({"y": make_ones_starting_with(np.nan)}, "y contains NaN"),
        ({"y": make_ones_starting_with(np.inf)}, "y contains .*infinity"),
        ({"y": Y[1:]}, r"y has shape \(19,\), but X has 20 rows"),
        ({"y": None}, "y to be passed"),
        ({"sample_weight": make_ones_starting_with(np.nan)}, "sample_weight contains NaN"),
        ({"sample_weight": make_ones_starting_with(-1)}, "sample_weight must not be negative"),
        ({"sample_weight": np.zeros(20)}, "sample_weight leaves every weight zero"),
        ({"sample_weight": ["a"] * 20}, "sample_weight must hold numbers"),
        ({"X": X[:0], "y": Y[:0]}, "X has 0 sample"),
        ({"X": X[:, 0]}, "X must be a 2D table"),
        ({"X": [[1, 2], [3]]}, "X is not rectangular"),
        ({"X": X * 1j}, "Complex data"),
        ({"X_val": X}, "X_val needs both X_val and y_val"),
        ({"X_val": X[:, :1], "y_val": Y}, "X_val has 1 features"),
        ({"X_val": X, "y_val": make_ones_starting_with(np.nan)}, "y_val contains NaN"),
    ],
)
def test_invalid_fit_arguments_raise_before_training(estimator_class, fit_arguments, message):
    model = estimator_class(callbacks=lambda progress: pytest.fail("training began"))
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | fit_arguments)
    assert not hasattr(model, "n_iter_")


@pytest.mark.parametrize(
    ("model", "fit_arguments", "message"),
    [
        (GradientBoostingClassifier(), {"y": X[:, 0]}, "continuous.*regressor"),
        (GradientBoostingClassifier(), {"y": np.ones(20)}, "only one class"),
        (GradientBoostingClassifier(), {"y": ["a", None] * 10}, "y contains a missing value"),
        (GradientBoostingClassifier(), {"y": ["a", 1] * 10}, "y mixes types"),
        (GradientBoostingClassifier(), {"X_val": X, "y_val": Y + 6}, "y_val has the label 6"),
        (GradientBoostingClassifier(class_weight={"1": 2}), {}, "class_weight has the label '1'"),
        (GradientBoostingClassifier(loss="exponential"), {"y": np.arange(20) % 3}, "two classes"),
        (GradientBoostingRegressor(loss="poisson"), {"y": Y - 1}, "zero or more, but y holds -1"),
        (GradientBoostingRegressor(loss="gamma"), {}, "above zero, but y holds 0"),
        (GradientBoostingRegressor(loss="quantile"), {}, "needs quantile"),
        (GradientBoostingRegressor(), {"offset": X}, "offset needs 1 value"),
        (GradientBoostingRegressor(), {"y": Y * 1e200}, "y contains a size of 1e"),
        (GradientBoostingRegressor(subsample=0), {}, "'subsample' parameter"),
        (GradientBoostingRegressor(learning_rate=np.nan), {}, "'learning_rate' parameter"),
        (GradientBoostingRegressor(device="gpu"), {}, "'device' parameter.*'cuda'"),
        (AdaBoostClassifier(n_estimators=2.5), {}, "'n_estimators' parameter"),
        (
            GradientBoostingRegressor(
                n_estimators=5, early_stopping=True, validation_fraction=0.01
            ),
            {},
            "no rows to validate on",
        ),
    ],
)
def test_invalid_targets_and_parameters_raise_descriptive_errors(model, fit_arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | fit_arguments)


@pytest.mark.parametrize(
    ("parameters", "table", "labels", "message"),
    [
        ({}, np.broadcast_to(0.0, (2**31, 1)), Y, "Rows of X: found 2,147,483,648"),
        ({}, scipy.sparse.csr_array((20, 2**24 + 1)), Y, "Columns of X"),
        ({}, np.zeros((5000, 1)), np.arange(5000), "use a regressor.*limit is 4,096"),
        ({"max_depth": 129}, X, Y, "from 1 to 128"),
        ({"max_bins": 2**16}, X, Y, "from 2 to 65,535"),
    ],
    ids=["rows", "columns", "classes", "depth", "bins"],
)
def test_input_exceeding_a_size_limit_is_rejected(parameters, table, labels, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingClassifier(**parameters).fit(table, labels)


def test_corrupt_sparse_matrix_is_rejected():
    matrix = scipy.sparse.csr_array(X)
    matrix.indices[-1] = 99
    with pytest.raises(ValueError, match="ind"):
        GradientBoostingClassifier().fit(matrix, Y)
