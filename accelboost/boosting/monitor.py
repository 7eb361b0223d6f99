"""Runs a booster with metric tracking, early stopping, callbacks and a progress bar."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..backends.reporter import LOCAL_REPORTER, Reporter
from ..data.dataset import Dataset
from ..model.model import Model
from .early_stopping import EarlyStopping
from .loop import Booster
from .metrics import Metric

# The history of one metric on one dataset, and the function that computes its current value.
type ScoreTracker = tuple[list[float], Callable[[], float]]


@dataclass(frozen=True)
class Progress:
    """The argument of a callback after each round. A callback returns True to stop the fit."""

    n_iter: int
    train_score: float
    validation_score: float | None
    snapshot: Callable[[], Any]  # returns the estimator, fitted up to this round
    scores: dict[str, float] = field(default_factory=dict)  # keyed by names like "validation f1"


@dataclass
class History:
    """The scores after each round. `train` and `validation` hold those of the primary metric."""

    train: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    additional: dict[str, list[float]] = field(default_factory=dict)  # keyed by dataset and metric


@dataclass(frozen=True)
class Monitor:
    """Evaluates a booster after each round, and decides when to stop it."""

    metric: Metric  # the primary metric, which early stopping uses
    validation: Dataset | None = None
    n_iter_no_change: int | None = None  # None disables early stopping
    tracks_training_score: bool = False
    callbacks: Sequence[Callable[[Progress], bool | None]] = ()
    label: str | None = None  # the progress bar's label; None hides the bar
    additional: Sequence[Metric] = ()  # metrics that are only recorded
    reporter: Reporter = LOCAL_REPORTER

    def run(
        self, booster: Booster, seed: int, history: History, snapshot: Callable[[], Any]
    ) -> Model:
        """Run the boosting rounds, append their scores to `history`, and return the model.

        With early stopping, the model is truncated at its best round.
        """
        trackers = self._make_trackers(booster, history)
        n_initial = booster.get_model().n_rounds
        stopping = (
            EarlyStopping(self.metric, self.n_iter_no_change, n_initial)
            if self.n_iter_no_change
            else None
        )
        if stopping and n_initial:
            _, compute_score = trackers[f"validation {self.metric.name}"]
            stopping.restore_state(history.validation, compute_score(), n_initial)
            if stopping.should_stop(n_initial):
                return booster.get_model().truncate(stopping.best_round)
        with self.reporter.open_progress_bar(self.label, n_initial, booster.n_rounds) as update_bar:
            for n_rounds in booster.run(seed):
                for scores, compute_score in trackers.values():
                    scores.append(booster.compute_checked_score(compute_score))
                latest_scores = {name: scores[-1] for name, (scores, _) in trackers.items()}
                update_bar(latest_scores)
                if stopping:
                    stopping.record_score(history.validation[-1], n_rounds)
                if self.callbacks:
                    validation_score = None if self.validation is None else history.validation[-1]
                    progress = Progress(
                        n_iter=n_rounds,
                        train_score=history.train[-1],
                        validation_score=validation_score,
                        snapshot=snapshot,
                        scores=latest_scores,
                    )
                    if self.reporter.run_callbacks(self.callbacks, progress):
                        break
                if stopping and stopping.should_stop(n_rounds):
                    break
        return (
            booster.get_model().truncate(stopping.best_round) if stopping else booster.get_model()
        )

    def _make_trackers(self, booster: Booster, history: History) -> dict[str, ScoreTracker]:
        """Return a tracker for each dataset and metric, keyed by names like "validation f1"."""
        datasets = []
        if self.tracks_training_score:
            datasets.append(("train", history.train, booster.rows, booster.track_training_scores()))
        if (rows := self.validation) is not None:
            features = booster.features.encoding.read(rows.table, "X_val")
            scores = booster.track_scores(rows, features)
            datasets.append(("validation", history.validation, rows, scores))
        trackers: dict[str, ScoreTracker] = {}
        for prefix, primary_history, rows, scores in datasets:
            for metric in (self.metric, *self.additional):
                name = f"{prefix} {metric.name}"
                is_primary = metric is self.metric
                values = primary_history if is_primary else history.additional.setdefault(name, [])
                trackers[name] = values, partial(metric.compute_score, rows, scores)
        return trackers
