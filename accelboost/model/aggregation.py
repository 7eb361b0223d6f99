"""Combines the rounds of an ensemble into scores `[output, row]`."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial

from ..backends.base import Backend
from ..kernels.layout import HEAP_ENTRY, Array
from ..kernels.ops.median import update_medians

# Adds the predictions of a range of rounds to `scores[output, row]`, in place.
type AddRounds = Callable[[range, Array], None]


class Aggregation(StrEnum):
    """How rounds are combined. The values are stored in model files."""

    SUM = "sum"
    MEAN = "mean"
    MEDIAN = "weighted median"

    def make_updater(
        self, backend: Backend, initial_scores: Array, max_rounds: int
    ) -> "ScoreUpdater":
        """Return an updater for this aggregation, with capacity for `max_rounds` rounds.

        `initial_scores` holds the base scores plus the offsets, and is overwritten.
        """
        if self is Aggregation.MEDIAN:
            return MedianUpdater(backend, initial_scores, max_rounds)
        return (MeanUpdater if self is Aggregation.MEAN else ScoreUpdater)(backend, initial_scores)

    def get_tree_scale(self, n_rounds: int) -> float | None:
        """Return the factor on each tree that makes this aggregation a sum; None for a median."""
        return {Aggregation.SUM: 1.0, Aggregation.MEAN: 1 / max(n_rounds, 1)}.get(self)


class ScoreUpdater:
    """Maintains the scores of a set of rows as rounds are added to a sum."""

    def __init__(self, backend: Backend, initial_scores: Array):
        self.backend, self.scores = backend, initial_scores

    def add_learner(self, add_predictions: Callable[[Array], None], vote: float) -> None:
        """Add one learner. `add_predictions` adds its predictions to an array, in place."""
        add_predictions(self.scores)

    def end_round(self) -> None:
        """Finish a round, which may have added one learner per output."""

    def add_round(self, add_range: AddRounds, index: int, vote: float) -> None:
        """Add and finish the round `index`."""
        self.add_learner(partial(add_range, range(index, index + 1)), vote)
        self.end_round()

    def add_rounds(self, add_range: AddRounds, votes: Array) -> None:
        """Add the first `len(votes)` rounds to a new updater."""
        add_range(range(len(votes)), self.scores)


class MeanUpdater(ScoreUpdater):
    """Maintains the initial scores plus the mean of the rounds."""

    def __init__(self, backend: Backend, initial_scores: Array):
        super().__init__(backend, initial_scores)
        self._initial_scores = initial_scores * 1.0
        self._total = backend.zeros(initial_scores.shape, "float64")
        self._n_rounds = 0

    def add_learner(self, add_predictions: Callable[[Array], None], vote: float) -> None:
        add_predictions(self._total)

    def end_round(self) -> None:
        self._n_rounds += 1
        self.scores[...] = self._initial_scores + self._total / self._n_rounds

    def add_rounds(self, add_range: AddRounds, votes: Array) -> None:
        add_range(range(len(votes)), self._total)
        self._n_rounds = len(votes) - 1
        self.end_round()


def quantize_vote(vote: float, first_vote: float) -> int:
    """Return `vote` as an integer weight, so that the comparison with half the total is exact."""
    return min(max(round(vote / (first_vote / 2**30)), 1), 2**41)


class MedianUpdater(ScoreUpdater):
    """Maintains the weighted median of the rounds, for one output.

    Adding a round takes O(log n_rounds) time per row.
    """

    def __init__(self, backend: Backend, initial_scores: Array, max_rounds: int):
        super().__init__(backend, initial_scores)
        n_rows = initial_scores.shape[1]
        self._initial_scores = initial_scores * 1.0
        self._heaps = backend.empty_records((n_rows, max_rounds), HEAP_ENTRY)
        self._balance = backend.zeros((n_rows, 2), "int64")
        self._round_values = backend.empty((1, n_rows), "float64")
        self._n_seen = self._total = 0
        self._first_vote = 0.0

    def add_learner(self, add_predictions: Callable[[Array], None], vote: float) -> None:
        self._round_values[...] = 0.0
        add_predictions(self._round_values)
        self._first_vote = self._first_vote or vote
        weight = quantize_vote(vote, self._first_vote)
        self._total += weight
        self.backend.run(
            update_medians,
            self.scores.shape[1],
            self._round_values[0, ...],
            weight,
            self._n_seen,
            self._total,
            self._heaps,
            self._balance,
            self.scores[0, ...],
            cost=30,
        )
        self._n_seen += 1
        self.scores += self._initial_scores

    def add_rounds(self, add_range: AddRounds, votes: Array) -> None:
        for index, vote in enumerate(votes.tolist()):
            self.add_round(add_range, index, vote)
