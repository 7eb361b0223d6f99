"""Chooses how many rounds a warm start adds on new rows, when the number of rounds is automatic."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from ..boosting.metrics import resolve_primary_metric
from ..data.dataset import Dataset
from ..data.dependence.hashing import hash_rows
from ..data.dependence.sampling import choose_columns
from ..data.dependence.time_column import read_times
from ..data.holdout import is_usable
from ..kernels.layout import HostArray
from ..model.result import FitResult, RowSummary
from ..training.config import GradientConfig
from ..training.gradient import GradientTrainer
from ..training.out_of_fold import FoldModel
from ..training.seeds import SplitStream, make_split_seed
from ..training.trainer import Inputs
from .curves import extend_curves, find_best_index
from .defaults import MAX_SHRINKAGE, TRIAL_RATE, TRIAL_ROWS
from .splits import list_time_splits, split_rows
from .trials import MAX_SPLITS, STABLE_ROWS, TRIAL_N_ITER_NO_CHANGE

CHECKSUM_COLUMNS, MIN_LATER_ROWS = 16, 20
SHRINKAGE_MULTIPLIER = 1.25  # small steps go further than a trial's before they overfit
MIN_RECALIBRATION_ROWS = 100  # with fewer validation rows, a warm start keeps its intervals


def summarize_rows(inputs: Inputs, min_rows: int) -> RowSummary:
    """Return what a later warm start needs to tell these rows from new ones."""
    rows, schema, timeline = inputs.rows, inputs.dependence.schema, inputs.dependence.timeline
    columns, xp = choose_columns(rows.table, schema), rows.backend.xp
    hashes = hash_rows(rows, schema, columns[:: -(-len(columns) // CHECKSUM_COLUMNS)], (), True)
    totals = [rows.n_total, rows.total_weight, rows.sum(xp.astype(hashes, xp.float64))]
    checksum = zlib.crc32(np.array(totals, "<f8").tobytes())
    if timeline is None:
        return RowSummary(checksum, None)
    # The latest time that `min_rows` rows have reached, which is no single row's.
    times, last_times = read_times(rows, schema, timeline), [np.inf]
    while rows.sum(xp.astype(times >= last_times[-1], xp.float64)) < min(min_rows, rows.n_total):
        last_times.append(rows.max(xp.where(times < last_times[-1], times, -np.inf)))
    last_time = float(np.mean(last_times[1:]))
    return RowSummary(checksum, last_time if np.isfinite(last_time) else None)


def is_resumption(previous: FitResult, summary: RowSummary) -> bool:
    """Return whether a warm start has the rows of the `previous` fit, as from a checkpoint."""
    if previous.row_summary is None:
        return bool(previous.model.n_rounds < previous.settings["n_estimators"])
    return previous.row_summary.checksum == summary.checksum


def run_retraining_trials(
    trainer: GradientTrainer[Any], inputs: Inputs, config: GradientConfig
) -> tuple[float, list[FoldModel]]:
    """Return the total shrinkage to add, which may be 0, and any models to calibrate intervals."""
    rate = max(config.learning_rate, TRIAL_RATE)
    config = config.update(learning_rate=rate, n_iter_no_change=TRIAL_N_ITER_NO_CHANGE)
    fits = [
        _continue_model(trainer, inputs._replace(rows=training, validation=validation), config)
        for training, validation in _list_splits(trainer, inputs)
    ]
    if not fits:
        return 0, []
    curves = extend_curves([losses for losses, _ in fits], extrapolates=True)
    shrinkage = SHRINKAGE_MULTIPLIER * rate * find_best_index(curves, is_scarce=True)
    folds = [fold for _, fold in fits]
    has_enough_rows = sum(fold.rows.n_total for fold in folds) >= MIN_RECALIBRATION_ROWS
    return min(shrinkage, MAX_SHRINKAGE), folds if has_enough_rows else []


def _list_splits(trainer: GradientTrainer[Any], inputs: Inputs) -> list[tuple[Dataset, Dataset]]:
    """Return splits whose validation rows are new. Their training rows include the old ones."""
    rows, backend = inputs.rows, inputs.rows.backend
    is_new = _find_new_rows(trainer, inputs)
    n_new = rows.sum(backend.asarray(is_new * 1.0))
    draws = rows.draw_uniform(make_split_seed(trainer.seed, SplitStream.TRIAL_SAMPLE), rows.groups)
    is_sampled = backend.to_host(draws) * np.where(is_new, n_new, rows.n_total - n_new) < TRIAL_ROWS
    if inputs.validation is not None:
        return [(rows.take(np.flatnonzero(is_sampled)), inputs.validation)]
    new_rows, old_indices = (
        rows.take(np.flatnonzero(is_sampled & is_new)),
        np.flatnonzero(is_sampled & ~is_new),
    )
    n_splits = int(
        np.clip(STABLE_ROWS / (trainer.parameters.validation_fraction * n_new), 2, MAX_SPLITS)
    )
    if len(splits := list_time_splits(trainer, new_rows, n_splits)) < 2:
        splits = [split_rows(trainer, new_rows, index, is_trial=True) for index in range(n_splits)]
    splits = [
        (rows.take(np.union1d(old_indices, rows.locate_subset(training))), validation)
        for training, validation in splits
    ]
    return [split for split in splits if is_usable(*split)]


def _find_new_rows(trainer: GradientTrainer[Any], inputs: Inputs) -> HostArray:
    """Return a mask of the rows after those of the previous fit or, if those are few, of all."""
    rows, timeline = inputs.rows, inputs.dependence.timeline
    summary = trainer.previous and trainer.previous.row_summary
    if timeline and summary and summary.last_time is not None:
        times = read_times(rows, inputs.dependence.schema, timeline)
        is_later = times > summary.last_time
        if rows.sum(rows.backend.xp.astype(is_later, rows.backend.xp.float64)) >= MIN_LATER_ROWS:
            return rows.backend.to_host(is_later)
    return np.ones(len(rows), bool)


def _continue_model(
    trainer: GradientTrainer[Any], inputs: Inputs, config: GradientConfig
) -> tuple[HostArray, FoldModel]:
    """Run a trial from the previous model. Return its losses, from 0 added rounds, and its best."""
    assert trainer.previous is not None and inputs.validation is not None
    previous, validation = trainer.previous.model, inputs.validation
    trainer = replace(trainer, previous=replace(trainer.previous, validation_scores=np.empty(0)))
    booster = trainer.make_booster(trainer.encode(inputs, config), config)
    metric = resolve_primary_metric(trainer.scoring, booster.compute_loss, previous.link)
    initial_score = metric.compute_score(
        validation, FoldModel(validation, previous).compute_scores()
    )
    result = trainer.boost(booster, inputs, config, stops_early=True, is_trial=True)
    losses = -metric.sign * np.append(initial_score, result.validation_scores)
    return losses, FoldModel(validation, result.model)
