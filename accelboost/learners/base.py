"""The weak learner interface that boosting loops use, for trees and scikit-learn estimators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..backends.base import Backend
from ..data.dataset import Dataset
from ..features.encoding import Features
from ..kernels.layout import Array
from ..kernels.ops.routing import add_leaf_values
from ..model.model import Ensemble
from .leaf_outputs import Transform, apply_transform


@dataclass
class FittedLearner:
    """A fitted weak learner, which predicts for each training row the `values` of its leaf.

    A learner that is not a tree treats each row as a separate leaf.
    """

    structure: Any  # opaque outside the learner that fitted it
    values: Array  # float64[leaf, width], on the host
    error: float  # the weighted fraction of rows with the wrong class or sign
    output: int = 0  # the first output that it predicts
    transforms: list[Transform] = field(default_factory=list)  # applied to `values` so far

    def scale(self, factor: float) -> None:
        self.transform("scale", factor)

    def shift(self, amount: float) -> None:
        self.transform("shift", amount)

    def transform(self, *transform: Any) -> None:
        """Apply a transform, given as its name and arguments, to `values`, and record it."""
        self.values = apply_transform(self.values, transform)
        self.transforms.append(transform)


class Learner(ABC):
    """Fits weak learners to one training set, and collects them into an ensemble."""

    leaves: Array  # int32[row]: each training row's leaf in the latest fitted learner
    round_index = 0  # the index of the current round

    def __init__(self, rows: Dataset):
        self.rows = rows

    def update_scores(self, fitted: FittedLearner, scores: Array) -> None:
        """Add the predictions of `fitted`, the latest fitted learner, to the training `scores`."""
        add_values(self.rows.backend, self.leaves, fitted, scores)

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the device, and populate the fitted learners that are still placeholders."""

    @abstractmethod
    def bind_update_scores(self, features: Features) -> Callable[[FittedLearner, Array], None]:
        """Return the equivalent of `update_scores` for the rows of `features`.

        Like `update_scores`, the returned function must be called before the next fit.
        """

    @abstractmethod
    def build_ensemble(self, rounds: Sequence[Sequence[FittedLearner]]) -> Ensemble:
        """Build an ensemble from the fitted learners of each round."""


class ClassLearner(Learner):
    """A learner that is fitted to weighted class labels."""

    @abstractmethod
    def fit(self, weights: Array, seed: int) -> FittedLearner:
        """Fit the weighted labels. The result's values are each leaf's class probabilities."""

    def find_leaves(self) -> Array:
        """Return `leaves`, computing it first if `fit` did not."""
        return self.leaves


class GradientLearner(Learner):
    """A learner that is fitted to the gradients and hessians of a loss."""

    width = 1  # outputs that share a fitted learner
    stack_size = 1  # the maximum number of learners that one `fit_step` fits
    factors: Array  # [width, gradient or hessian]: the scale already applied to derivatives

    @abstractmethod
    def fit(
        self, gradients: Array, hessians: Array, output: int, seed: int, refit: Any = None
    ) -> FittedLearner:
        """Fit a Newton step to derivatives of shape `[width, row]`.

        `refit(leaves, values)`, if given, returns replacement leaf values, as from a line search.
        """

    def fit_step(
        self,
        gradients: Array,
        hessians: Array,
        output: int,
        seed: int,
        learning_rate: float,
        refit: Any,
    ) -> list[FittedLearner]:
        """Fit a learner to each `width` outputs, and scale its values by `learning_rate`.

        The results may be placeholders until `synchronize`. Passing the first result to
        `update_scores` adds the predictions of all of them.
        """
        fitted = self.fit(gradients, hessians, output, seed, refit)
        fitted.scale(learning_rate)
        return [fitted]


def add_values(backend: Backend, leaves: Array, fitted: FittedLearner, scores: Array) -> None:
    """Add `fitted.values[leaves]` to the outputs of `scores` that `fitted` predicts."""
    values, first_output = fitted.values, fitted.output
    output_scores = scores[first_output : first_output + values.shape[1], ...]
    backend.run(add_leaf_values, scores.shape[1], leaves, backend.asarray(values), output_scores)
