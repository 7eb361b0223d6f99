"""Runs short fits on splits of the training rows, and records their validation curves."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..boosting.loop import Booster, TrainingContext
from ..boosting.losses.base import Loss
from ..boosting.metrics import Metric, get_metric_names, resolve_primary_metric
from ..data.dataset import Dataset
from ..data.holdout import MIN_SPLIT_ROWS, is_informative, is_usable, subsample_rows
from ..features.encoding import Encoding
from ..kernels.layout import Array, HostArray
from ..model.links import Link
from ..model.model import Model
from ..model.result import FitResult
from ..training.config import GradientConfig
from ..training.gradient import GradientTrainer
from ..training.out_of_fold import FoldModel
from ..training.seeds import SplitStream, make_split_seed
from ..training.trainer import Inputs
from . import defaults
from .curves import Curves, Trial, summarize_trial
from .derived_features import DerivedSets, encode_with_derived, select_derived_features
from .splits import list_time_splits, split_interleaved_rows, split_rows

TRIAL_ROUNDS, TRIAL_N_ITER_NO_CHANGE = 250, 12
SHORT_ROUNDS, SHORT_RATE, TIME_TRIAL_ROUNDS = 20, 0.4, 120
SHORT_ELEMENTS = 2**18  # on a larger table, a short trial has one split
MAX_SPLITS, SCARCE_SPLITS = 5, 12
TIME_SPLITS, SMALL_TIME_SPLITS, SMALL_ROWS = 2, 3, 3000
STABLE_ROWS, STABLE_ROUNDS = 5000, 250  # over all splits; either suffices to trust a trial
SPLIT_ATTEMPTS, ATTEMPT_STRIDE = 8, 100  # to find validation rows that have two classes
MIN_COMMON_FRACTION = 1 / 3  # of the rows, to select the trials' derived features on


class Trials:
    """The trials of one fit, which share their splits and a cache of their curves."""

    def __init__(
        self, trainer: GradientTrainer[Any], inputs: Inputs, loss: Loss, problem: defaults.Problem
    ):
        self._trainer, self._inputs, self._problem = (
            trainer,
            inputs._replace(is_trial=True),
            problem,
        )
        self.sample = self.subsample(inputs.rows)
        self._metric = resolve_primary_metric(trainer.scoring, loss.compute_mean, loss.link)
        self.loss_sign = -self._metric.sign  # turns a score into a loss, and back
        self.n_feature_splits = 0  # whose validation rows select no derived feature; 0 for all
        is_by_label = loss.link is Link.SIGMOID and get_metric_names(trainer.scoring)[0] == "loss"
        self._label_loss = loss if is_by_label else None
        n_windows = SMALL_TIME_SPLITS if problem.n_rows < SMALL_ROWS else TIME_SPLITS
        windows = list_time_splits(trainer, self.sample, n_windows * (inputs.validation is None))
        self._splits = dict(enumerate(windows))
        self.n_time_splits = len(windows)
        self._interleaved: dict[int, tuple[Dataset, Dataset]] = {}
        self._derived: DerivedSets | None = None
        self._curves: dict[tuple[str, int], Curves] = {}
        self._best_models: dict[int, tuple[float, FoldModel]] = {}  # by id of the validation rows

    @property
    def are_possible(self) -> bool:
        training, validation = self.get_split(0)
        if self._inputs.validation is not None:
            return min(training.n_total, validation.n_total) >= MIN_SPLIT_ROWS
        return is_usable(training, validation)

    @property
    def max_splits(self) -> int:
        if self._inputs.validation is not None:
            return 1
        if self.n_time_splits:
            return self.n_time_splits
        if self._problem.is_scarce:
            return SCARCE_SPLITS
        n_needed = math.ceil(STABLE_ROWS / self.get_split(0)[1].n_total)
        return MAX_SPLITS if self._problem.is_dependent else min(n_needed, MAX_SPLITS)

    @property
    def best_models(self) -> list[FoldModel]:
        """The model with the lowest loss on each split, of all that were tried on it."""
        return [fold for _, fold in self._best_models.values()]

    def subsample(self, rows: Dataset) -> Dataset:
        """Return a sample of the rows, if they are more than a trial needs."""
        seed = make_split_seed(self._trainer.seed, SplitStream.TRIAL_SAMPLE)
        return subsample_rows(rows, defaults.TRIAL_ROWS, rows.n_classes, seed)

    def get_split(self, index: int) -> tuple[Dataset, Dataset]:
        """Return the training and the validation rows of a split."""
        if self._inputs.validation is not None:
            return self.sample, self._inputs.validation
        if index not in self._splits:
            for attempt in range(index, index + SPLIT_ATTEMPTS * ATTEMPT_STRIDE, ATTEMPT_STRIDE):
                self._splits[index] = split_rows(self._trainer, self.sample, attempt, is_trial=True)
                if is_informative(self._splits[index][1]):
                    break
        return self._splits[index]

    def list_splits(self) -> list[tuple[Dataset, Dataset]]:
        """Return all the splits that have enough rows on each side."""
        if self._inputs.validation is not None:
            return [self.get_split(0)]
        splits = map(self.get_split, range(self.max_splits if self.are_possible else 0))
        return [split for split in splits if is_usable(*split)]

    def run(self, config: GradientConfig, n_splits: int | None = None) -> Trial:
        """Try `config` in large steps: on `n_splits`, or else until it has seen enough rounds."""
        rate, problem = max(config.learning_rate, defaults.TRIAL_RATE), self._problem
        config = config.update(
            learning_rate=rate,
            n_estimators=TIME_TRIAL_ROUNDS if self.n_time_splits else TRIAL_ROUNDS,
            n_iter_no_change=TRIAL_N_ITER_NO_CHANGE,
        )
        is_noisy = problem.is_dependent and problem.n_rows < defaults.TRIAL_ROWS
        uses_all = n_splits or self.n_time_splits or problem.is_scarce or self._label_loss
        budget = math.inf if uses_all else STABLE_ROUNDS * (2 if is_noisy else 1)
        fits = [self._get_curves(config, 0)]
        while (
            len(fits) < (n_splits or self.max_splits) and sum(len(x.losses) for x in fits) < budget
        ):
            fits.append(self._get_curves(config, len(fits)))
        return summarize_trial(fits, float(rate), problem.is_dependent, problem.is_scarce)

    def run_short(self, config: GradientConfig) -> Trial:
        """Try `config` for a few rounds on the first splits, and keep none of the models."""
        rate, best_models = max(config.learning_rate, SHORT_RATE), dict(self._best_models)
        config = config.update(
            learning_rate=rate, n_estimators=SHORT_ROUNDS, n_iter_no_change=TRIAL_N_ITER_NO_CHANGE
        )
        is_large = self.sample.table.n_columns * self.sample.n_total > SHORT_ELEMENTS
        n_splits = 1 if is_large else min(self.max_splits, SMALL_TIME_SPLITS)
        fits = [self._get_curves(config, index) for index in range(n_splits)]
        self._best_models = best_models
        return summarize_trial(fits, float(rate), is_dependent=False, is_scarce=False)

    def fit_encoding(self, config: GradientConfig) -> Encoding:
        """Return the features of the first split's training rows, without derived ones."""
        inputs = self._inputs._replace(rows=self.get_split(0)[0])
        return self._trainer.encode(inputs, config).features.encoding

    def fit(
        self, config: GradientConfig, rows: Dataset, validation: Dataset | None, scoring: Any = None
    ) -> FitResult:
        """Run one trial fit on `rows`, which stops early if there are validation rows."""
        trainer = replace(self._trainer, scoring=scoring or self._trainer.scoring)
        inputs = self._inputs._replace(rows=rows, validation=validation)
        booster = trainer.make_booster(self._encode(inputs, config), config)
        return self.boost(trainer, booster, inputs, config, stops_early=validation is not None)

    def boost(
        self,
        trainer: GradientTrainer[Any],
        booster: Booster,
        inputs: Inputs,
        config: GradientConfig,
        *,
        stops_early: bool,
    ) -> FitResult:
        """Run the rounds of a trial fit, and keep its model if it is the best on its split."""
        result = trainer.boost(booster, inputs, config, stops_early=stops_early, is_trial=True)
        if stops_early and inputs.validation is not None and result.model.n_rounds:
            loss = self.loss_sign * result.validation_scores[result.model.n_rounds - 1]
            if loss < self._best_models.get(key := id(inputs.validation), (math.inf,))[0]:
                self._best_models[key] = loss, FoldModel(inputs.validation, result.model)
        return result

    def _encode(self, inputs: Inputs, config: GradientConfig) -> TrainingContext:
        """Fit the features. The trials that have validation rows share their derived features."""
        if inputs.validation is None or not config.derived_features:
            return encode_with_derived(self._trainer, inputs, config)
        if self._derived is None:
            common = inputs._replace(rows=self._find_common_rows())
            self._derived = select_derived_features(self._trainer, common, config)
        return self._derived.add_to(self._trainer.encode(inputs, config))

    def _find_common_rows(self) -> Dataset:
        """Return the rows that all splits train on or, if those are too few, that the first do."""
        sample, common = self.sample, self.get_split(0)[0]
        for index in range(1, self.n_feature_splits or self.max_splits):
            indices = sample.locate_subset(common), sample.locate_subset(self.get_split(index)[0])
            intersection = sample.take(np.intersect1d(*indices))
            if intersection.n_total < MIN_COMMON_FRACTION * sample.n_total:
                break
            common = intersection
        return common

    def _get_curves(self, config: GradientConfig, index: int) -> Curves:
        if (key := (repr(config.to_settings()), index)) not in self._curves:
            self._curves[key] = self._measure_curves(config, index)
        return self._curves[key]

    def _measure_curves(self, config: GradientConfig, index: int) -> Curves:
        training, validation = self.get_split(index)
        if index and not is_informative(validation):
            return self._get_curves(config, 0)
        if self._label_loss is not None:
            return self._measure_label_curves(config, training, validation, self._label_loss)
        if self.n_time_splits:
            return self._measure_forecast_curves(config, index)
        result = self.fit(config, training, validation)
        losses = self.loss_sign * result.validation_scores
        if not validation.has_entity_feature:
            return Curves(losses, losses)
        # A score that includes entities from training would be optimistic.
        sample = replace(self.sample, has_entity_feature=False)
        unseen = split_rows(self._trainer, sample, index, is_trial=True)[1]
        return Curves(
            losses, self._score_stages(result.model, unseen) if unseen.n_total else losses
        )

    def _measure_forecast_curves(self, config: GradientConfig, index: int) -> Curves:
        """Combine the loss on later rows with that on a few rows among the training rows.

        Much of the error of later rows is a shared change of level. On their own they would stop
        boosting too soon, even for the future.
        """
        earlier, later = self.get_split(index)
        if index not in self._interleaved:
            self._interleaved[index] = split_interleaved_rows(self._trainer, earlier, index)
        training, interleaved = self._interleaved[index]
        inputs = self._inputs._replace(rows=training, validation=later)
        booster = self._trainer.make_booster(self._encode(inputs, config), config)
        metric = resolve_primary_metric(
            self._trainer.scoring, booster.compute_loss, booster.get_model().link
        )
        features, reported = booster.features.encoding.read(interleaved.table), list[float]()
        interleaved_scores = booster.track_scores(interleaved, features)
        is_scored = is_informative(interleaved)

        def compute_score(rows: Dataset, scores: Array) -> float:
            reported.append(score := metric.compute_score(rows, scores))
            other = metric.compute_score(interleaved, interleaved_scores) if is_scored else score
            return math.sqrt(score * other) if min(score, other) > 0 else (score + other) / 2

        trainer = replace(self._trainer, scoring=replace(metric, compute_score=compute_score))
        result = self.boost(trainer, booster, inputs, config, stops_early=True)
        return Curves(
            self.loss_sign * result.validation_scores, self.loss_sign * np.array(reported)
        )

    def _measure_label_curves(
        self, config: GradientConfig, training: Dataset, validation: Dataset, loss: Loss
    ) -> Curves:
        """Return a curve for each label of a multilabel target. The fit runs while any improves."""
        labels = (validation.targets[x, ...] for x in range(validation.targets.shape[0]))
        varies = np.array([validation.min(label) < validation.max(label) for label in labels])
        losses, best = list[list[float]](), np.full(len(varies), np.inf)

        def compute_best_loss(rows: Dataset, scores: Array) -> float:
            losses.append(loss.compute_output_losses(rows, scores))
            # Validation rows that lack a label would reward never predicting it.
            np.minimum(best, np.where(varies, losses[-1], losses[0]), out=best)
            return float(best.mean())

        self.fit(config, training, validation, Metric("loss", compute_best_loss))
        return Curves(np.where(varies, losses, losses[0]), np.mean(losses, axis=1))

    def _score_stages(self, model: Model, rows: Dataset) -> HostArray:
        """Return the loss of `model` on `rows` after each round."""
        stages = model.iterate_stages(rows.backend, model.encoding.read(rows.table), rows.offsets)
        return self.loss_sign * np.array([self._metric.compute_score(rows, x) for x in stages])
