"""Step size control for custom losses whose hessian is unreliable.

A Newton step is too large where the hessian vanishes, as in the tails of a robust loss, and too
small where the hessian is an arbitrary constant. Each row's distance to its minimizer gives an
independent estimate of the step size.
"""

import numpy as np

from ...kernels.layout import Array
from .custom_objective import CustomObjective

# Bounds on hessian * distance / |gradient|, which is 1 for squared error, about 0.5 for log loss.
MIN_EXPLAINED_RATIO, MAX_IMPLIED_RATIO = 1 / 3, 1.5
MIN_CURVATURE = 0.01  # regularization would dominate a loss with less curvature
MAX_BACKTRACKS = 16
STATIONARY_TOLERANCE = 1e-5  # on |mean gradient| / mean |gradient|


class Iterate:
    """The scores and derivatives of a custom objective at one iteration.

    Steps from these scores have shape `[leaf, output]`, and are on the host.
    """

    def __init__(self, objective: CustomObjective, scores: Array):
        self._objective, self._rows, self._scores = objective, objective.rows, scores * 1.0
        self._xp = objective.rows.backend.xp
        self.gradients, hessians = objective.compute_derivatives(scores)
        self.hessians = self._xp.maximum(hessians, 0.0)
        self._distances = objective.compute_distances(scores)

    def is_hessian_reliable(self, output: int) -> bool:
        """Return whether hessian * distance is close enough to |gradient| for Newton steps."""
        if self._objective.curvatures[output] < MIN_CURVATURE:
            return False
        xp, rows, hessians = self._xp, self._rows, self.hessians[output, ...]
        magnitudes = xp.abs(self.gradients[output, ...])
        implied_magnitudes = hessians * self._distances[output, ...]
        mean_magnitude = rows.mean(magnitudes)
        mean_explained = rows.mean(xp.minimum(magnitudes, implied_magnitudes))
        return not (
            mean_explained < MIN_EXPLAINED_RATIO * mean_magnitude
            or rows.mean(implied_magnitudes) > MAX_IMPLIED_RATIO * mean_magnitude
        )

    def is_stationary(self, output: int) -> bool:
        """Return whether the gradients are not all zero and their weighted mean is negligible."""
        gradients = self.gradients[output, ...]
        return abs(self._rows.mean(gradients)) < STATIONARY_TOLERANCE * self._rows.mean(
            self._xp.abs(gradients)
        )

    def compute_secant_steps(self, output: int, leaves: Array, n_leaves: int) -> Array:
        """Return each leaf's step: -mean(distance) * sum(gradient) / sum(|gradient|).

        This needs no hessian, and equals the Newton step for squared error.
        """
        gradients = self.gradients[output, ...]
        magnitude_sums = self._sum_by_leaf(self._xp.abs(gradients), leaves, n_leaves)
        distances = self._sum_by_leaf(self._distances[output, ...], leaves, n_leaves)
        mean_distances = _divide_or_zero(
            distances, self._rows.sum_weights_by_group(leaves, n_leaves)
        )
        return (
            -_divide_or_zero(self._sum_by_leaf(gradients, leaves, n_leaves), magnitude_sums)
            * mean_distances
        )

    def clip_steps(self, output: int, steps: Array) -> Array:
        """Clip `steps` to the largest distance between a row's score and its minimizer."""
        max_distance = self._rows.max(self._distances[output, ...])
        return np.clip(steps, -max_distance, max_distance)

    def backtrack_steps(
        self, outputs: range, leaves: Array, steps: Array, uses_newton: list[bool]
    ) -> Array:
        """Return `steps`, reduced where they exceed twice the distance to the leaf's minimum.

        A Newton step that regularization has turned into an ascent direction is kept if the hessian
        predicted its slope. A step that still overshoots after `MAX_BACKTRACKS` trials becomes 0.
        """
        slopes, curvatures = np.zeros((2, *steps.shape))
        for index, output in enumerate(outputs):
            if uses_newton[index]:
                slopes[:, index] = self._sum_by_leaf(
                    self.gradients[output, ...], leaves, len(steps)
                )
                curvatures[:, index] = self._sum_by_leaf(
                    self.hessians[output, ...], leaves, len(steps)
                )
        for _ in range(MAX_BACKTRACKS):
            predicted_slopes = np.maximum(slopes * np.sign(steps) + curvatures * np.abs(steps), 0.0)
            overshoots = (
                self._compute_directional_derivatives(outputs, leaves, steps / 2) > predicted_slopes
            )
            if not overshoots.any():
                return steps
            steps = np.where(overshoots, steps / 4, steps)
        return np.where(overshoots, 0.0, steps)

    def _compute_directional_derivatives(
        self, outputs: range, leaves: Array, steps: Array
    ) -> Array:
        """Return the derivative of each leaf's loss along its step, at the end of that step."""
        xp, rows = self._xp, self._rows
        displacements = xp.zeros_like(self._scores)
        for index, output in enumerate(outputs):
            rows.add_by_group(
                rows.backend.asarray(steps[:, index].copy()), leaves, displacements[output, ...]
            )
        gradients, slopes = self._objective.compute_gradients(self._scores + displacements), []
        for output in outputs:
            # An overflow becomes a finite barrier, so that it cannot corrupt other leaves' sums.
            max_derivative = 2.0 * rows.n_total * rows.max_abs(self.gradients[output, ...])
            row_derivatives = xp.where(
                displacements[output, ...] < 0, -gradients[output, ...], gradients[output, ...]
            )
            row_derivatives = xp.where(
                xp.abs(row_derivatives) <= max_derivative, row_derivatives, max_derivative
            )
            slopes.append(self._sum_by_leaf(row_derivatives, leaves, len(steps)))
        return np.stack(slopes, axis=1) * (steps != 0)

    def _sum_by_leaf(self, values: Array, leaves: Array, n_leaves: int) -> Array:
        return self._rows.sum_by_group(self._rows.apply_weights(values), leaves, n_leaves)


def _divide_or_zero(numerators: Array, denominators: Array) -> Array:
    """Return the quotients, with 0 where the denominator is not positive and finite."""
    is_usable = np.isfinite(denominators) & (denominators > 0)
    return np.divide(numerators, denominators, out=np.zeros_like(numerators), where=is_usable)
