"""The boosting loop that all algorithms share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ..data.dataset import Dataset
from ..features.encoding import Features
from ..features.linear.terms import LinearModel
from ..kernels.layout import Array
from ..kernels.ops.hashing import hash32
from ..learners.base import FittedLearner, Learner
from ..model.aggregation import ScoreUpdater
from ..model.model import Model


class TrainingContext(NamedTuple):
    """The training data, the total number of rounds and the learning rate."""

    rows: Dataset
    features: Features
    n_rounds: int
    learning_rate: float
    linear: LinearModel | None = None  # which a new model starts from


class Round(NamedTuple):
    """The learners fitted in one round, and their weight (`vote`) in the ensemble."""

    fitted_learners: list[FittedLearner]
    vote: float
    explicit_error: float | None = None

    @property
    def error(self) -> float:
        """`explicit_error` if it is set, otherwise the mean error of the learners."""
        errors = [fitted.error for fitted in self.fitted_learners]
        return sum(errors) / len(errors) if self.explicit_error is None else self.explicit_error


class Booster(ABC):
    """An algorithm that adds rounds to a new or already fitted model."""

    def __init__(self, context: TrainingContext, learner: Learner, model: Model):
        self.rows, self.features, self.n_rounds, self.learning_rate, _ = context
        self.learner = learner
        self.is_finished = False  # whether no additional round can improve the model
        self._model = model
        self._new_rounds: list[Round] = []
        self._updaters: list[tuple[ScoreUpdater, Callable[[FittedLearner, Array], None]]] = []
        self._training_updater: ScoreUpdater | None = None

    def run(self, seed: int) -> Iterator[int]:
        """Add rounds, and yield the model's total number of rounds after each."""
        for round_index in range(self._model.n_rounds, self.n_rounds):
            self.learner.round_index = round_index
            new_round = None if self.is_finished else self._add_round(hash32(seed, round_index))
            if new_round is None:
                return
            self._new_rounds.append(new_round)
            for updater, _ in self._updaters:
                updater.end_round()
            yield round_index + 1

    def get_model(self) -> Model:
        """Return the model with all the rounds added so far."""
        if self._new_rounds:
            fitted_learners, votes, _ = map(list, zip(*self._new_rounds, strict=True))
            ensemble = self.learner.build_ensemble(fitted_learners)
            errors = [new_round.error for new_round in self._new_rounds]
            self._model = self._model.concatenate(ensemble, votes, errors)
            self._new_rounds = []
        return self._model

    def compute_checked_score(self, compute_score: Callable[[], float]) -> float:
        """Return `compute_score()`, and synchronize the learner if it raises or is not finite.

        Trees still pending on the device may then raise an error that identifies the cause.
        """
        score = math.nan
        try:
            score = compute_score()
        finally:
            if not math.isfinite(score):
                self.learner.synchronize()
        return score

    def track_training_scores(self) -> Array:
        """Return an array of the training rows' scores, which every later round updates."""
        if self._training_updater is None:
            self._training_updater = self._register_updater(
                self.rows, self.features, self.learner.update_scores
            )
        return self._training_updater.scores

    def track_scores(self, rows: Dataset, features: Features) -> Array:
        """Return an array of the scores of `rows`, which every later round updates."""
        return self._register_updater(
            rows, features, self.learner.bind_update_scores(features)
        ).scores

    def _register_updater(
        self, rows: Dataset, features: Features, add_learner: Callable[[FittedLearner, Array], None]
    ) -> ScoreUpdater:
        model = self.get_model()
        updater = model.make_updater(
            rows.backend, features, rows.offsets, self.n_rounds - model.n_rounds
        )
        self._updaters.append((updater, add_learner))
        return updater

    def _update_scores(self, fitted: FittedLearner, vote: float) -> None:
        """Add the most recently fitted learner to all tracked scores."""
        for updater, add_learner in self._updaters:
            updater.add_learner(partial(add_learner, fitted), vote)

    @abstractmethod
    def _add_round(self, seed: int) -> Round | None:
        """Fit one round and update the tracked scores. Return None to end the fit instead."""

    @abstractmethod
    def compute_loss(self, rows: Dataset, scores: Array) -> float:
        """Return the weighted mean of the loss that this algorithm minimizes."""

    @abstractmethod
    def compute_row_weights(self, n_rounds: int) -> Array:
        """Return each training row's weight after `n_rounds` rounds, up to a common factor."""
