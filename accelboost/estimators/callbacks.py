"""Callbacks for the `callbacks` parameter."""

import os
import re
from dataclasses import dataclass

from ..boosting.monitor import Progress
from ..export.description import import_extra
from ..parameters import ROUNDS, check_parameters
from ..storage.container import FilePath


@dataclass(frozen=True)
class Checkpoint:
    """A callback that saves the model at a fixed interval of rounds.

    To resume, call `accelboost.load(path).set_params(warm_start=True).fit(...)` with the same data.

    Parameters
    ----------
    path : str or path-like
        The file to write. Each checkpoint replaces the last.
    every : int, default=100
        The number of rounds between checkpoints.
    """

    __module__ = "accelboost"  # keeps private module paths out of pickles

    path: FilePath
    every: int = 100

    def __post_init__(self) -> None:
        os.fspath(self.path)  # raises TypeError here rather than during the fit
        check_parameters(self, {"every": ROUNDS})

    def __call__(self, progress: Progress) -> None:
        if progress.n_iter % int(self.every) == 0:
            progress.snapshot().save(self.path)


@dataclass(frozen=True)
class LogToMLflow:
    """A callback that records a fit's scores in the active MLflow run, with the round as the step.

    A score is named by its dataset and its metric, such as ``"validation_roc_auc"``.

    Parameters
    ----------
    every : int, default=1
        The number of rounds between log entries. Each is a call to the tracking store, so increase
        this for a long fit or a remote server.

    Examples
    --------
    >>> from accelboost import GradientBoostingClassifier, LogToMLflow
    >>> model = GradientBoostingClassifier(callbacks=LogToMLflow(every=10))
    """

    __module__ = "accelboost"

    every: int = 1

    def __post_init__(self) -> None:
        check_parameters(self, {"every": ROUNDS})

    def __call__(self, progress: Progress) -> None:
        if progress.n_iter % int(self.every) == 0:
            scores = {
                re.sub(r"\W+", "_", name).strip("_"): score
                for name, score in progress.scores.items()
            }
            import_extra("mlflow").log_metrics(scores, step=progress.n_iter)
