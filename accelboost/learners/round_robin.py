"""Cycles boosting rounds through several sets of derived features, round robin.

With all features available, trees repeatedly select the same few and overfit them. Different
feature sets decorrelate the trees, as in any ensemble. The cost of a tree also depends only on the
size of its own set.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..binning.edges import join_edges
from ..features.encoding import Encoding, Features
from ..kernels.layout import Array
from ..model.forest import Forest
from .assembly import assemble_forest
from .base import FittedLearner, GradientLearner
from .gradient_tree import GradientTreeLearner


def make_round_robin_learner(
    features: Features, n_sets: int, make_learner: Callable[[Features], GradientTreeLearner]
) -> GradientLearner:
    """Return a round-robin learner if there are derived features, else a single learner.

    If `n_sets` is 0, the trees split on no derived feature.
    """
    return (
        RoundRobinLearner(features, n_sets, make_learner)
        if features.encoding.rotation_sets
        else make_learner(features)
    )


class RoundRobinLearner(GradientLearner):
    """Delegates to one learner per set, which uses that set and all non-derived features."""

    def __init__(
        self,
        features: Features,
        n_sets: int,
        make_learner: Callable[[Features], GradientTreeLearner],
    ):
        encoding = features.encoding
        n_base_features = encoding.n_features - len(encoding.rotation_sets)
        sets = [
            {
                feature: encoding.transforms[feature]
                for feature, feature_set in encoding.rotation_sets.items()
                if feature_set == set_index
            }
            for set_index in range(n_sets)
        ] or [{}]
        self._encodings = [encoding.with_rotated(members.values()) for members in sets]
        # For each set, the indices of its features in `encoding`.
        self._feature_indices = [np.array([*range(n_base_features), *members]) for members in sets]
        self._learners = [
            make_learner(_replace_encoding(features, set_encoding))
            for set_encoding in self._encodings
        ]
        first = self._learners[0]
        super().__init__(first.rows)
        self.width, self.stack_size, self.factors = first.width, first.stack_size, first.factors

        edges = [np.empty(0)] * encoding.n_features
        for learner, feature_indices in zip(self._learners, self._feature_indices, strict=True):
            values, starts = learner.bins.edges
            for local_index, feature in enumerate(feature_indices.tolist()):
                edges[feature] = values[starts[local_index] : starts[local_index + 1]]
        self._edges = join_edges(edges)

    @property
    def _active_index(self) -> int:
        return self.round_index % len(self._learners)

    def _activate_learner(self) -> GradientTreeLearner:
        """Return the current round's learner, after sharing the per-round state with it."""
        learner = self._learners[self._active_index]
        learner.round_index = self.round_index
        learner.factors = self.factors
        self.leaves = learner.leaves
        return learner

    def fit(self, *arguments: Any, **keywords: Any) -> FittedLearner:
        return self._activate_learner().fit(*arguments, **keywords)

    def fit_step(self, *arguments: Any, **keywords: Any) -> list[FittedLearner]:
        return self._activate_learner().fit_step(*arguments, **keywords)

    def synchronize(self) -> None:
        for learner in self._learners:
            learner.synchronize()

    def update_scores(self, fitted: FittedLearner, scores: Array) -> None:
        self._learners[self._active_index].update_scores(fitted, scores)

    def bind_update_scores(self, features: Features) -> Callable[[FittedLearner, Array], None]:
        pairs = zip(self._learners, self._encodings, strict=True)
        updaters = [
            learner.bind_update_scores(_replace_encoding(features, encoding))
            for learner, encoding in pairs
        ]
        return lambda fitted, scores: updaters[self._active_index](fitted, scores)

    def build_ensemble(self, rounds: Sequence[Sequence[FittedLearner]]) -> Forest:
        """Build a forest from `rounds`, which must end with the current round."""
        self.synchronize()
        remapped = [
            [
                _remap_features(tree, self._feature_indices[index % len(self._feature_indices)])
                for tree in trees
            ]
            for index, trees in enumerate(rounds, self.round_index + 1 - len(rounds))
        ]
        return assemble_forest(remapped, self._edges, None)


def _replace_encoding(features: Features, encoding: Encoding) -> Features:
    return replace(features, encoding=encoding)


def _remap_features(tree: FittedLearner, feature_indices: Array) -> FittedLearner:
    """Return a copy of `tree` whose split features are mapped through `feature_indices`."""
    splits = tree.structure.splits.copy()
    splits["feature"] = feature_indices[splits["feature"]]
    return replace(tree, structure=tree.structure._replace(splits=splits))
