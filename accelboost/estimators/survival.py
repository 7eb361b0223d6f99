"""Gradient boosting for survival analysis."""

from functools import partial
from typing import Any

import numpy as np

from .. import parameters as p
from ..backends.base import Backend
from ..backends.communicator import Communicator
from ..backends.cpu.backend import CpuBackend, to_numpy
from ..boosting.losses.survival import SURVIVAL_LOSSES
from ..boosting.metrics import compute_concordance_index
from ..data.dataset import Dataset
from ..data.fit_data import FitData, read_rows
from ..data.tables.opening import as_array, is_dask, open_table
from ..data.targets import convert_to_days, read_survival
from ..docstrings import document_parameters
from ..kernels.layout import Array, HostArray
from ..model.links import Link
from ..model.model import Model
from ..model.survival import BaselineHazard
from ..parameters import parameter
from ..storage.estimator import EstimatorSpec
from ..training.survival import SurvivalTrainer
from ..tuning.gradient import GradientTuner
from .gradient import BaseGradientBoosting
from .mixins import NumericPredictMixin
from .registry import register_estimator


@register_estimator
class GradientBoostingSurvival(NumericPredictMixin, BaseGradientBoosting):
    """Gradient boosted trees for survival analysis of right-censored time-to-event data.

    `y` has two columns or two fields: the event indicator, then the time of the event or of
    censoring (the last observation). `predict` returns a risk score, which is higher for earlier
    events.

    Examples
    --------
    >>> from accelboost import GradientBoostingSurvival
    >>> X = [[age] for age in range(20, 80)]
    >>> y = [[age % 3 > 0, 90 - age] for (age,) in X]  # the event, and then the time
    >>> model = GradientBoostingSurvival(n_estimators=20).fit(X, y)
    >>> model.predict_survival_function(X[:3], times=[10, 40]).shape
    (3, 2)
    """

    loss: str = parameter(
        "cox",
        p.one_of(*SURVIVAL_LOSSES),
        'The loss function to minimize: `"cox"` for proportional hazards, or `"aft"` for an '
        "accelerated failure time model.",
    )
    scoring: str | None = parameter(
        None,
        p.NONE | p.one_of("loss", "concordance"),
        'The metric to evaluate after each round: `"loss"` or `"concordance"`.',
    )

    _spec = EstimatorSpec(
        "gradient boosting survival", (Link.IDENTITY,), is_single_output=True, has_settings=True
    )

    @document_parameters
    def predict_survival_function(self, X: Any, times: Any, *, offset: Any = None) -> Array:
        """Predict each row's survival probability at each of `times`.

        Parameters
        ----------
        times : array-like of shape (n_times,)
            Non-negative times, in the unit of the times in `y`. If those were durations, pass
            durations or numbers of days.

        Returns
        -------
        array of shape (n_rows, n_times)
            The probability that a row has no event up to and including each time.
        """
        if (baseline := self._fitted_result.baseline) is None:
            raise ValueError(
                "A checkpoint has no survival curves, because the baseline hazard is estimated at "
                "the end of a fit. Finish the fit with warm_start=True."
            )
        output = partial(_compute_survival_curves, baseline, _read_times(times, baseline))
        return self._predict(output, X, offset)

    @document_parameters
    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the fraction of comparable pairs whose higher-risk row has its event first.

        Parameters
        ----------
        y : array-like of shape (n_rows, 2)
            Each row's event indicator, then its time.

        Returns
        -------
        float
            Harrell's concordance index. Random predictions score 0.5.
        """
        self._check_scoring_offset(offset)
        if is_dask(X):
            raise TypeError(
                "The concordance index compares all pairs of rows, so score takes no Dask "
                "collection. Call compute() on the data first."
            )
        risks = to_numpy(as_array(self.predict(X, offset=offset), "risks"))
        with CpuBackend() as backend:
            placeholder = Dataset(backend, Communicator(), open_table(risks[:, None]), np.empty(0))
            rows = read_rows(placeholder, FitData(None, y, sample_weight), read_survival)
            return compute_concordance_index(
                rows,
                risks[None, slice(None) if rows.source_indices is None else rows.source_indices],
            )

    def _make_tuner(self) -> GradientTuner[Any]:
        arguments = self._get_trainer_arguments(read_survival)
        loss_class = SURVIVAL_LOSSES[self.loss]
        previous_baseline = arguments["previous"] and arguments["previous"].baseline
        if previous_baseline and previous_baseline.is_accelerated != (self.loss == "aft"):
            raise ValueError(
                f"warm_start cannot change the loss to {self.loss!r}. Fit with warm_start=False."
            )
        return GradientTuner(trainer=SurvivalTrainer(**arguments, make_loss=lambda _: loss_class()))


def _read_times(times: Any, baseline: BaselineHazard) -> HostArray:
    """Validate `times` and return it as a 1-D float64 array, with durations in days."""
    values = np.atleast_1d(to_numpy(as_array(times, "times")))
    if values.ndim == 1 and (days := convert_to_days(values, "times")) is not None:
        if not baseline.is_in_days:
            raise ValueError(
                "times holds durations, but the model was fitted on numbers. Pass numeric times."
            )
        values = days
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not np.all(values >= 0):
        raise ValueError(f"times must be a list of non-negative numbers, but is {times!r}.")
    return values.astype(np.float64)


def _compute_survival_curves(
    baseline: BaselineHazard,
    times: HostArray,
    model: Model,
    backend: Backend,
    scores: Array,
    _: int,
) -> Array:
    """Return the survival probabilities `[row, time]`. It is an `Output` once partially applied."""
    return baseline.compute_survival(backend, scores[0, ...], times)
