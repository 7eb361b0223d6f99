"""Calibrates predicted quantiles, so that they keep their levels on unseen rows."""

import math
from collections.abc import Sequence

import numpy as np

from ..data.dataset import Dataset
from ..data.holdout import generate_calibration_splits
from ..kernels.layout import HostArray
from ..training.config import GradientConfig
from ..training.out_of_fold import FoldModel
from ..training.seeds import SplitStream, make_split_seed
from ..training.trainer import Inputs
from .defaults import TRIAL_RATE
from .trials import Trials

STEP_MULTIPLIER = 4  # the calibration fits take steps that are so many times as large


def calibrate_quantile_shifts(
    trials: Trials, inputs: Inputs, config: GradientConfig, levels: Sequence[float], seed: int
) -> list[float]:
    """Return what to add to each predicted quantile: that quantile of the validation residuals."""
    n_rounds = math.ceil(config.n_estimators / STEP_MULTIPLIER)
    if (rate := config.learning_rate * config.n_estimators / n_rounds) <= TRIAL_RATE:
        config = config.update(n_estimators=n_rounds, learning_rate=rate)
    splits = (
        generate_calibration_splits(
            inputs.rows, make_split_seed(seed, SplitStream.CALIBRATION_FOLDS)
        )
        if inputs.validation is None
        else [(inputs.rows, inputs.validation)]
    )
    if not (blocks := [x for split in splits for x in _gather_residuals(trials, config, *split)]):
        return [0.0]
    *residuals, weights = np.hstack(blocks)
    return [
        float(np.quantile(output_residuals, level, weights=weights, method="inverted_cdf"))
        for output_residuals, level in zip(
            residuals, np.resize(levels, len(residuals)), strict=True
        )
    ]


def _gather_residuals(
    trials: Trials, config: GradientConfig, training: Dataset, validation: Dataset
) -> list[HostArray]:
    """Return `[output, row]` from each worker, with the row weights after the outputs."""
    backend, model = validation.backend, trials.fit(config, training, None).model
    rows = trials.subsample(validation)
    scores = FoldModel(rows, model).compute_scores()
    weights = np.ones(len(rows)) if rows.weights is None else backend.to_host(rows.weights)
    return rows.communicator.allgather(np.vstack([backend.to_host(rows.targets - scores), weights]))
