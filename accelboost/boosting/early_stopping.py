"""The early stopping rule, shared by single fits and cross-validation."""

import math

from .metrics import Metric


class EarlyStopping:
    """Tracks the best validation score and the round that produced it.

    Rounds are counted from 1. If several rounds tie, the first is the best.
    """

    def __init__(self, metric: Metric, n_iter_no_change: float, initial_round: int):
        """Initialize the state.

        Args:
            metric: The metric that the scores come from.
            n_iter_no_change: Rounds without improvement after which to stop; `math.inf` for never.
            initial_round: The value of `best_round` until a signed score exceeds `-math.inf`.
        """
        self.best_round = initial_round
        self._metric, self._n_iter_no_change = metric, n_iter_no_change
        self._best_signed_score = -math.inf

    def record_score(self, score: float, n_rounds: int) -> None:
        """Record the validation score after `n_rounds` rounds. Raise ValueError if it is NaN."""
        if (signed_score := self._get_signed_score(score)) > self._best_signed_score:
            self._best_signed_score, self.best_round = signed_score, n_rounds

    def restore_state(self, past_scores: list[float], current_score: float, n_rounds: int) -> None:
        """Set the best score for a warm start from a model with `n_rounds` rounds.

        `past_scores` is used only if it ends at round `n_rounds` with `current_score`, which shows
        that it was computed on the same rows with the same metric.
        """
        if past_scores[n_rounds - 1 :] == [current_score]:
            signed_scores = [self._get_signed_score(score) for score in past_scores]
            self._best_signed_score = max(signed_scores)
            self.best_round = signed_scores.index(self._best_signed_score) + 1
        else:
            self._best_signed_score = self._get_signed_score(current_score)
            self.best_round = n_rounds

    def should_stop(self, n_rounds: int) -> bool:
        """Return whether `n_rounds` is at least `n_iter_no_change` rounds after `best_round`."""
        return n_rounds - self.best_round >= self._n_iter_no_change

    def _get_signed_score(self, score: float) -> float:
        if math.isnan(score):
            raise ValueError(
                f"The validation score ({self._metric.name}) is NaN. "
                "Set scoring to a metric that is defined on the validation rows."
            )
        return self._metric.sign * score
