"""Fits trees to weighted class labels."""

from ..data.dataset import Dataset
from ..features.encoding import Features
from ..kernels.layout import Array, HostArray
from ..kernels.tree.quantize import quantize_weights
from ..kernels.tree.workspace import (
    COUNT,
    FIRST_GRADIENT,
    HESSIAN,
    TOTAL,
    PerTreeParameters,
    QuantizedGradients,
)
from . import formats
from .assembly import GrownTree
from .base import ClassLearner, FittedLearner
from .parameters import TreeSettings
from .tree import TreeLearner


class ClassTreeLearner(TreeLearner, ClassLearner):
    """Grows classification trees whose leaves hold class probabilities."""

    def __init__(
        self,
        rows: Dataset,
        features: Features,
        settings: TreeSettings,
        max_bins: int,
        n_classes: int,
        exact: bool,
        smooth: bool,
    ):
        """Bin the features and allocate the buffers.

        If `smooth`, each leaf gets a pseudocount of half the mean row weight for every class.
        """
        super().__init__(rows, features, settings, max_bins, n_classes, exact)
        values = self.backend.empty((1, len(rows)), "int64")
        fields = formats.make_class_fields(n_classes)
        self._quantized = QuantizedGradients(
            values, rows.targets[0, ...], self.backend.as_records(fields), 1, n_classes
        )
        self._prior_fraction = 0.5 / rows.n_total if smooth else 0.0

    def fit(self, weights: Array, seed: int) -> FittedLearner:
        bits, row_weights = self.full_bits, self.backend.xp.reshape(weights, (1, len(self.rows)))
        self._update_max_abs(row_weights[:0, ...], row_weights)
        self.backend.run(
            quantize_weights,
            len(self.rows),
            row_weights,
            self.max_abs,
            bits,
            self._quantized.values,
        )
        start = PerTreeParameters(bits, bits, seed, self._compute_min_hessian(row_weights))
        max_nodes = self.grower.grow(self._quantized, self.max_abs, start)
        grown, sums = self._fetch_tree(max_nodes)
        self._is_routed = False  # route lazily: a random forest often does not need the leaves
        class_weights, total_weight = sums[:, FIRST_GRADIENT:], sums[0, HESSIAN]
        correct_weight = class_weights[grown.get_leaf_mask()].max(axis=1).sum()
        smoothed = class_weights + self._prior_fraction * total_weight
        return FittedLearner(
            grown,
            smoothed / smoothed.sum(axis=1, keepdims=True),
            (total_weight - correct_weight) / total_weight,
        )

    def find_leaves(self) -> Array:
        if not self._is_routed:
            self.backend.route(self.grower.tree_state.splits, self.bins.matrix, self.leaves)
            self._is_routed = True
        return self.leaves

    def update_scores(self, fitted: FittedLearner, scores: Array) -> None:
        self._add_predictions(fitted, self.find_leaves(), scores)

    def _fetch_tree(self, max_nodes: int) -> tuple[GrownTree, HostArray]:
        """Copy the tree and its per-node sums, `[node, channel]`, to the host."""
        tree_state = self.grower.tree_state
        state, splits, nodes, sums = self.backend.fetch_arrays(
            tree_state.state,
            tree_state.splits[:max_nodes],
            tree_state.nodes[:max_nodes],
            tree_state.sums[:max_nodes, ...],
        )
        used = slice(state["n_nodes"].item())
        sums = sums[used, TOTAL]
        return GrownTree.from_arrays(splits[used], nodes["gain"][used], sums[:, COUNT]), sums
