"""The trainers of random forests."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..boosting.bagging import Bagger, Bootstrap, ClassificationBagger, RegressionBagger
from ..boosting.loop import Booster, TrainingContext
from ..boosting.losses.regression import Quantile
from ..boosting.metrics import compute_error_rate, compute_r2
from ..data.dataset import Dataset
from ..kernels.layout import NEWTON, Array
from ..learners.class_tree import ClassTreeLearner
from ..learners.gradient_tree import GradientTreeLearner
from ..learners.parameters import TreeSettings, make_baseline_parameters
from ..learners.quantizers import DerivativeProperties
from ..model.aggregation import Aggregation
from ..model.links import PROBABILITY_SHIFT, Link
from ..model.model import Model
from ..model.result import FitResult, OutOfBag
from .config import TrainingConfig
from .out_of_fold import FoldModel, collect_scores
from .parameters import ForestParameters
from .sklearn_trees import SKLEARN_CRITERIA, resolve_row_count
from .trainer import Inputs, RefitRequest, Trainer

TIE_BREAKING_NOISE = 1e-9  # breaks ties at random: many features split a small node identically
# Relative to a typical squared residual. A smaller gain is float32 rounding error.
MIN_RELATIVE_GAIN = 1e-12


@dataclass(frozen=True, kw_only=True)
class ForestTrainer(Trainer[ForestParameters, TrainingConfig]):
    """Base class of the random forest trainers: bagging and out-of-bag scores."""

    max_features: Any

    def check_config(self, inputs: Inputs, config: TrainingConfig) -> None:
        parameters = self.parameters
        if not parameters.bootstrap and (
            parameters.oob_score or parameters.max_samples is not None
        ):
            raise ValueError(
                f"{'oob_score' if parameters.oob_score else 'max_samples'} needs bootstrap=True."
            )
        if isinstance(parameters.max_samples, int) and parameters.max_samples > inputs.rows.n_total:
            raise ValueError(
                f"max_samples={parameters.max_samples} is more than the {inputs.rows.n_total} rows."
            )

    def _make_bootstrap(self, rows: Dataset) -> Bootstrap:
        """Return the row sampler that `bootstrap` and `max_samples` specify."""
        max_samples = self.parameters.max_samples or 1.0
        mean_draws = (
            max(max_samples, 1 / rows.n_total)
            if isinstance(max_samples, float)
            else max_samples / rows.n_total
        )
        return Bootstrap(min(mean_draws, 1.0) if self.parameters.bootstrap else None)

    def _make_tree_settings(
        self, rows: Dataset, criterion: int, min_gain: float = 0
    ) -> TreeSettings:
        parameters = self.parameters
        tree = make_baseline_parameters(
            max_depth=parameters.max_depth,
            max_leaf_nodes=parameters.max_leaf_nodes,
            min_samples_leaf=resolve_row_count(parameters.min_samples_leaf, rows.n_total),
            max_features=self.max_features,
            min_split_gain=min_gain,
            split_noise=TIE_BREAKING_NOISE,
            subsample=self._make_bootstrap(rows).subsample,
        )
        return TreeSettings(
            tree,
            criterion,
            min_hessian_fraction=parameters.min_weight_fraction_leaf,
            min_samples_split=resolve_row_count(parameters.min_samples_split, rows.n_total),
        )

    def finalize_result(
        self, result: FitResult, booster: Booster, inputs: Inputs, folds: Sequence[FoldModel]
    ) -> FitResult:
        """With `oob_score`, add the out-of-bag score and, on a single worker, the predictions."""
        if not self.parameters.oob_score:
            return result
        rows, scores = (
            collect_scores(inputs.rows, folds)
            if folds
            else self._predict_out_of_bag(result, booster)
        )
        backend, rows = rows.backend, rows.with_weights(None)
        score = self._compute_score(rows, scores) if rows.n_total else math.nan
        if not rows.communicator.is_single_worker:
            return replace(result, out_of_bag=OutOfBag(score))
        scored_predictions = backend.to_host(result.model.link.invert(backend.xp, scores))
        predictions = np.full((inputs.n_input_rows, *scored_predictions.shape[1:]), np.nan)
        predictions[rows.source_indices] = scored_predictions
        return replace(result, out_of_bag=OutOfBag(score, predictions))

    def may_request_refit(self, rows: Dataset) -> bool:
        return bool(self.parameters.oob_score)

    def request_refit(
        self, result: FitResult, booster: Booster, config: TrainingConfig
    ) -> RefitRequest[TrainingConfig] | None:
        """Request out-of-fold forests, if out-of-bag scores would be optimistically biased.

        A row's target leaks to the trees that did not sample it, through target statistics or
        through its duplicates. Each fold's forest has as many trees as a row is expected to be
        out-of-bag for.
        """
        rows = booster.rows
        has_leak = booster.features.encodes_targets or rows.groups is not None
        if not (self.parameters.oob_score and has_leak):
            return None
        tree_count = math.ceil(result.model.n_rounds * (1 - self._make_bootstrap(rows).subsample))
        return RefitRequest(config.update(n_estimators=tree_count), rows.n_total)

    def _predict_out_of_bag(self, result: FitResult, booster: Booster) -> tuple[Dataset, Array]:
        """Return the rows that have an out-of-bag score, and those scores."""
        assert isinstance(booster, Bagger)
        rows = booster.rows
        scores, counts = booster.predict_out_of_bag(result.model, self.seed)
        indices = rows.find_indices(counts > 0)
        backend = rows.backend
        return rows.take(indices), backend.xp.take(scores, backend.asarray(indices), axis=1)

    def _make_regression_bagger(self, context: TrainingContext, model: Model) -> Booster:
        """Return a booster whose trees predict the mean of each target."""
        rows, xp, n_outputs = context.rows, context.rows.backend.xp, context.rows.targets.shape[0]
        if len(model.base) != n_outputs:
            raise ValueError("warm_start cannot change the number of outputs.")
        centers = (model.base + model.link.get_shift(n_outputs)).tolist()
        typical_residual = min(
            rows.mean(xp.abs(rows.targets[output, ...] - center))
            for output, center in enumerate(centers)
        )
        tree = self._make_tree_settings(
            rows, NEWTON, MIN_RELATIVE_GAIN * typical_residual**2 * rows.median_weight
        )
        derivatives, max_bins = DerivativeProperties(n_outputs, n_outputs), self.parameters.max_bins
        learner = GradientTreeLearner(rows, context.features, tree, max_bins, derivatives)
        return RegressionBagger(context, learner, model, self._make_bootstrap(rows))

    @abstractmethod
    def _compute_score(self, rows: Dataset, scores: Array) -> float:
        """Return the metric of the estimator's `score` method for these raw scores."""


@dataclass(frozen=True, kw_only=True)
class ClassificationForestTrainer(ForestTrainer):
    """Trains a random forest for binary, multiclass or multilabel classification."""

    criterion: str

    def make_booster(self, context: TrainingContext, config: TrainingConfig) -> Booster:
        rows, n_classes = context.rows, max(context.rows.n_classes, 2)
        if rows.classes is None:
            return self._make_multilabel_bagger(context)
        base = np.full(1, -PROBABILITY_SHIFT) if n_classes == 2 else np.zeros(n_classes)
        model = self.make_initial_model(context, Link.PROBABILITY, lambda: base, Aggregation.MEAN)
        tree = self._make_tree_settings(rows, SKLEARN_CRITERIA[self.criterion])
        max_bins = self.parameters.max_bins
        learner = ClassTreeLearner(rows, context.features, tree, max_bins, n_classes, False, False)
        return ClassificationBagger(context, learner, model, self._make_bootstrap(rows))

    def _make_multilabel_bagger(self, context: TrainingContext) -> Booster:
        """Return a booster of trees that reduce the labels' variance, which is Gini impurity."""
        if self.criterion != "gini":
            raise ValueError(
                f"A multilabel y needs criterion='gini', but it is {self.criterion!r}."
            )
        base = np.full(context.rows.targets.shape[0], -PROBABILITY_SHIFT)
        model = self.make_initial_model(
            context, Link.LABEL_PROBABILITY, lambda: base, Aggregation.MEAN
        )
        return self._make_regression_bagger(context, model)

    def _compute_score(self, rows: Dataset, scores: Array) -> float:
        link = Link.LABEL_PROBABILITY if rows.classes is None else Link.PROBABILITY
        return 1 - compute_error_rate(link, rows, scores)


class RegressionForestTrainer(ForestTrainer):
    """Trains a random forest for regression."""

    def make_booster(self, context: TrainingContext, config: TrainingConfig) -> Booster:
        # Residuals are float32, so centering on the median minimizes their rounding error.
        model = self.make_initial_model(
            context,
            Link.IDENTITY,
            partial(Quantile().compute_base_scores, context.rows),
            Aggregation.MEAN,
        )
        return self._make_regression_bagger(context, model)

    def _compute_score(self, rows: Dataset, scores: Array) -> float:
        return compute_r2(rows, scores)
