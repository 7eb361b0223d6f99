"""Derives each row's minimizer and loss value from the derivatives of a custom objective."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from ...data.dataset import Dataset
from ...kernels.layout import Array
from ...model.links import to_row_major

MAX_BRACKET_EXPANSIONS, N_BISECTIONS = 19, 30  # in the search for a row's minimizer
# A loss with no minimizer is assumed to be flat beyond the last of these scores.
INTEGRATION_BREAKPOINTS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)

# Gauss-Legendre nodes and weights on [0, 1]. Substituting t = u² concentrates the nodes near 0.
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_QUADRATURE_RULE = np.column_stack([(_ROOTS + 1) ** 2 / 4, _WEIGHTS * (_ROOTS + 1) / 2]).tolist()


class Minimizers(NamedTuple):
    """The score that minimizes each row's loss. Some losses, such as log loss, have none."""

    scores: Array  # 0 where no minimizer exists
    exists: Array


def make_user_targets(rows: Dataset, n_outputs: int) -> Array:
    """Return `y` for a custom loss or metric, shaped like the scores that it receives.

    The values are regression targets, 0 and 1 for two classes, or one-hot rows.
    """
    xp, targets = rows.backend.xp, rows.targets
    if targets.shape[0] < n_outputs and xp.isdtype(targets.dtype, "integral"):
        targets = targets == xp.arange(n_outputs, device=rows.backend.device)[:, None]
    return to_row_major(
        xp.astype(targets, xp.float64)
    )  # a copy, so user code cannot modify the targets


class CustomObjective:
    """A custom loss function bound to a dataset. Arrays are `[output, row]`, and unweighted."""

    def __init__(self, function: Callable[..., Any], rows: Dataset, n_outputs: int):
        self.rows, self._function, self._xp = rows, function, rows.backend.xp
        self._shape = n_outputs, len(rows)

    def compute_derivatives(self, scores: Array) -> tuple[Array, Array]:
        """Call the custom function, and return its validated gradients and hessians."""
        targets = make_user_targets(self.rows, self._shape[0])
        user_scores = to_row_major(scores * 1.0)
        result = self._function(array_namespace(scores), targets, user_scores)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(
                "loss must return a gradient and a hessian, as a tuple or list of length 2."
            )
        gradients = self._to_output_major("gradient", result[0])
        return gradients, self._to_output_major("hessian", result[1])

    def compute_gradients(self, scores: Array) -> Array:
        """Return the gradients at trial `scores`, with floating-point warnings suppressed."""
        with np.errstate(all="ignore"):
            return self.compute_derivatives(scores)[0]

    def compute_losses(self, scores: Array) -> Array:
        """Return each row's loss at `scores`, minus its infimum."""
        return self._integrate_gradient(self.minimizers.scores, scores) + self._gaps_to_infimum

    def compute_distances(self, scores: Array) -> Array:
        """Return the distance from `scores` to each row's minimizer.

        With no minimizer, scores are assumed to be on a log scale, and the distance is 1.
        """
        return self._xp.where(
            self.minimizers.exists, self._xp.abs(scores - self.minimizers.scores), 1.0
        )

    @cached_property
    def minimizers(self) -> Minimizers:
        """Each row's minimizer, found by bracketing and bisection from its target."""
        xp, targets = self._xp, self.rows.targets
        zeros = self.rows.backend.zeros(self._shape, "float64")
        if xp.isdtype(targets.dtype, "integral"):
            return Minimizers(zeros, zeros != 0)
        gradients = self.compute_gradients(targets)
        if self._is_any_true(gradients != 0) and self._has_row_coupling(zeros):
            return Minimizers(zeros, zeros != 0)
        descent_direction = -xp.sign(xp.where(xp.isnan(gradients), targets, gradients))
        near, far, exists = self._bracket_minimizers(targets, descent_direction, gradients == 0)
        for _ in range(N_BISECTIONS if xp.any(near != far) else 0):
            middle = (near + far) / 2
            is_past = self._is_past_minimizer(middle, descent_direction)
            near, far = xp.where(is_past, near, middle), xp.where(is_past, middle, far)
        return Minimizers(xp.where(exists, near, 0.0), exists)

    @cached_property
    def curvatures(self) -> list[float]:
        """Each output's mean hessian at the minimizers."""
        with np.errstate(all="ignore"):
            hessians = self.compute_derivatives(self.minimizers.scores)[1]
        return [self.rows.mean(hessians[output, ...]) for output in range(self._shape[0])]

    def _has_row_coupling(self, scores: Array) -> bool:
        """Return whether a row's gradient depends on other rows' scores, as in the Cox loss.

        Such a loss has no per-row minimizers.
        """
        is_perturbed = self.rows.draw_uniform(0) < 0.5
        before = self.compute_gradients(scores)
        after = self.compute_gradients(self._xp.where(is_perturbed, 1.0, scores))
        return self._is_any_true(~is_perturbed & ((before < after) | (before > after)))

    def _is_any_true(self, mask: Array) -> bool:
        """Return whether any element of `mask` is true on any worker."""
        return any(self.rows.communicator.allgather(bool(self._xp.any(mask))))

    def _bracket_minimizers(
        self, start: Array, descent_direction: Array, is_bracketed: Array
    ) -> tuple[Array, Array, Array]:
        """Return scores on either side of each minimizer, and a mask of the rows bracketed."""
        xp, near, far = self._xp, start, start
        step = descent_direction * (xp.abs(start) * 2.0**-10 + 2.0**-30)
        for _ in range(MAX_BRACKET_EXPANSIONS):
            if xp.all(is_bracketed):
                break
            near, far = xp.where(is_bracketed, near, far), xp.where(is_bracketed, far, start + step)
            is_bracketed = is_bracketed | self._is_past_minimizer(far, descent_direction)
            step = 4 * step
        return near, far, is_bracketed

    def _is_past_minimizer(self, scores: Array, descent_direction: Array) -> Array:
        return self._xp.sign(self.compute_gradients(scores)) * descent_direction > 0

    @cached_property
    def _gaps_to_infimum(self) -> Array:
        """The loss at a score of 0 minus its infimum, for rows with no minimizer; 0 for others."""
        xp, (zeros, exists) = self._xp, self.minimizers
        gaps = xp.zeros_like(zeros)
        if not xp.all(exists):
            descent_direction = xp.where(exists, 0.0, -xp.sign(self.compute_gradients(zeros)))
            for near, far in pairwise(INTEGRATION_BREAKPOINTS):
                decrease = -self._integrate_gradient(
                    zeros + near * descent_direction, zeros + far * descent_direction
                )
                gaps = gaps + xp.where((decrease > 0) & xp.isfinite(decrease), decrease, 0.0)
        return gaps

    def _integrate_gradient(self, start: Array, end: Array) -> Array:
        """Return the integral of the gradient along the straight line from `start` to `end`."""
        displacement = end - start
        with np.errstate(all="ignore"):
            return displacement * sum(
                weight * self.compute_gradients(start + node * displacement)
                for node, weight in _QUADRATURE_RULE
            )

    def _to_output_major(self, name: str, derivative: Any) -> Array:
        """Validate the shape of `derivative`, and return it as float64 `[output, row]`."""
        xp, (n_outputs, n_rows) = self._xp, self._shape
        shape = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
        values = xp.asarray(derivative, device=self.rows.backend.device)
        if values.shape not in ((), shape):
            raise ValueError(f"loss returned a {name} of shape {values.shape}, not {shape}.")
        output_major = self.rows.backend.empty(self._shape, "float64")
        output_major[...] = xp.astype(
            values.T if values.ndim == 2 else values, xp.float64, copy=False
        )
        return output_major
