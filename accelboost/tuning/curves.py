"""Combines the validation curves of several splits into the result of one trial."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..kernels.layout import HostArray

TIE_TOLERANCE = 0.002  # trials whose losses differ by a smaller fraction have tied


class Curves(NamedTuple):
    """The validation results of one fit after each round. Lower is better."""

    losses: HostArray  # which decide: [round], or [round, label] for a multilabel target
    reported: HostArray  # which the user sees


class Trial(NamedTuple):
    """The result of one configuration, averaged over the splits. Lower is better."""

    losses: HostArray  # [round]
    total_shrinkage: float  # the learning rate times the best number of rounds
    reported: HostArray
    n_splits: int = 1
    label_fractions: HostArray | None = None  # of the rounds, for each label of a multilabel target


def is_improvement(trial: Trial, baseline: Trial, tolerance: float = TIE_TOLERANCE) -> bool:
    """Return whether `trial` lowers the loss by more than the fraction `tolerance`."""
    loss = baseline.losses.min()
    return bool(loss - trial.losses.min() > tolerance * abs(loss))


def summarize_trial(
    fits: Sequence[Curves], learning_rate: float, is_dependent: bool, is_scarce: bool
) -> Trial:
    """Average the curves of the splits, and find the best round."""
    extrapolates, label_fractions = is_dependent or is_scarce, None
    reported = extend_curves([fit.reported for fit in fits], extrapolates).mean(axis=0)
    if np.ndim(fits[0].losses) > 1:
        labels = zip(*(fit.losses.T for fit in fits), strict=True)
        by_label = np.array([extend_curves(x, extrapolates=True).mean(axis=0) for x in labels])
        best_rounds = by_label.argmin(axis=1) + 1
        losses = np.minimum.accumulate(by_label, axis=1).mean(axis=0)
        best_round, label_fractions = int(best_rounds.max()), best_rounds / best_rounds.max()
    else:
        curves = extend_curves([fit.losses for fit in fits], extrapolates)
        losses, best_round = curves.mean(axis=0), 1 + find_best_index(curves, is_scarce)
    return Trial(losses, best_round * learning_rate, reported, len(fits), label_fractions)


def find_best_index(curves: HostArray, is_scarce: bool) -> int:
    """Return the index of the lowest mean of `curves[split, round]`.

    With scarce rows, return the first index whose mean is within a standard error of that.
    """
    best = int(curves.mean(axis=0).argmin())
    if not is_scarce:
        return best
    excess = curves - curves[:, [best]]
    return int(np.argmax(excess.mean(axis=0) <= excess.std(axis=0) / math.sqrt(len(curves))))


def extend_curves(curves: Sequence[HostArray], extrapolates: bool) -> HostArray:
    """Return `[split, round]`. A curve that ended early stays level, or goes on rising."""
    length, extended = max(map(len, curves)), []
    for curve in curves:
        n_missing, n_since_best = length - len(curve), len(curve) - 1 - np.argmin(curve)
        slope = (curve[-1] - min(curve)) / max(n_since_best, 1) if extrapolates else 0.0
        extended.append(np.append(curve, curve[-1] + slope * np.arange(1, n_missing + 1)))
    return np.array(extended)
