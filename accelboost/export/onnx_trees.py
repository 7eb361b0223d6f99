"""Converts a forest to ONNX's TreeEnsemble operator."""

from dataclasses import replace

import numpy as np

from ..kernels.layout import MAX_CATEGORY_BINS, MISSING_BIN, Array
from ..model.forest import NODE_DTYPES, Forest
from .onnx_graph import ML_DOMAIN, Graph

_BRANCH_LEQ = 0  # the node mode that tests `value <= threshold`


def encode_categorical_splits(
    graph: Graph, features: str, forest: Forest, n_features: int
) -> tuple[str, Forest]:
    """Replace categorical splits by numeric splits on a 0/1 indicator feature per category set.

    Return the extended features and the rewritten forest. TreeEnsemble supports set membership, but
    ONNX Runtime 1.22 then stalls on deep trees.
    """
    feature_blocks, split_features = [features], forest.feature.copy()
    for feature in np.unique(forest.feature[forest.categorical]):
        nodes = forest.categorical & (forest.feature == feature)
        bitsets, bitset_indices = np.unique(forest.category_bitset[nodes], return_inverse=True)
        split_features[nodes], n_features = n_features + bitset_indices, n_features + len(bitsets)
        is_member = (bitsets >> np.arange(MAX_CATEGORY_BINS)[:, None]) & 1 != 0
        categories = graph.apply("Gather", features, feature, axis=1)
        bins = graph.apply(
            "Where", graph.apply("IsNaN", categories), float(MISSING_BIN), categories
        )
        table = graph.cast(is_member, np.float64)
        feature_blocks.append(graph.apply("Gather", table, graph.cast(bins, np.int64)))
    numeric_forest = replace(
        forest,
        feature=split_features,
        threshold=np.where(forest.categorical, 0.5, forest.threshold),
        categorical=np.zeros_like(forest.categorical),
    )
    if len(feature_blocks) > 1:
        features = graph.apply("Concat", *feature_blocks, axis=1)
    return features, numeric_forest


def add_summed_trees(graph: Graph, features: str, forest: Forest, base: Array) -> str:
    """Add the sum of `base` and the trees, as `float64[row, output]`.

    TreeEnsemble has no base scores, so they are prepended as single-leaf trees.
    """
    trees = _make_constant_trees(base)
    for value_index in range(forest.values.shape[1]):  # TreeEnsemble has no vector leaves
        scalar_trees = replace(
            forest, values=forest.values[:, [value_index]], outputs=forest.outputs + value_index
        )
        trees = trees.concatenate(scalar_trees)
    return _add_ensemble(graph, features, trees, len(base))


def add_individual_trees(graph: Graph, features: str, forest: Forest) -> str:
    """Add the prediction of each tree, as `float64[row, tree]`."""
    one_output_per_tree = replace(forest, outputs=np.arange(forest.n_trees))
    return _add_ensemble(graph, features, one_output_per_tree, forest.n_trees)


def _make_constant_trees(values: Array) -> Forest:
    """Return a forest with one single-leaf tree per output, which predicts `values[output]`."""
    nodes = {name: np.zeros(len(values), dtype) for name, dtype in NODE_DTYPES.items()}
    indices = np.arange(len(values) + 1)
    return Forest(indices, indices[:-1], 1, **nodes | {"values": values[:, None]})


def _add_ensemble(graph: Graph, features: str, forest: Forest, n_outputs: int) -> str:
    """Add a TreeEnsemble operator for `forest`, and return the name of its output.

    The operator indexes branches (internal nodes) and leaves separately. Every root must be a
    branch, so a single-leaf tree becomes a branch whose children are that leaf and a copy.

    ONNX Runtime 1.22 misreads a root whose children have equal IDs, even if only one is a leaf.
    Every node is therefore assigned a leaf ID, which exceeds its sibling's branch ID.
    """
    roots, node_counts = forest.roots[:-1], np.diff(forest.roots)
    is_leaf, nodes = forest.left == 0, np.arange(len(forest.left))
    branches = np.union1d(np.flatnonzero(~is_leaf), roots)
    left = (np.repeat(roots, node_counts) + forest.left)[branches]
    right = left + ~is_leaf[branches]
    is_root_leaf = left == right
    leaves = np.concatenate([[0], nodes, branches[is_root_leaf]])
    node_ids = np.where(is_leaf, nodes + 1, np.searchsorted(branches, nodes))
    right_ids = np.where(is_root_leaf, len(nodes) + np.cumsum(is_root_leaf), node_ids[right])
    return graph.apply(
        "TreeEnsemble",
        features,
        domain=ML_DOMAIN,
        n_targets=n_outputs,
        tree_roots=np.searchsorted(branches, roots).tolist(),
        nodes_featureids=forest.feature[branches].tolist(),
        nodes_modes=np.full(len(branches), _BRANCH_LEQ, np.uint8),
        nodes_splits=forest.threshold[branches],
        nodes_missing_value_tracks_true=(~forest.missing_right[branches]).astype(int).tolist(),
        nodes_truenodeids=node_ids[left].tolist(),
        nodes_trueleafs=is_leaf[left].astype(int).tolist(),
        nodes_falsenodeids=right_ids.tolist(),
        nodes_falseleafs=is_leaf[right].astype(int).tolist(),
        leaf_targetids=np.repeat(forest.outputs, node_counts)[leaves].tolist(),
        leaf_weights=forest.values[leaves, 0],
    )
