"""The topology of a forest's nodes, and the source columns of its features."""

import numpy as np

from ..features.encoding import Encoding
from ..kernels.layout import Array
from ..model.forest import Forest
from ..model.model import Model


def get_tree_indices(forest: Forest) -> Array:
    """Return the tree index of each node."""
    return np.repeat(np.arange(forest.n_trees), np.diff(forest.roots))


def get_local_node_indices(forest: Forest) -> Array:
    """Return each node's index relative to the root of its tree."""
    return np.arange(len(forest.left)) - forest.roots[get_tree_indices(forest)]


def get_node_votes(model: Model, forest: Forest) -> Array:
    """Return, for each node, the vote (weight) of its boosting round."""
    return model.votes[get_tree_indices(forest) // forest.trees_per_round]


def compute_parents_and_depths(forest: Forest) -> tuple[Array, Array]:
    """Return each node's parent, as an index in the forest, and depth. A root is its own parent."""
    nodes = np.arange(len(forest.left))
    left_children = nodes - get_local_node_indices(forest) + forest.left
    parents, depths = nodes.copy(), np.zeros(len(nodes), np.int64)
    frontier = forest.roots[:-1]
    while len(frontier := frontier[forest.left[frontier] > 0]):
        frontier_parents = np.tile(frontier, 2)
        frontier = np.concatenate([left_children[frontier], left_children[frontier] + 1])
        parents[frontier], depths[frontier] = frontier_parents, depths[frontier_parents] + 1
    return parents, depths


def scatter_to_outputs(forest: Forest, values: Array, nodes: Array, n_outputs: int) -> Array:
    """Return `[node, output]`: `values[nodes]` at the outputs of each node's tree, else zero."""
    first_outputs = forest.outputs[np.searchsorted(forest.roots, nodes, "right") - 1]
    scattered = np.zeros((len(nodes), n_outputs))
    np.put_along_axis(
        scattered, first_outputs[:, None] + np.arange(values.shape[1]), values[nodes], axis=1
    )
    return scattered


def get_source_columns(encoding: Encoding) -> Array:
    """Return `[feature, 2]`: each feature's pair of source columns, or its only column twice.

    A derived feature counts as an additional column, indexed after the input columns.
    """
    pairs = np.column_stack([encoding.columns, encoding.columns])
    for feature, transform in encoding.transforms.items():
        pairs[feature, 1] = transform.columns[-1]
    formulas = encoding.decompositions
    pairs[list(formulas)] = np.c_[: len(formulas)] + encoding.schema.n_columns
    return pairs
