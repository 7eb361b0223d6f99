"""The interface that gradient boosting requires of a loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backends.base import Namespace
from ...data.dataset import Dataset
from ...kernels.layout import Array
from ...model.links import Link

# `(leaves, Newton steps) -> refined leaf values`; both are `[leaf, output]`, on the host
type LineSearch = Callable[[Array, Array], Array]

# `(output, gradients, hessians)`: writes the output's derivatives to the two `[row]` arrays
type DerivativeWriter = Callable[[int, Array, Array], None]

MAX_LOG_STEP = 10.0  # a Newton step on a log scale overshoots when the hessian is nearly zero


def apply_weight(
    xp: Namespace, gradient: Array, hessian: Array, weight: Array
) -> tuple[Array, Array]:
    return gradient * weight, hessian * weight


def make_constant_scores(rows: Dataset, base: Array) -> Array:
    """Return the scores of a model with no rounds: `base` plus any offsets."""
    zeros = rows.backend.zeros((len(base), len(rows)), "float64")
    return (zeros if rows.offsets is None else rows.offsets) + rows.backend.asarray(base[:, None])


class Loss(ABC):
    """The base class of losses. Scores have shape `[output, row]`."""

    link = Link.IDENTITY
    unit_hessian = well_scaled = bounded = False  # see `Derivatives`
    is_quadratic = False  # one Newton step reaches its minimum
    max_step = math.inf
    quantiles: Sequence[float] = ()  # the quantile levels that the model predicts, if any

    @classmethod
    def from_parameters(cls, parameters: Any, n_classes: int) -> "Loss":
        """Create the loss from an estimator's `parameters`. `n_classes` is 0 for regression."""
        return cls()

    def count_outputs(self, rows: Dataset) -> int:
        return int(rows.targets.shape[0])

    def check_targets(self, rows: Dataset, argument_name: str) -> None:  # noqa: B027
        """Raise ValueError, naming `argument_name`, if a target is outside the loss's domain."""

    def compute_base_scores(self, rows: Dataset) -> Array:
        """Return the constant score of each output that minimizes the loss, by Newton's method."""
        backend, base = rows.backend, np.zeros(self.count_outputs(rows))
        buffers = backend.empty(len(rows), "float32"), backend.empty(len(rows), "float32")
        gradients, hessians = np.empty((2, len(base)))
        for _ in range(100):
            write_derivatives = self.make_derivative_writer(rows, make_constant_scores(rows, base))
            for output in range(len(base)):
                write_derivatives(output, *buffers)
                gradients[output], hessians[output] = map(rows.sum, buffers)
            steps = np.divide(gradients, hessians, out=np.zeros_like(base), where=hessians > 0)
            if self.link is not Link.IDENTITY:
                steps = np.clip(steps / min(len(base), 2), -1, 1)
            base = base - steps
            if not np.any(np.abs(steps) > 1e-7 * np.abs(base) + 1e-9):
                break
        return base

    def make_derivative_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        """Return a function that writes one output's weighted derivatives at `scores`.

        The caller may modify an output's scores once that output's derivatives have been written.
        """
        write_unweighted = self._make_unweighted_writer(rows, scores)

        def write_weighted(output: int, *buffers: Array) -> None:
            write_unweighted(output, *buffers)
            rows.backend.map_rows(apply_weight, buffers, *buffers, rows.weights)

        return write_unweighted if rows.weights is None else write_weighted

    def make_newton_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        """Return a derivative writer whose hessians give a step size without a line search."""
        return self.make_derivative_writer(rows, scores)

    @abstractmethod
    def _make_unweighted_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        """Return a function that writes one output's unweighted derivatives at `scores`."""

    def compute_mean(self, rows: Dataset, scores: Array) -> float:
        """Return the weighted mean loss, averaged over the targets or quantiles."""
        output_losses = self.compute_output_losses(rows, scores)
        return sum(output_losses) / len(output_losses)

    @abstractmethod
    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        """Return the weighted mean loss of each target or quantile. Multiclass is one target."""

    def make_line_search(self, rows: Dataset, scores: Array, outputs: range) -> LineSearch | None:
        """Return a function that refines the leaf values, or None if Newton steps suffice."""
        return None


class RowLoss(Loss):
    """A loss of one target and one score, defined by two element-wise array API functions."""

    value: Any  # (xp, target, score, *parameters) -> loss
    derivatives: Any  # (xp, target, score, *parameters) -> gradient, hessian

    def get_parameters(self, output: int) -> tuple[Any, ...]:
        """Return the extra arguments of `value` and `derivatives` for `output`."""
        return ()

    def get_target(self, rows: Dataset, output: int) -> Array:
        """Return the target of `output`. A single target is shared by all outputs."""
        return rows.targets[min(output, rows.targets.shape[0] - 1), ...]

    def _get_inputs(self, rows: Dataset, scores: Array, output: int) -> tuple[Any, ...]:
        return self.get_target(rows, output), scores[output, ...], *self.get_parameters(output)

    def _make_unweighted_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        def write_derivatives(output: int, *buffers: Array) -> None:
            rows.backend.map_rows(
                self.derivatives, buffers, *self._get_inputs(rows, scores, output)
            )

        return write_derivatives

    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        return [
            rows.mean(
                rows.backend.compute_rows(self.value, *self._get_inputs(rows, scores, output))
            )
            for output in range(scores.shape[0])
        ]
