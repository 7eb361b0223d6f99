"""AdaBoost.R2 (Drucker 1997).

Rows with large errors gain weight, and the prediction is the weighted median of the learners.
"""

from ..backends.base import Namespace
from ..data.dataset import Dataset
from ..kernels.layout import Array
from ..learners.base import GradientLearner
from ..model.model import Model
from .loop import Round, TrainingContext
from .losses.regression import SquaredError, compute_absolute_difference
from .reweighting import ReweightingBooster


def compute_linear_loss(xp: Namespace, error: Array, max_error: float) -> Array:
    return error / max_error


def compute_square_loss(xp: Namespace, error: Array, max_error: float) -> Array:
    return (error / max_error) * (error / max_error)


def compute_exponential_loss(xp: Namespace, error: Array, max_error: float) -> Array:
    return 1 - xp.exp(-error / max_error)


ADABOOST_R2_LOSSES = {
    "linear": compute_linear_loss,
    "square": compute_square_loss,
    "exponential": compute_exponential_loss,
}


def compute_weighted_derivatives(
    xp: Namespace, target: Array, target_mean: float, weight: Array
) -> tuple[Array, Array]:
    """Return derivatives whose Newton step from `target_mean` reaches the weighted mean."""
    return weight * (target_mean - target), weight


def add_margin(xp: Namespace, margin: Array, loss: Array, vote: float) -> Array:
    return margin + xp.multiply(vote, 1 - loss)


class AdaBoostR2Booster(ReweightingBooster):
    """The AdaBoost.R2 booster, with a linear, square or exponential row loss."""

    learner: GradientLearner

    def __init__(self, context: TrainingContext, learner: GradientLearner, model: Model, loss: str):
        super().__init__(context, learner, model)
        rows, self._row_loss = self.rows, ADABOOST_R2_LOSSES[loss]
        self._target_mean = rows.mean(rows.targets[0, ...])
        self._predictions = rows.backend.empty((1, len(rows)), "float64")
        self._derivatives = rows.backend.empty((2, 1, len(rows)), "float32")
        self._initialize_margins()
        self.is_finished = self._has_terminated(model)

    def _has_terminated(self, model: Model) -> bool:
        """Return whether an earlier fit ended on a stopping condition that holds on these rows too.

        The conditions are a last learner with an error of 0, or of at least 0.5.
        `_initialize_margins` must have run, because it leaves that learner's row losses in
        `_predictions`.
        """
        if not model.n_rounds or 0 < model.errors[-1] < 0.5:
            return False
        error = self.rows.mean(self._predictions[0, ...])
        return error == 0 if model.errors[-1] == 0 else model.n_rounds == 1 and error >= 0.5

    def _add_round(self, seed: int) -> Round | None:
        rows, backend = self.rows, self.rows.backend
        weights = self._update_weights(self._margins)
        gradients, hessians = self._derivatives[0, ...], self._derivatives[1, ...]
        inputs = (rows.targets[0, ...], self._target_mean, weights)
        backend.map_rows(
            compute_weighted_derivatives, (gradients[0, ...], hessians[0, ...]), *inputs
        )
        fitted = self.learner.fit(gradients, hessians, 0, seed)
        fitted.shift(self._target_mean)
        self._predictions[...] = 0.0
        self.learner.update_scores(fitted, self._predictions)
        losses = self._compute_row_losses()
        error = rows.with_weights(weights).mean(losses)

        self.is_finished = error >= 0.5
        if self.is_finished and self._total_vote > 0:
            return None
        vote = self.learning_rate if self.is_finished else self._compute_vote(error)
        self._total_vote += vote
        self._update_scores(fitted, vote)
        backend.map_rows(add_margin, (self._margins,), self._margins, losses, vote)
        return Round([fitted], vote, error)

    def _compute_row_losses(self) -> Array:
        """Overwrite `_predictions` with each row's loss, in [0, 1], and return those losses."""
        backend, errors = self.rows.backend, self._predictions[0, ...]
        backend.map_rows(compute_absolute_difference, (errors,), errors, self.rows.targets[0, ...])
        backend.map_rows(self._row_loss, (errors,), errors, self.rows.max(errors) or 1.0)
        return errors

    def _compute_margins(self, model: Model) -> Array:
        backend = self.rows.backend
        margins = backend.zeros(len(self.rows), "float64")
        if model.n_rounds:
            add_rounds = model.ensemble.bind_add_rounds(backend, self.features)
            for round_index, vote in enumerate(model.votes.tolist()):
                self._predictions[...] = 0.0
                add_rounds(range(round_index, round_index + 1), self._predictions)
                backend.map_rows(add_margin, (margins,), margins, self._compute_row_losses(), vote)
        return margins

    def compute_loss(self, rows: Dataset, scores: Array) -> float:
        return SquaredError().compute_mean(rows, scores)
