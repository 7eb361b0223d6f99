"""Conformal prediction intervals: a prediction plus two multiples of its expected error."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..backends.base import Backend, Namespace
from ..data.tables.table import ArrayTable
from ..features.encoding import Features
from ..kernels.layout import Array, HostArray
from ..parameters import OPEN_FRACTION
from .model import Model


class Variance(NamedTuple):
    """The variance of a target, up to a factor, as a polynomial in its predicted mean."""

    constant: float
    linear: float
    quadratic: float

    def compute_scale(self, xp: Namespace, means: Array) -> Array:
        """Return the square root of the variance at each mean."""
        if self == CONSTANT_VARIANCE:
            return 1.0
        means = xp.clip(means, 1e-100, 1e100)
        return xp.sqrt(self.constant + means * (self.linear + means * self.quadratic))


CONSTANT_VARIANCE = Variance(1.0, 0.0, 0.0)


@dataclass(frozen=True)
class Calibration:
    """The error model and the conformity scores from which prediction intervals are computed."""

    features: HostArray  # indices of the main model's features that the error model uses
    error_model: Model  # predicts the absolute error from `features` and the prediction; log link
    # [rank, lower or upper]: nested ranges of the residual over the predicted error. Each contains
    # zero, and one more validation row than the last.
    multipliers: HostArray
    lower_bound: float  # no interval extends below this, unless its prediction is lower
    variance: Variance  # the errors were divided by its square root
    # While the final model is being fitted: a trial model's mean error on the training rows.
    trial_error: float | None = None

    def get_multipliers(self, coverage: float) -> HostArray:
        """Return the range whose rank is the conformal quantile for `coverage`.

        By exchangeability, a new row is equally likely to have any rank.
        """
        if not OPEN_FRACTION.accepts(coverage):
            raise ValueError(f"coverage must be between 0 and 1, such as 0.9, but is {coverage!r}.")
        n_rows = len(self.multipliers)
        if (rank := math.ceil(coverage * (n_rows + 1) - 1e-9)) > n_rows:
            raise ValueError(
                f"coverage={coverage} needs more held-out rows than the {n_rows:,} that "
                f"this model has. The maximum coverage is {1 - 1 / (n_rows + 1):.4g}."
            )
        return self.multipliers[max(rank, 1) - 1]

    def compute_intervals(
        self, backend: Backend, features: Features, predictions: Array, multipliers: HostArray
    ) -> Array:
        """Return `[row, lower or upper]`: `predictions` plus `multipliers` times their error."""
        xp = backend.xp
        table = build_error_model_input(backend, features, self.features, predictions)
        scores = self.error_model.compute_scores(
            backend, self.error_model.encoding.read(table), None
        )
        errors = self.error_model.link.invert(xp, scores)
        scale = self.variance.compute_scale(xp, predictions)
        lower, upper = (
            xp.maximum(predictions + multiplier * errors * scale, self.lower_bound)
            for multiplier in multipliers.tolist()
        )
        return xp.stack([xp.minimum(lower, predictions), upper], axis=1)


def build_error_model_input(
    backend: Backend, features: Features, feature_indices: HostArray, predictions: Array
) -> ArrayTable:
    """Return the error model's input: the features in `feature_indices`, then the prediction."""
    matrix = backend.empty((features.n_rows, len(feature_indices) + 1), "float64")
    for values, sources, columns, first_row in features.compute_blocks(
        feature_indices, backend.block_bytes
    ):
        rows = slice(first_row, first_row + len(values))
        matrix[rows, columns] = backend.asarray(values[:, sources])
    matrix[:, -1] = predictions
    return ArrayTable(matrix)
