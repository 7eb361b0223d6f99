"""Regression losses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backends.base import Namespace
from ...data.dataset import Dataset
from ...kernels.layout import Array
from ...model.links import Link
from .base import MAX_LOG_STEP, DerivativeWriter, LineSearch, Loss, RowLoss

HUBER_QUANTILE = 0.9
MIN_RESIDUAL = 0.2  # as a fraction of the median one, in the weights of least squares


def get_requested_quantiles(parameters: Any) -> list[float]:
    """Return the `quantile` parameter as a list, which is empty if it is None or absent."""
    requested = getattr(parameters, "quantile", None)
    return [] if requested is None else np.ravel(requested).tolist()


def compute_difference(xp: Namespace, a: Array, b: Array) -> Array:
    return a - b


def compute_absolute_difference(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.abs(a - b)


def clip_magnitude(xp: Namespace, value: Array, limit: Array) -> Array:
    return xp.minimum(xp.maximum(value, -limit), limit)


def _subtract_offset(rows: Dataset, target: Array, output: int) -> Array:
    return target if rows.offsets is None else target - rows.offsets[output, ...]


class SquaredError(RowLoss):
    """Half the squared error."""

    unit_hessian = is_quadratic = True

    @staticmethod
    def value(xp: Namespace, target: Array, score: Array) -> Array:
        return (score - target) * (score - target) / 2

    @staticmethod
    def derivatives(xp: Namespace, target: Array, score: Array) -> tuple[Array, Any]:
        return score - target, 1.0

    def compute_base_scores(self, rows: Dataset) -> Array:
        outputs = range(self.count_outputs(rows))
        return np.array(
            [
                rows.mean(_subtract_offset(rows, self.get_target(rows, output), output))
                for output in outputs
            ]
        )


class Quantile(RowLoss):
    """The pinball loss, at one level or, for a single target, at multiple levels."""

    unit_hessian = well_scaled = True

    def __init__(self, levels: Sequence[float] = (0.5,)):
        self.levels = [float(level) for level in levels]
        self.link = Link.SORTED if len(levels) > 1 else Link.IDENTITY

    @classmethod
    def from_parameters(cls, parameters: Any, n_classes: int) -> Loss:
        levels = get_requested_quantiles(parameters)
        if not levels or levels != sorted(set(levels)):
            raise ValueError(
                "loss='quantile' needs quantile to be a level or ascending levels, "
                f"but it is {parameters.quantile!r}."
            )
        loss = cls(levels)
        loss.quantiles = levels
        return loss

    @staticmethod
    def value(xp: Namespace, target: Array, score: Array, level: float) -> Array:
        return xp.maximum(level * (target - score), (1 - level) * (score - target))

    @staticmethod
    def derivatives(xp: Namespace, target: Array, score: Array, level: float) -> tuple[Array, Any]:
        residual_sign = xp.sign(score - target)
        return xp.where(residual_sign > 0, (1 - level) * residual_sign, level * residual_sign), 1.0

    def get_parameters(self, output: int) -> tuple[Any, ...]:
        return (self._get_level(output),)

    def _get_level(self, output: int) -> float:
        return self.levels[min(output, len(self.levels) - 1)]

    def count_outputs(self, rows: Dataset) -> int:
        return max(len(self.levels), super().count_outputs(rows))

    def check_targets(self, rows: Dataset, argument_name: str) -> None:
        if min(len(self.levels), rows.targets.shape[0]) > 1:
            raise ValueError(
                f"Multiple quantiles need one target, but {argument_name} has "
                f"{rows.targets.shape[0]} columns."
            )

    def compute_base_scores(self, rows: Dataset) -> Array:
        base = np.zeros(self.count_outputs(rows))
        for output in range(len(base)):
            target = _subtract_offset(rows, self.get_target(rows, output), output)
            for _ in range(2):  # quantiles are float32, so a second pass corrects the rounding
                correction = rows.compute_quantiles(
                    target - float(base[output]), self._get_level(output), None, 1
                )
                base[output] += float(correction[0])
        return base

    def make_newton_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        """Use the hessians of iteratively reweighted least squares: gradient over residual."""
        xp, write_derivatives = rows.backend.xp, self.make_derivative_writer(rows, scores)

        def write_reweighted(output: int, gradients: Array, hessians: Array) -> None:
            write_derivatives(output, gradients, hessians)
            residuals = xp.abs(self.get_target(rows, output) - scores[output, ...])
            median = float(
                rows.compute_quantiles(xp.astype(residuals, xp.float32), 0.5, None, 1)[0]
            )
            residuals = xp.maximum(
                residuals, MIN_RESIDUAL * (median or rows.mean(residuals)) or 1.0
            )
            hessians[...] = xp.astype(xp.abs(gradients) / residuals, xp.float32)

        return write_reweighted

    def make_line_search(self, rows: Dataset, scores: Array, outputs: range) -> LineSearch:
        def search_steps(leaves: Array, steps: Array) -> Array:
            values = []
            for output in outputs:
                inputs = (self.get_target(rows, output), scores[output, ...])
                residuals = rows.backend.compute_rows(compute_difference, *inputs, dtype="float32")
                values.append(
                    self._compute_leaf_values(rows, residuals, output, leaves, len(steps))
                )
            return np.stack(values, axis=1)

        return search_steps

    def _compute_leaf_values(
        self, rows: Dataset, residuals: Array, output: int, leaves: Array, n_leaves: int
    ) -> Array:
        """Return each leaf's weighted quantile of `residuals`, on the host."""
        return rows.backend.to_host(
            rows.compute_quantiles(residuals, self._get_level(output), leaves, n_leaves)
        )


class AbsoluteError(Quantile):
    """The absolute error, which is twice the pinball loss at level 0.5."""

    @classmethod
    def from_parameters(cls, parameters: Any, n_classes: int) -> Loss:
        return cls()

    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        return [2 * mean for mean in super().compute_output_losses(rows, scores)]


class Huber(Quantile):
    """The Huber loss: quadratic for absolute residuals up to delta, and linear beyond it.

    Delta is a quantile of the absolute residuals, recomputed in every round (Friedman 2001).
    """

    well_scaled = False

    def __init__(self, level: float = HUBER_QUANTILE):
        super().__init__()
        self._delta_level = float(level)
        self._deltas: list[Array] = []

    @classmethod
    def from_parameters(cls, parameters: Any, n_classes: int) -> Loss:
        return cls(*get_requested_quantiles(parameters))

    @staticmethod
    def value(xp: Namespace, target: Array, score: Array, delta: Array) -> Array:
        clipped_error = xp.minimum(xp.abs(score - target), delta)
        return clipped_error * (xp.abs(score - target) - clipped_error / 2)

    @staticmethod
    def derivatives(xp: Namespace, target: Array, score: Array, delta: Array) -> tuple[Array, Any]:
        return clip_magnitude(xp, score - target, delta), 1.0

    def get_parameters(self, output: int) -> tuple[Any, ...]:
        return (self._deltas[output],)

    def _make_unweighted_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        self._update_deltas(rows, scores)
        return super()._make_unweighted_writer(rows, scores)

    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        self._update_deltas(rows, scores)
        return super().compute_output_losses(rows, scores)

    def _update_deltas(self, rows: Dataset, scores: Array) -> None:
        xp, self._deltas = rows.backend.xp, []
        for output in range(scores.shape[0]):
            inputs = (self.get_target(rows, output), scores[output, ...])
            absolute_residuals = rows.backend.compute_rows(
                compute_absolute_difference, *inputs, dtype="float32"
            )
            delta = rows.compute_quantiles(absolute_residuals, self._delta_level, None, 1)
            # If most residuals are zero, so is delta, which would zero every gradient.
            self._deltas.append(xp.where(delta > 0, delta, xp.inf))

    def _compute_leaf_values(
        self, rows: Dataset, residuals: Array, output: int, leaves: Array, n_leaves: int
    ) -> Array:
        """Return each leaf's median residual plus the mean clipped deviation from that median."""
        backend = rows.backend
        medians = rows.compute_quantiles(residuals, 0.5, leaves, n_leaves)
        deviations = backend.xp.astype(residuals, backend.xp.float64)
        rows.add_by_group(-medians, leaves, deviations)
        backend.map_rows(clip_magnitude, (deviations,), deviations, self._deltas[output])
        weights = np.maximum(rows.sum_weights_by_group(leaves, n_leaves), np.finfo(float).tiny)
        return (
            backend.to_host(medians)
            + rows.sum_by_group(rows.apply_weights(deviations), leaves, n_leaves) / weights
        )


class Tweedie(RowLoss):
    """Half the Tweedie deviance (variance mean**power) with a log link; 1 < power < 2."""

    link = Link.LOG
    well_scaled = True
    max_step = MAX_LOG_STEP / 5
    name = "tweedie"
    fixed_power: float | None = None

    def __init__(self, power: float = 1.5):
        self.power = self.fixed_power or float(power)

    @classmethod
    def from_parameters(cls, parameters: Any, n_classes: int) -> Loss:
        return cls(parameters.power)

    @staticmethod
    def value(xp: Namespace, target: Array, score: Array, power: float) -> Array:
        saturated_term = target ** (2 - power) / ((1 - power) * (2 - power))
        mean_term, target_term = xp.exp((2 - power) * score), target * xp.exp((1 - power) * score)
        return saturated_term + mean_term / (2 - power) - target_term / (1 - power)

    @staticmethod
    def derivatives(
        xp: Namespace, target: Array, score: Array, power: float
    ) -> tuple[Array, Array]:
        mean_term = xp.exp((2 - power) * score)
        target_term = xp.multiply(target, xp.exp((1 - power) * score))
        return mean_term - target_term, (2 - power) * mean_term + (power - 1) * target_term

    def get_parameters(self, output: int) -> tuple[Any, ...]:
        return (self.power,)

    def check_targets(self, rows: Dataset, argument_name: str) -> None:
        min_target = min(
            rows.min(rows.targets[output, ...]) for output in range(rows.targets.shape[0])
        )
        if min_target < 0 or (min_target == 0 and self.power == 2):
            requirement = "above zero" if self.power == 2 else "of zero or more"
            raise ValueError(
                f"loss={self.name!r} needs targets {requirement}, "
                f"but {argument_name} holds {min_target}."
            )

    def compute_base_scores(self, rows: Dataset) -> Array:
        xp, base = rows.backend.xp, []
        for output in range(self.count_outputs(rows)):
            target, exposure = self.get_target(rows, output), 1.0
            if rows.offsets is not None:
                target = target * xp.exp((1 - self.power) * rows.offsets[output, ...])
                exposure = rows.mean(xp.exp((2 - self.power) * rows.offsets[output, ...]))
            if (mean := rows.mean(target)) == 0:
                raise ValueError(
                    f"loss={self.name!r} needs a target above zero, but y is all zeros."
                )
            base.append(np.log(mean / exposure))
        return np.array(base)


class Poisson(Tweedie):
    """Half the Poisson deviance with a log link."""

    name = "poisson"
    fixed_power = 1.0

    @staticmethod
    def value(xp: Namespace, target: Array, score: Array, power: float) -> Array:
        return target * (xp.log(xp.maximum(target, 1e-300)) - score - 1) + xp.exp(score)

    @staticmethod
    def derivatives(
        xp: Namespace, target: Array, score: Array, power: float
    ) -> tuple[Array, Array]:
        mean = xp.exp(score)
        return mean - target, mean


class Gamma(Tweedie):
    """Half the gamma deviance with a log link."""

    name = "gamma"
    fixed_power = 2.0

    @staticmethod
    def value(xp: Namespace, target: Array, score: Array, power: float) -> Array:
        return score - xp.log(target) + target * xp.exp(-score) - 1

    @staticmethod
    def derivatives(
        xp: Namespace, target: Array, score: Array, power: float
    ) -> tuple[Array, Array]:
        ratio = xp.multiply(target, xp.exp(-score))
        return 1 - ratio, ratio
