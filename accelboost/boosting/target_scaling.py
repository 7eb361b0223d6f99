"""Scales multiple targets so that each contributes equally, regardless of its unit."""

import math
from functools import cached_property

import numpy as np

from ..data.dataset import Dataset
from ..kernels.layout import Array
from .losses.base import Loss, make_constant_scores


class TargetScaler:
    """Normalizes each target by its training loss and derivatives at the base scores."""

    def __init__(self, loss: Loss, rows: Dataset, base: Array):
        self._loss, self._rows, self._base = loss, rows, base
        targets = (rows.targets[output, ...] for output in range(len(base)))
        is_constant = np.array([rows.min(target) == rows.max(target) for target in targets])
        self._is_varying = ~is_constant | (rows.offsets is not None)

    def compute_relative_loss(self, rows: Dataset, scores: Array) -> float:
        """Return the mean over targets of the loss divided by the initial loss."""
        return float(np.mean(self._loss.compute_output_losses(rows, scores) / self._initial_losses))

    @cached_property
    def _initial_losses(self) -> Array:
        """Each target's loss at the base scores; infinite for a constant target or a zero loss."""
        scores = make_constant_scores(self._rows, self._base)
        losses = np.array(self._loss.compute_output_losses(self._rows, scores))
        return np.where(self._is_varying & (losses > 0), losses, np.inf)

    def compute_scale_factors(self) -> Array:
        """Return the factors `[output, gradient or hessian]` that equalize the outputs' magnitudes.

        The common magnitude is near the geometric mean over the outputs. An output with a constant
        target, or with a zero or non-finite magnitude, has factors of 1.
        """
        rows, xp, magnitudes = self._rows, self._rows.backend.xp, np.empty((len(self._base), 2))
        write_derivatives = self._loss.make_derivative_writer(
            rows, make_constant_scores(rows, self._base)
        )
        gradients, hessians = (rows.backend.empty(len(rows), "float32") for _ in range(2))
        for output in range(len(magnitudes)):
            write_derivatives(output, gradients, hessians)
            squares = xp.astype(gradients, xp.float64) ** 2
            magnitudes[output] = math.sqrt(rows.sum(squares)), rows.sum(hessians)
        is_usable = self._is_varying & np.all((magnitudes > 0) & np.isfinite(magnitudes), axis=1)
        factors = np.ones_like(magnitudes)
        if is_usable.any():
            ratios = magnitudes[is_usable] / magnitudes[is_usable][0]
            factors[is_usable] = np.exp2(np.round(np.log2(ratios).mean(axis=0))) / ratios
        return factors
