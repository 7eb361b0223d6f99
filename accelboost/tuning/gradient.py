"""Chooses the configuration of gradient boosting."""

import math
from dataclasses import replace
from typing import Any

from ..boosting.loop import Booster, TrainingContext
from ..boosting.losses.base import Loss
from ..data.dataset import Dataset
from ..data.fit_data import FitData
from ..limits import MAX_ROUNDS
from ..model.links import Link
from ..model.result import FitResult, Settings
from ..parameters import is_auto
from ..training.config import GradientConfig
from ..training.gradient import GradientTrainer
from ..training.out_of_fold import FoldModel
from ..training.parameters import GradientParameters
from ..training.trainer import Inputs
from . import defaults, derived_features
from .curves import TIE_TOLERANCE, Trial
from .effort import EFFORTS, Effort, select_changes
from .quantile_shifts import calibrate_quantile_shifts
from .request import Request
from .retraining import is_resumption, run_retraining_trials, summarize_rows
from .structure import SHRINKAGES, STRICT_TOLERANCE, select_linear_shrinkage, select_time_structure
from .trials import TRIAL_ROUNDS, Trials
from .tuner import Choice, Tuner

VALIDATION_ROUND_MULTIPLIER = 4  # a fit that `X_val` stops may take so many times the rounds
MAX_AUTO_LINEAR_COLUMNS, MAX_AUTO_LINEAR_OUTPUTS = 256, 8  # beyond these, its trials are slow


class GradientTuner[Config: GradientConfig](Tuner[GradientTrainer[Any], Config]):
    """Applies the rules in `defaults` and then, with automatic rounds, runs trials."""

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.trainer.parameters.effort]

    def read(self, unread: Dataset, data: FitData, validation: FitData | None) -> Inputs:
        inputs = super().read(unread, data, validation)
        if not self.is_tuned:
            return inputs
        return inputs._replace(
            summary=summarize_rows(inputs, self.trainer.parameters.min_category_rows)
        )

    def choose_config(self, inputs: Inputs) -> Choice[Any]:
        request, loss = self._make_request(), self.trainer.make_loss(inputs.rows.n_classes)
        problem = self._describe_problem(inputs, loss)
        config: Any = self._complete_config(
            inputs, request, defaults.make_initial_config(request, problem)
        )
        if self.trainer.previous:
            return self._retrain(inputs, request, config, problem)
        has_validation = inputs.validation is not None
        if not (self.is_tuned and self.stops_early(has_validation)):
            return Choice(config)
        trials = Trials(self.trainer, inputs, loss, problem)
        if not trials.are_possible:
            short = defaults.choose_steps(request, config, problem, defaults.CONSERVATIVE_SHRINKAGE)
            return Choice(config if has_validation else short)
        config = select_time_structure(trials, inputs.dependence, request, config, problem)
        linear_base = config.linear_base
        if problem.allows_linear_base and self.effort.tries_linear_base(problem):
            linear_base = select_linear_shrinkage(trials, config)
            # The least shrinkage hardly changes what the trees need, so their trials are reused.
            config = config.update(linear_base=linear_base > SHRINKAGES[0] and linear_base)
        config, trial = self._run_trials(trials, request, config, problem)
        config = config.update(linear_base=linear_base)
        if loss.quantiles and request.is_auto("quantile_shift"):
            seed = self.trainer.seed
            shifts = calibrate_quantile_shifts(trials, inputs, config, loss.quantiles, seed)
            config = config.update(quantile_shift=shifts)
        elif has_validation:
            config = config.update(n_estimators=min(_count_stoppable_rounds(config), MAX_ROUNDS))
        return Choice(config, trials.loss_sign * trial.reported, trials.best_models)

    def _retrain(
        self, inputs: Inputs, request: Request, config: Config, problem: defaults.Problem
    ) -> Choice[Config]:
        """Add the rounds that validation on new rows supports. On the same rows, only resume."""
        previous, summary = self.trainer.previous, inputs.summary
        assert previous is not None
        if summary is None or is_resumption(previous, summary):
            return Choice(config)
        n_fitted, has_validation = previous.model.n_rounds, inputs.validation is not None
        shrinkage, folds = defaults.UNTUNED_SHRINKAGE, list[FoldModel]()
        if self.stops_early(has_validation):
            trial_config = self._extend(config, n_fitted + TRIAL_ROUNDS)
            shrinkage, folds = run_retraining_trials(self.trainer, inputs, trial_config)
        steps = defaults.choose_steps(request, config, problem, shrinkage)
        n_added = _count_stoppable_rounds(steps) if has_validation else steps.n_estimators
        config = config.update(learning_rate=steps.learning_rate) if n_added else config
        return Choice(self._extend(config, n_fitted + n_added), trial_models=folds)

    def _extend(self, config: Config, n_rounds: int) -> Config:
        """Return the configuration that retrains every output up to `n_rounds` in total."""
        unfrozen = self._make_request().select_auto({"label_rounds": None})
        return config.update(n_estimators=min(n_rounds, MAX_ROUNDS), **unfrozen)

    def _run_trials(
        self, trials: Trials, request: Request, initial: GradientConfig, problem: defaults.Problem
    ) -> tuple[GradientConfig, Trial]:
        """Return the configuration of the final fit, and the best trial."""
        n_trial_rows, effort = trials.get_split(0)[0].n_total, self.effort
        config, best = defaults.choose_model_size(
            request, initial, problem, trials.run, n_trial_rows
        )
        if effort.applies_to(problem):

            def run_trial(changes: Settings, n_splits: int) -> Trial:
                return trials.run(initial.update(**changes), n_splits)

            baseline, split_counts = best, effort.list_split_counts(best, trials.max_splits)
            trials.n_feature_splits = split_counts[-1]
            proposals = map(request.select_auto, effort.propose_changes(problem, baseline))
            tolerance = STRICT_TOLERANCE if problem.is_panel else TIE_TOLERANCE
            changes, best = select_changes(proposals, baseline, run_trial, split_counts, tolerance)
            ratio = best.total_shrinkage / baseline.total_shrinkage
            config = effort.rescale_steps(request, config.update(**changes), ratio)
        if best.label_fractions is not None and request.is_auto("label_rounds"):
            label_rounds = [
                math.ceil(fraction * config.n_estimators) if fraction < 1 else None
                for fraction in best.label_fractions.tolist()
            ]
            config = config.update(label_rounds=label_rounds)
        return config, best

    def encode(self, inputs: Inputs, config: Config) -> TrainingContext:
        return derived_features.encode_with_derived(self.trainer, inputs, config)

    def finalize_result(
        self, result: FitResult, booster: Booster, inputs: Inputs, choice: Choice[Config]
    ) -> FitResult:
        """Also record the trial's scores, or the number of rounds that early stopping kept."""
        if inputs.validation is None and choice.trial_scores is not None:
            result = replace(result, validation_scores=choice.trial_scores)
        elif inputs.validation is not None and self.stops_early(has_validation=True):
            n_kept = max(result.model.n_rounds, 1)
            result = replace(result, settings=result.settings | {"n_estimators": n_kept})
        if (previous := self.trainer.previous) and previous.model.n_rounds == result.model.n_rounds:
            result = replace(result, row_summary=previous.row_summary)  # the rows remain new
        return super().finalize_result(result, booster, inputs, choice)

    def _make_request(self) -> Request:
        return Request.from_parameters(self.trainer.parameters, self.effort.n_derived_sets)

    def _describe_problem(self, inputs: Inputs, loss: Loss) -> defaults.Problem:
        parameters, rows = self.trainer.parameters, inputs.rows
        timeline = inputs.dependence.timeline
        is_stump = parameters.max_depth == 1 or parameters.max_leaf_nodes == 2
        return defaults.Problem(
            n_rows=rows.n_total,
            n_outputs=loss.count_outputs(rows),
            n_classes=2 if loss.link is Link.SIGMOID else rows.n_classes,
            # A feature of two columns would be an interaction where the user has ruled that out.
            allows_pairs=parameters.interaction_cst is None and not is_stump,
            is_dependent=rows.has_dependent_rows or rows.times is not None,
            tail=min((min(level, 1 - level) for level in loss.quantiles), default=None),
            allows_derived_features=derived_features.is_applicable(inputs, parameters),
            allows_linear_base=_allows_linear_base(inputs, parameters, loss.count_outputs(rows)),
            has_time=timeline is not None,
            is_panel=timeline is not None and timeline.series.is_panel,
            is_scarce=self.is_tuned and _count_informative_rows(rows) < defaults.SCARCE_ROWS,
        )

    def _complete_config(self, inputs: Inputs, request: Request, config: Any) -> Config:
        """Return `config`, checked. In a warm start, each "auto" has its previous value."""
        if previous := self.trainer.previous:
            config = config.update(**request.select_auto(previous.settings))
        if config.derived_features:
            derived_features.check_table(inputs.rows.table)
        self.trainer.check_config(inputs, config)
        if previous:
            derived_features.check_resumable(previous.model.encoding, self.trainer.parameters)
        completed: Config = config.update(time_column=inputs.dependence.time_column)
        return completed


def _count_stoppable_rounds(config: GradientConfig) -> int:
    return VALIDATION_ROUND_MULTIPLIER * config.n_estimators + config.n_iter_no_change


def _allows_linear_base(inputs: Inputs, parameters: GradientParameters, n_outputs: int) -> bool:
    """Return whether "auto" tries a linear base.

    Trees that have shape functions get none. Nor, unless they forecast, do trees without derived
    features, which other libraries' formats can express.
    """
    table, dependence = inputs.rows.table, inputs.dependence
    is_exportable = not parameters.derived_features and dependence.timeline is None
    return (
        is_auto(parameters.linear_base)
        and table.is_exact
        and table.n_columns <= MAX_AUTO_LINEAR_COLUMNS
        and n_outputs <= MAX_AUTO_LINEAR_OUTPUTS
        and not (parameters.has_shape_functions or is_exportable)
    )


def _count_informative_rows(rows: Dataset) -> int:
    """Count the rows outside the commonest class, or the events, or else all rows."""
    if rows.n_classes:
        counts = rows.with_weights(None).sum_weights_by_group(rows.targets[0, ...], rows.n_classes)
        return rows.n_total - int(counts.max())
    return rows.n_total if rows.events is None else int(rows.sum(rows.events))
