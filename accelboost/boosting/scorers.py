"""Applies scikit-learn scorers on the host to scores that a fit has already computed."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer_names

from ..backends.cpu.backend import to_numpy
from ..data.dataset import Dataset
from ..kernels.layout import Array, HostArray
from ..model.links import Link, get_class_indices, to_row_major
from ..parameters import Rule

SCORER_NAME = Rule(
    lambda value: isinstance(value, str) and value in get_scorer_names(),
    "a name from sklearn.metrics.get_scorer_names()",
)


def is_scorer(scoring: Any) -> bool:
    """Return whether `scoring` is a scorer from `make_scorer` or `get_scorer`."""
    return callable(scoring) and hasattr(scoring, "get_metadata_routing")


def get_scorer_name(scorer: Any) -> str:
    """Return the name of the scorer's metric function, which only its repr exposes publicly."""
    return repr(scorer).removeprefix("make_scorer(").split(",")[0].split("(")[0].rstrip(")")


def apply_scorer(scorer: Any, link: Link, rows: Dataset, scores: Array) -> float:
    """Evaluate `scorer` on the rows of all workers, passing `scores` as its `X`."""

    def allgather_array(array: Array) -> HostArray:
        return np.concatenate(rows.communicator.allgather(to_numpy(array)), axis=-1)

    y, estimator = to_row_major(allgather_array(rows.targets)), _Regressor(link)
    if rows.classes is not None:
        y, estimator = rows.classes[y], _Classifier(link, rows.classes)
    elif link.is_multilabel:
        y, estimator = y.astype(np.int64), _Classifier(link, np.arange(scores.shape[0]))
    weight_arguments = (
        {} if rows.weights is None else {"sample_weight": allgather_array(rows.weights)}
    )
    return float(scorer(estimator, allgather_array(scores), y, **weight_arguments))


class _Regressor(RegressorMixin, BaseEstimator):
    """A regressor adapter for scorers, which takes raw scores `[output, row]` as `X`."""

    def __init__(self, link: Link):
        self.link = link

    def predict(self, scores: HostArray) -> HostArray:
        return self.link.invert(np, scores)


class _Classifier(ClassifierMixin, BaseEstimator):
    """A classifier adapter for scorers, which takes raw scores `[output, row]` as `X`."""

    def __init__(self, link: Link, classes: HostArray):
        self.link, self.classes_ = link, classes

    def predict(self, scores: HostArray) -> HostArray:
        if self.link.is_multilabel:
            return (scores.T > 0).astype(np.int64)
        return self.classes_[get_class_indices(np, scores)]

    def predict_proba(self, scores: HostArray) -> HostArray:
        return self.link.invert(np, scores)

    def decision_function(self, scores: HostArray) -> HostArray:
        return to_row_major(scores)
