"""The base class of tree learners: binning, the grower, and score updates."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..backends.base import BinnedMatrix
from ..binning.binner import Binner, bin_for_training
from ..binning.sparse_columns import select_splittable_features
from ..data.dataset import Dataset
from ..features.encoding import Features
from ..kernels.layout import Array, HostArray
from ..kernels.tree import quantize
from ..kernels.tree.workspace import FIRST_GRADIENT
from ..model.forest import Forest
from . import formats
from .assembly import assemble_forest
from .base import FittedLearner, Learner, add_values
from .growers import make_grower
from .growers.base import GrowthTask
from .parameters import TreeSettings


class TreeLearner(Learner):
    """Holds the binned training data and the grower, for any type of target."""

    stack_size = 1  # the number of trees grown per launch

    def __init__(
        self,
        rows: Dataset,
        features: Features,
        settings: TreeSettings,
        max_bins: int,
        n_gradients: int,
        exact: bool = False,
        n_cached_outputs: int = 0,
    ):
        """Bin the usable features, and allocate the grower.

        If `exact`, every distinct value has its own bin, and each threshold is the midpoint of the
        adjacent values among its node's rows.
        """
        super().__init__(rows)
        backend = self.backend = rows.backend
        n_features = features.encoding.n_features
        min_samples_leaf = settings.parameters.min_samples_leaf
        self._feature_indices, features = select_splittable_features(
            rows, features, min_samples_leaf
        )
        self.settings = settings = settings.select_features(self._feature_indices)
        self.bins = bin_for_training(rows, features, max_bins)
        if settings.monotone_constraints is not None:
            self.bins.features["monotone_type"] = settings.monotone_constraints
        self.bins.features["model_index"] = self._feature_indices
        self.bins.features["column"] = settings.interactions.columns
        self._sorted_columns = _sort_columns(rows, features) if exact else None
        bins = self.bins
        task = GrowthTask(
            settings,
            bins.matrix,
            bins.features,
            FIRST_GRADIENT + n_gradients,
            len(rows),
            rows.n_total,
            rows.device_ids,
            rows.communicator,
            n_cached_outputs,
            self.stack_size,
            n_features - len(self._feature_indices),
        )
        self.grower = make_grower(backend, task)
        leaves = backend.empty(self.stack_size * len(rows), "int32")
        self.leaves = leaves[: len(rows)]
        self._all_leaves = backend.as_stack(leaves, self.stack_size)
        self._all_max_abs = backend.zeros(2 * self.stack_size, "int64")
        self.max_abs = backend.as_stack(self._all_max_abs, self.stack_size)
        self.full_bits = formats.get_full_precision_bits(rows.n_total)

    def update_scores(self, fitted: FittedLearner, scores: Array) -> None:
        self._add_predictions(fitted, self._all_leaves, scores)

    def bind_update_scores(self, features: Features) -> Callable[[FittedLearner, Array], None]:
        backend = self.backend
        if self._sorted_columns is not None:
            return lambda fitted, scores: self.build_ensemble([[fitted]]).bind_add_rounds(
                backend, features
            )(range(1), scores)
        binner = Binner(backend, self._feature_indices, self.bins.edges)
        binned = binner.bin_features(backend, features)
        leaves = backend.empty_stack(self.stack_size, features.n_rows, "int32")
        return lambda fitted, scores: self._add_predictions(fitted, leaves, scores, binned)

    def _add_predictions(
        self,
        fitted: FittedLearner,
        leaves: Array,
        scores: Array,
        binned: BinnedMatrix | None = None,
    ) -> None:
        """Add the leaf values to `scores`. If `binned` is given, first route it into `leaves`."""
        if binned is not None:
            self.backend.route(self.grower.tree_state.splits, binned, leaves)
        add_values(self.backend, leaves, fitted, scores)

    def build_ensemble(self, rounds: Sequence[Sequence[FittedLearner]]) -> Forest:
        self.synchronize()
        forest = assemble_forest(rounds, self.bins.edges, self._sorted_columns)
        feature_indices = self._feature_indices.astype(forest.feature.dtype)
        return replace(forest, feature=feature_indices[forest.feature] * (forest.left > 0))

    def _update_max_abs(self, gradients: Array, hessians: Array) -> None:
        """Set `max_abs` to the largest absolute gradient and hessian over all workers."""
        self._all_max_abs[...] = 0
        self.backend.run(quantize.find_max_abs, len(self.rows), gradients, hessians, self.max_abs)
        self.backend.allreduce(self.rows.communicator, np.maximum, self.max_abs)

    def _compute_min_hessian(self, hessians: Array) -> float:
        """Return the minimum hessian sum of a leaf, given `hessians` of shape `[output, row]`."""
        fraction = self.settings.min_hessian_fraction
        return fraction * self.rows.sum(hessians[0, ...]) if fraction else self.settings.min_hessian


def _sort_columns(rows: Dataset, features: Features) -> HostArray:
    """Gather the dense feature matrix from all workers, and sort each column."""
    matrix = features.compute_matrix()
    return np.sort(
        np.vstack(rows.communicator.allgather(matrix.toarray() if features.is_sparse else matrix)),
        axis=0,
    )
