"""Finds the leaf index of each row in each tree."""

from typing import Any

import numpy as np

from ..backends.base import Backend
from ..features.encoding import Features
from ..kernels.layout import Array
from ..model.forest import Forest
from ..model.predictor import Predictor
from .structure import get_local_node_indices


def predict_leaves(predictor: Predictor, X: Any) -> Array:
    """Return `[row, tree]`: the index, within its tree, of the leaf that each row reaches."""
    forest = predictor.model.get_forest("apply")
    return predictor.run(lambda backend, features: _find_leaves(backend, forest, features), X)


def _find_leaves(backend: Backend, forest: Forest, features: Features) -> Array:
    """Return `[row, tree]`, by predicting with trees whose values are their node indices."""
    leaves = backend.empty((forest.n_trees, features.n_rows), "int32")
    compiled = forest.get_compiled(backend)
    batch_size = max(backend.block_bytes // (8 * features.n_rows), 1)
    binned = compiled.bin_features(backend, features)
    index_trees = compiled.trees._replace(
        values=backend.asarray(get_local_node_indices(forest).astype(np.float64).reshape(-1, 1)),
        outputs=backend.asarray(np.arange(forest.n_trees) % batch_size),
    )
    for first_tree in range(0, forest.n_trees, batch_size):
        trees = range(first_tree, min(first_tree + batch_size, forest.n_trees))
        node_indices = backend.zeros((len(trees), features.n_rows), "float64")
        backend.predict(index_trees, trees, binned, node_indices)
        leaves[first_tree : trees.stop, ...] = backend.xp.astype(node_indices, backend.xp.int32)
    return leaves.T
