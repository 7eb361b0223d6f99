"""All CPU tree traversal strategies give the same scores, for forests of any shape."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from accelboost.backends.cpu import prediction_layouts
from accelboost.backends.cpu.backend import CpuBackend
from accelboost.data.tables.opening import open_table
from accelboost.data.tables.schema import Schema
from accelboost.features.encoding import Encoding
from accelboost.kernels.cpu.jit.instructions import has_byte_shuffle
from accelboost.kernels.ops.routing import values_go_right
from accelboost.model.forest import Forest
from accelboost.model.links import Link
from accelboost.model.model import Model


def make_random_tree(rng, depth, split_probability):
    """Return each node's left child index and its row count, assuming balanced splits."""
    left_children, levels = [], [0]
    for level in levels:
        is_split = level < depth and len(levels) < 3000 and rng.random() < split_probability
        left_children.append(len(levels) * is_split)
        levels += [level + 1] * 2 * is_split
    return left_children, 2**20 >> np.array(levels)


def make_random_forest(rng, n_trees, depth, split_probability, n_columns, n_values, leaf_width):
    """Return a random `Forest` with two outputs, in which every third column is categorical."""
    left_children, counts = zip(
        *(make_random_tree(rng, depth, split_probability) for _ in range(n_trees)), strict=True
    )
    left = np.concatenate(left_children).astype(np.int32)
    feature = rng.integers(n_columns, size=len(left), dtype=np.int32)
    categorical, bitsets = (feature % 3 == 2) & (left > 0), rng.integers(2**62, size=len(left))
    return Forest(
        roots=np.cumsum([0, *map(len, left_children)]),
        outputs=rng.integers(3 - leaf_width, size=n_trees),
        trees_per_round=1,
        left=left,
        feature=feature,
        threshold=rng.choice([*range(n_values), np.inf], len(left)),
        category_bitset=bitsets * categorical,
        categorical=categorical,
        missing_right=np.where(categorical, bitsets % 2, rng.random(len(left)) < 0.5) > 0,
        values=rng.normal(size=(len(left), leaf_width)),
        count=np.concatenate(counts),
        gain=np.zeros(len(left)),
    )


def compute_reference_scores(forest, X):
    """Return scores of shape `(2, n_rows)` by breadth-first traversal in NumPy."""
    scores = np.zeros((2, len(X)))
    for root, output in zip(forest.roots, forest.outputs, strict=False):
        queue = [(root, np.arange(len(X)))]
        for node, rows in queue:
            if not forest.left[node]:
                scores[output : output + forest.values.shape[1], rows] += forest.values[
                    node, :, None
                ]
            elif len(rows):
                right = values_go_right(
                    X[rows, forest.feature[node]],
                    forest.threshold[node],
                    forest.missing_right[node],
                    forest.category_bitset[node] if forest.categorical[node] else None,
                ).astype(bool)
                left = root + forest.left[node]
                queue += [(left, rows[~right]), (left + 1, rows[right])]
    return scores


def make_model(forest, n_columns):
    encoding = Encoding(Schema(n_columns, None, {}, {}))
    return Model(encoding, forest, np.zeros(2), Link.IDENTITY, votes=np.ones(forest.n_trees))


@given(
    n_trees=st.sampled_from([1, 2, 5]),
    depth=st.integers(0, 14),
    split_probability=st.sampled_from([0.6, 0.85, 1.0]),
    n_columns=st.sampled_from([1, 2, 9, 400]),
    n_values=st.sampled_from([3, 254, 600]),
    leaf_width=st.integers(1, 2),
    n_rows=st.sampled_from([16, 127, 129, 700, 1100]),
    n_levels=st.integers(1, 10),
)
@example(2, 10, 1.0, 2, 254, 1, 1100, 10)
@example(2, 12, 1.0, 9, 254, 2, 700, 9)
@example(70, 3, 0.85, 9, 3, 1, 129, 10)
def test_traversal_strategies_match_reference(
    n_trees, depth, split_probability, n_columns, n_values, leaf_width, n_rows, n_levels
):
    rng = np.random.default_rng([n_trees, depth, n_rows])
    forest = make_random_forest(
        rng, n_trees, depth, split_probability, n_columns, n_values, leaf_width
    )
    X = rng.integers(n_values + 1, size=(n_rows, n_columns)).astype(float)
    X[:, 2::3] = X[:, 2::3] % 61 + 1
    X[rng.random(X.shape) < 0.1] = np.nan
    expected = compute_reference_scores(forest, X)
    vectorized_costs = {"SPLIT_COST": -np.inf}
    level_wise_costs = {
        "SPLIT_COST": np.inf,
        "MAX_LEVELS": n_levels,
        "SOURCE_COST": 0,
        "ENTRY_COST": 0,
    }
    for costs in (vectorized_costs, level_wise_costs, level_wise_costs | {"FIXED_DEPTH_COST": 1e9}):
        model = make_model(replace(forest), n_columns)
        with patch.multiple(prediction_layouts, **costs), CpuBackend(2) as backend:
            features = model.encoding.read(open_table(X))
            assert_array_equal(model.compute_scores(backend, features, None), expected)
            assert_array_equal(model.row_scorer.compute_scores(X[:9]), expected[:, :9])


@pytest.mark.skipif(not has_byte_shuffle(), reason="needs AVX2")
def test_complete_trees_use_level_wise_traversal():
    forest = make_random_forest(np.random.default_rng(0), 3, 8, 1.0, 2, 200, 1)
    backend, encoding = CpuBackend(), make_model(forest, 2).encoding
    compiled = forest.get_compiled(backend)
    binned = compiled.bin_features(backend, encoding.read(open_table(np.ones((100, 2)))))
    assert compiled.layouts.get_level_tables(binned).n_levels == 8
