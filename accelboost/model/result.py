"""The result of a fit."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..kernels.layout import HostArray
from .intervals import Calibration
from .model import Model
from .survival import BaselineHazard

type Settings = dict[str, Any]  # parameters by name, with each "auto" resolved


class OutOfBag(NamedTuple):
    """A random forest's out-of-bag score and predictions."""

    score: float
    predictions: HostArray | None = None  # one per row passed to `fit`


class RowSummary(NamedTuple):
    """What tells the training rows from new ones, in a warm start."""

    checksum: int  # which does not depend on their order
    last_time: float | None


@dataclass(frozen=True)
class FitResult:
    """The fitted state of an estimator: its model, resolved settings and training history."""

    model: Model
    settings: Settings
    train_scores: HostArray  # [round], or empty
    validation_scores: HostArray
    seed: int
    device: str
    had_offset: bool  # whether `offset` was passed to `fit`
    row_weights: HostArray | None = None  # AdaBoost only: one per row passed to `fit`
    out_of_bag: OutOfBag | None = None  # random forests only
    baseline: BaselineHazard | None = None  # survival models only
    calibration: Calibration | None = None  # regressors with prediction intervals only
    row_summary: RowSummary | None = None  # fits with an automatic number of rounds only
    # The histories of the metrics after the first, keyed by names such as "validation f1".
    additional_scores: dict[str, HostArray] = field(default_factory=dict)
