"""Boosts all folds in lockstep, so that their mean score selects one number of rounds."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..backends.communicator import Communicator
from ..backends.devices import open_backend
from ..backends.fallback import with_cpu_fallback
from ..boosting.early_stopping import EarlyStopping
from ..boosting.metrics import resolve_metrics
from ..boosting.monitor import History
from ..data.dataset import Dataset
from ..data.dependence.duplicates import MIN_DUPLICATE_FRACTION, find_duplicates
from ..data.dependence.sampling import take_sample
from ..data.dependence.time_column import MISSING_TIME, find_timeline
from ..data.fit_data import FitData, read_rows
from ..kernels.layout import HostArray
from ..model.result import FitResult, Settings
from ..training.config import TrainingConfig
from ..training.schema import learn_schema
from ..training.trainer import Inputs
from .tuner import Choice, Tuner


class FoldResults(NamedTuple):
    """The fitted models and validation curves of all folds."""

    results: list[FitResult]  # one per fold, truncated at the best round
    curves: dict[str, HostArray]  # [fold, round], keyed by metric name
    best_round: int
    settings: Settings


class _Fold:
    """One fold's booster, and the history of its validation scores."""

    def __init__(self, tuner: Tuner[Any, Any], inputs: Inputs, config: TrainingConfig):
        assert inputs.validation is not None
        self._tuner, self._inputs, self._validation = tuner, inputs, inputs.validation
        trainer = tuner.trainer
        booster = self._booster = trainer.make_booster(tuner.encode(inputs, config), config)
        features = booster.features.encoding.read(self._validation.table)
        self._scores = booster.track_scores(self._validation, features)
        self._rounds = booster.run(trainer.seed)
        self.metrics = resolve_metrics(
            trainer.scoring, booster.compute_loss, booster.get_model().link
        )
        self.history: list[list[float]] = []  # [round, metric]

    def add_round(self) -> bool:
        """Add a round, record the validation scores, and return whether a round was added.

        A booster that has finished records its last scores again.
        """
        has_added = next(self._rounds, None) is not None
        measures = (
            partial(metric.compute_score, self._validation, self._scores) for metric in self.metrics
        )
        self.history.append([self._booster.compute_checked_score(measure) for measure in measures])
        return has_added

    def make_result(self, config: TrainingConfig) -> FitResult:
        """Return the fit result, with the model truncated at `config.n_estimators` rounds."""
        model = self._booster.get_model()
        model = model.truncate(min(model.n_rounds, config.n_estimators))
        history = History(validation=[scores[0] for scores in self.history])
        result = self._tuner.trainer.make_result(self._inputs, config, history, model)
        return self._tuner.finalize_result(result, self._booster, self._inputs, Choice(config))


class TableSummary(NamedTuple):
    """What the folds of a table depend on. Each array has an element per input row."""

    classes: HostArray | None
    duplicate_groups: HostArray | None = None
    times: HostArray | None = None


def inspect_table(tuner: Tuner[Any, Any], data: FitData, makes_folds: bool) -> TableSummary:
    """Return the classes and, if the caller `makes_folds`, the times or the sets of duplicates.

    This also emits the only warning about unused columns.
    """
    trainer, device = tuner.trainer, "cpu" if data.X.gpu is None else "cuda"
    with open_backend(device, trainer.n_jobs, data.X.n_elements, data.X.gpu) as backend:
        unread = Dataset(backend, Communicator(), data.X, data.ids)
        rows = read_rows(unread, data, trainer.read_targets)
        schema = learn_schema(rows, trainer.schema_options, True)
        if not makes_folds:
            return TableSummary(rows.classes)
        sample = take_sample(rows, schema, rows.n_classes > 0)
        times = find_timeline(rows, sample, trainer.time_request)[1]
        if times is not None:
            all_times = np.full(len(unread), MISSING_TIME)  # which rows of zero weight keep
            all_times[rows.get_source_indices()] = backend.to_host(times)
            return TableSummary(rows.classes, None, all_times)
        duplicates = find_duplicates(sample)
        if not duplicates or duplicates.fraction < MIN_DUPLICATE_FRACTION:
            return TableSummary(rows.classes)
        groups = -1 - np.arange(len(unread))  # rows of zero weight keep these unique ids
        groups[rows.get_source_indices()] = backend.to_host(duplicates.assign_groups(rows, sample))
    # Number the groups in order of appearance, because scikit-learn's splitters sort by group id.
    _, first_indices, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return TableSummary(rows.classes, first_indices[inverse])


@with_cpu_fallback
def boost_folds(
    tuner: Tuner[Any, Any], splits: Sequence[tuple[FitData, FitData]], classes: HostArray | None
) -> FoldResults:
    """Boost on each split's training data, and score its validation data. Each X is a `Table`."""
    tuner = tuner.update_trainer(warns=False)
    table, trainer = splits[0][0].X, tuner.trainer
    with open_backend(
        trainer.device, trainer.n_jobs, table.n_elements, table.gpu, warn=True
    ) as backend:
        inputs = [
            tuner.read(
                Dataset(backend, Communicator(), data.X, data.ids, classes=classes),
                data,
                validation,
            )
            for data, validation in splits
        ]
        return _boost_in_lockstep(tuner, inputs)


def _boost_in_lockstep(tuner: Tuner[Any, Any], inputs: list[Inputs]) -> FoldResults:
    # The largest training split is the closest to a fit on all rows.
    config = tuner.choose_config(max(inputs, key=lambda fold: len(fold.rows))).config
    n_iter_no_change = config.n_iter_no_change if tuner.stops_early(True) else math.inf
    folds = [_Fold(tuner, fold_inputs, config) for fold_inputs in inputs]
    metrics = folds[0].metrics
    stopping = EarlyStopping(metrics[0], n_iter_no_change, initial_round=1)
    for n_rounds in range(1, config.n_estimators + 1):
        n_active = sum(fold.add_round() for fold in folds)
        stopping.record_score(float(np.mean([fold.history[-1][0] for fold in folds])), n_rounds)
        if not n_active or stopping.should_stop(n_rounds):
            break
    best_round = stopping.best_round
    config = config.update(n_estimators=best_round)
    scores = np.array([fold.history for fold in folds])
    curves = {metric.name: scores[..., index] for index, metric in enumerate(metrics)}
    results = [fold.make_result(config) for fold in folds]
    intervals = {} if results[0].calibration is None else {"intervals": True}
    return FoldResults(results, curves, best_round, config.to_settings() | intervals)
