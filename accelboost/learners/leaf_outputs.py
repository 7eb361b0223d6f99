"""Transforms a weak learner's raw predictions, `[leaf, width]`, into score increments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.layout import Array

ALGORITHMS = ("samme", "real", "gentle", "logit")
MIN_PROBABILITY = 1e-7  # class probabilities are clipped to this before the logarithm

# The name of a transform and its arguments. It uses built-in types, because it is pickled.
type Transform = tuple[Any, ...]


def _compute_discrete_scores(probabilities: Array) -> Array:
    return np.eye(probabilities.shape[1])[np.argmax(probabilities, axis=1)]


def _compute_real_scores(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, MIN_PROBABILITY))


def _compute_gentle_scores(probabilities: Array) -> Array:
    return probabilities.shape[1] * probabilities


_CLASS_SCORES = {
    "samme": _compute_discrete_scores,
    "real": _compute_real_scores,
    "gentle": _compute_gentle_scores,
}


def _compute_votes(algorithm: str, vote: float, probabilities: Array) -> Array:
    """Return AdaBoost's score increments for leaves with these class `probabilities`."""
    scores = _CLASS_SCORES[algorithm](probabilities)
    if scores.shape[1] == 2:
        return vote * (scores[:, 1:] - scores[:, :1])
    return vote * (scores - scores.mean(axis=1, keepdims=True))


_TRANSFORMS: dict[str, Callable[..., Array]] = {
    "scale": np.multiply,
    "shift": np.add,
    "vote": _compute_votes,
}


def apply_transform(values: Array, transform: Transform) -> Array:
    """Return `values` after applying `transform`, a tuple of a name and arguments."""
    name, *arguments = transform
    return _TRANSFORMS[name](*arguments, values)
