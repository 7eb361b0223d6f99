"""Gain-based feature importances, aggregated by input column."""

from typing import Any

import numpy as np
from sklearn.multioutput import MultiOutputRegressor

from ..kernels.layout import Array
from ..model.forest import Forest
from ..model.model import Model
from .derived import compute_derived_effects
from .linear import compute_linear_gains
from .structure import get_node_votes, get_source_columns, get_tree_indices


def compute_importances(model: Model) -> Array:
    """Return each input column's fraction of the total gain."""
    encoding = model.encoding
    if isinstance(model.ensemble, Forest):
        by_feature = _sum_tree_gains(model, model.ensemble)
    else:
        by_feature = _sum_learner_importances(model, model.ensemble)
    by_column = np.bincount(get_source_columns(encoding).ravel(), np.repeat(by_feature / 2, 2))
    by_column = by_column[: encoding.schema.n_columns] + compute_linear_gains(model)
    if encoding.decompositions:
        effects = compute_derived_effects(
            model.get_forest("importances"), encoding, len(model.base)
        )
        for feature, effect in effects.items():
            squared_shares = effect.shares**2  # gain is quadratic in the effect
            by_column[effect.formula.columns] += (
                by_feature[feature] * squared_shares / squared_shares.sum()
            )
    return by_column / (by_column.sum() or 1.0)


def _sum_tree_gains(model: Model, forest: Forest) -> Array:
    """Return the total gain by feature. In a vote-weighted model, a tree's sums to `abs(vote)`."""
    gains = np.maximum(forest.gain, 0.0)
    if model.is_weighted_by_votes:
        tree_indices = get_tree_indices(forest)
        tree_gains = np.bincount(tree_indices, gains)[tree_indices]
        gains = (
            np.abs(get_node_votes(model, forest))
            * gains
            / np.where(tree_gains > 0, tree_gains, 1.0)
        )
    return np.bincount(forest.feature, gains, model.encoding.n_features)


def _sum_learner_importances(model: Model, ensemble: Any) -> Array:
    """Return the vote-weighted sum of the external learners' `feature_importances_`."""
    total = np.zeros(model.encoding.n_features)
    for vote, members in zip(np.abs(model.votes), ensemble.rounds, strict=True):
        for member in members:
            total += vote * _get_learner_importances(member.estimator)
    return total


def _get_learner_importances(learner: Any) -> Array:
    if isinstance(learner, MultiOutputRegressor):  # one regressor per class
        return np.mean(
            [_get_learner_importances(estimator) for estimator in learner.estimators_], axis=0
        )
    if not hasattr(learner, "feature_importances_"):
        raise AttributeError(
            "feature_importances_ requires an estimator with that attribute, but "
            f"{type(learner).__name__} has none. Use sklearn.inspection.permutation_importance."
        )
    return learner.feature_importances_
