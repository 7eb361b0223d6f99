"""Converts risk scores to survival curves."""

from dataclasses import dataclass

import numpy as np

from ..backends.base import Backend
from ..kernels.layout import Array, HostArray
from .links import MAX_EXPONENT, Link


@dataclass(frozen=True)
class BaselineHazard:
    """The cumulative hazard at a risk score of zero: a step function that jumps at `times`."""

    times: HostArray  # ascending
    log_hazards: HostArray  # the log cumulative hazard from each of `times` until the next
    is_accelerated: bool  # accelerated failure time: exp(risk) scales time, not the hazard
    is_in_days: bool = False  # the training times were durations, converted to days

    def compute_survival(self, backend: Backend, risks: Array, times: HostArray) -> Array:
        """Return `[row, time]`: the probability of no event up to and including each time."""
        xp, baseline_times = backend.xp, backend.asarray(times[None, :])
        if self.is_accelerated:
            baseline_times = Link.LOG.invert(xp, risks[None, :])[:, None] * baseline_times
        steps = xp.searchsorted(backend.asarray(self.times), baseline_times, side="right")
        log_hazards = backend.asarray(np.append(-np.inf, self.log_hazards))[steps]
        log_hazards = log_hazards if self.is_accelerated else log_hazards + risks[:, None]
        return xp.exp(-xp.exp(xp.minimum(log_hazards, MAX_EXPONENT)))
