"""Evaluation metrics, and the resolution of the `scoring` parameter.

A metric runs on the device that holds the rows, unless its docstring says otherwise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from sklearn.metrics import d2_pinball_score, get_scorer

from .. import parameters as p
from ..backends.base import Namespace
from ..backends.cpu.backend import to_numpy
from ..data.dataset import Dataset
from ..kernels.cpu.jit.target import compile_serial
from ..kernels.layout import Array
from ..kernels.ops.concordance import compute_harrell_index
from ..model.links import Link, get_class_indices
from .losses.custom_objective import make_user_targets
from .scorers import SCORER_NAME, apply_scorer, get_scorer_name, is_scorer

N_CURVE_BINS = 2**16  # probability bins for ROC AUC and average precision in a distributed fit
_MAKE_SCORER_HINT = "For a metric over all rows, pass sklearn.metrics.make_scorer(metric)."

type ScoreFunction = Callable[[Dataset, Array], float]  # takes scores `[output, row]`


@dataclass(frozen=True)
class Metric:
    """A named evaluation function, and the direction in which it improves."""

    name: str
    compute_score: ScoreFunction
    greater_is_better: bool = False

    @property
    def sign(self) -> int:
        """1 if greater scores are better, otherwise -1. `sign * score` is to be maximized."""
        return 1 if self.greater_is_better else -1


def compute_error_rate(link: Link, rows: Dataset, scores: Array) -> float:
    """Return the weighted misclassification rate. A multilabel row needs every label correct."""
    xp = rows.backend.xp
    if link.is_multilabel:
        return rows.mean(xp.astype(xp.any((scores > 0) != (rows.targets > 0), axis=0), xp.float64))
    return rows.mean(xp.astype(get_class_indices(xp, scores) != rows.targets[0, ...], xp.float64))


def _compute_row_mean(
    function: Callable[..., Array], link: Link, rows: Dataset, scores: Array
) -> float:
    """Return the weighted mean of `function(xp, y, prediction)` over the rows and outputs."""
    xp = array_namespace(scores)
    targets, predictions = make_user_targets(rows, scores.shape[0]), link.invert(xp, scores * 1.0)
    if link in (Link.LOGIT, Link.PROBABILITY) and scores.shape[0] == 1:
        predictions = predictions[:, 1]
    if targets.ndim < predictions.ndim:
        targets = targets[:, None]
    values = function(xp, targets, predictions)
    if getattr(values, "shape", ())[:1] != (len(rows),):
        raise ValueError(
            f"scoring must return an array with a loss for each of the {len(rows)} rows, "
            f"but returned shape {getattr(values, 'shape', ())}. {_MAKE_SCORER_HINT}"
        )
    values = xp.astype(values, xp.float64)
    return rows.mean(values if values.ndim == 1 else xp.mean(values, axis=1))


def _compute_squared_error(xp: Namespace, target: Array, prediction: Array) -> Array:
    return (prediction - target) ** 2


def _compute_absolute_error(xp: Namespace, target: Array, prediction: Array) -> Array:
    return xp.abs(prediction - target)


def _compute_binary_curve(rows: Dataset, scores: Array, is_positive: Array) -> tuple[Array, Array]:
    """Return the cumulative weights of the true and false positives, by descending threshold.

    Tied scores share one threshold. In a distributed fit, `scores` must be probabilities, and are
    quantized to `N_CURVE_BINS` thresholds.
    """
    backend, xp = rows.backend, rows.backend.xp
    if not rows.communicator.is_single_worker:
        bins = xp.astype((1 - scores) * (N_CURVE_BINS - 1), xp.int32)
        sums = rows.sum_weights_by_group(
            2 * bins + xp.astype(is_positive, xp.int32), 2 * N_CURVE_BINS
        )
        true_positives, false_positives = (
            backend.asarray(sums[side::2].cumsum()) for side in (1, 0)
        )
        return true_positives, false_positives
    order = xp.argsort(-scores, stable=True)
    scores, is_positive = xp.take(scores, order), xp.astype(xp.take(is_positive, order), xp.float64)
    weights = 1.0 if rows.weights is None else xp.take(rows.weights, order)
    last_tied = xp.searchsorted(-scores, -scores, side="right") - 1
    true_positives, false_positives = (
        xp.cumulative_sum(side * weights) for side in (is_positive, 1 - is_positive)
    )
    return xp.take(true_positives, last_tied), xp.take(false_positives, last_tied)


def _integrate_roc_curve(xp: Namespace, true_positives: Array, false_positives: Array) -> Array:
    """Return the ROC AUC multiplied by the total weight of the positives."""
    new_true_positives = _compute_increments(xp, true_positives)
    new_false_positives = _compute_increments(xp, false_positives)
    area = xp.sum(new_false_positives * (true_positives - new_true_positives / 2))
    return area / xp.maximum(false_positives[-1], 1e-300)


def _integrate_precision_recall_curve(
    xp: Namespace, true_positives: Array, false_positives: Array
) -> Array:
    """Return the average precision multiplied by the total weight of the positives."""
    return xp.sum(
        _compute_increments(xp, true_positives)
        * true_positives
        / xp.maximum(true_positives + false_positives, 1e-300)
    )


def _compute_increments(xp: Namespace, totals: Array) -> Array:
    return xp.concat([totals[:1], xp.diff(totals)])


def _compute_curve_area(
    integrate_curve: Callable[..., Array], link: Link, rows: Dataset, scores: Array
) -> float:
    """Return ROC AUC or average precision, as a one-vs-rest mean over the classes present."""
    xp, labels = rows.backend.xp, rows.targets[0, ...]
    is_binary = scores.shape[0] == 1
    probabilities = link.invert(xp, scores)
    areas = []
    for label in [1] if is_binary else range(scores.shape[0]):
        class_scores = (
            scores[0, ...]
            if is_binary and rows.communicator.is_single_worker
            else probabilities[:, label]
        )
        is_positive = rows.targets[label, ...] == 1 if link.is_multilabel else labels == label
        true_positives, false_positives = _compute_binary_curve(rows, class_scores, is_positive)
        if (positive_weight := float(true_positives[-1])) > 0:
            areas.append(
                float(integrate_curve(xp, true_positives, false_positives)) / positive_weight
            )
    if not areas:
        raise ValueError("scoring needs rows of both classes, but the validation data has one.")
    return sum(areas) / len(areas)


def compute_concordance_index(rows: Dataset, scores: Array) -> float:
    """Return Harrell's concordance index, computed on the host.

    It is the fraction of comparable pairs that the risk scores order correctly. A pair's weight is
    the product of its rows' weights. With no comparable pair, the result is 0.5.
    """
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    local_arrays = (rows.targets[0, ...], rows.events, scores[0, ...], weights)
    times, events, risks, weights = np.hstack(
        rows.communicator.allgather(np.stack(list(map(to_numpy, local_arrays))))
    )
    distinct_risks, ranks = np.unique(risks, return_inverse=True)
    order = np.lexsort((events, -times))
    latest_first = (array[order] for array in (times, events, ranks, weights))
    return float(
        compile_serial(compute_harrell_index)(*latest_first, np.zeros(len(distinct_risks) + 1))
    )


def compute_r2_from_moments(mean_squared_error: float, variance: float) -> float:
    """Return the R² of one output from its mean squared error and the variance of its target.

    As in scikit-learn, a constant target scores 1 if it is predicted exactly, and otherwise 0.
    """
    return 1 - mean_squared_error / variance if variance else float(mean_squared_error == 0)


def compute_r2(rows: Dataset, predictions: Array) -> float:
    """Return the weighted R² of `predictions[output, row]`, averaged over the outputs."""
    output_scores = []
    for output in range(predictions.shape[0]):
        target = rows.targets[output, ...]
        residuals, deviations = predictions[output, ...] - target, target - rows.mean(target)
        mean_squared_error = rows.mean(residuals * residuals)
        variance = rows.mean(deviations * deviations)
        output_scores.append(compute_r2_from_moments(mean_squared_error, variance))
    return sum(output_scores) / len(output_scores)


def compute_mean_d2_pinball_score(
    levels: list[float], y: Array, quantiles: Array, sample_weight: Array | None
) -> float:
    """Return the D² pinball score of host arrays, averaged over the quantile `levels`."""
    d2_scores = [
        d2_pinball_score(y, predictions, sample_weight=sample_weight, alpha=level)
        for level, predictions in zip(levels, quantiles.T, strict=True)
    ]
    return float(sum(d2_scores) / len(d2_scores))


CLASSIFICATION_METRICS: dict[str, Callable[[Link, Dataset, Array], float]] = {
    "error": compute_error_rate,
    "accuracy": lambda *arguments: 1 - compute_error_rate(*arguments),
    "roc_auc": partial(_compute_curve_area, _integrate_roc_curve),
    "average_precision": partial(_compute_curve_area, _integrate_precision_recall_curve),
}
REGRESSION_METRICS = ("rmse", "mae")


def make_scoring_rule(*builtin_names: str) -> p.Rule:
    """Return the validation rule for a `scoring` parameter that also accepts `builtin_names`."""
    single_rule = p.one_of("loss", *builtin_names) | SCORER_NAME | p.CALLABLE
    list_rule = p.Rule(
        lambda value: (
            isinstance(value, list | tuple) and bool(value) and all(map(single_rule.accepts, value))
        ),
        "a list of those",
    )
    return p.NONE | single_rule | list_rule


def _as_list(scoring: Any) -> list[Any]:
    return list(scoring) if isinstance(scoring, list | tuple) else [scoring]


def get_metric_names(scoring: Any) -> list[str]:
    """Return the name of each metric in `scoring`, suffixed with its position if a duplicate."""
    names: list[str] = []
    for position, entry in enumerate(_as_list(scoring), 1):
        name = get_scorer_name(entry) if is_scorer(entry) else getattr(entry, "__name__", "score")
        name = entry if isinstance(entry, str) else name
        names.append(f"{name} {position}" if name in names else name)
    return names


def resolve_metrics(scoring: Any, loss: ScoreFunction, link: Link) -> list[Metric]:
    """Return the metrics for `scoring`: a name, a scorer, a custom function or a list of these.

    The name "loss" selects the function `loss`.
    """
    named_entries = zip(get_metric_names(scoring), _as_list(scoring), strict=True)
    return [replace(_resolve_metric(entry, loss, link), name=name) for name, entry in named_entries]


def resolve_primary_metric(scoring: Any, loss: ScoreFunction, link: Link) -> Metric:
    """Return the first metric of `scoring`, which early stopping and tuning use."""
    return resolve_metrics(scoring, loss, link)[0]


def _resolve_metric(scoring: Any, loss: ScoreFunction, link: Link) -> Metric:
    if isinstance(scoring, Metric):
        return scoring
    if is_scorer(scoring):
        return Metric("scorer", partial(apply_scorer, scoring, link), True)
    if callable(scoring):
        if getattr(scoring, "__module__", "").startswith("sklearn.metrics"):
            raise ValueError(
                f"scoring cannot be a function from sklearn.metrics. {_MAKE_SCORER_HINT}"
            )
        return Metric("function", partial(_compute_row_mean, scoring, link))
    if scoring == "ndcg":
        return Metric(scoring, lambda *arguments: 1 - loss(*arguments), True)
    if scoring == "concordance":
        return Metric(scoring, compute_concordance_index, True)
    if scoring == "rmse":
        compute_mse = partial(_compute_row_mean, _compute_squared_error, link)
        return Metric(scoring, lambda *arguments: math.sqrt(compute_mse(*arguments)))
    if scoring == "mae":
        return Metric(scoring, partial(_compute_row_mean, _compute_absolute_error, link))
    if scoring == "loss":
        return Metric(scoring, loss)
    if scoring in CLASSIFICATION_METRICS:
        return Metric(scoring, partial(CLASSIFICATION_METRICS[scoring], link), scoring != "error")
    return _resolve_metric(get_scorer(scoring), loss, link)
