"""Gradient boosting: each round fits a Newton step to the loss's derivatives."""

from collections.abc import Sequence

from ..backends.base import Namespace
from ..data.dataset import Dataset
from ..kernels.layout import Array
from ..learners.base import GradientLearner
from ..model.model import Model
from .loop import Booster, Round, TrainingContext
from .losses.base import Loss
from .target_scaling import TargetScaler


def scale_derivatives(
    xp: Namespace, gradient: Array, hessian: Array, gradient_factor: float, hessian_factor: float
) -> tuple[Array, Array]:
    return gradient * gradient_factor, hessian * hessian_factor


class GradientBooster(Booster):
    """The booster that fits each round's learners to the gradients and hessians of a loss."""

    learner: GradientLearner

    def __init__(
        self,
        context: TrainingContext,
        learner: GradientLearner,
        model: Model,
        loss: Loss,
        output_rounds: Sequence[int | None] | None = None,
    ):
        """Allocate the derivative buffers.

        `output_rounds` holds, for each output, the number of rounds after which it is frozen, or
        None for no limit.
        """
        super().__init__(context, learner, model)
        self._loss = loss
        indexed_rounds = enumerate([] if output_rounds is None else output_rounds)
        self._last_rounds = {
            output: last_round for output, last_round in indexed_rounds if last_round is not None
        }
        self._scores = self.track_training_scores()
        self._n_outputs_per_step = learner.width * learner.stack_size
        empty, shape = self.rows.backend.empty, (self._n_outputs_per_step, len(self.rows))
        self._gradients, self._hessians = empty(shape, "float32"), empty(shape, "float32")
        self._output_buffers = [
            (self._gradients[index, ...], self._hessians[index, ...])
            for index in range(self._n_outputs_per_step)
        ]
        self._target_scaler = None
        if self.rows.targets.shape[0] > 1:
            base = model.base if model.linear is None else loss.compute_base_scores(self.rows)
            self._target_scaler = TargetScaler(loss, self.rows, base)
        self._scale_factors: list[list[float]] = []  # empty unless targets share a tree
        if self._target_scaler and learner.width > 1:
            learner.factors = self._target_scaler.compute_scale_factors()
            self._scale_factors = learner.factors.tolist()

    def _add_round(self, seed: int) -> Round:
        write_derivatives = self._loss.make_derivative_writer(self.rows, self._scores)
        fitted_learners, n_outputs = [], self._scores.shape[0]
        for first_output in range(0, n_outputs, self._n_outputs_per_step):
            outputs = range(first_output, min(first_output + self._n_outputs_per_step, n_outputs))
            for output, buffers in zip(outputs, self._output_buffers, strict=False):
                write_derivatives(output, *buffers)
                if self._scale_factors:
                    self.rows.backend.map_rows(
                        scale_derivatives, buffers, *buffers, *self._scale_factors[output]
                    )
                if (
                    output in self._last_rounds
                    and self.learner.round_index >= self._last_rounds[output]
                ):
                    buffers[0][...] = 0.0
            line_search = self._loss.make_line_search(self.rows, self._scores, outputs)
            derivatives = self._gradients[: len(outputs), ...], self._hessians[: len(outputs), ...]
            fitted = self.learner.fit_step(
                *derivatives, first_output, seed, self.learning_rate, line_search
            )
            self._update_scores(fitted[0], self.learning_rate)
            fitted_learners += fitted
        return Round(fitted_learners, self.learning_rate)

    def compute_loss(self, rows: Dataset, scores: Array) -> float:
        """Return the mean loss. Multiple regression targets are scaled by their initial losses."""
        if self._target_scaler and not self._loss.link.is_multilabel:
            return self._target_scaler.compute_relative_loss(rows, scores)
        return self._loss.compute_mean(rows, scores)

    def compute_row_weights(self, n_rounds: int) -> Array:
        """Return each row's absolute gradient after `n_rounds` rounds, summed over the outputs."""
        backend = self.rows.backend
        scores = (
            self.get_model()
            .truncate(n_rounds)
            .compute_scores(backend, self.features, self.rows.offsets)
        )
        write_derivatives = self._loss.make_derivative_writer(self.rows, scores)
        gradients, hessians = self._output_buffers[0]
        magnitudes = backend.zeros(len(self.rows), "float64")
        for output in range(scores.shape[0]):
            write_derivatives(output, gradients, hessians)
            magnitudes += backend.xp.abs(gradients)
        return magnitudes
