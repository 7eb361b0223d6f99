"""Fits trees to the gradients and hessians of a loss."""

from functools import cached_property
from typing import Any

import numpy as np

from ..backends.base import BinnedMatrix
from ..data.dataset import Dataset
from ..features.encoding import Features
from ..kernels.cpu.jit.target import compile_serial
from ..kernels.layout import Array
from ..kernels.ops.routing import add_leaf_values
from ..kernels.tree.leaves import LeafValueParameters
from ..kernels.tree.monotone import enforce_monotonicity
from ..kernels.tree.workspace import NONE, PerTreeParameters
from .base import FittedLearner, GradientLearner
from .parameters import TreeSettings
from .quantizers import DerivativeProperties, TreeId, choose_quantizer
from .tree import TreeLearner
from .tree_log import TreeLog

MAX_QUEUED_ROUNDS = 16  # the host reads the trees after at most this many rounds


class GradientTreeLearner(TreeLearner, GradientLearner):
    """Grows regression trees on quantized gradients, with full-precision Newton leaf values."""

    def __init__(
        self,
        rows: Dataset,
        features: Features,
        settings: TreeSettings,
        max_bins: int,
        derivatives: DerivativeProperties,
        exact: bool = False,
    ):
        self.width, self._max_step = derivatives.width, derivatives.max_step
        self.factors = np.ones((self.width, 2))
        self._needs_host = bool(
            exact or settings.min_hessian_fraction or settings.monotone_constraints is not None
        )
        n_trees = derivatives.n_outputs // self.width
        self._quantizer = choose_quantizer(rows, derivatives, 1 if self._needs_host else n_trees)
        self.stack_size = self._quantizer.stack_size
        n_cached_outputs = derivatives.n_outputs if self._quantizer.caches_root else 0
        super().__init__(rows, features, settings, max_bins, self.width, exact, n_cached_outputs)
        self._max_queued_trees = MAX_QUEUED_ROUNDS * n_trees
        self._n_step_trees = 1

    def fit(
        self, gradients: Array, hessians: Array, output: int, seed: int, refit: Any = None
    ) -> FittedLearner:
        [fitted] = self._grow_trees(gradients, hessians, output, seed, 1.0)
        self._log.read()
        if refit is not None:
            fitted.values = refit(self.leaves, fitted.values)
        if (monotone_constraints := self.settings.monotone_constraints) is not None:
            grown, bounds = fitted.structure, np.empty((len(fitted.values), 2))
            compile_serial(enforce_monotonicity)(
                grown.splits, monotone_constraints, grown.counts, fitted.values[:, 0], bounds
            )
        return fitted

    def fit_step(
        self,
        gradients: Array,
        hessians: Array,
        output: int,
        seed: int,
        learning_rate: float,
        refit: Any,
    ) -> list[FittedLearner]:
        backend, self._n_step_trees = self.backend, gradients.shape[0] // self.width
        if self._needs_host or refit is not None:
            return super().fit_step(gradients, hessians, output, seed, learning_rate, refit)
        stacks = (
            backend.as_stack(gradients, self._n_step_trees),
            backend.as_stack(hessians, self._n_step_trees),
        )
        with backend.batch_trees(self._n_step_trees):
            return self._grow_trees(*stacks, output, seed, learning_rate)

    def synchronize(self) -> None:
        self._log.read()

    def _grow_trees(
        self, gradients: Array, hessians: Array, output: int, seed: int, learning_rate: float
    ) -> list[FittedLearner]:
        """Enqueue the trees, and regrow them if the quantizer had predicted the wrong format."""
        self._update_max_abs(gradients, hessians)
        fitted = self._enqueue_trees(gradients, hessians, output, seed, learning_rate)
        quantizer = self._quantizer
        if quantizer.is_speculative and not quantizer.validate_format(
            output, *self._log.fetch_latest_abs_sums()
        ):
            return self._enqueue_trees(gradients, hessians, output, seed, learning_rate)
        return fitted

    def _enqueue_trees(
        self, gradients: Array, hessians: Array, output: int, seed: int, learning_rate: float
    ) -> list[FittedLearner]:
        """Quantize the derivatives, grow the trees and log them. Return their placeholders."""
        backend, derivatives = self.backend, (gradients, hessians, self.max_abs)
        if self._log.is_full:
            self._log.read()
        quantized, gradient_bits, hessian_bits = self._quantizer.quantize(
            derivatives, TreeId(self.round_index, output, seed)
        )
        cached_output = output if self.grower.caches_root else NONE
        start = PerTreeParameters(
            gradient_bits, hessian_bits, seed, self._compute_min_hessian(hessians), cached_output
        )
        max_nodes = self.grower.grow(quantized, self.max_abs, start)
        totals = backend.sum_leaves(
            self.grower.tree_state.splits,
            max_nodes,
            self.bins.matrix,
            derivatives,
            self.full_bits,
            self._all_leaves,
        )
        backend.allreduce(self.rows.communicator, np.add, totals)
        outputs = range(output, output + backend.n_batched_trees)
        return self._log.write(outputs, self.max_abs, totals, float(learning_rate))

    @cached_property
    def _log(self) -> TreeLog:
        """The log of finished trees, created lazily because `factors` may be set after init."""
        parameters = self.settings.parameters
        limits = parameters.l1_regularization, parameters.l2_regularization, self._max_step
        factors = self.backend.asarray(self.factors)
        rule = LeafValueParameters(
            factors, self.full_bits, *map(float, (*limits, parameters.path_smoothing))
        )
        return TreeLog(
            self.backend, self.grower.tree_state, rule, self._max_queued_trees, self.stack_size
        )

    def _add_predictions(
        self,
        fitted: FittedLearner,
        leaves: Array,
        scores: Array,
        binned: BinnedMatrix | None = None,
    ) -> None:
        """Add the leaf values to `scores`; from the device log if `fitted` is a placeholder."""
        if fitted.values is not None:
            super()._add_predictions(fitted, leaves, scores, binned)
            return
        backend, n_trees = self.backend, self._n_step_trees
        output_scores = scores[fitted.output : fitted.output + n_trees * self.width, ...]
        with backend.batch_trees(n_trees):
            if binned is not None:
                backend.route(self.grower.tree_state.splits, binned, leaves)
            arguments = (leaves, self._log.latest_values, backend.as_stack(output_scores, n_trees))
            backend.run(add_leaf_values, scores.shape[1], *arguments)
