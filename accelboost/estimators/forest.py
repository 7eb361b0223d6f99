"""Random forests, with scikit-learn's parameter names and defaults."""

from functools import partial
from typing import Any

from .. import parameters as p
from ..data.targets import read_classes_or_multilabel, read_targets
from ..kernels.layout import Array
from ..model.aggregation import Aggregation
from ..model.links import Link
from ..model.result import OutOfBag
from ..parameters import parameter
from ..storage.estimator import EstimatorSpec
from ..training.forest import ClassificationForestTrainer, RegressionForestTrainer
from ..training.parameters import ForestParameters
from ..tuning.tuner import FixedTuner
from .mixins import BaseClassifier, BaseRegressor, NoOffsetFitMixin
from .registry import register_estimator

_MAX_FEATURES_DECLARATION = (
    p.one_of("sqrt", "log2") | p.FRACTION | p.integer_range(1) | p.NONE,
    "The number of features sampled for each node's split search: a fraction, a count, "
    '`"sqrt"` or `"log2"`.',
)


class BaseForest(ForestParameters, NoOffsetFitMixin):
    """Base class for random forests."""

    @property
    def _out_of_bag(self) -> OutOfBag:
        if (out_of_bag := self._fitted_result.out_of_bag) is None:
            raise AttributeError("Out-of-bag results require a fit with oob_score=True.")
        return out_of_bag

    @property
    def _out_of_bag_predictions(self) -> Array:
        if (predictions := self._out_of_bag.predictions) is None:
            raise AttributeError(
                "Out-of-bag predictions are not stored in a saved file or a pickle, or after a "
                "fit on Dask."
            )
        return predictions

    @property
    def oob_score_(self) -> float:
        """The `score` of the training rows, each predicted by the trees that did not sample it."""
        return self._out_of_bag.score


@register_estimator
class RandomForestClassifier(BaseClassifier, BaseForest):
    """Random forest classifier.

    It averages the class probabilities of deep trees, each grown on its own sample of the rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from accelboost import RandomForestClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RandomForestClassifier(n_estimators=20).fit(X, y)
    >>> model.predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    criterion: str = parameter(
        "gini",
        p.one_of("gini", "entropy", "log_loss"),
        'The split criterion: `"gini"`, or `"entropy"`, for which `"log_loss"` is an alias.',
    )
    max_features: Any = parameter("sqrt", *_MAX_FEATURES_DECLARATION)

    _spec = EstimatorSpec(
        "random forest classifier",
        (Link.PROBABILITY, Link.LABEL_PROBABILITY),
        Aggregation.MEAN,
        min_classes=1,
    )
    default_scoring = "error"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def oob_decision_function_(self) -> Array:
        """Each training row's out-of-bag class probabilities, or NaN if every tree sampled it."""
        return self._out_of_bag_predictions[:, : len(self.classes_)]

    def _make_tuner(self) -> FixedTuner:
        arguments = self._get_trainer_arguments(
            partial(
                read_classes_or_multilabel, class_weight=self.class_weight, allows_single_class=True
            )
        )
        trainer = ClassificationForestTrainer(
            **arguments,
            max_features=p.to_python_scalar(self.max_features),
            criterion=self.criterion,
        )
        return FixedTuner(trainer=trainer)


@register_estimator
class RandomForestRegressor(BaseRegressor, BaseForest):
    """Random forest regressor.

    It averages the predictions of deep trees, each grown on its own sample of the rows.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from accelboost import RandomForestRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = RandomForestRegressor(n_estimators=20).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    criterion: str = parameter("squared_error", p.one_of("squared_error"), "The split criterion.")
    max_features: Any = parameter(1.0, *_MAX_FEATURES_DECLARATION)

    _spec = EstimatorSpec("random forest regressor", (Link.IDENTITY,), Aggregation.MEAN)
    default_scoring = "rmse"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def oob_prediction_(self) -> Array:
        """Each training row's out-of-bag prediction, or NaN if every tree sampled it."""
        return self._out_of_bag_predictions

    def _make_tuner(self) -> FixedTuner:
        arguments = self._get_trainer_arguments(read_targets)
        trainer = RegressionForestTrainer(
            **arguments, max_features=p.to_python_scalar(self.max_features)
        )
        return FixedTuner(trainer=trainer, intervals=self.intervals)
