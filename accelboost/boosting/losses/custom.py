"""Custom losses, which run uncompiled on the device's arrays."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.dataset import Dataset
from ...kernels.layout import Array
from ...model.links import Link
from .base import DerivativeWriter, LineSearch, Loss, make_constant_scores
from .custom_objective import CustomObjective
from .line_search import Iterate
from .regression import Quantile

MAX_BASE_ITERATIONS = 60


class CustomLoss(Loss):
    """A loss defined by `function(xp, y, score) -> gradient, hessian`.

    The link, `max_step` and the number of outputs come from `default_loss`, the estimator's
    default.
    """

    def __init__(self, function: Callable[..., Any], default_loss: Loss):
        self._function, self._default_loss = function, default_loss
        self.link, self.max_step = default_loss.link, default_loss.max_step
        self._cache: list[CustomObjective] = []

    def count_outputs(self, rows: Dataset) -> int:
        return self._default_loss.count_outputs(rows)

    def _get_objective(self, rows: Dataset) -> CustomObjective:
        """Return the objective bound to `rows`, which is cached by the identity of `rows`."""
        objective = next((cached for cached in self._cache if cached.rows is rows), None)
        if objective is None:
            objective = CustomObjective(self._function, rows, self.count_outputs(rows))
            self._cache.append(objective)
        return objective

    def compute_base_scores(self, rows: Dataset) -> Array:
        """Return the constants that minimize the loss, by secant steps on a single leaf."""
        objective, outputs = self._get_objective(rows), range(self.count_outputs(rows))
        leaves = rows.backend.zeros(len(rows), "int32")
        for base in self._make_initial_guesses(rows):
            iterate = Iterate(objective, make_constant_scores(rows, base))
            if all(iterate.is_stationary(output) for output in outputs):
                return base
        for _ in range(MAX_BASE_ITERATIONS):
            steps = np.stack(
                [iterate.compute_secant_steps(output, leaves, 1) for output in outputs], axis=1
            )
            steps[0, [iterate.is_stationary(output) for output in outputs]] = 0.0
            new_base = (
                base + iterate.backtrack_steps(outputs, leaves, steps, [False] * len(outputs))[0]
            )
            if np.array_equal(new_base, base):
                break
            base, iterate = new_base, Iterate(objective, make_constant_scores(rows, new_base))
        return base

    def _make_initial_guesses(self, rows: Dataset) -> list[Array]:
        """Return candidate base scores.

        For regression the last is a median, because outliers can move the mean to a region where a
        robust loss is flat.
        """
        if self.link is Link.LOGIT:
            return [self._default_loss.compute_base_scores(rows)]
        minimizer_rows = replace(rows, targets=self._get_objective(rows).minimizers.scores)
        return [
            loss.compute_base_scores(minimizer_rows) for loss in (self._default_loss, Quantile())
        ]

    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        losses = self._get_objective(rows).compute_losses(scores)
        means = [rows.mean(losses[output, ...]) for output in range(scores.shape[0])]
        return [sum(means)] if self.link is Link.LOGIT else means

    def _make_unweighted_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        """Return the derivative writer, and store the iterate for `make_line_search`.

        A hessian that is unreliable for Newton steps would also distort the split gains, so it is
        replaced by 1.
        """
        xp, iterate = rows.backend.xp, Iterate(self._get_objective(rows), scores)
        uses_newton = [iterate.is_hessian_reliable(output) for output in range(scores.shape[0])]
        self._iterate, self._uses_newton = iterate, uses_newton

        def write_derivatives(output: int, gradients: Array, hessians: Array) -> None:
            gradients[...] = xp.astype(iterate.gradients[output, ...], xp.float32)
            user_hessians = iterate.hessians[output, ...]
            hessians[...] = xp.astype(user_hessians, xp.float32) if uses_newton[output] else 1.0

        return write_derivatives

    def make_line_search(self, rows: Dataset, scores: Array, outputs: range) -> LineSearch:
        iterate, uses_newton = self._iterate, self._uses_newton[outputs.start : outputs.stop]

        def search_steps(leaves: Array, steps: Array) -> Array:
            for index, output in enumerate(outputs):
                if not uses_newton[index]:
                    steps[:, index] = iterate.compute_secant_steps(output, leaves, len(steps))
                elif self.link is not Link.LOGIT:
                    steps[:, index] = iterate.clip_steps(output, steps[:, index])
            if self.link is Link.LOGIT and scores.shape[0] > 1:
                # The steps are bounded, and evaluating one would need every class's gradient.
                return steps
            return iterate.backtrack_steps(outputs, leaves, steps, uses_newton)

        return search_steps
