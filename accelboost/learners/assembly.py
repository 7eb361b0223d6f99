"""Assembles grown trees into a `Forest` that is independent of the bins and the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..backends.base import Edges
from ..kernels.cpu.breadth_first import NodeArrays, write_breadth_first
from ..kernels.cpu.jit.target import compile_serial
from ..kernels.layout import SPLIT, HostArray
from ..kernels.ops.thresholds import choose_thresholds
from ..model.forest import NODE_DTYPES, Forest
from .base import FittedLearner


class GrownTree(NamedTuple):
    """A tree in the grower's layout: nodes in creation order, including discarded splits."""

    splits: HostArray
    gains: HostArray
    counts: HostArray

    @classmethod
    def from_arrays(cls, splits: HostArray, gains: HostArray, counts: HostArray) -> Self:
        """Copy the arrays. `splits` is copied as bytes, which is much faster than by field."""
        return cls(np.frombuffer(splits.tobytes(), SPLIT), gains.copy(), counts.copy())

    def get_leaf_mask(self) -> HostArray:
        """Return a mask of the leaves, excluding the unreachable children of discarded splits."""
        left = self.splits["left"]
        is_reachable = np.zeros(len(left) + 1, bool)
        is_reachable[left] = is_reachable[left[left > 0] + 1] = True
        return is_reachable[:-1] & (left == 0)


def assemble_forest(
    rounds: Sequence[Sequence[FittedLearner]], edges: Edges, sorted_columns: HostArray | None
) -> Forest:
    """Build a `Forest` from the trees of `rounds`, converting bins to thresholds with `edges`.

    `sorted_columns` is given for exact thresholds: the full training matrix, sorted per column.
    """
    trees = [tree for fitted_learners in rounds for tree in fitted_learners]
    if not trees:
        return Forest.empty()
    sizes = [len(tree.values) for tree in trees]
    shapes = {"values": (sum(sizes), trees[0].values.shape[1])}
    dtypes: dict[str, Any] = NODE_DTYPES | {name: SPLIT[name] for name in ("bin", "gap")}
    nodes = NodeArrays(
        *(np.zeros(shapes.get(name, sum(sizes)), dtype) for name, dtype in dtypes.items())
    )
    roots = [0]
    origins = np.empty(max(sizes), np.int64)
    kernel = compile_serial(write_breadth_first)
    for tree in trees:
        roots.append(kernel(*tree.structure, tree.values, *edges, origins, nodes, roots[-1]))
    if roots[-1] < sum(sizes):
        nodes = NodeArrays(*(array[: roots[-1]].copy() for array in nodes))
    if sorted_columns is not None:
        _centre_thresholds(nodes, edges, sorted_columns)
    outputs = np.array([tree.output for tree in trees], np.int64)
    return Forest(np.array(roots), outputs, len(rounds[0]), *nodes[: len(NODE_DTYPES)])


def _centre_thresholds(nodes: NodeArrays, edges: Edges, sorted_columns: HostArray) -> None:
    """Move each threshold to the midpoint of the adjacent values among its own node's rows."""
    for feature in np.unique(nodes.feature[nodes.gap > 0]):
        node_indices = np.flatnonzero((nodes.feature == feature) & (nodes.gap > 0))
        gap, column = nodes.gap[node_indices].astype(np.int64), sorted_columns[:, feature]
        edge = edges.starts[feature] + nodes.bin[node_indices] - 1 - gap // 2
        below = column[np.searchsorted(column, edges.values[edge], "right") - 1].astype(np.float64)
        above = column[np.searchsorted(column, edges.values[edge + gap], "right")]
        midpoints = np.empty(len(node_indices))
        compile_serial(choose_thresholds)(below, above.astype(np.float64), midpoints)
        is_finite = np.isfinite(below) & np.isfinite(above)
        nodes.threshold[node_indices[is_finite]] = midpoints[is_finite]
