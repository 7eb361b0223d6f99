"""Writes and reads a model's trees.

Kernels do not check bounds, so every invariant that they rely on is validated here.
"""

from typing import Any

import numpy as np

from ..features.encoding import Encoding
from ..file_fields import get_array, get_integer, require
from ..kernels.layout import MISSING_BIN, Array
from ..limits import MAX_DEPTH
from ..model.forest import Forest

# Each node array's name and dtype in a file, and the corresponding field of `Forest`.
_NODE_ARRAYS = (
    ("nodes.left", "<i4", "left"),
    ("nodes.feature", "<i4", "feature"),
    ("nodes.threshold", "<f8", "threshold"),
    ("nodes.members", "<i8", "category_bitset"),
    ("nodes.categorical", "|b1", "categorical"),
    ("nodes.missing_right", "|b1", "missing_right"),
    ("nodes.values", "<f8", "values"),
    ("nodes.count", "<i8", "count"),
    ("nodes.gain", "<f8", "gain"),
)


def write_forest(forest: Forest, arrays: dict[str, Array]) -> dict[str, Any]:
    """Add the forest's arrays to `arrays`, and return its header fields."""
    arrays["trees.roots"] = np.asarray(forest.roots, "<i8")
    arrays["trees.outputs"] = np.asarray(forest.outputs, "<i8")
    arrays |= {
        name: np.asarray(getattr(forest, field), dtype) for name, dtype, field in _NODE_ARRAYS
    }
    return {"trees_per_round": int(forest.trees_per_round)}


def read_forest(
    header: dict[str, Any], arrays: dict[str, Array], encoding: Encoding, n_outputs: int
) -> Forest:
    """Read a forest, and validate it against `encoding` and `n_outputs`."""
    outputs = get_array(arrays, "trees.outputs", "<i8", None)
    roots = get_array(arrays, "trees.roots", "<i8", len(outputs) + 1)
    require(roots[0] == 0 and np.all(roots[1:] > roots[:-1]), "the roots do not ascend from 0")
    nodes = {
        field: get_array(arrays, name, dtype, roots[-1], *([None] if field == "values" else []))
        for name, dtype, field in _NODE_ARRAYS
    }
    forest = Forest(roots, outputs, get_integer(header, "trees_per_round", 1, n_outputs), **nodes)
    _check_rounds(forest, n_outputs)
    _check_children(forest)
    _check_depth(forest)
    _check_splits(forest, encoding)
    _check_statistics(forest)
    return forest


def _check_rounds(forest: Forest, n_outputs: int) -> None:
    """Check the leaf width, and that each round adds to every output once, in order."""
    width, trees_per_round = forest.values.shape[1], forest.trees_per_round
    require(width in (1, n_outputs), f"its leaves have {width} values for {n_outputs} outputs")
    require(
        forest.n_trees % trees_per_round == 0
        and (trees_per_round * width == n_outputs or forest.n_trees == 0)
        and np.array_equal(forest.outputs, np.arange(forest.n_trees) % trees_per_round * width),
        "the trees of each round must add to every output once, in order",
    )


def _check_children(forest: Forest) -> None:
    """Check that the child indices form trees in breadth-first order.

    In that order, a tree's `k`th internal node has the children `2k + 1` and `2k + 2`. If those
    also follow their parent, every node is reached exactly once.
    """
    is_internal, sizes = forest.left != 0, np.diff(forest.roots)
    n_preceding = np.append(0, np.cumsum(is_internal))
    node_roots = np.repeat(forest.roots[:-1], sizes)
    rank = n_preceding[:-1] - n_preceding[node_roots]
    index_in_tree = np.arange(len(is_internal)) - node_roots
    require(
        np.array_equal(sizes, 2 * np.diff(n_preceding[forest.roots]) + 1)
        and np.all(((forest.left == 2 * rank + 1) & (forest.left > index_in_tree))[is_internal]),
        "its child indices do not form trees in breadth-first order",
    )


def _check_depth(forest: Forest) -> None:
    nodes = roots = forest.roots[:-1]
    for _ in range(MAX_DEPTH + 1):
        left = forest.left[nodes]
        roots, left = np.tile(roots[left != 0], 2), left[left != 0]
        nodes = roots + np.concatenate([left, left + 1])
    require(len(nodes) == 0, f"a tree is more than {MAX_DEPTH} levels deep")


def _check_splits(forest: Forest, encoding: Encoding) -> None:
    """Check each split's feature index, split type, category bitset and threshold."""
    require(
        np.all((forest.feature >= 0) & (forest.feature < encoding.n_features)),
        "a node refers to a feature that does not exist",
    )
    is_categorical = (forest.left != 0) & np.isin(
        forest.feature, list(encoding.subset_sizes), kind="sort"
    )
    require(
        np.array_equal(forest.categorical, is_categorical),
        "a split is categorical and its feature is numeric, or the reverse",
    )
    is_missing_in_bitset = (forest.category_bitset >> MISSING_BIN) & 1 != 0
    require(
        np.all(forest.category_bitset >= 0)
        and np.all((is_missing_in_bitset == forest.missing_right)[is_categorical]),
        "a split has an invalid set of categories",
    )
    require(not np.isnan(forest.threshold).any(), "a threshold is NaN")


def _check_statistics(forest: Forest) -> None:
    """Check that values and gains are finite, and that row counts are valid."""
    require(np.isfinite(forest.values).all(), "a node's value is not finite")
    require(np.isfinite(forest.gain).all(), "a split's gain is not finite")
    require(np.all(forest.count >= (forest.left != 0)), "a node has an invalid row count")
