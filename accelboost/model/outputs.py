"""Converts a model's scores `[output, row]` after `n_rounds` rounds to per-row results."""

from collections.abc import Callable

import numpy as np

from ..backends.base import Backend
from ..kernels.layout import Array
from . import links
from .links import Link
from .model import Model

type Output = Callable[[Model, Backend, Array, int], Array]


def compute_raw_scores(model: Model, backend: Backend, scores: Array, n_rounds: int) -> Array:
    """Return the scores in row-major layout, without the inverse link."""
    return links.to_row_major(scores)


def compute_predictions(model: Model, backend: Backend, scores: Array, n_rounds: int) -> Array:
    """Return a regressor's predictions."""
    return model.link.invert(backend.xp, scores)


def compute_labels(model: Model, backend: Backend, scores: Array, n_rounds: int) -> Array:
    """Return each row's predicted label, or an indicator matrix for a multilabel model.

    Non-numeric labels are returned on the host.
    """
    if model.link.is_multilabel:
        return backend.xp.astype(scores.T > 0, backend.xp.int64)
    assert model.classes is not None
    class_indices = links.get_class_indices(backend.xp, scores)
    if model.n_classes == 1:
        class_indices *= 0
    if model.classes.dtype.kind in "biuf" and backend.xp is not np:
        return backend.xp.take(backend.asarray(model.classes), class_indices)
    return model.classes[backend.to_host(class_indices)]


def compute_probabilities(model: Model, backend: Backend, scores: Array, n_rounds: int) -> Array:
    """Return the probability of each class or label, as `[row, class]`."""
    if model.n_classes == 1:
        return backend.xp.ones_like(scores.T)
    return model.link.invert(backend.xp, scores)


def compute_log_probabilities(
    model: Model, backend: Backend, scores: Array, n_rounds: int
) -> Array:
    """Return the log-probability of each class or label, as `[row, class]`."""
    if model.n_classes == 1:
        return backend.xp.zeros_like(scores.T)
    if model.link is Link.SIGMOID:
        return -backend.xp.logaddexp(0.0, -scores).T
    if model.link in (Link.PROBABILITY, Link.LABEL_PROBABILITY):
        with np.errstate(divide="ignore"):
            return backend.xp.log(model.link.invert(backend.xp, scores))
    return links.compute_log_softmax(backend.xp, scores)


def compute_decision_values(model: Model, backend: Backend, scores: Array, n_rounds: int) -> Array:
    """Return the values of `decision_function`."""
    if model.n_classes == 1:
        return backend.xp.zeros_like(scores.T)
    return links.to_row_major(scores) * model.get_decision_scale(n_rounds)
