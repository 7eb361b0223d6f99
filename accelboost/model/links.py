"""Link functions, whose inverses convert scores `[output, row]` to row-major predictions."""

from enum import StrEnum

import numpy as np

from ..backends.base import Namespace
from ..kernels.jit.scalar_api import MAX_EXPONENT
from ..kernels.layout import Array

PROBABILITY_SHIFT = 0.5  # the probability of each of two classes at a score of zero


class Link(StrEnum):
    """How scores relate to predictions."""

    IDENTITY = "identity"
    LOG = "log"
    LOGIT = "logit"  # one score for two classes, otherwise one per class
    SIGMOID = "sigmoid"  # multilabel: the log-odds of each label
    # The probability of each class or, for two classes, of the second minus `PROBABILITY_SHIFT`.
    PROBABILITY = "probability"
    # Multilabel: the probability of each label minus `PROBABILITY_SHIFT`.
    LABEL_PROBABILITY = "label probability"
    SORTED = "sorted"  # several quantiles, which must not cross

    @property
    def is_multilabel(self) -> bool:
        """Whether each output is a separate label, which is predicted if its score is positive."""
        return self in (Link.SIGMOID, Link.LABEL_PROBABILITY)

    def get_shift(self, output_count: int) -> float:
        """Return the constant that converts a random forest's scores to probabilities."""
        is_binary = self is Link.PROBABILITY and output_count == 1
        return PROBABILITY_SHIFT if is_binary or self is Link.LABEL_PROBABILITY else 0.0

    def invert(self, xp: Namespace, scores: Array) -> Array:
        """Apply the inverse link to `scores`, and return predictions or class probabilities."""
        if self is Link.LOGIT:
            return _compute_softmax(xp, scores)
        if self is Link.PROBABILITY:
            class_scores = (
                xp.concat([PROBABILITY_SHIFT - scores, PROBABILITY_SHIFT + scores])
                if scores.shape[0] == 1
                else scores
            )
            return xp.clip(class_scores, 0.0, 1.0).T
        if self is Link.SIGMOID:
            scores = 1 / (1 + xp.exp(xp.minimum(-scores, MAX_EXPONENT)))
        elif self is Link.LABEL_PROBABILITY:
            scores = xp.clip(scores + PROBABILITY_SHIFT, 0.0, 1.0)
        elif self is Link.LOG:
            scores = xp.exp(xp.minimum(scores, MAX_EXPONENT))
        elif self is Link.SORTED:
            scores = xp.sort(scores, axis=0)
        return to_row_major(scores)


def to_row_major(scores: Array) -> Array:
    """Return `scores[output, row]` as `[row, output]`, or as `[row]` for a single output."""
    return scores[0, ...] if scores.shape[0] == 1 else scores.T


def get_class_indices(xp: Namespace, scores: Array) -> Array:
    """Return the index of each row's most probable class."""
    if scores.shape[0] == 1:
        return xp.asarray(scores[0, ...] > 0.0, dtype=xp.int64)
    return xp.argmax(scores, axis=0)


def _compute_softmax(xp: Namespace, scores: Array) -> Array:
    """Return `[row, class]` probabilities. A single output is the log-odds of the second class."""
    if xp is np and scores.size == 1:  # same result, without about 1 µs per array operation
        odds = float(np.exp(min(scores.item(), MAX_EXPONENT)))
        return np.array([[1.0 / (odds + 1.0), odds / (odds + 1.0)]])
    if scores.shape[0] == 1:
        odds = xp.exp(xp.minimum(scores[0, ...], MAX_EXPONENT))
        total = odds + 1.0
        probabilities = xp.empty((scores.shape[1], 2), dtype=scores.dtype, device=scores.device)
        probabilities[:, 0], probabilities[:, 1] = xp.reciprocal(total), odds / total
        return probabilities
    odds = xp.exp(scores - xp.max(scores, axis=0))
    return (odds / _sum_classes(xp, odds)).T


def _sum_classes(xp: Namespace, terms: Array) -> Array:
    """Sum `terms[class, row]` over the classes, sequentially.

    For a single row, NumPy's `sum` uses pairwise summation, which rounds differently.
    """
    if terms.shape[1] == 1:
        return xp.cumulative_sum(terms, axis=0)[-1, ...]
    return xp.sum(terms, axis=0)


def compute_log_softmax(xp: Namespace, scores: Array) -> Array:
    """Return `[row, class]` log-probabilities, accurate even if a probability rounds to 0 or 1."""
    if scores.shape[0] == 1:
        scores = xp.concat([xp.zeros_like(scores), scores])
    shifted = scores - xp.max(scores, axis=0)
    is_max = xp.astype(shifted == 0, scores.dtype)
    remainder = _sum_classes(xp, xp.exp(shifted) - is_max) + (xp.sum(is_max, axis=0) - 1)
    return (shifted - xp.log1p(remainder)).T
