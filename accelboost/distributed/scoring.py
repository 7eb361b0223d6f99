"""Metrics of lazy predictions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import numpy as np
from sklearn.metrics import accuracy_score, mean_squared_error, r2_score

from ..backends.cpu.backend import to_numpy
from ..boosting.metrics import compute_r2_from_moments
from ..kernels.layout import Array
from .partitions import Partitions, submit_lazily
from .stacking import stack_arrays


class R2Statistics(NamedTuple):
    """The weighted mean and variance of the target, and the mean squared error, per output."""

    mean: Array
    variance: Array
    squared_error: Array


def score_lazily(metric: Any, predictions: Any, y: Any, sample_weight: Any) -> float:
    """Evaluate `metric` on Dask predictions.

    Accuracy and R² are aggregated from blocks. Any other metric receives all rows in one task.
    """
    if metric not in (accuracy_score, r2_score):
        return float(_score_blocks(metric, predictions, y, sample_weight, as_one_block=True)[1][0])
    if metric is accuracy_score:
        weights, accuracies = _score_blocks(accuracy_score, predictions, y, sample_weight)
        return float(np.average(accuracies, weights=weights))
    weights, statistics = _score_blocks(_compute_r2_statistics, predictions, y, sample_weight)
    means, variances, squared_errors = map(np.array, zip(*statistics, strict=True))
    between_block_variances = (means - np.average(means, 0, weights)) ** 2
    variance = np.average(variances + between_block_variances, 0, weights)
    squared_error = np.average(squared_errors, 0, weights)
    return float(np.mean(list(map(compute_r2_from_moments, squared_error, variance))))


def _compute_r2_statistics(y: Array, predictions: Array, sample_weight: Array) -> R2Statistics:
    y = y.reshape(len(y), -1).astype(np.float64)
    mean = np.average(y, 0, sample_weight)
    return R2Statistics(
        mean,
        np.average((y - mean) ** 2, 0, sample_weight),
        mean_squared_error(y, predictions, sample_weight=sample_weight, multioutput="raw_values"),
    )


def _score_blocks(
    metric: Callable[..., Any],
    predictions: Any,
    y: Any,
    sample_weight: Any,
    as_one_block: bool = False,
) -> tuple[Any, ...]:
    """Return the total weights, and the values of `metric`, of the blocks of nonzero weight."""
    arguments = {"y": y, "predictions": predictions.persist(), "sample_weight": sample_weight}
    partitioned = {
        name: Partitions.from_data(value, name)
        for name, value in arguments.items()
        if value is not None
    }
    for name, partitions in partitioned.items():
        partitions.check_length(name, partitioned["predictions"].n_rows)
    tasks = [
        submit_lazily(
            _score_block,
            metric,
            {name: blocks.select_rows(row_range) for name, blocks in partitioned.items()},
        )
        for row_range in (
            [range(partitioned["predictions"].n_rows)]
            if as_one_block
            else partitioned["predictions"].row_ranges
        )
    ]
    if not (results := [pair for pair in dask.compute(*tasks) if pair is not None]):
        raise ValueError("score needs at least one row whose sample_weight is not zero.")
    return tuple(zip(*results, strict=True))


def _score_block(metric: Callable[..., Any], blocks: dict[str, Any]) -> tuple[float, Any] | None:
    arrays = {
        name: to_numpy(stack_arrays(argument_blocks, name))
        for name, argument_blocks in blocks.items()
    }
    weights = arrays.get("sample_weight", np.ones(len(arrays["y"])))
    if not weights.any():
        return None
    return weights.sum(), metric(arrays["y"], arrays["predictions"], sample_weight=weights)
