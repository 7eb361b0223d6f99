"""The fitted model: the host data that prediction needs, without any training state."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from ..backends.base import Backend
from ..features.encoding import Encoding, Features
from ..features.linear.terms import LinearModel
from ..features.transform import Consumer
from ..kernels.layout import Array, HostArray
from .aggregation import AddRounds, Aggregation, ScoreUpdater
from .forest import Forest
from .links import Link
from .row_scorer import RowScorer

MAX_MEDIAN_ELEMENTS = 2**22  # predictions (rounds times rows) in memory at once for a median


class Ensemble(Protocol):
    """Fitted learners, grouped by round."""

    @property
    def n_rounds(self) -> int: ...

    def truncate(self, n_rounds: int) -> Self:
        """Return the ensemble of the first `n_rounds` rounds."""

    def concatenate(self, other: Self) -> Self:
        """Return the ensemble with the rounds of `other` appended."""

    def bind_add_rounds(self, backend: Backend, features: Features) -> AddRounds:
        """Return a function that adds a range of rounds' predictions for `features` to scores."""


@dataclass(frozen=True)
class Model:
    """A feature encoding, an ensemble, and the conversion of its scores to predictions."""

    encoding: Encoding
    ensemble: Ensemble
    base: HostArray  # [output]: the scores before any round
    link: Link
    aggregation: Aggregation = Aggregation.SUM
    votes: HostArray = field(default_factory=lambda: np.empty(0))  # [round]
    errors: HostArray = field(default_factory=lambda: np.empty(0))  # [round]
    classes: HostArray | None = None  # the class labels of a classifier
    algorithm: str | None = None  # set only for an AdaBoost classifier
    linear: LinearModel | None = None  # added to `base`

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached `row_scorer`, whose compiled code is valid only in this process."""
        return {name: value for name, value in vars(self).items() if name != "row_scorer"}

    @cached_property
    def n_rounds(self) -> int:
        return len(self.votes)

    @property
    def n_classes(self) -> int:
        """The number of classes, or 0 for a numeric target."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def has_class_votes(self) -> bool:
        """Whether each learner votes for classes. LogitBoost's learners are regressors."""
        return self.algorithm not in (None, "logit")

    @property
    def is_weighted_by_votes(self) -> bool:
        """Whether a round's importance is its vote, regardless of its learner's split gains."""
        return self.has_class_votes or self.aggregation is Aggregation.MEDIAN

    @cached_property
    def cumulative_votes(self) -> Array:
        """The cumulative sum of the absolute votes, as `[round]`."""
        return np.cumsum(np.abs(self.votes))

    @cached_property
    def row_scorer(self) -> RowScorer | None:
        """The low-latency scorer for a few rows, or None unless this is a sum or mean of trees."""
        if isinstance(self.ensemble, Forest) and self.is_additive:
            n_averaged = self.n_rounds if self.aggregation is Aggregation.MEAN else 0
            return RowScorer(self.encoding, self.ensemble, self.base, self.linear, n_averaged)
        return None

    def get_decision_scale(self, n_rounds: int) -> float:
        """Return the factor that `decision_function` applies to the scores of `n_rounds` rounds.

        SAMME reports fractions of the total vote, on scikit-learn's scale.
        """
        if self.n_classes == 1:
            return 0.0
        if self.algorithm != "samme" or n_rounds == 0:
            return 1.0
        return self.n_classes / (self.n_classes - 1) / float(self.cumulative_votes[n_rounds - 1])

    def get_forest(self, purpose: str) -> Forest:
        """Return the trees, or raise ValueError, naming `purpose`, if the learners are external."""
        if not isinstance(self.ensemble, Forest):
            raise ValueError(
                f"{purpose} needs accelboost's own trees, but this model's estimator= is another "
                "kind of learner. Fit with estimator=None, or inspect estimators_."
            )
        return self.ensemble

    def check_support(self, consumer: Consumer, name: str) -> None:
        """Raise `ValueError` if the consumer called `name` cannot express the model's features."""
        forest = self.get_forest(name)
        self.encoding.check_support(consumer, name, set(forest.feature[forest.left > 0].tolist()))
        if self.linear is not None and consumer is not Consumer.ONNX:
            raise ValueError(
                f"{name} cannot express a linear base model. Use {consumer.alternative}, or fit "
                "with linear_base=False."
            )

    @property
    def is_additive(self) -> bool:
        """Whether the scores can be expressed as a sum over the learners."""
        return self.aggregation.get_tree_scale(self.n_rounds) is not None

    def get_additive_forest(self, purpose: str) -> Forest:
        """Return the trees, scaled so that their sum gives the scores.

        Raise ValueError, naming `purpose`, if the model is not a sum or mean of trees.
        """
        if (factor := self.aggregation.get_tree_scale(self.n_rounds)) is None:
            raise ValueError(
                f"{purpose} needs a sum of trees, but this model predicts their "
                f"{self.aggregation}. Use GradientBoostingRegressor."
            )
        forest = self.get_forest(purpose)
        return forest if factor == 1 else replace(forest, values=forest.values * factor)

    def truncate(self, n_rounds: int) -> Self:
        """Return the model of the first `n_rounds` rounds."""
        votes, errors = self.votes[:n_rounds], self.errors[:n_rounds]
        return replace(self, ensemble=self.ensemble.truncate(n_rounds), votes=votes, errors=errors)

    def concatenate(self, ensemble: Ensemble, votes: list[float], errors: list[float]) -> Self:
        """Return the model with the rounds of `ensemble` appended."""
        combined = self.ensemble.concatenate(ensemble) if self.n_rounds else ensemble
        return replace(
            self,
            ensemble=combined,
            votes=np.append(self.votes, votes),
            errors=np.append(self.errors, errors),
        )

    def make_updater(
        self, backend: Backend, features: Features, offsets: Array | None, extra_rounds: int = 0
    ) -> ScoreUpdater:
        """Return an updater with the scores of `features`, and capacity for `extra_rounds` more."""
        updater = self._make_initial_updater(backend, features, offsets, extra_rounds)
        if self.n_rounds:
            updater.add_rounds(self.ensemble.bind_add_rounds(backend, features), self.votes)
        return updater

    def compute_scores(self, backend: Backend, features: Features, offsets: Array | None) -> Array:
        """Return the scores `[output, row]` of `features`, plus `offsets`.

        A weighted median is computed in blocks of rows, to bound memory.
        """
        block_rows = max(MAX_MEDIAN_ELEMENTS // max(self.n_rounds, 1), 1024)
        if features.n_rows <= block_rows or self.is_additive:
            return self.make_updater(backend, features, offsets).scores
        blocks = np.split(
            np.arange(features.n_rows), range(block_rows, features.n_rows, block_rows)
        )
        block_scores = [
            self.make_updater(backend, features.take(rows), None).scores for rows in blocks
        ]
        scores = backend.xp.concat(block_scores, axis=1)
        return scores if offsets is None else scores + offsets

    def iterate_stages(
        self, backend: Backend, features: Features, offsets: Array | None
    ) -> Iterator[Array]:
        """Yield the scores after each round, in one array that is overwritten."""
        updater = self._make_initial_updater(backend, features, offsets, 0)
        if self.n_rounds:
            add_range = self.ensemble.bind_add_rounds(backend, features)
            for index, vote in enumerate(self.votes.tolist()):
                updater.add_round(add_range, index, vote)
                yield updater.scores

    def _make_initial_updater(
        self, backend: Backend, features: Features, offsets: Array | None, extra_rounds: int
    ) -> ScoreUpdater:
        """Return an updater that holds only the base scores, `offsets` and any linear model."""
        scores = backend.empty((len(self.base), features.n_rows), "float64")
        scores[...] = backend.asarray(self.base[:, None])
        if offsets is not None:
            scores += offsets
        if self.linear is not None:
            add_linear_scores(backend, self.linear, features, scores)
        return self.aggregation.make_updater(backend, scores, self.n_rounds + extra_rounds)


def add_linear_scores(
    backend: Backend, linear: LinearModel, features: Features, scores: Array
) -> None:
    """Add the predictions of `linear` to `scores[output, row]`."""
    for first_row, operations in features.iterate_chunks(linear.columns, backend.block_bytes):
        for output, values in enumerate(linear.evaluate(operations)):
            scores[output, first_row : first_row + len(values)] += backend.asarray(values)
