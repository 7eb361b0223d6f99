"""Chooses the rounds of an additive model's two stages, and its pairs of variables.

The pairs are those with the most gain in a short search, in which any two variables may share
a path.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.tables.schema import Schema
from ..features.registry import list_component_names
from ..kernels.layout import HostArray
from ..limits import MAX_ROUNDS
from ..model.result import FitResult
from ..model.terms import NO_VARIABLE, find_node_terms, get_variable_name
from ..training.config import AdditiveConfig
from ..training.gradient import GradientTrainer
from ..training.trainer import Inputs
from . import defaults
from .curves import extend_curves, find_best_index
from .gradient import GradientTuner
from .request import Request
from .trials import Trials
from .tuner import Choice

LEARNING_RATE = 0.05
TRIAL_ROUNDS, TRIAL_N_ITER_NO_CHANGE, SEARCH_ROUNDS = 1000, 30, 60
UNTUNED_ROUNDS, MAIN_FRACTION = 300, 2 / 3

type Pairs = list[tuple[str, ...]]  # of the names of variables


@dataclass(frozen=True, kw_only=True)
class AdditiveTuner(GradientTuner[AdditiveConfig]):
    """Runs both stages in large steps on the splits of `Trials`."""

    n_interactions: Any  # the most pairs to find, or a list of them

    def choose_config(self, inputs: Inputs) -> Choice[AdditiveConfig]:
        request, loss = self._make_request(), self.trainer.make_loss(inputs.rows.n_classes)
        problem = self._describe_problem(inputs, loss)
        config = self._complete_config(inputs, request, _make_initial_config(request, problem))
        if previous := self.trainer.previous:
            config = config.update(n_interactions=previous.settings["n_interactions"])
            return self._retrain(inputs, request, config, problem)
        pairs = _read_pairs(self.n_interactions, inputs.dependence.schema)
        trials = Trials(self.trainer, inputs, loss, problem)
        is_tuned = self.is_tuned and self.stops_early(inputs.validation is not None)
        splits = trials.list_splits() if is_tuned else []
        if is_tuned and not splits and request.is_auto("main_rounds"):
            n_rounds = math.ceil(defaults.CONSERVATIVE_SHRINKAGE / config.learning_rate)
            config = config.update(n_estimators=n_rounds, main_rounds=_count_main_rounds(n_rounds))
        if pairs is not None and not splits:
            return Choice(config.update(n_interactions=pairs))
        split_inputs = [inputs._replace(rows=rows, validation=other) for rows, other in splits]
        split_inputs = split_inputs or [inputs._replace(rows=trials.sample, validation=None)]
        stages = _StageTrials(self.trainer, trials, split_inputs, config, problem.is_scarce)
        if splits and request.is_auto("main_rounds"):
            stages.tune_main_stage()
        else:
            stages.fit_main_stage()
        pairs = stages.search_pairs(self.n_interactions) if pairs is None else pairs
        return (
            stages.tune_pair_stage(pairs) if splits else Choice(config.update(n_interactions=pairs))
        )

    def _extend(self, config: AdditiveConfig, n_rounds: int) -> AdditiveConfig:
        """Retrain the main effects, since the pairs cover only some of the columns."""
        config = super()._extend(config, n_rounds)
        return config.update(
            **self._make_request().select_auto({"main_rounds": config.n_estimators})
        )


class _StageTrials:
    """A fit on each split, whose main stage is shared by the later trials."""

    def __init__(
        self,
        trainer: GradientTrainer[AdditiveConfig],
        trials: Trials,
        splits: list[Inputs],
        config: AdditiveConfig,
        is_scarce: bool,
    ):
        self._trainer, self._trials, self._splits = trainer, trials, splits
        self._config, self._is_scarce = config, is_scarce
        self._trial_config = config.update(
            learning_rate=max(config.learning_rate, defaults.TRIAL_RATE),
            n_iter_no_change=TRIAL_N_ITER_NO_CHANGE,
            main_rounds=0,
        )
        self._step_ratio = self._trial_config.learning_rate / config.learning_rate
        self._contexts = [trainer.encode(split, self._trial_config) for split in splits]
        self._main_fits: list[FitResult] = []
        self._n_main_rounds = max(math.ceil(config.main_rounds / self._step_ratio), 1)

    def fit_main_stage(self) -> None:
        """Fit the single variables for the configured number of rounds."""
        self._main_fits = self._continue_fits([], self._n_main_rounds, stops_early=False)

    def tune_main_stage(self) -> None:
        """Fit the single variables, and keep the best number of rounds."""
        fits = self._continue_fits([], TRIAL_ROUNDS, stops_early=True)
        n_rounds = 1 + self._find_best([fit.validation_scores for fit in fits])[0]
        self._main_fits = [
            replace(fit, model=fit.model.truncate(min(n_rounds, fit.model.n_rounds)))
            for fit in fits
        ]
        self._n_main_rounds = n_rounds
        self._config = self._config.update(main_rounds=math.ceil(n_rounds * self._step_ratio))

    def search_pairs(self, max_pairs: int) -> Pairs:
        """Return the pairs of variables with the most gain after the main stage."""
        gains = Counter[tuple[str, ...]]()
        for fit in self._continue_fits(None, SEARCH_ROUNDS, stops_early=False):
            forest, encoding = fit.model.get_forest("n_interactions"), fit.model.encoding
            node_terms = find_node_terms(forest, encoding)
            assert node_terms is not None
            for node in np.flatnonzero(node_terms[:, 0] != NO_VARIABLE).tolist():
                names = tuple(get_variable_name(encoding, x) for x in node_terms[node].tolist())
                gains[names] += forest.gain[node]
        return [pair for pair, _ in gains.most_common(max_pairs)]

    def tune_pair_stage(self, pairs: Pairs) -> Choice[AdditiveConfig]:
        """Return the final configuration, which has the pairs only if they lower the loss."""
        main_curves = [fit.validation_scores[: self._n_main_rounds] for fit in self._main_fits]
        n_pair_rounds, scores = 0, self._find_best(main_curves)[1]
        if pairs:
            fits = self._continue_fits(pairs, TRIAL_ROUNDS, stops_early=True)
            starts = [fit.model.n_rounds - 1 for fit in self._main_fits]
            curves = [fit.validation_scores[x:] for fit, x in zip(fits, starts, strict=True)]
            n_pair_rounds, pair_scores = self._find_best(curves)
            scores = np.append(scores, pair_scores[1:])
        n_main = self._config.main_rounds
        n_rounds = min(max(n_main + math.ceil(n_pair_rounds * self._step_ratio), 1), MAX_ROUNDS)
        config = self._config.update(
            main_rounds=min(n_main, n_rounds),
            n_estimators=n_rounds,
            n_interactions=pairs if n_pair_rounds else [],
        )
        return Choice(config, scores, self._trials.best_models)

    def _continue_fits(
        self, pairs: Pairs | None, n_rounds: int, stops_early: bool
    ) -> list[FitResult]:
        """Add up to `n_rounds` to each split's main fit, if it has one. None is truncated."""
        config, fits = self._trial_config.update(n_interactions=pairs), []
        for index, (split, context) in enumerate(zip(self._splits, self._contexts, strict=True)):
            previous = self._main_fits[index] if self._main_fits else None
            trainer = replace(self._trainer, previous=previous)
            n_total = n_rounds + (previous.model.n_rounds if previous else 0)
            booster = trainer.make_booster(context._replace(n_rounds=n_total), config)
            result = self._trials.boost(trainer, booster, split, config, stops_early=stops_early)
            fits.append(replace(result, model=booster.get_model()))
        return fits

    def _find_best(self, curves: list[HostArray]) -> tuple[int, HostArray]:
        """Return the best index of the splits' validation scores, and their mean."""
        sign = self._trials.loss_sign
        losses = extend_curves([sign * curve for curve in curves], self._is_scarce)
        return find_best_index(losses, self._is_scarce), sign * losses.mean(axis=0)


def _make_initial_config(request: Request, problem: defaults.Problem) -> AdditiveConfig:
    """Return the configuration of a fit with no trials. Its trees have the tuned defaults."""
    explicit = dict(request.explicit)
    n_rounds, n_main = explicit.pop("n_estimators", None), explicit.pop("main_rounds", None)
    if n_rounds is None:
        n_rounds = UNTUNED_ROUNDS if n_main is None else math.ceil(max(n_main, 1) / MAIN_FRACTION)
    config = defaults.make_initial_config(replace(request, explicit=explicit), problem).update(
        **{"learning_rate": LEARNING_RATE} | explicit,  # which leaves the tree size to the stage
        n_estimators=n_rounds,
        setting_names=(*request.names, "n_interactions"),
    )
    n_main = _count_main_rounds(n_rounds) if n_main is None else n_main
    return AdditiveConfig(**vars(config), main_rounds=n_main)


def _count_main_rounds(n_rounds: int) -> int:
    return math.ceil(MAIN_FRACTION * n_rounds)


def _read_pairs(n_interactions: Any, schema: Schema) -> Pairs | None:
    """Return the names of the listed pairs, or None if they are to be searched for."""
    if isinstance(n_interactions, int):
        return None if n_interactions else []
    names = {*list_component_names(schema), *map(schema.get_column_name, range(schema.n_columns))}
    pairs = [
        tuple(
            x if x in names else schema.get_column_name(schema.resolve_column(x, "n_interactions"))
            for x in pair
        )
        for pair in n_interactions
    ]
    if invalid := [pair for pair in pairs if len(set(pair)) != 2 or len(pair) != 2]:
        raise ValueError(f"n_interactions must list pairs of two columns, but has {invalid[0]}.")
    return pairs
