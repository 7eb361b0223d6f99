"""Classification losses. Scores are log-odds: one for two classes, otherwise one per class."""

from typing import Any

import numpy as np
from scipy.special import logit

from ...backends.base import Namespace
from ...data.dataset import Dataset
from ...kernels.layout import Array
from ...model.links import MAX_EXPONENT, Link
from .base import MAX_LOG_STEP, DerivativeWriter, Loss, RowLoss

MAX_SCORE = MAX_EXPONENT - 20  # keeps a sum of exponentials finite
MIN_PRIOR = 1e-15
MAX_RESPONSE = 4.0  # caps LogitBoost's working response (Friedman, Hastie and Tibshirani 2000)


class ClassificationLoss(Loss):
    """The base class of binary and multiclass losses. Base scores come from the class priors."""

    link = Link.LOGIT
    well_scaled = True
    max_step = MAX_LOG_STEP

    def __init__(self, n_classes: int):
        self.n_classes = n_classes

    @classmethod
    def from_parameters(cls, parameters: Any, n_classes: int) -> Loss:
        return cls(n_classes)

    def count_outputs(self, rows: Dataset) -> int:
        return 1 if self.n_classes == 2 else self.n_classes

    def compute_base_scores(self, rows: Dataset) -> Array:
        if rows.offsets is not None:
            return super().compute_base_scores(rows)
        priors = rows.sum_weights_by_group(rows.targets[0, ...], self.n_classes) / rows.total_weight
        # A class absent from this fold gets a pseudocount of 0.5, unless its class weight is zero.
        is_possible = True if rows.class_weights is None else rows.class_weights > 0
        priors = np.where((priors == 0) & is_possible, 0.5 / rows.n_total, priors)
        log_priors = np.log(np.maximum(priors, MIN_PRIOR))
        if self.n_classes == 2:
            return log_priors[1:] - log_priors[0]
        return log_priors - log_priors.mean()


class BinaryLogLoss(ClassificationLoss, RowLoss):
    """Binary cross-entropy. `from_parameters` returns `SoftmaxLoss` for more than two classes."""

    bounded = True

    @classmethod
    def from_parameters(cls, parameters: Any, n_classes: int) -> Loss:
        return make_log_loss(n_classes)

    @staticmethod
    def value(xp: Namespace, label: Array, score: Array) -> Array:
        margin = xp.where(label == 1, score, -score)
        return xp.log1p(xp.exp(-xp.abs(margin))) + xp.maximum(-margin, 0.0)

    @staticmethod
    def derivatives(xp: Namespace, label: Array, score: Array) -> tuple[Array, Array]:
        odds = xp.exp(xp.minimum(xp.where(label == 1, score, -score), MAX_SCORE))
        error_probability = 1 / (1 + odds)
        gradient = xp.where(label == 1, -error_probability, error_probability)
        return gradient, error_probability * (odds * error_probability)


class MultilabelLogLoss(RowLoss):
    """Binary cross-entropy for each label of a multilabel target, with one score per label."""

    link = Link.SIGMOID
    well_scaled = bounded = True
    max_step = MAX_LOG_STEP
    value, derivatives = staticmethod(BinaryLogLoss.value), staticmethod(BinaryLogLoss.derivatives)

    def compute_base_scores(self, rows: Dataset) -> Array:
        if rows.offsets is not None:
            return super().compute_base_scores(rows)
        priors = [
            rows.mean(self.get_target(rows, label)) for label in range(self.count_outputs(rows))
        ]
        return logit(np.clip(priors, MIN_PRIOR, 1 - MIN_PRIOR))


class ExponentialLoss(ClassificationLoss, RowLoss):
    """The exponential loss of AdaBoost, for two classes."""

    @classmethod
    def from_parameters(cls, parameters: Any, n_classes: int) -> Loss:
        if n_classes > 2:
            raise ValueError(f"loss='exponential' needs two classes, but y has {n_classes}.")
        return cls(n_classes)

    @staticmethod
    def value(xp: Namespace, label: Array, score: Array) -> Array:
        return xp.exp(xp.minimum(xp.where(label == 1, -score, score) / 2, 60.0))

    @staticmethod
    def derivatives(xp: Namespace, label: Array, score: Array) -> tuple[Array, Array]:
        loss = xp.exp(xp.minimum(xp.where(label == 1, -score, score) / 2, 60.0))
        return xp.where(label == 1, -loss, loss) / 2, loss / 4


def _compute_odds(xp: Namespace, score: Array) -> Array:
    """Return exp(score), with `score` clipped to ±`MAX_SCORE`."""
    return xp.exp(xp.maximum(xp.minimum(score, MAX_SCORE), -MAX_SCORE))


def add_odds(xp: Namespace, total_odds: Array, score: Array) -> Array:
    return total_odds + _compute_odds(xp, score)


def compute_softmax_derivatives(
    xp: Namespace, label: Array, score: Array, total_odds: Array, class_index: int, damping: float
) -> tuple[Array, Array]:
    probability = _compute_odds(xp, score) / total_odds
    gradient = xp.where(label == class_index, probability - 1, probability)
    return gradient, damping * probability * (1 - probability)


def select_true_class_score(
    xp: Namespace, selected: Array, label: Array, score: Array, class_index: int
) -> Array:
    return xp.where(label == class_index, score, selected)


def compute_half_margin(xp: Namespace, label: Array, score: Array) -> Array:
    return xp.where(label == 1, score, -score) / 2


def compute_softmax_loss(xp: Namespace, true_class_score: Array, total_odds: Array) -> Array:
    return xp.log(total_odds) - xp.minimum(true_class_score, MAX_SCORE)


def compute_true_class_scores(rows: Dataset, scores: Array) -> Array:
    """Return each row's score for its true class, on a scale where the class scores sum to zero."""
    backend, labels = rows.backend, rows.targets[0, ...]
    if scores.shape[0] == 1:
        return backend.compute_rows(compute_half_margin, labels, scores[0, ...])
    selected = backend.zeros(len(rows), "float64")
    for label in range(scores.shape[0]):
        backend.map_rows(
            select_true_class_score, (selected,), selected, labels, scores[label, ...], label
        )
    return selected


class SoftmaxLoss(ClassificationLoss):
    """Multinomial cross-entropy, with a diagonal hessian."""

    bounded = True

    def _make_unweighted_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        labels, total_odds = rows.targets[0, ...], self._sum_odds(rows, scores)
        # All classes are updated at once, so an undamped diagonal step overshoots (Friedman 2001).
        damping = self.n_classes / (self.n_classes - 1)

        def write_derivatives(label: int, *buffers: Array) -> None:
            inputs = (labels, scores[label, ...], total_odds, label, damping)
            rows.backend.map_rows(compute_softmax_derivatives, buffers, *inputs)

        return write_derivatives

    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        total_odds = self._sum_odds(rows, scores)
        true_scores = compute_true_class_scores(rows, scores)
        return [rows.mean(rows.backend.compute_rows(compute_softmax_loss, true_scores, total_odds))]

    def _sum_odds(self, rows: Dataset, scores: Array) -> Array:
        total_odds = rows.backend.zeros(len(rows), "float64")
        for label in range(self.n_classes):
            rows.backend.map_rows(add_odds, (total_odds,), total_odds, scores[label, ...])
        return total_odds


def make_log_loss(n_classes: int) -> ClassificationLoss:
    return BinaryLogLoss(2) if n_classes == 2 else SoftmaxLoss(n_classes)


def clip_working_response(xp: Namespace, gradient: Array, hessian: Array) -> Array:
    """Return `hessian`, increased if necessary so that |gradient| / hessian <= `MAX_RESPONSE`."""
    return xp.maximum(hessian, xp.abs(gradient) / MAX_RESPONSE)


class LogitBoostLoss(ClassificationLoss):
    """Log loss with base scores of zero and a bounded working response (gradient / hessian)."""

    def __init__(self, n_classes: int):
        super().__init__(n_classes)
        self._log_loss = make_log_loss(n_classes)

    def compute_base_scores(self, rows: Dataset) -> Array:
        return np.zeros(self.count_outputs(rows))

    def _make_unweighted_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        write_log_loss_derivatives = self._log_loss._make_unweighted_writer(rows, scores)

        def write_derivatives(output: int, gradients: Array, hessians: Array) -> None:
            write_log_loss_derivatives(output, gradients, hessians)
            rows.backend.map_rows(clip_working_response, (hessians,), gradients, hessians)

        return write_derivatives

    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        return self._log_loss.compute_output_losses(rows, scores)
