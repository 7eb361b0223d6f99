"""The AdaBoost estimators."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import sklearn  # its submodules are imported lazily
from sklearn.base import clone
from sklearn.utils import get_tags

from .. import parameters as p
from ..boosting.adaboost_regression import ADABOOST_R2_LOSSES
from ..data.targets import read_classes, read_single_target
from ..explain.trees import make_tree_views
from ..kernels.layout import Array
from ..learners.external import ExternalEnsemble
from ..learners.leaf_outputs import ALGORITHMS
from ..model.aggregation import Aggregation
from ..model.links import Link
from ..model.predictor import Predictor
from ..parameters import parameter
from ..storage.estimator import EstimatorSpec
from ..training.adaboost import AdaBoostClassificationTrainer, AdaBoostR2Trainer
from ..training.parameters import AdaBoostParameters
from ..training.sklearn_trees import CRITERIA
from ..tuning.tuner import FixedTuner
from .mixins import BaseClassifier, BaseRegressor, NoOffsetFitMixin
from .registry import register_estimator

SKLEARN_ALGORITHMS = {"SAMME": "samme", "SAMME.R": "real"}


class BaseAdaBoost(AdaBoostParameters, NoOffsetFitMixin):
    """Base class for AdaBoost. A fitted estimator is also a sequence of its weak learners."""

    max_depth: int

    @property
    def estimators_(self) -> list[Any]:
        """The fitted scikit-learn base estimators, or a read-only view of each built-in tree."""
        if isinstance(ensemble := self.model_.ensemble, ExternalEnsemble):
            return [member.estimator for members in ensemble.rounds for member in members]
        return make_tree_views(Predictor.from_estimator(self), "estimators_")

    @property
    def estimator_weights_(self) -> Array:
        """The weight of each round's learner in the vote."""
        return self.model_.votes.copy()

    @property
    def estimator_errors_(self) -> Array:
        """The weighted error of each round's learner."""
        return self.model_.errors.copy()

    @property
    def row_weights_(self) -> Array:
        """The final row weights, which sum to 1 and are largest for hard or mislabelled rows."""
        if (weights := self._fitted_result.row_weights) is None:
            raise AttributeError(
                "row_weights_ is not stored in a saved file or a pickle, or after a fit on Dask."
            )
        return weights

    @property
    def estimator_(self) -> Any:
        """The unfitted base estimator: `estimator`, or the most similar scikit-learn tree."""
        is_class_tree = self.model_.has_class_votes
        if self.estimator is not None:
            return clone(self.estimator)
        tree = (
            sklearn.tree.DecisionTreeClassifier()
            if is_class_tree
            else sklearn.tree.DecisionTreeRegressor()
        )
        if is_class_tree and getattr(self, "criterion", None) == "entropy":
            tree.set_params(criterion="entropy")
        return tree.set_params(
            max_depth=self.max_depth, min_weight_fraction_leaf=self.min_weight_fraction_leaf
        )

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Return True, so that an unfitted or empty ensemble does not fall back on `__len__`."""
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            input_tags = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan = input_tags.allow_nan
            tags.input_tags.sparse = input_tags.sparse
        return tags


@register_estimator
class AdaBoostClassifier(BaseClassifier, BaseAdaBoost):
    """AdaBoost for binary and multiclass classification.

    Each round fits a shallow tree, then increases the weights of the rows that it misclassified.
    The prediction is the trees' weighted vote.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from accelboost import AdaBoostClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = AdaBoostClassifier(n_estimators=20).fit(X, y)
    >>> model.predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    algorithm: str = parameter(
        "samme",
        p.one_of(*ALGORITHMS, *SKLEARN_ALGORITHMS),
        'The boosting algorithm, which determines a leaf\'s output: a vote (`"samme"`), the '
        'logarithms of its class proportions (`"real"`), the proportions themselves (`"gentle"`), '
        'or a Newton step on log loss (`"logit"`). `"SAMME"` and `"SAMME.R"` are scikit-learn\'s '
        "names for the first two.",
    )
    criterion: str = parameter(
        "gini",
        p.one_of(*CRITERIA),
        f'The split criterion: {p.format_options(*CRITERIA)}. `"logit"` uses squared error.',
    )
    max_depth: int = parameter(
        1, p.DEPTH, "The maximum depth of a tree, in splits from the root to a leaf."
    )

    _spec = EstimatorSpec(
        "adaboost classifier", (Link.LOGIT,), min_classes=1, algorithms=ALGORITHMS
    )
    default_scoring = "error"

    @property
    def algorithm_(self) -> str | None:
        """The algorithm that was used."""
        return self.model_.algorithm

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return self.model_.n_classes

    def _make_tuner(self) -> FixedTuner:
        trainer = AdaBoostClassificationTrainer(
            **self._get_trainer_arguments(
                partial(read_classes, class_weight=self.class_weight, allows_single_class=True)
            ),
            max_depth=int(self.max_depth),
            algorithm=SKLEARN_ALGORITHMS.get(self.algorithm, str(self.algorithm)),
            criterion=self.criterion,
        )
        return FixedTuner(trainer=trainer, learning_rate=p.to_python_scalar(self.learning_rate))


@register_estimator
class AdaBoostRegressor(BaseRegressor, BaseAdaBoost):
    """AdaBoost.R2 regression, which predicts the weighted median of its weak learners.

    Each round fits a shallow tree, then increases the weights of the rows with large errors.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from accelboost import AdaBoostRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = AdaBoostRegressor(n_estimators=20).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    loss: str = parameter(
        "linear",
        p.one_of(*ADABOOST_R2_LOSSES),
        f"The loss function that updates the row weights: {p.format_options(*ADABOOST_R2_LOSSES)}.",
    )
    max_depth: int = parameter(
        3, p.DEPTH, "The maximum depth of a tree, in splits from the root to a leaf."
    )

    _spec = EstimatorSpec(
        "adaboost regressor", (Link.IDENTITY,), Aggregation.MEDIAN, is_single_output=True
    )
    default_scoring = "rmse"

    def _make_tuner(self) -> FixedTuner:
        arguments = self._get_trainer_arguments(read_single_target)
        trainer = AdaBoostR2Trainer(**arguments, max_depth=int(self.max_depth), loss=self.loss)
        learning_rate = p.to_python_scalar(self.learning_rate)
        return FixedTuner(trainer=trainer, intervals=self.intervals, learning_rate=learning_rate)
