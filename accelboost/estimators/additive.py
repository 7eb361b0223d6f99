"""Boosted generalized additive models (GAM): sums of functions of one or two columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from .. import parameters as p
from ..boosting.losses.base import Loss
from ..data.fit_data import TargetReader
from ..limits import MAX_ROUNDS
from ..parameters import parameter
from ..training.additive import AdditiveTrainer
from ..tuning.additive import AdditiveTuner
from .gradient import BasePointwiseBoosting, GradientBoostingClassifier, GradientBoostingRegressor
from .registry import register_estimator


@dataclass(kw_only=True, eq=False, repr=False)
class BaseAdditiveBoosting(BasePointwiseBoosting):
    """Base class for additive models, which fit main effects and then pairwise interactions."""

    n_interactions: Any = parameter(
        10,
        p.integer_range(0) | p.list_of(p.LIST),
        "The maximum number of pairwise interactions to select, or a list of column pairs, by "
        "name or index.",
    )
    main_rounds: int | str = parameter(
        "auto",
        p.AUTO | p.integer_range(0, MAX_ROUNDS),
        "The number of rounds that fit main effects (single columns), before any interactions. "
        '`"auto"` is tuned on validation rows, or is two thirds of an integer `n_estimators`.',
    )
    validation_fraction: float = parameter(
        0.2,
        p.OPEN_FRACTION,
        "The fraction of rows in each validation split, for early stopping without `X_val`.",
    )

    # Constants instead of parameters, because they would change a shape function's columns.
    interaction_cst: ClassVar[Any] = None  # type: ignore[misc]
    text_features: ClassVar[Any] = None  # type: ignore[misc]
    category_pairs: ClassVar[Any] = False  # type: ignore[misc]
    derived_features: ClassVar[Any] = False  # type: ignore[misc]
    linear_base: ClassVar[Any] = False  # type: ignore[misc]
    trend: ClassVar[Any] = "none"  # type: ignore[misc]
    half_life: ClassVar[Any] = None  # type: ignore[misc]
    effort: ClassVar[Any] = "low"  # type: ignore[misc]

    def _make_loss_tuner(
        self, reader: TargetReader, make_loss: Callable[..., Loss], intervals: bool | None = False
    ) -> AdditiveTuner:
        arguments = self._get_trainer_arguments(reader)
        trainer = AdditiveTrainer(
            **arguments, make_loss=partial(make_loss, arguments["parameters"])
        )
        n_interactions = p.to_python_scalar(self.n_interactions)
        return AdditiveTuner(trainer=trainer, intervals=intervals, n_interactions=n_interactions)


@register_estimator
class AdditiveBoostingClassifier(BaseAdditiveBoosting, GradientBoostingClassifier):
    """Generalized additive model (GAM) for classification, fitted by boosting.

    Its log-odds are a sum of `shape_functions`, of single columns and a few column pairs.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from accelboost import AdditiveBoostingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = AdditiveBoostingClassifier(n_estimators=30).fit(X, y)
    >>> model.predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    _spec = GradientBoostingClassifier._spec._replace(name="additive boosting classifier")


@register_estimator
class AdditiveBoostingRegressor(BaseAdditiveBoosting, GradientBoostingRegressor):
    """Generalized additive model (GAM) for regression, fitted by boosting.

    Its raw score is a sum of `shape_functions`, of single columns and a few column pairs.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from accelboost import AdditiveBoostingRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = AdditiveBoostingRegressor(n_estimators=30).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """

    _spec = GradientBoostingRegressor._spec._replace(name="additive boosting regressor")
