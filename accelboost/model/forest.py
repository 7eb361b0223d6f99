"""Fitted trees, as flat arrays on the host."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..backends.base import Backend, BinnedMatrix, Edges
from ..backends.cpu.backend import CpuBackend
from ..backends.cpu.prediction_layouts import PredictionLayouts
from ..binning.binner import Binner
from ..binning.edges import join_edges, make_category_edges
from ..features.encoding import Features
from ..kernels.layout import MAX_CATEGORY_BINS, SPLIT, Array, HostArray, Trees
from .aggregation import AddRounds

NODE_DTYPES = {
    "left": "<i4",
    "feature": "<i4",
    "threshold": "<f8",
    "category_bitset": "<i8",
    "categorical": "?",
    "missing_right": "?",
    "values": "<f8",
    "count": "<i8",
    "gain": "<f8",
}


@dataclass(frozen=True)
class Forest:
    """The node arrays of a sequence of trees.

    Tree `t` has the nodes from `roots[t]` to `roots[t + 1]`, in breadth-first order.
    """

    roots: HostArray
    outputs: HostArray  # [tree]: the first output that the tree adds to
    trees_per_round: int
    left: HostArray  # the left child's index within the tree (the right is next); 0 in a leaf
    feature: HostArray
    threshold: HostArray  # values up to this go left
    category_bitset: HostArray  # if `categorical`: bit `i` is set if category code `i` goes right
    categorical: HostArray
    missing_right: HostArray
    values: HostArray  # [node, width]; an internal node has the mean over its training rows
    count: HostArray  # the number of training rows
    gain: HostArray
    _on_devices: dict[str, "CompiledForest"] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def empty(cls) -> Self:
        """Return a forest with no trees."""
        nodes = {name: np.empty(0, dtype) for name, dtype in NODE_DTYPES.items()}
        return cls(
            np.zeros(1, np.int64), np.empty(0, np.int64), 1, **nodes | {"values": np.empty((0, 1))}
        )

    def __getstate__(self) -> dict[str, Any]:
        """Omit the compiled forests: Dask sends forests to machines with different devices."""
        return vars(self) | {"_on_devices": {}}

    @property
    def n_trees(self) -> int:
        return len(self.outputs)

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.trees_per_round

    def slice_trees(self, start: int, stop: int) -> Self:
        """Return the forest of the trees from `start` up to, but excluding, `stop`."""
        nodes = {
            name: getattr(self, name)[self.roots[start] : self.roots[stop]] for name in NODE_DTYPES
        }
        roots = self.roots[start : stop + 1] - self.roots[start]
        return replace(self, roots=roots, outputs=self.outputs[start:stop], **nodes)

    def truncate(self, n_rounds: int) -> Self:
        """Return the forest of the first `n_rounds` rounds."""
        return self.slice_trees(0, n_rounds * self.trees_per_round)

    def concatenate(self, other: Self) -> Self:
        """Return the forest with the trees of `other` appended."""
        if not (self.n_trees and other.n_trees):
            return self if self.n_trees else other
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)])
            for name in ("outputs", *NODE_DTYPES)
        }
        return replace(
            self, roots=np.append(self.roots, self.roots[-1] + other.roots[1:]), **arrays
        )

    def get_compiled(self, backend: Backend) -> "CompiledForest":
        """Return the compiled forest for the backend's device, which is built once and cached."""
        if backend.name not in self._on_devices:
            self._on_devices[backend.name] = CompiledForest(backend, self)
        return self._on_devices[backend.name]

    def bind_add_rounds(self, backend: Backend, features: Features) -> AddRounds:
        """Return a function that adds a range of rounds' predictions for `features` to scores."""
        compiled, trees_per_round = self.get_compiled(backend), self.trees_per_round
        binned = compiled.bin_features(backend, features)

        def add_rounds(rounds: range, scores: Array) -> None:
            compiled.add_trees(
                backend,
                range(rounds.start * trees_per_round, rounds.stop * trees_per_round),
                binned,
                scores,
            )

        return add_rounds


class CompiledForest:
    """A forest on one device, whose splits compare bin indices.

    The forest's thresholds are the bin edges, so only the features in use are binned, with no more
    bins than the splits need.
    """

    def __init__(self, backend: Backend, forest: Forest):
        self.features, self.edges, splits = _convert_to_bin_splits(forest)
        self._binner = Binner(backend, self.features, self.edges)
        arrays = (np.array(array) for array in (forest.values, forest.roots, forest.outputs))
        self.trees = Trees(backend.as_records(splits), *map(backend.asarray, arrays))
        self.layouts = (
            PredictionLayouts(splits, forest.roots, forest.count) if backend.name == "cpu" else None
        )

    def bin_features(self, backend: Backend, features: Features) -> BinnedMatrix:
        """Bin the features that the trees split on."""
        return self._binner.bin_features(backend, features)

    def add_trees(
        self, backend: Backend, tree_range: range, binned: BinnedMatrix, scores: Array
    ) -> None:
        """Add the trees in `tree_range` to `scores`, using the fastest traversal."""
        if self.layouts and (levels := self.layouts.get_level_tables(binned)):
            assert isinstance(backend, CpuBackend)
            backend.predict_by_level(
                self.trees, tree_range, levels, self.layouts.compact_trees, binned, scores
            )
        else:
            backend.predict(self.trees, tree_range, binned, scores)


def _convert_to_bin_splits(forest: Forest) -> tuple[Array, Edges, Array]:
    """Return the features in use, their bin edges, and the forest's splits as SPLIT[node].

    The `feature` of a returned split is an index into the features in use.
    """
    splits = np.zeros(len(forest.left), SPLIT)
    for name in ("left", "category_bitset", "categorical", "missing_right"):
        splits[name] = getattr(forest, name)
    internal_nodes = np.flatnonzero(forest.left)
    internal_nodes = internal_nodes[np.argsort(forest.feature[internal_nodes], kind="stable")]
    used_features, starts = np.unique(forest.feature[internal_nodes], return_index=True)
    edges = []
    for feature_index, nodes in enumerate(np.split(internal_nodes, starts)[1:]):
        splits["feature"][nodes] = feature_index
        if forest.categorical[nodes[0]]:
            edges.append(make_category_edges(MAX_CATEGORY_BINS - 1))
        else:
            thresholds = forest.threshold[nodes]
            edges.append(np.unique(thresholds[thresholds < np.inf]))
            splits["bin"][nodes] = np.searchsorted(edges[-1], thresholds) + 1
    return used_features.astype(np.int64), join_edges(edges), splits
