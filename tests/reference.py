"""Naive float64 reference implementations of the algorithms, and shared test helpers."""

from dataclasses import replace

import numpy as np

from accelboost.features.categorical.feature import CategoricalFeature
from accelboost.features.categorical.target_statistics import EncodingType
from accelboost.features.operations import make_pair_keys
from accelboost.features.registry import select_type
from accelboost.model.forest import NODE_DTYPES
from accelboost.model.outputs import compute_raw_scores
from accelboost.model.predictor import Predictor


def replace_model_fields(estimator, **changes):
    """Return a copy of a fitted estimator with the model fields in `changes` replaced."""
    model = replace(estimator.model_, **changes)
    return estimator._copy_with_result(replace(estimator._fitted_result, model=model))


def get_transforms(estimator, feature_type):
    """Return a fitted estimator's transforms of one kind, by feature."""
    return select_type(estimator.model_.encoding.transforms, feature_type)


def make_pair_feature(columns, codes, rng):
    """Return a feature with a random mean for each pair of `codes` of the two `columns`."""
    keys = np.unique(make_pair_keys(*codes))
    values = rng.normal(size=len(keys) + 1).astype(np.float32)
    return CategoricalFeature(columns, EncodingType.MEAN, values, keys)


def predict_raw_scores(estimator, X):
    """Return the raw scores, before the link function, with shape `(n_rows, n_outputs)`."""
    return Predictor.from_estimator(estimator).predict(compute_raw_scores, X).reshape(len(X), -1)


def make_table(n_rows=400, n_columns=5, n_classes=0, *, missing=0.0, levels=None, seed=0):
    """Return a synthetic `X` and `y`. The target is continuous if `n_classes` is 0.

    `missing` is the fraction of NaN values. `levels` discretizes each column to that many values.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    y = np.sin(2 * X[:, 0]) + X[:, -1] * (X[:, n_columns // 2] > 0) + rng.normal(0, 0.3, n_rows)
    if levels:
        X = np.floor(np.clip(X / 4 + 0.5, 0, 0.999) * levels)
    X[rng.random(X.shape) < missing] = np.nan
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    return X, y


def get_forest(estimator):
    return estimator.model_.ensemble


def assert_same_trees(first, second):
    """Assert that two fitted estimators have exactly equal base scores and trees."""
    np.testing.assert_array_equal(first.model_.base, second.model_.base)
    for name in ("roots", "outputs", *NODE_DTYPES):
        np.testing.assert_array_equal(
            getattr(get_forest(first), name), getattr(get_forest(second), name), name
        )


def enumerate_partitions(values, categorical=False):
    """Return the left-child row mask of every possible split of the column `values`."""
    missing, levels = np.isnan(values), np.unique(values[~np.isnan(values)])
    if categorical:
        left_masks = [
            np.isin(values, levels[[bool(subset >> i & 1) for i in range(len(levels))]])
            for subset in range(2 ** len(levels))
        ]
    else:
        left_masks = [values <= level for level in levels]
    return left_masks + [mask | missing for mask in left_masks if missing.any()]


def compute_newton_steps(
    X,
    gradients,
    hessians,
    *,
    max_depth=99,
    max_leaves=None,
    min_rows=1,
    l1=0.0,
    l2=0.0,
    min_gain=0.0,
):
    """Grow one tree by exhaustive search, and return each row's Newton step.

    `gradients` has shape `(n_rows,)` or `(n_rows, n_outputs)`.
    """
    gradients = gradients.reshape(len(X), -1)

    def soft_threshold_sum(rows):
        total = gradients[rows].sum(axis=0)
        return np.sign(total) * np.maximum(np.abs(total) - l1, 0)

    def compute_node_score(rows):
        return (soft_threshold_sum(rows) ** 2).sum() / (hessians[rows].sum() + l2)

    def find_best_split(rows, depth):
        best = (min_gain + 1e-12, None)
        for column in X[rows].T if depth < max_depth else ():
            for left in enumerate_partitions(column):
                if min(left.sum(), (~left).sum()) >= min_rows:
                    gain = (
                        compute_node_score(rows[left])
                        + compute_node_score(rows[~left])
                        - compute_node_score(rows)
                    )
                    best = max(best, (gain, left), key=lambda pair: pair[0])
        return rows, depth, *best

    leaves = [find_best_split(np.arange(len(X)), 0)]
    while len(leaves) != max_leaves and any(leaf[3] is not None for leaf in leaves):
        rows, depth, _, left = leaves.pop(int(np.argmax([leaf[2] for leaf in leaves])))
        leaves += [find_best_split(rows[left], depth + 1), find_best_split(rows[~left], depth + 1)]
    steps = np.zeros_like(gradients)
    for rows, *_ in leaves:
        steps[rows] = -soft_threshold_sum(rows) / (hessians[rows].sum() + l2)
    return steps


def traverse_forest(forest, X):
    """Return the sum of the leaf values for each row, by scalar traversal of each tree."""
    scores = np.zeros((len(X), forest.outputs.max() + forest.values.shape[1]))
    for root, output in zip(forest.roots, forest.outputs, strict=False):
        for row, values in enumerate(X):
            node = root
            while forest.left[node]:
                value = float(values[forest.feature[node]])
                right = (
                    forest.missing_right[node]
                    if np.isnan(value)
                    else value > forest.threshold[node]
                )
                node = root + forest.left[node] + right
            scores[row, output : output + forest.values.shape[1]] += forest.values[node]
    return scores
