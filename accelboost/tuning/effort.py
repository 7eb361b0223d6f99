"""The changes that `effort` tries after the baseline trial. Each stays if it lowers the loss."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..limits import MAX_ROUNDS
from ..model.result import Settings
from ..training.config import GradientConfig
from .curves import Trial, is_improvement
from .defaults import Problem
from .request import Request

MIN_ROWS = 300  # fewer cannot show a gain
NOISY_SHRINKAGE = 10.0  # a baseline that overfits within this total may have met mostly noise
STRONG_REGULARIZATION = {"subsample": 0.5, "path_smoothing": 60.0}
MAX_SHRINKAGE_RATIO = 3.0
RETRY_SPLITS = 3  # a trial of fewer splits is too noisy to reject a change


class Effort(NamedTuple):
    """How much one level of `effort` tries."""

    n_derived_sets: int
    max_rows: float  # on a larger table it tries nothing
    is_thorough: bool  # it validates on every split, and takes twice the rounds

    def applies_to(self, problem: Problem) -> bool:
        return MIN_ROWS <= problem.n_rows <= self.max_rows

    def tries_linear_base(self, problem: Problem) -> bool:
        """Return whether to try one without a time column. It seldom helps a classifier then."""
        is_eligible = self.is_thorough or not problem.n_classes
        return is_eligible and not problem.has_time and problem.n_rows <= self.max_rows

    def list_split_counts(self, baseline: Trial, max_splits: int) -> list[int]:
        """Return the number of splits for a change's first trial and, if it fails, for a retry."""
        if self.is_thorough:
            return [max_splits]
        return sorted({baseline.n_splits, max(baseline.n_splits, min(RETRY_SPLITS, max_splits))})

    def propose_changes(self, problem: Problem, baseline: Trial) -> Iterator[Settings]:
        is_noisy = baseline.total_shrinkage <= NOISY_SHRINKAGE and not problem.has_time
        if self.is_thorough or is_noisy:
            yield STRONG_REGULARIZATION
        if problem.allows_derived_features and (self.is_thorough or not problem.is_panel):
            yield {"derived_features": self.n_derived_sets}

    def rescale_steps(
        self, request: Request, config: GradientConfig, shrinkage_ratio: float
    ) -> GradientConfig:
        """Adjust the steps for the ratio of the best trial's total shrinkage to the baseline's.

        Both are noisy, so this takes their geometric mean. It at most doubles the rounds.
        """
        factor = math.sqrt(min(max(shrinkage_ratio, 1 / MAX_SHRINKAGE_RATIO), MAX_SHRINKAGE_RATIO))
        n_rounds, rate = config.n_estimators, config.learning_rate
        if request.is_auto("learning_rate"):
            n_steps = 2 if self.is_thorough else 1
            n_rounds, rate = n_rounds * n_steps, round(rate * factor / n_steps, 4)
        else:
            n_rounds = math.ceil(n_rounds * factor)
        return config.update(n_estimators=min(n_rounds, MAX_ROUNDS), learning_rate=rate)


EFFORTS = {
    "low": Effort(4, 0, is_thorough=False),
    "normal": Effort(4, 200_000, is_thorough=False),
    "high": Effort(12, math.inf, is_thorough=True),
}


def select_changes(
    proposals: Iterator[Settings],
    baseline: Trial,
    run_trial: Callable[[Settings, int], Trial],
    split_counts: list[int],
    tolerance: float,
) -> tuple[Settings, Trial]:
    """Return the proposed changes that lower the loss, and the trial that has them all.

    `run_trial(changes, n_splits)` tries some changes on the first splits.
    """
    selected: Settings = {}
    best = baseline
    for change in filter(None, proposals):
        for n_splits in split_counts:
            trial = run_trial(selected | change, n_splits)
            if is_improvement(trial, run_trial(selected, n_splits), tolerance):
                selected, best = selected | change, trial
                break
    return selected, best
