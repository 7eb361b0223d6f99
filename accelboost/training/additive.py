"""Trains additive models in two stages: trees of one variable each, then trees of a few pairs.

The pairs come second, so that they hold only what single variables cannot express.
"""

from dataclasses import replace

import numpy as np

from ..boosting.loop import Booster, TrainingContext
from ..features.encoding import Encoding
from ..learners.parameters import InteractionConstraints, TreeSettings, has_size_limit
from ..model.result import FitResult
from ..model.terms import get_feature_variables, get_variable_name
from .config import AdditiveConfig
from .gradient import GradientTrainer
from .trainer import Inputs

MAIN_LEAVES, PAIR_LEAVES = 4, 8


class AdditiveTrainer(GradientTrainer[AdditiveConfig]):
    """Gradient boosting whose trees are restricted to the variables of the current stage."""

    def _is_main_stage(self, config: AdditiveConfig) -> bool:
        n_fitted = self.previous.model.n_rounds if self.previous else 0
        return n_fitted < config.main_rounds or config.n_interactions == []

    def make_booster(self, context: TrainingContext, config: AdditiveConfig) -> Booster:
        """Return a booster for the stage that comes next."""
        if self._is_main_stage(config) and config.n_interactions != []:
            context = context._replace(n_rounds=min(context.n_rounds, config.main_rounds))
        return super().make_booster(context, config)

    def _make_tree_settings(
        self, encoding: Encoding, config: AdditiveConfig, n_classes: int, n_tree_outputs: int
    ) -> TreeSettings:
        is_main = self._is_main_stage(config)
        if not has_size_limit(config.tree):
            config = config.update(max_leaf_nodes=MAIN_LEAVES if is_main else PAIR_LEAVES)
        settings = super()._make_tree_settings(encoding, config, n_classes, n_tree_outputs)
        feature_variables = get_feature_variables(encoding)
        if is_main or config.n_interactions is None:
            constraints = InteractionConstraints(None, 1 if is_main else 2, feature_variables)
        else:
            names = [
                get_variable_name(encoding, variable) for variable in feature_variables.tolist()
            ]
            sets = np.array([np.isin(names, pair) for pair in config.n_interactions])
            constraints = InteractionConstraints(sets)
        return replace(settings, interactions=constraints)

    def boost(
        self,
        booster: Booster,
        inputs: Inputs,
        config: AdditiveConfig,
        *,
        stops_early: bool,
        is_trial: bool = False,
    ) -> FitResult:
        """Run the booster's stage and then, unless this is a trial, any stage that remains."""
        result = super().boost(booster, inputs, config, stops_early=stops_early, is_trial=is_trial)
        n_run, n_kept = booster.get_model().n_rounds, result.model.n_rounds
        n_remaining = config.n_estimators - booster.n_rounds
        has_converged = stops_early and n_run - n_kept >= config.n_iter_no_change
        was_cancelled = n_run < booster.n_rounds and not has_converged
        if is_trial or n_remaining == 0 or was_cancelled:
            return result
        config = config.update(main_rounds=n_kept, n_estimators=n_kept + n_remaining)
        context = TrainingContext(
            booster.rows, booster.features, config.n_estimators, booster.learning_rate
        )
        trainer = replace(self, previous=result)
        booster = trainer.make_booster(context, config)
        return trainer.boost(booster, inputs, config, stops_early=stops_early)
