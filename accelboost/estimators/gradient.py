"""The gradient boosting classifier and regressor, and their base classes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from .. import parameters as p
from ..boosting.losses import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    make_classification_loss,
    make_loss,
)
from ..boosting.losses.base import Loss
from ..boosting.metrics import compute_mean_d2_pinball_score
from ..data.fit_data import FitData, TargetReader
from ..data.targets import read_classes_or_multilabel, read_targets
from ..docstrings import document_parameters
from ..model.links import Link
from ..model.result import Settings
from ..parameters import get_declarations, parameter
from ..storage.estimator import EstimatorSpec
from ..training.config import GradientConfig
from ..training.gradient import GradientTrainer
from ..training.parameters import GradientParameters
from ..tuning.gradient import GradientTuner
from .base import BaseEnsemble
from .mixins import BaseClassifier, BaseRegressor
from .registry import register_estimator

_CUSTOM_OBJECTIVE_HELP = "A custom objective is a function `(xp, y, score) -> gradient, hessian`."
_SHIFT_RULE = p.real_interval("[-1e31, 1e31]")
# These control the execution of a fit or its search, and do not define the model.
_NOT_IN_SETTINGS = frozenset(
    {"callbacks", "device", "n_jobs", "verbose", "warm_start", "early_stopping", "effort"}
)


class BaseGradientBoosting(GradientParameters, BaseEnsemble):
    """Base class for gradient boosting estimators."""

    @document_parameters
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model to the training data.

        Returns
        -------
        self
            The fitted estimator. If the fit fails, the estimator is unchanged.
        """
        validation = FitData(X_val, y_val, sample_weight_val, offset_val, suffix="_val")
        return self._fit(FitData(X, y, sample_weight, offset, groups), validation)

    @property
    def settings_(self) -> Settings:
        """The model's non-default parameters, and the resolved value of each `"auto"`.

        Pass it to the constructor to fit the same model without a search. Its number of rounds is
        the one that early stopping selected.
        """
        non_default = {
            name: value
            for name, declaration in get_declarations(self).items()
            if name not in _NOT_IN_SETTINGS
            and repr(value := getattr(self, name)) != repr(declaration.default)
        }
        result = self._fitted_result
        intervals = {} if result.calibration is None else {"intervals": True}
        return non_default | result.settings | intervals

    @property
    def learning_rate_(self) -> float:
        """The learning rate that was used."""
        return float(self._fitted_result.settings["learning_rate"])


@dataclass(kw_only=True, eq=False, repr=False)
class BasePointwiseBoosting(BaseGradientBoosting):
    """Base class for gradient boosting with a pointwise loss, which is a sum over rows."""

    multi_strategy: str = parameter(
        "auto",
        p.one_of("auto", "per_class", "shared"),
        '`"per_class"` grows one tree per class or output in each round. `"shared"` grows a '
        "single tree, whose leaves hold a value for every class or output.",
    )

    def _make_loss_tuner(
        self, reader: TargetReader, make_loss: Callable[..., Loss], intervals: bool | None = False
    ) -> GradientTuner[Any]:
        """Return the tuner for a loss, which `make_loss` builds from the parameters."""
        arguments = self._get_trainer_arguments(reader)
        trainer: GradientTrainer[GradientConfig] = GradientTrainer(
            **arguments, make_loss=partial(make_loss, arguments["parameters"])
        )
        return GradientTuner(trainer=trainer, intervals=intervals)


@register_estimator
class GradientBoostingClassifier(BaseClassifier, BasePointwiseBoosting):
    """Gradient boosted trees for binary, multiclass and multilabel classification.

    Each round adds a tree that corrects the errors of the previous ones. By default, the tree size,
    the learning rate and the number of rounds are tuned on validation rows. A multilabel target is
    a 0/1 indicator matrix.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from accelboost import GradientBoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GradientBoostingClassifier(n_estimators=20).fit(X, y)
    >>> model.predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    loss: Any = parameter(
        "log_loss",
        p.key_of(CLASSIFICATION_LOSSES) | p.CALLABLE,
        'The loss function to minimize. `"exponential"` requires two classes. '
        f"{_CUSTOM_OBJECTIVE_HELP}",
    )
    label_rounds: Any = parameter(
        "auto",
        p.AUTO | p.NONE | p.list_of(p.NONE | p.integer_range(0)),
        "For a multilabel target, the number of rounds in which each label is fitted, or `None` "
        'for all rounds. `"auto"` is tuned on validation rows with an automatic number of rounds, '
        "and is otherwise all rounds.",
    )

    _spec = EstimatorSpec(
        "gradient boosting classifier",
        (Link.LOGIT, Link.SIGMOID),
        min_classes=2,
        has_settings=True,
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _make_tuner(self) -> GradientTuner[Any]:
        reader = partial(read_classes_or_multilabel, class_weight=self.class_weight)
        return self._make_loss_tuner(reader, make_classification_loss)


@register_estimator
class GradientBoostingRegressor(BaseRegressor, BasePointwiseBoosting):
    """Gradient boosted trees for single-output and multi-output regression.

    Each round adds a tree that corrects the errors of the previous ones. By default, the tree size,
    the learning rate and the number of rounds are tuned on validation rows. `loss` determines what
    is predicted: a mean, a median, quantiles, or the rate of a count.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from accelboost import GradientBoostingRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = GradientBoostingRegressor(n_estimators=20).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    loss: Any = parameter(
        "squared_error",
        p.key_of(REGRESSION_LOSSES) | p.CALLABLE,
        'The loss function to minimize. `"squared_error"` predicts the mean and '
        '`"absolute_error"` the median. `"huber"` is robust to outliers, and `"quantile"` '
        'predicts the levels in `quantile`. `"poisson"` is for counts, `"gamma"` for positive '
        'values, and `"tweedie"` for non-negative values that are often zero. '
        f"{_CUSTOM_OBJECTIVE_HELP}",
    )
    quantile: Any = parameter(
        None,
        p.NONE | p.OPEN_FRACTION | p.list_of(p.OPEN_FRACTION),
        'For `loss="quantile"`, the quantile level to predict, or a list of ascending levels. For '
        '`"huber"`, the quantile of the absolute residuals beyond which the loss is linear, '
        "where `None` means 0.9.",
    )
    quantile_shift: Any = parameter(
        "auto",
        p.AUTO | _SHIFT_RULE | p.list_of(_SHIFT_RULE),
        'A constant added to each predicted quantile. `"auto"` is calibrated on validation rows '
        "with an automatic number of rounds, and is otherwise 0.",
    )
    power: float = parameter(
        1.5,
        p.real_interval("(1, 2)"),
        'The variance power of `loss="tweedie"`. The loss approaches Poisson near 1, and gamma '
        "near 2.",
    )

    _spec = EstimatorSpec(
        "gradient boosting regressor", (Link.IDENTITY, Link.LOG, Link.SORTED), has_settings=True
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _make_tuner(self) -> GradientTuner[Any]:
        return self._make_loss_tuner(read_targets, make_loss, self.intervals)

    def _get_score_function(self) -> Callable[..., float]:
        if self.model_.link is Link.SORTED:
            return partial(compute_mean_d2_pinball_score, np.ravel(self.quantile).tolist())
        return super()._get_score_function()
