"""The trainers of AdaBoost classification and regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.base import is_regressor

from ..boosting.adaboost import AdaBooster
from ..boosting.adaboost_regression import AdaBoostR2Booster
from ..boosting.gradient import GradientBooster
from ..boosting.loop import Booster, TrainingContext
from ..boosting.losses.classification import LogitBoostLoss
from ..kernels.layout import NEWTON
from ..learners.base import ClassLearner, GradientLearner
from ..learners.class_tree import ClassTreeLearner
from ..learners.external import ExternalClassLearner, ExternalEnsemble, ExternalGradientLearner
from ..learners.gradient_tree import GradientTreeLearner
from ..learners.parameters import TreeSettings, make_baseline_parameters
from ..learners.quantizers import DerivativeProperties
from ..model.aggregation import Aggregation
from ..model.links import Link
from ..model.result import FitResult
from ..parameters import is_auto
from .config import TrainingConfig
from .out_of_fold import FoldModel
from .parameters import AdaBoostParameters
from .sklearn_trees import CRITERIA, convert_sklearn_tree
from .trainer import Inputs, Trainer

# Up to these sizes, max_bins="auto" uses exact splits.
MAX_EXACT_ROWS, MAX_EXACT_ELEMENTS = 5000, 2**23
DEFAULT_MAX_BINS = 255


@dataclass(frozen=True, kw_only=True)
class AdaBoostTrainer(Trainer[AdaBoostParameters, TrainingConfig]):
    """Base class of the AdaBoost trainers. It selects built-in trees or an external learner."""

    max_depth: int

    def finalize_result(
        self, result: FitResult, booster: Booster, inputs: Inputs, folds: Sequence[FoldModel]
    ) -> FitResult:
        """Add the normalized final row weights, unless the fit is distributed."""
        rows = inputs.rows
        if not rows.communicator.is_single_worker:
            return result
        weights = booster.compute_row_weights(result.model.n_rounds)
        normalized_weights = rows.backend.to_host(weights / (rows.sum(weights) or 1.0))
        if rows.source_indices is not None:
            normalized_weights = np.bincount(
                rows.source_indices, normalized_weights, inputs.n_input_rows
            )
        return replace(result, row_weights=normalized_weights)

    def check_distributable(self) -> None:
        estimator = self.parameters.estimator
        if estimator is not None and convert_sklearn_tree(estimator, n_rows=1) is None:
            raise ValueError(
                f"estimator={estimator!r} cannot train on Dask collections, because it requires "
                "all rows on one worker. Use estimator=None, or call compute() on the data first."
            )

    def _make_tree_settings(self, context: TrainingContext, criterion: int) -> TreeSettings | None:
        """Return the settings of the built-in tree, or None if the learner is external."""
        parameters, tree = self.parameters, make_baseline_parameters(max_depth=self.max_depth)
        settings: TreeSettings | None = TreeSettings(
            tree, criterion, min_hessian_fraction=parameters.min_weight_fraction_leaf
        )
        if parameters.estimator is not None:
            settings = convert_sklearn_tree(parameters.estimator, context.rows.n_total)
        previous_model = None if self.previous is None else self.previous.model
        if (
            previous_model
            and previous_model.n_rounds
            and isinstance(previous_model.ensemble, ExternalEnsemble) != (not settings)
        ):
            raise ValueError(
                "warm_start cannot switch between built-in trees and an external estimator, as "
                f"estimator={parameters.estimator!r} would. Fit with warm_start=False."
            )
        return settings

    def _resolve_max_bins(self, context: TrainingContext) -> tuple[int, bool]:
        """Return the maximum number of bins per feature, and whether splits are exact."""
        rows, max_bins = context.rows, self.parameters.max_bins
        if not is_auto(max_bins) or rows.table.edges:
            return DEFAULT_MAX_BINS if is_auto(max_bins) else max_bins, False
        n_elements = rows.n_total * context.features.encoding.n_features * (rows.n_classes + 2)
        is_exact = rows.n_total <= MAX_EXACT_ROWS and n_elements <= MAX_EXACT_ELEMENTS
        return (max(rows.n_total, 2), True) if is_exact else (DEFAULT_MAX_BINS, False)

    def _make_gradient_learner(
        self, context: TrainingContext, derivatives: DerivativeProperties
    ) -> GradientLearner:
        """Return a learner that fits gradients: a built-in tree or an external regressor."""
        rows, features, estimator = context.rows, context.features, self.parameters.estimator
        if settings := self._make_tree_settings(context, NEWTON):
            settings = replace(settings, criterion=NEWTON)
            max_bins, is_exact = self._resolve_max_bins(context)
            return GradientTreeLearner(rows, features, settings, max_bins, derivatives, is_exact)
        if not is_regressor(estimator):
            raise ValueError(
                f"estimator must be a regressor for this algorithm, but is {estimator!r}."
            )
        return ExternalGradientLearner(rows, features, estimator)


@dataclass(frozen=True, kw_only=True)
class AdaBoostClassificationTrainer(AdaBoostTrainer):
    """Trains SAMME, Real AdaBoost, Gentle AdaBoost or LogitBoost."""

    algorithm: str
    criterion: str

    def make_booster(self, context: TrainingContext, config: TrainingConfig) -> Booster:
        if self.previous and (old_algorithm := self.previous.model.algorithm) != self.algorithm:
            raise ValueError(
                f"warm_start cannot change the algorithm from {old_algorithm!r} to "
                f"{self.algorithm!r}. Fit with warm_start=False."
            )
        n_classes = max(context.rows.n_classes, 2)  # a single class gets an empty second class
        loss = LogitBoostLoss(n_classes)
        model = self.make_initial_model(
            context, Link.LOGIT, partial(loss.compute_base_scores, context.rows)
        )
        model = replace(model, algorithm=self.algorithm)
        if self.algorithm == "logit":
            learner = self._make_gradient_learner(context, DerivativeProperties(well_scaled=True))
            return GradientBooster(context, learner, model, loss)
        return AdaBooster(
            context, self._make_class_learner(context, n_classes), model, self.algorithm
        )

    def _make_class_learner(self, context: TrainingContext, n_classes: int) -> ClassLearner:
        """Return a learner that fits weighted classes: a built-in tree or an external one."""
        rows, features, estimator = context.rows, context.features, self.parameters.estimator
        if settings := self._make_tree_settings(context, CRITERIA[self.criterion]):
            max_bins, is_exact = self._resolve_max_bins(context)
            is_smoothed = self.algorithm == "real"
            return ClassTreeLearner(
                rows, features, settings, max_bins, n_classes, is_exact, is_smoothed
            )
        is_discrete = self.algorithm == "samme"
        if not (is_discrete or is_regressor(estimator) or hasattr(estimator, "predict_proba")):
            raise ValueError(
                f"algorithm={self.algorithm!r} needs an estimator with predict_proba, "
                "or a regressor."
            )
        return ExternalClassLearner(rows, features, estimator, n_classes, is_discrete)


@dataclass(frozen=True, kw_only=True)
class AdaBoostR2Trainer(AdaBoostTrainer):
    """Trains AdaBoost.R2."""

    loss: str

    def make_booster(self, context: TrainingContext, config: TrainingConfig) -> Booster:
        model = self.make_initial_model(
            context, Link.IDENTITY, lambda: np.zeros(1), Aggregation.MEDIAN
        )
        return AdaBoostR2Booster(
            context, self._make_gradient_learner(context, DerivativeProperties()), model, self.loss
        )
