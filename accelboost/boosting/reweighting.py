"""The base of the AdaBoost variants, in which a row's weight is exp(-margin).

Weights are recomputed from the margins in every round, so they neither drift nor overflow, and a
warm start reproduces them exactly.
"""

import math
from abc import abstractmethod

import numpy as np

from ..backends.base import Namespace
from ..kernels.jit.compiler import Function
from ..kernels.layout import Array
from ..kernels.ops.margins import NO_MIN_MARGIN, find_min_margin
from ..model.model import Model
from .loop import Booster

MIN_ERROR = 1e-15  # keeps the vote of a perfect learner finite


def compute_margin_weight(
    xp: Namespace, margin: Array, margin_shift: Array, sample_weight: Array
) -> Array:
    return sample_weight * xp.exp(-(margin + xp.astype(margin_shift, xp.float64)))


class ReweightingBooster(Booster):
    """A booster that tracks each row's margin and derives the row weights from it."""

    def _initialize_margins(self) -> None:
        self._weights = self.rows.backend.empty(len(self.rows), "float64")
        self._margins = self._compute_margins(self.get_model())
        self._total_vote = float(self.get_model().cumulative_votes[-1:].sum())

    @abstractmethod
    def _compute_margins(self, model: Model) -> Array:
        """Return the margin of each training row under `model`."""

    def _run_shift_kernel(self, kernel: Function, *arguments: Array) -> Array:
        """Run `kernel`, whose last argument receives the margin shift, and return that array.

        The shift is the negated minimum margin over all workers, rounded to an integer. Adding it
        to the margins keeps the largest weight near 1.
        """
        rows, margin_shift = self.rows, self.rows.backend.empty(1, "int64")
        margin_shift[...] = NO_MIN_MARGIN
        rows.backend.run(kernel, len(rows), *arguments, margin_shift)
        rows.backend.allreduce(rows.communicator, np.maximum, margin_shift)
        return margin_shift

    def _update_weights(self, margins: Array, margin_shift: Array = None) -> Array:
        """Recompute and return the row weights. A `margin_shift` of None is computed here."""
        rows = self.rows
        margin_shift = (
            self._run_shift_kernel(find_min_margin, margins)
            if margin_shift is None
            else margin_shift
        )
        sample_weight = 1.0 if rows.weights is None else rows.weights
        rows.backend.map_rows(
            compute_margin_weight, (self._weights,), margins, margin_shift, sample_weight
        )
        return self._weights

    def _compute_vote(self, error: float, n_other_classes: int = 1) -> float:
        """Return the ensemble weight of a learner with this weighted `error`.

        An error of 0 or 1 sets `is_finished`, and gives a vote that outweighs all earlier votes.
        """
        odds = max(1 - error, MIN_ERROR) / max(error, MIN_ERROR)
        vote = self.learning_rate * math.log(odds * n_other_classes)
        if error in (0, 1):
            vote += math.copysign(self._total_vote, vote)
            self.is_finished = True
        return vote

    def compute_row_weights(self, n_rounds: int) -> Array:
        model = self.get_model()
        is_truncated = n_rounds < model.n_rounds
        return self._update_weights(
            self._compute_margins(model.truncate(n_rounds)) if is_truncated else self._margins
        )
