"""Losses for right-censored event times. A higher score means an earlier event."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from ...backends.base import Namespace
from ...data.dataset import Dataset
from ...kernels.layout import Array, HostArray
from ...model.survival import BaselineHazard
from .base import MAX_LOG_STEP, DerivativeWriter, Loss, make_constant_scores

MAX_TIMES = 4096  # with more distinct event times, adjacent times are treated as tied
MAX_TIE_TERMS = 16  # Efron's sum over more tied events is approximated with this many terms
MIN_LOG_RISK = -36.0  # relative to the maximum, so no row underflows in a fixed-point sum
CENSORED, EVENT = 0, 1


class SurvivalLoss[Prepared](Loss):
    """The base class of survival losses, which caches each dataset's preprocessed times."""

    well_scaled = True
    max_step = MAX_LOG_STEP / 5

    def __init__(self) -> None:
        self._cache: list[tuple[Dataset, Prepared]] = []

    def get_preprocessed_times(self, rows: Dataset) -> Prepared:
        """Return the preprocessed times of `rows`, which are cached by the identity of `rows`."""
        if not any(cached_rows is rows for cached_rows, _ in self._cache):
            self._cache.append((rows, self._preprocess_times(rows)))
        return next(prepared for cached_rows, prepared in self._cache if cached_rows is rows)

    @abstractmethod
    def _preprocess_times(self, rows: Dataset) -> Prepared:
        """Return the data derived from the times of `rows` that every round reuses."""

    @abstractmethod
    def estimate_baseline(self, rows: Dataset, scores: Array) -> BaselineHazard:
        """Estimate the baseline hazard from the `scores` of the training rows."""


def compute_relative_risk(xp: Namespace, score: Array, max_score: float) -> Array:
    return xp.exp(xp.maximum(score - max_score, MIN_LOG_RISK))


def compute_cox_derivatives(
    xp: Namespace, event: Array, risk: Array, hazard: Array
) -> tuple[Array, Array]:
    expected = xp.multiply(risk, hazard)
    return expected - event, expected


class RiskSets:
    """The risk set at each event time.

    Ties follow Efron (1977): for the `k`th of `d` tied events, `k / d` of their total risk is
    removed from the risk set. Each such step is a *term* of the partial likelihood.
    """

    def __init__(self, rows: Dataset, times: HostArray):
        self._rows, is_event = rows, rows.backend.to_host(rows.events) == EVENT
        self.times = _select_event_times(
            np.concatenate(rows.communicator.allgather(times[is_event]))
        )
        # A row's bin is 2 * (the number of event times at or before its time) + its event flag.
        bins = 2 * np.searchsorted(self.times, times, "right") + is_event
        self.row_bins = rows.backend.asarray(bins.astype(np.int32))
        self._n_bins = 2 * len(self.times) + 2
        counts = rows.communicator.allreduce_sum(np.bincount(bins, minlength=self._n_bins))[3::2]
        weights = rows.sum_weights_by_group(self.row_bins, self._n_bins)[3::2]
        n_terms = np.minimum(counts, MAX_TIE_TERMS)
        self._time_of_term = time_indices = np.repeat(np.arange(len(counts)), n_terms)
        tie_ranks = np.arange(len(time_indices)) - (np.cumsum(n_terms) - n_terms)[time_indices]
        midpoints = (tie_ranks + 0.5) / n_terms[time_indices]
        self._removed_fractions = midpoints - 0.5 / counts[time_indices]
        self.term_weights = (weights / n_terms)[time_indices]

    def sum_risk_sets(self, risks: Array) -> HostArray:
        """Return the total weighted risk in the risk set of each term."""
        sums = self._rows.sum_by_group(
            self._rows.apply_weights(risks), self.row_bins, self._n_bins
        )[2:]
        totals, time_indices = np.cumsum(sums[::-1])[::-2], self._time_of_term
        return np.maximum(
            totals[time_indices] - self._removed_fractions * sums[EVENT::2][time_indices],
            math.exp(MIN_LOG_RISK),
        )

    def compute_cumulative_hazards(self, risks: Array) -> HostArray:
        """Return the cumulative hazard per unit of risk, as `[event times reached, event flag]`."""
        increments, time_indices = self.term_weights / self.sum_risk_sets(risks), self._time_of_term
        hazards = np.zeros((len(self.times) + 1, 2))
        hazards[1:] = np.cumsum(np.bincount(time_indices, increments, len(self.times)))[:, None]
        hazards[1:, EVENT] -= np.bincount(
            time_indices, increments * self._removed_fractions, len(self.times)
        )
        return hazards

    def compute_log_hazards(self, risks: Array) -> HostArray:
        """Return the log of the cumulative hazard at each event time."""
        return np.log(
            np.maximum(self.compute_cumulative_hazards(risks)[1:, CENSORED], np.finfo(float).tiny)
        )


def _select_event_times(times: HostArray) -> HostArray:
    """Return the distinct `times`, reduced to at most `MAX_TIMES` evenly spaced quantiles."""
    if len(distinct_times := np.unique(times)) <= MAX_TIMES:
        return distinct_times
    return np.unique(np.sort(times)[np.arange(MAX_TIMES) * len(times) // MAX_TIMES])


class Cox(SurvivalLoss[RiskSets]):
    """The Cox proportional hazards partial likelihood. A score is a log hazard ratio."""

    def _preprocess_times(self, rows: Dataset) -> RiskSets:
        return RiskSets(rows, rows.backend.to_host(rows.targets[0, ...]))

    def compute_base_scores(self, rows: Dataset) -> Array:
        return np.zeros(1)

    def _compute_relative_risks(self, rows: Dataset, scores: Array) -> tuple[Array, float]:
        """Return each row's risk relative to the maximum risk, and the maximum score."""
        max_score = rows.max(scores[0, ...])
        return rows.backend.compute_rows(
            compute_relative_risk, scores[0, ...], max_score
        ), max_score

    def _make_unweighted_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        backend, risk_sets = rows.backend, self.get_preprocessed_times(rows)
        risks, _ = self._compute_relative_risks(rows, scores)
        hazards = backend.zeros(len(rows), "float64")
        rows.add_by_group(
            backend.asarray(risk_sets.compute_cumulative_hazards(risks).ravel()),
            risk_sets.row_bins,
            hazards,
        )
        return lambda _, *buffers: backend.map_rows(
            compute_cox_derivatives, buffers, rows.events, risks, hazards
        )

    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        risk_sets = self.get_preprocessed_times(rows)
        risks, max_score = self._compute_relative_risks(rows, scores)
        log_risk_set_term = (
            float(np.sum(risk_sets.term_weights * np.log(risk_sets.sum_risk_sets(risks))))
            / rows.total_weight
        )
        return [log_risk_set_term - rows.mean(rows.events * (scores[0, ...] - max_score))]

    def estimate_baseline(self, rows: Dataset, scores: Array) -> BaselineHazard:
        risk_sets = self.get_preprocessed_times(rows)
        risks, max_score = self._compute_relative_risks(rows, scores)
        return BaselineHazard(
            risk_sets.times, risk_sets.compute_log_hazards(risks) - max_score, is_accelerated=False
        )


def compute_aft_loss(
    xp: Namespace, log_time: Array, event: Array, score: Array, scale: float
) -> Array:
    """Return the negative log-likelihood of a log-logistic time, up to a constant."""
    z = (log_time + score) / scale
    return (1 + event) * (xp.log1p(xp.exp(-xp.abs(z))) + xp.maximum(z, 0.0)) - event * z


def compute_aft_derivatives(
    xp: Namespace, log_time: Array, event: Array, score: Array, scale: float
) -> tuple[Array, Array]:
    """Return the gradient and hessian of `compute_aft_loss`, multiplied by `scale` squared.

    The exact hessian vanishes far from a row's time. An event therefore gets the expected hessian,
    1/3, and a censored row at least `event_probability` / 3.
    """
    event_probability = 1 / (1 + xp.exp(xp.minimum(-(log_time + score) / scale, -MIN_LOG_RISK)))
    gradient = xp.where(event == 1, 2 * event_probability - 1, event_probability)
    censored_hessian = event_probability * xp.maximum(1 - event_probability, 1 / 3)
    return scale * gradient, xp.where(event == 1, 1 / 3, censored_hessian)


def _fit_logistic(rows: Dataset, log_times: Array) -> tuple[float, float]:
    """Return the maximum likelihood location and scale of censored `log_times`, once binned."""
    xp, min_log_time = rows.backend.xp, rows.min(log_times)
    log_time_range = rows.max(log_times) - min_log_time or 1.0
    bins = (
        2 * xp.floor((log_times - min_log_time) * (MAX_TIMES / log_time_range) + 0.5) + rows.events
    )
    weights = (
        rows.sum_weights_by_group(xp.astype(bins, xp.int32), 2 * MAX_TIMES + 2) / rows.total_weight
    )
    time_bins, events = np.divmod(occupied_bins := np.flatnonzero(weights), 2)

    def compute_loss(parameters: HostArray) -> float:
        values = compute_aft_loss(
            np, time_bins / MAX_TIMES, events, -parameters[0], math.exp(parameters[1])
        )
        return float(np.sum(weights[occupied_bins] * (values + events * parameters[1])))

    location, log_scale = minimize(compute_loss, [0.5, -2.0], bounds=[(-1, 5), (-6, 0)]).x
    return min_log_time + log_time_range * float(location), log_time_range * math.exp(log_scale)


class AcceleratedFailureTime(SurvivalLoss[Array]):
    """The log-logistic accelerated failure time loss. A score is minus the log median time."""

    # The location and scale of the log times, fitted on the first dataset that is preprocessed.
    _location_and_scale: tuple[float, ...] = ()

    def check_targets(self, rows: Dataset, argument_name: str) -> None:
        if rows.min(rows.targets[0, ...]) == 0:
            raise ValueError(
                f"loss='aft' needs times above zero, but {argument_name} has a time of 0. "
                "Add half a unit to every time, or use loss='cox'."
            )

    def _preprocess_times(self, rows: Dataset) -> Array:
        """Return the log times, computed on the host because devices round `log` differently."""
        log_times = rows.backend.asarray(np.log(rows.backend.to_host(rows.targets[0, ...])))
        self._location_and_scale = self._location_and_scale or _fit_logistic(rows, log_times)
        return log_times

    def _get_inputs(self, rows: Dataset, scores: Array) -> tuple[Any, ...]:
        return (
            self.get_preprocessed_times(rows),
            rows.events,
            scores[0, ...],
            self._location_and_scale[1],
        )

    def compute_base_scores(self, rows: Dataset) -> Array:
        self.get_preprocessed_times(rows)
        start = np.array([-self._location_and_scale[0]])
        if rows.offsets is None:
            return start
        return start + super().compute_base_scores(
            replace(rows, offsets=make_constant_scores(rows, start))
        )

    def _make_unweighted_writer(self, rows: Dataset, scores: Array) -> DerivativeWriter:
        inputs = self._get_inputs(rows, scores)
        return lambda _, *buffers: rows.backend.map_rows(compute_aft_derivatives, buffers, *inputs)

    def compute_output_losses(self, rows: Dataset, scores: Array) -> list[float]:
        return [
            rows.mean(rows.backend.compute_rows(compute_aft_loss, *self._get_inputs(rows, scores)))
        ]

    def estimate_baseline(self, rows: Dataset, scores: Array) -> BaselineHazard:
        """Estimate a nonparametric baseline hazard from the times multiplied by exp(score)."""
        backend = rows.backend
        log_times = backend.to_host(self.get_preprocessed_times(rows) + scores[0, ...])
        risk_sets = RiskSets(rows, log_times)
        log_hazards = risk_sets.compute_log_hazards(backend.asarray(np.ones(len(rows))))
        return BaselineHazard(np.exp(risk_sets.times), log_hazards, is_accelerated=True)


SURVIVAL_LOSSES: dict[str, type[SurvivalLoss[Any]]] = {"cox": Cox, "aft": AcceleratedFailureTime}
