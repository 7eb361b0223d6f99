"""The trainer of survival models: gradient boosting, then a baseline hazard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..boosting.loop import Booster, TrainingContext
from ..boosting.losses.base import make_constant_scores
from ..boosting.losses.survival import AcceleratedFailureTime, SurvivalLoss
from ..data.dataset import Dataset
from ..data.holdout import CALIBRATION_ROWS
from ..data.privacy import Grouping, find_supported_groups
from ..features.encoding import Features
from ..kernels.layout import Array, HostArray
from ..model.result import FitResult
from ..model.survival import BaselineHazard
from ..parameters import is_auto
from .config import GradientConfig
from .gradient import GradientTrainer
from .out_of_fold import FoldModel, collect_scores
from .trainer import Inputs, RefitRequest

MAX_REFIT_ROWS = 20_000


@dataclass(frozen=True, kw_only=True)
class SurvivalTrainer(GradientTrainer[GradientConfig]):
    """Gradient boosting that also estimates the baseline cumulative hazard."""

    make_loss: Callable[[int], SurvivalLoss[Any]]

    def compute_residuals(self, rows: Dataset) -> tuple[list[Array], Dataset]:
        """Return negative gradients even without offsets: a censored time is no usable target."""
        return super().compute_residuals(
            replace(rows, offsets=make_constant_scores(rows, np.zeros(1)))
        )

    def make_booster(self, context: TrainingContext, config: GradientConfig) -> Booster:
        loss = self.make_loss(0)
        # Preprocess the training rows before any validation rows, so that they set the scale.
        loss.get_preprocessed_times(context.rows)
        return GradientTrainer.make_booster(
            replace(self, make_loss=partial(_get_loss, loss)), context, config
        )

    def may_request_refit(self, rows: Dataset) -> bool:
        """Return whether the baseline requires out-of-fold scores.

        The baseline of an accelerated failure time model is the distribution of the residuals.
        Training residuals underestimate it, except with many rows and a fixed number of rounds.
        """
        is_accelerated = isinstance(self.make_loss(0), AcceleratedFailureTime)
        return is_accelerated and (
            is_auto(self.parameters.n_estimators) or rows.n_total <= MAX_REFIT_ROWS
        )

    def request_refit(
        self, result: FitResult, booster: Booster, config: GradientConfig
    ) -> RefitRequest[GradientConfig] | None:
        return (
            RefitRequest(config, CALIBRATION_ROWS) if self.may_request_refit(booster.rows) else None
        )

    def finalize_result(
        self, result: FitResult, booster: Booster, inputs: Inputs, folds: Sequence[FoldModel]
    ) -> FitResult:
        """Add the baseline, after merging the steps that would identify training rows."""
        baseline = self.make_loss(0).estimate_baseline(
            *self._score_rows(result, booster, inputs, folds)
        )
        min_rows = self.parameters.min_category_rows
        is_supported = np.zeros(len(baseline.times), bool)
        if not baseline.is_accelerated:
            is_supported = _find_supported_times(inputs.rows, booster.features, baseline, min_rows)
        baseline = _merge_rare_steps(baseline, is_supported, min_rows)
        return replace(result, baseline=replace(baseline, is_in_days=inputs.rows.has_durations))

    def _score_rows(
        self, result: FitResult, booster: Booster, inputs: Inputs, folds: Sequence[FoldModel]
    ) -> tuple[Dataset, Array]:
        """Return the rows and the scores from which the baseline is estimated."""
        rows = inputs.rows
        if folds:
            scored_rows, scores = collect_scores(rows, folds)
            if scored_rows.max(scored_rows.events):
                return scored_rows, scores
        if result.model is booster.get_model():
            return rows, booster.track_training_scores()
        return rows, result.model.compute_scores(rows.backend, booster.features, rows.offsets)


def _get_loss(loss: SurvivalLoss[Any], n_classes: int) -> SurvivalLoss[Any]:
    return loss


def _find_supported_times(
    rows: Dataset, features: Features, baseline: BaselineHazard, min_rows: int
) -> HostArray:
    """Return a mask of the baseline's times at which `min_rows` distinct rows have their event."""
    times, events = map(rows.backend.to_host, (rows.targets[0, ...], rows.events))
    steps = np.searchsorted(baseline.times, times, "right")
    steps *= (np.append(np.nan, baseline.times)[steps] == times) & (events == 1)
    counts = rows.communicator.allreduce_sum(np.bincount(steps, minlength=len(baseline.times) + 1))
    counts[0] = 0
    grouping = Grouping(lambda _, indices: steps[indices], counts)
    return find_supported_groups(rows, features.reader, [grouping], min_rows)[0][1:]


def _merge_rare_steps(
    baseline: BaselineHazard, is_supported: HostArray, min_rows: int
) -> BaselineHazard:
    """Merge the steps of the baseline that are supported by too few rows.

    Each run of `min_rows` unsupported steps becomes one step at their mean time. A shorter run is
    merged into the next supported step.
    """
    times, last_steps, run_start = [], [], 0
    for step, time in enumerate(baseline.times.tolist()):
        if is_supported[step] or step + 1 - run_start == min_rows:
            times.append(
                time if is_supported[step] else baseline.times[run_start : step + 1].mean()
            )
            last_steps.append(step)
            run_start = step + 1
    if not times:
        times, last_steps = [float(f"{baseline.times.mean():.1g}")], [-1]
    return replace(baseline, times=np.array(times), log_hazards=baseline.log_hazards[last_steps])
